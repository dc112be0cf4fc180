//! Time as Postgres keeps it: whole microseconds.

use core::ops::{Add, Sub};
use core::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Invalid, check_range};

/// A reading of the database's clock, in microseconds since 1970-01-01 00:00 UTC.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The earliest time that a call may name.
    pub const EPOCH: Self = Self(0);
    /// The latest time that a call may name: the end of the year 9999.
    pub const MAX: Self = Self(253_402_300_799_999_999);

    /// The time from `earlier` to `self`, negative if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }

    /// Refuses a time outside [`EPOCH`](Self::EPOCH)`..=`[`MAX`](Self::MAX).
    pub fn check(self, what: &'static str) -> Result<(), Invalid> {
        check_range(what, self, Self::EPOCH..=Self::MAX)
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} µs after 1970", self.0)
    }
}

/// A length of time, in microseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Span(pub i64);

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The longest delay, retention or window that a call may name: about a century.
    pub const MAX: Self = Self::days(36_500);

    /// So many milliseconds.
    pub const fn millis(count: i64) -> Self {
        Self(count.saturating_mul(1_000))
    }

    /// So many seconds.
    pub const fn seconds(count: i64) -> Self {
        Self(count.saturating_mul(1_000_000))
    }

    /// So many hours.
    pub const fn hours(count: i64) -> Self {
        Self::seconds(count.saturating_mul(3_600))
    }

    /// So many days of 24 hours.
    pub const fn days(count: i64) -> Self {
        Self::hours(count.saturating_mul(24))
    }

    /// The same length as a [`Duration`]; a negative span is no time.
    pub fn duration(self) -> Duration {
        Duration::from_micros(self.0.try_into().unwrap_or(0))
    }

    /// Refuses a span outside [`ZERO`](Self::ZERO)`..=`[`MAX`](Self::MAX).
    pub fn check(self, what: &'static str) -> Result<(), Invalid> {
        check_range(what, self, Self::ZERO..=Self::MAX)
    }
}

/// A duration too long for a span stays too long for any call, which refuses it.
impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_units = [(Self::days(1), "d"), (Self::hours(1), "h")];
        match whole_units.iter().find(|(unit, _)| self.0 != 0 && self.0 % unit.0 == 0) {
            Some((unit, name)) => write!(f, "{}{name}", self.0 / unit.0),
            None => write!(f, "{}s", self.0 as f64 / 1e6),
        }
    }
}

/// A time to come, named outright or from the database's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// At once.
    #[default]
    Now,
    /// At this time, or at once if it has passed.
    At(Timestamp),
    /// After this delay.
    After(Span),
}

impl When {
    pub(crate) fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Now => now,
            Self::At(time) => time.max(now),
            Self::After(delay) => now + delay,
        }
    }

    pub(crate) fn check(self) -> Result<(), Invalid> {
        match self {
            Self::Now => Ok(()),
            Self::At(time) => time.check("the time"),
            Self::After(delay) => delay.check("the delay"),
        }
    }
}

impl From<Timestamp> for When {
    fn from(time: Timestamp) -> Self {
        Self::At(time)
    }
}

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self::After(delay.into())
    }
}
