//! One run of a case, a statement at a time.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use fencepost_core::storage::{Action, Answer, Mode, Patience, Statement};
use fencepost_core::transaction::{Decision, Scope};
use fencepost_core::{Abort, AnyCommand, Span, Timestamp, Transaction};
use fencepost_pg::platform::{Batch, CallId};

use super::case::{Case, Job};
use super::footprint::{Footprint, Holdings, Setting};
use crate::Trace;
use crate::database::{Database, Progress, Session};
use crate::plants::{Bed, Planted};
use crate::trace::{Attempt, CallRecord, Instant};

const PATIENCE: Patience = Patience { lock: Span::millis(100), idle: Span::seconds(10) };
/// How often a job runs again before it is given up, which bounds every order's length.
const MAX_TRIES: u32 = 4;
/// A case has three callers, or two and one that repeats a call in doubt.
pub const MAX_CALLERS: usize = 3;

/// A caller runs its next statement, or meets a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub caller: usize,
    pub fault: Option<Fault>,
}

impl Move {
    /// Whether the later moves of a caller cannot come without this one.
    pub fn leads_to(self, caller: usize) -> bool {
        self.caller == caller || self.fault == Some(Fault::Doubt) && caller == MAX_CALLERS - 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its transaction is lost, and it tries again.
    Crash,
    /// It gives up on a commit that is still on its way, and repeats the call beside it.
    Doubt,
}

/// A call, as its position in the trace, with its command.
type Call = (usize, Arc<dyn AnyCommand>);

/// A job in progress.
#[derive(Clone)]
struct Task {
    job: Job,
    batches: VecDeque<Vec<Call>>,
    tries: u32,
}

struct Caller {
    session: Session,
    tasks: VecDeque<Task>,
    /// The transaction of the batch in progress, and its attempt.
    machine: Option<(Box<dyn Transaction>, usize)>,
    /// How that transaction ended, once only its last flight is left.
    result: Option<Result<Decision, Abort>>,
    flight: VecDeque<Statement>,
    answers: Vec<Answer>,
    /// Set while the first statement of the flight is under way: whether it is free to go on.
    may_go_on: Option<bool>,
    holdings: Holdings,
    /// Whether a repeat has taken over, so that nothing is left to do after this flight.
    is_abandoned: bool,
}

pub struct Stage<'a> {
    plant: Option<&'a Planted>,
    database: Database,
    clock: Timestamp,
    trace: Trace,
    callers: Vec<Caller>,
    faults_left: u32,
    has_had_fault: bool,
    /// Whether some caller has a transaction of its own.
    has_enclosed: bool,
    order: Vec<(usize, &'static str)>,
}

impl<'a> Stage<'a> {
    pub fn new(case: &Case, plant: Option<&'a Planted>) -> Self {
        let mut stage = Self {
            plant: None,
            database: Database::new(false),
            clock: case.start,
            trace: Trace::default(),
            callers: Vec::new(),
            faults_left: case.has_fault.into(),
            has_had_fault: false,
            has_enclosed: case.callers.iter().flatten().any(|job| job.is_enclosed),
            order: Vec::new(),
        };
        for job in &case.prefix {
            // What it asked to run again is the next job of the prefix.
            let task = Task { tries: MAX_TRIES, ..stage.task(job, 0) };
            stage.enter([task].into());
            while !stage.callers[0].flight.is_empty() {
                stage.play(Move { caller: 0, fault: None });
            }
            stage.callers.clear();
        }
        (stage.plant, stage.order) = (plant, Vec::new());
        for (caller, jobs) in case.callers.iter().enumerate() {
            let tasks = jobs.iter().map(|job| stage.task(job, caller)).collect();
            stage.enter(tasks);
        }
        stage
    }

    pub fn moves(&self) -> Vec<(Move, Footprint)> {
        let mut moves = Vec::new();
        for (place, caller) in self.callers.iter().enumerate() {
            let Some(next) = caller.flight.front() else { continue };
            let mut offer =
                |fault, footprint| moves.push((Move { caller: place, fault }, footprint));
            if self.faults_left > 0 && caller.holdings.has_just_taken {
                offer(Some(Fault::Crash), caller.holdings.end());
            }
            if self.faults_left > 0
                && next.action == Action::Commit
                && !caller.tasks[0].job.is_enclosed
            {
                // It only adds a caller, whose own moves may come at any later time.
                offer(Some(Fault::Doubt), Footprint::default());
            }
            if caller.may_go_on != Some(false) {
                offer(None, self.footprint(caller, &next.action));
            }
        }
        moves
    }

    pub fn play(&mut self, Move { caller, fault }: Move) {
        self.has_had_fault |= fault.is_some();
        self.faults_left -= u32::from(fault.is_some());
        match fault {
            None => self.run_statement(caller),
            Some(Fault::Crash) => {
                self.order.push((caller, "crashes"));
                self.start_over(caller);
            }
            Some(Fault::Doubt) => {
                self.order.push((caller, "loses the connection, and repeats as a new caller"));
                self.repeat_beside(caller);
            }
        }
        for session in self.database.take_woken() {
            let woken = self.callers.iter_mut().find(|caller| caller.session == session);
            woken.into_iter().for_each(|caller| caller.may_go_on = caller.may_go_on.map(|_| true));
        }
    }

    pub fn has_had_fault(&self) -> bool {
        self.has_had_fault
    }

    /// The trace, and what each caller did in which order.
    pub fn finish(self) -> (Trace, Vec<(usize, &'static str)>) {
        (Trace { log: self.database.into_log(), ..self.trace }, self.order)
    }

    fn footprint(&self, caller: &Caller, action: &Action) -> Footprint {
        let transaction = self.database.transaction(caller.session);
        let is_snapshot = matches!(transaction, Some((_, Mode::Snapshot(_))));
        let (database, may_deadlock) = (&self.database, self.has_enclosed);
        caller.holdings.footprint(action, Setting { database, is_snapshot, may_deadlock })
    }

    fn task(&mut self, job: &Job, caller: usize) -> Task {
        let invoked = Instant { position: self.database.log().len(), ..Instant::default() };
        let mut call = |command: &Arc<dyn AnyCommand>| {
            let (replica, command) = (caller as u8, command.clone());
            let record = CallRecord {
                replica,
                step: None,
                command: command.clone(),
                invoked,
                doubts: Vec::new(),
                returned: None,
            };
            self.trace.calls.push(record);
            (self.trace.calls.len() - 1, command)
        };
        let batches =
            job.batches.iter().map(|batch| batch.iter().map(&mut call).collect()).collect();
        Task { job: job.clone(), batches, tries: 0 }
    }

    fn enter(&mut self, tasks: VecDeque<Task>) {
        self.callers.push(Caller {
            session: self.database.open(),
            tasks,
            machine: None,
            result: None,
            flight: VecDeque::new(),
            answers: Vec::new(),
            may_go_on: None,
            holdings: Holdings::default(),
            is_abandoned: false,
        });
        self.refill(self.callers.len() - 1);
    }

    fn run_statement(&mut self, place: usize) {
        let statement = self.callers[place].flight[0].clone();
        let footprint = self.footprint(&self.callers[place], &statement.action);
        let caller = &mut self.callers[place];
        if statement.action.table().is_some() || statement.action == Action::Commit {
            self.order.push((place, statement.site));
        }
        if caller.may_go_on.is_none() {
            if let (Some((_, attempt)), Some((xid, _))) =
                (&caller.machine, self.database.transaction(caller.session))
            {
                self.trace.attempts[*attempt].xid = Some(xid);
            }
            self.database.start(caller.session, statement.clone());
        }
        // Deadlocks lie between the rows of a get that locks them.
        let rows = match statement.action {
            Action::Get { lock: Some(_), .. } => 1,
            _ => usize::MAX,
        };
        match self.database.advance(caller.session, rows) {
            progress @ (Progress::Blocked | Progress::Paused) => {
                let may_go_on = progress == Progress::Paused;
                self.order.push((place, if may_go_on { "has rows left" } else { "waits" }));
                caller.holdings.note(&statement.action, footprint, None);
                caller.may_go_on = Some(may_go_on);
            }
            Progress::Done(Ok(answer)) => {
                caller.holdings.note(&statement.action, footprint, Some(&answer));
                caller.may_go_on = None;
                caller.flight.pop_front();
                caller.answers.push(answer);
                self.refill(place);
            }
            Progress::Done(Err(_)) => {
                self.order.push((place, "fails"));
                self.start_over(place);
            }
        }
    }

    /// Brings a caller to its next statement that others could be affected by.
    fn refill(&mut self, place: usize) {
        while self.callers[place].flight.is_empty() && !self.callers[place].tasks.is_empty() {
            self.next_flight(place);
        }
        let caller = &self.callers[place];
        let is_private = |next: &Statement| self.footprint(caller, &next.action).is_private();
        if caller.flight.front().is_some_and(is_private) {
            self.run_statement(place);
        }
    }

    fn next_flight(&mut self, place: usize) {
        let caller = &mut self.callers[place];
        let (answers, task) = (mem::take(&mut caller.answers), &mut caller.tasks[0]);
        let is_open = self.database.transaction(caller.session).is_some();
        if !is_open {
            caller.holdings = Holdings::default();
        }
        if let Some(result) = caller.result.take() {
            caller.machine = None;
            let mut batch = task.batches.pop_front().unwrap_or_default();
            let mut is_open =
                result.iter().flat_map(|decision| &decision.outcomes).map(Option::is_none);
            batch.retain(|_| is_open.next().unwrap_or(matches!(result, Err(Abort::Again))));
            if !batch.is_empty() && task.tries < MAX_TRIES && !caller.is_abandoned {
                task.tries += 1;
                task.job.is_first_try = false;
                task.batches.push_front(batch);
            }
        } else if let Some((machine, attempt)) = &mut caller.machine {
            let (flight, result) = machine.resume(answers).split();
            self.trace.attempts[*attempt].decision = result.clone().and_then(Result::ok);
            (caller.flight, caller.result) = (flight.into(), result);
        } else if task.job.is_enclosed && is_open == task.batches.is_empty() {
            let (site, action) = match (is_open, task.job.commits) {
                (false, _) => ("begin", Action::Begin(Mode::Caller)),
                (true, true) => ("commit", Action::Commit),
                (true, false) => ("rollback", Action::Rollback),
            };
            caller.flight.push_back(Statement { site, action });
        } else if let Some(batch) = task.batches.front() {
            let (calls, commands): (Vec<usize>, Vec<_>) = batch.iter().cloned().unzip();
            let is_first_try = task.job.is_first_try;
            let own = Scope::Own { patience: PATIENCE, first_try: is_first_try };
            let scope = if task.job.is_enclosed { Scope::Enclosed } else { own };
            let ids = calls.iter().map(|&call| CallId(call as u64)).collect();
            let batch = Batch { calls: ids, commands: commands.clone(), scope };
            self.clock = task.job.clock;
            self.database.set_clock(self.clock);
            let bed = Bed { replica_clock: self.clock, ..Bed::default() };
            let machine = match self.plant {
                Some(plant) => plant.transaction(batch, &bed),
                None => batch.transaction(),
            };
            caller.machine = Some((machine, self.trace.attempts.len()));
            self.trace.attempts.push(Attempt { calls, commands, xid: None, decision: None });
        } else {
            caller.tasks.pop_front();
        }
    }

    /// Loses the caller's transaction. It tries again, unless that was the caller's own.
    fn start_over(&mut self, place: usize) {
        let caller = &mut self.callers[place];
        self.database.close(caller.session);
        caller.session = self.database.open();
        (caller.machine, caller.result, caller.may_go_on) = (None, None, None);
        caller.flight.clear();
        let task = &mut caller.tasks[0];
        task.tries += 1;
        task.job.is_first_try = false;
        if task.job.is_enclosed || task.tries > MAX_TRIES || caller.is_abandoned {
            caller.tasks.pop_front();
        }
        self.refill(place);
    }

    fn repeat_beside(&mut self, place: usize) {
        let caller = &mut self.callers[place];
        let mut tasks = caller.tasks.clone();
        caller.tasks.truncate(1);
        caller.is_abandoned = true;
        tasks[0].job.is_first_try = false;
        if let (Some(Ok(decision)), Some(batch)) = (&caller.result, tasks[0].batches.front_mut()) {
            for ((_, command), outcome) in batch.iter_mut().zip(&decision.outcomes) {
                let repeat = outcome.as_deref().and_then(|outcome| command.after_doubt(outcome));
                *command = repeat.unwrap_or(command.clone());
            }
        }
        self.enter(tasks);
    }
}
