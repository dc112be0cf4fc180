//! The seam between the client and the world.
//!
//! Pooling, batching, deadlines, retries and workers are written once, above these traits. Below
//! them are only SQL text, sockets and timers: tokio and Postgres in production, turmoil and a
//! simulated database under test.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{any::Any, sync::Arc, time::Duration};

use fencepost_core::storage::{Answer, Flight};
use fencepost_core::transaction::Scope;
use fencepost_core::{AnyCommand, Text, Transaction};
use futures_util::{future::BoxFuture, stream::BoxStream};

/// Everything that a client needs from outside. It uses no other clock, task or random number.
pub trait Platform: Any + Send + Sync {
    /// Opens a connection. The client gives up on it by dropping the future.
    fn connect(&self) -> BoxFuture<'static, Result<Box<dyn Connection>, Failure>>;

    /// Starts listening. The stream gives the topics notified from then on, and ends when its
    /// connection is lost.
    fn listen(&self) -> BoxFuture<'static, Result<BoxStream<'static, Text>, Failure>>;

    /// Runs a task in the background.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// The time since some fixed instant, on a clock that never steps and that counts pauses.
    fn elapsed(&self) -> Duration;

    /// Waits until [`elapsed`](Self::elapsed) reaches `deadline`.
    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()>;

    /// Random bits, good enough for identities that must not collide.
    fn random(&self) -> u128;
}

/// One session with the database. Dropping it closes it, which rolls back any open transaction.
pub trait Connection: Any + Send {
    /// Sends a flight in one round trip, and gives an answer for each statement, or the first
    /// failure. A commit behind a failure rolls back; with none, the transaction stays open and
    /// aborted. A connection whose future was dropped, or that was [lost](Cause::Lost), is not
    /// used again.
    fn send(&mut self, flight: Flight) -> BoxFuture<'_, Result<Vec<Answer>, Failure>>;

    /// Makes the transaction whose flights come next. The simulator wraps it, to learn which calls
    /// a commit belongs to and to plant faults.
    fn start(&mut self, batch: Batch) -> Box<dyn Transaction> {
        batch.transaction()
    }

    /// Whether the connection is known to be lost.
    fn is_closed(&self) -> bool {
        false
    }

    /// The time of the connection's latest traffic. Without it, the client takes any round trip
    /// longer than [`Options::stall`](crate::Options::stall) for a stall.
    fn activity(&self) -> Option<Activity> {
        None
    }
}

/// When a connection last sent or received a byte, on the clock of [`Platform::elapsed`].
/// Clones share the value.
#[derive(Clone, Debug, Default)]
pub struct Activity(Arc<AtomicU64>);

impl Activity {
    /// Records that bytes were transferred at `now`.
    pub fn record(&self, now: Duration) {
        self.0.store(now.as_micros() as u64, Ordering::Relaxed);
    }

    /// The latest time recorded, or zero.
    pub fn last_transfer_at(&self) -> Duration {
        Duration::from_micros(self.0.load(Ordering::Relaxed))
    }
}

/// Tells apart the calls of one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// Commands of one type, about to be decided together.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The call that each command belongs to.
    pub calls: Vec<CallId>,
    /// The commands: at least one.
    pub commands: Vec<Arc<dyn AnyCommand>>,
    /// Whose transaction they run in.
    pub scope: Scope,
}

impl Batch {
    /// The state machine that decides the batch.
    pub fn transaction(self) -> Box<dyn Transaction> {
        let first = self.commands[0].clone();
        Box::new(first.machine(self.commands, self.scope))
    }
}

/// A statement or a connection failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What the client can conclude.
    pub cause: Cause,
    /// What the database or the network said. It never holds a password.
    pub message: String,
}

impl Failure {
    /// A failure with this cause and message.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}

/// The kinds of [`Failure`]. All but `Lost` prove that the transaction did not commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The connection broke, could not be made, or leads to a server that cannot take writes.
    /// Anything that was sent may or may not have run, now or later.
    Lost,
    /// A statement waited too long for a lock, or was cancelled.
    LockTimeout,
    /// The transaction was the victim of a deadlock or a serialisation failure.
    Deadlock,
    /// An insert or an update broke a unique key.
    Duplicate,
    /// The server lacks a resource, such as disk space or memory. No command is at fault, so the
    /// whole batch is retried later.
    Transient,
    /// The database refused for another reason, which trying again will not cure.
    Rejected,
}
