//! What the budget's model remembers. It keeps no totals: every sum is made afresh.

use std::collections::BTreeMap;

use fencepost_core::budget::*;
use fencepost_core::{Amount, Id, Span, Text, Timestamp};

use crate::Memory;

/// Every namespace, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BudgetSpec(pub(super) BTreeMap<Text, Namespace>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Namespace {
    pub cap: Option<Amount>,
    pub default_cap: Amount,
    pub subject_caps: BTreeMap<Text, Amount>,
    /// Unset until it is chosen.
    pub window: Option<Span>,
    /// The subject and the cost of every settlement, sorted.
    pub charges: Vec<(Text, Amount)>,
    pub reservations: BTreeMap<Id, Reservation>,
    pub configures: Memory<Id, Configure, ()>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reservation {
    pub subject: Text,
    /// Its reserve, and when that was admitted.
    pub reserve: Option<(Reserve, Timestamp)>,
    /// What its settlement charged.
    pub cost: Option<Amount>,
    /// Set once it was settled, or its lapse was acted on: until when it must be remembered.
    pub known_until: Option<Timestamp>,
}

/// A hold that has not been freed. It may have lapsed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hold<'a> {
    pub id: Id,
    pub subject: &'a Text,
    pub estimate: Amount,
    pub expires_at: Timestamp,
}

/// A time at which no hold has lapsed yet.
pub(super) const BEFORE_ANY_LAPSE: Timestamp = Timestamp(i64::MIN);
pub(super) const LARGEST: u128 = i64::MAX as u128;

impl Namespace {
    /// The holds that have not been freed, earliest expiry first.
    pub fn holds(&self) -> Vec<Hold<'_>> {
        let open = self.reservations.values().filter(|known| known.known_until.is_none());
        let holds = open.filter_map(|known| known.reserve.as_ref()).map(|(call, at)| Hold {
            id: call.id,
            subject: &call.subject,
            estimate: call.estimate,
            expires_at: *at + call.time_to_live,
        });
        let mut holds: Vec<Hold> = holds.collect();
        holds.sort_by_key(|hold| hold.expires_at);
        holds
    }

    /// The holds that have lapsed at `now`, but have not been freed.
    pub fn lapsed(&self, now: Timestamp) -> Vec<Id> {
        self.holds().iter().filter(|hold| hold.expires_at <= now).map(|hold| hold.id).collect()
    }

    /// The sum of a subject's settlements, or with `None` of everybody's.
    pub fn spent(&self, subject: Option<&Text>) -> u128 {
        let charges = self.charges.iter().filter(|(whose, _)| subject.is_none_or(|s| s == whose));
        charges.map(|(_, cost)| wide(*cost)).sum()
    }

    /// The sum of a subject's holds that are live at `now`, or with `None` of everybody's.
    pub fn held(&self, subject: Option<&Text>, now: Timestamp) -> u128 {
        let live = self.holds().into_iter().filter(|hold| now < hold.expires_at);
        let own = live.filter(|hold| subject.is_none_or(|subject| subject == hold.subject));
        own.map(|hold| wide(hold.estimate)).sum()
    }

    /// Where a subject stands at `now`, or with `None` the namespace.
    pub fn balance(&self, subject: Option<&Text>, now: Timestamp) -> Balance {
        let cap = match subject {
            Some(subject) => Some(*self.subject_caps.get(subject).unwrap_or(&self.default_cap)),
            None => self.cap,
        };
        let (spent, held) = (self.spent(subject), self.held(subject, now));
        let remaining = cap.map(|cap| narrow(wide(cap).saturating_sub(spent + held)));
        Balance { cap, spent: narrow(spent), held: narrow(held), remaining }
    }

    /// The id that a call refers to: its alias if only that has a reservation, or else its own.
    pub fn resolve_id(&self, id: Id, alias: Option<Id>) -> Id {
        let is_known = |id: &Id| self.reservations.contains_key(id);
        alias.filter(|alias| is_known(alias) && !is_known(&id)).unwrap_or(id)
    }

    /// `call` with the id that it refers to, and no alias.
    pub fn resolve_reserve(&self, call: &Reserve) -> Reserve {
        Reserve { id: self.resolve_id(call.id, call.alias), alias: None, ..call.clone() }
    }

    pub fn window(&self) -> Span {
        self.window.unwrap_or(Span::hours(24))
    }
}

pub(super) fn wide(amount: Amount) -> u128 {
    amount.get().into()
}

/// Sums fit, as calls that would overflow one are not allowed.
fn narrow(sum: u128) -> Amount {
    Amount::try_from(sum.min(LARGEST) as u64).unwrap_or(Amount::MAX)
}

/// The namespace that an event is about. A sweep of old memories is about all of them.
pub(super) fn name(event: &Event) -> Option<&Text> {
    match event {
        Event::Reserve(Reserve { namespace, .. }, _)
        | Event::Settle(Settle { namespace, .. }, _)
        | Event::Configure(Configure { namespace, .. }, _)
        | Event::Read(Read { namespace, .. }, _)
        | Event::Expire(Expire { namespace, .. }, _) => Some(namespace),
        Event::Prune(..) | Event::Forget(..) => None,
    }
}
