//! What can be asked of a journal, and what it answers.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::receipt::DEFAULT_WINDOW;
use crate::{Conflict, Done, Fence, Id, Lease, Payload, Span, Text, Timestamp, words};

/// The most events in one claim or one page.
pub const MAX_BATCH: u32 = 1024;
/// The most consumers of one journal.
pub const MAX_CONSUMERS: usize = 64;
/// The text that explains a quarantine is cut to this many bytes.
pub const MAX_DETAIL_BYTES: usize = 4096;

/// Adds an event. `id` is the call's identity: the same one with another key or payload is a
/// conflict, while `observed_at` may differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Append {
    /// The journal: 1 to 128 bytes.
    pub journal: Text,
    /// The idempotency key: 1 to 512 bytes.
    pub id: Text,
    /// The ordering key: 1 to 512 bytes.
    pub key: Text,
    /// The content.
    pub payload: Payload,
    /// When it happened, by default now. Retention counts from here.
    #[serde(default)]
    pub observed_at: Option<Timestamp>,
    /// How many events one transaction may examine to make room: 1 to 10,000.
    #[serde(default = "default_effort")]
    pub effort: u32,
}

fn default_effort() -> u32 {
    MAX_BATCH
}

/// What an [`Append`] did.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Appended {
    /// The event's position. Positions start at 1 and rise in commit order.
    pub position: Result<Done<i64>, Refusal>,
    /// The fully acknowledged events that were removed to make room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gave_way: Vec<i64>,
    /// The events that were removed to make room although somebody was still owed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<i64>,
}

impl From<Result<Done<i64>, Refusal>> for Appended {
    fn from(position: Result<Done<i64>, Refusal>) -> Self {
        Self { position, gave_way: Vec::new(), dropped: Vec::new() }
    }
}

/// Why a journal would not do as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// There is no room for another event.
    #[error("the journal is full: it stores {stored} events, and its capacity is {capacity}")]
    Full {
        /// How many events are stored.
        stored: u32,
        /// How many may be.
        capacity: u32,
    },
    /// Work that is too large for one transaction comes first: more room to make, or a
    /// [`CatchUp`]. The handle sees to it and asks again.
    #[error("earlier work is unfinished")]
    Unfinished,
    /// No consumer of this name is registered.
    #[error("no such consumer")]
    UnknownConsumer,
    /// The journal has [`MAX_CONSUMERS`] already.
    #[error("a journal has at most {MAX_CONSUMERS} consumers")]
    TooManyConsumers,
    /// No claim has given this event to this consumer.
    #[error("the event was never handed to this consumer")]
    NeverHanded,
    /// The fence is not the current one, or has been spent.
    #[error("stale fence (the latest is {current})")]
    StaleFence {
        /// The latest fence that was handed out.
        current: Fence,
    },
    /// The consumer has acknowledged the event.
    #[error("the event is acknowledged")]
    Acknowledged,
    /// The consumer has quarantined the event.
    #[error("the event is quarantined")]
    Quarantined,
    /// The event is no longer stored.
    #[error("the event is gone")]
    Gone,
    /// Only a quarantined event can be requeued or purged.
    #[error("the event is not quarantined")]
    NotQuarantined,
    /// The identity was already used for something else.
    #[error("{}", Conflict)]
    Conflict,
}

impl From<Conflict> for Refusal {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}

/// Registers or retires a consumer, and answers whether that changed the set of consumers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Enrol {
    /// The journal.
    pub journal: Text,
    /// The consumer: 1 to 128 bytes.
    pub consumer: Text,
    /// The call's identity.
    pub id: Id,
    /// Which of the two.
    #[serde(rename = "f")]
    pub change: Change,
}

words! {
    /// A change to the set of consumers.
    pub enum Change {
        /// The consumer is owed what is stored and all that follows.
        Register = "register",
        /// The consumer is owed nothing more, and its quarantine is given up.
        Retire = "retire",
    }
}

/// Does a page of the work that an [`Enrol`] leaves: finding a new consumer's first event of each
/// key, or clearing a retired one's rows. Until it is finished the name can neither claim nor be
/// registered anew.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CatchUp {
    /// The journal.
    pub journal: Text,
    /// The consumer.
    pub consumer: Text,
    /// The most rows to work on: 1 to 10,000.
    pub limit: u32,
}

words! {
    /// How far a [`CatchUp`] got.
    pub enum Progress {
        /// There is more to do.
        Unfinished = "unfinished",
        /// This call did the last of it.
        Finished = "finished",
        /// There was nothing to do.
        Idle = "idle",
    }
}

/// Lists the registered consumers, by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Consumers {
    /// The journal.
    pub journal: Text,
}

/// Leases up to `limit` events, oldest first: of each key, only the earliest unresolved one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    /// The journal.
    pub journal: Text,
    /// The consumer.
    pub consumer: Text,
    /// The claim's identity.
    pub id: Id,
    /// The most events to take.
    pub limit: u32,
    /// The length of each lease.
    pub lease: Span,
    /// The newest payload version that the claimer can read. A newer event is left alone.
    pub newest_version: u32,
    /// The keys and positions that an earlier try of this claim chose, if its commit is in doubt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chosen: Vec<(Text, i64)>,
    /// Whether to end with the first [suspect](Claimed::suspect), so that the caller can deliver it
    /// alone.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub stop_at_suspect: bool,
    /// The claim ends with the event that brings its payloads to this many bytes. The default and
    /// the maximum is [`MAX_READ_BYTES`](crate::storage::MAX_READ_BYTES).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// What a claim got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claimed {
    /// The events leased, oldest first.
    pub deliveries: Vec<Delivery>,
    /// The events that it quarantined: out of attempts, or stored in a row that is corrupt.
    #[serde(default)]
    pub quarantined: Vec<(i64, Reason)>,
    /// The events that were dropped under a lease that has now lapsed. Their keys move on.
    #[serde(default)]
    pub passed: Vec<i64>,
    /// Whether these are the events that an earlier try of this claim leased.
    #[serde(default)]
    pub repeat: bool,
    /// The position of the last event, if the claim [stopped](Claim::stop_at_suspect) there. An
    /// event is suspected of crashing its worker if its last lease expired without a report. A
    /// repeat no longer knows that, and suspects any event that has used an attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<i64>,
}

/// An event under a lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delivery {
    /// Its position.
    pub position: i64,
    /// Its idempotency key.
    pub id: Text,
    /// Its ordering key.
    pub key: Text,
    /// The content.
    pub payload: Payload,
    /// When it happened.
    pub observed_at: Timestamp,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The lease. For one event and one consumer's name, fences only rise.
    pub lease: Lease,
}

/// A consumer's word on an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Report {
    /// The journal.
    pub journal: Text,
    /// The consumer.
    pub consumer: Text,
    /// The event's ordering key.
    pub key: Text,
    /// The event's position.
    pub position: i64,
    /// What the consumer says.
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// What a consumer can say. None of it needs the lease to be live.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "f", rename_all = "snake_case")]
pub enum Verdict {
    /// The event arrived. If it is gone, this counts as a repeat.
    Acknowledge,
    /// The event cannot be delivered. It is kept for an operator, and its key moves on.
    Quarantine {
        /// The holder's fence.
        fence: Fence,
        /// Why.
        reason: Reason,
        /// More on why. Any text will do: what cannot be stored is cut or replaced.
        detail: Text,
    },
    /// The destination was down. The attempt is given back, and the lease runs on as a backoff.
    Relinquish {
        /// The holder's fence.
        fence: Fence,
    },
    /// The delivery failed. The attempt is spent, and the lease runs on as a backoff.
    Retry {
        /// The holder's fence.
        fence: Fence,
    },
    /// The delivery goes on: the lease is to last this long from now, unless it already lasts longer.
    Extend {
        /// The holder's fence.
        fence: Fence,
        /// The call's identity.
        id: Id,
        /// The new length.
        lease: Span,
    },
}

words! {
    /// Why an event is quarantined.
    pub enum Reason {
        /// It cannot be read.
        Malformed = "malformed",
        /// The destination will never take it.
        Rejected = "rejected",
        /// It has no attempt left.
        Exhausted = "exhausted",
    }
}

/// An operator's word on a quarantined event.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Triage {
    /// The journal.
    pub journal: Text,
    /// The consumer.
    pub consumer: Text,
    /// The event.
    pub position: i64,
    /// The call's identity.
    pub id: Id,
    /// What to do with it.
    #[serde(rename = "f")]
    pub remedy: Remedy,
}

words! {
    /// What can be done with a quarantined event.
    pub enum Remedy {
        /// Deliver it anew, with all of its attempts, outside its key's order.
        Requeue = "requeue",
        /// Give it up. It may then be removed as if this consumer had acknowledged it.
        Purge = "purge",
    }
}

/// Prunes fully acknowledged events whose retention has passed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Maintain {
    /// The journal.
    pub journal: Text,
    /// The most events to prune: 1 to 10,000.
    pub limit: u32,
}

/// What a [`Maintain`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Maintained {
    /// The events removed.
    pub pruned: Vec<i64>,
    /// Whether another call might find more to prune.
    #[serde(default)]
    pub more: bool,
    /// The consumers that need a [`CatchUp`].
    #[serde(default)]
    pub behind: Vec<Text>,
}

/// Sets a journal's rules for every replica (ALL-9).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Configure {
    /// The journal.
    pub journal: Text,
    /// The call's identity.
    pub id: Id,
    /// The new rules.
    pub settings: Settings,
}

/// A journal's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    /// The most events stored: at least 1, by default 1,000,000.
    pub capacity: u32,
    /// What an append does when no fully acknowledged event can give way. By default it is refused.
    pub when_full: WhenFull,
    /// How many times a consumer may claim an event: 1 to 1,000, by default 8.
    pub max_attempts: u32,
    /// How long after its observation an event is kept while there is room, by default 24 hours.
    pub retention: Span,
    /// How long an identity is remembered at least, by default 24 hours.
    pub window: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            capacity: 1_000_000,
            when_full: WhenFull::Refuse,
            max_attempts: 8,
            retention: Span::hours(24),
            window: DEFAULT_WINDOW,
        }
    }
}

words! {
    /// What a full journal does with an append.
    pub enum WhenFull {
        /// It refuses it.
        Refuse = "refuse",
        /// It drops its oldest events that nobody has quarantined, and counts them.
        DropOldest = "drop_oldest",
    }
}

/// Lists a consumer's quarantined events, by position.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quarantined {
    /// The journal.
    pub journal: Text,
    /// The consumer.
    pub consumer: Text,
    /// The last position of the page before, or 0.
    pub after: i64,
    /// The most to list.
    pub limit: u32,
    /// Ends the page early, as [`Claim::max_bytes`] ends a claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// An event in quarantine.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Suspect {
    /// Its position.
    pub position: i64,
    /// Its ordering key.
    pub key: Text,
    /// Its idempotency key and its content, unless its row is corrupt.
    pub event: Option<(Text, Payload)>,
    /// The attempts that it used.
    pub attempts: u32,
    /// Why it is there.
    pub reason: Reason,
    /// What its holder said, if a holder put it there.
    pub detail: Option<Text>,
}

/// Counts a journal's work, exactly. It reads a row for each consumer and key with work left.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stats {
    /// The journal.
    pub journal: Text,
}

/// A journal's figures, at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Figures {
    /// The events stored.
    pub stored: u32,
    /// The most that may be.
    pub capacity: u32,
    /// The events ever dropped.
    pub dropped: u64,
    /// Each consumer's figures, by name.
    pub consumers: Vec<Backlog>,
}

/// What one consumer has left to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Backlog {
    /// The consumer.
    pub consumer: Text,
    /// Unresolved events that are not in flight.
    pub pending: u64,
    /// Events under a live lease that has not been relinquished.
    pub in_flight: u64,
    /// Events in quarantine.
    pub quarantined: u64,
    /// How long ago the earliest unresolved event, pending or in flight, was observed.
    pub oldest_pending: Option<Span>,
}
