//! Taking one claimed message through its handler to a report.

use std::{sync::Arc, time::Duration};

use fencepost_core::queue::{MAX_ERROR_BYTES, Verdict};
use fencepost_core::storable_text;
use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{Delivery, Worker};
use crate::worker::{
    Incident, Interruption, LeaseKeeper, Monitor, Shutdown, catch_panic, run_with_timeout,
};
use crate::{Client, Error, When};

/// How long an interrupted handler has to be dropped. Only one that blocks its thread takes longer.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);

type HandlerResult = Result<(), String>;

/// What the tasks of one running worker share.
pub(super) struct WorkerState {
    pub settings: Worker,
    pub handler: Box<dyn Fn(Delivery) -> BoxFuture<'static, HandlerResult> + Send + Sync>,
    /// A permit for each handler that may run.
    pub slots: Arc<Semaphore>,
    pub shutdown: Shutdown,
    pub monitor: Monitor,
}

/// A claimed message.
pub(super) struct Job {
    state: Arc<WorkerState>,
    delivery: Delivery,
    lease: LeaseKeeper,
}

impl Job {
    /// `requested_at` is when the claim was made.
    pub fn new(state: &Arc<WorkerState>, delivery: Delivery, requested_at: Duration) -> Self {
        let Worker { queue, lease, .. } = &state.settings;
        let lease =
            LeaseKeeper::new(queue.client.clone(), state.monitor.clone(), *lease, requested_at);
        Self { state: state.clone(), delivery, lease }
    }

    /// Runs the handler and reports its result.
    pub async fn run(self, slot: OwnedSemaphorePermit) {
        let Worker { timeout, lease, newest_version, .. } = self.state.settings;
        if self.delivery.payload.version > newest_version {
            return self.release(lease.into()).await;
        }
        if !self.lease.confirm(|| self.renew()).await {
            return self
                .report_incident(Incident::LeaseLost, "its lease expired before it started");
        }
        // The handler keeps the slot too, because one that blocks its thread outlives this task.
        let slot = Arc::new(slot);
        match self.run_handler(slot.clone()).await {
            Ok(Ok(())) => self.report(Verdict::Complete).await,
            Ok(Err(error)) => self.retry(&error).await,
            Err(Interruption::Timeout) => {
                let error = format!("the handler timed out after {timeout:?}");
                self.report_incident(Incident::Timeout, &error);
                self.retry(&error).await;
            }
            Err(Interruption::Shutdown) => self.release(When::Now).await,
            Err(Interruption::LeaseLost) => {
                self.report_incident(Incident::LeaseLost, "its lease was lost");
            }
        }
    }

    /// Waits up to `timeout` for the other handlers to finish, and then [runs](Self::run) with every
    /// slot. Returns `false` if the wait timed out, which releases the message.
    pub async fn run_alone(self, timeout: Duration) -> bool {
        let WorkerState { settings, slots, shutdown, .. } = &*self.state;
        let wait = async {
            let all_slots = slots.clone().acquire_many_owned(settings.concurrency);
            let all_slots = run_with_timeout(self.get_client(), timeout, &shutdown.stop, all_slots);
            match self.lease.confirm(|| self.renew()).await {
                true => self.renew_during(all_slots).await,
                false => Err(Interruption::LeaseLost),
            }
        };
        match wait.await {
            Ok(all_slots) => self.run(all_slots.expect("the slots are never closed")).await,
            Err(Interruption::Shutdown) => self.release(When::Now).await,
            Err(Interruption::LeaseLost) => {
                self.report_incident(Incident::LeaseLost, "its lease was lost before it started");
            }
            Err(Interruption::Timeout) => {
                let detail =
                    "it must run alone, and is postponed because other handlers are running";
                self.report_incident(Incident::NoProgress, detail);
                self.release(settings.lease.into()).await;
                return false;
            }
        }
        true
    }

    /// Runs the handler in a task of its own, so that it cannot delay the renewal or the timeout.
    async fn run_handler(
        &self,
        slot: Arc<OwnedSemaphorePermit>,
    ) -> Result<HandlerResult, Interruption> {
        let (sender, mut receiver) = oneshot::channel();
        let state = self.state.clone();
        let lease = self.lease.clone();
        let delivery = self.delivery.clone();
        let client = self.get_client();
        client.spawn(async move {
            let handler = catch_panic(async { (state.handler)(delivery).await });
            // Cancellation is checked here too, so that no handler is polled after its worker is gone.
            let result = tokio::select! {
                biased;
                () = state.shutdown.cancel.cancelled() => None,
                result = lease.run_while_live(handler) => result,
            };
            drop(slot);
            _ = sender.send(result);
        });

        let WorkerState { settings, shutdown, .. } = &*self.state;
        let finished = run_with_timeout(client, settings.timeout, &shutdown.cancel, &mut receiver);
        let result = match self.renew_during(finished).await {
            Ok(Ok(Some(result))) => result,
            Ok(_) if shutdown.cancel.is_cancelled() => return Err(Interruption::Shutdown),
            Ok(_) => return Err(Interruption::LeaseLost),
            Err(interruption) => {
                self.lease.end();
                match client.until(client.elapsed() + DROP_TIMEOUT, receiver).await {
                    // A result that came first is kept, so that finished work is not repeated.
                    Some(result) => result.ok().flatten().ok_or(interruption)?,
                    None => {
                        let detail = "its handler blocks a thread, and cannot be dropped";
                        self.report_incident(Incident::NoProgress, detail);
                        return Err(interruption);
                    }
                }
            }
        };
        Ok(result.inspect_err(|panic| self.report_incident(Incident::Panic, panic)).flatten())
    }

    async fn renew_during<T>(
        &self,
        work: impl Future<Output = Result<T, Interruption>>,
    ) -> Result<T, Interruption> {
        tokio::select! {
            biased;
            result = work => result,
            () = self.lease.renew_until_lost(|| self.renew()) => Err(Interruption::LeaseLost),
        }
    }

    async fn renew(&self) -> Result<bool, Error> {
        let Worker { queue, lease, .. } = &self.state.settings;
        let verdict = Verdict::Extend { id: queue.client.fresh_id(), lease: (*lease).into() };
        Ok(queue.client.call(queue.report_call(&self.delivery, verdict)).await?.is_ok())
    }

    async fn retry(&self, error: &str) {
        let random = self.get_client().platform().random();
        let available = self.state.settings.backoff.delay(self.delivery.attempt, random).into();
        self.report(Verdict::Retry { error: storable_text(error, MAX_ERROR_BYTES), available })
            .await;
    }

    async fn release(&self, available: When) {
        self.report(Verdict::Release { available }).await;
    }

    async fn report(&self, verdict: Verdict) {
        let queue = &self.state.settings.queue;
        let call = || queue.client.call(queue.report_call(&self.delivery, verdict.clone()));
        match self.lease.send_report(&self.state.shutdown.cancel, call).await {
            Some(Ok(_)) => {}
            Some(Err(refusal)) => {
                self.report_incident(
                    Incident::LeaseLost,
                    &format!("its result was refused: {refusal}"),
                );
            }
            None => self.report_incident(Incident::LeaseLost, "its result was not confirmed"),
        }
    }

    fn report_incident(&self, incident: Incident, detail: &str) {
        let Delivery { key, attempt, .. } = &self.delivery;
        self.state
            .monitor
            .report(incident, format_args!("message {key:?}, attempt {attempt}: {detail}"));
    }

    fn get_client(&self) -> &Client {
        &self.state.settings.queue.client
    }
}
