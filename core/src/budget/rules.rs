//! A budget's decisions: pure functions from rows and a command to an outcome.

use super::tables::{Namespace, Reservation, Subject};
use super::{Balance, Refusal, Reserve, Scope, Settle};
use crate::receipt::DEFAULT_WINDOW;
use crate::storage::Corrupt;
use crate::{Amount, Done, Id, Span, Text, Timestamp, key};

impl Balance {
    fn new(cap: Option<Amount>, spent: Amount, held: Amount) -> Self {
        let remaining = cap.map(|cap| cap.left_after(spent).left_after(held));
        Self { cap, spent, held, remaining }
    }

    /// A scope that is already past its cap has no room even for an estimate of zero.
    fn admit(self, scope: Scope, estimate: Amount) -> Result<(), Refusal> {
        let Some((cap, left)) = self.cap.zip(self.remaining) else { return Ok(()) };
        let wanted = self.spent.checked_add(self.held).and_then(|used| used.checked_add(estimate));
        wanted.filter(|&wanted| wanted <= cap).map(drop).ok_or(Refusal::Denied { scope, left })
    }
}

impl Namespace {
    pub(super) fn blank(namespace: &Text) -> Self {
        Self {
            namespace: namespace.clone(),
            cap: None,
            default_cap: Amount::ZERO,
            window: DEFAULT_WINDOW,
            spent: Amount::ZERO,
            held: Amount::ZERO,
            next_lapse: None,
        }
    }

    pub(super) fn balance(&self) -> Balance {
        Balance::new(self.cap, self.spent, self.held)
    }

    pub(super) fn balance_of(&self, subject: &Subject) -> Balance {
        Balance::new(Some(subject.cap.unwrap_or(self.default_cap)), subject.spent, subject.held)
    }

    /// Holds the estimate in both scopes, or in neither (BUD-1, BUD-2).
    pub(super) fn reserve(
        &mut self,
        subject: &mut Subject,
        id: Id,
        call: &Reserve,
        now: Timestamp,
    ) -> Result<Reservation, Refusal> {
        self.balance_of(subject).admit(Scope::Subject, call.estimate)?;
        self.balance().admit(Scope::Namespace, call.estimate)?;
        (self.held, subject.held) = add_to_both(self.held, subject.held, call.estimate)?;
        let expires_at = now + call.time_to_live;
        self.next_lapse = Some(self.next_lapse.map_or(expires_at, |next| next.min(expires_at)));
        Ok(Reservation {
            namespace: call.namespace.clone(),
            id,
            subject: call.subject.clone(),
            estimate: call.estimate,
            time_to_live: Some(call.time_to_live),
            expires_at,
            due_at: Some(expires_at),
            cost: None,
            forget_at: None,
        })
    }

    /// Charges both scopes and frees what is still held, unless that was done before (BUD-3).
    pub(super) fn settle(
        &mut self,
        subject: &mut Subject,
        reservation: &mut Reservation,
        call: &Settle,
        now: Timestamp,
    ) -> Result<Result<Done<()>, Refusal>, Corrupt> {
        let is_same = reservation.cost.is_none_or(|cost| cost == call.cost);
        if reservation.subject != call.subject || !is_same {
            return Ok(Err(Refusal::Conflict));
        } else if reservation.cost.is_some() {
            return Ok(Ok(Done::repeat(())));
        }
        let Ok(spent) = add_to_both(self.spent, subject.spent, call.cost) else {
            return Ok(Err(Refusal::Overflow));
        };
        self.free(subject, reservation, now)?;
        (self.spent, subject.spent) = spent;
        reservation.cost = Some(call.cost);
        Ok(Ok(Done::first(())))
    }

    /// Takes a reservation's hold, if it still has one, out of both scopes, and starts its window.
    pub(super) fn free(
        &mut self,
        subject: &mut Subject,
        reservation: &mut Reservation,
        now: Timestamp,
    ) -> Result<(), Corrupt> {
        if reservation.due_at.is_some() {
            let left = |held: Amount| held.checked_sub(reservation.estimate);
            (self.held, subject.held) =
                left(self.held).zip(left(subject.held)).ok_or_else(|| {
                    let key = key![reservation.namespace, reservation.id];
                    Corrupt::row::<Reservation>(&key, "it holds more than its scopes do")
                })?;
        }
        // The clock may have stepped back since the reserve.
        let reserved_at = reservation.expires_at - reservation.time_to_live.unwrap_or(Span::ZERO);
        (reservation.due_at, reservation.forget_at) =
            (None, Some(now.max(reserved_at) + self.window));
        Ok(())
    }
}

fn add_to_both(first: Amount, second: Amount, more: Amount) -> Result<(Amount, Amount), Refusal> {
    first.checked_add(more).zip(second.checked_add(more)).ok_or(Refusal::Overflow)
}

impl Subject {
    pub(super) fn blank(namespace: &Text, subject: &Text) -> Self {
        let (namespace, subject) = (namespace.clone(), subject.clone());
        Self { namespace, subject, cap: None, spent: Amount::ZERO, held: Amount::ZERO }
    }
}

impl Reservation {
    /// Stands in for a reservation that the database never saw, or has forgotten.
    pub(super) fn unseen(call: &Settle, now: Timestamp) -> Self {
        Self {
            namespace: call.namespace.clone(),
            id: call.id,
            subject: call.subject.clone(),
            estimate: Amount::ZERO,
            time_to_live: None,
            expires_at: now,
            due_at: None,
            cost: None,
            forget_at: None,
        }
    }

    /// Answers a reserve that found its identity taken by this reservation. `None` means that the
    /// hold has lapsed and been freed, so the reserve is decided like a new one.
    pub(super) fn reserve_again(
        &self,
        call: &Reserve,
        now: Timestamp,
    ) -> Option<Result<Done<Timestamp>, Refusal>> {
        let asked = (&call.subject, call.estimate, Some(call.time_to_live));
        let is_same = (&self.subject, self.estimate, self.time_to_live) == asked;
        Some(match self.cost {
            _ if !is_same => Err(Refusal::Conflict),
            Some(cost) => Err(Refusal::Settled { cost }),
            None if now < self.due_at? => Ok(Done::repeat(self.expires_at)),
            None => Err(Refusal::Backlog),
        })
    }
}
