//! Hunting one planted fault with the ordinary workload.

use std::time::Duration;

use crate::{Subject, Summary, Sweep};

/// Runs seeds from 0, on one thread, until `plant` breaks an invariant, or `seeds` or `time` are
/// used up. Gives the sweep too, with which to [shrink](Sweep::smallest) the failure.
pub fn hunt(subject: &Subject, plant: &str, seeds: u64, time: Duration) -> (Sweep, Summary) {
    let sweep = Sweep {
        plant: Some(plant.into()),
        time: Some(time),
        fail_fast: true,
        ..Sweep::new(vec![subject.clone()], 0..seeds)
    };
    let summary = sweep.run(|_| ());
    (sweep, summary)
}
