//! What the journal's rows must look like.

use std::collections::BTreeMap;

use fencepost_core::journal::Settings;
use fencepost_core::journal::tables::*;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{Id, Text, key};

use super::{about::*, noted::NotedRange, state::*};
use crate::common::{ALL_9, ALL_10};
use crate::{Findings, Invariant, SortedRows, Storage, Stored, Verdict, find_lowest_key, require};

impl Storage for JournalSpec {
    const NEVER_WAITS: &[(&str, Invariant)] =
        &[("journal.claim.ready", JRN_4), ("journal.claim.lapsed", JRN_4)];

    fn inspect(rows: &Stored, findings: &mut Findings) {
        findings.for_each_readable(rows.changed::<Entry>(), |event, findings| {
            let Entry { journal, position, key, version, payload, fingerprint, .. } = event;
            let of = |bytes: &[u8]| Id::of(&[key.as_bytes(), &version.to_be_bytes(), bytes]);
            findings.require(ALL_10, payload.as_deref().map(of) == Some(fingerprint), || {
                format!("event {position} of journal {journal:?} does not match its fingerprint")
            });
        });
        findings.require_readable(rows.changed::<Consumer>());
        findings.require_readable(rows.changed::<Head>());
        findings.require_readable(rows.changed::<Note>());
        if rows.touches(&[Book::TABLE, Entry::TABLE, Consumer::TABLE, Head::TABLE, Note::TABLE]) {
            inspect_counts(rows, findings);
            NotedRange::load_each(rows).for_each(|noted| inspect_range(rows, &noted, findings));
        }
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        let known: usize = self.0.values().map(|journal| journal.events.len()).sum();
        let stored = rows.count::<Entry>();
        require!(JRN_1, stored == known, "{stored} events are stored, but should be {known}");
        for row in rows.changed::<Entry>() {
            let Entry { journal, position, id, key, observed_at, known_until, .. } = row?;
            let event = self.0.get(&journal).and_then(|journal| journal.events.get(&position));
            let expected = event.map(|e| (&e.id, &e.key, e.observed_at, e.known_until));
            let is_same = expected == Some((&id, &key, observed_at, known_until));
            require!(JRN_1, is_same, "event {position} is not stored as it was accepted");
        }
        for (name, journal) in &self.0 {
            if let Some(book) = rows.get::<Book>(&key![name])? {
                let Book { capacity, when_full, max_attempts, retention, window, .. } = book;
                let settings = Settings { capacity, when_full, max_attempts, retention, window };
                require!(ALL_9, settings == journal.rules.current, "{name:?} has other rules");
                require!(JRN_7, book.dropped.get() == journal.dropped, "a drop went uncounted");
            }
            for (consumer, debts) in &journal.consumers {
                if !journal.behind.contains(consumer) {
                    debts.mirrors(name, consumer, rows)?;
                }
            }
        }
        Ok(())
    }
}

impl Debts {
    /// Each event whose turn it is, and each that is set aside, has a head that agrees with it.
    fn mirrors(&self, journal: &Text, consumer: &Text, rows: &Stored) -> Verdict {
        let aside = self.0.iter().filter(|(_, d)| !d.is_open() && d.phase != Phase::Acknowledged);
        for (position, debt) in self.heads().chain(aside.map(|(&at, debt)| (at, debt))) {
            let slot = if debt.is_open() && !debt.is_requeued { IN_ORDER } else { position };
            let Some(head) = rows.get::<Head>(&key![journal, consumer, debt.key, slot])? else {
                return Err(JRN_1.broken(format!("{consumer:?} will never get event {position}")));
            };
            let expected = match debt.phase {
                Phase::Waiting => (State::Ready, Some(AT_ONCE), None),
                Phase::Leased { by: None, .. } => (State::Relinquished, debt.expiry(), None),
                Phase::Leased { by, .. } => (State::Leased, debt.expiry(), by),
                Phase::Dropped { .. } => (State::Dropped, debt.expiry(), None),
                Phase::Quarantined { .. } => (State::Quarantined, None, None),
                Phase::Purged | Phase::Acknowledged => (State::Purged, None, None),
            };
            let at = head.position;
            require!(JRN_2, at == position, "event {at} is stored as next, but {position} is");
            let is_same = (head.state, head.due_at, head.claim) == expected;
            require!(JRN_2, is_same, "event {at} is stored as {}, with another lease", head.state);
            require!(JRN_3, head.fence == debt.fence, "event {at} is stored with another fence");
            require!(JRN_5, head.attempts == debt.attempts, "event {at} has other attempts");
        }
        Ok(())
    }
}

fn inspect_counts(rows: &Stored, findings: &mut Findings) {
    let mut books = rows.select().order_by([Book::journal]);
    let mut events = rows.select().without(Entry::payload).order_by([Entry::journal]);
    while let Some(key) = find_lowest_key([books.peek_key(&[]), events.peek_key(&[])]) {
        let name = &key[0];
        let book = findings.readable(books.take_group(&key)).pop();
        let (counted, last) = book.map_or((0, 0), |book| (book.stored, book.last));
        let mut stored = 0;
        let mut highest_position = i64::MIN;
        for event in events.take_group(&key).flatten() {
            stored += 1;
            highest_position = highest_position.max(event.position);
        }
        findings.require(JRN_7, stored == counted as usize, || {
            format!("journal {name:?} stores {stored} events, but counts {counted}")
        });
        findings.require(JRN_2, highest_position <= last, || {
            format!("journal {name:?} has an event after its latest position, {last}")
        });
    }
}

/// Checks the heads and the events whose positions `noted` covers.
fn inspect_range(rows: &Stored, noted: &NotedRange, findings: &mut Findings) {
    let mut books = rows.select().order_by([Book::journal]);
    let mut consumers = rows.select().order_by([Consumer::journal]);
    let mut heads =
        rows.select().without(Head::detail).order_by([Head::journal, Head::key, Head::position]);
    let events = rows.select().without(Entry::payload);
    let mut events = events.order_by([Entry::journal, Entry::key, Entry::position]);
    while let Some(name) = find_lowest_key([heads.peek_key(&[]), events.peek_key(&[])]) {
        let book = books.find_row(&name).and_then(Result::ok);
        let consumers = consumers.take_group(&name).flatten();
        let journal = JournalInspector {
            reviewed: book.and_then(|book| book.review_after).unwrap_or(i64::MAX),
            consumers: consumers.map(|consumer| (consumer.name.clone(), consumer)).collect(),
            noted,
        };
        while let Some(key) = find_lowest_key([heads.peek_key(&name), events.peek_key(&name)]) {
            journal.inspect_key(&key, &mut heads, &mut events, findings);
        }
    }
}

/// What the heads and the events of one journal are checked against.
struct JournalInspector<'a> {
    /// Later events need no note yet.
    reviewed: i64,
    consumers: BTreeMap<Text, Consumer>,
    noted: &'a NotedRange,
}

/// A head, and the stored events that it stands for.
struct HeadCount {
    head: Head,
    has_event: bool,
    depth: usize,
}

impl JournalInspector<'_> {
    /// Consumes and checks the heads and the events of one ordering key, by ascending position.
    fn inspect_key(
        &self,
        key: &[Value],
        heads: &mut SortedRows<Head>,
        events: &mut SortedRows<Entry>,
        findings: &mut Findings,
    ) {
        // The heads so far that stand for later events too: at most one for each consumer.
        let mut in_order: Vec<HeadCount> = Vec::new();
        while let Some(position) = find_lowest_key([heads.peek_key(key), events.peek_key(key)]) {
            let event = events.take_group(&position).flatten().last();
            let has_event = event.is_some();
            let mut is_owed = false;
            for head in heads.take_group(&position).flatten() {
                let is_registered = self.get_last_covered(&head).is_some();
                if is_registered && head.slot == IN_ORDER {
                    in_order.push(HeadCount { head, has_event, depth: 0 });
                    continue;
                }
                is_owed |=
                    is_registered && head.slot == head.position && head.state != State::Purged;
                self.inspect_head(HeadCount { head, has_event, depth: has_event.into() }, findings);
            }
            let Some(event) = event else { continue };
            for HeadCount { head, depth, .. } in &mut in_order {
                *depth += usize::from(Some(event.position) <= self.get_last_covered(head));
            }
            if !is_owed && in_order.is_empty() {
                self.inspect_acknowledged(&event, findings);
            }
        }
        in_order.into_iter().for_each(|count| self.inspect_head(count, findings));
    }

    /// The last position that the heads of `head`'s consumer account for, if it is registered.
    fn get_last_covered(&self, head: &Head) -> Option<i64> {
        let consumer = self.consumers.get(&head.consumer)?;
        match consumer.membership {
            Membership::Active => Some(i64::MAX),
            Membership::Joining => Some(consumer.joined_through),
            Membership::Leaving => None,
        }
    }

    fn inspect_head(&self, count: HeadCount, findings: &mut Findings) {
        let HeadCount { head, has_event, depth } = count;
        let Head { journal, consumer, position, .. } = &head;
        if !self.noted.covers(journal, *position) {
            return;
        }
        let is = |what: &str| {
            format!("the head of {consumer:?} at event {position} of {journal:?} {what}")
        };
        findings.require(JRN_1, self.consumers.contains_key(consumer), || is("has no consumer"));
        if self.get_last_covered(&head).is_none() {
            return;
        }
        findings.require(JRN_1, has_event != (head.state == State::Dropped), || is("has no event"));
        findings.require(JRN_1, head.depth as usize == depth, || is("miscounts its events"));
        let is_aside = matches!(head.state, State::Quarantined | State::Purged);
        findings.require(JRN_1, is_aside == head.due_at.is_none(), || is("is due when it is not"));
        let is_listed = head.reason.is_some() == (head.state == State::Quarantined);
        findings.require(JRN_5, is_listed, || is("disagrees with its quarantine"));
    }

    /// An event that no head stands for can be found, to be pruned or to give way.
    fn inspect_acknowledged(&self, event: &Entry, findings: &mut Findings) {
        let Entry { journal, position, .. } = event;
        if *position > self.reviewed || !self.noted.covers(journal, *position) {
            return;
        }
        let has_consumer =
            |membership| self.consumers.values().any(|consumer| consumer.membership == membership);
        let is_found = self.noted.contains(journal, *position)
            || has_consumer(Membership::Joining)
            || !has_consumer(Membership::Active);
        findings.require(JRN_1, is_found, || {
            format!("event {position} of {journal:?} is neither owed nor noted as acknowledged")
        });
    }
}
