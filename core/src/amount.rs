//! Exact amounts (ALL-5).

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::storage::{Field, Type, Value};

/// A whole number from 0 to 2^63-1. Arithmetic that would leave that range gives `None`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "u64")]
pub struct Amount(u64);

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// The largest amount.
    pub const MAX: Self = Self(i64::MAX as u64);

    /// The amount as a number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The sum, unless it overflows.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        (self.0 + other.0).try_into().ok()
    }

    /// The difference, unless it is negative.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }

    /// The product, unless it overflows.
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        self.0.checked_mul(other.0)?.try_into().ok()
    }

    /// What is left of `self` once up to `other` is taken.
    pub fn left_after(self, other: Self) -> Self {
        self.checked_sub(other).unwrap_or(Self::ZERO)
    }
}

impl TryFrom<u64> for Amount {
    type Error = Invalid;
    fn try_from(number: u64) -> Result<Self, Invalid> {
        crate::check_range("the amount", number, 0..=Self::MAX.0).map(|()| Self(number))
    }
}

impl From<u32> for Amount {
    fn from(number: u32) -> Self {
        Self(number.into())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Field for Amount {
    const TYPE: Type = Type::Int;
    fn encode(&self) -> Value {
        Value::Int(self.0 as i64)
    }
    fn decode(value: &Value) -> Option<Self> {
        i64::decode(value)?.try_into().ok().map(Self)
    }
}
