//! The queue's decisions: pure functions from a message and a command to an outcome.

use super::tables::{Message, QueueSettings, State};
use super::{
    Claim, Delivery, Enqueue, LEASE_EXPIRED_ERROR, MAX_ERROR_BYTES, Refusal, Remedy, Standing,
    Verdict,
};
use crate::{Conflict, Done, Fence, Lease, LeaseLost, Payload, Timestamp, storable_text};

impl Message {
    pub(super) fn new(call: &Enqueue, rank: u32, now: Timestamp) -> Self {
        Self {
            queue: call.queue.clone(),
            key: call.key.clone(),
            state: State::Pending,
            due_at: Some(call.available.resolve(now)),
            rank,
            fence: Fence::NONE,
            attempts: 0,
            claim: None,
            worker: None,
            error: None,
            enqueued_at: now,
            ended_at: None,
            forget_at: None,
            fingerprint: call.payload.fingerprint(),
            version: call.payload.version,
            payload: Some(call.payload.bytes.clone()),
            claimed_at: None,
            is_suspect: None,
        }
    }

    /// Answers an enqueue that found its key taken by this message.
    pub(super) fn enqueue_again(&self, call: &Enqueue) -> Result<Done<Timestamp>, Conflict> {
        if self.fingerprint == call.payload.fingerprint() {
            Ok(Done::repeat(self.enqueued_at))
        } else {
            Err(Conflict)
        }
    }

    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.due_at.is_some_and(|due_at| due_at <= now)
    }

    /// Leases a due message to `claim`, or ends it as dead if it has no attempt left. The attempt
    /// is counted here, not when a failure is reported, as a crash reports nothing (QUE-5).
    pub(super) fn lease_to(&mut self, claim: &Claim, rules: &QueueSettings, now: Timestamp) {
        if self.state == State::Claimed {
            self.error = Some(LEASE_EXPIRED_ERROR.into());
            self.is_suspect = Some(true);
        }
        if !self.has_attempt_left(rules) {
            self.end(State::Dead, now);
            return;
        }
        let lease = Lease::grant(self.fence.max(rules.fence_floor), now, claim.lease);
        self.state = State::Claimed;
        self.attempts += 1;
        self.fence = lease.fence;
        self.due_at = Some(lease.expires_at);
        self.claim = Some(claim.id);
        self.worker = Some(claim.worker.clone());
        self.claimed_at = Some(now);
    }

    pub(super) fn has_attempt_left(&self, rules: &QueueSettings) -> bool {
        self.attempts < rules.max_attempts
    }

    /// Whether `claim` ends with this due message, because it is or becomes a suspect.
    pub(super) fn stops(&self, claim: &Claim) -> bool {
        claim.stop_at_suspect && (self.state == State::Claimed || self.is_suspect == Some(true))
    }

    /// The message as its holder sees it, if it has one.
    pub(super) fn delivery(&self) -> Option<Delivery> {
        let (key, attempt) = (self.key.clone(), self.attempts);
        Some(Delivery { key, attempt, lease: self.lease()?, payload: self.content()? })
    }

    pub(super) fn content(&self) -> Option<Payload> {
        Some(Payload { version: self.version, bytes: self.payload.clone()? })
    }

    fn lease(&self) -> Option<Lease> {
        let expires_at = self.due_at.filter(|_| self.state == State::Claimed)?;
        Some(Lease { fence: self.fence, expires_at })
    }

    pub(super) fn was_completed_by(&self, fence: Fence) -> bool {
        self.state == State::Completed && self.fence == fence
    }

    /// Applies the verdict of the bearer of `fence`, if it holds the live lease (QUE-3).
    pub(super) fn judge(
        &mut self,
        fence: Fence,
        verdict: &Verdict,
        rules: &QueueSettings,
        now: Timestamp,
    ) -> Result<Standing, Refusal> {
        let lease = self.lease().ok_or(LeaseLost::StaleFence { current: self.fence })?;
        lease.admit(fence, now)?;
        Ok(match verdict {
            Verdict::Extend { lease: length, .. } => {
                let expires_at = lease.expires_at.max(now + *length);
                self.due_at = Some(expires_at);
                Standing::Claimed { expires_at }
            }
            Verdict::Complete => {
                self.end(State::Completed, now);
                Standing::Completed
            }
            Verdict::Retry { error, available } => {
                self.error = Some(storable_text(error, MAX_ERROR_BYTES));
                self.is_suspect = None;
                if self.has_attempt_left(rules) {
                    self.schedule(available.resolve(now))
                } else {
                    self.end(State::Dead, now);
                    Standing::Dead
                }
            }
            Verdict::Release { available } => {
                self.attempts = self.attempts.saturating_sub(1);
                self.schedule(available.resolve(now))
            }
        })
    }

    /// Redrives or purges a dead message. A purged one is to lose its payload.
    pub(super) fn treat(
        &mut self,
        remedy: Remedy,
        rules: &QueueSettings,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        match (self.state, self.ended_at, remedy) {
            (State::Dead, Some(_), Remedy::Redrive) => {
                self.attempts = 0;
                self.schedule(now);
            }
            (State::Dead, Some(ended_at), Remedy::Purge) => self.remove(ended_at, rules),
            _ if self.forget_at.is_some() => return Err(Refusal::Unknown),
            _ => return Err(Refusal::NotDead),
        }
        Ok(())
    }

    /// Removes a completed message if its retention has passed (QUE-7), and says whether it did.
    pub(super) fn prune(&mut self, rules: &QueueSettings, now: Timestamp) -> bool {
        let ended_at = self.ended_at.filter(|&ended_at| ended_at + rules.retention <= now);
        ended_at.map(|ended_at| self.remove(ended_at, rules)).is_some()
    }

    pub(super) fn may_be_forgotten(&self, now: Timestamp) -> bool {
        self.forget_at.is_some_and(|forget_at| forget_at <= now)
    }

    fn remove(&mut self, ended_at: Timestamp, rules: &QueueSettings) {
        // The clock may have stepped back since the message was enqueued.
        self.forget_at = Some(ended_at.max(self.enqueued_at) + rules.window);
        self.ended_at = None;
        self.payload = None;
        self.error = None;
    }

    fn schedule(&mut self, available_at: Timestamp) -> Standing {
        (self.state, self.claim) = (State::Pending, None);
        (self.due_at, self.ended_at) = (Some(available_at), None);
        Standing::Pending { available_at }
    }

    fn end(&mut self, state: State, now: Timestamp) {
        (self.state, self.claim) = (state, None);
        (self.due_at, self.ended_at) = (None, Some(now));
    }
}
