//! Registering and retiring. Each takes effect at once, and leaves its bulk to be done in pages.

use alloc::vec::Vec;

use super::heads::{Heads, mark};
use super::*;
use crate::journal::tables::{Head, IN_ORDER, Membership};
use crate::journal::{CatchUp, Change, Enrol, MAX_CONSUMERS, Progress, Refusal, topic};
use crate::receipt::Receipts;
use crate::storage::Key;
use crate::transaction::{Delete, Held, Insert};
use crate::{Done, Kind};

fn lock_consumer(
    tx: &Tx,
    key: Key,
) -> impl Future<Output = Result<Held<Consumer>, Corrupt>> + use<> {
    let rows = tx.run("journal.consumer.lock", Consumer::KEY.get([key]).for_update());
    async { rows.await.hold() }
}

impl Command for Enrol {
    type Outcome = Result<Done<bool>, Refusal>;
    const NAMES: &[&str] = &["register", "retire"];
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let call @ Self { journal, consumer: name, id, change } = batch[0];
        let books = tx.lock_or_create(LOCK_BOOK, [Book::blank(journal)]);
        let all = all_consumers(tx, [journal]);
        let receipts = Receipts::recall(tx, [(topic(journal), *id)]);
        let (mut books, all, mut receipts) = (books.await?, all.await?, receipts.await?);
        let book = books.iter_mut().next().expect("the row was locked or created");
        // Services register at each start, which must not wait for the deliveries under way.
        let mut held = Held::default();
        if *change == Change::Retire {
            held = lock_consumer(tx, key![journal, name]).await?;
        }
        let until = tx.clock().await + book.window;

        let is_crowded = all.iter().filter(|other| other.is_registered()).count() >= MAX_CONSUMERS;
        let decide = || match (change, all.iter().find(|other| other.name == *name)) {
            (Change::Register, Some(known)) if known.is_registered() => Ok(false),
            (Change::Register, Some(_)) => Err(Refusal::Unfinished),
            (Change::Register, None) if is_crowded => Err(Refusal::TooManyConsumers),
            (Change::Register, None) => {
                tx.run("journal.register", Insert::rows([book.register(name)]));
                Ok(true)
            }
            (Change::Retire, _) => {
                let consumer = held.iter_mut().find(|consumer| consumer.is_registered());
                Ok(consumer.map(|consumer| book.retire(consumer)).is_some())
            }
        };
        let outcome = receipts.once((topic(journal), *id), call, until, decide)?;
        held.store(tx, "journal.retire");
        books.store(tx, "journal.retire.book");
        receipts.store(tx);
        Ok(Decided::one(outcome))
    }

    fn name(&self) -> &'static str {
        self.change.word()
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_consumer(&self.journal, &self.consumer)
    }
}

impl Command for CatchUp {
    type Outcome = Progress;
    const NAMES: &[&str] = &["catch_up"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { journal, consumer: name, limit } = batch[0];
        let book = lock_book(tx, journal);
        let seen = tx.run("journal.catch_up.look", Consumer::KEY.get([key![journal, name]]));
        // If the journal was created after the lock missed it, there was nothing to do till then.
        let seen = book.await.first()?.and(seen.await.first()?);
        if seen.is_none_or(|consumer| consumer.is_active()) {
            return Ok(Decided::one(Progress::Idle));
        }
        let mut held = lock_consumer(tx, key![journal, name]).await?;
        let consumer = held.iter_mut().next().expect("the journal's lock keeps its consumers");
        let rows = match consumer.membership {
            Membership::Leaving => clear(tx, consumer, *limit).await?,
            _ => join(tx, consumer, *limit).await?,
        };
        held.store(tx, "journal.catch_up.write");
        Ok(Decided::one(if rows < *limit { Progress::Finished } else { Progress::Unfinished }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_consumer(&self.journal, &self.consumer)?;
        check_effort(self.limit)
    }
}

/// Makes a consumer owed a page of events, and answers how many. After the last it is active.
async fn join(tx: &Tx, consumer: &mut Consumer, limit: u32) -> Result<u32, Corrupt> {
    let page = events_after(&consumer.journal, consumer.joined_through, limit);
    let rows = tx.run("journal.catch_up.events", page).await;
    let events = rows.raw().iter().map(|row| Ok((Entry::key.read(row)?, mark(row)?)));
    let events = events.collect::<Result<Vec<_>, Corrupt>>()?;
    let keys: Vec<Key> = events.iter().map(|(key, _)| consumer.head(key, IN_ORDER)).collect();
    let mut heads = Heads::lock(tx, "journal.catch_up.heads", keys).await?;
    for (key, event) in &events {
        heads.admit(consumer, key, *event);
        consumer.joined_through = event.position;
    }
    heads.store(tx, "journal.catch_up.deepen");
    if events.len() < limit as usize {
        consumer.membership = Membership::Active;
        tx.hint(topic(&consumer.journal));
    }
    Ok(events.len() as u32)
}

/// Deletes a page of a retired consumer's heads, and answers how many. After the last it is gone.
async fn clear(tx: &Tx, consumer: &Consumer, limit: u32) -> Result<u32, Corrupt> {
    let name = key![consumer.journal, consumer.name];
    let heads = tx.run(
        "journal.catch_up.left",
        Head::KEY.scan(Range::under(name.clone()), limit).for_update(),
    );
    let heads = heads.await.all()?;
    tx.run("journal.catch_up.clear", Delete::<Head>::keys(heads.iter().map(Head::primary_key)));
    if heads.len() < limit as usize {
        tx.run("journal.catch_up.leave", Delete::<Consumer>::keys([name]));
    }
    Ok(heads.len() as u32)
}
