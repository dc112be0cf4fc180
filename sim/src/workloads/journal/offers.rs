//! What workers offered to their sinks, to hold against the calls that they made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_core::Fence;
use fencepost_core::journal::{Claim, Report, Verdict as Said};
use fencepost_models::journal::{JRN_2, JRN_5};
use fencepost_models::{Verdict, require};
use parking_lot::Mutex;

use super::{DELIVERED_ALONE, RENEWED};
use crate::Replica;
use crate::trace::CallRecord;

/// A position and a fence.
type Held = (i64, Fence);

/// The leases of the events that one worker's sink is working on.
pub(super) type Running = Mutex<BTreeSet<Held>>;

/// What was offered to the sinks of one consumer.
#[derive(Default)]
pub(super) struct Offers(Mutex<BTreeMap<Held, Offer>>);

#[derive(Clone, Copy, Default)]
struct Offer {
    /// When a sink last started or finished work on it.
    last_at: Duration,
    /// Whether its sink had another event at the same time.
    has_shared_sink: bool,
    /// Whether its sink took nothing at all, and its worker then shut down.
    is_blameless: bool,
}

/// A call of a sink that has not ended.
pub(super) struct SinkCall<'a> {
    offers: &'a Offers,
    running: &'a Running,
    leases: Vec<Held>,
}

impl SinkCall<'_> {
    pub fn finish(self, now: Duration) {
        self.offers.record_activity(&self.leases, now);
    }
}

impl Drop for SinkCall<'_> {
    fn drop(&mut self) {
        self.running.lock().retain(|held| !self.leases.contains(held));
    }
}

impl Offers {
    pub fn start_call<'a>(
        &'a self,
        leases: Vec<Held>,
        running: &'a Running,
        now: Duration,
    ) -> SinkCall<'a> {
        self.record_activity(&leases, now);
        let mut all = running.lock();
        all.extend(&leases);
        for held in all.iter().filter(|_| all.len() > 1) {
            self.0.lock().entry(*held).or_default().has_shared_sink = true;
        }
        SinkCall { offers: self, running, leases }
    }

    fn record_activity(&self, leases: &[Held], now: Duration) {
        for held in leases {
            self.0.lock().entry(*held).or_default().last_at = now;
        }
    }

    pub fn excuse(&self, held: Held) {
        self.0.lock().entry(held).and_modify(|offer| offer.is_blameless = true);
    }

    /// Checks that each event was offered only under its lease, alone if it was a suspect, and lost
    /// no attempt to a sink that was down.
    pub fn review(&self, replica: &Replica, names: (&str, &str), calls: &[CallRecord]) -> Verdict {
        let leases = collect_leases(names, calls);
        for (held @ (position, _), offer) in self.0.lock().iter() {
            let Some(lease) = leases.get(held) else {
                return Err(
                    JRN_2.broken(format!("a sink was handed event {position} with no lease"))
                );
            };
            let Offer { last_at, .. } = offer;
            let expires_at = lease.expires_at;
            require!(
                JRN_2,
                *last_at < expires_at,
                "a sink had event {position} at {last_at:?}, but its lease ended at {expires_at:?}"
            );
            (*last_at >= lease.first_expires_at).then(|| replica.hit(RENEWED));
            if lease.is_suspect {
                require!(JRN_5, !offer.has_shared_sink, "the suspect {position} was not alone");
                replica.hit(DELIVERED_ALONE);
            }
            require!(
                JRN_5,
                !offer.is_blameless || lease.is_relinquished,
                "event {position} lost an attempt to a sink that was down"
            );
        }
        Ok(())
    }
}

/// What a worker asked and was told about one lease. Each expiry counts from its request.
struct LeaseRecord {
    first_expires_at: Duration,
    expires_at: Duration,
    is_suspect: bool,
    is_relinquished: bool,
}

fn collect_leases(names: (&str, &str), calls: &[CallRecord]) -> BTreeMap<Held, LeaseRecord> {
    let mut leases = BTreeMap::new();
    for call in calls {
        let requested_at = call.invoked.time();
        if let Some((claim, Some(Ok(claimed)))) = call.of::<Claim>()
            && (&*claim.journal, &*claim.consumer) == names
        {
            let expires_at = requested_at + claim.lease.duration();
            for delivery in &claimed.deliveries {
                let record = LeaseRecord {
                    first_expires_at: expires_at,
                    expires_at,
                    is_suspect: claimed.suspect == Some(delivery.position),
                    is_relinquished: false,
                };
                leases.insert((delivery.position, delivery.lease.fence), record);
            }
        } else if let Some((report, outcome)) = call.of::<Report>()
            && (&*report.journal, &*report.consumer) == names
            && let Said::Relinquish { fence } | Said::Extend { fence, .. } = report.verdict
            && let Some(record) = leases.get_mut(&(report.position, fence))
        {
            match (&report.verdict, outcome) {
                (Said::Extend { lease, .. }, Some(Ok(_))) => {
                    record.expires_at = record.expires_at.max(requested_at + lease.duration());
                }
                (Said::Relinquish { .. }, _) => record.is_relinquished = true,
                _ => {}
            }
        }
    }
    leases
}
