//! Handing a claimed batch to a sink, and splitting it when the sink fails.

use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use fencepost_core::journal::{MAX_DETAIL_BYTES, Verdict};
use fencepost_core::storable_text;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::failures::FailureLog;
use super::leased_batch::{LeasedBatch, WorkerState};
use super::{Delivery, Reason, Worker};
use crate::worker::{BatchSize, Incident, Interruption, catch_panic, run_with_timeout};
use crate::{Payload, panic_message};

/// Why a sink did not take a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SinkError {
    /// The destination is down. No event is blamed, and the worker backs off.
    #[error("the sink is down: {0}")]
    Down(String),
    /// The destination will never take some event of the batch. The worker finds it by halving,
    /// and quarantines it.
    #[error("the sink rejected an event: {0}")]
    Rejected(String),
    /// It could be either. The worker halves the batch. An event that fails alone loses an attempt
    /// if the sink has taken or rejected another since; otherwise the sink counts as down.
    #[error("the sink failed: {0}")]
    Failed(String),
}

/// How one call of the sink ended.
enum CallResult {
    Taken,
    Rejected(String),
    /// It failed or timed out, for which the events or the sink may be at fault.
    Failed,
    Panicked,
    /// The sink is down, a lease is lost, or the drain has run out.
    Aborted,
}

/// A user's sink, with what the worker has learned about it.
pub(super) struct Sink<'a, R, S> {
    pub settings: &'a Worker,
    pub state: &'a WorkerState,
    pub read: R,
    pub call: S,
    pub batch_size: &'a Mutex<BatchSize>,
    pub failures: Mutex<FailureLog>,
}

impl<R, S, T, E, F> Sink<'_, R, S>
where
    R: Fn(&Payload) -> Result<T, E>,
    S: Fn(Vec<(Delivery, T)>) -> F,
    F: Future<Output = Result<(), SinkError>>,
    T: Clone,
    E: Display,
{
    /// Delivers a batch, and returns whether the sink is up. What has no verdict is relinquished.
    pub async fn deliver(&self, batch: LeasedBatch) -> bool {
        let client = self.settings.get_client();
        let events = self.read_payloads(&batch).await;
        let mut is_up = events.is_empty();
        let mut progress_at = client.elapsed();
        let mut failed_alone = Vec::new();
        let mut at_fault = Vec::new();

        // Breadth-first, so that valid events are acknowledged before a failing one is isolated.
        let mut parts = VecDeque::from([&events[..]]);
        // A sink that hangs would cost a timeout for every event, so a lease bounds the search.
        while let Some(part) = self.take_part(&mut parts)
            && client.elapsed() < progress_at + self.settings.lease
        {
            match (self.call_sink(&batch, part).await, part) {
                (CallResult::Aborted, _) => {
                    is_up = false;
                    break;
                }
                (CallResult::Taken, _) => {
                    batch.report(list_positions(part), |_| Verdict::Acknowledge).await;
                    is_up = true;
                    progress_at = client.elapsed();
                }
                (CallResult::Rejected(detail), [(event, _)]) => {
                    quarantine(&batch, event.position, Reason::Rejected, &detail).await;
                    is_up = true;
                    progress_at = client.elapsed();
                }
                (CallResult::Failed, [(event, _)]) => failed_alone.push(event.position),
                (CallResult::Panicked, [(event, _)]) => at_fault.push(event.position),
                _ => parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2))),
            }
        }
        at_fault.extend(failed_alone.into_iter().filter(|&at| self.failures.lock().take_fault(at)));
        is_up |= !at_fault.is_empty();
        batch.report(at_fault, |event| Verdict::Retry { fence: event.lease.fence }).await;
        is_up
    }

    /// Reads the payloads of `batch`, and quarantines the events that cannot be read (JRN-5).
    async fn read_payloads(&self, batch: &LeasedBatch) -> Vec<(Delivery, T)> {
        let mut events = Vec::new();
        let mut malformed = Vec::new();
        for delivery in batch.list_unreported() {
            let read = || (self.read)(&delivery.payload).map_err(|error| error.to_string());
            let result = panic::catch_unwind(AssertUnwindSafe(read));
            match result.map_err(|panic| panic_message(&*panic).to_owned()).flatten() {
                Ok(value) => events.push((delivery, value)),
                Err(detail) => malformed.push((delivery.position, detail)),
            }
        }
        join_all(
            malformed.iter().map(|(at, detail)| quarantine(batch, *at, Reason::Malformed, detail)),
        )
        .await;
        events
    }

    /// Takes the first of `parts`, or as much of it as the sink is expected to handle in time.
    fn take_part<'a, P>(&self, parts: &mut VecDeque<&'a [P]>) -> Option<&'a [P]> {
        let part = parts.pop_front().filter(|part| !part.is_empty())?;
        let (first, rest) = part.split_at(part.len().min(self.batch_size.lock().get() as usize));
        if !rest.is_empty() {
            parts.push_front(rest);
        }
        Some(first)
    }

    /// Calls the sink once, and records how that went.
    async fn call_sink(&self, batch: &LeasedBatch, part: &[(Delivery, T)]) -> CallResult {
        let client = self.settings.get_client();
        let timeout = self.settings.timeout;
        let call_number = self.failures.lock().start_call();
        let started_at = client.elapsed();
        let call = catch_panic(async { (self.call)(part.to_vec()).await });
        let call = run_with_timeout(client, timeout, &self.state.shutdown.cancel, call);
        let result = batch.run_while_live(call).await.unwrap_or(Err(Interruption::LeaseLost));

        let event_count = part.len() as u32;
        let report = |incident, detail: &dyn Display| {
            let first = part[0].0.position;
            let detail = format_args!("{event_count} events from position {first}: {detail}");
            self.state.monitor.report(incident, detail);
        };
        let mut failures = self.failures.lock();
        match result {
            Ok(Ok(Ok(()))) => {
                let elapsed = client.elapsed() - started_at;
                self.batch_size.lock().record_success(event_count, elapsed, timeout);
                failures.record_answer(call_number, list_positions(part));
                CallResult::Taken
            }
            Ok(Ok(Err(SinkError::Rejected(detail)))) => {
                failures.record_answer(call_number, list_positions(part));
                CallResult::Rejected(detail)
            }
            Ok(Ok(Err(error @ SinkError::Down(_)))) => {
                report(Incident::NoProgress, &error);
                failures.record_outage();
                CallResult::Aborted
            }
            Ok(Ok(Err(error @ SinkError::Failed(_)))) => {
                if event_count == 1 {
                    report(Incident::NoProgress, &error);
                }
                failures.record_failure(list_positions(part));
                CallResult::Failed
            }
            Ok(Err(panic)) => {
                report(Incident::Panic, &panic);
                CallResult::Panicked
            }
            Err(Interruption::Timeout) => {
                report(Incident::Timeout, &format_args!("the sink timed out after {timeout:?}"));
                self.batch_size.lock().record_failure(event_count);
                failures.record_failure(list_positions(part));
                CallResult::Failed
            }
            Err(Interruption::Shutdown | Interruption::LeaseLost) => CallResult::Aborted,
        }
    }
}

async fn quarantine(batch: &LeasedBatch, position: i64, reason: Reason, detail: &str) {
    let detail = storable_text(detail, MAX_DETAIL_BYTES);
    let get_verdict = |event: &Delivery| Verdict::Quarantine {
        fence: event.lease.fence,
        reason,
        detail: detail.clone(),
    };
    batch.report([position], get_verdict).await;
}

fn list_positions<T>(events: &[(Delivery, T)]) -> impl Iterator<Item = i64> + use<T> {
    let positions: Vec<i64> = events.iter().map(|(event, _)| event.position).collect();
    positions.into_iter()
}
