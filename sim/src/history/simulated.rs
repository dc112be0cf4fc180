//! The history of a simulated run.

use std::sync::Arc;

use fencepost_pg::{Error, Told};

use super::{Ending, History, Mark, Meanwhile, Operation};
use crate::Trace;
use crate::oracle::Transactions;
use crate::trace::{CallRecord, Instant};

/// An outcome that a try of a call decided.
struct Try {
    told: Told,
    is_committed: bool,
    meanwhile: Meanwhile,
}

impl History {
    /// What the callers of a simulated run asked and were told. A try whose answer was lost is a
    /// call of its own, with an unknown outcome and what it had decided.
    pub fn of(trace: &Trace) -> Self {
        let transactions = Transactions::of(trace);
        let mut tries: Vec<Vec<Try>> = trace.calls.iter().map(|_| Vec::new()).collect();
        for attempt in &trace.attempts {
            let (Some(decision), Some(xid)) = (&attempt.decision, attempt.xid) else { continue };
            let transaction = transactions.get(xid);
            // A history holds the database's clock, whichever one the call went by.
            let at = transaction.moment(decision.at.filter(|at| transaction.readings.contains(at)));
            let meanwhile = Meanwhile { damaged: at.damaged, alone: at.alone };
            let is_committed = transaction.is_committed;
            for (&call, outcome) in attempt.calls.iter().zip(&decision.outcomes) {
                let told = outcome.clone().map(|outcome| Told { outcome, at: Some(at.now) });
                tries[call].extend(told.map(|told| Try { told, is_committed, meanwhile }));
            }
        }
        let last = Mark { line: usize::MAX, time: trace.time_of(trace.log.len()) as i64 * 1_000 };
        let calls = trace.calls.iter().zip(tries);
        Self::numbered(calls.flat_map(|(call, tries)| operations(call, tries, last)).collect())
    }
}

fn operations(call: &CallRecord, tries: Vec<Try>, last: Mark) -> Vec<Operation> {
    let mark = |at: Instant| Mark { line: at.serial as usize, time: at.ms as i64 * 1_000 };
    let returned = call.returned.as_ref().map_or(last, |(at, _)| mark(*at));
    let operation = |ended, ending, meanwhile| {
        let (command, invoked) = (call.command.clone(), mark(call.invoked));
        Operation { process: 0, command, invoked, ended: Some(ended), ending, meanwhile }
    };
    let (answer, unseen) = (call.returned.as_ref().map(|(_, answer)| answer), Meanwhile::default());
    if let Some(Err(error)) = answer
        && !matches!(error, Error::Unknown(_))
    {
        return vec![operation(returned, Ending::Fail(error.to_string()), unseen)];
    }

    let mut answer = answer.and_then(|answer| answer.as_ref().ok());
    let mut operations = Vec::new();
    for Try { told, is_committed, meanwhile } in tries {
        let is_this = |other: &Told| Arc::ptr_eq(&other.outcome, &told.outcome);
        let doubt = call.doubts.iter().find(|(_, decided)| decided.as_ref().is_some_and(is_this));
        if answer.take_if(|answer| is_this(answer)).is_some() {
            operations.push(operation(returned, Ending::Ok(told), meanwhile));
        } else if is_committed || doubt.is_some() {
            let ended = doubt.map_or(returned, |(at, _)| mark(*at));
            operations.push(operation(ended, Ending::Info(Some(told)), meanwhile));
        }
    }
    operations.extend(answer.map(|told| operation(returned, Ending::Ok(told.clone()), unseen)));
    if operations.is_empty() {
        operations.push(operation(returned, Ending::Fail("never committed".into()), unseen));
    }
    operations
}
