//! Appending, and making room for it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::heads::Heads;
use super::removal::{Sifted, heads_over, identity, remove};
use super::*;
use crate::journal::rules::Need;
use crate::journal::tables::IN_ORDER;
use crate::journal::{Append, Appended, Refusal, WhenFull, topic};
use crate::receipt::Receipts;
use crate::storage::Key;
use crate::transaction::{Insert, Swept};
use crate::{Amount, Done, Id, Timestamp};

impl Command for Append {
    type Outcome = Appended;
    const NAMES: &[&str] = &["append"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let journals: BTreeSet<&Text> = batch.iter().map(|call| &call.journal).collect();
        let books = tx.lock_or_create(LOCK_BOOK, journals.iter().map(|name| Book::blank(name)));
        let consumers = all_consumers(tx, journals.clone());
        let ids = Entry::ID.get(batch.iter().map(|call| key![call.journal, call.id]));
        let stored = tx.run("journal.append.stored", ids.without(Entry::payload));
        let removed = Receipts::recall(tx, batch.iter().map(|c| identity(&c.journal, &c.id)));
        let (mut books, consumers) = (books.await?, consumers.await?);
        let stored = stored.await.all()?.into_iter();
        let stored = stored.map(|e| ((e.journal, e.id), (e.fingerprint, e.position))).collect();
        let mut known = Known { stored, removed: removed.await? };

        let mut rooms = BTreeMap::new();
        for book in books.iter_mut() {
            let mut new = Vec::new();
            for &call in batch.iter().filter(|call| call.journal == book.journal) {
                new.extend(known.recall(call)?.is_none().then_some(call));
            }
            let own = consumers.iter().filter(|c| c.journal == book.journal && c.is_registered());
            let own = own.cloned().collect();
            rooms.insert(book.journal.clone(), Room::find(tx, book, own, &new).await?);
        }
        let now = tx.now().await;

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let room = rooms.get_mut(&call.journal).expect("each journal has its room");
            let outcome = known.recall(call)?.map(Appended::from).or_else(|| {
                let outcome = room.append(call, now)?;
                if let (Ok(_), Some(event)) = (outcome.position, room.accepted.last()) {
                    let id = (call.journal.clone(), call.id.clone());
                    known.stored.insert(id, (event.fingerprint, event.position));
                }
                Some(outcome)
            });
            outcomes.push(Ok(outcome));
        }
        for room in rooms.into_values() {
            room.store(tx, now).await?;
        }
        books.store(tx, "journal.append.count");
        outcomes.into_iter().collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_journal(&self.journal)?;
        check_text("the event's id", &self.id, 512)?;
        check_text("the ordering key", &self.key, 512)?;
        self.observed_at.map_or(Ok(()), |time| time.check("the observation time"))?;
        check_effort(self.effort)?;
        self.payload.check()
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.journal])
    }

    fn weight(&self) -> usize {
        self.payload.bytes.len()
    }
}

/// The identities that are taken (ALL-2).
struct Known {
    stored: BTreeMap<(Text, Text), (Id, i64)>,
    removed: Receipts,
}

impl Known {
    fn recall(&mut self, call: &Append) -> Result<Option<Result<Done<i64>, Refusal>>, Corrupt> {
        let id = (call.journal.clone(), call.id.clone());
        let Some(&(fingerprint, position)) = self.stored.get(&id) else {
            return self.removed.repeat(&identity(&id.0, &id.1), || call.fingerprint());
        };
        let is_same = fingerprint == call.fingerprint();
        Ok(Some(is_same.then_some(Done::repeat(position)).ok_or(Refusal::Conflict)))
    }
}

/// One locked journal, with the events that can make way for new ones.
struct Room<'a> {
    book: &'a mut Book,
    consumers: Vec<Consumer>,
    heads: Heads,
    sifted: Sifted,
    /// The oldest events that may be dropped, and who needs each.
    oldest: Vec<(Entry, Need)>,
    /// Whether another transaction might find further events to remove.
    more: bool,
    accepted: Vec<Entry>,
    removed: Vec<Entry>,
}

impl<'a> Room<'a> {
    /// Looks for room for the `new` events, and locks every head that may change.
    async fn find(
        tx: &Tx,
        book: &'a mut Book,
        consumers: Vec<Consumer>,
        new: &[&Append],
    ) -> Result<Self, Abort> {
        let (mut sifted, mut oldest) = (Sifted::default(), Oldest::default());
        let excess = book.excess(new.len());
        if let Some(call) = new.first().filter(|_| excess > 0) {
            // The first few nearly always do, though each consumer has noted each of them.
            let likely =
                if tx.is_first_try() { excess * consumers.len().max(1) } else { usize::MAX };
            let effort = likely.min(call.effort as usize);
            sifted = Sifted::sift(tx, book, &consumers, Timestamp::MAX, effort).await?;
            if sifted.unneeded.len() < excess
                && !sifted.more
                && book.when_full == WhenFull::DropOldest
            {
                oldest = Oldest::read(tx, book, &sifted, effort).await;
            }
        }

        let active = || consumers.iter().filter(|consumer| consumer.is_active());
        let joined = new.iter().flat_map(|call| active().map(|c| c.head(&call.key, IN_ORDER)));
        let doomed: Vec<Key> =
            oldest.events.iter().flat_map(|e| heads_over(e, &consumers)).collect();
        let keys = joined.chain(doomed.clone()).chain(sifted.purged.clone());
        let heads = Heads::lock(tx, "journal.append.heads", keys.collect::<Vec<_>>());
        tx.clock().await;
        let heads = heads.await?;
        heads.confirm(tx, doomed).await?;

        let (more, accepted, removed) = (sifted.more || oldest.more, Vec::new(), Vec::new());
        let mut room =
            Self { book, consumers, heads, sifted, oldest: Vec::new(), more, accepted, removed };
        room.weigh(oldest);
        Ok(room)
    }

    /// Keeps those of the oldest events that may go: a quarantined one never does (JRN-7).
    fn weigh(&mut self, oldest: Oldest) {
        for event in oldest.events {
            match Need::of(&event, &self.consumers, |key| self.heads.get(key)) {
                Need::Operator if self.oldest.is_empty() && !oldest.has_gap => {
                    self.book.kept_through = event.position
                }
                Need::Operator => {}
                need => self.oldest.push((event, need)),
            }
        }
    }

    /// Decides a new event, or leaves it to the next transaction.
    fn append(&mut self, call: &Append, now: Timestamp) -> Option<Appended> {
        let (excess, found) = (self.book.excess(1), self.sifted.unneeded.len() + self.oldest.len());
        if found < excess {
            if !self.accepted.is_empty() || self.more && found == 0 {
                return None;
            } else if !self.more {
                let Book { stored, capacity, .. } = *self.book;
                return Some(Err(Refusal::Full { stored, capacity }).into());
            }
        }
        let mut outcome = Appended::from(Err(Refusal::Unfinished));
        let unneeded = self.sifted.unneeded.drain(..excess.min(self.sifted.unneeded.len()));
        let oldest = self.oldest.drain(..excess.min(found) - unneeded.len());
        for (event, need) in unneeded.map(|event| (event, Need::Nobody)).chain(oldest) {
            self.book.stored = self.book.stored.saturating_sub(1);
            if need == Need::Nobody {
                outcome.gave_way.push(event.position);
            } else {
                outcome.dropped.push(event.position);
                // There are no more dropped events than positions, so this fits.
                self.book.dropped = self.book.dropped.checked_add(Amount::from(1u32))?;
            }
            self.removed.push(event);
        }
        if found >= excess {
            self.accepted.push(self.book.accept(call, now));
            outcome.position = Ok(Done::first(self.book.last));
        }
        Some(outcome)
    }

    async fn store(mut self, tx: &Tx, now: Timestamp) -> Result<(), Corrupt> {
        remove(tx, self.removed, &self.consumers, &mut self.heads, now).await?;
        self.sifted.store(tx, &self.book.journal);
        for event in &self.accepted {
            for consumer in self.consumers.iter().filter(|consumer| consumer.is_active()) {
                self.heads.admit(consumer, &event.key, event.mark());
            }
        }
        if !self.accepted.is_empty() {
            tx.hint(topic(&self.book.journal));
        }
        tx.run("journal.append.insert", Insert::rows(self.accepted));
        self.heads.store(tx, "journal.append.write");
        Ok(())
    }
}

/// The first events that may not be quarantined, beside those that were sifted out.
#[derive(Default)]
struct Oldest {
    events: Vec<Entry>,
    /// Whether there may be later ones.
    more: bool,
    /// Whether a corrupt one was passed over.
    has_gap: bool,
}

impl Oldest {
    async fn read(tx: &Tx, book: &Book, sifted: &Sifted, effort: usize) -> Self {
        let limit = effort + sifted.unneeded.len();
        let scan = events_after(&book.journal, book.kept_through, limit as u32);
        let Swept { rows, corrupt, .. } = tx.sweep("journal.append.oldest", scan).await;
        let taken: BTreeSet<i64> = sifted.unneeded.iter().map(|event| event.position).collect();
        let events =
            rows.iter().filter(|event| !taken.contains(&event.position)).cloned().collect();
        Self { events, more: rows.iter().len() == limit, has_gap: !corrupt.is_empty() }
    }
}
