//! What the queue's model remembers.

use std::collections::BTreeMap;

use fencepost_core::queue::{Verdict as Word, *};
use fencepost_core::{Fence, Id, Payload, Span, Text, Timestamp, When};

use crate::{Memory, Moment, Rules};

/// Every queue, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueSpec(pub(super) BTreeMap<Text, OneQueue>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct OneQueue {
    pub rules: Rules<Settings>,
    pub messages: BTreeMap<Text, Message>,
    /// The highest fence that each key ever had. It outlives the message.
    pub fences: BTreeMap<Text, Fence>,
    pub reports: Memory<ReportId, Report, Standing>,
    pub triages: Memory<Id, Triage, ()>,
    pub configures: Memory<Id, Configure, ()>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Message {
    pub payload: Payload,
    pub enqueued_at: Timestamp,
    pub attempts: u32,
    pub fence: Fence,
    pub error: Option<Text>,
    /// Whether a claim has found a lease on it expired, with no failure reported since.
    pub is_suspect: bool,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    Pending {
        available_at: Timestamp,
    },
    Claimed {
        by: Id,
        since: Timestamp,
        expires_at: Timestamp,
    },
    Completed {
        at: Timestamp,
    },
    Dead {
        at: Timestamp,
    },
    /// Pruned or purged, but still known by its key.
    Removed {
        was_completed: bool,
        known_until: Timestamp,
    },
}

/// An extension has its own identity. The verdict that ends a lease has the lease's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ReportId {
    Own(Id),
    Lease(Text, Fence),
}

impl OneQueue {
    /// The messages that are due at `now`, each with the time it fell due.
    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = (&Text, Timestamp)> {
        let times =
            self.messages.iter().filter_map(|(key, message)| Some((key, message.due_at()?)));
        times.filter(move |(_, due_at)| *due_at <= now)
    }

    /// The completed messages whose retention has passed at `now`.
    pub fn prunable(&self, now: Timestamp, at: Moment) -> impl Iterator<Item = &Text> {
        let retention = self.rules.in_force(at).map(|rules| rules.retention).min();
        let ended_by = now - retention.unwrap_or_default();
        let is_old = move |message: &Message| matches!(message.phase, Phase::Completed { at } if at <= ended_by);
        self.messages.iter().filter(move |(_, message)| is_old(message)).map(|(key, _)| key)
    }

    /// The messages that a claim still holds, by key.
    pub fn leased_to(&self, claim: Id) -> Vec<Delivery> {
        let held = self.messages.iter().filter_map(|(key, message)| match message.phase {
            Phase::Claimed { by, expires_at, .. } if by == claim => {
                Some(message.delivery(key, message.attempts, message.fence, expires_at))
            }
            _ => None,
        });
        held.collect()
    }

    /// The shortest window that a call may have followed.
    pub fn window(&self, at: Moment) -> Span {
        self.rules.in_force(at).map(|rules| rules.window).min().unwrap_or_default()
    }
}

impl Message {
    pub fn due_at(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Pending { available_at: at } | Phase::Claimed { expires_at: at, .. } => Some(at),
            _ => None,
        }
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Completed { at } | Phase::Dead { at } => Some(at),
            _ => None,
        }
    }

    /// Whether a claim that takes this due message finds it to be a suspect.
    pub fn is_suspect_when_claimed(&self) -> bool {
        self.is_suspect || matches!(self.phase, Phase::Claimed { .. })
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.phase, Phase::Removed { .. })
    }

    /// Until when an ended message's key must be known, if it is or were now removed.
    pub fn known_until(&self, window: Span) -> Option<Timestamp> {
        match self.phase {
            Phase::Removed { known_until, .. } => Some(known_until),
            _ => Some(self.ended_at()?.max(self.enqueued_at) + window),
        }
    }

    pub fn delivery(
        &self,
        key: &Text,
        attempt: u32,
        fence: Fence,
        expires_at: Timestamp,
    ) -> Delivery {
        let lease = fencepost_core::Lease { fence, expires_at };
        Delivery { key: key.clone(), payload: self.payload.clone(), attempt, lease }
    }
}

impl ReportId {
    pub fn of(call: &Report) -> Self {
        match call.verdict {
            Word::Extend { id, .. } => Self::Own(id),
            _ => Self::Lease(call.key.clone(), call.fence),
        }
    }
}

pub(super) fn time_of(when: When, now: Timestamp) -> Timestamp {
    match when {
        When::Now => now,
        When::At(time) => time.max(now),
        When::After(delay) => now + delay,
    }
}

/// The queue that an event is about. A sweep of receipts is about all of them.
pub(super) fn name(event: &Event) -> Option<&Text> {
    match event {
        Event::Enqueue(Enqueue { queue, .. }, _)
        | Event::Claim(Claim { queue, .. }, _)
        | Event::Report(Report { queue, .. }, _)
        | Event::Triage(Triage { queue, .. }, _)
        | Event::Prune(Prune { queue, .. }, _)
        | Event::Configure(Configure { queue, .. }, _)
        | Event::DeadLetters(DeadLetters { queue, .. }, _)
        | Event::OldestInFlight(OldestInFlight { queue }, _)
        | Event::Stats(Stats { queue }, _) => Some(queue),
        Event::Forget(..) => None,
    }
}
