//! The journal: ordered delivery to several consumers.
//!
//! An event is stored once. For each consumer and ordering key with work left, one
//! [`Head`](tables::Head) points at the earliest unresolved event and carries its lease. A claim
//! reads heads only, so neither backlog nor history nor a blocked key is ever in its way.
//!
//! Lock order: journals, then consumers, then events, then heads in key order, then receipts.
//! - A journal's row guards its positions, its count, its set of consumers and every removal.
//! - A consumer's row is share-locked by its deliveries, so that none outlasts its retirement.
//! - A head guards the absence of a later event of its key, because an append locks it too.

mod calls;
mod rules;
pub mod tables;
mod transactions;

pub use calls::*;

use crate::receipt::{Forget, Receipt};
use crate::{Text, protocol};

protocol! {
    /// Named journals of events, which each consumer receives in the order of their keys.
    pub struct Journal = "journal", version 1;
    tables [tables::Book, tables::Entry, tables::Consumer, tables::Head, tables::Note, Receipt];
    sequences [tables::NOTES];
    commands [
        Append, Enrol, CatchUp, Consumers, Claim, Report, Triage, Maintain, Configure, Quarantined,
        Stats, Forget,
    ];
}

/// The topic of the hints that a journal has new work, and the scope of its receipts.
pub fn topic(journal: &str) -> Text {
    ["journal/", journal].concat().into()
}
