//! A primary dies under load, and its synchronous standby takes over.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use fencepost_pg::{Fence, Text};
use fencepost_sim::server::Server;

use super::*;

/// What callers were told.
#[derive(Default)]
struct Told {
    enqueued: BTreeSet<Text>,
    completed: BTreeSet<Text>,
    fences: BTreeMap<Text, Fence>,
    should_stop: bool,
}

/// Enqueues, and claims each message several times before completing it. No call may fail.
async fn work(client: &Client, caller: usize, told: &RefCell<Told>) {
    let queue = client.queue("work");
    for number in (0..).take_while(|_| !told.borrow().should_stop) {
        let key = format!("{caller}-{number}");
        queue.enqueue(message(&key)).await.unwrap();
        told.borrow_mut().enqueued.insert(key.into());
        for delivery in queue.claim("test", 3, LEASE).await.unwrap().messages {
            let (key, fence) = (delivery.key.clone(), delivery.lease.fence);
            assert!(!told.borrow().completed.contains(&key), "{key} came back");
            assert!(told.borrow_mut().fences.insert(key.clone(), fence) < Some(fence), "{key}");
            if delivery.attempt < 3 {
                queue.retry(&delivery, "once more", Duration::ZERO).await.unwrap();
            } else {
                queue.complete(&delivery).await.unwrap();
                told.borrow_mut().completed.insert(key);
            }
        }
    }
}

fn host_of(server: &Server) -> &str {
    server.url().rsplit(['@', '/']).nth(1).unwrap()
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_no_fence_goes_back() {
    let primary = Server::start().await.unwrap();
    let standby = primary.start_standby().await.unwrap();
    let mut admin = connect(primary.url()).await.unwrap();
    Schema::default().migrate(&mut admin).await.unwrap();
    // Under this setting, commits would not wait for the standby unless the client asks them to.
    admin.batch_execute("ALTER ROLE postgres SET synchronous_commit = off").await.unwrap();

    let (first, second) = (host_of(&primary), host_of(&standby));
    let replicas = join_all([[first, second], [second, first]].map(async |hosts| {
        Client::connect(&primary.url().replace(first, &hosts.join(","))).await.unwrap()
    }))
    .await;
    let told = RefCell::new(Told::default());
    let more_is_done = async || {
        let goal = told.borrow().completed.len() + 100;
        eventually("work goes on", async || told.borrow().completed.len() >= goal).await;
    };
    let survivor = connect(standby.url()).await.unwrap();
    let disaster = async {
        more_is_done().await;
        primary.kill().await.unwrap();
        survivor.batch_execute("SELECT pg_promote()").await.unwrap();
        more_is_done().await;
        told.borrow_mut().should_stop = true;
    };
    tokio::join!(
        disaster,
        join_all((0..8).map(|caller| work(&replicas[caller % 2], caller, &told)))
    );

    let keys = async |filter: &str| -> BTreeSet<Text> {
        let sql = format!("SELECT key FROM fencepost.queue_messages {filter}");
        let keys: Vec<String> = survivor.query_scalar(&sql, &[]).await.unwrap();
        keys.into_iter().map(Text::from).collect()
    };
    let told = told.take();
    assert_eq!(keys("").await, told.enqueued);
    assert_eq!(keys("WHERE state = 'completed'").await, told.completed);
    assert_eq!(keys("WHERE state = 'claimed'").await, BTreeSet::new());
}

#[tokio::test]
async fn a_host_that_accepts_and_says_nothing_is_passed_over() {
    let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = fencepost_tests::postgres_url().await;
    let url = url.replacen('@', &format!("@{},", frozen.local_addr().unwrap()), 1);
    let client = connect(&with_options(&url, "connect_timeout=2")).await.unwrap();
    client.check_connection().await.unwrap();
}
