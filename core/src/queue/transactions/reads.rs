//! Listings and statistics, each from one snapshot.

use super::*;
use crate::storage::{ByteLimit, MAX_READ_BYTES};

impl Command for DeadLetters {
    type Outcome = Vec<DeadLetter>;
    const NAMES: &[&str] = &["dead_letters"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { queue, after, limit, max_bytes } = batch[0];
        let after = after.as_ref().map(|(died_at, key)| key![died_at, key]);
        let dead = Range::under(key![queue, State::Dead]).after(after);
        let dead = Message::ENDED.scan(dead, *limit);
        let dead = dead.limit_bytes(Message::payload, max_bytes.unwrap_or(MAX_READ_BYTES));
        let messages = tx.run("queue.dead_letters", dead);
        tx.commit();
        let letters = messages.await.all()?.into_iter().filter_map(|message| {
            let (payload, died_at) = (message.content()?, message.ended_at?);
            let Message { key, attempts, error, .. } = message;
            Some(DeadLetter { key, payload, attempts, error, died_at })
        });
        Ok(Decided::one(letters.collect()))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_queue(&self.queue)?;
        if let Some((died_at, key)) = &self.after {
            died_at.check("the cursor's time")?;
            check_message(&self.queue, key)?;
        }
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        check_range("the page's limit", self.limit, 1..=MAX_BATCH)
    }
}

impl Command for Stats {
    type Outcome = Depth;
    const NAMES: &[&str] = &["stats"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let queue = &batch[0].queue;
        let now = tx.clock().await;
        let due = Range::under(key![queue]).through(key![now]);
        let later = |state| {
            let range = Range::under(key![queue]).after(key![now]);
            tx.run("queue.stats.later", Message::DUE.count(range).matching(Message::state, state))
        };
        let (scheduled, in_flight) = (later(State::Pending), later(State::Claimed));
        let ready = tx.run("queue.stats.ready", Message::DUE.count(due.clone()));
        let oldest = Message::DUE.scan(due, 1).without(Message::payload);
        let oldest = tx.run("queue.stats.oldest", oldest);
        let dead = Message::ENDED.count(Range::under(key![queue, State::Dead]));
        let dead = tx.run("queue.stats.dead", dead);
        tx.commit();

        let oldest = oldest.await.raw().first().map(|row| Message::due_at.read(row)).transpose()?;
        let depth = Depth {
            ready: ready.await,
            scheduled: scheduled.await,
            in_flight: in_flight.await,
            dead: dead.await,
            oldest_ready: oldest.map(|due_at| now.since(due_at)),
        };
        Ok(Decided::one(depth))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_queue(&self.queue)
    }
}

impl Command for OldestInFlight {
    type Outcome = Option<Span>;
    const NAMES: &[&str] = &["oldest_in_flight"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let queue = &batch[0].queue;
        let now = tx.clock().await;
        // Live leases share this range with scheduled messages. An index of their own would slow
        // every claim, so the scan instead stops once it has seen them all.
        let mut range = Range::under(key![queue]).after(key![now]);
        let leases = Message::DUE.count(range.clone()).matching(Message::state, State::Claimed);
        let mut unseen_count = tx.run("queue.in_flight.count", leases).await;
        let mut max_age = None;
        while unseen_count > 0 {
            let page = Message::DUE.scan(range.clone(), MAX_BATCH);
            let page = page.without(Message::payload).without(Message::error);
            let messages = tx.run("queue.in_flight.scan", page).await.all()?;
            for message in messages.iter().filter(|message| message.state == State::Claimed) {
                unseen_count = unseen_count.saturating_sub(1);
                max_age = max_age.max(message.claimed_at.map(|claimed_at| now.since(claimed_at)));
            }
            let Some(last) = messages.get(MAX_BATCH as usize - 1) else { break };
            range = range.after(key![last.due_at, last.rank, last.key]);
        }
        Ok(Decided::one(max_age))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_queue(&self.queue)
    }
}
