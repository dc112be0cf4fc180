//! A statement without its values. SQL is rendered from the shape alone, so the shape is all that
//! a cache of prepared statements has to compare.

use fencepost_core::storage::{
    Action, Columns, Edge, Fill, Index, Lock, OnConflict, Range, Sequence, Table,
};

/// An [`Action`] without its values. `many` says that they come as arrays.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Clock,
    Get(Reading),
    Scan { reading: Reading, range: RangeShape, descending: bool },
    Count { table: &'static Table, index: &'static Index, range: RangeShape, by: Option<usize> },
    Insert { table: &'static Table, fills: Vec<(usize, Fill)>, conflict: OnConflict, many: bool },
    Update { table: &'static Table, columns: Columns, guard: Columns, many: bool },
    Delete { table: &'static Table, guard: Columns, many: bool },
    Draw(&'static Sequence),
    Notify,
}

/// What gets and scans have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub table: &'static Table,
    pub index: &'static Index,
    pub columns: Columns,
    pub lock: Option<Lock>,
    /// The column whose total length is limited, if the read has a byte limit.
    pub limited_column: Option<usize>,
    pub many: bool,
}

/// A [`Range`] with lengths in place of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RangeShape {
    pub prefix: usize,
    pub from: EdgeShape,
    pub to: EdgeShape,
}

/// An [`Edge`] with a length in place of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EdgeShape {
    Open,
    Key { length: usize, included: bool },
    Clock,
}

impl Shape {
    /// The shape of an action, or `None` for one that begins or ends a transaction.
    pub fn of(action: &Action) -> Option<Self> {
        let limited_column = action.byte_limit().map(|limit| limit.column);
        Some(match *action {
            Action::Begin(_) | Action::Commit | Action::Rollback => return None,
            Action::Clock => Self::Clock,
            Action::Get { table, index, ref keys, columns, lock, .. } => {
                let many = keys.len() != 1;
                Self::Get(Reading { table, index, columns, lock, limited_column, many })
            }
            Action::Scan { table, index, ref ranges, descending, columns, lock, .. } => {
                let many = ranges.len() != 1;
                Self::Scan {
                    reading: Reading { table, index, columns, lock, limited_column, many },
                    range: RangeShape::of_all(ranges),
                    descending,
                }
            }
            Action::Count { table, index, ref range, ref matching } => {
                let by = matching.as_ref().map(|(column, _)| *column);
                Self::Count { table, index, range: RangeShape::of(range), by }
            }
            Action::Insert { table, ref rows, ref fills, on_conflict: conflict } => {
                Self::Insert { table, fills: fills.clone(), conflict, many: rows.len() != 1 }
            }
            Action::Update { table, ref rows, columns, guard, .. } => {
                Self::Update { table, columns, guard, many: rows.len() != 1 }
            }
            Action::Delete { table, ref keys, guard, .. } => {
                Self::Delete { table, guard, many: keys.len() != 1 }
            }
            Action::Draw { sequence, .. } => Self::Draw(sequence),
            Action::Notify { .. } => Self::Notify,
        })
    }
}

impl RangeShape {
    pub fn of(range: &Range) -> Self {
        let (from, to) = (EdgeShape::of(&range.from), EdgeShape::of(&range.to));
        Self { prefix: range.prefix.len(), from, to }
    }

    /// Whether such a range has no values, so that only their number tells several apart.
    pub fn is_bare(self) -> bool {
        self.prefix + self.from.length() + self.to.length() == 0
    }

    /// The shape that all of a scan's ranges share. Any shape will do for a scan of none.
    pub fn of_all(ranges: &[Range]) -> Self {
        ranges
            .first()
            .map_or(Self { prefix: 1, from: EdgeShape::Open, to: EdgeShape::Open }, Self::of)
    }
}

impl EdgeShape {
    fn of(edge: &Edge) -> Self {
        match edge {
            Edge::Open => Self::Open,
            Edge::Including(key) => Self::Key { length: key.len(), included: true },
            Edge::Excluding(key) => Self::Key { length: key.len(), included: false },
            Edge::Clock => Self::Clock,
        }
    }

    /// How many values the edge has.
    pub fn length(self) -> usize {
        match self {
            Self::Key { length, .. } => length,
            Self::Open | Self::Clock => 0,
        }
    }
}

/// The columns that an insert answers with.
pub fn inserted_columns(table: &Table, fills: &[(usize, Fill)]) -> Columns {
    table.key.columns.iter().copied().chain(fills.iter().map(|(column, _)| *column)).collect()
}

/// Whether an insert reads the clock.
pub fn stamps(fills: &[(usize, Fill)]) -> bool {
    fills.iter().any(|(_, fill)| *fill == Fill::Clock)
}
