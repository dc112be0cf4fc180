//! Access: credentials, and the policy snapshots that replicas cache.
//!
//! The one row of the directory guards every credential and snapshot, and every count and absence
//! of them. It also numbers their changes in commit order, which is what subscribers follow.
//! Lock order: [accounts](crate::quota) in key order, then the directory, then the rest. A row
//! that may be written is locked as well, so that an edit by hand is seen and not overwritten.

mod calls;
mod catalog;
mod reads;
mod rules;
mod snapshot;
pub mod tables;
mod transactions;

pub use calls::*;
pub(crate) use catalog::Republisher;
pub use snapshot::*;

use crate::audit::tables::{AuditRecord, AuditSettings};
use crate::quota::tables::{AccountRow, LeaseRow, RejectionRow, UsageRow};
use crate::quota::{Administer, Ingest, Prune, Reclaim, Roll, Trade};
use crate::receipt::{Forget, Receipt};
use crate::{Command, Decided, Invalid, Ruling, check_text, protocol};

protocol! {
    /// Credentials and snapshots. They follow their accounts, so every command that changes the
    /// ledger is one of this protocol's too.
    pub struct Access = "access", version 1;
    tables [
        tables::CredentialRow, tables::ActivityRow, tables::Directory, tables::SnapshotRow,
        AccountRow, LeaseRow, UsageRow, RejectionRow, AuditRecord, AuditSettings, Receipt,
    ];
    sequences [];
    commands [
        Issue, Revoke, Publish, Remove, Credentials, LastUse, Resolve, Principals, Changes,
        Administer, Trade, Ingest, Reclaim, Roll, Prune, Forget,
    ];
}

/// The topic of the hints that a snapshot has changed, and the scope of this protocol's receipts.
pub const TOPIC: &str = "access";

fn check_principal(principal: &str) -> Result<(), Invalid> {
    check_text("the principal", principal, 256)
}
