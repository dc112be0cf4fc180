//! The log's subscriber.

use fencepost_pg::Transaction;
use fencepost_pg::log::{Entry, Position, Publishing, Subscriber};

use super::*;

/// A client with a short deadline, which is the default timeout of its subscribers.
async fn create_subscriber(database: &Database) -> Subscriber {
    let options = Options { deadline: scale_seconds(30), ..Options::default() };
    let mut subscriber =
        database.client_at(database.scratch.url(), options).await.log().subscriber("totals");
    subscriber.poll = scale_seconds(1);
    subscriber
}

async fn publish_groups(database: &Database, group_count: u32, group_size: usize) {
    let log = database.client().await.log();
    for _ in 0..group_count {
        log.publish(vec![Payload::new(""); group_size]).await.unwrap();
    }
    log.fold().await.unwrap();
}

async fn wait_for_checkpoint(subscriber: &Subscriber, position: i64) {
    let is_reached = async || subscriber.checkpoint().await == Ok(Position(position));
    eventually("the checkpoint advances", is_reached).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn frozen_replica_releases_the_checkpoint() {
    let database = Database::new().await;
    publish_groups(&database, 1, 1).await;
    let frozen = create_subscriber(&database).await;
    let started = Notify::new();
    let handler = async |_: &mut Publishing<Transaction>, _| {
        started.notify_one();
        std::future::pending::<Result<(), String>>().await
    };
    // It is never polled again, so only the server can end its transaction.
    let mut frozen = std::pin::pin!(frozen.run(handler, std::future::pending::<()>()));
    tokio::select! {
        () = started.notified() => {}
        result = &mut frozen => panic!("{result:?}"),
    }

    let peer = create_subscriber(&database).await;
    let handler = async |_: &mut Publishing<Transaction>, _| Ok::<_, String>(());
    peer.clone().run(handler, wait_for_checkpoint(&peer, 1)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn handler_that_hangs_is_dropped_and_retried() {
    let database = Database::new().await;
    publish_groups(&database, 1, 1).await;
    let subscriber = create_subscriber(&database).await;
    let mut call_count = 0;
    let handler = async |_: &mut Publishing<Transaction>, _| {
        call_count += 1;
        if call_count == 1 {
            std::future::pending::<()>().await;
        }
        Ok::<_, String>(())
    };
    subscriber.clone().run(handler, wait_for_checkpoint(&subscriber, 1)).await.unwrap();
    assert_eq!(call_count, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_before_a_failing_one_commit_whole() {
    let database = Database::new().await;
    publish_groups(&database, 10, 3).await;
    let subscriber = create_subscriber(&database).await;
    let mut batch_sizes = Vec::new();
    let handler = async |_: &mut Publishing<Transaction>, entries: Vec<Entry>| {
        batch_sizes.push(entries.len());
        if entries.iter().any(|entry| entry.position == Position(23)) {
            Err("failed")
        } else {
            Ok(())
        }
    };
    subscriber.clone().run(handler, wait_for_checkpoint(&subscriber, 21)).await.unwrap();
    assert!(batch_sizes.iter().all(|size| size % 3 == 0), "{batch_sizes:?}");
}
