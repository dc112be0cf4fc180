//! What the ledger's sweeps lock, read and write.

use alloc::vec::Vec;
use core::marker::PhantomData;

use super::tables::{AccountRow, LeaseRow, RejectionRow, State, UsageRow};
use super::*;
use crate::storage::{IndexOf, Key, Range, Record};
use crate::transaction::{Delete, Get, Held};
use crate::{Amount, Kind, Tx, check_range, key};

fn check_limit(limit: u32) -> Result<(), Invalid> {
    check_range("the sweep's limit", limit, 1..=10_000)
}

fn due() -> Range {
    Range::under(key![]).due()
}

impl Command for Reclaim {
    type Outcome = Vec<Reclaimed>;
    const NAMES: &[&str] = &["reclaim"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let limit = batch[0].limit;
        let sites = ["quota.reclaim.scan", "quota.reclaim.lock", "quota.reclaim.leases"];
        let Won { mut accounts, mut leases, .. } =
            Won::sweep(tx, sites, LeaseRow::DUE, limit).await;
        let now = tx.now().await;
        let mut lapsed: Vec<_> = leases.iter_mut().filter(|lease| lease.has_lapsed(now)).collect();
        lapsed.sort_by_key(|lease| lease.reclaim_at);
        let reclaimed = lapsed.into_iter().take(limit as usize).filter_map(|lease| {
            let account = accounts.get_mut(&key![lease.account])?;
            account.check_lease(lease).ok()?;
            account.settle(lease, State::Reclaimed, Amount::ZERO, now);
            Some(Reclaimed { account: lease.account.clone(), id: lease.id, loss: lease.first_loss })
        });
        let reclaimed = reclaimed.collect();
        accounts.store(tx, "quota.reclaim.write");
        leases.store(tx, "quota.reclaim.settle");
        Ok(Decided::one(reclaimed))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_limit(self.limit)
    }
}

/// Locked accounts, and due leases of theirs as they are under that lock.
#[derive(Default)]
struct Won {
    accounts: Held<AccountRow>,
    leases: Held<LeaseRow>,
    holds_locks: bool,
}

impl Won {
    /// Wins the first leases that `index` says are due. Their accounts guard them, so the scan locks
    /// nothing and only finds candidates. It goes on past those whose account is busy or corrupt
    /// (ALL-7). `sites` name the scan, the lock and the second reading.
    async fn sweep(
        tx: &Tx,
        sites: [&'static str; 3],
        index: IndexOf<LeaseRow>,
        limit: u32,
    ) -> Self {
        let (mut won, mut after, mut oldest) = (Self::default(), None, Vec::new());
        while won.leases.iter().len() < limit as usize {
            let scan = IndexOf::<LeaseRow>(index.0, PhantomData).scan(due().after(after), limit);
            let page = tx.run(sites[0], scan);
            tx.clock();
            let page = page.await;
            tx.pass_over(&page.each().filter_map(Result::err).collect::<Vec<_>>());
            let candidates: Vec<LeaseRow> = page.each().flatten().collect();
            won.take(tx, sites, &candidates, Get::skip_locked).await;
            if oldest.is_empty() {
                oldest = candidates;
            }
            let Some(last) = page.raw().get(limit as usize - 1) else { break };
            after = Some(LeaseRow::TABLE.order(index.0).map(|at| last[at].clone()).collect());
        }
        // Traffic may keep an account locked nearly all the time. A sweep that holds no lock can
        // wait for one without delaying anybody.
        if let Some(first) = oldest.first().filter(|_| !won.holds_locks).cloned() {
            oldest.retain(|lease| lease.account == first.account);
            won.take(tx, sites, &oldest, |lock| lock).await;
        }
        won
    }

    async fn take(
        &mut self,
        tx: &Tx,
        sites: [&'static str; 3],
        candidates: &[LeaseRow],
        patience: fn(Get<AccountRow>) -> Get<AccountRow>,
    ) {
        if candidates.is_empty() {
            return;
        }
        let accounts = AccountRow::KEY.get(candidates.iter().map(|lease| key![lease.account]));
        let accounts = tx.run(sites[1], patience(accounts.for_update())).await;
        self.holds_locks |= !accounts.raw().is_empty();
        tx.pass_over(&accounts.each().filter_map(Result::err).collect::<Vec<_>>());
        self.accounts.absorb(accounts.hold_readable());
        let mut ids: Vec<Key> = Vec::new();
        for lease in candidates {
            ids.extend(self.accounts.get(&key![lease.account]).map(|_| key![lease.id]));
        }
        let leases = tx.run(sites[2], LeaseRow::KEY.get(ids).for_update().skip_locked());
        tx.clock().await;
        let mut leases = leases.await.hold_readable();
        for candidate in candidates {
            let (id, account) = (key![candidate.id], self.accounts.get(&key![candidate.account]));
            let is_won = leases.get(&id).zip(account).is_some_and(|(lease, account)| {
                let is_same = (lease.state, &lease.account) == (candidate.state, &account.account);
                let check = || account.check().and_then(|()| account.check_lease(lease));
                is_same && check().map_err(|corrupt| tx.pass_over(&[corrupt])).is_ok()
            });
            if !is_won {
                leases.remove(&id);
            }
        }
        self.leases.absorb(leases);
    }
}

impl Command for Roll {
    type Outcome = Vec<Rolled>;
    const NAMES: &[&str] = &["roll"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let scan = AccountRow::ROLL.scan(due(), batch[0].limit);
        let mut accounts = tx.sweep_sound("quota.roll.scan", scan, AccountRow::check).await.rows;
        let now = tx.now().await;
        let mut overdue: Vec<_> = accounts.iter_mut().collect();
        overdue.sort_by_key(|account| account.roll_at);
        let rolled = overdue.into_iter().filter_map(|account| account.roll(now)).collect();
        accounts.store(tx, "quota.roll.write");
        Ok(Decided::one(rolled))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_limit(self.limit)
    }
}

impl Command for Prune {
    type Outcome = Pruned;
    const NAMES: &[&str] = &["prune"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let limit = batch[0].limit;
        let sites = ["quota.prune.scan", "quota.prune.lock", "quota.prune.leases"];
        let leases = Won::sweep(tx, sites, LeaseRow::SETTLED, limit).await.leases;
        let usage = tx.sweep("quota.prune.usage", UsageRow::EXPIRY.scan(due(), limit));
        let rejections =
            tx.sweep("quota.prune.rejections", RejectionRow::EXPIRY.scan(due(), limit));
        let (usage, rejections) = (usage.await.rows, rejections.await.rows);
        let now = tx.now().await;

        let leases = leases.iter().filter(|row| row.forget_at.is_some_and(|time| time <= now));
        let leases = leases.map(|row| row.id).take(limit as usize);
        let usage = usage.iter().filter(|row| row.forget_at <= now).map(|row| row.id);
        let rejections = rejections.iter().filter(|row| row.forget_at <= now);
        let (leases, usage): (Vec<_>, Vec<_>) = (leases.collect(), usage.collect());
        let rejections: Vec<Key> = rejections.map(|row| key![row.id]).collect();
        let pruned = Pruned { leases, usage, rejections: rejections.len() as u32 };
        let leases = Delete::<LeaseRow>::keys(pruned.leases.iter().map(|id| key![id]));
        let usage = Delete::<UsageRow>::keys(pruned.usage.iter().map(|id| key![id]));
        tx.run("quota.prune.leases.delete", leases);
        tx.run("quota.prune.usage.delete", usage);
        tx.run("quota.prune.rejections.delete", Delete::<RejectionRow>::keys(rejections));
        Ok(Decided::one(pruned))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_limit(self.limit)
    }
}
