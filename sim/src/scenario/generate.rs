//! Expanding a seed into a scenario.

use fencepost_core::{Span, Timestamp};

use super::{Cluster, FORMAT, Fault, Scenario, Step, Trap};
use crate::{Dice, Workload};

const HOUR_MS: i64 = 3_600_000;

/// Midnights that a run may start just before: 2028-02-01, the leap day, 2028-03-01 and 2029-01-01.
const MIDNIGHTS: [i64; 4] = [1_832_976_000, 1_835_395_200, 1_835_481_600, 1_861_920_000];

/// The weights of the faults, in the order of [`fault`]. Those that need a statement come first.
const FAULTS: [u32; 13] = [6, 3, 1, 3, 5, 3, 1, 3, 2, 2, 5, 1, 2];
const NEED_A_STATEMENT: usize = 4;

impl Scenario {
    /// The scenario of a seed.
    pub fn generate<W: Workload>(seed: u64) -> Self {
        Self::draw::<W>(seed, Dice::new(seed))
    }

    /// The scenario that `dice` choose.
    pub fn draw<W: Workload>(seed: u64, mut dice: Dice) -> Self {
        let dice = &mut dice;
        let (cluster, setup) = (cluster(dice), W::setup(dice));
        let faults = dice.swarm(1, &FAULTS);
        let fault_percent = dice.pick(&[0, 4, 4, 10, 10, 25]);
        let crowding = dice.pick(&[30, 60, 85, 95]);

        let steps = (0..dice.pick(&[20, 60, 120, 200])).map(|_| {
            let wait_ms = if dice.chance(crowding) { 0 } else { wait_ms(dice) };
            let (replica, stream) = (dice.below(cluster.replicas.into()) as u8, dice.bits() as u32);
            let mut step = Step { wait_ms, replica, stream, op: None, fault: None, traps: vec![] };
            if dice.chance(fault_percent / 2) {
                let kind = dice.weighted(&faults);
                if kind < NEED_A_STATEMENT || dice.chance(20) {
                    step.traps.push(trap(kind, dice));
                } else {
                    step.fault = Some(fault(kind, dice));
                }
            } else {
                step.op = Some(json(W::op(&setup, dice)));
                while dice.chance(fault_percent) {
                    step.traps.push(trap(dice.weighted(&faults), dice));
                }
            }
            step
        });
        let mut steps: Vec<Step> = steps.collect();
        add_rivals(&mut steps, cluster.replicas, dice);
        Self { steps, ..Self::empty(W::NAME, seed, cluster, json(setup)) }
    }

    /// A scenario in which nothing happens before the healed phase.
    pub fn empty(protocol: &str, seed: u64, cluster: Cluster, setup: serde_json::Value) -> Self {
        let (protocol, steps, reaches) = (protocol.into(), Vec::new(), Vec::new());
        Self {
            format: FORMAT,
            protocol,
            seed,
            plant: None,
            broke: None,
            reaches,
            cluster,
            setup,
            steps,
        }
    }
}

/// In some runs, has operations race with copies of themselves on the next replica. Rare
/// operations would otherwise hardly ever meet their own kind.
fn add_rivals(steps: &mut [Step], replicas: u8, dice: &mut Dice) {
    let percent = dice.pick(&[0, 0, 0, 25]);
    for place in 1..steps.len() {
        if let [.., Step { op: Some(op), replica, .. }, rival] = &mut steps[..=place]
            && rival.op.is_some()
            && dice.chance(percent)
        {
            (rival.op, rival.wait_ms) = (Some(op.clone()), dice.skewed(3));
            rival.replica = (*replica + 1) % replicas;
        }
    }
}

fn json(value: impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(value).expect("setups and operations are plain data")
}

fn cluster(dice: &mut Dice) -> Cluster {
    let (deadline_ms, lock_wait_ms) =
        dice.pick(&[(30_000, 100), (30_000, 100), (3_000, 20), (600, 5)]);
    let midnight = Timestamp(Span::seconds(dice.pick(&MIDNIGHTS)).0);
    // The odd microseconds would show any rounding.
    let lead = Span(dice.pick(&[20_000, 1_000_000, 5_000_000, 40_000_123, 864_000_000_777]));
    Cluster {
        replicas: dice.pick(&[1, 2, 2, 3, 3]),
        connections: dice.pick(&[1, 2, 4, 8]),
        deadline_ms,
        lock_wait_ms,
        forceable: dice.chance(50),
        jitter: dice.pick(&[0, 3, 10, 30]),
        hints: dice.chance(75),
        start: midnight - lead,
        clock_step_ms: dice.pick(&[1, 1, 1_000]),
    }
}

fn wait_ms(dice: &mut Dice) -> u32 {
    let longest = [3, 20, 1_500][dice.weighted(&[80, 15, 5])];
    1 + dice.below(longest)
}

fn trap(kind: usize, dice: &mut Dice) -> Trap {
    let (site, skip) = match dice.chance(45) {
        true => (Some("commit".into()), dice.skewed(3)),
        false => (None, dice.skewed(16)),
    };
    Trap { site, skip, after: dice.chance(55), fault: fault(kind, dice) }
}

fn fault(kind: usize, dice: &mut Dice) -> Fault {
    let ms = dice.pick(&[1, 3, 3, 10, 10, 150, 1_000, 2_500, 12_000, 45_000]);
    match kind {
        0 => Fault::Delay { ms },
        1 => Fault::Cut { ms },
        2 => Fault::Silence,
        3 => Fault::Cancel,
        4 => Fault::Reset,
        5 => Fault::Crash { ms: ms.min(2_500) },
        6 => Fault::Upgrade,
        7 => Fault::Pause { ms },
        8 => Fault::Partition { ms },
        9 => Fault::Restart { ms: ms.min(1_000), sequences: dice.pick(&[0, -1, -1, 32, 1 << 40]) },
        10 => {
            let far = [HOUR_MS, 25 * HOUR_MS, 31 * 24 * HOUR_MS, 70 * 24 * HOUR_MS];
            let near = [1_000, 2_000, 30_000, 60_000, 300_000, -1_000, -30_000, -HOUR_MS];
            Fault::Jump { ms: if dice.chance(25) { dice.pick(&far) } else { dice.pick(&near) } }
        }
        11 => Fault::Skew { ms: dice.pick(&[-HOUR_MS, -30_000, 30_000, HOUR_MS]) },
        _ => Fault::Corrupt { pick: dice.below(1 << 16), ms },
    }
}
