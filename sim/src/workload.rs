//! What the simulator runs: ordinary async code over the ordinary client.

use std::{fmt::Display, ops::Deref, sync::Arc, time::Duration};

use fencepost_core::storage::{Table, Value};
use fencepost_core::{AnyCommand, AnyOutcome, Span, Timestamp};
use fencepost_models::{Probe, Source, Verdict, Violation};
use fencepost_pg::{Client, Error};
use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use crate::plants::Plant;
use crate::story::Clock;
use crate::trace::CallRecord;
use crate::{Dice, Oracle};

/// Traffic for a protocol.
///
/// A run calls [`prepare`](Self::prepare), starts [`boot`](Self::boot) on every replica, performs
/// the scenario's operations under its faults, and then, with the faults over, calls
/// [`heal`](Self::heal). The oracle sees every call by itself, so a workload need check nothing.
///
/// One value serves all replicas and outlives their crashes: it can stand for the world outside.
/// Its code must take time, tasks and randomness from the [`Replica`], and use only `biased` selects.
pub trait Workload: Send + Sync + Sized + 'static {
    /// The name that `--protocol` takes.
    const NAME: &'static str;
    /// The probes that the workload itself [hits](Replica::hit), beside those of its specs.
    const PROBES: &'static [Probe] = &[];
    /// The ways in which the simulator may corrupt a row.
    const DAMAGE: &'static [Damage] = &[];
    /// The faults that can be planted.
    const PLANTS: &'static [Plant] = &[];
    /// For invariants that the plants do not break at once, the number of each and a
    /// [weakening](crate::plants::weaken) that does. They save an audit its search.
    const WEAKENINGS: &'static [(&'static str, &'static str)] = &[];
    /// The workload's own files, if it checks invariants itself.
    const SOURCES: &'static [Source] = &[];

    /// What is chosen once for a run: limits, numbers of keys, the mix of operations.
    type Setup: Serialize + DeserializeOwned;
    /// One operation. Shrinking lowers its numbers and shortens its lists, so any values must be
    /// safe to perform, and it should make sense with the operations before it gone.
    type Op: Serialize + DeserializeOwned + Send;

    /// The specs that judge the run.
    fn oracles() -> Vec<Oracle>;

    /// Chooses a setup.
    fn setup(dice: &mut Dice) -> Self::Setup;

    /// Chooses an operation.
    fn op(setup: &Self::Setup, dice: &mut Dice) -> Self::Op;

    /// The workload at the start of a run.
    fn new(setup: Self::Setup) -> Self;

    /// Runs once, before any fault.
    fn prepare(&self, _replica: &Replica) -> impl Future<Output = Work> + Send {
        async { Ok(()) }
    }

    /// Runs whenever a replica starts, for as long as it lives.
    fn boot(&self, _replica: &Replica) -> impl Future<Output = Work> + Send {
        async { Ok(()) }
    }

    /// Performs an operation. A call's error just ends it.
    fn perform(&self, replica: &Replica, op: Self::Op) -> impl Future<Output = Work> + Send;

    /// Finishes all owed work, and returns once it has. It starts again after a call's error, and
    /// breaks ALL-8 if it takes ten minutes: [skip](Replica::skip) long waits.
    fn heal(&self, _replica: &Replica) -> impl Future<Output = Work> + Send {
        async { Ok(()) }
    }

    /// A call in words, for a story. Without them its JSON is shown.
    fn tell_call(_command: &dyn AnyCommand, _clock: Clock) -> Option<String> {
        None
    }

    /// An outcome in words, for a story. Without them its JSON is shown.
    fn tell_outcome(_outcome: &dyn AnyOutcome, _clock: Clock) -> Option<String> {
        None
    }
}

/// How a piece of a workload ended.
pub type Work = Result<(), Trouble>;

/// Why a piece of a workload stopped early.
#[derive(Clone, Debug)]
pub enum Trouble {
    /// A call failed, as calls do under faults.
    Call(String),
    /// The workload saw an invariant break.
    Violation(Violation),
}

impl<R: Display> From<Error<R>> for Trouble {
    fn from(error: Error<R>) -> Self {
        Self::Call(error.to_string())
    }
}

impl From<fencepost_core::Invalid> for Trouble {
    fn from(invalid: fencepost_core::Invalid) -> Self {
        Self::Call(invalid.to_string())
    }
}

impl From<Violation> for Trouble {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

/// A way to corrupt a row. The library must read the column before it writes or removes the row,
/// and the value must pass the table's checks.
#[derive(Clone, Copy, Debug)]
pub struct Damage {
    /// The table.
    pub table: &'static Table,
    /// The column, which is in no unique key.
    pub column: usize,
    /// A value that the column's type cannot read.
    pub value: fn() -> Value,
}

/// A process of the service under test. It dereferences to its [`Client`].
#[derive(Clone)]
pub struct Replica {
    /// Its client.
    pub client: Client,
    /// Its number, from 0.
    pub index: u8,
    /// Its version: 1, or 2 once it has been upgraded.
    pub version: u32,
    /// What surrounds it.
    pub environment: Arc<dyn Environment>,
}

/// What a test can do that a service cannot, in the simulator or around a real server.
pub trait Environment: Send + Sync {
    /// The database's clock.
    fn clock(&self) -> Timestamp;

    /// Moves the database's clock.
    fn jump_clock(&self, by: Span) -> BoxFuture<'_, ()>;

    /// Crashes the database and starts it again.
    fn restart_database(&self) -> BoxFuture<'_, ()>;

    /// One more client, with a pool of its own.
    fn new_client(&self) -> BoxFuture<'_, Client>;

    /// The replica's own wall clock, which may be far off.
    fn wall_clock(&self) -> Timestamp {
        self.clock()
    }

    /// Counts a probe.
    fn hit(&self, _probe: Probe) {}

    /// Every replica's calls so far, in the order made. Only the simulator has them.
    fn calls(&self) -> Option<Vec<CallRecord>> {
        None
    }

    /// Fails the run.
    fn fail(&self, violation: Violation);
}

impl Replica {
    /// Waits for so many milliseconds.
    pub async fn wait(&self, ms: u32) {
        if ms > 0 {
            self.sleep(Duration::from_millis(ms.into())).await;
        }
    }

    /// Moves the database's clock, instead of waiting for it.
    pub async fn skip(&self, by: Span) {
        self.environment.jump_clock(by).await;
    }

    /// Counts a probe.
    pub fn hit(&self, probe: Probe) {
        self.environment.hit(probe);
    }

    /// Judges [the calls](Environment::calls) of the run, those of workers too, by what the
    /// workload saw. Call it at the end of [`Workload::heal`].
    pub fn review(&self, judge: impl FnOnce(&[CallRecord]) -> Verdict) -> Work {
        Ok(self.environment.calls().map_or(Ok(()), |calls| judge(&calls))?)
    }
}

impl Deref for Replica {
    type Target = Client;
    fn deref(&self) -> &Client {
        &self.client
    }
}
