//! Claiming. The claims of a batch share one scan of each queue.

use super::*;
use crate::Payload;
use crate::storage::{ByteLimit, MAX_READ_BYTES};

/// Nearly every message commits within this long of being stamped. Nothing but speed rests on it.
const COMMIT_MARGIN: Span = Span::millis(100);

/// The bounds of a scan that serves several claims of one queue.
struct Demand {
    limit: u32,
    max_bytes: u32,
    from: Option<Timestamp>,
}

impl Demand {
    fn add(&mut self, claim: &Claim) {
        self.limit += claim.limit;
        self.max_bytes = self.max_bytes.max(claim.get_max_bytes());
        self.from = self.from.min(claim.from);
    }

    fn build_scan(&self, queue: &Text) -> Scan<Message> {
        let mut range = Range::under(key![queue]).due();
        if let Some(from) = self.from {
            range = range.starting_at(key![from]);
        }
        Message::DUE.scan(range, self.limit).limit_bytes(Message::payload, self.max_bytes)
    }
}

impl Command for Claim {
    type Outcome = Claimed;
    const NAMES: &[&str] = &["claim"];
    const KIND: Kind = Kind::Background;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        // Locking what an earlier try chose waits that try out, and shows whether it committed.
        let chosen = batch.iter().flat_map(|c| c.chosen.iter().map(|key| key![c.queue, key]));
        let chosen = tx.run("queue.claim.resolve", Message::KEY.get(chosen).for_update());
        let chosen = chosen.await.hold()?;
        let mut outcomes: Vec<_> = batch.iter().map(|claim| claim.leased_before(&chosen)).collect();

        let mut demands = BTreeMap::<&Text, Demand>::new();
        for (claim, _) in batch.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_none()) {
            let empty = Demand { limit: 0, max_bytes: 0, from: claim.from };
            demands.entry(&claim.queue).or_insert(empty).add(claim);
        }
        let sweeps: Vec<_> = (demands.iter())
            .map(|(queue, demand)| tx.sweep("queue.claim.scan", demand.build_scan(queue)))
            .collect();
        let mut messages = Held::default();
        let mut reached_byte_limits = Vec::new();
        // Read after the messages, so that the fence floor covers their keys' former lives.
        let mut rules = Rules::read(tx, demands.keys().copied()).await?;
        for sweep in sweeps {
            let swept = sweep.await;
            if !swept.corrupt.is_empty() {
                rules = Rules::read(tx, demands.keys().copied()).await?;
            }
            messages.absorb(swept.rows);
            reached_byte_limits.push(swept.reached_byte_limit);
        }
        let now = tx.now().await;

        for (&queue, reached_byte_limit) in demands.keys().zip(reached_byte_limits) {
            let due = messages.iter_mut().filter(|m| m.queue == *queue && m.is_due(now));
            let mut due: Vec<&mut Message> = due.collect();
            due.sort_by_key(|message| (message.due_at, message.rank));
            let mut due = due.into_iter();
            let settings = rules.of(queue);
            let claims = batch.iter().zip(&mut outcomes);
            for (claim, outcome) in claims.filter(|(c, got)| c.queue == *queue && got.is_none()) {
                let last_index = claim.find_last_index(due.as_slice(), &settings);
                if last_index.is_none() && reached_byte_limit {
                    // Messages that this claim has room for are unread, so it runs again.
                    continue;
                }
                let reached = last_index.and_then(|index| due.as_slice()[index].due_at);
                let share = due.by_ref().take(last_index.map_or(usize::MAX, |index| index + 1));
                let claimed = claim.lease_messages(share, &settings, now)?;
                let reached = reached.unwrap_or(now).min(now - COMMIT_MARGIN);
                let reached = Some(reached.clamp(Timestamp::EPOCH, Timestamp::MAX));
                *outcome = Some(Claimed { reached, ..claimed });
            }
        }
        messages.store(tx, "queue.claim.write");
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_queue(&self.queue)?;
        check_text("the worker's name", &self.worker, 256)?;
        check_range("the claim's limit", self.limit, 1..=MAX_BATCH)?;
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        self.from.map_or(Ok(()), |from| from.check("the claim's start"))?;
        Lease::check_length(self.lease)
    }

    fn weight(&self) -> usize {
        self.limit as usize * Payload::GUESSED_BYTES
    }

    fn doubted(&self, outcome: &Claimed) -> Option<Self> {
        let chosen = outcome.messages.iter().map(|message| message.key.clone()).collect();
        Some(Self { chosen, ..self.clone() })
    }
}

impl Claim {
    fn get_max_bytes(&self) -> u32 {
        self.max_bytes.unwrap_or(MAX_READ_BYTES)
    }

    /// The index of the message that fills the claim, or `None` if all of `due` leave it room.
    fn find_last_index(&self, due: &[&mut Message], settings: &QueueSettings) -> Option<usize> {
        let mut byte_count = 0;
        due.iter().zip(1..).position(|(message, message_count)| {
            byte_count += message.payload.as_ref().map_or(0, |payload| payload.len());
            message_count == self.limit
                || byte_count >= self.get_max_bytes() as usize
                || message.stops(self) && message.has_attempt_left(settings)
        })
    }

    fn lease_messages<'a>(
        &self,
        messages: impl Iterator<Item = &'a mut Message>,
        settings: &QueueSettings,
        now: Timestamp,
    ) -> Result<Claimed, Corrupt> {
        let mut claimed = Claimed::default();
        for message in messages {
            message.lease_to(self, settings, now);
            if message.state == State::Dead {
                claimed.dead.push(message.key.clone());
            } else if !self.add_delivery(&mut claimed, message) {
                let key = key![self.queue, message.key];
                return Err(Corrupt::row::<Message>(&key, "it has no payload"));
            }
        }
        Ok(claimed)
    }

    /// Adds a message that this claim holds to `claimed`, and returns whether it is deliverable.
    fn add_delivery(&self, claimed: &mut Claimed, message: &Message) -> bool {
        let Some(delivery) = message.delivery() else { return false };
        claimed.suspect = (self.stop_at_suspect && message.is_suspect == Some(true))
            .then(|| delivery.key.clone());
        claimed.messages.push(delivery);
        true
    }

    /// The outcome of an earlier try of this claim, if it committed and still holds a message.
    fn leased_before(&self, chosen: &Held<Message>) -> Option<Claimed> {
        let mut claimed = Claimed { repeat: true, ..Claimed::default() };
        let messages = self.chosen.iter().filter_map(|key| chosen.get(&key![self.queue, key]));
        for message in messages.filter(|message| message.claim == Some(self.id)) {
            self.add_delivery(&mut claimed, message);
        }
        (!claimed.messages.is_empty()).then_some(claimed)
    }
}
