//! One connection to Postgres, which sends flights.

use std::collections::HashMap;
use std::time::Duration;

use fencepost_core::storage::{Action, Answer, Flight, Mode, Statement};
use futures_util::future::BoxFuture;
use tokio_postgres::Client;

use super::address::{Address, Link};
use super::begin::Starter;
use super::cancel::{Canceller, Driver};
use super::codec::Parameter;
use super::durability::{CancelledWaitDetector, CircuitBreaker, PREPARE_COMMIT, TableAccess};
use super::flight::{Request, Sql, encode, pipeline};
use super::shape::Shape;
use super::{Migration, Schema, SchemaError, failure, pooler};
use crate::platform::{Activity, Cause, Connection, Failure};

/// The most statements that a session keeps prepared.
const MAX_PREPARED: usize = 256;
/// A rollback that takes longer is probably queued behind a statement that the caller abandoned.
/// That statement holds the transaction's locks, so it is cancelled.
const ROLLBACK_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// A [`Connection`] to real Postgres.
pub struct Session {
    client: Client,
    driver: Driver,
    activity: Activity,
    schema: Schema,
    prepared: HashMap<Shape, tokio_postgres::Statement>,
    /// False behind a pooler that would mix up prepared statements.
    may_prepare: bool,
    starter: Starter,
    state: State,
    /// What the latest transaction has done so far.
    table_access: TableAccess,
    cancelled_waits: CancelledWaitDetector,
    circuit_breaker: CircuitBreaker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Open(Mode),
    Aborted,
    /// It broke, or a flight is out and may never be answered.
    Lost,
}

impl State {
    fn after(self, action: &Action) -> Self {
        match action {
            Action::Begin(mode) => Self::Open(*mode),
            Action::Commit | Action::Rollback => Self::Idle,
            _ => self,
        }
    }
}

impl Session {
    pub(super) async fn open(
        address: &Address,
        schema: Schema,
        circuit_breaker: CircuitBreaker,
    ) -> Result<Self, Failure> {
        let cancelled_waits = CancelledWaitDetector::default();
        let detector = cancelled_waits.clone();
        let Link { client, driver, activity, route } =
            address.connect(move |message| detector.inspect_message(&message)).await?;
        let driver = Driver::new(driver, Canceller::new(&client, route).await);
        let settings = "SELECT current_setting('synchronous_commit')";
        let row = client.query_typed_one(settings, &[]).await.map_err(|e| failure::lost(&e))?;
        let is_direct = pooler::is_direct(&client).await?;
        Ok(Self {
            may_prepare: is_direct || pooler::tracks_statements(&client).await?,
            starter: Starter::new(is_direct, row.get(0)),
            client,
            driver,
            activity,
            schema,
            prepared: HashMap::new(),
            state: State::Idle,
            table_access: TableAccess::None,
            cancelled_waits,
            circuit_breaker,
        })
    }

    /// The driver's client, for SQL of your own on this connection. The settings of the library's
    /// last transaction may hold until one of the [caller's](Mode::Caller) begins.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the server's session is this connection's alone, with no pooler in between.
    pub fn is_direct(&self) -> bool {
        self.starter.is_direct
    }

    /// [Migrates](Schema::migrate) the schema, and fails if the standby has not acknowledged that.
    pub(super) async fn migrate(mut self) -> Result<Migration, SchemaError> {
        let migration = self.schema.migrate(&mut self.client).await?;
        self.cancelled_waits.check_commits()?;
        Ok(migration)
    }

    async fn fly(&mut self, flight: &[Statement]) -> Result<Vec<Answer>, Failure> {
        let before = std::mem::replace(&mut self.state, State::Lost);
        let wanted = flight.iter().fold(before, |state, statement| state.after(&statement.action));
        let result = match (before, flight) {
            (State::Open(mode), [Statement { action: Action::Rollback, .. }])
                if mode.is_callers() =>
            {
                self.roll_back_caller().await
            }
            _ => self.execute_flight(flight, before, wanted).await,
        };
        self.state = match &result {
            Ok(_) => wanted,
            Err(Failure { cause: Cause::Lost, .. }) => State::Lost,
            Err(_) if wanted == State::Idle => State::Idle,
            Err(_) => State::Aborted,
        };
        result
    }

    async fn execute_flight(
        &mut self,
        flight: &[Statement],
        before: State,
        expected: State,
    ) -> Result<Vec<Answer>, Failure> {
        if self.circuit_breaker.is_open() && before == State::Idle && may_begin_writing(flight) {
            self.wait_for_standby().await?;
            self.circuit_breaker.close();
        }
        let requests = match self.requests(flight, before).await {
            Ok(requests) => requests,
            Err(failure) => return Err(self.give_up(failure, before, expected).await),
        };
        let answers = self.exchange(&requests, before).await?;
        self.cancelled_waits.check_commits()?;
        for (statement, answer) in flight.iter().zip(&answers) {
            self.table_access = self.table_access.include(&statement.action, Some(answer));
        }
        // An implied commit cannot be guarded, so the rare one that wrote nothing is confirmed after.
        if let [Request { action: Action::Begin(Mode::Write(_)), sql: Sql::Implied, .. }, ..] =
            requests[..]
            && self.table_access.needs_wal_record()
        {
            self.wait_for_standby().await?;
        }
        Ok(answers)
    }

    /// Waits until the synchronous standbys, if there are any, have every commit that is visible.
    async fn wait_for_standby(&self) -> Result<(), Failure> {
        let transaction = format!("BEGIN; {}; COMMIT", *PREPARE_COMMIT);
        self.client.batch_execute(&transaction).await.map_err(|error| failure::lost(&error))?;
        self.cancelled_waits.check_commits()
    }

    async fn roll_back_caller(&self) -> Result<Vec<Answer>, Failure> {
        let rollback = self.client.batch_execute("ROLLBACK");
        let result = self.driver.canceller.cancel_until(ROLLBACK_GRACE_PERIOD, rollback).await;
        result.map(|()| vec![Answer::default()]).map_err(|error| failure::lost(&error))
    }

    /// Whether a plain `COMMIT` might not be durable, or might not report an aborted transaction.
    fn needs_guarded_commit(&self, mode: Mode, table_access: TableAccess) -> bool {
        match mode {
            // The caller's own SQL may have failed unseen, changed a setting, or been a repeat.
            Mode::Caller | Mode::Handler(_) => true,
            Mode::Write(_) if table_access == TableAccess::Write => {
                !self.starter.sets_synchronous_commit
            }
            Mode::Write(_) => table_access.needs_wal_record(),
            Mode::Snapshot(_) => false,
        }
    }

    /// Encodes and prepares the whole flight, before any of it is sent.
    async fn requests<'a>(
        &mut self,
        flight: &'a [Statement],
        mut state: State,
    ) -> Result<Vec<Request<'a>>, Failure> {
        let (mut requests, mut starter) = (Vec::with_capacity(flight.len()), self.starter);
        let mut table_access = self.table_access;
        let is_implied = match flight {
            [Statement { action: Action::Begin(mode), .. }, only, last] => {
                let is_whole = Shape::of(&only.action).is_some() && last.action == Action::Commit;
                is_whole && state == State::Idle && starter.has_kept(*mode)
            }
            _ => false,
        };
        for statement in flight {
            let (action, parameters) = (&statement.action, encode(statement)?);
            let sql = match (Shape::of(action), state) {
                (None, _) if is_implied => Sql::Implied,
                (None, State::Open(mode))
                    if *action == Action::Commit
                        && self.needs_guarded_commit(mode, table_access) =>
                {
                    Sql::GuardedCommit
                }
                (None, _) => Sql::Simple(match action {
                    Action::Begin(mode) => starter.begin(*mode),
                    end => self.schema.render(end),
                }),
                (Some(_), State::Aborted) => return Err(aborted()),
                // A plan is cached only if it is made under the library's planner settings.
                (Some(shape), State::Open(Mode::Write(_) | Mode::Snapshot(_)))
                    if self.may_prepare =>
                {
                    Sql::Prepared(self.prepare(shape, &parameters).await?)
                }
                (Some(shape), _) => Sql::Unnamed(self.schema.statement(&shape)),
            };
            if state == State::Aborted && *action == Action::Commit {
                return Err(aborted());
            }
            state = state.after(action);
            table_access = table_access.include(action, None);
            requests.push(Request { action, sql, parameters });
        }
        self.starter = starter;
        Ok(requests)
    }

    async fn prepare(
        &mut self,
        shape: Shape,
        parameters: &[Parameter],
    ) -> Result<tokio_postgres::Statement, Failure> {
        if let Some(statement) = self.prepared.get(&shape) {
            return Ok(statement.clone());
        }
        let types: Vec<_> = parameters.iter().map(|parameter| parameter.kind.clone()).collect();
        let statement = self.client.prepare_typed(&self.schema.statement(&shape), &types).await;
        let statement = statement.map_err(|error| failure::of_statement(&error))?;
        if self.prepared.len() == MAX_PREPARED {
            self.prepared.clear();
        }
        self.prepared.insert(shape, statement.clone());
        Ok(statement)
    }

    async fn exchange(
        &self,
        requests: &[Request<'_>],
        before: State,
    ) -> Result<Vec<Answer>, Failure> {
        let (mut answers, mut state, mut rest) = (Vec::new(), before, requests);
        while !rest.is_empty() {
            let (leg, later) = rest.split_at(leg_length(rest));
            state = leg.iter().fold(state, |state, request| state.after(request.action));
            match pipeline(&self.client, leg).await {
                Ok(more) => answers.extend(more),
                // After a commit, a failure no longer proves that nothing was committed.
                Err(failure) if requests[..answers.len()].iter().any(commits) => {
                    return Err(Failure { cause: Cause::Lost, ..failure });
                }
                Err(failure) => {
                    let wanted = later.iter().fold(state, |state, next| state.after(next.action));
                    return Err(self.give_up(failure, state, wanted).await);
                }
            }
            rest = later;
        }
        Ok(answers)
    }

    /// Rolls back in place of a commit or rollback that will now not be sent.
    async fn give_up(&self, failure: Failure, reached: State, wanted: State) -> Failure {
        let is_open = failure.cause != Cause::Lost && reached != State::Idle;
        if is_open && wanted == State::Idle && self.client.batch_execute("ROLLBACK").await.is_err()
        {
            return Failure { cause: Cause::Lost, ..failure };
        }
        failure
    }
}

/// How many of the requests are safe to send before any answer has come.
///
/// If a begin fails, each write behind it commits on its own. That is harmless only if there is
/// just one, which was about to be committed anyway. Otherwise the writes wait for the begin.
fn leg_length(requests: &[Request<'_>]) -> usize {
    let end = requests.iter().position(commits).map_or(requests.len(), |commit| commit + 1);
    let leg = &requests[..end];
    let begin = leg.iter().position(|request| matches!(request.action, Action::Begin(_)));
    let mut writes = (begin.unwrap_or(end)..end).filter(|&position| leg[position].action.writes());
    match (writes.next(), writes.next()) {
        (None, _) => end,
        (Some(_), None) if commits(&leg[end - 1]) => end,
        (Some(first), _) => first,
    }
}

/// Whether the flight begins a transaction of the library's, other than one that is over without
/// having touched a table, such as a health check.
fn may_begin_writing(flight: &[Statement]) -> bool {
    let has_action = |predicate: fn(&Action) -> bool| flight.iter().any(|s| predicate(&s.action));
    has_action(|action| matches!(action, Action::Begin(Mode::Write(_))))
        && (has_action(|action| action.table().is_some())
            || !has_action(|action| *action == Action::Commit))
}

fn commits(request: &Request<'_>) -> bool {
    *request.action == Action::Commit
}

fn aborted() -> Failure {
    Failure::new(Cause::Rejected, "an earlier failure aborted the transaction")
}

impl Connection for Session {
    fn send(&mut self, flight: Flight) -> BoxFuture<'_, Result<Vec<Answer>, Failure>> {
        Box::pin(async move { self.fly(&flight).await })
    }

    fn is_closed(&self) -> bool {
        self.state == State::Lost || self.client.is_closed()
    }

    fn activity(&self) -> Option<Activity> {
        Some(self.activity.clone())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.state == State::Lost {
            self.circuit_breaker.open();
        }
    }
}
