//! What each log call may answer, and what always holds.

use std::collections::BTreeSet;

use fencepost_core::Done;
use fencepost_core::log::*;

use super::{about::*, state::*};
use crate::common::{ALL_7, ALL_10};
use crate::{About, Moment, Spec, Verdict, require};

impl Spec for LogSpec {
    type Protocol = Log;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        match event {
            Event::Open(..) => {}
            Event::Publish(call, told) => {
                self.publishes.check(&call.id, &call.events, told, || {
                    told.as_ref().map_or(Ok(()), |done| self.check_publish(call, &done.value, at))
                })?
            }
            Event::Fold(call, told) => self.check_fold(call, told, at)?,
            Event::Read(call, told) => self.check_read(call, told, at)?,
            Event::Close(call, told) => self.check_close(call, told, at)?,
            Event::Manage(call, told) => {
                self.changes.check(&call.id, &call.change, told, || {
                    let right = self.manage(&call.change);
                    require!(LOG_10, *told == right, "a change was misjudged");
                    Ok(())
                })?
            }
            Event::Advance(call, Err(Refusal::Busy)) => {
                let may_be_held = at.alone.is_none() && self.checkpoints.contains_key(&call.name);
                require!(LOG_10, may_be_held, "a checkpoint that nobody held was called busy");
            }
            Event::Advance(call, told) => {
                require!(LOG_10, *told == self.advance(call), "an advance was misjudged");
            }
            Event::Trim(call, told) => self.check_trim(call, told, at)?,
            Event::Checkpoints(call, told) => {
                require!(LOG_10, *told == self.list(call), "the checkpoints are wrong");
            }
            Event::Status(_, told) => {
                require!(LOG_1, *told == self.extent(), "the extent is wrong")
            }
            Event::Forget(call, told) => require!(ALL_7, *told <= call.limit, "a sweep overran"),
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Publish(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Manage(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Fold(_, told) => !told.sequences.is_empty(),
            Event::Close(_, closed) => !closed.is_empty(),
            Event::Advance(_, told) => told.is_ok(),
            Event::Trim(_, told) => told.events > 0 || !told.placeholders.is_empty(),
            Event::Forget(_, count) => *count > 0,
            Event::Open(..) | Event::Read(..) | Event::Checkpoints(..) | Event::Status(..) => false,
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        self.change(event, at);
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        require!(LOG_1, after.lane.starts_with(&before.lane), "a commit sequence changed");
        let mut all: Vec<_> = after.lane.iter().chain(after.unfolded.iter().flatten()).collect();
        all.sort();
        require!(LOG_2, all.into_iter().eq(after.events.keys()), "an event is lost or doubled");
        for pair in after.lane.windows(2) {
            let (one, next) = (&after.events[&pair[0]], &after.events[&pair[1]]);
            let goes_on = one.group == next.group && pair[0] < pair[1];
            require!(LOG_3, one.last || goes_on, "the group of event {} is split", pair[0]);
        }
        let is_passed = after.events.keys().any(|&number| after.is_closed(number));
        require!(LOG_7, !is_passed, "an event has a closed number");
        let is_kept = after.checkpoints.values().all(|checkpoint| after.trimmed <= *checkpoint);
        require!(LOG_10, is_kept, "trimming has passed a subscriber");
        Ok(())
    }

    fn settled(&self) -> Verdict {
        require!(LOG_2, self.unfolded.is_empty(), "event {} was never logged", self.unfolded[0][0]);
        Ok(())
    }
}

impl LogSpec {
    fn check_publish(&self, call: &Publish, numbers: &[Position], at: Moment) -> Verdict {
        let is_each = numbers.len() == call.events.len() && numbers[0] > Position::START;
        require!(LOG_2, is_each, "the events did not get a number each");
        require!(LOG_3, numbers.is_sorted_by(|a, b| a < b), "a group's numbers do not rise");
        for number in numbers {
            require!(LOG_7, !self.is_closed(*number), "{number} committed after it was closed");
            require!(LOG_2, !self.events.contains_key(number), "two events have number {number}");
        }
        let is_later = at.alone.is_none() || numbers[0] > self.last_sequence();
        require!(LOG_4, is_later, "a group drew a lower number than one that committed before it");
        Ok(())
    }

    fn check_fold(&self, call: &Fold, told: &Folded, at: Moment) -> Verdict {
        let (head, after) = (self.head(), told.after);
        require!(LOG_5, after == head, "a fold started from {after}, but the head is {head}");

        // The groups that it took, by their places in commit order.
        let (mut taken, mut rest) = (Vec::new(), told.sequences.as_slice());
        while let Some(first) = rest.first() {
            let place = self.unfolded.iter().position(|group| group.contains(first));
            let Some(place) = place.filter(|place| !taken.contains(place)) else {
                return Err(LOG_2.broken(format!("{first} was logged, but was not waiting")));
            };
            let Some(tail) = rest.strip_prefix(self.unfolded[place].as_slice()) else {
                return Err(LOG_3.broken(format!("the group of {first} was not logged whole")));
            };
            taken.push(place);
            rest = tail;
        }
        let fits = taken.len() <= 1 || told.sequences.len() <= call.limit as usize;
        require!(ALL_7, fits, "a fold overran");

        // Whoever sees a group sees all that committed before it.
        let seen = match at.alone {
            Some(_) => self.unfolded.len(),
            None => taken.iter().max().map_or(0, |place| place + 1),
        };
        let mut order: Vec<usize> = (0..seen).collect();
        order.sort_by_key(|&place| self.unfolded[place][0]);
        require!(LOG_4, order.starts_with(&taken), "groups were logged out of order");
        let has_left = taken.len() < seen;
        require!(LOG_8, !(has_left && taken.is_empty()), "a fold logged nothing, with work to do");
        require!(LOG_2, !has_left || told.more, "a fold left a group behind without saying so");
        Ok(())
    }

    fn check_read(&self, call: &Read, told: &Result<Page, Refusal>, at: Moment) -> Verdict {
        let invariant = if call.lane == Lane::Commit { LOG_6 } else { LOG_7 };
        let (right, told) = match (self.page(call), told) {
            (Ok(right), Ok(told)) => (right, told),
            (right, told) => {
                let describe = |outcome: &Result<Page, Refusal>| match outcome {
                    Ok(page) => format!("a page through {}", page.through),
                    Err(refusal) => format!("\"{refusal}\""),
                };
                require!(
                    invariant,
                    right == *told,
                    "a read returned {}, expected {}",
                    describe(told),
                    describe(&right)
                );
                return Ok(());
            }
        };
        let extent = |page: &Page| (page.after, page.through, page.blocked, page.more);
        require!(
            invariant,
            extent(told) == extent(&right),
            "a page of the {} lane reached {} when the lane reached {}",
            call.lane,
            told.through,
            right.through
        );
        // A damaged row is an error in its position, be it an event or a placeholder.
        let damaged = told.entries.iter().filter_map(|entry| Some(entry.as_ref().err()?.position));
        let damaged: BTreeSet<Position> = damaged.collect();
        require!(LOG_6, at.damaged || damaged.is_empty(), "a sound event was called unreadable");
        let right = right.entries.iter().flatten().filter(|e| !damaged.contains(&e.position));
        let (right, told): (Vec<_>, Vec<_>) =
            (right.collect(), told.entries.iter().flatten().collect());
        require!(LOG_6, told.len() == right.len(), "a page skipped or repeated an event");
        for (told, right) in told.into_iter().zip(right) {
            let position = right.position;
            require!(LOG_6, told.sequence == right.sequence, "another event was at {position}");
            require!(ALL_10, told.payload == right.payload, "the payload at {position} changed");
            require!(LOG_3, told.last == right.last, "the boundary at {position} is wrong");
            require!(LOG_6, told == right, "the event at {position} changed");
        }
        Ok(())
    }

    fn check_close(&self, call: &Close, closed: &[Placeholder], at: Moment) -> Verdict {
        require!(ALL_7, closed.len() <= NEAR as usize + 1, "a close overran");
        let (mut reached, mut count) = (call.after, 0);
        for &Placeholder { first, last } in closed {
            require!(LOG_7, reached < first && first <= last, "{first} was closed out of turn");
            let is_free = self.hole(Position(first.0 - 1)).contains(&last.0);
            require!(LOG_7, is_free, "{first} to {last} were closed, but are not in a hole");
            (reached, count) = (last, count + last.0 - first.0 + 1);
        }
        let hole = self.hole(call.after);
        let is_open = call.after >= self.floor() && count < hole.end - hole.start;
        require!(LOG_7, !is_open || at.alone.is_none(), "a burnt number was left open");
        Ok(())
    }

    fn check_trim(&self, call: &Trim, told: &Trimmed, at: Moment) -> Verdict {
        let through = told.through;
        require!(LOG_1, through == self.trimmed + told.events, "a trim left a hole");
        let first_stop = self.stops(call).next();
        if told.events > 0 {
            let is_passed = self.checkpoints.values().any(|checkpoint| *checkpoint < through);
            require!(LOG_10, !is_passed, "a trim through {through} passed a subscriber");
            require!(LOG_10, through <= call.through, "a trim went further than it was asked");
            require!(LOG_3, self.stops(call).any(|stop| stop == through), "a trim split a group");
            let fits = told.events <= call.limit || first_stop == Some(through);
            require!(ALL_7, fits, "a trim overran");
        } else {
            require!(ALL_7, at.alone.is_none() || first_stop.is_none(), "a trim did nothing");
        }
        let passed: Vec<_> = self.placeholders.range(..=self.highest_through(through)).collect();
        for number in &told.placeholders {
            require!(LOG_7, passed.contains(&number), "placeholder {number} was still needed");
        }
        let (removed, most) = (told.placeholders.len(), passed.len().min(call.limit as usize));
        let is_right = removed == most || removed < most && at.alone.is_none();
        require!(ALL_7, is_right, "a trim removed {removed} placeholders, not {most}");
        Ok(())
    }
}
