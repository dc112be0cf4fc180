//! Which moves can affect each other. Erring towards "can" only costs time.

use std::array;
use std::hash::{BuildHasher, Hash};
use std::ops::{BitAnd, BitOr};

use fencepost_core::storage::{Action, Answer, Fill, Key, Lock, LockMode, Table};
use rustc_hash::FxBuildHasher;

use crate::database::Database;

/// A set of rows and sequences. Each table has one of the numbers, and each of its rows a bit of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bits([u16; 128]);

const NONE: Bits = Bits([0; _]);
const ALL: Bits = Bits([!0; _]);

impl Default for Bits {
    fn default() -> Self {
        NONE
    }
}

impl BitOr for Bits {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(array::from_fn(|table| self.0[table] | other.0[table]))
    }
}

impl BitAnd for Bits {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(array::from_fn(|table| self.0[table] & other.0[table]))
    }
}

/// What a move touches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    reads: Bits,
    locks: Bits,
    shares: Bits,
    /// The keys that it waits for writers of, as an insert does.
    inserts: Bits,
    writes: Bits,
    /// Where it ends a transaction's locks.
    frees: Bits,
    /// Where it makes writes visible.
    publishes: Bits,
    /// Whether it commits a transaction that held something.
    commits: bool,
}

impl Footprint {
    /// Whether the order of two moves can matter. That of two commits always can, to the oracle.
    pub fn meets(&self, other: &Self) -> bool {
        let one_way = |a: &Self, b: &Self| {
            a.publishes & b.reads
                | (a.frees | a.locks) & (b.locks | b.shares)
                | a.writes & b.inserts
        };
        one_way(self, other) | one_way(other, self) != NONE || self.commits && other.commits
    }

    /// Whether no other move can be affected.
    pub fn is_private(self) -> bool {
        self.reads | self.takes() | self.frees == NONE
    }

    fn takes(self) -> Bits {
        self.locks | self.shares | self.writes
    }
}

/// What a transaction has done so far.
#[derive(Default)]
pub struct Holdings {
    holds: Bits,
    written: Bits,
    /// The rows that it is known to have locked for update.
    owned: Vec<(&'static Table, Key)>,
    has_read: bool,
    /// Whether its last statement locked or wrote. A crash after any other is the same as before it.
    pub has_just_taken: bool,
}

/// What a statement is about to run in.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub database: &'a Database,
    pub is_snapshot: bool,
    /// Whether a deadlock is allowed. Where it is not, one order that has it is as good as another.
    pub may_deadlock: bool,
}

impl Holdings {
    /// The footprint of the transaction's end without a commit.
    pub fn end(&self) -> Footprint {
        Footprint { frees: self.holds, ..Footprint::default() }
    }

    /// The footprint of its next statement.
    pub fn footprint(&self, action: &Action, setting: Setting) -> Footprint {
        let none = Footprint::default();
        // A statement that fails frees all that its transaction holds.
        let lost = |may_fail: bool| if may_fail { self.holds } else { NONE };
        let locking = |bits| {
            let lost = lost(setting.may_deadlock || setting.database.may_clash(action));
            Footprint { reads: bits, locks: bits | lost, writes: bits, ..none }
        };
        // Only a commit, which meets its reads, can bring it further rows to lock.
        let reading = |table, reads, lock: &Option<Lock>| {
            let Some(Lock { mode, skip_locked }) = *lock else {
                return Footprint { reads, ..none };
            };
            let reach = rows(table, &setting.database.in_reach(action));
            let lost = lost(setting.may_deadlock && !skip_locked);
            match mode {
                LockMode::Update => Footprint { reads, locks: reach | lost, ..none },
                LockMode::Share => Footprint { reads, locks: lost, shares: reach, ..none },
            }
        };
        let writing = |table: &Table, keys: &[Key]| {
            let is_owned = |key| self.owned.iter().any(|owned| (owned.0, &owned.1) == (table, key));
            match has_one_key(table) && keys.iter().all(is_owned) {
                true => Footprint { writes: rows(table, keys), ..none },
                false => locking(rivals(table, keys)),
            }
        };
        let keys_of = |table: &Table, rows: &[Key]| -> Vec<Key> {
            rows.iter().map(|row| table.key.key_of(row)).collect()
        };
        match action {
            Action::Begin(_) | Action::Notify { .. } => none,
            Action::Commit => {
                Footprint { publishes: self.written, commits: self.holds != NONE, ..self.end() }
            }
            Action::Rollback => self.end(),
            // The first statement fixes the snapshot of every table.
            _ if setting.is_snapshot => {
                Footprint { reads: if self.has_read { NONE } else { ALL }, ..none }
            }
            Action::Clock => none,
            Action::Get { table, index, keys, lock, .. } if *index == table.key => {
                reading(table, rows(table, keys), lock)
            }
            Action::Get { table, lock, .. } | Action::Scan { table, lock, .. } => {
                reading(table, whole(table.name), lock)
            }
            Action::Count { table, .. } => reading(table, whole(table.name), &None),
            Action::Draw { sequence, .. } => locking(whole(sequence.name)),
            Action::Update { table, rows, .. } => writing(table, &keys_of(table, rows)),
            Action::Delete { table, keys, .. } => writing(table, keys),
            Action::Insert { table, rows: new, fills, .. } => {
                let bits =
                    fills.iter().fold(
                        rivals(table, &keys_of(table, new)),
                        |bits, fill| match fill {
                            (_, Fill::Next(sequence)) => {
                                bits | whole(table.name) | whole(sequence.name)
                            }
                            (column, Fill::Clock) if table.key.columns.contains(column) => {
                                whole(table.name) | bits
                            }
                            (_, Fill::Clock) => bits,
                        },
                    );
                Footprint { inserts: bits, ..locking(bits) }
            }
        }
    }

    /// Notes a statement that has started, and its answer if it has finished.
    pub fn note(&mut self, action: &Action, footprint: Footprint, answer: Option<&Answer>) {
        self.holds = self.holds | footprint.takes();
        self.written = self.written | footprint.writes;
        self.has_read |= footprint.reads != NONE;
        if !footprint.is_private() {
            self.has_just_taken = footprint.takes() != NONE;
        }
        if let Action::Get { table, lock, .. } | Action::Scan { table, lock, .. } = action
            && lock.is_some_and(|lock| lock.mode == LockMode::Update)
        {
            let rows = answer.iter().flat_map(|answer| &answer.rows);
            self.owned.extend(rows.map(|row| (*table, table.key.key_of(row))));
        }
    }
}

fn has_one_key(table: &Table) -> bool {
    table.indexes.iter().all(|index| !index.unique)
}

fn place(value: impl Hash, places: usize) -> usize {
    (FxBuildHasher.hash_one(value) >> 8) as usize % places
}

fn some(name: &str, rows: u16) -> Bits {
    let mut bits = NONE;
    bits.0[place(name, NONE.0.len())] = rows;
    bits
}

fn whole(name: &str) -> Bits {
    some(name, !0)
}

fn rows(table: &Table, keys: &[Key]) -> Bits {
    some(table.name, keys.iter().fold(0, |rows, key| rows | 1 << place(key, 16)))
}

/// The rows whose unique keys a write of these could meet.
fn rivals(table: &Table, keys: &[Key]) -> Bits {
    if has_one_key(table) { rows(table, keys) } else { whole(table.name) }
}
