//! The queue's rare situations, the ways a call might go, and a world small enough to exhaust.

use fencepost_core::queue::{Verdict as Word, *};
use fencepost_core::{Done, Fence, Id, LeaseLost, Payload, Span, Text, Timestamp, When};

use super::{about::*, parts, state::*};
use crate::common::{ALL_2, ALL_4, ALL_7, ALL_9, ALL_10};
use crate::spec::choices;
use crate::{Moment, Part, Probe, Search, probes};

probes! {
    ENQUEUED tests QUE_1: "a message was enqueued for later";
    REPEATED tests ALL_2: "an enqueue was repeated";
    REPEATED_LATE tests ALL_2: "an enqueue was repeated after its message was pruned";
    CONFLICT tests ALL_2: "a key was reused for another payload";
    VERDICT_REPEATED tests ALL_2: "a verdict was repeated";
    TAKEN_OVER tests QUE_2: "a lapsed lease was taken over";
    STALE tests QUE_3: "a stale fence was presented";
    LAPSED tests ALL_4: "a lapsed lease was presented";
    LAST_INSTANT tests ALL_4: "a lease was presented at the instant it lapsed";
    SECOND_LIFE tests QUE_3: "a forgotten key was used again and claimed";
    EXTENDED tests QUE_2: "a lease was extended";
    AFTER_THE_END tests QUE_4: "a verdict came after another holder had completed";
    REDRIVEN tests QUE_4: "a dead message was redriven";
    PURGED tests QUE_4: "a dead message was purged";
    BURIED tests QUE_5: "a claim found a message out of attempts";
    LAST_RETRY tests QUE_5: "a last attempt failed";
    RESOLVED tests QUE_5: "a claim whose reply was lost found its leases";
    SUSPECT tests QUE_5: "a claim stopped at a suspect while other messages were due";
    RELEASED tests QUE_5: "an attempt was given back";
    NOT_YET tests QUE_6: "a claim passed over a message that was not due";
    PRUNED tests QUE_7: "history was pruned beside unfinished work";
    DEAD_KEPT tests QUE_7: "a prune kept a dead message past the retention";
    BYTE_LIMITED tests ALL_7: "a claim of messages ended at its byte limit";
    SHARED tests QUE_8: "a claim passed over a due message that another had locked";
    LISTED tests QUE_9: "dead letters were listed";
    RECONFIGURED tests ALL_9: "a queue's rules changed while it had work";
    ODD_PAYLOAD tests ALL_10: "a payload with a NUL was delivered";
}

const LEASE: Span = Span::seconds(60);

impl Search for QueueSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str = "one queue, two keys, two attempts, three claims in all, and three clock readings a lease apart";
    const UNSEEN_IN_PARTS: Option<&str> = Some(parts::UNSEEN);

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let Some(queue) = name(event).and_then(|name| self.0.get(name)) else { return };
        let mut when = |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        let has_work = || queue.due(Timestamp::MAX).next().is_some();
        match event {
            Event::Enqueue(call, Ok(Done { repeat, .. })) => {
                when(!repeat && call.available != When::Now, ENQUEUED);
                when(*repeat, REPEATED);
                when(*repeat && queue.messages[&call.key].is_removed(), REPEATED_LATE);
            }
            Event::Enqueue(_, Err(_)) => when(true, CONFLICT),
            Event::Claim(_, told) if told.repeat => when(true, RESOLVED),
            Event::Claim(call, told) => {
                for delivery in &told.messages {
                    let message = &queue.messages[&delivery.key];
                    let was_known = queue.fences.contains_key(&delivery.key);
                    when(matches!(message.phase, Phase::Claimed { .. }), TAKEN_OVER);
                    when(was_known && message.fence == Fence::NONE, SECOND_LIFE);
                    when(delivery.payload.bytes.contains(&0), ODD_PAYLOAD);
                }
                when(!told.dead.is_empty(), BURIED);
                let taken = told.messages.len() + told.dead.len();
                let due = queue.due(at.now).count();
                let byte_count: usize = told.messages.iter().map(|m| m.payload.bytes.len()).sum();
                if told.suspect.is_some() {
                    when(due > taken, SUSPECT);
                } else if call.max_bytes.is_some_and(|max_bytes| byte_count >= max_bytes as usize) {
                    when(due > taken && taken < call.limit as usize, BYTE_LIMITED);
                } else if taken < call.limit as usize {
                    when(queue.due(Timestamp::MAX).count() > due, NOT_YET);
                    when(due > taken && !at.damaged, SHARED);
                }
            }
            Event::Report(call, Ok(Done { value, repeat })) => {
                when(*repeat, VERDICT_REPEATED);
                when(matches!(value, Standing::Claimed { .. }), EXTENDED);
                when(*value == Standing::Dead, LAST_RETRY);
                when(matches!(call.verdict, Word::Release { .. }), RELEASED);
            }
            Event::Report(call, Err(Refusal::LeaseLost(LeaseLost::StaleFence { .. }))) => {
                when(true, STALE);
                let message = &queue.messages[&call.key];
                let is_completed = matches!(message.phase, Phase::Completed { .. });
                when(is_completed && call.fence < message.fence, AFTER_THE_END);
            }
            Event::Report(_, Err(Refusal::LeaseLost(LeaseLost::Lapsed { expired_at }))) => {
                when(true, LAPSED);
                when(*expired_at == at.now, LAST_INSTANT);
            }
            Event::Triage(call, Ok(_)) => {
                when(true, if call.remedy == Remedy::Redrive { REDRIVEN } else { PURGED });
            }
            Event::Prune(_, told) => {
                when(!told.removed.is_empty() && has_work(), PRUNED);
                let ended_by = at.now - queue.rules.current.retention;
                let mut phases = queue.messages.values().map(|message| message.phase);
                when(
                    phases.any(|phase| matches!(phase, Phase::Dead { at } if at <= ended_by)),
                    DEAD_KEPT,
                );
            }
            Event::Configure(..) => when(has_work(), RECONFIGURED),
            Event::DeadLetters(_, letters) => when(!letters.is_empty(), LISTED),
            _ => {}
        }
    }

    fn outcomes(&self, call: &Call, at: Moment) -> Vec<Event> {
        let unused = OneQueue::default();
        let queue = |name: &Text| self.0.get(name).unwrap_or(&unused);
        match call.clone() {
            Call::Enqueue(call) => {
                vec![Event::Enqueue(call.clone(), queue(&call.queue).enqueue(&call, at))]
            }
            Call::Claim(call) => {
                let ways = queue(&call.queue).claims(&call, at).into_iter();
                ways.map(|told| Event::Claim(call.clone(), told)).collect()
            }
            Call::Report(call) => {
                let queue = queue(&call.queue);
                let recalled = queue.reports.recall(&ReportId::of(&call), &call);
                let ways = queue.report(&call, at).chain(recalled);
                ways.map(|told| Event::Report(call.clone(), told)).collect()
            }
            Call::Triage(call) => {
                let queue = queue(&call.queue);
                let ways = queue.triages.recall(&call.id, &call).into_iter();
                let ways = ways.chain([queue.triage(&call)]);
                ways.map(|told| Event::Triage(call.clone(), told)).collect()
            }
            Call::Configure(call) => {
                let ways = queue(&call.queue).configures.recall(&call.id, &call).into_iter();
                let ways = ways.chain([Ok(Done::first(()))]);
                ways.map(|told| Event::Configure(call.clone(), told)).collect()
            }
            Call::Prune(call) => {
                let ways = queue(&call.queue).prunes(at).into_iter();
                ways.map(|told| Event::Prune(call.clone(), told)).collect()
            }
            Call::DeadLetters(call) => {
                vec![Event::DeadLetters(call.clone(), queue(&call.queue).dead_letters(&call))]
            }
            Call::Stats(call) => vec![Event::Stats(call.clone(), queue(&call.queue).depth(at))],
            Call::OldestInFlight(call) => {
                let age = queue(&call.queue).get_oldest_in_flight(at.now);
                vec![Event::OldestInFlight(call, age)]
            }
            Call::Forget(call) => vec![Event::Forget(call.clone(), 0), Event::Forget(call, 1)],
        }
    }

    fn split(event: &Event) -> Vec<(Part, Event)> {
        parts::split(event)
    }

    fn reach(call: &Call) -> Part {
        parts::reach(call)
    }

    fn calls(&self) -> Vec<Call> {
        let name = Text::from("q");
        let queue = || name.clone();
        let Some(state) = self.0.get(&name) else {
            let settings = Settings { max_attempts: 2, retention: Span::ZERO, window: LEASE };
            return vec![Call::Configure(Configure { queue: queue(), id: Id::from(0), settings })];
        };
        let mut calls = vec![Call::Prune(Prune { queue: queue(), limit: 2 })];
        let claims: i64 = state.fences.values().map(|fence| fence.0).sum();
        if claims < 3 {
            let (id, worker, chosen) = (Id::from(claims as u128), "w".into(), Vec::new());
            calls.push(Call::Claim(Claim {
                queue: queue(),
                id,
                worker,
                limit: 1,
                lease: LEASE,
                from: None,
                chosen,
                stop_at_suspect: true,
                max_bytes: None,
            }));
        }
        for key in ["a", "b"].map(Text::from) {
            let (payload, available) = (Payload::new(&*key), When::Now);
            calls.push(Call::Enqueue(Enqueue {
                queue: queue(),
                key: key.clone(),
                payload,
                available,
            }));
            let (id, remedy) = (Id::from(&*key), Remedy::Redrive);
            calls.push(Call::Triage(Triage { queue: queue(), key: key.clone(), id, remedy }));
            for fence in (1..=state.fences.get(&key).map_or(0, |fence| fence.0)).map(Fence) {
                for verdict in [Word::Complete, Word::Retry { error: "e".into(), available }] {
                    calls.push(Call::Report(Report {
                        queue: queue(),
                        key: key.clone(),
                        fence,
                        verdict,
                    }));
                }
            }
        }
        calls
    }

    fn times() -> Vec<Timestamp> {
        (0..3).map(|leases| Timestamp(leases * LEASE.0)).collect()
    }
}

impl OneQueue {
    fn claims(&self, call: &Claim, at: Moment) -> Vec<Claimed> {
        let mut due: Vec<_> = self.due(at.now).collect();
        due.sort_by_key(|(_, due_at)| *due_at);
        let mut repeat =
            Claimed { messages: self.leased_to(call.id), repeat: true, ..Claimed::default() };
        let is_suspect = |key: &Text| call.stop_at_suspect && self.messages[key].is_suspect;
        repeat.messages.sort_by_key(|delivery| is_suspect(&delivery.key));
        repeat.suspect = repeat.messages.last().map(|last| last.key.clone()).filter(is_suspect);
        let mut ways = vec![repeat];
        ways.retain(|repeat| !repeat.messages.is_empty());
        for chosen in choices(due.into_iter().map(|(key, _)| key.clone()).collect()) {
            let mut told = Claimed::default();
            for key in chosen {
                let message = &self.messages[&key];
                if message.attempts >= self.rules.current.max_attempts {
                    told.dead.push(key);
                } else {
                    let fence = Fence(self.fences.get(&key).map_or(0, |fence| fence.0) + 1);
                    let expires_at = at.now + call.lease;
                    if call.stop_at_suspect && message.is_suspect_when_claimed() {
                        told.suspect = Some(key.clone());
                    }
                    told.messages.push(message.delivery(
                        &key,
                        message.attempts + 1,
                        fence,
                        expires_at,
                    ));
                }
            }
            ways.push(told);
        }
        ways
    }

    fn prunes(&self, at: Moment) -> Vec<Pruned> {
        let mut prunable: Vec<Text> = self.prunable(at.now, at).cloned().collect();
        prunable.sort_by_key(|key| self.messages[key].ended_at());
        let ways = choices(prunable).into_iter().map(|removed| {
            let forgotten = self.messages.iter().filter(|(key, message)| {
                (message.is_removed() || removed.contains(key))
                    && message.known_until(self.window(at)) <= Some(at.now)
            });
            Pruned { forgotten: forgotten.map(|(key, _)| key.clone()).collect(), removed }
        });
        ways.collect()
    }
}
