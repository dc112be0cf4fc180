//! The ledger's upkeep.

use std::{sync::Arc, time::Duration};

use fencepost_core::quota::SWEEP_LIMIT;
use fencepost_core::{Span, check_range};
use futures_util::future::join3;
use tokio::sync::Semaphore;

use super::Quota;
use crate::background::repeat;
use crate::worker::spawn_scoped;
use crate::{Error, Invalid};

/// History grows by the event, so it is pruned in larger passes.
const PRUNE_FACTOR: u32 = 16;
/// Reclaiming, rolling and pruning.
const JOB_COUNT: u32 = 3;

/// Reclaims lapsed leases, starts new periods and prunes history. Run at least one; several share
/// the work. Start from [`Quota::sweeper`] and change what you need.
#[derive(Clone, Debug)]
pub struct Sweeper {
    quota: Quota,
    /// How long it rests after a pass that found nothing, by default 5 s.
    pub every: Duration,
    /// The most leases or accounts in one transaction: 1 to 625, by default 256.
    pub limit: u32,
}

impl Quota {
    /// A sweeper with default settings.
    pub fn sweeper(&self) -> Sweeper {
        Sweeper { quota: self.clone(), every: Duration::from_secs(5), limit: SWEEP_LIMIT }
    }
}

impl Sweeper {
    /// Sweeps in a task of its own until `shutdown` is ready, and then waits up to the client's
    /// stall time for the passes in flight. It outlasts any outage of the database, and fails only
    /// if a setting is out of range.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Invalid> {
        check_range("the sweeper's rest", self.every.into(), Span::millis(1)..=Span::MAX)?;
        check_range("the sweeper's limit", self.limit, 1..=10_000 / PRUNE_FACTOR)?;
        let client = self.quota.client.clone();
        let passes = Arc::new(Semaphore::new(JOB_COUNT as usize));
        let mut task = spawn_scoped(&client, self.sweep(passes.clone()));
        tokio::select! {
            biased;
            _ = shutdown => {}
            () = &mut task => {}
        }
        let deadline = client.elapsed() + client.options().stall;
        if let Some(Ok(permits)) = client.until(deadline, passes.acquire_many(JOB_COUNT)).await {
            permits.forget();
        }
        Ok(())
    }

    /// Runs the jobs concurrently. Each pass holds a permit of `passes`.
    async fn sweep(self, passes: Arc<Semaphore>) {
        let client = &self.quota.client;
        join3(
            repeat(client, "reclaim", self.every, || run_with_permit(&passes, self.reclaim())),
            repeat(client, "roll", self.every, || run_with_permit(&passes, self.roll())),
            repeat(client, "prune", self.every, || run_with_permit(&passes, self.prune())),
        )
        .await;
    }

    async fn reclaim(&self) -> Result<bool, Error> {
        // A short pass may have waited for one busy account, with others still to come.
        Ok(!self.quota.reclaim(self.limit).await?.is_empty())
    }

    async fn roll(&self) -> Result<bool, Error> {
        let rolled = self.quota.roll(self.limit).await?;
        for refused in rolled.iter().filter(|rolled| rolled.deposited.is_none()) {
            tracing::error!(account = &*refused.account, "the new allowance would overflow");
        }
        Ok(rolled.len() == self.limit as usize)
    }

    async fn prune(&self) -> Result<bool, Error> {
        let limit = self.limit * PRUNE_FACTOR;
        let pruned = self.quota.prune(limit).await?;
        let most = pruned.leases.len().max(pruned.usage.len()) as u32;
        Ok(most.max(pruned.rejections) == limit)
    }
}

async fn run_with_permit<F: Future>(semaphore: &Semaphore, future: F) -> F::Output {
    let _permit = semaphore.acquire().await;
    future.await
}
