//! A model with its type erased, for code that knows no protocol.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use fencepost_core::{AnyCommand, Protocol};
use fencepost_models::{Findings, Model, Stored};
use serde_json::Value as Json;

use super::check::check_ending;
use super::{Budget, History, Judgement, Unexplained};
use crate::cluster::SIM_1;

type Parsed = Option<Result<Arc<dyn AnyCommand>, serde_json::Error>>;

/// Reads and judges the calls of one protocol.
#[derive(Clone, Copy)]
pub struct Checker {
    /// The protocol's name.
    pub protocol: &'static str,
    pub(super) calls: &'static [&'static [&'static str]],
    pub(super) parse: fn(&str, &Json) -> Parsed,
    pub(super) owns: fn(&dyn AnyCommand) -> bool,
    judge: fn(&History, Budget, Option<&Stored>) -> Judgement,
}

impl Checker {
    /// The checker of a model.
    pub fn of<S: Model>() -> Self {
        Self {
            protocol: S::Protocol::LAYOUT.name,
            calls: S::Protocol::CALLS,
            parse: S::Protocol::parse,
            owns: |command| S::Protocol::call(command).is_some(),
            judge: judge::<S>,
        }
    }

    /// Decides whether some order of the calls, each taking effect at an instant between its
    /// invocation and its end, is one that the model allows. Calls of other protocols are left out.
    pub fn check(&self, history: &History, budget: Budget) -> Judgement {
        self.judge(history, budget, None)
    }

    /// As [`check`](Self::check), for a run that has finished all its work. The order must also
    /// explain the `rows` that the run left, and leave no work owed.
    pub fn check_run(&self, history: &History, rows: &Stored, budget: Budget) -> Judgement {
        self.judge(history, Budget { whole_calls: usize::MAX, ..budget }, Some(rows))
    }

    fn judge(&self, history: &History, budget: Budget, rows: Option<&Stored>) -> Judgement {
        let judged = panic::catch_unwind(AssertUnwindSafe(|| (self.judge)(history, budget, rows)));
        judged.unwrap_or_else(|panic| {
            let problem = format!("a spec panicked: {}", fencepost_pg::panic_message(&*panic));
            Judgement::Invalid(SIM_1.broken(problem).into())
        })
    }

    pub(super) fn has_call(&self, name: &str) -> bool {
        self.calls.iter().any(|names| names.contains(&name))
    }
}

fn judge<S: Model>(history: &History, budget: Budget, rows: Option<&Stored>) -> Judgement {
    let Some(rows) = rows else { return check_ending::<S>(history, budget, &|_| Ok(())) };
    let mut findings = Findings::default();
    S::inspect(rows, &mut findings);
    match findings.0.into_iter().next() {
        Some(violation) => Judgement::Invalid(Unexplained::from(violation)),
        None => check_ending::<S>(history, budget, &|end| end.mirrors(rows).and(end.settled())),
    }
}
