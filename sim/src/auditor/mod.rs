//! The auditor's report: each spec in plain words, and the evidence for each invariant.
//!
//! An [`Audit`] gathers the [`Evidence`] afresh. It exhausts each spec, samples the real code,
//! plants faults in it, and replays some of the runs on Postgres. The [`pages`] need no run.

mod diagram;
mod evidence;
mod faults;
mod render;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ops::Range, thread, time::Duration};

use parking_lot::Mutex;

pub use evidence::{Catch, Checked, Evidence, Row};
pub use render::pages;

use crate::lockstep::{self, Replayer};
use crate::{Oracle, Subject, Summary, Sweep, server};

/// A subject, with the spec of the protocol that it is named after.
#[derive(Clone)]
pub struct Chapter {
    subject: Subject,
    oracle: Oracle,
}

impl Chapter {
    /// The chapters of those subjects that have a spec of their own.
    pub fn all(subjects: &[Subject]) -> Vec<Self> {
        let chapter = |subject: &Subject| {
            let own = subject.oracles.iter().find(|oracle| oracle.layout.name == subject.name)?;
            Some(Self { subject: subject.clone(), oracle: *own })
        };
        subjects.iter().filter_map(chapter).collect()
    }
}

/// A gathering of evidence.
pub struct Audit {
    /// What to gather it for.
    pub chapters: Vec<Chapter>,
    /// The seeds to sample.
    pub seeds: Range<u64>,
    /// For how long to try automatic weakenings on the invariants that no listed fault breaks.
    pub time: Duration,
    /// How many threads to use.
    pub jobs: usize,
    /// The URL of the server to replay on, if any.
    pub postgres: Option<String>,
}

/// For each invariant, a seed that exercises it and that Postgres followed to its end.
type Replayed = BTreeMap<&'static str, u64>;

impl Audit {
    /// Gathers the evidence, telling `progress` of each stage as it begins.
    pub fn run(&self, progress: impl Fn(&str)) -> Result<Evidence, lockstep::Error> {
        progress("replaying on Postgres");
        let (postgres, replayed) = match &self.postgres {
            Some(url) => self.replay(url).map(|(version, seeds)| (Some(version), seeds))?,
            None => (None, vec![Replayed::new(); self.chapters.len()]),
        };
        progress("exhausting the specs");
        let exhausted = self.share(&self.chapters, |chapter| (chapter.oracle.exhaust)());
        progress("sampling the code");
        let sampled = self.share(&self.chapters, |chapter| self.sample(chapter));
        progress("planting faults");
        let catches = faults::hunt(self);

        let parts = self.chapters.iter().zip(exhausted).zip(sampled).zip(replayed);
        let checked = parts.map(|(((chapter, exhausted), sampled), replayed)| Checked {
            chapter: chapter.clone(),
            exhausted,
            sampled,
            replayed,
        });
        Ok(Evidence { checked: checked.collect(), seeds: self.seeds.clone(), catches, postgres })
    }

    fn sample(&self, chapter: &Chapter) -> Summary {
        Sweep::new(vec![chapter.subject.clone()], self.seeds.clone()).run(|_| ())
    }

    fn replay(&self, url: &str) -> Result<(String, Vec<Replayed>), lockstep::Error> {
        let runtime = tokio::runtime::Runtime::new().expect("the system has threads to spare");
        let version = runtime.block_on(async {
            let row = server::connect(url).await?.query_one("SHOW server_version", &[]).await?;
            Ok::<String, lockstep::Error>(row.get(0))
        })?;
        let mut replayer = runtime.block_on(Replayer::open(url))?;
        let mut all = Vec::new();
        for Chapter { subject, .. } in &self.chapters {
            let probes = Summary::new(std::slice::from_ref(subject)).probes.into_keys();
            let mut wanted: BTreeSet<_> = probes.map(|probe| probe.tests.id).collect();
            let mut replayed = Replayed::new();
            for scenario in self.seeds.clone().map(|seed| subject.scenario(seed)) {
                let is_of_use = scenario.cluster.forceable && !wanted.is_empty();
                let run = is_of_use.then(|| crate::failure::play(subject, &scenario));
                let Some(Ok(Some(run))) = run else { continue };
                let tested = run.tally.probes.keys().map(|probe| probe.tests.id);
                let new: Vec<_> = tested.filter(|id| wanted.contains(id)).collect();
                if !new.is_empty()
                    && run.finding.is_none()
                    && runtime.block_on(replayer.replay(&run.trace.log))?.unforceable.is_none()
                {
                    wanted.retain(|id| !new.contains(id));
                    replayed.extend(new.into_iter().map(|id| (id, scenario.seed)));
                }
            }
            all.push(replayed);
        }
        Ok((version.split(' ').next().unwrap_or_default().into(), all))
    }

    /// Maps `items` on all threads.
    fn share<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let (next, results) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&at| at < items.len());
        thread::scope(|scope| {
            for _ in 0..self.jobs.clamp(1, items.len().max(1)) {
                scope.spawn(|| {
                    while let Some(place) = take() {
                        let result = work(&items[place]);
                        results.lock().insert(place, result);
                    }
                });
            }
        });
        results.into_inner().into_values().collect()
    }
}
