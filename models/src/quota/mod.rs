//! The quota ledger's specification.

mod about;
mod calendar;
mod effects;
mod parts;
mod search;
mod spec;
mod state;
mod storage;

pub use about::*;
pub use state::QuotaSpec;
pub(crate) use storage::records;
