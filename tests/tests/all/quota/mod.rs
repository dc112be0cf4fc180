//! The quota ledger's contract, on both databases.

mod administration;
mod holder;
mod late;
mod outages;
mod periods;

use std::time::Duration;

use fencepost_models::quota::QuotaSpec;
use fencepost_pg::quota::{
    Actor, Admin, Budget, Fate, Grant, Ledger, Opening, Policy, Quota, Reason, Refusal, Source,
    Usage,
};
use fencepost_pg::{Amount, Done, Error, Fence, Span};
use fencepost_sim::Replica;
use fencepost_tests::{on_both, start};

on_both!([QuotaSpec]:
    a_grant_takes_at_most_its_share,
    a_sweep_writes_off_the_rest_and_late_usage_wins_it_back,
    a_release_cannot_return_what_was_used,
    what_is_neither_used_nor_returned_is_loss,
    a_lease_can_be_released_in_its_grace,
    a_consolidation_gathers_the_fragments,
    a_consolidation_rises_to_what_is_needed,
    a_refused_consolidation_leaves_the_lease,
    overage_funds_itself,
    a_refusal_tells_leased_from_exhausted,
    repeats_get_their_first_result,
    each_event_is_answered_on_its_own,
);

const MINUTE: Duration = Duration::from_secs(60);

/// The account "a", and short ways to deal with it.
struct Books {
    replica: Replica,
    quota: Quota,
    admin: Admin,
}

/// No divisor and no grace.
fn plain() -> Policy {
    Policy { divisor: 1, grace: Span::ZERO, ..Policy::default() }
}

async fn open(replica: Replica, balance: u32, policy: Policy) -> Books {
    let (quota, admin) = (replica.quota(), replica.quota().admin(Actor::operator("ops")));
    admin.create("a", Opening::active(balance.into())).await.unwrap();
    admin.set_policy("a", policy).await.unwrap();
    Books { replica, quota, admin }
}

fn refusal<T: std::fmt::Debug>(result: Result<T, Error<Refusal>>) -> Refusal {
    match result {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("{other:?} is not a refusal"),
    }
}

impl Books {
    async fn lease(&self, units: u32) -> Grant {
        self.quota.acquire("a", units.into(), MINUTE).await.unwrap().value
    }

    async fn release(&self, grant: &Grant, unspent: u32) {
        self.quota.release("a", grant, unspent.into()).await.unwrap();
    }

    async fn consolidate(&self, grant: &Grant, [unspent, units, needed]: [u32; 3]) -> Grant {
        let next = self.quota.consolidate("a", grant, unspent.into(), units.into(), needed.into());
        next.await.unwrap().value
    }

    async fn report(&self, source: impl Into<Source>, units: u32) -> Fate {
        let usage = Usage::new(self.replica.fresh_id(), "a", source.into(), units.into());
        self.quota.ingest([usage]).await.unwrap().fates[0]
    }

    /// Lets time pass, sweeps, and gives the loss of each lease that was reclaimed.
    async fn sweep_after(&self, seconds: i64) -> Vec<u64> {
        self.replica.skip(Span::seconds(seconds)).await;
        self.quota.reclaim(256).await.unwrap().iter().map(|lease| lease.loss.get()).collect()
    }

    async fn view(&self) -> Ledger {
        self.quota.view("a").await.unwrap()
    }

    /// The balance, the settled usage, the loss and what has expired.
    async fn terms(&self) -> [u64; 4] {
        let Ledger { account, settled_usage, .. } = self.view().await;
        [account.balance(), settled_usage, account.loss, account.expired].map(Amount::get)
    }
}

async fn a_grant_takes_at_most_its_share(replica: Replica) {
    let books = open(replica, 1_000, Policy::default()).await;
    let (first, second) = (books.lease(600).await, books.lease(600).await);
    assert_eq!((first.units.get(), first.lease.fence), (500, Fence(1)));
    assert_eq!((second.units.get(), second.lease.fence), (250, Fence(2)));

    let long = books.quota.acquire("a", 1.into(), Duration::MAX).await.unwrap().value;
    assert_eq!(long.lease.expires_at, start() + Span::seconds(300));
    for (units, length) in [(0, MINUTE), (1, Duration::ZERO)] {
        let asked = books.quota.acquire("a", units.into(), length).await;
        assert!(matches!(asked, Err(Error::Invalid(_))), "{asked:?}");
    }
}

async fn a_sweep_writes_off_the_rest_and_late_usage_wins_it_back(replica: Replica) {
    let books = open(replica, 1_000, plain()).await;
    let grant = books.lease(500).await;
    assert_eq!(
        [books.report(&grant, 70).await, books.report(&grant, 50).await],
        [Fate::Accepted; 2]
    );
    assert!(books.sweep_after(59).await.is_empty());
    assert_eq!(books.sweep_after(1).await, [380]);
    assert_eq!(books.terms().await, [500, 120, 380, 0]);

    assert_eq!(books.report(&grant, 300).await, Fate::Accepted);
    assert_eq!(books.report(&grant, 81).await, Fate::Rejected(Reason::TooMuch));
    assert_eq!(books.report(&grant, 80).await, Fate::Accepted);
    assert_eq!(books.terms().await, [500, 500, 0, 0]);
}

async fn a_release_cannot_return_what_was_used(replica: Replica) {
    let books = open(replica, 1_000, plain()).await;
    let grant = books.lease(500).await;
    books.report(&grant, 100).await;
    let too_much = books.quota.release("a", &grant, 450.into()).await;
    assert_eq!(refusal(too_much), Refusal::TooMuch { left: 400.into() });
    books.release(&grant, 400).await;
    assert_eq!(books.terms().await, [900, 100, 0, 0]);
}

async fn what_is_neither_used_nor_returned_is_loss(replica: Replica) {
    let books = open(replica, 1_000, plain()).await;
    let grant = books.lease(500).await;
    books.release(&grant, 470).await;
    assert_eq!(books.terms().await, [970, 0, 30, 0]);
    assert_eq!(books.report(&grant, 30).await, Fate::Accepted);
    assert_eq!(books.terms().await, [970, 30, 0, 0]);
    assert_eq!(books.report(&grant, 1).await, Fate::Rejected(Reason::TooMuch));
}

async fn a_lease_can_be_released_in_its_grace(replica: Replica) {
    let books = open(replica, 1_000, Policy { grace: Span::seconds(30), ..plain() }).await;
    let grant = books.lease(500).await;
    assert!(books.sweep_after(60).await.is_empty());
    books.replica.skip(Span::seconds(5)).await;
    books.report(&grant, 120).await;
    books.replica.skip(Span::seconds(5)).await;
    books.release(&grant, 380).await;
    assert_eq!(books.terms().await, [880, 120, 0, 0]);

    books.lease(10).await;
    assert!(books.sweep_after(89).await.is_empty());
    assert_eq!(books.sweep_after(1).await, [10]);
}

async fn a_consolidation_gathers_the_fragments(replica: Replica) {
    let books = open(replica, 58, plain()).await;
    let grant = books.lease(49).await;
    assert_eq!(books.consolidate(&grant, [49, 100, 0]).await.units.get(), 58);
    assert_eq!(books.terms().await, [0; 4]);
}

async fn a_consolidation_rises_to_what_is_needed(replica: Replica) {
    let books = open(replica, 60, Policy::default()).await;
    let first = books.lease(1_000).await;
    let second = books.consolidate(&first, [30, 1_000, 61]).await;
    let third = books.consolidate(&second, [30, 1_000, 51]).await;
    assert_eq!([first, second, third].map(|grant| grant.units.get()), [30, 30, 51]);
    assert_eq!(books.terms().await, [9, 0, 0, 0]);
}

async fn a_refused_consolidation_leaves_the_lease(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    let grant = books.lease(100).await;
    let refused = books.quota.consolidate("a", &grant, 0.into(), 100.into(), 0.into()).await;
    assert!(matches!(refusal(refused), Refusal::OutOnLease(_)));
    books.release(&grant, 100).await;
    assert_eq!(books.terms().await, [100, 0, 0, 0]);
}

async fn overage_funds_itself(replica: Replica) {
    let books = open(replica, 1_000, plain()).await;
    assert_eq!(books.report(Source::Overage, 40).await, Fate::Accepted);
    assert_eq!(books.terms().await, [1_000, 40, 0, 0]);
    assert_eq!(books.view().await.account.overage.get(), 40);
}

async fn a_refusal_tells_leased_from_exhausted(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    let left = |remaining: u32| Budget { remaining: remaining.into(), period_end: None };
    books.lease(100).await;
    assert_eq!(
        refusal(books.quota.acquire("a", 1.into(), MINUTE).await),
        Refusal::OutOnLease(left(100))
    );
    assert_eq!(books.sweep_after(61).await, [100]);
    assert_eq!(
        refusal(books.quota.acquire("a", 1.into(), MINUTE).await),
        Refusal::Exhausted(left(0))
    );
}

async fn repeats_get_their_first_result(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    let acquire =
        async |units: u32| books.quota.acquire_once("once", "a", units.into(), MINUTE).await;
    let grant = acquire(40).await.unwrap().value;
    assert_eq!(acquire(40).await, Ok(Done::repeat(grant)));
    let released = books.quota.release("a", &grant, 30.into()).await.unwrap().value;
    books.report(&grant, 10).await;

    assert_eq!(refusal(acquire(40).await), Refusal::Ended(grant));
    assert_eq!(refusal(acquire(41).await), Refusal::Conflict);
    assert_eq!(books.quota.release("a", &grant, 30.into()).await, Ok(Done::repeat(released)));
    assert_eq!(refusal(books.quota.release("a", &grant, 29.into()).await), Refusal::Conflict);
    assert_eq!(books.terms().await, [90, 10, 0, 0]);
}

async fn each_event_is_answered_on_its_own(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    books.admin.create("b", Opening::default()).await.unwrap();
    let grant = books.lease(10).await;
    let event = |id: u128, account: &str, source| Usage::new(id, account, source, 10.into());
    let good = Usage {
        revision: Some([7; 32]),
        occurred_at: Some(start()),
        ..event(1, "a", (&grant).into())
    };
    let bad = [
        (event(1, "a", Source::Overage), Reason::Conflict),
        (event(2, "a\0", Source::Overage), Reason::Malformed),
        (event(3, "c", Source::Overage), Reason::UnknownAccount),
        (event(4, "b", (&grant).into()), Reason::WrongAccount),
        (event(5, "a", Source::Lease { id: grant.id, fence: Fence(2) }), Reason::WrongFence),
        (event(6, "a", Source::Lease { id: 0.into(), fence: Fence(1) }), Reason::UnknownLease),
        (event(7, "a", (&grant).into()), Reason::TooMuch),
        (Usage { units: Amount::MAX, ..event(8, "a", Source::Overage) }, Reason::Overflow),
    ];
    let events: Vec<_> =
        [good.clone()].into_iter().chain(bad.clone().map(|(event, _)| event)).collect();
    for first in [Fate::Accepted, Fate::Duplicate] {
        let fates = books.quota.ingest(events.clone()).await.unwrap().fates;
        assert_eq!(fates[0], first);
        assert_eq!(fates[1..], bad.clone().map(|(_, reason)| Fate::Rejected(reason)));
    }
    assert_eq!(books.quota.lookup(1).await, Ok(Some(good.clone())));
    let mut kept = books.quota.rejections(None, 100).await.unwrap();
    kept.sort_by_key(|rejection| rejection.usage.id);
    assert_eq!(kept.into_iter().map(|kept| (kept.usage, kept.reason)).collect::<Vec<_>>(), bad);
    assert!(matches!(books.quota.ingest(vec![good; 4097]).await, Err(Error::Invalid(_))));

    books.release(&grant, 0).await;
    books.replica.skip(Span::days(35)).await;
    let pruned = books.quota.prune(100).await.unwrap();
    assert_eq!(
        (pruned.leases, pruned.usage, pruned.rejections),
        (vec![grant.id], vec![1.into()], 8)
    );
    assert_eq!(books.terms().await, [90, 10, 0, 0]);
}
