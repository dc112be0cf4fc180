//! What each queue call may answer, and what always holds.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_core::queue::{Verdict as Word, *};
use fencepost_core::{Conflict, Done, Fence, LeaseLost, Span, Text, Timestamp};

use super::{about::*, state::*};
use crate::byte_budget::ByteBudget;
use crate::common::{ALL_2, ALL_4, ALL_7, ALL_10};
use crate::{About, Moment, Spec, Verdict, require};

impl Spec for QueueSpec {
    type Protocol = Queue;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        let unused = OneQueue::default();
        let queue = name(event).and_then(|name| self.0.get(name)).unwrap_or(&unused);
        match event {
            Event::Enqueue(call, told) => {
                let broken = if queue.messages.contains_key(&call.key) { ALL_2 } else { QUE_1 };
                require!(broken, *told == queue.enqueue(call, at), "an enqueue was misjudged");
            }
            Event::Claim(call, told) if told.repeat => {
                let is_same = sorted(told.messages.clone()) == queue.leased_to(call.id);
                require!(QUE_5, is_same, "a repeated claim did not give what it had leased");
                queue.check_suspect(call, told, |message| message.is_suspect)?;
            }
            Event::Claim(call, told) => queue.check_claim(call, told, at)?,
            Event::Report(call, told) => queue.check_report(call, told, at)?,
            Event::Triage(call, told) => queue.triages.check(&call.id, call, told, || {
                require!(QUE_4, *told == queue.triage(call), "only dead messages are triaged");
                Ok(())
            })?,
            Event::Prune(call, told) => queue.check_prune(call, told, at)?,
            Event::Configure(call, told) => {
                queue.configures.check(&call.id, call, told, || Ok(()))?
            }
            Event::DeadLetters(call, told) => {
                require!(QUE_9, *told == queue.dead_letters(call), "the dead letters are wrong");
            }
            Event::Stats(_, told) => {
                require!(QUE_9, *told == queue.depth(at), "the counts are wrong")
            }
            Event::OldestInFlight(_, actual) => {
                let expected = queue.get_oldest_in_flight(at.now);
                require!(
                    QUE_9,
                    *actual == expected,
                    "the oldest lease has age {actual:?}, expected {expected:?}"
                );
            }
            Event::Forget(call, told) => require!(ALL_7, *told <= call.limit, "a sweep overran"),
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Enqueue(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Report(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Triage(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Configure(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Claim(_, told) => !told.repeat && told.messages.len() + told.dead.len() > 0,
            Event::Prune(_, told) => *told != Pruned::default(),
            Event::Forget(_, count) => *count > 0,
            Event::DeadLetters(..) | Event::Stats(..) | Event::OldestInFlight(..) => false,
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        match name(event) {
            Some(name) => self.0.entry(name.clone()).or_default().apply(event, at),
            None => self.0.values_mut().for_each(|queue| queue.apply(event, at)),
        }
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        for (name, old) in &before.0 {
            let new = &after.0[name];
            for (key, fence) in &old.fences {
                require!(QUE_3, new.fences[key] >= *fence, "the fence of {key:?} fell");
            }
            for (key, old) in &old.messages {
                let stays = match (old.phase, new.messages.get(key).map(|new| new.phase)) {
                    (Phase::Completed { .. }, None | Some(Phase::Removed { .. })) => true,
                    (Phase::Completed { .. }, new) => new == Some(old.phase),
                    _ => true,
                };
                require!(QUE_4, stays, "{key:?} was completed, and no longer is");
                let is_gone = new.messages.get(key).is_none_or(Message::is_removed);
                require!(QUE_7, !is_gone || old.due_at().is_none(), "unfinished {key:?} is gone");
            }
        }
        for queue in after.0.values() {
            let limits =
                queue.rules.in_force(Moment::at(Timestamp::EPOCH)).map(|rules| rules.max_attempts);
            let most = queue.messages.values().map(|message| message.attempts).max();
            require!(QUE_5, most <= limits.max(), "a message is past every attempt limit");
        }
        Ok(())
    }

    fn settled(&self) -> Verdict {
        for (key, message) in self.0.values().flat_map(|queue| &queue.messages) {
            require!(QUE_6, message.due_at().is_none(), "{key:?} never ended");
        }
        Ok(())
    }
}

impl OneQueue {
    pub fn enqueue(&self, call: &Enqueue, at: Moment) -> Result<Done<Timestamp>, Conflict> {
        match self.messages.get(&call.key) {
            None => Ok(Done::first(at.now)),
            Some(known) if known.payload == call.payload => Ok(Done::repeat(known.enqueued_at)),
            Some(_) => Err(Conflict),
        }
    }

    fn check_claim(&self, call: &Claim, told: &Claimed, at: Moment) -> Verdict {
        // Nothing waits for a try that leased nothing, so it may commit after its own repeat.
        let only_buried = told.messages.is_empty() && !told.dead.is_empty();
        let has_lost_track = !only_buried && !self.leased_to(call.id).is_empty();
        require!(QUE_5, !has_lost_track, "a claim lost track of its leases");
        let taken = told.messages.iter().map(|delivery| &delivery.key).chain(&told.dead);
        let mut due_times = BTreeMap::new();
        for key in taken {
            let Some(message) = self.messages.get(key) else {
                return Err(QUE_1.broken(format!("{key:?} was claimed but never enqueued")));
            };
            let Some(due_at) = message.due_at() else {
                return Err(QUE_4.broken(format!("{key:?} was claimed after it had ended")));
            };
            let is_leased = matches!(message.phase, Phase::Claimed { .. });
            require!(QUE_2, due_at <= at.now || !is_leased, "{key:?} got a second live lease");
            require!(QUE_6, due_at <= at.now, "{key:?} was claimed before it was due");
            require!(QUE_8, due_times.insert(key, due_at).is_none(), "{key:?} was claimed twice");
        }
        require!(ALL_7, due_times.len() <= call.limit as usize, "a claim passed its limit");
        let payloads = told.messages.iter().map(|delivery| &delivery.payload);
        ByteBudget::new(call.max_bytes).check_claim(payloads)?;
        self.check_suspect(call, told, Message::is_suspect_when_claimed)?;

        let limits = || self.rules.in_force(at).map(|rules| rules.max_attempts);
        for Delivery { key, payload, attempt, lease } in &told.messages {
            let message = &self.messages[key];
            let last_fence = self.fences.get(key).unwrap_or(&Fence::NONE);
            require!(
                QUE_5,
                *attempt == message.attempts + 1,
                "an attempt of {key:?} went uncounted"
            );
            require!(
                QUE_5,
                limits().any(|limit| *attempt <= limit),
                "{key:?} passed its attempt limit"
            );
            require!(QUE_3, lease.fence > *last_fence, "the fence of {key:?} did not rise");
            require!(
                ALL_4,
                lease.expires_at == at.now + call.lease,
                "a lease has the wrong expiry"
            );
            require!(ALL_10, *payload == message.payload, "the payload of {key:?} changed");
        }
        for key in &told.dead {
            let is_spent = limits().any(|limit| self.messages[key].attempts >= limit);
            require!(QUE_5, is_spent, "{key:?} died with an attempt left");
        }

        let in_order = told.messages.is_sorted_by_key(|delivery| due_times[&delivery.key]);
        require!(QUE_6, in_order, "messages were not claimed earliest due first");
        if let Some(since) = at.alone {
            let mut budget = ByteBudget::new(call.max_bytes);
            for key in due_times.keys() {
                budget.admit_row(self.messages[*key].payload.bytes.len());
            }
            let is_full = due_times.len() == call.limit as usize
                || budget.is_exhausted()
                || told.suspect.is_some();
            let in_reach = self.due(since).filter(|(_, due_at)| Some(*due_at) >= call.from);
            for (key, due_at) in in_reach.filter(|(key, _)| !due_times.contains_key(key)) {
                require!(QUE_7, is_full, "{key:?} was due, but a claim with room missed it");
                let is_later = due_times.values().all(|taken| *taken <= due_at);
                require!(QUE_6, is_later, "{key:?} was passed over for a later message");
            }
        }
        Ok(())
    }

    /// A claim that stops at a suspect names it, and has leased no other.
    fn check_suspect(
        &self,
        call: &Claim,
        claimed: &Claimed,
        is_suspect: fn(&Message) -> bool,
    ) -> Verdict {
        let mut keys = claimed.messages.iter().map(|delivery| &delivery.key);
        let expected = keys.find(|key| call.stop_at_suspect && is_suspect(&self.messages[*key]));
        let actual = claimed.suspect.as_ref();
        require!(
            QUE_5,
            actual == expected,
            "a claim's suspect is {actual:?}, expected {expected:?}"
        );
        let next = keys.next();
        require!(QUE_5, next.is_none(), "a claim leased {next:?} after the suspect {expected:?}");
        Ok(())
    }

    fn check_report(
        &self,
        call: &Report,
        told: &Result<Done<Standing>, Refusal>,
        at: Moment,
    ) -> Verdict {
        let check = || {
            let allowed: Vec<_> = self.report(call, at).collect();
            let (broken, problem) = match (told, allowed[0]) {
                _ if allowed.contains(told) => return Ok(()),
                (Ok(_), Err(Refusal::LeaseLost(LeaseLost::Lapsed { .. }))) => {
                    (QUE_3, "a lapsed lease changed a message")
                }
                (Ok(_), Err(_)) => (QUE_3, "a stale fence changed a message"),
                (Err(_), Err(_)) => (QUE_3, "a refusal gave the wrong reason"),
                (Ok(Done { repeat: true, .. }), _) | (_, Ok(Done { repeat: true, .. })) => {
                    (ALL_2, "a repeat and a first call were confused")
                }
                (Err(_), Ok(_)) => (QUE_3, "the live lease was refused"),
                (Ok(_), Ok(_)) => (QUE_5, "a verdict left its message in the wrong state"),
            };
            Err(broken.broken(problem))
        };
        match call.verdict {
            Word::Complete => check(),
            _ => self.reports.check(&ReportId::of(call), call, told, check),
        }
    }

    /// The answers to a report that is not remembered: one for each set of rules in force.
    pub fn report(
        &self,
        call: &Report,
        at: Moment,
    ) -> impl Iterator<Item = Result<Done<Standing>, Refusal>> {
        self.rules.in_force(at).map(move |rules| {
            let message = self.messages.get(&call.key).ok_or(Refusal::Unknown)?;
            let expires_at = match (message.phase, &call.verdict) {
                (Phase::Claimed { expires_at, .. }, _) if call.fence == message.fence => expires_at,
                (
                    Phase::Completed { .. } | Phase::Removed { was_completed: true, .. },
                    Word::Complete,
                ) if call.fence == message.fence => {
                    return Ok(Done::repeat(Standing::Completed));
                }
                _ => return Err(LeaseLost::StaleFence { current: message.fence }.into()),
            };
            if at.now >= expires_at {
                return Err(LeaseLost::Lapsed { expired_at: expires_at }.into());
            }
            Ok(Done::first(match call.verdict {
                Word::Extend { lease, .. } => {
                    Standing::Claimed { expires_at: expires_at.max(at.now + lease) }
                }
                Word::Complete => Standing::Completed,
                Word::Retry { .. } if message.attempts >= rules.max_attempts => Standing::Dead,
                Word::Retry { available, .. } | Word::Release { available } => {
                    Standing::Pending { available_at: time_of(available, at.now) }
                }
            }))
        })
    }

    pub fn triage(&self, call: &Triage) -> Result<Done<()>, Refusal> {
        match self.messages.get(&call.key).map(|message| message.phase) {
            Some(Phase::Dead { .. }) => Ok(Done::first(())),
            None | Some(Phase::Removed { .. }) => Err(Refusal::Unknown),
            Some(_) => Err(Refusal::NotDead),
        }
    }

    fn check_prune(&self, call: &Prune, told: &Pruned, at: Moment) -> Verdict {
        let limit = call.limit as usize;
        require!(ALL_7, told.removed.len() <= limit, "a prune passed its limit");
        let prunable: BTreeSet<&Text> = self.prunable(at.now, at).collect();
        for key in &told.removed {
            require!(QUE_7, prunable.contains(key), "{key:?} was pruned before its time");
        }
        for key in &told.forgotten {
            let message = self.messages.get(key);
            let is_removed = told.removed.contains(key) || message.is_some_and(Message::is_removed);
            require!(QUE_7, is_removed, "{key:?} was dropped without being pruned");
            let known_until = message.and_then(|message| message.known_until(self.window(at)));
            let has_ended = known_until.is_some_and(|until| until <= at.now);
            require!(ALL_2, has_ended, "{key:?} was forgotten inside its window");
        }
        if let Some(since) = at.alone {
            let owed = self.prunable(since, at).count().min(limit);
            require!(ALL_7, told.removed.len() >= owed, "a prune with room left history behind");
            // A key's own window may have been any that the queue ever had.
            let windows = self.rules.in_force(Moment::at(since)).map(|rules| rules.window);
            let long_ago = since - windows.max().unwrap_or_default();
            let removed = self.messages.values().filter(|message| message.is_removed());
            let owed = removed.filter(|it| it.known_until(Span::ZERO) <= Some(long_ago)).count();
            require!(ALL_7, told.forgotten.len() >= owed.min(limit), "a prune kept old keys");
        }
        Ok(())
    }

    pub fn dead_letters(&self, call: &DeadLetters) -> Vec<DeadLetter> {
        let mut letters = Vec::new();
        for (key, Message { payload, attempts, error, phase, .. }) in self.messages.clone() {
            if let Phase::Dead { at: died_at } = phase
                && call.after < Some((died_at, key.clone()))
            {
                letters.push(DeadLetter { key, payload, attempts, error, died_at });
            }
        }
        letters.sort_by_key(|letter| letter.died_at);
        letters.truncate(call.limit as usize);
        let mut budget = ByteBudget::new(call.max_bytes);
        letters.retain(|letter| budget.admit_row(letter.payload.bytes.len()));
        letters
    }

    pub fn get_oldest_in_flight(&self, now: Timestamp) -> Option<Span> {
        let ages = self.messages.values().filter_map(|message| match message.phase {
            Phase::Claimed { since, expires_at, .. } if now < expires_at => Some(now.since(since)),
            _ => None,
        });
        ages.max()
    }

    pub fn depth(&self, at: Moment) -> Depth {
        let oldest_ready = self.due(at.now).map(|(_, due_at)| at.now.since(due_at)).max();
        let mut depth = Depth { oldest_ready, ..Depth::default() };
        for message in self.messages.values() {
            match message.phase {
                _ if message.due_at().is_some_and(|due_at| due_at <= at.now) => depth.ready += 1,
                Phase::Pending { .. } => depth.scheduled += 1,
                Phase::Claimed { .. } => depth.in_flight += 1,
                Phase::Dead { .. } => depth.dead += 1,
                Phase::Completed { .. } | Phase::Removed { .. } => {}
            }
        }
        depth
    }
}

fn sorted(mut deliveries: Vec<Delivery>) -> Vec<Delivery> {
    deliveries.sort_by(|a, b| a.key.cmp(&b.key));
    deliveries
}
