//! The fold task and listeners count whatever delays them.

use std::time::Duration;

use fencepost_core::log::tables::{LogHead, only};
use fencepost_core::log::{Open, Publish};
use fencepost_core::storage::Statement;
use fencepost_core::transaction::Query;
use fencepost_pg::Enclosing;
use fencepost_pg::log::Lane;
use fencepost_sim::Replica;
use futures_util::StreamExt;
use metrics_util::debugging::DebuggingRecorder;

use super::events;

/// Longer than the default deadline of a call.
const BLOCKED_TIME: Duration = Duration::from_secs(35);

/// Runs `script` in the simulator, and returns the labels `worker`, `name` and `reason` of the
/// incidents that were counted.
fn collect_incidents<F>(script: fn(Replica) -> F) -> Vec<String>
where
    F: Future<Output = ()> + Send + 'static,
{
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || fencepost_tests::on_simulator(&[], script));
    let keys = recorder.snapshotter().snapshot().into_vec().into_iter().map(|(key, ..)| key);
    keys.filter(|key| key.key().name() == "fencepost_worker_incidents_total")
        .map(|key| Vec::from_iter(key.key().labels().map(|label| label.value())).join(" "))
        .collect()
}

#[test]
fn blocked_fold_counts_timeout() {
    let incidents = collect_incidents(|replica| async move {
        replica.log().fold().await.unwrap();
        let mut blocker = replica.begin().await.unwrap();
        let action = LogHead::KEY.get([only()]).for_update().action().unwrap();
        blocker.send(&replica, vec![Statement { site: "block", action }]).await.unwrap();
        replica.log().publish(events(["a"])).await.unwrap();
        replica.sleep(BLOCKED_TIME).await;
    });
    assert_eq!(incidents, ["log_fold log timeout"]);
}

#[test]
fn listener_behind_open_publisher_counts_no_progress() {
    let incidents = collect_incidents(|replica| async move {
        replica.call(Open {}).await.unwrap();
        let mut publisher = replica.begin().await.unwrap();
        let events_in_transaction = events(["open"]).into();
        let call = Publish {
            id: replica.fresh_id(),
            events: events_in_transaction,
            is_id_generated: true,
        };
        replica.call_in(&mut publisher, call).await.unwrap().unwrap();
        replica.log().publish(events(["a"])).await.unwrap();
        let mut listener = replica.log().listen(Lane::Insert, None);
        assert_eq!(replica.until(replica.elapsed() + BLOCKED_TIME, listener.next()).await, None);
    });
    assert!(incidents.contains(&"log_listener insert no_progress".into()), "{incidents:?}");
}
