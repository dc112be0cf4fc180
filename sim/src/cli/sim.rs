//! `fencepost sim`.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::{ops::Range, thread, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::failure::{Failure, Saved};
use super::output::write_file;
use super::{Outcome, Report, Verdict, chosen, interrupted, seeds};
use crate::{Subject, Summary, Sweep};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// The protocol to test [default: all]
    #[arg(long)]
    protocol: Option<String>,
    /// How many seeds, or which: N means 0..N, and in A..B, B is left out
    #[arg(long, value_name = "N|A..B", value_parser = seeds::seeds)]
    seeds: Option<Range<u64>>,
    /// Stop after this long [default: 10s, unless --seeds is given]
    #[arg(long, value_parser = seeds::time)]
    time: Option<Duration>,
    /// How many threads to use [default: one a core]
    #[arg(long)]
    jobs: Option<NonZeroU16>,
    /// Run only the Ith of every N seeds
    #[arg(long, value_name = "I/N", value_parser = seeds::shard, default_value = "1/1")]
    shard: (u64, u64),
    /// Plant a known fault, and stop when it is caught (or, with --seeds, at their end)
    #[arg(long, value_name = "FAULT")]
    plant: Option<String>,
    /// Where to save failing scenarios
    #[arg(long, value_name = "DIR", default_value = "failures")]
    out: PathBuf,
    /// Count seeds from a number derived from this commit hash, so each commit tries new ones
    #[arg(long, value_name = "HASH")]
    commit: Option<String>,
    /// Be inconclusive, with exit code 4, if a probe never fired
    #[arg(long)]
    require_probes: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let sweep = self.sweep(subjects)?;
        check_writable(&self.out)?;
        if let Some(junit) = &self.junit {
            write_file(junit, "")?;
        }
        let summary = run_with_progress(&sweep);
        if let (Some(plant), true) = (&self.plant, summary.failures.is_empty()) {
            summary.matches.check(plant)?;
        }

        let mut report = Report::default();
        let failures = self.save_failures(&sweep, &summary, &mut report)?;
        let troubles = self.troubles(&sweep, &summary);
        for (verdict, _, problem) in &troubles {
            report.raise(*verdict);
            report.say(problem);
        }
        if let Some(junit) = &self.junit {
            let others: Vec<_> =
                troubles.into_iter().map(|(_, name, problem)| (name, problem)).collect();
            super::junit::write(junit, &sweep.subjects, &summary, &failures, &others)?;
        }
        report.set("failures", failures);
        summarise(&summary, &mut report);
        Ok(report)
    }

    fn sweep(&self, subjects: &[Subject]) -> Result<Sweep, String> {
        let mut subjects = chosen(subjects, self.protocol.as_deref())?;
        super::keep_hosts_of(&mut subjects, self.plant.as_deref())?;
        let seeds = self.seeds.clone().unwrap_or(0..u64::MAX);
        let offset = self.commit.as_deref().map_or(0, seeds::of_commit);
        let seeds = seeds.start.saturating_add(offset)..seeds.end.saturating_add(offset);
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let sweep = Sweep {
            shard: self.shard,
            time: self.time.or(self.seeds.is_none().then_some(DEFAULT_TIME)),
            jobs: self.jobs.map_or_else(cores, |jobs| usize::from(jobs.get()).min(1024)),
            plant: self.plant.clone(),
            fail_fast: self.plant.is_some() && self.seeds.is_none(),
            stop: interrupted(),
            ..Sweep::new(subjects, seeds)
        };
        if sweep.runs() == 0 {
            return Err("this shard has zero seeds: give more seeds or fewer shards".into());
        }
        Ok(sweep)
    }

    /// What went wrong without breaking an invariant: its verdict, its name and its description.
    fn troubles(&self, sweep: &Sweep, summary: &Summary) -> Vec<(Verdict, &'static str, String)> {
        let mut troubles = Vec::new();
        for (protocol, seed) in &summary.divergences {
            let problem = format!("{protocol} seed {seed} ran differently the second time");
            troubles.push((Verdict::Divergence, "determinism", problem));
        }
        if sweep.stop.load(Ordering::Relaxed) {
            troubles.push((Verdict::Inconclusive, "completeness", "interrupted".into()));
        }
        let missed = summary.missed();
        if self.require_probes && !missed.is_empty() {
            let problem = format!("these probes never fired: {}", missed.join("; "));
            troubles.push((Verdict::Inconclusive, "probes", problem));
        }
        troubles
    }

    fn save_failures(
        &self,
        sweep: &Sweep,
        summary: &Summary,
        report: &mut Report,
    ) -> Result<Vec<Failure>, Box<dyn std::error::Error + Send + Sync>> {
        let mut saved = Vec::new();
        for ((protocol, _), failures) in &summary.failures {
            let subject = super::subject(&sweep.subjects, protocol)?;
            let Saved { file, is_forceable, failure } =
                Saved::smallest(sweep, subject, failures, &self.out)?;
            match failure {
                Ok(failure) => {
                    let failure = failure.saved_as(&file, is_forceable);
                    report.raise(Verdict::Violation);
                    report.say(&failure.story);
                    saved.push(failure);
                }
                Err(complaint) => {
                    report.raise(Verdict::Divergence);
                    report.say(complaint);
                }
            }
        }
        Ok(saved)
    }
}

/// Finds out before the sweep that its failures could not be saved. It leaves nothing behind.
pub fn check_writable(folder: &Path) -> Result<(), String> {
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempdir_in(existing).map(drop).map_err(|error| {
        format!(
            "cannot write to {}: {}; name another folder with --out",
            folder.display(),
            error.kind()
        )
    })
}

fn run_with_progress(sweep: &Sweep) -> Summary {
    let style = ProgressStyle::with_template("{bar:32} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(1_000).with_style(style);
    let summary = sweep.run(|so_far| {
        let by_time = sweep.time.map_or(0.0, |time| so_far.elapsed.div_duration_f64(time));
        let done = by_time.max(so_far.seeds as f64 / sweep.runs() as f64);
        let failed: u64 = so_far.failures.values().map(|failures| failures.count).sum();
        bar.set_position((done * 1e3) as u64);
        bar.set_message(format!(
            "{} seeds, {} operations, {failed} failed",
            so_far.seeds, so_far.operations
        ));
    });
    bar.finish_and_clear();
    summary
}

fn summarise(summary: &Summary, report: &mut Report) {
    let Summary { seeds, operations, statements, round_trips, digest, elapsed, .. } = *summary;
    let (missed, total) = (summary.missed(), summary.probes.len());
    let (hit, seconds) = (total - missed.len(), elapsed.as_secs_f64());
    let failed: u64 = summary.failures.values().map(|failures| failures.count).sum();
    if failed == 0 {
        missed.iter().take(10).for_each(|probe| report.say(format!("never reached: {probe}")));
    }
    report.say(format!(
        "{} of {seeds} seeds passed in {seconds:.1}s: {operations} operations, {statements} \
         statements, {hit} of {total} probes, digest {digest:016x}",
        seeds - failed
    ));
    report.set("seeds", seeds);
    report.set("operations", operations);
    report.set("statements", statements);
    report.set("round_trips", round_trips);
    report.set("seconds", seconds);
    report.set("digest", format!("{digest:016x}"));
    report.set("probes", json!({ "hit": hit, "total": total, "missed": missed }));
}
