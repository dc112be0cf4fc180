//! Usage events, and what becomes of them.

use alloc::{sync::Arc, vec::Vec};

use serde::{Deserialize, Serialize};

use crate::{Amount, Fence, Id, Text, Timestamp, words};

/// The most events in one ingest, and the most rejections in one page.
pub const MAX_EVENTS: u32 = 4096;

/// Units that were spent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Usage {
    /// The event's identity, among those of all accounts.
    pub id: Id,
    /// The account to bill.
    pub account: Text,
    /// What paid for it.
    pub source: Source,
    /// How many units.
    pub units: Amount,
    /// When it occurred, if that is not just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occurred_at: Option<Timestamp>,
    /// The credential that was presented.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Id>,
    /// The revision of the policy that priced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<[u8; 32]>,
}

impl Usage {
    /// An event of just now, with no credential and no revision.
    pub fn new(id: impl Into<Id>, account: impl Into<Text>, source: Source, units: Amount) -> Self {
        let (id, account) = (id.into(), account.into());
        Self { id, account, source, units, occurred_at: None, credential: None, revision: None }
    }
}

/// What paid for some usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A lease.
    Lease {
        /// Its id.
        id: Id,
        /// Its fence.
        fence: Fence,
    },
    /// Nothing: the event both funds and bills its account.
    Overage,
}

impl From<&super::Grant> for Source {
    fn from(grant: &super::Grant) -> Self {
        Self::Lease { id: grant.id, fence: grant.lease.fence }
    }
}

/// Records usage. Each event is answered on its own, so a bad one never fails the rest (QUO-4).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ingest {
    /// Up to 4,096 events.
    pub events: Arc<[Usage]>,
}

/// What an [`Ingest`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ingested {
    /// The fate of each event, in order.
    pub fates: Vec<Fate>,
    /// How many accepted events name no credential of their account.
    #[serde(default)]
    pub unattributed: u32,
}

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It is billed.
    Accepted,
    /// It had been billed before.
    Duplicate,
    /// It is not billed, and is kept for an operator. If it is sent again, it is judged afresh.
    Rejected(Reason),
}

words! {
    /// Why an event was rejected.
    pub enum Reason {
        /// Its account's name or its time is out of range.
        Malformed = "malformed",
        /// Another event was billed under its id.
        Conflict = "conflict",
        /// There is no such account.
        UnknownAccount = "unknown_account",
        /// There is no such lease, or its retention has passed.
        UnknownLease = "unknown_lease",
        /// The lease is another account's.
        WrongAccount = "wrong_account",
        /// The fence is not the lease's.
        WrongFence = "wrong_fence",
        /// It is more than the lease has left.
        TooMuch = "too_much",
        /// The account's deposits and overage together would pass 2^63-1.
        Overflow = "overflow",
        /// A row that it needs is corrupt. Send it again once that is repaired.
        Unreadable = "unreadable",
    }
}

/// Reads the event that was billed under an id, as it was given.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup {
    /// The event's id.
    pub id: Id,
}

/// Lists rejected events, earliest first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rejections {
    /// The time and the id of the last rejection of the page before.
    pub after: Option<(Timestamp, Id)>,
    /// The most to list: 1 to 4,096.
    pub limit: u32,
}

/// An event that was rejected. It is listed once for each reason, however often it was sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rejection {
    /// The rejection's own id.
    pub id: Id,
    /// The event.
    pub usage: Usage,
    /// Why.
    pub reason: Reason,
    /// When it was first rejected.
    pub rejected_at: Timestamp,
}
