//! Finding a saved failure again after a change to the code has shifted its timing.
//!
//! A shrunk scenario often wins its race by a millisecond, so one round trip more or less in the
//! client lets its mutant survive although the bug is as reachable as before.

use crate::scenario::Step;
use crate::{Dice, Run, Scenario, Subject};

/// How many variants of a scenario are run. Unlike a timeout, this gives the same result on every
/// machine.
const MAX_VARIANTS: u64 = 2_000;
/// How many statements those runs may execute in total.
const MAX_STATEMENTS: u64 = 2_000_000;

/// Returns a variant of `scenario` that breaks an invariant, if `scenario` was saved for a planted
/// fault that survives its `run`. The variant has the same operations and faults, with other delays.
pub fn retime(subject: &Subject, scenario: &Scenario, run: &Run) -> Option<(Scenario, Run)> {
    if scenario.plant.is_none() || scenario.broke.is_none() || run.finding.is_some() {
        return None;
    }
    let mut statement_count = 0;
    for seed in 0..MAX_VARIANTS {
        let variant = shift_steps(scenario, &mut Dice::new(seed));
        let run = subject.run(&variant).ok()?;
        if run.finding.is_some() {
            return Some((variant, run));
        }
        statement_count += run.trace.statements();
        if statement_count > MAX_STATEMENTS {
            break;
        }
    }
    None
}

/// Delays some steps, either alone, which may reorder them, or together with all later steps.
fn shift_steps(scenario: &Scenario, rng: &mut Dice) -> Scenario {
    let mut time_ms = 0;
    let mut timed_steps = Vec::new();
    for mut step in scenario.steps.iter().cloned() {
        time_ms += u64::from(step.wait_ms) + draw_delay_ms(rng);
        // The stream decides the delays of the step's own statements.
        if rng.chance(20) {
            step.stream = rng.bits() as u32;
        }
        timed_steps.push((time_ms + draw_delay_ms(rng), step));
    }
    timed_steps.sort_by_key(|(start_ms, _)| *start_ms);
    let mut previous_start_ms = 0;
    let steps = timed_steps.into_iter().map(|(start_ms, step)| {
        let wait_ms = start_ms - std::mem::replace(&mut previous_start_ms, start_ms);
        Step { wait_ms: wait_ms as u32, ..step }
    });
    Scenario { steps: steps.collect(), ..scenario.clone() }
}

fn draw_delay_ms(rng: &mut Dice) -> u64 {
    if rng.chance(30) { rng.pick(&[1, 1, 2, 3, 5, 10, 20, 50]) } else { 0 }
}
