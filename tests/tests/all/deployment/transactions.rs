//! Enqueuing inside a transaction of the caller's, beside SQL of its own (QUE-1).

use fencepost_pg::{Enclosing, Error};

use super::*;

/// A kind of transaction that commands can join.
trait Callers: Enclosing {
    /// Runs the caller's own SQL, and tells whether it succeeded.
    async fn run(&mut self, sql: &str) -> bool;
}

impl Callers for fencepost_pg::Transaction {
    async fn run(&mut self, sql: &str) -> bool {
        self.sql().unwrap().batch_execute(sql).await.is_ok()
    }
}

impl Callers for tokio_postgres::Transaction<'_> {
    async fn run(&mut self, sql: &str) -> bool {
        self.batch_execute(sql).await.is_ok()
    }
}

#[cfg(feature = "sqlx")]
impl Callers for sqlx::PgTransaction<'_> {
    async fn run(&mut self, sql: &str) -> bool {
        use sqlx::{AssertSqlSafe, Executor};
        self.execute(AssertSqlSafe(sql)).await.is_ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Commit,
    Drop,
    FailThenCommit,
}

const ENDINGS: [Ending; 3] = [Ending::Drop, Ending::FailThenCommit, Ending::Commit];

/// Fails if a setting was changed, or a statement left prepared.
const UNTOUCHED: &str = "SELECT 1 / (NOT EXISTS (SELECT FROM pg_prepared_statements) AND \
    current_setting('enable_seqscan') || current_setting('lock_timeout') = 'on0')::int";

async fn shop() -> (Database, Client) {
    let database = Database::new().await;
    database.execute("CREATE TABLE $schema.orders (number int)").await;
    let client = database.client().await;
    (database, client)
}

async fn order(
    database: &Database,
    client: &Client,
    mut transaction: impl Callers,
    ending: Ending,
) {
    let queue = client.queue("mail");
    assert!(transaction.run(&database.expand("INSERT INTO $schema.orders VALUES (1)")).await);
    assert!(!queue.enqueue_in(&mut transaction, message(1)).await.unwrap().repeat);
    assert!(queue.enqueue_in(&mut transaction, message(1)).await.unwrap().repeat);
    assert!(transaction.run(UNTOUCHED).await);
    match ending {
        Ending::Commit => transaction.commit().await.unwrap(),
        Ending::Drop => drop(transaction),
        Ending::FailThenCommit => {
            assert!(!transaction.run("SELECT 1 / 0").await);
            assert!(matches!(transaction.commit().await, Err(Error::Database(_))));
        }
    }
    for table in ["orders", "queue_messages"] {
        let rows = database.number(&format!("SELECT count(*) FROM $schema.{table}")).await;
        assert_eq!(rows, i64::from(ending == Ending::Commit), "{table} after {ending:?}");
    }
}

async fn is_refused_at_another_level(client: &Client, mut transaction: impl Callers) {
    assert!(transaction.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await);
    let refusal = client.queue("other").enqueue_in(&mut transaction, message(1)).await.unwrap_err();
    assert!(refusal.to_string().contains("only a READ COMMITTED"), "{refusal}");
    transaction.commit().await.unwrap_err();
}

#[tokio::test]
async fn in_the_clients_own_transaction() {
    let (database, client) = shop().await;
    for ending in ENDINGS {
        order(&database, &client, database.client().await.begin().await.unwrap(), ending).await;
    }
}

#[tokio::test]
async fn in_a_transaction_of_tokio_postgres() {
    let (database, client) = shop().await;
    let mut own = connect(database.scratch.url()).await.unwrap();
    for ending in ENDINGS {
        order(&database, &client, own.transaction().await.unwrap(), ending).await;
    }
    is_refused_at_another_level(&client, own.transaction().await.unwrap()).await;
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn in_a_transaction_of_sqlx() {
    use sqlx::Connection;

    let (database, client) = shop().await;
    let mut own = sqlx::PgConnection::connect(database.scratch.url()).await.unwrap();
    for ending in ENDINGS {
        order(&database, &client, own.begin().await.unwrap(), ending).await;
    }
    is_refused_at_another_level(&client, own.begin().await.unwrap()).await;
}
