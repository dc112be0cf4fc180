//! What can be asked of credentials and snapshots, and what they answer.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Standing, Terms};
use crate::quota::{Class, Status};
use crate::{Conflict, Id, Text, Timestamp};

/// The most entries in one page.
pub const MAX_PAGE: u32 = 4096;
/// The highest generation that a publisher may state. It leaves room for any number of removals.
pub const MAX_GENERATION: u64 = 1 << 62;

/// A credential. Its secret is never stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Credential {
    /// Its id, which is also the identity of its issue.
    pub id: Id,
    /// Its account.
    pub account: Text,
    /// Whom it authenticates: 1 to 256 bytes. No other credential ever has this principal.
    pub principal: Text,
    /// The digest of its secret.
    pub digest: [u8; 32],
    /// The first instant at which it is dead.
    pub expires_at: Option<Timestamp>,
}

/// Adds a credential to an existing account, and answers with the time of issue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Issue {
    /// Who asks, for the audit trail: 1 to 256 bytes.
    pub by: Text,
    /// The credential.
    pub credential: Credential,
    /// The most live credentials that the account may then have. It costs as much as reading them.
    pub bound: Option<u32>,
}

/// Ends a credential for good, tombstones its principal, and answers with the time of revocation.
/// If it was already revoked, the answer is a repeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revoke {
    /// Who asks, for the audit trail.
    pub by: Text,
    /// The credential's id.
    pub credential: Id,
}

/// Stores a principal's snapshot, and answers with what was stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Publish {
    /// Who asks, for the audit trail.
    pub by: Text,
    /// The call's identity.
    pub id: Id,
    /// The principal.
    pub principal: Text,
    /// The generation to store, which must be higher than the present one. `None` is the next.
    pub generation: Option<u64>,
    /// The generation that the publisher last saw, or 0. A newer tombstone refuses it (ACC-5).
    pub seen: u64,
    /// The terms.
    pub terms: Terms,
}

/// Leaves a tombstone, even for an unknown principal, and answers with its generation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Remove {
    /// Who asks, for the audit trail.
    pub by: Text,
    /// The call's identity.
    pub id: Id,
    /// The principal.
    pub principal: Text,
}

/// Why a credential or a snapshot was not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// There is no such account.
    #[error("no such account")]
    UnknownAccount,
    /// There is no such credential.
    #[error("no such credential")]
    UnknownCredential,
    /// Another credential has, or had, this principal.
    #[error("another credential has this principal")]
    PrincipalTaken,
    /// The account has no room under the bound.
    #[error("the account already has {live} live credentials")]
    AtBound {
        /// How many live credentials it has.
        live: u32,
    },
    /// The snapshot's credential is not that of its account and principal.
    #[error("the credential is not that of this account and principal")]
    WrongCredential,
    /// The principal's credential is revoked, or the snapshot's has expired.
    #[error("the credential is dead")]
    DeadCredential,
    /// The principal was removed after the publisher last looked.
    #[error("the principal was removed at generation {generation}")]
    Removed {
        /// The generation of its latest tombstone.
        generation: u64,
    },
    /// The stated generation is not higher than the present one.
    #[error("the principal is already at generation {generation}")]
    Superseded {
        /// The present generation.
        generation: u64,
    },
    /// The terms disagree with the account.
    #[error("the account is {status} and {class}")]
    Disagrees {
        /// The account's status.
        status: Status,
        /// The account's class.
        class: Class,
    },
    /// The identity was already used for something else.
    #[error("{}", Conflict)]
    Conflict,
}

impl From<Conflict> for Refusal {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}

/// Lists credentials in the order of their ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Credentials {
    /// Lists all of this account's. Without one, it lists the live ones of every account.
    pub account: Option<Text>,
    /// The [`next`](CredentialPage::next) of the page before.
    pub after: Option<Id>,
    /// The most credentials to look at: 1 to 4,096.
    pub limit: u32,
}

/// A page of credentials, read in one snapshot with its revision (ACC-3).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CredentialPage {
    /// It rises with every issue and revocation. Pages of one revision belong together.
    pub revision: u64,
    /// The credentials. A page of live ones may be short, or empty, and still not be the last.
    pub credentials: Vec<Listed>,
    /// Where to go on, unless this is the last page.
    pub next: Option<Id>,
}

/// A credential and its history.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Listed {
    /// The credential.
    pub credential: Credential,
    /// When it was issued.
    pub issued_at: Timestamp,
    /// When it was revoked.
    pub revoked_at: Option<Timestamp>,
    /// Whether it is neither revoked nor expired.
    pub is_live: bool,
}

/// Reads a credential's [`Activity`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LastUse {
    /// The credential's id.
    pub credential: Id,
}

/// Whether a credential is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// There is no such credential.
    Unknown,
    /// No accepted usage of its account names it.
    NeverUsed,
    /// The latest such usage occurred then. A time to come counts as the time of its ingest.
    UsedAt(Timestamp),
}

/// Reads a principal's [`Standing`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resolve {
    /// The principal.
    pub principal: Text,
}

/// Lists principals, those with a tombstone too, in the order of their names. Only an empty
/// page proves that no more follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Principals {
    /// The last principal of the page before.
    pub after: Option<Text>,
    /// The most to list: 1 to 4,096.
    pub limit: u32,
    /// The total length of snapshots at which the page ends, after the one that reaches it: 1 to
    /// 4 MiB, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// Lists the principals that changed after a cursor, each as it stands now, in the order of their
/// latest changes. So a subscriber that is far behind reads each principal once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changes {
    /// The cursor of the page before.
    pub after: Option<Cursor>,
    /// The most to list: 1 to 4,096.
    pub limit: u32,
    /// The total length of snapshots at which the page ends, after the one that reaches it: 1 to
    /// 4 MiB, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// A subscriber's place among the changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// It rises when a change could not be listed, because its snapshot was corrupt.
    pub epoch: u64,
    /// The number of the last change seen.
    pub position: u64,
}

/// A page of changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Feed {
    /// Whether the cursor was missing or is no longer good, so that the list starts over. What the
    /// subscriber knew, it must not trust unless it is listed again.
    pub resynchronise: bool,
    /// The principals.
    pub changes: Vec<(Text, Standing)>,
    /// Where to go on.
    pub cursor: Cursor,
    /// Whether there is nothing more, for now.
    pub is_current: bool,
}
