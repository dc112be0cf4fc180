//! The log: events that commit with their transaction, in one dense order that all readers share.
//!
//! A number is held by its row's primary key, for which a placeholder may compete. That cannot
//! close a jump of billions, so one placeholder may also stand for a run of numbers. A run starts
//! more than [`NEAR`] above any committed event, so the usual publisher, who is nearer than that,
//! shares no lock with anybody. One who is further holds the gate, shared, until it commits, and a
//! run is closed only by whoever holds the gate alone.
//!
//! The head's row admits one fold at a time. The settings' row guards the set of subscribers, the
//! placeholders and what is trimmed.
//!
//! A fold tells groups apart by their identities, which may be reused once they are forgotten. So a
//! publisher locks its identity before it draws numbers, and groups that share one never interleave.
//!
//! Lock order: identities, settings, subscribers, the head, events by rising sequence, the gate,
//! receipts.

mod calls;
mod rules;
pub mod tables;
mod transactions;

pub use calls::*;

use tables::{LogEvent, LogGate, LogHead, LogSettings, LogSubscriber};

use crate::protocol;
use crate::receipt::{Forget, Receipt};

protocol! {
    /// Groups of events, read in the order of their numbers or in the order that folds give them.
    pub struct Log = "log", version 1;
    tables [LogEvent, LogHead, LogSettings, LogGate, LogSubscriber, Receipt];
    sequences [tables::SEQUENCE];
    commands [Open, Publish, Fold, Read, Close, Manage, Advance, Trim, Checkpoints, Status, Forget];
}

/// The topic of the hints that the lanes have grown, and the scope of publishers' receipts.
pub const TOPIC: &str = "log";
