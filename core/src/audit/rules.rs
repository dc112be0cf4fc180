//! What may go on record (AUD-4).

use alloc::{format, string::String};
use core::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Entry, Metadata};
use crate::{Invalid, check_range, check_text};

const SECRET_WORDS: [&str; 5] = ["password", "secret", "token", "credential", "authorization"];

impl Entry {
    /// Refuses an entry that may not go on record.
    pub fn check(&self) -> Result<(), Invalid> {
        check_text("the authenticated principal", &self.authenticated, 512)?;
        check_text("the effective principal", &self.effective, 512)?;
        check_object(&self.object)?;
        check_text("the outcome", &self.outcome, 128)?;
        self.metadata.check()
    }
}

pub(super) fn check_object(object: &str) -> Result<(), Invalid> {
    check_text("the object", object, 512)
}

impl Metadata {
    fn check(&self) -> Result<(), Invalid> {
        check_range("the metadata's size in bytes", self.0.len(), 0..=16 * 1024)?;
        let (mut json, mut refusal) = (serde_json::Deserializer::from_str(&self.0), Ok(()));
        let walk = Keys(&mut refusal).deserialize(&mut json);
        let walk = walk.and_then(|entries| json.end().map(|()| entries));
        refusal?;
        let not_an_object = |what: String| Invalid::new("the metadata", what, "a JSON object");
        let entries = walk.map_err(|error| not_an_object(format!("unreadable ({error})")))?;
        let entries = entries.ok_or_else(|| not_an_object("another kind of value".into()))?;
        check_range("the number of metadata entries", entries, 0..=32)
    }
}

fn check_key(key: &str) -> Result<(), Invalid> {
    check_range("the length in bytes of a metadata key", key.len(), 1..=128)?;
    // Going by way of upper case also folds letters such as the long s.
    let folded = key.to_uppercase().to_lowercase();
    SECRET_WORDS.iter().find(|word| folded.contains(**word)).map_or(Ok(()), |word| {
        Err(Invalid::new("a metadata key", format!("{key:?}"), format!("free of {word:?}")))
    })
}

/// Checks every key of a JSON value, and counts its entries if it is an object. A parsed value
/// would not do: it keeps only the last of two entries with one key, while both would be stored.
struct Keys<'a>(&'a mut Result<(), Invalid>);

impl<'de> DeserializeSeed<'de> for Keys<'_> {
    type Value = Option<usize>;
    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! keyless {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<Self::Value, E> {
            Ok(None)
        }
    )*};
}

impl<'de> Visitor<'de> for Keys<'_> {
    type Value = Option<usize>;

    keyless! {
        visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),
        visit_str(&str)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        while items.next_element_seed(Keys(self.0))?.is_some() {}
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut count = 0;
        while let Some(key) = entries.next_key::<String>()? {
            *self.0 = check_key(&key);
            self.0.as_ref().map_err(de::Error::custom)?;
            entries.next_value_seed(Keys(self.0))?;
            count += 1;
        }
        Ok(Some(count))
    }

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }
}
