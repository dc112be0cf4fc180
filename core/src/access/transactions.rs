//! What each change of a credential or a snapshot locks, reads and writes.

use alloc::{collections::BTreeSet, sync::Arc, vec::Vec};

use serde_json::json;

use super::catalog::{Catalog, lock_directory};
use super::tables::{ActivityRow, CredentialRow, SnapshotRow};
use super::*;
use crate::audit::{Entry, Trail};
use crate::quota::tables::AccountRow;
use crate::quota::{check_account, check_administrator};
use crate::receipt::{DEFAULT_WINDOW, Receipts};
use crate::storage::{Key, Range};
use crate::transaction::{Held, Insert};
use crate::{Conflict, Done, Timestamp, Tx, check_range, key};

impl Command for Issue {
    type Outcome = Result<Done<Timestamp>, Refusal>;
    const NAMES: &[&str] = &["issue"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let wanted = || batch.iter().map(|call| &call.credential);
        // The lock keeps an ingest from missing a credential that commits before it does.
        let accounts = AccountRow::KEY.get(wanted().map(|new| key![new.account])).for_share();
        let accounts = tx.run("access.issue.account", accounts);
        let directory = lock_directory(tx, true).await?;
        let same_id = CredentialRow::KEY.get(wanted().map(|new| key![new.id]));
        let same_principal = CredentialRow::PRINCIPAL.get(wanted().map(|new| key![new.principal]));
        let bounded = batch.iter().filter(|call| call.bound.is_some());
        let bounded: BTreeSet<Key> = bounded.map(|call| key![call.credential.account]).collect();
        let live = CredentialRow::LIVE.scan_each(bounded.into_iter().map(Range::under), u32::MAX);
        let reads = [
            tx.run("access.issue.id", same_id.for_update()),
            tx.run("access.issue.principal", same_principal.for_update()),
            tx.run("access.issue.live", live.for_update()),
        ];
        let trail = Trail::open(tx);
        let now = tx.clock().await;
        let accounts: BTreeSet<Key> = accounts.await.keys().collect();
        let mut catalog = Catalog::new(directory, Held::default());
        let (mut credentials, mut trail) = (Held::default(), trail.await?);
        for read in reads {
            credentials.absorb(read.await.hold()?);
        }

        let mut unused = Vec::new();
        let outcomes = batch.iter().map(|call| {
            let new = &call.credential;
            if let Some(known) = credentials.get(&key![new.id]) {
                let is_same = Credential::from(known) == *new;
                return is_same.then_some(Done::repeat(known.issued_at)).ok_or(Refusal::Conflict);
            } else if !accounts.contains(&key![new.account]) {
                return Err(Refusal::UnknownAccount);
            }
            call.admit(&mut credentials, now)?;
            unused.push(ActivityRow {
                credential: new.id,
                account: new.account.clone(),
                used_at: None,
            });
            catalog.directory().revision += 1;
            let facts =
                json!({ "id": new.id, "account": new.account, "expires_at": new.expires_at });
            let object = ("principal", &*new.principal);
            trail.record(TOPIC, Entry::of_call(*call, new.id, &call.by, object, &facts), now);
            Ok(Done::first(now))
        });
        let outcomes = outcomes.collect();
        catalog.store(tx);
        credentials.store(tx, "access.credential.write");
        tx.run("access.issue.activity", Insert::rows(unused));
        trail.store(tx);
        Ok(outcomes)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_administrator(&self.by)?;
        check_account(&self.credential.account)?;
        check_principal(&self.credential.principal)?;
        self.credential.expires_at.map_or(Ok(()), |time| time.check("the expiry"))
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.credential.account])
    }
}

impl Issue {
    /// Adds the credential if its principal is free and the bound has room (ACC-1, ACC-2).
    fn admit(&self, credentials: &mut Held<CredentialRow>, now: Timestamp) -> Result<(), Refusal> {
        let new = &self.credential;
        if credentials.iter().any(|row| row.principal == new.principal) {
            return Err(Refusal::PrincipalTaken);
        }
        if let Some(bound) = self.bound {
            let own = credentials.iter().filter(|row| row.account == new.account);
            let (live, dead): (Vec<_>, Vec<_>) = own.cloned().partition(|row| row.is_live(now));
            if live.len() >= bound as usize {
                return Err(Refusal::AtBound { live: live.len() as u32 });
            }
            for row in dead {
                credentials.put(CredentialRow { live_until: None, ..row });
            }
        }
        credentials.put(CredentialRow::new(new, now));
        Ok(())
    }
}

impl Command for Revoke {
    type Outcome = Result<Done<Timestamp>, Refusal>;
    const NAMES: &[&str] = &["revoke"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let directory = lock_directory(tx, true).await?;
        let ids = CredentialRow::KEY.get(batch.iter().map(|call| key![call.credential]));
        let credentials = tx.run("access.revoke.credential", ids.for_update());
        let trail = Trail::open(tx);
        let mut credentials = credentials.await.hold()?;
        let principals = SnapshotRow::KEY.get(credentials.iter().map(|row| key![row.principal]));
        let snapshots = tx.run("access.revoke.snapshot", principals.for_update());
        let (now, mut trail) = (tx.clock().await, trail.await?);
        let mut catalog = Catalog::new(directory, snapshots.await.hold()?);

        let outcomes = batch.iter().map(|call| {
            let row = credentials.get_mut(&key![call.credential]);
            let row = row.ok_or(Refusal::UnknownCredential)?;
            if let Some(revoked_at) = row.revoked_at {
                return Ok(Done::repeat(revoked_at));
            }
            (row.revoked_at, row.live_until) = (Some(now), None);
            catalog.directory().revision += 1;
            let generation = catalog.remove(&row.principal);
            let facts = json!({ "id": row.id, "account": row.account, "generation": generation });
            let object = ("principal", &*row.principal);
            trail.record(TOPIC, Entry::of_call(*call, row.id, &call.by, object, &facts), now);
            Ok(Done::first(now))
        });
        let outcomes = outcomes.collect();
        catalog.store(tx);
        credentials.store(tx, "access.credential.write");
        trail.store(tx);
        Ok(outcomes)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_administrator(&self.by)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![])
    }
}

impl Command for Publish {
    type Outcome = Result<Done<Arc<Snapshot>>, Refusal>;
    const NAMES: &[&str] = &["publish"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        // The lock holds the status, the class and the budget still until the commit (ACC-6).
        let accounts = AccountRow::KEY.get(batch.iter().map(|call| key![call.terms.account]));
        let accounts = tx.run("access.publish.account", accounts.for_share());
        let directory = lock_directory(tx, true).await?;
        let principals = || batch.iter().map(|call| key![call.principal]);
        let snapshots =
            tx.run("access.publish.snapshot", SnapshotRow::KEY.get(principals()).for_update());
        let credentials = CredentialRow::PRINCIPAL.get(principals());
        let credentials = tx.run("access.publish.credential", credentials);
        let receipts = Receipts::recall(tx, batch.iter().map(|call| (TOPIC.into(), call.id)));
        let trail = Trail::open(tx);
        let now = tx.clock().await;
        let (accounts, credentials) = (accounts.await.hold()?, credentials.await.all()?);
        let mut catalog = Catalog::new(directory, snapshots.await.hold()?);
        let (mut receipts, mut trail) = (receipts.await?, trail.await?);
        accounts.iter().try_for_each(AccountRow::check)?;

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let publish = || {
                let account = accounts.get(&key![call.terms.account]);
                let account = account.ok_or(Refusal::UnknownAccount)?;
                let credential = credentials.iter().find(|row| row.principal == call.principal);
                let present = catalog.of(&call.principal);
                let snapshot = call.decide(&present, credential, account, now)?;
                catalog.put(present.with(snapshot.clone()));
                let facts =
                    json!({ "account": account.account, "generation": snapshot.generation });
                let object = ("principal", &*call.principal);
                trail.record(TOPIC, Entry::of_call(*call, call.id, &call.by, object, &facts), now);
                Ok(Arc::new(snapshot))
            };
            outcomes.push(receipts.once(
                (TOPIC.into(), call.id),
                call,
                now + DEFAULT_WINDOW,
                publish,
            )?);
        }
        catalog.store(tx);
        receipts.store(tx);
        trail.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_administrator(&self.by)?;
        check_principal(&self.principal)?;
        check_range("the generation", self.generation.unwrap_or(1), 1..=MAX_GENERATION)?;
        self.terms.check()
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.terms.account])
    }

    fn weight(&self) -> usize {
        1024 + self.terms.costs.len() * 256
    }
}

impl Command for Remove {
    type Outcome = Result<Done<u64>, Conflict>;
    const NAMES: &[&str] = &["remove"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let directory = lock_directory(tx, true).await?;
        let principals = SnapshotRow::KEY.get(batch.iter().map(|call| key![call.principal]));
        let snapshots = tx.run("access.remove.snapshot", principals.for_update());
        let receipts = Receipts::recall(tx, batch.iter().map(|call| (TOPIC.into(), call.id)));
        let trail = Trail::open(tx);
        let now = tx.clock().await;
        let mut catalog = Catalog::new(directory, snapshots.await.hold()?);
        let (mut receipts, mut trail) = (receipts.await?, trail.await?);

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let remove = || {
                let generation = catalog.remove(&call.principal);
                let facts = json!({ "generation": generation });
                let object = ("principal", &*call.principal);
                trail.record(TOPIC, Entry::of_call(*call, call.id, &call.by, object, &facts), now);
                Ok(generation)
            };
            outcomes.push(receipts.once(
                (TOPIC.into(), call.id),
                call,
                now + DEFAULT_WINDOW,
                remove,
            )?);
        }
        catalog.store(tx);
        receipts.store(tx);
        trail.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_administrator(&self.by)?;
        check_principal(&self.principal)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![])
    }
}
