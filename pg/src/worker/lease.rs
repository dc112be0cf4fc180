//! Keeping a lease while a handler runs.

use std::future::poll_fn;
use std::task::Poll;
use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Monitor;
use crate::{Client, Error};

/// A worker's view of a lease. Clones share it.
///
/// The expiry is counted on the monotonic clock from when the lease was requested, so neither a
/// pause nor a slow reply can make it seem longer than the database has it.
#[derive(Clone)]
pub(crate) struct LeaseKeeper(Arc<State>);

struct State {
    client: Client,
    monitor: Monitor,
    length: Duration,
    /// When the last claim or renewal that succeeded was requested.
    requested_at: Mutex<Duration>,
    ended: CancellationToken,
}

impl LeaseKeeper {
    pub fn new(client: Client, monitor: Monitor, length: Duration, requested_at: Duration) -> Self {
        let requested_at = Mutex::new(requested_at);
        Self(Arc::new(State { client, monitor, length, requested_at, ended: Default::default() }))
    }

    /// Makes sure that the lease is live before work starts, and returns whether it is.
    ///
    /// A claim that waited out an outage looks expired although the database has just granted it.
    /// Giving it up would spend an attempt on nothing.
    pub async fn confirm<F: Future<Output = Result<bool, Error>>>(
        &self,
        renew: impl Fn() -> F,
    ) -> bool {
        if !self.is_live() {
            self.try_renew(renew()).await;
        }
        self.is_live()
    }

    /// Calls `renew` after each third of the lease, and returns once the lease may be lost. `renew`
    /// returns whether the database extended the lease.
    ///
    /// It must not share a task with the handler, which may block its thread.
    pub async fn renew_until_lost<F: Future<Output = Result<bool, Error>>>(
        &self,
        renew: impl Fn() -> F,
    ) {
        let State { client, length, .. } = &*self.0;
        let mut retry_at = Duration::ZERO;
        loop {
            let expires_at = self.get_expiry();
            let renew_at = retry_at.max(expires_at - *length * 2 / 3);
            client.platform().sleep_until(renew_at.min(expires_at)).await;
            if !self.is_live() {
                return self.end();
            }
            client.until(expires_at, self.try_renew(renew())).await;
            if !self.is_live() {
                return self.end();
            }
            retry_at = client.elapsed() + *length / 10;
        }
    }

    /// Runs `work`, and drops it once the lease has expired or [ended](Self::end). The lease is
    /// checked before each poll: after a pause, `work` may wake before the renewal does.
    pub async fn run_while_live<F: Future>(&self, work: F) -> Option<F::Output> {
        let mut work = pin!(work);
        let guarded = poll_fn(|context| match self.is_live() {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        });
        self.0.ended.run_until_cancelled(guarded).await.flatten()
    }

    /// Sends the result of the work. `report` is repeated after a failure for as long as the lease
    /// lasts, unless `shutdown` is cancelled, because a lease may outlast the deadline of a call.
    pub async fn send_report<T, F: Future<Output = Result<T, Error>>>(
        &self,
        shutdown: &CancellationToken,
        report: impl Fn() -> F,
    ) -> Option<T> {
        let State { client, monitor, length, .. } = &*self.0;
        loop {
            match report().await {
                Ok(outcome) => return Some(outcome),
                Err(error) => monitor.report_error(&error),
            }
            let delay = (*length / 10).min(Duration::from_secs(1));
            if client.elapsed() + delay >= self.get_expiry() {
                return None;
            }
            shutdown.run_until_cancelled(client.sleep(delay)).await?;
        }
    }

    /// Stops the work that [runs](Self::run_while_live) under the lease.
    pub fn end(&self) {
        self.0.ended.cancel();
    }

    fn is_live(&self) -> bool {
        self.0.client.elapsed() < self.get_expiry() && !self.0.ended.is_cancelled()
    }

    fn get_expiry(&self) -> Duration {
        *self.0.requested_at.lock() + self.0.length
    }

    async fn try_renew(&self, renewal: impl Future<Output = Result<bool, Error>>) {
        let requested_at = self.0.client.elapsed();
        match renewal.await {
            Ok(true) => *self.0.requested_at.lock() = requested_at,
            Ok(false) => self.end(),
            Err(error) => self.0.monitor.report_error(&error),
        }
    }
}
