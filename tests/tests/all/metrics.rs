//! What a service can see of its client.

use std::time::Duration;

use fencepost_models::queue::QueueSpec;
use fencepost_pg::journal::{Event, SinkError};
use fencepost_pg::log::Publishing;
use fencepost_pg::queue::{Message, Settings};
use fencepost_pg::{Payload, Transaction, When};
use fencepost_sim::{Oracle, Replica};
use fencepost_tests::{on_both, on_simulator, start};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

on_both!([QueueSpec]: the_health_check_reads_the_clock);

async fn the_health_check_reads_the_clock(replica: Replica) {
    assert_eq!(replica.health(Duration::from_secs(30)).await.unwrap().clock, start());
}

async fn kill_a_message(replica: Replica) {
    let queue = replica.queue("jobs");
    queue.configure(Settings { max_attempts: 1, ..Settings::default() }).await.unwrap();
    queue.enqueue(Message::new("m", Payload::new("m"))).await.unwrap();
    let claimed = queue.claim("tester", 1, Duration::from_secs(60)).await.unwrap();
    for _ in 0..2 {
        queue.retry(&claimed.messages[0], "no", When::Now).await.unwrap();
    }
    queue.stats().await.unwrap();
}

#[test]
fn a_dead_letter_is_counted_once_however_often_it_is_reported() {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || {
        on_simulator(&[Oracle::of::<QueueSpec>()], kill_a_message)
    });
    let recorded = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &str, label: &str| {
        let is_it =
            |key: &metrics::Key| key.name() == name && key.labels().any(|l| l.value() == label);
        recorded.iter().find(|(key, ..)| is_it(key.key())).map(|(.., value)| value)
    };
    assert_eq!(value("fencepost_queue_dead_letters_total", "jobs"), Some(&DebugValue::Counter(1)));
    assert_eq!(value("fencepost_queue_messages", "dead"), Some(&DebugValue::Gauge(1.0.into())));
}

/// Makes a handler of each kind of worker hang until its timeout.
async fn time_out_each_worker(replica: Replica) {
    let timeout = Duration::from_millis(100);
    let hang = std::future::pending::<Result<(), SinkError>>;
    let queue = replica.queue("jobs");
    queue.enqueue(Message::new("m", Payload::new("m"))).await.unwrap();
    let mut worker = queue.worker("tester");
    worker.timeout = timeout;
    worker.run(move |_| hang(), replica.wait(300)).await.unwrap();

    let journal = replica.journal("usage");
    journal.append(Event::new("e", "key", Payload::new("e"))).await.unwrap();
    let mut worker = journal.register("billing").await.unwrap().worker();
    worker.timeout = timeout;
    worker.run(|_| hang(), replica.wait(300)).await.unwrap();

    replica.log().publish([Payload::new("e")]).await.unwrap();
    let mut subscriber = replica.log().subscriber("totals");
    subscriber.timeout = timeout;
    let handler = async move |_: &mut Publishing<Transaction>, _| hang().await;
    subscriber.run(handler, replica.wait(300)).await.unwrap();
}

#[test]
fn each_worker_counts_its_timeouts() {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || on_simulator(&[], time_out_each_worker));
    let recorded = recorder.snapshotter().snapshot().into_vec();
    let incidents =
        recorded.iter().filter(|(key, ..)| key.key().name() == "fencepost_worker_incidents_total");
    let incidents: Vec<_> = incidents
        .map(|(key, .., value)| {
            (key.key().labels().map(|label| label.value()).collect::<Vec<_>>(), value)
        })
        .collect();
    let once = &DebugValue::Counter(1);
    assert_eq!(
        incidents,
        [
            (vec!["queue", "jobs", "timeout"], once),
            (vec!["journal", "usage/billing", "timeout"], once),
            (vec!["log_subscriber", "totals", "timeout"], once),
        ]
    );
}
