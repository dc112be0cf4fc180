//! The queue: a transactional outbox with fenced leases.
//!
//! Lock order: messages in key order, then a queue's settings, then receipts.

mod calls;
mod rules;
pub mod tables;
mod transactions;

pub use calls::*;

use crate::receipt::{Forget, Receipt};
use crate::{Text, protocol};

protocol! {
    /// Named queues of messages, each claimed under a lease until it is completed or dead.
    pub struct Queue = "queue", version 2, oldest client 1;
    tables [tables::Message, tables::QueueSettings, Receipt];
    sequences [];
    commands [
        Enqueue, Claim, Report, Triage, Prune, Configure, DeadLetters, Stats, OldestInFlight, Forget,
    ];
}

/// The topic of the hints that a queue has new work, and the scope of its receipts.
pub fn topic(queue: &str) -> Text {
    ["queue/", queue].concat().into()
}
