//! A history in a model's own types, whole or cut into parts that can be judged apart.

use std::collections::BTreeMap;
use std::rc::Rc;

use fencepost_core::{Kind, Protocol, Timestamp};
use fencepost_models::{Call, Event, Moment, Part, Search};

use super::{Ending, History, Meanwhile, Operation};

/// A call whose outcome is known.
pub(super) struct Known<'h, S: Search> {
    pub operation: &'h Operation,
    pub event: Event<S>,
    pub at: Moment,
}

/// A call that may or may not have taken effect.
pub(super) struct Unknown<'h, S: Search> {
    pub operation: &'h Operation,
    pub call: Call<S>,
    /// The outcome that it had, if it had one.
    pub decided: Option<Event<S>>,
    /// When it was decided, or else the database's latest time when it was made.
    pub at: Moment,
}

/// Calls to be explained together, each list in the order they were made.
pub(super) struct Calls<'h, S: Search> {
    pub known: Vec<Rc<Known<'h, S>>>,
    pub unknown: Vec<Rc<Unknown<'h, S>>>,
}

impl<S: Search> Default for Calls<'_, S> {
    fn default() -> Self {
        Self { known: Vec::new(), unknown: Vec::new() }
    }
}

impl<'h, S: Search> Calls<'h, S> {
    /// The calls of `S` that may have happened.
    pub fn of(history: &'h History) -> Self {
        let (mut calls, readings) = (Self::default(), Readings::of(history));
        for operation in &history.operations {
            let Some(call) = S::Protocol::call(&*operation.command) else { continue };
            let told = operation.told();
            let event = told.and_then(|t| S::Protocol::event(&*operation.command, &*t.outcome));
            let now = told.and_then(|told| told.at).unwrap_or_else(|| readings.before(operation));
            let (Meanwhile { damaged, alone }, began) =
                (operation.meanwhile, operation.invoked.line);
            let at = Moment { now, alone, damaged, began, ended: usize::MAX };
            let is_read = operation.command.kind() == Kind::Read;
            match (&operation.ending, event, operation.ended) {
                (Ending::Fail(_), ..) => {}
                // A read may have passed over a corrupt row.
                _ if is_read && damaged => {}
                (Ending::Ok(_), Some(event), Some(ended)) => {
                    let at = Moment { ended: ended.line, ..at };
                    calls.known.push(Rc::new(Known { operation, event, at }));
                }
                (_, Some(event), _) if !S::changes(&event) => {}
                _ if is_read => {}
                (_, decided, _) => {
                    calls.unknown.push(Rc::new(Unknown { operation, call, decided, at }));
                }
            }
        }
        calls
    }

    /// The calls as the model [splits](Search::split) them, a part at a time.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let mut parts = BTreeMap::<Part, Self>::new();
        // Within a part, nothing shows whether a batch was short.
        let in_part = |at| Moment { alone: None, ..at };
        for known in &self.known {
            for (part, event) in S::split(&known.event) {
                let piece = Known { event, at: in_part(known.at), ..**known };
                parts.entry(part).or_default().known.push(Rc::new(piece));
            }
        }
        for unknown in &self.unknown {
            let Some(decided) = &unknown.decided else {
                parts.entry(S::reach(&unknown.call)).or_default().unknown.push(unknown.clone());
                continue;
            };
            for (part, event) in S::split(decided) {
                let (call, at) = (unknown.call.clone(), in_part(unknown.at));
                let piece = Unknown { call, decided: Some(event), at, ..**unknown };
                parts.entry(part).or_default().unknown.push(Rc::new(piece));
            }
        }
        let names: Vec<Part> = parts.keys().cloned().collect();
        names.into_iter().map(move |name| {
            let mut calls = Self::default();
            for around in (0..=name.len()).filter_map(|length| parts.get(&name[..length])) {
                calls.known.extend(around.known.iter().cloned());
                calls.unknown.extend(around.unknown.iter().cloned());
            }
            calls.known.sort_by_key(|known| known.operation.invoked);
            calls.unknown.sort_by_key(|unknown| unknown.operation.invoked);
            calls
        })
    }
}

/// The database's times that a history shows, by the line that shows them.
struct Readings(BTreeMap<usize, Timestamp>);

impl Readings {
    fn of(history: &History) -> Self {
        let reading = |call: &Operation| match &call.ending {
            Ending::Ok(told) => Some((call.ended?.line, told.at?)),
            _ => None,
        };
        Self(history.operations.iter().filter_map(reading).collect())
    }

    /// The last reading before a call was made, or else the first of all. A history with none has
    /// only the recorder's clock.
    fn before(&self, call: &Operation) -> Timestamp {
        let nearest = self.0.range(..call.invoked.line).next_back().or(self.0.first_key_value());
        let ended = call.ended.filter(|_| matches!(call.ending, Ending::Ok(_)));
        nearest.map_or(Timestamp(ended.unwrap_or(call.invoked).time), |(_, at)| *at)
    }
}
