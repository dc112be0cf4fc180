//! The client: it gathers calls into batches and sees each through to an honest answer.

mod attempt;
mod call;
mod enclosed;
mod error;
mod health;
mod hints;
mod lane;
mod measure;
mod observer;
mod options;
mod owed;
mod pool;
pub(crate) mod resend;
mod resident;
mod upkeep;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, time::Duration};

use fencepost_core::{Command, Id, Invalid};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use enclosed::{Enclosing, Transaction};
pub use error::Error;
pub use health::Health;
pub use hints::Hints;
pub use observer::{Observer, Sighting, Told};
pub use options::Options;
pub(crate) use resident::WeakClient;

use crate::Backoff;
use crate::platform::{CallId, Platform};
use call::{Call, Undo};

/// How much may wait in one lane, in KiB, a call counting as at least one. Further callers wait.
const LANE_CAPACITY: u32 = 64 * 1024;
/// The delay before a failed attempt is repeated.
const RETRY: Backoff = Backoff { first: Duration::from_millis(4), cap: Duration::from_secs(1) };

/// A connection pool that runs [commands](Command). Clones share it.
///
/// Concurrent calls of one kind are decided in one transaction, and a lone call waits for no
/// timer. Any call may be cancelled at any point by dropping its future; it then may or may not
/// take effect, and no other call is disturbed.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    platform: Box<dyn Platform>,
    options: Options,
    pool: pool::Pool,
    lanes: Mutex<BTreeMap<TypeId, Arc<lane::Lane>>>,
    hub: Arc<hints::Hub>,
    upkeep: upkeep::Upkeep,
    residents: resident::Residents,
    owed: owed::Owed,
    calls_made: AtomicU64,
}

impl Client {
    /// A client on any platform. It connects when it is first called.
    pub fn new(platform: impl Platform, options: Options) -> Result<Self, Invalid> {
        options.validate()?;
        Ok(Self(Arc::new(Shared {
            platform: Box::new(platform),
            pool: pool::Pool::new(options.connections as usize),
            options,
            lanes: Mutex::default(),
            hub: Arc::default(),
            upkeep: upkeep::Upkeep::default(),
            residents: resident::Residents::default(),
            owed: owed::Owed::default(),
            calls_made: AtomicU64::new(0),
        })))
    }

    /// Runs a command. The protocols' handles are thin wrappers around this.
    pub async fn call<C: Command>(&self, command: C) -> Result<C::Outcome, Error> {
        self.submit(vec![command], None).await.pop().expect("one result a command")
    }

    /// Runs a command whose outcome may be a refusal, and gives that as [`Error::Refused`].
    pub async fn ask<C, T, R>(&self, command: C) -> Result<T, Error<R>>
    where
        C: Command<Outcome = Result<T, R>>,
    {
        Error::flatten(self.call(command).await)
    }

    /// Runs several commands, in as few transactions as possible. Each succeeds or fails alone.
    pub async fn call_all<C: Command>(
        &self,
        commands: impl IntoIterator<Item = C>,
    ) -> Vec<Result<C::Outcome, Error>> {
        let mut commands = commands.into_iter().collect::<Vec<_>>().into_iter();
        let mut results = Vec::with_capacity(commands.len());
        while commands.len() > 0 {
            let batch = commands.by_ref().take(C::BATCH).collect();
            results.extend(self.submit(batch, None).await);
        }
        results
    }

    /// Runs a command that takes something, such as a lease. If it takes effect but this future is
    /// dropped or times out, `undo` runs in the background to give that thing back.
    /// [`flush`](Self::flush) waits for that.
    pub async fn call_or_undo<C: Command, F: Future<Output = ()> + Send + 'static>(
        &self,
        command: C,
        undo: impl Fn(C::Outcome) -> F + Send + Sync + 'static,
    ) -> Result<C::Outcome, Error> {
        // The call holds this for as long as it can take effect, and then the undo does.
        let obligation = Arc::new(self.create_obligation());
        let undo: Undo = Arc::new(move |told| obligation.clone().spawn(undo(told.typed::<C>())));
        self.submit(vec![command], Some(undo)).await.pop().expect("one result a command")
    }

    async fn submit<C: Command>(
        &self,
        commands: Vec<C>,
        undo: Option<Undo>,
    ) -> Vec<Result<C::Outcome, Error>> {
        let deadline = self.elapsed() + self.0.options.deadline;
        let lane = self.0.lanes.lock().entry(TypeId::of::<C>()).or_default().clone();
        let (mut calls, mut weight) = (Vec::with_capacity(commands.len()), 0);
        let mut waiters: Vec<_> = (commands.into_iter())
            .map(|command| {
                command.validate()?;
                weight += command.weight() / 1024 + 1;
                let (call, waiter) = Call::new(self, command, deadline, undo.clone());
                calls.push(call);
                Ok(waiter)
            })
            .collect();

        let answered = async {
            let weight = weight.min(LANE_CAPACITY as usize) as u32;
            let room = lane.room.clone().acquire_many_owned(weight).await;
            lane.submit(self, calls, room.expect("a lane is never closed"));
            // The last call is usually the last to be answered, so this task is woken once.
            for waiter in waiters.iter_mut().rev().flatten() {
                waiter.answered().await;
            }
        };
        self.until(deadline, answered).await;

        let results = waiters.into_iter().map(|waiter| match waiter {
            Ok(waiter) => waiter.finish(self).map(Told::typed::<C>),
            Err(invalid) => Err(Error::Invalid(invalid)),
        });
        results.collect()
    }

    /// A new random identity.
    pub fn fresh_id(&self) -> Id {
        Id::from_random(self.0.platform.random())
    }

    /// The client's settings.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The platform that this client runs on.
    pub fn platform(&self) -> &dyn Platform {
        &*self.0.platform
    }

    /// The time on the platform's monotonic clock. Code that takes its time, timers and tasks from
    /// the client runs unchanged in the simulator.
    pub fn elapsed(&self) -> Duration {
        self.0.platform.elapsed()
    }

    /// Waits for `duration`.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.platform.sleep_until(self.elapsed().saturating_add(duration))
    }

    /// Runs `future`, or drops it and gives `None` once [`elapsed`](Self::elapsed) is `deadline`.
    pub async fn until<F: Future>(&self, deadline: Duration, future: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = async { self.0.platform.sleep_until(deadline).await } => None,
        }
    }

    /// Runs a task in the background.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.platform.spawn(Box::pin(task));
    }

    /// Waits as long as `backoff` says after so many failures.
    pub async fn back_off(&self, backoff: Backoff, failures: u32) {
        self.sleep(backoff.delay(failures, self.0.platform.random())).await;
    }

    fn next_call(&self) -> CallId {
        CallId(self.0.calls_made.fetch_add(1, Ordering::Relaxed))
    }

    fn observe(&self, call: CallId, sighting: impl FnOnce() -> Sighting) {
        if let Some(observer) = &self.0.options.observer {
            observer.saw(call, sighting());
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("options", &self.0.options).finish_non_exhaustive()
    }
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.max(1)))
}
