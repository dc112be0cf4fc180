//! A table's rows, with their versions and locks.

use std::iter;

use fencepost_core::storage::{Index, Key, LockMode, Row, Table, Value};

use super::index::{Slot, Stretch, Tree};
use super::{Change, Session, Xid};

/// Counts statements and commits, to order them.
pub(super) type Tick = u64;

/// An open transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    pub xid: Xid,
    pub session: Session,
}

/// What a statement sees: commits before `snapshot`, and its owner's writes before `statement`.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub owner: Owner,
    pub snapshot: Tick,
    pub statement: Tick,
}

pub(super) struct Version {
    /// `None` marks a deletion.
    pub row: Option<Row>,
    /// The transaction that wrote it, until that commits.
    pub writer: Option<Owner>,
    /// When it was committed, or else written.
    pub at: Tick,
    /// How many of the table's indexes it has entered. It enters them one by one, and may wait at
    /// each while it keeps others out of those before.
    pub entered: usize,
}

/// One row through time.
#[derive(Default)]
pub(super) struct Tuple {
    /// Oldest first.
    pub versions: Vec<Version>,
    /// Oldest transaction first, which is the order in which Postgres waits for them.
    locks: Vec<(Owner, LockMode)>,
}

impl Tuple {
    pub fn visible(&self, view: View) -> Option<&Row> {
        let seen = |version: &&Version| match version.writer {
            Some(writer) => writer == view.owner && version.at < view.statement,
            None => version.at < view.snapshot,
        };
        self.versions.iter().rfind(seen)?.row.as_ref()
    }

    pub fn newest(&self) -> &Version {
        self.versions.last().expect("a slot in use has a version")
    }

    fn committed(&self) -> Option<&Row> {
        self.versions.iter().rfind(|version| version.writer.is_none())?.row.as_ref()
    }

    /// The transactions that keep `owner` from locking the row.
    pub fn blockers(&self, owner: Owner, mode: LockMode) -> impl Iterator<Item = Owner> {
        let shared = move |held| mode == LockMode::Share && held == LockMode::Share;
        self.locks.iter().filter(move |lock| lock.0 != owner && !shared(lock.1)).map(|lock| lock.0)
    }

    pub fn lock_of(&self, owner: Owner) -> Option<LockMode> {
        self.locks.iter().find(|lock| lock.0 == owner).map(|lock| lock.1)
    }

    pub fn set_lock(&mut self, owner: Owner, mode: Option<LockMode>) {
        self.locks.retain(|lock| lock.0 != owner);
        if let Some(mode) = mode {
            self.locks.insert(self.locks.partition_point(|lock| lock.0 < owner), (owner, mode));
        }
    }

    fn shares_entry(&self, tree: &Tree, row: &[Value]) -> bool {
        self.versions.iter().flat_map(|version| &version.row).any(|other| tree.agree(row, other))
    }
}

/// What stands in the way of a unique key.
pub(super) enum Rival {
    /// A row has it.
    Settled,
    /// That depends on how this transaction ends.
    Open(Owner),
}

pub(super) struct Heap {
    pub table: &'static Table,
    pub tuples: Vec<Tuple>,
    /// The primary key, then the other indexes.
    pub trees: Vec<Tree>,
    vacant: Vec<Slot>,
}

impl Heap {
    pub fn new(table: &'static Table) -> Self {
        let indexes = iter::once(&table.key).chain(table.indexes);
        let trees = indexes.map(|index| Tree::new(table, index)).collect();
        Self { table, tuples: Vec::new(), trees, vacant: Vec::new() }
    }

    pub fn position(&self, index: &Index) -> usize {
        let position = self.trees.iter().position(|tree| tree.index.name == index.name);
        position.expect("the index belongs to the table")
    }

    pub fn allocate(&mut self) -> Slot {
        self.vacant.pop().unwrap_or_else(|| {
            self.tuples.push(Tuple::default());
            self.tuples.len() - 1
        })
    }

    /// The row with this primary key that `view` sees.
    pub fn find(&self, key: &Key, view: View) -> Option<(Slot, &Row)> {
        self.trees[0].slots(key).find_map(|slot| Some((slot, self.tuples[slot].visible(view)?)))
    }

    /// What keeps `row`, which may already be in the slot `own`, out of an index.
    pub fn rival(&self, tree: usize, row: &Row, owner: Owner, own: Option<Slot>) -> Option<Rival> {
        let (position, tree) = (tree, &self.trees[tree]);
        if !tree.index.unique || !tree.index.covers(row) {
            return None;
        }
        let key = tree.index.key_of(row);
        tree.slots(&key).filter(|&slot| Some(slot) != own).find_map(|slot| {
            let tuple = &self.tuples[slot];
            let clashes = |other: Option<&Row>| other.is_some_and(|other| tree.agree(row, other));
            match tuple.newest().writer {
                Some(writer) if writer != owner => {
                    let entered = |v: &&Version| v.writer.is_some() && v.entered > position;
                    let written = tuple.versions.iter().filter(entered).map(|v| v.row.as_ref());
                    written.chain([tuple.committed()]).any(clashes).then_some(Rival::Open(writer))
                }
                _ => clashes(tuple.newest().row.as_ref()).then_some(Rival::Settled),
            }
        })
    }

    pub fn write(&mut self, slot: Slot, row: Option<Row>, view: View) {
        let tuple = &mut self.tuples[slot];
        if let Some(row) = &row {
            let trees = self.trees.iter_mut().filter(|tree| !tuple.shares_entry(tree, row));
            trees.for_each(|tree| tree.add(row, slot));
        }
        let (writer, at) = (Some(view.owner), view.statement);
        tuple.versions.push(Version { row, writer, at, entered: 0 });
    }

    fn drop_version(&mut self, slot: Slot, position: usize) {
        let tuple = &mut self.tuples[slot];
        if let Some(row) = &tuple.versions.remove(position).row {
            let trees = self.trees.iter_mut().filter(|tree| !tuple.shares_entry(tree, row));
            trees.for_each(|tree| tree.remove(row, slot));
        }
        if tuple.versions.is_empty() {
            self.vacant.push(slot);
        }
    }

    /// Takes back what `owner` wrote to a row from the tick `since` on.
    pub fn undo(&mut self, slot: Slot, owner: Owner, since: Tick) {
        while let [older @ .., newest] = &self.tuples[slot].versions[..]
            && newest.writer == Some(owner)
            && newest.at >= since
        {
            self.drop_version(slot, older.len());
        }
    }

    /// Commits what `owner` wrote to a row, if that comes to anything.
    pub fn commit(&mut self, slot: Slot, owner: Owner, at: Tick) -> Option<Change> {
        let tuple = &mut self.tuples[slot];
        if tuple.newest().writer != Some(owner) {
            return None;
        }
        let row = tuple.newest().row.clone();
        let Some(either) = row.as_ref().or(tuple.committed()) else {
            self.undo(slot, owner, 0);
            return None;
        };
        let key = self.table.key.key_of(either);
        for version in tuple.versions.iter_mut().filter(|version| version.writer.is_some()) {
            (version.writer, version.at) = (None, at);
        }
        Some(Change { table: self.table, key, row })
    }

    /// Drops the versions of a row that no snapshot from `horizon` on can see.
    pub fn vacuum(&mut self, slot: Slot, horizon: Tick) {
        let settled = |version: &Version| version.writer.is_none() && version.at < horizon;
        while match &self.tuples[slot].versions[..] {
            [_, next, ..] => settled(next),
            [only] => only.row.is_none(),
            [] => false,
        } {
            self.drop_version(slot, 0);
        }
    }

    pub fn keys_in(&self, index: &Index, stretches: &[Stretch]) -> Vec<Key> {
        let tree = &self.trees[self.position(index)];
        let entries = stretches.iter().flat_map(|stretch| tree.entries(stretch));
        let rows = entries.filter_map(|entry| {
            let mut versions = self.tuples[entry.slot()].versions.iter();
            versions.find_map(|version| version.row.as_ref().filter(|_| version.writer.is_none()))
        });
        rows.map(|row| self.table.key.key_of(row)).collect()
    }

    /// Whether any version of any row shares a unique key with `row`.
    pub fn has_key_of(&self, row: &Row) -> bool {
        let mut unique = self.trees.iter().filter(|tree| tree.index.unique);
        unique.any(|tree| tree.slots(&tree.index.key_of(row)).next().is_some())
    }

    pub fn committed_rows(&self) -> Vec<Row> {
        let everything = Key::from([]);
        let rows =
            self.trees[0].slots(&everything).filter_map(|slot| self.tuples[slot].committed());
        rows.cloned().collect()
    }
}
