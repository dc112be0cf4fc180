//! Running one batch once, on one connection.

use fencepost_core::Abort;
use fencepost_core::storage::{Action, Flight, Statement};
use fencepost_core::transaction::Decision;

use super::{Client, pool::Loan};
use crate::platform::{Batch, Cause, Failure};

/// How an attempt ended.
pub(super) enum Ended {
    /// It committed.
    Committed(Decision),
    /// The transaction gave up, and was rolled back.
    Aborted(Abort),
    /// It failed, and did not commit.
    Failed(Failure),
    /// The commit was sent but not answered. This holds what had been decided by then.
    InDoubt(Failure, Option<Decision>),
}

impl Client {
    /// Drives the batch's transaction to its end, and returns the connection if it is clean.
    pub(super) async fn attempt(&self, mut loan: Loan, batch: Batch) -> Ended {
        let mut transaction = loan.connection.start(batch);
        let (mut answers, mut has_written) = (Vec::new(), false);
        loop {
            let (flight, result) = transaction.resume(answers).split();
            let has = |wanted: fn(&Action) -> bool| flight.iter().any(|s| wanted(&s.action));
            let (commits, rolls_back) = (has(is_commit), has(is_rollback));
            has_written |= has(Action::writes);
            self.note_leftovers(&flight);

            let sent =
                if flight.is_empty() { Ok(Vec::new()) } else { loan.send(self, flight).await };
            answers = match (sent, result) {
                (Ok(answers), None) => answers,
                (Ok(_), Some(result)) => {
                    loan.give_back(self);
                    return result.map_or_else(Ended::Aborted, Ended::Committed);
                }
                (Err(failure), result) if failure.cause == Cause::Lost => {
                    self.0.pool.distrust();
                    return if commits && has_written {
                        Ended::InDoubt(failure, result.and_then(Result::ok))
                    } else {
                        Ended::Failed(failure)
                    };
                }
                (Err(failure), _) => {
                    if commits || rolls_back {
                        loan.give_back(self);
                    } else {
                        self.roll_back(loan).await;
                    }
                    return Ended::Failed(failure);
                }
            };
        }
    }

    pub(super) async fn roll_back(&self, mut loan: Loan) {
        if loan.send(self, alone("rollback", Action::Rollback)).await.is_ok() {
            loan.give_back(self);
        }
    }
}

/// A flight of one statement.
pub(super) fn alone(site: &'static str, action: Action) -> Flight {
    vec![Statement { site, action }]
}

fn is_commit(action: &Action) -> bool {
    matches!(action, Action::Commit)
}

fn is_rollback(action: &Action) -> bool {
    matches!(action, Action::Rollback)
}
