//! `fencepost reach`.

use std::ops::Range;
use std::path::PathBuf;

use super::{Outcome, Report, Verdict, seeds, subject};
use crate::shrink::shrink_while;
use crate::{Run, Scenario, Subject};

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario file to replace
    file: PathBuf,
    /// The seeds to search
    #[arg(long, value_name = "N|A..B", value_parser = seeds::seeds, default_value = "20000")]
    seeds: Range<u64>,
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let old = Scenario::load(&self.file)?;
        let subject = subject(subjects, &old.protocol)?;
        let is_sharp = |run: &Run| {
            old.lost_in(run).is_none() && (old.plant.is_some() || run.finding.is_none())
        };
        let mut report = Report::default();
        if subject.run(&old).is_ok_and(|run| old.lost_in(&run).is_none()) {
            report.say(format!("{} still reaches what it was saved for", self.file.display()));
            return Ok(report);
        }
        for seed in self.seeds {
            let (plant, broke, reaches) =
                (old.plant.clone(), old.broke.clone(), old.reaches.clone());
            let new = Scenario { plant, broke, reaches, ..subject.scenario(seed) };
            let run = subject.run(&new)?;
            if is_sharp(&run) {
                let (new, _) = shrink_while(subject, new, run, &is_sharp);
                new.save(&self.file)?;
                report.say(format!(
                    "{} now holds seed {seed}, shrunk to {} steps",
                    self.file.display(),
                    new.size()
                ));
                report.set("seed", seed);
                return Ok(report);
            }
        }
        report.raise(Verdict::Inconclusive);
        report.say("no seed reaches it, so the file is unchanged: search more seeds, or widen the workload");
        Ok(report)
    }
}
