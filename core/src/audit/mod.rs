//! The audit trail: records that commit with the work they describe.
//!
//! Lock order: records come last, after every row of the work and its receipts.

mod calls;
mod rules;
pub mod tables;
mod trail;
mod transactions;

pub use calls::*;
pub(crate) use trail::Trail;

use crate::protocol;
use crate::receipt::{Forget, Receipt};

protocol! {
    /// Records of who did what, which nobody can change.
    pub struct Audit = "audit", version 1;
    tables [tables::AuditRecord, tables::AuditSettings, Receipt];
    sequences [];
    commands [Append, ReadPage, Prune, Configure, Forget];
}
