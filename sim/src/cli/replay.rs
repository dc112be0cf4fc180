//! `fencepost replay`.

use std::path::PathBuf;

use super::failure::{Failure, play};
use super::output::write_file;
use super::{Outcome, Report, Verdict, check, subject};
use crate::history::History;
use crate::story::Story;
use crate::{Run, Scenario, Subject, Summary, retime};

#[derive(clap::Args)]
pub struct Arguments {
    /// A scenario file, or a folder of them
    #[arg(value_name = "FILE|DIR", required_unless_present = "seed", conflicts_with = "seed")]
    path: Option<PathBuf>,
    /// The protocol of --seed
    #[arg(long, requires = "seed")]
    protocol: Option<String>,
    /// Replay this seed instead of a file
    #[arg(long, requires = "protocol")]
    seed: Option<u64>,
    /// Plant a known fault in the run of --seed
    #[arg(long, value_name = "FAULT", requires = "seed")]
    plant: Option<String>,
    /// Write the run as one offline page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the run's calls to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    pub on_postgres: super::replay_on_postgres::Flags,
}

/// A scenario to replay.
struct Source<'a> {
    subject: &'a Subject,
    scenario: Scenario,
    file: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let mut sources = self.sources(subjects)?;
        if sources.len() > 1 && self.html.is_some() {
            return Err("--html shows one run: name a file, not a folder".into());
        }
        if self.history.is_some() && sources.len() > 1 {
            return Err("--history takes the calls of one run: name one scenario file".into());
        }
        let (mut report, mut summary) = (Report::default(), Summary::default());
        let mut failures = Vec::new();
        let is_single = sources.len() == 1;
        for source in &mut sources {
            let (run, origin) = source.play()?;
            let Source { subject, scenario, file } = &*source;
            if let Some(run) = &run {
                summary.add(subject.name, scenario.seed, run, run.trace.digest());
            }
            if let (Some(path), Some(run)) = (&self.html, &run) {
                write_file(path, &crate::timeline::timeline(subject, scenario, run))?;
            }
            if let (Some(file), Some(run)) = (&self.history, &run) {
                check::save(&History::of(&run.trace), subject, file)?;
            }
            match (Failure::of(subject, scenario, run.as_ref(), &origin), &run) {
                (Some(failure), _) => {
                    report.raise(Verdict::Violation);
                    report.say(&failure.story);
                    failures.push(Failure { file: file.clone(), ..failure });
                }
                (None, Some(run)) => source.report_pass(run, is_single, &mut report),
                (None, None) => unreachable!("a run that never ends is a failure"),
            }
        }
        let runs: Vec<_> = sources.iter().map(|it| (it.subject, &it.scenario)).collect();
        self.on_postgres.apply(&runs, &mut report)?;
        report.set("failures", failures);
        report.set("digest", format!("{:016x}", summary.digest));
        Ok(report)
    }

    fn sources<'a>(&self, subjects: &'a [Subject]) -> Result<Vec<Source<'a>>, String> {
        let Some(path) = &self.path else {
            let subject = subject(subjects, self.protocol.as_deref().unwrap_or_default())?;
            let scenario = subject.scenario(self.seed.unwrap_or_default());
            let scenario = Scenario { plant: self.plant.clone(), ..scenario };
            return Ok(vec![Source { subject, scenario, file: None }]);
        };
        let files =
            Scenario::files(path).map_err(|error| format!("{}: {error}", path.display()))?;
        if files.is_empty() {
            return Err(format!("{} holds no scenario files (*.json)", path.display()));
        }
        let load = |file: PathBuf| {
            let scenario = Scenario::load(&file).map_err(|error| error.to_string())?;
            let in_file = |problem| format!("{}: {problem}", file.display());
            let subject = subject(subjects, &scenario.protocol).map_err(in_file)?;
            subject.program(&scenario).map_err(in_file)?;
            scenario
                .plant
                .as_deref()
                .map(|name| subject.plant(name))
                .transpose()
                .map_err(in_file)?;
            Ok(Source { subject, scenario, file: Some(file) })
        };
        files.into_iter().map(load).collect()
    }
}

impl Source<'_> {
    /// Runs the scenario, [retimed](retime) if its planted fault survives. The text describes the
    /// run for the heading of a failure.
    fn play(&mut self) -> Result<(Option<Run>, String), String> {
        let run = play(self.subject, &self.scenario)?;
        let origin = format!(", {} steps", self.scenario.size());
        match run.as_ref().and_then(|run| retime(self.subject, &self.scenario, run)) {
            Some((scenario, run)) => {
                self.scenario = scenario;
                Ok((Some(run), origin + ", retimed: the fault survives the saved delays"))
            }
            None => Ok((run, origin)),
        }
    }

    fn report_pass(&self, run: &Run, with_story: bool, report: &mut Report) {
        let Self { subject, scenario, file } = self;
        let seed = || format!("{} seed {}", subject.name, scenario.seed);
        let name = file.as_ref().map_or_else(seed, |file| file.display().to_string());
        if with_story {
            report.say(Story::new(subject, scenario, run).text());
        }
        match scenario.lost_in(run) {
            Some(lost) => {
                report.raise(Verdict::Inconclusive);
                report.say(format!("{name} no longer reaches what it was saved for: {lost}"));
                report.say(format!("find it again with: {} reach {name}", super::program()));
            }
            None => report.say(format!("{name} passed: {} operations", run.tally.operations())),
        }
    }
}
