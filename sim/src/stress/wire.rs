//! Real connections that fail, with a witness to every commit.

use std::sync::Arc;
use std::{mem, time::Duration};

use fencepost_core::storage::{Action, Answer, Flight, Statement};
use fencepost_core::transaction::Step;
use fencepost_core::{Abort, Kind, Text, Transaction};
use fencepost_models::common::ALL_5;
use fencepost_pg::Told;
use fencepost_pg::platform::{Batch, CallId, Cause, Connection, Failure, Platform};
use fencepost_pg::postgres::Postgres;
use futures_util::{future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;

use super::round::Round;
use crate::cluster::SIM_3;
use crate::history::{Commit, Source};
use crate::plants::Bed;

/// The longest that a flight is out before it is cut, in microseconds.
const LATEST_CUT: u64 = 2_000;
/// The longest that a replica hesitates before a flight, in milliseconds.
const LONGEST_PAUSE: u64 = 30;

/// The production platform, exposed to the faults of a round.
pub(super) struct Exposed {
    pub postgres: Postgres,
    pub round: Arc<Round>,
    pub source: Source,
}

impl Platform for Exposed {
    fn connect(&self) -> BoxFuture<'static, Result<Box<dyn Connection>, Failure>> {
        let connecting = self.postgres.connect();
        let (round, source) = (self.round.clone(), self.source.clone());
        Box::pin(async move {
            let session = Some(connecting.await?);
            Ok(
                Box::new(Wire {
                    session,
                    round,
                    source,
                    decided: Arc::default(),
                    has_failed: false,
                }) as _,
            )
        })
    }

    fn listen(&self) -> BoxFuture<'static, Result<BoxStream<'static, Text>, Failure>> {
        self.postgres.listen()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let round = self.round.clone();
        self.postgres.spawn(Box::pin(async move { _ = round.watch(task).await }));
    }

    fn elapsed(&self) -> Duration {
        self.postgres.elapsed()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        self.postgres.sleep_until(deadline)
    }

    fn random(&self) -> u128 {
        self.postgres.random()
    }
}

/// What the open transaction has decided so far.
type Decided = Arc<Mutex<Vec<(CallId, Told)>>>;

struct Wire {
    /// Gone once it has been cut.
    session: Option<Box<dyn Connection>>,
    round: Arc<Round>,
    source: Source,
    decided: Decided,
    /// Whether a statement of the open transaction has failed.
    has_failed: bool,
}

impl Wire {
    async fn fly(&mut self, flight: Flight) -> Result<Vec<Answer>, Failure> {
        let cut = || Failure::new(Cause::Lost, "the connection was cut");
        let mut session = self.session.take().ok_or_else(cut)?;
        if self.round.strikes() {
            let pause = Duration::from_millis(rand::random_range(1..=LONGEST_PAUSE));
            tokio::time::sleep(pause).await;
        }

        let has = |action: Action| flight.iter().any(|statement| statement.action == action);
        let is_last = has(Action::Commit) || has(Action::Rollback);
        let mut calls = if is_last { mem::take(&mut *self.decided.lock()) } else { Vec::new() };
        calls.retain(|_| has(Action::Commit));
        let witness = |commit: &dyn Fn(&Told) -> Commit| {
            calls.iter().for_each(|(call, told)| self.source.witness(*call, commit(told)));
        };
        witness(&|told| Commit::Sent(told.clone()));

        let result = if self.round.strikes() {
            self.round.arena.counts.lock().cuts += 1;
            let time = Duration::from_micros(rand::random_range(0..LATEST_CUT));
            let _ = tokio::time::timeout(time, session.send(flight)).await;
            return Err(cut());
        } else {
            session.send(flight).await
        };
        match &result {
            Ok(_) => witness(&|_| Commit::Succeeded),
            Err(Failure { cause: Cause::Lost, .. }) => {}
            Err(_) => witness(&|_| Commit::Failed),
        }
        self.note_failure(result.as_ref().err(), is_last);
        if result.is_ok() && !calls.is_empty() && self.round.strikes() {
            self.round.arena.counts.lock().lost_replies += 1;
            return Err(cut());
        }
        self.session = Some(session);
        result
    }

    fn note_failure(&mut self, failure: Option<&Failure>, is_last: bool) {
        if let Some(failure) = failure.filter(|f| f.cause == Cause::Rejected && !self.has_failed) {
            self.round.fail(SIM_3.broken(format!("a statement was rejected: {failure}")));
        }
        self.has_failed = !is_last && (self.has_failed || failure.is_some());
    }
}

impl Connection for Wire {
    fn send(&mut self, flight: Flight) -> BoxFuture<'_, Result<Vec<Answer>, Failure>> {
        Box::pin(self.fly(flight))
    }

    fn start(&mut self, batch: Batch) -> Box<dyn Transaction> {
        let (calls, decided) = (batch.calls.clone(), self.decided.clone());
        let (is_read, round) = (batch.commands[0].kind() == Kind::Read, self.round.clone());
        let transaction = match &round.plant {
            Some(plant) => {
                let bed = Bed { replica_clock: round.stage.clock(), ..Bed::default() };
                plant.transaction(batch, &bed)
            }
            None => batch.transaction(),
        };
        if is_read {
            return transaction;
        }
        Box::new(Witnessed { transaction, round, calls, decided, commit: None })
    }

    fn is_closed(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.is_closed())
    }
}

/// A transaction that commits only once its outcomes are known. One that would commit with its
/// first flight waits a round trip, or a killed server would take with it what had been decided.
struct Witnessed {
    transaction: Box<dyn Transaction>,
    round: Arc<Round>,
    calls: Vec<CallId>,
    decided: Decided,
    /// The commit that is being held back.
    commit: Option<Statement>,
}

impl Transaction for Witnessed {
    fn resume(&mut self, mut answers: Vec<Answer>) -> Step {
        answers.extend(self.commit.as_ref().map(|_| Answer::default()));
        match self.transaction.resume(answers) {
            Step::Send(mut flight) => {
                self.commit = flight.pop_if(|last| last.action == Action::Commit);
                Step::Send(flight)
            }
            Step::Finish(mut flight, result) => {
                if let Ok(decision) = &result {
                    let told = self.calls.iter().zip(decision.outcomes.iter().cloned());
                    self.decided.lock().extend(told.filter_map(|(call, outcome)| {
                        Some((*call, Told { outcome: outcome?, at: decision.at }))
                    }));
                }
                if let Err(Abort::Corrupt(corrupt)) = &result {
                    self.round.fail(ALL_5.broken(format!("the library wrote a {corrupt}")));
                }
                flight.extend(self.commit.take());
                Step::Finish(flight, result)
            }
        }
    }
}
