//! Leaving records in the transaction of the work that they describe.

use alloc::vec::Vec;

use super::tables::{AuditRecord, AuditSettings};
use super::{Entry, Fingerprint, Metadata, Record};
use crate::storage::Corrupt;
use crate::transaction::{Insert, Pending, Rows};
use crate::{Command, Id, Span, Text, Timestamp, Tx, key};

/// The records that one transaction adds. It is used like [`Receipts`](crate::receipt::Receipts):
/// opened in the first flight, filled while deciding, and stored last. A protocol that uses it
/// lists [`AuditRecord`] and [`AuditSettings`] among its tables.
pub(crate) struct Trail {
    retention: Span,
    added: Vec<AuditRecord>,
}

impl Trail {
    /// Queues a read of the retention. It takes no lock.
    pub fn open(tx: &Tx) -> impl Future<Output = Result<Self, Corrupt>> + Send + use<> {
        let defaults = AuditSettings::default();
        let row = tx.run("audit.settings", AuditSettings::KEY.get([key![defaults.trail]]));
        async move {
            let retention = row.await.first()?.unwrap_or(defaults).retention;
            Ok(Self { retention, added: Vec::new() })
        }
    }

    /// Adds the record of an administrative call of the protocol `origin`, decided at `now`.
    ///
    /// `entry.id` is the call's identity. That may be used again once its window has ended, so the
    /// record gets an id of its own. The call's `validate` must see to it that the entry passes
    /// [`Entry::check`].
    pub fn record(&mut self, origin: &str, entry: Entry, now: Timestamp) {
        debug_assert_eq!(entry.check(), Ok(()));
        let (object, time) = (entry.object.as_bytes(), now.0.to_be_bytes());
        let id = Id::of(&[origin.as_bytes(), &entry.id.0, object, &entry.fingerprint.0, &time]);
        let transaction = self.added.first().map_or(id, |first| first.transaction);
        self.add(Entry { id, ..entry }, transaction, Some(origin.into()), now);
    }

    pub(super) fn add(
        &mut self,
        entry: Entry,
        transaction: Id,
        origin: Option<Text>,
        at: Timestamp,
    ) {
        let keep_until = at + self.retention;
        self.added.push(Record { entry, at, transaction, origin, keep_until }.into());
    }

    /// Queues the insert of the records, which answers with the ids that were new.
    pub fn store(self, tx: &Tx) -> Pending<Rows<AuditRecord>> {
        tx.run("audit.insert", Insert::rows(self.added).or_skip())
    }
}

impl Entry {
    /// The entry of an administrative call with the identity `id`, on the object `kind/name`.
    pub(crate) fn of_call(
        call: &impl Command,
        id: Id,
        by: &Text,
        (kind, name): (&str, &str),
        facts: &serde_json::Value,
    ) -> Self {
        let fingerprint = Fingerprint::of(serde_json::to_vec(call).expect("calls are plain data"));
        let metadata = Metadata::json(facts).expect("the facts are JSON already");
        Self::new(id, by.clone(), [kind, "/", name].concat(), fingerprint, call.name())
            .with_metadata(metadata)
    }
}
