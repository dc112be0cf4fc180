//! The queue's contract, on both databases.

use std::sync::Arc;
use std::time::Duration;

use fencepost_models::queue::QueueSpec;
use fencepost_pg::queue::{Delivery, Depth, Message, Queue, Refusal, Settings, Standing};
use fencepost_pg::{Conflict, Done, Error, Fence, LeaseLost, Payload, Span, When};
use fencepost_sim::{Oracle, Replica};
use fencepost_tests::{on_both, on_simulator, start};
use parking_lot::Mutex;
use tokio::sync::Notify;

on_both!([QueueSpec]:
    only_the_live_lease_counts,
    a_message_dies_at_its_attempt_limit,
    a_message_commits_with_its_transaction,
    history_does_not_hide_due_work,
    a_restart_changes_no_answer restarts,
    a_key_is_remembered_after_pruning_and_its_fences_keep_rising,
    payloads_and_odd_errors_survive,
    dead_letters_are_listed_redriven_and_purged,
    input_out_of_range_is_refused_alone,
    a_held_key_does_not_hold_up_its_batch,
    a_fence_protects_a_system_downstream,
    a_worker_retries_failures_and_panics,
    a_worker_releases_what_outlasts_its_drain,
    dead_letters_outlive_the_retention,
    handler_timeout_is_a_failed_attempt,
    oldest_in_flight_ignores_renewals_and_scheduled_messages,
    large_payloads_shorten_a_claim_but_not_a_listing,
);

const MINUTE: Duration = Duration::from_secs(60);

fn message(key: &str) -> Message {
    Message::new(key, Payload::new(key))
}

async fn queue_with(replica: &Replica, settings: Settings) -> Queue {
    let queue = replica.queue("jobs");
    queue.configure(settings).await.unwrap();
    queue
}

async fn claim(queue: &Queue) -> Option<Delivery> {
    queue.claim("tester", 1, MINUTE).await.unwrap().messages.pop()
}

fn attempts(max_attempts: u32) -> Settings {
    Settings { max_attempts, ..Settings::default() }
}

async fn only_the_live_lease_counts(replica: Replica) {
    let queue = replica.queue("jobs");
    queue.enqueue(message("m")).await.unwrap();
    let first = claim(&queue).await.unwrap();
    assert_eq!(first.attempt, 1);

    replica.skip(Span::seconds(30)).await;
    assert_eq!(claim(&queue).await, None);

    replica.skip(Span::seconds(90)).await;
    let lapsed = LeaseLost::Lapsed { expired_at: start() + Span::seconds(60) };
    assert_eq!(queue.retry(&first, "late", When::Now).await, Err(Error::Refused(lapsed.into())));
    let second = claim(&queue).await.unwrap();
    assert_eq!((second.attempt, second.lease.fence), (2, Fence(2)));

    let stale = LeaseLost::StaleFence { current: Fence(2) };
    assert_eq!(queue.complete(&first).await, Err(Error::Refused(stale.into())));
    assert_eq!(queue.complete(&second).await, Ok(Done::first(Standing::Completed)));
    assert_eq!(queue.complete(&second).await, Ok(Done::repeat(Standing::Completed)));
}

async fn a_message_dies_at_its_attempt_limit(replica: Replica) {
    let queue = queue_with(&replica, attempts(2)).await;
    queue.enqueue(message("m")).await.unwrap();
    let first = claim(&queue).await.unwrap();
    queue.retry(&first, "no", start() + Span::seconds(5)).await.unwrap();

    replica.skip(Span::seconds(4)).await;
    assert_eq!(claim(&queue).await, None);
    replica.skip(Span::seconds(1)).await;
    let second = claim(&queue).await.unwrap();
    assert_eq!(second.attempt, 2);
    assert_eq!(queue.retry(&second, "no", When::Now).await, Ok(Done::first(Standing::Dead)));

    replica.skip(Span::hours(1)).await;
    assert_eq!(claim(&queue).await, None);
}

async fn a_message_commits_with_its_transaction(replica: Replica) {
    let (queue, orders) = (replica.queue("jobs"), replica.queue("orders"));
    for (key, commits) in [("dropped", false), ("kept", true)] {
        let mut transaction = replica.begin().await.unwrap();
        orders.enqueue_in(&mut transaction, message(key)).await.unwrap();
        queue.enqueue_in(&mut transaction, message(key)).await.unwrap();
        assert_eq!(claim(&queue).await, None);
        match commits {
            true => transaction.commit().await.unwrap(),
            false => transaction.rollback().await,
        }
    }
    for queue in [queue, orders] {
        assert_eq!(&*claim(&queue).await.unwrap().key, "kept");
        assert_eq!(claim(&queue).await, None);
    }
}

async fn history_does_not_hide_due_work(replica: Replica) {
    let queue = replica.queue("jobs");
    for thousand in 0..100 {
        let messages = (0..1000).map(|number| message(&format!("{thousand}-{number}")));
        assert!(queue.enqueue_all(messages.collect()).await.iter().all(Result::is_ok));
        let claimed = queue.claim("tester", 1000, MINUTE).await.unwrap().messages;
        assert_eq!(queue.complete_all(&claimed).await.iter().flatten().count(), 1000);
    }
    queue.enqueue(message("the one")).await.unwrap();
    assert_eq!(queue.prune(1024).await.unwrap().removed, []);
    assert_eq!(&*claim(&queue).await.unwrap().key, "the one");
}

async fn a_restart_changes_no_answer(replica: Replica) {
    let queue = replica.queue("jobs");
    assert_eq!(queue.enqueue(message("m")).await, Ok(Done::first(start())));
    replica.environment.restart_database().await;
    assert_eq!(queue.enqueue(message("m")).await, Ok(Done::repeat(start())));
    let delivery = claim(&queue).await.unwrap();
    assert_eq!((delivery.attempt, delivery.lease.fence), (1, Fence(1)));
    replica.environment.restart_database().await;
    assert_eq!(claim(&queue).await, None);
    assert_eq!(queue.complete(&delivery).await, Ok(Done::first(Standing::Completed)));
    replica.environment.restart_database().await;
    assert_eq!(queue.complete(&delivery).await, Ok(Done::repeat(Standing::Completed)));
}

async fn a_key_is_remembered_after_pruning_and_its_fences_keep_rising(replica: Replica) {
    let queue =
        queue_with(&replica, Settings { retention: Span::ZERO, ..Settings::default() }).await;
    queue.enqueue(message("m")).await.unwrap();
    let first_life = claim(&queue).await.unwrap();
    queue.complete(&first_life).await.unwrap();
    assert_eq!(queue.prune(1).await.unwrap().removed, ["m".into()]);
    assert!(queue.enqueue(message("m")).await.unwrap().repeat);
    let other = Message::new("m", Payload::new("other"));
    assert_eq!(queue.enqueue(other.clone()).await, Err(Error::Refused(Conflict)));

    replica.skip(Span::hours(24)).await;
    assert_eq!(queue.prune(1).await.unwrap().forgotten, ["m".into()]);
    assert!(!queue.enqueue(other).await.unwrap().repeat);
    assert!(claim(&queue).await.unwrap().lease.fence > first_life.lease.fence);
    assert!(matches!(queue.complete(&first_life).await, Err(Error::Refused(_))));
}

async fn payloads_and_odd_errors_survive(replica: Replica) {
    let queue = queue_with(&replica, attempts(1)).await;
    let odd = Payload::new("{\"z\":9223372036854775807,\"a\":\"\0\"}").with_version(7);
    let largest = Payload::new(vec![0xFF; Payload::MAX_BYTES]);
    let messages = vec![Message::new("'; --", odd.clone()), Message::new("Ü", largest.clone())];
    assert!(queue.enqueue_all(messages).await.iter().all(Result::is_ok));

    let claimed = queue.claim("tester", 2, MINUTE).await.unwrap().messages;
    assert_eq!([&claimed[0].payload, &claimed[1].payload], [&odd, &largest]);
    let failure = queue.retry(&claimed[0], "\0é".repeat(5000), When::Now);
    let (failed, completed) = tokio::join!(failure, queue.complete(&claimed[1]));
    assert_eq!(
        (failed.unwrap().value, completed.unwrap().value),
        (Standing::Dead, Standing::Completed)
    );
    let error = queue.dead_letters(None, 1).await.unwrap().remove(0).error.unwrap();
    assert!(error.starts_with("\u{FFFD}é") && error.len() <= 4096);
}

async fn dead_letters_are_listed_redriven_and_purged(replica: Replica) {
    let queue = queue_with(&replica, attempts(1)).await;
    queue
        .enqueue_all(vec![message("a"), message("b"), message("later").available(10 * MINUTE)])
        .await;
    let abandoned = queue.claim("tester", 2, MINUTE).await.unwrap().messages;
    replica.skip(Span::seconds(61)).await;
    let waiting =
        Depth { ready: 2, scheduled: 1, oldest_ready: Some(Span::seconds(1)), ..Depth::default() };
    assert_eq!(queue.stats().await, Ok(waiting));
    assert_eq!(queue.claim("tester", 2, MINUTE).await.unwrap().dead.len(), 2);

    let first_page = queue.dead_letters(None, 1).await.unwrap();
    let second_page = queue.dead_letters(first_page.last(), 5).await.unwrap();
    assert_eq!((&*first_page[0].key, &*second_page[0].key, second_page.len()), ("a", "b", 1));
    assert_eq!(queue.purge("later").await, Err(Error::Refused(Refusal::NotDead)));
    queue.purge("b").await.unwrap();
    queue.redrive("a").await.unwrap();
    let redriven = claim(&queue).await.unwrap();
    assert!(redriven.attempt == 1 && redriven.lease.fence > abandoned[0].lease.fence);
    assert_eq!(queue.stats().await, Ok(Depth { in_flight: 1, scheduled: 1, ..Depth::default() }));
}

async fn input_out_of_range_is_refused_alone(replica: Replica) {
    let queue = replica.queue("jobs");
    let too_large = Message::new("large", Payload::new(vec![0; Payload::MAX_BYTES + 1]));
    let messages = vec![message(""), message("good"), message("a\0"), too_large];
    let told = |result: Result<_, Error<_>>| result.map_or_else(|e| e.to_string(), |_| "ok".into());
    assert_eq!(
        queue.enqueue_all(messages).await.into_iter().map(told).collect::<Vec<_>>(),
        [
            "the message's key is 0 bytes long, but must be from 1 to 512 bytes",
            "ok",
            "the message's key is \"a\\0\", but must be free of NUL characters",
            "the payload's size in bytes is 1048577, but must be from 0 to 1048576",
        ]
    );
    let error = queue.claim("tester", 1, Duration::from_millis(999)).await.unwrap_err();
    assert_eq!(error.to_string(), "the lease is 0.999s, but must be from 1s to 1d");
}

async fn a_held_key_does_not_hold_up_its_batch(replica: Replica) {
    let queue = replica.queue("jobs");
    let mut holder = replica.begin().await.unwrap();
    queue.enqueue_in(&mut holder, message("held")).await.unwrap();

    let neighbours = async {
        let (one, other) = tokio::join!(queue.enqueue(message("a")), queue.enqueue(message("z")));
        assert!(one.is_ok() && other.is_ok());
        holder.commit().await.unwrap();
    };
    let (held, ()) = tokio::join!(queue.enqueue(message("held")), neighbours);
    assert!(held.unwrap().repeat);
}

async fn a_fence_protects_a_system_downstream(replica: Replica) {
    // A store that keeps, with each value, the highest fence that has written it.
    let store = Mutex::new((Fence::NONE, ""));
    let write = |delivery: &Delivery, value| {
        let mut stored = store.lock();
        *stored = (*stored).max((delivery.lease.fence, value));
    };
    let queue = replica.queue("jobs");
    queue.enqueue(message("report")).await.unwrap();
    let stalled = claim(&queue).await.unwrap();
    replica.skip(Span::seconds(60)).await;
    write(&claim(&queue).await.unwrap(), "fresh");
    write(&stalled, "stale");
    assert_eq!(store.lock().1, "fresh");
}

async fn a_worker_retries_failures_and_panics(replica: Replica) {
    let queue = replica.queue("jobs");
    queue.enqueue(message("m")).await.unwrap();
    let mut worker = queue.worker("tester");
    worker.backoff.first = Duration::ZERO;
    let succeeded = Arc::new(Notify::new());
    let own = succeeded.clone();
    let handler = move |delivery: Delivery| {
        let succeeded = own.clone();
        async move {
            match delivery.attempt {
                1 => return Err("no"),
                2 => std::panic::resume_unwind(Box::new("no")),
                _ => succeeded.notify_one(),
            }
            Ok(())
        }
    };
    worker.run(handler, succeeded.notified()).await.unwrap();
    assert_eq!(queue.stats().await, Ok(Depth::default()));
}

async fn a_worker_releases_what_outlasts_its_drain(replica: Replica) {
    let queue = replica.queue("jobs");
    queue.enqueue(message("m")).await.unwrap();
    let mut worker = queue.worker("tester");
    (worker.drain, worker.concurrency) = (Duration::from_millis(10), 1);
    let started = Arc::new(Notify::new());
    let own = started.clone();
    let handler = move |_| {
        own.notify_one();
        std::future::pending::<Result<(), String>>()
    };
    worker.run(handler, started.notified()).await.unwrap();
    let again = claim(&queue).await.unwrap();
    assert_eq!((again.attempt, again.lease.fence), (1, Fence(2)));
}

async fn dead_letters_outlive_the_retention(replica: Replica) {
    let queue = queue_with(&replica, attempts(1)).await;
    queue.enqueue(message("dead")).await.unwrap();
    queue.retry(&claim(&queue).await.unwrap(), "failed", When::Now).await.unwrap();
    queue.enqueue(message("completed")).await.unwrap();
    queue.complete(&claim(&queue).await.unwrap()).await.unwrap();
    replica.skip(Span::days(365)).await;
    assert_eq!(queue.prune(10).await.unwrap().removed, ["completed".into()]);
    assert_eq!(queue.dead_letters(None, 10).await.unwrap()[0].payload, Payload::new("dead"));
}

async fn wait_for_depth(replica: &Replica, queue: &Queue, is_expected: fn(Depth) -> bool) {
    while !queue.stats().await.is_ok_and(is_expected) {
        replica.wait(20).await;
    }
}

async fn handler_timeout_is_a_failed_attempt(replica: Replica) {
    let queue = queue_with(&replica, attempts(1)).await;
    queue.enqueue(message("m")).await.unwrap();
    let mut worker = queue.worker("tester");
    assert_eq!(worker.timeout, Duration::from_secs(3600));
    worker.timeout = Duration::from_millis(50);
    let handler = |_| std::future::pending::<Result<(), String>>();
    worker.run(handler, wait_for_depth(&replica, &queue, |depth| depth.dead == 1)).await.unwrap();
    let dead_letters = queue.dead_letters(None, 10).await.unwrap();
    assert_eq!(dead_letters[0].error.as_deref(), Some("the handler timed out after 50ms"));
}

async fn oldest_in_flight_ignores_renewals_and_scheduled_messages(replica: Replica) {
    let queue = replica.queue("jobs");
    // More than a page of them falls due before the lease expires.
    let scheduled = (0..1_100).map(|key| message(&key.to_string()).available(MINUTE));
    queue.enqueue_all(scheduled.chain([message("m")]).collect()).await;
    assert_eq!(queue.oldest_in_flight().await, Ok(None));
    let delivery = claim(&queue).await.unwrap();
    replica.skip(Span::seconds(40)).await;
    queue.extend(&delivery, MINUTE).await.unwrap();
    assert_eq!(queue.oldest_in_flight().await, Ok(Some(Span::seconds(40))));
}

async fn large_payloads_shorten_a_claim_but_not_a_listing(replica: Replica) {
    let queue = queue_with(&replica, attempts(1)).await;
    let payload = Payload::new(vec![0; Payload::MAX_BYTES]);
    for key in 0..6 {
        queue.enqueue(Message::new(key.to_string(), payload.clone())).await.unwrap();
    }
    let (first, second) = tokio::join!(queue.claim("a", 9, MINUTE), queue.claim("b", 9, MINUTE));
    let mut messages = [first, second].map(|claimed| claimed.unwrap().messages);
    messages.sort_by_key(Vec::len);
    assert_eq!(messages[1].len(), 4);
    let rest = queue.claim("c", 9, MINUTE).await.unwrap().messages;
    for delivery in messages.iter().flatten().chain(&rest) {
        queue.retry(delivery, "failed", When::Now).await.unwrap();
    }
    assert_eq!(queue.dead_letters(None, 9).await.unwrap().len(), 6);
}

#[test]
fn long_handler_postpones_a_suspect_but_not_other_work() {
    on_simulator(&[Oracle::of::<QueueSpec>()], run_suspect_beside_long_handler);
}

async fn run_suspect_beside_long_handler(replica: Replica) {
    let queue = replica.queue("jobs");
    queue.enqueue(message("suspect")).await.unwrap();
    queue.claim("crashed", 1, Duration::from_secs(1)).await.unwrap();
    queue.enqueue(message("long")).await.unwrap();
    queue.enqueue(message("short").available(Duration::from_secs(2))).await.unwrap();
    replica.skip(Span::seconds(2)).await;

    let finished = Arc::new(Mutex::new(Vec::new()));
    let handler = {
        let client = replica.client.clone();
        let finished = finished.clone();
        move |delivery: Delivery| {
            let work = client.sleep(MINUTE * u32::from(&*delivery.key == "long"));
            let finished = finished.clone();
            async move {
                work.await;
                finished.lock().push(delivery.key.to_string());
                Ok::<_, String>(())
            }
        }
    };
    let script = async {
        wait_for_depth(&replica, &queue, |depth| depth.scheduled == 1 && depth.in_flight == 0)
            .await;
        replica.skip(Span::seconds(30)).await;
        wait_for_depth(&replica, &queue, |depth| depth == Depth::default()).await;
    };
    queue.worker("tester").run(handler, script).await.unwrap();
    assert_eq!(*finished.lock(), ["short", "long", "suspect"]);
}
