//! Coordination protocols for Postgres, with no I/O.
//!
//! This crate never opens a socket, reads a clock, draws a random number or iterates a hash map;
//! being `no_std`, it cannot. A protocol is a set of [tables](table!) and [commands](Command). A
//! batch of commands becomes a [`Transaction`]: a state machine that yields
//! [statements](storage::Statement) as plain data and is resumed with their answers.
//! `fencepost-pg` renders those statements to SQL and `fencepost-sim` interprets them, so the code
//! that is simulated is the code that ships.
//!
//! Every protocol has the same files: `calls` (commands and outcomes), `tables`, `rules` (pure
//! decisions) and `transactions` (what is locked, read and written for them).

#![no_std]

extern crate alloc;

mod amount;
mod command;
mod id;
mod lease;
mod limit;
mod payload;
mod protocol;
pub mod receipt;
pub mod storage;
mod time;
pub mod transaction;

pub mod access;
pub mod audit;
pub mod budget;
pub mod journal;
pub mod log;
pub mod queue;
pub mod quota;

pub use amount::Amount;
pub use command::{AnyCommand, AnyOutcome, Command, Kind, Ruling};
pub use id::{Id, IdCandidates, MIN_WINDOW};
pub use lease::{Fence, Lease, LeaseLost};
pub use limit::{Invalid, check_range, check_text, storable_text};
pub use payload::Payload;
pub use protocol::{Layout, Protocol};
pub use receipt::{Conflict, Done};
pub use storage::{Bytes, Text};
pub use time::{Span, Timestamp, When};
pub use transaction::{Abort, Decided, Transaction, Tx};

/// The tables and sequences of every built-in protocol.
pub const LAYOUTS: &[Layout] = &[
    audit::Audit::LAYOUT,
    log::Log::LAYOUT,
    budget::Budget::LAYOUT,
    quota::Quota::LAYOUT,
    access::Access::LAYOUT,
    journal::Journal::LAYOUT,
    queue::Queue::LAYOUT, // One line a protocol.
];

/// What the macros expand to.
#[doc(hidden)]
pub mod __macro {
    pub use alloc::sync::Arc;
    pub use {serde, serde_json};
}
