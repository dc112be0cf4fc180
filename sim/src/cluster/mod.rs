//! The cluster: turmoil hosts for the database and for replicas that run the real client.
//!
//! Turmoil carries the bytes, and crashes and partitions the hosts. Every delay, clock and random
//! number comes from the scenario instead, and time in which nothing happens is skipped.

mod damage;
mod director;
mod platform;
mod replica;
mod server;
mod task;
mod world;

use std::panic::{self, AssertUnwindSafe};

use fencepost_models::invariants;

use crate::plants::Planted;
use crate::{Damage, Program, Scenario, Trace};
pub(crate) use damage::{CORRUPT_SITE, REPAIR_SITE};
use world::World;

invariants! {
    SIM_1 = "SIM-1": "Nothing panics.";
    SIM_2 = "SIM-2": "Nothing spins without letting time pass.";
    SIM_3 = "SIM-3": "The database never has to reject a statement of the library's.";
}

#[cfg(feature = "cli")]
pub(crate) const SOURCES: &[fencepost_models::Source] = fencepost_models::sources!["director.rs"];

/// Runs a scenario.
pub(crate) fn run(
    scenario: &Scenario,
    program: Program,
    plant: Option<Planted>,
    damage: &'static [Damage],
) -> Trace {
    if tokio::runtime::Handle::try_current().is_ok() {
        // Each host has a runtime, and tokio lets none run inside another.
        let apart = || run(scenario, program, plant, damage);
        let ran = std::thread::scope(|scope| scope.spawn(apart).join());
        return ran.unwrap_or_else(|panic| panic::resume_unwind(panic));
    }
    task::quieten_panics();
    World::install(World::new(scenario, program, plant, damage));
    let ran = panic::catch_unwind(AssertUnwindSafe(|| director::direct(scenario)));
    if let Err(panic) = ran {
        task::note_panic(&*panic);
    }
    World::remove().into_trace()
}
