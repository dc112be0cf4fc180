//! What each journal call may answer, and what always holds.

use std::collections::BTreeSet;

use fencepost_core::journal::{Verdict as Word, *};
use fencepost_core::{Done, Timestamp};

use super::{about::*, state::*};
use crate::byte_budget::ByteBudget;
use crate::common::{ALL_2, ALL_4, ALL_7, ALL_8, ALL_10};
use crate::{About, Moment, Spec, Verdict, require};

impl Spec for JournalSpec {
    type Protocol = Journal;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        let unused = OneJournal::default();
        let journal = name(event).and_then(|name| self.0.get(name)).unwrap_or(&unused);
        match event {
            Event::Append(call, told) => journal.check_append(call, told, at)?,
            Event::Enrol(call, told) => journal.enrols.check(&call.id, call, told, || {
                require!(JRN_1, *told == journal.enrolment(call), "an enrolment was misjudged");
                Ok(())
            })?,
            Event::CatchUp(call, told) => {
                let is_idle = !journal.behind.contains(&call.consumer);
                require!(JRN_1, is_idle == (*told == Progress::Idle), "a catch-up was misjudged");
            }
            Event::Claim(call, told) => match (journal.claimant(&call.consumer), told) {
                (Ok(debts), Ok(told)) => journal.check_claim(debts, call, told, at)?,
                (allowed, told) => {
                    let is_same = allowed.err() == told.clone().err();
                    require!(JRN_1, is_same, "a claim mistook where its consumer stands");
                }
            },
            Event::Report(call, told) => journal.check_report(call, told)?,
            Event::Triage(call, told) => journal.triages.check(&call.id, call, told, || {
                require!(JRN_3, *told == journal.triage(call), "only the quarantined are triaged");
                Ok(())
            })?,
            Event::Maintain(call, told) => journal.check_maintain(call, told, at)?,
            Event::Configure(call, told) => {
                journal.configures.check(&call.id, call, told, || Ok(()))?
            }
            Event::Consumers(_, told) => {
                require!(
                    JRN_9,
                    told.iter().eq(journal.consumers.keys()),
                    "the consumers are wrong"
                );
            }
            Event::Quarantined(call, told) => {
                let mut allowed = journal.suspects(call);
                for (allowed, told) in allowed.iter_mut().flatten().zip(told.iter().flatten()) {
                    allowed.event.take_if(|_| at.damaged && told.event.is_none());
                }
                require!(JRN_9, *told == allowed, "the list of quarantined events is wrong");
            }
            Event::Stats(_, told) => {
                require!(JRN_9, *told == journal.figures(at.now), "the counts are wrong");
            }
            Event::Forget(call, told) => require!(ALL_7, *told <= call.limit, "a sweep overran"),
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Append(_, Appended { position, gave_way, dropped }) => {
                matches!(position, Ok(Done { repeat: false, .. }))
                    || gave_way.len() + dropped.len() > 0
            }
            Event::Enrol(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Report(_, told) | Event::Triage(_, told) => *told == Ok(Done::first(())),
            Event::Configure(_, told) => *told == Ok(Done::first(())),
            Event::CatchUp(_, told) => *told == Progress::Finished,
            Event::Claim(_, Ok(told)) => !told.repeat && *told != Claimed::default(),
            Event::Maintain(_, told) => !told.pruned.is_empty(),
            Event::Forget(_, count) => *count > 0,
            Event::Claim(_, Err(_)) => false,
            Event::Consumers(..) | Event::Quarantined(..) | Event::Stats(..) => false,
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        match name(event) {
            Some(name) => self.0.entry(name.clone()).or_default().apply(event, at),
            None => self.0.values_mut().for_each(|journal| journal.apply(event, at)),
        }
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        before.0.iter().try_for_each(|(name, old)| old.check_step(&after.0[name]))
    }

    fn settled(&self) -> Verdict {
        for (name, debts) in self.0.values().flat_map(|journal| &journal.consumers) {
            let open = debts.0.iter().find(|(_, debt)| debt.is_open() && !debt.is_dropped());
            if let Some((position, _)) = open {
                return Err(JRN_1.broken(format!("{name:?} never resolved event {position}")));
            }
        }
        Ok(())
    }
}

impl OneJournal {
    /// What must be true of any step from this state to `new`.
    fn check_step(&self, new: &Self) -> Verdict {
        let gone = || self.events.keys().copied().filter(|at| !new.events.contains_key(at));
        let lost = gone().filter(|&at| !self.is_unneeded(at)).count() as u64;
        require!(JRN_1, new.dropped == self.dropped + lost, "a needed event went uncounted");
        require!(JRN_7, !gone().any(|at| self.is_quarantined(at)), "a quarantined event is gone");
        let fits = new.last == self.last || new.events.len() <= new.rules.current.capacity as usize;
        require!(JRN_7, fits, "an append passed the capacity");
        for (name, debts) in &new.consumers {
            let is_owed_all = new.events.keys().all(|at| debts.0.contains_key(at));
            require!(JRN_1, is_owed_all, "{name:?} has lost sight of an event");
            let heads: BTreeSet<i64> = debts.heads().map(|(position, _)| position).collect();
            for (position, debt) in &debts.0 {
                let is_in_turn = debt.expiry().is_none() || heads.contains(position);
                require!(JRN_2, is_in_turn, "event {position} is leased out of turn");
                let old = self.consumers.get(name).and_then(|debts| debts.0.get(position));
                let holds = match old.map(|old| &old.phase) {
                    Some(old @ (Phase::Acknowledged | Phase::Purged)) => debt.phase == *old,
                    Some(Phase::Quarantined { .. }) => debt.phase != Phase::Acknowledged,
                    _ => true,
                };
                require!(JRN_3, holds, "the verdict on event {position} was overturned");
            }
        }
        Ok(())
    }

    fn check_append(&self, call: &Append, told: &Appended, at: Moment) -> Verdict {
        let request = (call.key.clone(), call.payload.clone());
        let is_answer = |answer| *told == Appended::from(answer);
        if let Some(answer) = self.append_again(call) {
            require!(ALL_2, is_answer(answer), "the append of a stored event was misjudged");
            return Ok(());
        }
        if self.removed.recall(&call.id, &request).is_some_and(is_answer) {
            return Ok(());
        }
        self.removed.check(&call.id, &request, &told.position, || Ok(()))?;
        self.check_room(told, at)
    }

    pub fn append_again(&self, call: &Append) -> Option<Result<Done<i64>, Refusal>> {
        let (&position, event) = self.with_id(&call.id)?;
        let is_same = (&event.key, &event.payload) == (&call.key, &call.payload);
        Some(if is_same { Ok(Done::repeat(position)) } else { Err(Refusal::Conflict) })
    }

    fn check_room(&self, told: &Appended, at: Moment) -> Verdict {
        let (excess, removed) = (self.excess(), told.gave_way.len() + told.dropped.len());
        match told.position {
            Ok(Done { value: position, .. }) => {
                require!(JRN_7, removed >= excess, "an append passed the capacity");
                require!(JRN_7, removed == excess, "an append removed more than it had to");
                require!(JRN_2, position == self.last + 1, "position {position} is out of order");
            }
            Err(Refusal::Unfinished) => {
                require!(JRN_7, (1..excess).contains(&removed), "an append gave up for no reason");
            }
            Err(refusal) => {
                let can_go = || self.unneeded().count() + self.droppable().count();
                let is_full = excess > 0 && (at.damaged || can_go() < excess);
                require!(JRN_7, is_full, "an append was refused although there was room");
                require!(JRN_7, refusal == self.full() && removed == 0, "a refusal is wrong");
            }
        }
        let distinct: BTreeSet<&i64> = told.gave_way.iter().chain(&told.dropped).collect();
        require!(JRN_7, distinct.len() == removed, "an event was removed twice");
        for &position in &told.gave_way {
            require!(JRN_8, self.is_unneeded(position), "event {position} gave way, but is needed");
        }
        if let Some(&newest) = told.dropped.iter().max() {
            let may_go: Vec<i64> = self.droppable().take_while(|&at| at <= newest).collect();
            let is_allowed = told.dropped.iter().all(|position| may_go.contains(position));
            require!(JRN_7, is_allowed, "an event was dropped that may not be");
            require!(JRN_7, at.damaged || told.dropped == may_go, "the oldest was not dropped");
            let is_last_resort =
                at.alone.is_none() || self.unneeded().count() == told.gave_way.len();
            require!(JRN_7, is_last_resort, "an event was dropped while another could give way");
        }
        Ok(())
    }

    pub fn full(&self) -> Refusal {
        Refusal::Full { stored: self.events.len() as u32, capacity: self.rules.current.capacity }
    }

    pub fn enrolment(&self, call: &Enrol) -> Result<Done<bool>, Refusal> {
        match (call.change, self.consumers.contains_key(&call.consumer)) {
            (Change::Retire, is_registered) => Ok(Done::first(is_registered)),
            (Change::Register, true) => Ok(Done::first(false)),
            _ if self.behind.contains(&call.consumer) => Err(Refusal::Unfinished),
            _ if self.consumers.len() >= MAX_CONSUMERS => Err(Refusal::TooManyConsumers),
            _ => Ok(Done::first(true)),
        }
    }

    fn check_claim(&self, before: &Debts, call: &Claim, told: &Claimed, at: Moment) -> Verdict {
        let first = self.repeat_claim(before, call);
        // Nothing waits for a try that leased nothing, so it may commit after its own repeat.
        let only_resolved =
            told.deliveries.is_empty() && told.quarantined.len() + told.passed.len() > 0;
        if told.repeat || !first.deliveries.is_empty() && !only_resolved {
            require!(ALL_2, *told == first, "a repeated claim did not give what it had leased");
            return Ok(());
        }
        require!(ALL_7, told.deliveries.len() <= call.limit as usize, "a claim passed its limit");
        let in_order = told.deliveries.is_sorted_by(|a, b| a.position < b.position);
        require!(JRN_4, in_order, "events were not claimed oldest first, once each");

        // Each event that the claim resolves puts the next of its key in turn.
        let mut debts = before.clone();
        for &position in &told.passed {
            let is_dropped = in_turn(&debts, position, at.now)?.is_dropped();
            require!(JRN_1, is_dropped, "event {position} was passed over, but is owed");
            debts.0.remove(&position);
        }
        for &(position, reason) in &told.quarantined {
            self.check_quarantine(in_turn(&debts, position, at.now)?, reason, call, at)?;
            debts.at(position).phase = Phase::Quarantined { reason, detail: None };
        }
        for delivery in &told.deliveries {
            self.check_delivery(in_turn(&debts, delivery.position, at.now)?, delivery, call, at)?;
        }
        let expected = debts.find_suspect(call, &told.deliveries);
        let actual = told.suspect;
        require!(
            JRN_5,
            actual == expected,
            "a claim's suspect is {actual:?}, expected {expected:?}"
        );
        let last = told.deliveries.last().map(|delivery| delivery.position);
        let is_last = actual.is_none() || actual == last;
        require!(JRN_5, is_last, "a claim leased event {last:?} after the suspect {actual:?}");

        let mut budget = ByteBudget::new(call.max_bytes);
        budget.check_claim(told.deliveries.iter().map(|delivery| &delivery.payload))?;
        let is_full = told.deliveries.len() == call.limit as usize
            || budget.is_exhausted()
            || actual.is_some();
        let Some(since) = at.alone else { return Ok(()) };
        check_nothing_missed(before, &debts, call, told, is_full, since)
    }

    fn check_quarantine(&self, debt: &Debt, reason: Reason, call: &Claim, at: Moment) -> Verdict {
        require!(JRN_5, !debt.is_dropped(), "a dropped event was quarantined");
        if reason == Reason::Malformed && at.damaged {
            return Ok(());
        }
        require!(
            JRN_6,
            debt.version <= call.newest_version,
            "an older replica judged a newer event"
        );
        let is_spent = self.rules.in_force(at).any(|rules| debt.attempts >= rules.max_attempts);
        require!(JRN_5, reason == Reason::Exhausted && is_spent, "a sound event was quarantined");
        Ok(())
    }

    fn check_delivery(&self, debt: &Debt, told: &Delivery, call: &Claim, at: Moment) -> Verdict {
        let Delivery { position, attempt, lease, .. } = *told;
        require!(JRN_7, !debt.is_dropped(), "event {position} was claimed after it was dropped");
        require!(JRN_6, debt.version <= call.newest_version, "an older replica got a newer event");
        require!(JRN_5, attempt == debt.attempts + 1, "event {position} has the wrong attempt");
        let is_allowed = self.rules.in_force(at).any(|rules| attempt <= rules.max_attempts);
        require!(JRN_5, is_allowed, "event {position} passed its attempt limit");
        let has_risen = lease.fence > self.last_fence(&call.consumer, position);
        require!(JRN_3, has_risen, "the fence of event {position} did not rise");
        require!(ALL_4, lease.expires_at == at.now + call.lease, "a lease has the wrong expiry");
        require!(
            ALL_10,
            *told == self.delivery(position, attempt, lease),
            "event {position} changed"
        );
        Ok(())
    }

    fn check_report(&self, call: &Report, told: &Result<Done<()>, Refusal>) -> Verdict {
        let check = || {
            let (broken, problem) = match (*told, self.report(call)) {
                (told, allowed) if told == allowed => return Ok(()),
                (Ok(_), Err(Refusal::StaleFence { .. })) => {
                    (JRN_3, "a stale fence changed an event")
                }
                (Ok(_), Err(Refusal::NeverHanded)) => (JRN_1, "an unsent event was resolved"),
                (Ok(_), Err(_)) => (JRN_3, "a verdict was taken that had to be refused"),
                (Ok(_), Ok(_)) => (ALL_2, "a repeat and a first call were confused"),
                (Err(_), Ok(_)) => (JRN_3, "a sound verdict was refused"),
                (Err(_), Err(_)) => (JRN_3, "a refusal gave the wrong reason"),
            };
            Err(broken.broken(problem))
        };
        match report_id(call) {
            None => check(),
            Some(id) => self.reports.check(&id, call, told, check),
        }
    }

    /// The answer to a report that is not remembered.
    pub fn report(&self, call: &Report) -> Result<Done<()>, Refusal> {
        let debts = self.consumers.get(&call.consumer).ok_or(Refusal::UnknownConsumer)?;
        if self.behind.contains(&call.consumer) || call.position > self.last {
            return Err(Refusal::NeverHanded);
        }
        let acknowledges = call.verdict == Word::Acknowledge;
        let over = |refusal| if acknowledges { Ok(Done::repeat(())) } else { Err(refusal) };
        let Some(debt) = debts.0.get(&call.position).filter(|debt| debt.key == call.key) else {
            let is_stored = self.events.contains_key(&call.position);
            return if is_stored { Err(Refusal::NeverHanded) } else { over(Refusal::Gone) };
        };
        match (&debt.phase, &call.verdict) {
            (Phase::Acknowledged, _) => over(Refusal::Acknowledged),
            (Phase::Quarantined { .. } | Phase::Purged, _) => Err(Refusal::Quarantined),
            (Phase::Waiting, _) if !debt.is_requeued => Err(Refusal::NeverHanded),
            (_, Word::Acknowledge) => Ok(Done::first(())),
            (Phase::Dropped { .. }, _) => Err(Refusal::Gone),
            (Phase::Leased { .. }, Word::Quarantine { fence, .. })
            | (
                Phase::Leased { by: Some(_), .. },
                Word::Relinquish { fence } | Word::Retry { fence } | Word::Extend { fence, .. },
            ) if *fence == debt.fence => Ok(Done::first(())),
            _ => Err(Refusal::StaleFence { current: debt.fence }),
        }
    }

    pub fn triage(&self, call: &Triage) -> Result<Done<()>, Refusal> {
        let debts = self.consumers.get(&call.consumer).ok_or(Refusal::UnknownConsumer)?;
        match debts.0.get(&call.position).map(|debt| &debt.phase) {
            Some(Phase::Quarantined { .. }) => Ok(Done::first(())),
            _ => Err(Refusal::NotQuarantined),
        }
    }

    fn check_maintain(&self, call: &Maintain, told: &Maintained, at: Moment) -> Verdict {
        require!(ALL_7, told.pruned.len() <= call.limit as usize, "maintenance passed its limit");
        let mut prunable: BTreeSet<i64> = self.prunable(at.now).collect();
        for position in &told.pruned {
            require!(JRN_8, prunable.remove(position), "event {position} was pruned too soon");
        }
        if let Some(since) = at.alone.filter(|_| !told.more) {
            let is_thorough = self.prunable(since).all(|position| told.pruned.contains(&position));
            require!(ALL_7, is_thorough, "maintenance left history behind");
        }
        require!(
            ALL_8,
            told.behind.iter().eq(&self.behind),
            "unfinished enrolments were misreported"
        );
        Ok(())
    }

    pub fn suspects(&self, call: &Quarantined) -> Result<Vec<Suspect>, Refusal> {
        let debts = self.consumers.get(&call.consumer).ok_or(Refusal::UnknownConsumer)?;
        let later = debts.0.iter().filter(|(position, _)| **position > call.after);
        let mut budget = ByteBudget::new(call.max_bytes);
        let suspects = later.filter_map(|(&position, debt)| {
            let Phase::Quarantined { reason, detail } = debt.phase.clone() else { return None };
            let Kept { id, key, payload, .. } = self.events[&position].clone();
            let is_admitted = budget.admit_row(payload.bytes.len());
            let (event, attempts) = (Some((id, payload)), debt.attempts);
            is_admitted.then_some(Suspect { position, key, event, attempts, reason, detail })
        });
        Ok(suspects.take(call.limit as usize).collect())
    }

    pub fn figures(&self, now: Timestamp) -> Figures {
        let backlogs = self.consumers.iter().map(|(name, debts)| {
            let mut backlog = Backlog { consumer: name.clone(), ..Backlog::default() };
            for (position, debt) in &debts.0 {
                match debt.phase {
                    Phase::Leased { by: Some(_), .. } if debt.is_held(now) => {
                        backlog.in_flight += 1
                    }
                    Phase::Leased { .. } | Phase::Waiting => backlog.pending += 1,
                    Phase::Quarantined { .. } => backlog.quarantined += 1,
                    Phase::Acknowledged | Phase::Purged | Phase::Dropped { .. } => {}
                }
                if debt.is_open() && !debt.is_dropped() {
                    backlog
                        .oldest_pending
                        .get_or_insert(now.since(self.events[position].observed_at));
                }
            }
            backlog
        });
        let (stored, capacity) = (self.events.len() as u32, self.rules.current.capacity);
        Figures { stored, capacity, dropped: self.dropped, consumers: backlogs.collect() }
    }
}

/// The debt at `position`, if a claim may touch it at `now`.
fn in_turn(debts: &Debts, position: i64, now: Timestamp) -> Result<&Debt, crate::Violation> {
    let Some(debt) = debts.0.get(&position) else {
        return Err(JRN_1.broken(format!("event {position} was claimed, but is not stored")));
    };
    require!(JRN_3, debt.is_open(), "event {position} was claimed after it was resolved");
    let is_first = debts.heads().any(|(head, _)| head == position);
    require!(JRN_2, is_first, "event {position} was claimed before an earlier one of its key");
    require!(JRN_2, !debt.is_held(now), "event {position} got a second live lease");
    Ok(debt)
}

/// A claim that ran alone must take the oldest events that it can.
fn check_nothing_missed(
    before: &Debts,
    after: &Debts,
    call: &Claim,
    told: &Claimed,
    is_full: bool,
    since: Timestamp,
) -> Verdict {
    let limit = call.limit as usize;
    let lapsed = before.due(call, since).filter(|(_, debt)| debt.expiry().is_some()).count();
    let has_worked =
        is_full || told.deliveries.len() + told.quarantined.len() + told.passed.len() >= limit;
    for (position, debt) in after.due(call, since) {
        let is_taken = told.deliveries.iter().any(|delivery| delivery.position == position);
        if is_taken || debt.expiry().is_some() && lapsed > limit && has_worked {
            continue;
        }
        let was_first = before.heads().any(|(head, _)| head == position);
        let broken = if was_first { JRN_4 } else { JRN_5 };
        require!(
            broken,
            is_full,
            "event {position} was deliverable, but a claim with room missed it"
        );
        let is_later = told.deliveries.iter().all(|delivery| delivery.position < position);
        require!(broken, is_later, "event {position} was passed over for a later one");
    }
    Ok(())
}
