//! The journal's rare situations, the ways a call might go, and a world small enough to exhaust.

use fencepost_core::journal::{Verdict as Word, *};
use fencepost_core::{Done, Fence, Id, Lease, Payload, Span, Text, Timestamp};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_4, ALL_7, ALL_9, ALL_10};
use crate::spec::choices;
use crate::{Moment, Probe, Search, probes};

probes! {
    REPEATED tests ALL_2: "an append was repeated with another observation time";
    REPEATED_LATE tests ALL_2: "an append was repeated after its event was removed";
    CONFLICT tests ALL_2: "an id was reused for another event";
    RESOLVED tests ALL_2: "a claim whose reply was lost found its leases";
    JOINED_LATE tests JRN_1: "a consumer registered when events were stored";
    JOINING tests JRN_1: "an event was accepted while a consumer was catching up";
    NEVER_HANDED tests JRN_1: "an event that was never handed out was acknowledged";
    KEPT_IN_ORDER tests JRN_2: "a claim with room left an event behind a leased one";
    TAKEN_OVER tests JRN_2: "a lapsed lease was taken over";
    REQUEUED tests JRN_2: "a requeued event was claimed";
    OUTWAITED tests JRN_2: "a key waited out the lease of a dropped event";
    LATE tests ALL_4: "an event was acknowledged after its lease had lapsed";
    STALE tests JRN_3: "a stale fence was presented";
    TOO_LATE tests JRN_3: "a quarantined event was acknowledged";
    ACKNOWLEDGED tests JRN_3: "an acknowledged event was quarantined";
    RELINQUISHED_AGAIN tests JRN_3: "a relinquish was repeated after another claim";
    SECOND_LIFE tests JRN_3: "a name was registered anew and claimed an event again";
    INDEPENDENT tests JRN_4: "two consumers held one event at once";
    SHARED tests JRN_4: "a claim passed over an event that another call had locked";
    EXHAUSTED tests JRN_5: "a claim quarantined an event and delivered the next of its key";
    SUSPECT tests JRN_5: "a claim stopped at an event whose lease had expired";
    FAILED tests JRN_5: "a holder reported a failed delivery";
    EXTENDED tests JRN_2: "the lease of an event was extended";
    BYTE_LIMITED tests ALL_7: "a claim of events ended at its byte limit";
    UNREADABLE tests JRN_5: "a holder quarantined an event as malformed";
    PURGED tests JRN_5: "a quarantined event was purged";
    NEWER tests JRN_6: "a claim delivered from behind an event that was too new for it";
    REFUSED tests JRN_7: "a full journal refused an append";
    GAVE_WAY tests JRN_7: "an event gave way from behind one that was needed";
    DROPPED tests JRN_7: "an event was dropped from behind a quarantined one";
    SHRUNK tests JRN_7: "making room took more than one transaction";
    PRUNED tests JRN_8: "history was pruned beside events that were needed";
    NOBODY tests JRN_8: "a journal with events and no consumer was maintained";
    LISTED tests JRN_9: "quarantined events were listed";
    RECONFIGURED tests ALL_9: "a journal's rules changed while it had events";
    ODD_PAYLOAD tests ALL_10: "a payload with a NUL was delivered";
}

const LEASE: Span = Span::seconds(60);

impl Search for JournalSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str = "one journal of capacity two that drops its oldest, two consumers, three events over two keys, one attempt, two claims in all, and two clock readings a lease apart";

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let Some(journal) = name(event).and_then(|name| self.0.get(name)) else { return };
        let when = &mut |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        let has_events = !journal.events.is_empty();
        match event {
            Event::Append(call, told) => journal.probe_append(call, told, when),
            Event::Claim(_, Ok(told)) if told.repeat => when(true, RESOLVED),
            Event::Claim(call, Ok(told)) => journal.probe_claim(call, told, at, when),
            Event::Report(call, told) => journal.probe_report(call, told, at, when),
            Event::Enrol(call, Ok(Done { value: true, repeat: false })) => {
                when(call.change == Change::Register && has_events, JOINED_LATE);
            }
            Event::Triage(call, Ok(_)) => when(call.remedy == Remedy::Purge, PURGED),
            Event::Maintain(_, Maintained { pruned, .. }) => {
                let is_needed = || journal.unneeded().count() < journal.events.len();
                when(!pruned.is_empty() && is_needed(), PRUNED);
                when(has_events && journal.consumers.is_empty(), NOBODY);
            }
            Event::Configure(..) => when(has_events, RECONFIGURED),
            Event::Quarantined(_, Ok(suspects)) => when(!suspects.is_empty(), LISTED),
            _ => {}
        }
    }

    fn outcomes(&self, call: &Call, at: Moment) -> Vec<Event> {
        let unused = OneJournal::default();
        let of = |name: &Text| self.0.get(name).unwrap_or(&unused);
        match call {
            Call::Append(c) => each(Event::Append, c, of(&c.journal).appends(c)),
            Call::Claim(c) => each(Event::Claim, c, of(&c.journal).claims(c, at)),
            Call::Maintain(c) => each(Event::Maintain, c, of(&c.journal).prunes(at)),
            Call::CatchUp(c) => {
                each(Event::CatchUp, c, [Progress::Finished, Progress::Unfinished, Progress::Idle])
            }
            Call::Enrol(c) => {
                let recalled = of(&c.journal).enrols.recall(&c.id, c);
                each(Event::Enrol, c, recalled.into_iter().chain([of(&c.journal).enrolment(c)]))
            }
            Call::Report(c) => {
                let recalled = report_id(c).and_then(|id| of(&c.journal).reports.recall(&id, c));
                each(Event::Report, c, recalled.into_iter().chain([of(&c.journal).report(c)]))
            }
            Call::Triage(c) => {
                let recalled = of(&c.journal).triages.recall(&c.id, c);
                each(Event::Triage, c, recalled.into_iter().chain([of(&c.journal).triage(c)]))
            }
            Call::Configure(c) => {
                let recalled = of(&c.journal).configures.recall(&c.id, c);
                each(Event::Configure, c, recalled.into_iter().chain([Ok(Done::first(()))]))
            }
            Call::Consumers(c) => {
                each(Event::Consumers, c, [of(&c.journal).consumers.keys().cloned().collect()])
            }
            Call::Quarantined(c) => each(Event::Quarantined, c, [of(&c.journal).suspects(c)]),
            Call::Stats(c) => each(Event::Stats, c, [of(&c.journal).figures(at.now)]),
            Call::Forget(c) => each(Event::Forget, c, [0, 1]),
        }
    }

    fn calls(&self) -> Vec<Call> {
        let journal = || Text::from("j");
        let Some(state) = self.0.get(&journal()) else {
            let (when_full, retention) = (WhenFull::DropOldest, Span::ZERO);
            let settings =
                Settings { capacity: 2, when_full, max_attempts: 1, retention, window: LEASE };
            return vec![Call::Configure(Configure {
                journal: journal(),
                id: Id::from(0),
                settings,
            })];
        };
        let mut calls = vec![Call::Maintain(Maintain { journal: journal(), limit: 2 })];
        if let Some(&key) = ["a", "a", "b"].get(state.last as usize) {
            let (id, key, payload) = (state.last.to_string().into(), key.into(), Payload::new(key));
            let (journal, observed_at) = (journal(), Some(Timestamp::EPOCH));
            calls.push(Call::Append(Append { journal, id, key, payload, observed_at, effort: 2 }));
        }
        let names = ["x", "y"].map(Text::from);
        for name in names.iter().take(state.consumers.len() + 1) {
            calls.extend(state.calls_of(&journal(), name));
        }
        calls
    }

    fn times() -> Vec<Timestamp> {
        vec![Timestamp::EPOCH, Timestamp(LEASE.0)]
    }
}

fn each<C: Clone, O>(
    event: fn(C, O) -> Event,
    call: &C,
    ways: impl IntoIterator<Item = O>,
) -> Vec<Event> {
    ways.into_iter().map(|told| event(call.clone(), told)).collect()
}

type When<'a> = &'a mut dyn FnMut(bool, Probe);

impl OneJournal {
    fn probe_append(&self, call: &Append, told: &Appended, when: When) {
        match told.position {
            Ok(Done { repeat: true, value }) => {
                let observed_at = self.events.get(&value).map(|event| event.observed_at);
                when(observed_at.is_some() && observed_at != call.observed_at, REPEATED);
                when(observed_at.is_none(), REPEATED_LATE);
            }
            Ok(_) => {
                when(self.behind.iter().any(|name| self.consumers.contains_key(name)), JOINING)
            }
            Err(Refusal::Conflict) => when(true, CONFLICT),
            Err(Refusal::Unfinished) => when(true, SHRUNK),
            Err(_) => when(true, REFUSED),
        }
        let before = |position: &i64| self.events.range(..*position).map(|(&at, _)| at);
        when(told.gave_way.iter().flat_map(before).any(|at| !self.is_unneeded(at)), GAVE_WAY);
        when(told.dropped.iter().flat_map(before).any(|at| self.is_quarantined(at)), DROPPED);
    }

    fn probe_claim(&self, call: &Claim, told: &Claimed, at: Moment, when: When) {
        let debts = &self.consumers[&call.consumer];
        for Delivery { position, key, payload, .. } in &told.deliveries {
            let debt = &debts.0[position];
            let was_known = self.last_fence(&call.consumer, *position) > Fence::NONE;
            let is_newer =
                |(at, other): (i64, &Debt)| at < *position && other.version > call.newest_version;
            let mut holders = self.consumers.values().map(|other| &other.0[position]);
            when(debt.expiry().is_some(), TAKEN_OVER);
            when(debt.is_requeued, REQUEUED);
            when(was_known && debt.fence == Fence::NONE, SECOND_LIFE);
            when(holders.any(|other| other.is_held(at.now)), INDEPENDENT);
            when(told.quarantined.iter().any(|(at, _)| debts.0[at].key == *key), EXHAUSTED);
            when(debts.heads().any(is_newer), NEWER);
            when(payload.bytes.contains(&0), ODD_PAYLOAD);
        }
        when(!told.passed.is_empty(), OUTWAITED);
        let taken = told.deliveries.len() + told.quarantined.len() + told.passed.len();
        let byte_count: usize = told.deliveries.iter().map(|d| d.payload.bytes.len()).sum();
        if told.suspect.is_some() {
            when(true, SUSPECT);
        } else if call.max_bytes.is_some_and(|max_bytes| byte_count >= max_bytes as usize) {
            when(taken < debts.due(call, at.now).count().min(call.limit as usize), BYTE_LIMITED);
        } else if taken < call.limit as usize {
            let is_leased =
                |key| debts.heads().any(|(_, head)| head.key == key && head.is_held(at.now));
            let mut waiting = debts.0.values().filter(|debt| debt.phase == Phase::Waiting);
            when(waiting.any(|debt| is_leased(debt.key.clone())), KEPT_IN_ORDER);
            when(debts.due(call, at.now).count() > taken && !at.damaged, SHARED);
        }
    }

    fn probe_report(
        &self,
        call: &Report,
        told: &Result<Done<()>, Refusal>,
        at: Moment,
        when: When,
    ) {
        let debts = self.consumers.get(&call.consumer);
        let Some(debt) = debts.and_then(|debts| debts.0.get(&call.position)) else { return };
        match (&call.verdict, told) {
            (Word::Acknowledge, Ok(_)) => when(debt.expiry().is_some_and(|t| t <= at.now), LATE),
            (Word::Acknowledge, Err(Refusal::NeverHanded)) => when(true, NEVER_HANDED),
            (Word::Acknowledge, Err(Refusal::Quarantined)) => when(true, TOO_LATE),
            (Word::Quarantine { .. }, Err(Refusal::Acknowledged)) => when(true, ACKNOWLEDGED),
            (Word::Quarantine { reason, .. }, Ok(_)) => {
                when(*reason == Reason::Malformed, UNREADABLE)
            }
            (Word::Relinquish { fence }, Ok(_)) => when(*fence < debt.fence, RELINQUISHED_AGAIN),
            (Word::Retry { .. }, Ok(_)) => when(true, FAILED),
            (Word::Extend { .. }, Ok(_)) => when(true, EXTENDED),
            (_, Err(Refusal::StaleFence { .. })) => when(true, STALE),
            _ => {}
        }
    }

    fn appends(&self, call: &Append) -> Vec<Appended> {
        let recalled = self.removed.recall(&call.id, &(call.key.clone(), call.payload.clone()));
        let answers = self.append_again(call).into_iter().chain(recalled).chain([Err(self.full())]);
        let mut ways: Vec<Appended> = answers.map(Appended::from).collect();
        let mut unneeded: Vec<i64> = self.unneeded().collect();
        unneeded.sort_by_key(|position| self.events[position].observed_at);
        for gave_way in choices(unneeded).into_iter().filter(|some| some.len() <= self.excess()) {
            let dropped = self.droppable().take(self.excess() - gave_way.len()).collect();
            ways.push(Appended { position: Ok(Done::first(self.last + 1)), gave_way, dropped });
        }
        ways
    }

    fn claims(&self, call: &Claim, at: Moment) -> Vec<Result<Claimed, Refusal>> {
        let debts = match self.claimant(&call.consumer) {
            Ok(debts) => debts,
            Err(refusal) => return vec![Err(refusal)],
        };
        let repeat = self.repeat_claim(debts, call);
        if !repeat.deliveries.is_empty() {
            return vec![Ok(repeat)];
        }
        let is_over =
            |debt: &Debt| debt.is_dropped() || debt.attempts >= self.rules.current.max_attempts;
        let over = debts.due(call, at.now).filter(|(_, debt)| is_over(debt));
        let mut ways = Vec::new();
        for over in choices(over.map(|(position, _)| position).collect()) {
            let (passed, spent): (Vec<_>, Vec<_>) =
                over.iter().partition(|at| debts.0[at].is_dropped());
            let quarantined = spent.into_iter().map(|at| (at, Reason::Exhausted)).collect();
            let (told, mut debts) =
                (Claimed { passed, quarantined, ..Claimed::default() }, debts.clone());
            debts.resolve_for(&told);
            let sound = debts.due(call, at.now).filter(|(_, debt)| !is_over(debt));
            let offers = sound.map(|(position, debt)| {
                let fence = Fence(self.last_fence(&call.consumer, position).0 + 1);
                self.delivery(
                    position,
                    debt.attempts + 1,
                    Lease { fence, expires_at: at.now + call.lease },
                )
            });
            let choices = choices(offers.collect()).into_iter();
            ways.extend(choices.map(|deliveries| {
                let suspect = debts.find_suspect(call, &deliveries);
                Ok(Claimed { deliveries, suspect, ..told.clone() })
            }));
        }
        ways
    }

    fn prunes(&self, at: Moment) -> Vec<Maintained> {
        let mut prunable: Vec<i64> = self.prunable(at.now).collect();
        prunable.sort_by_key(|position| self.events[position].observed_at);
        let (all, behind) = (prunable.len(), Vec::from_iter(self.behind.clone()));
        let way = |pruned: Vec<i64>| Maintained {
            more: pruned.len() < all,
            pruned,
            behind: behind.clone(),
        };
        choices(prunable).into_iter().map(way).collect()
    }

    /// What the exhaustive check tries in one consumer's name.
    fn calls_of(&self, journal: &Text, consumer: &Text) -> Vec<Call> {
        let names = || (journal.clone(), consumer.clone());
        let (journal, consumer) = names();
        let claims: i64 = self.fences.values().map(|fence| fence.0).sum();
        let (mut calls, id) = (Vec::new(), Id::from(&*consumer));
        let debts = match self.claimant(&consumer) {
            Ok(debts) => debts,
            Err(Refusal::Unfinished) => {
                return vec![Call::CatchUp(CatchUp { journal, consumer, limit: 1 })];
            }
            Err(_) => {
                return vec![Call::Enrol(Enrol {
                    journal,
                    consumer,
                    id,
                    change: Change::Register,
                })];
            }
        };
        if claims < 2 {
            let (id, chosen) = (Id::from(claims as u128), Vec::new());
            let (limit, lease, newest_version) = (1, LEASE, 1);
            calls.push(Call::Claim(Claim {
                journal,
                consumer,
                id,
                limit,
                lease,
                newest_version,
                chosen,
                stop_at_suspect: true,
                max_bytes: None,
            }));
        }
        for (&position, debt) in &debts.0 {
            let (journal, consumer) = names();
            calls.push(Call::Triage(Triage {
                journal,
                consumer,
                position,
                id,
                remedy: Remedy::Requeue,
            }));
            let (fence, reason) = (Fence(1), Reason::Rejected);
            let quarantine = Word::Quarantine { fence, reason, detail: "no".into() };
            for verdict in [Word::Acknowledge, Word::Relinquish { fence }, quarantine] {
                let ((journal, consumer), key) = (names(), debt.key.clone());
                calls.push(Call::Report(Report { journal, consumer, key, position, verdict }));
            }
        }
        calls
    }
}
