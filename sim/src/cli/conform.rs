//! `fencepost conform`.

use std::num::NonZeroU8;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::failure::{Failure, play};
use super::lockstep::{Followed, Follower, Postgres, Problem, forceable};
use super::{Outcome, Report, Verdict, chosen, interrupted, seeds};
use crate::Subject;

/// Each job holds a whole cluster's connections, and a server allows 100 unless told otherwise.
const MAX_DEFAULT_JOBS: usize = 3;
/// After this many runs have gone wrong, more of them say nothing new.
const MAX_TROUBLES: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The protocol to test [default: all]
    #[arg(long)]
    protocol: Option<String>,
    /// How many seeds of each protocol, or which: N means 0..N, and in A..B, B is left out
    #[arg(long, value_name = "N|A..B", value_parser = seeds::seeds, default_value = "20")]
    seeds: Range<u64>,
    /// Work in scratch schemas on this server [default: a throwaway server]
    #[arg(long, value_name = "URL")]
    pub postgres: Option<String>,
    /// How many seeds to replay at once [default: one a core, up to 3]
    #[arg(long)]
    jobs: Option<NonZeroU8>,
    /// Where to save the scenarios that go wrong
    #[arg(long, value_name = "DIR", default_value = "failures")]
    out: PathBuf,
}

#[derive(Default)]
struct Findings {
    seeds: u64,
    operations: u64,
    followed: Followed,
    failures: Vec<Failure>,
    error: Option<Problem>,
}

impl Findings {
    fn is_enough(&self) -> bool {
        let troubles = self.failures.len() + self.followed.divergences.len();
        self.error.is_some() || troubles >= MAX_TROUBLES
    }
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let (subjects, stop) = (chosen(subjects, self.protocol.as_deref())?, interrupted());
        super::sim::check_writable(&self.out)?;
        let postgres = Postgres::new(self.postgres.clone())?;
        let started = Instant::now();
        let count = (self.seeds.end - self.seeds.start).saturating_mul(subjects.len() as u64);
        let runs = self.seeds.clone().flat_map(|seed| subjects.iter().map(move |it| (it, seed)));
        let (runs, findings) = (Mutex::new(runs), Mutex::new(Findings::default()));
        let bar = ProgressBar::new(count);
        let work = || -> Result<(), Problem> {
            let mut follower = postgres.follower()?;
            while !stop.load(Relaxed) && !findings.lock().is_enough() {
                let Some((subject, seed)) = runs.lock().next() else { break };
                self.try_seed(&mut follower, subject, seed, &findings)?;
                bar.inc(1);
            }
            Ok(())
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let jobs = self.jobs.map_or(cores.min(MAX_DEFAULT_JOBS), |jobs| jobs.get().into());
        thread::scope(|scope| {
            for _ in 0..jobs {
                scope.spawn(|| work().map_err(|error| findings.lock().error = Some(error)));
            }
        });
        bar.finish_and_clear();
        report(findings.into_inner(), count, started)
    }

    fn try_seed(
        &self,
        follower: &mut Follower,
        subject: &Subject,
        seed: u64,
        findings: &Mutex<Findings>,
    ) -> Result<(), Problem> {
        let scenario = forceable(&subject.scenario(seed));
        let file = self.out.join(format!("{}-{seed}-conform.json", subject.name));
        let (name, mut followed) = (format!("{} seed {seed}", subject.name), Followed::default());
        let (failure, operations) = match play(subject, &scenario)? {
            None => (Failure::of(subject, &scenario, None, ""), 0),
            Some(run) => match follower.follow(&name, subject, run.trace, &mut followed)? {
                Some(run) => {
                    (Failure::of(subject, &scenario, Some(&run), ""), run.tally.operations())
                }
                None => (None, 0),
            },
        };
        for (name, _) in &mut followed.divergences {
            *name += &format!(", saved as {}", file.display());
        }
        if failure.is_some() || !followed.divergences.is_empty() {
            scenario.save(&file)?;
        }
        let mut findings = findings.lock();
        findings.seeds += 1;
        findings.operations += operations;
        findings.followed.absorb(followed);
        findings.failures.extend(failure.map(|failure| failure.saved_as(&file, true)));
        Ok(())
    }
}

fn report(findings: Findings, wanted: u64, started: Instant) -> Outcome {
    let Findings { seeds, operations, followed, failures, error } = findings;
    error.map_or(Ok(()), Err)?;
    let (mut report, seconds) = (Report::default(), started.elapsed().as_secs_f64());
    for failure in &failures {
        report.raise(Verdict::Violation);
        report.say(&failure.story);
    }
    let troubles = failures.len() + followed.divergences.len() + followed.unforceable.len();
    followed.report(&mut report);
    if seeds < wanted {
        report.raise(Verdict::Inconclusive);
        report.say(format!("stopped after {seeds} of {wanted} seeds"));
    }
    let passed = seeds - troubles as u64;
    report
        .say(format!("{passed} of {seeds} seeds passed in {seconds:.1}s: {operations} operations"));
    report.set("seeds", seeds);
    report.set("operations", operations);
    report.set("seconds", seconds);
    report.set("failures", failures);
    Ok(report)
}
