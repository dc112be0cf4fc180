//! The specification of credentials and snapshots.

mod about;
mod effects;
mod search;
mod spec;
mod state;
mod storage;

pub use about::*;
pub use state::AccessSpec;
