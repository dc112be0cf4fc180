//! Leases and fences, as every protocol judges them.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::storage::{Field, Type, Value};
use crate::{Invalid, Span, Timestamp, check_range};

/// A number that rises with each new holder of a thing, so that a former holder can be told apart.
///
/// Fences live in rows, never in sequences: after a crash a sequence may issue a number again.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Fence(pub i64);

impl Fence {
    /// The fence of a thing that nobody has held. The first holder gets 1.
    pub const NONE: Self = Self(0);

    /// The next holder's fence.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Field for Fence {
    const TYPE: Type = Type::Int;
    fn encode(&self) -> Value {
        Value::Int(self.0)
    }
    fn decode(value: &Value) -> Option<Self> {
        i64::decode(value).filter(|fence| (0..i64::MAX).contains(fence)).map(Self)
    }
}

/// The right to act on a thing until a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lease {
    /// The holder's fence.
    pub fence: Fence,
    /// The first instant, on the database's clock, at which the lease is no longer live.
    pub expires_at: Timestamp,
}

impl Lease {
    /// The lease of whoever comes after the holder of `last`.
    pub fn grant(last: Fence, now: Timestamp, length: Span) -> Self {
        Self { fence: last.next(), expires_at: now + length }
    }

    /// Whether the lease still stands (ALL-4).
    pub fn is_live(self, now: Timestamp) -> bool {
        now < self.expires_at
    }

    /// Lets the bearer of `fence` act, if this is its lease and it is live.
    pub fn admit(self, fence: Fence, now: Timestamp) -> Result<(), LeaseLost> {
        if fence != self.fence {
            Err(LeaseLost::StaleFence { current: self.fence })
        } else if !self.is_live(now) {
            Err(LeaseLost::Lapsed { expired_at: self.expires_at })
        } else {
            Ok(())
        }
    }

    /// Refuses a length outside 1 s..=24 h.
    pub fn check_length(length: Span) -> Result<(), Invalid> {
        check_range("the lease", length, Span::seconds(1)..=Span::hours(24))
    }
}

/// Why a former holder may no longer act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum LeaseLost {
    /// The fence opens no lease: somebody else took over, or the lease has ended.
    #[error("stale fence (the latest is {current})")]
    StaleFence {
        /// The latest fence that was handed out.
        current: Fence,
    },
    /// The lease ran out.
    #[error("the lease has lapsed")]
    Lapsed {
        /// When it ran out.
        expired_at: Timestamp,
    },
}
