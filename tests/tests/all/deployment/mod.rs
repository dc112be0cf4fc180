//! The client in the places where it is deployed.

mod audit;
mod budget;
mod connections;
mod db;
mod durability;
mod failover;
mod field;
mod pgbouncer;
mod pool;
mod quota;
mod roles;
mod settings;
mod transactions;
mod workers;

use std::time::Duration;

use fencepost_pg::postgres::{Schema, connect};
use fencepost_pg::queue::{Depth, Message};
use fencepost_pg::{Client, Options, Payload};
use fencepost_sim::server::Scratch;
use futures_util::future::join_all;

const LEASE: Duration = Duration::from_secs(600);

/// Every protocol's tables in a scratch schema.
struct Database {
    schema: Schema,
    admin: tokio_postgres::Client,
    scratch: Scratch,
}

impl Database {
    async fn new() -> Self {
        let scratch = fencepost_tests::scratch().await;
        let schema = Schema::new(scratch.schema()).unwrap();
        let mut admin = connect(scratch.url()).await.unwrap();
        schema.migrate(&mut admin).await.unwrap();
        Self { schema, admin, scratch }
    }

    async fn client(&self) -> Client {
        self.client_at(self.scratch.url(), Options::default()).await
    }

    async fn client_at(&self, url: &str, options: Options) -> Client {
        Client::connect_with(url, self.schema.clone(), options).await.unwrap()
    }

    /// Fills in `$schema`.
    fn expand(&self, sql: &str) -> String {
        sql.replace("$schema", self.schema.name())
    }

    async fn execute(&self, sql: &str) {
        self.admin.batch_execute(&self.expand(sql)).await.unwrap();
    }

    async fn number(&self, sql: &str) -> i64 {
        self.admin.query_one_scalar(&self.expand(sql), &[]).await.unwrap()
    }
}

/// A default timeout, shortened so that tests are quick.
fn scale_seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds) / 10
}

fn message(key: impl ToString) -> Message {
    Message::new(key.to_string(), Payload::new(key.to_string()))
}

/// Has every replica take messages through each call of the queue at once, and checks that each
/// message was completed once.
async fn exercise(replicas: &[Client]) {
    const EACH: usize = 40;
    let work = replicas.iter().enumerate().map(async |(replica, client)| {
        let (queue, mut completed) = (client.queue("work"), Vec::new());
        let mut transaction = client.begin().await.unwrap();
        queue.enqueue_in(&mut transaction, message(format!("{replica}-0"))).await.unwrap();
        transaction.commit().await.unwrap();
        let keys = (1..EACH).map(|number| format!("{replica}-{number}"));
        for enqueued in join_all(keys.map(|key| queue.enqueue(message(key)))).await {
            assert!(!enqueued.unwrap().repeat);
        }
        while queue.stats().await.unwrap() != Depth::default() {
            for delivery in queue.claim("test", 3, LEASE).await.unwrap().messages {
                assert_eq!(*delivery.payload.bytes, *delivery.key.as_bytes());
                queue.extend(&delivery, LEASE).await.unwrap();
                if delivery.attempt == 1 {
                    queue.retry(&delivery, "once more", Duration::ZERO).await.unwrap();
                } else {
                    queue.complete(&delivery).await.unwrap();
                    completed.push(delivery.key);
                }
            }
        }
        queue.prune(10).await.unwrap();
        completed
    });
    let completed = join_all(work).await.concat();
    let distinct: std::collections::BTreeSet<_> = completed.iter().collect();
    assert_eq!((completed.len(), distinct.len()), (EACH * replicas.len(), EACH * replicas.len()));
}

/// Waits for something that the server does in its own time.
async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect(what);
}

/// The URL with more options, which override those that it has.
fn with_options(url: &str, options: &str) -> String {
    format!("{url}{}{options}", if url.contains('?') { '&' } else { '?' })
}
