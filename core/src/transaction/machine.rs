//! The interface through which a back end runs a transaction.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::Tx;
use crate::storage::{Answer, Corrupt, Flight, Patience};
use crate::{AnyOutcome, Kind, Text, Timestamp};

/// A transaction in progress. A back end resumes it with no answers, sends each flight it yields,
/// and resumes it with the answers. When a statement fails, the back end rolls back and drops it.
pub trait Transaction: Send {
    /// Runs until the next flight, given one answer for each statement of the last.
    fn resume(&mut self, answers: Vec<Answer>) -> Step;
}

/// What a transaction needs next.
#[derive(Debug)]
pub enum Step {
    /// The answers to this flight.
    Send(Flight),
    /// Nothing more. The result stands once the flight, which may be empty, has succeeded.
    Finish(Flight, Result<Decision, Abort>),
}

impl Step {
    /// The flight, and the result if it is the last.
    pub fn split(self) -> (Flight, Option<Result<Decision, Abort>>) {
        match self {
            Self::Send(flight) => (flight, None),
            Self::Finish(flight, result) => (flight, Some(result)),
        }
    }
}

/// For each command of a batch, its outcome, or `None` if it changed nothing and must run again.
pub type Outcomes = Vec<Option<Arc<dyn AnyOutcome>>>;

/// What a transaction decided.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// The outcomes.
    pub outcomes: Outcomes,
    /// The last reading of the clock.
    pub at: Option<Timestamp>,
    /// The topics whose listeners should be woken after the commit.
    pub hints: Vec<Text>,
    /// The corrupt rows that its sweeps passed over.
    pub corrupt: Vec<Corrupt>,
}

/// Why a transaction gave up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Abort {
    /// It met a corrupt row. The client halves the batch to find the commands that need that row.
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    /// It must run again, no longer as a [first try](Tx::is_first_try).
    #[error("the transaction must run again")]
    Again,
}

/// Whose database transaction a batch runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Its own, which it begins and ends.
    Own {
        /// The time-outs.
        patience: Patience,
        /// Whether none of the commands has been run before.
        first_try: bool,
    },
    /// The caller's, which it neither begins nor ends.
    Enclosed,
}

/// The outcomes of a batch, in order. Collect it from outcomes, or from `Option`s of them, where
/// `None` says that the command changed nothing and must run again.
#[derive(Debug)]
pub struct Decided<O>(Vec<Option<O>>);

impl<O: AnyOutcome> Decided<O> {
    /// The outcome of a batch of one.
    pub fn one(outcome: O) -> Self {
        Self(alloc::vec![Some(outcome)])
    }

    /// The outcomes, for code that knows no protocol.
    pub fn erased(self) -> Outcomes {
        self.0.into_iter().map(|outcome| Some(Arc::new(outcome?) as _)).collect()
    }
}

impl<O> FromIterator<O> for Decided<O> {
    fn from_iter<I: IntoIterator<Item = O>>(outcomes: I) -> Self {
        Self(outcomes.into_iter().map(Some).collect())
    }
}

impl<O> FromIterator<Option<O>> for Decided<O> {
    fn from_iter<I: IntoIterator<Item = Option<O>>>(outcomes: I) -> Self {
        Self(outcomes.into_iter().collect())
    }
}

/// A [`Transaction`] made from an `async` block that awaits nothing but its [`Tx`].
pub struct Machine {
    tx: Tx,
    body: Pin<Box<dyn Future<Output = Result<Outcomes, Abort>> + Send>>,
}

impl Machine {
    /// Wraps `body`, adding the begin and the commit that `scope` and `kind` call for.
    pub fn new<F>(scope: Scope, kind: Kind, body: impl FnOnce(Tx) -> F) -> Self
    where
        F: Future<Output = Result<Outcomes, Abort>> + Send + 'static,
    {
        let tx = Tx::new(scope, kind);
        Self { body: Box::pin(body(tx.share())), tx }
    }
}

impl Transaction for Machine {
    fn resume(&mut self, answers: Vec<Answer>) -> Step {
        self.tx.deliver(answers);
        match self.body.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => Step::Send(self.tx.take_flight()),
            Poll::Ready(result) => self.tx.finish(result),
        }
    }
}
