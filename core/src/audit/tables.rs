//! What the audit trail stores.

use super::{DEFAULT_RETENTION, Entry, Fingerprint, Metadata, Record};
use crate::{Id, Span, Text, Timestamp, table};

table! {
    /// A [`Record`]. The database refuses to change it, or to remove it early (AUD-2).
    pub struct AuditRecord in "audit_records" {
        /// See [`Entry::id`].
        id: Id,
        /// See [`Record::at`].
        at: Timestamp,
        /// See [`Record::transaction`].
        transaction: Id,
        /// See [`Record::origin`].
        origin: Option<Text>,
        /// See [`Entry::authenticated`].
        authenticated: Text,
        /// See [`Entry::effective`].
        effective: Text,
        /// See [`Entry::object`].
        object: Text,
        /// See [`Entry::fingerprint`].
        fingerprint: [u8; 32],
        /// See [`Entry::outcome`].
        outcome: Text,
        /// See [`Entry::metadata`].
        metadata: Text,
        /// See [`Record::keep_until`].
        keep_until: Timestamp,
    }
    key [id],
    index TIME [at],
    index OBJECT [object, at],
    index EXPIRY [keep_until],
    append_only keep_until,
}

impl From<Record> for AuditRecord {
    fn from(Record { entry, at, transaction, origin, keep_until }: Record) -> Self {
        Self {
            id: entry.id,
            at,
            transaction,
            origin,
            authenticated: entry.authenticated,
            effective: entry.effective,
            object: entry.object,
            fingerprint: entry.fingerprint.0,
            outcome: entry.outcome,
            metadata: entry.metadata.0,
            keep_until,
        }
    }
}

impl From<AuditRecord> for Record {
    fn from(row: AuditRecord) -> Self {
        let AuditRecord { id, authenticated, effective, object, outcome, .. } = row;
        let (fingerprint, metadata) = (Fingerprint(row.fingerprint), Metadata(row.metadata));
        let entry = Entry { id, authenticated, effective, object, fingerprint, outcome, metadata };
        let AuditRecord { at, transaction, origin, keep_until, .. } = row;
        Self { entry, at, transaction, origin, keep_until }
    }
}

table! {
    /// The trail's rules: one row, or none for the defaults.
    pub struct AuditSettings in "audit_settings" {
        /// Always `audit`.
        trail: Text,
        /// How long a new record is kept.
        retention: Span,
    }
    key [trail],
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { trail: "audit".into(), retention: DEFAULT_RETENTION }
    }
}
