//! Real workers, and a record of what their handlers did, to hold against what the workers said.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fencepost_core::queue::{Claim, Report, Verdict as Said};
use fencepost_core::{Fence, Text};
use fencepost_models::common::ALL_7;
use fencepost_models::queue::{QUE_2, QUE_5, QUE_6};
use fencepost_models::{Verdict, require};
use fencepost_pg::Backoff;
use fencepost_pg::queue::Delivery;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    DRAINED, HANDLER_CANCELLED, HANDLER_PANICKED, HANDLER_TIMED_OUT, NEWER, RAN_ALONE, RENEWED,
    seconds,
};
use crate::trace::CallRecord;
use crate::{Replica, Work};

/// The name on the claims of every [`Shift`].
const WORKER: &str = "worker";

/// One run of a worker.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shift {
    pub concurrency: u32,
    pub lease_s: u32,
    pub for_ms: u32,
    pub handler_ms: u32,
    pub drain_ms: u32,
    /// The timeout of a handler, if it is not the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
}

/// A queue, a key and a fence.
type Held = (Text, Text, Fence);

/// What all handlers have done. It outlives their crashes.
#[derive(Clone, Default)]
pub(super) struct Handlers(Arc<Mutex<BTreeMap<Held, Handled>>>);

#[derive(Clone, Copy, Default)]
struct Handled {
    /// When it last ran.
    awake_at: Duration,
    ending: Ending,
    /// Whether it ran after its worker had stopped.
    is_orphan: bool,
    /// When its timeout passes.
    deadline: Duration,
    /// Whether another handler of its worker ran at the same time.
    has_shared_worker: bool,
    concurrency: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Ending {
    #[default]
    Unfinished,
    Successful,
    Failed,
}

impl Handlers {
    pub async fn work(&self, replica: &Replica, queue: &'static str, shift: Shift) -> Work {
        let mut worker = replica.queue(queue).worker(WORKER);
        (worker.concurrency, worker.newest_version) = (shift.concurrency, replica.version);
        worker.lease = seconds(shift.lease_s);
        worker.drain = Duration::from_millis(shift.drain_ms.into());
        worker.backoff = Backoff { first: Duration::from_millis(20), cap: seconds(2) };
        if let Some(timeout_ms) = shift.timeout_ms {
            worker.timeout = Duration::from_millis(timeout_ms.into());
        }
        let timeout = worker.timeout;
        let running = Arc::new(Running::default());
        let (own, handlers, weak) = (replica.clone(), self.clone(), Arc::downgrade(&running));
        let handler = move |delivery: Delivery| {
            let held = (queue.into(), delivery.key.clone(), delivery.lease.fence);
            let deadline = own.elapsed() + timeout;
            let handled =
                Handled { deadline, concurrency: shift.concurrency, ..Handled::default() };
            handlers.0.lock().insert(held.clone(), handled);
            let slot = Slot::take(&own, &weak, held, shift.concurrency);
            handlers.record_overlap(&weak);
            handlers.clone().handle(delivery, shift.handler_ms, slot)
        };
        worker.run(handler, replica.wait(shift.for_ms)).await?;
        replica.hit(DRAINED);
        Ok(())
    }

    fn record_overlap(&self, running: &Weak<Running>) {
        let Some(running) = running.upgrade().filter(|running| running.lock().len() > 1) else {
            return;
        };
        for held in running.lock().iter() {
            self.0
                .lock()
                .entry(held.clone())
                .and_modify(|handled| handled.has_shared_worker = true);
        }
    }

    /// Succeeds, fails or panics, as the key and the attempt decide.
    async fn handle(self, delivery: Delivery, ms: u32, mut slot: Slot) -> Result<(), String> {
        let replica = slot.replica.clone();
        if delivery.payload.version > replica.version {
            replica.environment.fail(QUE_6.broken("a worker was handed a payload too new for it"));
        }
        if delivery.payload.version > 1 {
            replica.hit(NEWER);
        }
        let note = |ending| {
            self.0.lock().entry(slot.held.clone()).and_modify(|handled| {
                handled.awake_at = replica.elapsed();
                handled.ending = ending;
                handled.is_orphan = slot.running.strong_count() == 0;
            });
        };
        for half in [ms / 2, ms - ms / 2] {
            note(Ending::Unfinished);
            replica.wait(half).await;
        }
        let luck = (u32::from(delivery.payload.bytes[1]) + delivery.attempt) % 5;
        note(if matches!(luck, 0 | 3) { Ending::Failed } else { Ending::Successful });
        slot.has_finished = true;
        match luck {
            0 => Err("failed".into()),
            3 => {
                replica.hit(HANDLER_PANICKED);
                std::panic::resume_unwind(Box::new("as planned"))
            }
            _ => Ok(()),
        }
    }

    /// Checks that workers reported what their handlers did, and ran them only under a lease.
    pub fn review(&self, replica: &Replica, calls: &[CallRecord]) -> Verdict {
        let mut handlers = self.0.lock().clone();
        for (held, tenure) in tenures(calls) {
            let (handled, (_, key, _)) = (handlers.remove(&held), held);
            let (did, said) = (handled.unwrap_or_default().ending, tenure.reported);
            let is_timed_out = (did, said) == (Ending::Unfinished, Ending::Failed)
                && handled.is_some_and(|handled| handled.deadline <= tenure.reported_at);
            is_timed_out.then(|| replica.hit(HANDLER_TIMED_OUT));
            require!(
                QUE_6,
                did == said || is_timed_out,
                "a handler of {key:?} was reported {said:?}, not {did:?}"
            );
            let Some(Handled { awake_at, is_orphan, has_shared_worker, concurrency, .. }) = handled
            else {
                continue;
            };
            if tenure.is_suspect {
                require!(
                    QUE_5,
                    !has_shared_worker,
                    "the suspect {key:?} ran beside another handler"
                );
                (concurrency > 1).then(|| replica.hit(RAN_ALONE));
            }
            require!(QUE_2, !is_orphan, "the handler of {key:?} outlived its worker");
            let is_held = awake_at < tenure.renewed + tenure.lease
                && tenure.refused.is_none_or(|refused| awake_at <= refused);
            require!(QUE_2, is_held, "the handler of {key:?} ran on after its lease was lost");
            let is_kept = tenure.has_asked_on || awake_at < tenure.claimed + tenure.lease / 2;
            require!(QUE_2, is_kept, "a worker did not renew its lease of {key:?}");
            (awake_at >= tenure.claimed + tenure.lease).then(|| replica.hit(RENEWED));
        }
        require!(QUE_2, handlers.is_empty(), "a handler was given what no claim had leased");
        Ok(())
    }
}

/// What a worker asked and was told about one lease. Its times are those of the asking.
#[derive(Clone, Copy, Default)]
struct Tenure {
    lease: Duration,
    claimed: Duration,
    /// The last claim or extension that succeeded.
    renewed: Duration,
    /// Whether it asked for any extension.
    has_asked_on: bool,
    /// When it heard that the lease was lost.
    refused: Option<Duration>,
    reported: Ending,
    reported_at: Duration,
    is_suspect: bool,
}

fn tenures(calls: &[CallRecord]) -> BTreeMap<Held, Tenure> {
    let mut tenures = BTreeMap::new();
    for call in calls {
        let asked = call.invoked.time();
        let answered = call.returned.as_ref().map_or(asked, |(at, _)| at.time());
        if let Some((claim, Some(claimed))) = call.of::<Claim>()
            && &*claim.worker == WORKER
        {
            let lease = claim.lease.duration();
            let tenure = Tenure { lease, claimed: asked, renewed: asked, ..Tenure::default() };
            for Delivery { key, lease, .. } in &claimed.messages {
                let tenure = Tenure { is_suspect: claimed.suspect.as_ref() == Some(key), ..tenure };
                tenures.insert((claim.queue.clone(), key.clone(), lease.fence), tenure);
            }
        } else if let Some((report, told)) = call.of::<Report>()
            && let Some(tenure) =
                tenures.get_mut(&(report.queue.clone(), report.key.clone(), report.fence))
        {
            match report.verdict {
                Said::Complete => tenure.reported = Ending::Successful,
                Said::Retry { .. } => {
                    tenure.reported = Ending::Failed;
                    tenure.reported_at = asked;
                }
                Said::Release { .. } => {}
                Said::Extend { .. } => {
                    tenure.has_asked_on = true;
                    match told {
                        Some(Ok(_)) => tenure.renewed = asked,
                        Some(Err(_)) => _ = tenure.refused.get_or_insert(answered),
                        None => {}
                    }
                }
            }
        }
    }
    tenures
}

/// The leases whose handlers one worker is running.
type Running = Mutex<BTreeSet<Held>>;

/// A running handler, which its worker's set includes for as long as that worker runs.
struct Slot {
    replica: Replica,
    running: Weak<Running>,
    held: Held,
    has_finished: bool,
}

impl Slot {
    fn take(replica: &Replica, running: &Weak<Running>, held: Held, concurrency: u32) -> Self {
        if let Some(running) = running.upgrade() {
            running.lock().insert(held.clone());
            if running.lock().len() > concurrency as usize {
                replica.environment.fail(ALL_7.broken("a worker ran more handlers than it may"));
            }
        }
        Self { replica: replica.clone(), running: running.clone(), held, has_finished: false }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.running.upgrade().inspect(|running| _ = running.lock().remove(&self.held));
        if !self.has_finished {
            self.replica.hit(HANDLER_CANCELLED);
        }
    }
}
