//! Histories: what callers asked and what they were told, and whether a model explains it.
//!
//! A [`Recorder`] takes a [`History`] down from running clients, and [`History::read`] takes one
//! from a file that any system wrote. A [`Checker`] then looks for an order of its calls that respects
//! real time and that the model allows.

mod check;
mod checker;
mod clock;
mod format;
mod parts;
mod position;
mod recorder;
mod search;
mod simulated;

use std::{collections::BTreeSet, sync::Arc};

use fencepost_core::{AnyCommand, Timestamp};
use fencepost_pg::Told;

pub use check::{Budget, Judgement, Unexplained, WHOLE_CALLS};
pub use checker::Checker;
pub use format::{MAX_FILE_BYTES, MAX_LINE_BYTES, ReadError, VERSION};
pub use recorder::{Commit, Recorder, Source};

/// Calls, in the order in which they were made.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The calls.
    pub operations: Vec<Operation>,
}

/// One call, from its invocation to its end.
#[derive(Clone, Debug)]
pub struct Operation {
    /// Who made it. A process makes one call at a time.
    pub process: u64,
    /// What was asked.
    pub command: Arc<dyn AnyCommand>,
    /// When it was made.
    pub invoked: Mark,
    /// When it ended, if it did.
    pub ended: Option<Mark>,
    /// How it ended.
    pub ending: Ending,
    /// What else went on meanwhile.
    pub meanwhile: Meanwhile,
}

/// What a recorder that sees inside the database can say of the time in which a call ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meanwhile {
    /// Whether some row may have been corrupt.
    pub damaged: bool,
    /// Set if no other transaction held a lock or wrote: the lowest that the clock stood.
    pub alone: Option<Timestamp>,
}

/// A place in a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The line, from 1. Line order is real-time order.
    pub line: usize,
    /// The recorder's clock, in microseconds.
    pub time: i64,
}

/// What is known of a call's effect.
#[derive(Clone, Debug)]
pub enum Ending {
    /// It was decided like this. A refusal is an outcome too.
    Ok(Told),
    /// It did not happen, for this reason.
    Fail(String),
    /// It may take effect at any time after it was made, or never. If an outcome is given, it takes
    /// effect with that one or not at all.
    Info(Option<Told>),
}

impl History {
    /// Numbers the lines and the processes of calls whose marks are only known to be in order.
    fn numbered(mut operations: Vec<Operation>) -> Self {
        operations.sort_by_key(|operation| operation.invoked);
        let mut marks = Vec::new();
        for (place, operation) in operations.iter().enumerate() {
            marks.push((operation.invoked, false, place));
            marks.extend(operation.ended.map(|ended| (ended, true, place)));
        }
        marks.sort();

        // A call takes the lowest free process. As in Jepsen, an unknown outcome retires it.
        let (mut free, mut fresh) = (BTreeSet::new(), 0..);
        for ((mark, is_end, place), line) in marks.into_iter().zip(1..) {
            let operation = &mut operations[place];
            if is_end {
                operation.ended = Some(Mark { line, ..mark });
                let is_retired = matches!(operation.ending, Ending::Info(_));
                free.extend((!is_retired).then_some(operation.process));
            } else {
                operation.invoked = Mark { line, ..mark };
                operation.process = free.pop_first().or_else(|| fresh.next()).unwrap_or_default();
            }
        }
        Self { operations }
    }
}

impl Operation {
    /// The outcome that the call had, or would have had.
    pub fn told(&self) -> Option<&Told> {
        match &self.ending {
            Ending::Ok(told) | Ending::Info(Some(told)) => Some(told),
            Ending::Fail(_) | Ending::Info(None) => None,
        }
    }
}
