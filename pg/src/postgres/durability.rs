//! Making a successful commit mean that the disk and the synchronous standby have it (ALL-1).
//!
//! Postgres makes a commit wait for them only if `synchronous_commit` is not `off` and the
//! transaction has written WAL. If the wait for the standby is cancelled, the commit becomes visible
//! on the primary alone, and only a warning says so. A repeat then finds the result and writes
//! nothing, so it needs a WAL record of its own: WAL is replicated in order, and a standby that has
//! that record has everything that the repeat read.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use fencepost_core::storage::{Action, Answer, Lock, OnConflict};
use tokio_postgres::AsyncMessage;

use crate::platform::{Cause, Failure};

/// Makes the current transaction's commit synchronous and, if the server has synchronous standbys,
/// writes a WAL record. A logical decoding message is the one record that changes no row and needs
/// no grant.
pub const REQUIRE_DURABLE_COMMIT: &str = "SELECT pg_catalog.set_config('synchronous_commit',
        coalesce(nullif(pg_catalog.current_setting('synchronous_commit'), 'off'), 'on'), true),
    CASE WHEN pg_catalog.current_setting('synchronous_standby_names') <> ''
        AND NOT pg_catalog.pg_is_in_recovery()
    THEN pg_catalog.pg_logical_emit_message(true, 'fencepost', '')::text END";

/// The column of [`REQUIRE_DURABLE_COMMIT`] that is null unless the server has synchronous standbys.
pub const STANDBY_COLUMN: usize = 1;

/// [`REQUIRE_DURABLE_COMMIT`] for a connection whose notices are inspected. It also keeps a higher
/// `client_min_messages` from hiding the warning for a cancelled wait.
pub static PREPARE_COMMIT: LazyLock<String> =
    LazyLock::new(|| format!("SET LOCAL client_min_messages = warning; {REQUIRE_DURABLE_COMMIT}"));

/// The strongest access to tables that a transaction has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableAccess {
    #[default]
    None,
    /// A read without a lock.
    Read,
    /// A search for unlocked rows. On its own it is a poll and not a repeat, since a repeat has to
    /// wait for the locks of the first attempt.
    Poll,
    /// A write or a blocking lock that is not known to have matched a row.
    Attempt,
    /// A row was written or locked, either of which writes WAL.
    Write,
}

impl TableAccess {
    /// The access once `action` has succeeded. `answer` is `None` if it has not been received yet.
    pub fn include(self, action: &Action, answer: Option<&Answer>) -> Self {
        let has_rows = answer.is_some_and(|answer| !answer.rows.is_empty());
        self.max(match action {
            Action::Begin(_) => return Self::None,
            Action::Insert { rows, on_conflict: OnConflict::Fail, .. } if !rows.is_empty() => {
                Self::Write
            }
            Action::Get { lock: Some(lock), .. } | Action::Scan { lock: Some(lock), .. } => {
                match lock {
                    _ if has_rows => Self::Write,
                    Lock { skip_locked: true, .. } => Self::Poll,
                    Lock { skip_locked: false, .. } => Self::Attempt,
                }
            }
            _ if action.writes() && has_rows => Self::Write,
            _ if action.writes() => Self::Attempt,
            _ if action.table().is_some() => Self::Read,
            _ => Self::None,
        })
    }

    /// Whether the transaction may be a repeat that has written no WAL.
    pub fn needs_wal_record(self) -> bool {
        matches!(self, Self::Read | Self::Attempt)
    }
}

/// Suspends a platform's own writes from the loss of a session until a commit is acknowledged again.
///
/// While the standby is down, every commit stalls, is cancelled and takes effect unconfirmed. Without
/// this, a worker would keep claiming messages that it never receives, until they ran out of attempts.
#[derive(Clone, Default)]
pub struct CircuitBreaker(Arc<AtomicBool>);

impl CircuitBreaker {
    pub fn is_open(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn open(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn close(&self) {
        self.0.store(false, Relaxed);
    }
}

/// Detects, among a connection's notices, that a commit stopped waiting for its standby.
#[derive(Clone, Default)]
pub struct CancelledWaitDetector(Arc<AtomicBool>);

impl CancelledWaitDetector {
    pub fn inspect_message(&self, message: &AsyncMessage) {
        // The text is localised and the SQLSTATE is that of any warning.
        if let AsyncMessage::Notice(notice) = message
            && notice.routine() == Some("SyncRepWaitForLSN")
        {
            tracing::warn!("a commit was not acknowledged by a synchronous standby");
            self.0.store(true, Relaxed);
        }
    }

    /// Fails if any wait on this connection was cancelled. The driver delivers the notice before
    /// the result of the commit.
    pub fn check_commits(&self) -> Result<(), Failure> {
        if !self.0.load(Relaxed) {
            return Ok(());
        }
        let message = "the wait for a synchronous standby was cancelled: the transaction has \
                       committed on the primary, and may be lost in a failover";
        Err(Failure::new(Cause::Lost, message))
    }
}
