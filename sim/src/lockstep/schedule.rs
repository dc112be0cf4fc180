//! From a log to the steps that make a real server follow it.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_core::storage::{
    Action, Answer, Edge, Fill, Lock, LockMode, Mode, Patience, Range, Sequence, Statement,
};
use fencepost_core::{Span, Timestamp};
use fencepost_pg::platform::{Cause, Failure};
use fencepost_pg::postgres::Schema;

use super::{Unforceable, stage};
use crate::database::{Entry, Session, Xid};

/// Every session starts so: only the one that is meant to be a deadlock's victim looks for it.
pub(super) const NEVER_THE_VICTIM: &str = "SET deadlock_timeout = '1h'";
const THE_VICTIM: &str = "SET deadlock_timeout = '1ms'";
/// Lets a later victim look for a deadlock now, while there is none.
const LET_IT_LOOK: &str = "SELECT pg_sleep(0.02)";
/// An error is sent before its locks are freed, but the next answer is sent after.
const SETTLE: &str = "/* its locks are free */";
/// Postgres waits for a row's sharers in the order in which they got their transaction ids.
const TAKE_AN_ID: &str = "SELECT pg_current_xact_id() IS NULL AS unnumbered";

pub(super) enum Step<'a> {
    /// SQL of the replayer's own, ahead of the session's next statement.
    Prime(Session, String),
    /// SQL of the replayer's own, which must end before the next step.
    Aside(Session, &'static str),
    /// The same, outside every session.
    Control(String),
    Send(Session, Statement),
    /// The session's statement is now blocked by the other session.
    Wait(Session, Session),
    /// The session's lock time-out fires.
    Cancel(Session),
    Expect(Session, &'a Result<Answer, Failure>),
    Close(Session, State),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    InTransaction,
    Blocked,
}

pub(super) struct Schedule<'a> {
    /// Each with the position in the log that it stands for. In the end every session is closed.
    pub steps: Vec<(usize, Step<'a>)>,
    pub unforceable: Option<Unforceable>,
}

impl<'a> Schedule<'a> {
    /// Choosing a deadlock's victim takes a privilege, which `picks_victims` says is there.
    pub fn new(log: &'a [Entry], schema: &Schema, picks_victims: bool) -> Self {
        let mut planner = Planner {
            log,
            schema,
            picks_victims,
            sharers: sharers(log),
            position: 0,
            steps: Vec::new(),
            sessions: BTreeMap::new(),
            running: None,
            has_ended: false,
        };
        let unforceable = log.iter().enumerate().find_map(|(entry, what)| {
            planner.position = entry;
            let reason = planner.follow(what).err()?;
            let later = log[entry..].iter().filter(|it| matches!(it, Entry::Started { .. }));
            Some(Unforceable { entry, reason, statements: later.count() })
        });
        planner.close_all();
        Self { steps: planner.steps, unforceable }
    }
}

/// The transactions that take share locks, if anything in the log waits.
fn sharers(log: &[Entry]) -> BTreeSet<Xid> {
    let has_waits = log.iter().any(|entry| matches!(entry, Entry::Waits { .. }));
    let sharer = |entry: &Entry| {
        let Entry::Started { xid, statement, .. } = entry else { return None };
        let (Action::Get { lock, .. } | Action::Scan { lock, .. }) = statement.action else {
            return None;
        };
        matches!(lock, Some(Lock { mode: LockMode::Share, .. })).then_some(*xid)
    };
    log.iter().filter(|_| has_waits).filter_map(sharer).collect()
}

#[derive(Default)]
struct Backend {
    in_transaction: bool,
    is_aborted: bool,
    is_victim: bool,
    /// Whether the begin that is under way is to be followed by [`TAKE_AN_ID`].
    takes_id: bool,
    waits_for: Option<Session>,
}

struct Planner<'a, 'b> {
    log: &'a [Entry],
    schema: &'b Schema,
    picks_victims: bool,
    sharers: BTreeSet<Xid>,
    position: usize,
    steps: Vec<(usize, Step<'a>)>,
    sessions: BTreeMap<Session, Backend>,
    /// The session whose statement is under way and not blocked. Nothing else may happen meanwhile.
    running: Option<Session>,
    /// Whether the entry before ended a transaction.
    has_ended: bool,
}

type Followed = Result<(), &'static str>;

impl<'a> Planner<'a, '_> {
    fn follow(&mut self, entry: &'a Entry) -> Followed {
        match entry {
            Entry::Started { session, xid, statement, clock } => {
                self.demand_running(None)?;
                self.start(*session, *xid, statement, *clock)?;
            }
            Entry::Waits { session, on } => {
                self.demand_running(Some(*session))?;
                self.wait(*session, *on)?;
            }
            Entry::Finished { session, result, .. } => self.finish(*session, result)?,
            Entry::Closed { session } => {
                self.demand_running(None)?;
                self.close(*session);
                self.release(*session);
            }
            Entry::Crashed { sequences } => {
                self.demand_running(None)?;
                self.crash(sequences);
            }
            Entry::Committed { .. } | Entry::Aborted { .. } => {}
        }
        self.has_ended = matches!(entry, Entry::Committed { .. } | Entry::Aborted { .. });
        Ok(())
    }

    fn demand_running(&self, session: Option<Session>) -> Followed {
        if self.running == session { Ok(()) } else { Err("two sessions run inside one statement") }
    }

    fn push(&mut self, step: Step<'a>) {
        self.steps.push((self.position, step));
    }

    fn backend(&mut self, session: Session) -> &mut Backend {
        self.sessions.entry(session).or_default()
    }

    fn waiter_for(&self, holder: Session) -> Option<Session> {
        let mut sessions = self.sessions.iter();
        sessions.find(|(_, backend)| backend.waits_for == Some(holder)).map(|(waiter, _)| *waiter)
    }

    /// How the session's statement fails, if it ends within the next `entries` of the log.
    fn failure_within(&self, session: Session, entries: usize) -> Option<Cause> {
        let ending = self.log[self.position + 1..].iter().take(entries).find_map(|it| match it {
            Entry::Finished { session: own, result, .. } if *own == session => Some(result),
            _ => None,
        });
        Some(ending?.as_ref().err()?.cause)
    }

    fn start(&mut self, session: Session, xid: Xid, sent: &Statement, now: Timestamp) -> Followed {
        let is_victim = self.failure_within(session, usize::MAX) == Some(Cause::Deadlock);
        if is_victim && !self.picks_victims {
            return Err(
                "a deadlock's victim is chosen, and this role may not set deadlock_timeout",
            );
        }
        if is_victim {
            self.push(Step::Prime(session, THE_VICTIM.into()));
        }
        if reads_clock(&sent.action) && !self.backend(session).is_aborted {
            self.push(Step::Prime(session, stage::set_clock(now)));
        }
        let takes_id = matches!(sent.action, Action::Begin(_)) && self.sharers.contains(&xid);
        let backend = self.backend(session);
        (backend.is_victim, backend.takes_id) = (is_victim, takes_id);
        match sent.action {
            Action::Begin(_) => backend.in_transaction = true,
            Action::Commit | Action::Rollback => *backend = Backend::default(),
            _ => {}
        }
        self.push(Step::Send(session, without_timers(sent)));
        self.running = Some(session);
        Ok(())
    }

    fn wait(&mut self, session: Session, on: Session) -> Followed {
        // The entry between a wait and its failure is the abort.
        let failure = self.failure_within(session, 2);
        if failure == Some(Cause::Deadlock) {
            return Ok(());
        }
        if failure.is_none() && self.waiter_for(on).is_some() {
            return Err("a transaction gets a second waiter, and Postgres wakes them in any order");
        }
        self.push(Step::Wait(session, on));
        self.backend(session).waits_for = Some(on);
        if self.backend(session).is_victim {
            self.push(Step::Control(LET_IT_LOOK.into()));
        }
        self.running = None;
        Ok(())
    }

    fn finish(&mut self, session: Session, result: &'a Result<Answer, Failure>) -> Followed {
        if result.as_ref().is_err_and(|failure| failure.cause == Cause::LockTimeout) {
            self.demand_running(None)?;
            self.push(Step::Cancel(session));
        } else {
            self.demand_running(Some(session))?;
        }
        self.push(Step::Expect(session, result));
        let backend = self.backend(session);
        backend.waits_for = None;
        backend.is_aborted = result.is_err() && backend.in_transaction;
        let aside = match result {
            Ok(_) => backend.takes_id.then_some(TAKE_AN_ID),
            // In a transaction, the abort has undone the setting.
            Err(_) if backend.is_victim && !backend.in_transaction => Some(NEVER_THE_VICTIM),
            Err(_) => Some(SETTLE),
        };
        self.steps.extend(aside.map(|sql| (self.position, Step::Aside(session, sql))));
        self.running = None;
        if self.has_ended {
            self.release(session);
        }
        Ok(())
    }

    fn release(&mut self, holder: Session) {
        self.running = self.waiter_for(holder);
        if let Some(waiter) = self.running {
            self.backend(waiter).waits_for = None;
        }
    }

    fn close(&mut self, session: Session) {
        let Some(backend) = self.sessions.remove(&session) else { return };
        let state = if backend.waits_for.is_some() || self.running == Some(session) {
            State::Blocked
        } else if backend.in_transaction {
            State::InTransaction
        } else {
            State::Idle
        };
        self.push(Step::Close(session, state));
    }

    /// Waiters go before those they wait for, so that none gets to run.
    fn close_all(&mut self) {
        while let Some(&first) = self.sessions.keys().next() {
            let chain = std::iter::successors(Some(first), |&holder| self.waiter_for(holder));
            self.close(chain.take(self.sessions.len()).last().unwrap_or(first));
        }
    }

    fn crash(&mut self, sequences: &[(&'static Sequence, i64)]) {
        self.close_all();
        for &(sequence, last) in sequences {
            self.push(Step::Control(stage::set_sequence(self.schema, sequence, last)));
        }
    }
}

fn reads_clock(action: &Action) -> bool {
    let is_timed = |range: &Range| range.from == Edge::Clock || range.to == Edge::Clock;
    match action {
        Action::Clock => true,
        Action::Scan { ranges, .. } => ranges.iter().any(is_timed),
        Action::Count { range, .. } => is_timed(range),
        Action::Insert { fills, .. } => fills.iter().any(|(_, fill)| *fill == Fill::Clock),
        Action::Delete { table, .. } => table.keep_until.is_some(),
        _ => false,
    }
}

/// The schedule fires the time-outs, so the server's own are switched off.
fn without_timers(statement: &Statement) -> Statement {
    const OFF: Patience = Patience { lock: Span::ZERO, idle: Span::ZERO };
    let action = match &statement.action {
        Action::Begin(Mode::Write(_)) => Action::Begin(Mode::Write(OFF)),
        Action::Begin(Mode::Snapshot(_)) => Action::Begin(Mode::Snapshot(OFF)),
        Action::Begin(Mode::Handler(_)) => Action::Begin(Mode::Caller),
        other => other.clone(),
    };
    Statement { action, ..*statement }
}
