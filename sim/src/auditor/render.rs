//! The report and the pages, as text.

use std::collections::BTreeMap;

use fencepost_models::exhaustive::{Ending, MAX_STEPS};
use fencepost_models::{Invariant, Probe, common};
use minijinja::{Environment, UndefinedBehavior, Value, context};

use super::diagram::Diagram;
use super::{Chapter, Checked, Evidence};
use crate::oracle::GENERAL_PROBES;

const TEMPLATES: [(&str, &str); 4] = [
    ("common.md", include_str!("templates/common.md")),
    ("protocol.md", include_str!("templates/protocol.md")),
    ("report.md", include_str!("templates/report.md")),
    ("report.html", include_str!("templates/report.html")),
];

/// The specs in plain words: the name and the Markdown of each file. No run changes them.
pub fn pages(chapters: &[Chapter]) -> Vec<(String, String)> {
    let names: Vec<_> = chapters.iter().map(|chapter| chapter.subject.name).collect();
    let index = render("common.md", context! { h => "#", common => shared(), names });
    let page = |chapter: &Chapter| {
        let page = render(
            "protocol.md",
            context! { h => "#", common => shared(), spec => words(chapter) },
        );
        (format!("{}.md", chapter.subject.name), page)
    };
    [("README.md".into(), index)].into_iter().chain(chapters.iter().map(page)).collect()
}

impl Evidence {
    /// The name and the text of the report in Markdown, and of the same as one offline web page.
    /// `program` is the command that reproduces its findings.
    pub fn reports(&self, program: &str) -> [(String, String); 2] {
        let rows = self.rows();
        let is_cited = |path: &String| rows.iter().any(|row| row.lines.contains_key(path));
        let sources = self.sources().into_iter().filter(|(path, _)| is_cited(path));
        let sources: BTreeMap<_, Vec<_>> =
            sources.map(|(path, source)| (path, source.text.lines().collect())).collect();
        let all = context! {
            program, rows, sources,
            version => env!("CARGO_PKG_VERSION"),
            seeds => format!("{:?}", self.seeds),
            postgres => self.postgres,
            problems => self.problems(program),
            common => shared(),
            specs => self.checked.iter().map(|checked| words(&checked.chapter)).collect::<Vec<_>>(),
            runs => self.checked.iter().map(figures).collect::<Vec<_>>(),
        };
        ["report.md", "report.html"].map(|name| (name.into(), render(name, all.clone())))
    }

    /// Everything that keeps the audit from passing, a sentence each.
    pub fn problems(&self, program: &str) -> Vec<String> {
        let mut problems = Vec::new();
        for checked in &self.checked {
            let name = checked.name();
            problems.extend(match &checked.exhausted.ending {
                Ending::Held => None,
                Ending::Broken(violation, steps) => {
                    Some(format!("{violation}, in the spec of {name}, after: {}", steps.join("; ")))
                }
                Ending::TooLarge => {
                    Some(format!("the spec of {name} was not exhausted in {MAX_STEPS} steps"))
                }
                Ending::Empty => Some(format!(
                    "the spec of {name} has no world to exhaust: give it `Search::calls`"
                )),
            });
            for failures in checked.sampled.failures.values() {
                let (violation, seed) = (&failures.violation, failures.shortest[0].1);
                problems.push(format!(
                    "{violation}: see `{program} replay --protocol {name} --seed {seed}`"
                ));
            }
            let divergences = checked.sampled.divergences.iter();
            problems
                .extend(divergences.map(|(_, seed)| {
                    format!("{name} seed {seed} ran differently the second time")
                }));
        }
        let lacking = self.rows().into_iter().filter(|row| !row.gaps.is_empty());
        problems.extend(lacking.map(|row| format!("{}: {}", row.id, row.gaps.join(", and "))));
        problems
    }
}

fn figures(checked: &Checked) -> Value {
    let Checked { exhausted, sampled, .. } = checked;
    context! {
        name => checked.name(),
        bounds => exhausted.bounds,
        states => exhausted.states,
        steps => exhausted.steps,
        held => exhausted.ending == Ending::Held,
        seeds => sampled.seeds,
        failed => sampled.failures.values().map(|failures| failures.count).sum::<u64>(),
        operations => sampled.operations,
        statements => sampled.statements,
        missed => sampled.missed(),
    }
}

fn words(Chapter { subject, oracle }: &Chapter) -> Value {
    let about = oracle.about;
    context! {
        name => subject.name,
        summary => about.summary,
        state => about.state,
        actions => about.actions,
        diagram => Diagram::of(about.life),
        invariants => invariants(about.invariants, oracle.probes),
        assumptions => about.assumptions,
        not_modelled => about.not_modelled,
        bounds => oracle.bounds,
    }
}

fn shared() -> Value {
    context! {
        invariants => invariants(common::INVARIANTS, GENERAL_PROBES),
        assumptions => common::ASSUMPTIONS,
        not_modelled => common::NOT_MODELLED,
    }
}

fn invariants(invariants: &[Invariant], probes: &[Probe]) -> Vec<Value> {
    let words = |invariant: &Invariant| {
        let probes = probes.iter().filter(|probe| probe.tests == *invariant);
        let probes: Vec<_> = probes.map(|probe| probe.name).collect();
        context! { id => invariant.id, text => invariant.text, probes }
    };
    invariants.iter().map(words).collect()
}

fn render(name: &str, values: Value) -> String {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.add_filter("md", markdown);
    environment.add_filter("mermaid", mermaid);
    environment.add_filter("grouped", grouped);
    for (name, text) in TEMPLATES {
        environment.add_template(name, text).expect("the templates are valid");
    }
    let page = environment.get_template(name).and_then(|template| template.render(values));
    page.expect("the templates fit their values")
}

fn markdown(text: &str) -> String {
    let escape =
        |c: char| if r"\`*_[]<>|&#~".contains(c) { format!(r"\{c}") } else { c.to_string() };
    text.replace('\n', " ").chars().map(escape).collect()
}

fn mermaid(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " ,_".contains(c);
    text.chars()
        .map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
        .collect()
}

fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
