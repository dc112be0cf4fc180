//! Numbered promises, and what it is to break one.

use std::fmt;

/// A numbered promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Invariant {
    /// Its number, such as `QUE-3`.
    pub id: &'static str,
    /// The promise, in plain words.
    pub text: &'static str,
}

impl Invariant {
    /// This invariant is broken, as `problem` describes.
    pub fn broken(self, problem: impl Into<String>) -> Violation {
        Violation { invariant: self, problem: problem.into() }
    }
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Violation {
    /// Which.
    pub invariant: Invariant,
    /// How.
    pub problem: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} broken: {}", self.invariant.id, self.problem)
    }
}

impl std::error::Error for Violation {}

/// Whether the invariants held.
pub type Verdict = Result<(), Violation>;

/// Returns a [`Violation`] of the invariant, described by the format arguments, unless the
/// condition holds.
#[macro_export]
macro_rules! require {
    ($invariant:expr, $condition:expr, $($problem:tt)+) => {
        if !($condition) {
            return Err($invariant.broken(format!($($problem)+)));
        }
    };
}

/// Declares invariants as constants, and `INVARIANTS` as the list of them.
#[macro_export]
macro_rules! invariants {
    ($($name:ident = $id:literal: $text:literal;)+) => {
        $(#[doc = $text] pub const $name: $crate::Invariant = $crate::Invariant { id: $id, text: $text };)+
        /// Every invariant declared here.
        pub const INVARIANTS: &[$crate::Invariant] = &[$($name),+];
    };
}

/// A rare situation that testing is meant to reach. Probes are listed up front, so one that never
/// fires is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Probe {
    /// The situation, such as "a stale fence was presented".
    pub name: &'static str,
    /// The invariant that it puts to the test.
    pub tests: Invariant,
}

/// Declares probes as constants, and `PROBES` as the list of them.
#[macro_export]
macro_rules! probes {
    ($($name:ident tests $invariant:ident: $text:literal;)+) => {
        $(#[doc = $text] pub const $name: $crate::Probe = $crate::Probe { name: $text, tests: $invariant };)+
        /// Every probe declared here.
        pub const PROBES: &[$crate::Probe] = &[$($name),+];
    };
}

/// A spec in plain words. The auditor's pages are made from it.
#[derive(Clone, Copy, Debug, Default)]
pub struct About {
    /// What the protocol is for.
    pub summary: &'static str,
    /// What the model remembers, a sentence each.
    pub state: &'static [&'static str],
    /// Each call's name, and what it does.
    pub actions: &'static [(&'static str, &'static str)],
    /// The life of the protocol's main thing, as arrows: from, by what, to.
    pub life: &'static [(&'static str, &'static str, &'static str)],
    /// The protocol's own invariants. Those of [`common`](crate::common) hold as well.
    pub invariants: &'static [Invariant],
    /// What they rest on, beyond [`common::ASSUMPTIONS`](crate::common::ASSUMPTIONS).
    pub assumptions: &'static [&'static str],
    /// What the model leaves out.
    pub not_modelled: &'static [&'static str],
}

impl About {
    /// The least that a spec says of itself.
    pub const fn new(summary: &'static str, invariants: &'static [Invariant]) -> Self {
        Self {
            summary,
            invariants,
            state: &[],
            actions: &[],
            life: &[],
            assumptions: &[],
            not_modelled: &[],
        }
    }
}
