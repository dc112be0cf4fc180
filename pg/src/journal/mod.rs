//! The journal: ordered delivery to several consumers.

mod consumer;
mod failures;
mod leased_batch;
mod sink;
mod worker;

pub use consumer::{Consumer, Reported};
use fencepost_core::journal::{
    Append, CatchUp, Change, Configure, Consumers, Enrol, Maintain, Progress, Stats,
};
pub use fencepost_core::journal::{
    Backlog, Claimed, Delivery, Figures, Maintained, Reason, Refusal, Settings, Suspect, WhenFull,
};
use serde::Serialize;
pub use sink::SinkError;
pub use worker::Worker;

use crate::{Client, Conflict, Done, Error, Invalid, Payload, Text, Timestamp};

/// An event's position, and whether it was already present; or why it was not accepted.
pub type Appended = Result<Done<i64>, Error<Refusal>>;

/// An event to append.
#[derive(Clone, Debug)]
pub struct Event {
    id: Text,
    key: Text,
    payload: Payload,
    observed_at: Option<Timestamp>,
}

impl Event {
    /// An event observed now. Appending the same `id` again adds nothing, and events that share a
    /// `key` are delivered in order.
    pub fn new(id: impl Into<Text>, key: impl Into<Text>, payload: Payload) -> Self {
        Self { id: id.into(), key: key.into(), payload, observed_at: None }
    }

    /// An event whose payload is `value` as JSON, at version 1.
    pub fn json(
        id: impl Into<Text>,
        key: impl Into<Text>,
        value: &impl Serialize,
    ) -> Result<Self, Invalid> {
        Ok(Self::new(id, key, Payload::json(value)?))
    }

    /// Says when it happened. Retention counts from then.
    pub fn observed_at(self, time: Timestamp) -> Self {
        Self { observed_at: Some(time), ..self }
    }
}

/// One named journal. It needs no creating.
#[derive(Clone, Debug)]
pub struct Journal {
    client: Client,
    name: Text,
    effort: u32,
}

impl Client {
    /// The journal of this name.
    pub fn journal(&self, name: impl Into<Text>) -> Journal {
        Journal { client: self.clone(), name: name.into(), effort: 1024 }
    }
}

impl Journal {
    /// Sets how many events one transaction of bulk work takes on, and so how long it can keep
    /// appends waiting: 1 to 10,000, by default 1,024.
    pub fn with_effort(self, effort: u32) -> Self {
        Self { effort, ..self }
    }

    /// Adds an event. The same id with another key or payload is a conflict.
    pub async fn append(&self, event: Event) -> Appended {
        self.append_all([event]).await.pop().expect("one answer an event")
    }

    /// Adds events, with an answer for each. Events of one key are sure to keep their order only if
    /// one's append returns before the other's begins.
    pub async fn append_all(&self, events: impl IntoIterator<Item = Event>) -> Vec<Appended> {
        let calls: Vec<Append> = events.into_iter().map(|event| self.append_call(event)).collect();
        let mut answers: Vec<Appended> = vec![Err(Error::TimedOut(None)); calls.len()];
        let (mut open, deadline): (Vec<usize>, _) = ((0..calls.len()).collect(), self.deadline());
        while !open.is_empty() && self.client.elapsed() < deadline {
            let batch: Vec<Append> = open.iter().map(|&place| calls[place].clone()).collect();
            let outcomes = self.client.call_all(batch).await;
            for (place, outcome) in std::mem::take(&mut open).into_iter().zip(outcomes) {
                match Error::flatten(outcome.map(|appended| appended.position)) {
                    Err(Error::Refused(Refusal::Unfinished)) => open.push(place),
                    answer => answers[place] = answer,
                }
            }
        }
        answers
    }

    /// Registers a consumer, unless it is registered. It is owed what is stored and all that follows.
    pub async fn register(&self, name: impl Into<Text>) -> Result<Consumer, Error<Refusal>> {
        let name = name.into();
        self.caught_up(&name, || self.enrol(&name, Change::Register)).await?;
        // It is registered whatever comes of this, and its first claim would finish the work.
        _ = self.catch_up(&name, self.deadline()).await;
        Ok(self.consumer(name))
    }

    /// Retires a consumer, giving up all that it is owed and its quarantine. It answers whether
    /// there was such a consumer.
    pub async fn retire(&self, name: impl Into<Text>) -> Result<bool, Error<Refusal>> {
        let name = name.into();
        let was_registered = self.enrol(&name, Change::Retire).await?;
        // It is retired whatever comes of this, and maintenance would finish the work.
        _ = self.catch_up(&name, self.deadline()).await;
        Ok(was_registered)
    }

    /// The names of the registered consumers.
    pub async fn consumers(&self) -> Result<Vec<Text>, Error> {
        self.client.call(Consumers { journal: self.name.clone() }).await
    }

    /// Prunes a page of fully acknowledged events whose retention has passed, and carries on any
    /// registration or retirement that was left unfinished. Workers do this by themselves.
    pub async fn maintain(&self) -> Result<Maintained, Error> {
        let maintain = Maintain { journal: self.name.clone(), limit: self.effort };
        let mut maintained = self.client.call(maintain).await?;
        for name in &maintained.behind {
            let progress = self.client.call(self.catch_up_call(name)).await;
            maintained.more |= progress == Ok(Progress::Unfinished);
        }
        Ok(maintained)
    }

    /// Sets this journal's rules, for every replica.
    pub async fn configure(&self, settings: Settings) -> Result<(), Error<Conflict>> {
        self.client.check_window(settings.window)?;
        let (journal, id) = (self.name.clone(), self.client.fresh_id());
        self.client.ask(Configure { journal, id, settings }).await.map(drop)
    }

    /// Counts what is stored and what each consumer has left. It reads a row for each consumer and
    /// key with work left.
    pub async fn stats(&self) -> Result<Figures, Error> {
        self.client.call(Stats { journal: self.name.clone() }).await
    }

    fn deadline(&self) -> std::time::Duration {
        self.client.elapsed() + self.client.options().deadline
    }

    fn append_call(&self, Event { id, key, payload, observed_at }: Event) -> Append {
        Append { journal: self.name.clone(), id, key, payload, observed_at, effort: self.effort }
    }

    fn catch_up_call(&self, name: &Text) -> CatchUp {
        CatchUp { journal: self.name.clone(), consumer: name.clone(), limit: self.effort }
    }

    async fn enrol(&self, name: &Text, change: Change) -> Result<bool, Error<Refusal>> {
        let (journal, id) = (self.name.clone(), self.client.fresh_id());
        Ok(self.client.ask(Enrol { journal, consumer: name.clone(), id, change }).await?.value)
    }

    async fn catch_up(&self, name: &Text, deadline: std::time::Duration) -> Result<(), Error> {
        while self.client.elapsed() < deadline {
            match self.client.call(self.catch_up_call(name)).await {
                Ok(Progress::Unfinished) => {}
                Ok(Progress::Finished | Progress::Idle) => return Ok(()),
                // The doubt is about a page of bookkeeping, not about the caller's own call.
                Err(Error::Unknown(last)) => return Err(Error::TimedOut(last)),
                Err(error) => return Err(error),
            }
        }
        Err(Error::TimedOut(None))
    }

    /// Makes a call, first finishing the consumer's registration or retirement if that is in its way.
    async fn caught_up<T, F: Future<Output = Result<T, Error<Refusal>>>>(
        &self,
        name: &Text,
        call: impl Fn() -> F,
    ) -> Result<T, Error<Refusal>> {
        let deadline = self.deadline();
        loop {
            match call().await {
                Err(Error::Refused(Refusal::Unfinished)) => {}
                result => return result,
            }
            self.catch_up(name, deadline).await.map_err(Error::widen)?;
        }
    }
}
