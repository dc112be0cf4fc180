//! The record of a run.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::{sync::Arc, time::Duration};

use fencepost_core::transaction::Decision;
use fencepost_core::{AnyCommand, Command};
use fencepost_models::{Probe, Violation};
use fencepost_pg::{Error, Told};
use rustc_hash::FxHasher;

use crate::database::{Entry, Session, Xid};
use crate::plants::Matches;
use crate::scenario::Fault;

/// Everything that happened in a run. Times are milliseconds since its start.
#[derive(Debug, Default)]
pub struct Trace {
    /// What the database did.
    pub log: Vec<Entry>,
    /// When it did so: the time of each position in the log at which time had moved on.
    pub times: Vec<(usize, u64)>,
    /// The replica behind each session. Those of faults have none.
    pub sessions: BTreeMap<Session, u8>,
    /// Every call, in the order made.
    pub calls: Vec<CallRecord>,
    /// Every run of a batch.
    pub attempts: Vec<Attempt>,
    /// The faults that struck.
    pub strikes: Vec<Strike>,
    /// How often the workload hit each of its probes.
    pub probes: BTreeMap<Probe, u64>,
    /// What the planted fault found to tamper with.
    pub matches: Matches,
    /// How many flights the database answered.
    pub round_trips: u64,
    /// What stopped the run: a panic, a hang, or a violation that the workload saw.
    pub stopped: Option<Violation>,
    /// When the healed phase began, if it was reached.
    pub healed_at: Option<u64>,
}

/// One call.
#[derive(Clone, Debug)]
pub struct CallRecord {
    /// Who made it.
    pub replica: u8,
    /// The step that it belongs to, if any.
    pub step: Option<usize>,
    /// The command.
    pub command: Arc<dyn AnyCommand>,
    /// When it was made.
    pub invoked: Instant,
    /// The tries whose commit reply was lost, with what they had decided.
    pub doubts: Vec<(Instant, Option<Told>)>,
    /// When its caller was answered, and how.
    pub returned: Option<(Instant, Result<Told, Error>)>,
}

impl CallRecord {
    /// Its command if that is a `C`, and the outcome if its caller was told one.
    pub fn of<C: Command>(&self) -> Option<(&C, Option<&C::Outcome>)> {
        let told = self.returned.as_ref().and_then(|(_, result)| result.as_ref().ok());
        Some((self.command.get()?, told.and_then(|told| told.outcome.get())))
    }
}

/// A point in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant {
    /// The length of the database's log.
    pub position: usize,
    /// The time.
    pub ms: u64,
    /// Orders all instants.
    pub serial: u64,
}

impl Instant {
    /// Its time, as [`Client::elapsed`](fencepost_pg::Client::elapsed) gives it.
    pub fn time(self) -> Duration {
        Duration::from_millis(self.ms)
    }
}

/// One run of a batch.
#[derive(Debug)]
pub struct Attempt {
    /// The positions of its calls in [`Trace::calls`].
    pub calls: Vec<usize>,
    /// Its commands, as the client gave them.
    pub commands: Vec<Arc<dyn AnyCommand>>,
    /// The transaction in which its last statement ran.
    pub xid: Option<Xid>,
    /// What it decided, whether or not that was committed or seen.
    pub decision: Option<Decision>,
}

/// A fault that struck.
#[derive(Clone, Debug)]
pub struct Strike {
    /// When.
    pub at: Instant,
    /// Which replica it struck, or came through.
    pub replica: u8,
    /// What.
    pub fault: Fault,
    /// Where a trap sprang.
    pub trap: Option<Sprung>,
}

/// Where a trap sprang.
#[derive(Clone, Copy, Debug)]
pub struct Sprung {
    /// Its step, and its position among that step's traps.
    pub place: (usize, usize),
    /// The statement's site.
    pub site: &'static str,
    /// How many statements of that site it had let by.
    pub skipped: u32,
    /// Whether the statement had run.
    pub after: bool,
}

impl Trace {
    /// The time of a position in the log.
    pub fn time_of(&self, position: usize) -> u64 {
        let marks = self.times.partition_point(|(from, _)| *from <= position);
        marks.checked_sub(1).map_or(0, |last| self.times[last].1)
    }

    /// How many statements the database started.
    pub fn statements(&self) -> u64 {
        self.log.iter().filter(|entry| matches!(entry, Entry::Started { .. })).count() as u64
    }

    /// A hash of every statement, answer and time. Two runs of one scenario have the same.
    pub fn digest(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (&self.log, &self.times).hash(&mut hasher);
        for call in &self.calls {
            let returned = call.returned.as_ref().map(|(at, result)| (at, result.is_ok()));
            (call.invoked, returned).hash(&mut hasher);
        }
        hasher.finish()
    }
}
