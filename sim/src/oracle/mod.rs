//! The oracle: judges a trace against the specs.
//!
//! It sees what was asked, what was decided and told, and what the database committed. It calls no
//! rule of the core's, and does not know whether a fault was planted.

mod general;
mod model;
mod transactions;

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use fencepost_core::{AnyOutcome, Layout, Protocol};
use fencepost_models::{About, Model, Probe, Source, Violation};

pub(crate) use general::{CORRUPTION, PROBES as GENERAL_PROBES};
pub(crate) use transactions::Transactions;

use crate::Trace;
use crate::cluster::SIM_1;
use crate::history::Checker;

#[cfg(feature = "cli")]
pub(crate) const SOURCES: &[Source] = fencepost_models::sources!["general.rs", "model.rs"];

/// A spec, ready to judge runs.
#[derive(Clone, Copy)]
pub struct Oracle {
    /// What its protocol stores.
    pub layout: Layout,
    /// The spec in plain words.
    pub about: About,
    /// The probes that a sweep must reach.
    pub probes: &'static [Probe],
    /// Judges histories by the same spec.
    pub checker: Checker,
    /// The spec's files.
    pub sources: &'static [Source],
    /// The bounds of its exhaustive check, in plain words.
    pub bounds: &'static str,
    #[cfg(feature = "cli")]
    pub(crate) exhaust: fn() -> fencepost_models::exhaustive::Exhausted,
    judge: fn(&Trace, &Transactions, &mut Tally) -> Result<(), Finding>,
}

impl Oracle {
    /// The oracle of a spec.
    pub fn of<S: Model>() -> Self {
        let layout = <S::Protocol as Protocol>::LAYOUT;
        Self {
            layout,
            about: S::ABOUT,
            probes: S::PROBES,
            checker: Checker::of::<S>(),
            sources: S::SOURCES,
            bounds: S::BOUNDS,
            #[cfg(feature = "cli")]
            exhaust: fencepost_models::exhaustive::exhaust::<S>,
            judge: model::judge::<S>,
        }
    }

    /// The same judge, for a workload that is not meant to reach its probes.
    pub fn without_probes(self) -> Self {
        Self { probes: &[], ..self }
    }
}

/// A judged run.
#[derive(Debug)]
pub struct Run {
    /// What happened.
    pub trace: Trace,
    /// The first invariant that broke.
    pub finding: Option<Finding>,
    /// What the oracle saw on its way.
    pub tally: Tally,
}

/// A violation, and where it showed.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The violation.
    pub violation: Violation,
    /// The position in the database's log.
    pub position: usize,
    /// The position of the call to blame in [`Trace::calls`], if there is one.
    pub call: Option<usize>,
    /// The outcomes that the spec would have allowed that call.
    pub allowed: Vec<Arc<dyn AnyOutcome>>,
}

impl Finding {
    fn at(position: usize, call: Option<usize>) -> impl Fn(Violation) -> Self {
        move |violation| Self { violation, position, call, allowed: Vec::new() }
    }
}

/// What the oracle saw.
#[derive(Debug, Default)]
pub struct Tally {
    /// How often each probe was hit.
    pub probes: BTreeMap<Probe, u64>,
    /// For each call, whether a spec checked an outcome of it, and if so whether one changed state.
    pub judged: Vec<Option<bool>>,
    /// For each attempt, the position in the log at which it committed.
    pub commits: Vec<Option<usize>>,
}

impl Tally {
    fn hit(&mut self, probe: Probe) {
        *self.probes.entry(probe).or_default() += 1;
    }

    /// How many calls had an outcome checked.
    pub fn operations(&self) -> u64 {
        self.judged.iter().flatten().count() as u64
    }
}

impl Run {
    /// The number of the invariant that broke.
    pub fn broke(&self) -> Option<&'static str> {
        self.finding.as_ref().map(|finding| finding.violation.invariant.id)
    }
}

/// Judges a trace, and keeps the earliest finding.
pub fn judge(trace: Trace, oracles: &[Oracle]) -> Run {
    let transactions = Transactions::of(&trace);
    let mut tally = Tally {
        probes: trace.probes.clone(),
        judged: vec![None; trace.calls.len()],
        commits: trace.attempts.iter().map(|attempt| transactions.commit_of(attempt)).collect(),
    };
    let at_the_end = Finding::at(trace.log.len(), None);
    let mut findings = Vec::new();
    for judge in oracles.iter().map(|oracle| oracle.judge).chain([general::judge as _]) {
        let judged =
            panic::catch_unwind(AssertUnwindSafe(|| judge(&trace, &transactions, &mut tally)));
        findings.extend(judged.map(Result::err).unwrap_or_else(|panic| {
            let problem = format!("a spec panicked: {}", fencepost_pg::panic_message(&*panic));
            Some(at_the_end(SIM_1.broken(problem)))
        }));
    }
    findings.extend(trace.stopped.clone().map(at_the_end));
    Run { finding: findings.into_iter().min_by_key(|finding| finding.position), trace, tally }
}
