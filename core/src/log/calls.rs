//! What can be asked of the log, and what it answers.

use alloc::vec::Vec;
use core::{fmt, ops::Add};

use serde::{Deserialize, Serialize};

use crate::storage::{Field, Type, Value};
use crate::{Conflict, Id, Payload, Span, Text, Timestamp, words};

/// The most entries in one page.
pub const MAX_PAGE: u32 = 1024;
/// The highest limit of a fold or a trim.
pub const MAX_STEP: u32 = 10_000;
/// How many numbers of a hole are closed one by one, before the rest can be closed as a run.
pub const NEAR: u32 = 128;
/// The most events in one group.
pub const MAX_GROUP_EVENTS: usize = 100_000;
/// The most bytes of payload in one group.
pub const MAX_GROUP_BYTES: usize = 64 << 20;

/// A place in a lane, from 1. Position 0 is before the first event.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Position(pub i64);

impl Position {
    /// Before the first event.
    pub const START: Self = Self(0);
    /// The highest position that a call may name. It leaves room to count on from it.
    pub const MAX: Self = Self(i64::MAX - u32::MAX as i64);
}

impl Add<u32> for Position {
    type Output = Self;
    fn add(self, steps: u32) -> Self {
        Self(self.0 + i64::from(steps))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Field for Position {
    const TYPE: Type = Type::Int;
    fn encode(&self) -> Value {
        Value::Int(self.0)
    }
    fn decode(value: &Value) -> Option<Self> {
        i64::decode(value).map(Self).filter(|position| (Self::START..=Self::MAX).contains(position))
    }
}

words! {
    /// An order in which to read the events.
    pub enum Lane {
        /// By commit sequence: dense, with each group in one piece. No publisher can hold it up.
        Commit = "commit",
        /// By insert sequence: it has holes, groups may interleave, and it waits for a publisher
        /// that has drawn a number.
        Insert = "insert",
    }
}

/// Creates the gate, if it is missing. Otherwise the first publisher to need it does, and others
/// that need it wait for that one's commit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Open {}

/// Adds one group of events, and answers with their insert sequences.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Publish {
    /// The call's identity, which also names the group.
    pub id: Id,
    /// The events, in order: at least one.
    pub events: Vec<Payload>,
    /// Whether `id` was generated for this call, so that no concurrent call has it and it needs no
    /// lock.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub is_id_generated: bool,
}

/// Gives the next commit sequences to committed groups, in the order of their lowest sequences.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fold {
    /// The most events to log, unless the first group alone has more.
    pub limit: u32,
}

/// What a fold logged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Folded {
    /// The head of the commit lane before the fold.
    pub after: Position,
    /// The insert sequences of the events that now follow it.
    pub sequences: Vec<Position>,
    /// Whether it may have left groups for the next fold.
    #[serde(default)]
    pub more: bool,
}

/// Reads a page of a lane.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Read {
    /// The lane.
    pub lane: Lane,
    /// The position before the page, or `None` for the earliest that is not trimmed.
    #[serde(default)]
    pub after: Option<Position>,
    /// The most events and placeholders to cover.
    pub limit: u32,
    /// The total length of payloads at which the page ends, after the event that reaches it: 1 to
    /// 4 MiB, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
    /// An event that the reader has received. The read is refused if the lane no longer has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<EventIdentity>,
}

impl Read {
    /// A read with the default byte limit and no `last_seen`.
    pub fn new(lane: Lane, after: Option<Position>, limit: u32) -> Self {
        Self { lane, after, limit, max_bytes: None, last_seen: None }
    }
}

/// Distinguishes an event from one that took its position after a restore or a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventIdentity {
    /// See [`Entry::position`].
    pub position: Position,
    /// See [`Entry::group`].
    pub group: Id,
    /// See [`Entry::published_at`].
    pub published_at: Timestamp,
}

impl From<&Entry> for EventIdentity {
    fn from(&Entry { position, group, published_at, .. }: &Entry) -> Self {
        Self { position, group, published_at }
    }
}

/// A stretch of a lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Page {
    /// The position before the page.
    pub after: Position,
    /// The last position that it covers, after which the next page starts.
    pub through: Position,
    /// The events. Placeholders are not among them.
    pub entries: Vec<Result<Entry, Unreadable>>,
    /// Whether later events wait behind a hole in the insert lane, which [`Close`] can close.
    #[serde(default)]
    pub blocked: bool,
    /// Whether the page reached its row limit or its byte limit, so that more may follow.
    #[serde(default)]
    pub more: bool,
}

/// An event in a lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// Its position in the lane that was read.
    pub position: Position,
    /// Its insert sequence, which is its position in the insert lane.
    pub sequence: Position,
    /// The identity of the call that published its group.
    pub group: Id,
    /// Whether it is the last event of its group.
    pub last: bool,
    /// When it was written.
    pub published_at: Timestamp,
    /// The content.
    pub payload: Payload,
}

/// The event at a position is damaged (ALL-5). Those after it can still be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[error("the event at position {position} cannot be read: {problem}")]
pub struct Unreadable {
    /// Its position in the lane that was read.
    pub position: Position,
    /// What is wrong with it.
    pub problem: Text,
}

/// Puts placeholders into the hole that follows a position of the insert lane, and answers with
/// them. It waits for a publisher that holds a number, and closes only below a committed event.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Close {
    /// The position before the hole.
    pub after: Position,
}

/// A run of insert sequences that no event will ever have. It is usually one number long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placeholder {
    /// The lowest.
    pub first: Position,
    /// The highest.
    pub last: Position,
}

/// Changes the subscribers or the rules, and answers whether that made a difference.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Manage {
    /// The call's identity.
    pub id: Id,
    /// What to change.
    #[serde(flatten)]
    pub change: Change,
}

/// What a [`Manage`] can change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "f", rename_all = "snake_case")]
pub enum Change {
    /// Adds a subscriber to the commit lane. One that exists keeps its checkpoint.
    Subscribe {
        /// Its name: 1 to 128 bytes.
        name: Text,
        /// Its first checkpoint, or `None` for the earliest that is not trimmed.
        #[serde(default)]
        after: Option<Position>,
    },
    /// Removes a subscriber, so that trimming no longer waits for it.
    Unsubscribe {
        /// Its name.
        name: Text,
    },
    /// Sets the rules, for every replica.
    Configure {
        /// How long the identity of a call is remembered: at least a minute.
        window: Span,
    },
}

/// Moves a subscriber's checkpoint. It belongs in the transaction that does the subscriber's work,
/// and so is never answered as a repeat: a second one is refused, and its work must roll back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Advance {
    /// The subscriber.
    pub name: Text,
    /// The checkpoint that the work starts from.
    pub after: Position,
    /// The position of the last event that it covers.
    pub through: Position,
}

/// Removes the oldest whole groups of the commit lane, never passing a subscriber.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trim {
    /// The last commit sequence that may go.
    pub through: Position,
    /// The most events to remove, unless the first group alone has more; and the most placeholders.
    pub limit: u32,
}

/// What a trim removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trimmed {
    /// The last commit sequence that is gone now.
    pub through: Position,
    /// How many events this call removed.
    pub events: u32,
    /// The placeholders that it removed, each by its highest number.
    #[serde(default)]
    pub placeholders: Vec<Position>,
}

/// Lists subscribers by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checkpoints {
    /// The first name to list, or `None` for the first of all.
    #[serde(default)]
    pub from: Option<Text>,
    /// The most subscribers to list.
    pub limit: u32,
}

/// How far a subscriber has come.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The subscriber.
    pub name: Text,
    /// The last commit sequence whose work it has committed.
    pub position: Position,
}

/// Reads the [`Extent`] of the log.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Status {}

/// Where the log begins and ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    /// The last commit sequence that is trimmed.
    pub trimmed: Position,
    /// The last commit sequence.
    pub head: Position,
    /// The last insert sequence that is committed.
    pub last_sequence: Position,
    /// Whether committed events are waiting for a fold.
    pub unfolded: bool,
}

/// Why the log said no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// Events after that position are gone.
    #[error("the lane is trimmed through position {through}")]
    Trimmed {
        /// The earliest position that a reader can start after.
        through: Position,
    },
    /// The lane has not come that far.
    #[error("the lane ends at position {head}")]
    PastHead {
        /// The last position of the lane.
        head: Position,
    },
    /// The lane no longer has an event that the reader received.
    #[error("the event at position {position} was lost in a restore or a failover")]
    Diverged {
        /// The position of that event. Earlier events may be lost too.
        position: Position,
    },
    /// The checkpoint is not where the work started from.
    #[error("the subscriber's checkpoint is at position {checkpoint}")]
    Stale {
        /// Where it is.
        checkpoint: Position,
    },
    /// Another transaction is moving the checkpoint.
    #[error("another transaction holds the subscriber's checkpoint")]
    Busy,
    /// There is no such subscriber.
    #[error("there is no such subscriber")]
    Unknown,
    /// The call's identity was used for something else.
    #[error("{}", Conflict)]
    Conflict,
}

impl From<Conflict> for Refusal {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}
