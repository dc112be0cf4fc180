//! The load driver that every side shares.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

/// How long a measurement lasts, unless its work runs out first.
pub const DURATION: Duration = Duration::from_secs(2);

/// Enough for every connection to open and for Postgres to settle on its plans.
const WARM_UP_CALLS: u64 = 10;

/// One call by one caller.
#[derive(Clone, Copy)]
pub struct Call {
    /// Counts from zero.
    pub caller: u64,
    /// Unique within a measurement.
    pub number: u64,
}

impl Call {
    /// One of `keys` keys, spread evenly and the same for every side.
    pub fn key(self, keys: u64) -> u64 {
        (self.number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % keys
    }
}

#[derive(Default)]
pub struct Measurement {
    /// Items done while the clock ran.
    pub timed: u64,
    /// Items done in all, warm-up included: what the database must show.
    pub total: u64,
    pub elapsed: Duration,
    /// Of each timed call. Empty for a side that makes its calls out of sight.
    pub latencies: Vec<Duration>,
    /// Of each of the library's calls, where an item takes several.
    pub calls: BTreeMap<&'static str, Vec<Duration>>,
}

impl Measurement {
    pub fn per_second(&self) -> f64 {
        self.timed as f64 / self.elapsed.as_secs_f64()
    }

    pub fn latency_ms(&self, percentile: usize) -> Option<f64> {
        let rank = self.latencies.len().checked_sub(1)? * percentile / 100;
        Some(self.latencies.clone().select_nth_unstable(rank).1.as_secs_f64() * 1e3)
    }
}

/// Concurrent callers, each of which makes its next call when the last has returned.
#[derive(Clone, Copy)]
pub struct Load {
    callers: u64,
    duration: Duration,
    pause: Duration,
}

impl Load {
    pub fn callers(callers: u64) -> Self {
        Self { callers, duration: DURATION, pause: Duration::ZERO }
    }

    /// Goes on until the work runs out, however long that takes.
    pub fn until_done(self) -> Self {
        Self { duration: Duration::MAX, ..self }
    }

    pub fn lasting(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Lets the system fall idle before each call.
    pub fn pausing(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Warms up, then measures. `operation` gets a clone of `handle` and answers how many items
    /// it did; zero means that the work has run out, and stops that caller.
    pub async fn run<H, F, Fut>(self, handle: &H, operation: F) -> Result<Measurement>
    where
        H: Clone + Send + 'static,
        F: Fn(H, Call) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<u64>> + Send,
    {
        let warm_up = self.until_done().phase(0..WARM_UP_CALLS, handle, &operation).await?;
        let mut measurement = self.phase(WARM_UP_CALLS..u64::MAX, handle, &operation).await?;
        ensure!(measurement.timed > 0, "the work ran out during the warm-up");
        measurement.total = warm_up.timed + measurement.timed;
        Ok(measurement)
    }

    async fn phase<H, F, Fut>(
        self,
        turns: std::ops::Range<u64>,
        handle: &H,
        operation: &F,
    ) -> Result<Measurement>
    where
        H: Clone + Send + 'static,
        F: Fn(H, Call) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<u64>> + Send,
    {
        let start = Instant::now();
        let mut callers = JoinSet::new();
        for caller in 0..self.callers {
            let (turns, handle, operation) = (turns.clone(), handle.clone(), operation.clone());
            callers.spawn(async move {
                let (mut items, mut latencies) = (0, Vec::new());
                for turn in turns.take_while(|_| start.elapsed() < self.duration) {
                    if !self.pause.is_zero() {
                        tokio::time::sleep(self.pause).await;
                    }
                    let call = Call { caller, number: turn * self.callers + caller };
                    let called = Instant::now();
                    let calling = operation(handle.clone(), call);
                    match calling.await? {
                        0 => break,
                        done => items += done,
                    }
                    latencies.push(called.elapsed());
                }
                anyhow::Ok((items, latencies))
            });
        }
        let mut measurement = Measurement::default();
        while let Some(caller) = callers.join_next().await {
            let (items, latencies) = caller??;
            measurement.timed += items;
            measurement.latencies.extend(latencies);
        }
        Ok(Measurement { elapsed: start.elapsed(), ..measurement })
    }
}
