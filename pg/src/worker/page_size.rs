//! Fitting the pages of a reader to the bandwidth of its link.

use std::time::Duration;

use fencepost_core::storage::MAX_READ_BYTES;

use super::BatchSize;
use crate::{Client, Error};

/// The number of equal steps into which a full page is divided.
const STEP_COUNT: u32 = 1024;

/// The fraction of a full page that can be read within the deadline of a call. It scales the row
/// limit and the byte limit alike, because either may be the one that ends a page.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageSize(BatchSize);

impl Default for PageSize {
    fn default() -> Self {
        Self(BatchSize::new(STEP_COUNT))
    }
}

impl PageSize {
    /// The row limit of the next read, given that of a full page.
    pub fn scale_row_limit(self, max_rows: u32) -> u32 {
        max_rows.saturating_mul(self.0.get()).div_ceil(STEP_COUNT)
    }

    /// The byte limit of the next read.
    pub fn get_max_bytes(self) -> u32 {
        MAX_READ_BYTES / STEP_COUNT * self.0.get()
    }

    /// Awaits `read`, and adapts to its duration. A page that is not full says nothing about the
    /// bandwidth, so it changes nothing.
    pub async fn measure_read<T, R>(
        &mut self,
        client: &Client,
        read: impl Future<Output = Result<T, Error<R>>>,
        is_full: impl Fn(&T) -> bool,
    ) -> Result<T, Error<R>> {
        self.measure_claim(client, Duration::MAX, read, is_full).await
    }

    /// Like [`measure_read`](Self::measure_read), for a claim that must also leave its caller half
    /// of `lease`.
    pub async fn measure_claim<T, R>(
        &mut self,
        client: &Client,
        lease: Duration,
        claim: impl Future<Output = Result<T, Error<R>>>,
        is_full: impl Fn(&T) -> bool,
    ) -> Result<T, Error<R>> {
        // The server ends a transaction that is idle for the stall time, as it is while the rows
        // that it has written are still in transit.
        let timeout = client.options().deadline.min(client.options().stall).min(lease / 2);
        let started_at = client.elapsed();
        let result = claim.await;
        let elapsed = client.elapsed().saturating_sub(started_at);
        match result.as_ref().map(is_full) {
            Ok(true) if elapsed < timeout => self.0.record_success(self.0.get(), elapsed, timeout),
            Ok(true) | Err(Error::TimedOut(_) | Error::Unknown(_)) => {
                self.0.record_failure(self.0.get())
            }
            _ => {}
        }
        result
    }
}
