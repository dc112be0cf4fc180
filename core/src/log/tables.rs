//! What the log stores. None of it depends on Postgres's transaction ids (LOG-9).

use super::Position;
use crate::receipt::DEFAULT_WINDOW;
use crate::storage::{Key, Sequence};
use crate::{Bytes, Id, Span, Text, Timestamp, key, table, words};

/// The source of insert sequences.
pub static SEQUENCE: Sequence = Sequence { name: "log_sequence" };

words! {
    /// Why a row has no commit sequence.
    pub enum Mark {
        /// It is an event that waits for a fold.
        Unfolded = "unfolded",
        /// It only keeps any event from having its number.
        Placeholder = "placeholder",
    }
}

table! {
    /// An event or a placeholder. Exactly one of `mark` and `position` is set.
    pub struct LogEvent in "log_events" {
        /// Its insert sequence.
        sequence: Position,
        /// Set if it is a placeholder for every number from this one up to its own.
        run_from: Option<Position>,
        /// Why it has no commit sequence.
        mark: Option<Mark>,
        /// Its commit sequence.
        position: Option<Position>,
        /// The identity of the call that published it.
        group_id: Id,
        /// Whether it is the last event of its group.
        last: bool,
        /// When it was written.
        published_at: Timestamp,
        /// The payload's version.
        version: u32,
        /// The payload's bytes. A placeholder has none.
        payload: Option<Bytes>,
    }
    key [sequence],
    unique LOGGED [position],
    index MARKED [mark],
}

table! {
    /// The end of the commit lane. There is one such row, from the first fold on.
    pub struct LogHead in "log_head" {
        /// Always true.
        only: bool,
        /// The last commit sequence.
        position: Position,
    }
    key [only],
}

table! {
    /// The rules, and the start of each lane. A log without this row has the defaults.
    pub struct LogSettings in "log_settings" {
        /// Always true.
        only: bool,
        /// How long the identity of a call is remembered.
        window: Span,
        /// The last commit sequence that is trimmed.
        trimmed: Position,
        /// The highest insert sequence that is trimmed. Placeholders up to it may be gone, so a
        /// publisher that finds itself with such a number draws again (LOG-7).
        floor: Position,
    }
    key [only],
}

table! {
    /// A row that is only ever locked: see the [module](super).
    pub struct LogGate in "log_gate" {
        /// Always true.
        only: bool,
    }
    key [only],
}

table! {
    /// A subscriber to the commit lane.
    pub struct LogSubscriber in "log_subscribers" {
        /// Its name.
        name: Text,
        /// The last commit sequence whose work it has committed.
        checkpoint: Position,
    }
    key [name],
    index SLOWEST [checkpoint],
}

/// The key of the head, the settings and the gate.
pub fn only() -> Key {
    key![true]
}

impl Default for LogHead {
    fn default() -> Self {
        Self { only: true, position: Position::START }
    }
}

impl Default for LogSettings {
    fn default() -> Self {
        let start = Position::START;
        Self { only: true, window: DEFAULT_WINDOW, trimmed: start, floor: start }
    }
}

impl LogEvent {
    /// The placeholder for a number.
    pub fn placeholder(sequence: Position) -> Self {
        Self {
            sequence,
            run_from: None,
            mark: Some(Mark::Placeholder),
            position: None,
            group_id: Id::default(),
            last: false,
            published_at: Timestamp::EPOCH,
            version: 0,
            payload: None,
        }
    }
}
