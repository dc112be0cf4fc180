//! Kinds of fault that systems like this one have shipped, and that only real Postgres can show.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use fencepost_core::queue::Claim;
use fencepost_pg::Backoff;
use fencepost_pg::postgres::Postgres;
use fencepost_pg::queue::Settings;
use fencepost_sim::history::Recorder;
use futures_util::FutureExt;

use super::*;

const COMPLETED: &str = "SELECT count(*) FROM $schema.queue_messages WHERE state = 'completed'";

#[tokio::test]
async fn a_nul_in_a_handlers_error_is_recorded_and_harms_no_neighbour() {
    let database = Database::new().await;
    let queue = database.client().await.queue("work");
    queue.configure(Settings { max_attempts: 1, ..Settings::default() }).await.unwrap();
    queue.enqueue_all((0..10).map(message).collect()).await;

    let handler = async |delivery: fencepost_pg::queue::Delivery| match &*delivery.key {
        "4" => Err("bad\0byte"),
        _ => Ok(()),
    };
    let done = async || queue.stats().await.unwrap() == Depth { dead: 1, ..Depth::default() };
    queue.worker("test").run(handler, eventually("all is handled", done)).await.unwrap();

    let dead = queue.dead_letters(None, 10).await.unwrap();
    assert_eq!(dead[0].error.as_deref(), Some("bad\u{FFFD}byte"));
    assert_eq!(database.number(COMPLETED).await, 9);
}

/// Drops a future at its await number `awaits`, and tells whether it finished first.
async fn finishes_within(mut awaits: usize, future: impl Future) -> bool {
    let mut future = pin!(future);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if awaits == 0 => Poll::Ready(false),
        Poll::Pending => {
            awaits -= 1;
            Poll::Pending
        }
    })
    .await
}

#[tokio::test]
async fn a_call_dropped_at_any_await_leaves_a_pool_of_one_clean() {
    let database = Database::new().await;
    let one = Options { connections: 1, ..Options::default() };
    let client = database.client_at(database.scratch.url(), one).await;
    for awaits in 0.. {
        let queue = client.queue(format!("queue {awaits}"));
        let finished = finishes_within(awaits, async {
            let mut transaction = client.begin().await.unwrap();
            for key in ["first", "second"] {
                queue.enqueue_in(&mut transaction, message(key)).await.unwrap();
            }
            transaction.commit().await.unwrap();
            queue.claim("test", 1, LEASE).await.unwrap();
        });
        let finished = finished.await;

        // Seen from outside, the next call has committed, and has not committed half of the last.
        queue.enqueue(message("next")).await.unwrap();
        let count =
            format!("SELECT count(*) FROM $schema.queue_messages WHERE queue = 'queue {awaits}'");
        assert!(matches!(database.number(&count).await, 1 | 3), "dropped at await {awaits}");
        if finished {
            return assert!(awaits >= 5, "only {awaits} awaits were tried");
        }
    }
}

#[tokio::test]
async fn a_claim_of_one_reads_one_row_whatever_the_statistics_and_the_history() {
    let database = Database::new().await;
    database.execute("ALTER TABLE $schema.queue_messages SET (autovacuum_enabled = off)").await;
    database.execute("VACUUM ANALYZE $schema.queue_messages").await;
    let one = Options { connections: 1, ..Options::default() };
    let nested_loops_only = "options=-cenable_hashjoin%3Doff%20-cenable_mergejoin%3Doff";
    let url = with_options(database.scratch.url(), nested_loops_only);
    let client = database.client_at(&url, one).await;
    let queue = client.queue("work");
    assert!(queue.claim("test", 1, LEASE).await.unwrap().messages.is_empty());
    queue.enqueue_all((0..4000).map(message).collect()).await;
    for _ in 0..2 {
        queue.complete_all(&queue.claim("test", 1000, LEASE).await.unwrap().messages).await;
    }

    let rows_read = "seq_tup_read + t.idx_tup_fetch";
    let before = counted(&database, rows_read, 4000).await;
    assert_eq!(queue.claim("test", 1, LEASE).await.unwrap().messages.len(), 1);
    // Once to lock it, and once to write it.
    assert_eq!(counted(&database, rows_read, 4001).await - before, 2);
}

/// A count from the statistics of the messages, `t`, and of the index of due ones, `i`, once they
/// include so many updates. A session's counts are published some time after it ends.
async fn counted(database: &Database, what: &str, updates: i64) -> i64 {
    let end = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity \
               WHERE application_name = '$schema' AND pid <> pg_backend_pid()";
    database.execute(end).await;
    let from = "FROM pg_stat_user_tables t JOIN pg_stat_user_indexes i USING (relid) \
                WHERE indexrelid = '$schema.queue_messages_due'::regclass";
    let count = async |what| database.number(&format!("SELECT {what} {from}")).await;
    eventually("the counts come in", async || count("n_tup_upd").await == updates).await;
    count(what).await
}

#[tokio::test]
async fn under_an_old_snapshot_a_claim_need_not_step_over_finished_work() {
    let database = Database::new().await;
    let report = connect(fencepost_tests::postgres_url().await).await.unwrap();
    report.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await.unwrap();
    let client = database.client().await;
    let queue = client.queue("work");
    queue.enqueue_all((0..1000).map(message).collect()).await;
    queue.complete_all(&queue.claim("test", 1000, LEASE).await.unwrap().messages).await;
    // A claim stays a little behind the clock, for what is about to commit.
    tokio::time::sleep(Duration::from_millis(200)).await;
    let reached = queue.claim("test", 1, LEASE).await.unwrap().reached;

    for (from, updates, entries) in [(reached, 2000, 1), (None, 2001, 1002)] {
        queue.enqueue(message(updates)).await.unwrap();
        let before = counted(&database, "idx_tup_read", updates).await;
        let (queue, id, worker) = ("work".into(), client.fresh_id(), "test".into());
        let claim = Claim {
            queue,
            id,
            worker,
            limit: 1,
            lease: LEASE.into(),
            from,
            chosen: vec![],
            stop_at_suspect: false,
            max_bytes: None,
        };
        assert_eq!(client.call(claim).await.unwrap().messages.len(), 1);
        assert_eq!(counted(&database, "idx_tup_read", updates + 1).await - before, entries);
    }
}

#[tokio::test]
async fn backoff_stays_capped_through_a_thousand_attempts() {
    let database = Database::new().await;
    let queue = database.client().await.queue("work");
    queue.configure(Settings { max_attempts: 1000, ..Settings::default() }).await.unwrap();
    queue.enqueue(message("stubborn")).await.unwrap();
    database.execute("UPDATE $schema.queue_messages SET attempts = 998, fence = 998").await;

    let mut worker = queue.worker("test");
    worker.backoff = Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(3600) };
    let failed = eventually("it is retried", async || queue.stats().await.unwrap().scheduled == 1);
    worker.run(async |_| Err("no"), failed).await.unwrap();
    let delay = "SELECT extract(epoch FROM due_at - now())::bigint FROM $schema.queue_messages";
    assert!((1..=3600).contains(&database.number(delay).await));
}

#[test]
fn a_client_is_freed_with_its_runtime_even_if_a_claim_was_waiting() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://nobody@{}/nothing", silent.local_addr().unwrap());
    let observer = Arc::new(Recorder::new(|| Duration::ZERO).source());
    let options = Options { observer: Some(observer.clone()), ..Options::default() };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::new(Postgres::new(&url, Schema::default()).unwrap(), options).unwrap();
        assert!(client.queue("work").claim("test", 1, LEASE).now_or_never().is_none());
    });
    assert_eq!(Arc::strong_count(&observer), 1);
}
