//! The journal's specification.

mod about;
mod effects;
mod noted;
mod search;
mod spec;
mod state;
mod storage;

pub use about::*;
pub use state::JournalSpec;
