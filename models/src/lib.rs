//! What each Fencepost protocol promises, as small executable specifications.
//!
//! A spec is naive on purpose: maps and sums, recomputed. It shares data types with
//! `fencepost-core` but no rule, so a fault in one is not repeated in the other. The same spec
//! serves the simulator's oracle, the history checker and the exhaustive check.
//!
//! Every protocol has the same files: `about` (invariants and prose), `state` (what the model
//! remembers), `spec` (what a call may answer: [`Spec`]), `effects` (what a change does), `storage`
//! ([`Storage`]) and `search` ([`Search`]).

mod byte_budget;
pub mod common;
#[cfg(feature = "exhaustive")]
pub mod exhaustive;
mod findings;
mod invariant;
mod memory;
mod sorted;
mod source;
mod spec;
mod stored;

pub mod access;
pub mod audit;
pub mod budget;
pub mod journal;
pub mod log;
pub mod queue;
pub mod quota;

pub use findings::Findings;
pub use invariant::{About, Invariant, Probe, Verdict, Violation};
pub use memory::{Memory, Rules};
pub use sorted::{Select, SortedRows, find_lowest_key};
pub use source::Source;
pub use spec::{Call, Event, Model, Moment, Part, Search, Spec, Storage};
pub use stored::{RowIterator, RowSource, SequenceState, Stored};
