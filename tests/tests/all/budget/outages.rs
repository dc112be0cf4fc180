//! Reserves and settlements across an outage.

use fencepost_pg::Options;

use super::*;
use crate::outage::{FaultyLink, MAX_DEADLINE, wait_until};

on_both!([BudgetSpec]:
    lost_reserve_reply_is_resolved_with_live_hold,
    failed_reserve_is_released_after_long_outage,
    cancelled_reserve_is_released_after_long_outage,
    unconfirmed_settlement_is_not_resent_after_window,
    flush_returns_once_settlement_window_ends,
    unconfirmed_settlement_is_resent_within_window,
    unsent_settlement_is_resent_after_window,
);

const WRITE_SITE: &str = "budget.reservations.write";

async fn open_with_short_window(replica: &Replica) -> Budget {
    let budget = capped(replica, 100).await;
    budget.set_window(Duration::from_secs(60)).await.unwrap();
    budget
}

async fn lost_reserve_reply_is_resolved_with_live_hold(replica: Replica) {
    let budget = capped(&replica, 100).await;
    let link = FaultyLink::new(&replica).await;
    let remote = link.client.budget("app").time_to_live(Duration::from_secs(1));
    link.disconnect_after_commit(WRITE_SITE);
    let outage = async {
        link.wait_for_disconnect().await;
        link.advance_clocks(2).await;
        link.reconnect();
    };
    let _reservation = join(hold(&remote, "p", 100), outage).await;
    assert_eq!(spent_and_held(&budget).await, (0, 100));
}

async fn failed_reserve_is_released_after_long_outage(replica: Replica) {
    let budget = capped(&replica, 100).await;
    let link = FaultyLink::new(&replica).await;
    link.disconnect_after_commit(WRITE_SITE);
    let outage = async {
        link.wait_for_disconnect().await;
        link.advance_clocks(120).await;
    };
    let (result, ()) = join(link.client.budget("app").reserve("p", 100.into()), outage).await;
    assert!(matches!(result, Err(Error::Unknown(_))), "{result:?}");
    link.reconnect();
    link.flush_client().await;
    assert_eq!(spent_and_held(&budget).await, (0, 0));
}

async fn cancelled_reserve_is_released_after_long_outage(replica: Replica) {
    let budget = capped(&replica, 100).await;
    let link = FaultyLink::new(&replica).await;
    link.disconnect_after_commit(WRITE_SITE);
    let remote = link.client.budget("app");
    tokio::select! {
        biased;
        () = link.wait_for_disconnect() => {}
        result = remote.reserve("p", 100.into()) => panic!("the reserve returned {result:?}"),
    }
    link.advance_clocks(120).await;
    link.reconnect();
    link.flush_client().await;
    assert_eq!(spent_and_held(&budget).await, (0, 0));
}

async fn unconfirmed_settlement_is_not_resent_after_window(replica: Replica) {
    let budget = open_with_short_window(&replica).await;
    for (deadline, expected_spent) in [(Options::default().deadline, 7), (MAX_DEADLINE, 14)] {
        let link = FaultyLink::with_deadline(&replica, deadline).await;
        link.disconnect_after_commit(WRITE_SITE);
        drop(link.client.budget("app").settle(replica.fresh_id(), "p", 7.into()));
        link.wait_for_disconnect().await;
        link.advance_clocks(70).await;
        assert_eq!(replica.call(Prune { limit: 10 }).await.unwrap().len(), 1);
        link.reconnect();
        link.flush_client().await;
        assert_eq!(spent_and_held(&budget).await, (expected_spent, 0));
        let abandoned = link.client.take_abandoned_settlements();
        assert!(matches!(&*abandoned, [settle] if settle.cost.get() == 7), "{abandoned:?}");
    }
}

async fn flush_returns_once_settlement_window_ends(replica: Replica) {
    open_with_short_window(&replica).await;
    let link = FaultyLink::new(&replica).await;
    let reservation = hold(&link.client.budget("app"), "p", 50).await;
    link.disconnect_after_commit(WRITE_SITE);
    drop(reservation.settle(7.into()));
    link.wait_for_disconnect().await;
    link.advance_clocks(59).await;
    link.flush_client().await;
}

async fn unconfirmed_settlement_is_resent_within_window(replica: Replica) {
    let budget = capped(&replica, 100).await;
    let link = FaultyLink::new(&replica).await;
    link.disconnect_after_commit(WRITE_SITE);
    drop(link.client.budget("app").settle("unconfirmed", "p", 7.into()));
    link.wait_for_disconnect().await;
    link.advance_clocks(23 * 3_600).await;
    link.reconnect();
    link.flush_client().await;
    assert_eq!(spent_and_held(&budget).await, (7, 0));
    assert_eq!(link.client.take_abandoned_settlements(), []);
}

async fn unsent_settlement_is_resent_after_window(replica: Replica) {
    let budget = open_with_short_window(&replica).await;
    for (deadline, expected_spent) in [(Options::default().deadline, 7), (MAX_DEADLINE, 14)] {
        let link = FaultyLink::with_deadline(&replica, deadline).await;
        let reservation = hold(&link.client.budget("app"), "p", 50).await;
        link.disconnect();
        drop(reservation.settle(7.into()));
        for seconds in [0, 70, 3_600] {
            link.advance_clocks(seconds).await;
        }
        link.reconnect();
        wait_until(&replica, || async { spent_and_held(&budget).await == (expected_spent, 0) })
            .await;
    }
}

#[test]
fn settlement_counts_timeouts_and_abandonment() {
    let counters = crate::outage::record_counters(flush_returns_once_settlement_window_ends);
    assert_eq!(counters["fencepost_budget_abandoned_settlements_total"], 1);
    assert_eq!(counters["fencepost_worker_incidents_total settlement budget timeout"], 1);
}
