//! A client's settings.

use std::{sync::Arc, time::Duration};

use fencepost_core::storage::Patience;
use fencepost_core::{Invalid, Span, check_range};

use super::Observer;

/// A client's settings. Rules that replicas must agree on are in the database instead (ALL-9).
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of the pool: 1 to 1,024, by default 16. Transactions from
    /// [`begin`](super::Client::begin) may fill it; two more connections are reserved for the
    /// library's own calls, and listening for hints takes another.
    pub connections: u32,
    /// How long a call may take, retries included: 1 ms to 10 minutes, by default 30 s.
    pub deadline: Duration,
    /// After this much silence the client gives a connection up, and the server ends a transaction
    /// of the client's and frees its locks: 100 ms to 10 minutes, by default 10 s. Keep it well
    /// under the deadline, which leaves time to resolve a lost reply. Connections that are idle
    /// for this long are closed, except one.
    pub stall: Duration,
    /// How long a batch waits for a row before setting it aside: 1 ms to `stall`, by default 100 ms.
    pub lock_wait: Duration,
    /// Is shown every call and its result.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            connections: 16,
            deadline: Duration::from_secs(30),
            stall: Duration::from_secs(10),
            lock_wait: Duration::from_millis(100),
            observer: None,
        }
    }
}

impl Options {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let (longest, stall) = (Span::seconds(600), self.stall.into());
        check_range("the number of connections", self.connections, 1..=1024)?;
        check_range("the deadline", self.deadline.into(), Span::millis(1)..=longest)?;
        check_range("the stall time", stall, Span::millis(100)..=longest)?;
        check_range("the lock wait", self.lock_wait.into(), Span::millis(1)..=stall)
    }

    pub(super) fn patience(&self) -> Patience {
        let whole_millis = |duration: Duration| Span::millis(duration.as_millis() as i64);
        Patience { lock: whole_millis(self.lock_wait), idle: whole_millis(self.stall) }
    }
}
