//! What can be asked of the audit trail, and what it answers.

use core::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use crate::{Id, Invalid, Span, Text, Timestamp};

/// The most records in one page.
pub const MAX_PAGE: u32 = 1024;
/// How long a record is kept, unless it is set otherwise.
pub const DEFAULT_RETENTION: Span = Span::days(90);

/// What a caller puts on record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// The record's identity.
    pub id: Id,
    /// Who proved their identity: 1 to 512 bytes.
    pub authenticated: Text,
    /// In whose name they acted: 1 to 512 bytes.
    pub effective: Text,
    /// What they acted on: 1 to 512 bytes.
    pub object: Text,
    /// Stands for what they asked, without revealing it.
    pub fingerprint: Fingerprint,
    /// How it went: 1 to 128 bytes.
    pub outcome: Text,
    /// Anything else worth knowing.
    #[serde(default)]
    pub metadata: Metadata,
}

impl Entry {
    /// An entry of a `principal` who acted in their own name, with no metadata.
    pub fn new(
        id: impl Into<Id>,
        principal: impl Into<Text>,
        object: impl Into<Text>,
        fingerprint: Fingerprint,
        outcome: impl Into<Text>,
    ) -> Self {
        let (id, object, outcome) = (id.into(), object.into(), outcome.into());
        let (effective, metadata): (Text, _) = (principal.into(), Metadata::default());
        let authenticated = effective.clone();
        Self { id, authenticated, effective, object, fingerprint, outcome, metadata }
    }

    /// The same entry, of one who acted in the name of `effective`.
    pub fn acting_as(self, effective: impl Into<Text>) -> Self {
        Self { effective: effective.into(), ..self }
    }

    /// The same entry, with `metadata`.
    pub fn with_metadata(self, metadata: Metadata) -> Self {
        Self { metadata, ..self }
    }
}

/// Thirty-two bytes that stand for a command. It is written as hexadecimal digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    /// The SHA-256 of `command`.
    pub fn of(command: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(command).into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = Text::deserialize(deserializer)?;
        hex::FromHex::from_hex(&*digits).map(Self).map_err(de::Error::custom)
    }
}

/// The text of a JSON object, which comes back exactly as it went in.
///
/// An append refuses it (AUD-4) if it has more than 32 entries or 16 KiB, or if a key at any depth
/// is not 1 to 128 bytes long or contains `password`, `secret`, `token`, `credential` or
/// `authorization`, in any letter case.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Metadata(pub Text);

impl Metadata {
    /// `value` as JSON.
    pub fn json(value: &impl Serialize) -> Result<Self, Invalid> {
        let unfit = |error| Invalid::new("the metadata", error, "fit for JSON");
        serde_json::to_string(value).map(|json| Self(json.into())).map_err(unfit)
    }

    /// Reads the text as JSON.
    pub fn parse<T: de::DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(&self.0)
    }
}

impl Default for Metadata {
    fn default() -> Self {
        Self("{}".into())
    }
}

/// Shows the size only: metadata that is yet to be checked may hold a password.
impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Metadata({} bytes)", self.0.len())
    }
}

/// An entry, as the trail keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    /// What was put on record.
    #[serde(flatten)]
    pub entry: Entry,
    /// The database's clock when it was appended.
    pub at: Timestamp,
    /// The same for all records of one transaction.
    pub transaction: Id,
    /// The protocol whose administrative call left it, or `None` if a caller appended it.
    #[serde(default)]
    pub origin: Option<Text>,
    /// When its retention ends.
    pub keep_until: Timestamp,
}

/// Adds a record, and answers with its time. The entry's id is the call's identity: the same id
/// with another entry is a conflict, while `transaction` may differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Append {
    /// What to put on record.
    #[serde(flatten)]
    pub entry: Entry,
    /// Names the transaction of the work.
    pub transaction: Id,
}

/// Lists records in the order of their times, and of their ids at one time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    /// Only the records of this object.
    pub object: Option<Text>,
    /// Only the records from this time on.
    pub since: Option<Timestamp>,
    /// Only the records before this time.
    pub before: Option<Timestamp>,
    /// Whether to start from the latest.
    pub newest_first: bool,
    /// The time and the id of the last record of the page before.
    pub after: Option<(Timestamp, Id)>,
    /// The most to list: 1 to 1,024, by default 100.
    pub limit: u32,
}

impl Default for Page {
    fn default() -> Self {
        Self {
            object: None,
            since: None,
            before: None,
            newest_first: false,
            after: None,
            limit: 100,
        }
    }
}

impl Page {
    /// The first page of the records of `object`.
    pub fn of(object: impl Into<Text>) -> Self {
        Self { object: Some(object.into()), ..Self::default() }
    }

    /// The page that follows the record `last`.
    pub fn following(self, last: &Record) -> Self {
        Self { after: Some((last.at, last.entry.id)), ..self }
    }
}

/// Reads the first records of a [`Page`], as many as its `limit` and `max_bytes` allow.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReadPage {
    /// The records to list.
    #[serde(flatten)]
    pub page: Page,
    /// The total length of metadata at which the page ends, after the record that reaches it: 1 to
    /// 4 MiB, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u32>,
}

/// Removes records whose retention has ended, earliest end first, and answers with their ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prune {
    /// The most records to remove: 1 to 10,000.
    pub limit: u32,
}

/// Sets, for every replica, how long the records appended from now on are kept (ALL-9).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Configure {
    /// The call's identity.
    pub id: Id,
    /// At least a day, because a record is also the memory of its append (ALL-2).
    pub retention: Span,
}
