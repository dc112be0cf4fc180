//! Whom the journal's worker blames.

use fencepost_pg::journal::SinkError;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::*;

on_both!([JournalSpec]:
    halving_finds_the_poison,
    a_sink_that_is_down_costs_no_attempt,
    a_lone_rejected_event_is_quarantined,
    what_outlasts_the_drain_is_relinquished,
    an_unregistered_consumer_stops_its_worker,
    lone_event_that_panics_is_quarantined,
    lone_event_that_fails_between_successes_loses_attempts,
);

const IDS: [&str; 5] = ["a1", "b1", "c1", "d1", "e1"];

/// Runs a worker until the sink has been called, and lets it drain. Gives the ids that it took.
async fn one_round(consumer: &Consumer, sink: fn(&[&str]) -> Result<(), SinkError>) -> Vec<String> {
    let (called, taken) = (Notify::new(), Mutex::new(Vec::new()));
    let mut worker = consumer.worker();
    worker.concurrency = 1;
    let sink = async |batch: Vec<Delivery>| {
        called.notify_one();
        let ids: Vec<&str> = batch.iter().map(|delivery| &*delivery.id).collect();
        sink(&ids).map(|()| taken.lock().extend(ids.iter().map(|id| id.to_string())))
    };
    worker.run(&sink, called.notified()).await.unwrap();
    let mut taken = taken.into_inner();
    taken.sort();
    taken
}

async fn halving_finds_the_poison(replica: Replica) {
    let (_, consumer) = journal(&replica, Settings::default(), &IDS).await;
    let taken = one_round(&consumer, |ids| match ids {
        _ if ids.contains(&"b1") => Err(SinkError::Rejected("never".into())),
        _ if ids.contains(&"d1") => std::panic::resume_unwind(Box::new("as planned")),
        _ => Ok(()),
    });
    assert_eq!(taken.await, ["a1", "c1", "e1"]);
    assert_eq!(consumer.quarantined(0, 9).await.unwrap()[0].detail.as_deref(), Some("never"));
    replica.skip(MINUTE.into()).await;
    assert_eq!(claim(&consumer, 9, ["d1"]).await[0].attempt, 2);
}

async fn a_sink_that_is_down_costs_no_attempt(replica: Replica) {
    let settings = Settings { max_attempts: 1, ..Settings::default() };
    let (_, consumer) = journal(&replica, settings, &IDS).await;
    one_round(&consumer, |_| Err(SinkError::Down("says so".into()))).await;
    claim(&consumer, 9, []).await;
    replica.skip(MINUTE.into()).await;
    one_round(&consumer, |_| Err(SinkError::Failed("does not say so".into()))).await;
    replica.skip(MINUTE.into()).await;
    assert_eq!(one_round(&consumer, |_| Ok(())).await, IDS);
}

async fn a_lone_rejected_event_is_quarantined(replica: Replica) {
    let (_, consumer) = journal(&replica, Settings::default(), &["a1"]).await;
    one_round(&consumer, |_| Err(SinkError::Rejected("never".into()))).await;
    assert_eq!(consumer.quarantined(0, 9).await.unwrap()[0].reason, Reason::Rejected);
}

async fn what_outlasts_the_drain_is_relinquished(replica: Replica) {
    let (_, consumer) = journal(&replica, Settings::default(), &["a1"]).await;
    let (called, mut worker) = (Notify::new(), consumer.worker());
    worker.drain = Duration::from_millis(20);
    let sink = |_| {
        called.notify_one();
        std::future::pending()
    };
    worker.run(sink, called.notified()).await.unwrap();
    replica.skip(MINUTE.into()).await;
    assert_eq!(claim(&consumer, 9, ["a1"]).await[0].attempt, 1);
}

async fn an_unregistered_consumer_stops_its_worker(replica: Replica) {
    let worker = replica.journal("usage").consumer("typo").worker();
    let result = worker.run(|_| async { Ok(()) }, std::future::pending::<()>()).await;
    assert_eq!(result, refused(Refusal::UnknownConsumer));
}

async fn lone_event_that_panics_is_quarantined(replica: Replica) {
    let (_, consumer) = journal(&replica, Settings::default(), &["a1", "a2"]).await;
    for _ in 0..Settings::default().max_attempts {
        one_round(&consumer, |_| std::panic::resume_unwind(Box::new("as planned"))).await;
        replica.skip(MINUTE.into()).await;
    }
    claim(&consumer, 9, ["a2"]).await;
    assert_eq!(consumer.quarantined(0, 9).await.unwrap()[0].reason, Reason::Exhausted);
}

async fn lone_event_that_fails_between_successes_loses_attempts(replica: Replica) {
    let (journal, consumer) = journal(&replica, Settings::default(), &["a1"]).await;
    let called = Notify::new();
    let sink = async |batch: Vec<Delivery>| {
        called.notify_one();
        if &*batch[0].id == "a1" { Err(SinkError::Failed("failed".into())) } else { Ok(()) }
    };
    let script = async {
        called.notified().await;
        journal.append(event("b1")).await.unwrap();
        called.notified().await;
        while journal.stats().await.unwrap().consumers[0].in_flight > 0 {
            replica.wait(10).await;
        }
        replica.skip(MINUTE.into()).await;
        called.notified().await;
    };
    consumer.worker().run(&sink, script).await.unwrap();
    replica.skip(MINUTE.into()).await;
    assert_eq!(claim(&consumer, 9, ["a1"]).await[0].attempt, 2);
}
