//! A journal worker's settings, and its loop of claims.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{convert::Infallible, fmt::Display, time::Duration};

use fencepost_core::journal::{Claim, MAX_BATCH, topic};
use fencepost_core::{Span, check_range};
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};

use super::leased_batch::{LeasedBatch, WorkerState};
use super::sink::Sink;
use super::{Claimed, Consumer, Delivery, Refusal, SinkError};
use crate::background::{check_poll, check_timeout, repeat};
use crate::worker::{BatchSize, Monitor, PageSize, Shutdown};
use crate::{Backoff, Client, Error, Invalid, Lease, Payload};

/// How long a worker rests after maintenance that left nothing to do.
const MAINTAIN_EVERY: Duration = Duration::from_secs(60);

/// Claims a consumer's events and hands them to a sink in batches. It also maintains the journal.
/// Start from [`Consumer::worker`] and change what you need.
#[derive(Clone, Debug)]
pub struct Worker {
    consumer: Consumer,
    /// The most events in a batch: 1 to 1,024, by default 256. Batches shrink when the sink times
    /// out, and grow back. No two events are of one key, unless one was requeued.
    pub batch: u32,
    /// How many batches are under way at once: 1 to 1,024, by default 4.
    pub concurrency: u32,
    /// The length of a lease, by default 30 s. It is renewed after each third, and what is left of
    /// it is the wait before an event's next attempt.
    pub lease: Duration,
    /// How long one call of the sink may take before it counts as failed, by default 10 s.
    pub timeout: Duration,
    /// How often an idle worker looks for work that no hint announced, by default every second.
    pub poll: Duration,
    /// The rest while the sink is down, by default from 1 s up to a minute.
    pub backoff: Backoff,
    /// How long batches may take to finish after shutdown, by default 30 s.
    pub drain: Duration,
}

impl Consumer {
    /// A worker with default settings.
    pub fn worker(&self) -> Worker {
        Worker {
            consumer: self.clone(),
            batch: 256,
            concurrency: 4,
            lease: Duration::from_secs(30),
            timeout: Duration::from_secs(10),
            poll: Duration::from_secs(1),
            backoff: Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(60) },
            drain: Duration::from_secs(30),
        }
    }
}

impl Worker {
    /// Works until `shutdown` is ready, then drains, and returns with nothing in flight. It outlasts
    /// any outage of the database or the sink, and fails only if a setting is out of range or the
    /// consumer is not registered.
    ///
    /// The sink's `Ok` acknowledges its batch. After a panic the batch is halved, and an event that
    /// panics alone loses an attempt. The sink's future is dropped when its lease is lost, and when
    /// the timeout or the drain runs out.
    ///
    /// An event whose lease expired may have crashed its worker, so it is delivered alone.
    pub async fn run<F: Future<Output = Result<(), SinkError>>>(
        self,
        sink: impl Fn(Vec<Delivery>) -> F,
        shutdown: impl Future,
    ) -> Result<(), Error<Refusal>> {
        let bare =
            |batch: Vec<(Delivery, ())>| sink(batch.into_iter().map(|pair| pair.0).collect());
        self.run_as(|_| Ok::<_, Infallible>(()), bare, shutdown).await
    }

    /// Like [`run`](Self::run), with each payload read as JSON. One that is not a `T` is
    /// quarantined as malformed.
    pub async fn run_json<
        T: DeserializeOwned + Clone,
        F: Future<Output = Result<(), SinkError>>,
    >(
        self,
        sink: impl Fn(Vec<(Delivery, T)>) -> F,
        shutdown: impl Future,
    ) -> Result<(), Error<Refusal>> {
        self.run_as(Payload::parse, sink, shutdown).await
    }

    /// Like [`run_json`](Self::run_json), with another way to read a payload.
    pub async fn run_as<T: Clone, E: Display, F: Future<Output = Result<(), SinkError>>>(
        self,
        read: impl Fn(&Payload) -> Result<T, E>,
        sink: impl Fn(Vec<(Delivery, T)>) -> F,
        shutdown: impl Future,
    ) -> Result<(), Error<Refusal>> {
        self.validate()?;
        let client = self.get_client();
        let name = format!("{}/{}", self.consumer.journal.name, self.consumer.name);
        let state = Arc::new(WorkerState {
            consumer: self.consumer.clone(),
            lease_length: self.lease,
            shutdown: Shutdown::new(client.clone()),
            monitor: Monitor::new("journal", name),
        });
        let batch_size = Arc::new(Mutex::new(BatchSize::new(self.batch)));
        let batch_finished = Arc::new(Notify::new());
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let claimer = Claimer {
            settings: self.clone(),
            state: state.clone(),
            batch_size: batch_size.clone(),
            batch_finished: batch_finished.clone(),
            sender,
        };
        // The sink runs in this task and may block it, which must delay no claim or renewal.
        state.shutdown.spawn(claimer.run());

        let failures = Mutex::default();
        let sink = Sink {
            settings: &self,
            state: &state,
            read,
            call: sink,
            batch_size: &batch_size,
            failures,
        };
        let outage_count = AtomicU32::new(0);
        let deliver = async |(batch, _slots): Assignment| {
            if sink.deliver(batch).await {
                outage_count.store(0, Ordering::Relaxed);
            } else {
                let failures = outage_count.fetch_add(1, Ordering::Relaxed).saturating_add(1);
                state
                    .shutdown
                    .stop
                    .run_until_cancelled(client.back_off(self.backoff, failures))
                    .await;
            }
            batch_finished.notify_one();
        };
        let work = async {
            let mut result = Ok(());
            let assignments = stream::poll_fn(|context| receiver.poll_recv(context));
            let assignments = assignments.filter_map(|assignment| {
                std::future::ready(assignment.map_err(|error| result = Err(error)).ok())
            });
            assignments.for_each_concurrent(None, &deliver).await;
            result
        };
        state.shutdown.run(shutdown, self.drain, work).await
    }

    fn validate(&self) -> Result<(), Invalid> {
        Lease::check_length(self.lease.into())?;
        check_timeout(self.timeout)?;
        check_range("the worker's batch size", self.batch, 1..=MAX_BATCH)?;
        check_range("the worker's concurrency", self.concurrency, 1..=1024)?;
        check_poll(self.poll)?;
        Span::from(self.backoff.cap).check("the backoff's cap")?;
        Span::from(self.drain).check("the drain time")
    }

    pub(super) fn get_client(&self) -> &Client {
        &self.consumer.journal.client
    }
}

/// A batch to deliver, with the slots that it occupies.
type Assignment = (LeasedBatch, OwnedSemaphorePermit);

/// The background task that claims a worker's batches and maintains its journal.
struct Claimer {
    settings: Worker,
    state: Arc<WorkerState>,
    batch_size: Arc<Mutex<BatchSize>>,
    /// A finished batch frees the next events of its keys, which no hint announces.
    batch_finished: Arc<Notify>,
    sender: mpsc::UnboundedSender<Result<Assignment, Error<Refusal>>>,
}

impl Claimer {
    async fn run(self) {
        let journal = &self.settings.consumer.journal;
        let maintain = || async { Ok(journal.maintain().await?.more) };
        tokio::select! {
            biased;
            () = self.state.shutdown.stop.cancelled() => {}
            error = self.claim_batches() => {
                _ = self.sender.send(Err(error));
                self.state.shutdown.stop.cancel();
            }
            () = repeat(&journal.client, "maintain", MAINTAIN_EVERY, maintain) => {}
        }
    }

    /// Claims a batch for each free slot, until an error that retrying cannot cure.
    async fn claim_batches(&self) -> Error<Refusal> {
        let Worker { consumer, concurrency, lease, poll, .. } = &self.settings;
        let client = self.settings.get_client();
        let hints = client.hints(topic(&consumer.journal.name));
        let slots = Arc::new(Semaphore::new(*concurrency as usize));
        let acquire_slots = async |count| {
            slots.clone().acquire_many_owned(count).await.expect("the slots are never closed")
        };
        let mut page_size = PageSize::default();
        loop {
            let slot = acquire_slots(1).await;
            let requested_at = client.elapsed();
            let limit = page_size.scale_row_limit(self.batch_size.lock().get());
            let max_bytes = page_size.get_max_bytes();
            let is_full = |claimed: &Claimed| {
                let byte_count: usize =
                    claimed.deliveries.iter().map(|d| d.payload.bytes.len()).sum();
                claimed.deliveries.len() == limit as usize || byte_count >= max_bytes as usize
            };
            let build_claim = || Claim {
                stop_at_suspect: true,
                max_bytes: Some(max_bytes),
                ..consumer.build_claim(limit, *lease)
            };
            let claim = consumer.send_claim(build_claim, self.state.shutdown.create_token());
            let mut claimed = match page_size.measure_claim(client, *lease, claim, is_full).await {
                Ok(claimed) => claimed,
                Err(error @ (Error::Invalid(_) | Error::Refused(_))) => return error,
                Err(error) => {
                    self.state.monitor.report_error(&error);
                    client.sleep(*poll).await;
                    continue;
                }
            };

            let has_resolved = claimed.quarantined.len() + claimed.passed.len() > 0;
            let may_have_more = is_full(&claimed) || has_resolved || claimed.suspect.is_some();
            let suspect = claimed.deliveries.pop_if(|_| claimed.suspect.is_some());
            let start = |deliveries: Vec<Delivery>| {
                (!deliveries.is_empty())
                    .then(|| LeasedBatch::start(&self.state, deliveries, requested_at))
            };
            let shared = start(claimed.deliveries);
            let suspect = start(suspect.into_iter().collect());
            match shared {
                Some(batch) => _ = self.sender.send(Ok((batch.await, slot))),
                None => drop(slot),
            }
            if let Some(batch) = suspect {
                _ = self.sender.send(Ok((batch.await, acquire_slots(*concurrency).await)));
            }
            if !may_have_more {
                tokio::select! {
                    biased;
                    () = self.batch_finished.notified() => {}
                    () = hints.wait(*poll) => {}
                }
            }
        }
    }
}
