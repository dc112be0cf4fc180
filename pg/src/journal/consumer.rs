//! Receiving a journal's events.

use std::{fmt::Display, time::Duration};

use fencepost_core::journal::{
    Claim, MAX_DETAIL_BYTES, Quarantined, Remedy, Report, Triage, Verdict,
};
use fencepost_core::storable_text;
use futures_util::{FutureExt, future::join_all};

use super::{Claimed, Delivery, Journal, Reason, Refusal, Suspect};
use crate::paging::read_full_page;
use crate::{Done, Error, Payload, Text};

/// Whether a consumer's word on an event was taken.
pub type Reported = Result<Done<()>, Error<Refusal>>;

/// One consumer of a journal.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub(super) journal: Journal,
    pub(super) name: Text,
    newest_version: u32,
}

impl Journal {
    /// The consumer of this name. Its calls are refused unless it is [registered](Self::register).
    pub fn consumer(&self, name: impl Into<Text>) -> Consumer {
        Consumer { journal: self.clone(), name: name.into(), newest_version: 1 }
    }
}

impl Consumer {
    /// Sets the newest payload version that this replica can read, by default 1. A newer event is
    /// left to a newer replica, and only its own key waits (JRN-6).
    pub fn reading_up_to(self, newest_version: u32) -> Self {
        Self { newest_version, ..self }
    }

    /// Leases up to `limit` events, oldest first: of each key, only the earliest unresolved one.
    /// It passes over keys that another call has locked, and ends once its payloads reach 4 MiB, so
    /// getting fewer does not prove that there are no more. If this future is dropped, what it claimed is relinquished.
    pub async fn claim(&self, limit: u32, lease: Duration) -> Result<Claimed, Error<Refusal>> {
        self.send_claim(|| self.build_claim(limit, lease), ()).await
    }

    /// Claims, and reads each payload, as with [`Payload::parse`]. An event that cannot be read is
    /// quarantined as malformed, and the next of its key may take its place (JRN-5).
    pub async fn claim_as<T, E: Display>(
        &self,
        limit: u32,
        lease: Duration,
        read: impl Fn(&Payload) -> Result<T, E>,
    ) -> Result<Vec<(Delivery, T)>, Error<Refusal>> {
        // Stop while what is already held has most of its lease left.
        let deadline = self.journal.client.elapsed() + lease / 10;
        let (mut events, mut claimed) = (Vec::new(), self.claim(limit, lease).await?);
        loop {
            let mut malformed = Vec::new();
            for delivery in claimed.deliveries {
                match read(&delivery.payload) {
                    Ok(value) => events.push((delivery, value)),
                    Err(error) => malformed.push((delivery, error.to_string())),
                }
            }
            let has_moved = malformed.len() + claimed.quarantined.len() + claimed.passed.len() > 0;
            join_all(malformed.iter().map(|(d, why)| self.quarantine(d, Reason::Malformed, why)))
                .await;
            let room = limit - events.len() as u32;
            if !has_moved || room == 0 || self.journal.client.elapsed() >= deadline {
                return Ok(events);
            }
            claimed = self.claim(room, lease).await.unwrap_or_default();
        }
    }

    /// Records that an event arrived, even if its lease has lapsed. Its key moves on.
    pub async fn acknowledge(&self, delivery: &Delivery) -> Reported {
        self.journal.client.ask(self.report(delivery, Verdict::Acknowledge)).await
    }

    /// Acknowledges several events, with an answer for each.
    pub async fn acknowledge_all(&self, deliveries: &[Delivery]) -> Vec<Reported> {
        self.report_all(deliveries, |_| Verdict::Acknowledge).await
    }

    /// Makes the lease of a delivery last at least `lease` from now. It needs the current fence.
    pub async fn extend(&self, delivery: &Delivery, lease: Duration) -> Reported {
        let client = &self.journal.client;
        let fence = delivery.lease.fence;
        let verdict = Verdict::Extend { fence, id: client.fresh_id(), lease: lease.into() };
        client.ask(self.report(delivery, verdict)).await
    }

    /// Records that a delivery failed. Its attempt is spent, and its lease runs on as a backoff.
    pub async fn retry(&self, delivery: &Delivery) -> Reported {
        let verdict = Verdict::Retry { fence: delivery.lease.fence };
        self.journal.client.ask(self.report(delivery, verdict)).await
    }

    /// Sets an event aside for an operator. Its key moves on.
    pub async fn quarantine(&self, delivery: &Delivery, reason: Reason, detail: &str) -> Reported {
        let (fence, detail) = (delivery.lease.fence, storable_text(detail, MAX_DETAIL_BYTES));
        let call = self.report(delivery, Verdict::Quarantine { fence, reason, detail });
        self.journal.client.ask(call).await
    }

    /// Gives back the attempts of events whose destination was down, with an answer for each.
    /// Their leases run on, as a backoff.
    pub async fn relinquish(&self, deliveries: &[Delivery]) -> Vec<Reported> {
        self.report_all(deliveries, |delivery| Verdict::Relinquish { fence: delivery.lease.fence })
            .await
    }

    /// Up to `limit` quarantined events that come after a position. Start from 0.
    pub async fn quarantined(
        &self,
        after: i64,
        limit: u32,
    ) -> Result<Vec<Suspect>, Error<Refusal>> {
        let read = |last: Option<&Suspect>, limit| {
            let (journal, consumer) = self.names();
            let after = last.map_or(after, |last| last.position);
            self.journal.client.ask(Quarantined {
                journal,
                consumer,
                after,
                limit,
                max_bytes: None,
            })
        };
        let measure = |suspect: &Suspect| suspect.event.as_ref().map_or(0, |(_, p)| p.bytes.len());
        read_full_page(limit, read, measure).await
    }

    /// Delivers a quarantined event anew, with all of its attempts, outside its key's order.
    pub async fn requeue(&self, position: i64) -> Result<(), Error<Refusal>> {
        self.triage(position, Remedy::Requeue).await
    }

    /// Gives a quarantined event up.
    pub async fn purge(&self, position: i64) -> Result<(), Error<Refusal>> {
        self.triage(position, Remedy::Purge).await
    }

    fn names(&self) -> (Text, Text) {
        (self.journal.name.clone(), self.name.clone())
    }

    pub(super) fn build_claim(&self, limit: u32, lease: Duration) -> Claim {
        let (journal, consumer) = self.names();
        Claim {
            journal,
            consumer,
            id: self.journal.client.fresh_id(),
            limit,
            lease: lease.into(),
            newest_version: self.newest_version,
            chosen: Vec::new(),
            stop_at_suspect: false,
            max_bytes: None,
        }
    }

    /// Makes a claim. If this future is dropped, `guard` is kept until the claim is relinquished.
    pub(super) async fn send_claim(
        &self,
        build_claim: impl Fn() -> Claim,
        guard: impl Clone + Send + Sync + 'static,
    ) -> Result<Claimed, Error<Refusal>> {
        let held = (self.clone(), guard);
        let relinquish = move |claimed: Result<Claimed, Refusal>| {
            let (consumer, guard) = held.clone();
            async move {
                consumer.relinquish(&claimed.unwrap_or_default().deliveries).await;
                drop(guard);
            }
        };
        let client = &self.journal.client;
        let claim = || client.call_or_undo(build_claim(), relinquish.clone()).map(Error::flatten);
        self.journal.caught_up(&self.name, claim).await
    }

    fn report(&self, delivery: &Delivery, verdict: Verdict) -> Report {
        let (journal, consumer) = self.names();
        Report {
            journal,
            consumer,
            key: delivery.key.clone(),
            position: delivery.position,
            verdict,
        }
    }

    pub(super) async fn report_all(
        &self,
        all: &[Delivery],
        verdict: impl Fn(&Delivery) -> Verdict,
    ) -> Vec<Reported> {
        let calls: Vec<_> = all.iter().map(|one| self.report(one, verdict(one))).collect();
        self.journal.client.call_all(calls).await.into_iter().map(Error::flatten).collect()
    }

    async fn triage(&self, position: i64, remedy: Remedy) -> Result<(), Error<Refusal>> {
        let ((journal, consumer), id) = (self.names(), self.journal.client.fresh_id());
        self.journal.client.ask(Triage { journal, consumer, position, id, remedy }).await.map(drop)
    }
}
