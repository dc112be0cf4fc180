//! Releases and repeats that arrive after their lease has ended.

use super::*;

on_both!([QuotaSpec]:
    late_release_turns_loss_into_balance_once,
    release_after_grace_succeeds_before_any_sweep,
    late_release_expires_allowance_of_ended_period,
    acquire_once_refuses_ended_lease,
);

async fn late_release_turns_loss_into_balance_once(replica: Replica) {
    let books = open(replica, 1_000, plain()).await;
    let release =
        async |grant: &Grant, unspent: u32| books.quota.release("a", grant, unspent.into()).await;
    let grant = books.lease(500).await;
    assert_eq!(books.sweep_after(60).await, [500]);
    books.report(&grant, 100).await;

    let mut wrong_fence = grant;
    wrong_fence.lease.fence = Fence(2);
    assert_eq!(refusal(release(&wrong_fence, 1).await), Refusal::WrongFence);
    assert_eq!(refusal(release(&grant, 401).await), Refusal::TooMuch { left: 400.into() });
    let consolidated = books.quota.consolidate("a", &grant, 1.into(), 1.into(), 0.into()).await;
    assert_eq!(refusal(consolidated), Refusal::Settled);

    let released = release(&grant, 370).await.unwrap().value;
    assert_eq!([released.credited.get(), released.loss.get()], [370, 30]);
    assert_eq!(books.terms().await, [870, 100, 30, 0]);
    assert_eq!(books.report(&grant, 20).await, Fate::Accepted);
    assert_eq!(release(&grant, 370).await, Ok(Done::repeat(released)));
    assert_eq!(refusal(release(&grant, 10).await), Refusal::Conflict);
    assert_eq!(books.terms().await, [870, 120, 10, 0]);
}

async fn release_after_grace_succeeds_before_any_sweep(replica: Replica) {
    let books = open(replica, 1_000, plain()).await;
    let grant = books.lease(500).await;
    books.replica.skip(Span::seconds(60)).await;
    let consolidated = books.quota.consolidate("a", &grant, 1.into(), 1.into(), 0.into()).await;
    assert_eq!(refusal(consolidated), Refusal::Lapsed { at: grant.lease.expires_at });
    books.release(&grant, 500).await;
    assert_eq!(books.terms().await, [1_000, 0, 0, 0]);
}

async fn late_release_expires_allowance_of_ended_period(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    books.admin.set_schedule("a", Some(60.into())).await.unwrap();
    let grant = books.lease(160).await;
    assert_eq!(books.sweep_after(60).await, [160]);
    books.replica.skip(Span::days(20)).await;
    books.release(&grant, 150).await;
    assert_eq!(books.terms().await, [160, 0, 10, 50]);
}

async fn acquire_once_refuses_ended_lease(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    let acquire = async |key: &str| books.quota.acquire_once(key, "a", 10.into(), MINUTE).await;
    let assert_ended = async |key: &str| {
        let refusal = refusal(acquire(key).await);
        assert!(matches!(refusal, Refusal::Ended(grant) if grant.id == key.into()), "{refusal}");
    };
    books.release(&acquire("released").await.unwrap().value, 10).await;
    assert_ended("released").await;
    books.consolidate(&acquire("consolidated").await.unwrap().value, [10, 10, 0]).await;
    assert_ended("consolidated").await;

    acquire("expired").await.unwrap();
    books.replica.skip(Span::millis(59_999)).await;
    assert!(acquire("expired").await.unwrap().repeat);
    books.replica.skip(Span::millis(1)).await;
    assert_ended("expired").await;
    books.sweep_after(0).await;
    books.replica.skip(Span::seconds(-30)).await;
    assert_ended("expired").await;
}
