//! What each budget call may answer, and what always holds.

use fencepost_core::budget::*;
use fencepost_core::{Done, Id, Span, Text, Timestamp};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_4, ALL_5, ALL_7, ALL_9};
use crate::{About, Moment, Spec, Verdict, require};

impl Spec for BudgetSpec {
    type Protocol = Budget;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        let unused = Namespace::default();
        let namespace = name(event).and_then(|name| self.0.get(name)).unwrap_or(&unused);
        match event {
            Event::Reserve(call, told) => {
                namespace.check_lapses(&told.lapsed, LAPSES_IN_PASSING, at)?;
                namespace.check_reserve(call, told, at.now)?;
            }
            Event::Settle(call, told) => {
                let expected = namespace.settle(call);
                let overflows = [*told, expected].contains(&Err(Refusal::Overflow));
                let broken = if overflows { ALL_5 } else { BUD_3 };
                require!(broken, *told == expected, "a settlement was misjudged");
            }
            Event::Configure(call, told) => {
                namespace.configures.check(&call.id, call, told, || Ok(()))?;
            }
            Event::Read(_, Err(Refusal::Backlog)) => {
                let has_backlog = namespace.lapsed(at.now).len() > LAPSES_IN_PASSING as usize;
                require!(BUD_5, has_backlog, "a read blamed lapsed holds that are not there");
            }
            Event::Read(call, told) => {
                namespace.check_window(told.ok().and_then(|balances| balances.window))?;
                let window = Some(namespace.window());
                let told = &told.map(|balances| Balances { window, ..balances });
                let counts_lapsed = *told == Ok(namespace.read(call, BEFORE_ANY_LAPSE));
                let (broken, expected) =
                    (if counts_lapsed { BUD_5 } else { BUD_4 }, namespace.read(call, at.now));
                require!(broken, *told == Ok(expected), "a read gave the wrong figures");
            }
            Event::Expire(call, freed) => {
                namespace.check_lapses(freed, call.limit, at)?;
                let owed = at.alone.map_or(0, |lowest| namespace.lapsed(lowest).len());
                require!(
                    BUD_5,
                    freed.len() >= owed.min(call.limit as usize),
                    "lapsed holds were left"
                );
            }
            Event::Prune(call, forgotten) => self.check_prune(call, forgotten, at)?,
            Event::Forget(call, told) => require!(ALL_7, *told <= call.limit, "a sweep overran"),
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Reserve(_, told) => {
                matches!(told.hold, Ok(Done { repeat: false, .. })) || !told.lapsed.is_empty()
            }
            Event::Settle(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Configure(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Expire(_, freed) => !freed.is_empty(),
            Event::Prune(_, forgotten) => !forgotten.is_empty(),
            Event::Forget(_, count) => *count > 0,
            Event::Read(..) => false,
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        match name(event) {
            Some(name) => self.0.entry(name.clone()).or_default().apply(name, event, at.now),
            None => self.0.iter_mut().for_each(|(name, each)| each.apply(name, event, at.now)),
        }
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        let unused = Namespace::default();
        let mut touched = 0;
        for (name, new) in &after.0 {
            let old = before.0.get(name).unwrap_or(&unused);
            let figures = |each: &Namespace| each.balance(None, BEFORE_ANY_LAPSE);
            touched += usize::from(figures(old) != figures(new));
            Namespace::invariants(old, new)?;
        }
        require!(BUD_7, touched <= 1, "one call changed the figures of {touched} namespaces");
        Ok(())
    }
}

impl BudgetSpec {
    fn check_prune(&self, call: &Prune, forgotten: &[(Text, Id)], at: Moment) -> Verdict {
        require!(ALL_7, forgotten.len() <= call.limit as usize, "a prune overran its limit");
        let old = self.forgettable(at.now);
        for one in forgotten {
            require!(ALL_2, old.contains(one), "{} was forgotten inside its window", one.1);
        }
        let owed = at.alone.map_or(0, |lowest| self.forgettable(lowest).len());
        require!(ALL_7, forgotten.len() >= owed.min(call.limit as usize), "a prune stopped early");
        Ok(())
    }

    /// The reservations whose window has ended at `now`, earliest first.
    pub(super) fn forgettable(&self, now: Timestamp) -> Vec<(Text, Id)> {
        let mut ended = Vec::new();
        for (name, namespace) in &self.0 {
            for (id, known) in &namespace.reservations {
                let until = known.known_until.filter(|&until| until <= now);
                ended.extend(until.map(|until| (until, (name.clone(), *id))));
            }
        }
        ended.sort();
        ended.into_iter().map(|(_, which)| which).collect()
    }
}

impl Namespace {
    fn check_lapses(&self, freed: &[Id], limit: u32, at: Moment) -> Verdict {
        require!(ALL_7, freed.len() <= limit as usize, "too many holds were freed at once");
        let lapsed = if freed.is_empty() { Vec::new() } else { self.lapsed(at.now) };
        for id in freed {
            require!(ALL_4, lapsed.contains(id), "{id} was freed, but is no lapsed hold");
        }
        Ok(())
    }

    fn check_window(&self, actual: Option<Span>) -> Verdict {
        let expected = self.window();
        let actual = actual.unwrap_or(expected);
        require!(
            ALL_9,
            actual == expected,
            "the window was given as {actual}, expected {expected}"
        );
        Ok(())
    }

    fn check_reserve(&self, call: &Reserve, told: &Reserved, now: Timestamp) -> Verdict {
        self.check_window(told.window)?;
        let id = self.resolve_id(call.id, call.alias);
        let actual_id = told.alias.unwrap_or(call.id);
        let is_right_id = actual_id == id || told.hold.is_err();
        require!(ALL_2, is_right_id, "the hold was given as {actual_id}, expected {id}");
        let expected = self.reserve(call, now);
        let is_recalled = |hold| {
            matches!(
                hold,
                Ok(Done { repeat: true, .. }) | Err(Refusal::Conflict | Refusal::Settled { .. })
            )
        };
        let broken = match (told.hold, expected) {
            _ if told.hold == expected => return Ok(()),
            (Ok(Done { repeat: true, .. }), Err(Refusal::Settled { .. })) => BUD_1,
            _ if is_recalled(told.hold) || is_recalled(expected) => ALL_2,
            (Err(Refusal::Backlog), _) if self.lapsed(now).len() > told.lapsed.len() => {
                return Ok(());
            }
            (Ok(_), Ok(_)) => ALL_4,
            (Ok(_), Err(Refusal::Overflow)) => ALL_5,
            (Ok(_), Err(_)) => BUD_1,
            (Err(_), _) if told.hold == self.reserve(call, BEFORE_ANY_LAPSE) => BUD_5,
            (Err(_), _) => BUD_2,
        };
        Err(broken.broken("a reserve was misjudged"))
    }

    pub(super) fn reserve(
        &self,
        call: &Reserve,
        now: Timestamp,
    ) -> Result<Done<Timestamp>, Refusal> {
        let call = &self.resolve_reserve(call);
        if let Some(known) = self.reservations.get(&call.id) {
            let same_reserve = known.reserve.as_ref().filter(|(first, _)| first == call);
            let expires_at = same_reserve.ok_or(Refusal::Conflict)?.1 + call.time_to_live;
            if let Some(cost) = known.cost {
                return Err(Refusal::Settled { cost });
            } else if known.known_until.is_none() && now < expires_at {
                return Ok(Done::repeat(expires_at));
            }
        }
        for (scope, subject) in [(Scope::Subject, Some(&call.subject)), (Scope::Namespace, None)] {
            let Balance { cap, spent, held, remaining } = self.balance(subject, now);
            if cap.is_some_and(|cap| wide(spent) + wide(held) + wide(call.estimate) > wide(cap)) {
                return Err(Refusal::Denied { scope, left: remaining.unwrap_or_default() });
            }
        }
        if self.held(None, now) + wide(call.estimate) > LARGEST {
            return Err(Refusal::Overflow);
        }
        Ok(Done::first(now + call.time_to_live))
    }

    pub(super) fn settle(&self, call: &Settle) -> Result<Done<()>, Refusal> {
        match self.reservations.get(&self.resolve_id(call.id, call.alias)) {
            Some(known) if known.subject != call.subject => Err(Refusal::Conflict),
            Some(known) if known.cost == Some(call.cost) => Ok(Done::repeat(())),
            Some(known) if known.cost.is_some() => Err(Refusal::Conflict),
            _ if self.spent(None) + wide(call.cost) > LARGEST => Err(Refusal::Overflow),
            _ => Ok(Done::first(())),
        }
    }

    pub(super) fn read(&self, call: &Read, now: Timestamp) -> Balances {
        let subject = call.subject.as_ref().map(|subject| self.balance(Some(subject), now));
        Balances { subject, namespace: self.balance(None, now), window: Some(self.window()) }
    }

    fn invariants(old: &Self, new: &Self) -> Verdict {
        let is_new =
            |hold: &&Hold| old.reservations.get(&hold.id) != new.reservations.get(&hold.id);
        for hold in new.holds().iter().filter(is_new) {
            for subject in [Some(hold.subject), None] {
                let Balance { cap, spent, held, .. } = new.balance(subject, BEFORE_ANY_LAPSE);
                let fits = cap.is_none_or(|cap| wide(spent) + wide(held) <= wide(cap));
                require!(BUD_1, fits, "{} took a scope past its cap", hold.id);
            }
        }
        let mut newly_charged = 0;
        for (id, known) in &new.reservations {
            let before = old.reservations.get(id);
            let was_freed = before.is_some_and(|before| before.known_until.is_some());
            let is_readmitted = known.cost.is_none()
                && before.is_some_and(|before| before.reserve != known.reserve);
            let is_revived = was_freed && known.known_until.is_none() && !is_readmitted;
            require!(BUD_5, !is_revived, "{id} holds again without a new admission");
            match before.and_then(|before| before.cost) {
                Some(cost) => require!(BUD_3, known.cost == Some(cost), "{id} was settled twice"),
                None => newly_charged += known.cost.map_or(0, wide),
            }
        }
        let adds_up = new.spent(None) == old.spent(None) + newly_charged;
        require!(BUD_4, adds_up, "what is spent changed by something other than a settlement");
        let keeps_holds = old.cap == new.cap || old.reservations == new.reservations;
        require!(BUD_6, keeps_holds, "setting the namespace's cap changed its reservations");
        Ok(())
    }
}
