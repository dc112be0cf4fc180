//! The violations that an inspection of stored rows finds.

use crate::{Invariant, Violation};

/// What an [inspection](crate::Storage::inspect) found wrong: the first
/// [`MAX_LISTED`](Self::MAX_LISTED) violations, and the number of further ones.
#[derive(Debug, Default)]
pub struct Findings(pub Vec<Violation>, usize);

impl Findings {
    /// The most violations that are kept. Every row of a large table may have one.
    pub const MAX_LISTED: usize = 1000;

    /// Records a violation.
    pub fn add_violation(&mut self, violation: Violation) {
        if self.0.len() < Self::MAX_LISTED {
            self.0.push(violation);
        } else {
            self.1 += 1;
        }
    }

    /// How many violations were recorded, listed or not.
    pub fn count_violations(&self) -> usize {
        self.0.len() + self.1
    }

    /// Records a violation unless `holds`.
    pub fn require(&mut self, invariant: Invariant, holds: bool, problem: impl FnOnce() -> String) {
        if !holds {
            self.add_violation(invariant.broken(problem()));
        }
    }

    /// Calls `inspect_row` with each of `rows` that can be decoded. The others are violations.
    pub fn for_each_readable<R>(
        &mut self,
        rows: impl Iterator<Item = Result<R, Violation>>,
        mut inspect_row: impl FnMut(R, &mut Self),
    ) {
        for row in rows {
            match row {
                Ok(row) => inspect_row(row, self),
                Err(violation) => self.add_violation(violation),
            }
        }
    }

    /// Records a violation for each of `rows` that cannot be decoded.
    pub fn require_readable<R>(&mut self, rows: impl Iterator<Item = Result<R, Violation>>) {
        self.for_each_readable(rows, |_, _| {});
    }

    /// Collects the `rows` that can be decoded, which must be few. The others are violations.
    pub fn readable<R>(&mut self, rows: impl Iterator<Item = Result<R, Violation>>) -> Vec<R> {
        let mut readable = Vec::new();
        self.for_each_readable(rows, |row, _| readable.push(row));
        readable
    }
}
