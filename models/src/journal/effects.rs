//! What each change does to a journal.

use fencepost_core::journal::{Verdict as Word, *};
use fencepost_core::{Done, Span, Timestamp};

use super::state::*;
use crate::Moment;
use crate::spec::as_recorded;

impl OneJournal {
    pub fn apply(&mut self, event: &Event, at: Moment) {
        let (now, window) = (at.now, self.rules.current.window);
        match event {
            Event::Append(call, told) => {
                told.gave_way.iter().chain(&told.dropped).for_each(|&at| self.remove(at, now));
                self.dropped += told.dropped.len() as u64;
                if let Ok(Done { value: position, .. }) = told.position {
                    self.accept(call, position, now);
                }
            }
            Event::Enrol(call, Ok(Done { value: has_changed, .. })) => {
                if *has_changed {
                    self.enrol(call);
                }
                self.enrols.remember(call.id, call.clone(), *has_changed, now + window);
            }
            Event::CatchUp(call, _) => _ = self.behind.remove(&call.consumer),
            Event::Claim(call, Ok(told)) => {
                let debts = self.consumers.get_mut(&call.consumer).expect("the event was checked");
                debts.resolve_for(told);
                for Delivery { position, attempt, lease, .. } in &told.deliveries {
                    self.fences.insert((call.consumer.clone(), *position), lease.fence);
                    let debt = debts.at(*position);
                    (debt.attempts, debt.fence) = (*attempt, lease.fence);
                    debt.phase = Phase::Leased { by: Some(call.id), expires_at: lease.expires_at };
                }
            }
            Event::Report(call, _) => {
                let debts = self.consumers.get_mut(&call.consumer).expect("the event was checked");
                debts.take_report(call, now);
                let window = self.rules.in_force(at).map(|rules| rules.window).min();
                if let Some(id) = report_id(call) {
                    self.reports.remember(id, call.clone(), (), now + window.unwrap_or(Span::ZERO));
                }
            }
            Event::Triage(call, _) => {
                let debts = self.consumers.get_mut(&call.consumer).expect("the event was checked");
                let debt = debts.at(call.position);
                match call.remedy {
                    Remedy::Purge => debt.phase = Phase::Purged,
                    Remedy::Requeue => {
                        (debt.phase, debt.attempts, debt.is_requeued) = (Phase::Waiting, 0, true);
                    }
                }
                self.triages.remember(call.id, call.clone(), (), now + window);
            }
            Event::Maintain(_, told) => told.pruned.iter().for_each(|&at| self.remove(at, now)),
            Event::Configure(call, _) => {
                self.rules.set(call.settings, at);
                self.configures.remember(call.id, call.clone(), (), now + call.settings.window);
            }
            Event::Forget(..) => {
                self.removed.sweep(now);
                self.reports.sweep(now);
                self.enrols.sweep(now);
                self.triages.sweep(now);
                self.configures.sweep(now);
            }
            Event::Enrol(_, Err(_)) | Event::Claim(_, Err(_)) => {}
            Event::Consumers(..) | Event::Quarantined(..) | Event::Stats(..) => {}
        }
    }

    fn accept(&mut self, call: &Append, position: i64, now: Timestamp) {
        let Append { id, key, payload, observed_at, .. } = call.clone();
        let (observed_at, known_until) =
            (observed_at.unwrap_or(now), now + self.rules.current.window);
        let event = Kept { id, key, payload, observed_at, known_until };
        for debts in self.consumers.values_mut() {
            debts.0.insert(position, Debt::new(&event));
        }
        self.events.insert(position, event);
        self.last = position;
    }

    fn remove(&mut self, position: i64, now: Timestamp) {
        let event = self.events.remove(&position).expect("the event was checked");
        self.removed.remember(event.id, (event.key, event.payload), position, event.known_until);
        if event.known_until <= now {
            self.removed.sweep(now);
        }
        for debts in self.consumers.values_mut() {
            let debt = debts.at(position);
            match debt.expiry().filter(|_| debt.is_held(now) && !debt.is_requeued) {
                Some(expires_at) => debt.phase = Phase::Dropped { expires_at },
                None => _ = debts.0.remove(&position),
            }
        }
    }

    fn enrol(&mut self, call: &Enrol) {
        if call.change == Change::Retire || !self.events.is_empty() {
            self.behind.insert(call.consumer.clone());
        }
        let owed = self.events.iter().map(|(&position, event)| (position, Debt::new(event)));
        match call.change {
            Change::Register => self.consumers.insert(call.consumer.clone(), Debts(owed.collect())),
            Change::Retire => self.consumers.remove(&call.consumer),
        };
    }
}

impl Debts {
    /// Does what a claim did beside leasing.
    pub fn resolve_for(&mut self, told: &Claimed) {
        self.0.retain(|position, _| !told.passed.contains(position));
        for &(position, reason) in &told.quarantined {
            self.at(position).phase = Phase::Quarantined { reason, detail: None };
        }
    }

    fn take_report(&mut self, call: &Report, now: Timestamp) {
        let debt = self.at(call.position);
        match (&call.verdict, &mut debt.phase) {
            (Word::Acknowledge, Phase::Dropped { .. }) => _ = self.0.remove(&call.position),
            (Word::Acknowledge, phase) => *phase = Phase::Acknowledged,
            (Word::Quarantine { reason, detail, .. }, phase) => {
                let detail = Some(as_recorded(detail, MAX_DETAIL_BYTES));
                *phase = Phase::Quarantined { reason: *reason, detail };
            }
            (Word::Relinquish { .. }, Phase::Leased { by, .. }) => {
                *by = None;
                debt.attempts -= 1;
            }
            (Word::Retry { .. }, Phase::Leased { by, .. }) => *by = None,
            (Word::Extend { lease, .. }, Phase::Leased { expires_at, .. }) => {
                *expires_at = (now + *lease).max(*expires_at);
            }
            (Word::Relinquish { .. } | Word::Retry { .. } | Word::Extend { .. }, _) => {}
        }
    }
}
