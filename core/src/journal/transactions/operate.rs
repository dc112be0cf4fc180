//! What operators and maintenance do.

use alloc::vec::Vec;

use super::heads::Heads;
use super::removal::{Sifted, leave_notes, remove};
use super::*;
use crate::journal::tables::Note;
use crate::journal::{Configure, Maintain, Maintained, Refusal, Remedy, Triage, topic};
use crate::receipt::Receipts;
use crate::{Conflict, Done, Kind, Span};

impl Command for Triage {
    type Outcome = Result<Done<()>, Refusal>;
    const NAMES: &[&str] = &["requeue", "purge"];
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let call @ Self { journal, consumer, position, id, remedy } = batch[0];
        let books = lock_book(tx, journal);
        let owner = tx.run("journal.triage.consumer", Consumer::KEY.get([key![journal, consumer]]));
        let event = Entry::KEY.get([key![journal, position]]).without(Entry::payload);
        let event = tx.run("journal.triage.event", event);
        let receipts = Receipts::recall(tx, [(topic(journal), *id)]);
        let (mut books, mut receipts) = (books.await.hold()?, receipts.await?);
        let Some(book) = books.iter_mut().next() else {
            return Ok(Decided::one(Err(Refusal::UnknownConsumer)));
        };
        let key = event.await.raw().first().map(|row| Entry::key.read::<Text>(row)).transpose()?;
        let key = key.map(|key| key![journal, consumer, key, position]);
        let heads = Heads::lock(tx, "journal.triage.lock", key.clone());
        let (until, mut heads) = (tx.clock().await + book.window, heads.await?);
        let owner = owner.await.first()?.filter(Consumer::is_registered);

        let treat = || {
            owner.ok_or(Refusal::UnknownConsumer)?;
            let head = key.and_then(|key| heads.get_mut(&key)).ok_or(Refusal::NotQuarantined)?;
            head.treat(*remedy)?;
            book.kept_through = book.kept_through.min(position - 1);
            let event = Vec::from([(head.observed_at, *position)]);
            match remedy {
                Remedy::Requeue => tx.hint(topic(journal)),
                Remedy::Purge => leave_notes(tx, Note::all(journal, event)),
            }
            Ok(())
        };
        let outcome = receipts.once((topic(journal), *id), call, until, treat)?;
        heads.store(tx, "journal.triage.write");
        books.store(tx, "journal.triage.book");
        receipts.store(tx);
        Ok(Decided::one(outcome))
    }

    fn name(&self) -> &'static str {
        self.remedy.word()
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_consumer(&self.journal, &self.consumer)?;
        check_range("the position", self.position, 1..=i64::MAX)
    }
}

impl Command for Maintain {
    type Outcome = Maintained;
    const NAMES: &[&str] = &["maintain"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { journal, limit } = batch[0];
        let (books, consumers) = (lock_book(tx, journal), all_consumers(tx, [journal]));
        let (now, mut books) = (tx.clock().await, books.await.hold()?);
        let Some(book) = books.iter_mut().next() else {
            return Ok(Decided::one(Maintained::default()));
        };
        let mut consumers = consumers.await?;
        let behind = consumers.iter().filter(|c| !c.is_active()).map(|c| c.name.clone()).collect();
        consumers.retain(Consumer::is_registered);

        let (limit, cutoff) = (*limit as usize, now - book.retention);
        let mut sifted = Sifted::sift(tx, book, &consumers, cutoff, limit).await?;
        let heads = Heads::lock(tx, "journal.maintain.heads", sifted.purged.clone());
        let now = if sifted.unneeded.is_empty() { now } else { tx.clock().await };
        let mut heads = heads.await?;

        let is_old = |event: &mut Entry| event.observed_at + book.retention <= now;
        let old: Vec<Entry> = sifted.unneeded.extract_if(.., is_old).take(limit).collect();
        let pruned = old.iter().map(|event| event.position).collect();
        let more = sifted.more || !sifted.unneeded.is_empty();
        book.stored = book.stored.saturating_sub(old.len() as u32);
        remove(tx, old, &consumers, &mut heads, now).await?;
        sifted.store(tx, journal);
        heads.store(tx, "journal.maintain.write");
        books.store(tx, "journal.maintain.count");
        Ok(Decided::one(Maintained { pruned, more, behind }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_journal(&self.journal)?;
        check_effort(self.limit)
    }
}

impl Command for Configure {
    type Outcome = Result<Done<()>, Conflict>;
    const NAMES: &[&str] = &["configure"];
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let call @ Self { journal, id, settings } = batch[0];
        let books = tx.lock_or_create(LOCK_BOOK, [Book::blank(journal)]);
        let receipts = Receipts::recall(tx, [(topic(journal), *id)]);
        let (now, mut books, mut receipts) = (tx.clock().await, books.await?, receipts.await?);
        let set = || {
            books.iter_mut().for_each(|book| book.configure(*settings));
            Ok(())
        };
        let outcome = receipts.once((topic(journal), *id), call, now + settings.window, set)?;
        books.store(tx, "journal.configure.write");
        receipts.store(tx);
        Ok(Decided::one(outcome))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_journal(&self.journal)?;
        check_range("the capacity", self.settings.capacity, 1..=u32::MAX)?;
        check_range("the attempt limit", self.settings.max_attempts, 1..=1000)?;
        self.settings.retention.check("the retention")?;
        // A shorter window could close while the client is still resolving a lost reply.
        check_range("the window", self.settings.window, crate::MIN_WINDOW..=Span::MAX)
    }
}
