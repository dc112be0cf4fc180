//! The log after a restore, a failover or a restart of its sequence.

use std::time::Duration;

use fencepost_pg::access::Update;
use fencepost_pg::log::{Lane, ListenError, Position, Refusal};
use fencepost_pg::postgres::{Schema, connect};
use fencepost_pg::{Client, Error, Options, Payload};
use fencepost_sim::server::{Scratch, Server};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::{events, take, texts};

const LANES: [Lane; 2] = [Lane::Commit, Lane::Insert];
const TEST_TIMEOUT: Duration = Duration::from_secs(30);

struct Fixture {
    client: Client,
    admin: tokio_postgres::Client,
    scratch: Scratch,
}

impl Fixture {
    async fn new() -> Self {
        let scratch = fencepost_tests::scratch().await;
        let schema = Schema::new(scratch.schema()).unwrap();
        let mut admin = connect(scratch.url()).await.unwrap();
        schema.migrate(&mut admin).await.unwrap();
        admin.batch_execute(&format!("SET search_path = {}", scratch.schema())).await.unwrap();
        let client = Client::connect_with(scratch.url(), schema, Options::default()).await.unwrap();
        Self { client, admin, scratch }
    }

    async fn execute(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    /// Publishes and folds `event_count` groups of one event.
    async fn publish_events(&self, text: &str, event_count: usize) {
        for _ in 0..event_count {
            self.client.log().publish(events([text])).await.unwrap();
        }
        self.client.log().fold().await.unwrap();
    }

    /// Loses every event after `head`, as a restore or an asynchronous failover does.
    async fn restore_to(&self, head: i64) {
        self.execute(&format!(
            "UPDATE log_head SET position = {head}; DELETE FROM log_events WHERE sequence > {head}; \
             SELECT setval('log_sequence', {head})"
        ))
        .await;
    }
}

fn past_head(head: i64) -> Error<Refusal> {
    Error::Refused(Refusal::PastHead { head: Position(head) })
}

#[tokio::test]
async fn read_after_position_past_head_is_refused() {
    let fixture = Fixture::new().await;
    let log = fixture.client.log();
    for head in [0, 3] {
        fixture.publish_events("a", head as usize).await;
        for lane in LANES {
            assert_eq!(log.page(lane, Some(Position(head + 1)), 10).await, Err(past_head(head)));
            assert_eq!(log.page(lane, Some(Position(head)), 10).await.unwrap().entries, []);
            let items: Vec<_> = log.listen(lane, Some(Position(132))).collect().await;
            assert_eq!(items, [Err(ListenError::Ended(past_head(head)))]);
        }
    }
    assert_eq!(log.trim(Position(3)).await, Ok(Position(3)));
    for lane in LANES {
        assert_eq!(log.page(lane, Some(Position(4)), 10).await, Err(past_head(3)));
        assert_eq!(log.page(lane, Some(Position(3)), 10).await.unwrap().entries, []);
    }
}

#[tokio::test]
async fn running_listener_fails_when_restore_loses_its_position() {
    for lane in LANES {
        let fixture = Fixture::new().await;
        fixture.publish_events("old", 5).await;
        let mut listener = fixture.client.log().listen(lane, None);
        take(&fixture.client, &mut listener, 5).await;
        fixture.restore_to(2).await;
        let item = timeout(TEST_TIMEOUT, listener.next()).await;
        assert_eq!(item, Ok(Some(Err(ListenError::Ended(past_head(2))))));
    }
}

#[tokio::test]
async fn running_listener_fails_when_restored_log_regrows_past_it() {
    for lane in LANES {
        let fixture = Fixture::new().await;
        fixture.publish_events("old", 5).await;
        let mut listener = fixture.client.log().listen(lane, None);
        take(&fixture.client, &mut listener, 5).await;
        fixture.restore_to(2).await;
        fixture.publish_events("new", 6).await;
        let item = listener.next().await.unwrap();
        assert!(matches!(item, Err(ListenError::Ended(Error::Refused(_)))), "{item:?}");
    }
}

#[tokio::test]
async fn idle_listener_fails_when_restore_replaces_its_starting_event() {
    let fixture = Fixture::new().await;
    fixture.publish_events("old", 2).await;
    let mut listener = fixture.client.log().listen(Lane::Commit, Some(Position(2)));
    assert!(timeout(Duration::from_secs(1), listener.next()).await.is_err());
    fixture.restore_to(1).await;
    fixture.publish_events("new", 3).await;
    let diverged = Error::Refused(Refusal::Diverged { position: Position(2) });
    assert_eq!(listener.next().await, Some(Err(ListenError::Ended(diverged))));
}

#[tokio::test]
async fn access_subscription_resynchronises_when_restored_feed_regrows_past_it() {
    let fixture = Fixture::new().await;
    let admin = fixture.client.access().admin("ops");
    admin.remove("lost").await.unwrap();
    let mut subscription = fixture.client.access().subscribe();
    while subscription.next().await.unwrap() != Update::Current {}
    fixture.execute("DELETE FROM access_snapshots; UPDATE access_directory SET position = 0").await;
    for principal in ["skipped", "later"] {
        admin.remove(principal).await.unwrap();
    }
    assert_eq!(subscription.next().await, Ok(Update::Resynchronise));
}

#[tokio::test]
async fn subscriber_fails_when_checkpoint_is_past_head() {
    let fixture = Fixture::new().await;
    fixture.publish_events("old", 5).await;
    let mut subscriber = fixture.client.log().subscriber("totals");
    subscriber.after = Some(Position(5));
    subscriber.subscribe().await.unwrap();
    fixture.restore_to(2).await;
    assert_eq!(subscriber.next_batch().await, Err(ListenError::Ended(past_head(2))));
}

#[tokio::test]
async fn publish_advances_restarted_sequence_past_every_used_number() {
    for (is_trimmed, is_in_transaction) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let fixture = Fixture::new().await;
        let log = fixture.client.log();
        // Nothing occupies the numbers below this one, so no key conflict stops a publisher there.
        fixture.execute("SELECT setval('log_sequence', 199999)").await;
        fixture.publish_events("old", 1).await;
        let mut listener = log.listen(Lane::Insert, Some(Position(200_000)));
        if is_trimmed {
            assert_eq!(log.trim(Position(1)).await, Ok(Position(1)));
        }
        fixture.execute("ALTER SEQUENCE log_sequence RESTART").await;

        let published = if is_in_transaction {
            let mut transaction = log.begin().await.unwrap();
            transaction.publish(Payload::new("new"));
            transaction.commit().await
        } else {
            log.publish(events(["new"])).await
        };
        let sequence = published.unwrap().value[0];
        assert!(sequence > Position(200_000), "the event got insert sequence {sequence}");
        assert_eq!(texts(&take(&fixture.client, &mut listener, 1).await), ["new"]);
    }
}

#[tokio::test]
async fn service_role_recovers_from_restarted_sequence() {
    // Roles belong to a whole server, so this test has its own.
    let server = Server::start().await.unwrap();
    let admin = connect(server.url()).await.unwrap();
    admin.batch_execute("CREATE ROLE service LOGIN PASSWORD 'service'").await.unwrap();
    admin.batch_execute(&Schema::default().sql(Some("service")).unwrap()).await.unwrap();
    let separator = if server.url().contains('?') { '&' } else { '?' };
    let url = format!("{}{separator}user=service&password=service", server.url());
    let log = Client::connect(&url).await.unwrap().log();
    admin.batch_execute("SELECT setval('fencepost.log_sequence', 199999)").await.unwrap();
    log.publish(events(["old"])).await.unwrap();
    admin.batch_execute("ALTER SEQUENCE fencepost.log_sequence RESTART").await.unwrap();
    assert!(log.publish(events(["new"])).await.unwrap().value[0] > Position(200_000));
}

#[tokio::test]
async fn publish_names_sequence_and_repair_when_gap_is_too_large() {
    let fixture = Fixture::new().await;
    let log = fixture.client.log();
    fixture.execute("SELECT setval('log_sequence', 4999999999)").await;
    fixture.publish_events("old", 1).await;
    fixture.execute("ALTER SEQUENCE log_sequence RESTART").await;

    let repair = "SELECT setval('log_sequence', 5000000000)";
    let message = log.publish(events(["new"])).await.unwrap_err().to_string();
    assert!(message.contains(repair), "{message}");
    fixture.execute(repair).await;
    assert_eq!(log.publish(events(["new"])).await.unwrap().value, [Position(5_000_000_001)]);
}

/// The first publisher pauses between its two events and the second before its idempotency record,
/// until the first one's record has been forgotten.
#[tokio::test]
async fn groups_with_reused_identity_are_not_merged() {
    let fixture = Fixture::new().await;
    let log = fixture.client.log();
    fixture
        .execute(
            "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS \
             'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_RELID::bigint); RETURN NEW; END'; \
             CREATE TRIGGER pause BEFORE INSERT ON log_events FOR EACH ROW \
             WHEN (NEW.payload = 'a1') EXECUTE FUNCTION pause(); \
             CREATE TRIGGER pause BEFORE INSERT ON receipts FOR EACH ROW \
             WHEN (NEW.result = '[2]') EXECUTE FUNCTION pause(); \
             SELECT pg_advisory_lock('log_events'::regclass::bigint); \
             SELECT pg_advisory_lock('receipts'::regclass::bigint)",
        )
        .await;
    let fold_blocker = connect(fixture.scratch.url()).await.unwrap();
    let block_folds =
        format!("BEGIN; LOCK {}.log_head IN EXCLUSIVE MODE", fixture.scratch.schema());
    fold_blocker.batch_execute(&block_folds).await.unwrap();

    #[expect(clippy::async_yields_async, reason = "the caller awaits the task later")]
    let start_publisher = async |group: &[&str], expected_waiters: i64| {
        let mut transaction = log.begin().await.unwrap();
        transaction.identify("order 17");
        group.iter().for_each(|text| transaction.publish(Payload::new(text)));
        let publisher = tokio::spawn(transaction.commit());
        let count_waiters = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' \
                             AND application_name = current_setting('application_name') \
                             AND query NOT LIKE '%log_head%'";
        while fixture.admin.query_one(count_waiters, &[]).await.unwrap().get::<_, i64>(0)
            < expected_waiters
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        publisher
    };
    let first = timeout(TEST_TIMEOUT, start_publisher(&["a1", "a2"], 1)).await.unwrap();
    let second = timeout(TEST_TIMEOUT, start_publisher(&["b"], 2)).await.unwrap();
    fixture.execute("SELECT pg_advisory_unlock('log_events'::regclass::bigint)").await;
    first.await.unwrap().unwrap();
    fixture.execute("DELETE FROM receipts").await;
    fixture.execute("SELECT pg_advisory_unlock('receipts'::regclass::bigint)").await;
    // It is a conflict if it saw the record before the delete, and otherwise a new group.
    _ = second.await.unwrap();

    fold_blocker.batch_execute("COMMIT").await.unwrap();
    let entries = take(&fixture.client, &mut log.listen(Lane::Commit, None), 2).await;
    assert_eq!(texts(&entries), ["a1", "a2"]);
}
