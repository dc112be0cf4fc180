//! Answers as records, and the working copy that rules change.

use alloc::{collections::BTreeMap, vec::Vec};
use core::marker::PhantomData;

use super::{Insert, Tx, Update};
use crate::storage::{Answer, Columns, Corrupt, Key, Record, Row};

/// The rows that a statement gave back, not yet decoded.
pub struct Rows<R> {
    rows: Vec<Row>,
    reached_byte_limit: bool,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Rows<R> {
    pub(super) fn new(Answer { rows, reached_byte_limit, .. }: Answer) -> Self {
        Self { rows, reached_byte_limit, record: PhantomData }
    }

    /// Whether the read ended at its [byte limit](super::Scan::limit_bytes). If so, the result says
    /// nothing about the keys and ranges after its last row.
    pub fn reached_byte_limit(&self) -> bool {
        self.reached_byte_limit
    }

    /// The rows as they came. Those of a write have only some columns: see
    /// [`ColumnOf::read`](crate::storage::ColumnOf::read).
    pub fn raw(&self) -> &[Row] {
        &self.rows
    }

    /// The primary keys.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.rows.iter().map(|row| R::TABLE.key.key_of(row))
    }

    /// Each row, or what is wrong with it.
    pub fn each(&self) -> impl Iterator<Item = Result<R, Corrupt>> {
        self.rows.iter().map(|row| R::decode(row))
    }

    /// Every row.
    pub fn all(self) -> Result<Vec<R>, Corrupt> {
        self.each().collect()
    }

    /// The first row, if there is one.
    pub fn first(self) -> Result<Option<R>, Corrupt> {
        self.each().next().transpose()
    }

    /// A working copy of the rows, which must be locked if any is to change.
    pub fn hold(self) -> Result<Held<R>, Corrupt> {
        let mut held = Held::default();
        for row in self.rows {
            held.add(R::decode(&row)?, row);
        }
        Ok(held)
    }

    /// A working copy of the rows that can be read, for work that must not stop at the others.
    pub fn hold_readable(self) -> Held<R> {
        let mut held = Held::default();
        for row in self.rows {
            if let Ok(record) = R::decode(&row) {
                held.add(record, row);
            }
        }
        held
    }
}

/// A working copy of locked rows, by primary key. Rules change them in place, so each command of a
/// batch sees what those before it did, and [`store`](Self::store) writes the difference.
pub struct Held<R>(BTreeMap<Key, (R, Option<Row>)>);

impl<R> Default for Held<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R: Record> Held<R> {
    pub(super) fn add(&mut self, record: R, stored: Row) {
        self.0.insert(R::TABLE.key.key_of(&stored), (record, Some(stored)));
    }

    /// Replaces the row with `record`'s key, or adds it as a new row. Some lock must guard the
    /// absence of a new one.
    pub fn put(&mut self, record: R) {
        let key = R::TABLE.key.key_of(&record.encode());
        let stored = self.0.remove(&key).and_then(|(_, stored)| stored);
        self.0.insert(key, (record, stored));
    }

    /// Adds more rows. One that is already held keeps its changes.
    pub fn absorb(&mut self, mut more: Self) {
        more.0.append(&mut self.0);
        *self = more;
    }

    /// The row with this primary key.
    pub fn get(&self, key: &Key) -> Option<&R> {
        self.0.get(key).map(|(record, _)| record)
    }

    /// The row with this primary key, to change.
    pub fn get_mut(&mut self, key: &Key) -> Option<&mut R> {
        self.0.get_mut(key).map(|(record, _)| record)
    }

    /// Takes a row out, so that it is not stored.
    pub fn remove(&mut self, key: &Key) -> Option<R> {
        self.0.remove(key).map(|(record, _)| record)
    }

    /// The rows, in key order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &R> {
        self.0.values().map(|(record, _)| record)
    }

    /// The rows, in key order, to change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut R> {
        self.0.values_mut().map(|(record, _)| record)
    }

    /// Queues one update of the rows that changed, in the columns that changed in any of them,
    /// and one insert of the new rows.
    pub fn store(self, tx: &Tx, site: &'static str) {
        let (mut rows, mut columns) = (Vec::new(), Columns::NONE);
        let mut added = Vec::new();
        for (record, stored) in self.0.into_values() {
            let Some(stored) = stored else {
                added.push(record);
                continue;
            };
            let row = record.encode();
            let mut changed = (0..row.len()).filter(|&c| row[c] != stored[c]).peekable();
            if changed.peek().is_some() {
                columns = changed.fold(columns, Columns::with);
                rows.push(row);
            }
        }
        tx.run(site, Update::<R>::encoded(columns, rows));
        tx.run(site, Insert::rows(added));
    }
}
