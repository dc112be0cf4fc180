//! Looking for a fault that breaks each invariant, to show that its check can fail.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::evidence::demanded;
use super::{Audit, Catch};
use crate::plants::weaken::weakenings;
use crate::sweep::unless_hung;
use crate::{Scenario, Subject};

/// A listed fault is given up after so many seeds.
const MAX_SEEDS: u64 = 2_000;
/// How many seeds are run to find out which statements a workload makes.
const SURVEYED_SEEDS: u64 = 50;
/// A weakening is given up when it has so often broken only what others break too.
const MAX_REPEATS: u32 = 6;
const PATIENCE: Duration = Duration::from_secs(10);

/// Hunts the listed faults, and then weakenings for as long as some invariant has none.
pub fn hunt(audit: &Audit) -> Vec<Catch> {
    let subjects = || audit.chapters.iter().map(|chapter| &chapter.subject);
    let listed = subjects().flat_map(|subject| {
        let plants = subject.plants.iter().map(|plant| (None, plant.name));
        let aimed = subject.weakenings.iter().map(|&(invariant, fault)| (Some(invariant), fault));
        plants.chain(aimed).map(move |(aim, fault)| (subject, fault, aim))
    });
    let caught = audit.share(&listed.collect::<Vec<_>>(), |&(subject, fault, aim)| {
        let mut catches = (0..MAX_SEEDS).map_while(|seed| attempt(subject, fault, seed)).flatten();
        catches
            .find(|catch| aim.is_none_or(|aim| aim == catch.invariant) && is_sound(subject, catch))
    });
    let mut catches: Vec<Catch> = caught.into_iter().flatten().collect();
    weaken(audit, &mut catches);
    catches
}

/// Tries every weakening on one seed, then on the next.
fn weaken(audit: &Audit, catches: &mut Vec<Catch>) {
    let deadline = Instant::now() + audit.time;
    let mut lacking = demanded(&audit.chapters);
    lacking.retain(|id| !catches.iter().any(|catch| catch.invariant == *id));
    let may_help = |subject: &Subject, lacking: &BTreeSet<&str>| {
        let own = subject.oracles.iter().flat_map(|oracle| oracle.about.invariants);
        own.chain(fencepost_models::common::INVARIANTS)
            .any(|invariant| lacking.contains(invariant.id))
    };
    let mut candidates = Vec::new();
    for subject in audit.chapters.iter().map(|chapter| &chapter.subject) {
        if may_help(subject, &lacking) && Instant::now() < deadline {
            let plants = subject.plants.iter().map(|plant| plant.name.into());
            let weakenings = weakenings(subject, SURVEYED_SEEDS).into_iter();
            let faults = plants.chain(weakenings.map(|weakening| weakening.to_string()));
            candidates.extend(faults.map(|fault: String| (subject, fault, 0)));
        }
    }
    for seed in 0..MAX_SEEDS {
        let caught = audit.share(&candidates, |(subject, fault, _)| {
            (Instant::now() < deadline).then(|| attempt(subject, fault, seed))?
        });
        for ((subject, _, repeats), catch) in candidates.iter_mut().zip(caught) {
            match catch {
                Some(Some(catch))
                    if lacking.contains(catch.invariant) && is_sound(subject, &catch) =>
                {
                    lacking.remove(catch.invariant);
                    catches.push(catch);
                }
                Some(Some(_)) => *repeats += 1,
                Some(None) => {}
                None => *repeats = MAX_REPEATS,
            }
        }
        candidates
            .retain(|(subject, _, repeats)| *repeats < MAX_REPEATS && may_help(subject, &lacking));
        if candidates.is_empty() || Instant::now() >= deadline {
            return;
        }
    }
}

/// The catch of one seed, if it has one. A fault that makes the run hang gives `None`, and is
/// tried no more.
fn attempt(subject: &Subject, fault: &str, seed: u64) -> Option<Option<Catch>> {
    let catch = |invariant| Catch { invariant, protocol: subject.name, fault: fault.into(), seed };
    Some(broken(subject, Some(fault), seed)?.map(catch))
}

/// Whether the fault is to blame: its seed passes without it.
fn is_sound(subject: &Subject, catch: &Catch) -> bool {
    broken(subject, None, catch.seed) == Some(None)
}

/// What a seed breaks, if its run ends.
fn broken(subject: &Subject, fault: Option<&str>, seed: u64) -> Option<Option<&'static str>> {
    let scenario = Scenario { plant: fault.map(Into::into), ..subject.scenario(seed) };
    let subject = subject.clone();
    unless_hung(PATIENCE, move || subject.run(&scenario).ok().map(|run| run.broke()))?
}
