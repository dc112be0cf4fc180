//! Running many seeds, on several threads, in flat memory.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use fencepost_models::{Probe, Violation};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::cluster::SIM_2;
use crate::oracle::GENERAL_PROBES;
use crate::plants::Matches;
use crate::{Run, Scenario, Subject, shrink};

/// One seed in so many is run twice, and the runs compared.
const TWINS: u64 = 64;
/// How many of the shortest failing seeds of each invariant are shrunk.
const CANDIDATES: usize = 3;
/// How far to look for more of them, if there are too few and none shrinks well.
const FURTHER_SEEDS: u64 = 200;
/// After so many threads have been lost to endless loops, the sweep gives up.
const MAX_HANGS: usize = 8;
const TICK: Duration = Duration::from_millis(50);

/// A search for failures.
#[derive(Clone)]
pub struct Sweep {
    /// What to test. Each seed is run on each.
    pub subjects: Vec<Subject>,
    /// The seeds.
    pub seeds: Range<u64>,
    /// Of every `shard.1` seeds, only the `shard.0`th, from 0.
    pub shard: (u64, u64),
    /// Stop starting seeds after this long.
    pub time: Option<Duration>,
    /// How many threads to use.
    pub jobs: usize,
    /// The fault to plant.
    pub plant: Option<String>,
    /// Whether to stop at the first failure.
    pub fail_fast: bool,
    /// A seed that runs for this long is taken to hang.
    pub patience: Duration,
    /// Set it to end the sweep early.
    pub stop: Arc<AtomicBool>,
}

/// What a sweep found.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many runs there were.
    pub seeds: u64,
    /// How many calls had their outcome checked.
    pub operations: u64,
    /// How many statements ran.
    pub statements: u64,
    /// How many flights were answered.
    pub round_trips: u64,
    /// The sum of the runs' digests, each mixed with its protocol and seed. It does not depend on
    /// the order of the runs, and the digests of a sweep's shards add up to its own.
    pub digest: u64,
    /// How often each probe was hit, also if never.
    pub probes: BTreeMap<Probe, u64>,
    /// The failing seeds, by protocol and invariant.
    pub failures: BTreeMap<(&'static str, &'static str), Failures>,
    /// The protocols and seeds whose second run differed from the first.
    pub divergences: Vec<(&'static str, u64)>,
    /// What the planted fault found to tamper with.
    pub matches: Matches,
    /// How long it took.
    pub elapsed: Duration,
}

/// The seeds that broke one invariant.
#[derive(Debug)]
pub struct Failures {
    /// How many did.
    pub count: u64,
    /// Those that broke it soonest, each after how much of the database's log.
    pub shortest: Vec<(usize, u64)>,
    /// How the first of those broke it.
    pub violation: Violation,
}

/// A seed that a thread is on, and for how many ticks it has been.
type Slot = Arc<Mutex<Option<(usize, u64, u32)>>>;

impl Sweep {
    /// A sweep of these seeds on one thread.
    pub fn new(subjects: Vec<Subject>, seeds: Range<u64>) -> Self {
        let (patience, stop) = (Duration::from_secs(30), Arc::default());
        Self {
            subjects,
            seeds,
            shard: (0, 1),
            time: None,
            jobs: 1,
            plant: None,
            fail_fast: false,
            patience,
            stop,
        }
    }

    /// How many runs the seeds make.
    pub fn runs(&self) -> u64 {
        let (first, step) = self.first_seed();
        self.seeds
            .end
            .saturating_sub(first)
            .div_ceil(step)
            .saturating_mul(self.subjects.len() as u64)
    }

    /// The scenario of a seed, with the fault planted.
    pub fn scenario(&self, subject: &Subject, seed: u64) -> Scenario {
        Scenario { plant: self.plant.clone(), ..subject.scenario(seed) }
    }

    /// Runs the sweep, showing `progress` the summary so far now and then.
    pub fn run(&self, mut progress: impl FnMut(&Summary)) -> Summary {
        let started = Instant::now();
        let summary = Arc::new(Mutex::new(Summary::new(&self.subjects)));
        let (next, (finished, all_finished)) = (Arc::new(AtomicU64::new(0)), mpsc::channel());
        let start_thread = || {
            let (sweep, summary, next) = (self.clone(), summary.clone(), next.clone());
            let (slot, finished) = (Slot::default(), finished.clone());
            let own = slot.clone();
            thread::spawn(move || {
                sweep.work(&next, &own, &summary, started);
                _ = finished.send(());
            });
            slot
        };
        let mut slots: Vec<Slot> = (0..self.jobs).map(|_| start_thread()).collect();
        let (mut working, mut hangs) = (self.jobs, 0);
        while working > 0 {
            if all_finished.recv_timeout(TICK).is_ok() {
                working -= 1;
                continue;
            }
            // Ticks are counted instead of time, which also passes while a process is suspended.
            let patience = if self.stop.load(Relaxed) { self.patience / 10 } else { self.patience };
            for slot in &mut slots {
                let hung = slot.lock().take_if(|(_, _, ticks)| {
                    *ticks += 1;
                    TICK * *ticks > patience
                });
                let Some((subject, seed, _)) = hung else { continue };
                let violation = SIM_2.broken("a run never ended");
                summary.lock().fail(self.subjects[subject].name, seed, usize::MAX, violation);
                summary.lock().seeds += 1;
                hangs += 1;
                if hangs < MAX_HANGS && !self.fail_fast {
                    *slot = start_thread();
                } else {
                    next.store(u64::MAX / 2, Relaxed);
                    working -= 1;
                }
            }
            let mut summary = summary.lock();
            summary.elapsed = started.elapsed();
            progress(&summary);
        }
        Summary { elapsed: started.elapsed(), ..std::mem::take(&mut *summary.lock()) }
    }

    /// The smallest scenario to be had from some failing seeds, and the size that it started at.
    pub fn smallest(&self, subject: &Subject, failures: &Failures) -> (Scenario, usize) {
        let invariant = failures.violation.invariant.id;
        // A failure that needs its every delay shrinks badly, and another seed's may do better.
        let after = failures.shortest.iter().map(|(_, seed)| seed.saturating_add(1)).max();
        let later = after.into_iter().flat_map(|first| first..first.saturating_add(FURTHER_SEEDS));
        let further = later.map_while(|seed| {
            let (subject, scenario) = (subject.clone(), self.scenario(subject, seed));
            let run = unless_hung(self.patience, move || subject.run(&scenario))?.ok()?;
            Some((run.broke() == Some(invariant)).then_some((0, seed)))
        });
        let seeds = failures.shortest.iter().copied().chain(further.flatten()).take(CANDIDATES);
        let shrunk = seeds.map(|(position, seed)| {
            let whole = self.scenario(subject, seed);
            let (subject, copy, size) = (subject.clone(), whole.clone(), whole.size());
            let shrink = || unless_hung(self.patience * 2, move || shrink(&subject, &copy));
            let shrunk = (position != usize::MAX).then(shrink).flatten();
            (shrunk.unwrap_or(Scenario { broke: Some(invariant.into()), ..whole }), size)
        });
        let mut best: Option<(Scenario, usize)> = None;
        let rank = |scenario: &Scenario| (!scenario.cluster.forceable, scenario.size());
        for candidate in shrunk {
            best = best.filter(|best| rank(&best.0) <= rank(&candidate.0)).or(Some(candidate));
            let is_good = best.as_ref().is_some_and(|best| rank(&best.0) <= (false, 12));
            if is_good || failures.shortest[0].0 == usize::MAX || self.stop.load(Relaxed) {
                break;
            }
        }
        best.expect("a failure has a seed")
    }

    fn first_seed(&self) -> (u64, u64) {
        let (index, count) = self.shard;
        (self.seeds.start.saturating_add(index), count)
    }

    fn work(&self, next: &AtomicU64, slot: &Slot, summary: &Mutex<Summary>, started: Instant) {
        let (runs, subjects) = (self.runs().min(u64::MAX / 2), self.subjects.len() as u64);
        let (first, step) = self.first_seed();
        while !self.stop.load(Relaxed) && self.time.is_none_or(|time| started.elapsed() < time) {
            let number = next.fetch_add(1, Relaxed);
            if number >= runs {
                return;
            }
            let (place, seed) = ((number % subjects) as usize, first + number / subjects * step);
            *slot.lock() = Some((place, seed, 0));
            let subject = &self.subjects[place];
            let scenario = self.scenario(subject, seed);
            let play = || subject.run(&scenario).expect("a workload reads its own scenarios");
            let run = play();
            let digest = run.trace.digest();
            let has_twin = (number / subjects).is_multiple_of(TWINS);
            let has_diverged = has_twin && play().trace.digest() != digest;
            if slot.lock().take().is_none() {
                // It was given up as hung, and another thread has taken this one's place.
                loop {
                    thread::park();
                }
            }
            let mut summary = summary.lock();
            summary.add(subject.name, seed, &run, digest);
            summary.divergences.extend(has_diverged.then_some((subject.name, seed)));
            if self.fail_fast && run.finding.is_some() {
                next.store(u64::MAX / 2, Relaxed);
            }
        }
    }
}

/// Runs `work` on a thread of its own, which is abandoned if it takes longer than `patience`.
pub fn unless_hung<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (done, result) = mpsc::channel();
    thread::spawn(move || done.send(work()));
    result.recv_timeout(patience).ok()
}

impl Summary {
    /// An empty summary that knows the probes of these subjects.
    pub fn new(subjects: &[Subject]) -> Self {
        let probes =
            subjects.iter().flat_map(Subject::probes).chain(GENERAL_PROBES.iter().copied());
        let can_corrupt = subjects.iter().any(|subject| !subject.damage.is_empty());
        let probes = probes.filter(|probe| can_corrupt || *probe != crate::oracle::CORRUPTION);
        Self { probes: probes.map(|probe| (probe, 0)).collect(), ..Self::default() }
    }

    /// Counts a run, given the digest of its trace.
    pub fn add(&mut self, protocol: &'static str, seed: u64, run: &Run, digest: u64) {
        self.seeds += 1;
        self.operations += run.tally.operations();
        self.statements += run.trace.statements();
        self.round_trips += run.trace.round_trips;
        self.digest = self.digest.wrapping_add(mix((protocol, seed, digest)));
        self.matches.absorb(&run.trace.matches);
        for (probe, hits) in &run.tally.probes {
            self.probes.entry(*probe).and_modify(|all| *all += hits);
        }
        if let Some(finding) = &run.finding {
            self.fail(protocol, seed, finding.position, finding.violation.clone());
        }
    }

    /// The probes that never fired.
    pub fn missed(&self) -> Vec<&'static str> {
        self.probes.iter().filter(|(_, hits)| **hits == 0).map(|(probe, _)| probe.name).collect()
    }

    fn fail(&mut self, protocol: &'static str, seed: u64, position: usize, violation: Violation) {
        let new = || Failures { count: 0, shortest: Vec::new(), violation: violation.clone() };
        let failures = self.failures.entry((protocol, violation.invariant.id)).or_insert_with(new);
        failures.count += 1;
        let place = failures.shortest.partition_point(|other| *other < (position, seed));
        failures.shortest.insert(place, (position, seed));
        failures.shortest.truncate(CANDIDATES);
        if place == 0 {
            failures.violation = violation;
        }
    }
}

fn mix(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
