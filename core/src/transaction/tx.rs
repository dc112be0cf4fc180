//! What a transaction's body holds: a queue of statements and their answers.

use alloc::{sync::Arc, vec::Vec};
use core::task::{Context, Poll};
use core::{mem, pin::Pin};

use spin::mutex::SpinMutex;

use super::{Abort, Decision, Outcomes, Query, Scope, Step};
use crate::storage::{Action, Answer, Corrupt, Field, Flight, Mode, Sequence, Statement};
use crate::{Kind, Text, Timestamp};

/// A transaction's way to the database. See the [module](super) for how it reads.
// The mutex is never contended: it only makes the body `Send` without unsafe code.
pub struct Tx(Arc<SpinMutex<State>>);

struct State {
    scope: Scope,
    kind: Kind,
    /// Whether a begin has been queued, and no commit.
    open: bool,
    committed: bool,
    queued: Flight,
    /// How many statements have been queued so far; a statement's ticket is its place among them.
    issued: usize,
    answers: Vec<Answer>,
    clock: Option<Timestamp>,
    hints: Vec<Text>,
    corrupt: Vec<Corrupt>,
}

impl State {
    fn push(&mut self, site: &'static str, action: Action) -> usize {
        self.queued.push(Statement { site, action });
        self.issued += 1;
        self.issued - 1
    }

    fn end(&mut self, site: &'static str, action: Action) {
        if mem::take(&mut self.open) {
            self.push(site, action);
        }
    }
}

impl Tx {
    /// Queues a query. One with nothing to do, such as an insert of no rows, is never sent.
    pub fn run<Q: Query>(&self, site: &'static str, query: Q) -> Pending<Q::Output> {
        self.queue(site, query.action(), Q::read)
    }

    /// Queues a reading of the database's clock. Queue it after the locks that it judges (ALL-4).
    pub fn clock(&self) -> Pending<Timestamp> {
        self.queue("clock", Some(Action::Clock), |answer| answer.clock.expect("the clock was read"))
    }

    /// The latest reading of the clock that has come back, or a new one if there is none.
    pub async fn now(&self) -> Timestamp {
        let latest = self.0.lock().clock;
        match latest {
            Some(now) => now,
            None => self.clock().await,
        }
    }

    /// Queues the drawing of `count` numbers.
    pub fn draw(
        &self,
        site: &'static str,
        sequence: &'static Sequence,
        count: u32,
    ) -> Pending<Vec<i64>> {
        self.queue(site, (count > 0).then_some(Action::Draw { sequence, count }), |answer| {
            answer.rows.iter().filter_map(|row| i64::decode(&row[0])).collect()
        })
    }

    /// Whether this batch owns its transaction and none of its commands has been run before.
    /// A first try may take a short cut that fails in rare cases, and ask to run again.
    pub fn is_first_try(&self) -> bool {
        matches!(self.0.lock().scope, Scope::Own { first_try: true, .. })
    }

    /// Sends the commit with the statements queued so far, saving a round trip when their answers
    /// lead to no further statement. It does nothing inside the caller's own transaction.
    pub fn commit(&self) {
        let mut state = self.0.lock();
        state.committed = true;
        state.end("commit", Action::Commit);
    }

    /// Asks for the listeners to `topic` to be woken after the commit. A hint may be lost (ALL-8).
    pub fn hint(&self, topic: Text) {
        let hints = &mut self.0.lock().hints;
        if !hints.contains(&topic) {
            hints.push(topic);
        }
    }

    fn queue<T>(
        &self,
        site: &'static str,
        action: Option<Action>,
        read: fn(Answer) -> T,
    ) -> Pending<T> {
        let ticket = action.map(|action| {
            let mut state = self.0.lock();
            assert!(!state.committed, "{site} comes after the commit");
            if let (Scope::Own { patience, .. }, false) = (state.scope, state.open) {
                let mode = if state.kind == Kind::Read { Mode::Snapshot } else { Mode::Write };
                state.open = true;
                state.push("begin", Action::Begin(mode(patience)));
            }
            state.push(site, action)
        });
        Pending { tx: self.share(), ticket, read }
    }

    pub(super) fn new(scope: Scope, kind: Kind) -> Self {
        Self(Arc::new(SpinMutex::new(State {
            scope,
            kind,
            open: false,
            committed: false,
            queued: Flight::new(),
            issued: 0,
            answers: Vec::new(),
            clock: None,
            hints: Vec::new(),
            corrupt: Vec::new(),
        })))
    }

    /// Has the client log and count corrupt `rows` that a sweep could not process.
    pub(crate) fn pass_over(&self, rows: &[Corrupt]) {
        self.0.lock().corrupt.extend_from_slice(rows);
    }

    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn deliver(&self, answers: Vec<Answer>) {
        let mut state = self.0.lock();
        state.clock = answers.iter().rev().find_map(|answer| answer.clock).or(state.clock);
        state.answers.extend(answers);
        assert_eq!(state.answers.len() + state.queued.len(), state.issued, "an answer a statement");
    }

    pub(super) fn take_flight(&self) -> Flight {
        let flight = mem::take(&mut self.0.lock().queued);
        assert!(!flight.is_empty(), "a transaction may await nothing but its own statements");
        flight
    }

    pub(super) fn finish(&self, result: Result<Outcomes, Abort>) -> Step {
        let mut state = self.0.lock();
        if result.is_ok() {
            state.end("commit", Action::Commit);
        } else {
            // What is queued is dropped, so only a begin that was sent, and not ended, is undone.
            let unsent = mem::take(&mut state.queued);
            state.open |= unsent.iter().any(|statement| statement.action == Action::Commit);
            state.open &= !state.answers.is_empty();
            state.end("rollback", Action::Rollback);
        }
        let (hints, corrupt) = (mem::take(&mut state.hints), mem::take(&mut state.corrupt));
        let decision =
            result.map(|outcomes| Decision { outcomes, at: state.clock, hints, corrupt });
        Step::Finish(mem::take(&mut state.queued), decision)
    }
}

/// The answer to a queued statement. The statement runs whether or not this is awaited.
pub struct Pending<T> {
    tx: Tx,
    ticket: Option<usize>,
    read: fn(Answer) -> T,
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        let answer = match self.ticket {
            Some(ticket) => self.tx.0.lock().answers.get_mut(ticket).map(mem::take),
            None => Some(Answer::default()),
        };
        answer.map_or(Poll::Pending, |answer| Poll::Ready((self.read)(answer)))
    }
}
