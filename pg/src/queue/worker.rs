//! A queue worker's settings, and its loop of claims.

use std::{fmt::Display, sync::Arc, time::Duration};

use fencepost_core::queue::{Claim, MAX_BATCH, topic};
use fencepost_core::{Span, check_range};
use tokio::sync::Semaphore;

use super::bookmark::Bookmark;
use super::isolation::Isolation;
use super::job::{Job, WorkerState};
use super::{Claimed, Delivery, PRUNE_LIMIT, Queue};
use crate::background::{check_poll, check_timeout, repeat};
use crate::worker::{Monitor, PageSize, Shutdown};
use crate::{Backoff, Error, Invalid, Lease};

/// How long a worker rests after a prune that left nothing to do.
const PRUNE_EVERY: Duration = Duration::from_secs(60);

/// Claims a queue's messages and runs a handler on each, keeping its lease alive meanwhile.
/// It also prunes the queue. Start from [`Queue::worker`] and change what you need.
#[derive(Clone, Debug)]
pub struct Worker {
    pub(super) queue: Queue,
    name: String,
    /// How many handlers run at once: 1 to 65,536, by default 16.
    pub concurrency: u32,
    /// The length of a lease, by default 30 s. It is renewed after each third.
    pub lease: Duration,
    /// How long a handler may run before that counts as a failed attempt, by default an hour.
    pub timeout: Duration,
    /// How often an idle worker looks for work that no hint announced, by default every second.
    pub poll: Duration,
    /// The delay before a failed message's next attempt, by default from 1 s up to an hour.
    pub backoff: Backoff,
    /// How long handlers may take to finish after shutdown, by default 30 s.
    pub drain: Duration,
    /// The newest payload version that the handler can read, by default any. A newer message is
    /// released for `lease`, at no cost in attempts, so that a newer replica gets it.
    pub newest_version: u32,
}

impl Queue {
    /// A worker with default settings. Operators see `name` on the messages that it claims.
    pub fn worker(&self, name: impl Into<String>) -> Worker {
        Worker {
            queue: self.clone(),
            name: name.into(),
            concurrency: 16,
            lease: Duration::from_secs(30),
            timeout: Duration::from_secs(3600),
            poll: Duration::from_secs(1),
            backoff: Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(3600) },
            drain: Duration::from_secs(30),
            newest_version: u32::MAX,
        }
    }
}

impl Worker {
    /// Works until `shutdown` is ready, then drains, and returns with nothing in flight. It outlasts
    /// any outage of the database, and fails only if a setting is out of range.
    ///
    /// A handler's `Ok` completes its message. An error, a panic or a timeout retries it. The
    /// handler's future is dropped at its timeout, when its lease is lost, and when the drain runs
    /// out, which releases the message.
    ///
    /// A message whose lease expired may have crashed its worker, so it runs with no other handler.
    pub async fn run<H, F, E>(self, handler: H, shutdown: impl Future) -> Result<(), Invalid>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        self.validate()?;
        let state = Arc::new(WorkerState {
            handler: Box::new(move |delivery| {
                let future = handler(delivery);
                Box::pin(async { future.await.map_err(|error| error.to_string()) })
            }),
            slots: Arc::new(Semaphore::new(self.concurrency as usize)),
            shutdown: Shutdown::new(self.queue.client.clone()),
            monitor: Monitor::new("queue", self.queue.name.clone()),
            settings: self,
        });
        let worker = &state.settings;
        let work = async {
            tokio::select! {
                biased;
                () = state.shutdown.stop.cancelled() => Ok(()),
                invalid = claim_messages(&state) => Err(invalid),
                () = repeat(&worker.queue.client, "prune", PRUNE_EVERY, || worker.prune()) => Ok(()),
            }
        };
        state.shutdown.run(shutdown, worker.drain, work).await
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the worker's concurrency", self.concurrency, 1..=65_536)?;
        check_timeout(self.timeout)?;
        check_poll(self.poll)?;
        Span::from(self.backoff.cap).check("the backoff's cap")?;
        Span::from(self.drain).check("the drain time")?;
        Lease::check_length(self.lease.into())
    }

    async fn prune(&self) -> Result<bool, Error> {
        let pruned = self.queue.prune(PRUNE_LIMIT).await?;
        Ok(pruned.removed.len().max(pruned.forgotten.len()) >= PRUNE_LIMIT as usize)
    }
}

/// Claims a message for each free slot and starts its job, until a setting proves invalid.
async fn claim_messages(state: &Arc<WorkerState>) -> Invalid {
    let Worker { queue, name, lease, poll, .. } = &state.settings;
    let client = &queue.client;
    let hints = client.hints(topic(&queue.name));
    let mut bookmark = Bookmark::default();
    let mut page_size = PageSize::default();
    let mut isolation = Isolation::new(*lease);
    loop {
        drop(state.slots.acquire().await);
        let free_count = (state.slots.available_permits() as u32).min(MAX_BATCH);
        let requested_at = client.elapsed();
        let limit = page_size.scale_row_limit(free_count);
        let max_bytes = page_size.get_max_bytes();
        let claim = Claim {
            from: bookmark.start(requested_at),
            stop_at_suspect: true,
            max_bytes: Some(max_bytes),
            ..queue.build_claim(name, limit, *lease)
        };
        let is_full = |claimed: &Claimed| {
            let byte_count: usize = claimed.messages.iter().map(|m| m.payload.bytes.len()).sum();
            claimed.messages.len() == limit as usize || byte_count >= max_bytes as usize
        };
        let claim = queue.send_claim(claim, state.shutdown.create_token());
        let mut claimed = match page_size.measure_claim(client, *lease, claim, is_full).await {
            Ok(claimed) => claimed,
            Err(Error::Invalid(invalid)) => return invalid,
            Err(error) => {
                state.monitor.report_error(&error);
                client.sleep(*poll).await;
                continue;
            }
        };
        bookmark.advance(requested_at, client.elapsed(), claimed.reached);

        let may_have_more = is_full(&claimed) || !claimed.dead.is_empty();
        let suspect = claimed.messages.pop_if(|_| claimed.suspect.is_some());
        for delivery in claimed.messages {
            let slot = state.slots.clone().try_acquire_owned().expect("only this loop takes slots");
            state.shutdown.spawn(Job::new(state, delivery, requested_at).run(slot));
        }
        if let Some(delivery) = suspect {
            isolation.run_alone(state, Job::new(state, delivery, requested_at)).await;
        } else if !may_have_more {
            hints.wait(bookmark.rest(client.elapsed(), *poll)).await;
        }
    }
}
