//! Simulating a workload inside an ordinary `#[test]`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, thread};

use crate::failure::{Failure, Saved, play, shell_word};
use crate::{Scenario, Subject, Summary, Sweep, Workload};

const REPLAY_VARIABLE: &str = "FENCEPOST_REPLAY";

/// A test of a [`Workload`]: first its kept scenarios, then fresh seeds until one fails.
///
/// If `FENCEPOST_REPLAY` names a scenario file of this workload, the test runs only that.
#[derive(Clone)]
#[must_use = "a test does nothing until it is run"]
pub struct Test {
    subject: Subject,
    seeds: Range<u64>,
    corpus: Option<PathBuf>,
    out: PathBuf,
}

impl Test {
    /// A test of 200 seeds.
    pub fn of<W: Workload>() -> Self {
        Self { subject: Subject::of::<W>(), seeds: 0..200, corpus: None, out: "failures".into() }
    }

    /// Runs these seeds instead.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds, ..self }
    }

    /// Takes the kept scenarios from this folder, instead of `tests/corpus` if there is one.
    /// Those of other workloads are passed over.
    pub fn corpus(self, folder: impl Into<PathBuf>) -> Self {
        Self { corpus: Some(folder.into()), ..self }
    }

    /// Saves a failure in this folder, instead of `failures`.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: folder.into(), ..self }
    }

    /// Runs the test.
    ///
    /// # Panics
    ///
    /// With the message of [`try_run`](Self::try_run), if that fails.
    #[track_caller]
    pub fn run(self) -> Summary {
        match self.try_run() {
            Ok(summary) => summary,
            Err(message) => panic!("{message}"),
        }
    }

    /// Runs the test. It fails with a story if an invariant breaks. It also fails if a seed runs
    /// differently the second time, or one of the workload's own probes never fires.
    pub fn try_run(self) -> Result<Summary, String> {
        let mut replayed = Summary::default();
        if let Some(file) = env::var_os(REPLAY_VARIABLE).filter(|file| !file.is_empty()) {
            self.replay(file.as_ref(), &mut replayed)?;
            if replayed.seeds > 0 {
                return Ok(replayed);
            }
        }
        self.kept()?.iter().try_for_each(|file| self.replay(file, &mut replayed))?;
        self.sweep()
    }

    fn kept(&self) -> Result<Vec<PathBuf>, String> {
        let usual = Some(Path::new("tests/corpus")).filter(|folder| folder.is_dir());
        let Some(folder) = self.corpus.as_deref().or(usual) else { return Ok(Vec::new()) };
        Scenario::files(folder).map_err(|error| format!("{}: {error}", folder.display()))
    }

    fn replay(&self, file: &Path, summary: &mut Summary) -> Result<(), String> {
        let scenario = Scenario::load(file).map_err(|error| error.to_string())?;
        if scenario.protocol != self.subject.name {
            return Ok(());
        }
        let name = file.display();
        let run = play(&self.subject, &scenario).map_err(|problem| format!("{name}: {problem}"))?;
        if let Some(failure) =
            Failure::of(&self.subject, &scenario, run.as_ref(), &format!(", from {name}"))
        {
            return Err(with_replay(&failure, file));
        }
        let run = run.expect("a run that never ends is a failure");
        summary.add(self.subject.name, scenario.seed, &run, run.trace.digest());
        let complaint = |lost| format!("{name} no longer reaches what it was saved for: {lost}");
        scenario.lost_in(&run).map(complaint).map_or(Ok(()), Err)
    }

    fn sweep(&self) -> Result<Summary, String> {
        let (name, seeds) = (self.subject.name, self.seeds.clone());
        if seeds.is_empty() {
            return Err(format!("{seeds:?} is zero seeds: give at least one"));
        }
        // One thread, so that every machine meets the same failure first.
        let sweep = Sweep { fail_fast: true, ..Sweep::new(vec![self.subject.clone()], seeds) };
        let summary = sweep.run(|_| ());
        if let Some(failures) = summary.failures.values().next() {
            let saved = Saved::smallest(&sweep, &self.subject, failures, &self.out)?;
            return Err(with_replay(&saved.failure?, &saved.file));
        }
        if let Some((_, seed)) = summary.divergences.first() {
            return Err(format!(
                "{name} seed {seed} ran differently the second time: take time, tasks and \
                 randomness from the replica, and use only biased selects"
            ));
        }
        match self.subject.own_probes.iter().find(|probe| summary.probes[probe] == 0) {
            Some(probe) => {
                Err(format!("{} seeds of {name} never reached: {}", summary.seeds, probe.name))
            }
            None => Ok(summary),
        }
    }
}

fn with_replay(failure: &Failure, file: &Path) -> String {
    // The test runner names a test's thread after it.
    let thread = thread::current();
    let test = thread.name().filter(|name| *name != "main").unwrap_or_default();
    let command = format!("{REPLAY_VARIABLE}={} cargo test {test}", shell_word(file));
    format!("{}\nreplay:  {}\n", failure.story, command.trim_end())
}
