//! A database's committed rows, for a spec to look at.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use fencepost_core::storage::{Columns, Key, Record, Row, Sequence, Table};

use crate::common::ALL_5;
use crate::{Select, Violation};

/// Committed rows, and which of them the latest commit changed.
///
/// They are in memory, or are read on demand from a live database, where all count as changed.
#[derive(Debug, Default)]
pub struct Stored {
    tables: Vec<(&'static Table, BTreeMap<Key, Row>)>,
    changed: Vec<(&'static Table, Key)>,
    is_one_commit: bool,
    source: Option<Arc<dyn RowSource>>,
}

/// Rows that are read as they are needed.
pub type RowIterator<'a> = Box<dyn Iterator<Item = Row> + 'a>;

/// One snapshot of a live database.
///
/// A read that fails returns no more rows. The source keeps the error for its owner, who must then
/// discard the findings.
pub trait RowSource: Debug + Send + Sync {
    /// The `columns` of every row of `table`, sorted by the column indexes in `order` and then by
    /// primary key.
    fn scan_table(
        &self,
        table: &'static Table,
        order: &[usize],
        columns: Columns,
    ) -> RowIterator<'_>;

    /// The row of `table` with the primary key `key`.
    fn get_row(&self, table: &'static Table, key: &Key) -> Option<Row>;

    /// The number of rows in `table`.
    fn count_rows(&self, table: &'static Table) -> usize;

    /// The state of `sequence`, read after the snapshot was taken.
    fn get_sequence(&self, sequence: &Sequence) -> Option<SequenceState>;
}

/// A sequence of a live database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SequenceState {
    /// Its schema-qualified name, as an SQL string literal.
    pub name_literal: String,
    /// One less than the next number that it issues.
    pub last_value: i64,
}

/// Which rows of a table are read.
#[derive(Clone, Copy)]
pub(crate) enum RowFilter {
    All,
    Changed,
}

impl Stored {
    /// The rows of a live database.
    pub fn from_source(source: Arc<dyn RowSource>) -> Self {
        Self { source: Some(source), ..Self::default() }
    }

    /// Stores or removes a row, and counts it as changed.
    pub fn set(&mut self, table: &'static Table, key: Key, row: Option<Row>) {
        let place =
            self.tables.iter().position(|(known, _)| *known == table).unwrap_or_else(|| {
                self.tables.push((table, BTreeMap::new()));
                self.tables.len() - 1
            });
        match row {
            Some(row) => self.tables[place].1.insert(key.clone(), row),
            None => self.tables[place].1.remove(&key),
        };
        self.changed.push((table, key));
    }

    /// Starts the next commit, which has changed nothing yet.
    pub fn next_commit(&mut self) {
        self.changed.clear();
        self.is_one_commit = true;
    }

    /// Whether the changed rows are those of one commit, and not all the rows of a live database.
    pub fn is_one_commit(&self) -> bool {
        self.is_one_commit
    }

    /// Whether the latest commit changed any of these tables.
    pub fn touches(&self, tables: &[&'static Table]) -> bool {
        self.source.is_some() || self.changed.iter().any(|(table, _)| tables.contains(table))
    }

    /// The row of `R`'s table with this primary key. On a live database it costs a round trip.
    pub fn get<R: Record>(&self, key: &Key) -> Result<Option<R>, Violation> {
        match &self.source {
            Some(source) => source.get_row(R::TABLE, key).as_ref().map(decode).transpose(),
            None => self.table(R::TABLE).and_then(|rows| rows.get(key)).map(decode).transpose(),
        }
    }

    /// Whether `R`'s table has a row with this primary key.
    pub fn has<R: Record>(&self, key: &Key) -> bool {
        match &self.source {
            Some(source) => source.get_row(R::TABLE, key).is_some(),
            None => self.table(R::TABLE).is_some_and(|rows| rows.contains_key(key)),
        }
    }

    /// How many rows `R`'s table has.
    pub fn count<R: Record>(&self) -> usize {
        match &self.source {
            Some(source) => source.count_rows(R::TABLE),
            None => self.table(R::TABLE).map_or(0, BTreeMap::len),
        }
    }

    /// Every row of `R`'s table, in key order.
    pub fn all<R: Record>(&self) -> impl Iterator<Item = Result<R, Violation>> {
        let in_memory = self.table(R::TABLE).into_iter().flat_map(BTreeMap::values).map(decode);
        in_memory.chain(self.scan_source())
    }

    /// The rows of `R`'s table that the latest commit wrote. On a live database, that is all of them.
    pub fn changed<R: Record>(&self) -> impl Iterator<Item = Result<R, Violation>> {
        let keys = self.get_changed_keys(R::TABLE);
        keys.filter_map(|key| self.get(key).transpose()).chain(self.scan_source())
    }

    /// Starts a sorted read of [all](Self::all) rows of `R`'s table.
    pub fn select<R: Record>(&self) -> Select<'_, R> {
        Select::new(self, RowFilter::All)
    }

    /// Starts a sorted read of the [changed](Self::changed) rows of `R`'s table.
    pub fn select_changed<R: Record>(&self) -> Select<'_, R> {
        Select::new(self, RowFilter::Changed)
    }

    /// The state of `sequence`, which is known only on a live database.
    pub fn get_sequence(&self, sequence: &Sequence) -> Option<SequenceState> {
        self.source.as_ref()?.get_sequence(sequence)
    }

    pub(crate) fn scan_sorted(
        &self,
        table: &'static Table,
        filter: RowFilter,
        order: &[usize],
        columns: Columns,
    ) -> RowIterator<'_> {
        if let Some(source) = &self.source {
            return source.scan_table(table, order, columns);
        }
        let mut rows: Vec<&Row> = match (self.table(table), filter) {
            (None, _) => Vec::new(),
            (Some(rows), RowFilter::All) => rows.values().collect(),
            (Some(rows), RowFilter::Changed) => {
                let keys: BTreeSet<_> = self.get_changed_keys(table).collect();
                keys.into_iter().filter_map(|key| rows.get(key)).collect()
            }
        };
        rows.sort_by(|left, right| {
            let right_values = order.iter().map(|&column| &right[column]);
            order.iter().map(|&column| &left[column]).cmp(right_values)
        });
        Box::new(rows.into_iter().cloned())
    }

    fn scan_source<R: Record>(&self) -> impl Iterator<Item = Result<R, Violation>> {
        let sources = self.source.iter();
        let rows = sources.flat_map(|it| it.scan_table(R::TABLE, &[], R::TABLE.all_columns()));
        rows.map(|row| decode(&row))
    }

    fn get_changed_keys(&self, table: &'static Table) -> impl Iterator<Item = &Key> {
        self.changed.iter().filter(move |(known, _)| *known == table).map(|(_, key)| key)
    }

    fn table(&self, table: &Table) -> Option<&BTreeMap<Key, Row>> {
        self.tables.iter().find(|(known, _)| *known == table).map(|(_, rows)| rows)
    }
}

pub(crate) fn decode<R: Record>(row: &Row) -> Result<R, Violation> {
    R::decode(row).map_err(|corrupt| ALL_5.broken(corrupt.to_string()))
}
