//! A budget's rare situations, the ways a call might go, and a world small enough to exhaust.

use std::collections::BTreeMap;

use fencepost_core::budget::*;
use fencepost_core::{Amount, Done, Id, Span, Text, Timestamp};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_4, ALL_5, ALL_7, ALL_9};
use crate::spec::choices;
use crate::{Moment, Part, Probe, Search, probes};

probes! {
    FILLED tests BUD_1: "an admission filled a cap exactly";
    READMITTED tests BUD_1: "a reserve was repeated after its hold had lapsed, and held again";
    SUBJECT_DENIED tests BUD_2: "a subject's cap denied one unit too many";
    NAMESPACE_DENIED tests BUD_2: "a namespace's cap denied what the subject's allowed";
    OVERDRAWN tests BUD_3: "a settlement took a subject past its cap";
    SETTLED_LATE tests BUD_3: "a reservation was settled after its hold had been freed";
    SETTLED_UNSEEN tests BUD_3: "a settlement came with no reserve before it";
    SETTLED_AGAIN tests BUD_3: "a settlement was repeated";
    READ tests BUD_4: "a read saw spending and live holds of several subjects";
    ROOM_OF_ANOTHER tests BUD_5: "an admission needed the room of another subject's lapsed hold";
    READ_LAPSED tests BUD_5: "a read left out a lapsed hold";
    CAPPED_LATE tests BUD_6: "a namespace cap was turned on over spending and holds";
    SAME_ID tests BUD_7: "two namespaces had reservations of one identity";
    RESERVED_AGAIN tests ALL_2: "a reserve was repeated after its settlement";
    ALIASED tests ALL_2: "a settlement found its reservation under an alias";
    CONFLICT tests ALL_2: "a reservation was settled again at another cost";
    FORGOTTEN tests ALL_2: "a reservation was forgotten after its window";
    LAPSE_STANDS tests ALL_4: "the clock stepped back behind a lapse that had been acted on";
    OVERFLOW tests ALL_5: "a settlement would have overflowed";
    BACKLOG tests ALL_7: "more holds had lapsed than one call may free";
    LOWERED tests ALL_9: "a cap was set below what was spent and held";
}

const LIFE: Span = Span::seconds(60);

impl Search for BudgetSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str = "one namespace with or without a cap of 3, two subjects with caps of 2, three reservations, four settlements in all, and three clock readings a time to live apart";
    const UNSEEN_IN_PARTS: Option<&str> =
        Some("whether a prune kept to its limit, and took effect in all namespaces at once");

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let mut when = |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        when(matches!(event, Event::Prune(_, forgotten) if !forgotten.is_empty()), FORGOTTEN);
        if let Event::Reserve(call, Reserved { hold: Ok(_), .. }) = event {
            let mut others = self.0.iter().filter(|(name, _)| **name != call.namespace);
            when(others.any(|(_, other)| other.reservations.contains_key(&call.id)), SAME_ID);
        }
        if let Some(namespace) = name(event).and_then(|name| self.0.get(name)) {
            namespace.probe(event, at.now, when);
        }
    }

    fn outcomes(&self, call: &Call, at: Moment) -> Vec<Event> {
        let unused = Namespace::default();
        let namespace = |name: &Text| self.0.get(name).unwrap_or(&unused);
        match call.clone() {
            Call::Reserve(call) => {
                let namespace = namespace(&call.namespace);
                let mut lapsed = namespace.lapsed(at.now);
                lapsed.truncate(LAPSES_IN_PASSING as usize);
                let hold = namespace.reserve(&call, at.now);
                let id = namespace.resolve_id(call.id, call.alias);
                let alias = (hold.is_ok() && id != call.id).then_some(id);
                vec![Event::Reserve(call, Reserved { hold, lapsed, alias, window: None })]
            }
            Call::Settle(call) => {
                vec![Event::Settle(call.clone(), namespace(&call.namespace).settle(&call))]
            }
            Call::Configure(call) => {
                let ways = namespace(&call.namespace).configures.recall(&call.id, &call);
                let ways = ways.into_iter().chain([Ok(Done::first(()))]);
                ways.map(|told| Event::Configure(call.clone(), told)).collect()
            }
            Call::Read(call) => {
                vec![Event::Read(call.clone(), Ok(namespace(&call.namespace).read(&call, at.now)))]
            }
            Call::Expire(call) => {
                let ways = choices(namespace(&call.namespace).lapsed(at.now)).into_iter();
                ways.map(|freed| Event::Expire(call.clone(), freed)).collect()
            }
            Call::Prune(call) => {
                let ways = choices(self.forgettable(at.now)).into_iter();
                ways.map(|forgotten| Event::Prune(call.clone(), forgotten)).collect()
            }
            Call::Forget(call) => vec![Event::Forget(call.clone(), 0), Event::Forget(call, 1)],
        }
    }

    fn split(event: &Event) -> Vec<(Part, Event)> {
        let Event::Prune(call, forgotten) = event else {
            return vec![(name(event).into_iter().cloned().collect(), event.clone())];
        };
        let mut parts = BTreeMap::<&Text, Vec<_>>::new();
        forgotten.iter().for_each(|one| parts.entry(&one.0).or_default().push(one.clone()));
        let part = |(name, own): (&Text, _)| (vec![name.clone()], Event::Prune(call.clone(), own));
        parts.into_iter().map(part).collect()
    }

    fn reach(call: &Call) -> Part {
        match call {
            Call::Reserve(Reserve { namespace, .. })
            | Call::Settle(Settle { namespace, .. })
            | Call::Configure(Configure { namespace, .. })
            | Call::Read(Read { namespace, .. })
            | Call::Expire(Expire { namespace, .. }) => vec![namespace.clone()],
            Call::Prune(_) | Call::Forget(_) => Part::new(),
        }
    }

    fn calls(&self) -> Vec<Call> {
        let name = Text::from("n");
        let namespace = || name.clone();
        let set = |id, rule| {
            Call::Configure(Configure { namespace: namespace(), id: Id::from(id), rule })
        };
        let Some(state) = self.0.get(&name) else {
            return vec![set(0, Rule::DefaultCap { cap: 2.into() })];
        };
        if state.window.is_none() {
            return vec![set(1, Rule::Window { window: LIFE })];
        }
        let mut calls = vec![
            set(2, Rule::NamespaceCap { cap: Some(3.into()) }),
            Call::Prune(Prune { limit: 1 }),
            Call::Read(Read { namespace: namespace(), subject: Some("p".into()) }),
        ];
        for (id, subject, estimate, cost) in [(1, "p", 2, 1), (2, "q", 2, 3), (3, "p", 1, 0)] {
            let (id, subject) = (Id::from(id), Text::from(subject));
            let (estimate, cost) = (Amount::from(estimate), Amount::from(cost));
            if state.charges.len() < 4 {
                let subject = subject.clone();
                let settle = Settle { namespace: namespace(), subject, id, alias: None, cost };
                calls.push(Call::Settle(settle));
            }
            let reserve = Reserve {
                namespace: namespace(),
                subject,
                id,
                alias: None,
                estimate,
                time_to_live: LIFE,
            };
            calls.push(Call::Reserve(reserve));
        }
        calls
    }

    fn times() -> Vec<Timestamp> {
        (0..3).map(|lives| Timestamp(lives * LIFE.0)).collect()
    }
}

impl Namespace {
    fn probe(&self, event: &Event, now: Timestamp, mut when: impl FnMut(bool, Probe)) {
        let left = |subject: &Text| self.balance(Some(subject), now).remaining;
        match event {
            Event::Reserve(call, told) => match told.hold {
                Ok(Done { repeat: true, .. }) => {}
                Err(Refusal::Settled { .. }) => when(true, RESERVED_AGAIN),
                Ok(_) => {
                    when(self.reservations.contains_key(&call.id), READMITTED);
                    when(left(&call.subject) == Some(call.estimate), FILLED);
                    let unfreed = self.reserve(call, BEFORE_ANY_LAPSE);
                    let needs_room =
                        matches!(unfreed, Err(Refusal::Denied { scope: Scope::Namespace, .. }));
                    let is_own = |id| self.reservations[id].subject == call.subject;
                    when(needs_room && !told.lapsed.iter().any(is_own), ROOM_OF_ANOTHER);
                    when(
                        self.reservations.values().any(|known| known.would_revive(now)),
                        LAPSE_STANDS,
                    );
                }
                Err(Refusal::Denied { scope, left }) => {
                    let is_close = wide(left) + 1 == wide(call.estimate);
                    when(scope == Scope::Subject && is_close, SUBJECT_DENIED);
                    when(scope == Scope::Namespace, NAMESPACE_DENIED);
                }
                Err(refusal) => when(refusal == Refusal::Backlog, BACKLOG),
            },
            Event::Settle(call, Ok(Done { repeat: false, .. })) => {
                let id = self.resolve_id(call.id, call.alias);
                let known = self.reservations.get(&id);
                when(id != call.id, ALIASED);
                when(known.is_none(), SETTLED_UNSEEN);
                when(known.is_some_and(|known| known.known_until.is_some()), SETTLED_LATE);
                when(Some(call.cost) > self.balance(Some(&call.subject), now).cap, OVERDRAWN);
            }
            Event::Settle(_, Ok(_)) => when(true, SETTLED_AGAIN),
            Event::Settle(_, Err(Refusal::Overflow)) => when(true, OVERFLOW),
            Event::Settle(_, Err(_)) => when(true, CONFLICT),
            Event::Read(_, Ok(Balances { subject, namespace, .. })) => {
                let is_part =
                    |own: Balance| own.spent < namespace.spent && own.held < namespace.held;
                when(subject.is_some_and(is_part), READ);
                when(!self.lapsed(now).is_empty(), READ_LAPSED);
            }
            Event::Read(_, Err(_)) => when(true, BACKLOG),
            Event::Configure(Configure { rule: Rule::NamespaceCap { cap: Some(cap) }, .. }, _) => {
                let (spent, held) = (self.spent(None), self.held(None, now));
                when(self.cap.is_none() && spent > 0 && held > 0, CAPPED_LATE);
                when(wide(*cap) < spent + held, LOWERED);
            }
            _ => {}
        }
    }
}

impl Reservation {
    /// Whether its hold was freed as lapsed, though by the clock it is live again.
    fn would_revive(&self, now: Timestamp) -> bool {
        let is_live = self.reserve.as_ref().is_some_and(|(call, at)| now < *at + call.time_to_live);
        is_live && self.known_until.is_some() && self.cost.is_none()
    }
}
