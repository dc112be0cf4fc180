//! Finding out whether the database can be reached.

use std::time::Duration;

use fencepost_core::{Command, Ruling, Timestamp, Tx};
use serde::{Deserialize, Serialize};

use super::{Client, Error};

/// The database answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health {
    /// How long that took, the wait for a connection included.
    pub latency: Duration,
    /// What its clock read.
    pub clock: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Ping;

impl Command for Ping {
    type Outcome = Timestamp;
    const NAMES: &[&str] = &["ping"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let now = tx.clock();
        tx.commit();
        Ok(std::iter::repeat_n(now.await, batch.len()).collect())
    }
}

impl Client {
    /// Runs an empty transaction the way that any call would, and fails if that takes longer than
    /// `patience`. Concurrent checks share one.
    pub async fn health(&self, patience: Duration) -> Result<Health, Error> {
        let asked = self.elapsed();
        let clock = self.until(asked.saturating_add(patience), self.call(Ping)).await;
        Ok(Health { clock: clock.ok_or(Error::TimedOut(None))??, latency: self.elapsed() - asked })
    }
}
