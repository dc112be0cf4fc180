//! Reads of large values: each transaction is bounded in bytes, and the caller still gets every row.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::Span;
use fencepost_core::receipt::Forget;
use fencepost_core::storage::Value;
use fencepost_models::{access::AccessSpec, audit::AuditSpec, log::LogSpec};
use fencepost_pg::access::{Cost, Standing, Terms, Update};
use fencepost_pg::audit::{self, Fingerprint, Metadata};
use fencepost_pg::log::{Lane, Position};
use fencepost_pg::postgres::{Schema, connect};
use fencepost_pg::quota::{Actor, Opening};
use fencepost_pg::{Client, Options, Payload, Timestamp};
use fencepost_sim::database::Entry;
use fencepost_sim::server::Scratch;
use fencepost_sim::{Oracle, Replica};
use fencepost_tests::{Route, ThrottlingProxy, on_postgres};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::timeout;

/// The read limit of 4 MiB, plus the row that reaches it and the columns that are not counted.
const MAX_TRANSACTION_BYTES: usize = 5 << 20;
const TEST_TIMEOUT: Duration = Duration::from_secs(90);

/// Runs each script on Postgres, and in the simulator, where its transactions are measured.
macro_rules! test_read_sizes {
    ($($script:ident: $spec:ty),+ $(,)?) => {$(
        mod $script {
            use super::*;

            #[test]
            fn simulated() {
                let run = fencepost_sim::script(&[Oracle::of::<$spec>()], super::$script);
                assert_eq!(run.finding.map(|finding| finding.violation.to_string()), None);
                let byte_count = measure_largest_transaction(&run.trace.log);
                assert!(byte_count <= MAX_TRANSACTION_BYTES, "a transaction read {byte_count} bytes");
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                super::$script(on_postgres(Route::Direct, false).await).await;
            }
        }
    )+};
}

test_read_sizes! {
    listener_receives_large_events: LogSpec,
    concurrent_pages_of_large_events_are_complete: LogSpec,
    subscriber_batch_keeps_large_group_whole: LogSpec,
    audit_lists_and_prunes_large_records: AuditSpec,
    access_reads_large_snapshots: AccessSpec,
}

/// The most text and bytes that the statements of one transaction returned.
fn measure_largest_transaction(log: &[Entry]) -> usize {
    let mut byte_counts = BTreeMap::<_, usize>::new();
    for entry in log {
        let Entry::Finished { xid, result: Ok(answer), .. } = entry else { continue };
        let lengths = answer.rows.iter().flat_map(|row| row.iter()).map(|value| match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        });
        *byte_counts.entry(xid).or_default() += lengths.sum::<usize>();
    }
    byte_counts.into_values().max().unwrap_or(0)
}

/// Publishes and folds one group of `event_count` events.
async fn publish_group(client: &Client, event_count: usize, event_bytes: usize) {
    client.log().publish(vec![Payload::new(vec![7; event_bytes]); event_count]).await.unwrap();
    client.log().fold().await.unwrap();
}

async fn receive_positions(client: &Client, lane: Lane, event_count: usize) -> Vec<i64> {
    let entries = client.log().listen(lane, None).take(event_count);
    entries.map_ok(|entry| entry.position.0).try_collect().await.unwrap()
}

/// Publishes snapshots of about 40 KiB each, and returns their principals in order.
async fn publish_snapshots(client: &Client, snapshot_count: usize) -> Vec<String> {
    let operator = client.quota().admin(Actor::operator("ops"));
    operator.create("account", Opening::active(100.into())).await.unwrap();
    let costs = (0..256).map(|index| (format!("{index:0128}").into(), Cost::default())).collect();
    let terms = Terms { costs, ..Terms::new("account", Timestamp::MAX) };
    let principals: Vec<_> = (0..snapshot_count).map(|index| format!("{index:04}")).collect();
    for principal in &principals {
        client.access().admin("ops").publish(principal, 0, terms.clone()).await.unwrap();
    }
    principals
}

/// The principals that a new subscription lists before it is current.
async fn receive_principals(client: &Client) -> Vec<String> {
    let mut subscription = client.access().subscribe();
    let mut principals = Vec::new();
    loop {
        match subscription.next().await {
            Ok(Update::Changed(principal, _)) => principals.push(principal.to_string()),
            Ok(Update::Current) => return principals,
            Ok(Update::Resynchronise) | Err(fencepost_pg::Error::TimedOut(_)) => {}
            Err(error) => panic!("{error}"),
        }
    }
}

async fn listener_receives_large_events(replica: Replica) {
    publish_group(&replica, 24, 256 << 10).await;
    for lane in [Lane::Commit, Lane::Insert] {
        assert_eq!(receive_positions(&replica, lane, 24).await, Vec::from_iter(1..=24));
    }
}

async fn concurrent_pages_of_large_events_are_complete(replica: Replica) {
    publish_group(&replica, 24, 256 << 10).await;
    let log = replica.log();
    let pages = join_all((0..=24).map(|after| log.page(Lane::Commit, Some(Position(after)), 3)));
    for (page, after) in pages.await.into_iter().zip(0..) {
        let positions = page.unwrap().entries.into_iter().map(|entry| entry.unwrap().position.0);
        assert_eq!(Vec::from_iter(positions), Vec::from_iter(after + 1..=(after + 3).min(24)));
    }
}

async fn subscriber_batch_keeps_large_group_whole(replica: Replica) {
    publish_group(&replica, 24, 256 << 10).await;
    let subscriber = replica.log().subscriber("totals");
    subscriber.subscribe().await.unwrap();
    assert_eq!(subscriber.next_batch().await.unwrap().unwrap().entries.len(), 24);
}

async fn audit_lists_and_prunes_large_records(replica: Replica) {
    let trail = replica.audit();
    let metadata = Metadata::json(&serde_json::json!({ "text": "x".repeat(16_000) })).unwrap();
    let appends = (0..400_u128).map(|id| {
        let entry = audit::Entry::new(id, "ada", "order", Fingerprint::default(), "done");
        trail.append(entry.with_metadata(metadata.clone()))
    });
    assert!(join_all(appends).await.iter().all(Result::is_ok));
    for (limit, expected_count) in [(1024, 400), (390, 390)] {
        let records = trail.page(audit::Page { limit, ..audit::Page::default() }).await.unwrap();
        let ids = records.iter().map(|record| record.entry.id);
        assert!(ids.eq((0..expected_count).map(u128::into)));
    }
    replica.skip(Span::days(91)).await;
    assert_eq!(trail.prune(10_000).await, Ok(400));
}

async fn access_reads_large_snapshots(replica: Replica) {
    let expected = publish_snapshots(&replica, 130).await;
    let access = replica.access();
    let listed = access.principals(None, 4096).await.unwrap();
    assert!(listed.iter().map(|(principal, _)| &**principal).eq(&expected));
    assert_eq!(receive_principals(&replica).await, expected);
    let standings = join_all(expected.iter().map(|principal| access.resolve(principal))).await;
    assert!(standings.iter().all(|standing| matches!(standing, Ok(Standing::Present(_)))));
    // The idempotency record of each publish holds its snapshot.
    replica.skip(Span::days(2)).await;
    assert_eq!(replica.call(Forget { limit: 10_000 }).await, Ok(130));
}

/// A schema, and a client of it that is connected directly.
async fn install_schema() -> (Scratch, Client) {
    let scratch = fencepost_tests::scratch().await;
    let schema = Schema::new(scratch.schema()).unwrap();
    schema.migrate(&mut connect(scratch.url()).await.unwrap()).await.unwrap();
    let client = Client::connect_with(scratch.url(), schema, Options::default()).await.unwrap();
    (scratch, client)
}

/// A client that can receive 512 KiB within the deadline of a call.
async fn connect_over_slow_link(scratch: &Scratch) -> (ThrottlingProxy, Client) {
    let proxy = ThrottlingProxy::start(scratch.url(), 1 << 20).await;
    let options = Options { deadline: Duration::from_millis(500), ..Options::default() };
    let schema = Schema::new(scratch.schema()).unwrap();
    let client = Client::connect_with(&proxy.url, schema, options).await.unwrap();
    (proxy, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn listener_shrinks_page_that_exceeds_deadline() {
    let (scratch, client) = install_schema().await;
    publish_group(&client, 24, 32 << 10).await;
    let (_proxy, slow_client) = connect_over_slow_link(&scratch).await;
    let positions = timeout(TEST_TIMEOUT, receive_positions(&slow_client, Lane::Commit, 24)).await;
    assert_eq!(positions, Ok(Vec::from_iter(1..=24)));
}

#[tokio::test(flavor = "multi_thread")]
async fn access_subscription_shrinks_page_that_exceeds_deadline() {
    let (scratch, client) = install_schema().await;
    let expected = publish_snapshots(&client, 18).await;
    let (_proxy, slow_client) = connect_over_slow_link(&scratch).await;
    assert_eq!(timeout(TEST_TIMEOUT, receive_principals(&slow_client)).await, Ok(expected));
}
