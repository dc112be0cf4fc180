//! Enqueueing, and draining a backlog: an item is one message.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencepost_pg::Payload;
use fencepost_pg::queue::{self, Delivery, Queue};
use graphile_worker::WorkerOptions;
use pgmq::{Message, PGMQueueExt};

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{DURATION, Load, Measurement};
use crate::payload::{Deliveries, chunks, fill_log, payload};
use crate::peers::{self, GraphileDrain, LEASE_SECONDS, PGMQ_COUNT, PGMQ_QUEUE};

const BACKLOG: u64 = 100_000;
const BATCH: u16 = 100;
const LEASE: Duration = Duration::from_secs(LEASE_SECONDS as u64);

pub fn cases() -> Vec<Case> {
    vec![
        Case::throughput("enqueue-1", |database| enqueue(database, 1))
            .goal(1.0)
            .peer("pgmq", |database| pgmq_enqueue(database, 1)),
        Case::throughput("enqueue-64", |database| enqueue(database, 64))
            .goal(4.0)
            .peer("pgmq", |database| pgmq_enqueue(database, 64)),
        Case::throughput("drain-1", |database| drain(database, 1, 1))
            .goal(1.0)
            .peer("pgmq", pgmq_drain),
        Case::throughput("drain-64", |database| drain(database, 64, 1))
            .goal(2.0)
            .peer("graphile_worker", graphile_drain),
        Case::throughput("drain-batch", |database| drain(database, 1, BATCH))
            .goal(0.9)
            .peer("pgmq", pgmq_drain_batch),
        Case::throughput("drain-log", drain_log).goal(2.0).peer("pgmq", pgmq_drain_batch),
    ]
}

async fn enqueue(database: Database, callers: u64) -> Result<Measurement> {
    let queue = database.fencepost(CONNECTIONS).await?.queue("bench");
    let measurement = Load::callers(callers)
        .run(&queue, |queue, call| async move {
            queue.enqueue(message(call.number)).await?;
            Ok(1)
        })
        .await?;
    database.expect(&count_of("pending"), measurement.total).await?;
    Ok(measurement)
}

async fn drain(database: Database, callers: u64, batch: u16) -> Result<Measurement> {
    let queue = database.fencepost(CONNECTIONS).await?.queue("bench");
    for numbers in chunks(BACKLOG) {
        for enqueued in queue.enqueue_all(numbers.map(message).collect()).await {
            enqueued?;
        }
    }
    database.analyze().await?;
    let measurement = Load::callers(callers)
        .run(&(queue, Deliveries::unordered()), move |(queue, deliveries), _| async move {
            let messages = claim(&queue, &deliveries, batch).await?;
            for completed in queue.complete_all(&messages).await {
                completed?;
            }
            Ok(messages.len() as u64)
        })
        .await?;
    database.expect(&count_of("completed"), measurement.total).await?;
    database.expect(&count_of("pending"), BACKLOG - measurement.total).await?;
    Ok(measurement)
}

/// Empty only once the backlog is: a claim passes over messages that another claim has locked.
async fn claim(queue: &Queue, deliveries: &Deliveries, batch: u16) -> Result<Vec<Delivery>> {
    for _ in 0..1_000 {
        let messages = queue.claim("bench", batch.into(), LEASE).await?.messages;
        messages.iter().try_for_each(|message| deliveries.record(&message.payload.bytes))?;
        if !messages.is_empty() || deliveries.count() == BACKLOG {
            return Ok(messages);
        }
    }
    bail!("claims came back empty after {} messages", deliveries.count())
}

/// The same backlog through a subscriber of the log, which writes one row for each batch.
async fn drain_log(database: Database) -> Result<Measurement> {
    let client = database.fencepost(CONNECTIONS).await?;
    fill_log(&client.log(), BACKLOG).await?;
    let mut subscriber = client.log().subscriber("bench");
    subscriber.batch = BATCH.into();
    subscriber.subscribe().await?;
    database.analyze().await?;
    let handle = (client, subscriber.clone(), Deliveries::ordered(1));
    let measurement = Load::callers(1)
        .run(&handle, |(client, subscriber, deliveries), _| async move {
            let Some(batch) = subscriber.next_batch().await? else { return Ok(0) };
            let mut transaction = client.begin().await?;
            subscriber.advance_in(&mut transaction, batch.after, batch.through).await?;
            batch.entries.iter().try_for_each(|entry| deliveries.record(&entry.payload.bytes))?;
            transaction.commit().await?;
            Ok(batch.entries.len() as u64)
        })
        .await?;
    ensure!(subscriber.checkpoint().await?.0 as u64 == measurement.total, "the checkpoint is off");
    Ok(measurement)
}

fn message(number: u64) -> queue::Message {
    queue::Message::new(number.to_string(), Payload::new(payload(number)))
}

fn count_of(state: &str) -> String {
    format!("SELECT count(*) FROM fencepost.queue_messages WHERE state = '{state}'")
}

async fn pgmq_enqueue(database: Database, callers: u64) -> Result<Measurement> {
    let pgmq = peers::pgmq(&database).await?;
    let measurement = Load::callers(callers)
        .run(&pgmq, |pgmq, call| async move {
            pgmq.send(PGMQ_QUEUE, &payload(call.number)).await?;
            Ok(1)
        })
        .await?;
    database.expect(PGMQ_COUNT, measurement.total).await?;
    Ok(measurement)
}

async fn pgmq_drain(database: Database) -> Result<Measurement> {
    let measurement = Load::callers(1)
        .run(&pgmq_backlog(&database).await?, |(pgmq, deliveries), _| async move {
            let message: Option<Message<String>> = pgmq.read(PGMQ_QUEUE, LEASE_SECONDS).await?;
            let Some(message) = message else { return Ok(0) };
            deliveries.record(&message.message)?;
            ensure!(pgmq.delete(PGMQ_QUEUE, message.msg_id).await?, "a message had gone");
            Ok(1)
        })
        .await?;
    database.expect(PGMQ_COUNT, BACKLOG - measurement.total).await?;
    Ok(measurement)
}

async fn pgmq_drain_batch(database: Database) -> Result<Measurement> {
    let measurement = Load::callers(1)
        .run(&pgmq_backlog(&database).await?, |(pgmq, deliveries), _| async move {
            let messages = pgmq.read_batch(PGMQ_QUEUE, LEASE_SECONDS, BATCH.into()).await?;
            peers::pgmq_finish(&pgmq, &deliveries, &messages).await
        })
        .await?;
    database.expect(PGMQ_COUNT, BACKLOG - measurement.total).await?;
    Ok(measurement)
}

async fn pgmq_backlog(database: &Database) -> Result<(PGMQueueExt, Deliveries)> {
    let pgmq = peers::pgmq(database).await?;
    for numbers in chunks(BACKLOG) {
        pgmq.send_batch(PGMQ_QUEUE, &numbers.map(payload).collect::<Vec<_>>()).await?;
    }
    database.analyze().await?;
    Ok((pgmq, Deliveries::unordered()))
}

/// Without its local queue, which claims in batches where this case claims singly.
async fn graphile_drain(database: Database) -> Result<Measurement> {
    let options = WorkerOptions::default().concurrency(CONNECTIONS as usize);
    GraphileDrain { options, backlog: BACKLOG, keys: None, duration: DURATION }
        .measure(database)
        .await
}
