//! The record of everything that a simulated database did.

use std::{collections::BTreeMap, sync::Arc};

use fencepost_core::Timestamp;
use fencepost_core::storage::{Answer, Key, Row, Sequence, Statement, Table};
use fencepost_pg::platform::Failure;

/// A connection to the database. Its number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Session(pub u32);

/// A transaction, numbered from 0 as it begins. A statement outside one gets its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Xid(pub u32);

/// Something that happened. A statement that ends its transaction, by design or by failing, has
/// `Committed` or `Aborted` just before its `Finished`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Entry {
    /// A statement took its snapshot and read the `clock`. A begin carries the new `xid`.
    Started { session: Session, xid: Xid, statement: Arc<Statement>, clock: Timestamp },
    /// The session's statement began to wait for the transaction `on` another session.
    Waits { session: Session, on: Session },
    /// The session's statement ended. One that a close or a crash cuts short has no such entry.
    Finished { session: Session, xid: Xid, result: Result<Answer, Failure> },
    /// A transaction committed these `changes`, which apply in order.
    Committed { xid: Xid, changes: Vec<Change> },
    /// A transaction lost its writes and its locks.
    Aborted { xid: Xid },
    /// A session ended, other than by a crash.
    Closed { session: Session },
    /// Every session ended, and each of the `sequences` now goes on after the value given.
    Crashed { sequences: Vec<(&'static Sequence, i64)> },
}

/// What a commit did to one row. A key that was deleted and inserted again has two changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// The row's table.
    pub table: &'static Table,
    /// The row's primary key.
    pub key: Key,
    /// The new row, or `None` if it was deleted.
    pub row: Option<Row>,
}

/// The rows that the commits of a log leave in a table, in key order.
pub fn committed_rows(log: &[Entry], table: &Table) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    for entry in log {
        let Entry::Committed { changes, .. } = entry else { continue };
        let changes = changes.iter().filter(|change| change.table == table);
        rows.extend(changes.map(|change| (&change.key, &change.row)));
    }
    rows.into_values().flatten().cloned().collect()
}
