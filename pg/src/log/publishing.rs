//! Publishing as part of the caller's transaction.

use std::ops::{Deref, DerefMut};

use fencepost_core::log::Publish;
use fencepost_core::storage::{Answer, Flight};

use super::{Log, Published};
use crate::platform::Failure;
use crate::{Client, Done, Enclosing, Error, Id, Payload, Transaction};

/// A transaction whose events are written just before it commits, as one group. Until then it has
/// drawn no number, so it holds up no reader however long it stays open.
///
/// It dereferences to the transaction, for SQL of your own, and other protocols' calls can join it.
/// Dropping it drops the transaction and the events.
#[must_use = "nothing is published until the commit"]
pub struct Publishing<T> {
    log: Log,
    transaction: T,
    group: Publish,
}

impl Log {
    /// Takes over the commit of a transaction, so that it can publish.
    pub fn publishing<T: Enclosing>(&self, transaction: T) -> Publishing<T> {
        let group =
            Publish { id: self.client.fresh_id(), events: Vec::new(), is_id_generated: true };
        Publishing { log: self.clone(), transaction, group }
    }

    /// Starts a publishing transaction on one of the client's connections.
    pub async fn begin(&self) -> Result<Publishing<Transaction>, Error> {
        Ok(self.publishing(self.client.begin().await?))
    }
}

impl<T: Enclosing> Publishing<T> {
    /// Adds an event to the group. One that is out of range makes the commit fail.
    pub fn publish(&mut self, event: Payload) {
        self.group.events.push(event);
    }

    /// Gives the group an identity, such as an idempotency key, which makes a transaction that
    /// publishes safe to repeat after [`Error::Unknown`]: see [`commit`](Self::commit).
    pub fn identify(&mut self, id: impl Into<Id>) {
        self.group.id = id.into();
        self.group.is_id_generated = false;
    }

    /// Writes the events, if there are any, and commits.
    ///
    /// If a transaction with this identity has committed already, this one is rolled back whole.
    /// The answer is then that one's, marked as a repeat, or a conflict if its events differ.
    pub async fn commit(self) -> Published {
        let Self { log, mut transaction, group } = self;
        if group.events.is_empty() {
            transaction.commit_and_confirm(&log.client).await.map_err(Error::widen)?;
            return Ok(Done::first(Vec::new()));
        }
        let written =
            log.client.call_in(&mut transaction, group).await.map_err(|error| match error {
                // The commit is never sent, so there is no doubt.
                Error::Unknown(last) => Error::TimedOut(last),
                error => error,
            });
        let published = Error::flatten(written)?;
        if published.repeat {
            // A rollback waits for no standby, and the first commit may not have reached it.
            log.client.wait_for_standby().await.map_err(Error::widen)?;
        } else {
            transaction.commit_and_confirm(&log.client).await.map_err(Error::widen)?;
            log.folder.wake();
        }
        Ok(published)
    }
}

impl<T: Enclosing> Enclosing for Publishing<T> {
    async fn send(&mut self, client: &Client, flight: Flight) -> Result<Vec<Answer>, Failure> {
        self.transaction.send(client, flight).await
    }

    async fn id(&mut self) -> Result<crate::Id, Failure> {
        self.transaction.id().await
    }

    async fn commit(self) -> Result<(), Error> {
        match Publishing::commit(self).await.map_err(Error::refusal) {
            Ok(Done { repeat: false, .. }) => Ok(()),
            Ok(_) | Err(Ok(_)) => Err(Error::RolledBack),
            Err(Err(error)) => Err(error),
        }
    }

    fn as_own(&mut self) -> Option<&mut Transaction> {
        self.transaction.as_own()
    }
}

impl<T> Deref for Publishing<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.transaction
    }
}

impl<T> DerefMut for Publishing<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.transaction
    }
}

impl Publishing<Transaction> {
    /// Rolls back, and waits until the locks are free.
    pub async fn rollback(self) {
        self.transaction.rollback().await;
    }
}
