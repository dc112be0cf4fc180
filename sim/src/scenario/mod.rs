//! Scenarios: explicit operations, faults and delays. A scenario alone determines a run.

mod file;
mod generate;

use fencepost_core::Timestamp;
pub use file::{FORMAT, FileError};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// Everything that decides a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The version of the file format.
    pub format: u32,
    /// The name of the workload.
    pub protocol: String,
    /// The seed that it was first made from. It also seeds what belongs to no step.
    pub seed: u64,
    /// The fault that is planted, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plant: Option<String>,
    /// The invariant that it broke when it was saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broke: Option<String>,
    /// The probes that it must reach to be worth keeping.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reaches: Vec<String>,
    /// The machines.
    pub cluster: Cluster,
    /// The workload's [`Setup`](crate::Workload::Setup).
    pub setup: Json,
    /// What happens. A step starts when its wait is over, whether or not earlier ones have ended.
    pub steps: Vec<Step>,
}

/// The machines of a scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// How many replicas there are.
    pub replicas: u8,
    /// The size of each one's pool.
    pub connections: u32,
    /// Each one's deadline for a call. Its stall time is a third of that.
    pub deadline_ms: u32,
    /// Each one's lock wait.
    pub lock_wait_ms: u32,
    /// Whether a statement is atomic between lock waits, so that real Postgres can follow the run.
    pub forceable: bool,
    /// How often in a hundred a statement is held up for a moment, so that others overtake it.
    pub jitter: u32,
    /// Whether notifications arrive at all.
    pub hints: bool,
    /// The database's clock at the start.
    pub start: Timestamp,
    /// The steps in which that clock moves, or 0 if it stands still. Long steps make calls land
    /// on the very instant of an expiry.
    pub clock_step_ms: u32,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            replicas: 1,
            connections: 4,
            deadline_ms: 30_000,
            lock_wait_ms: 100,
            forceable: true,
            jitter: 0,
            hints: true,
            // 2028-01-15 00:00 UTC.
            start: Timestamp(1_831_507_200_000_000),
            clock_step_ms: 1,
        }
    }
}

/// One operation or fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// The time since the step before.
    pub wait_ms: u32,
    /// Where it happens, from 0.
    pub replica: u8,
    /// Seeds the step's own randomness, so that editing other steps leaves it alone.
    pub stream: u32,
    /// The workload's [`Op`](crate::Workload::Op) to perform.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<Json>,
    /// A fault that strikes at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// Faults that wait for a statement of the operation, or with no operation, of the replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traps: Vec<Trap>,
}

/// A fault that strikes when the database reaches a statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trap {
    /// The statement's site, or any. Shrinking names it, so that a saved trap outlives edits to
    /// the statements around it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// How many such statements to let by first.
    pub skip: u32,
    /// Whether it strikes after the statement has run, or before.
    pub after: bool,
    /// What strikes.
    pub fault: Fault,
}

/// Something that goes wrong. The first four need a statement to strike at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "`ms` is how long a fault lasts, or how far a clock moves")]
pub enum Fault {
    /// The flight is held up.
    Delay { ms: u32 },
    /// The replica loses the connection, but the server goes on with the flight a while later.
    Cut { ms: u32 },
    /// The reply never arrives, and nothing says so.
    Silence,
    /// The operation's future is dropped.
    Cancel,
    /// The connection is closed at both ends; away from a statement, all of the replica's are.
    Reset,
    /// The replica crashes, and starts again.
    Crash { ms: u32 },
    /// The replica is replaced by one of a newer version.
    Upgrade,
    /// The replica is frozen, with its connections open.
    Pause { ms: u32 },
    /// Nothing passes between the replica and the database.
    Partition { ms: u32 },
    /// The database crashes, and starts again with its sequences moved: forward by `sequences`,
    /// or if that is negative, back as far as they can go.
    Restart { ms: u32, sequences: i64 },
    /// The database's clock jumps.
    Jump { ms: i64 },
    /// The replica's own wall clock is set off from the database's.
    Skew { ms: i64 },
    /// The row that `pick` chooses is corrupt, until an operator repairs it.
    Corrupt { pick: u32, ms: u32 },
}

impl Scenario {
    /// What the scenario was saved for, if this run of it no longer gets there.
    pub fn lost_in(&self, run: &crate::Run) -> Option<String> {
        let is_reached = |name: &&String| run.tally.probes.keys().any(|probe| probe.name == *name);
        match (&self.plant, &self.broke) {
            (Some(_), Some(invariant)) if run.broke() == Some(invariant) => None,
            (Some(plant), Some(invariant)) => Some(format!("{plant} breaking {invariant}")),
            _ => self.reaches.iter().find(|name| !is_reached(name)).cloned(),
        }
    }

    /// How many operations and faults there are.
    pub fn size(&self) -> usize {
        let size = |step: &Step| {
            usize::from(step.op.is_some()) + usize::from(step.fault.is_some()) + step.traps.len()
        };
        self.steps.iter().map(size).sum()
    }
}
