//! `fencepost explore`.

use std::time::{Duration, Instant};
use std::{num::NonZeroUsize, ops::Range, thread::available_parallelism};

use serde_json::json;

use super::{Outcome, Report, Verdict, chosen, seeds};
use crate::explore::{Counts, Explored, cases, explore_all};
use crate::story::Story;
use crate::{Scenario, Subject};

#[derive(clap::Args)]
pub struct Arguments {
    /// The protocol to explore [default: all]
    #[arg(long)]
    protocol: Option<String>,
    /// The seeds from whose runs the cases are cut
    #[arg(long, value_name = "N|A..B", value_parser = seeds::seeds, default_value = "500")]
    seeds: Range<u64>,
    /// The most cases with a fault, with three callers, and with two calls in turn
    #[arg(long, value_name = "N", default_value_t = 30)]
    larger: usize,
    /// The time for each protocol, after which it is inconclusive
    #[arg(long, value_parser = seeds::time, default_value = "60s")]
    time: Duration,
    /// How many threads to use [default: one for each core]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Plant a known fault
    #[arg(long, value_name = "FAULT")]
    plant: Option<String>,
}

const BOUNDS: &str = "two callers with a call each, with and without one crash or lost reply; \
    three callers with a call each; two callers with two calls each; a statement is atomic between \
    lock waits, except that rows are locked by key one at a time";

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let mut subjects = chosen(subjects, self.protocol.as_deref())?;
        super::keep_hosts_of(&mut subjects, self.plant.as_deref())?;
        let mut report = Report::default();
        report.say(format!("bounds: {BOUNDS}"));
        let jobs = self.jobs.or(available_parallelism().ok()).map_or(1, usize::from);
        let (mut searches, mut failures) = (Vec::new(), Vec::new());
        for subject in &subjects {
            let plant = self.plant.as_deref().map(|name| subject.plant(name)).transpose()?;
            let started = Instant::now();
            let deadline = started + self.time.min(Duration::from_secs(1 << 30));
            let seeds = self.seeds.clone().take_while(|_| Instant::now() < deadline);
            let cases = cases(subject, seeds, self.larger);
            let (counts, stopped) = explore_all(subject, cases, plant.as_ref(), deadline, jobs);
            let (verdict, word) = match stopped {
                None if counts.cases > 0 && Instant::now() < deadline => {
                    (Verdict::Pass, "exhausted")
                }
                Some((case, Explored::Broken(run, order))) => {
                    let violation = &run.finding.as_ref().expect("the run broke").violation;
                    let mut scenario: Scenario = subject.scenario(case.seed);
                    scenario.cluster.start = case.start;
                    report.say(format!("\n{violation}\n{} seed {}\n", subject.name, case.seed));
                    report.say(Story::new(subject, &scenario, &run).text());
                    report.say(format!("in this order:\n  {}\n", order.join("\n  ")));
                    let (seed, invariant) = (case.seed, violation.invariant.id);
                    failures.push(json!({ "protocol": subject.name, "seed": seed, "invariant": invariant, "order": order }));
                    (Verdict::Violation, "broken after")
                }
                _ => (Verdict::Inconclusive, "inconclusive after"),
            };
            let (Counts { cases, orders, with_faults, pruned }, seconds) =
                (counts, started.elapsed().as_secs_f64());
            report.raise(verdict);
            report.say(format!(
                "{:8} {word} {cases} cases in {seconds:.1}s: {orders} orders, {with_faults} with a fault, {pruned} branches pruned",
                subject.name
            ));
            searches.push(json!({ "protocol": subject.name, "verdict": verdict, "counts": counts, "seconds": seconds }));
        }
        report.set("bounds", BOUNDS);
        report.set("searches", searches);
        report.set("failures", failures);
        Ok(report)
    }
}
