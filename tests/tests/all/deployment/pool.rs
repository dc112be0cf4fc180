//! The pool under callers' transactions, bursts and restarts.

use std::collections::BTreeSet;

use fencepost_pg::Error;
use fencepost_sim::server::Server;
use fencepost_tests::ThrottlingProxy;

use super::*;

async fn get_backend_pid(transaction: &mut fencepost_pg::Transaction) -> i32 {
    transaction.sql().unwrap().query_one_scalar("SELECT pg_backend_pid()", &[]).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn library_calls_proceed_while_transactions_fill_the_pool() {
    let database = Database::new().await;
    let client = database.client().await;
    let budget = client.budget("tokens");
    budget.set_default_cap(1_000.into()).await.unwrap();
    let jobs = (0..200).map(async |_| {
        let transaction = client.begin().await.unwrap();
        budget.reserve("tenant", 1.into()).await.unwrap().settle(1.into()).await.unwrap();
        transaction.commit().await.unwrap();
    });
    join_all(jobs).await;
    assert_eq!(budget.balance("tenant").await.unwrap().spent.get(), 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn pool_of_one_serves_a_call_beside_a_transaction() {
    let database = Database::new().await;
    let deadline = Duration::from_secs(3);
    let options = Options { connections: 1, deadline, ..Options::default() };
    let client = database.client_at(database.scratch.url(), options).await;
    let _open = client.begin().await.unwrap();
    client.queue("jobs").enqueue(message("a")).await.unwrap();
    assert!(matches!(client.begin().await, Err(Error::TimedOut(None))));
}

#[tokio::test(flavor = "multi_thread")]
async fn begin_waits_for_a_restart() {
    let server = Server::start().await.unwrap();
    let schema = Schema::default();
    schema.migrate(&mut connect(server.url()).await.unwrap()).await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    server.kill().await.unwrap();
    let restart = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        server.restart().await.unwrap();
    };
    let (transaction, ()) = tokio::join!(client.begin(), restart);
    transaction.unwrap().commit().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dropped_transaction_is_rolled_back_and_its_connection_reused() {
    let database = Database::new().await;
    let options = Options { connections: 1, ..Options::default() };
    let client = database.client_at(database.scratch.url(), options).await;
    let queue = client.queue("jobs");
    let mut backend_pids = BTreeSet::new();
    for _ in 0..50 {
        let mut transaction = client.begin().await.unwrap();
        backend_pids.insert(get_backend_pid(&mut transaction).await);
        assert!(!queue.enqueue_in(&mut transaction, message("a")).await.unwrap().repeat);
    }
    assert_eq!(backend_pids.len(), 1);
    assert_eq!(queue.stats().await.unwrap(), Depth::default());
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_close_after_a_burst() {
    let database = Database::new().await;
    let url =
        with_options(database.scratch.url(), &database.expand("application_name=$schema-burst"));
    let options = Options { stall: scale_seconds(10), ..Options::default() };
    let client = database.client_at(&url, options).await;
    let transactions = join_all((0..16).map(|_| client.begin())).await;
    let count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = '$schema-burst'";
    assert!(database.number(count).await >= 16);
    for transaction in transactions {
        transaction.unwrap().commit().await.unwrap();
    }
    eventually("idle connections close", async || database.number(count).await == 1).await;
    client.health(LEASE).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn flush_waits_for_the_release_of_a_cancelled_claim() {
    let database = Database::new().await;
    let client = database.client().await;
    let queue = client.queue("jobs");
    queue.enqueue(message("a")).await.unwrap();
    for timeout_micros in (0..3_000).step_by(100) {
        let claim = queue.claim("test", 1, LEASE);
        let claimed = tokio::time::timeout(Duration::from_micros(timeout_micros), claim).await;
        for delivery in claimed.into_iter().flat_map(|claimed| claimed.unwrap().messages) {
            queue.release(&delivery, Duration::ZERO).await.unwrap();
        }
        client.flush().await;
        assert_eq!(
            database.number("SELECT sum(attempts)::int8 FROM $schema.queue_messages").await,
            0
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_shrink_to_fit_a_slow_upload() {
    let database = Database::new().await;
    // The messages take 1.5 times the stall time to send.
    let bytes_per_second = (7 << 20) as f64 / scale_seconds(15).as_secs_f64();
    let proxy = ThrottlingProxy::start(database.scratch.url(), bytes_per_second as u32).await;
    let options = Options { stall: scale_seconds(10), ..Options::default() };
    let queue = database.client_at(&proxy.url, options).await.queue("jobs");
    let build_message = |key: u32| Message::new(key.to_string(), Payload::new(vec![7; 256 << 10]));
    for result in queue.enqueue_all((0..28).map(build_message).collect()).await {
        result.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn window_shorter_than_the_deadline_is_refused() {
    let database = Database::new().await;
    let options = Options { deadline: Duration::from_secs(600), ..Options::default() };
    let client = database.client_at(database.scratch.url(), options).await;
    let error = client.log().set_window(Duration::from_secs(60)).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the window is 60s, but must be at least the client's deadline, 600s"
    );
}
