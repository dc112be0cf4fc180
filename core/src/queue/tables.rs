//! What the queue stores.

use super::Settings;
use crate::{Bytes, Fence, Id, Span, Text, Timestamp, table, words};

words! {
    /// Where a message is in its life.
    pub enum State {
        /// It waits for a claim.
        Pending = "pending",
        /// It was claimed. The lease may have lapsed since.
        Claimed = "claimed",
        /// Its work is done.
        Completed = "completed",
        /// It ran out of attempts.
        Dead = "dead",
    }
}

table! {
    /// A message. Exactly one of `due_at`, `ended_at` and `forget_at` is set, so it is in exactly
    /// one index beside its key, and history never stands in the way of work (QUE-7).
    pub struct Message in "queue_messages" {
        /// Its queue.
        queue: Text,
        /// Its idempotency key.
        key: Text,
        /// Where it is in its life.
        state: State,
        /// When a pending message is available, or a claimed one's lease lapses.
        due_at: Option<Timestamp>,
        /// Its place in the batch that enqueued it, which orders messages due at the same instant.
        rank: u32,
        /// The latest holder's fence.
        fence: Fence,
        /// The attempts that it has used.
        attempts: u32,
        /// The identity of the claim that holds it.
        claim: Option<Id>,
        /// The latest holder.
        worker: Option<Text>,
        /// The last failure reported.
        error: Option<Text>,
        /// When it was enqueued.
        enqueued_at: Timestamp,
        /// When it was completed or died.
        ended_at: Option<Timestamp>,
        /// Set once it is removed: the row stays until then only to recognise repeats (ALL-2).
        forget_at: Option<Timestamp>,
        /// The payload's fingerprint.
        fingerprint: Id,
        /// The payload's version.
        version: u32,
        /// The payload's bytes, until the message is removed.
        payload: Option<Bytes>,
        /// When it was last claimed. A client of version 1 does not set it.
        claimed_at: Option<Timestamp>,
        /// Whether a lease on it has expired since the last failure that a holder reported.
        is_suspect: Option<bool>,
    }
    key [queue, key],
    index DUE [queue, due_at, rank],
    index ENDED [queue, state, ended_at],
    index REMOVED [queue, forget_at],
}

table! {
    /// A queue's [`Settings`]. A queue without this row has the defaults.
    pub struct QueueSettings in "queue_settings" {
        /// The queue.
        queue: Text,
        /// See [`Settings::max_attempts`].
        max_attempts: u32,
        /// See [`Settings::retention`].
        retention: Span,
        /// See [`Settings::window`].
        window: Span,
        /// The highest fence of any forgotten message. New fences start above it, so that a key
        /// that is used again cannot be opened with a fence from its former life (QUE-3).
        fence_floor: Fence,
    }
    key [queue],
}

impl QueueSettings {
    pub(super) fn new(queue: &Text, settings: Settings, fence_floor: Fence) -> Self {
        let Settings { max_attempts, retention, window } = settings;
        Self { queue: queue.clone(), max_attempts, retention, window, fence_floor }
    }

    pub(super) fn blank(queue: &Text) -> Self {
        Self::new(queue, Settings::default(), Fence::NONE)
    }
}
