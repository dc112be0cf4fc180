//! Fitting a batch to the time that it may take.

use std::time::Duration;

/// A timeout divides the size by this. Each one wastes a whole timeout, so few steps must suffice.
const SHRINK_FACTOR: u32 = 4;
/// A success multiplies the size by at most this.
const MAX_GROWTH_FACTOR: f64 = 2.0;
/// The size grows until a batch is expected to take this fraction of the timeout.
const TARGET_LOAD: f64 = 0.75;

/// A batch size that shrinks after a timeout and grows back after successes.
///
/// A slow success never shrinks it: the time may be a fixed cost, which small batches would multiply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchSize {
    current: u32,
    max: u32,
}

impl BatchSize {
    /// Starts at `max`.
    pub fn new(max: u32) -> Self {
        Self { current: max, max }
    }

    pub fn get(self) -> u32 {
        self.current
    }

    /// Records that a batch of `item_count` items timed out, or failed in a way that a smaller one may not.
    pub fn record_failure(&mut self, item_count: u32) {
        self.current = self.current.min(item_count / SHRINK_FACTOR).max(1);
    }

    /// Records that a batch of `item_count` items took `elapsed` of its `timeout`.
    pub fn record_success(&mut self, item_count: u32, elapsed: Duration, timeout: Duration) {
        let factor = (TARGET_LOAD * timeout.div_duration_f64(elapsed)).min(MAX_GROWTH_FACTOR);
        let sustainable = (f64::from(item_count) * factor) as u32;
        self.current = self.current.max(sustainable).min(self.max);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    /// The sizes of successive batches, given the duration of a batch of each size.
    fn simulate(size: &mut BatchSize, get_duration: fn(u32) -> Duration) -> [u32; 4] {
        std::array::from_fn(|_| {
            let item_count = size.get();
            match get_duration(item_count) {
                elapsed if elapsed < TIMEOUT => size.record_success(item_count, elapsed, TIMEOUT),
                _ => size.record_failure(item_count),
            }
            item_count
        })
    }

    #[test]
    fn converges_below_the_timeout_and_recovers() {
        let mut size = BatchSize::new(256);
        let per_item = |item_count| Duration::from_millis(100) * item_count;
        assert_eq!(simulate(&mut size, per_item), [256, 64, 75, 75]);
        assert_eq!(simulate(&mut size, |_| TIMEOUT), [75, 18, 4, 1]);
        assert_eq!(simulate(&mut size, |_| Duration::ZERO), [1, 2, 4, 8]);
    }

    #[test]
    fn slow_success_keeps_the_size() {
        let mut size = BatchSize::new(256);
        assert_eq!(simulate(&mut size, |_| Duration::from_secs(9)), [256; 4]);
    }
}
