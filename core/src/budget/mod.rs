//! Budgets: reserve an estimate, settle the real cost.
//!
//! A namespace's row guards every row of that namespace, and every absence. It carries the
//! namespace's totals whether or not it has a cap, so a cap can be turned on at any time (BUD-6),
//! and no call ever adds up holds or subjects.
//!
//! Lock order: namespaces in key order, then subjects, reservations and receipts.

mod books;
mod calls;
mod rules;
pub mod tables;
mod transactions;

pub use calls::*;

use crate::protocol;
use crate::receipt::{Forget, Receipt};

protocol! {
    /// Caps on what the subjects of a namespace may spend, each and together.
    pub struct Budget = "budget", version 1;
    tables [tables::Namespace, tables::Subject, tables::Reservation, Receipt];
    sequences [];
    commands [Reserve, Settle, Configure, Read, Expire, Prune, Forget];
}
