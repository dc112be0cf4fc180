//! The calendar, by counting.

use fencepost_core::{Span, Timestamp};

/// The first midnight after `now` that starts a month, in UTC.
pub fn next_month(now: Timestamp) -> Timestamp {
    let (mut start, mut year) = (Timestamp::EPOCH, 1970);
    loop {
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        for days in [31, if is_leap { 29 } else { 28 }, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
            start = start + Span::days(days);
            if start > now || start > Timestamp::MAX {
                return start.min(Timestamp::MAX);
            }
        }
        year += 1;
    }
}
