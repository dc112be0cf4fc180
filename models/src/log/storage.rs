//! What the log's rows must look like.

use std::collections::BTreeMap;

use fencepost_core::log::Position;
use fencepost_core::log::tables::{
    LogEvent, LogHead, LogSettings, LogSubscriber, Mark, SEQUENCE, only,
};

use super::{about::*, state::*};
use crate::common::{ALL_9, ALL_10};
use crate::{Findings, Invariant, SequenceState, Storage, Stored, Verdict, require};

impl Storage for LogSpec {
    const NEVER_WAITS: &[(&str, Invariant)] = &[
        ("log.fold.scan", LOG_8),
        ("log.fold.write", LOG_8),
        ("log.read.commit", LOG_8),
        ("log.read.insert", LOG_8),
        ("log.advance.lock", LOG_10),
    ];

    /// The rows alone must give the whole order (LOG-9).
    fn inspect(rows: &Stored, findings: &mut Findings) {
        let head = findings.readable(rows.all::<LogHead>()).pop().unwrap_or_default().position;
        let LogSettings { trimmed, floor, .. } =
            findings.readable(rows.all()).pop().unwrap_or_default();
        findings.for_each_readable(rows.all::<LogSubscriber>(), |row, findings| {
            findings.require(LOG_10, (trimmed..=head).contains(&row.checkpoint), || {
                format!("the checkpoint of {:?} is outside the commit lane", row.name)
            });
        });
        let highest_stored = inspect_insert_lane(rows, findings);
        inspect_commit_lane(rows, trimmed, head, findings);
        inspect_sequence(rows, highest_stored.max(floor), findings);
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        let known = self.events.len() - self.trimmed.0 as usize + self.placeholders.len();
        let stored = rows.count::<LogEvent>();
        require!(LOG_2, stored == known, "{stored} rows are stored, but should be {known}");
        for row in rows.changed::<LogEvent>() {
            self.mirrors_event(&row?)?;
        }
        let head = rows.get::<LogHead>(&only())?.unwrap_or_default().position;
        require!(LOG_5, head == self.head(), "the head is stored as {head}");
        let settings = rows.get::<LogSettings>(&only())?.unwrap_or_default();
        require!(ALL_9, settings.window == self.window.current.0, "another window is stored");
        require!(LOG_10, settings.trimmed == self.trimmed, "the commit lane starts elsewhere");
        require!(LOG_7, settings.floor == self.floor(), "the insert lane starts elsewhere");
        let subscribers =
            rows.all::<LogSubscriber>().map(|row| row.map(|r| (r.name, r.checkpoint)));
        let checkpoints: BTreeMap<_, Position> = subscribers.collect::<Result<_, _>>()?;
        require!(LOG_10, checkpoints == self.checkpoints, "other checkpoints are stored");
        Ok(())
    }
}

/// Checks each row, and returns the highest insert sequence among them.
fn inspect_insert_lane(rows: &Stored, findings: &mut Findings) -> Position {
    let mut below = Position::START;
    findings.for_each_readable(rows.all::<LogEvent>(), |row, findings| {
        findings.require(LOG_7, row.run_from.is_none_or(|first| below < first), || {
            format!("placeholder {} stands for {below}, which has a row", row.sequence)
        });
        below = row.sequence;
        let is_whole = match row.mark {
            Some(Mark::Placeholder) => row.position.is_none() && row.payload.is_none(),
            Some(Mark::Unfolded) => row.position.is_none() && row.payload.is_some(),
            None => row.position.is_some() && row.payload.is_some(),
        };
        findings.require(LOG_2, is_whole, || {
            format!("row {} is not a placeholder, nor an unfolded or logged event", row.sequence)
        });
    });
    below
}

fn inspect_commit_lane(rows: &Stored, trimmed: Position, head: Position, findings: &mut Findings) {
    let mut before: Option<LogEvent> = None;
    let mut expected = trimmed + 1;
    for row in rows.select().without(LogEvent::payload).order_by([LogEvent::position]).flatten() {
        let Some(position) = row.position else { continue };
        findings.require(LOG_1, position == expected, || {
            format!("the commit lane has {position} where it should have {expected}")
        });
        let goes_on =
            |open: &LogEvent| open.group_id == row.group_id && open.sequence < row.sequence;
        findings.require(
            LOG_3,
            before.is_none_or(|before| before.last || goes_on(&before)),
            || format!("a group is broken off before commit sequence {position}"),
        );
        before = Some(row);
        expected = position + 1;
    }
    findings.require(LOG_5, expected == head + 1, || {
        format!("the head is at {head}, which is not where the commit lane ends")
    });
    findings.require(LOG_3, before.is_none_or(|row| row.last), || {
        format!("the commit lane ends inside a group, at {head}")
    });
}

/// A crash reissues only numbers above every committed event, and a placeholder is always below
/// one. So a sequence behind `highest_used` was reset, or was not copied with the rows.
fn inspect_sequence(rows: &Stored, highest_used: Position, findings: &mut Findings) {
    let Some(SequenceState { name_literal, last_value }) = rows.get_sequence(&SEQUENCE) else {
        return;
    };
    let Position(highest_used) = highest_used;
    findings.require(LOG_7, highest_used <= last_value, || {
        format!(
            "the sequence {} is at {last_value}, but numbers up to {highest_used} are in use: \
             stop the publishers and run SELECT setval({name_literal}, {highest_used})",
            SEQUENCE.name
        )
    });
}

impl LogSpec {
    fn mirrors_event(&self, row: &LogEvent) -> Verdict {
        let number = row.sequence;
        if row.mark == Some(Mark::Placeholder) {
            let is_closed = self.closed.get(&number) == Some(&row.run_from.unwrap_or(number));
            require!(LOG_7, is_closed, "placeholder {number} is stored for other numbers");
            return Ok(());
        }
        let Some(event) = self.events.get(&number) else {
            return Err(LOG_2.broken(format!("event {number} is stored but was never published")));
        };
        let place = self.lane.iter().position(|sequence| *sequence == number);
        let position = place.map(|place| Position(place as i64 + 1));
        require!(LOG_9, row.position == position, "event {number} is stored at another position");
        let is_same = (row.group_id, row.last) == (event.group, event.last);
        require!(LOG_3, is_same, "event {number} is stored with another group or boundary");
        let payload = (event.payload.version, Some(&event.payload.bytes));
        let is_intact = (row.version, row.payload.as_ref()) == payload;
        require!(ALL_10, is_intact, "event {number} is stored with another payload");
        Ok(())
    }
}
