//! Finding the events that nobody needs, and removing events.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::events_after;
use super::heads::{Heads, mark};
use crate::journal::rules::{Need, Noted};
use crate::journal::tables::{Book, Consumer, Entry, Head, IN_ORDER, NOTES, Note};
use crate::receipt::Receipts;
use crate::storage::{Corrupt, Key, Range};
use crate::transaction::{Delete, Insert};
use crate::{Conflict, Id, Text, Timestamp, Tx, key};

/// The most notes that a first look reads.
const NOTES_AT_ONCE: usize = 256;

/// The identity under which a removed event is remembered.
pub fn identity(journal: &str, id: &str) -> (Text, Id) {
    (["journal-event/", journal].concat().into(), id.into())
}

pub fn leave_notes(tx: &Tx, notes: impl IntoIterator<Item = Note>) {
    tx.run("journal.notes.insert", Insert::rows(notes).number(Note::number, &NOTES));
}

/// The keys of all the heads that have a say in an event.
pub fn heads_over(event: &Entry, consumers: &[Consumer]) -> impl Iterator<Item = Key> {
    let both =
        |consumer: &Consumer| [IN_ORDER, event.position].map(|s| consumer.head(&event.key, s));
    consumers.iter().flat_map(both)
}

/// What a page of a locked journal's notes came to.
#[derive(Default)]
pub struct Sifted {
    /// Fully acknowledged events, earliest observed first. They stay so while the journal is locked.
    pub unneeded: Vec<Entry>,
    /// The heads of those that were purged, which go with them.
    pub purged: Vec<Key>,
    /// Whether there may be others.
    pub more: bool,
    notes: Vec<Key>,
    /// What the notes held that must be noted again.
    kept: Vec<Noted>,
}

impl Sifted {
    /// Examines about `effort` noted events that were observed by `cutoff`.
    pub async fn sift(
        tx: &Tx,
        book: &mut Book,
        consumers: &[Consumer],
        cutoff: Timestamp,
        effort: usize,
    ) -> Result<Self, Corrupt> {
        review(tx, book, effort as u32).await?;
        let mut reach = 1;
        loop {
            let limits = (effort.min(NOTES_AT_ONCE) * reach, effort * reach);
            let (mut sifted, page) = Self::read(tx, &book.journal, cutoff, limits).await?;
            let size = page.len();
            let corrupt = sifted.examine(tx, &book.journal, consumers, page).await;
            // Corrupt rows stay noted, so look further when there is nothing else (ALL-7).
            if corrupt < size || !sifted.more {
                sifted.more |= book.review_after.is_some();
                return Ok(sifted);
            }
            reach *= 2;
        }
    }

    async fn read(
        tx: &Tx,
        journal: &Text,
        cutoff: Timestamp,
        (most_notes, most_events): (usize, usize),
    ) -> Result<(Self, Vec<Noted>), Corrupt> {
        let range = Range::under(key![journal]).through(key![cutoff]);
        let notes = tx.run("journal.notes.scan", Note::KEY.scan(range, most_notes as u32));
        let notes = notes.await.all()?;
        let mut sifted = Self { more: notes.len() == most_notes, ..Self::default() };
        let mut page = BTreeSet::new();
        for note in notes {
            if page.len() == most_events {
                sifted.more = true;
                break;
            }
            sifted.notes.push(key![note.journal, note.earliest, note.number]);
            for event in note.read() {
                if event.0 <= cutoff && page.len() < most_events {
                    page.insert(event);
                } else {
                    sifted.more |= event.0 <= cutoff;
                    sifted.kept.push(event);
                }
            }
        }
        Ok((sifted, page.into_iter().collect()))
    }

    /// Asks the heads about a page, and answers how many events a corrupt row left in doubt. One
    /// that somebody still needs is forgotten: whoever resolves it last notes it again.
    async fn examine(
        &mut self,
        tx: &Tx,
        journal: &Text,
        consumers: &[Consumer],
        page: Vec<Noted>,
    ) -> usize {
        let keys = page.iter().map(|(_, position)| key![journal, position]);
        let rows = tx
            .run("journal.notes.events", Entry::KEY.get(keys).without(Entry::payload).for_update())
            .await;
        let mut events: BTreeMap<Key, _> = rows.keys().zip(rows.each()).collect();
        // One statement, and so one snapshot: a quarantine changes two heads at once.
        let keys = events.values().flatten().flat_map(|event| heads_over(event, consumers));
        let rows = tx.run("journal.notes.heads", Head::KEY.get(keys)).await;
        let heads: BTreeMap<Key, _> = rows.keys().zip(rows.each()).collect();

        let (mut corrupt, is_corrupt) = (0, |key| matches!(heads.get(&key), Some(Err(_))));
        for noted in page {
            match events.remove(&key![journal, noted.1]) {
                None => {}
                Some(Ok(event)) if !heads_over(&event, consumers).any(is_corrupt) => {
                    let head = |key: &Key| heads.get(key)?.as_ref().ok();
                    if Need::of(&event, consumers, head) == Need::Nobody {
                        let aside = consumers.iter().map(|c| c.head(&event.key, event.position));
                        self.purged.extend(aside.filter(|key| heads.contains_key(key)));
                        self.unneeded.push(event);
                    }
                }
                Some(_) => {
                    corrupt += 1;
                    self.kept.push(noted);
                }
            }
        }
        corrupt
    }

    /// Replaces the notes with what is left of them, and of [`unneeded`](Self::unneeded).
    pub fn store(mut self, tx: &Tx, journal: &Text) {
        self.kept.extend(self.unneeded.iter().map(|event| (event.observed_at, event.position)));
        tx.run("journal.notes.delete", Delete::<Note>::keys(self.notes));
        leave_notes(tx, Note::all(journal, self.kept));
    }
}

/// Notes a page of the events that a retirement may have left fully acknowledged.
async fn review(tx: &Tx, book: &mut Book, limit: u32) -> Result<(), Corrupt> {
    let Some(after) = book.review_after else { return Ok(()) };
    let rows = tx.run("journal.notes.review", events_after(&book.journal, after, limit)).await;
    let events = rows.raw().iter().map(|row| mark(row).map(|e| (e.observed_at, e.position)));
    let events: Vec<Noted> = events.collect::<Result<_, _>>()?;
    book.review_after = events.get(limit as usize - 1).map(|&(_, position)| position);
    leave_notes(tx, Note::all(&book.journal, events));
    Ok(())
}

/// Removes events whose heads are locked, and leaves receipts for those inside their window.
pub async fn remove(
    tx: &Tx,
    mut events: Vec<Entry>,
    consumers: &[Consumer],
    heads: &mut Heads,
    now: Timestamp,
) -> Result<(), Corrupt> {
    events.sort_by_key(|event| event.position);
    let (mut receipts, mut moved) = (Receipts::recall(tx, []).await?, Vec::new());
    for event in &events {
        let owed = consumers.iter().filter(|consumer| consumer.has_met(event.position));
        for key in owed.flat_map(|consumer| heads_over(event, core::slice::from_ref(consumer))) {
            if heads.get_mut(&key).is_some_and(|head| head.lose(event.position, now)) {
                moved.push(key);
            }
        }
        if now < event.known_until {
            let (identity, first) = (identity(&event.journal, &event.id), || Ok(event.position));
            _ = receipts.once::<_, Conflict>(
                identity,
                &event.fingerprint,
                event.known_until,
                first,
            )?;
        }
    }
    let keys = events.iter().map(|event| key![event.journal, event.position]);
    tx.run("journal.events.delete", Delete::<Entry>::keys(keys));
    receipts.store(tx);
    heads.move_on(tx, &moved).await
}
