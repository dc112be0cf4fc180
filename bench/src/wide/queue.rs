use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_pg::queue::{Delivery, Message, Settings};
use fencepost_pg::{Span, When};

use super::{LEASE, Rig, Tour};
use crate::database::Database;
use crate::payload::chunks;

pub struct Queue;

impl Tour for Queue {
    const NAME: &str = "queue";
    const CARRIES: bool = true;

    /// So many messages wait, and as many are completed and past their retention.
    async fn prepare(rig: &Rig, database: &Database, rows: u64) -> Result<()> {
        let queue = rig.client.queue("bench");
        queue.configure(settings()).await?;
        for numbers in chunks(rows) {
            let messages = numbers.map(|n| Message::new(n.to_string(), rig.payload.clone()));
            queue
                .enqueue_all(messages.collect())
                .await
                .into_iter()
                .try_for_each(|r| r.map(drop))?;
        }
        let history = "INSERT INTO fencepost.queue_messages
            SELECT queue, 'old ' || key, 'completed', NULL, rank, 1, 1, NULL, 'bench', NULL,
                   enqueued_at, enqueued_at, NULL, fingerprint, version, payload
            FROM fencepost.queue_messages";
        database.execute(history).await
    }

    async fn serve(rig: &Rig) -> Result<()> {
        let queue = rig.client.queue("bench");
        rig.time("enqueue", queue.enqueue(Message::new(rig.name(), rig.payload.clone()))).await?;
        rig.time("complete", queue.complete(&claim(rig).await?)).await?;
        Ok(())
    }

    async fn sweep(rig: &Rig) -> Result<()> {
        let pruned = rig.time("prune", rig.client.queue("bench").prune(4)).await?;
        ensure!(!pruned.removed.is_empty(), "nothing was pruned");
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let (queue, key) = (rig.client.queue("bench"), format!("failing {}", rig.name()));
        let mut transaction = rig.time("begin", rig.client.begin()).await?;
        let message = Message::new(&*key, rig.payload.clone());
        rig.time("enqueue_in", queue.enqueue_in(&mut transaction, message)).await?;
        rig.time("commit", transaction.commit()).await?;

        let delivery = claim(rig).await?;
        rig.time("extend", queue.extend(&delivery, Duration::from_secs(600))).await?;
        rig.time("release", queue.release(&delivery, When::Now)).await?;
        rig.time("retry", queue.retry(&claim(rig).await?, "it failed", When::Now)).await?;
        ensure!(rig.time("dead_letters", queue.dead_letters(None, 100)).await?.len() == 1);
        rig.time("redrive", queue.redrive(&key)).await?;
        queue.retry(&claim(rig).await?, "it failed", When::Now).await?;
        rig.time("purge", queue.purge(&key)).await?;
        rig.time("configure", queue.configure(settings())).await?;
        rig.time("stats", queue.stats()).await?;
        rig.time("health", rig.client.health(LEASE)).await?;
        Ok(())
    }
}

fn settings() -> Settings {
    Settings { max_attempts: 1, retention: Span::ZERO, ..Settings::default() }
}

/// A claim passes over what another has locked, so it may take several.
async fn claim(rig: &Rig) -> Result<Delivery> {
    loop {
        let mut claimed = rig.time("claim", rig.client.queue("bench").claim("w", 1, LEASE)).await?;
        if let Some(delivery) = claimed.messages.pop() {
            ensure!(delivery.payload == rig.payload, "a payload changed");
            return Ok(delivery);
        }
    }
}
