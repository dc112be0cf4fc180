//! Coalescing: the calls of one command type that are waiting when a connection comes free become
//! one batch. A batch that meets a busy or a bad row is halved, away from the lane, until that row
//! troubles only the calls that need it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::{mem, sync::Arc, time::Duration};

use fencepost_core::storage::Key;
use fencepost_core::transaction::{Decision, Scope};
use fencepost_core::{Abort, Kind};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::Instrument;

use super::attempt::Ended;
use super::pool::{Loan, Rank};
use super::{Call, Client, Error, LANE_CAPACITY, RETRY, Told, measure, semaphore};
use crate::platform::{Batch, Cause, Failure};
use crate::worker::BatchSize;

/// How many batches of a lane are in flight at most. Two keep the client and the server busy at
/// once; more only make the batches smaller.
const RUNNERS: usize = 2;
/// A batch is closed once it carries this many bytes, or fewer on a slow link.
const BATCH_WEIGHT: u32 = 8 << 20;
/// How often a lone command may lose a race for a unique key before that counts as its own fault.
const DUPLICATE_TRIES: u32 = 8;
/// A batch that carries this many bytes may be too large for a slow link.
const HEAVY_BATCH_WEIGHT: usize = 64 << 10;

pub(super) struct Lane {
    /// Backpressure: callers wait here when too much is waiting already.
    pub room: Arc<Semaphore>,
    state: Mutex<State>,
    /// The weight that the link can carry within the stall time. The server counts the time that a
    /// statement takes to arrive as idle time, so a heavier batch would fail on every try.
    max_weight: Mutex<BatchSize>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Call>,
    /// How many calls in flight contend for each row. It is never iterated.
    in_flight: HashMap<Key, usize>,
    runners: usize,
    /// Whether a runner is on its way to take a batch, so that another would find nothing.
    is_fetching: bool,
}

/// What a batch needs after an attempt.
enum Next {
    Retry,
    RetryLater,
    /// Somebody holds one of its rows.
    Separate,
    /// One of its commands causes this error.
    Blame(Error),
}

/// Empties a lane whose task is dropped, as it is with its runtime. A waiting call may hold the
/// client, which holds the lane, and nothing else would ever free them.
struct Unfinished(Option<Arc<Lane>>);

impl Unfinished {
    fn finish(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        drop(self.0.as_ref().map(|lane| mem::take(&mut lane.state.lock().waiting)));
    }
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            room: semaphore(LANE_CAPACITY as usize),
            state: Mutex::default(),
            max_weight: Mutex::new(BatchSize::new(BATCH_WEIGHT)),
        }
    }
}

impl Lane {
    pub fn submit(self: &Arc<Self>, client: &Client, calls: Vec<Call>, room: OwnedSemaphorePermit) {
        let room = Some(Arc::new(room));
        let mut state = self.state.lock();
        let mut is_ready = false;
        for mut call in calls {
            is_ready |= call.key.as_ref().is_none_or(|key| !state.in_flight.contains_key(key));
            call.room = room.clone();
            state.waiting.push_back(call);
        }
        drop(state);
        if is_ready {
            self.add_runner(client);
        }
    }

    fn add_runner(self: &Arc<Self>, client: &Client) {
        let mut state = self.state.lock();
        let Some(first) = state.waiting.front() else { return };
        let rank =
            if first.command.kind() == Kind::Write { Rank::Urgent } else { Rank::Background };
        if state.runners < RUNNERS && !mem::replace(&mut state.is_fetching, true) {
            state.runners += 1;
            drop(state);
            self.spawn(client, self.clone().run(client.clone(), rank));
        }
    }

    fn spawn(self: &Arc<Self>, client: &Client, task: impl Future<Output = ()> + Send + 'static) {
        let mut unfinished = Unfinished(Some(self.clone()));
        client.spawn(async move {
            task.await;
            unfinished.finish();
        });
    }

    /// Serves batches until nothing is waiting.
    async fn run(self: Arc<Self>, client: Client, rank: Rank) {
        let mut failures = 0;
        loop {
            match client.borrow(rank).await {
                Ok(loan) => {
                    failures = 0;
                    let (calls, is_full) = self.take_batch(client.elapsed());
                    if is_full {
                        self.add_runner(&client);
                    }
                    if calls.is_empty() {
                        loan.give_back(&client);
                    } else {
                        self.see_through(&client, calls, Some(loan), rank).await;
                    }
                }
                Err(failure) => {
                    failures += 1;
                    self.cannot_connect(&failure, client.elapsed());
                    client.back_off(RETRY, failures).await;
                    self.state.lock().is_fetching = false;
                }
            }
            let state = &mut *self.state.lock();
            let is_free = |key| !state.in_flight.contains_key(key);
            let is_ready = state.waiting.iter().any(|call| call.key.as_ref().is_none_or(is_free));
            if !is_ready || mem::replace(&mut state.is_fetching, true) {
                state.runners -= 1;
                return;
            }
        }
    }

    /// Takes the waiting calls whose rows are not in flight, and says whether more would not fit.
    fn take_batch(&self, now: Duration) -> (Vec<Call>, bool) {
        let max_weight = self.max_weight.lock().get() as usize;
        let state = &mut *self.state.lock();
        state.is_fetching = false;
        let (mut calls, mut busy, mut weight, mut is_full) = (Vec::new(), Vec::new(), 0, false);
        while !is_full && let Some(call) = state.waiting.pop_front() {
            if call.key.as_ref().is_some_and(|key| state.in_flight.contains_key(key)) {
                busy.extend(call.is_wanted(now).then_some(call));
            } else {
                weight += call.weight;
                is_full = weight >= max_weight || calls.len() + 1 >= call.command.batch_limit();
                calls.push(call);
            }
        }
        busy.into_iter().rev().for_each(|call| state.waiting.push_front(call));
        for key in calls.iter().filter_map(|call| call.key.clone()) {
            *state.in_flight.entry(key).or_default() += 1;
        }
        (calls, is_full)
    }

    fn cannot_connect(&self, failure: &Failure, now: Duration) {
        self.state.lock().waiting.retain(|call| {
            call.end_try(Some(failure));
            if failure.cause == Cause::Rejected {
                call.answer(Err(Error::Database(failure.clone())));
            }
            failure.cause != Cause::Rejected && call.is_wanted(now)
        });
    }

    /// Tries `calls` until each is answered or unwanted, or hands them on to tasks that do.
    async fn see_through(
        self: &Arc<Self>,
        client: &Client,
        mut calls: Vec<Call>,
        mut loan: Option<Loan>,
        rank: Rank,
    ) {
        let mut failures = 0;
        while !calls.is_empty() {
            let loan = match loan.take() {
                Some(loan) => Ok(loan),
                None => client.borrow(rank).await,
            };
            let weight: usize = calls.iter().map(|call| call.weight).sum();
            let started_at = client.elapsed();
            let next = self.try_once(client, &mut calls, loan).await;
            let elapsed = client.elapsed() - started_at;
            let stall = client.0.options.stall;
            match next {
                Next::Retry => {
                    self.max_weight.lock().record_success(weight as u32, elapsed, stall);
                    continue;
                }
                Next::RetryLater
                    if elapsed >= stall && weight >= HEAVY_BATCH_WEIGHT && calls.len() > 1 =>
                {
                    self.max_weight.lock().record_failure(weight as u32);
                    return self.requeue(calls);
                }
                Next::RetryLater => {}
                Next::Separate => match halve_by_row(calls) {
                    [one, none] if none.is_empty() && rank == Rank::Aside => calls = one,
                    halves => return self.set_aside(client, halves),
                },
                Next::Blame(error) if calls.len() == 1 => {
                    calls[0].answer(Err(error));
                    return self.retain(&mut calls, |_| false);
                }
                Next::Blame(_) => {
                    let second = calls.split_off(calls.len() / 2);
                    return self.set_aside(client, [calls, second]);
                }
            }
            failures += 1;
            client.back_off(RETRY, failures).await;
            self.retain(&mut calls, |call| call.is_wanted(client.elapsed()));
        }
    }

    /// Puts `calls` back at the front of the lane, to be batched anew.
    fn requeue(&self, calls: Vec<Call>) {
        let mut state = self.state.lock();
        state.release_rows(&calls);
        calls.into_iter().rev().for_each(|call| state.waiting.push_front(call));
    }

    fn set_aside(self: &Arc<Self>, client: &Client, halves: [Vec<Call>; 2]) {
        for calls in halves.into_iter().filter(|calls| !calls.is_empty()) {
            let (lane, own) = (self.clone(), client.clone());
            self.spawn(client, async move {
                lane.see_through(&own, calls, None, Rank::Aside).await;
                lane.add_runner(&own);
            });
        }
    }

    /// Makes one attempt, and leaves in `calls` those that it did not answer.
    async fn try_once(
        &self,
        client: &Client,
        calls: &mut Vec<Call>,
        loan: Result<Loan, Failure>,
    ) -> Next {
        let now = client.elapsed();
        self.retain(calls, |call| call.begin_try(now));
        let first_try = calls.iter().all(|call| call.tries == 0);
        let ended = match loan {
            Err(failure) => Ended::Failed(failure),
            Ok(loan) if calls.is_empty() => {
                loan.give_back(client);
                return Next::Retry;
            }
            Ok(loan) => {
                let scope = Scope::Own { patience: client.0.options.patience(), first_try };
                let ids = calls.iter().map(|call| call.id).collect();
                let commands = calls.iter().map(|call| call.command.clone()).collect();
                let (call, size) = (calls[0].command.call_name(), calls.len());
                let span = tracing::debug_span!("fencepost.batch", call, size, first_try);
                client.attempt(loan, Batch { calls: ids, commands, scope }).instrument(span).await
            }
        };
        let (next, failure) = match ended {
            Ended::Committed(mut decision) => {
                client.send_hints(mem::take(&mut decision.hints));
                measure::passed_over(&decision.corrupt);
                for (call, outcome) in calls.iter().zip(&decision.outcomes) {
                    outcome
                        .iter()
                        .for_each(|outcome| measure::committed(&*call.command, &**outcome));
                }
                let mut told = told(decision);
                self.retain(calls, |call| {
                    told.next().flatten().map(|told| call.answer(Ok(told))).is_none()
                });
                (Next::Retry, None)
            }
            Ended::Aborted(Abort::Again) => (Next::Retry, None),
            Ended::Aborted(Abort::Corrupt(corrupt)) => (Next::Blame(corrupt.into()), None),
            Ended::InDoubt(failure, decision) => {
                let mut told = told(decision.unwrap_or_default());
                calls.iter_mut().for_each(|call| call.doubt(client, told.next().flatten()));
                (Next::RetryLater, Some(failure))
            }
            Ended::Failed(failure) => {
                let next = match failure.cause {
                    Cause::Lost | Cause::Transient => Next::RetryLater,
                    Cause::LockTimeout | Cause::Deadlock => Next::Separate,
                    Cause::Duplicate if calls.iter().any(|c| c.races_lost < DUPLICATE_TRIES) => {
                        calls.iter_mut().for_each(|call| call.races_lost += 1);
                        Next::Retry
                    }
                    Cause::Duplicate | Cause::Rejected => {
                        Next::Blame(Error::Database(failure.clone()))
                    }
                };
                (next, Some(failure))
            }
        };
        if let Some(failure) = &failure {
            tracing::debug!(%failure, calls = calls.len(), "a batch failed");
            let cause = format!("{:?}", failure.cause);
            metrics::counter!("fencepost_batch_failures_total", "cause" => cause).increment(1);
        }
        for call in calls {
            call.tries += 1;
            call.end_try(failure.as_ref());
        }
        next
    }

    /// Drops the calls that `keep` turns down, and frees their rows for other batches.
    fn retain(&self, calls: &mut Vec<Call>, mut keep: impl FnMut(&Call) -> bool) {
        let ended: Vec<Call> = calls.extract_if(.., |call| !keep(call)).collect();
        self.state.lock().release_rows(&ended);
    }
}

impl State {
    fn release_rows(&mut self, calls: &[Call]) {
        for key in calls.iter().filter_map(|call| call.key.as_ref()) {
            match self.in_flight.get_mut(key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.in_flight.remove(key)),
            }
        }
    }
}

fn told(decision: Decision) -> impl Iterator<Item = Option<Told>> {
    let at = decision.at;
    decision.outcomes.into_iter().map(move |outcome| Some(Told { outcome: outcome?, at }))
}

/// Deals the calls into two groups, keeping together those that contend for the same row.
fn halve_by_row(calls: Vec<Call>) -> [Vec<Call>; 2] {
    let (mut seen, mut second_rows) = (HashSet::new(), HashSet::new());
    let (mut halves, mut groups) = ([Vec::new(), Vec::new()], 0);
    for call in calls {
        let is_new = call.key.as_ref().is_none_or(|key| seen.insert(key.clone()));
        groups += usize::from(is_new);
        let is_second = if is_new { groups % 2 == 0 } else { second_rows.contains(&call.key) };
        if is_second {
            second_rows.insert(call.key.clone());
        }
        halves[usize::from(is_second)].push(call);
    }
    halves
}
