//! What a specification consists of.

use std::{fmt::Debug, hash::Hash};

use fencepost_core::{Protocol, Text, Timestamp};

use crate::{About, Findings, Invariant, Probe, Source, Stored, Verdict};

/// A command of the protocol that `S` specifies.
pub type Call<S> = <<S as Spec>::Protocol as Protocol>::Call;
/// A command of the protocol that `S` specifies, with its outcome.
pub type Event<S> = <<S as Spec>::Protocol as Protocol>::Event;

/// A piece of a state that can be judged by itself, named by a path such as a queue and a key. What
/// happens in a part happens in every part under it too.
pub type Part = Vec<Text>;

/// The circumstances in which a call was decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Moment {
    /// The clock, as the call's transaction last read it.
    pub now: Timestamp,
    /// Set if the transaction is known to have run alone: no other held a lock or wrote meanwhile,
    /// and no row was corrupt. Only then does a short batch prove that there was no more to do.
    /// It is the lowest that the clock stood while the transaction ran.
    pub alone: Option<Timestamp>,
    /// Whether some row may have been corrupt meanwhile.
    pub damaged: bool,
    /// A place in real-time order, such as a history's line, before which the call had not begun.
    pub began: usize,
    /// A place in the same order by which it had taken effect.
    pub ended: usize,
}

impl Moment {
    /// A call at `now`, with who knows what else going on.
    pub fn at(now: Timestamp) -> Self {
        Self { now, alone: None, damaged: false, began: 0, ended: usize::MAX }
    }
}

/// A protocol as a sequential machine: its state, the outcomes that a state allows, and what they
/// do to it. The default is the state before any call.
///
/// Events that change the state are judged in commit order. One that does not, such as a read, a
/// refusal or a repeat, need only fit some state that held while it ran.
pub trait Spec: Clone + Debug + Default + Eq + Hash + Send + Sync + 'static {
    /// The protocol.
    type Protocol: Protocol;
    /// The spec in plain words.
    const ABOUT: About;
    /// The files that an auditor reads, from [`sources!`](crate::sources).
    const SOURCES: &'static [Source] = &[];

    /// Whether this state allows the event. It may allow several outcomes of one call.
    fn check(&self, event: &Event<Self>, at: Moment) -> Verdict;

    /// Whether the event changes the state.
    fn changes(event: &Event<Self>) -> bool;

    /// Makes the change of an event that was allowed.
    fn apply(&mut self, event: &Event<Self>, at: Moment);

    /// What must be true of every state, and of every step to it, whatever the calls were. The
    /// exhaustive check shows that `check` and `apply` guarantee it.
    fn invariants(_before: &Self, _after: &Self) -> Verdict {
        Ok(())
    }

    /// Whether all owed work has finished (ALL-8).
    fn settled(&self) -> Verdict {
        Ok(())
    }
}

/// What a protocol's rows must look like.
pub trait Storage: Spec {
    /// The sites of statements that must never wait for a lock, and the invariant that says so.
    const NEVER_WAITS: &'static [(&'static str, Invariant)] = &[];

    /// Checks what must hold of the rows after every commit, knowing nothing of the calls. It runs
    /// on a live database too, so a finding names its row, and no table is collected in memory:
    /// compare tables by merging [sorted reads](Stored::select).
    fn inspect(_rows: &Stored, _findings: &mut Findings) {}

    /// Checks the rows against the state, after a commit and the events that it held.
    fn mirrors(&self, _rows: &Stored) -> Verdict {
        Ok(())
    }
}

/// What it takes to search a spec's behaviour.
pub trait Search: Spec {
    /// The situations that [`probe`](Self::probe) can report.
    const PROBES: &'static [Probe] = &[];
    /// The bounds that [`calls`](Self::calls) and [`times`](Self::times) set, in plain words.
    const BOUNDS: &'static str = "";
    /// Set if the spec can [`split`](Self::split) a history: what that hides, in plain words.
    const UNSEEN_IN_PARTS: Option<&'static str> = None;

    /// Reports the situations that an allowed event is an instance of, before it is applied.
    fn probe(&self, _event: &Event<Self>, _at: Moment, _hit: &mut dyn FnMut(Probe)) {}

    /// The ways that `call` might go here. Those that [`check`](Spec::check) refuses are ignored.
    /// They stand in for the outcome of a call whose reply was lost.
    fn outcomes(&self, call: &Call<Self>, at: Moment) -> Vec<Event<Self>>;

    /// What an event says about each part of the state, so that the history checker can judge a long
    /// history a small part at a time. Every part of a valid history must be valid.
    fn split(event: &Event<Self>) -> Vec<(Part, Event<Self>)> {
        vec![(Part::new(), event.clone())]
    }

    /// The part that holds whatever `call` may change.
    fn reach(_call: &Call<Self>) -> Part {
        Part::new()
    }

    /// The calls that the exhaustive check tries here. They must leave it few states to reach.
    fn calls(&self) -> Vec<Call<Self>> {
        Vec::new()
    }

    /// The clock readings that the exhaustive check moves through.
    fn times() -> Vec<Timestamp> {
        vec![Timestamp::EPOCH]
    }
}

/// A whole specification.
pub trait Model: Spec + Storage + Search {}

impl<S: Spec + Storage + Search> Model for S {}

/// What a sweep might take: any subset of a few rows, or else any of the first few lengths.
pub(crate) fn choices<K: Clone>(keys: Vec<K>) -> Vec<Vec<K>> {
    if keys.len() > 4 {
        return (0..=keys.len().min(64)).map(|length| keys[..length].to_vec()).collect();
    }
    let subset = |bits: u32| (0..).zip(&keys).filter(move |(bit, _)| bits >> bit & 1 == 1);
    (0..1 << keys.len()).map(|bits| subset(bits).map(|(_, key)| key.clone()).collect()).collect()
}

/// An error text with each NUL replaced, and as many characters as fit the limit.
pub(crate) fn as_recorded(error: &str, max_bytes: usize) -> Text {
    let mut bytes = 0;
    let characters = error.chars().map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c });
    let fitting = characters.take_while(|c| {
        bytes += c.len_utf8();
        bytes <= max_bytes
    });
    fitting.collect::<String>().into()
}
