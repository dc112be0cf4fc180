//! The queue's worker.

use fencepost_pg::queue::{Delivery, Queue, Settings};
use fencepost_tests::ThrottlingProxy;

use super::*;

async fn fill_queue(client: &Client, max_attempts: u32, message_count: u32) -> Queue {
    let queue = client.queue("jobs");
    queue.configure(Settings { max_attempts, ..Settings::default() }).await.unwrap();
    queue.enqueue_all((0..message_count).map(message).collect()).await;
    queue
}

async fn wait_until_drained(queue: &Queue) {
    let is_drained = |depth: Depth| depth.ready + depth.scheduled + depth.in_flight == 0;
    eventually("the queue drains", async || queue.stats().await.is_ok_and(is_drained)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_in_flight_when_run_returns() {
    let database = Database::new().await;
    let queue = fill_queue(&database.client().await, 1, 5_000).await;
    for shutdown_after_ms in 0..20 {
        let main = async |client: Client| {
            let started = Arc::new(Notify::new());
            let signal = started.clone();
            let handler = move |_| {
                signal.notify_one();
                async { Ok::<_, String>(()) }
            };
            let shutdown = async {
                started.notified().await;
                sleep(Duration::from_millis(shutdown_after_ms)).await;
            };
            client.queue("jobs").worker("test").run(handler, shutdown).await.unwrap();
        };
        database.run_process(main).await;
        assert_eq!(queue.stats().await.unwrap().in_flight, 0);
    }
    let spent =
        "SELECT count(*) FROM $schema.queue_messages WHERE state = 'pending' AND attempts > 0";
    assert_eq!(database.number(spent).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_message_that_crashes_its_worker_dies() {
    let database = Database::new().await;
    let queue = fill_queue(&database.client().await, 3, 16).await;
    let crash_counts = RunCounts::default();
    while !matches!(
        queue.stats().await.unwrap(),
        Depth { ready: 0, in_flight: 0, scheduled: 0, .. }
    ) {
        let main = async |client: Client| {
            let crashed = Arc::new(Notify::new());
            let (signal, crash_counts) = (crashed.clone(), crash_counts.clone());
            let handler = move |delivery: Delivery| {
                let (signal, crash_counts) = (signal.clone(), crash_counts.clone());
                async move {
                    if &*delivery.key == "7" {
                        crash_counts.increment(&delivery.key);
                        signal.notify_one();
                        std::future::pending::<()>().await;
                    }
                    sleep(Duration::from_millis(50)).await;
                    Ok::<_, String>(())
                }
            };
            let queue = client.queue("jobs");
            let mut worker = queue.worker("test");
            worker.lease = scale_seconds(30);
            worker.poll = scale_seconds(1);
            tokio::select! {
                () = crashed.notified() => {}
                result = worker.run(handler, wait_until_drained(&queue)) => result.unwrap(),
            }
        };
        database.run_process(main).await;
    }
    let dead_letters = queue.dead_letters(None, 100).await.unwrap();
    assert_eq!(dead_letters.iter().map(|letter| &*letter.key).collect::<Vec<_>>(), ["7"]);
    assert!(dead_letters[0].error.as_ref().unwrap().contains("the lease expired"));
    assert_eq!(crash_counts.to_vec(), [3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_that_fill_the_pool_keep_their_leases() {
    let database = Database::new().await;
    let client = database.client().await;
    let queue = fill_queue(&database.client().await, 2, 16).await;
    let mut worker = client.queue("jobs").worker("test");
    worker.lease = scale_seconds(30);
    let run_counts = RunCounts::default();
    let counts = run_counts.clone();
    let handler = move |delivery: Delivery| {
        counts.increment(&delivery.key);
        let client = client.clone();
        async move {
            let transaction = client.begin().await?;
            sleep(scale_seconds(35)).await;
            transaction.commit().await
        }
    };
    worker.run(handler, wait_until_drained(&queue)).await.unwrap();
    assert_eq!(run_counts.to_vec(), [1; 16]);
    assert_eq!(queue.stats().await.unwrap().dead, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn handler_that_blocks_keeps_its_lease() {
    let database = Database::new().await;
    let queue = fill_queue(&database.client().await, 2, 1).await;
    let mut worker = queue.worker("test");
    worker.lease = Duration::from_secs(2);
    let run_counts = RunCounts::default();
    let counts = run_counts.clone();
    let handler = move |delivery: Delivery| {
        counts.increment(&delivery.key);
        async {
            block_for(Duration::from_secs(3));
            Ok::<_, String>(())
        }
    };
    worker.run(handler, wait_until_drained(&queue)).await.unwrap();
    assert_eq!(run_counts.to_vec(), [1]);
    assert_eq!(queue.stats().await.unwrap().dead, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_messages_arrive_over_a_slow_link() {
    let database = Database::new().await;
    let queue = database.client().await.queue("jobs");
    let build_message = |key: u32| Message::new(key.to_string(), Payload::new(vec![7; 512 << 10]));
    queue.enqueue_all((0..16).map(build_message).collect()).await;
    // One claim of all 8 MiB would take longer than the stall time.
    let proxy = ThrottlingProxy::start(database.scratch.url(), 4_000_000).await;
    let options = Options { stall: Duration::from_millis(1_500), ..Options::default() };
    let worker = database.client_at(&proxy.url, options).await.queue("jobs").worker("test");
    let handler = |delivery: Delivery| async move {
        if delivery.attempt == 1 { Ok(()) } else { Err("an attempt was lost") }
    };
    worker.run(handler, wait_until_drained(&queue)).await.unwrap();
    assert_eq!(queue.stats().await.unwrap(), Depth::default());
}
