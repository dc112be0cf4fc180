//! Deterministic simulation of coordination protocols on Postgres.
//!
//! A seed expands into a [`Scenario`]. A cluster of turmoil hosts runs it: the real client of
//! `fencepost-pg` under a [`Workload`], against a [simulated Postgres](database). An [`Oracle`]
//! judges the [`Trace`] by the specs of `fencepost-models`, and a failure is [shrunk](shrink) and
//! told as a [`Story`](story::Story).
//!
//! ```
//! use fencepost_sim::{Test, workloads::queue::QueueWorkload};
//!
//! let summary = Test::of::<QueueWorkload>().run();
//! assert_eq!(summary.seeds, 200);
//! ```
//!
//! No feature is on by default. `server` adds throwaway Postgres servers and replay on them, and
//! `cli` adds those and the command line.

#[cfg(feature = "cli")]
pub mod cli;
pub mod database;
pub mod history;
pub mod oracle;
pub mod plants;
pub mod scenario;
#[cfg(feature = "server")]
pub mod server;
pub mod story;
pub mod sweep;
pub mod trace;
pub mod workloads;

// What lies behind the commands is public only for this repository's tests and benchmarks.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod auditor;
#[doc(hidden)]
pub mod explore;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod lockstep;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod stress;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod timeline;

mod cluster;
mod dice;
mod failure;
mod hunt;
mod retime;
mod script;
mod shrink;
mod subject;
mod test;
mod workload;

pub use dice::Dice;
pub use fencepost_models as models;
#[doc(hidden)]
pub use hunt::hunt;
pub use oracle::{Oracle, Run};
#[doc(hidden)]
pub use retime::retime;
pub use scenario::Scenario;
pub use script::script;
pub use shrink::shrink;
pub use subject::{Part, Program, Subject};
pub use sweep::{Summary, Sweep};
pub use test::Test;
pub use trace::Trace;
pub use workload::{Damage, Environment, Replica, Trouble, Work, Workload};
