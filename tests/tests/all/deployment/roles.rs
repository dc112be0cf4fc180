//! A service whose role has only what the printed SQL grants.

use fencepost_pg::platform::Cause;
use fencepost_pg::postgres::{ConnectError, Migration};
use fencepost_sim::server::Server;
use tokio_postgres::error::SqlState;

use super::*;

#[tokio::test]
async fn a_role_without_ddl_rights_does_everything_but_change_the_schema() {
    // Roles belong to a whole server, so this one is the test's own.
    let server = Server::start().await.unwrap();
    let admin = connect(server.url()).await.unwrap();
    admin.batch_execute(r#"CREATE ROLE "shop service" LOGIN PASSWORD 'p@ss/word'"#).await.unwrap();
    let url = with_options(server.url(), "user=shop%20service&password=p%40ss%2Fword");
    let missing = Client::connect(&url).await.unwrap_err().to_string();
    assert_eq!(missing, r#"the schema "fencepost" does not exist: run `fencepost db migrate`"#);

    let schema = Schema::default();
    admin.batch_execute(&schema.sql(Some("shop service")).unwrap()).await.unwrap();
    let mut service = connect(&url).await.unwrap();
    assert_eq!(schema.migrate(&mut service).await, Ok(Migration::Current));
    exercise(&[Client::connect(&url).await.unwrap()]).await;

    let mut forbidden = vec![
        "CREATE TABLE fencepost.mine ()".to_owned(),
        "DELETE FROM fencepost.fencepost_versions".to_owned(),
        "ALTER FUNCTION fencepost.clock RENAME TO mine".to_owned(),
    ];
    for table in schema.tables().iter().map(|table| schema.qualify(table.name)) {
        let changes = ["TRUNCATE _", "DROP TABLE _", "ALTER TABLE _ DISABLE TRIGGER USER"];
        forbidden.extend(changes.map(|change| change.replace('_', &table)));
    }
    for sql in forbidden {
        let error = service.batch_execute(&sql).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE), "{sql}");
    }

    for (wrong, complaint) in [("password=hunter2", "password"), ("dbname=absent", "absent")] {
        let refusal = Client::connect(&with_options(&url, wrong)).await.unwrap_err();
        let ConnectError::Database(failure) = refusal else { panic!("{refusal}") };
        assert_eq!(failure.cause, Cause::Rejected);
        assert!(failure.message.contains(complaint) && !failure.message.contains("hunter2"));
    }
}

#[tokio::test]
async fn a_bad_url_is_explained_without_its_password() {
    for (url, complaint) in [
        ("postgres://me:hunter2/@127.0.0.1/shop", "percent-encoded"),
        ("host=127.0.0.1 password='hunter2", "must read"),
        ("postgres://me:hunter2@/shop", "no host"),
        ("postgres://me:hunter2@127.0.0.1:port/shop", "`port`"),
        ("postgres://me:hunter2@127.0.0.1/shop?colour=red", "`colour`"),
        ("postgres://me:hunter2@127.0.0.1/shop?sslmode=on", "verify-full"),
    ] {
        let message = Client::connect(url).await.unwrap_err().to_string();
        assert!(message.contains(complaint) && !message.contains("hunter2"), "{message}");
    }
}
