//! What each allowed change does to a namespace.

use fencepost_core::budget::*;
use fencepost_core::{Done, Id, Span, Text, Timestamp};

use super::state::*;

impl Namespace {
    pub(super) fn apply(&mut self, name: &Text, event: &Event, now: Timestamp) {
        match event {
            Event::Reserve(call, told) => {
                self.end(&told.lapsed, now);
                if matches!(told.hold, Ok(Done { repeat: false, .. })) {
                    self.admit(&self.resolve_reserve(call), now);
                }
            }
            Event::Settle(call, _) => {
                let id = self.resolve_id(call.id, call.alias);
                self.note(id, &call.subject).cost = Some(call.cost);
                self.end(&[id], now);
                self.charges.push((call.subject.clone(), call.cost));
                self.charges.sort();
            }
            Event::Configure(call, _) => {
                self.set(call.rule.clone());
                self.configures.remember(call.id, call.clone(), (), now + Span::hours(24));
            }
            Event::Expire(_, freed) => self.end(freed, now),
            Event::Prune(_, forgotten) => {
                self.reservations.retain(|id, _| !forgotten.contains(&(name.clone(), *id)));
            }
            Event::Forget(..) => self.configures.sweep(now),
            Event::Read(..) => {}
        }
    }

    fn admit(&mut self, call: &Reserve, now: Timestamp) {
        // The new hold replaces a lapsed one with the same id.
        self.reservations.remove(&call.id);
        // An admission that needs the room of lapsed holds has acted on their lapse, which is then
        // for good (ALL-4), whether or not it says so.
        if self.reserve(call, BEFORE_ANY_LAPSE).is_err() {
            self.end(&self.lapsed(now), now);
        }
        self.note(call.id, &call.subject).reserve = Some((call.clone(), now));
    }

    fn note(&mut self, id: Id, subject: &Text) -> &mut Reservation {
        let new =
            Reservation { subject: subject.clone(), reserve: None, cost: None, known_until: None };
        self.reservations.entry(id).or_insert(new)
    }

    /// Frees the holds of these reservations, and starts their windows.
    fn end(&mut self, ids: &[Id], now: Timestamp) {
        let window = self.window();
        for (_, known) in self.reservations.iter_mut().filter(|(id, _)| ids.contains(id)) {
            let reserved_at = known.reserve.as_ref().map_or(now, |(_, at)| *at);
            known.known_until = Some(now.max(reserved_at) + window);
        }
    }

    fn set(&mut self, rule: Rule) {
        match rule {
            Rule::DefaultCap { cap } => self.default_cap = cap,
            Rule::SubjectCap { subject, cap: Some(cap) } => {
                self.subject_caps.insert(subject, cap);
            }
            Rule::SubjectCap { subject, cap: None } => {
                self.subject_caps.retain(|name, _| *name != subject)
            }
            Rule::NamespaceCap { cap } => self.cap = cap,
            Rule::Window { window } => self.window = Some(window),
        }
    }
}
