//! What comes of a replay.

use std::ops::AddAssign;

use fencepost_core::storage::Answer;
use fencepost_pg::platform::{Cause, Failure};

use crate::database::Entry;
use crate::server;

/// A replay in which Postgres agreed with everything that it was asked.
#[derive(Debug)]
pub struct Replay {
    /// What was compared.
    pub tally: Tally,
    /// Why the replay ended early, if it did. The final rows were then not compared.
    pub unforceable: Option<Unforceable>,
    /// The log, with Postgres's results in place of the simulated ones as far as it followed.
    pub log: Vec<Entry>,
}

/// Counts of what happened alike on both databases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Tally {
    /// Statements sent.
    pub statements: u64,
    /// Lock waits that were predicted, and seen in `pg_blocking_pids`.
    pub waits: u64,
    /// Statements that failed, for any reason.
    pub errors: u64,
    /// Those that failed as the victim of a deadlock.
    pub deadlocks: u64,
    /// Those that were cancelled while they waited.
    pub lock_timeouts: u64,
    /// Transactions that did not commit.
    pub aborted: u64,
    /// Connections that were cut in mid-transaction.
    pub dropped: u64,
    /// Crashes of the database.
    pub crashes: u64,
}

impl Tally {
    pub(super) fn count_failure(&mut self, cause: Cause) {
        self.errors += 1;
        self.deadlocks += u64::from(cause == Cause::Deadlock);
        self.lock_timeouts += u64::from(cause == Cause::LockTimeout);
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.statements += more.statements;
        self.waits += more.waits;
        self.errors += more.errors;
        self.deadlocks += more.deadlocks;
        self.lock_timeouts += more.lock_timeouts;
        self.aborted += more.aborted;
        self.dropped += more.dropped;
        self.crashes += more.crashes;
    }
}

/// The first step of a run that a real server cannot be made to follow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize)]
#[error(
    "Postgres cannot be made to follow entry {entry}, where {reason}; {statements} statements start later"
)]
pub struct Unforceable {
    /// Its position in the log.
    pub entry: usize,
    /// What happens there.
    pub reason: &'static str,
    /// How many statements start from there on, and so cannot be compared.
    pub statements: usize,
}

/// The two databases disagreed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize)]
#[error(
    "the simulated database and Postgres disagree at entry {entry}\n  statement: {statement}\n  \
     SQL:       {sql}\n  simulated: {simulated}\n  Postgres:  {real}"
)]
pub struct Divergence {
    /// The position in the log.
    pub entry: usize,
    /// The statement's session and site.
    pub statement: String,
    /// Its SQL, with the values written in.
    pub sql: String,
    /// What the simulated database did.
    pub simulated: String,
    /// What Postgres did.
    pub real: String,
}

/// Why a replay failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The simulated database cannot be trusted.
    #[error(transparent)]
    Diverged(#[from] Box<Divergence>),
    /// The server could not be reached, or refused what the replayer itself asked of it.
    #[error(transparent)]
    Server(#[from] server::Error),
    /// A connection could not be opened, or was lost.
    #[error(transparent)]
    Connection(#[from] Failure),
    /// The URL leads to a pooler.
    #[error("a replay needs sessions of its own: give the URL of Postgres itself, not of a pooler")]
    Pooled,
    /// A table cannot be made in Postgres.
    #[error(transparent)]
    Invalid(#[from] fencepost_core::Invalid),
    /// The run cannot be exported.
    #[error(transparent)]
    Unforceable(#[from] Unforceable),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Server(error.into())
    }
}

/// A result in one line.
pub(super) fn describe(result: &Result<Answer, Failure>) -> String {
    match result {
        Ok(Answer { rows, clock: None, .. }) => format!("{rows:?}"),
        Ok(Answer { rows, clock: Some(clock), .. }) => format!("{rows:?} at {clock}"),
        Err(failure) => format!("fails as {:?}: {failure}", failure.cause),
    }
}
