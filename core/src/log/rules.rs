//! The log's decisions.

use alloc::collections::BTreeMap;
use alloc::string::ToString;
use alloc::vec::Vec;

use super::tables::{LogEvent, LogSettings, LogSubscriber, Mark};
use super::*;
use crate::storage::{ByteLimit, Corrupt, MAX_READ_BYTES, Record, Row};
use crate::{Id, Payload, key};

impl Publish {
    /// The rows to insert. The database gives them their numbers and their time.
    pub(super) fn rows(&self) -> impl Iterator<Item = LogEvent> {
        self.events.iter().zip(1..).map(|(payload, count)| LogEvent {
            mark: Some(Mark::Unfolded),
            group_id: self.id,
            last: count == self.events.len(),
            version: payload.version,
            payload: Some(payload.bytes.clone()),
            ..LogEvent::placeholder(Position::START)
        })
    }

    /// What a repeat must agree on.
    pub(super) fn fingerprints(&self) -> Vec<Id> {
        self.events.iter().map(Payload::fingerprint).collect()
    }
}

/// The sequences of the leading whole groups among `rows`, group by group in order of first
/// appearance: no more than `limit`, unless the first group has more. It stops at a group whose end
/// is cut off, unless `rows` are all that there is.
///
/// Only a row's place is read, so that an event with damaged content holds up no other.
pub(super) fn whole_groups(
    rows: &[Row],
    limit: u32,
    is_all: bool,
) -> Result<Vec<Position>, Corrupt> {
    let mut groups: Vec<(Vec<Position>, bool)> = Vec::new();
    // An identity may name a later group once its window has passed, so it is dropped at each end.
    let mut open = BTreeMap::<Id, usize>::new();
    for row in rows {
        let (id, last) = (LogEvent::group_id.read(row)?, LogEvent::last.read(row)?);
        let place = open.remove(&id).unwrap_or_else(|| {
            groups.push(Default::default());
            groups.len() - 1
        });
        let (sequences, has_ended) = &mut groups[place];
        sequences.push(LogEvent::sequence.read(row)?);
        *has_ended = last;
        if !last {
            open.insert(id, place);
        }
    }
    let mut taken = Vec::new();
    for (sequences, has_ended) in groups {
        let fits = taken.is_empty() || taken.len() + sequences.len() <= limit as usize;
        if !(fits && (has_ended || is_all)) {
            break;
        }
        taken.extend(sequences);
    }
    Ok(taken)
}

impl Read {
    pub(super) fn get_byte_limit(&self) -> ByteLimit {
        ByteLimit {
            column: LogEvent::payload.0,
            max_bytes: self.max_bytes.unwrap_or(MAX_READ_BYTES),
        }
    }

    /// The page that `rows` make, which are the first of the lane that follow `after`.
    pub(super) fn page(&self, after: Position, rows: &[Row]) -> Result<Page, Corrupt> {
        let more = self.get_byte_limit().is_reached_by(rows);
        let mut page = Page { after, through: after, ..Page::default() };
        let mut rows = rows.iter().peekable();
        for _ in 0..self.limit {
            let Some(&row) = rows.peek() else { return Ok(Page { more, ..page }) };
            let (next, (first, position)) = (page.through + 1, self.lane.stretch_of(row)?);
            if first <= next {
                let entry = entry(position, row);
                let entry =
                    entry.map_err(|e| Unreadable { position, problem: e.to_string().into() });
                page.entries.extend(entry.transpose());
                page.through = position;
                rows.next();
            } else if self.lane == Lane::Commit {
                let problem = "its row is missing".into();
                page.entries.push(Err(Unreadable { position: next, problem }));
                page.through = next;
            } else {
                return Ok(Page { blocked: true, ..page });
            }
        }
        Ok(Page { more: true, ..page })
    }
}

impl Lane {
    /// The first and the last position that a row takes up.
    pub(super) fn stretch_of(self, row: &Row) -> Result<(Position, Position), Corrupt> {
        Ok(match self {
            Self::Commit => (LogEvent::position.read(row)?, LogEvent::position.read(row)?),
            Self::Insert => {
                let (last, first): (_, Option<_>) =
                    (LogEvent::sequence.read(row)?, LogEvent::run_from.read(row)?);
                (first.unwrap_or(last), last)
            }
        })
    }
}

/// The event in a row, or `None` for a placeholder.
fn entry(position: Position, row: &Row) -> Result<Option<Entry>, Corrupt> {
    let LogEvent { sequence, mark, group_id: group, last, published_at, version, payload, .. } =
        LogEvent::decode(row)?;
    match (mark == Some(Mark::Placeholder), payload) {
        (true, None) => Ok(None),
        (false, Some(bytes)) => {
            let payload = Payload { version, bytes };
            Ok(Some(Entry { position, sequence, group, last, published_at, payload }))
        }
        _ => Err(Corrupt::row::<LogEvent>(&key![sequence], "its payload and its mark disagree")),
    }
}

impl LogSettings {
    /// The earliest position that a reader of `lane` can start after.
    pub(super) fn get_lane_start(&self, lane: Lane) -> Position {
        match lane {
            Lane::Commit => self.trimmed,
            Lane::Insert => self.floor,
        }
    }

    /// The first checkpoint of a new subscriber.
    pub(super) fn admit(
        &self,
        after: Option<Position>,
        head: Position,
    ) -> Result<Position, Refusal> {
        match after {
            Some(after) if after < self.trimmed => Err(Refusal::Trimmed { through: self.trimmed }),
            _ => within(after.unwrap_or(self.trimmed), head),
        }
    }
}

impl LogSubscriber {
    pub(super) fn advance(&mut self, call: &Advance, head: Position) -> Result<(), Refusal> {
        if self.checkpoint != call.after {
            return Err(Refusal::Stale { checkpoint: self.checkpoint });
        }
        self.checkpoint = within(call.through, head)?;
        Ok(())
    }
}

fn within(position: Position, head: Position) -> Result<Position, Refusal> {
    if position <= head { Ok(position) } else { Err(Refusal::PastHead { head }) }
}
