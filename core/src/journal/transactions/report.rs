//! Applying what consumers report about the events that they hold.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::heads::{Heads, Successors};
use super::removal::leave_notes;
use super::*;
use crate::journal::rules::Noted;
use crate::journal::tables::{IN_ORDER, Note, State};
use crate::journal::{Refusal, Report, Verdict, topic};
use crate::receipt::{DEFAULT_WINDOW, Receipts};
use crate::storage::Key;
use crate::transaction::Held;
use crate::{Done, Id, Kind, Lease, Timestamp};

impl Command for Report {
    type Outcome = Result<Done<()>, Refusal>;
    const NAMES: &[&str] = &["acknowledge", "quarantine", "relinquish", "retry", "extend"];
    const KIND: Kind = Kind::Background;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let consumers = Consumer::KEY.get(batch.iter().map(|c| key![c.journal, c.consumer]));
        let consumers = tx.run("journal.report.consumer", consumers.for_share());
        // Nearly every report acknowledges the event that heads its key. A first try bets on that.
        let is_bet = tx.is_first_try() && batch.iter().all(|c| c.verdict == Verdict::Acknowledge);
        let mut keys: Vec<Key> = batch.iter().map(|call| call.head(IN_ORDER)).collect();
        let others = if is_bet { &[] } else { batch };
        keys.extend(others.iter().map(|call| call.head(call.position)));
        let heads = Heads::lock(tx, "journal.report.lock", keys.clone());
        let next = Successors::read(tx, batch.iter().map(|c| (&c.journal, &c.key, c.position)));
        let books = Book::KEY.get(others.iter().map(|call| key![call.journal]));
        let books = tx.run("journal.report.books", books);
        let events = Entry::KEY.get(others.iter().map(|call| key![call.journal, call.position]));
        let events = tx.run("journal.report.events", events.without(Entry::payload));
        let receipts = Receipts::recall(tx, others.iter().filter_map(|call| call.identity()));
        let now = tx.clock().await;

        let (consumers, heads) = (consumers.await.hold()?, heads.await?);
        let is_head = |(call, key): (&&Self, _)| {
            heads.get(key).is_some_and(|head| head.position == call.position)
        };
        if !is_bet {
            heads.confirm(tx, keys).await?;
        } else if !batch.iter().zip(&keys).all(is_head) {
            return Err(Abort::Again);
        }
        let events = events.await;
        let event_keys = events.raw().iter().map(|row| Entry::key.read(row));
        let events = events.keys().zip(event_keys.collect::<Result<Vec<_>, _>>()?).collect();
        let (books, next, acknowledged) = (books.await.hold()?, next.await?, BTreeMap::new());
        let mut desk = Desk { consumers, heads, next, books, events, is_bet, acknowledged };

        let (mut receipts, mut outcomes) = (receipts.await?, Vec::with_capacity(batch.len()));
        for call in batch {
            let Some(identity) = call.identity() else {
                outcomes.push(desk.judge(call, now)?);
                continue;
            };
            let outcome = match receipts.repeat(&identity, || call)? {
                Some(repeat) => repeat,
                None => {
                    let book = desk.books.get(&key![call.journal]);
                    let until = now + book.map_or(DEFAULT_WINDOW, |book| book.window);
                    let judged = desk.judge(call, now)?.map(drop);
                    receipts.once(identity, call, until, || judged)?
                }
            };
            outcomes.push(outcome);
        }
        desk.heads.store(tx, "journal.report.write");
        let notes = desk.acknowledged.into_iter();
        leave_notes(tx, notes.flat_map(|(journal, events)| Note::all(&journal, events)));
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn name(&self) -> &'static str {
        match self.verdict {
            Verdict::Acknowledge => "acknowledge",
            Verdict::Quarantine { .. } => "quarantine",
            Verdict::Relinquish { .. } => "relinquish",
            Verdict::Retry { .. } => "retry",
            Verdict::Extend { .. } => "extend",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_consumer(&self.journal, &self.consumer)?;
        check_text("the ordering key", &self.key, 512)?;
        if let Verdict::Extend { lease, .. } = self.verdict {
            Lease::check_length(lease)?;
        }
        check_range("the position", self.position, 1..=i64::MAX)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(self.head(IN_ORDER))
    }
}

impl Report {
    fn head(&self, slot: i64) -> Key {
        key![self.journal, self.consumer, self.key, slot]
    }

    /// An acknowledgement needs no receipt: the heads say whether it has been made.
    fn identity(&self) -> Option<(Text, Id)> {
        let fence = match self.verdict {
            Verdict::Acknowledge => return None,
            Verdict::Extend { id, .. } => {
                return Some((topic(&self.journal), Id::of(&[b"extend", &id.0])));
            }
            Verdict::Quarantine { fence, .. }
            | Verdict::Relinquish { fence }
            | Verdict::Retry { fence } => fence,
        };
        let (position, fence) = (self.position.to_be_bytes(), fence.0.to_be_bytes());
        let id = Id::of(&[self.name().as_bytes(), self.consumer.as_bytes(), &position, &fence]);
        Some((topic(&self.journal), id))
    }
}

/// What a batch of reports has read. A bet has read neither books nor events.
struct Desk {
    consumers: Held<Consumer>,
    heads: Heads,
    next: Successors,
    books: Held<Book>,
    /// The ordering key of each event that is stored.
    events: BTreeMap<Key, Text>,
    is_bet: bool,
    acknowledged: BTreeMap<Text, Vec<Noted>>,
}

impl Desk {
    fn judge(
        &mut self,
        call: &Report,
        now: Timestamp,
    ) -> Result<Result<Done<()>, Refusal>, Corrupt> {
        match self.consumers.get(&key![call.journal, call.consumer]) {
            Some(consumer) if consumer.is_active() => {}
            Some(consumer) if consumer.is_registered() => return Ok(Err(Refusal::NeverHanded)),
            _ => return Ok(Err(Refusal::UnknownConsumer)),
        }
        let mut key = call.head(IN_ORDER);
        if self.heads.get(&key).is_none_or(|head| head.position != call.position) {
            key = call.head(call.position);
        }
        let Some(head) = self.heads.get_mut(&key) else { return Ok(self.headless(call)) };
        let event = (head.observed_at, head.position);
        let kept = match head.judge(&call.verdict, now) {
            Ok(kept) => kept,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if head.state == State::Ready && !head.is_spent() {
            self.next.advance(head)?;
        }
        self.heads.add(kept);
        if call.verdict == Verdict::Acknowledge {
            self.acknowledged.entry(call.journal.clone()).or_default().push(event);
        }
        Ok(Ok(Done::first(())))
    }

    /// Answers a report on an event that no head is at.
    fn headless(&self, call: &Report) -> Result<Done<()>, Refusal> {
        let last = self.books.get(&key![call.journal]).map_or(0, |book| book.last);
        let head = self.heads.get(&call.head(IN_ORDER));
        let is_waiting = head.is_some_and(|head| head.position < call.position);
        let refusal = match self.events.get(&key![call.journal, call.position]) {
            // An earlier report of this batch has moved the head on.
            _ if self.is_bet => Refusal::Acknowledged,
            _ if call.position > last => return Err(Refusal::NeverHanded),
            None => Refusal::Gone,
            Some(key) if *key != call.key || is_waiting => return Err(Refusal::NeverHanded),
            Some(_) => Refusal::Acknowledged,
        };
        if call.verdict == Verdict::Acknowledge { Ok(Done::repeat(())) } else { Err(refusal) }
    }
}
