//! Publishing on one replica and receiving on another: an item is one event, received.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use fencepost_pg::Payload;
use fencepost_pg::log::{Lane, Log};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use obix::{MailboxConfig, Outbox};
use sqlx08::postgres::PgPoolOptions;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Load, Measurement};
use crate::payload::{Deliveries, payload};

/// The receiving replica's share of the connections.
const RECEIVER_CONNECTIONS: u32 = 4;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// The payloads that the other replica receives.
type Received = BoxStream<'static, Result<Vec<u8>>>;

pub fn cases() -> Vec<Case> {
    vec![
        Case::throughput("log-1", |database| our_throughput(database, 1))
            .goal(1.0)
            .peer("obix", |database| obix_throughput(database, 1)),
        Case::throughput("log-64", |database| our_throughput(database, 64))
            .goal(2.0)
            .peer("obix", |database| obix_throughput(database, 64)),
        Case::latency("log-latency", our_latency).goal(2.0).peer("obix", obix_latency),
    ]
}

/// Publishes flat out. The clock stops when the other replica has received everything.
async fn throughput<H, Fut>(
    callers: u64,
    (publisher, mut received): (H, Received),
    publish: fn(H, String) -> Fut,
) -> Result<Measurement>
where
    H: Clone + Send + 'static,
    Fut: Future<Output = Result<()>> + Send + 'static,
{
    let (report, mut count) = watch::channel(0);
    let receiver = tokio::spawn(async move {
        let deliveries = Deliveries::unordered();
        while let Some(payload) = received.try_next().await? {
            deliveries.record(payload)?;
            report.send(deliveries.count())?;
        }
        anyhow::Ok(())
    });
    let mut measurement = Load::callers(callers)
        .run(&publisher, move |publisher, call| async move {
            publish(publisher, payload(call.number)).await.map(|()| 1)
        })
        .await?;
    let published = Instant::now();
    let caught_up = timeout(DELIVERY_TIMEOUT, count.wait_for(|&count| count == measurement.total));
    if caught_up.await.context("not every event arrived")?.is_err() {
        receiver.await??;
        anyhow::bail!("the stream of events ended early");
    }
    measurement.elapsed += published.elapsed();
    Ok(measurement)
}

/// Times single events through an idle system, from the call to the arrival.
async fn latency<H, Fut>(
    (publisher, received): (H, Received),
    publish: fn(H, String) -> Fut,
) -> Result<Measurement>
where
    H: Clone + Send + 'static,
    Fut: Future<Output = Result<()>> + Send + 'static,
{
    let handle = (publisher, Arc::new(Mutex::new(received)));
    Load::callers(1)
        .pausing(Duration::from_millis(10))
        .run(&handle, move |(publisher, received), call| async move {
            let mut received = received.lock().await;
            let arrival = timeout(DELIVERY_TIMEOUT, received.try_next());
            let (published, arrived) =
                tokio::join!(publish(publisher, payload(call.number)), arrival);
            published?;
            let arrived = arrived.context("an event did not arrive")??;
            ensure!(arrived == Some(payload(call.number).into()), "the wrong event arrived");
            Ok(1)
        })
        .await
}

async fn our_throughput(database: Database, callers: u64) -> Result<Measurement> {
    throughput(callers, our_replicas(&database).await?, our_publish).await
}

async fn our_latency(database: Database) -> Result<Measurement> {
    latency(our_replicas(&database).await?, our_publish).await
}

async fn our_publish(log: Log, payload: String) -> Result<()> {
    log.publish([Payload::new(payload)]).await?;
    Ok(())
}

/// The receiver follows the commit lane, so every event is folded on its way.
async fn our_replicas(database: &Database) -> Result<(Log, Received)> {
    let publisher = database.fencepost(CONNECTIONS - RECEIVER_CONNECTIONS).await?;
    // Listening for hints takes a connection beside the pool.
    let receiver = database.fencepost(RECEIVER_CONNECTIONS - 1).await?;
    let entries = receiver.log().listen(Lane::Commit, None);
    Ok((publisher.log(), entries.map(|entry| Ok(entry?.payload.bytes.to_vec())).boxed()))
}

async fn obix_throughput(database: Database, callers: u64) -> Result<Measurement> {
    let replicas = obix_replicas(&database, obix::DEFAULT_NOTIFY_DEBOUNCE).await?;
    throughput(callers, replicas, obix_publish).await
}

async fn obix_latency(database: Database) -> Result<Measurement> {
    latency(obix_replicas(&database, Duration::from_millis(1)).await?, obix_publish).await
}

async fn obix_publish(outbox: Arc<Outbox<String>>, payload: String) -> Result<()> {
    let mut transaction = outbox.begin_op().await?;
    outbox.publish_persisted_in_op(&mut transaction, payload).await?;
    Ok(transaction.commit().await?)
}

async fn obix_replicas(
    database: &Database,
    debounce: Duration,
) -> Result<(Arc<Outbox<String>>, Received)> {
    for migration in obix_migrations()? {
        database.execute(&fs::read_to_string(migration)?).await?;
    }
    let replica = async |connections| {
        let pool = PgPoolOptions::new().max_connections(connections).test_before_acquire(false);
        let config = MailboxConfig::builder().notify_debounce(debounce);
        let config = config.event_buffer_size(10_000).event_cache_size(10_000).build();
        anyhow::Ok(Outbox::<String>::init(&pool.connect(database.url()).await?, config).await?)
    };
    let publisher = replica(CONNECTIONS - RECEIVER_CONNECTIONS).await?;
    let receiver = replica(RECEIVER_CONNECTIONS).await?;
    let received = receiver.listen_persisted(None).map(move |event| {
        let _alive_with_the_stream = &receiver;
        Ok(event?.payload.clone().context("an event had no payload")?.into_bytes())
    });
    Ok((Arc::new(publisher), received.boxed()))
}

/// obix leaves its schema to the application, as files in its crate.
fn obix_migrations() -> Result<Vec<PathBuf>> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--offline", "--filter-platform=host-tuple"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()?;
    ensure!(output.status.success(), "cargo metadata: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let obix = packages.find(|package| package["name"] == "obix");
    let manifest =
        obix.and_then(|obix| obix["manifest_path"].as_str()).context("obix is missing")?;
    let entries = fs::read_dir(Path::new(manifest).with_file_name("migrations"))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}
