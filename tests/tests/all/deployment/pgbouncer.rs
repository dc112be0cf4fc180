//! Through real PgBouncer in transaction mode, with fewer server sessions than clients.

use fencepost_core::storage::{Action, Statement};
use fencepost_pg::platform::{Cause, Platform};
use fencepost_pg::postgres::{ConnectError, Postgres};
use fencepost_sim::lockstep::{self, Replayer};
use fencepost_tests::PgBouncer;
use futures_util::StreamExt;

use super::connections::Certificates;
use super::*;

async fn pooler() -> PgBouncer {
    PgBouncer::start(fencepost_tests::postgres_url().await, 3).await
}

#[tokio::test]
async fn replicas_migrate_and_work_and_leave_nothing_in_the_pooled_sessions() {
    let (database, pooler) = (Database::new().await, pooler().await);
    database.execute("DROP SCHEMA $schema CASCADE").await;
    let replicas = join_all((0..4).map(async |_| {
        database.schema.migrate(&mut connect(&pooler.url).await.unwrap()).await.unwrap();
        database.client_at(&pooler.url, Options::default()).await
    }));
    exercise(&replicas.await).await;

    let neighbour = connect(&pooler.url).await.unwrap();
    let leftovers = "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN \
                     ('application_name', 'client_encoding') UNION ALL \
                     SELECT name FROM pg_prepared_statements WHERE name NOT LIKE 'PGBOUNCER%'";
    for _ in 0..3 {
        let rows = neighbour.query_typed(leftovers, &[]).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.get(0)).collect::<Vec<&str>>(), [""; 0]);
    }
}

#[tokio::test]
async fn hints_sent_through_the_pooler_reach_a_listener_that_goes_round_it() {
    let (database, pooler) = (Database::new().await, pooler().await);
    let pooled = Postgres::new(&pooler.url, database.schema.clone()).unwrap();
    let _unheard = pooled.listen().await.unwrap();
    let listeners = r#"SELECT count(*) FROM pg_stat_activity WHERE query = 'LISTEN "$schema"'"#;
    assert_eq!(database.number(listeners).await, 0);

    let pooled = pooled.listening_at(database.scratch.url()).unwrap();
    let mut topics = pooled.listen().await.unwrap();
    let hint = Statement { site: "test", action: Action::Notify { topics: vec!["work".into()] } };
    pooled.connect().await.unwrap().send(vec![hint]).await.unwrap();
    assert_eq!(topics.next().await.as_deref(), Some("work"));
}

#[tokio::test]
async fn a_replay_refuses_the_pooler_before_it_sets_anything() {
    let pooler = pooler().await;
    assert!(matches!(Replayer::open(&pooler.url).await, Err(lockstep::Error::Pooled)));
    let neighbour = connect(&pooler.url).await.unwrap();
    for _ in 0..3 {
        let row = neighbour.query_typed_one("SHOW synchronous_commit", &[]).await.unwrap();
        assert_eq!(row.get::<_, &str>(0), "on");
    }
}

#[tokio::test]
async fn pooler_refusal_is_permanent_and_names_its_cause() {
    let database = Database::new().await;
    let users = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&users, r#""anyone" "secret""#).unwrap();
    for auth_type in ["md5", "scram-sha-256"] {
        let settings = format!("auth_type = {auth_type}\nauth_file = {}", users.path().display());
        let server_url = fencepost_tests::postgres_url().await;
        let pooler = PgBouncer::start_with_settings(server_url, 3, &settings).await;
        let url = with_options(&pooler.url, "password=secret");
        database.client_at(&url, Options::default()).await;
        for (options, expected) in [
            ("password=wrong", "authentication failed"),
            ("user=stranger", "authentication failed"),
            ("dbname=absent", "no such database"),
            ("options=-cwork_mem%3D1MB", "unsupported startup parameter"),
        ] {
            let error = Client::connect(&with_options(&url, options)).await.unwrap_err();
            let ConnectError::Database(failure) = error else { panic!("{options}: {error}") };
            assert_eq!(failure.cause, Cause::Rejected, "{options}: {failure}");
            assert!(failure.message.contains(expected), "{options}: {failure}");
        }
    }
}

#[tokio::test]
async fn database_missing_behind_the_pooler_is_a_permanent_failure() {
    let url = with_options(fencepost_tests::postgres_url().await, "dbname=absent");
    let pooler = PgBouncer::start(&url, 3).await;
    let failure = connect(&pooler.url).await.unwrap_err();
    assert_eq!(failure.cause, Cause::Rejected, "{failure}");
    assert!(failure.message.contains(r#""absent" does not exist"#), "{failure}");
}

#[tokio::test]
async fn full_pooler_is_a_temporary_failure() {
    let server_url = fencepost_tests::postgres_url().await;
    let pooler = PgBouncer::start_with_settings(server_url, 3, "max_client_conn = 2").await;
    let mut clients = Vec::new();
    let failure = loop {
        match connect(&pooler.url).await {
            Ok(client) => clients.push(client),
            Err(failure) => break failure,
        }
    };
    assert_eq!(failure.cause, Cause::Lost, "{failure}");
    assert!(failure.message.contains("max_client_conn"), "{failure}");
}

#[tokio::test]
async fn sslmode_allow_reaches_a_pooler_that_requires_tls() {
    let certificates = Certificates::generate();
    let settings = certificates.expand(
        "client_tls_sslmode = require\n\
         client_tls_cert_file = $signed.crt\nclient_tls_key_file = $signed.key",
    );
    let server_url = fencepost_tests::postgres_url().await;
    let pooler = PgBouncer::start_with_settings(server_url, 3, &settings).await;
    let client = connect(&with_options(&pooler.url, "sslmode=allow")).await.unwrap();
    client.check_connection().await.unwrap();
    let failure = connect(&with_options(&pooler.url, "sslmode=disable")).await.unwrap_err();
    assert_eq!(failure.cause, Cause::Rejected, "{failure}");
}
