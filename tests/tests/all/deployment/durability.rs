//! Commits under `synchronous_commit = off`, and with a synchronous standby that does not reply.

use std::fmt::Debug;

use fencepost_pg::postgres::{Migration, Postgres};
use fencepost_pg::{Conflict, Enclosing, Error};
use fencepost_sim::server::Server;
use fencepost_tests::PgBouncer;

use super::*;

const WAITING_BACKENDS: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

/// A server of the test's own, with the default schema.
struct Primary {
    server: Server,
    /// Its commits never wait for a standby.
    admin: tokio_postgres::Client,
}

impl Primary {
    async fn start() -> Self {
        let server = Server::start().await.unwrap();
        let mut admin = connect(server.url()).await.unwrap();
        admin.batch_execute("SET synchronous_commit = local").await.unwrap();
        Schema::default().migrate(&mut admin).await.unwrap();
        Self { server, admin }
    }

    fn url(&self) -> &str {
        self.server.url()
    }

    /// Changes a server setting by a reload, and returns once it is in effect.
    async fn set_parameter(&self, name: &str, value: &str) {
        self.admin.batch_execute(&format!("ALTER SYSTEM SET {name} = '{value}'")).await.unwrap();
        self.admin.batch_execute("SELECT pg_reload_conf()").await.unwrap();
        let reloaded = format!("FROM pg_settings WHERE name = '{name}' AND reset_val = '{value}'");
        eventually("the reload takes effect", async || self.count_rows(&reloaded).await == 1).await;
        // Backends learn of `synchronous_standby_names` from the checkpointer.
        self.admin.batch_execute("CHECKPOINT").await.unwrap();
    }

    async fn require_absent_standby(&self) {
        self.set_parameter("synchronous_standby_names", "absent").await;
    }

    async fn count_rows(&self, from_clause: &str) -> i64 {
        self.admin.query_one_scalar(&format!("SELECT count(*) {from_clause}"), &[]).await.unwrap()
    }

    /// Runs `operation` while cancelling every wait for a standby, and asserts that there was one.
    async fn run_with_cancelled_waits<T: Debug>(
        &self,
        description: &str,
        operation: impl Future<Output = T>,
    ) -> T {
        let mut has_waited = false;
        let cancel_waits = async {
            loop {
                // Recorded first: the operation may return before the cancelling query does.
                if self.count_rows(WAITING_BACKENDS).await > 0 {
                    has_waited = true;
                    let cancel = format!("SELECT pg_cancel_backend(pid) {WAITING_BACKENDS}");
                    self.admin.batch_execute(&cancel).await.unwrap();
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let output = tokio::select! { output = operation => output, never = cancel_waits => never };
        assert!(has_waited, "{description} returned {output:?} without waiting for the standby");
        output
    }
}

async fn connect_with_deadline(url: &str) -> Client {
    let options = Options { deadline: Duration::from_secs(3), ..Options::default() };
    Client::connect_with(url, Schema::default(), options).await.unwrap()
}

async fn enqueue_and_commit(client: &Client, key: &str) -> Result<(), Error> {
    let mut transaction = client.begin().await?;
    client.queue("mail").enqueue_in(&mut transaction, message(key)).await.unwrap();
    transaction.commit().await
}

#[tokio::test]
async fn commit_survives_crash_with_synchronous_commit_off() {
    let primary = Primary::start().await;
    primary.set_parameter("synchronous_commit", "off").await;
    primary.set_parameter("wal_writer_delay", "10000").await;
    let client = Client::connect(primary.url()).await.unwrap();
    for key in ["1", "2", "3"] {
        enqueue_and_commit(&client, key).await.unwrap();
    }

    primary.server.kill().await.unwrap();
    primary.server.restart().await.unwrap();

    assert_eq!(client.queue("mail").claim("test", 10, LEASE).await.unwrap().messages.len(), 3);
}

/// Only a synchronous commit waits for a standby, so the wait shows the setting that was in effect.
#[tokio::test]
async fn every_commit_is_synchronous_with_synchronous_commit_off() {
    let primary = Primary::start().await;
    let pooler = PgBouncer::start(primary.url(), 2).await;
    let mut live_clients = Vec::new();
    for initial_value in ["on", "local"] {
        primary.set_parameter("synchronous_commit", initial_value).await;
        for url in [primary.url(), &pooler.url] {
            let client = connect_with_deadline(url).await;
            client.queue("mail").enqueue(message("opens a session")).await.unwrap();
            live_clients.push(client);
        }
    }
    primary.set_parameter("synchronous_commit", "off").await;
    primary.require_absent_standby().await;

    let calls = live_clients.iter().enumerate().map(async |(index, client)| {
        (index, client.queue("mail").enqueue(message(index)).await.is_ok())
    });
    let results = primary.run_with_cancelled_waits("enqueue", join_all(calls)).await;
    assert_eq!(results, [(0, false), (1, false), (2, false), (3, false)]);

    for url in [primary.url(), &pooler.url] {
        let client = Client::connect(url).await.unwrap();
        let mut transaction = client.begin().await.unwrap();
        let sql = transaction.sql().unwrap();
        let row = sql.query_typed_one("SHOW synchronous_commit", &[]).await.unwrap();
        assert_eq!(row.get::<_, &str>(0), "on");
        sql.batch_execute("CREATE TABLE orders (); DROP TABLE orders").await.unwrap();
        primary.run_with_cancelled_waits("client.begin()", transaction.commit()).await.unwrap_err();
    }

    let mut connection = connect(primary.url()).await.unwrap();
    let schema = Schema::new("migrated").unwrap();
    primary.run_with_cancelled_waits("migrate", schema.migrate(&mut connection)).await.unwrap();
    let script = Schema::new("scripted").unwrap().sql(None).unwrap();
    primary.run_with_cancelled_waits("db sql", connection.batch_execute(&script)).await.unwrap();
}

/// The second iteration is a repeat, which writes no row.
#[tokio::test]
async fn call_in_external_transaction_makes_its_commit_wait_for_standby() {
    let primary = Primary::start().await;
    primary.set_parameter("synchronous_commit", "off").await;
    primary.require_absent_standby().await;
    let queue = Client::connect(primary.url()).await.unwrap().queue("mail");

    let mut connection = connect(primary.url()).await.unwrap();
    for is_repeat in [false, true] {
        let mut transaction = connection.transaction().await.unwrap();
        let enqueued = queue.enqueue_in(&mut transaction, message("tokio")).await.unwrap();
        assert_eq!(enqueued.repeat, is_repeat);
        primary.run_with_cancelled_waits("tokio-postgres", transaction.commit()).await.unwrap();
    }
    let row = connection.query_typed_one("SHOW synchronous_commit", &[]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), "off");

    #[cfg(feature = "sqlx")]
    for is_repeat in [false, true] {
        use sqlx::Connection;

        let mut connection = sqlx::PgConnection::connect(primary.url()).await.unwrap();
        let mut transaction = connection.begin().await.unwrap();
        let enqueued = queue.enqueue_in(&mut transaction, message("sqlx")).await.unwrap();
        assert_eq!(enqueued.repeat, is_repeat);
        primary.run_with_cancelled_waits("sqlx", transaction.commit()).await.unwrap();
    }
}

#[tokio::test]
async fn cancelled_standby_wait_is_unknown_and_so_is_its_repeat() {
    let primary = Primary::start().await;
    // This would hide the warning that is the only sign of a cancelled wait.
    primary.set_parameter("client_min_messages", "error").await;
    primary.require_absent_standby().await;
    let pooler = PgBouncer::start(primary.url(), 2).await;

    for (key, url) in [("direct", primary.url()), ("pooled", &pooler.url)] {
        // Each client is new, like another replica that knows nothing of the first call.
        for description in ["first call", "repeat"] {
            let client = connect_with_deadline(url).await;
            let queue = client.queue("calls");
            let enqueue = queue.enqueue(message(key));
            let result = primary.run_with_cancelled_waits(description, enqueue).await;
            assert!(matches!(result, Err(Error::Unknown(_))), "{key} {description}: {result:?}");

            let commit = enqueue_and_commit(&client, key);
            let result = primary.run_with_cancelled_waits(description, commit).await;
            let Err(Error::Unknown(Some(failure))) = result else { panic!("{key}: {result:?}") };
            assert!(failure.message.contains("synchronous standby"), "{failure}");
        }
    }
    assert_eq!(primary.count_rows("FROM fencepost.queue_messages").await, 4);

    let platform = Postgres::new(primary.url(), Schema::new("other").unwrap()).unwrap();
    primary.run_with_cancelled_waits("migrate", platform.migrate()).await.unwrap_err();
    assert_eq!(platform.migrate().await, Ok(Migration::Current));
}

/// Returns whether it was a repeat.
async fn publish_and_commit(
    client: &Client,
    transaction: impl Enclosing,
    id: &str,
) -> Result<bool, Error<Conflict>> {
    let mut publishing = client.log().publishing(transaction);
    publishing.identify(id);
    publishing.publish(Payload::new(id));
    Ok(publishing.commit().await?.repeat)
}

#[tokio::test]
async fn cancelled_standby_wait_of_publishing_is_unknown_and_so_is_its_repeat() {
    let primary = Primary::start().await;
    let client = Client::connect(primary.url()).await.unwrap();
    publish_and_commit(&client, client.begin().await.unwrap(), "opens the log").await.unwrap();
    primary.set_parameter("synchronous_commit", "off").await;
    primary.require_absent_standby().await;

    for description in ["first call", "repeat"] {
        let mut connection = connect(primary.url()).await.unwrap();
        let publish_all = async {
            [
                publish_and_commit(&client, client.begin().await.unwrap(), "own").await,
                publish_and_commit(&client, connection.transaction().await.unwrap(), "tokio").await,
                #[cfg(feature = "sqlx")]
                {
                    use sqlx::Connection;

                    let mut connection = sqlx::PgConnection::connect(primary.url()).await.unwrap();
                    publish_and_commit(&client, connection.begin().await.unwrap(), "sqlx").await
                },
            ]
        };
        let results = primary.run_with_cancelled_waits(description, publish_all).await;
        let is_unknown = |result| matches!(result, &Err(Error::Unknown(_)));
        assert!(results.iter().all(is_unknown), "{description}: {results:?}");
    }

    primary.set_parameter("synchronous_standby_names", "").await;
    let repeat = publish_and_commit(&client, client.begin().await.unwrap(), "own").await;
    assert!(repeat.unwrap());
}

#[tokio::test]
async fn repeat_succeeds_only_once_standby_has_the_commit() {
    let primary = Primary::start().await;
    let standby = primary.server.start_standby().await.unwrap();
    let queue = connect_with_deadline(primary.url()).await.queue("mail");
    // The session then runs a single statement without BEGIN and COMMIT.
    queue.enqueue(message(1)).await.unwrap();
    standby.kill().await.unwrap();
    let result = primary.run_with_cancelled_waits("enqueue", queue.enqueue(message(2))).await;
    assert!(matches!(result, Err(Error::Unknown(_))), "{result:?}");

    let client = Client::connect(primary.url()).await.unwrap();
    let repeat = tokio::spawn(async move { client.queue("mail").enqueue(message(2)).await });
    standby.restart().await.unwrap();
    assert!(repeat.await.unwrap().unwrap().repeat);

    primary.server.kill().await.unwrap();
    let promoted = connect(standby.url()).await.unwrap();
    promoted.batch_execute("SELECT pg_promote()").await.unwrap();
    let count = "SELECT count(*) FROM fencepost.queue_messages";
    assert_eq!(promoted.query_one_scalar::<i64, _>(count, &[]).await.unwrap(), 2);
}

#[tokio::test]
async fn reads_and_empty_polls_do_not_wait_for_standby() {
    let primary = Primary::start().await;
    primary.require_absent_standby().await;
    let client = Client::connect(primary.url()).await.unwrap();
    let queue = client.queue("mail");

    client.health(Duration::from_secs(30)).await.unwrap();
    assert_eq!(queue.stats().await.unwrap(), Depth::default());
    assert!(queue.claim("test", 1, LEASE).await.unwrap().messages.is_empty());
}

#[tokio::test]
async fn standby_outage_leaves_no_backends_and_spends_no_further_attempts() {
    let primary = Primary::start().await;
    let pooler = PgBouncer::start(primary.url(), 4).await;
    let options = Options {
        connections: 4,
        stall: Duration::from_millis(500),
        deadline: Duration::from_secs(1),
        ..Options::default()
    };
    for (name, url) in [("direct", primary.url()), ("pooled", &pooler.url)] {
        let client = Client::new(Postgres::new(url, Schema::default()).unwrap(), options.clone());
        let queue = client.unwrap().queue(name);
        for key in 0..10 {
            eventually("enqueue succeeds", async || queue.enqueue(message(key)).await.is_ok())
                .await;
        }

        primary.require_absent_standby().await;
        for key in 10..14 {
            queue.claim("test", 1, LEASE).await.unwrap_err();
            queue.enqueue(message(key)).await.unwrap_err();
        }
        eventually("no backend waits for the standby", async || {
            primary.count_rows(WAITING_BACKENDS).await == 0
        })
        .await;
        let claimed =
            format!("FROM fencepost.queue_messages WHERE queue = '{name}' AND state = 'claimed'");
        let claimed_count = primary.count_rows(&claimed).await;
        assert!(claimed_count <= 1, "{name}: {claimed_count} claims committed during the outage");

        primary.set_parameter("synchronous_standby_names", "").await;
        eventually("writes resume", async || queue.enqueue(message(14)).await.is_ok()).await;
    }
}

#[tokio::test]
async fn dropping_transaction_cancels_its_statement_and_releases_its_locks() {
    let database = Database::new().await;
    let pooler = PgBouncer::start(fencepost_tests::postgres_url().await, 2).await;
    database.execute("CREATE TABLE $schema.orders AS SELECT 1 AS number").await;
    let lock_and_sleep =
        database.expand("UPDATE $schema.orders SET number = 2; SELECT pg_sleep(90)");
    let sleeping = "SELECT count(*) FROM pg_stat_activity \
                    WHERE wait_event = 'PgSleep' AND query LIKE 'UPDATE $schema.%'";
    // With this `stall`, the test times out unless the statement is cancelled before it elapses.
    let options = Options { stall: Duration::from_secs(600), ..Options::default() };

    for url in [database.scratch.url(), &pooler.url] {
        let client = database.client_at(url, options.clone()).await;
        let mut transaction = client.begin().await.unwrap();
        tokio::select! {
            result = transaction.sql().unwrap().batch_execute(&lock_and_sleep) => panic!("{result:?}"),
            () = eventually("it sleeps", async || database.number(sleeping).await == 1) => {}
        }
        drop(transaction);

        let unlocked = "SELECT count(*) FROM (SELECT FROM $schema.orders WHERE number = 1 \
                        FOR UPDATE SKIP LOCKED) unlocked";
        eventually("the row is unlocked", async || database.number(unlocked).await == 1).await;
    }
}
