//! What only Postgres itself can show of the audit trail.

use fencepost_pg::audit::{Entry, Fingerprint, Page};
use fencepost_sim::server::Server;
use tokio_postgres::error::SqlState;

use super::*;

fn entry(id: u128) -> Entry {
    Entry::new(id, "ada", "order/1", Fingerprint::of("refund"), "done")
}

#[tokio::test]
async fn a_service_can_change_neither_a_record_nor_its_table() {
    // Roles belong to a whole server, so this one is the test's own.
    let server = Server::start().await.unwrap();
    let owner = connect(server.url()).await.unwrap();
    owner.batch_execute("CREATE ROLE service LOGIN PASSWORD 'word'").await.unwrap();
    owner.batch_execute(&Schema::default().sql(Some("service")).unwrap()).await.unwrap();
    let url = with_options(server.url(), "user=service&password=word");
    let (audit, service) =
        (Client::connect(&url).await.unwrap().audit(), connect(&url).await.unwrap());
    audit.append(entry(1)).await.unwrap();
    let before = audit.page(Page::default()).await.unwrap();

    for change in [
        "UPDATE @ SET outcome = 'refused'",
        "UPDATE @ SET keep_until = now()",
        "INSERT INTO @ SELECT * FROM @ ON CONFLICT (id) DO UPDATE SET outcome = 'refused'",
        "DELETE FROM @",
        "TRUNCATE @",
        "DROP TABLE @",
        "ALTER TABLE @ DROP COLUMN outcome",
        "ALTER TABLE @ DISABLE TRIGGER USER",
        "DROP TRIGGER refuse_delete ON @",
        "SET session_replication_role = replica",
        "CREATE OR REPLACE FUNCTION fencepost.clock() RETURNS timestamptz RETURN 'infinity'::timestamptz",
    ] {
        let sql = change.replace('@', "fencepost.audit_records");
        let error = service.batch_execute(&sql).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE), "{sql}");
    }
    assert_eq!(audit.prune(10).await, Ok(0));
    assert_eq!(audit.page(Page::default()).await, Ok(before));

    let later = "CREATE OR REPLACE FUNCTION fencepost.clock() RETURNS timestamptz RETURN now() + '2161 hours'";
    owner.batch_execute(later).await.unwrap();
    assert_eq!(audit.prune(10).await, Ok(1));
}

#[tokio::test]
async fn records_name_the_callers_own_transaction() {
    let database = Database::new().await;
    let audit = database.client().await.audit();
    let mut own = connect(database.scratch.url()).await.unwrap();
    for first in [1, 3] {
        let mut transaction = own.transaction().await.unwrap();
        audit.append_in(&mut transaction, entry(first)).await.unwrap();
        audit.append_in(&mut transaction, entry(first + 1)).await.unwrap();
        transaction.commit().await.unwrap();
    }
    let records = audit.page(Page::default()).await.unwrap();
    let is_shared = records.windows(2).map(|pair| pair[0].transaction == pair[1].transaction);
    assert_eq!(is_shared.collect::<Vec<_>>(), [true, false, true]);
}
