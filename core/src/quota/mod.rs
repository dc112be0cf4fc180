//! The quota ledger: accounts whose units are leased in blocks, and which always balance.
//!
//! An account's row guards its leases, its usage, its receipts and its credentials' activity.
//! Lock order: accounts, then leases, activity and usage, each in key order; or accounts, then the
//! [access](crate::access) directory; and last the rows that are added. A row that may be written
//! is locked even though its account is, so that an edit by hand is seen and not overwritten.

mod accounts;
mod administer;
mod calls;
mod ingest;
mod rules;
mod sweeps;
pub mod tables;
mod transactions;
mod usage;

pub use accounts::*;
pub use calls::*;
pub use usage::*;

use crate::access::tables::{ActivityRow, Directory, SnapshotRow};
use crate::audit::tables::{AuditRecord, AuditSettings};
use crate::receipt::{Forget, Receipt};
use crate::{Abort, Command, Decided, Invalid, Ruling, check_text, protocol};

protocol! {
    /// Accounts with a balance, from which replicas lease units and to which they report usage.
    pub struct Quota = "quota", version 1;
    tables [
        tables::AccountRow, tables::LeaseRow, tables::UsageRow, tables::RejectionRow,
        ActivityRow, Directory, SnapshotRow, AuditRecord, AuditSettings, Receipt,
    ];
    sequences [];
    commands [Administer, Trade, Ingest, Reclaim, Roll, Prune, View, Lookup, Rejections, Forget];
}

pub(crate) fn check_account(account: &str) -> Result<(), Invalid> {
    check_text("the account's name", account, 256)
}

pub(crate) fn check_administrator(name: &str) -> Result<(), Invalid> {
    check_text("the administrator's name", name, 256)
}
