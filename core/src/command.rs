//! Commands: the calls of a protocol, as data.

use alloc::{sync::Arc, vec::Vec};
use core::{any::Any, fmt::Debug};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as Json;

use crate::storage::Key;
use crate::transaction::{Machine, Scope};
use crate::{Abort, Decided, Invalid, Tx};

/// A call that a protocol offers. Concurrent commands of one type are decided together, in one
/// transaction.
pub trait Command: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// What the caller is told, refusals included.
    type Outcome: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// The names of the call in histories. A type that stands for several calls has several, and
    /// serialises its own in the field `f`.
    const NAMES: &'static [&'static str];
    /// What kind of work this is.
    const KIND: Kind = Kind::Write;
    /// The most commands that share a transaction.
    const BATCH: usize = 1024;

    /// Decides a batch, giving one outcome for each command, in order.
    ///
    /// The transaction may run again after any failure, also one that hid its commit. So it must
    /// recognise a repeat, after waiting on a lock or unique key that the first run held (ALL-2).
    fn transact(tx: &Tx, batch: &[&Self]) -> impl Future<Output = Ruling<Self>> + Send;

    /// Which of [`NAMES`](Self::NAMES) this command goes by.
    fn name(&self) -> &'static str {
        Self::NAMES[0]
    }

    /// Refuses input that is out of range, before any I/O.
    fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    /// Names the row that this command will wait for. A client has one batch in flight for each,
    /// and sets a row aside when somebody else holds it, so that it delays no other.
    fn contends_for(&self) -> Option<Key> {
        None
    }

    /// Roughly how many bytes this command carries, which bounds batches and the client's memory.
    fn weight(&self) -> usize {
        0
    }

    /// The command to run in this one's place when `outcome` was decided but its commit is in doubt.
    fn doubted(&self, outcome: &Self::Outcome) -> Option<Self> {
        let _ = outcome;
        None
    }
}

/// How a batch of `C` ends: with its outcomes, or by giving up.
pub type Ruling<C> = Result<Decided<<C as Command>::Outcome>, Abort>;

/// What kind of work a command is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A change that a request is waiting for. One connection is kept free for these.
    Write,
    /// A change made by delivery or maintenance.
    Background,
    /// A read from one snapshot.
    Read,
}

/// A [`Command`] of any type, for code that knows no protocol. The methods mirror `Command`'s.
#[allow(missing_docs)]
pub trait AnyCommand: Any + Debug + Send + Sync {
    fn call_name(&self) -> &'static str;
    fn kind(&self) -> Kind;
    fn batch_limit(&self) -> usize;
    fn after_doubt(&self, outcome: &dyn AnyOutcome) -> Option<Arc<dyn AnyCommand>>;
    fn to_json(&self) -> Json;
    /// Reads another command of this type.
    fn parse_sibling(&self, json: &Json) -> Result<Arc<dyn AnyCommand>, serde_json::Error>;
    /// Reads an outcome of this command.
    fn parse_outcome(&self, json: &Json) -> Result<Arc<dyn AnyOutcome>, serde_json::Error>;
    /// Starts the transaction for `batch`, whose commands all have the type of this one.
    fn machine(&self, batch: Vec<Arc<dyn AnyCommand>>, scope: Scope) -> Machine;
}

impl dyn AnyCommand {
    /// The command, if it is a `C`.
    pub fn get<C: Command>(&self) -> Option<&C> {
        (self as &dyn Any).downcast_ref()
    }
}

impl<C: Command> AnyCommand for C {
    fn call_name(&self) -> &'static str {
        self.name()
    }

    fn kind(&self) -> Kind {
        C::KIND
    }

    fn batch_limit(&self) -> usize {
        C::BATCH
    }

    fn after_doubt(&self, outcome: &dyn AnyOutcome) -> Option<Arc<dyn AnyCommand>> {
        Some(Arc::new(self.doubted(outcome.get()?)?))
    }

    fn to_json(&self) -> Json {
        serde_json::to_value(self).expect("commands are plain data")
    }

    fn parse_sibling(&self, json: &Json) -> Result<Arc<dyn AnyCommand>, serde_json::Error> {
        Ok(Arc::new(<C as serde::Deserialize>::deserialize(json)?))
    }

    fn parse_outcome(&self, json: &Json) -> Result<Arc<dyn AnyOutcome>, serde_json::Error> {
        Ok(Arc::new(<C::Outcome as serde::Deserialize>::deserialize(json)?))
    }

    fn machine(&self, batch: Vec<Arc<dyn AnyCommand>>, scope: Scope) -> Machine {
        Machine::new(scope, C::KIND, |tx| async move {
            let typed = batch.iter().map(|command| command.get().expect("a batch has one type"));
            let typed: Vec<&C> = typed.collect();
            let outcomes = C::transact(&tx, &typed).await?.erased();
            assert_eq!(outcomes.len(), batch.len(), "one outcome for each {}", C::NAMES[0]);
            Ok(outcomes)
        })
    }
}

/// The [outcome](Command::Outcome) of a command of any type.
pub trait AnyOutcome: Any + Debug + Send + Sync {
    /// The outcome as a history holds it.
    fn outcome_json(&self) -> Json;
    /// Whether `other` has the same type and value.
    fn same_as(&self, other: &dyn AnyOutcome) -> bool;
}

impl dyn AnyOutcome {
    /// The outcome, if it is an `O`.
    pub fn get<O: Any>(&self) -> Option<&O> {
        (self as &dyn Any).downcast_ref()
    }
}

impl<O: Debug + PartialEq + Serialize + Send + Sync + 'static> AnyOutcome for O {
    fn outcome_json(&self) -> Json {
        serde_json::to_value(self).expect("outcomes are plain data")
    }

    fn same_as(&self, other: &dyn AnyOutcome) -> bool {
        other.get() == Some(self)
    }
}
