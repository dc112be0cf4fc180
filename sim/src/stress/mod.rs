//! Real replicas running freely against real Postgres.
//!
//! A lock-step replay cannot force a race inside one statement, nor show that a commit outlives its
//! server. Here nothing is forced. The ordinary workloads run on real threads and sockets while
//! connections are cut, replies are dropped, replicas crash and the server is killed.
//!
//! The work comes in short rounds, each on fresh tables, which keeps every history small enough to
//! be judged as a whole by a naive spec, together with the rows that it left.

mod arena;
mod life;
mod round;
mod stage;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::runtime::Runtime;

use crate::Subject;
use crate::history::{Budget, History, Judgement};
use arena::Arena;

/// Why a stress test could not go on.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A stress test.
#[derive(Clone)]
pub struct Stress {
    /// The workloads, which take turns.
    pub subjects: Vec<Subject>,
    /// The server. With none, a throwaway one is started, and only that is ever killed.
    pub url: Option<String>,
    /// For how long rounds are started. Each workload gets at least one.
    pub time: Duration,
    /// How many rounds run at once. Each takes up to 20 connections.
    pub jobs: usize,
    /// How long a throwaway server stays up before it is killed again.
    pub uptime: Duration,
    /// The fault to plant, which every subject must know.
    pub plant: Option<String>,
    /// What judging one round may spend.
    pub budget: Budget,
    /// Set to start no more rounds.
    pub stop: Arc<AtomicBool>,
}

/// What has happened so far.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    /// Rounds that were judged.
    pub rounds: u64,
    /// Calls with a known outcome.
    pub operations: u64,
    /// Calls whose commit may or may not have happened.
    pub unknown: u64,
    /// Connections cut in mid-flight.
    pub cuts: u64,
    /// Replies dropped after a commit.
    pub lost_replies: u64,
    /// Replicas crashed in mid-round.
    pub crashes: u64,
    /// Times that the server was killed.
    pub kills: u64,
}

/// A round that was not found valid.
pub struct Suspect {
    /// Its workload.
    pub subject: Subject,
    /// The seed of its operations. Its timing and its faults were its own.
    pub seed: u64,
    /// What was found.
    pub judgement: Judgement,
    /// Its calls.
    pub history: History,
}

/// How a stress test went.
pub struct Stressed {
    /// The server, for people.
    pub server: String,
    /// What happened.
    pub counts: Counts,
    /// The rounds that were not found valid. The first of them ends the test.
    pub suspects: Vec<Suspect>,
}

impl Stress {
    /// A test of these workloads on a throwaway server.
    pub fn new(subjects: Vec<Subject>, time: Duration) -> Self {
        let (uptime, budget, stop) = (Duration::from_secs(5), Budget::default(), Arc::default());
        Self { subjects, url: None, time, jobs: 4, uptime, plant: None, budget, stop }
    }

    /// Runs the test, on a runtime of its own, and shows `progress` the counts after each round.
    pub fn run(&self, progress: impl Fn(Counts) + Sync) -> Result<Stressed, Error> {
        let runtime = Runtime::new()?;
        let arena = Arc::new(runtime.block_on(Arena::open(self.url.clone(), self.uptime))?);
        let (started, turns) = (Instant::now(), AtomicUsize::new(0));
        let (suspects, has_failed) = (Mutex::new(Vec::new()), AtomicBool::new(false));
        let work = || loop {
            let turn = turns.fetch_add(1, Relaxed);
            let is_over = turn >= self.subjects.len() && started.elapsed() >= self.time;
            if is_over || self.stop.load(Relaxed) || has_failed.load(Relaxed) {
                return Ok(());
            }
            let subject = &self.subjects[turn % self.subjects.len()];
            let suspect = runtime.block_on(round::play(self, subject, &arena));
            has_failed.fetch_or(!matches!(suspect, Ok(None)), Relaxed);
            suspects.lock().extend(suspect?);
            progress(*arena.counts.lock());
        };
        let worked: Result<(), Error> = thread::scope(|scope| {
            let jobs: Vec<_> = (0..self.jobs).map(|_| scope.spawn(work)).collect();
            jobs.into_iter().try_for_each(|job| job.join().map_err(|_| "a round panicked")?)
        });
        drop(runtime.block_on(arena.calm())?);
        worked?;
        let counts = *arena.counts.lock();
        Ok(Stressed { server: arena.description(), counts, suspects: suspects.into_inner() })
    }
}
