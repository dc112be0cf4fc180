//! What a column can hold, and how Rust types map to it.

use alloc::sync::Arc;
use core::fmt;

use crate::{Id, Span, Timestamp};

/// Text that is cheap to clone.
pub type Text = Arc<str>;
/// Bytes that are cheap to clone.
pub type Bytes = Arc<[u8]>;
/// A value for every column of a table, in the table's order.
pub type Row = Arc<[Value]>;
/// Values for the leading columns of an index, in the index's order. See [`key!`](crate::key).
pub type Key = Arc<[Value]>;

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// `boolean`.
    Bool,
    /// `bigint`.
    Int,
    /// `timestamptz`.
    Time,
    /// `uuid`.
    Id,
    /// `text`, compared bytewise.
    Text,
    /// `bytea`.
    Bytes,
}

/// A stored value. Values of one type are ordered as Postgres orders them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "each variant is the `Type` of the same name")]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Time(Timestamp),
    Id(Id),
    Text(Text),
    Bytes(Bytes),
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Time(time) => write!(f, "@{}", time.0),
            Self::Id(id) => id.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Bytes(bytes) => write!(f, "<{} bytes>", bytes.len()),
        }
    }
}

/// A Rust type that a column can have.
pub trait Field: Sized {
    /// The column's type.
    const TYPE: Type;
    /// Whether the column may be unset.
    const NULLABLE: bool = false;

    /// The value to store.
    fn encode(&self) -> Value;

    /// Reads a stored value, or gives `None` if it is not one of this type's (ALL-5).
    fn decode(value: &Value) -> Option<Self>;
}

macro_rules! plain_fields {
    ($($rust:ty => $variant:ident),*) => {$(
        impl Field for $rust {
            const TYPE: Type = Type::$variant;
            fn encode(&self) -> Value {
                Value::$variant(Clone::clone(self))
            }
            fn decode(value: &Value) -> Option<Self> {
                match value {
                    Value::$variant(inner) => Some(Clone::clone(inner)),
                    _ => None,
                }
            }
        }
    )*};
}
plain_fields!(bool => Bool, i64 => Int, Timestamp => Time, Id => Id, Text => Text, Bytes => Bytes);

impl Field for u32 {
    const TYPE: Type = Type::Int;
    fn encode(&self) -> Value {
        Value::Int((*self).into())
    }
    fn decode(value: &Value) -> Option<Self> {
        i64::decode(value)?.try_into().ok()
    }
}

/// A counter, which never gets near 2^63.
impl Field for u64 {
    const TYPE: Type = Type::Int;
    fn encode(&self) -> Value {
        Value::Int(*self as i64)
    }
    fn decode(value: &Value) -> Option<Self> {
        i64::decode(value)?.try_into().ok()
    }
}

impl Field for Span {
    const TYPE: Type = Type::Int;
    fn encode(&self) -> Value {
        Value::Int(self.0)
    }
    fn decode(value: &Value) -> Option<Self> {
        i64::decode(value).filter(|micros| *micros >= 0).map(Self)
    }
}

impl<const N: usize> Field for [u8; N] {
    const TYPE: Type = Type::Bytes;
    fn encode(&self) -> Value {
        Value::Bytes(self.as_slice().into())
    }
    fn decode(value: &Value) -> Option<Self> {
        Bytes::decode(value)?.as_ref().try_into().ok()
    }
}

impl<T: Field> Field for Option<T> {
    const TYPE: Type = T::TYPE;
    const NULLABLE: bool = true;
    fn encode(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::encode)
    }
    fn decode(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::decode(value).map(Some),
        }
    }
}

/// Builds a [`Key`] from [fields](Field): `key![queue, name]`.
#[macro_export]
macro_rules! key {
    ($($field:expr),* $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::storage::Field as _;
        $crate::storage::Key::from([$($field.encode()),*])
    }};
}

/// Declares an enum that is stored, serialised and displayed as one word a variant.
///
/// An unknown stored word is reported as corruption.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(::serde::Serialize, ::serde::Deserialize)]
        $vis enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            /// The word that stands for this variant.
            pub const fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.write_str(self.word())
            }
        }

        impl $crate::storage::Field for $name {
            const TYPE: $crate::storage::Type = $crate::storage::Type::Text;
            fn encode(&self) -> $crate::storage::Value {
                $crate::storage::Value::Text(self.word().into())
            }
            fn decode(value: &$crate::storage::Value) -> Option<Self> {
                let $crate::storage::Value::Text(word) = value else { return None };
                match &**word {
                    $($word => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

/// Lets a type that serde can write be a column, which holds its JSON.
#[macro_export]
macro_rules! json_field {
    ($name:ty) => {
        impl $crate::storage::Field for $name {
            const TYPE: $crate::storage::Type = $crate::storage::Type::Bytes;
            fn encode(&self) -> $crate::storage::Value {
                let json = $crate::__macro::serde_json::to_vec(self);
                $crate::storage::Value::Bytes(json.expect("a column is plain data").into())
            }
            fn decode(value: &$crate::storage::Value) -> Option<Self> {
                let $crate::storage::Value::Bytes(json) = value else { return None };
                $crate::__macro::serde_json::from_slice(json).ok()
            }
        }
    };
}
