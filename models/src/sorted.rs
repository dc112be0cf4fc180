//! Sorted reads, with which an inspection joins tables while it holds a few rows of each.

use std::cmp::Ordering;
use std::iter::{self, Peekable};
use std::marker::PhantomData;

use fencepost_core::storage::{ColumnOf, Columns, Key, Record, Row, Value};

use crate::stored::{RowFilter, RowIterator, decode};
use crate::{Stored, Violation};

/// A read of `R`'s table that has yet to be given its order.
pub struct Select<'a, R> {
    rows: &'a Stored,
    filter: RowFilter,
    columns: Columns,
    record: PhantomData<R>,
}

impl<'a, R: Record> Select<'a, R> {
    pub(crate) fn new(rows: &'a Stored, filter: RowFilter) -> Self {
        Self { rows, filter, columns: R::TABLE.all_columns(), record: PhantomData }
    }

    /// Lets a live database leave the nullable `column` unset, to save its transfer.
    pub fn without(self, column: ColumnOf<R>) -> Self {
        Self { columns: self.columns.without(column.0), ..self }
    }

    /// Reads the rows in ascending `order`, with nulls first and ties in primary key order.
    pub fn order_by<const N: usize>(self, order: [ColumnOf<R>; N]) -> SortedRows<'a, R> {
        let order = order.map(|column| column.0).to_vec();
        let rows = self.rows.scan_sorted(R::TABLE, self.filter, &order, self.columns);
        SortedRows { rows: rows.peekable(), order, record: PhantomData }
    }
}

/// One side of a merge join.
///
/// A key holds values for the leading columns of the order. It only moves forward: each method
/// discards the rows that sort before its key.
pub struct SortedRows<'a, R> {
    rows: Peekable<RowIterator<'a>>,
    order: Vec<usize>,
    record: PhantomData<R>,
}

impl<R: Record> SortedRows<'_, R> {
    /// The first row that starts with `key`. It is not consumed, so the key may be repeated.
    pub fn find_row(&mut self, key: &[Value]) -> Option<Result<R, Violation>> {
        self.peek_row(key).map(|row| decode(&row))
    }

    /// Consumes the rows that start with `key`.
    pub fn take_group(&mut self, key: &[Value]) -> impl Iterator<Item = Result<R, Violation>> {
        iter::from_fn(move || self.peek_row(key).and_then(|_| self.next()))
    }

    /// The key, one column longer than `prefix`, of the next row that starts with `prefix`.
    pub fn peek_key(&mut self, prefix: &[Value]) -> Option<Key> {
        let row = self.peek_row(prefix)?;
        Some(self.order[..=prefix.len()].iter().map(|&column| row[column].clone()).collect())
    }

    fn peek_row(&mut self, key: &[Value]) -> Option<Row> {
        loop {
            let row = self.rows.peek()?;
            match self.order[..key.len()].iter().map(|&column| &row[column]).cmp(key) {
                Ordering::Less => self.rows.next(),
                Ordering::Equal => return Some(row.clone()),
                Ordering::Greater => return None,
            };
        }
    }
}

impl<R: Record> Iterator for SortedRows<'_, R> {
    type Item = Result<R, Violation>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rows.next().map(|row| decode(&row))
    }
}

/// The next key of a full outer join: the lowest that any side [peeked](SortedRows::peek_key).
pub fn find_lowest_key<const N: usize>(keys: [Option<Key>; N]) -> Option<Key> {
    keys.into_iter().flatten().min()
}
