//! What can be asked of a queue, and what it answers.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::receipt::DEFAULT_WINDOW;
use crate::{Conflict, Fence, Id, Lease, LeaseLost, Payload, Span, Text, Timestamp, When};

/// The most messages in one claim or one page.
pub const MAX_BATCH: u32 = 1024;
/// An error text is cut to this many bytes.
pub const MAX_ERROR_BYTES: usize = 4096;
/// The error that a claim records for a message whose lease had expired.
pub const LEASE_EXPIRED_ERROR: &str =
    "the lease expired without a result: the worker crashed, stalled or lost its connection";

/// Adds a message, and answers with the time at which it was first added. The key is the call's
/// identity: the same key with another payload is a conflict, while `available` may differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Enqueue {
    /// The queue: 1 to 128 bytes.
    pub queue: Text,
    /// The idempotency key: 1 to 512 bytes.
    pub key: Text,
    /// The content.
    pub payload: Payload,
    /// When it may first be claimed.
    #[serde(default)]
    pub available: When,
}

/// Leases up to `limit` due messages, earliest due first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    /// The queue.
    pub queue: Text,
    /// The claim's identity.
    pub id: Id,
    /// Who claims, for operators: 1 to 256 bytes.
    pub worker: Text,
    /// The most messages to take.
    pub limit: u32,
    /// The length of each lease.
    pub lease: Span,
    /// If set, messages that were due before this time may be passed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    /// The keys that an earlier try of this claim chose, if its commit is in doubt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chosen: Vec<Text>,
    /// Whether to end with the first [suspect](Claimed::suspect), so that the caller can run it alone.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub stop_at_suspect: bool,
    /// The claim ends with the message that brings its payloads to this many bytes. The default
    /// and the maximum is [`MAX_READ_BYTES`](crate::storage::MAX_READ_BYTES).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// What a claim got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claimed {
    /// The messages leased.
    pub messages: Vec<Delivery>,
    /// The keys of due messages that had no attempt left, and are now dead.
    #[serde(default)]
    pub dead: Vec<Text>,
    /// Whether these are the messages that an earlier try of this claim leased.
    #[serde(default)]
    pub repeat: bool,
    /// The due time that the claim got to. Another [from](Claim::from) there misses only messages
    /// that were locked, or slow to commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<Timestamp>,
    /// The key of the last message, if the claim [stopped](Claim::stop_at_suspect) there. A message
    /// is suspected of crashing its worker from the expiry of a lease until a failure is reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Text>,
}

/// A message under a lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delivery {
    /// The idempotency key.
    pub key: Text,
    /// The content.
    pub payload: Payload,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The lease. A key's fences only rise, also when it is redriven, or pruned and used again.
    pub lease: Lease,
}

/// A holder's word on its message. It needs the live lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Report {
    /// The queue.
    pub queue: Text,
    /// The message.
    pub key: Text,
    /// The holder's fence. With the key, it is the identity of a verdict that ends the lease.
    pub fence: Fence,
    /// What the holder says.
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// What a holder can say.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "f", rename_all = "snake_case")]
pub enum Verdict {
    /// The work goes on: the lease is to last this long from now, unless it already lasts longer.
    Extend {
        /// The call's identity.
        id: Id,
        /// The new length.
        lease: Span,
    },
    /// The work is done.
    Complete,
    /// The work failed. The message is pending again, or dead if that was its last attempt.
    Retry {
        /// Why. Any text will do: what cannot be stored is cut or replaced.
        error: Text,
        /// When to try again.
        #[serde(default)]
        available: When,
    },
    /// The work was never started. The message is pending again and gets its attempt back.
    Release {
        /// When it may be claimed again.
        #[serde(default)]
        available: When,
    },
}

/// Where a message stands after a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It is still claimed.
    Claimed {
        /// When the lease lapses.
        expires_at: Timestamp,
    },
    /// It waits for another claim.
    Pending {
        /// When it is due.
        available_at: Timestamp,
    },
    /// It is completed.
    Completed,
    /// It is dead.
    Dead,
}

/// Why a queue would not do as asked. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// The caller no longer holds the message.
    #[error(transparent)]
    LeaseLost(#[from] LeaseLost),
    /// The queue has no message with this key.
    #[error("no such message")]
    Unknown,
    /// Only a dead message can be redriven or purged.
    #[error("the message is not dead")]
    NotDead,
    /// The identity was already used for something else.
    #[error("{}", Conflict)]
    Conflict,
}

impl From<Conflict> for Refusal {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}

/// An operator's word on a dead message.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Triage {
    /// The queue.
    pub queue: Text,
    /// The message.
    pub key: Text,
    /// The call's identity.
    pub id: Id,
    /// What to do with it.
    #[serde(rename = "f")]
    pub remedy: Remedy,
}

crate::words! {
    /// What can be done with a dead message.
    pub enum Remedy {
        /// Make it pending, with all of its attempts.
        Redrive = "redrive",
        /// Remove it.
        Purge = "purge",
    }
}

/// Removes completed messages whose retention has passed, and forgets the keys of removed messages
/// once the window has. Dead messages stay until an operator redrives or purges them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prune {
    /// The queue.
    pub queue: Text,
    /// The most rows of each sort to work on: 1 to 10,000.
    pub limit: u32,
}

/// What a [`Prune`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pruned {
    /// The keys of the messages removed.
    pub removed: Vec<Text>,
    /// The keys of removed messages that are no longer remembered, and may be used anew.
    #[serde(default)]
    pub forgotten: Vec<Text>,
}

/// Sets a queue's rules for every replica (ALL-9).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Configure {
    /// The queue.
    pub queue: Text,
    /// The call's identity.
    pub id: Id,
    /// The new rules.
    pub settings: Settings,
}

/// A queue's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    /// How many times a message may be claimed: 1 to 1,000, by default 8.
    pub max_attempts: u32,
    /// How long a completed message is kept, by default 30 days.
    pub retention: Span,
    /// How long an identity is remembered at least, by default 24 hours.
    pub window: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_attempts: 8, retention: Span::days(30), window: DEFAULT_WINDOW }
    }
}

/// Lists dead messages, in the order they died.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeadLetters {
    /// The queue.
    pub queue: Text,
    /// The time of death and the key of the last letter of the page before.
    pub after: Option<(Timestamp, Text)>,
    /// The most to list.
    pub limit: u32,
    /// Ends the page early, as [`Claim::max_bytes`] ends a claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// A dead message.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeadLetter {
    /// The idempotency key.
    pub key: Text,
    /// The content.
    pub payload: Payload,
    /// How many times it was claimed.
    pub attempts: u32,
    /// The last failure: what a holder reported, or that a lease expired.
    pub error: Option<Text>,
    /// When it died.
    pub died_at: Timestamp,
}

/// Counts a queue's unfinished and dead messages, exactly. It costs as much as reading them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stats {
    /// The queue.
    pub queue: Text,
}

/// A queue's depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Depth {
    /// Messages that are due: pending, or claimed under a lease that has lapsed.
    pub ready: u64,
    /// Pending messages that are not due yet.
    pub scheduled: u64,
    /// Messages under a live lease.
    pub in_flight: u64,
    /// Dead messages.
    pub dead: u64,
    /// For how long the oldest ready message has been due.
    pub oldest_ready: Option<Span>,
}

/// Returns how long ago the oldest live lease was granted, if there is one. It reads the messages
/// that fall due before the last live lease expires.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OldestInFlight {
    /// The queue.
    pub queue: Text,
}
