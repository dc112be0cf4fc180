//! What each read of credentials or snapshots asks for.

use alloc::{collections::BTreeMap, vec::Vec};

use super::tables::{ActivityRow, CredentialRow, Directory, SnapshotRow};
use super::*;
use crate::quota::{check_account, tables::AccountRow};
use crate::storage::{ByteLimit, Corrupt, Key, MAX_READ_BYTES, Range};
use crate::transaction::{Rows, Scan};
use crate::{Kind, Text, Tx, check_range, key};

fn check_page(limit: u32) -> Result<(), Invalid> {
    check_range("the page's limit", limit, 1..=MAX_PAGE)
}

fn limit_snapshot_bytes(scan: Scan<SnapshotRow>, max_bytes: Option<u32>) -> Scan<SnapshotRow> {
    scan.limit_bytes(SnapshotRow::snapshot, max_bytes.unwrap_or(MAX_READ_BYTES))
}

fn directory(tx: &Tx) -> impl Future<Output = Result<Directory, Corrupt>> + Send + use<> {
    let row = tx.run("access.directory", Directory::KEY.get([key![true]]));
    async { Ok(row.await.first()?.unwrap_or_default()) }
}

/// Ends a read of snapshots. A corrupt one does not hide the others. One that was corrupt when its
/// account changed may have been repaired since, and is held back for as long as it disagrees.
async fn standings(tx: &Tx, rows: &Rows<SnapshotRow>) -> Result<Vec<(Text, Standing)>, Corrupt> {
    let names = rows.raw().iter().filter_map(|row| SnapshotRow::account.read::<Text>(row).ok());
    let accounts = tx.run("access.accounts", AccountRow::KEY.get(names.map(|name| key![name])));
    tx.commit();
    let accounts = accounts.await;
    let accounts: BTreeMap<Key, _> = accounts.keys().zip(accounts.raw()).collect();
    let agrees = |Snapshot { terms, .. }: &Snapshot| {
        accounts.get(&key![terms.account]).is_some_and(|row| {
            (AccountRow::status.read(row), AccountRow::class.read(row))
                == (Ok(terms.status), Ok(terms.class))
        })
    };
    let standings = rows.raw().iter().zip(rows.each()).map(|(raw, row)| {
        let row = row.ok().filter(|row| row.snapshot.as_ref().is_none_or(agrees));
        Ok((
            SnapshotRow::principal.read(raw)?,
            row.map_or(Standing::Unreadable, SnapshotRow::standing),
        ))
    });
    standings.collect()
}

impl Command for Credentials {
    type Outcome = CredentialPage;
    const NAMES: &[&str] = &["credentials"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { account, after, limit } = batch[0];
        let after = after.map(|id| key![id]);
        let scan = match account {
            Some(name) => {
                CredentialRow::OF_ACCOUNT.scan(Range::under(key![name]).after(after), *limit)
            }
            None => CredentialRow::KEY.scan(Range::under(key![]).after(after), *limit),
        };
        let (directory, rows, now) =
            (directory(tx), tx.run("access.credentials", scan), tx.clock());
        tx.commit();
        let (revision, rows, now) = (directory.await?.revision, rows.await.all()?, now.await);
        let next = rows.get(*limit as usize - 1).map(|row| row.id);
        let listed = rows.iter().map(|row| row.listed(now));
        let credentials = listed.filter(|listed| account.is_some() || listed.is_live).collect();
        Ok(Decided::one(CredentialPage { revision, credentials, next }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.account.as_deref().map_or(Ok(()), check_account)?;
        check_page(self.limit)
    }
}

impl Command for LastUse {
    type Outcome = Activity;
    const NAMES: &[&str] = &["activity"];
    const KIND: Kind = Kind::Read;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let ids = batch.iter().map(|call| key![call.credential]);
        let rows = tx.run("access.activity", ActivityRow::KEY.get(ids));
        tx.commit();
        let rows = rows.await.hold()?;
        let activities = batch.iter().map(|call| match rows.get(&key![call.credential]) {
            Some(row) => row.used_at.map_or(Activity::NeverUsed, Activity::UsedAt),
            None => Activity::Unknown,
        });
        Ok(activities.collect())
    }
}

impl Command for Resolve {
    type Outcome = Standing;
    const NAMES: &[&str] = &["resolve"];
    const KIND: Kind = Kind::Read;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let principals = batch.iter().map(|call| key![call.principal]);
        let get = SnapshotRow::KEY.get(principals);
        let get = get.limit_bytes(SnapshotRow::snapshot, MAX_READ_BYTES);
        let rows = tx.run("access.resolve", get).await;
        let known = BTreeMap::from_iter(standings(tx, &rows).await?);
        // The calls for principals that the byte limit left unread run again.
        let last_read = known.keys().next_back().filter(|_| rows.reached_byte_limit());
        let outcomes = batch.iter().map(|Self { principal }| {
            let is_read = last_read.is_none_or(|last| principal <= last);
            is_read.then(|| known.get(principal).cloned().unwrap_or(Standing::Unknown))
        });
        Ok(outcomes.collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_principal(&self.principal)
    }
}

impl Command for Principals {
    type Outcome = Vec<(Text, Standing)>;
    const NAMES: &[&str] = &["principals"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { after, limit, max_bytes } = batch[0];
        let range = Range::under(key![]).after(after.as_ref().map(|principal| key![principal]));
        let scan = limit_snapshot_bytes(SnapshotRow::KEY.scan(range, *limit), *max_bytes);
        let rows = tx.run("access.principals", scan);
        Ok(Decided::one(standings(tx, &rows.await).await?))
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.after.as_deref().map_or(Ok(()), check_principal)?;
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        check_page(self.limit)
    }
}

impl Command for Changes {
    type Outcome = Feed;
    const NAMES: &[&str] = &["changes"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { after, limit, max_bytes } = *batch[0];
        let Directory { epoch, position: head, .. } = directory(tx).await?;
        // A cursor past the head was made before the database was restored from a backup.
        let after = after.filter(|cursor| cursor.epoch == epoch && cursor.position <= head);
        let from = after.map_or(0, |cursor| cursor.position);
        let range = Range::under(key![]).after(key![from]).through(key![head]);
        let scan = SnapshotRow::CHANGED.scan(range, if from < head { limit } else { 0 });
        let rows = tx.run("access.changes", limit_snapshot_bytes(scan, max_bytes)).await;
        let is_full = rows.raw().len() == limit as usize || rows.reached_byte_limit();
        let last = rows.raw().last().filter(|_| is_full);
        let position = last.map_or(Ok(head), |row| SnapshotRow::position.read(row))?;
        Ok(Decided::one(Feed {
            resynchronise: after.is_none(),
            changes: standings(tx, &rows).await?,
            cursor: Cursor { epoch, position },
            is_current: position == head,
        }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        check_page(self.limit)
    }
}
