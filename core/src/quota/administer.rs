//! What an administrative call locks, reads and writes.

use alloc::vec::Vec;

use serde_json::json;

use super::tables::AccountRow;
use super::*;
use crate::access::Republisher;
use crate::audit::{Entry, Trail};
use crate::receipt::Receipts;
use crate::storage::Key;
use crate::{Amount, Done, Id, Lease, MIN_WINDOW, Span, Text, Tx, check_range, key};

impl Command for Administer {
    type Outcome = Result<Done<Changed>, Refusal>;
    const NAMES: &[&str] =
        &["create", "set_status", "set_class", "deposit", "set_schedule", "set_policy"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let accounts = AccountRow::KEY.get(batch.iter().map(|call| key![call.account]));
        let accounts = tx.run("quota.administer.lock", accounts.for_update());
        let republished = batch.iter().filter(|call| call.republishes());
        let republished = republished.map(|call| &call.account).collect();
        let mut snapshots = Republisher::lock(tx, republished).await?;
        let receipts = Receipts::recall(tx, batch.iter().map(|call| call.identity()));
        let trail = Trail::open(tx);
        let now = tx.clock().await;
        let mut accounts = accounts.await.hold()?;
        let mut receipts = receipts.await?;
        let mut trail = trail.await?;
        accounts.iter().try_for_each(AccountRow::check)?;

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let before = accounts.get(&key![call.account]).cloned();
            let window = before.as_ref().map_or(Policy::default().retention, |row| row.retention);
            let change = || {
                let row = call.decide(before.as_ref(), now)?;
                let (republished, unreadable) = match call.republishes() {
                    true => snapshots.republish(&row, now),
                    false => (0, Vec::new()),
                };
                let (before, after) = (before.as_ref().map(Account::from), Account::from(&row));
                let facts = json!({ "role": call.by.role, "before": before, "after": after });
                let object = ("account", &*call.account);
                trail.record(
                    "quota",
                    Entry::of_call(*call, call.id, &call.by.name, object, &facts),
                    now,
                );
                accounts.put(row);
                Ok(Changed { before, after, republished, unreadable })
            };
            // A top-up that two handlers pass on is one top-up, whatever their names.
            outcomes.push(receipts.once(call.identity(), &call.request(), now + window, change)?);
        }
        accounts.store(tx, "quota.administer.write");
        snapshots.store(tx);
        receipts.store(tx);
        trail.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn name(&self) -> &'static str {
        match self.change {
            Change::Create(_) => "create",
            Change::SetStatus { .. } => "set_status",
            Change::SetClass { .. } => "set_class",
            Change::Deposit { .. } => "deposit",
            Change::SetSchedule { .. } => "set_schedule",
            Change::SetPolicy(_) => "set_policy",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_account(&self.account)?;
        check_administrator(&self.by.name)?;
        match self.change {
            Change::SetPolicy(policy) => policy.check(),
            _ => Ok(()),
        }
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.account])
    }
}

impl Administer {
    fn identity(&self) -> (Text, Id) {
        (["quota/", &self.account].concat().into(), self.id)
    }

    /// What a repeat must agree on. Operators stand for one another, and provisioners do not.
    fn request(&self) -> (Change, Option<&Text>) {
        (self.change, (self.by.role == Role::Provisioner).then_some(&self.by.name))
    }

    fn republishes(&self) -> bool {
        matches!(self.change, Change::SetStatus { .. } | Change::SetClass { .. })
    }
}

impl Policy {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        check_range("the divisor", self.divisor, 1..=u32::MAX)?;
        check_range("the minimum grant", self.minimum, 1.into()..=Amount::MAX)?;
        Lease::check_length(self.longest)?;
        check_range("the grace", self.grace, Span::ZERO..=Span::hours(24))?;
        check_range("the retention", self.retention, MIN_WINDOW..=Span::MAX)
    }
}
