//! The log's rare situations, the ways a call might go, and a world small enough to exhaust.

use fencepost_core::log::*;
use fencepost_core::{Done, Id, Payload, Text};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_9, ALL_10};
use crate::{Moment, Probe, Search, probes};

probes! {
    REPEATED tests ALL_2: "a publish was repeated";
    REPEATED_LATE tests ALL_2: "a publish was repeated after its group was trimmed";
    CONFLICT tests ALL_2: "an identity was reused for other events";
    DENSE tests LOG_1: "a fold logged an event that lay beyond a hole";
    PASSED_PLACEHOLDER tests LOG_2: "a page of the insert lane covered a placeholder";
    LARGE_GROUP tests LOG_3: "a group was larger than its fold's limit";
    STRADDLED tests LOG_3: "a page ended inside a group";
    REORDERED tests LOG_4: "a fold logged groups in another order than they committed";
    BEATEN tests LOG_5: "a fold found that a peer had left it nothing";
    LEFT_BEHIND tests LOG_6: "a reader's position had been trimmed";
    PAST_HEAD tests LOG_6: "a reader's position was past the head";
    EVENT_LOST tests LOG_6: "a reader's last event was not in the lane";
    BYTE_LIMITED tests LOG_6: "a page ended at its byte limit";
    BLOCKED tests LOG_7: "a page of the insert lane stopped at a hole";
    CLOSED tests LOG_7: "a burnt number was closed";
    WIDE_HOLE tests LOG_7: "a jump in the sequence was closed by one placeholder";
    PLACEHOLDER_TRIMMED tests LOG_7: "a placeholder was trimmed";
    OVERTAKEN tests LOG_8: "a group committed after one with a higher number was logged";
    DIVERGED tests LOG_9: "an event was read whose commit sequence differs from its number";
    STALE tests LOG_10: "a subscriber's work had been done by a peer";
    BUSY tests LOG_10: "a subscriber's work was being done by a peer";
    HELD_BACK tests LOG_10: "a trim stopped at a subscriber";
    TOO_LATE tests LOG_10: "a subscriber asked to start in what was trimmed";
    RECONFIGURED tests ALL_9: "the window changed";
    ODD_PAYLOAD tests ALL_10: "a payload with a NUL was read";
}

/// How far from the last committed number a publish with an unknown outcome is looked for.
const REACH: i64 = 64;

impl Search for LogSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str = "three groups of four events in all, which may interleave and leave holes, and one subscriber";

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let mut when = |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        match event {
            Event::Publish(_, Ok(Done { value, repeat })) => {
                when(*repeat, REPEATED);
                when(self.lane[..self.trimmed.0 as usize].contains(&value[0]), REPEATED_LATE);
                when(!repeat && value[0] < self.highest_through(self.head()), OVERTAKEN);
            }
            Event::Publish(_, Err(_)) => when(true, CONFLICT),
            Event::Fold(call, Folded { sequences, .. }) => {
                let is_beyond_hole =
                    |number: &Position| number.0 > 1 && !self.is_used(Position(number.0 - 1));
                when(sequences.iter().any(is_beyond_hole), DENSE);
                when(sequences.len() > call.limit as usize, LARGE_GROUP);
                when(!self.unfolded.concat().starts_with(sequences), REORDERED);
                when(sequences.is_empty() && at.alone.is_none() && !self.lane.is_empty(), BEATEN);
            }
            Event::Read(call, Ok(page)) => {
                let mut entries = page.entries.iter().flatten();
                let covered_count = page.through.0 - page.after.0;
                when(page.more && covered_count < call.limit.into(), BYTE_LIMITED);
                when(page.through.0 - page.after.0 > page.entries.len() as i64, PASSED_PLACEHOLDER);
                when(matches!(page.entries.last(), Some(Ok(entry)) if !entry.last), STRADDLED);
                when(page.blocked, BLOCKED);
                when(entries.clone().any(|entry| entry.position != entry.sequence), DIVERGED);
                when(entries.any(|entry| entry.payload.bytes.contains(&0)), ODD_PAYLOAD);
            }
            Event::Read(_, Err(Refusal::Trimmed { .. })) => when(true, LEFT_BEHIND),
            Event::Read(_, Err(Refusal::PastHead { .. })) => when(true, PAST_HEAD),
            Event::Read(_, Err(Refusal::Diverged { .. })) => when(true, EVENT_LOST),
            Event::Close(_, closed) => {
                when(!closed.is_empty(), CLOSED);
                when(closed.iter().any(|run| run.first < run.last), WIDE_HOLE);
            }
            Event::Manage(_, Err(Refusal::Trimmed { .. })) => when(true, TOO_LATE),
            Event::Manage(Manage { change: Change::Configure { .. }, .. }, Ok(done)) => {
                when(done.value, RECONFIGURED);
            }
            Event::Advance(_, Err(Refusal::Stale { .. })) => when(true, STALE),
            Event::Advance(_, Err(Refusal::Busy)) => when(true, BUSY),
            Event::Trim(call, told) => {
                let is_reached = self.checkpoints.values().any(|at| *at == told.through);
                when(is_reached && told.through < call.through.min(self.head()), HELD_BACK);
                when(!told.placeholders.is_empty(), PLACEHOLDER_TRIMMED);
            }
            _ => {}
        }
    }

    fn outcomes(&self, call: &Call, _: Moment) -> Vec<Event> {
        match call.clone() {
            Call::Publish(call) => {
                let ways = self.draws(call.events.len()).into_iter().map(|n| Ok(Done::first(n)));
                let ways = self.publishes.recall(&call.id, &call.events).into_iter().chain(ways);
                ways.map(|told| Event::Publish(call.clone(), told)).collect()
            }
            Call::Fold(call) => {
                self.folds().into_iter().map(|told| Event::Fold(call.clone(), told)).collect()
            }
            Call::Read(call) => vec![Event::Read(call.clone(), self.page(&call))],
            Call::Close(call) => {
                let ways = self.closes(call.after).into_iter();
                ways.map(|told| Event::Close(call.clone(), told)).collect()
            }
            Call::Open(call) => vec![Event::Open(call, ())],
            Call::Manage(call) => {
                let ways = self.changes.recall(&call.id, &call.change).into_iter();
                let ways = ways.chain([self.manage(&call.change)]);
                ways.map(|told| Event::Manage(call.clone(), told)).collect()
            }
            Call::Advance(call) => vec![Event::Advance(call.clone(), self.advance(&call))],
            Call::Trim(call) => {
                let ways = self.stops(&call).chain([self.trimmed]).map(|through| {
                    let passed = self.placeholders.range(..=self.highest_through(through));
                    let placeholders = passed.take(call.limit as usize).copied().collect();
                    Trimmed { through, events: (through.0 - self.trimmed.0) as u32, placeholders }
                });
                ways.map(|told| Event::Trim(call.clone(), told)).collect()
            }
            Call::Checkpoints(call) => vec![Event::Checkpoints(call.clone(), self.list(&call))],
            Call::Status(call) => vec![Event::Status(call, self.extent())],
            Call::Forget(call) => vec![Event::Forget(call.clone(), 0), Event::Forget(call, 1)],
        }
    }

    fn calls(&self) -> Vec<Call> {
        let (name, head) = (Text::from("s"), self.head());
        let subscribe = Change::Subscribe { name: name.clone(), after: None };
        let mut calls = vec![
            Call::Fold(Fold { limit: 2 }),
            Call::Trim(Trim { through: head, limit: 2 }),
            Call::Manage(Manage { id: Id::from(0), change: subscribe }),
        ];
        for lane in [Lane::Commit, Lane::Insert] {
            let read = Read::new(lane, Some(Position(1)), 3);
            calls.push(Call::Read(Read { max_bytes: Some(2), ..read }));
        }
        let groups = self.publishes.count();
        if let Some(&size) = [2, 1, 1].get(groups) {
            let events = vec![Payload::new("e"); size];
            let id = Id::from(groups as u128);
            calls.push(Call::Publish(Publish { id, events, is_id_generated: false }));
        }
        for after in (0..self.last_sequence().0).map(Position) {
            calls.push(Call::Close(Close { after }));
            calls.push(Call::Advance(Advance { name: name.clone(), after, through: after + 1 }));
        }
        calls
    }
}

impl LogSpec {
    /// The numbers that a group might get: any two free ones, or else neighbouring ones.
    fn draws(&self, size: usize) -> Vec<Vec<Position>> {
        let last = self.last_sequence().0;
        // A short log is searched less far ahead, which keeps the exhaustive check small.
        let ahead = (1 + last / 6).min(REACH) + size as i64;
        let numbers = ((last - REACH).max(1)..=last + ahead).map(Position);
        let free: Vec<Position> = numbers.filter(|&number| !self.is_used(number)).collect();
        if size != 2 {
            return free.windows(size.max(1)).map(<[Position]>::to_vec).collect();
        }
        let pairs = free.iter().flat_map(|&a| free.iter().map(move |&b| vec![a, b]));
        pairs.filter(|pair| pair[0] < pair[1]).collect()
    }

    /// What a close might put into a hole: nothing, single numbers, or those and a run.
    fn closes(&self, after: Position) -> Vec<Vec<Placeholder>> {
        let mut hole =
            self.hole(after).map(|n| Placeholder { first: Position(n), last: Position(n) });
        let near: Vec<_> = hole.by_ref().take(NEAR as usize).collect();
        let Some(end) = hole.next_back() else { return vec![Vec::new(), near] };
        let run = Placeholder { first: after + NEAR + 1, ..end };
        vec![Vec::new(), [&near[..], &[end]].concat(), [&near[..], &[run]].concat()]
    }

    /// What a fold might log: the first few, by lowest sequence, of those committed by some moment.
    fn folds(&self) -> Vec<Folded> {
        let mut ways = vec![Vec::new()];
        for seen in 1..=self.unfolded.len() {
            let mut groups = self.unfolded[..seen].to_vec();
            groups.sort();
            let newest = groups.iter().position(|group| *group == self.unfolded[seen - 1]);
            let lengths = newest.unwrap_or_default() + 1..=seen;
            ways.extend(lengths.map(|length| groups[..length].concat()));
        }
        let after = self.head();
        ways.into_iter().map(|sequences| Folded { after, sequences, more: true }).collect()
    }
}
