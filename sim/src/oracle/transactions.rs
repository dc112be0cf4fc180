//! The database's log, sorted into transactions.

use fencepost_core::Timestamp;
use fencepost_core::storage::Action;
use fencepost_models::Moment;

use crate::Trace;
use crate::cluster::{CORRUPT_SITE, REPAIR_SITE};
use crate::database::{Entry, Xid};
use crate::trace::Attempt;

/// Every transaction of a run, by [`Xid`].
pub struct Transactions(Vec<Transaction>);

/// Positions are in the database's log.
#[derive(Debug)]
pub struct Transaction {
    pub begin: usize,
    pub end: usize,
    pub is_committed: bool,
    /// Whether the library owns it.
    pub is_own: bool,
    /// Whether the clock stepped back between two of its statements.
    pub saw_step_back: bool,
    /// Its attempts, in order.
    pub attempts: Vec<usize>,
    /// Whether it is the simulator corrupting a row, or repairing one.
    pub damage: Option<Damage>,
    /// How many of its statements may have locked or written a row.
    holds: u32,
    /// Where its latest statement started, if that is one of them.
    holding_since: Option<usize>,
    /// The readings of the clock that it was given.
    pub readings: Vec<Timestamp>,
    lowest_clock: Timestamp,
    last_clock: Timestamp,
    is_alone: bool,
    is_damaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Corrupt,
    Repair,
}

impl Transactions {
    pub fn of(trace: &Trace) -> Self {
        let mut all = Self(Vec::new());
        for (position, entry) in trace.log.iter().enumerate() {
            all.read(position, entry, trace.log.len());
        }
        for (place, attempt) in trace.attempts.iter().enumerate() {
            if let Some(Xid(xid)) = attempt.xid {
                all.0[xid as usize].attempts.push(place);
            }
        }
        all.mark_overlaps();
        all
    }

    pub fn get(&self, Xid(xid): Xid) -> &Transaction {
        &self.0[xid as usize]
    }

    pub fn commit_of(&self, attempt: &Attempt) -> Option<usize> {
        let transaction = self.get(attempt.xid?);
        transaction.is_committed.then_some(transaction.end)
    }

    /// Whether a transaction of a caller's own was open at this position.
    pub fn has_callers_at(&self, position: usize) -> bool {
        self.0.iter().any(|tx| !tx.is_own && (tx.begin..=tx.end + 1).contains(&position))
    }

    fn read(&mut self, position: usize, entry: &Entry, length: usize) {
        match entry {
            Entry::Started { xid: Xid(xid), statement, clock, .. } => {
                while self.0.len() <= *xid as usize {
                    self.0.push(Transaction::new(position, length, *clock));
                }
                let tx = &mut self.0[*xid as usize];
                tx.saw_step_back |= *clock < tx.last_clock;
                (tx.lowest_clock, tx.last_clock) = (tx.lowest_clock.min(*clock), *clock);
                let may_hold = match &statement.action {
                    Action::Get { lock, .. } | Action::Scan { lock, .. } => lock.is_some(),
                    action => action.writes(),
                };
                tx.holds += u32::from(may_hold);
                tx.holding_since = may_hold.then_some(position);
                tx.is_own &= !matches!(statement.action, Action::Begin(mode) if mode.is_callers());
                tx.damage = match statement.site {
                    CORRUPT_SITE => Some(Damage::Corrupt),
                    REPAIR_SITE => Some(Damage::Repair),
                    _ => tx.damage,
                };
            }
            Entry::Finished { xid: Xid(xid), result: Ok(answer), .. } => {
                // A statement that found nothing holds nothing, unless others ran inside it: a row
                // that fails the re-check after their commit stays locked.
                let tx = &mut self.0[*xid as usize];
                let was_atomic = tx.holding_since == Some(position - 1);
                tx.readings.extend(answer.clock);
                tx.holds -= u32::from(was_atomic && answer.rows.is_empty());
            }
            Entry::Committed { xid: Xid(xid), .. } => {
                let tx = &mut self.0[*xid as usize];
                (tx.end, tx.is_committed) = (position, true);
            }
            Entry::Aborted { xid: Xid(xid) } => self.0[*xid as usize].end = position,
            _ => {}
        }
    }

    fn mark_overlaps(&mut self) {
        let (mut open, mut is_damaged): (Vec<usize>, _) = (Vec::new(), false);
        for new in 0..self.0.len() {
            let (begin, damage) = (self.0[new].begin, self.0[new].damage);
            open.retain(|&old| self.0[old].end > begin);
            is_damaged = damage.map_or(is_damaged, |damage| damage == Damage::Corrupt);
            (self.0[new].is_alone, self.0[new].is_damaged) = (!is_damaged, is_damaged);
            for &old in &open {
                self.0[new].is_alone &= self.0[old].holds == 0;
                self.0[old].is_alone &= self.0[new].holds == 0;
                self.0[old].is_damaged |= is_damaged;
            }
            open.push(new);
        }
    }
}

impl Transaction {
    fn new(begin: usize, end: usize, clock: Timestamp) -> Self {
        Self {
            begin,
            end,
            is_committed: false,
            is_own: true,
            saw_step_back: false,
            attempts: Vec::new(),
            damage: None,
            holds: 0,
            holding_since: None,
            readings: Vec::new(),
            lowest_clock: clock,
            last_clock: clock,
            is_alone: true,
            is_damaged: false,
        }
    }

    /// The circumstances of a decision that last read the clock `at`, if it read it at all.
    pub fn moment(&self, at: Option<Timestamp>) -> Moment {
        let alone = self.is_alone.then_some(self.lowest_clock);
        let (now, began, ended) = (at.unwrap_or(self.last_clock), self.begin, self.end);
        Moment { now, alone, damaged: self.is_damaged, began, ended }
    }
}
