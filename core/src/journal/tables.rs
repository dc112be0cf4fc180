//! What the journal stores.

use super::{Reason, WhenFull};
use crate::storage::Sequence;
use crate::{Amount, Bytes, Fence, Id, Span, Text, Timestamp, table, words};

table! {
    /// A journal's rules and counts. A journal without this row is empty and has the defaults.
    pub struct Book in "journal_books" {
        /// The journal.
        journal: Text,
        /// See [`Settings::capacity`](super::Settings::capacity).
        capacity: u32,
        /// See [`Settings::when_full`](super::Settings::when_full).
        when_full: WhenFull,
        /// See [`Settings::max_attempts`](super::Settings::max_attempts).
        max_attempts: u32,
        /// See [`Settings::retention`](super::Settings::retention).
        retention: Span,
        /// See [`Settings::window`](super::Settings::window).
        window: Span,
        /// The latest position.
        last: i64,
        /// How many events are stored.
        stored: u32,
        /// How many were ever dropped.
        dropped: Amount,
        /// How many consumers were ever retired.
        retired: u32,
        /// Every event up to here is quarantined, so the search for one to drop starts after it.
        kept_through: i64,
        /// Set by a retirement, which may leave any event fully acknowledged: those after this
        /// position have yet to get a [`Note`].
        review_after: Option<i64>,
    }
    key [journal],
    check NotNegative(last),
}

table! {
    /// An event. It never changes. Once it is removed, a receipt remembers its identity.
    pub struct Entry in "journal_events" {
        /// Its journal.
        journal: Text,
        /// Its position.
        position: i64,
        /// Its idempotency key.
        id: Text,
        /// Its ordering key.
        key: Text,
        /// When it happened.
        observed_at: Timestamp,
        /// The end of its identity's window.
        known_until: Timestamp,
        /// The fingerprint of its key and payload.
        fingerprint: Id,
        /// The payload's version.
        version: u32,
        /// The payload's bytes. They are unset only where they were not read.
        payload: Option<Bytes>,
    }
    key [journal, position],
    unique ID [journal, id],
    index OF_KEY [journal, key, position],
}

words! {
    /// Where a consumer is in its life.
    pub enum Membership {
        /// It is registered, and its heads are being made.
        Joining = "joining",
        /// It is registered, and appends keep its heads.
        Active = "active",
        /// It is retired, and its heads are being cleared.
        Leaving = "leaving",
    }
}

table! {
    /// A consumer.
    pub struct Consumer in "journal_consumers" {
        /// Its journal.
        journal: Text,
        /// Its name.
        name: Text,
        /// Where it is in its life.
        membership: Membership,
        /// While it is joining, the last position that its heads account for.
        joined_through: i64,
        /// Its fences start above this, and so above those of any earlier bearer of its name.
        fence_floor: Fence,
    }
    key [journal, name],
}

words! {
    /// Where the event under a [`Head`] stands.
    pub enum State {
        /// It waits for its first claim.
        Ready = "ready",
        /// It was claimed. The lease may have lapsed since.
        Leased = "leased",
        /// It was claimed, and its holder has relinquished it or reported a failure.
        Relinquished = "relinquished",
        /// It was dropped under a live lease, which its key still has to wait out (JRN-2).
        Dropped = "dropped",
        /// It waits for an operator.
        Quarantined = "quarantined",
        /// An operator gave it up.
        Purged = "purged",
    }
}

/// The [slot](Head::slot) of the head that follows its key's order.
pub const IN_ORDER: i64 = 0;
/// When a [ready](State::Ready) head is due. It is before any lease's end, so in the index the
/// ready heads come first, by position, and the leased ones after them, by expiry.
pub const AT_ONCE: Timestamp = Timestamp::EPOCH;

table! {
    /// A consumer's earliest unresolved event of one key, or an event taken out of that order.
    /// An event that no head is at or before has been acknowledged.
    pub struct Head in "journal_heads" {
        /// The journal.
        journal: Text,
        /// The consumer.
        consumer: Text,
        /// The ordering key.
        key: Text,
        /// [`IN_ORDER`], or the position of an event that was quarantined.
        slot: i64,
        /// The event.
        position: i64,
        /// The event's payload version, or 0 if that cannot be read.
        version: u32,
        /// When the event happened.
        observed_at: Timestamp,
        /// How many stored events the head stands for: its own, and those that wait behind it.
        depth: u32,
        /// Where the event stands.
        state: State,
        /// [`AT_ONCE`], or the end of the lease. Unset if no claim is to find it.
        due_at: Option<Timestamp>,
        /// The latest holder's fence.
        fence: Fence,
        /// The attempts that the event has used.
        attempts: u32,
        /// The identity of the claim that holds it.
        claim: Option<Id>,
        /// Why it is in quarantine, while it is.
        reason: Option<Reason>,
        /// What its holder said of that.
        detail: Option<Text>,
    }
    key [journal, consumer, key, slot],
    index DUE [journal, consumer, version, due_at, position],
    index QUARANTINE [journal, consumer, position, reason],
}

table! {
    /// Events that may have become fully acknowledged. A batch of acknowledgements leaves a note
    /// instead of writing to each event, so consumers share no row. Every fully acknowledged event
    /// is in some note, and whoever would remove it asks the heads first.
    pub struct Note in "journal_notes" {
        /// The journal.
        journal: Text,
        /// The earliest observation time among the events.
        earliest: Timestamp,
        /// Tells notes apart.
        number: i64,
        /// For each event, its observation time and its position: 8 bytes each, big-endian.
        events: Bytes,
    }
    key [journal, earliest, number],
}

/// Numbers the notes.
pub static NOTES: Sequence = Sequence { name: "journal_note_numbers" };
