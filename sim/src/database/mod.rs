//! A simulated Postgres: the storage vocabulary under read committed, with no I/O and no protocol.
//!
//! It has two modes. In the *free* one, others may run between any two rows of a statement, and
//! may overtake a waiter that has been woken. The *forceable* one makes only schedules that a real
//! server can be made to follow from outside:
//!
//! - A statement is atomic between lock waits.
//! - A waiter goes on within the call that frees its lock.
//! - A transaction has at most one waiter, because Postgres wakes several in no fixed order. A
//!   statement that would be the second is *held back*, as if the network had delayed it. If it is
//!   too late for that, because it has already waited for something else, it is cancelled.

mod execution;
mod heap;
mod index;
mod log;
mod sequences;
#[cfg(test)]
mod tests;
mod transactions;
mod waits;

use std::collections::{BTreeMap, VecDeque};
use std::{mem, sync::Arc};

use fencepost_core::storage::{Action, Answer, Key, Mode, OnConflict, Row, Statement, Table};
use fencepost_core::{Text, Timestamp};
use fencepost_pg::platform::{Cause, Failure};

use execution::{Address, Execution};
use heap::{Heap, Tick};
use index::Stretch;
pub use log::{Change, Entry, Session, Xid, committed_rows};
pub use sequences::SequenceFate;
use sequences::Sequences;
use transactions::Transaction;
use waits::Wait;

/// How far a statement has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has ended, and its session can start another.
    Done(Result<Answer, Failure>),
    /// It waits for another transaction. See [`Database::take_woken`].
    Blocked,
    /// It has more rows to work through.
    Paused,
}

/// A simulated database. Tables and sequences appear on first use.
pub struct Database {
    forceable: bool,
    clock: Timestamp,
    tick: Tick,
    next_session: u32,
    next_xid: u32,
    backends: BTreeMap<Session, Backend>,
    heaps: Vec<Heap>,
    sequences: Sequences,
    /// Rows with versions that are dead once every snapshot is later than the tick.
    garbage: VecDeque<(Tick, Address)>,
    /// Waiters that must go on before the present call returns.
    released: VecDeque<Session>,
    woken: Vec<Session>,
    notified: Vec<Text>,
    log: Vec<Entry>,
}

/// The state of an open session.
#[derive(Default)]
struct Backend {
    transaction: Option<Transaction>,
    work: Work,
    wait: Option<Wait>,
}

#[derive(Default)]
enum Work {
    #[default]
    Idle,
    /// The statement has yet to start, or was held back.
    Sent(Arc<Statement>),
    Running(Box<Execution>),
    Done(Result<Answer, Failure>),
}

impl Database {
    /// An empty database, in one of the [two modes](self), with its clock at the epoch.
    pub fn new(forceable: bool) -> Self {
        Self {
            forceable,
            clock: Timestamp::EPOCH,
            tick: 0,
            next_session: 0,
            next_xid: 0,
            backends: BTreeMap::new(),
            heaps: Vec::new(),
            sequences: Sequences::default(),
            garbage: VecDeque::new(),
            released: VecDeque::new(),
            woken: Vec::new(),
            notified: Vec::new(),
            log: Vec::new(),
        }
    }

    /// Sets the clock. A statement reads it once, when it really starts.
    pub fn set_clock(&mut self, now: Timestamp) {
        self.clock = now;
    }

    /// Opens a session.
    pub fn open(&mut self) -> Session {
        let session = Session(self.next_session);
        self.next_session += 1;
        self.backends.insert(session, Backend::default());
        session
    }

    /// Ends a session, if it is still open, and rolls its transaction back.
    pub fn close(&mut self, session: Session) {
        if self.backends.contains_key(&session) {
            self.abort(session);
            self.backends.remove(&session);
            self.woken.retain(|&other| other != session);
            self.log.push(Entry::Closed { session });
            self.resume_released();
        }
    }

    /// Hands an idle session a statement. Nothing happens until [`advance`](Self::advance).
    pub fn start(&mut self, session: Session, statement: Statement) {
        if let Some(backend) = self.backends.get_mut(&session) {
            assert!(matches!(backend.work, Work::Idle), "{session:?} is busy");
            backend.work = Work::Sent(Arc::new(statement));
        }
    }

    /// Lets a session's statement take its snapshot and work through up to `rows` rows, or through
    /// all of them in the forceable mode. On a session that has ended, it fails as lost.
    pub fn advance(&mut self, session: Session, rows: usize) -> Progress {
        let Some(backend) = self.backends.get(&session) else {
            return Progress::Done(Err(Failure::new(Cause::Lost, "the session has ended")));
        };
        if backend.wait.is_none() {
            self.work(session, if self.forceable { usize::MAX } else { rows }, true);
            self.resume_released();
        }
        self.woken.retain(|&other| other != session);
        let backend = self.backend(session);
        match mem::take(&mut backend.work) {
            Work::Idle => panic!("{session:?} has no statement"),
            Work::Done(result) => Progress::Done(result),
            work => {
                backend.work = work;
                if backend.wait.is_some() { Progress::Blocked } else { Progress::Paused }
            }
        }
    }

    /// Fires the lock time-out of a blocked session, so that its next advance is done. It has
    /// failed, unless in the forceable mode it has got its lock in the meantime.
    pub fn time_out(&mut self, session: Session) {
        let Some(backend) = self.backends.get_mut(&session) else { return };
        if matches!(backend.work, Work::Sent(_)) {
            backend.wait = None;
            self.work(session, usize::MAX, false);
        }
        if matches!(self.backend(session).work, Work::Running(_)) {
            self.fail(session, waits::timed_out());
        }
        self.resume_released();
    }

    /// The blocked sessions that have become worth advancing since the last call.
    pub fn take_woken(&mut self) -> Vec<Session> {
        mem::take(&mut self.woken)
    }

    /// The transaction that a session has begun and not ended. It may be aborted.
    pub fn transaction(&self, session: Session) -> Option<(Xid, Mode)> {
        let transaction = self.backends.get(&session)?.transaction.as_ref()?;
        Some((transaction.owner.xid, transaction.mode?))
    }

    /// The topics of the commits since the last call.
    pub fn take_notified(&mut self) -> Vec<Text> {
        mem::take(&mut self.notified)
    }

    /// Ends every session, losing all that was not committed. The database is at once up again.
    pub fn crash(&mut self, sequences: SequenceFate) {
        while let Some(&session) = self.backends.keys().next() {
            self.abort(session);
            self.backends.remove(&session);
        }
        self.released.clear();
        self.woken.clear();
        self.log.push(Entry::Crashed { sequences: self.sequences.crash(sequences) });
    }

    /// The committed rows of a table, in key order.
    pub fn rows(&self, table: &'static Table) -> Vec<Row> {
        let heap = self.heaps.iter().find(|heap| heap.table == table);
        heap.map(Heap::committed_rows).unwrap_or_default()
    }

    /// The primary keys of the committed rows of which some version lies in what a get or a scan asks for.
    pub(crate) fn in_reach(&self, action: &Action) -> Vec<Key> {
        let (index, stretches): (_, Vec<_>) = match action {
            Action::Get { index, keys, .. } => (index, keys.iter().map(Stretch::under).collect()),
            Action::Scan { index, ranges, .. } => {
                (index, ranges.iter().map(|range| Stretch::of(range, self.clock)).collect())
            }
            _ => return Vec::new(),
        };
        let heap = self.heaps.iter().find(|heap| Some(heap.table) == action.table());
        heap.map(|heap| heap.keys_in(index, &stretches)).unwrap_or_default()
    }

    /// Whether a write could break a unique key, as the rows now stand.
    pub(crate) fn may_clash(&self, action: &Action) -> bool {
        let heap = self.heaps.iter().find(|heap| Some(heap.table) == action.table());
        match action {
            Action::Insert { rows, fills, on_conflict: OnConflict::Fail, .. } => {
                let is_taken = |row| heap.is_some_and(|heap| heap.has_key_of(row));
                !fills.is_empty() || rows.iter().any(is_taken)
            }
            Action::Update { table, columns, .. } => (table.indexes.iter())
                .any(|index| index.unique && index.columns.iter().any(|&at| columns.contains(at))),
            _ => false,
        }
    }

    /// The tables used so far.
    pub fn tables(&self) -> Vec<&'static Table> {
        self.heaps.iter().map(|heap| heap.table).collect()
    }

    /// Everything that has happened, in order.
    pub fn log(&self) -> &[Entry] {
        &self.log
    }

    /// Everything that happened, in order.
    pub fn into_log(self) -> Vec<Entry> {
        self.log
    }

    fn backend(&mut self, session: Session) -> &mut Backend {
        self.backends.get_mut(&session).expect("the session is open")
    }

    fn next_tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }
}
