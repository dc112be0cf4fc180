//! The byte limit of a page, as the specs compute it.

use fencepost_core::Payload;

use crate::common::ALL_7;
use crate::{Verdict, require};

/// The bytes that a page may still take. The row that exhausts them is the page's last.
pub(crate) struct ByteBudget {
    remaining_bytes: usize,
}

impl ByteBudget {
    /// The budget of a read with this `max_bytes`, which defaults to 4 MiB.
    pub fn new(max_bytes: Option<u32>) -> Self {
        Self { remaining_bytes: max_bytes.unwrap_or(4 << 20) as usize }
    }

    /// Charges a row of `row_bytes`, and returns whether it belongs in the page.
    pub fn admit_row(&mut self, row_bytes: usize) -> bool {
        let is_admitted = !self.is_exhausted();
        self.remaining_bytes = self.remaining_bytes.saturating_sub(row_bytes);
        is_admitted
    }

    /// Charges the payloads of a claim, and checks that each belongs in it.
    pub fn check_claim<'a>(&mut self, payloads: impl Iterator<Item = &'a Payload>) -> Verdict {
        let max_bytes = self.remaining_bytes;
        for (index, payload) in payloads.enumerate() {
            let is_admitted = self.admit_row(payload.bytes.len());
            require!(
                ALL_7,
                is_admitted,
                "a claim went on after {index} payloads had reached {max_bytes} bytes"
            );
        }
        Ok(())
    }

    /// Whether the rows so far reach the limit.
    pub fn is_exhausted(&self) -> bool {
        self.remaining_bytes == 0
    }
}
