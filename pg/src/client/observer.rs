//! Watching a client's calls, to record or judge a history.

use std::{any::Any, fmt::Debug, sync::Arc};

use fencepost_core::{AnyCommand, AnyOutcome, Command, Timestamp};

use super::Error;
use crate::platform::CallId;

/// Is shown every valid call of a client, the background ones of its workers included.
pub trait Observer: Debug + Send + Sync {
    /// Something happened to a call. This must not block.
    fn saw(&self, call: CallId, sighting: Sighting);
}

/// What can happen to a call.
#[derive(Clone, Debug)]
pub enum Sighting {
    /// It was made.
    Invoked(Arc<dyn AnyCommand>),
    /// A try of it lost its commit reply. This holds what that try had decided, if that is known.
    Doubted(Option<Told>),
    /// Its caller was answered. A cancelled call never is. A call inside a
    /// [`Transaction`](super::Transaction) is answered when that ends.
    Returned(Result<Told, Error>),
}

/// An outcome, with the database's time at which it was decided.
#[derive(Clone, Debug)]
pub struct Told {
    /// The outcome.
    pub outcome: Arc<dyn AnyOutcome>,
    /// The last reading of the clock by the transaction, if it took one.
    pub at: Option<Timestamp>,
}

impl Told {
    pub(super) fn typed<C: Command>(self) -> C::Outcome {
        let outcome: Arc<dyn Any + Send + Sync> = self.outcome;
        Arc::unwrap_or_clone(outcome.downcast().expect("a command has its own type of outcome"))
    }
}
