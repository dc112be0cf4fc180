//! Typed builders for statements. Those that name rows sort them by key, which gives every
//! statement the same lock order (ALL-6).

use alloc::vec::Vec;
use core::{cmp::Ordering, marker::PhantomData};

use super::Rows;
use crate::storage::{
    Action, Answer, ByteLimit, Column, ColumnOf, Columns, Field, Fill, Index, IndexOf, Key, Lock,
    LockMode, OnConflict, Range, Record, Row, Sequence, Type, Value,
};

/// A statement with a typed answer, for [`Tx::run`](super::Tx::run).
pub trait Query {
    /// What awaiting it gives.
    type Output;
    /// The statement, or `None` if there is nothing to do.
    fn action(self) -> Option<Action>;
    /// Reads the answer.
    fn read(answer: Answer) -> Self::Output;
}

/// Any statement, with its answer as it came.
impl Query for Action {
    type Output = Answer;
    fn action(self) -> Option<Action> {
        Some(self)
    }
    fn read(answer: Answer) -> Answer {
        answer
    }
}

impl<R: Record> IndexOf<R> {
    /// The rows with these keys, in key order. The index must be unique.
    pub fn get(self, keys: impl IntoIterator<Item = Key>) -> Get<R> {
        assert!(self.0.unique, "{} is not unique", self.0.name);
        Get { reading: Reading::new(self.0), keys: sorted(keys) }
    }

    /// The first `limit` rows of a range.
    pub fn scan(self, range: Range, limit: u32) -> Scan<R> {
        self.scan_each([range], limit)
    }

    /// The first `limit` rows of each of several ranges of the same shape, range by range.
    pub fn scan_each(self, ranges: impl IntoIterator<Item = Range>, limit: u32) -> Scan<R> {
        let ranges = ranges.into_iter().collect();
        Scan { reading: Reading::new(self.0), ranges, limit, descending: false }
    }

    /// The number of rows in a range. It costs as much as reading them.
    pub fn count(self, range: Range) -> Count<R> {
        Count { index: self, range, matching: None }
    }
}

fn sorted(keys: impl IntoIterator<Item = Key>) -> Vec<Key> {
    let mut keys: Vec<Key> = keys.into_iter().collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn key_order<R: Record>(a: &Row, b: &Row) -> Ordering {
    let key = R::TABLE.key.columns.iter();
    key.clone().map(|&column| &a[column]).cmp(key.map(|&column| &b[column]))
}

fn set<R>(columns: &[ColumnOf<R>]) -> Columns {
    columns.iter().map(|column| column.0).collect()
}

/// What gets and scans have in common.
#[derive(Clone)]
pub(super) struct Reading<R> {
    pub index: &'static Index,
    pub columns: Columns,
    lock: Option<Lock>,
    pub byte_limit: Option<ByteLimit>,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Reading<R> {
    fn new(index: &'static Index) -> Self {
        let columns = R::TABLE.all_columns();
        Self { index, columns, lock: None, byte_limit: None, record: PhantomData }
    }
}

macro_rules! reading_options {
    ($($query:ident),*) => {$(
        impl<R: Record> $query<R> {
            /// Locks the rows against writers and other locks.
            pub fn for_update(mut self) -> Self {
                self.reading.lock = Some(Lock { mode: LockMode::Update, skip_locked: false });
                self
            }

            /// Locks the rows against writers and update locks.
            pub fn for_share(mut self) -> Self {
                self.reading.lock = Some(Lock { mode: LockMode::Share, skip_locked: false });
                self
            }

            /// Passes over rows that cannot be locked at once. It follows the choice of a lock.
            pub fn skip_locked(mut self) -> Self {
                self.reading.lock.as_mut().expect("a lock was chosen").skip_locked = true;
                self
            }

            /// Leaves a bulky optional column unread, so that it comes back as `None`.
            pub fn without(mut self, column: ColumnOf<R>) -> Self {
                self.reading.columns = self.reading.columns.without(column.0);
                self
            }

            /// Ends the result with the row that brings the total length of `column` to
            /// `max_bytes`, which is never before the first row. `column` must be a text or bytes
            /// column that is read. See [`ByteLimit`] and [`Rows::reached_byte_limit`].
            pub fn limit_bytes(mut self, column: ColumnOf<R>, max_bytes: u32) -> Self {
                let Column { name, kind, .. } = R::TABLE.columns[column.0];
                assert!(
                    matches!(kind, Type::Text | Type::Bytes),
                    "a byte limit needs a text or bytes column, but {name} has type {kind:?}"
                );
                self.reading.byte_limit =
                    Some(ByteLimit { column: column.0, max_bytes: max_bytes.max(1) });
                self
            }
        }
    )*};
}
reading_options!(Get, Scan);

/// A read by keys. See [`IndexOf::get`].
#[must_use]
pub struct Get<R> {
    reading: Reading<R>,
    keys: Vec<Key>,
}

impl<R: Record> Query for Get<R> {
    type Output = Rows<R>;
    fn action(self) -> Option<Action> {
        let Self { reading: Reading { index, columns, lock, byte_limit, .. }, keys } = self;
        let table = R::TABLE;
        (!keys.is_empty()).then_some(Action::Get { table, index, keys, columns, lock, byte_limit })
    }
    fn read(answer: Answer) -> Rows<R> {
        Rows::new(answer)
    }
}

/// A read of index ranges. See [`IndexOf::scan`].
#[must_use]
#[derive(Clone)]
pub struct Scan<R> {
    pub(super) reading: Reading<R>,
    pub(super) ranges: Vec<Range>,
    pub(super) limit: u32,
    descending: bool,
}

impl<R> Scan<R> {
    /// Reads each range from its high end.
    pub fn descending(self) -> Self {
        Self { descending: true, ..self }
    }
}

impl<R: Record> Query for Scan<R> {
    type Output = Rows<R>;
    fn action(self) -> Option<Action> {
        let Self { reading, ranges, limit, descending } = self;
        let Reading { index, columns, lock, byte_limit, .. } = reading;
        let table = R::TABLE;
        (limit > 0 && !ranges.is_empty()).then_some(Action::Scan {
            table,
            index,
            ranges,
            limit,
            descending,
            columns,
            lock,
            byte_limit,
        })
    }
    fn read(answer: Answer) -> Rows<R> {
        Rows::new(answer)
    }
}

/// A count of an index range. See [`IndexOf::count`].
#[must_use]
pub struct Count<R> {
    index: IndexOf<R>,
    range: Range,
    matching: Option<(usize, Value)>,
}

impl<R> Count<R> {
    /// Counts only the rows that have `value` in `column`.
    pub fn matching(self, column: ColumnOf<R>, value: impl Field) -> Self {
        Self { matching: Some((column.0, value.encode())), ..self }
    }
}

impl<R: Record> Query for Count<R> {
    type Output = u64;
    fn action(self) -> Option<Action> {
        let Self { index, range, matching } = self;
        Some(Action::Count { table: R::TABLE, index: index.0, range, matching })
    }
    fn read(answer: Answer) -> u64 {
        i64::decode(&answer.rows[0][0]).expect("a count is an integer").unsigned_abs()
    }
}

/// An insert. Its answer holds the primary key and the filled columns of each row that went in.
#[must_use]
pub struct Insert<R> {
    rows: Vec<Row>,
    fills: Vec<(usize, Fill)>,
    on_conflict: OnConflict,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Insert<R> {
    /// Adds these rows, and fails on a conflict. Rows with equal keys keep their order.
    pub fn rows(records: impl IntoIterator<Item = R>) -> Self {
        let mut rows: Vec<Row> = records.into_iter().map(|record| record.encode()).collect();
        rows.sort_by(key_order::<R>);
        Self { rows, fills: Vec::new(), on_conflict: OnConflict::Fail, record: PhantomData }
    }

    /// Leaves out the rows that would break a unique key. Of rows with equal keys only the first is
    /// tried, so a key in the answer means that one.
    pub fn or_skip(self) -> Self {
        Self { on_conflict: OnConflict::Skip, ..self }
    }

    /// Raises `column` to the clock in each row where it is earlier.
    pub fn stamp(mut self, column: ColumnOf<R>) -> Self {
        self.fills.push((column.0, Fill::Clock));
        self
    }

    /// Sets `column` of each row to the next number of `sequence`.
    pub fn number(mut self, column: ColumnOf<R>, sequence: &'static Sequence) -> Self {
        self.fills.push((column.0, Fill::Next(sequence)));
        self
    }
}

impl<R: Record> Query for Insert<R> {
    type Output = Rows<R>;
    fn action(self) -> Option<Action> {
        let Self { mut rows, fills, on_conflict, .. } = self;
        // A later one would go in if the row that stopped the first were deleted in between.
        let is_keyed = fills.iter().all(|(column, _)| !R::TABLE.key.columns.contains(column));
        if on_conflict == OnConflict::Skip && is_keyed {
            rows.dedup_by(|later, first| key_order::<R>(later, first).is_eq());
        }
        (!rows.is_empty()).then_some(Action::Insert { table: R::TABLE, rows, fills, on_conflict })
    }
    fn read(answer: Answer) -> Rows<R> {
        Rows::new(answer)
    }
}

/// An update by primary key, each row at most once. Its answer holds the keys that it hit.
#[must_use]
pub struct Update<R> {
    rows: Vec<Row>,
    columns: Columns,
    guard: Columns,
    expected: Vec<Row>,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Update<R> {
    /// Writes `columns` of these rows.
    pub fn rows(columns: &[ColumnOf<R>], records: impl IntoIterator<Item = R>) -> Self {
        Self::encoded(set(columns), records.into_iter().map(|record| record.encode()).collect())
    }

    /// For each pair of old and new, writes `columns` of the new row if the stored row still
    /// equals the old one in the `guard` columns.
    pub fn guarded(
        columns: &[ColumnOf<R>],
        guard: &[ColumnOf<R>],
        changes: impl IntoIterator<Item = (R, R)>,
    ) -> Self {
        let encoded = changes.into_iter().map(|(old, new)| (old.encode(), new.encode()));
        let mut changes: Vec<(Row, Row)> = encoded.collect();
        changes.sort_by(|a, b| key_order::<R>(&a.1, &b.1));
        let (expected, rows) = changes.into_iter().unzip();
        Self { rows, columns: set(columns), guard: set(guard), expected, record: PhantomData }
    }

    pub(super) fn encoded(columns: Columns, mut rows: Vec<Row>) -> Self {
        rows.sort_by(key_order::<R>);
        Self { rows, columns, guard: Columns::NONE, expected: Vec::new(), record: PhantomData }
    }
}

impl<R: Record> Query for Update<R> {
    type Output = Rows<R>;
    fn action(self) -> Option<Action> {
        let Self { rows, columns, guard, expected, .. } = self;
        let table = R::TABLE;
        // Postgres would apply one of the two, and not say which.
        let twice = rows.windows(2).any(|pair| key_order::<R>(&pair[0], &pair[1]).is_eq());
        assert!(!twice, "an update names a row of {table:?} twice");
        assert!(!table.key.columns.iter().any(|&c| columns.contains(c)), "keys never change");
        (!rows.is_empty()).then_some(Action::Update { table, rows, columns, guard, expected })
    }
    fn read(answer: Answer) -> Rows<R> {
        Rows::new(answer)
    }
}

/// A delete by primary key. Its answer holds the keys that it hit.
#[must_use]
pub struct Delete<R> {
    keys: Vec<Key>,
    guard: Columns,
    expected: Vec<Row>,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Delete<R> {
    /// Removes the rows with these keys.
    pub fn keys(keys: impl IntoIterator<Item = Key>) -> Self {
        Self { keys: sorted(keys), guard: Columns::NONE, expected: Vec::new(), record: PhantomData }
    }

    /// Removes each of these rows if the stored one still equals it in the `guard` columns.
    pub fn guarded(guard: &[ColumnOf<R>], records: impl IntoIterator<Item = R>) -> Self {
        let mut expected: Vec<Row> = records.into_iter().map(|record| record.encode()).collect();
        expected.sort_by(key_order::<R>);
        let keys = expected.iter().map(|row| R::TABLE.key.key_of(row)).collect();
        Self { keys, guard: set(guard), expected, record: PhantomData }
    }
}

impl<R: Record> Query for Delete<R> {
    type Output = Rows<R>;
    fn action(self) -> Option<Action> {
        let Self { keys, guard, expected, .. } = self;
        (!keys.is_empty()).then_some(Action::Delete { table: R::TABLE, keys, guard, expected })
    }
    fn read(answer: Answer) -> Rows<R> {
        Rows::new(answer)
    }
}
