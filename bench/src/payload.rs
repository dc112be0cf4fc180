//! The payloads that every side sends, and the check on those it delivers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use fencepost_pg::{Payload, log::Log};

const PAYLOAD_BYTES: usize = 200;

/// Text, because the peers store JSON.
pub fn payload(number: u64) -> String {
    format!("{number:0PAYLOAD_BYTES$}")
}

/// The numbers of a backlog's payloads, a thousand at a time.
pub fn chunks(backlog: u64) -> impl Iterator<Item = Range<u64>> {
    (0..backlog).step_by(1_000).map(move |start| start..backlog.min(start + 1_000))
}

/// Publishes a backlog, and folds it.
pub async fn fill_log(log: &Log, backlog: u64) -> Result<()> {
    for numbers in chunks(backlog) {
        log.publish(numbers.map(|number| Payload::new(payload(number)))).await?;
    }
    while log.fold().await?.more {}
    Ok(())
}

/// Checks that each payload arrives whole, only once, and in its key's order.
#[derive(Clone, Debug)]
pub struct Deliveries {
    keys: u64,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Debug, Default)]
struct Progress {
    count: u64,
    count_by_key: HashMap<u64, u64>,
}

impl Deliveries {
    pub fn unordered() -> Self {
        Self::ordered(u64::MAX)
    }

    /// Payload `number` belongs to the key `number % keys`.
    pub fn ordered(keys: u64) -> Self {
        Self { keys, progress: Arc::default() }
    }

    pub fn record(&self, payload: impl AsRef<[u8]>) -> Result<()> {
        let payload = payload.as_ref();
        ensure!(payload.len() == PAYLOAD_BYTES, "a payload of {} bytes arrived", payload.len());
        let number: u64 = str::from_utf8(payload)?.parse()?;
        let mut progress = self.progress.lock().expect("no holder panics");
        let earlier = progress.count_by_key.entry(number % self.keys).or_default();
        ensure!(*earlier == number / self.keys, "payload {number} came twice or out of order");
        *earlier += 1;
        progress.count += 1;
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.progress.lock().expect("no holder panics").count
    }
}
