//! What a message or an event carries.

use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Bytes, Id, Invalid, check_range};

/// Bytes with a schema version. They come back exactly as they went in (ALL-10).
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Payload {
    /// The version of the payload's schema, from 1.
    pub version: u32,
    /// The content. In JSON it is a string if it is UTF-8, and otherwise an array of bytes.
    #[serde(with = "readable")]
    pub bytes: Bytes,
}

impl Payload {
    /// The size of the largest payload.
    pub const MAX_BYTES: usize = 1 << 20;
    /// What one that has yet to be read is taken to weigh. It keeps a batch to a few thousand.
    pub(crate) const GUESSED_BYTES: usize = 2048;

    /// These bytes, at version 1.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self { version: 1, bytes: bytes.as_ref().into() }
    }

    /// `value` as JSON, at version 1.
    pub fn json(value: &impl Serialize) -> Result<Self, Invalid> {
        let json = serde_json::to_vec(value);
        json.map(Self::new).map_err(|error| Invalid::new("the payload", error, "fit for JSON"))
    }

    /// The same bytes at another version.
    pub fn with_version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Reads the bytes as JSON.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_slice(&self.bytes)
    }

    /// Tells this payload from any other, once the bytes themselves are gone.
    pub fn fingerprint(&self) -> Id {
        Id::of(&[&self.version.to_be_bytes(), &self.bytes])
    }

    /// Refuses version 0 and more than [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn check(&self) -> Result<(), Invalid> {
        check_range("the payload's version", self.version, 1..=u32::MAX)?;
        check_range("the payload's size in bytes", self.bytes.len(), 0..=Self::MAX_BYTES)
    }
}

/// Shows the size only: payloads are users' data, and `Debug` output ends up in logs.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload(version {}, {} bytes)", self.version, self.bytes.len())
    }
}

mod readable {
    use super::*;

    pub fn serialize<S: serde::Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(bytes) {
            Ok(text) => text.serialize(to),
            Err(_) => bytes.serialize(to),
        }
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a string or an array of bytes")]
        enum Either {
            Text(alloc::string::String),
            Bytes(Vec<u8>),
        }
        Ok(match Either::deserialize(from)? {
            Either::Text(text) => text.as_bytes().into(),
            Either::Bytes(bytes) => bytes.into(),
        })
    }
}
