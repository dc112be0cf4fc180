//! Coordination protocols on Postgres, for services.
//!
//! A [`Client`] runs the commands of [`fencepost_core`] over a pool of connections, and each
//! protocol has a handle on it. The simulator runs this same code: only what is below
//! [`platform`] differs.

mod background;
mod backoff;
mod client;
mod paging;
pub mod platform;
pub mod postgres;
mod worker;

pub mod access;
pub mod audit;
pub mod budget;
pub mod journal;
pub mod log;
pub mod queue;
pub mod quota;

#[doc(hidden)]
pub use background::panic_message;
pub use backoff::Backoff;
pub use client::{
    Client, Enclosing, Error, Health, Hints, Observer, Options, Sighting, Told, Transaction,
};
pub use fencepost_core::{
    self as core, Amount, Conflict, Done, Fence, Id, IdCandidates, Invalid, Lease, LeaseLost,
    Payload, Span, Text, Timestamp, When,
};
