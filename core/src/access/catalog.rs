//! Changing snapshots under the directory's lock.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::TOPIC;
use super::tables::{Directory, SnapshotRow};
use crate::quota::tables::AccountRow;
use crate::storage::Range;
use crate::transaction::Held;
use crate::{Abort, Text, Timestamp, Tx, key};

/// Queues the lock of the directory, if it is `needed`.
///
/// Await it before queueing another lock. It misses a directory that is just being created, and
/// the rows that it guards are locked in no one order (ALL-6).
pub(super) fn lock_directory(
    tx: &Tx,
    needed: bool,
) -> impl Future<Output = Result<Held<Directory>, Abort>> + Send + use<> {
    let sites = ["access.directory.create", "access.directory.lock"];
    tx.lock_or_create(sites, needed.then(Directory::default))
}

/// The directory, and the snapshots that were read after it was locked.
pub(super) struct Catalog {
    directory: Held<Directory>,
    snapshots: Held<SnapshotRow>,
    has_changed: bool,
}

impl Catalog {
    pub fn new(directory: Held<Directory>, snapshots: Held<SnapshotRow>) -> Self {
        Self { directory, snapshots, has_changed: false }
    }

    pub fn directory(&mut self) -> &mut Directory {
        self.directory.iter_mut().next().expect("the directory was locked or created")
    }

    pub fn of(&self, principal: &Text) -> SnapshotRow {
        let row = self.snapshots.get(&key![principal]);
        row.cloned().unwrap_or_else(|| SnapshotRow::blank(principal))
    }

    /// Makes `row` the latest change.
    pub fn put(&mut self, row: SnapshotRow) {
        self.directory().position += 1;
        let position = self.directory().position;
        self.snapshots.put(SnapshotRow { position, ..row });
        self.has_changed = true;
    }

    /// Leaves a tombstone, and gives its generation.
    pub fn remove(&mut self, principal: &Text) -> u64 {
        let row = self.of(principal).removed();
        let generation = row.tombstone;
        self.put(row);
        generation
    }

    pub fn store(self, tx: &Tx) {
        self.directory.store(tx, "access.directory.write");
        self.snapshots.store(tx, "access.snapshot.write");
        if self.has_changed {
            tx.hint(TOPIC.into());
        }
    }
}

/// The live snapshots of some accounts, for a change of their status or class (ACC-6).
pub(crate) struct Republisher {
    catalog: Catalog,
    /// Each account's principals. The catalog lacks those whose rows are corrupt.
    principals: BTreeMap<Text, Vec<Text>>,
}

impl Republisher {
    /// Locks and reads. The accounts' own locks must have been queued.
    pub async fn lock(tx: &Tx, accounts: BTreeSet<&Text>) -> Result<Self, Abort> {
        let directory = lock_directory(tx, !accounts.is_empty()).await?;
        let ranges: Vec<_> =
            accounts.into_iter().map(|account| Range::under(key![account])).collect();
        let scan = SnapshotRow::OF_ACCOUNT.scan_each(ranges, u32::MAX).for_update();
        let rows = tx.run("access.republish", scan).await;
        let mut principals = BTreeMap::<Text, Vec<Text>>::new();
        for row in rows.raw() {
            let of_account = principals.entry(SnapshotRow::account.read(row)?).or_default();
            of_account.push(SnapshotRow::principal.read(row)?);
        }
        Ok(Self { catalog: Catalog::new(directory, rows.hold_readable()), principals })
    }

    /// Gives how many snapshots now agree with `account`, and the principals of the corrupt ones.
    pub fn republish(&mut self, account: &AccountRow, now: Timestamp) -> (u32, Vec<Text>) {
        let (mut republished, mut unreadable) = (0, Vec::new());
        for principal in self.principals.get(&account.account).into_iter().flatten() {
            match self.catalog.of(principal).following(account, now) {
                Some(row) => {
                    self.catalog.put(row);
                    republished += 1;
                }
                None => unreadable.push(principal.clone()),
            }
        }
        if !unreadable.is_empty() {
            // Subscribers may hold these as they were before. Starting over makes them let go.
            self.catalog.directory().epoch += 1;
            self.catalog.has_changed = true;
        }
        (republished, unreadable)
    }

    pub fn store(self, tx: &Tx) {
        self.catalog.store(tx);
    }
}
