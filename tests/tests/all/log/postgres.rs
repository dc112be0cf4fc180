//! What only real Postgres can show: open transactions, the caller's SQL, and a restore.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_core::log::{Open, Publish};
use fencepost_pg::log::{Entry, Lane, ListenError, Position, Publishing, Subscriber};
use fencepost_pg::postgres::{Schema, connect};
use fencepost_pg::{Client, Error, Options, Payload, Transaction};
use fencepost_sim::server::{Scratch, Server};
use futures_util::StreamExt;
use tokio::task::JoinHandle;

use super::{events, take, texts};

/// A schema with a table of the user's, `seen`, beside Fencepost's.
struct Service {
    client: Client,
    admin: tokio_postgres::Client,
    seen: String,
}

impl Service {
    async fn install(url: &str, schema: &str) -> Self {
        Schema::new(schema).unwrap().migrate(&mut connect(url).await.unwrap()).await.unwrap();
        let service = Self::connect(url, schema).await;
        service.execute(&format!("CREATE TABLE {} (position bigint)", service.seen)).await;
        service
    }

    async fn connect(url: &str, schema: &str) -> Self {
        let client = Client::connect_with(url, Schema::new(schema).unwrap(), Options::default());
        let (client, admin) = (client.await.unwrap(), connect(url).await.unwrap());
        Self { client, admin, seen: format!("{schema}.seen") }
    }

    async fn in_scratch() -> (Scratch, Self) {
        let scratch = fencepost_tests::scratch().await;
        let service = Self::install(scratch.url(), scratch.schema()).await;
        (scratch, service)
    }

    async fn execute(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    async fn seen(&self) -> Vec<i64> {
        let rows = self.admin.query(&format!("SELECT * FROM {} ORDER BY 1", self.seen), &[]).await;
        rows.unwrap().iter().map(|row| row.get(0)).collect()
    }

    /// A publisher that is stuck between writing its event and committing.
    async fn stuck_publisher(&self, event: &str) -> Transaction {
        let mut transaction = self.client.begin().await.unwrap();
        let call = Publish {
            id: self.client.fresh_id(),
            events: events([event]).into(),
            is_id_generated: true,
        };
        self.client.call_in(&mut transaction, call).await.unwrap().unwrap();
        transaction
    }

    /// Runs a subscriber that notes each position in `seen`, and then fails or panics now and then.
    fn record(&self, subscriber: Subscriber) -> JoinHandle<Result<(), ListenError>> {
        let insert = format!("INSERT INTO {} VALUES ($1)", self.seen);
        let batches = Arc::new(AtomicU32::new(0));
        let handler = async move |transaction: &mut Publishing<Transaction>, batch: Vec<Entry>| {
            for entry in batch {
                transaction.sql().unwrap().execute(&insert, &[&entry.position.0]).await.unwrap();
            }
            match batches.fetch_add(1, Ordering::Relaxed) {
                1 => Err("the handler failed"),
                3 => panic!("the handler gave up"),
                _ => Ok(()),
            }
        };
        tokio::spawn(subscriber.run(handler, std::future::pending::<()>()))
    }

    async fn await_checkpoint(&self, subscriber: &Subscriber, position: i64) {
        let reached = async {
            while subscriber.checkpoint().await != Ok(Position(position)) {
                self.client.sleep(std::time::Duration::from_millis(10)).await;
            }
        };
        let deadline = self.client.elapsed() + std::time::Duration::from_secs(60);
        self.client.until(deadline, reached).await.expect("the subscriber stalled");
    }
}

#[tokio::test]
async fn a_stuck_publisher_holds_up_only_the_insert_lane() {
    let (_scratch, service) = Service::in_scratch().await;
    let (client, log) = (&service.client, service.client.log());
    let [mut committed, mut inserted] = [Lane::Commit, Lane::Insert].map(|l| log.listen(l, None));
    let stuck = service.stuck_publisher("stuck").await;
    for event in ["a", "b"] {
        log.publish(events([event])).await.unwrap();
        assert_eq!(texts(&take(client, &mut committed, 1).await), [event]);
    }
    // Long enough for the listener to try to close the hole, and to time out on its lock.
    let patience = client.elapsed() + std::time::Duration::from_millis(300);
    assert_eq!(client.until(patience, inserted.next()).await, None);

    stuck.commit().await.unwrap();
    assert_eq!(texts(&take(client, &mut committed, 1).await), ["stuck"]);
    assert_eq!(texts(&take(client, &mut inserted, 3).await), ["stuck", "a", "b"]);
}

#[tokio::test]
async fn an_open_writer_holds_up_no_lane_after_a_rolled_back_publish() {
    let (_scratch, service) = Service::in_scratch().await;
    let log = service.client.log();
    let mut writer = log.begin().await.unwrap();
    writer.publish(Payload::new("late"));
    let insert = format!("INSERT INTO {} VALUES (0)", service.seen);
    writer.sql().unwrap().batch_execute(&insert).await.unwrap();

    service.stuck_publisher("burnt").await.rollback().await;
    log.publish(events(["a"])).await.unwrap();
    let mut listeners = [Lane::Commit, Lane::Insert].map(|lane| log.listen(lane, None));
    for listener in &mut listeners {
        assert_eq!(texts(&take(&service.client, listener, 1).await), ["a"]);
    }
    writer.commit().await.unwrap();
    for listener in &mut listeners {
        assert_eq!(texts(&take(&service.client, listener, 1).await), ["late"]);
    }
}

#[tokio::test]
async fn events_commit_exactly_when_the_callers_rows_do() {
    let (scratch, service) = Service::in_scratch().await;
    let (log, mut own) = (service.client.log(), connect(scratch.url()).await.unwrap());
    for (value, event) in [("1 / 0", "lost"), ("7", "kept")] {
        let mut transaction = log.publishing(own.transaction().await.unwrap());
        transaction.publish(Payload::new(event));
        let insert = format!("INSERT INTO {} VALUES ({value})", service.seen);
        let inserted = transaction.batch_execute(&insert).await;
        assert_eq!(transaction.commit().await.is_ok(), inserted.is_ok());
    }
    let mut listener = log.listen(Lane::Commit, None);
    assert_eq!(texts(&take(&service.client, &mut listener, 1).await), ["kept"]);
    assert_eq!(service.seen().await, [7]);
}

#[tokio::test]
async fn a_publisher_draws_again_when_a_placeholder_has_or_had_its_number() {
    let (scratch, service) = Service::in_scratch().await;
    let log = service.client.log();
    let draw_next = |number: i64| {
        format!("SELECT setval('{}.log_sequence', {number}, false)", scratch.schema())
    };
    service.execute(&draw_next(3)).await;
    log.publish(events(["a"])).await.unwrap();
    assert_eq!(log.close_hole(Position::START).await.unwrap().len(), 2);
    // As if it had drawn these numbers long ago, and were writing only now.
    service.execute(&draw_next(2)).await;
    assert_eq!(log.publish(events(["b", "c"])).await.unwrap().value, [Position(5), Position(6)]);

    log.fold().await.unwrap();
    assert_eq!(log.trim(Position(3)).await, Ok(Position(3)));
    service.execute(&draw_next(1)).await;
    assert_eq!(log.publish(events(["d"])).await.unwrap().value, [Position(7)]);
}

#[tokio::test]
async fn a_jump_is_closed_in_a_few_rows_but_not_over_a_publisher() {
    let (scratch, service) = Service::in_scratch().await;
    let log = service.client.log();
    let jump = |to: i64| format!("SELECT setval('{}.log_sequence', {to})", scratch.schema());
    service.client.call(Open {}).await.unwrap();
    service.execute(&jump(1 << 30)).await;
    let stuck = service.stuck_publisher("midway").await;
    service.execute(&jump(1 << 40)).await;
    log.publish(events(["far"])).await.unwrap();
    let closed = log.close_hole(Position::START).await.unwrap();
    assert!(closed.iter().all(|run| run.first == run.last));

    stuck.commit().await.unwrap();
    let heard = take(&service.client, &mut log.listen(Lane::Insert, None), 2).await;
    assert_eq!(texts(&heard), ["midway", "far"]);
    let count = format!("SELECT count(*) FROM {}.log_events", scratch.schema());
    assert!(service.admin.query_one(&count, &[]).await.unwrap().get::<_, i64>(0) < 400);
    // The last number of the run has its row, and the one before it has none.
    service.execute(&jump((1 << 40) - 3)).await;
    assert_eq!(log.publish(events(["late"])).await.unwrap().value, [Position((1 << 40) + 2)]);
}

#[tokio::test]
async fn a_damaged_event_is_an_error_in_its_position() {
    let (scratch, service) = Service::in_scratch().await;
    let log = service.client.log();
    let mut publisher = service.stuck_publisher("damaged").await;
    let damage = format!("UPDATE {}.log_events SET version = -1", scratch.schema());
    publisher.sql().unwrap().batch_execute(&damage).await.unwrap();
    publisher.commit().await.unwrap();
    log.publish(events(["sound"])).await.unwrap();

    let is_first = |error| matches!(error, ListenError::Unreadable(e) if e.position == Position(1));
    for lane in [Lane::Commit, Lane::Insert] {
        let mut listener = log.listen(lane, None);
        assert!(is_first(listener.next().await.unwrap().unwrap_err()));
        assert_eq!(texts(&take(&service.client, &mut listener, 1).await), ["sound"]);
    }
    assert!(is_first(service.record(log.subscriber("strict")).await.unwrap().unwrap_err()));
}

#[tokio::test]
async fn competing_subscribers_that_fail_apply_each_event_once() {
    let (scratch, service) = Service::in_scratch().await;
    let peer = Service::connect(scratch.url(), scratch.schema()).await;
    let runs = [&service, &peer].map(|replica| {
        let mut subscriber = replica.client.log().subscriber("seen");
        subscriber.batch = 3;
        replica.record(subscriber)
    });
    for _ in 0..20 {
        service.client.log().publish(events(["a", "b"])).await.unwrap();
    }
    let subscriber = service.client.log().subscriber("seen");
    service.await_checkpoint(&subscriber, 40).await;
    assert_eq!(service.seen().await, (1..=40).collect::<Vec<_>>());

    assert_eq!(subscriber.unsubscribe().await, Ok(true));
    for run in runs {
        assert!(matches!(run.await.unwrap(), Err(ListenError::Ended(Error::Refused(_)))));
    }
}

#[tokio::test]
async fn every_lane_and_cursor_continues_in_a_fresh_cluster() {
    let (old, new) = tokio::try_join!(Server::start_local(), Server::start_local()).unwrap();
    let service = Service::install(old.url(), "shop").await;
    let log = service.client.log();
    // The old cluster's transaction ids run far ahead of the new one's.
    service.execute(&"BEGIN; SELECT pg_current_xact_id(); ROLLBACK;".repeat(2000)).await;
    log.publish(events(["a", "b"])).await.unwrap();
    let run = service.record(log.subscriber("seen"));
    service.await_checkpoint(&log.subscriber("seen"), 2).await;
    run.abort();
    service.stuck_publisher("burnt").await.rollback().await;
    let published = log.publish_as("c", events(["c"])).await.unwrap();
    let _open_during_the_dump = service.stuck_publisher("lost").await;

    let folder =
        service.admin.query_one("SELECT setting FROM pg_config WHERE name = 'BINDIR'", &[]);
    let folder: String = folder.await.unwrap().get(0);
    let tool = |name| Command::new(format!("{folder}/{name}"));
    let mut dump = tool("pg_dump").args(["-Fc", old.url()]).stdout(Stdio::piped()).spawn().unwrap();
    let mut restore = tool("pg_restore");
    restore.args(["--exit-on-error", "--dbname", new.url()]).stdin(dump.stdout.take().unwrap());
    assert!(restore.status().unwrap().success() && dump.wait().unwrap().success());

    let service = Service::connect(new.url(), "shop").await;
    let log = service.client.log();
    assert_eq!(log.publish_as("c", events(["c"])).await.unwrap().value, published.value);
    log.publish(events(["d"])).await.unwrap();
    for lane in [Lane::Commit, Lane::Insert] {
        let mut listener = log.listen(lane, Some(Position(1)));
        assert_eq!(texts(&take(&service.client, &mut listener, 3).await), ["b", "c", "d"]);
    }
    let _run = service.record(log.subscriber("seen"));
    service.await_checkpoint(&log.subscriber("seen"), 4).await;
    assert_eq!(service.seen().await, [1, 2, 3, 4]);
}
