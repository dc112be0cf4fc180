//! The budget's contract, on both databases.

mod outages;
mod repeats;

use std::time::Duration;

use fencepost_core::budget::{LAPSES_IN_PASSING, Prune};
use fencepost_models::budget::BudgetSpec;
use fencepost_pg::budget::{Balance, Budget, Refusal, Reservation, Scope};
use fencepost_pg::{Amount, Done, Error, Span};
use fencepost_sim::Replica;
use fencepost_tests::{on_both, start};
use futures_util::future::{join, join_all};

on_both!([BudgetSpec]:
    two_replicas_share_a_subjects_cap,
    a_namespace_cap_binds_its_subjects_together,
    racing_subjects_fill_a_namespace_exactly,
    a_new_namespace_cap_counts_the_past,
    a_settlement_charges_once_and_even_late,
    a_lapse_is_at_the_expiry_and_for_good,
    any_number_of_lapsed_holds_give_way,
    rules_and_namespaces_stay_apart,
    an_identity_is_remembered_for_its_window,
    overflow_and_bad_input_are_refused,
    a_settlement_outlasts_a_restart restarts,
    unchecked_work_is_charged_and_a_cancelled_reserve_released,
);

async fn capped(replica: &Replica, cap: u32) -> Budget {
    let budget = replica.budget("app");
    budget.set_default_cap(cap.into()).await.unwrap();
    budget
}

async fn hold(budget: &Budget, subject: &str, estimate: u32) -> Reservation {
    budget.reserve(subject, estimate.into()).await.unwrap()
}

async fn spend(budget: &Budget, subject: &str, cost: u32) {
    hold(budget, subject, cost).await.settle(cost.into()).await.unwrap();
}

async fn denial(budget: &Budget, subject: &str, estimate: u32) -> (Scope, u64) {
    match budget.reserve(subject, estimate.into()).await {
        Err(Error::Refused(Refusal::Denied { scope, left })) => (scope, left.get()),
        other => panic!("{estimate} was not denied: {other:?}"),
    }
}

async fn spent_and_held(budget: &Budget) -> (u64, u64) {
    let Balance { spent, held, .. } = budget.total().await.unwrap();
    (spent.get(), held.get())
}

async fn two_replicas_share_a_subjects_cap(replica: Replica) {
    let one = capped(&replica, 1_000).await;
    let other = replica.environment.new_client().await.budget("app");
    let first = hold(&one, "p", 700).await;
    assert_eq!(denial(&other, "p", 700).await, (Scope::Subject, 300));
    first.settle(100.into()).await.unwrap();
    spend(&other, "p", 700).await;
    assert_eq!(denial(&one, "p", 300).await, (Scope::Subject, 200));
    let _last = hold(&one, "p", 200).await;
    let (cap, remaining) = (Some(1_000.into()), Some(Amount::ZERO));
    let full = Balance { cap, spent: 800.into(), held: 200.into(), remaining };
    assert_eq!(other.balance("p").await, Ok(full));
}

async fn a_namespace_cap_binds_its_subjects_together(replica: Replica) {
    let budget = capped(&replica, 1_000).await;
    budget.set_namespace_cap(Amount::from(1_200)).await.unwrap();
    let first = hold(&budget, "p", 800).await;
    assert_eq!(denial(&budget, "q", 800).await, (Scope::Namespace, 400));
    assert_eq!(denial(&budget, "p", 800).await, (Scope::Subject, 200));
    first.settle(800.into()).await.unwrap();
    assert_eq!(denial(&budget, "q", 401).await, (Scope::Namespace, 400));
    let _second = hold(&budget, "q", 400).await;
}

async fn racing_subjects_fill_a_namespace_exactly(replica: Replica) {
    let other = replica.environment.new_client().await.budget("app");
    let replicas = [capped(&replica, 1_000).await, other];
    replicas[0].set_namespace_cap(Amount::from(1_000)).await.unwrap();
    let race = async |subject: usize| {
        let reservation = replicas[subject % 2].reserve(&subject.to_string(), 100.into()).await?;
        reservation.settle(100.into()).await
    };
    let results = join_all((0..40).map(race)).await;
    let denied =
        Err(Error::Refused(Refusal::Denied { scope: Scope::Namespace, left: Amount::ZERO }));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 10);
    assert_eq!(results.iter().filter(|result| **result == denied).count(), 30);
}

async fn a_new_namespace_cap_counts_the_past(replica: Replica) {
    let budget = capped(&replica, 1_000).await;
    spend(&budget, "p", 400).await;
    spend(&budget, "q", 400).await;
    for _ in 0..2 {
        budget.set_namespace_cap(Amount::from(1_000)).await.unwrap();
        assert_eq!(denial(&budget, "r", 201).await, (Scope::Namespace, 200));
    }
    let _third = hold(&budget, "r", 200).await;
}

async fn a_settlement_charges_once_and_even_late(replica: Replica) {
    let budget = capped(&replica, 1_000).await;
    let id = hold(&budget, "p", 50).await.id();
    assert_eq!(budget.settle(id, "p", 40.into()).await, Ok(Done::first(())));
    assert_eq!(budget.settle(id, "p", 40.into()).await, Ok(Done::repeat(())));
    assert_eq!(budget.settle(id, "p", 41.into()).await, Err(Error::Refused(Refusal::Conflict)));
    assert_eq!(spent_and_held(&budget).await, (40, 0));

    let late = hold(&budget, "q", 100).await;
    replica.skip(Span::seconds(300)).await;
    hold(&budget, "q", 1_000).await.release().await.unwrap();
    late.settle(900.into()).await.unwrap();
    assert_eq!(budget.balance("q").await.unwrap().spent, 900.into());
    assert_eq!(spent_and_held(&budget).await, (940, 0));
}

async fn a_lapse_is_at_the_expiry_and_for_good(replica: Replica) {
    let budget = capped(&replica, 100).await;
    budget.set_namespace_cap(Amount::from(100)).await.unwrap();
    assert_eq!(hold(&budget, "p", 100).await.expires_at(), Some(start() + Span::seconds(300)));
    replica.skip(Span::millis(299_999)).await;
    assert_eq!(denial(&budget, "q", 1).await, (Scope::Namespace, 0));
    replica.skip(Span::millis(1)).await;
    assert_eq!(spent_and_held(&budget).await, (0, 0));
    let _second = hold(&budget, "q", 60).await;
    replica.skip(Span::seconds(-200)).await;
    assert_eq!(spent_and_held(&budget).await, (0, 60));
}

async fn any_number_of_lapsed_holds_give_way(replica: Replica) {
    let count = 3 * LAPSES_IN_PASSING;
    let budget = capped(&replica, count).await;
    for reads_first in [true, false] {
        drop(join_all((0..count).map(|_| hold(&budget, "p", 1))).await);
        replica.skip(Span::seconds(300)).await;
        if reads_first {
            assert_eq!(spent_and_held(&budget).await, (0, 0));
        }
        hold(&budget, "p", count).await.release().await.unwrap();
    }
}

async fn rules_and_namespaces_stay_apart(replica: Replica) {
    let budget = capped(&replica, 10).await;
    assert_eq!(denial(&replica.budget("unknown"), "p", 1).await, (Scope::Subject, 0));
    budget.set_subject_cap("p", Amount::from(50)).await.unwrap();
    spend(&budget, "p", 30).await;
    assert_eq!(denial(&budget, "q", 11).await, (Scope::Subject, 10));
    budget.set_subject_cap("p", None).await.unwrap();
    assert_eq!(denial(&budget, "p", 0).await, (Scope::Subject, 0));
    assert_eq!(spent_and_held(&replica.budget("unknown")).await, (0, 0));
}

async fn an_identity_is_remembered_for_its_window(replica: Replica) {
    let budget = capped(&replica, 100).await;
    budget.set_window(Duration::from_secs(60)).await.unwrap();
    let reserve = async |estimate: u32| budget.reserve_as("request", "p", estimate.into()).await;
    assert!(!reserve(10).await.unwrap().is_repeat());
    assert_eq!(reserve(11).await.unwrap_err(), Error::Refused(Refusal::Conflict));
    reserve(10).await.unwrap().settle(7.into()).await.unwrap();
    let settled = Error::Refused(Refusal::Settled { cost: 7.into() });
    for (wait_ms, expected) in [(59_999, Err(settled)), (1, Ok(false))] {
        replica.skip(Span::millis(wait_ms)).await;
        replica.call(Prune { limit: 10 }).await.unwrap();
        assert_eq!(reserve(10).await.map(|reservation| reservation.is_repeat()), expected);
    }
    assert_eq!(spent_and_held(&budget).await, (7, 10));
}

async fn overflow_and_bad_input_are_refused(replica: Replica) {
    let budget = replica.budget("app");
    budget.set_default_cap(Amount::MAX).await.unwrap();
    let all = budget.reserve("p", Amount::MAX).await.unwrap();
    let overflow = Error::Refused(Refusal::Overflow);
    assert_eq!(budget.reserve("q", 1.into()).await.unwrap_err(), overflow);
    all.settle(Amount::MAX).await.unwrap();
    assert_eq!(hold(&budget, "q", 1).await.settle(1.into()).await, Err(overflow));
    assert_eq!(spent_and_held(&budget).await, (Amount::MAX.get(), 1));

    let brief = budget.clone().time_to_live(Duration::ZERO).admit_if_unreachable(Duration::ZERO);
    let refusal = brief.reserve("p", 1.into()).await.unwrap_err().to_string();
    assert_eq!(refusal, "the time to live is 0s, but must be from 1s to 1d");
    assert!(matches!(budget.settle("id", "", 1.into()).await, Err(Error::Invalid(_))));
    replica.flush().await;
}

async fn a_settlement_outlasts_a_restart(replica: Replica) {
    let budget = capped(&replica, 100).await;
    let reservation = hold(&budget, "p", 50).await;
    let settle = async {
        replica.wait(1).await;
        drop(reservation.settle(20.into()));
    };
    join(replica.environment.restart_database(), settle).await;
    replica.flush().await;
    assert_eq!(spent_and_held(&budget).await, (20, 0));
}

async fn unchecked_work_is_charged_and_a_cancelled_reserve_released(replica: Replica) {
    let budget = capped(&replica, 100).await;
    // While this transaction holds the namespace, the database answers no reserve.
    let mut blocker = replica.begin().await.unwrap();
    let expire = fencepost_core::budget::Expire { namespace: "app".into(), limit: 1 };
    replica.call_in(&mut blocker, expire).await.unwrap();

    let soon = replica.elapsed() + Duration::from_millis(10);
    assert!(replica.until(soon, budget.reserve("p", 60.into())).await.is_none());
    let hasty = replica.environment.new_client().await;
    let lenient = hasty.budget("app").admit_if_unreachable(Duration::from_millis(10));
    let unchecked = hold(&lenient, "q", 30).await;
    assert!(unchecked.is_unchecked());
    blocker.rollback().await;

    replica.wait(200).await;
    assert_eq!(unchecked.settle(500.into()).await, Ok(Done::first(())));
    for _ in 0..1_000 {
        if spent_and_held(&budget).await == (500, 0) {
            return;
        }
        replica.wait(10).await;
    }
    panic!("a cancelled reserve kept its hold");
}
