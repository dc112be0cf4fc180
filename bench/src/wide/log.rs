use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fencepost_pg::log::{Lane, Position};
use futures_util::{StreamExt, TryStreamExt};

use super::{Rig, Tour};
use crate::database::{CONNECTIONS, Database};
use crate::load::Measurement;
use crate::payload::{Deliveries, fill_log};

pub struct Log;

impl Tour for Log {
    const NAME: &str = "log";
    const CARRIES: bool = true;

    async fn prepare(rig: &Rig, _: &Database, rows: u64) -> Result<()> {
        fill_log(&rig.client.log(), rows).await
    }

    async fn serve(rig: &Rig) -> Result<()> {
        let log = rig.client.log();
        let published = rig.time("publish", log.publish([rig.payload.clone()])).await?;
        let before = Some(Position(published.value[0].0 - 1));
        let page = rig.time("page", log.page(Lane::Insert, before, 1)).await?;
        ensure!(page.entries.len() == 1, "the event was not there");
        Ok(())
    }

    async fn sweep(rig: &Rig) -> Result<()> {
        let log = rig.client.log();
        rig.time("fold", log.fold()).await?;
        let extent = rig.time("status", log.status()).await?;
        // The oldest events go, but never one that a round is still to read.
        rig.time("trim", log.trim((extent.trimmed + 10).min(extent.head))).await?;
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let (log, subscriber) = (rig.client.log(), rig.client.log().subscriber("bench"));
        rig.time("subscribe", subscriber.subscribe()).await?;
        let mut transaction = log.begin().await?;
        transaction.publish(rig.payload.clone());
        let published = rig.time("commit", transaction.commit()).await?;
        rig.time("close_hole", log.close_hole(published.value[0])).await?;
        log.fold().await?;
        let batch = rig.time("next_batch", subscriber.next_batch()).await?;
        let batch = batch.ok_or_else(|| anyhow::anyhow!("there was no batch"))?;
        let mut transaction = rig.client.begin().await?;
        rig.time("advance_in", subscriber.advance_in(&mut transaction, batch.after, batch.through))
            .await?;
        transaction.commit().await?;
        ensure!(rig.time("checkpoint", subscriber.checkpoint()).await? == batch.through);
        rig.time("unsubscribe", subscriber.unsubscribe()).await?;
        rig.time("set_window", log.set_window(Duration::from_secs(3_600))).await?;
        Ok(())
    }
}

/// A new listener reads a million events: an item is one of them.
pub async fn catch_up(database: Database) -> Result<Measurement> {
    const EVENTS: u64 = 1_000_000;
    let log = database.fencepost(CONNECTIONS).await?.log();
    fill_log(&log, EVENTS).await?;
    let (started, deliveries) = (Instant::now(), Deliveries::ordered(1));
    let mut entries = log.listen(Lane::Commit, None).take(EVENTS as usize);
    while let Some(entry) = entries.try_next().await? {
        deliveries.record(&entry.payload.bytes)?;
    }
    let count = deliveries.count();
    Ok(Measurement { timed: count, total: count, elapsed: started.elapsed(), ..Default::default() })
}
