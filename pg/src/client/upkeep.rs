//! Keeping the memory of past calls from growing.
//!
//! A client that leaves such rows also forgets expired ones, faster than it leaves them, so no
//! service has to run a sweeper for them.

use std::time::Duration;

use fencepost_core::Command;
use fencepost_core::budget::{Prune, tables::Reservation};
use fencepost_core::receipt::{Forget, Receipt};
use fencepost_core::storage::{Action, Flight, Record};
use parking_lot::Mutex;

use super::Client;

/// A sweep is due after so many new rows, or at the first one after so long.
const EVERY: (usize, Duration) = (2_000, Duration::from_secs(60));
const SWEEP_LIMIT: u32 = 10_000;

#[derive(Default)]
pub(super) struct Upkeep {
    receipts: Mutex<Unswept>,
    reservations: Mutex<Unswept>,
}

#[derive(Default)]
struct Unswept {
    rows: usize,
    due: Duration,
}

impl Client {
    pub(super) fn note_leftovers(&self, flight: &Flight) {
        let Upkeep { receipts, reservations } = &self.0.upkeep;
        self.note::<Receipt>(flight, receipts, Forget { limit: SWEEP_LIMIT });
        self.note::<Reservation>(flight, reservations, Prune { limit: SWEEP_LIMIT });
    }

    fn note<R: Record>(&self, flight: &Flight, unswept: &Mutex<Unswept>, sweep: impl Command) {
        let left = flight.iter().map(|statement| match &statement.action {
            Action::Insert { table, rows, .. } if *table == R::TABLE => rows.len(),
            _ => 0,
        });
        let left: usize = left.sum();
        if left == 0 {
            return;
        }
        let (mut unswept, now) = (unswept.lock(), self.elapsed());
        unswept.rows += left;
        if unswept.rows >= EVERY.0 || now >= unswept.due {
            *unswept = Unswept { rows: 0, due: now + EVERY.1 };
            let client = self.clone();
            self.spawn(async move {
                if let Err(error) = client.call(sweep).await {
                    tracing::warn!(%error, table = R::TABLE.name, "expired rows were not forgotten");
                }
            });
        }
    }
}
