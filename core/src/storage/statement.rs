//! Statements and their answers.

use alloc::vec::Vec;

use super::{Columns, Index, Key, Row, Sequence, Table, Value};
use crate::{Invalid, Span, Text, Timestamp, check_range};

/// The statements that are sent in one round trip. The first to fail aborts the transaction.
pub type Flight = Vec<Statement>;

/// One request to the database.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Statement {
    /// A stable name for the place that made it, such as `queue.claim.scan`. Faults attach to it.
    pub site: &'static str,
    /// What it does.
    pub action: Action,
}

/// What a statement does. In a transaction, keys, ranges and rows are worked through, and locked,
/// in the order given.
///
/// A statement sees the rows committed before it began, and its own transaction's writes. One that
/// locks or writes a row waits for whoever holds it, then judges the row's newest version instead.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Starts a transaction.
    Begin(Mode),
    /// Makes the transaction's writes durable and visible, and frees its locks.
    Commit,
    /// Discards the transaction's writes and frees its locks.
    Rollback,
    /// Reads the clock into [`Answer::clock`].
    Clock,
    /// Answers with the `columns` of the rows that have these `keys` in a unique `index`.
    Get {
        table: &'static Table,
        index: &'static Index,
        keys: Vec<Key>,
        columns: Columns,
        lock: Option<Lock>,
        byte_limit: Option<ByteLimit>,
    },
    /// Answers with the `columns` of up to `limit` rows from each range, in the
    /// [order](Table::order) of `index`. All the ranges have the same shape: the same kinds of
    /// edge, and keys of the same lengths.
    Scan {
        table: &'static Table,
        index: &'static Index,
        ranges: Vec<Range>,
        limit: u32,
        descending: bool,
        columns: Columns,
        lock: Option<Lock>,
        byte_limit: Option<ByteLimit>,
    },
    /// Answers with one row of one integer: how many rows lie in `range`, counting only those with
    /// the `matching` value in that column, if one is given.
    Count {
        table: &'static Table,
        index: &'static Index,
        range: Range,
        matching: Option<(usize, Value)>,
    },
    /// Adds `rows`, with the database filling some columns in. Answers with the primary key and the
    /// filled columns of each row that went in.
    Insert {
        table: &'static Table,
        rows: Vec<Row>,
        fills: Vec<(usize, Fill)>,
        on_conflict: OnConflict,
    },
    /// Copies `columns` from each of `rows` to the stored row with the same primary key. If `guard`
    /// is not empty, `expected` has a row for each of `rows`, and a stored row is hit only if it
    /// equals that one in the `guard` columns (unset equals unset). Answers with the keys hit.
    Update {
        table: &'static Table,
        rows: Vec<Row>,
        columns: Columns,
        guard: Columns,
        expected: Vec<Row>,
    },
    /// Removes the rows with these primary `keys`, guarded and answered like an update.
    Delete { table: &'static Table, keys: Vec<Key>, guard: Columns, expected: Vec<Row> },
    /// Draws `count` numbers, and answers with a row of one integer for each, rising.
    Draw { sequence: &'static Sequence, count: u32 },
    /// On commit, tells whoever is listening to this schema of each topic, once.
    Notify { topics: Vec<Text> },
}

impl Action {
    /// The table that the statement reads or writes.
    pub fn table(&self) -> Option<&'static Table> {
        match self {
            Self::Get { table, .. }
            | Self::Scan { table, .. }
            | Self::Count { table, .. }
            | Self::Insert { table, .. }
            | Self::Update { table, .. }
            | Self::Delete { table, .. } => Some(table),
            _ => None,
        }
    }

    /// The byte limit of a get or a scan, if it has one.
    pub fn byte_limit(&self) -> Option<ByteLimit> {
        match self {
            Self::Get { byte_limit, .. } | Self::Scan { byte_limit, .. } => *byte_limit,
            _ => None,
        }
    }

    /// Whether the statement changes rows.
    pub fn writes(&self) -> bool {
        matches!(self, Self::Insert { .. } | Self::Update { .. } | Self::Delete { .. })
    }
}

/// The kind of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Read committed, owned by the library.
    Write(Patience),
    /// Read-only, with every statement seeing the snapshot of the first. Owned by the library.
    Snapshot(Patience),
    /// Read committed, owned by the caller: no timeouts and no settings of the library's, except
    /// that its commit is synchronous.
    Caller,
    /// Like `Caller`, for a handler that a worker runs. The server fails a statement that runs for
    /// this timeout, and closes a connection that is idle for as long (ALL-8).
    Handler(Span),
}

impl Mode {
    /// Whether the transaction may contain SQL of the caller's.
    pub fn is_callers(self) -> bool {
        matches!(self, Self::Caller | Self::Handler(_))
    }
}

/// The server-side time-outs of a transaction, in whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patience {
    /// A statement that waits this long for one lock fails.
    pub lock: Span,
    /// A connection that sends nothing for this long in mid-transaction is closed (ALL-8).
    pub idle: Span,
}

/// A row lock, held until the transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lock {
    /// Whom it excludes.
    pub mode: LockMode,
    /// Whether to pass over a row that cannot be locked at once, instead of waiting.
    pub skip_locked: bool,
}

/// Whom a row lock excludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockMode {
    /// Writers and update locks: `FOR SHARE`.
    Share,
    /// Writers and all locks: `FOR NO KEY UPDATE`.
    Update,
}

/// The default byte limit of a read. It keeps the transfer short and the client's memory bounded,
/// and is large enough that round trips do not limit throughput.
pub const MAX_READ_BYTES: u32 = 4 << 20;

/// Bounds the size of a read's result, over all of its keys or ranges.
///
/// The result ends with the row that brings the total length of `column` to `max_bytes`, so a
/// positive limit always admits the first row. A locking read also locks the rows that are omitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteLimit {
    /// The index of a text or bytes column that the read returns.
    pub column: usize,
    /// The total length at which the result ends.
    pub max_bytes: u32,
}

impl ByteLimit {
    /// Rejects a command's `max_bytes` if it is zero or above [`MAX_READ_BYTES`].
    pub fn validate_max_bytes(max_bytes: Option<u32>) -> Result<(), Invalid> {
        max_bytes.map_or(Ok(()), |bytes| check_range("max_bytes", bytes, 1..=MAX_READ_BYTES))
    }

    /// The number of bytes that `row` counts toward the limit.
    pub fn measure_row(self, row: &[Value]) -> usize {
        match &row[self.column] {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// Whether the total length of `rows` is at least `max_bytes`.
    pub fn is_reached_by(self, rows: &[Row]) -> bool {
        rows.iter().map(|row| self.measure_row(row)).sum::<usize>() >= self.max_bytes as usize
    }
}

/// A stretch of an index: the rows that start with `prefix`, and whose next columns lie between
/// two edges.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    /// The values of the leading columns.
    pub prefix: Key,
    /// The low end.
    pub from: Edge,
    /// The high end.
    pub to: Edge,
}

/// An end of a [`Range`]. A key is compared, as a tuple, with as many columns as it has values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    /// There is no end.
    Open,
    /// The end is in the range.
    Including(Key),
    /// The end is not in the range.
    Excluding(Key),
    /// The clock, read once: a range *to* it holds the times that have come, that instant
    /// included, and a range *from* it holds the rest.
    Clock,
}

impl Range {
    /// Every row that starts with `prefix`.
    pub fn under(prefix: Key) -> Self {
        Self { prefix, from: Edge::Open, to: Edge::Open }
    }

    /// Only the rows from `key` on.
    pub fn starting_at(self, key: Key) -> Self {
        Self { from: Edge::Including(key), ..self }
    }

    /// Only the rows after `key`, if there is one.
    pub fn after(self, key: impl Into<Option<Key>>) -> Self {
        Self { from: key.into().map_or(self.from, Edge::Excluding), ..self }
    }

    /// Only the rows up to and including `key`.
    pub fn through(self, key: Key) -> Self {
        Self { to: Edge::Including(key), ..self }
    }

    /// Only the rows before `key`.
    pub fn before(self, key: Key) -> Self {
        Self { to: Edge::Excluding(key), ..self }
    }

    /// Only the rows whose next column is a time that has come.
    pub fn due(self) -> Self {
        Self { to: Edge::Clock, ..self }
    }
}

/// How the database fills in a column of an inserted row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fill {
    /// With the later of the row's own value and the clock, read once for the statement.
    Clock,
    /// With a number drawn for the row, whether or not the row goes in.
    Next(&'static Sequence),
}

/// What an insert does with a row that would break a unique key. Either way, it first waits for
/// any open transaction that wrote or removed a row with that key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnConflict {
    /// The statement fails.
    Fail,
    /// The row is left out.
    Skip,
}

/// What a statement gave back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Answer {
    /// Rows of a table have its full width, and are null in the columns that were not asked for.
    pub rows: Vec<Row>,
    /// The reading of [`Action::Clock`], or of an insert with [`Fill::Clock`] that added a row.
    pub clock: Option<Timestamp>,
    /// Whether `rows` reach the read's [`ByteLimit`], so that later rows may have been omitted.
    pub reached_byte_limit: bool,
}
