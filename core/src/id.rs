//! Identities and fingerprints.

use alloc::string::{String, ToString};
use core::{fmt, ops::Range, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Invalid, Span, Text};

/// The shortest time for which a budget or a quota account can be set to remember an id. A client
/// may resolve a lost reply for this long without knowing the setting.
pub const MIN_WINDOW: Span = Span::seconds(60);

/// Marks the ids that the library generates. It makes them UUIDs of version 8, the version for
/// custom layouts, so no key from a standard UUID generator has it.
const MARKER: [u8; 4] = [0x8F, 0xE9, 0xB0, 0x57];
const MARKER_RANGE: Range<usize> = 6..10;

/// A 128-bit identity. It is a `uuid` in Postgres, and is written like one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u8; 16]);

impl Id {
    /// The fingerprint of a list of byte strings: half of a SHA-256 that respects their boundaries.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        let digest = hash.finalize();
        Self(core::array::from_fn(|position| digest[position]))
    }

    /// Generates an id from the low 96 bits of `random`. Its text converts back to the same id.
    pub fn from_random(random: u128) -> Self {
        let mut bytes = random.to_be_bytes();
        bytes.copy_within(MARKER.len()..MARKER_RANGE.end, 0);
        bytes[MARKER_RANGE].copy_from_slice(&MARKER);
        Self(bytes)
    }

    fn is_generated(self) -> bool {
        self.0[MARKER_RANGE] == MARKER
    }

    fn hash_key(key: &str) -> Self {
        Self::of(&[key.as_bytes()])
    }
}

impl From<u128> for Id {
    fn from(number: u128) -> Self {
        Self(number.to_be_bytes())
    }
}

/// The id that an idempotency key stands for. The text of an id that the library generated is that
/// id. Any other key is hashed, even one that is a UUID: [`str::parse`] reads those literally.
impl From<&str> for Id {
    fn from(key: &str) -> Self {
        IdCandidates::from(key).id
    }
}

impl From<&String> for Id {
    fn from(key: &String) -> Self {
        key.as_str().into()
    }
}

impl From<String> for Id {
    fn from(key: String) -> Self {
        key.as_str().into()
    }
}

/// The ids that a caller's key may refer to.
///
/// A UUID in text is ambiguous: it is either a key, which is hashed, or the text of an id. Only the
/// stored rows can tell which, so a call that looks up an existing record tries both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdCandidates {
    /// The key as an [`Id`]. A new record is stored under this.
    pub id: Id,
    /// The other interpretation, which applies if only it has a record.
    pub alias: Option<Id>,
}

impl From<&str> for IdCandidates {
    fn from(key: &str) -> Self {
        let hash = Id::hash_key(key);
        match Uuid::try_parse(key).ok().map(|uuid| Id(uuid.into_bytes())) {
            Some(literal) if literal.is_generated() => Self { id: literal, alias: Some(hash) },
            literal => Self { id: hash, alias: literal },
        }
    }
}

impl From<&String> for IdCandidates {
    fn from(key: &String) -> Self {
        key.as_str().into()
    }
}

impl From<String> for IdCandidates {
    fn from(key: String) -> Self {
        key.as_str().into()
    }
}

impl From<Id> for IdCandidates {
    fn from(id: Id) -> Self {
        // The record may have been created from the text of `id`.
        Self { id, alias: (!id.is_generated()).then(|| Id::hash_key(&id.to_string())) }
    }
}

impl From<u128> for IdCandidates {
    fn from(number: u128) -> Self {
        Id::from(number).into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, byte) in self.0.iter().enumerate() {
            let dash = if matches!(position, 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = u128::from_str_radix(&text.replace('-', ""), 16);
        number.map(Self::from).map_err(|_| Invalid::new("the id", text, "a UUID"))
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_id_keeps_96_bits_and_converts_back_from_text() {
        let id = Id::from_random(0xffff_ffff_0102_0304_0506_0708_090a_0b0c);
        let text = id.to_string();
        assert_eq!(text, "01020304-0506-8fe9-b057-0708090a0b0c");
        for spelling in [text.to_uppercase(), text.replace('-', ""), text] {
            assert_eq!(Id::from(&spelling), id, "{spelling}");
        }
    }

    #[test]
    fn other_keys_are_hashed() {
        let uuid = "0b0e7c52-6f0a-4c53-9d3e-5a1f6f1c2d01";
        for (key, alias) in [("order 17", None), ("1", None), (uuid, uuid.parse().ok())] {
            let expected = IdCandidates { id: Id::of(&[key.as_bytes()]), alias };
            assert_eq!(IdCandidates::from(key), expected);
        }
    }
}
