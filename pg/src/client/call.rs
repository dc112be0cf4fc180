//! One call, as its lane and its caller each hold it.

use std::task::{Poll, Waker};
use std::{future, sync::Arc, time::Duration};

use fencepost_core::storage::Key;
use fencepost_core::{AnyCommand, Command, Kind};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{Client, Error, Sighting, Told};
use crate::platform::{CallId, Failure};

/// Gives back what a call took for a caller who has left.
pub(super) type Undo = Arc<dyn Fn(Told) + Send + Sync>;

/// The lane's half.
pub(super) struct Call {
    pub id: CallId,
    pub command: Arc<dyn AnyCommand>,
    pub key: Option<Key>,
    pub weight: usize,
    pub tries: u32,
    /// How many of its tries broke a unique key.
    pub races_lost: u32,
    /// Its share of the lane's capacity, held for as long as the command is.
    pub room: Option<Arc<OwnedSemaphorePermit>>,
    /// No try starts after this, even if a pause has kept the caller from noticing it.
    deadline: Duration,
    /// Until when a lost reply is worth resolving for the sake of an [`Undo`].
    resolve_until: Duration,
    status: Arc<Mutex<Status>>,
}

/// The caller's half. Dropping it detaches the caller.
pub(super) struct Waiter {
    id: CallId,
    is_read: bool,
    status: Arc<Mutex<Status>>,
}

#[derive(Default)]
struct Status {
    reply: Option<Result<Told, Error>>,
    waker: Option<Waker>,
    undo: Option<Undo>,
    caller_left: bool,
    /// A try is under way.
    running: bool,
    /// A try may have committed unseen.
    in_doubt: bool,
    last_failure: Option<Failure>,
}

impl Call {
    pub fn new<C: Command>(
        client: &Client,
        command: C,
        deadline: Duration,
        undo: Option<Undo>,
    ) -> (Self, Waiter) {
        let (id, key, weight) = (client.next_call(), command.contends_for(), command.weight());
        let command: Arc<dyn AnyCommand> = Arc::new(command);
        client.observe(id, || Sighting::Invoked(command.clone()));
        let status = Arc::new(Mutex::new(Status { undo, ..Status::default() }));
        let waiter = Waiter { id, is_read: C::KIND == Kind::Read, status: status.clone() };
        // Long enough for the server to have ended the transaction in doubt.
        let resolve_until = deadline + 2 * client.0.options.stall;
        let (tries, races_lost, room) = (0, 0, None);
        (
            Self {
                id,
                command,
                key,
                weight,
                tries,
                races_lost,
                room,
                deadline,
                resolve_until,
                status,
            },
            waiter,
        )
    }

    /// Whether anybody needs this call to run.
    pub fn is_wanted(&self, now: Duration) -> bool {
        self.wanted_by(&self.status.lock(), now)
    }

    /// Marks a try as under way, unless nobody needs one. This and the caller's leaving exclude
    /// each other, so a caller who was told that nothing happened stays right (ALL-3).
    pub fn begin_try(&self, now: Duration) -> bool {
        let mut status = self.status.lock();
        status.running = self.wanted_by(&status, now);
        status.running
    }

    fn wanted_by(&self, status: &Status, now: Duration) -> bool {
        let is_awaited = !status.caller_left && now < self.deadline;
        is_awaited || status.in_doubt && status.undo.is_some() && now < self.resolve_until
    }

    /// The try ended without an outcome, and certainly without effect.
    pub fn end_try(&self, failure: Option<&Failure>) {
        let mut status = self.status.lock();
        status.running = false;
        status.last_failure = failure.cloned().or(status.last_failure.take());
    }

    /// The try may have committed, with the outcome `decided` if that is known.
    pub fn doubt(&mut self, client: &Client, decided: Option<Told>) {
        self.status.lock().in_doubt = true;
        if let Some(repeat) = decided.as_ref().and_then(|d| self.command.after_doubt(&*d.outcome)) {
            self.command = repeat;
        }
        client.observe(self.id, || Sighting::Doubted(decided));
    }

    /// Hands the result over, or undoes it if the caller has left.
    pub fn answer(&self, result: Result<Told, Error>) {
        let mut status = self.status.lock();
        status.reply = Some(result.map_err(|error| match error {
            Error::Database(failure) if status.in_doubt => Error::Unknown(Some(failure)),
            _ if status.in_doubt => Error::Unknown(status.last_failure.take()),
            error => error,
        }));
        let waker = status.waker.take();
        undo_if_unread(status);
        waker.into_iter().for_each(Waker::wake);
    }
}

fn undo_if_unread(mut status: parking_lot::MutexGuard<'_, Status>) {
    if status.caller_left
        && let Some(Ok(told)) = status.reply.take()
        && let Some(undo) = status.undo.take()
    {
        drop(status);
        undo(told);
    }
}

impl Waiter {
    pub async fn answered(&self) {
        future::poll_fn(|context| {
            let mut status = self.status.lock();
            if status.reply.is_some() {
                return Poll::Ready(());
            }
            status.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// The answer, or what can honestly be said without one.
    pub fn finish(self, client: &Client) -> Result<Told, Error> {
        let mut status = self.status.lock();
        status.caller_left = true;
        let result = status.reply.take().unwrap_or_else(|| {
            let may_commit = !self.is_read && (status.running || status.in_doubt);
            let last = status.last_failure.clone();
            Err(if may_commit { Error::Unknown(last) } else { Error::TimedOut(last) })
        });
        drop(status);
        client.observe(self.id, || Sighting::Returned(result.clone()));
        result
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut status = self.status.lock();
        status.caller_left = true;
        undo_if_unread(status);
    }
}
