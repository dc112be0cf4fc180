//! Holders and leases across an outage, a shutdown or a cancellation.

use fencepost_pg::access::Mode;
use fencepost_pg::quota::{Debit, Holder, Holding, Unfinished};
use fencepost_tests::{Route, on_postgres};
use futures_util::future::join;

use super::*;
use crate::outage::{FaultyLink, MAX_DEADLINE, record_counters, wait_until};

on_both!([QuotaSpec]:
    idle_holder_loses_nothing_in_outage,
    holder_releases_grant_whose_reply_was_lost,
    holder_releases_lease_after_late_consolidation,
    holder_finishes_shutdown_after_outage,
    cancelled_holder_reports_usage_and_releases,
    refund_after_lease_expiry_is_not_lost,
    run_fails_if_debit_is_open_at_shutdown,
    run_fails_if_usage_is_rejected,
    run_fails_if_lease_was_pruned,
    run_fails_if_unconfirmed_grant_was_pruned,
    holder_does_not_resend_usage_after_retention,
    deposit_and_ingest_are_not_retried_after_retention,
    cancelled_acquire_is_released_after_outage,
);

const TRADE_SITE: &str = "quota.trade.lease";
const INGEST_SITE: &str = "quota.ingest.insert";

/// An account of 2,000 units, and a holder with default settings behind a faulty link.
async fn set_up(replica: Replica, policy: Policy) -> (Books, FaultyLink, Holder) {
    let link = FaultyLink::new(&replica).await;
    let holder = link.client.quota().holder("a", Holding::default()).unwrap();
    (open(replica, 2_000, policy).await, link, holder)
}

fn build_short_retention_policy() -> Policy {
    Policy { retention: Span::seconds(60), ..Policy::default() }
}

async fn take_debit(holder: &Holder, units: u32) -> Debit {
    holder.debit_within(units.into(), Duration::from_secs(20)).await.unwrap()
}

async fn wait_for_lease(books: &Books, holder: &Holder) {
    wait_until(&books.replica, || async { holder.available() > Amount::ZERO }).await;
}

/// Lets the only lease expire, and reclaims it.
async fn expire_lease(books: &Books, link: &FaultyLink) {
    link.advance_clocks(95).await;
    assert_eq!(books.sweep_after(0).await.len(), 1);
}

async fn idle_holder_loses_nothing_in_outage(replica: Replica) {
    let (books, link, holder) = set_up(replica, Policy::default()).await;
    let outage = async {
        wait_for_lease(&books, &holder).await;
        link.disconnect();
        expire_lease(&books, &link).await;
        link.reconnect();
    };
    holder.run(outage).await.unwrap();
    assert_eq!(books.terms().await, [2_000, 0, 0, 0]);
}

async fn holder_releases_grant_whose_reply_was_lost(replica: Replica) {
    let (books, link, holder) = set_up(replica, Policy::default()).await;
    link.disconnect_after_commit(TRADE_SITE);
    let outage = async {
        link.wait_for_disconnect().await;
        // Only the database's clock moves, so the holder cannot tell that the lease has ended.
        assert_eq!(books.sweep_after(95).await, [1_000]);
        link.reconnect();
        let source = take_debit(&holder, 1).await.spend().source;
        assert!(matches!(source, Source::Lease { fence: Fence(2), .. }), "{source:?}");
    };
    holder.run(outage).await.unwrap();
    assert_eq!(books.terms().await, [1_999, 1, 0, 0]);
}

async fn holder_releases_lease_after_late_consolidation(replica: Replica) {
    let (books, link, holder) = set_up(replica, Policy::default()).await;
    let outage = async {
        wait_for_lease(&books, &holder).await;
        link.disconnect();
        holder.debit(1_500.into()).unwrap_err();
        wait_until(&books.replica, || async { holder.available() == Amount::ZERO }).await;
        expire_lease(&books, &link).await;
        link.reconnect();
    };
    holder.run(outage).await.unwrap();
    assert_eq!(books.terms().await, [2_000, 0, 0, 0]);
}

async fn holder_finishes_shutdown_after_outage(replica: Replica) {
    let (books, link, holder) = set_up(replica, Policy::default()).await;
    let serve = async {
        let debit = take_debit(&holder, 3).await;
        link.disconnect();
        debit.spend();
    };
    let outage = async {
        link.wait_for_disconnect().await;
        expire_lease(&books, &link).await;
    };
    let unfinished = join(holder.run(serve), outage).await.0.unwrap_err();
    assert_eq!((unfinished.usage.len(), unfinished.leases), (1, 1));
    link.reconnect();
    link.flush_client().await;
    assert_eq!(books.terms().await, [1_997, 3, 0, 0]);
}

async fn cancelled_holder_reports_usage_and_releases(replica: Replica) {
    let (books, link, holder) = set_up(replica, Policy::default()).await;
    for expected_terms in [[1_997, 3, 0, 0], [1_994, 6, 0, 0]] {
        tokio::select! {
            biased;
            result = holder.run(std::future::pending::<()>()) => panic!("run returned {result:?}"),
            debit = take_debit(&holder, 3) => drop(debit.spend()),
        }
        link.flush_client().await;
        assert_eq!(books.terms().await, expected_terms);
    }
}

async fn refund_after_lease_expiry_is_not_lost(replica: Replica) {
    let (books, link, holder) = set_up(replica, Policy::default()).await;
    let serve = async {
        let debit = take_debit(&holder, 300).await;
        link.advance_clocks(58).await;
        wait_for_lease(&books, &holder).await;
        drop(debit);
    };
    holder.run(serve).await.unwrap();
    assert_eq!(books.terms().await, [2_000, 0, 0, 0]);
}

async fn run_fails_if_debit_is_open_at_shutdown(replica: Replica) {
    let (books, link, _) = set_up(replica, Policy::default()).await;
    let settings = Holding { drain: Duration::from_secs(1), ..Holding::default() };
    let holder = link.client.quota().holder("a", settings).unwrap();
    let mut debit = None;
    let result = holder.run(async { debit = Some(take_debit(&holder, 3).await) }).await;
    assert_eq!(result, Err(Unfinished { open_debits: 1, ..Unfinished::default() }));
    debit.unwrap().spend();
    link.flush_client().await;
    assert_eq!(books.terms().await, [1_997, 3, 0, 0]);
}

async fn run_fails_if_usage_is_rejected(replica: Replica) {
    let (books, _link, holder) = set_up(replica, Policy::default()).await;
    let serve = async {
        take_debit(&holder, 3).await.spend_as("request");
        take_debit(&holder, 4).await.spend_as("request");
    };
    assert_eq!(holder.run(serve).await.unwrap_err().forfeited.get(), 4);
    assert_eq!(books.terms().await, [1_993, 3, 4, 0]);
}

async fn run_fails_if_lease_was_pruned(replica: Replica) {
    let (books, link, holder) = set_up(replica, build_short_retention_policy()).await;
    let outage = async {
        wait_for_lease(&books, &holder).await;
        link.disconnect();
        expire_lease(&books, &link).await;
        link.advance_clocks(60).await;
        assert_eq!(books.quota.prune(10).await.unwrap().leases.len(), 1);
        link.reconnect();
    };
    assert_eq!(holder.run(outage).await.unwrap_err().forfeited.get(), 1_000);
    assert_eq!(books.terms().await, [1_000, 0, 1_000, 0]);
}

async fn run_fails_if_unconfirmed_grant_was_pruned(replica: Replica) {
    let (books, link, holder) = set_up(replica, build_short_retention_policy()).await;
    link.disconnect_after_commit(TRADE_SITE);
    let outage = async {
        link.wait_for_disconnect().await;
        expire_lease(&books, &link).await;
        link.advance_clocks(60).await;
        assert_eq!(books.quota.prune(10).await.unwrap().leases.len(), 1);
        link.reconnect();
    };
    assert_eq!(holder.run(outage).await.unwrap_err().forfeited.get(), 1_000);
    assert_eq!(books.terms().await, [1_000, 0, 1_000, 0]);
}

async fn holder_does_not_resend_usage_after_retention(replica: Replica) {
    let link = FaultyLink::new(&replica).await;
    let books = open(replica, 0, build_short_retention_policy()).await;
    let settings = Holding { mode: Mode::Elastic { cap: 10.into() }, ..Holding::default() };
    let holder = link.client.quota().holder("a", settings).unwrap();
    link.disconnect_after_commit(INGEST_SITE);
    let outage = async {
        take_debit(&holder, 3).await.spend();
        link.wait_for_disconnect().await;
        take_debit(&holder, 4).await.spend();
        link.advance_clocks(70).await;
        assert_eq!(books.quota.prune(10).await.unwrap().usage.len(), 1);
        link.reconnect();
    };
    let result = holder.run(outage).await;
    assert_eq!(books.view().await.account.used.get(), 7);
    assert_eq!(result.unwrap_err().forfeited.get(), 3);
}

async fn deposit_and_ingest_are_not_retried_after_retention(replica: Replica) {
    let link = FaultyLink::with_deadline(&replica, MAX_DEADLINE).await;
    let books = open(replica, 0, build_short_retention_policy()).await;
    let run_outage = async || {
        link.wait_for_disconnect().await;
        link.advance_clocks(70).await;
        books.replica.call(fencepost_core::receipt::Forget { limit: 10 }).await.unwrap();
        books.quota.prune(10).await.unwrap();
        link.reconnect();
    };
    let quota = link.client.quota();
    let admin = quota.admin(Actor::operator("ops"));
    link.disconnect_after_commit("receipt.store");
    let (deposited, ()) = join(admin.deposit("payment", "a", 5.into()), run_outage()).await;
    assert!(matches!(deposited, Err(Error::Unknown(_))), "{deposited:?}");

    link.disconnect_after_commit(INGEST_SITE);
    let usage = Usage::new("request", "a", Source::Overage, 3.into());
    let (ingested, ()) = join(quota.ingest([usage]), run_outage()).await;
    assert!(matches!(ingested, Err(Error::Unknown(_))), "{ingested:?}");
    assert_eq!(books.terms().await, [5, 3, 0, 0]);
}

async fn cancelled_acquire_is_released_after_outage(replica: Replica) {
    let (books, link, _) = set_up(replica, Policy::default()).await;
    link.disconnect_after_commit(TRADE_SITE);
    let quota = link.client.quota();
    tokio::select! {
        biased;
        () = link.wait_for_disconnect() => {}
        result = quota.acquire("a", 100.into(), MINUTE) => panic!("acquire returned {result:?}"),
    }
    expire_lease(&books, &link).await;
    link.reconnect();
    link.flush_client().await;
    assert_eq!(books.terms().await, [2_000, 0, 0, 0]);
}

#[test]
fn holder_counts_timeouts_lost_leases_and_forfeited_units() {
    let counters = record_counters(idle_holder_loses_nothing_in_outage);
    assert_eq!(counters["fencepost_quota_loss_total"], 1_000);
    assert_eq!(counters["fencepost_quota_recovered_total"], 1_000);
    assert_eq!(counters["fencepost_worker_incidents_total holder quota lease_lost"], 1);
    let counters = record_counters(holder_does_not_resend_usage_after_retention);
    assert_eq!(counters["fencepost_quota_forfeited_total"], 3);
    assert!(counters["fencepost_worker_incidents_total holder quota timeout"] > 0);
}

/// Blocks the calling task until `condition` holds.
fn block_until<F: Future<Output = bool>>(books: &Books, condition: impl Fn() -> F) {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::block_in_place(|| runtime.block_on(wait_until(&books.replica, condition)));
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_works_while_its_caller_blocks() {
    let books = open(on_postgres(Route::Direct, false).await, 2_000, plain()).await;
    let holder = books.quota.holder("a", Holding::default()).unwrap();
    let serve = async {
        take_debit(&holder, 3).await.spend();
        block_until(&books, || async { books.view().await.account.used.get() == 3 });
    };
    holder.run(serve).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sweeper_and_cache_work_while_their_caller_blocks() {
    let books = open(on_postgres(Route::Direct, false).await, 2_000, plain()).await;
    books.lease(10).await;
    books.replica.skip(Span::seconds(60)).await;
    let serve = async { block_until(&books, || async { books.view().await.leases == 0 }) };
    books.quota.sweeper().run(serve).await.unwrap();

    let cache = fencepost_pg::access::Cache::default();
    let serve = async { block_until(&books, || async { cache.age().is_some() }) };
    cache.run(books.replica.access().subscribe(), serve).await.unwrap();
}
