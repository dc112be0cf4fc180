//! Exhausting the interleavings of the real transactions, for small cases.
//!
//! The cases come from the workload, so nothing here knows a protocol: a seed is run on one
//! connection, and calls that were waiting together are dealt out to separate callers. Every order
//! of their statements is then run from the start, and judged by the oracle, except those that
//! differ from another only in swapping statements that cannot affect each other.

mod case;
mod footprint;
mod search;
mod stage;

use std::{collections::BTreeMap, panic::resume_unwind, thread, time::Instant};

use parking_lot::Mutex;

pub use case::{Case, cases};
use search::Search;

use crate::plants::Planted;
use crate::{Run, Subject};

/// How far a search got.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Counts {
    /// The cases that were exhausted.
    pub cases: u64,
    /// The complete orders that were run and judged.
    pub orders: u64,
    /// Those among them with a crash or a lost reply.
    pub with_faults: u64,
    /// The branches that were cut as equivalent to others.
    pub pruned: u64,
}

/// How the search of a case ended.
#[derive(Debug)]
pub enum Explored {
    /// Every order holds.
    Exhausted,
    /// This run breaks an invariant; the lines give the order of its statements.
    Broken(Box<Run>, Vec<String>),
    /// The deadline came first.
    OutOfTime,
}

/// Explores cases on `jobs` threads, and gives the first that was not exhausted, if there is one.
pub fn explore_all(
    subject: &Subject,
    cases: impl Iterator<Item = Case> + Send,
    plant: Option<&Planted>,
    deadline: Instant,
    jobs: usize,
) -> (Counts, Option<(Case, Explored)>) {
    let (cases, stops) = (Mutex::new(cases.enumerate()), Mutex::new(BTreeMap::new()));
    let next = || if stops.lock().is_empty() { cases.lock().next() } else { None };
    let search = Search { subject, plant, deadline, is_blind: false };
    let work = || {
        let mut counts = Counts::default();
        while let Some((place, case)) = next() {
            match search.explore(&case, &mut counts) {
                Explored::Exhausted => {}
                // A failure counts for more than an earlier case that was cut short.
                end => {
                    _ = stops
                        .lock()
                        .insert((matches!(end, Explored::OutOfTime), place), (case, end))
                }
            }
        }
        counts
    };
    let counts = thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        let counts = threads.into_iter().map(|it| it.join().unwrap_or_else(|p| resume_unwind(p)));
        counts.fold(Counts::default(), |all, more| Counts {
            cases: all.cases + more.cases,
            orders: all.orders + more.orders,
            with_faults: all.with_faults + more.with_faults,
            pruned: all.pruned + more.pruned,
        })
    });
    (counts, stops.into_inner().into_values().next())
}
