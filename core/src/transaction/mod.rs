//! Transactions as state machines.
//!
//! A transaction is written as an `async` function over a [`Tx`], but needs no runtime. Asking for
//! something queues a statement. Awaiting an answer that has not come sends everything queued, as
//! one flight. Whatever is still queued at the end goes out with the commit:
//!
//! ```text
//! let rows = tx.run("seats.lock", Seat::KEY.get(keys).for_update());
//! let now = tx.clock();
//! let (mut seats, now) = (rows.await.hold()?, now.await);  // flight 1: begin, lock, clock
//! let outcomes = decide(&mut seats, batch, now);
//! seats.store(tx, "seats.write");
//! Ok(outcomes)                                             // flight 2: write, commit
//! ```

mod machine;
mod patterns;
mod query;
mod rows;
mod tx;

pub use machine::{Abort, Decided, Decision, Machine, Outcomes, Scope, Step, Transaction};
pub use patterns::Swept;
pub use query::{Count, Delete, Get, Insert, Query, Scan, Update};
pub use rows::{Held, Rows};
pub use tx::{Pending, Tx};
