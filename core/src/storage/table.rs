//! The shape of stored data. Tables are declared with [`table!`](crate::table).

use core::{fmt, hash};

use super::{Key, Type, Value};

/// A table. Columns are named by their position in [`columns`](Self::columns).
pub struct Table {
    /// Its name, unique in a schema.
    pub name: &'static str,
    /// Its columns: at most 64.
    pub columns: &'static [Column],
    /// Its primary key, which no update changes.
    pub key: &'static Index,
    /// Its other indexes.
    pub indexes: &'static [&'static Index],
    /// What the database demands of every row.
    pub checks: &'static [Check],
    /// Set if the table is append-only: the database refuses any update, and refuses to delete a
    /// row while the clock is before the time in this column.
    pub keep_until: Option<usize>,
}

impl Table {
    /// The columns that order a scan of `index`. The order is total: an index that is not unique
    /// continues with the rest of the primary key.
    pub fn order(&self, index: &'static Index) -> impl Iterator<Item = usize> + Clone + use<> {
        let rest = if index.unique { &[] } else { self.key.columns };
        index.columns.iter().chain(rest.iter().filter(|c| !index.columns.contains(c))).copied()
    }

    /// Every column.
    pub fn all_columns(&self) -> Columns {
        (0..self.columns.len()).collect()
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other) || self.name == other.name
    }
}

impl Eq for Table {}

impl hash::Hash for Table {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A column of a table.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Column {
    /// Its name.
    pub name: &'static str,
    /// Its type.
    pub kind: Type,
    /// Whether it may be unset.
    pub nullable: bool,
}

/// An index. It covers only the rows in which all of its columns are set.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Index {
    /// Its name, unique in its table whatever the letter case.
    pub name: &'static str,
    /// Its columns.
    pub columns: &'static [usize],
    /// Whether two rows may not agree in all of them.
    pub unique: bool,
}

impl Index {
    /// The values that `row` has in this index's columns.
    pub fn key_of(&self, row: &[Value]) -> Key {
        self.columns.iter().map(|&column| row[column].clone()).collect()
    }

    /// Whether `row` is in this index.
    pub fn covers(&self, row: &[Value]) -> bool {
        self.columns.iter().all(|&column| row[column] != Value::Null)
    }
}

/// A condition on the integer columns of a row. It holds if a column that it names is unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    /// The column is zero or more.
    NotNegative(usize),
    /// The first column is at most the second.
    AtMost(usize, usize),
}

/// A source of rising numbers, from 1. Drawing ignores rollback, and after a crash a sequence may
/// jump, or issue again a number that no committed transaction drew.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Sequence {
    /// Its name, unique in a schema.
    pub name: &'static str,
}

/// A set of a table's columns.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Columns(u64);

impl Columns {
    /// No column.
    pub const NONE: Self = Self(0);

    /// Whether `column` is in the set.
    pub fn contains(self, column: usize) -> bool {
        self.0 >> column & 1 == 1
    }

    /// The set with `column` added.
    pub fn with(self, column: usize) -> Self {
        Self(self.0 | 1 << column)
    }

    /// The set with `column` taken out.
    pub fn without(self, column: usize) -> Self {
        Self(self.0 & !(1 << column))
    }

    /// The columns, in the table's order.
    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&c| self.contains(c))
    }
}

impl FromIterator<usize> for Columns {
    fn from_iter<I: IntoIterator<Item = usize>>(columns: I) -> Self {
        columns.into_iter().fold(Self::NONE, Self::with)
    }
}

impl fmt::Debug for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
