//! The queue: a transactional outbox with fenced leases.

mod bookmark;
mod isolation;
mod job;
mod worker;

use std::{fmt::Display, time::Duration};

use fencepost_core::queue::{
    Claim, Configure, DeadLetters, Enqueue, MAX_ERROR_BYTES, OldestInFlight, Prune, Remedy, Report,
    Stats, Triage, Verdict,
};
pub use fencepost_core::queue::{
    Claimed, DeadLetter, Delivery, Depth, Pruned, Refusal, Settings, Standing,
};
use fencepost_core::storable_text;
use serde::Serialize;
pub use worker::Worker;

use crate::paging::read_full_page;
use crate::{
    Client, Conflict, Done, Enclosing, Error, Invalid, Payload, Span, Text, Timestamp, When,
};

/// How many rows a worker's [`prune`](Queue::prune) takes at a time.
const PRUNE_LIMIT: u32 = 1024;

/// When a message was first enqueued, or why it was not.
pub type Enqueued = Result<Done<Timestamp>, Error<Conflict>>;
/// Where a message stands after its holder's word, or why that was not taken.
pub type Reported = Result<Done<Standing>, Error<Refusal>>;

/// A message to enqueue.
#[derive(Clone, Debug)]
pub struct Message {
    key: Text,
    payload: Payload,
    available: When,
}

impl Message {
    /// A message that is available at once. Enqueuing the same `key` again adds nothing.
    pub fn new(key: impl Into<Text>, payload: Payload) -> Self {
        Self { key: key.into(), payload, available: When::Now }
    }

    /// A message whose payload is `value` as JSON, at version 1.
    pub fn json(key: impl Into<Text>, value: &impl Serialize) -> Result<Self, Invalid> {
        Ok(Self::new(key, Payload::json(value)?))
    }

    /// Makes it available only at a [`Timestamp`], or after a [`Duration`].
    pub fn available(self, when: impl Into<When>) -> Self {
        Self { available: when.into(), ..self }
    }
}

/// One named queue. It needs no creating.
#[derive(Clone, Debug)]
pub struct Queue {
    client: Client,
    name: Text,
}

impl Client {
    /// The queue of this name.
    pub fn queue(&self, name: impl Into<Text>) -> Queue {
        Queue { client: self.clone(), name: name.into() }
    }
}

impl Queue {
    /// Adds a message. The same key with another payload is a conflict.
    pub async fn enqueue(&self, message: Message) -> Enqueued {
        self.client.ask(self.enqueue_call(message)).await
    }

    /// Adds messages, with an answer for each.
    pub async fn enqueue_all(&self, messages: Vec<Message>) -> Vec<Enqueued> {
        let calls: Vec<_> =
            messages.into_iter().map(|message| self.enqueue_call(message)).collect();
        self.client.call_all(calls).await.into_iter().map(Error::flatten).collect()
    }

    /// Adds a message that exists exactly if the caller's transaction commits (QUE-1).
    pub async fn enqueue_in(&self, transaction: &mut impl Enclosing, message: Message) -> Enqueued {
        Error::flatten(self.client.call_in(transaction, self.enqueue_call(message)).await)
    }

    /// Leases up to `limit` due messages, earliest due first. It passes over those that another
    /// claim has locked, and ends once its payloads reach 4 MiB, so getting fewer does not prove
    /// that the queue is empty. If this future is dropped, what it claimed is released.
    pub async fn claim(&self, worker: &str, limit: u32, lease: Duration) -> Result<Claimed, Error> {
        self.send_claim(self.build_claim(worker, limit, lease), ()).await
    }

    fn build_claim(&self, worker: &str, limit: u32, lease: Duration) -> Claim {
        Claim {
            queue: self.name.clone(),
            id: self.client.fresh_id(),
            worker: worker.into(),
            limit,
            lease: lease.into(),
            from: None,
            chosen: Vec::new(),
            stop_at_suspect: false,
            max_bytes: None,
        }
    }

    /// Makes a claim. If this future is dropped, `guard` is kept until the claim is released.
    async fn send_claim(
        &self,
        claim: Claim,
        guard: impl Clone + Send + Sync + 'static,
    ) -> Result<Claimed, Error> {
        let held = (self.clone(), guard);
        let release = move |claimed: Claimed| {
            let (queue, guard) = held.clone();
            async move {
                queue
                    .report_all(&claimed.messages, Verdict::Release { available: When::Now })
                    .await;
                drop(guard);
            }
        };
        self.client.call_or_undo(claim, release).await
    }

    /// Makes a live lease last at least `lease` from now.
    pub async fn extend(&self, delivery: &Delivery, lease: Duration) -> Reported {
        let id = self.client.fresh_id();
        self.report(delivery, Verdict::Extend { id, lease: lease.into() }).await
    }

    /// Marks the work as done, for good.
    pub async fn complete(&self, delivery: &Delivery) -> Reported {
        self.report(delivery, Verdict::Complete).await
    }

    /// Completes several messages, with an answer for each.
    pub async fn complete_all(&self, deliveries: &[Delivery]) -> Vec<Reported> {
        self.report_all(deliveries, Verdict::Complete).await
    }

    /// Records a failure. The message is due again `when`, or dead if that was its last attempt.
    pub fn retry<E: Display, W: Into<When>>(
        &self,
        delivery: &Delivery,
        error: E,
        when: W,
    ) -> impl Future<Output = Reported> + Send {
        let error = storable_text(&error.to_string(), MAX_ERROR_BYTES);
        self.report(delivery, Verdict::Retry { error, available: when.into() })
    }

    /// Gives back a message whose work was not done, with its attempt. It is due again `when`.
    pub async fn release(&self, delivery: &Delivery, when: impl Into<When>) -> Reported {
        self.report(delivery, Verdict::Release { available: when.into() }).await
    }

    /// Up to `limit` dead messages, in the order they died, following the letter `after`.
    pub async fn dead_letters(
        &self,
        after: Option<&DeadLetter>,
        limit: u32,
    ) -> Result<Vec<DeadLetter>, Error> {
        let read = |last: Option<&DeadLetter>, limit| {
            let after = last.or(after).map(|letter| (letter.died_at, letter.key.clone()));
            self.client.call(DeadLetters {
                queue: self.name.clone(),
                after,
                limit,
                max_bytes: None,
            })
        };
        read_full_page(limit, read, |letter| letter.payload.bytes.len()).await
    }

    /// Makes a dead message pending, with all of its attempts.
    pub async fn redrive(&self, key: &str) -> Result<(), Error<Refusal>> {
        self.triage(key, Remedy::Redrive).await
    }

    /// Removes a dead message.
    pub async fn purge(&self, key: &str) -> Result<(), Error<Refusal>> {
        self.triage(key, Remedy::Purge).await
    }

    /// Removes up to `limit` completed messages whose retention has passed. Workers do this by themselves.
    pub async fn prune(&self, limit: u32) -> Result<Pruned, Error> {
        self.client.call(Prune { queue: self.name.clone(), limit }).await
    }

    /// Sets this queue's rules, for every replica.
    pub async fn configure(&self, settings: Settings) -> Result<(), Error<Conflict>> {
        self.client.check_window(settings.window)?;
        let (queue, id) = (self.name.clone(), self.client.fresh_id());
        self.client.ask(Configure { queue, id, settings }).await.map(drop)
    }

    /// Counts the unfinished and the dead messages. It costs as much as reading them.
    pub async fn stats(&self) -> Result<Depth, Error> {
        self.client.call(Stats { queue: self.name.clone() }).await
    }

    /// How long ago the oldest live lease was granted, renewals aside, or `None` if there is none.
    pub async fn oldest_in_flight(&self) -> Result<Option<Span>, Error> {
        self.client.call(OldestInFlight { queue: self.name.clone() }).await
    }

    fn enqueue_call(&self, Message { key, payload, available }: Message) -> Enqueue {
        Enqueue { queue: self.name.clone(), key, payload, available }
    }

    fn report_call(&self, delivery: &Delivery, verdict: Verdict) -> Report {
        let (key, fence) = (delivery.key.clone(), delivery.lease.fence);
        Report { queue: self.name.clone(), key, fence, verdict }
    }

    async fn report(&self, delivery: &Delivery, verdict: Verdict) -> Reported {
        self.client.ask(self.report_call(delivery, verdict)).await
    }

    async fn report_all(&self, deliveries: &[Delivery], verdict: Verdict) -> Vec<Reported> {
        let calls: Vec<_> =
            deliveries.iter().map(|d| self.report_call(d, verdict.clone())).collect();
        self.client.call_all(calls).await.into_iter().map(Error::flatten).collect()
    }

    async fn triage(&self, key: &str, remedy: Remedy) -> Result<(), Error<Refusal>> {
        let (queue, id) = (self.name.clone(), self.client.fresh_id());
        self.client.ask(Triage { queue, key: key.into(), id, remedy }).await.map(drop)
    }
}
