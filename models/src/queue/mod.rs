//! The queue's specification.

mod about;
mod effects;
mod parts;
mod search;
mod spec;
mod state;
mod storage;

pub use about::*;
pub use state::QueueSpec;
