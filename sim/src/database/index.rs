//! Ordered indexes over every version of a table's rows.

use std::cmp::Ordering;
use std::collections::{BTreeSet, btree_set};

use fencepost_core::Timestamp;
use fencepost_core::storage::{Edge, Index, Key, Range, Table, Value};

/// Where a row is kept in its table. A row that is deleted and inserted again is another row.
pub(super) type Slot = usize;

/// An entry of an index, or a point between entries.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Place {
    values: Key,
    tail: Tail,
}

/// Where a place lies among the entries that start with its values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tail {
    Before,
    At(Slot),
    After,
}

impl Place {
    pub fn slot(&self) -> Slot {
        let Tail::At(slot) = self.tail else { unreachable!("an index holds only entries") };
        slot
    }
}

impl Ord for Place {
    fn cmp(&self, other: &Self) -> Ordering {
        let shared = self.values.len().min(other.values.len());
        let tail =
            |place: &Self| if place.values.len() == shared { place.tail } else { Tail::At(0) };
        self.values[..shared]
            .cmp(&other.values[..shared])
            .then_with(|| tail(self).cmp(&tail(other)))
    }
}

impl PartialOrd for Place {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The places from `low` to `high`, both included.
#[derive(Clone)]
pub(super) struct Stretch {
    pub low: Place,
    pub high: Place,
}

impl Stretch {
    pub fn under(prefix: &Key) -> Self {
        let place = |tail| Place { values: prefix.clone(), tail };
        Self { low: place(Tail::Before), high: place(Tail::After) }
    }

    pub fn of(range: &Range, clock: Timestamp) -> Self {
        let place = |more: &[Value], tail| Place {
            values: range.prefix.iter().chain(more).cloned().collect(),
            tail,
        };
        let end = |edge: &Edge, outside, inside| match edge {
            Edge::Open => Place { values: range.prefix.clone(), tail: outside },
            Edge::Including(key) => place(key, outside),
            Edge::Excluding(key) => place(key, inside),
            Edge::Clock => place(&[Value::Time(clock)], Tail::After),
        };
        Self {
            low: end(&range.from, Tail::Before, Tail::After),
            high: end(&range.to, Tail::After, Tail::Before),
        }
    }
}

/// An index, with one entry for each place that any version of a row has in it.
pub(super) struct Tree {
    pub index: &'static Index,
    order: Vec<usize>,
    entries: BTreeSet<Place>,
}

impl Tree {
    pub fn new(table: &Table, index: &'static Index) -> Self {
        Self { index, order: table.order(index).collect(), entries: BTreeSet::new() }
    }

    fn place(&self, row: &[Value], slot: Slot) -> Place {
        let values = self.order.iter().map(|&column| row[column].clone()).collect();
        Place { values, tail: Tail::At(slot) }
    }

    pub fn add(&mut self, row: &[Value], slot: Slot) {
        if self.index.covers(row) {
            self.entries.insert(self.place(row, slot));
        }
    }

    pub fn remove(&mut self, row: &[Value], slot: Slot) {
        if self.index.covers(row) {
            self.entries.remove(&self.place(row, slot));
        }
    }

    pub fn entries(&self, stretch: &Stretch) -> btree_set::Range<'_, Place> {
        if stretch.low > stretch.high {
            return btree_set::Range::default();
        }
        self.entries.range(&stretch.low..=&stretch.high)
    }

    /// The rows that have, or had, `key` in this index.
    pub fn slots(&self, key: &Key) -> impl Iterator<Item = Slot> {
        let start = Place { values: key.clone(), tail: Tail::Before };
        self.entries
            .range(start..)
            .take_while(|entry| entry.values.starts_with(key))
            .map(Place::slot)
    }

    /// Whether two versions of a row share an entry.
    pub fn agree(&self, one: &[Value], other: &[Value]) -> bool {
        self.index.columns.iter().all(|&column| one[column] == other[column])
    }

    /// Whether `entry` is the one for this version of its row.
    pub fn leads_to(&self, entry: &Place, row: &[Value]) -> bool {
        self.order.iter().map(|&column| &row[column]).eq(entry.values.iter())
    }

    pub fn contains(&self, stretch: &Stretch, row: &[Value]) -> bool {
        self.index.covers(row) && (&stretch.low..=&stretch.high).contains(&&self.place(row, 0))
    }
}
