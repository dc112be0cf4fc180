//! The harness on scenarios of ten times the usual length, beside itself: an item is one step.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fencepost_sim::timeline::timeline;
use fencepost_sim::workloads::queue::QueueWorkload;
use fencepost_sim::{Run, Scenario, Subject, shrink};

use crate::case::{Case, Side};
use crate::load::Measurement;

/// The most steps that a seed has.
const USUAL: usize = 200;
const LONG: usize = 10 * USUAL;
const SCENARIOS: usize = 10;

pub fn cases() -> Vec<Case> {
    let case = |name, long, usual| {
        Case::throughput(name, Side::Alone(long)).peer("itself with 200 steps", Side::Alone(usual))
    };
    let cases = [
        case("scale-replay", || measure(LONG, None, replay), || measure(USUAL, None, replay)),
        case("scale-timeline", || measure(LONG, None, draw), || measure(USUAL, None, draw)),
        case("scale-shrink", || measure(LONG, PLANT, cut), || measure(USUAL, PLANT, cut)),
    ];
    cases.map(Case::once).into()
}

const PLANT: Option<&str> = Some("unfenced-verdict");

fn replay(subject: &Subject, scenario: &Scenario, run: &Run) -> bool {
    subject.run(scenario).is_ok_and(|again| again.trace.digest() == run.trace.digest())
}

fn draw(subject: &Subject, scenario: &Scenario, run: &Run) -> bool {
    timeline(subject, scenario, run).contains("</html>")
}

fn cut(subject: &Subject, scenario: &Scenario, _: &Run) -> bool {
    shrink(subject, scenario).size() <= 20
}

/// Times `work` on scenarios that are strung together from seeds, and fail only if they have a plant.
fn measure(
    steps: usize,
    plant: Option<&str>,
    work: fn(&Subject, &Scenario, &Run) -> bool,
) -> Result<Measurement> {
    let (subject, mut latencies) = (Subject::of::<QueueWorkload>(), Vec::new());
    for seed in 0..1_000 {
        let mut scenario = Scenario { plant: plant.map(Into::into), ..subject.scenario(seed) };
        let all = (seed..).flat_map(|seed| subject.scenario(seed).steps);
        scenario.steps = all.take(steps).collect();
        scenario.steps.iter_mut().for_each(|step| step.replica %= scenario.cluster.replicas);
        let run = subject.run(&scenario).map_err(|error| anyhow!("{error}"))?;
        ensure!(plant.is_some() || run.broke().is_none(), "seed {seed} failed");
        if run.broke().is_some() == plant.is_some() {
            let started = Instant::now();
            ensure!(work(&subject, &scenario, &run), "the work on seed {seed} fell short");
            latencies.push(started.elapsed());
        }
        if latencies.len() == SCENARIOS {
            break;
        }
    }
    let (total, elapsed) = ((latencies.len() * steps) as u64, latencies.iter().sum::<Duration>());
    Ok(Measurement { timed: total, total, elapsed, latencies, ..Measurement::default() })
}
