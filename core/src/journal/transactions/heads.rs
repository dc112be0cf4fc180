//! A working copy of heads, which come and go as well as change.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::journal::rules::Mark;
use crate::journal::tables::{Consumer, Entry, Head, IN_ORDER};
use crate::storage::{Corrupt, Key, Range, Value};
use crate::transaction::{Delete, Held};
use crate::{Abort, Text, Tx, key};

pub struct Heads(pub Held<Head>);

impl Heads {
    /// Queues the lock of the heads with these keys. A transaction waits for heads only once.
    pub fn lock<I: IntoIterator<Item = Key>>(
        tx: &Tx,
        site: &'static str,
        keys: I,
    ) -> impl Future<Output = Result<Self, Corrupt>> + Send + use<I> {
        let rows = tx.run(site, Head::KEY.get(keys).for_update());
        async { rows.await.hold().map(Self) }
    }

    /// Makes sure that no head with these keys has appeared. A lock misses one that was made by
    /// the transaction it waited for, and taking it now would break the lock order.
    pub async fn confirm(&self, tx: &Tx, keys: Vec<Key>) -> Result<(), Abort> {
        let missing = keys.into_iter().filter(|key| self.0.get(key).is_none());
        let appeared = tx.run("journal.heads.confirm", Head::KEY.get(missing)).await;
        if appeared.raw().is_empty() { Ok(()) } else { Err(Abort::Again) }
    }

    pub fn get(&self, key: &Key) -> Option<&Head> {
        self.0.get(key).filter(|head| !head.is_spent())
    }

    pub fn get_mut(&mut self, key: &Key) -> Option<&mut Head> {
        self.0.get_mut(key).filter(|head| !head.is_spent())
    }

    pub fn add(&mut self, head: Option<Head>) {
        head.into_iter().for_each(|head| self.0.put(head));
    }

    /// Makes a consumer owed an event that comes after all that it is owed so far.
    pub fn admit(&mut self, consumer: &Consumer, key: &Text, event: Mark) {
        match self.get_mut(&consumer.head(key, IN_ORDER)) {
            Some(head) => head.depth += 1,
            None => self.0.put(Head::new(consumer, key, event)),
        }
    }

    /// Moves resolved heads to the next events of their keys.
    pub async fn move_on(&mut self, tx: &Tx, keys: &[Key]) -> Result<(), Corrupt> {
        let heads = keys.iter().filter_map(|key| self.get(key));
        let next = Successors::read(tx, heads.map(|h| (&h.journal, &h.key, h.position))).await?;
        keys.iter().try_for_each(|key| self.get_mut(key).map_or(Ok(()), |head| next.advance(head)))
    }

    pub fn store(mut self, tx: &Tx, site: &'static str) {
        let spent = self.0.iter().filter(|head| head.is_spent()).map(Head::primary_key);
        let spent: Vec<Key> = spent.collect();
        spent.iter().for_each(|key| drop(self.0.remove(key)));
        tx.run("journal.heads.delete", Delete::<Head>::keys(spent));
        self.0.store(tx, site);
    }
}

/// The events that follow some others in their keys, by journal, key and position.
pub struct Successors(BTreeMap<(Text, Text, i64), Mark>);

impl Successors {
    /// Queues the read, which is one index probe for each. Queue it after locking the heads.
    pub fn read<'a, I: IntoIterator<Item = (&'a Text, &'a Text, i64)>>(
        tx: &Tx,
        events: I,
    ) -> impl Future<Output = Result<Self, Corrupt>> + Send + use<I> {
        let after = |(journal, key, position): (&Text, &Text, i64)| {
            Range::under(key![journal, key]).after(key![position])
        };
        let unread = [Entry::payload, Entry::id, Entry::fingerprint, Entry::known_until];
        let scan = Entry::OF_KEY.scan_each(events.into_iter().map(after), 1);
        let rows = tx.run("journal.heads.next", unread.into_iter().fold(scan, |s, c| s.without(c)));
        async {
            let rows = rows.await;
            let found = rows.raw().iter().map(|row| {
                let mark = mark(row)?;
                Ok(((Entry::journal.read(row)?, Entry::key.read(row)?, mark.position), mark))
            });
            found.collect::<Result<_, _>>().map(Self)
        }
    }

    /// Moves a resolved head to the next event of its key.
    pub fn advance(&self, head: &mut Head) -> Result<(), Corrupt> {
        let mut later = self.0.range((head.journal.clone(), head.key.clone(), head.position + 1)..);
        match later.next() {
            Some(((journal, key, _), next)) if (journal, key) == (&head.journal, &head.key) => {
                head.move_to(*next);
                Ok(())
            }
            _ => Err(Corrupt::row::<Head>(&head.primary_key(), "it counts a missing event")),
        }
    }
}

/// Reads what a head needs from an event's row. An event whose version is corrupt must not block
/// its key: under version 0 any claim finds it, and quarantines it as malformed (JRN-5).
pub fn mark(row: &[Value]) -> Result<Mark, Corrupt> {
    let (position, observed_at) = (Entry::position.read(row)?, Entry::observed_at.read(row)?);
    Ok(Mark { position, observed_at, version: Entry::version.read(row).unwrap_or(0) })
}
