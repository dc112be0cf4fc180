//! What each audit command locks, reads and writes.

use alloc::{collections::BTreeSet, vec::Vec};

use super::rules::check_object;
use super::tables::{AuditRecord, AuditSettings};
use super::*;
use crate::receipt::{DEFAULT_WINDOW, Receipts};
use crate::storage::{ByteLimit, Field, Key, MAX_READ_BYTES, Range};
use crate::transaction::Delete;
use crate::{
    Command, Conflict, Decided, Done, Id, Invalid, Kind, Ruling, Span, Timestamp, Tx, check_range,
    key,
};

impl Command for Append {
    type Outcome = Result<Done<Timestamp>, Conflict>;
    const NAMES: &[&str] = &["append"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let trail = Trail::open(tx);
        let (now, mut trail) = (tx.clock().await, trail.await?);
        for call in batch {
            trail.add(call.entry.clone(), call.transaction, None, now);
        }
        let added = trail.store(tx);
        // An id is nearly always new. A first try bets on that, and saves a flight.
        if tx.is_first_try() {
            tx.commit();
        }
        let mut added: BTreeSet<Key> = added.await.keys().collect();
        let is_looked_up = !tx.is_first_try() && added.len() < batch.len();
        let ids = batch.iter().filter(|_| is_looked_up).map(|call| key![call.entry.id]);
        let present = tx.run("audit.append.present", AuditRecord::KEY.get(ids)).await.hold()?;

        let outcomes = batch.iter().map(|call| {
            let id = key![call.entry.id];
            if added.remove(&id) {
                return Some(Ok(Done::first(now)));
            }
            let record = Record::from(present.get(&id)?.clone());
            Some(if record.entry == call.entry {
                Ok(Done::repeat(record.at))
            } else {
                Err(Conflict)
            })
        });
        Ok(outcomes.collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.entry.check()
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.entry.id])
    }

    fn weight(&self) -> usize {
        self.entry.metadata.0.len()
    }
}

impl Command for ReadPage {
    type Outcome = Vec<Record>;
    const NAMES: &[&str] = &["page"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { page, max_bytes } = batch[0];
        let mut scan = match &page.object {
            Some(object) => AuditRecord::OBJECT.scan(page.range(key![object]), page.limit),
            None => AuditRecord::TIME.scan(page.range(key![]), page.limit),
        };
        if page.newest_first {
            scan = scan.descending();
        }
        let scan = scan.limit_bytes(AuditRecord::metadata, max_bytes.unwrap_or(MAX_READ_BYTES));
        let rows = tx.run("audit.page", scan);
        tx.commit();
        Ok(Decided::one(rows.await.all()?.into_iter().map(Record::from).collect()))
    }

    fn validate(&self) -> Result<(), Invalid> {
        let Self { page, max_bytes } = self;
        ByteLimit::validate_max_bytes(*max_bytes)?;
        page.object.as_deref().map_or(Ok(()), check_object)?;
        let times = [page.since, page.before, page.after.map(|(at, _)| at)];
        times.into_iter().flatten().try_for_each(|time| time.check("a time of the page"))?;
        check_range("the page's limit", page.limit, 1..=MAX_PAGE)
    }
}

impl Page {
    /// The stretch between the page's times, cut at its cursor if that is the tighter end.
    fn range(&self, prefix: Key) -> Range {
        let mut range = Range::under(prefix);
        if let Some(since) = self.since {
            range = range.starting_at(key![since]);
        }
        if let Some(before) = self.before {
            range = range.before(key![before]);
        }
        match self.after {
            Some((at, id)) if self.newest_first && self.before.is_none_or(|end| at < end) => {
                range.before(key![at, id])
            }
            Some((at, id)) if !self.newest_first && self.since <= Some(at) => {
                range.after(key![at, id])
            }
            _ => range,
        }
    }
}

impl Command for Prune {
    type Outcome = Vec<Id>;
    const NAMES: &[&str] = &["prune"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let ended = AuditRecord::EXPIRY.scan(Range::under(key![]).due(), batch[0].limit);
        let keys = tx.lock_expired_keys("audit.prune.scan", ended, AuditRecord::keep_until).await;
        let ids = keys.iter().filter_map(|key| Id::decode(&key[0])).collect();
        tx.run("audit.prune.delete", Delete::<AuditRecord>::keys(keys));
        Ok(Decided::one(ids))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the prune's limit", self.limit, 1..=10_000)
    }
}

impl Command for Configure {
    type Outcome = Result<Done<()>, Conflict>;
    const NAMES: &[&str] = &["configure"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let sites = ["audit.settings.create", "audit.settings.lock"];
        let rows = tx.lock_or_create(sites, [AuditSettings::default()]);
        let identity = |call: &Self| (AuditSettings::default().trail, call.id);
        let receipts = Receipts::recall(tx, batch.iter().map(|call| identity(call)));
        let (now, mut rows, mut receipts) = (tx.clock().await, rows.await?, receipts.await?);

        let settings = rows.iter_mut().next().expect("the row was locked or created");
        let mut outcomes = Vec::new();
        for call in batch {
            let set = || {
                settings.retention = call.retention;
                Ok(())
            };
            outcomes.push(receipts.once(identity(call), call, now + DEFAULT_WINDOW, set)?);
        }
        rows.store(tx, "audit.configure.write");
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the retention", self.retention, DEFAULT_WINDOW..=Span::MAX)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![])
    }
}
