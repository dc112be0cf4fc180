//! `fencepost spec`.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::{fs, ops::Range, thread, time::Duration};

use fencepost_models::exhaustive::Ending;
use serde_json::json;

use super::lockstep::Postgres;
use super::output::{print_diagnostic, write_file};
use super::{Outcome, Report, Verdict, chosen, program, seeds};
use crate::auditor::{Audit, Chapter, Checked, Evidence, pages};
use crate::{Subject, lockstep};

#[derive(clap::Args)]
pub struct Arguments {
    /// The protocol to audit [default: all]
    #[arg(long)]
    protocol: Option<String>,
    /// Where to write report.md and report.html
    #[arg(long, value_name = "DIR", default_value = "report")]
    out: PathBuf,
    /// The seeds to sample
    #[arg(long, value_name = "N|A..B", value_parser = seeds::seeds, default_value = "300")]
    seeds: Range<u64>,
    /// How long to try weakenings on the invariants that no listed fault breaks
    #[arg(long, value_parser = seeds::time, default_value = "60s")]
    time: Duration,
    /// How many threads to use [default: one a core]
    #[arg(long)]
    jobs: Option<NonZeroU16>,
    /// The server to replay on [default: a throwaway one]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    pub postgres: Option<Option<String>>,
    /// Replay nothing on Postgres, and say so in the report
    #[arg(long, conflicts_with = "postgres")]
    no_postgres: bool,
    /// Check nothing, and only write each spec in plain words to this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["out", "seeds", "time", "jobs", "postgres", "no_postgres"])]
    pages: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let chapters = Chapter::all(&chosen(subjects, self.protocol.as_deref())?);
        if chapters.is_empty() {
            return Err(
                "no spec to audit: choose a workload that is named after its protocol".into()
            );
        }
        let mut report = Report::default();
        if let Some(folder) = &self.pages {
            write(folder, &pages(&chapters), &mut report)?;
            return Ok(report);
        }
        super::sim::check_writable(&self.out)?;

        let server = (!self.no_postgres).then(|| Postgres::new(self.postgres.flatten()));
        let server =
            server.transpose().map_err(|error| format!("{error}\nOr pass --no-postgres."))?;
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let audit = Audit {
            chapters,
            seeds: self.seeds,
            time: self.time,
            jobs: self.jobs.map_or_else(cores, |jobs| jobs.get().into()),
            postgres: server.as_ref().map(|server| server.url().into()),
        };
        match audit.run(|stage| print_diagnostic(stage)) {
            Ok(evidence) => {
                summarise(&evidence, &mut report);
                write(&self.out, &evidence.reports(&program()), &mut report)?;
            }
            Err(lockstep::Error::Diverged(divergence)) => {
                report.raise(Verdict::Divergence);
                report.say(&divergence);
                report.set("divergence", divergence);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(report)
    }
}

fn summarise(evidence: &Evidence, report: &mut Report) {
    let mut specs = Vec::new();
    for checked @ Checked { exhausted, sampled, .. } in &evidence.checked {
        let (protocol, states, seeds) = (checked.name(), exhausted.states, sampled.seeds);
        report.raise(match exhausted.ending {
            _ if !sampled.divergences.is_empty() => Verdict::Divergence,
            _ if !sampled.failures.is_empty() => Verdict::Violation,
            Ending::Broken(..) => Verdict::Violation,
            Ending::TooLarge | Ending::Empty => Verdict::Inconclusive,
            Ending::Held => Verdict::Pass,
        });
        report
            .say(format!("{protocol:8} {states:8} states of the spec, {seeds} seeds of the code"));
        specs.push(json!({
            "protocol": protocol, "bounds": exhausted.bounds, "states": states, "steps": exhausted.steps,
            "exhausted": exhausted.ending == Ending::Held, "seeds": seeds,
        }));
    }
    let (rows, problems) = (evidence.rows(), evidence.problems(&program()));
    if rows.iter().any(|row| !row.gaps.is_empty()) {
        report.raise(Verdict::Violation);
    }
    problems.iter().for_each(|problem| report.say(problem));
    let backed = rows.iter().filter(|row| row.sampled > 0 && !row.faults.is_empty()).count();
    report.say(format!("{backed} of {} invariants were exercised, and caught a fault", rows.len()));
    report.set("specs", specs);
    report.set("invariants", rows);
    report.set("problems", problems);
    report.set("postgres", &evidence.postgres);
}

fn write(folder: &Path, files: &[(String, String)], report: &mut Report) -> Result<(), String> {
    fs::create_dir_all(folder)
        .map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    let paths: Vec<_> = files.iter().map(|(name, _)| folder.join(name)).collect();
    for (path, (_, text)) in paths.iter().zip(files) {
        write_file(path, text)?;
        report.say(format!("wrote {}", path.display()));
    }
    report.set("files", paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>());
    Ok(())
}
