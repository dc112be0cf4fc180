//! Holders and sweepers, as a service runs them.

use fencepost_pg::access::Mode;
use fencepost_pg::quota::{Denied, Holder, Holding, Status};

use super::*;

on_both!([QuotaSpec]:
    a_holder_refills_refunds_and_leaves_no_loss,
    a_holder_consolidates_for_a_large_debit,
    an_elastic_holder_stops_at_its_cap,
    a_holder_denies_when_its_buffer_is_full,
    a_holder_lets_go_of_a_suspended_account,
    a_sweeper_reclaims_and_rolls,
);

fn holder(books: &Books, block: u32, settings: Holding) -> Holder {
    books.quota.holder("a", Holding { block: block.into(), ..settings }).unwrap()
}

async fn spend(holder: &Holder, units: u32) -> Result<Source, Denied> {
    Ok(holder.debit_within(units.into(), Duration::from_secs(20)).await?.spend().source)
}

async fn a_holder_refills_refunds_and_leaves_no_loss(replica: Replica) {
    let books = open(replica, 1_000, Policy::default()).await;
    let holder = holder(&books, 20, Holding::default());
    assert_eq!(holder.debit(1.into()).unwrap_err(), Denied::Unfunded);
    let serve = async {
        for _ in 0..30 {
            spend(&holder, 3).await.unwrap();
            drop(holder.debit_within(2.into(), MINUTE).await.unwrap());
        }
    };
    holder.run(serve).await.unwrap();
    assert_eq!(holder.debit(1.into()).unwrap_err(), Denied::Stopped);
    assert_eq!(books.terms().await, [910, 90, 0, 0]);
}

async fn a_holder_consolidates_for_a_large_debit(replica: Replica) {
    let books = open(replica, 60, Policy::default()).await;
    let holder = holder(&books, 1_000, Holding::default());
    holder.run(async { spend(&holder, 51).await.unwrap() }).await.unwrap();
    assert_eq!(books.terms().await, [9, 51, 0, 0]);
}

async fn an_elastic_holder_stops_at_its_cap(replica: Replica) {
    let books = open(replica, 0, plain()).await;
    let holder =
        holder(&books, 10, Holding { mode: Mode::Elastic { cap: 5.into() }, ..Holding::default() });
    let serve = async {
        drop(holder.debit(5.into()).unwrap());
        assert_eq!(spend(&holder, 4).await, Ok(Source::Overage));
        assert_eq!(spend(&holder, 2).await, Err(Denied::Exhausted { period_end: None }));
        assert_eq!(spend(&holder, 1).await, Ok(Source::Overage));
    };
    holder.run(serve).await.unwrap();
    assert_eq!(books.view().await.account.overage.get(), 5);
}

async fn a_holder_denies_when_its_buffer_is_full(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    let holder = holder(&books, 10, Holding { buffer: 1, ..Holding::default() });
    let serve = async {
        spend(&holder, 1).await.unwrap();
        assert_eq!(holder.debit(1.into()).unwrap_err(), Denied::BufferFull);
        spend(&holder, 1).await.unwrap();
    };
    holder.run(serve).await.unwrap();
    assert_eq!(books.terms().await, [98, 2, 0, 0]);
}

async fn a_holder_lets_go_of_a_suspended_account(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    let holder = holder(&books, 10, Holding::default());
    let serve = async {
        spend(&holder, 1).await.unwrap();
        books.admin.set_status("a", Status::Suspended).await.unwrap();
        assert_eq!(spend(&holder, 50).await, Err(Denied::Inactive(Status::Suspended)));
        assert_eq!(holder.available(), Amount::ZERO);
    };
    holder.run(serve).await.unwrap();
    assert_eq!(books.terms().await, [99, 1, 0, 0]);
}

async fn a_sweeper_reclaims_and_rolls(replica: Replica) {
    let books = open(replica, 100, plain()).await;
    for _ in 0..5 {
        books.lease(2).await;
    }
    books.admin.set_schedule("a", Some(7.into())).await.unwrap();
    books.replica.skip(Span::seconds(60)).await;
    let mut sweeper = books.quota.sweeper();
    (sweeper.limit, sweeper.every) = (2, Duration::from_millis(10));
    let swept = sweeper.run(async {
        while books.terms().await != [97, 0, 10, 0] {
            books.replica.wait(10).await;
        }
    });
    assert_eq!(books.replica.until(books.replica.elapsed() + MINUTE, swept).await, Some(Ok(())));
}
