//! The order in which to try the hosts of a connection string, or the addresses of a host.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::seq::SliceRandom;

/// Under load balancing, a candidate gets its share of connections again this long after a failure.
const REBALANCE_DELAY: Duration = Duration::from_secs(60);

/// Puts candidates that failed last, so that each new connection does not wait for them again.
pub struct FailoverOrder<T> {
    is_random: bool,
    failed_at: Mutex<BTreeMap<T, Instant>>,
}

impl<T: Clone + Ord> FailoverOrder<T> {
    pub fn new(is_random: bool) -> Self {
        Self { is_random, failed_at: Mutex::default() }
    }

    pub fn sort(&self, mut candidates: Vec<T>) -> Vec<T> {
        let mut failed_at = self.failed_at.lock();
        failed_at.retain(|candidate, _| candidates.contains(candidate));
        if self.is_random {
            failed_at.retain(|_, instant| instant.elapsed() < REBALANCE_DELAY);
            candidates.shuffle(&mut rand::rng());
        }
        candidates.sort_by_key(|candidate| failed_at.get(candidate).copied());
        candidates
    }

    /// Runs `attempt`, and records its outcome. If the caller's own timeout drops it, that is a
    /// failure too: otherwise the later candidates would never be reached.
    pub async fn record<R, E>(
        &self,
        candidate: T,
        attempt: impl Future<Output = Result<R, E>>,
    ) -> Result<R, E> {
        let mut outcome = Outcome { order: self, candidate, has_succeeded: false };
        attempt.await.inspect(|_| outcome.has_succeeded = true)
    }
}

struct Outcome<'a, T: Clone + Ord> {
    order: &'a FailoverOrder<T>,
    candidate: T,
    has_succeeded: bool,
}

impl<T: Clone + Ord> Drop for Outcome<'_, T> {
    fn drop(&mut self) {
        let mut failed_at = self.order.failed_at.lock();
        if self.has_succeeded {
            failed_at.remove(&self.candidate);
        } else {
            failed_at.insert(self.candidate.clone(), Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn failed_and_abandoned_candidates_go_last_until_they_succeed() {
        let order = FailoverOrder::new(false);
        order.record('a', ready(Err::<(), ()>(()))).now_or_never();
        order.record('b', pending::<Result<(), ()>>()).now_or_never();
        assert_eq!(order.sort(vec!['a', 'b', 'c']), ['c', 'a', 'b']);
        order.record('b', ready(Ok::<(), ()>(()))).now_or_never();
        assert_eq!(order.sort(vec!['a', 'b', 'c']), ['b', 'c', 'a']);
    }
}
