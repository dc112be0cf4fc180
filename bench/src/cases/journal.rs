//! Draining a backlog in each key's order: an item is one event.
//!
//! The whole backlog is drained, because a peer's speed depends on how much of it is left.

use std::time::Duration;

use anyhow::{Result, bail};
use fencepost_pg::Payload;
use fencepost_pg::journal::{Consumer, Delivery, Event};
use graphile_worker::{LocalQueueConfig, WorkerOptions};
use serde_json::json;

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Load, Measurement};
use crate::payload::{Deliveries, chunks, payload};
use crate::peers::{self, GraphileDrain, LEASE_SECONDS, PGMQ_COUNT, PGMQ_QUEUE};

const BACKLOG: u64 = 100_000;
const KEYS: u64 = 1_000;
const BATCH: u16 = 256;
/// As many as can hold a full batch at once, with one event of each key.
const CALLERS: u64 = KEYS / BATCH as u64;

pub fn cases() -> Vec<Case> {
    vec![
        Case::throughput("journal-drain", drain)
            .goal(2.0)
            .peer("graphile_worker", graphile_drain)
            .peer("pgmq", pgmq_drain),
    ]
}

async fn drain(database: Database) -> Result<Measurement> {
    let journal = database.fencepost(CONNECTIONS).await?.journal("bench");
    let consumer = journal.register("bench").await?;
    let event = |number: u64| {
        Event::new(number.to_string(), (number % KEYS).to_string(), Payload::new(payload(number)))
    };
    for numbers in chunks(BACKLOG) {
        for appended in journal.append_all(numbers.map(event)).await {
            appended?;
        }
    }
    database.analyze().await?;
    let measurement = Load::callers(CALLERS)
        .until_done()
        .run(&(consumer, Deliveries::ordered(KEYS)), |(consumer, deliveries), _| async move {
            let events = claim(&consumer, &deliveries).await?;
            for acknowledged in consumer.acknowledge_all(&events).await {
                acknowledged?;
            }
            Ok(events.len() as u64)
        })
        .await?;
    database.expect("SELECT count(*) FROM fencepost.journal_events", measurement.total).await?;
    database.expect("SELECT count(*) FROM fencepost.journal_heads", 0).await?;
    Ok(measurement)
}

/// Empty only once the backlog is: other callers may hold every key that has events left.
async fn claim(consumer: &Consumer, deliveries: &Deliveries) -> Result<Vec<Delivery>> {
    let lease = Duration::from_secs(LEASE_SECONDS as u64);
    for _ in 0..10_000 {
        let events = consumer.claim(BATCH.into(), lease).await?.deliveries;
        events.iter().try_for_each(|event| deliveries.record(&event.payload.bytes))?;
        if !events.is_empty() || deliveries.count() == BACKLOG {
            return Ok(events);
        }
    }
    bail!("claims came back empty after {} events", deliveries.count())
}

async fn graphile_drain(database: Database) -> Result<Measurement> {
    let local_queue = LocalQueueConfig::builder().size(BATCH.into()).build();
    let options =
        WorkerOptions::default().concurrency(CONNECTIONS as usize).local_queue(local_queue);
    let drain =
        GraphileDrain { options, backlog: BACKLOG, keys: Some(KEYS), duration: Duration::MAX };
    drain.measure(database).await
}

async fn pgmq_drain(database: Database) -> Result<Measurement> {
    let pgmq = peers::pgmq(&database).await?;
    pgmq.create_fifo_index(PGMQ_QUEUE).await?;
    for numbers in chunks(BACKLOG) {
        let group = |number| json!({ "x-pgmq-group": format!("{}", number % KEYS) });
        let headers: Vec<_> = numbers.clone().map(group).collect();
        let payloads: Vec<_> = numbers.map(payload).collect();
        pgmq.send_batch_with_delay_with_headers(PGMQ_QUEUE, &payloads, Some(&headers), 0).await?;
    }
    database.analyze().await?;
    let measurement = Load::callers(1)
        .until_done()
        .run(&(pgmq, Deliveries::ordered(KEYS)), |(pgmq, deliveries), _| async move {
            let messages = pgmq.read_grouped_head(PGMQ_QUEUE, LEASE_SECONDS, BATCH.into()).await?;
            peers::pgmq_finish(&pgmq, &deliveries, &messages).await
        })
        .await?;
    database.expect(PGMQ_COUNT, 0).await?;
    Ok(measurement)
}
