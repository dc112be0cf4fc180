//! An admitted reservation.

use fencepost_core::budget::Reserve;

use super::{Budget, Settled};
use crate::client::resend::ResendGuard;
use crate::{Amount, Done, Id, IdCandidates, Span, Text, Timestamp};

/// What the database reported about a live hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hold {
    pub id: Id,
    pub expires_at: Done<Timestamp>,
    pub window: Option<Span>,
}

/// Leave to do some work. Dropping it frees nothing, because the work may have cost something:
/// its hold then stands until it lapses.
#[derive(Debug)]
#[must_use = "settle or release it, or its hold stands until it lapses"]
pub struct Reservation {
    budget: Budget,
    ids: IdCandidates,
    subject: Text,
    hold: Option<Hold>,
}

impl Reservation {
    pub(super) fn new(budget: Budget, call: &Reserve, hold: Option<Hold>) -> Self {
        let ids = match (hold, call.alias) {
            (Some(hold), _) => IdCandidates { id: hold.id, alias: None },
            (None, None) => call.id.into(),
            (None, alias) => IdCandidates { id: call.id, alias },
        };
        Self { budget, ids, subject: call.subject.clone(), hold }
    }

    /// Its identity, by which any replica can [settle](Budget::settle) it, also as text.
    pub fn id(&self) -> Id {
        self.ids.id
    }

    /// When its hold lapses, unless it is [unchecked](Self::is_unchecked).
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.hold.map(|hold| hold.expires_at.value)
    }

    /// Whether its hold had been made already, by an earlier call or by a try whose reply was lost.
    pub fn is_repeat(&self) -> bool {
        self.hold.is_some_and(|hold| hold.expires_at.repeat)
    }

    /// Whether it was [admitted without the database](Budget::admit_if_unreachable). Its settlement
    /// is charged once the database is back, if this process lives that long.
    pub fn is_unchecked(&self) -> bool {
        self.hold.is_none()
    }

    /// Frees the hold and charges `cost`, once, even if the hold has lapsed or `cost` is more.
    ///
    /// The settlement starts at once and is sent until the database confirms or refuses it, whether
    /// or not the future is awaited. After [`Error::Unknown`](crate::Error::Unknown) it continues in
    /// the background: see [`flush`](crate::Client::flush) and
    /// [`take_abandoned_settlements`](crate::Client::take_abandoned_settlements).
    pub fn settle(self, cost: Amount) -> impl Future<Output = Settled> + Send + use<> {
        let window = self.hold.and_then(|hold| hold.window);
        let guard = window.map(ResendGuard::with_window).unwrap_or_default();
        self.budget.start_settlement(self.ids, self.subject, cost, guard)
    }

    /// Settles at no cost.
    pub fn release(self) -> impl Future<Output = Settled> + Send + use<> {
        self.settle(Amount::ZERO)
    }
}
