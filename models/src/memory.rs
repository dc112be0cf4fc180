//! Pieces of state that several specs need.

use std::collections::BTreeMap;

use fencepost_core::{Conflict, Done, Timestamp};

use crate::common::ALL_2;
use crate::{Moment, Verdict, require};

/// The calls that must be recognised if they are repeated (ALL-2): for each identity `I`, the
/// request `C` and its result `T`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Memory<I, C, T>(BTreeMap<I, Remembered<C, T>>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Remembered<C, T> {
    request: C,
    result: T,
    /// The end of the window, or `None` once a sweep may have forgotten the call.
    until: Option<Timestamp>,
}

impl<I, C, T> Default for Memory<I, C, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<I: Ord, C: PartialEq, T: Clone + PartialEq> Memory<I, C, T> {
    /// The answer that the call gets from memory, if its identity was used before.
    pub fn recall<E: From<Conflict>>(&self, id: &I, request: &C) -> Option<Result<Done<T>, E>> {
        let known = self.0.get(id)?;
        let is_same = known.request == *request;
        Some(is_same.then(|| Done::repeat(known.result.clone())).ok_or_else(|| Conflict.into()))
    }

    /// Checks an answer. One that memory does not explain is left to `check_afresh`.
    pub fn check<E: From<Conflict> + PartialEq>(
        &self,
        id: &I,
        request: &C,
        told: &Result<Done<T>, E>,
        check_afresh: impl FnOnce() -> Verdict,
    ) -> Verdict {
        if self.recall(id, request).as_ref() == Some(told) {
            return Ok(());
        }
        let is_remembered = self.0.get(id).is_some_and(|known| known.until.is_some());
        require!(ALL_2, !is_remembered, "a repeated identity did not get its first result");
        let claims_to_recall = match told {
            Ok(done) => done.repeat,
            Err(refusal) => *refusal == Conflict.into(),
        };
        require!(ALL_2, !claims_to_recall, "a new call was taken for a repeat or a conflict");
        check_afresh()
    }

    /// Remembers a call that succeeded.
    pub fn remember(&mut self, id: I, request: C, result: T, until: Timestamp) {
        self.0.insert(id, Remembered { request, result, until: Some(until) });
    }

    /// A sweep ran at `now`, and may have forgotten any call whose window had ended.
    pub fn sweep(&mut self, now: Timestamp) {
        for known in self.0.values_mut() {
            known.until = known.until.filter(|&until| now < until);
        }
    }

    /// How many calls were made.
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// Settings that calls read without a lock (ALL-9). A call that overlapped a change may have read
/// the old ones; one that began after it, or ran alone, has not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules<T> {
    /// The settings now.
    pub current: T,
    /// Each with the place in real time by which it had been replaced.
    earlier: Vec<(T, usize)>,
}

impl<T: PartialEq> Rules<T> {
    /// Changes the settings.
    pub fn set(&mut self, settings: T, at: Moment) {
        let old = std::mem::replace(&mut self.current, settings);
        match self.earlier.iter_mut().find(|(earlier, _)| *earlier == old) {
            Some((_, until)) => *until = at.ended.max(*until),
            None => self.earlier.push((old, at.ended)),
        }
    }

    /// The settings that a call may have followed.
    pub fn in_force(&self, at: Moment) -> impl Iterator<Item = &T> {
        let overlaps = move |(_, until): &&(T, usize)| at.alone.is_none() && at.began < *until;
        let earlier = self.earlier.iter().filter(overlaps).map(|(settings, _)| settings);
        [&self.current].into_iter().chain(earlier)
    }
}
