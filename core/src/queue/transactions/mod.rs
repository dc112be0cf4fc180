//! What each queue command locks, reads and writes.

mod claim;
mod reads;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::tables::{Message, QueueSettings, State};
use super::*;
use crate::receipt::Receipts;
use crate::storage::{Corrupt, Key, Range};
use crate::transaction::{Delete, Held, Insert, Scan, Update};
use crate::{
    Command, Conflict, Decided, Done, Id, Invalid, Kind, Lease, Ruling, Span, Text, Timestamp, Tx,
    When, check_range, check_text, key,
};

fn check_queue(queue: &str) -> Result<(), Invalid> {
    check_text("the queue's name", queue, 128)
}

fn check_message(queue: &str, key: &str) -> Result<(), Invalid> {
    check_queue(queue)?;
    check_text("the message's key", key, 512)
}

/// The settings of some queues. They are read without a lock, so that no call waits for another.
struct Rules(Held<QueueSettings>);

impl Rules {
    fn read<'a, I: IntoIterator<Item = &'a Text>>(
        tx: &Tx,
        queues: I,
    ) -> impl Future<Output = Result<Self, Corrupt>> + Send + use<I> {
        let keys = queues.into_iter().map(|queue| key![queue]);
        let rows = tx.run("queue.settings", QueueSettings::KEY.get(keys));
        async { rows.await.hold().map(Self) }
    }

    fn of(&self, queue: &Text) -> QueueSettings {
        self.0.get(&key![queue]).cloned().unwrap_or_else(|| QueueSettings::blank(queue))
    }
}

const LOCK_SETTINGS: [&str; 2] = ["queue.settings.create", "queue.settings.lock"];

/// Writes removed messages. Their payloads were never read, so no difference would show.
fn store_removed(tx: &Tx, messages: Vec<Message>) {
    let columns = [Message::ended_at, Message::forget_at, Message::payload, Message::error];
    tx.run("queue.remove", Update::rows(&columns, messages));
}

impl Command for Enqueue {
    type Outcome = Result<Done<Timestamp>, Conflict>;
    const NAMES: &[&str] = &["enqueue"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let needs_clock = batch.iter().any(|call| matches!(call.available, When::After(_)));
        let now = if needs_clock { tx.clock().await } else { Timestamp::EPOCH };
        let messages = batch.iter().zip(0..).map(|(call, rank)| Message::new(call, rank, now));
        let mut insert = Insert::rows(messages);
        if !needs_clock {
            insert = insert.stamp(Message::due_at).stamp(Message::enqueued_at);
        }
        let added = tx.run("queue.enqueue.insert", insert.or_skip());

        // A key is nearly always new. A first try bets on that, and is over in one flight.
        let mut present = Held::default();
        if tx.is_first_try() {
            tx.commit();
        }
        let added = added.await;
        if !tx.is_first_try() && added.raw().len() < batch.len() {
            let keys = batch.iter().map(|call| key![call.queue, call.key]);
            let lookup = Message::KEY.get(keys).without(Message::payload);
            present = tx.run("queue.enqueue.present", lookup).await.hold()?;
        }

        let mut added: BTreeMap<Key, _> = added.keys().zip(added.raw()).collect();
        let outcomes = batch.iter().map(|call| {
            let key = key![call.queue, call.key];
            let Some(row) = added.remove(&key) else {
                return Ok(present.get(&key).map(|message| message.enqueue_again(call)));
            };
            tx.hint(topic(&call.queue));
            let enqueued_at = if needs_clock { now } else { Message::enqueued_at.read(row)? };
            Ok(Some(Ok(Done::first(enqueued_at))))
        });
        outcomes.collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_message(&self.queue, &self.key)?;
        self.payload.check()?;
        self.available.check()
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.queue, self.key])
    }

    fn weight(&self) -> usize {
        self.payload.bytes.len()
    }
}

impl Command for Report {
    type Outcome = Result<Done<Standing>, Refusal>;
    const NAMES: &[&str] = &["extend", "complete", "retry", "release"];
    const KIND: Kind = Kind::Background;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let keys = batch.iter().map(|call| key![call.queue, call.key]);
        let lock = Message::KEY.get(keys).without(Message::payload).for_update();
        let messages = tx.run("queue.report.lock", lock);
        // A completion needs neither a receipt nor settings: its row says all.
        let others = batch.iter().filter(|call| call.verdict != Verdict::Complete);
        let receipts = Receipts::recall(tx, others.clone().map(|call| call.identity()));
        let rules = Rules::read(tx, others.map(|call| &call.queue));
        let now = tx.clock().await;
        let (mut messages, mut receipts) = (messages.await.hold()?, receipts.await?);
        let rules = rules.await?;

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let message = messages.get_mut(&key![call.queue, call.key]);
            let is_completed = message.as_ref().is_some_and(|m| m.was_completed_by(call.fence));
            let rules = rules.of(&call.queue);
            let judge =
                || message.ok_or(Refusal::Unknown)?.judge(call.fence, &call.verdict, &rules, now);
            outcomes.push(match call.verdict {
                Verdict::Complete if is_completed => Ok(Done::repeat(Standing::Completed)),
                Verdict::Complete => judge().map(Done::first),
                _ => receipts.once(call.identity(), call, now + rules.window, judge)?,
            });
            if let Some(Ok(Done { value: Standing::Pending { .. }, .. })) = outcomes.last() {
                tx.hint(topic(&call.queue));
            }
        }
        messages.store(tx, "queue.report.write");
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn name(&self) -> &'static str {
        match self.verdict {
            Verdict::Extend { .. } => "extend",
            Verdict::Complete => "complete",
            Verdict::Retry { .. } => "retry",
            Verdict::Release { .. } => "release",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_message(&self.queue, &self.key)?;
        match self.verdict {
            Verdict::Extend { lease, .. } => Lease::check_length(lease),
            Verdict::Complete => Ok(()),
            Verdict::Retry { available, .. } | Verdict::Release { available } => available.check(),
        }
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.queue, self.key])
    }
}

impl Report {
    fn identity(&self) -> (Text, Id) {
        let id = match self.verdict {
            Verdict::Extend { id, .. } => id,
            _ => Id::of(&[self.key.as_bytes(), &self.fence.0.to_be_bytes()]),
        };
        (topic(&self.queue), id)
    }
}

impl Command for Triage {
    type Outcome = Result<Done<()>, Refusal>;
    const NAMES: &[&str] = &["redrive", "purge"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let keys = batch.iter().map(|call| key![call.queue, call.key]);
        let lock = Message::KEY.get(keys).without(Message::payload).for_update();
        let messages = tx.run("queue.triage.lock", lock);
        let receipts = Receipts::recall(tx, batch.iter().map(|call| (topic(&call.queue), call.id)));
        let rules = Rules::read(tx, batch.iter().map(|call| &call.queue));
        let now = tx.clock().await;
        let (mut messages, mut receipts) = (messages.await.hold()?, receipts.await?);
        let rules = rules.await?;

        let (mut outcomes, mut purged) = (Vec::new(), Vec::new());
        for call in batch {
            let (key, rules) = (key![call.queue, call.key], rules.of(&call.queue));
            let treat = || {
                messages.get_mut(&key).ok_or(Refusal::Unknown)?.treat(call.remedy, &rules, now)?;
                match call.remedy {
                    Remedy::Redrive => tx.hint(topic(&call.queue)),
                    Remedy::Purge => purged.extend(messages.remove(&key)),
                }
                Ok(())
            };
            let identity = (topic(&call.queue), call.id);
            outcomes.push(receipts.once(identity, call, now + rules.window, treat)?);
        }
        messages.store(tx, "queue.triage.write");
        store_removed(tx, purged);
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn name(&self) -> &'static str {
        self.remedy.word()
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_message(&self.queue, &self.key)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.queue, self.key])
    }
}

impl Command for Prune {
    type Outcome = Pruned;
    const NAMES: &[&str] = &["prune"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { queue, limit } = batch[0];
        let rules = Rules::read(tx, [queue]);
        let (now, rules) = (tx.clock().await, rules.await?.of(queue));

        let sweep = |site, scan: Scan<Message>| tx.sweep(site, scan.without(Message::payload));
        let completed = Range::under(key![queue, State::Completed]);
        let completed = Message::ENDED.scan(completed.through(key![now - rules.retention]), *limit);
        let completed = sweep("queue.prune.ended", completed);
        let removed = Message::REMOVED.scan(Range::under(key![queue]).due(), *limit);
        let removed = sweep("queue.prune.removed", removed);
        let mut messages: Vec<Message> = completed.await.rows.iter().cloned().collect();
        messages.sort_by_key(|message| message.ended_at);
        messages.extend(removed.await.rows.iter().cloned());

        let mut pruned = Pruned::default();
        if !messages.is_empty() {
            let settings = tx.lock_or_create(LOCK_SETTINGS, [QueueSettings::blank(queue)]);
            let (now, mut settings) = (tx.clock().await, settings.await?);
            let rules = settings.iter_mut().next().expect("the row was locked or created");
            let mut remembered = Vec::new();
            for mut message in messages {
                let is_removed = message.prune(rules, now);
                pruned.removed.extend(is_removed.then(|| message.key.clone()));
                if message.may_be_forgotten(now) {
                    rules.fence_floor = rules.fence_floor.max(message.fence);
                    pruned.forgotten.push(message.key);
                } else if is_removed {
                    remembered.push(message);
                }
            }
            store_removed(tx, remembered);
            let forgotten = pruned.forgotten.iter().map(|key| key![queue, key]);
            tx.run("queue.prune.forget", Delete::<Message>::keys(forgotten));
            settings.store(tx, "queue.prune.floor");
        }
        Ok(Decided::one(pruned))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_queue(&self.queue)?;
        check_range("the prune's limit", self.limit, 1..=10_000)
    }
}

impl Command for Configure {
    type Outcome = Result<Done<()>, Conflict>;
    const NAMES: &[&str] = &["configure"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let blanks = batch.iter().map(|call| QueueSettings::blank(&call.queue));
        let rows = tx.lock_or_create(LOCK_SETTINGS, blanks);
        let receipts = Receipts::recall(tx, batch.iter().map(|call| (topic(&call.queue), call.id)));
        let (now, mut rows, mut receipts) = (tx.clock().await, rows.await?, receipts.await?);

        let mut outcomes = Vec::new();
        for call in batch {
            let row = rows.get_mut(&key![call.queue]).expect("the row was locked or created");
            let set = || {
                *row = QueueSettings::new(&call.queue, call.settings, row.fence_floor);
                Ok(())
            };
            let identity = (topic(&call.queue), call.id);
            outcomes.push(receipts.once(identity, call, now + call.settings.window, set)?);
        }
        rows.store(tx, "queue.configure.write");
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_queue(&self.queue)?;
        check_range("the attempt limit", self.settings.max_attempts, 1..=1000)?;
        self.settings.retention.check("the retention")?;
        // A shorter window could close while the client is still resolving a lost reply.
        check_range("the window", self.settings.window, crate::MIN_WINDOW..=Span::MAX)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.queue])
    }
}
