//! What the log's model remembers, and the answers that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fencepost_core::log::*;
use fencepost_core::receipt::DEFAULT_WINDOW;
use fencepost_core::{Done, Id, Payload, Span, Text, Timestamp};

use crate::byte_budget::ByteBudget;
use crate::{Memory, Rules};

/// The log, as its specification sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LogSpec {
    /// Every event ever committed, as the insert lane shows it.
    pub(super) events: BTreeMap<Position, Entry>,
    /// Every run of numbers ever closed: under its highest, its lowest.
    pub(super) closed: BTreeMap<Position, Position>,
    /// The highest numbers of the runs whose placeholders are still stored.
    pub(super) placeholders: BTreeSet<Position>,
    /// The groups that wait for a fold, in the order they committed.
    pub(super) unfolded: Vec<Vec<Position>>,
    /// The commit lane from its very start, as insert sequences.
    pub(super) lane: Vec<Position>,
    pub(super) trimmed: Position,
    pub(super) checkpoints: BTreeMap<Text, Position>,
    pub(super) window: Rules<Window>,
    pub(super) publishes: Memory<Id, Vec<Payload>, Vec<Position>>,
    pub(super) changes: Memory<Id, Change, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Window(pub Span);

impl Default for Window {
    fn default() -> Self {
        Self(DEFAULT_WINDOW)
    }
}

impl LogSpec {
    pub(super) fn head(&self) -> Position {
        Position(self.lane.len() as i64)
    }

    /// The event with this commit sequence.
    pub(super) fn logged(&self, position: Position) -> Option<Entry> {
        let sequence = self.lane.get(usize::try_from(position.0 - 1).ok()?)?;
        Some(Entry { position, ..self.events[sequence].clone() })
    }

    /// The highest insert sequence among the events up to a commit sequence.
    pub(super) fn highest_through(&self, position: Position) -> Position {
        self.lane.iter().take(position.0 as usize).copied().max().unwrap_or_default()
    }

    /// Where the insert lane starts.
    pub(super) fn floor(&self) -> Position {
        self.highest_through(self.trimmed)
    }

    pub(super) fn last_sequence(&self) -> Position {
        self.events.keys().next_back().copied().unwrap_or_default()
    }

    pub(super) fn is_closed(&self, number: Position) -> bool {
        self.closed.range(number..).next().is_some_and(|(_, first)| *first <= number)
    }

    /// The first and the last number of the next event or placeholder that reaches past `after`.
    pub(super) fn next_used(&self, after: Position) -> Option<(Position, Position)> {
        let event = self.events.range(after + 1..).next().map(|(&number, _)| (number, number));
        let run = self.closed.range(after + 1..).next().map(|(&last, &first)| (first, last));
        event.into_iter().chain(run).min()
    }

    pub(super) fn is_used(&self, number: Position) -> bool {
        self.next_used(Position(number.0 - 1)).is_some_and(|(first, _)| first <= number)
    }

    /// The unused numbers that follow `after` and lie below a committed event.
    pub(super) fn hole(&self, after: Position) -> Range<i64> {
        after.0 + 1..self.next_used(after).map_or(0, |(first, _)| first.0)
    }

    /// The commit sequences at which a trim may stop: the ends of groups that all have passed.
    pub(super) fn stops(&self, call: &Trim) -> impl Iterator<Item = Position> {
        let limits = self.checkpoints.values().copied().chain([call.through, self.head()]);
        let positions = (self.trimmed.0 + 1..=limits.min().unwrap_or_default().0).map(Position);
        positions.filter(|&position| self.logged(position).is_some_and(|entry| entry.last))
    }

    pub(super) fn page(&self, call: &Read) -> Result<Page, Refusal> {
        let start = if call.lane == Lane::Commit { self.trimmed } else { self.floor() };
        let after = call.after.unwrap_or(start);
        if after < start {
            return Err(Refusal::Trimmed { through: start });
        }
        let head = if call.lane == Lane::Commit { self.head() } else { self.last_sequence() };
        if after > head {
            return Err(Refusal::PastHead { head });
        }
        if let Some(EventIdentity { position, group, published_at }) = call.last_seen {
            let event = match call.lane {
                Lane::Commit => self.logged(position),
                Lane::Insert => self.events.get(&position).cloned(),
            };
            let is_same = event.is_some_and(|e| e.group == group && e.published_at == published_at);
            if position > start && !is_same {
                return Err(Refusal::Diverged { position });
            }
        }
        let mut page = Page { after, through: after, ..Page::default() };
        let mut budget = ByteBudget::new(call.max_bytes);
        for _ in 0..call.limit {
            let next = page.through + 1;
            let (through, entry) = match (call.lane, self.next_used(page.through)) {
                (Lane::Commit, _) if next <= self.head() => (next, self.logged(next)),
                (Lane::Commit, _) | (Lane::Insert, None) => return Ok(page),
                (_, Some((first, _))) if next < first => return Ok(Page { blocked: true, ..page }),
                (_, Some((_, last))) => (last, self.events.get(&last).cloned()),
            };
            budget.admit_row(entry.as_ref().map_or(0, |entry| entry.payload.bytes.len()));
            page.through = through;
            page.entries.extend(entry.map(Ok));
            if budget.is_exhausted() {
                break;
            }
        }
        Ok(Page { more: true, ..page })
    }

    pub(super) fn manage(&self, change: &Change) -> Result<Done<bool>, Refusal> {
        match change {
            Change::Subscribe { name, .. } if self.checkpoints.contains_key(name) => Ok(false),
            Change::Subscribe { after: Some(after), .. } if *after < self.trimmed => {
                Err(Refusal::Trimmed { through: self.trimmed })
            }
            Change::Subscribe { after: Some(after), .. } if *after > self.head() => {
                Err(Refusal::PastHead { head: self.head() })
            }
            Change::Subscribe { .. } => Ok(true),
            Change::Unsubscribe { name } => Ok(self.checkpoints.contains_key(name)),
            Change::Configure { window } => Ok(self.window.current.0 != *window),
        }
        .map(Done::first)
    }

    pub(super) fn advance(&self, call: &Advance) -> Result<(), Refusal> {
        match self.checkpoints.get(&call.name) {
            None => Err(Refusal::Unknown),
            Some(&checkpoint) if checkpoint != call.after => Err(Refusal::Stale { checkpoint }),
            Some(_) if call.through > self.head() => Err(Refusal::PastHead { head: self.head() }),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn list(&self, call: &Checkpoints) -> Vec<Checkpoint> {
        let from = self.checkpoints.range(call.from.clone().unwrap_or_default()..);
        let listed = from.map(|(name, &position)| Checkpoint { name: name.clone(), position });
        listed.take(call.limit as usize).collect()
    }

    pub(super) fn extent(&self) -> Extent {
        Extent {
            trimmed: self.trimmed,
            head: self.head(),
            last_sequence: self.last_sequence(),
            unfolded: !self.unfolded.is_empty(),
        }
    }

    /// Until when a call made now must be remembered.
    pub(super) fn window_end(&self, at: crate::Moment) -> Timestamp {
        at.now + self.window.in_force(at).map(|window| window.0).min().unwrap_or_default()
    }
}
