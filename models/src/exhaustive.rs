//! The exhaustive check: every state that a spec can reach within its [bounds](Search::BOUNDS).
//!
//! It tries each of the [`calls`](Search::calls) with each outcome that the spec allows, as the
//! clock moves forward through the [`times`](Search::times), and demands
//! [`invariants`](crate::Spec::invariants) of every step. That is a safety property. Progress is left
//! to the simulator's healed phase, because stateright's `eventually` can miss a violation.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Mutex;

use fencepost_core::Timestamp;
use stateright::{Checker, Property};

use crate::{Event, Moment, Probe, Search, Violation};

/// The search gives up after so many steps.
pub const MAX_STEPS: usize = 3_000_000;
const PROPERTY: &str = "the invariants hold";

/// What an exhaustive check found.
#[derive(Clone, Debug)]
pub struct Exhausted {
    /// The bounds, in plain words.
    pub bounds: &'static str,
    /// How many different states it reached.
    pub states: usize,
    /// How many steps it took between them.
    pub steps: usize,
    /// How often it met each probe.
    pub probes: BTreeMap<Probe, u64>,
    /// How it ended.
    pub ending: Ending,
}

/// How an exhaustive check ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It saw every state, and the invariants held.
    Held,
    /// An invariant broke, at the end of this shortest way to do so.
    Broken(Violation, Vec<String>),
    /// It ran past [`MAX_STEPS`].
    TooLarge,
    /// No call changed the first state, so nothing was shown.
    Empty,
}

/// Checks a spec exhaustively.
pub fn exhaust<S: Search>() -> Exhausted {
    let world = World::<S> { times: S::times(), probes: Mutex::default(), spec: PhantomData };
    let checker =
        stateright::Model::checker(world).target_state_count(MAX_STEPS).spawn_bfs().join();
    let (states, steps) = (checker.unique_state_count(), checker.state_count());
    let probes = checker.model().probes.lock().expect("the search has ended").clone();
    let ending = match checker.discovery(PROPERTY) {
        Some(path) => {
            let violation = path.last_state().broken.clone().expect("the property failed");
            Ending::Broken(violation, path.into_actions().iter().map(Step::tell).collect())
        }
        None if steps >= MAX_STEPS => Ending::TooLarge,
        None if states <= S::times().len() => Ending::Empty,
        None => Ending::Held,
    };
    Exhausted { bounds: S::BOUNDS, states, steps, probes, ending }
}

struct World<S> {
    times: Vec<Timestamp>,
    probes: Mutex<BTreeMap<Probe, u64>>,
    spec: PhantomData<S>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct Place<S> {
    state: S,
    now: Timestamp,
    /// What the step to here broke.
    broken: Option<Violation>,
}

/// An event that changes the state, or with none, a move of the clock.
#[derive(Clone, Debug)]
struct Step<S: Search> {
    event: Option<Event<S>>,
    now: Timestamp,
}

impl<S: Search> Step<S> {
    fn tell(&self) -> String {
        match &self.event {
            Some(event) => format!("{event:?}"),
            None => format!("the clock moves to {}", self.now),
        }
    }
}

/// Stateright asks for this, though a search never uses it. Events need not be comparable.
impl<S: Search> PartialEq for Step<S> {
    fn eq(&self, other: &Self) -> bool {
        self.tell() == other.tell()
    }
}

impl<S: Search> stateright::Model for World<S> {
    type State = Place<S>;
    type Action = Step<S>;

    fn init_states(&self) -> Vec<Place<S>> {
        let first = |&now| Place { state: S::default(), now, broken: None };
        self.times.first().map(first).into_iter().collect()
    }

    fn actions(&self, place: &Place<S>, steps: &mut Vec<Step<S>>) {
        let (state, now, at) = (&place.state, place.now, Moment::at(place.now));
        let mut probes = self.probes.lock().expect("one thread searches");
        for event in state.calls().iter().flat_map(|call| state.outcomes(call, at)) {
            if state.check(&event, at).is_ok() {
                state.probe(&event, at, &mut |probe| *probes.entry(probe).or_default() += 1);
                steps.extend(S::changes(&event).then_some(Step { event: Some(event), now }));
            }
        }
        let later = self.times.iter().filter(|&&time| time > now);
        steps.extend(later.map(|&now| Step { event: None, now }));
    }

    fn next_state(&self, place: &Place<S>, Step { event, now }: Step<S>) -> Option<Place<S>> {
        let mut state = place.state.clone();
        let broken = event.and_then(|event| {
            state.apply(&event, Moment::at(now));
            S::invariants(&place.state, &state).err()
        });
        Some(Place { state, now, broken })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(PROPERTY, |_, place: &Place<S>| place.broken.is_none())]
    }
}
