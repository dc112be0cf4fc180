//! Claiming. It reads at most two pages of heads for each payload version that it can read.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use super::heads::Heads;
use super::*;
use crate::journal::tables::{AT_ONCE, Head, IN_ORDER, State};
use crate::journal::{Claim, Claimed, MAX_BATCH, Reason, Refusal};
use crate::storage::Key;
use crate::transaction::Held;
use crate::{Kind, Lease, Payload, Timestamp};

impl Command for Claim {
    type Outcome = Result<Claimed, Refusal>;
    const NAMES: &[&str] = &["claim"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 256;

    /// Serves the first claim, and those that want the same events. The others run again.
    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let claim = batch[0];
        let only_first = |outcome| {
            let others = batch[1..].iter().map(|_| None);
            Ok([Some(outcome)].into_iter().chain(others).collect())
        };
        let consumer = Consumer::KEY.get([key![claim.journal, claim.consumer]]).for_share();
        let consumer = tx.run("journal.claim.consumer", consumer);
        // Locking what an earlier try chose waits that try out, and shows whether it committed.
        let chosen = claim.chosen.iter().flat_map(|(key, position)| {
            [IN_ORDER, *position].map(|slot| key![claim.journal, claim.consumer, key, slot])
        });
        let chosen = tx.run("journal.claim.resolve", Head::KEY.get(chosen).for_update());
        let book = tx.run("journal.claim.rules", Book::KEY.get([key![claim.journal]]));

        let (consumer, book) = (consumer.await.first()?, book.await.first()?);
        let Some((consumer, book)) = consumer.filter(Consumer::is_registered).zip(book) else {
            return only_first(Err(Refusal::UnknownConsumer));
        };
        if !consumer.is_active() {
            return only_first(Err(Refusal::Unfinished));
        }
        if let Some(repeat) = claim.leased_before(tx, chosen.await.all()?).await? {
            return only_first(Ok(repeat));
        }

        let sharers = batch[1..].iter().filter(|other| claim.may_share(other));
        let limit = sharers.fold(claim.limit, |limit, other| limit.saturating_add(other.limit));
        let joint = Self { limit, ..claim.clone() };
        let held = joint.lock_due(tx).await?;
        let keys: Vec<Key> = held.iter().map(Head::primary_key).collect();
        let (heads, now) = (Heads(held), tx.now().await);
        let (pool, got) = (BTreeMap::new(), Claimed::default());
        let mut round = Round { claim: &joint, now, heads, pool, got };
        round.gather(tx, keys, book.max_attempts).await?;
        let Selection { events, remaining_bytes, suspect } = round.choose(tx).await?;
        let mut chosen = events.into_values();

        // Resolved heads and large payloads take up room that the other claims counted on.
        let Round { mut heads, mut got, .. } = round;
        let is_shared = got == Claimed::default() && remaining_bytes > 0;
        let outcomes = batch.iter().enumerate().map(|(place, call)| {
            (place == 0 || is_shared && claim.may_share(call)).then(|| {
                let own = chosen.by_ref().take(call.limit as usize).filter_map(|(key, event)| {
                    let head = heads.get_mut(&key)?;
                    head.lease_to(call, consumer.fence_floor, now);
                    head.delivery(&event)
                });
                Ok(Claimed { deliveries: own.collect(), suspect, ..mem::take(&mut got) })
            })
        });
        let outcomes = outcomes.collect();
        heads.store(tx, "journal.claim.write");
        Ok(outcomes)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_consumer(&self.journal, &self.consumer)?;
        check_range("the claim's limit", self.limit, 1..=MAX_BATCH)?;
        check_range("the newest version", self.newest_version, 1..=u32::MAX)?;
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        Lease::check_length(self.lease)
    }

    fn weight(&self) -> usize {
        self.limit as usize * Payload::GUESSED_BYTES
    }

    fn doubted(&self, outcome: &Self::Outcome) -> Option<Self> {
        let deliveries = outcome.as_ref().ok()?.deliveries.iter();
        let chosen = deliveries.map(|delivery| (delivery.key.clone(), delivery.position)).collect();
        Some(Self { chosen, ..self.clone() })
    }
}

impl Claim {
    /// Whether both can be served from one read of the heads. A repeat is served by itself, and so
    /// is a claim that may stop at a suspect.
    fn may_share(&self, other: &Self) -> bool {
        (&self.journal, &self.consumer) == (&other.journal, &other.consumer)
            && self.newest_version == other.newest_version
            && self.max_bytes == other.max_bytes
            && [self, other].iter().all(|claim| claim.chosen.is_empty() && !claim.stop_at_suspect)
    }

    /// Queues a probe for the highest version below `bound` that any head has.
    fn version_below(
        &self,
        tx: &Tx,
        bound: i64,
    ) -> impl Future<Output = Result<Option<i64>, Corrupt>> + Send + use<> {
        let range = Range::under(key![self.journal, self.consumer]).before(key![bound]);
        let rows = tx.run("journal.claim.version", Head::DUE.scan(range, 1).descending());
        async { rows.await.raw().first().map(|row| Head::version.read(row)).transpose() }
    }

    /// Locks the oldest ready heads and the first lapsed ones. Going version by version keeps
    /// newer events out of the way, however many there are (JRN-6).
    async fn lock_due(&self, tx: &Tx) -> Result<Held<Head>, Corrupt> {
        let (mut heads, mut next) = (Held::default(), Some(self.newest_version.into()));
        while let Some(version) = next {
            let older = self.version_below(tx, version);
            let ready = Range::under(key![self.journal, self.consumer, version, AT_ONCE]);
            let leased = Range::under(key![self.journal, self.consumer, version]);
            let lapsed = leased.after(key![AT_ONCE]).due();
            let ready = tx.sweep("journal.claim.ready", Head::DUE.scan(ready, self.limit));
            let lapsed = tx.sweep("journal.claim.lapsed", Head::DUE.scan(lapsed, self.limit));
            heads.absorb(ready.await.rows);
            heads.absorb(lapsed.await.rows);
            next = older.await?;
        }
        Ok(heads)
    }

    /// Reads the events at `positions`, and returns the readable ones with the position up to which
    /// `max_bytes` allowed reading.
    async fn read_events(
        &self,
        tx: &Tx,
        positions: Vec<i64>,
        max_bytes: u32,
    ) -> Result<(BTreeMap<i64, Entry>, i64), Corrupt> {
        let keys = positions.into_iter().map(|position| key![self.journal, position]);
        let get = Entry::KEY.get(keys).limit_bytes(Entry::payload, max_bytes);
        let rows = tx.run("journal.claim.events", get).await;
        let readable = rows.each().flatten().filter(|event| event.payload.is_some());
        let events = readable.map(|event| (event.position, event)).collect();
        Ok((events, get_last_position_read(&rows)?))
    }

    async fn leased_before(
        &self,
        tx: &Tx,
        mut heads: Vec<Head>,
    ) -> Result<Option<Claimed>, Corrupt> {
        heads.retain(|head| head.claim == Some(self.id));
        heads.sort_by_key(|head| head.position);
        let positions = heads.iter().map(|head| head.position).collect();
        // The earlier try has kept to the byte limit.
        let (events, _) = self.read_events(tx, positions, u32::MAX).await?;
        let deliveries = heads.iter().map(|head| {
            let unreadable =
                || Corrupt::row::<Entry>(&key![self.journal, head.position], "it is unreadable");
            events.get(&head.position).and_then(|e| head.delivery(e)).ok_or_else(unreadable)
        });
        let deliveries = deliveries.collect::<Result<Vec<_>, _>>()?;
        let Some(last) = deliveries.last() else { return Ok(None) };
        let suspect = (self.stop_at_suspect && last.attempt > 1).then_some(last.position);
        Ok(Some(Claimed { deliveries, suspect, repeat: true, ..Claimed::default() }))
    }
}

/// The events that a claim has chosen.
struct Selection {
    /// By position, each with the key of its head.
    events: BTreeMap<i64, (Key, Entry)>,
    remaining_bytes: u32,
    suspect: Option<i64>,
}

/// A claim at work on the heads that it has locked.
struct Round<'a> {
    claim: &'a Claim,
    now: Timestamp,
    heads: Heads,
    /// The heads that could be leased, by position.
    pool: BTreeMap<i64, Key>,
    got: Claimed,
}

impl Round<'_> {
    /// Fills the pool. A key whose event is dropped or out of attempts offers its next (JRN-5).
    async fn gather(&mut self, tx: &Tx, keys: Vec<Key>, max_attempts: u32) -> Result<(), Corrupt> {
        let mut resolved = Vec::new();
        for key in keys {
            let Some(head) = self.heads.get_mut(&key).filter(|head| head.is_due(self.now)) else {
                continue;
            };
            if head.state == State::Dropped {
                self.got.passed.push(head.position);
                head.resolve();
                resolved.push(key);
            } else if head.attempts >= max_attempts {
                resolved.extend(self.quarantine(key, Reason::Exhausted));
            } else {
                self.pool.insert(head.position, key);
            }
        }
        self.offer_next(tx, resolved).await
    }

    /// Gives the oldest of the pool by position, and quarantines those that prove unreadable.
    async fn choose(&mut self, tx: &Tx) -> Result<Selection, Corrupt> {
        let limit = self.claim.limit as usize;
        let remaining_bytes = self.claim.max_bytes.unwrap_or(MAX_READ_BYTES);
        let mut chosen = Selection { events: BTreeMap::new(), remaining_bytes, suspect: None };
        let mut unreadable_count = 0;
        while !self.pool.is_empty()
            && chosen.events.len() < limit
            && chosen.remaining_bytes > 0
            && chosen.suspect.is_none()
            && unreadable_count <= limit
        {
            let positions = self.list_oldest(limit - chosen.events.len());
            let read = self.claim.read_events(tx, positions.clone(), chosen.remaining_bytes);
            let (mut events, last_position) = read.await?;
            let mut resolved = Vec::new();
            for position in positions.into_iter().take_while(|position| *position <= last_position)
            {
                let key = self.pool.remove(&position).expect("the position is from the pool");
                let Some((head, event)) = self.heads.get_mut(&key).zip(events.remove(&position))
                else {
                    unreadable_count += 1;
                    resolved.extend(self.quarantine(key, Reason::Malformed));
                    continue;
                };
                // They differ if the event's row was corrupt for a while.
                head.version = event.version;
                if head.version <= self.claim.newest_version {
                    let byte_count = event.payload.as_ref().map_or(0, |bytes| bytes.len() as u32);
                    chosen.remaining_bytes = chosen.remaining_bytes.saturating_sub(byte_count);
                    chosen.suspect = head.stops(self.claim).then_some(position);
                    chosen.events.insert(position, (key, event));
                }
            }
            self.offer_next(tx, resolved).await?;
        }
        Ok(chosen)
    }

    /// Up to `max_count` of the lowest positions in the pool, ending with the first suspect.
    fn list_oldest(&self, max_count: usize) -> Vec<i64> {
        let mut positions = Vec::new();
        for (&position, key) in self.pool.iter().take(max_count) {
            positions.push(position);
            if self.heads.get(key).is_some_and(|head| head.stops(self.claim)) {
                break;
            }
        }
        positions
    }

    /// Quarantines a head's event, and gives the key back if the head has to move on.
    fn quarantine(&mut self, key: Key, reason: Reason) -> Option<Key> {
        let head = self.heads.get_mut(&key)?;
        self.got.quarantined.push((head.position, reason));
        let kept = head.quarantine(reason, None)?;
        self.heads.add(Some(kept));
        Some(key)
    }

    async fn offer_next(&mut self, tx: &Tx, resolved: Vec<Key>) -> Result<(), Corrupt> {
        self.heads.move_on(tx, &resolved).await?;
        for key in resolved {
            let head = self.heads.get(&key).filter(|h| h.version <= self.claim.newest_version);
            self.pool.extend(head.map(|head| (head.position, key)));
        }
        Ok(())
    }
}
