//! The loop of a running subscriber.

use std::{fmt::Display, time::Duration};

use fencepost_core::log::TOPIC;
use fencepost_core::storage::Mode;
use tokio_util::sync::CancellationToken;

use super::listener::is_lasting;
use super::{Batch, Entry, ListenError, Publishing, Refusal, Subscriber};
use crate::worker::{
    BatchSize, Incident, Interruption, Monitor, PageSize, catch_panic, run_with_timeout,
};
use crate::{Enclosing, Error, Transaction};

/// The timeout grows up to this for a group that needs more time.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// What a subscriber does next.
enum Next {
    ReadBatch,
    AwaitHint,
    BackOff,
    /// The handler timed out, so a peer gets a turn first.
    YieldToPeer,
    Stop,
}

/// A running subscriber.
pub(super) struct Subscription<'a> {
    settings: &'a Subscriber,
    stop: &'a CancellationToken,
    monitor: Monitor,
    is_subscribed: bool,
    page_size: PageSize,
    batch_size: BatchSize,
    timeout: Duration,
}

impl<'a> Subscription<'a> {
    pub fn new(settings: &'a Subscriber, stop: &'a CancellationToken) -> Self {
        Self {
            settings,
            stop,
            monitor: Monitor::new("log_subscriber", settings.name.clone()),
            is_subscribed: false,
            page_size: PageSize::default(),
            batch_size: BatchSize::new(settings.batch),
            timeout: settings.timeout,
        }
    }

    /// Applies batches until it is stopped, or meets an error that retrying cannot cure.
    pub async fn run<E: Display>(
        mut self,
        mut handler: impl AsyncFnMut(&mut Publishing<Transaction>, Vec<Entry>) -> Result<(), E>,
    ) -> Result<(), ListenError> {
        let Subscriber { log, poll, backoff, .. } = self.settings;
        let hints = log.client.hints(TOPIC.into());
        let mut failure_count = 0u32;
        loop {
            let next = match self.apply_next_batch(&mut handler).await {
                Ok(next) => next,
                Err(ListenError::Ended(error)) if !is_lasting(&error) => {
                    self.monitor.report_error(&error);
                    Next::BackOff
                }
                Err(error) => return Err(error),
            };
            failure_count = match next {
                Next::BackOff | Next::YieldToPeer => failure_count.saturating_add(1),
                _ => 0,
            };
            let wait = async {
                match next {
                    Next::ReadBatch | Next::Stop => {}
                    Next::AwaitHint => hints.wait(*poll).await,
                    Next::BackOff => log.client.back_off(*backoff, failure_count).await,
                    Next::YieldToPeer => log.client.sleep(poll.saturating_mul(2)).await,
                }
            };
            if self.stop.run_until_cancelled(wait).await.is_none() {
                return Ok(());
            }
        }
    }

    async fn apply_next_batch<E: Display>(
        &mut self,
        handler: &mut impl AsyncFnMut(&mut Publishing<Transaction>, Vec<Entry>) -> Result<(), E>,
    ) -> Result<Next, ListenError> {
        let (mut transaction, batch) = match self.stop.run_until_cancelled(self.begin_batch()).await
        {
            None => return Ok(Next::Stop),
            Some(begun) => match begun? {
                None => return Ok(Next::AwaitHint),
                Some(begun) => begun,
            },
        };
        let advance = self.settings.advance_in(&mut transaction, batch.after, batch.through);
        if let Err(error) = advance.await {
            transaction.rollback().await;
            return match error {
                Error::Refused(Refusal::Busy) => Ok(Next::AwaitHint),
                Error::Refused(Refusal::Stale { .. }) => Ok(Next::ReadBatch),
                error => Err(error.into()),
            };
        }

        let client = &self.settings.log.client;
        let started_at = client.elapsed();
        let entries = batch.entries.clone();
        let work = catch_panic(async {
            handler(&mut transaction, entries).await.map_err(|error| error.to_string())
        });
        let result = run_with_timeout(client, self.timeout, self.stop, work).await;
        let elapsed = client.elapsed() - started_at;
        let (incident, detail) = match result {
            // If the outcome is unknown, the checkpoint will tell.
            Ok(Ok(Ok(()))) => match Enclosing::commit(transaction).await {
                Ok(()) => {
                    self.record_success(&batch, elapsed);
                    return Ok(Next::ReadBatch);
                }
                Err(error) => (Incident::CallFailed, format!("the commit failed: {error}")),
            },
            failure => {
                transaction.rollback().await;
                match failure {
                    Ok(Ok(Err(error))) => {
                        (Incident::NoProgress, format!("the handler failed: {error}"))
                    }
                    Ok(Err(panic)) => (Incident::Panic, panic),
                    Err(Interruption::Timeout) => {
                        (Incident::Timeout, "the handler was dropped".into())
                    }
                    _ => return Ok(Next::Stop),
                }
            }
        };
        Ok(self.record_failure(&batch, elapsed, incident, &detail))
    }

    /// Reads the next batch, if there is one, and begins its transaction.
    async fn begin_batch(
        &mut self,
    ) -> Result<Option<(Publishing<Transaction>, Batch)>, ListenError> {
        if !self.is_subscribed {
            self.settings.subscribe().await?;
            self.is_subscribed = true;
        }
        let Some(mut batch) = self.settings.read_batch(&mut self.page_size).await? else {
            return Ok(None);
        };
        truncate_to_groups(&mut batch, self.batch_size.get() as usize);
        let log = &self.settings.log;
        let transaction = log.client.begin_with_mode(Mode::Handler(self.timeout.into())).await;
        Ok(Some((log.publishing(transaction.map_err(Error::widen)?), batch)))
    }

    fn record_success(&mut self, batch: &Batch, elapsed: Duration) {
        let base_timeout = self.settings.timeout;
        self.batch_size.record_success(batch.entries.len() as u32, elapsed, base_timeout);
        self.timeout = (elapsed * 2).clamp(base_timeout, self.timeout);
    }

    fn record_failure(
        &mut self,
        batch: &Batch,
        elapsed: Duration,
        incident: Incident,
        detail: &str,
    ) -> Next {
        // The server's timeout shows as an error of the handler's, or of the commit.
        let is_timeout = elapsed >= self.timeout;
        let Batch { after, through, entries } = batch;
        self.monitor.report(
            if is_timeout { Incident::Timeout } else { incident },
            format_args!("the events after {after} through {through} will be tried again; after {elapsed:?} {detail}"),
        );
        // Smaller batches fit the timeout, and let the events before a failing one commit.
        self.batch_size.record_failure(entries.len() as u32);
        if !is_timeout {
            return Next::BackOff;
        }
        let is_single_group = entries.iter().rev().skip(1).all(|entry| !entry.last);
        if is_single_group {
            self.timeout = self.timeout.saturating_mul(2).min(MAX_TIMEOUT).max(self.timeout);
        }
        Next::YieldToPeer
    }
}

/// Keeps the whole groups that fit in `max_count` events, or the first group if none does.
fn truncate_to_groups(batch: &mut Batch, max_count: usize) {
    let mut group_ends = (1..).zip(&batch.entries).filter(|(_, entry)| entry.last);
    let Some(first) = group_ends.next() else { return };
    let (count, last) =
        group_ends.take_while(|(count, _)| *count <= max_count).last().unwrap_or(first);
    batch.through = last.position;
    batch.entries.truncate(count);
}
