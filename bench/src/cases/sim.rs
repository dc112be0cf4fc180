//! The simulator: beside bare turmoil, and beside itself on one thread.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fencepost_sim::workloads::queue::QueueWorkload;
use fencepost_sim::{Subject, Summary, Sweep};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turmoil::net::{TcpListener, TcpStream};

use crate::case::{Case, Side};
use crate::load::{DURATION, Measurement};

/// The size of the typical scenario's cluster.
const REPLICAS: usize = 2;
const CONNECTIONS: usize = 4;

pub fn cases() -> Vec<Case> {
    vec![
        Case::throughput("sim-turmoil", Side::Alone(|| sweep(1, |summary| summary.round_trips)))
            .goal(0.2)
            .peer("turmoil echo", Side::Alone(echo)),
        Case::throughput("sim-jobs", Side::Alone(|| sweep(2, |summary| summary.operations)))
            .goal(1.8)
            .peer("one job", Side::Alone(|| sweep(1, |summary| summary.operations))),
    ]
}

fn measurement(count: u64, elapsed: Duration) -> Result<Measurement> {
    ensure!(count > 0, "nothing was done");
    Ok(Measurement { timed: count, total: count, elapsed, ..Measurement::default() })
}

/// Ordinary queue seeds, with their faults and the oracle.
fn sweep(jobs: usize, count: fn(&Summary) -> u64) -> Result<Measurement> {
    let seeds = Sweep::new(vec![Subject::of::<QueueWorkload>()], 0..u64::MAX);
    let summary = Sweep { jobs, time: Some(DURATION), ..seeds }.run(|_| ());
    ensure!(summary.failures.is_empty(), "a seed failed");
    measurement(count(&summary), summary.elapsed)
}

/// Round trips of one byte, with every connection busy in every tick.
fn echo() -> Result<Measurement> {
    let mut sim = turmoil::Builder::new()
        .simulation_duration(Duration::MAX)
        .min_message_latency(Duration::ZERO)
        .max_message_latency(Duration::ZERO)
        .build();
    let round_trips = Rc::new(Cell::new(0));
    for replica in 0..REPLICAS {
        let round_trips = round_trips.clone();
        sim.client(format!("replica-{replica}"), async move {
            let connections = (0..CONNECTIONS).map(|_| call(&round_trips));
            futures_util::future::try_join_all(connections).await.map(drop)
        });
    }
    sim.host("database", || async {
        let listener = TcpListener::bind("0.0.0.0:5432").await?;
        loop {
            let (mut stream, _) = listener.accept().await?;
            tokio::task::spawn_local(async move {
                while let Ok(byte) = stream.read_u8().await {
                    _ = stream.write_u8(byte).await;
                }
            });
        }
    });
    let started = Instant::now();
    while started.elapsed() < DURATION {
        sim.step().map_err(|error| anyhow!("{error}"))?;
    }
    measurement(round_trips.get(), started.elapsed())
}

async fn call(round_trips: &Cell<u64>) -> turmoil::Result {
    tokio::time::sleep(Duration::from_millis(2)).await;
    let mut stream = TcpStream::connect("database:5432").await?;
    loop {
        stream.write_u8(0).await?;
        stream.read_u8().await?;
        round_trips.set(round_trips.get() + 1);
    }
}
