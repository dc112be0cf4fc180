//! A producer that outruns the database must not make the client grow. It gives up on each call
//! after a moment, so only the client can hold what was offered. An item is one message offered.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_pg::Payload;
use fencepost_pg::queue::{Message, Queue};
use tokio::time::{sleep, timeout};

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Call, Load, Measurement};

const HALF: Duration = Duration::from_secs(15);
const PAYLOAD_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_millis(50);

pub fn cases() -> Vec<Case> {
    vec![Case::throughput("overload", overload).once()]
}

async fn overload(database: Database) -> Result<Measurement> {
    let far = database.behind(Duration::from_millis(250))?;
    let queue = far.fencepost(CONNECTIONS).await?.queue("bench");
    let load = Load::callers(256).lasting(2 * HALF);
    let peaks = async { Ok([peak_mib().await?, peak_mib().await?]) };
    let (measurement, [early, late]) = tokio::try_join!(load.run(&queue, offer), peaks)?;
    let offered = (measurement.total * PAYLOAD_BYTES as u64) >> 20;
    eprintln!("{offered} MiB offered; the most memory in each half: {early} and {late} MiB");
    ensure!(late <= early * 5 / 4, "memory kept growing");
    Ok(measurement)
}

async fn offer(queue: Queue, Call { number, .. }: Call) -> Result<u64> {
    let message = Message::new(number.to_string(), Payload::new(vec![1; PAYLOAD_BYTES]));
    timeout(PATIENCE, queue.enqueue(message)).await.ok().transpose()?;
    Ok(1)
}

/// The most resident memory of this process in the next half of the run.
async fn peak_mib() -> Result<u64> {
    let mut peak = 0;
    for _ in 0..100 {
        sleep(HALF / 100).await;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kib: u64 = resident.context("no VmRSS")?.trim_end_matches("kB").trim().parse()?;
        peak = peak.max(kib >> 10);
    }
    Ok(peak)
}
