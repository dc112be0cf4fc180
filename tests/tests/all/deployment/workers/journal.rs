//! The journal's worker.

use fencepost_pg::journal::{
    Backlog, Consumer, Delivery, Event, Journal, Reason, Settings, Worker,
};

use super::*;

/// A journal with one event in each of `key_count` keys, and its consumer.
async fn fill_journal(client: &Client, max_attempts: u32, key_count: u32) -> (Journal, Consumer) {
    let journal = client.journal("usage");
    journal.configure(Settings { max_attempts, ..Settings::default() }).await.unwrap();
    let consumer = journal.register("billing").await.unwrap();
    let keys = (0..key_count).map(|key| key.to_string());
    journal.append_all(keys.map(|key| Event::new(&*key, &*key, Payload::new("")))).await;
    (journal, consumer)
}

fn create_worker(client: &Client) -> Worker {
    let mut worker = client.journal("usage").consumer("billing").worker();
    worker.lease = scale_seconds(30);
    worker.timeout = scale_seconds(10);
    worker.poll = scale_seconds(1);
    worker
}

async fn get_backlog(journal: &Journal) -> Backlog {
    journal.stats().await.unwrap().consumers.remove(0)
}

async fn is_drained(journal: &Journal) -> bool {
    matches!(get_backlog(journal).await, Backlog { pending: 0, in_flight: 0, .. })
}

async fn wait_until_drained(journal: &Journal) {
    eventually("the journal drains", async || is_drained(journal).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn batch_size_adapts_to_a_slow_sink() {
    let database = Database::new().await;
    let client = database.client().await;
    let (journal, _) = fill_journal(&client, 8, 256).await;
    let run_counts = RunCounts::default();
    let sink = async |batch: Vec<Delivery>| {
        for delivery in batch {
            sleep(scale_seconds(1) / 10).await;
            run_counts.increment(&delivery.id);
        }
        Ok(())
    };
    create_worker(&client).run(&sink, wait_until_drained(&journal)).await.unwrap();
    assert_eq!(run_counts.to_vec().len(), 256);
    // A call that times out has taken at most 100 events.
    assert!(run_counts.to_vec().iter().sum::<u32>() <= 256 + 200);
    assert_eq!(get_backlog(&journal).await.quarantined, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_in_flight_when_run_returns() {
    let database = Database::new().await;
    let (journal, _) = fill_journal(&database.client().await, 1, 2_000).await;
    for shutdown_after_ms in 0..20 {
        let main = async |client: Client| {
            let mut worker = client.journal("usage").consumer("billing").worker();
            worker.batch = 4;
            worker.drain = Duration::ZERO;
            let started = Notify::new();
            let sink = async |_| {
                started.notify_one();
                sleep(Duration::from_millis(2)).await;
                Ok(())
            };
            let shutdown = async {
                started.notified().await;
                sleep(Duration::from_millis(shutdown_after_ms)).await;
            };
            worker.run(&sink, shutdown).await.unwrap();
        };
        database.run_process(main).await;
        assert_eq!(get_backlog(&journal).await.in_flight, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_event_that_crashes_its_worker_is_quarantined() {
    let database = Database::new().await;
    let (journal, consumer) = fill_journal(&database.client().await, 3, 40).await;
    while !is_drained(&journal).await {
        let main = async |client: Client| {
            let crashed = Notify::new();
            let sink = async |batch: Vec<Delivery>| {
                if batch.iter().any(|delivery| &*delivery.id == "7") {
                    crashed.notify_one();
                    std::future::pending::<()>().await;
                }
                Ok(())
            };
            let journal = client.journal("usage");
            tokio::select! {
                () = crashed.notified() => {}
                result = create_worker(&client).run(&sink, wait_until_drained(&journal)) => result.unwrap(),
            }
        };
        database.run_process(main).await;
    }
    let quarantined = consumer.quarantined(0, 100).await.unwrap();
    let reasons: Vec<_> = quarantined.iter().map(|event| (&*event.key, event.reason)).collect();
    assert_eq!(reasons, [("7", Reason::Exhausted)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sink_that_blocks_keeps_its_lease() {
    let database = Database::new().await;
    let client = database.client().await;
    let (journal, consumer) = fill_journal(&client, 8, 1).await;
    let mut worker = create_worker(&client);
    worker.lease = Duration::from_secs(2);
    worker.timeout = Duration::from_secs(1);
    let started = Arc::new(Notify::new());
    let signal = started.clone();
    let peer = tokio::spawn(async move {
        signal.notified().await;
        sleep(Duration::from_millis(2_500)).await;
        consumer.claim(1, LEASE).await.unwrap().deliveries
    });
    let sink = async |_| {
        started.notify_one();
        block_for(Duration::from_secs(3));
        Ok(())
    };
    worker.run(&sink, wait_until_drained(&journal)).await.unwrap();
    assert_eq!(peer.await.unwrap(), []);
}
