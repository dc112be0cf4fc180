//! Takes real connections through a schedule.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fencepost_core::storage::{Answer, Statement};
use fencepost_pg::platform::{Cause, Connection, Failure};
use fencepost_pg::postgres::{self, Postgres, Schema};
use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::report::describe;
use super::schedule::{NEVER_THE_VICTIM, Schedule, State, Step};
use super::stage::{self, Props};
use super::{Divergence, Error, Replay, Tally};
use crate::database::{Entry, Session, committed_rows};
use crate::server::Scratch;

/// A statement that should not wait is looked at each time that it has taken this much longer.
const GLANCE: Duration = Duration::from_millis(500);
/// How long the server may take to do what it surely will.
const PATIENCE: Duration = Duration::from_secs(60);
const REPLAYS_PER_VACUUM: u64 = 25;

/// Replays logs one after another, in a scratch schema of its own that goes when it is dropped.
pub struct Replayer {
    platform: Postgres,
    schema: Schema,
    control: Client,
    blockers: tokio_postgres::Statement,
    picks_victims: bool,
    installed: Props,
    replays: u64,
    /// Idle connections, with their prepared statements.
    pool: Vec<Backend>,
    sessions: BTreeMap<Session, Backend>,
    _scratch: Scratch,
}

/// A real connection. While a statement is under way, a task has it.
struct Backend {
    process: i32,
    idle: Option<postgres::Session>,
    busy: Option<(Statement, JoinHandle<Returned>)>,
}

type Returned = (postgres::Session, Result<Answer, Failure>);

impl Backend {
    fn client(&self) -> &Client {
        self.idle.as_ref().expect("the schedule sends to idle sessions").client()
    }

    fn task(&mut self) -> &mut JoinHandle<Returned> {
        &mut self.busy.as_mut().expect("the schedule has sent a statement").1
    }

    fn has_finished(&self) -> bool {
        self.busy.as_ref().is_some_and(|(_, task)| task.is_finished())
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.busy.iter().for_each(|(_, task)| task.abort());
    }
}

impl Replayer {
    /// Connects to the server at `url`, which must not be a pooler.
    pub async fn open(url: &str) -> Result<Self, Error> {
        let scratch = Scratch::create(url).await?;
        let schema = Schema::of(scratch.schema(), &[])?;
        let platform = Postgres::new(scratch.url(), schema.clone())?;
        // Its settings would stay in the pooled sessions, for whoever got them next.
        if !platform.session().await?.is_direct() {
            return Err(Error::Pooled);
        }
        let control = postgres::connect(scratch.url()).await?;
        control.batch_execute("SET synchronous_commit = off; SET lock_timeout = '60s'").await?;
        control.batch_execute(&Props::default().create(&schema)?).await?;
        Ok(Self {
            platform,
            blockers: control.prepare("SELECT pg_blocking_pids($1)").await?,
            picks_victims: control.batch_execute(NEVER_THE_VICTIM).await.is_ok(),
            schema,
            control,
            installed: Props::default(),
            replays: 0,
            pool: Vec::new(),
            sessions: BTreeMap::new(),
            _scratch: scratch,
        })
    }

    /// Replays a whole run on empty tables, or as much of it as can be forced.
    pub async fn replay(&mut self, log: &[Entry]) -> Result<Replay, Error> {
        let props = Props::of(log);
        self.reset(&props).await?;
        let Schedule { steps, unforceable } = Schedule::new(log, &self.schema, self.picks_victims);
        let mut replay = Replay { tally: Tally::default(), unforceable, log: log.to_vec() };
        for (entry, step) in steps {
            self.take(entry, step, &mut replay).await?;
        }
        let followed = replay.unforceable.as_ref().map_or(log, |stop| &log[..stop.entry]);
        for entry in followed {
            replay.tally.aborted += u64::from(matches!(entry, Entry::Aborted { .. }));
            replay.tally.crashes += u64::from(matches!(entry, Entry::Crashed { .. }));
        }
        if replay.unforceable.is_none() {
            self.compare_rows(&props, log).await?;
        }
        Ok(replay)
    }

    async fn reset(&mut self, props: &Props) -> Result<(), Error> {
        // Sessions are left open only by a replay that failed.
        while let Some(&session) = self.sessions.keys().next() {
            self.close(session, State::Blocked).await?;
        }
        if let Some(new) = self.installed.absorb(props) {
            let script = new.create(&self.schema)? + &new.unlog(&self.schema);
            self.control.batch_execute(&script).await?;
        }
        self.control.batch_execute(&props.empty(&self.schema)).await?;
        self.replays += 1;
        if self.replays.is_multiple_of(REPLAYS_PER_VACUUM) {
            for table in &props.tables {
                let vacuum = format!("VACUUM (TRUNCATE off) {}", self.schema.qualify(table.name));
                self.control.batch_execute(&vacuum).await?;
            }
        }
        Ok(())
    }

    async fn take(&mut self, at: usize, step: Step<'_>, replay: &mut Replay) -> Result<(), Error> {
        match step {
            // The request goes out when it is first polled. If it fails, so does what follows.
            Step::Prime(session, sql) => {
                let priming = self.backend(session).await?.client().batch_execute(&sql);
                tokio::task::unconstrained(priming).now_or_never().transpose()?;
            }
            Step::Aside(session, sql) => {
                self.backend(session).await?.client().batch_execute(sql).await?;
            }
            Step::Control(sql) => self.control.batch_execute(&sql).await?,
            Step::Send(session, statement) => {
                if let Some((&waiter, _)) = self.sessions.iter().find(|it| it.1.has_finished()) {
                    return Err(self.ended_early(at, waiter, "still waits".into()).await);
                }
                self.send(session, statement).await?;
                replay.tally.statements += 1;
            }
            Step::Wait(session, on) => {
                self.confirm_wait(at, session, on).await?;
                replay.tally.waits += 1;
            }
            Step::Cancel(session) => {
                let cancel =
                    format!("SELECT pg_cancel_backend({})", self.sessions[&session].process);
                self.control.batch_execute(&cancel).await?;
            }
            Step::Expect(session, expected) => {
                let real = self.expect(at, session, expected).await?;
                real.as_ref().inspect_err(|it| replay.tally.count_failure(it.cause)).ok();
                if let Some(Entry::Finished { result, .. }) = replay.log.get_mut(at) {
                    *result = real;
                }
            }
            Step::Close(session, state) => {
                self.close(session, state).await?;
                replay.tally.dropped += u64::from(state != State::Idle);
            }
        }
        Ok(())
    }

    async fn backend(&mut self, session: Session) -> Result<&mut Backend, Error> {
        if !self.sessions.contains_key(&session) {
            let backend = match self.pool.pop() {
                Some(backend) => backend,
                None => self.connect().await?,
            };
            self.sessions.insert(session, backend);
        }
        Ok(self.sessions.get_mut(&session).expect("it was just put there"))
    }

    async fn connect(&self) -> Result<Backend, Error> {
        let connection = self.platform.session().await?;
        let client = connection.client();
        let process = client.query_typed_one("SELECT pg_backend_pid()", &[]).await?.get(0);
        let victim = if self.picks_victims { NEVER_THE_VICTIM } else { "" };
        let timers = "SET statement_timeout = 0; SET lock_timeout = 0; \
                      SET idle_in_transaction_session_timeout = 0";
        client.batch_execute(&format!("{timers}; SET synchronous_commit = off; {victim}")).await?;
        Ok(Backend { process, idle: Some(connection), busy: None })
    }

    async fn send(&mut self, session: Session, statement: Statement) -> Result<(), Error> {
        let backend = self.backend(session).await?;
        let mut connection = backend.idle.take().expect("the schedule sends to idle sessions");
        let flight = vec![statement.clone()];
        let task = tokio::spawn(async move {
            let result = connection.send(flight).await.map(|mut answers| answers.remove(0));
            (connection, result)
        });
        backend.busy = Some((statement, task));
        Ok(())
    }

    /// The session of this run that blocks another, if one does.
    async fn blocker_of(&self, session: Session) -> Result<Option<Session>, Error> {
        let process = self.sessions[&session].process;
        let blockers: Vec<i32> = self.control.query_one(&self.blockers, &[&process]).await?.get(0);
        let mut sessions = self.sessions.iter();
        Ok(sessions.find(|(_, it)| blockers.contains(&it.process)).map(|(blocker, _)| *blocker))
    }

    async fn confirm_wait(
        &mut self,
        at: usize,
        session: Session,
        on: Session,
    ) -> Result<(), Error> {
        let simulated = || format!("waits for session {}", on.0);
        let mut poll = Poll::new();
        loop {
            match self.blocker_of(session).await? {
                Some(blocker) if blocker == on => return Ok(()),
                // The second to want a row waits behind the first.
                Some(first) if self.blocker_of(first).await?.is_some() => return Ok(()),
                Some(other) => {
                    let real = format!("waits for session {}", other.0);
                    return Err(self.diverged(at, session, simulated(), real));
                }
                None if self.sessions[&session].has_finished() => {
                    return Err(self.ended_early(at, session, simulated()).await);
                }
                None => poll.again().await?,
            }
        }
    }

    async fn expect(
        &mut self,
        at: usize,
        session: Session,
        expected: &Result<Answer, Failure>,
    ) -> Result<Result<Answer, Failure>, Error> {
        let (mut poll, mut was_blocked) = (Poll::new(), false);
        let (connection, real) = loop {
            if let Ok(returned) = timeout(GLANCE, self.backend(session).await?.task()).await {
                break returned.expect("sending does not panic");
            }
            // Seen once, it may be a victim that has yet to find its deadlock.
            match self.blocker_of(session).await? {
                Some(blocker) if was_blocked => {
                    let real = format!("waits for session {}", blocker.0);
                    return Err(self.diverged(at, session, describe(expected), real));
                }
                blocker => was_blocked = blocker.is_some(),
            }
            poll.again().await?;
        };
        if let Err(failure) = &real
            && connection.client().is_closed()
        {
            return Err(failure.clone().into());
        }
        if real.as_ref().map_err(|it| it.cause) != expected.as_ref().map_err(|it| it.cause) {
            return Err(self.diverged(at, session, describe(expected), describe(&real)));
        }
        let backend = self.backend(session).await?;
        (backend.idle, backend.busy) = (Some(connection), None);
        Ok(real)
    }

    async fn ended_early(&mut self, at: usize, session: Session, simulated: String) -> Error {
        let task = self.sessions.get_mut(&session).expect("the session is open").task();
        let (_, real) = task.await.expect("sending does not panic");
        self.diverged(at, session, simulated, describe(&real))
    }

    fn diverged(&self, entry: usize, session: Session, simulated: String, real: String) -> Error {
        let (sent, _) = self.sessions[&session].busy.as_ref().expect("a statement is under way");
        let statement = format!("{} on session {}", sent.site, session.0);
        let sql = self.schema.render_with_values(&sent.action);
        Box::new(Divergence { entry, statement, sql, simulated, real }).into()
    }

    /// Cuts a connection as a dying replica would, unless it is idle and so can be used again.
    async fn close(&mut self, session: Session, state: State) -> Result<(), Error> {
        let Some(backend) = self.sessions.remove(&session) else { return Ok(()) };
        if state == State::Idle {
            self.pool.push(backend);
            return Ok(());
        }
        let process = backend.process;
        let alive = format!("FROM pg_stat_get_activity({process})");
        // A server process that waits for a lock does not notice that its client has gone.
        if state == State::Blocked {
            let ours = format!("application_name = {}", postgres::literal(self.schema.name()));
            let terminate = format!("SELECT pg_terminate_backend(pid) {alive} WHERE {ours}");
            self.control.batch_execute(&terminate).await?;
        }
        drop(backend);
        let (alive, mut poll) = (format!("SELECT {alive}"), Poll::new());
        while !self.control.query_typed(&alive, &[]).await?.is_empty() {
            poll.again().await?;
        }
        Ok(())
    }

    async fn compare_rows(&mut self, props: &Props, log: &[Entry]) -> Result<(), Error> {
        let reader = Session(0);
        for &table in &props.tables {
            let expected = Ok(Answer { rows: committed_rows(log, table), ..Answer::default() });
            self.send(reader, Statement { site: "final rows", action: stage::everything(table) })
                .await?;
            self.expect(log.len(), reader, &expected).await?.ok();
        }
        self.close(reader, State::Idle).await
    }
}

/// Paces a question that is put to the server again and again: at first at once, then gently.
struct Poll {
    start: Instant,
    count: u32,
}

impl Poll {
    fn new() -> Self {
        Self { start: Instant::now(), count: 0 }
    }

    async fn again(&mut self) -> Result<(), Failure> {
        self.count += 1;
        if self.count > 8 {
            sleep(Duration::from_millis(1)).await;
        }
        if self.start.elapsed() > PATIENCE {
            return Err(Failure::new(Cause::Lost, format!("Postgres stalled for {PATIENCE:?}")));
        }
        Ok(())
    }
}
