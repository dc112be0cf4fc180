//! `fencepost stress`.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::{fs, time::Duration};

use indicatif::ProgressBar;

use super::redaction::redact_text;
use super::sim::check_writable;
use super::{Outcome, Report, Verdict, check, chosen, interrupted, seeds};
use crate::Subject;
use crate::stress::{Counts, Stress, Stressed, Suspect};

#[derive(clap::Args)]
pub struct Arguments {
    /// The protocol to test [default: all]
    #[arg(long)]
    protocol: Option<String>,
    /// Start no more rounds after this long
    #[arg(long, value_parser = seeds::time, default_value = "30s")]
    time: Duration,
    /// Work in scratch schemas on this server, which is never killed [default: a throwaway server]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    pub postgres: Option<Option<String>>,
    /// How many rounds run at once; each takes up to 20 connections
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=16))]
    jobs: u8,
    /// How long the throwaway server stays up between kills
    #[arg(long, value_parser = seeds::time, default_value = "5s")]
    uptime: Duration,
    /// Plant a known fault
    #[arg(long, value_name = "FAULT")]
    plant: Option<String>,
    /// Where to save the history of a failing round
    #[arg(long, value_name = "DIR", default_value = "failures")]
    out: PathBuf,
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let mut subjects = chosen(subjects, self.protocol.as_deref())?;
        super::keep_hosts_of(&mut subjects, self.plant.as_deref())?;
        check_writable(&self.out)?;
        let stress = Stress {
            url: self.postgres.flatten(),
            jobs: self.jobs.into(),
            uptime: self.uptime,
            plant: self.plant,
            stop: interrupted(),
            ..Stress::new(subjects, self.time)
        };
        let spinner = ProgressBar::new_spinner();
        let stressed = stress.run(|counts| spinner.set_message(summary(counts)));
        spinner.finish_and_clear();
        let Stressed { server, counts, suspects } = stressed?;

        let (mut report, mut failures) = (Report::default(), Vec::new());
        for Suspect { subject, seed, judgement, history } in suspects {
            let file = self.out.join(format!("{}-stress-{seed}.jsonl", subject.name));
            failures.extend(check::tell(&judgement, &subject, Some(seed), &file, &mut report));
            // If the folder cannot be made, saving says why.
            _ = fs::create_dir_all(&self.out);
            match check::save(&history, &subject, &file) {
                Ok(()) => {
                    report.say(format!("\nThe history of this round is in {}\n", file.display()))
                }
                Err(message) => report.set_error(message),
            }
        }
        if stress.stop.load(Ordering::Relaxed) || counts.operations == 0 {
            report.raise(Verdict::Inconclusive);
            report.say("interrupted, or no call was answered");
        }
        report.say(format!("{}\non {}", summary(counts), redact_text(&server)));
        report.set("failures", failures);
        let fields = serde_json::to_value(counts)?;
        fields.as_object().into_iter().flatten().for_each(|(name, count)| report.set(name, count));
        Ok(report)
    }
}

fn summary(counts: Counts) -> String {
    let Counts { rounds, operations, unknown, cuts, lost_replies, crashes, kills } = counts;
    format!(
        "{rounds} rounds, {operations} operations and {unknown} unknown outcomes, through \
         {kills} server kills, {crashes} crashes, {cuts} cuts and {lost_replies} lost replies"
    )
}
