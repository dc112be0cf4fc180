//! A workload with its type erased: what sweeps, the shrinker and the command line work on.

use std::sync::Arc;

use fencepost_core::{AnyCommand, AnyOutcome, Layout};
use fencepost_models::{Probe, Source};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::history::Checker;
use crate::plants::{Plant, Planted};
use crate::story::Clock;
use crate::{Damage, Dice, Oracle, Replica, Run, Scenario, Work, Workload, cluster, oracle};

/// Something to test. The fields mirror [`Workload`].
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Subject {
    pub name: &'static str,
    pub oracles: Vec<Oracle>,
    pub damage: &'static [Damage],
    pub plants: &'static [Plant],
    pub weakenings: &'static [(&'static str, &'static str)],
    pub sources: &'static [Source],
    pub(crate) own_probes: &'static [Probe],
    pub(crate) tell_call: fn(&dyn AnyCommand, Clock) -> Option<String>,
    pub(crate) tell_outcome: fn(&dyn AnyOutcome, Clock) -> Option<String>,
    draw: fn(u64, Dice) -> Scenario,
    program: fn(&Scenario) -> Result<Program, String>,
}

/// A workload bound to a scenario: runs any [`Part`] of it on a replica.
pub type Program = Arc<dyn Fn(Part, Replica) -> BoxFuture<'static, Work> + Send + Sync>;

/// A piece of a [`Workload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// [`Workload::prepare`].
    Prepare,
    /// [`Workload::boot`].
    Boot,
    /// [`Workload::perform`], once, with the operation of the step at this position.
    Step(usize),
    /// [`Workload::heal`].
    Heal,
}

impl Subject {
    /// The subject of a workload.
    pub fn of<W: Workload>() -> Self {
        Self {
            name: W::NAME,
            oracles: W::oracles(),
            damage: W::DAMAGE,
            plants: W::PLANTS,
            weakenings: W::WEAKENINGS,
            sources: W::SOURCES,
            own_probes: W::PROBES,
            tell_call: W::tell_call,
            tell_outcome: W::tell_outcome,
            draw: Scenario::draw::<W>,
            program: program::<W>,
        }
    }

    /// The scenario of a seed.
    pub fn scenario(&self, seed: u64) -> Scenario {
        self.draw(seed, Dice::new(seed))
    }

    /// The scenario that `dice` choose.
    pub fn draw(&self, seed: u64, dice: Dice) -> Scenario {
        (self.draw)(seed, dice)
    }

    /// A new instance of the workload for this scenario, or why the scenario does not fit it.
    pub fn program(&self, scenario: &Scenario) -> Result<Program, String> {
        (self.program)(scenario)
    }

    /// Runs a scenario and judges it, or says why it does not fit this subject.
    pub fn run(&self, scenario: &Scenario) -> Result<Run, String> {
        let plant = scenario.plant.as_deref().map(|name| self.plant(name)).transpose()?;
        let trace = cluster::run(scenario, self.program(scenario)?, plant, self.damage);
        Ok(oracle::judge(trace, &self.oracles))
    }

    /// The known fault or the weakening of this name.
    pub fn plant(&self, name: &str) -> Result<Planted, String> {
        let known = self.plants.iter().find(|plant| plant.name == name).copied();
        let plant = known.map(Planted::Known).or_else(|| name.parse().ok().map(Planted::Weakened));
        plant.ok_or_else(|| format!("{} has no fault to plant named {name:?}", self.name))
    }

    /// The tables and sequences that it uses.
    pub fn layouts(&self) -> Vec<Layout> {
        self.oracles.iter().map(|oracle| oracle.layout).collect()
    }

    /// The judges of its histories.
    pub fn checkers(&self) -> Vec<Checker> {
        self.oracles.iter().map(|oracle| oracle.checker).collect()
    }

    /// The probes that it is meant to reach: its own, and those of the specs that it is for.
    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        self.oracles.iter().flat_map(|oracle| oracle.probes).chain(self.own_probes).copied()
    }
}

fn program<W: Workload>(scenario: &Scenario) -> Result<Program, String> {
    let misfit = |what: String, error| format!("{what} does not fit {}: {error}", W::NAME);
    let setup =
        W::Setup::deserialize(&scenario.setup).map_err(|e| misfit("the setup".into(), e))?;
    let read = |place: usize, op: &Json| {
        W::Op::deserialize(op).map_err(|error| misfit(format!("step {}", place + 1), error))
    };
    let ops = scenario.steps.iter().enumerate();
    let ops = ops.map(|(place, step)| step.op.as_ref().map(|op| read(place, op)).transpose());
    let ops = parking_lot::Mutex::new(ops.collect::<Result<Vec<_>, _>>()?);
    let workload = Arc::new(W::new(setup));
    Ok(Arc::new(move |part, replica| {
        let workload = workload.clone();
        match part {
            Part::Prepare => Box::pin(async move { workload.prepare(&replica).await }),
            Part::Boot => Box::pin(async move { workload.boot(&replica).await }),
            Part::Heal => Box::pin(async move { workload.heal(&replica).await }),
            Part::Step(place) => {
                let op = ops.lock()[place].take().expect("a step has an operation, and runs once");
                Box::pin(async move { workload.perform(&replica, op).await })
            }
        }
    }))
}
