//! With the shortest retention, no table may keep growing under a steady load.
//! An item is one call of each protocol.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencepost_pg::journal::{self, Event};
use fencepost_pg::postgres::Schema;
use fencepost_pg::queue::{self, Message};
use fencepost_pg::quota::{Actor, Opening, Policy, Usage};
use fencepost_pg::{Amount, Client, Payload, Span};
use fencepost_sim::server::connect;

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Call, Load, Measurement};
use crate::payload::payload;

/// The shortest window, and also the longest that a sweep rests.
const WINDOW: Duration = Duration::from_secs(60);
/// Tables are at their full size after three windows, and are then watched for three more.
const WINDOWS: u32 = 6;

pub fn cases() -> Vec<Case> {
    vec![Case::throughput("steady", steady).once()]
}

async fn steady(database: Database) -> Result<Measurement> {
    let client = database.fencepost(CONNECTIONS).await?;
    keep_nothing(&client).await?;
    let load = Load::callers(8).pausing(Duration::from_millis(100)).lasting(WINDOW * WINDOWS);
    tokio::select! {
        stopped = maintain(&client) => bail!("maintenance stopped: {stopped:?}"),
        both = async { tokio::try_join!(load.run(&client, request), watch(&database)) } => Ok(both?.0),
    }
}

async fn keep_nothing(client: &Client) -> Result<()> {
    let (retention, window) = (Span::ZERO, WINDOW.into());
    client
        .queue("q")
        .configure(queue::Settings { retention, window, ..Default::default() })
        .await?;
    let settings = journal::Settings { retention, window, ..Default::default() };
    client.journal("j").configure(settings).await?;
    client.log().set_window(WINDOW).await?;
    client.budget("b").set_window(WINDOW).await?;
    client.budget("b").set_default_cap(Amount::MAX).await?;
    let admin = client.quota().admin(Actor::operator("bench"));
    admin.create("a", Opening::active(u32::MAX.into())).await?;
    admin.set_policy("a", Policy { retention: window, ..Policy::default() }).await?;
    Ok(())
}

async fn request(client: Client, Call { number, .. }: Call) -> Result<u64> {
    let (name, payload) = (number.to_string(), Payload::new(payload(number)));
    client.queue("q").enqueue(Message::new(&*name, payload.clone())).await?;
    client.journal("j").append(Event::new(&*name, &*name, payload.clone())).await?;
    client.log().publish([payload]).await?;
    client.budget("b").reserve("s", 1.into()).await?.settle(1.into()).await?;
    let grant = client.quota().acquire("a", 2.into(), WINDOW).await?.value;
    client.quota().ingest([Usage::new(&*name, "a", (&grant).into(), 1.into())]).await?;
    client.quota().release("a", &grant, 1.into()).await?;
    Ok(1)
}

/// The workers that a service runs, with their default settings.
async fn maintain(client: &Client) -> Result<()> {
    let (consumer, log) = (client.journal("j").register("c").await?, client.log());
    let queue = client.queue("q").worker("w").run(|_| async { anyhow::Ok(()) }, pending::<()>());
    tokio::select! {
        stopped = queue => Ok(stopped?),
        stopped = consumer.worker().run(|_| async { Ok(()) }, pending::<()>()) => Ok(stopped?),
        stopped = client.quota().sweeper().run(pending::<()>()) => Ok(stopped?),
        stopped = async {
            loop {
                log.trim(log.status().await?.head).await?;
                client.sleep(WINDOW).await;
            }
        } => stopped,
    }
}

/// Compares each table's most rows in the second half of the run with those in the first.
async fn watch(database: &Database) -> Result<()> {
    let (connection, schema) = (connect(database.url()).await?, Schema::default());
    let mut peaks = BTreeMap::<_, [i64; 2]>::new();
    for tick in 0..WINDOWS * 60 {
        tokio::time::sleep(WINDOW / 60).await;
        for table in schema.tables() {
            let count = format!("SELECT count(*) FROM {}", schema.qualify(table.name));
            let peak = &mut peaks.entry(table.name).or_default()[usize::from(tick >= WINDOWS * 30)];
            *peak = connection.query_one(&count, &[]).await?.get::<_, i64>(0).max(*peak);
        }
    }
    peaks.retain(|_, [_, late]| *late > 100);
    eprintln!("the most rows in each half: {peaks:?}");
    peaks.retain(|_, [early, late]| *late > *early * 5 / 4);
    ensure!(peaks.is_empty(), "these tables kept growing: {peaks:?}");
    Ok(())
}
