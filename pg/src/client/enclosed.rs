//! Running commands inside the caller's own transaction.

use std::{mem, sync::Arc};

use fencepost_core::storage::{Action, Answer, Flight, Mode};
use fencepost_core::transaction::Scope;
use fencepost_core::{Abort, AnyCommand, Command, Id, Text};

use super::attempt::alone;
use super::pool::{Loan, Rank};
use super::{Client, Error, RETRY, Sighting, Told};
use crate::platform::{Batch, CallId, Cause, Connection, Failure};

/// A read-committed transaction of the caller's, which commands can join.
///
/// The library does not retry inside it, and cannot resolve a lost reply to its commit. After an
/// error other than a refusal, or a cancelled call, roll it back.
pub trait Enclosing: Send {
    /// Sends a flight inside the transaction, on behalf of `client`.
    fn send(
        &mut self,
        client: &Client,
        flight: Flight,
    ) -> impl Future<Output = Result<Vec<Answer>, Failure>> + Send;

    /// Names the transaction: the same for as long as it lasts, and unlike any other's.
    fn id(&mut self) -> impl Future<Output = Result<Id, Failure>> + Send;

    /// Commits. It fails if the transaction was aborted.
    fn commit(self) -> impl Future<Output = Result<(), Error>> + Send;

    /// Like [`commit`](Self::commit). A transaction whose driver hides the warning for a cancelled
    /// wait also has `client` confirm that the synchronous standby has the commit.
    #[doc(hidden)]
    fn commit_and_confirm(self, _client: &Client) -> impl Future<Output = Result<(), Error>> + Send
    where
        Self: Sized,
    {
        self.commit()
    }

    /// The transaction, if it came from [`Client::begin`].
    #[doc(hidden)]
    fn as_own(&mut self) -> Option<&mut Transaction> {
        None
    }
}

/// A transaction on one of the client's connections, for a caller without a pool of its own.
/// Dropping it rolls it back.
pub struct Transaction {
    client: Client,
    /// Gone once the transaction has ended.
    loan: Option<Loan>,
    /// Set while a call is under way, and left set if that call fails or is cancelled.
    is_spoilt: bool,
    /// Set while a flight is unanswered, and left set if it is cancelled or the connection breaks.
    is_connection_lost: bool,
    answered: Vec<(CallId, Told)>,
    hints: Vec<Text>,
    id: Option<Id>,
}

impl Client {
    /// Starts a transaction that several commands can join. Like any call, it waits for a
    /// connection, and for the end of an outage, until the deadline.
    pub async fn begin(&self) -> Result<Transaction, Error> {
        self.begin_with_mode(Mode::Caller).await
    }

    pub(crate) async fn begin_with_mode(&self, mode: Mode) -> Result<Transaction, Error> {
        let mut last_failure = None;
        let retry = async {
            let mut failure_count = 0;
            loop {
                match self.try_begin(mode).await {
                    Err(failure) if failure.cause != Cause::Rejected => {
                        last_failure = Some(failure)
                    }
                    result => return result,
                }
                failure_count += 1;
                self.back_off(RETRY, failure_count).await;
            }
        };
        let result = self.until(self.elapsed() + self.0.options.deadline, retry).await;
        let loan = result.ok_or(Error::TimedOut(last_failure))?.map_err(Error::Database)?;
        Ok(Transaction {
            client: self.clone(),
            loan: Some(loan),
            is_spoilt: false,
            is_connection_lost: false,
            answered: Vec::new(),
            hints: Vec::new(),
            id: None,
        })
    }

    async fn try_begin(&self, mode: Mode) -> Result<Loan, Failure> {
        let mut loan = self.borrow(Rank::Caller).await?;
        let begun = loan.send(self, alone("begin", Action::Begin(mode))).await;
        begun.inspect_err(|_| self.0.pool.distrust())?;
        Ok(loan)
    }

    /// Waits until the synchronous standbys, if there are any, have every commit that is visible.
    /// The commit of an empty transaction of the caller's does that.
    pub(crate) async fn wait_for_standby(&self) -> Result<(), Error> {
        let confirm = async {
            let mut loan = self.borrow(Rank::Urgent).await?;
            let begin = alone("begin", Action::Begin(Mode::Caller));
            loan.send(self, [begin, alone("commit", Action::Commit)].concat()).await?;
            loan.give_back(self);
            Ok(())
        };
        // It is not retried: a new primary would confirm a commit that it does not have.
        let result = self.until(self.elapsed() + self.0.options.deadline, confirm).await;
        result.ok_or(Error::Unknown(None))?.map_err(|failure| Error::Unknown(Some(failure)))
    }

    /// Runs a command inside the caller's transaction. Its outcome holds if that commits.
    pub async fn call_in<C: Command>(
        &self,
        transaction: &mut impl Enclosing,
        command: C,
    ) -> Result<C::Outcome, Error> {
        Ok(self.call_all_in(transaction, vec![command]).await?.remove(0))
    }

    /// Runs commands inside the caller's transaction, as one batch.
    pub async fn call_all_in<C: Command>(
        &self,
        transaction: &mut impl Enclosing,
        commands: Vec<C>,
    ) -> Result<Vec<C::Outcome>, Error> {
        commands.iter().try_for_each(C::validate)?;
        let erased = commands.into_iter().map(|command| Arc::new(command) as Arc<dyn AnyCommand>);
        let commands: Vec<_> = erased.collect();
        let calls: Vec<CallId> = commands.iter().map(|_| self.next_call()).collect();
        if let Some(own) = transaction.as_own() {
            if mem::replace(&mut own.is_spoilt, true) {
                return Err(Error::RolledBack);
            }
            for (&call, command) in calls.iter().zip(&commands) {
                self.observe(call, || Sighting::Invoked(command.clone()));
            }
        }

        let decide = self.decide_in(transaction, &calls, &commands);
        let told = self.until(self.elapsed() + self.0.options.deadline, decide).await;
        let told = told.ok_or(Error::Unknown(None))??;
        if let Some(own) = transaction.as_own() {
            own.is_spoilt = false;
            own.answered.extend(calls.into_iter().zip(told.iter().cloned()));
        }
        Ok(told.into_iter().map(Told::typed::<C>).collect())
    }

    async fn decide_in(
        &self,
        transaction: &mut impl Enclosing,
        calls: &[CallId],
        commands: &[Arc<dyn AnyCommand>],
    ) -> Result<Vec<Told>, Error> {
        let mut told: Vec<Option<Told>> = vec![None; calls.len()];
        let mut open: Vec<usize> = (0..calls.len()).collect();
        while !open.is_empty() {
            let batch = Batch {
                calls: open.iter().map(|&place| calls[place]).collect(),
                commands: open.iter().map(|&place| commands[place].clone()).collect(),
                scope: Scope::Enclosed,
            };
            let mut machine = match transaction.as_own() {
                Some(own) => own.connection().start(batch),
                None => batch.transaction(),
            };
            let mut answers = Vec::new();
            let result = loop {
                let (flight, result) = machine.resume(mem::take(&mut answers)).split();
                if !flight.is_empty() {
                    self.note_leftovers(&flight);
                    answers = transaction.send(self, flight).await.map_err(Error::Database)?;
                }
                if let Some(result) = result {
                    break result;
                }
            };
            let decision = match result {
                Ok(decision) => decision,
                Err(Abort::Again) => continue,
                Err(Abort::Corrupt(corrupt)) => return Err(corrupt.into()),
            };
            for (&place, outcome) in open.iter().zip(decision.outcomes) {
                told[place] = outcome.map(|outcome| Told { outcome, at: decision.at });
            }
            open.retain(|&place| told[place].is_none());
            if let Some(own) = transaction.as_own() {
                own.hints.extend(decision.hints);
            }
        }
        Ok(told.into_iter().flatten().collect())
    }
}

impl Transaction {
    /// Commits. If the reply is lost, the error is [`Error::Unknown`].
    pub async fn commit(mut self) -> Result<(), Error> {
        if self.is_spoilt {
            self.rollback().await;
            return Err(Error::RolledBack);
        }
        let (client, answered) = (self.client.clone(), mem::take(&mut self.answered));
        let mut loan = self.loan.take().expect("a transaction ends once");
        // The caller's own SQL may have aborted the transaction, and a lone commit would then roll
        // back without a word. The statement before it fails instead.
        let flight = [alone("clock", Action::Clock), alone("commit", Action::Commit)].concat();
        let result = match loan.send(&client, flight).await {
            Err(failure) if failure.cause == Cause::Lost => Err(Error::Unknown(Some(failure))),
            sent => {
                loan.give_back(&client);
                sent.map(drop).map_err(Error::Database)
            }
        };
        client.send_hints(mem::take(&mut self.hints));
        for (call, told) in answered {
            if let Err(Error::Unknown(_)) = result {
                client.observe(call, || Sighting::Doubted(Some(told.clone())));
            }
            client.observe(call, || Sighting::Returned(result.clone().map(|()| told)));
        }
        result
    }

    /// Rolls back, and waits until the locks are free.
    pub async fn rollback(mut self) {
        if let Some(loan) = self.take_reusable_loan() {
            self.client.roll_back(loan).await;
        }
    }

    /// Takes the connection. One that cannot carry a rollback is closed, which has the same effect.
    fn take_reusable_loan(&mut self) -> Option<Loan> {
        self.loan.take().filter(|_| !self.is_connection_lost)
    }

    pub(crate) fn connection(&mut self) -> &mut dyn Connection {
        &mut *self.loan.as_mut().expect("the transaction is open").connection
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        for (call, _) in self.answered.drain(..) {
            self.client.observe(call, || Sighting::Returned(Err(Error::RolledBack)));
        }
        if let Some(loan) = self.take_reusable_loan() {
            let client = self.client.clone();
            self.client.spawn(async move { client.roll_back(loan).await });
        }
    }
}

impl Enclosing for Transaction {
    async fn send(&mut self, _: &Client, flight: Flight) -> Result<Vec<Answer>, Failure> {
        self.is_connection_lost = true;
        let result = self.connection().send(flight).await;
        self.is_connection_lost = matches!(result, Err(Failure { cause: Cause::Lost, .. }));
        result
    }

    async fn id(&mut self) -> Result<Id, Failure> {
        Ok(*self.id.get_or_insert_with(|| self.client.fresh_id()))
    }

    async fn commit(self) -> Result<(), Error> {
        Transaction::commit(self).await
    }

    fn as_own(&mut self) -> Option<&mut Transaction> {
        Some(self)
    }
}
