//! The journal's decisions: pure functions over its rows.

use alloc::vec::Vec;

use super::tables::*;
use super::*;
use crate::storage::Key;
use crate::{Amount, Fence, Id, Lease, Payload, Timestamp, key, storable_text};

impl Book {
    pub(super) fn blank(journal: &Text) -> Self {
        let Settings { capacity, when_full, max_attempts, retention, window } = Settings::default();
        Self {
            journal: journal.clone(),
            capacity,
            when_full,
            max_attempts,
            retention,
            window,
            last: 0,
            stored: 0,
            dropped: Amount::ZERO,
            retired: 0,
            kept_through: 0,
            review_after: None,
        }
    }

    pub(super) fn configure(&mut self, settings: Settings) {
        Settings {
            capacity: self.capacity,
            when_full: self.when_full,
            max_attempts: self.max_attempts,
            retention: self.retention,
            window: self.window,
        } = settings;
    }

    /// How many events must go before `more` fit (JRN-7).
    pub(super) fn excess(&self, more: usize) -> usize {
        (self.stored as usize + more).saturating_sub(self.capacity as usize)
    }

    pub(super) fn accept(&mut self, call: &Append, now: Timestamp) -> Entry {
        self.last += 1;
        self.stored += 1;
        Entry {
            journal: self.journal.clone(),
            position: self.last,
            id: call.id.clone(),
            key: call.key.clone(),
            observed_at: call.observed_at.unwrap_or(now),
            known_until: now + self.window,
            fingerprint: call.fingerprint(),
            version: call.payload.version,
            payload: Some(call.payload.bytes.clone()),
        }
    }

    pub(super) fn register(&self, name: &Text) -> Consumer {
        Consumer {
            journal: self.journal.clone(),
            name: name.clone(),
            membership: if self.stored == 0 { Membership::Active } else { Membership::Joining },
            joined_through: 0,
            // A lease lasts a second at least, so no event is claimed 2^32 times.
            fence_floor: Fence(i64::from(self.retired) << 32),
        }
    }

    pub(super) fn retire(&mut self, consumer: &mut Consumer) {
        consumer.membership = Membership::Leaving;
        self.retired += 1;
        (self.kept_through, self.review_after) = (0, Some(0));
    }
}

impl Append {
    /// All that a repeat must agree on.
    pub(super) fn fingerprint(&self) -> Id {
        Id::of(&[self.key.as_bytes(), &self.payload.version.to_be_bytes(), &self.payload.bytes])
    }
}

impl Entry {
    pub(super) fn content(&self) -> Option<Payload> {
        Some(Payload { version: self.version, bytes: self.payload.clone()? })
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { observed_at: self.observed_at, position: self.position, version: self.version }
    }
}

impl Consumer {
    pub(super) fn is_registered(&self) -> bool {
        self.membership != Membership::Leaving
    }

    pub(super) fn is_active(&self) -> bool {
        self.membership == Membership::Active
    }

    /// Whether its heads account for the event at `position`.
    pub(super) fn has_met(&self, position: i64) -> bool {
        self.is_active() || position <= self.joined_through
    }

    pub(super) fn head(&self, key: &Text, slot: i64) -> Key {
        key![self.journal, self.name, key, slot]
    }
}

/// What a head needs to know of its event.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub position: i64,
    pub version: u32,
    pub observed_at: Timestamp,
}

impl Head {
    pub(super) fn new(consumer: &Consumer, key: &Text, event: Mark) -> Self {
        Self {
            journal: consumer.journal.clone(),
            consumer: consumer.name.clone(),
            key: key.clone(),
            slot: IN_ORDER,
            position: event.position,
            version: event.version,
            observed_at: event.observed_at,
            depth: 1,
            state: State::Ready,
            due_at: Some(AT_ONCE),
            fence: Fence::NONE,
            attempts: 0,
            claim: None,
            reason: None,
            detail: None,
        }
    }

    pub(super) fn primary_key(&self) -> Key {
        key![self.journal, self.consumer, self.key, self.slot]
    }

    /// Whether it has nothing left to stand for, and so is to be deleted.
    pub(super) fn is_spent(&self) -> bool {
        self.depth == 0 && self.state != State::Dropped
    }

    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.state == State::Ready || self.due_at.is_some_and(|due_at| due_at <= now)
    }

    /// Is done with its event. Unless that leaves it spent, it must be [moved](Self::move_to).
    pub(super) fn resolve(&mut self) {
        if self.state != State::Dropped {
            self.depth = self.depth.saturating_sub(1);
        }
        (self.state, self.due_at, self.claim) = (State::Ready, Some(AT_ONCE), None);
        (self.fence, self.attempts) = (Fence::NONE, 0);
    }

    pub(super) fn move_to(&mut self, event: Mark) {
        Mark { position: self.position, version: self.version, observed_at: self.observed_at } =
            event;
    }

    /// The attempt is counted here, not when a failure is reported, as a crash reports nothing.
    pub(super) fn lease_to(&mut self, claim: &Claim, floor: Fence, now: Timestamp) {
        let lease = Lease::grant(self.fence.max(floor), now, claim.lease);
        (self.state, self.claim) = (State::Leased, Some(claim.id));
        (self.fence, self.due_at) = (lease.fence, Some(lease.expires_at));
        self.attempts += 1;
    }

    /// Whether `claim` ends with this due event, because its last lease expired without a report.
    pub(super) fn stops(&self, claim: &Claim) -> bool {
        claim.stop_at_suspect && self.state == State::Leased
    }

    /// The event as the holder of this head's lease sees it.
    pub(super) fn delivery(&self, event: &Entry) -> Option<Delivery> {
        Some(Delivery {
            position: event.position,
            id: event.id.clone(),
            key: event.key.clone(),
            payload: event.content()?,
            observed_at: event.observed_at,
            attempt: self.attempts,
            lease: Lease { fence: self.fence, expires_at: self.due_at? },
        })
    }

    /// Quarantines the event. One that was in its key's order is resolved there, and gets the
    /// head of its own that this returns.
    pub(super) fn quarantine(&mut self, reason: Reason, detail: Option<&str>) -> Option<Self> {
        let kept = Self {
            slot: self.position,
            depth: 1,
            state: State::Quarantined,
            due_at: None,
            claim: None,
            reason: Some(reason),
            detail: detail.map(|detail| storable_text(detail, MAX_DETAIL_BYTES)),
            ..self.clone()
        };
        if self.slot == IN_ORDER {
            self.resolve();
            return Some(kept);
        }
        *self = kept;
        None
    }

    /// Applies a verdict on the head's own event. It may return a new head, as
    /// [`quarantine`](Self::quarantine) does.
    pub(super) fn judge(
        &mut self,
        verdict: &Verdict,
        now: Timestamp,
    ) -> Result<Option<Self>, Refusal> {
        match (self.state, verdict) {
            (State::Quarantined | State::Purged, _) => return Err(Refusal::Quarantined),
            (State::Ready, _) if self.slot == IN_ORDER => return Err(Refusal::NeverHanded),
            (_, Verdict::Acknowledge) => self.resolve(),
            (State::Dropped, _) => return Err(Refusal::Gone),
            (State::Leased, Verdict::Relinquish { fence }) if *fence == self.fence => {
                self.end_delivery();
                self.attempts = self.attempts.saturating_sub(1);
            }
            (State::Leased, Verdict::Retry { fence }) if *fence == self.fence => {
                self.end_delivery()
            }
            (State::Leased, Verdict::Extend { fence, lease, .. }) if *fence == self.fence => {
                self.due_at = self.due_at.max(Some(now + *lease));
            }
            (
                State::Leased | State::Relinquished,
                Verdict::Quarantine { fence, reason, detail },
            ) if *fence == self.fence => {
                return Ok(self.quarantine(*reason, Some(detail)));
            }
            _ => return Err(Refusal::StaleFence { current: self.fence }),
        }
        Ok(None)
    }

    fn end_delivery(&mut self) {
        self.state = State::Relinquished;
        self.claim = None;
    }

    pub(super) fn treat(&mut self, remedy: Remedy) -> Result<(), Refusal> {
        if self.state != State::Quarantined {
            return Err(Refusal::NotQuarantined);
        }
        (self.reason, self.detail) = (None, None);
        match remedy {
            Remedy::Purge => self.state = State::Purged,
            Remedy::Requeue => {
                (self.state, self.due_at, self.attempts) = (State::Ready, Some(AT_ONCE), 0);
            }
        }
        Ok(())
    }

    /// Takes account of the removal of an event of its key, and says whether it must now be moved.
    pub(super) fn lose(&mut self, position: i64, now: Timestamp) -> bool {
        if position < self.position {
            return false;
        }
        self.depth = self.depth.saturating_sub(1);
        if position > self.position || self.slot != IN_ORDER {
            return false;
        }
        let is_held = !self.is_due(now);
        (self.state, self.claim) = (State::Dropped, None);
        if !is_held {
            self.resolve();
        }
        !is_held
    }
}

/// Who still needs an event. The greatest of the consumers' needs counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Nobody,
    Delivery,
    Operator,
}

impl Need {
    pub fn of<'a>(
        event: &Entry,
        consumers: &[Consumer],
        head: impl Fn(&Key) -> Option<&'a Head>,
    ) -> Self {
        let needs = consumers.iter().map(|consumer| {
            let [in_order, aside] =
                [IN_ORDER, event.position].map(|slot| head(&consumer.head(&event.key, slot)));
            let is_ahead = in_order.is_some_and(|head| head.position <= event.position);
            match aside.map(|head| head.state) {
                Some(State::Quarantined) => Self::Operator,
                Some(State::Purged) => Self::Nobody,
                None if consumer.is_active() && !is_ahead => Self::Nobody,
                _ => Self::Delivery,
            }
        });
        // With no consumer, an event waits for the first (JRN-8).
        needs.max().unwrap_or(Self::Delivery)
    }
}

/// An event in a note: its observation time and its position.
pub(super) type Noted = (Timestamp, i64);

impl Note {
    /// Few enough that Postgres stores a note in line, and rewriting one is cheap.
    const EVENTS: usize = 64;

    pub(super) fn all(journal: &Text, mut events: Vec<Noted>) -> Vec<Self> {
        events.sort_unstable();
        let note = |events: &[Noted]| {
            let numbers = events.iter().flat_map(|&(time, position)| [time.0, position]);
            let bytes = numbers.flat_map(i64::to_be_bytes).collect();
            Self { journal: journal.clone(), earliest: events[0].0, number: 0, events: bytes }
        };
        events.chunks(Self::EVENTS).map(note).collect()
    }

    /// The observation time and the position of each event.
    pub fn read(&self) -> impl Iterator<Item = (Timestamp, i64)> {
        let pairs = self.events.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        pairs.map(|&[time, at]| (Timestamp(i64::from_be_bytes(time)), i64::from_be_bytes(at)))
    }
}
