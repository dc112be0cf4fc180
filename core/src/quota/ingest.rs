//! What an ingest locks, reads and writes.

use alloc::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use alloc::vec::Vec;

use super::tables::{AccountRow, LeaseRow, RejectionRow, UsageRow};
use super::*;
use crate::access::tables::ActivityRow;
use crate::storage::{Field, Key, Record};
use crate::transaction::{Held, Insert, Rows};
use crate::{Fence, Id, Kind, Timestamp, Tx, check_range, key};

impl Command for Ingest {
    type Outcome = Ingested;
    const NAMES: &[&str] = &["ingest"];
    const KIND: Kind = Kind::Background;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let events = || batch.iter().flat_map(|call| &*call.events).filter(|e| e.is_well_formed());
        let accounts = AccountRow::KEY.get(keys(events().map(|event| event.account.clone())));
        let accounts = tx.run("quota.ingest.lock", accounts.for_update());
        let leases = LeaseRow::KEY.get(keys(events().filter_map(Usage::lease)));
        let leases = tx.run("quota.ingest.leases", leases.for_update());
        let credentials = ActivityRow::KEY.get(keys(events().filter_map(|e| e.credential)));
        let credentials = tx.run("quota.ingest.credentials", credentials.for_update());
        // An event is nearly always new. A first try bets on that, and its insert fails if not.
        let is_bet = tx.is_first_try();
        let ids = events().filter(|_| !is_bet).map(|event| key![event.id]);
        // The lock keeps a prune from freeing an id for reuse before this answer commits (QUO-4).
        let known = tx.run("quota.ingest.known", UsageRow::KEY.get(ids).for_share());
        let now = tx.clock().await;

        let mut books = Books {
            accounts: accounts.await.into(),
            leases: leases.await.into(),
            credentials: credentials.await.into(),
            known: known.await.into(),
            billed: BTreeMap::new(),
            rejected: Vec::new(),
            now,
        };
        books.set_aside_unsound();
        let outcomes = batch.iter().map(|call| books.ingest(&call.events)).collect();
        if is_bet && !books.rejected.is_empty() {
            // An event that seems not to fit may be one that was billed before.
            return Err(Abort::Again);
        }
        books.store(tx);
        Ok(outcomes)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the number of events", self.events.len(), 0..=MAX_EVENTS as usize)?;
        let longest = self.events.iter().map(|event| event.account.len()).max().unwrap_or(0);
        // A name that is merely wrong is rejected and kept. This one is too large to keep.
        check_range("the size in bytes of an account's name", longest, 0..=16 << 10)
    }

    fn contends_for(&self) -> Option<Key> {
        self.events.first().map(|event| key![event.account])
    }

    fn weight(&self) -> usize {
        self.events.len() * 512
    }
}

/// Each value once, as a key. Most events share theirs with others.
fn keys<T: Field + Ord>(values: impl Iterator<Item = T>) -> impl Iterator<Item = Key> {
    let mut distinct = BTreeSet::new();
    distinct.extend(values);
    distinct.into_iter().map(|value| key![value])
}

/// Rows of which a corrupt one troubles only the events that need it (QUO-4).
struct Sifted<R> {
    rows: Held<R>,
    corrupt: BTreeSet<Key>,
}

impl<R: Record> From<Rows<R>> for Sifted<R> {
    fn from(rows: Rows<R>) -> Self {
        let mut corrupt: BTreeSet<Key> = rows.keys().collect();
        let rows = rows.hold_readable();
        corrupt.retain(|key| rows.get(key).is_none());
        Self { rows, corrupt }
    }
}

impl<R: Record> Sifted<R> {
    fn find(&mut self, key: &impl Field) -> Result<Option<&mut R>, Reason> {
        if self.rows.iter().len() == 0 && self.corrupt.is_empty() {
            return Ok(None);
        }
        let key = key![key];
        if self.corrupt.contains(&key) {
            Err(Reason::Unreadable)
        } else {
            Ok(self.rows.get_mut(&key))
        }
    }
}

/// All that a batch of events reads and changes.
struct Books {
    accounts: Sifted<AccountRow>,
    leases: Sifted<LeaseRow>,
    credentials: Sifted<ActivityRow>,
    known: Sifted<UsageRow>,
    billed: BTreeMap<Id, UsageRow>,
    rejected: Vec<RejectionRow>,
    now: Timestamp,
}

impl Books {
    fn set_aside_unsound(&mut self) {
        let unsound = self.accounts.rows.iter().filter(|account| account.check().is_err());
        self.accounts.corrupt.extend(unsound.map(|account| key![account.account]));
    }

    fn ingest(&mut self, events: &[Usage]) -> Ingested {
        let mut told = Ingested { fates: Vec::with_capacity(events.len()), unattributed: 0 };
        for event in events {
            let fate = self.bill(event, &mut told.unattributed);
            told.fates.push(fate.unwrap_or_else(|reason| self.reject(event, reason)));
        }
        told
    }

    fn bill(&mut self, event: &Usage, unattributed: &mut u32) -> Result<Fate, Reason> {
        if !event.is_well_formed() {
            return Err(Reason::Malformed);
        }
        let again = |row: &UsageRow| {
            if Usage::from(row) == *event { Ok(Fate::Duplicate) } else { Err(Reason::Conflict) }
        };
        let place = match (self.known.find(&event.id)?, self.billed.entry(event.id)) {
            (Some(row), _) => return again(row),
            (_, Entry::Occupied(row)) => return again(row.get()),
            (_, Entry::Vacant(place)) => place,
        };
        let account = self.accounts.find(&event.account)?.ok_or(Reason::UnknownAccount)?;
        let credential = event.credential.map(|id| self.credentials.find(&id)).transpose()?;
        match event.source {
            Source::Overage => account.bill_overage(event.units)?,
            Source::Lease { id, fence } => {
                let lease = self.leases.find(&id)?.ok_or(Reason::UnknownLease)?;
                if lease.account != event.account {
                    return Err(Reason::WrongAccount);
                } else if lease.fence != fence {
                    return Err(Reason::WrongFence);
                }
                account.check_lease(lease).map_err(|_| Reason::Unreadable)?;
                account.bill(lease, event.units)?;
            }
        }
        match credential.flatten().filter(|credential| credential.account == event.account) {
            Some(credential) => credential.note_use(event.occurred_at, self.now),
            None => *unattributed += 1,
        }
        place.insert(event.row(self.now, self.now + account.retention));
        Ok(Fate::Accepted)
    }

    fn reject(&mut self, event: &Usage, reason: Reason) -> Fate {
        let json = serde_json::to_vec(event).expect("an event is plain data");
        let id = Id::of(&[&json, reason.word().as_bytes()]);
        let account = self.accounts.find(&event.account).ok().flatten();
        let retention = account.map_or(Policy::default().retention, |account| account.retention);
        let (usage, rejected_at, forget_at) = (event.clone(), self.now, self.now + retention);
        self.rejected.push(RejectionRow { id, usage, reason, rejected_at, forget_at });
        Fate::Rejected(reason)
    }

    fn store(self, tx: &Tx) {
        self.accounts.rows.store(tx, "quota.ingest.write");
        self.leases.rows.store(tx, "quota.ingest.bill");
        self.credentials.rows.store(tx, "quota.ingest.activity");
        tx.run("quota.ingest.insert", Insert::rows(self.billed.into_values()));
        tx.run("quota.ingest.reject", Insert::rows(self.rejected).or_skip());
    }
}

impl Usage {
    fn is_well_formed(&self) -> bool {
        check_account(&self.account).is_ok()
            && self.occurred_at.is_none_or(|time| time.check("the time").is_ok())
    }

    fn lease(&self) -> Option<Id> {
        match self.source {
            Source::Lease { id, .. } => Some(id),
            Source::Overage => None,
        }
    }

    fn row(&self, recorded_at: Timestamp, forget_at: Timestamp) -> UsageRow {
        let Self { id, units, occurred_at, credential, revision, .. } = *self;
        let (account, lease) = (self.account.clone(), self.lease());
        let fence = match self.source {
            Source::Lease { fence, .. } => fence,
            Source::Overage => Fence::NONE,
        };
        UsageRow {
            id,
            account,
            lease,
            fence,
            units,
            occurred_at,
            credential,
            revision,
            recorded_at,
            forget_at,
        }
    }
}
