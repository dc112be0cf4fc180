//! Holds the simulated database to the real one, by making Postgres follow a simulated run.
//!
//! A [`Replayer`] sends the statements of a [log](crate::database::Entry) in their recorded order,
//! through the production SQL and connections, with the simulated clock. It compares every answer,
//! failure and lock wait, and the rows at the end. [`isolation_spec`] writes the same schedule for
//! Postgres's own `isolationtester`. Nothing here knows a protocol.
//!
//! ```no_run
//! use fencepost_sim::{database::Entry, lockstep::Replayer};
//!
//! # async fn example(url: &str, log: &[Entry]) -> Result<(), fencepost_sim::lockstep::Error> {
//! let replay = Replayer::open(url).await?.replay(log).await?;
//! assert_eq!(replay.unforceable, None);
//! # Ok(()) }
//! ```

mod isolation;
mod replayer;
mod report;
mod schedule;
pub(crate) mod stage;

pub use isolation::isolation_spec;
pub use replayer::Replayer;
pub use report::{Divergence, Error, Replay, Tally, Unforceable};
