//! Databases whose encoding or default settings differ from Postgres's.

use fencepost_core::storage::{Action, Mode, Patience, Statement};
use fencepost_pg::Span;
use fencepost_pg::platform::Connection;
use fencepost_pg::postgres::{Migration, Postgres};
use fencepost_sim::server::Server;

use super::*;

async fn create_database(server: &Server, encoding: &str) -> String {
    let create = format!(r#"CREATE DATABASE "{encoding}" ENCODING '{encoding}' LOCALE 'C'"#);
    let admin = connect(server.url()).await.unwrap();
    admin.batch_execute(&format!("{create} TEMPLATE template0")).await.unwrap();
    with_options(server.url(), &format!("dbname={encoding}"))
}

#[tokio::test]
async fn encodings_that_cannot_store_all_of_unicode_are_refused() {
    let server = Server::start().await.unwrap();
    for (encoding, schema) in [("LATIN1", "fencepost"), ("WIN1252", "日本"), ("EUC_JP", "shop")] {
        let url = create_database(&server, encoding).await;
        let schema = Schema::new(schema).unwrap();
        let mut connection = connect(&url).await.unwrap();

        let migrate_error = schema.migrate(&mut connection).await.unwrap_err();
        let connect_error = Client::connect_with(&url, schema, Options::default()).await;
        let script = Schema::default().sql(None).unwrap();
        let script_error = connection.batch_execute(&script).await.unwrap_err();
        for message in [
            migrate_error.to_string(),
            connect_error.unwrap_err().to_string(),
            script_error.as_db_error().unwrap().to_string(),
        ] {
            assert!(message.contains(encoding) && message.contains("UTF8"), "{message}");
        }
    }

    // SQL_ASCII converts nothing, so text is returned as it was stored.
    let url = create_database(&server, "SQL_ASCII").await;
    Schema::default().migrate(&mut connect(&url).await.unwrap()).await.unwrap();
    let queue = Client::connect(&url).await.unwrap().queue("“mail”");
    queue.enqueue(message("日本 🚀")).await.unwrap();
    let delivery = queue.claim("test", 1, LEASE).await.unwrap().messages.remove(0);
    assert_eq!(&*delivery.key, "日本 🚀");
    queue.retry(&delivery, "“refused”", Duration::ZERO).await.unwrap();
}

/// The URL with these `name=value` settings as the session's defaults.
fn with_settings(url: &str, settings: &[&str]) -> String {
    let options: Vec<_> = settings.iter().map(|s| format!("-c{}", s.replace('=', "%3D"))).collect();
    with_options(url, &format!("options={}", options.join("%20")))
}

#[tokio::test]
async fn settings_that_change_syntax_or_output_have_no_effect() {
    let settings = [
        "quote_all_identifiers=on",
        "search_path=",
        "standard_conforming_strings=off",
        "backslash_quote=off",
        "array_nulls=off",
        "transform_null_equals=on",
        "DateStyle=German",
        "IntervalStyle=sql_standard",
        "TimeZone=Asia/Kathmandu",
        "bytea_output=escape",
        "extra_float_digits=-15",
        "default_transaction_isolation=serializable",
        "default_transaction_deferrable=on",
        "row_security=off",
        "client_min_messages=debug1",
    ];
    let database = Database::new().await;
    let url = with_settings(database.scratch.url(), &settings);
    let mut connection = connect(&url).await.unwrap();
    assert_eq!(database.schema.migrate(&mut connection).await, Ok(Migration::Current));

    database.execute("DROP SCHEMA $schema CASCADE").await;
    assert_eq!(database.schema.migrate(&mut connection).await, Ok(Migration::Applied));
    connection.batch_execute(&database.schema.sql(None).unwrap()).await.unwrap();
    exercise(&[database.client_at(&url, Options::default()).await]).await;
}

#[tokio::test]
async fn default_timeouts_do_not_interrupt_migration() {
    let database = Database::new().await;
    database.execute("DELETE FROM $schema.fencepost_versions").await;
    let url = with_settings(database.scratch.url(), &["statement_timeout=2s", "lock_timeout=1s"]);
    database.execute("BEGIN; LOCK $schema.fencepost_versions IN SHARE MODE").await;

    // One waits for the table, and the other for the first one's advisory lock.
    let migrations =
        join_all((0..2).map(async |_| {
            database.schema.migrate(&mut connect(&url).await.unwrap()).await.map(drop)
        }));
    let unlock = database.execute("SELECT pg_sleep(3); COMMIT");
    assert_eq!(tokio::join!(migrations, unlock).0, [Ok(()), Ok(())]);
}

/// Statements lock rows in the order of their parameters only as index scans in nested loops.
#[tokio::test]
async fn library_transactions_enable_index_scans_and_nested_loops() {
    let database = Database::new().await;
    let settings = ["enable_indexscan=off", "enable_nestloop=off"];
    let url = with_settings(database.scratch.url(), &settings);
    let mut session =
        Postgres::new(&url, database.schema.clone()).unwrap().session().await.unwrap();
    let timeouts = Patience { lock: Span::seconds(60), idle: Span::seconds(60) };
    let begin = Statement { site: "test", action: Action::Begin(Mode::Write(timeouts)) };
    session.send(vec![begin]).await.unwrap();

    let show = "SELECT current_setting('enable_indexscan') || current_setting('enable_nestloop')";
    assert_eq!(session.client().query_one_scalar::<String, _>(show, &[]).await.unwrap(), "onon");
}
