//! Listings and statistics, each from one snapshot.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::heads::{Successors, mark};
use super::*;
use crate::journal::tables::{Head, State};
use crate::journal::{
    Backlog, Consumers, Figures, MAX_BATCH, Quarantined, Refusal, Stats, Suspect,
};
use crate::{Kind, Timestamp};

/// How many heads the statistics hold in memory at once.
const PAGE: u32 = 4096;

impl Command for Consumers {
    type Outcome = Vec<Text>;
    const NAMES: &[&str] = &["consumers"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let consumers = all_consumers(tx, [&batch[0].journal]);
        tx.commit();
        let registered = consumers.await?.into_iter().filter(Consumer::is_registered);
        Ok(Decided::one(registered.map(|consumer| consumer.name).collect()))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_journal(&self.journal)
    }
}

impl Command for Quarantined {
    type Outcome = Result<Vec<Suspect>, Refusal>;
    const NAMES: &[&str] = &["quarantined"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { journal, consumer, after, limit, max_bytes } = batch[0];
        let name = key![journal, consumer];
        let owner = tx.run("journal.quarantined.consumer", Consumer::KEY.get([name.clone()]));
        let heads = Head::QUARANTINE.scan(Range::under(name).after(key![after]), *limit);
        let heads = tx.run("journal.quarantined.heads", heads);
        if !owner.await.first()?.is_some_and(|owner| owner.is_registered()) {
            return Ok(Decided::one(Err(Refusal::UnknownConsumer)));
        }
        let mut heads = heads.await.all()?;
        let events = Entry::KEY.get(heads.iter().map(|head| key![journal, head.position]));
        let events = events.limit_bytes(Entry::payload, max_bytes.unwrap_or(MAX_READ_BYTES));
        let events = tx.run("journal.quarantined.events", events);
        tx.commit();
        let events = events.await;
        let last_position = get_last_position_read(&events)?;
        heads.retain(|head| head.position <= last_position);
        let mut events: BTreeMap<i64, Entry> =
            events.each().flatten().map(|event| (event.position, event)).collect();
        let suspects = heads.into_iter().filter_map(|head| {
            let Head { position, key, attempts, reason, detail, .. } = head;
            let event = events.remove(&position).and_then(|e| Some(e.id.clone()).zip(e.content()));
            Some(Suspect { position, key, event, attempts, reason: reason?, detail })
        });
        Ok(Decided::one(Ok(suspects.collect())))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_consumer(&self.journal, &self.consumer)?;
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        check_range("the page's limit", self.limit, 1..=MAX_BATCH)
    }
}

impl Command for Stats {
    type Outcome = Figures;
    const NAMES: &[&str] = &["stats"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let journal = &batch[0].journal;
        let book = tx.run("journal.stats.book", Book::KEY.get([key![journal]]));
        let (all, now) = (all_consumers(tx, [journal]), tx.clock().await);
        let mut consumers = Vec::new();
        for consumer in all.await?.into_iter().filter(Consumer::is_registered) {
            consumers.push(backlog(tx, consumer, now).await?);
        }
        let Book { stored, capacity, dropped, .. } =
            book.await.first()?.unwrap_or_else(|| Book::blank(journal));
        Ok(Decided::one(Figures { stored, capacity, dropped: dropped.get(), consumers }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_journal(&self.journal)
    }
}

async fn backlog(tx: &Tx, consumer: Consumer, now: Timestamp) -> Result<Backlog, Corrupt> {
    let Consumer { journal, name, joined_through, .. } = &consumer;
    let mut backlog = Backlog { consumer: name.clone(), ..Backlog::default() };
    let (mut earliest, mut after) = (None::<(i64, Timestamp)>, None);
    let mut meet = |event| earliest = Some(earliest.map_or(event, |known| known.min(event)));
    if !consumer.is_active() {
        let unmet = Range::under(key![journal]).after(key![joined_through]);
        let first = tx.run("journal.stats.first", events_after(journal, *joined_through, 1));
        backlog.pending = tx.run("journal.stats.unmet", Entry::KEY.count(unmet)).await;
        if let Some(event) = first.await.raw().first().map(|row| mark(row)).transpose()? {
            meet((event.position, event.observed_at));
        }
    }
    loop {
        let page = Head::KEY.scan(Range::under(key![journal, name]).after(after), PAGE);
        let heads = tx.run("journal.stats.heads", page.without(Head::detail)).await.all()?;
        after = heads.get(PAGE as usize - 1).map(|head| key![head.key, head.slot]);
        let dropped = heads.iter().filter(|head| head.state == State::Dropped);
        let next = Successors::read(tx, dropped.map(|h| (journal, &h.key, h.position))).await?;
        for mut head in heads {
            backlog.quarantined += u64::from(head.state == State::Quarantined);
            if head.due_at.is_none() || head.depth == 0 {
                continue;
            }
            let in_flight = u64::from(head.state == State::Leased && !head.is_due(now));
            backlog.in_flight += in_flight;
            backlog.pending += u64::from(head.depth) - in_flight;
            if head.state == State::Dropped {
                next.advance(&mut head)?;
            }
            meet((head.position, head.observed_at));
        }
        if after.is_none() {
            backlog.oldest_pending = earliest.map(|(_, observed_at)| now.since(observed_at));
            return Ok(backlog);
        }
    }
}
