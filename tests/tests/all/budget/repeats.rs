//! Repeats of a reservation that has ended, and ids that are passed as text.

use fencepost_pg::Id;

use super::*;

on_both!([BudgetSpec]:
    reserve_as_refuses_settled_reservation,
    reserve_as_checks_cap_again_after_hold_expires,
    reserve_as_finds_its_expired_hold_behind_backlog,
    settle_accepts_text_of_reservation_id,
    reserve_as_accepts_text_of_reservation_id,
    uuid_shaped_key_is_stored_under_its_hash,
);

async fn reserve_as_refuses_settled_reservation(replica: Replica) {
    let budget = capped(&replica, 100).await;
    budget.reserve_as("released", "p", 100.into()).await.unwrap().release().await.unwrap();
    budget.reserve_as("settled", "p", 100.into()).await.unwrap().settle(100.into()).await.unwrap();
    for (key, cost) in [("released", 0), ("settled", 100)] {
        let error = budget.reserve_as(key, "p", 100.into()).await.unwrap_err();
        assert_eq!(error, Error::Refused(Refusal::Settled { cost: cost.into() }));
    }
    assert_eq!(spent_and_held(&budget).await, (100, 0));
}

async fn reserve_as_checks_cap_again_after_hold_expires(replica: Replica) {
    let budget = capped(&replica, 100).await;
    let reserve = async || budget.reserve_as("r", "p", 100.into()).await;
    drop(reserve().await.unwrap());
    replica.skip(Span::seconds(300)).await;
    let other = hold(&budget, "p", 1).await;
    let denied = Refusal::Denied { scope: Scope::Subject, left: 99.into() };
    assert_eq!(reserve().await.unwrap_err(), Error::Refused(denied));

    other.release().await.unwrap();
    let reservation = reserve().await.unwrap();
    assert_eq!(reservation.expires_at(), Some(start() + Span::seconds(600)));
    assert!(!reservation.is_repeat());
    assert_eq!(spent_and_held(&budget).await, (0, 100));
    reservation.settle(40.into()).await.unwrap();
    assert_eq!(spent_and_held(&budget).await, (40, 0));
}

async fn reserve_as_finds_its_expired_hold_behind_backlog(replica: Replica) {
    let budget = capped(&replica, 1_000).await;
    drop(join_all((0..2 * LAPSES_IN_PASSING).map(|_| hold(&budget, "p", 1))).await);
    replica.skip(Span::seconds(1)).await;
    for expected_held in [228, 100] {
        assert!(!budget.reserve_as("r", "p", 100.into()).await.unwrap().is_repeat());
        assert_eq!(spent_and_held(&budget).await, (0, expected_held));
        replica.skip(Span::seconds(300)).await;
    }
}

/// An id that the client generates, one that is the hash of a key, and one with arbitrary bits.
fn list_ids(replica: &Replica, number: u128) -> [Id; 3] {
    [replica.fresh_id(), Id::from(format!("key {number}").as_str()), Id::from(u128::MAX - number)]
}

async fn settle_accepts_text_of_reservation_id(replica: Replica) {
    let budget = capped(&replica, 1_000).await;
    let mut expected_spent = 0;
    for (number, spell) in (0..).zip([str::to_lowercase, str::to_uppercase]) {
        for id in list_ids(&replica, number) {
            let reservation = budget.reserve_as(id, "p", 100.into()).await.unwrap();
            let text = spell(&reservation.id().to_string());
            assert_eq!(budget.settle(text.as_str(), "p", 7.into()).await, Ok(Done::first(())));
            expected_spent += 7;
            assert_eq!(spent_and_held(&budget).await, (expected_spent, 0), "{text}");
            assert_eq!(reservation.settle(7.into()).await, Ok(Done::repeat(())));
        }
    }
    // A reservation that was admitted unchecked has no row until its first settlement.
    for id in list_ids(&replica, 2) {
        budget.settle(id.to_string().as_str(), "p", 7.into()).await.unwrap();
        assert_eq!(budget.settle(id, "p", 7.into()).await, Ok(Done::repeat(())));
    }
}

async fn reserve_as_accepts_text_of_reservation_id(replica: Replica) {
    let budget = capped(&replica, 100).await;
    for id in list_ids(&replica, 0) {
        drop(budget.reserve_as(id, "p", 100.into()).await.unwrap());
        let repeat = budget.reserve_as(id.to_string().as_str(), "p", 100.into()).await.unwrap();
        assert_eq!((repeat.id(), repeat.is_repeat()), (id, true));
        repeat.release().await.unwrap();
    }
}

async fn uuid_shaped_key_is_stored_under_its_hash(replica: Replica) {
    const KEY: &str = "0b0e7c52-6f0a-4c53-9d3e-5a1f6f1c2d01";
    let budget = capped(&replica, 100).await;
    let reservation = budget.reserve_as(KEY, "p", 100.into()).await.unwrap();
    assert_eq!(reservation.id(), Id::of(&[KEY.as_bytes()]));
    assert_eq!(budget.settle(KEY, "p", 7.into()).await, Ok(Done::first(())));
    assert_eq!(reservation.settle(7.into()).await, Ok(Done::repeat(())));
    assert_eq!(spent_and_held(&budget).await, (7, 0));
}
