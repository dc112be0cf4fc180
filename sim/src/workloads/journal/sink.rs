//! The world beyond a worker: sinks that misbehave, and a record of what they took.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::Payload;
use fencepost_models::common::ALL_7;
use fencepost_models::journal::{JRN_1, JRN_5};
use fencepost_models::{Verdict, require};
use fencepost_pg::Backoff;
use fencepost_pg::journal::{Consumer, Delivery, Reason, SinkError, Suspect};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::offers::Running;
use super::*;

/// The tastes of the events that go wrong.
const UNREADABLE: u8 = 7;
const POISON: u8 = 8;
const FLAKY: u8 = 9;
const EXPLOSIVE: u8 = 10;

/// One run of a worker.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shift {
    pub at_warehouse: bool,
    pub mood: Mood,
    pub batch: u32,
    pub concurrency: u32,
    pub lease_s: u32,
    pub for_ms: u32,
    pub sink_ms: u32,
    pub drain_ms: u32,
    /// The timeout of the sink, if it is not a third of the lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
}

/// How a sink behaves.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mood {
    /// It fails on some tastes.
    Choosy,
    /// It is down, and says so.
    Down,
    /// It is down, and does not say so.
    Failing,
    /// It takes everything.
    Healing,
}

impl Shift {
    pub const HEALER: Self = Self {
        at_warehouse: false,
        mood: Mood::Healing,
        batch: 256,
        concurrency: 1,
        lease_s: 30,
        for_ms: 0,
        sink_ms: 0,
        drain_ms: 0,
        timeout_ms: None,
    };

    pub async fn run(
        self,
        replica: &Replica,
        consumer: &Consumer,
        destination: Option<&Destination>,
        offers: &Offers,
        end: impl Future,
    ) -> Work {
        let mut worker = consumer.worker();
        (worker.batch, worker.concurrency) = (self.batch, self.concurrency);
        (worker.lease, worker.timeout) = (seconds(self.lease_s), seconds(self.lease_s) / 3);
        if let Some(timeout_ms) = self.timeout_ms {
            worker.timeout = Duration::from_millis(timeout_ms.into());
        }
        worker.drain = Duration::from_millis(self.drain_ms.into());
        worker.backoff = Backoff { first: Duration::from_millis(20), cap: seconds(2) };
        if self.mood == Mood::Healing {
            worker.poll = Duration::from_millis(200);
        }
        let read = |payload: &Payload| {
            Some(payload.bytes[0]).filter(|t| *t != UNREADABLE).ok_or("unreadable")
        };
        let (offered, leases) = (Mutex::new(BTreeSet::new()), Mutex::new(Vec::new()));
        let running = Running::default();
        let sink = |batch: Vec<(Delivery, u8)>| {
            let held: Vec<_> = batch.iter().map(|(d, _)| (d.position, d.lease.fence)).collect();
            leases.lock().extend(held.iter().copied());
            let call = offers.start_call(held, &running, replica.elapsed());
            let offered = &offered;
            async move {
                let positions = batch.iter().map(|(delivery, _)| delivery.position);
                let is_part = positions.clone().any(|position| !offered.lock().insert(position));
                let result = self.take(replica, &batch, is_part).await;
                call.finish(replica.elapsed());
                result?;
                destination.inspect(|destination| destination.taken.lock().extend(positions));
                Ok(())
            }
        };
        worker.run_as(read, sink, end).await?;
        replica.hit(DRAINED);
        if matches!(self.mood, Mood::Down | Mood::Failing) {
            leases.into_inner().into_iter().for_each(|held| offers.excuse(held));
        }
        Ok(())
    }

    async fn take(
        self,
        replica: &Replica,
        batch: &[(Delivery, u8)],
        is_part: bool,
    ) -> Result<(), SinkError> {
        if !(1..=self.batch as usize).contains(&batch.len()) {
            replica.environment.fail(ALL_7.broken("a sink was handed a batch of the wrong size"));
        }
        if batch.iter().any(|(delivery, _)| delivery.payload.version > 1) {
            replica.hit(UPGRADED);
        }
        replica.wait(self.sink_ms).await;
        let has = |wanted| batch.iter().any(|(_, taste)| *taste == wanted);
        match self.mood {
            Mood::Down => {
                replica.hit(SINK_DOWN);
                Err(SinkError::Down("for now".into()))
            }
            Mood::Failing => Err(SinkError::Failed("as ever".into())),
            Mood::Choosy if has(POISON) => {
                if batch.len() == 1 && !is_part {
                    replica.hit(LONE_POISON);
                }
                Err(SinkError::Rejected("never".into()))
            }
            Mood::Choosy if has(FLAKY) => Err(SinkError::Failed("not this one".into())),
            Mood::Choosy if has(EXPLOSIVE) => {
                replica.hit(SINK_PANICKED);
                std::panic::resume_unwind(Box::new("as planned"))
            }
            Mood::Choosy | Mood::Healing => {
                if is_part {
                    replica.hit(HALVED);
                }
                Ok(())
            }
        }
    }
}

/// What was accepted for the consumer that only workers serve, and what its sinks took.
#[derive(Default)]
pub(super) struct Destination {
    accepted: Mutex<BTreeSet<i64>>,
    taken: Mutex<BTreeSet<i64>>,
}

impl Destination {
    pub fn expect(&self, positions: impl Iterator<Item = i64>) {
        self.accepted.lock().extend(positions);
    }

    /// Once all is resolved: workers acknowledged only what a sink took, and blamed only the guilty.
    pub fn audit(&self, quarantined: &[Suspect], dropped: u64) -> Verdict {
        let mut missing = &*self.accepted.lock() - &*self.taken.lock();
        for Suspect { position, event, reason, detail, .. } in quarantined {
            missing.remove(position);
            let guilty = if *reason == Reason::Rejected { POISON } else { UNREADABLE };
            let is_guilty = event.as_ref().is_none_or(|(_, payload)| payload.bytes[0] == guilty);
            require!(
                JRN_5,
                is_guilty || detail.is_none(),
                "a worker blamed sound event {position}"
            );
        }
        let is_whole = quarantined.len() == 1024 || missing.len() as u64 <= dropped;
        require!(
            JRN_1,
            is_whole,
            "events {missing:?} never reached a sink, and {dropped} were dropped"
        );
        Ok(())
    }
}
