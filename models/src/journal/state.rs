//! What the journal's model remembers.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_core::journal::{Verdict as Word, *};
use fencepost_core::{Fence, Id, Lease, Payload, Text, Timestamp};

use crate::{Memory, Rules};

/// Every journal, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JournalSpec(pub(super) BTreeMap<Text, OneJournal>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct OneJournal {
    pub rules: Rules<Settings>,
    pub last: i64,
    pub dropped: u64,
    /// The stored events, by position.
    pub events: BTreeMap<i64, Kept>,
    pub consumers: BTreeMap<Text, Debts>,
    /// The names, registered or retired, that wait for a catch-up.
    pub behind: BTreeSet<Text>,
    /// The highest fence of each name and position. It outlives the consumer.
    pub fences: BTreeMap<(Text, i64), Fence>,
    /// The appends whose events are no longer stored: id, key and payload, position.
    pub removed: Memory<Text, (Text, Payload), i64>,
    pub reports: Memory<ReportId, Report, ()>,
    pub enrols: Memory<Id, Enrol, bool>,
    pub triages: Memory<Id, Triage, ()>,
    pub configures: Memory<Id, Configure, ()>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kept {
    pub id: Text,
    pub key: Text,
    pub payload: Payload,
    pub observed_at: Timestamp,
    pub known_until: Timestamp,
}

/// Where one consumer stands with each event, by position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Debts(pub BTreeMap<i64, Debt>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Debt {
    pub key: Text,
    pub version: u32,
    pub attempts: u32,
    pub fence: Fence,
    pub is_requeued: bool,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    Waiting,
    /// `by` is the claim, until its holder gives the attempt back or reports a failure.
    Leased {
        by: Option<Id>,
        expires_at: Timestamp,
    },
    /// No longer stored, but its holder may still be at work, so its key waits.
    Dropped {
        expires_at: Timestamp,
    },
    Acknowledged,
    Quarantined {
        reason: Reason,
        detail: Option<Text>,
    },
    Purged,
}

/// An extension has its own identity. Any other report is made once for each lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ReportId {
    Extend(Id),
    Lease { name: &'static str, consumer: Text, position: i64, fence: Fence },
}

pub(super) fn report_id(call: &Report) -> Option<ReportId> {
    let (name, fence) = match call.verdict {
        Word::Acknowledge => return None,
        Word::Extend { id, .. } => return Some(ReportId::Extend(id)),
        Word::Quarantine { fence, .. } => ("quarantine", fence),
        Word::Relinquish { fence } => ("relinquish", fence),
        Word::Retry { fence } => ("retry", fence),
    };
    Some(ReportId::Lease { name, consumer: call.consumer.clone(), position: call.position, fence })
}

impl OneJournal {
    pub fn with_id(&self, id: &Text) -> Option<(&i64, &Kept)> {
        self.events.iter().find(|(_, event)| event.id == *id)
    }

    fn phases(&self, position: i64) -> impl Iterator<Item = &Phase> {
        self.consumers.values().filter_map(move |debts| Some(&debts.0.get(&position)?.phase))
    }

    /// Whether there are consumers, and each has acknowledged or purged this stored event.
    pub fn is_unneeded(&self, position: i64) -> bool {
        self.events.contains_key(&position)
            && !self.consumers.is_empty()
            && self
                .phases(position)
                .all(|phase| matches!(phase, Phase::Acknowledged | Phase::Purged))
    }

    pub fn is_quarantined(&self, position: i64) -> bool {
        self.phases(position).any(|phase| matches!(phase, Phase::Quarantined { .. }))
    }

    pub fn unneeded(&self) -> impl Iterator<Item = i64> {
        self.events.keys().copied().filter(|&position| self.is_unneeded(position))
    }

    /// The events that are needed but that the policy lets go, oldest first.
    pub fn droppable(&self) -> impl Iterator<Item = i64> {
        let drops = self.rules.current.when_full == WhenFull::DropOldest;
        let may_go = move |&at: &i64| drops && !self.is_unneeded(at) && !self.is_quarantined(at);
        self.events.keys().copied().filter(may_go)
    }

    pub fn prunable(&self, now: Timestamp) -> impl Iterator<Item = i64> {
        let retention = self.rules.current.retention;
        self.unneeded().filter(move |position| self.events[position].observed_at + retention <= now)
    }

    /// How many events must go before another fits.
    pub fn excess(&self) -> usize {
        (self.events.len() + 1).saturating_sub(self.rules.current.capacity as usize)
    }

    /// A consumer's debts, if it may claim.
    pub fn claimant(&self, name: &Text) -> Result<&Debts, Refusal> {
        let debts = self.consumers.get(name).ok_or(Refusal::UnknownConsumer)?;
        if self.behind.contains(name) { Err(Refusal::Unfinished) } else { Ok(debts) }
    }

    /// The outcome of repeating `call`: the events that it still holds, oldest first.
    pub fn repeat_claim(&self, debts: &Debts, call: &Claim) -> Claimed {
        let held = debts.0.iter().filter_map(|(&position, debt)| match debt.phase {
            Phase::Leased { by, expires_at } if by == Some(call.id) => Some(self.delivery(
                position,
                debt.attempts,
                Lease { fence: debt.fence, expires_at },
            )),
            _ => None,
        });
        let deliveries: Vec<Delivery> = held.collect();
        let suspect = deliveries.last().filter(|last| call.stop_at_suspect && last.attempt > 1);
        let suspect = suspect.map(|last| last.position);
        Claimed { deliveries, suspect, repeat: true, ..Claimed::default() }
    }

    pub fn delivery(&self, position: i64, attempt: u32, lease: Lease) -> Delivery {
        let Kept { id, key, payload, observed_at, .. } = self.events[&position].clone();
        Delivery { position, id, key, payload, observed_at, attempt, lease }
    }

    pub fn last_fence(&self, name: &Text, position: i64) -> Fence {
        self.fences.get(&(name.clone(), position)).copied().unwrap_or_default()
    }
}

impl Debts {
    /// The events whose turn it is: the first open one of each key, and those that were requeued.
    pub fn heads(&self) -> impl Iterator<Item = (i64, &Debt)> {
        let mut keys = BTreeSet::new();
        let open = self.0.iter().filter(|(_, debt)| debt.is_open());
        open.filter(move |(_, debt)| debt.is_requeued || keys.insert(&debt.key))
            .map(|(&position, debt)| (position, debt))
    }

    /// The events that a claim may take or judge at `now`.
    pub fn due(&self, call: &Claim, now: Timestamp) -> impl Iterator<Item = (i64, &Debt)> {
        self.heads()
            .filter(move |(_, debt)| !debt.is_held(now) && debt.version <= call.newest_version)
    }

    /// The first of `deliveries` whose last lease ended without a report, if `call` stops at it.
    pub fn find_suspect(&self, call: &Claim, deliveries: &[Delivery]) -> Option<i64> {
        let is_suspect = |position: &i64| {
            call.stop_at_suspect
                && matches!(self.0[position].phase, Phase::Leased { by: Some(_), .. })
        };
        deliveries.iter().map(|delivery| delivery.position).find(is_suspect)
    }

    pub fn at(&mut self, position: i64) -> &mut Debt {
        self.0.get_mut(&position).expect("the event was checked")
    }
}

impl Debt {
    pub fn new(event: &Kept) -> Self {
        let (key, version, fence) = (event.key.clone(), event.payload.version, Fence::NONE);
        Self { key, version, attempts: 0, fence, is_requeued: false, phase: Phase::Waiting }
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Waiting || self.expiry().is_some()
    }

    pub fn is_dropped(&self) -> bool {
        matches!(self.phase, Phase::Dropped { .. })
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Leased { expires_at, .. } | Phase::Dropped { expires_at } => Some(expires_at),
            _ => None,
        }
    }

    pub fn is_held(&self, now: Timestamp) -> bool {
        self.expiry().is_some_and(|expires_at| now < expires_at)
    }
}

/// The journal that an event is about. A sweep of receipts is about all of them.
pub(super) fn name(event: &Event) -> Option<&Text> {
    match event {
        Event::Append(Append { journal, .. }, _)
        | Event::Enrol(Enrol { journal, .. }, _)
        | Event::CatchUp(CatchUp { journal, .. }, _)
        | Event::Consumers(Consumers { journal }, _)
        | Event::Claim(Claim { journal, .. }, _)
        | Event::Report(Report { journal, .. }, _)
        | Event::Triage(Triage { journal, .. }, _)
        | Event::Maintain(Maintain { journal, .. }, _)
        | Event::Configure(Configure { journal, .. }, _)
        | Event::Quarantined(Quarantined { journal, .. }, _)
        | Event::Stats(Stats { journal }, _) => Some(journal),
        Event::Forget(..) => None,
    }
}
