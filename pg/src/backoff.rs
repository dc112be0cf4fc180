//! Waiting longer after each failure.

use std::time::Duration;

/// Exponential delays with a cap and jitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The longest delay after one failure. It doubles with each further one.
    pub first: Duration,
    /// The longest delay of all.
    pub cap: Duration,
}

impl Backoff {
    /// The delay after so many failures: between half and all of the longest, as `random` decides.
    pub fn delay(self, failures: u32, random: u128) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        let longest = self.first.saturating_mul(factor).min(self.cap);
        longest - longest / 2048 * (random % 1024) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_and_never_overflows() {
        let backoff = Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(60) };
        let longest = [1, 2, 3, 7, 1000, u32::MAX].map(|n| backoff.delay(n, 0).as_secs());
        assert_eq!(longest, [1, 2, 4, 60, 60, 60]);
        assert_eq!(backoff.delay(1000, 1023).as_secs(), 30);
        let endless = Backoff { first: Duration::MAX, cap: Duration::MAX };
        assert!(endless.delay(1000, 1023) > Duration::MAX / 2);
    }
}
