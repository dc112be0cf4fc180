//! Refusing input that is out of range, before any I/O.

use alloc::format;
use alloc::string::{String, ToString};
use core::{fmt::Display, ops::RangeInclusive};

use crate::Text;

/// A setting or an input is out of range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {value}, but must be {allowed}")]
pub struct Invalid {
    /// What was wrong.
    pub what: &'static str,
    /// The value it had.
    pub value: String,
    /// The values it may have.
    pub allowed: String,
}

impl Invalid {
    /// Reads as "`what` is `value`, but must be `allowed`".
    pub fn new(what: &'static str, value: impl Display, allowed: impl Display) -> Self {
        Self { what, value: value.to_string(), allowed: allowed.to_string() }
    }
}

/// Refuses a value outside `range`.
pub fn check_range<T: PartialOrd + Display>(
    what: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Invalid> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Invalid::new(what, value, format!("from {} to {}", range.start(), range.end())))
}

/// Refuses text that is empty, longer than `max_bytes`, or holds a NUL, which Postgres cannot store.
pub fn check_text(what: &'static str, text: &str, max_bytes: usize) -> Result<(), Invalid> {
    if text.is_empty() || text.len() > max_bytes {
        let allowed = format!("from 1 to {max_bytes} bytes");
        Err(Invalid::new(what, format!("{} bytes long", text.len()), allowed))
    } else if text.contains('\0') {
        Err(Invalid::new(what, format!("{text:?}"), "free of NUL characters"))
    } else {
        Ok(())
    }
}

/// Makes any text fit to store, for notes that must never be the reason a call fails:
/// a NUL becomes U+FFFD and what passes `max_bytes` is cut.
pub fn storable_text(text: &str, max_bytes: usize) -> Text {
    let text = text[..text.floor_char_boundary(max_bytes)].replace('\0', "\u{FFFD}");
    text[..text.floor_char_boundary(max_bytes)].into()
}
