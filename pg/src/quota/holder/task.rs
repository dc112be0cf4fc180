//! The background task of a holder: it leases units, reports usage and releases leases.

use std::{collections::BTreeSet, fmt::Display, mem, time::Duration};

use fencepost_core::quota::{Deal, Ingest, Trade, Traded};

use super::{Holder, Holding, Shared};
use crate::client::resend::ResendGuard;
use crate::quota::{Fate, MAX_EVENTS, Reason, Refusal, Usage};
use crate::worker::Incident;
use crate::{Done, Error};

/// A step failed, and has been reported. It is tried again after the retry interval.
struct Failed;

pub(super) struct HolderTask {
    holder: Holder,
    /// The events at the front of the buffer, while they are being sent.
    pending_ingest: Option<(Ingest, ResendGuard)>,
    /// Guards the purse's pending trade.
    trade_guard: ResendGuard,
    /// Set once the ledger may have forgotten an earlier attempt of the pending trade.
    is_trade_past_retention: bool,
}

impl HolderTask {
    pub fn new(holder: Holder) -> Self {
        let trade_guard = ResendGuard::default();
        Self { holder, pending_ingest: None, trade_guard, is_trade_past_retention: false }
    }

    /// Works until the holder is stopping and nothing is left to send.
    pub async fn run(mut self) {
        let holder = self.holder.clone();
        let Shared { purse, work, news, .. } = &*holder.0;
        let Holding { flush, retry, .. } = holder.settings();
        let client = holder.client();
        let mut flush_at = client.elapsed() + flush;
        loop {
            let now = client.elapsed();
            self.report_overdue_leases(now);
            // Usage goes before a release, so that it never counts as loss on the way.
            let (is_urgent, alarm) = {
                let purse = purse.lock();
                (purse.needs_flush(now), purse.next_alarm(now))
            };
            let mut flushed = Ok(false);
            if is_urgent || now >= flush_at {
                flushed = self.flush().await;
                flush_at = now + flush;
            }
            match (flushed, self.trade(now).await) {
                (Ok(false), Ok(false)) if purse.lock().try_end_task(now) => {
                    return news.notify_waiters();
                }
                (Ok(false), Ok(false)) => {
                    client.until(flush_at.min(alarm), work.notified()).await;
                }
                (Err(Failed), Ok(false)) | (_, Err(Failed)) => client.sleep(retry).await,
                _ => {}
            }
        }
    }

    /// Reports the usage that is waiting now, and says whether there was any.
    async fn flush(&mut self) -> Result<bool, Failed> {
        let waiting_count = self.holder.0.purse.lock().buffer.len();
        let mut remaining_count = waiting_count;
        while remaining_count > 0 {
            let event_count = remaining_count.min(MAX_EVENTS as usize);
            remaining_count -= self.send_usage(event_count).await?;
        }
        Ok(waiting_count > 0)
    }

    /// Sends the pending batch, or else the first `event_count` events, and returns its size.
    async fn send_usage(&mut self, event_count: usize) -> Result<usize, Failed> {
        let Shared { quota, account, purse, news, .. } = &*self.holder.0;
        let (ingest, mut guard) = self.pending_ingest.take().unwrap_or_else(|| {
            let events = purse.lock().buffer.range(..event_count).cloned().collect();
            (Ingest { events }, ResendGuard::default())
        });
        let result = guard.send(&quota.client, &ingest, || quota.read_retention(account)).await;
        let unreadable_events = match result {
            Ok(ingested) => self.process_fates(&ingest.events, &ingested.fates),
            Err(_) if guard.has_expired(&quota.client) => {
                let cause = "its outcome is unknown at the end of the retention";
                ingest.events.iter().for_each(|event| self.forfeit_usage(event, cause));
                Vec::new()
            }
            Err(error) => {
                self.pending_ingest = guard.is_outcome_unknown().then_some((ingest, guard));
                return Err(self.report_error(&error));
            }
        };
        let unreadable_count = unreadable_events.len();
        purse.lock().replace_oldest_usage(ingest.events.len(), unreadable_events);
        news.notify_waiters();
        if unreadable_count > 0 {
            let detail = format_args!("{unreadable_count} usage events need a corrupt row");
            self.holder.report(Incident::NoProgress, detail);
            return Err(Failed);
        }
        Ok(ingest.events.len())
    }

    /// Forfeits the events that will never be billed, and returns those to send again.
    fn process_fates(&self, events: &[Usage], fates: &[Fate]) -> Vec<Usage> {
        let mut unreadable_events = Vec::new();
        // Only a batch with a duplicate pays for this set.
        let mut seen_ids = fates.contains(&Fate::Duplicate).then(BTreeSet::new);
        for (event, fate) in events.iter().zip(fates) {
            let is_id_reused = seen_ids.as_mut().is_some_and(|ids| !ids.insert(event.id));
            match fate {
                Fate::Rejected(Reason::Unreadable) => unreadable_events.push(event.clone()),
                Fate::Rejected(reason) => self.forfeit_usage(event, reason),
                Fate::Duplicate if is_id_reused => self.forfeit_usage(event, "its id was reused"),
                Fate::Accepted | Fate::Duplicate => {}
            }
        }
        unreadable_events
    }

    fn forfeit_usage(&self, event: &Usage, cause: impl Display) {
        self.holder.forfeit(event.units, format_args!("usage event {}: {cause}", event.id));
    }

    /// Makes the next trade that was due at `now`, and says whether there was one.
    async fn trade(&mut self, now: Duration) -> Result<bool, Failed> {
        let Shared { quota, account, purse, news, .. } = &*self.holder.0;
        let client = &quota.client;
        if !self.trade_guard.is_outcome_unknown() && !self.is_trade_past_retention {
            purse.lock().cancel_unneeded_acquire();
        }
        let Some(deal) = purse.lock().next_trade(now, || client.fresh_id()) else {
            return Ok(false);
        };
        let trade = Trade { account: account.clone(), deal };
        let result = self.trade_guard.send(client, &trade, || quota.read_retention(account)).await;
        if result.is_ok() {
            self.trade_guard = ResendGuard::default();
        } else if self.trade_guard.has_expired(client) {
            // A resend charges nothing twice, and recovers the lease unless that has been pruned.
            self.trade_guard = ResendGuard::default();
            self.is_trade_past_retention = true;
        }
        let outcome = result.map_err(|error| self.report_error(&error))?;
        let is_past_retention = mem::take(&mut self.is_trade_past_retention);
        self.report_lost_lease(deal, outcome, is_past_retention);
        purse.lock().conclude(outcome.map(|done| done.value), client.elapsed());
        news.notify_waiters();
        Ok(true)
    }

    fn report_lost_lease(
        &self,
        deal: Deal,
        outcome: Result<Done<Traded>, Refusal>,
        is_past_retention: bool,
    ) {
        let holder = &self.holder;
        match (deal, outcome) {
            (Deal::Release(give), Err(refusal)) => {
                holder.forfeit(give.unspent, format_args!("lease {}: {refusal}", give.id));
            }
            (Deal::Release(give), Ok(Done { value: Traded::Recovered(_), .. })) => {
                let detail = format_args!("lease {} was reclaimed before its release", give.id);
                holder.report(Incident::LeaseLost, detail);
            }
            (_, Err(refusal @ Refusal::Ended(_))) => holder.report(Incident::LeaseLost, refusal),
            (_, Ok(Done { repeat: true, .. })) => {}
            (Deal::Acquire(ask), _)
            | (Deal::Consolidate { ask, .. }, Err(Refusal::UnknownLease))
                if is_past_retention =>
            {
                let cause = format_args!("lease {} may have been granted and pruned", ask.id);
                holder.forfeit(ask.units, cause);
            }
            _ => {}
        }
    }

    fn report_overdue_leases(&self, now: Duration) {
        let overdue_ids = self.holder.0.purse.lock().take_overdue_leases(now);
        for id in overdue_ids {
            let detail = format_args!("lease {id} has expired, and waits for its open debits");
            self.holder.report(Incident::NoProgress, detail);
        }
    }

    fn report_error(&self, error: &Error) -> Failed {
        let Shared { account, monitor, .. } = &*self.holder.0;
        let span = tracing::warn_span!("fencepost.holder", account = &**account);
        span.in_scope(|| monitor.report_error(error));
        Failed
    }
}
