//! What each change does to a queue.

use fencepost_core::queue::{Verdict as Word, *};
use fencepost_core::{Done, Fence, Span, Text, Timestamp};

use super::state::*;
use crate::Moment;
use crate::spec::as_recorded;

impl OneQueue {
    pub fn apply(&mut self, event: &Event, at: Moment) {
        let (now, window) = (at.now, self.window(at));
        match event {
            Event::Enqueue(Enqueue { key, payload, available, .. }, _) => {
                let phase = Phase::Pending { available_at: time_of(*available, now) };
                let new = Message {
                    payload: payload.clone(),
                    enqueued_at: now,
                    attempts: 0,
                    fence: Fence::NONE,
                    error: None,
                    is_suspect: false,
                    phase,
                };
                self.messages.insert(key.clone(), new);
            }
            Event::Claim(call, told) => {
                for key in told.messages.iter().map(|delivery| &delivery.key).chain(&told.dead) {
                    self.message(key).record_expired_lease();
                }
                for Delivery { key, attempt, lease, .. } in &told.messages {
                    self.fences.insert(key.clone(), lease.fence);
                    let message = self.message(key);
                    (message.attempts, message.fence) = (*attempt, lease.fence);
                    message.phase =
                        Phase::Claimed { by: call.id, since: now, expires_at: lease.expires_at };
                }
                told.dead.iter().for_each(|key| self.message(key).phase = Phase::Dead { at: now });
            }
            Event::Report(call, Ok(Done { value: standing, .. })) => {
                self.message(&call.key).take_report(&call.verdict, *standing, now);
                if call.verdict != Word::Complete {
                    self.reports.remember(
                        ReportId::of(call),
                        call.clone(),
                        *standing,
                        now + window,
                    );
                }
            }
            Event::Triage(call, _) => {
                let message = self.message(&call.key);
                match call.remedy {
                    Remedy::Purge => message.remove(window),
                    Remedy::Redrive => {
                        (message.attempts, message.phase) =
                            (0, Phase::Pending { available_at: now });
                    }
                }
                self.triages.remember(call.id, call.clone(), (), now + window);
            }
            Event::Prune(_, told) => {
                told.removed.iter().for_each(|key| self.message(key).remove(window));
                self.messages.retain(|key, _| !told.forgotten.contains(key));
            }
            Event::Configure(call, _) => {
                self.rules.set(call.settings, at);
                self.configures.remember(call.id, call.clone(), (), now + call.settings.window);
            }
            Event::Forget(..) => {
                self.reports.sweep(now);
                self.triages.sweep(now);
                self.configures.sweep(now);
            }
            Event::Report(_, Err(_))
            | Event::DeadLetters(..)
            | Event::Stats(..)
            | Event::OldestInFlight(..) => {}
        }
    }

    fn message(&mut self, key: &Text) -> &mut Message {
        self.messages.get_mut(key).expect("the event was checked")
    }
}

impl Message {
    fn record_expired_lease(&mut self) {
        if matches!(self.phase, Phase::Claimed { .. }) {
            self.error = Some(LEASE_EXPIRED_ERROR.into());
            self.is_suspect = true;
        }
    }

    fn remove(&mut self, window: Span) {
        let was_completed = matches!(self.phase, Phase::Completed { .. });
        let known_until = self.known_until(window).expect("only ended messages are removed");
        self.phase = Phase::Removed { was_completed, known_until };
    }

    fn take_report(&mut self, word: &Word, standing: Standing, now: Timestamp) {
        match word {
            Word::Retry { error, .. } => {
                self.error = Some(as_recorded(error, MAX_ERROR_BYTES));
                self.is_suspect = false;
            }
            Word::Release { .. } => self.attempts -= 1,
            Word::Extend { .. } | Word::Complete => {}
        }
        self.phase = match (standing, self.phase) {
            (Standing::Claimed { expires_at }, Phase::Claimed { by, since, .. }) => {
                Phase::Claimed { by, since, expires_at }
            }
            (Standing::Pending { available_at }, _) => Phase::Pending { available_at },
            (Standing::Dead, _) => Phase::Dead { at: now },
            _ => Phase::Completed { at: now },
        };
    }
}
