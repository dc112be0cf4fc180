//! The audit trail's planted fault.

use fencepost_core::Transaction;
use fencepost_core::audit::Append;
use fencepost_core::storage::{Action, Answer, Mode, Statement};
use fencepost_core::transaction::{Scope, Step};

use super::{Plant, commands};

pub const PLANTS: &[Plant] = &[Plant {
    name: "audit-outside-transaction",
    mistake: "A record is committed at once, whatever becomes of the work that it describes.",
    wrap: |batch, _| {
        commands::<Append>(batch).filter(|_| batch.scope == Scope::Enclosed)?;
        Some(Box::new(CommitsEarly { inner: batch.clone().transaction(), asked: 0 }))
    },
}];

/// Follows each write with a commit, and leaves the caller in a new transaction.
struct CommitsEarly {
    inner: Box<dyn Transaction>,
    /// How many statements of the last flight were the real transaction's.
    asked: usize,
}

impl Transaction for CommitsEarly {
    fn resume(&mut self, mut answers: Vec<Answer>) -> Step {
        answers.truncate(self.asked);
        let mut step = self.inner.resume(answers);
        let (Step::Send(flight) | Step::Finish(flight, _)) = &mut step;
        self.asked = flight.len();
        if flight.iter().any(|statement| statement.action.writes()) {
            flight.push(Statement { site: "commit", action: Action::Commit });
            flight.push(Statement { site: "begin", action: Action::Begin(Mode::Caller) });
        }
        step
    }
}
