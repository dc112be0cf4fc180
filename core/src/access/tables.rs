//! What is stored of credentials and snapshots.

use super::{Credential, Snapshot};
use crate::{Id, Text, Timestamp, json_field, table};

table! {
    /// The one row that guards all the others.
    pub struct Directory in "access_directory" {
        /// Always true.
        only: bool,
        /// How many issues and revocations there have been.
        revision: u64,
        /// How many changes of snapshots there have been.
        position: u64,
        /// How many times a change passed over a corrupt snapshot.
        epoch: u64,
    }
    key [only],
}

impl Default for Directory {
    fn default() -> Self {
        Self { only: true, revision: 0, position: 0, epoch: 0 }
    }
}

table! {
    /// A credential. It is kept for ever, so that its id and its principal are never used again.
    pub struct CredentialRow in "access_credentials" {
        /// Its id.
        id: Id,
        /// Its account.
        account: Text,
        /// Its principal.
        principal: Text,
        /// The digest of its secret.
        digest: [u8; 32],
        /// Its expiry.
        expires_at: Option<Timestamp>,
        /// When it was issued.
        issued_at: Timestamp,
        /// When it was revoked.
        revoked_at: Option<Timestamp>,
        /// Its expiry, or the end of time. It is unset once the credential is revoked, or has made
        /// room for another, so that a clock that steps back cannot revive it (ALL-4).
        live_until: Option<Timestamp>,
    }
    key [id],
    unique PRINCIPAL [principal],
    index OF_ACCOUNT [account],
    index LIVE [account, live_until],
}

impl From<&CredentialRow> for Credential {
    fn from(row: &CredentialRow) -> Self {
        let CredentialRow { id, account, principal, digest, expires_at, .. } = row.clone();
        Self { id, account, principal, digest, expires_at }
    }
}

table! {
    /// A credential's activity. Its account's row guards it, so usage never waits for the directory.
    pub struct ActivityRow in "access_activity" {
        /// The credential.
        credential: Id,
        /// Its account.
        account: Text,
        /// When its latest usage occurred.
        used_at: Option<Timestamp>,
    }
    key [credential],
}

json_field!(Snapshot);

table! {
    /// A principal's snapshot or tombstone. It is kept for ever (ACC-4).
    pub struct SnapshotRow in "access_snapshots" {
        /// The principal.
        principal: Text,
        /// The number of its latest change.
        position: u64,
        /// The generation of its latest tombstone, or 0. It stays when the principal is published
        /// again, because a publish from before the removal may still be on its way (ACC-5).
        tombstone: u64,
        /// The account of its snapshot.
        account: Option<Text>,
        /// Its snapshot, as JSON.
        snapshot: Option<Snapshot>,
    }
    key [principal],
    index OF_ACCOUNT [account],
    index CHANGED [position],
}
