//! Claimed events whose leases a background task keeps.

use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

use fencepost_core::journal::Verdict;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Consumer, Delivery, Refusal};
use crate::Error;
use crate::worker::{Incident, LeaseKeeper, Monitor, Shutdown};

/// What the tasks of one running worker share.
pub(super) struct WorkerState {
    pub consumer: Consumer,
    pub lease_length: Duration,
    pub shutdown: Shutdown,
    pub monitor: Monitor,
}

/// The events of one claim. Their leases are renewed until each is [reported](Self::report).
/// Dropping the batch relinquishes the rest.
pub(super) struct LeasedBatch {
    leases: Arc<Leases>,
    _relinquish_on_drop: oneshot::Sender<()>,
}

struct Leases {
    state: Arc<WorkerState>,
    keeper: LeaseKeeper,
    /// The events that have no report yet, by position.
    unreported: Mutex<BTreeMap<i64, Delivery>>,
}

impl LeasedBatch {
    /// Starts keeping the leases of a claim that was made at `requested_at`. The future waits until
    /// they are [confirmed](LeaseKeeper::confirm); dropping it relinquishes them.
    pub fn start(
        state: &Arc<WorkerState>,
        deliveries: Vec<Delivery>,
        requested_at: Duration,
    ) -> impl Future<Output = Self> + use<> {
        let client = state.consumer.journal.client.clone();
        let unreported = deliveries.into_iter().map(|delivery| (delivery.position, delivery));
        let leases = Arc::new(Leases {
            state: state.clone(),
            keeper: LeaseKeeper::new(
                client,
                state.monitor.clone(),
                state.lease_length,
                requested_at,
            ),
            unreported: Mutex::new(unreported.collect()),
        });
        let (drop_sender, dropped) = oneshot::channel();
        let (confirm_sender, confirmed) = oneshot::channel();
        state.shutdown.spawn(leases.clone().keep(confirm_sender, dropped));
        let batch = Self { leases, _relinquish_on_drop: drop_sender };
        async move {
            _ = confirmed.await;
            batch
        }
    }

    /// The events that have no report yet, oldest first.
    pub fn list_unreported(&self) -> Vec<Delivery> {
        self.leases.list_unreported()
    }

    /// Runs `work`, and drops it once a lease is lost.
    pub async fn run_while_live<F: Future>(&self, work: F) -> Option<F::Output> {
        self.leases.keeper.run_while_live(work).await
    }

    /// Ends the deliveries of the events at `positions`, each with its verdict.
    pub async fn report(
        &self,
        positions: impl IntoIterator<Item = i64>,
        get_verdict: impl Fn(&Delivery) -> Verdict,
    ) {
        let take = |position| self.leases.unreported.lock().remove(&position);
        let deliveries: Vec<Delivery> = positions.into_iter().filter_map(take).collect();
        self.leases.send_reports(&deliveries, get_verdict).await;
    }
}

impl Leases {
    async fn keep(
        self: Arc<Self>,
        confirmed: oneshot::Sender<()>,
        mut dropped: oneshot::Receiver<()>,
    ) {
        let renew = async {
            self.keeper.confirm(|| self.renew()).await;
            drop(confirmed);
            self.keeper.renew_until_lost(|| self.renew()).await;
        };
        tokio::select! {
            biased;
            _ = &mut dropped => {}
            () = renew => {
                let event_count = self.unreported.lock().len();
                let detail = format!("the lease of a batch of {event_count} events was lost");
                self.state.monitor.report(Incident::LeaseLost, detail);
                _ = dropped.await;
            }
        }
        let relinquish = |delivery: &Delivery| Verdict::Relinquish { fence: delivery.lease.fence };
        self.send_reports(&self.list_unreported(), relinquish).await;
    }

    fn list_unreported(&self) -> Vec<Delivery> {
        self.unreported.lock().values().cloned().collect()
    }

    /// Extends every lease, and returns whether all are still held.
    async fn renew(&self) -> Result<bool, Error> {
        let WorkerState { consumer, lease_length, .. } = &*self.state;
        let extend = |delivery: &Delivery| Verdict::Extend {
            fence: delivery.lease.fence,
            id: consumer.journal.client.fresh_id(),
            lease: (*lease_length).into(),
        };
        let refusals = self.try_reports(&self.list_unreported(), &extend).await?;
        // An event that was reported during the renewal needs no lease.
        let unreported = self.unreported.lock();
        Ok(!refusals.iter().any(|(position, _)| unreported.contains_key(position)))
    }

    async fn send_reports(
        &self,
        deliveries: &[Delivery],
        get_verdict: impl Fn(&Delivery) -> Verdict,
    ) {
        let WorkerState { shutdown, monitor, .. } = &*self.state;
        let send = || self.try_reports(deliveries, &get_verdict);
        let detail = match self.keeper.send_report(&shutdown.cancel, send).await.as_deref() {
            Some([]) => return,
            Some([(position, refusal), ..]) => {
                format!("the result of event {position} was refused: {refusal}")
            }
            None => format!("the results of {} events were not confirmed", deliveries.len()),
        };
        monitor.report(Incident::LeaseLost, detail);
    }

    /// Sends a verdict on each of `deliveries`, and returns the refusals with their positions.
    async fn try_reports(
        &self,
        deliveries: &[Delivery],
        get_verdict: &impl Fn(&Delivery) -> Verdict,
    ) -> Result<Vec<(i64, Refusal)>, Error> {
        let results = self.state.consumer.report_all(deliveries, get_verdict).await;
        let mut refusals = Vec::new();
        for (delivery, result) in deliveries.iter().zip(results) {
            if let Err(error) = result {
                refusals.push((delivery.position, error.refusal()?));
            }
        }
        Ok(refusals)
    }
}
