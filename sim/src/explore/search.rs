//! Running one order of each class of equivalent orders, by dynamic partial-order reduction.
//!
//! A run follows first choices to its end. Where two of its moves race, the point before the
//! earlier one is told to try a caller that leads to the later one first. Sleep sets then keep any
//! class from being run twice.

use std::time::Instant;

use super::case::Case;
use super::footprint::Footprint;
use super::stage::{MAX_CALLERS, Move, Stage};
use super::{Counts, Explored};
use crate::plants::Planted;
use crate::{Subject, oracle};

/// For each caller, the length of the path up to its last move that a given one depends on.
type Past = [usize; MAX_CALLERS];

/// A point on the current path.
struct Fork {
    /// The move that the path takes.
    made: (Move, Footprint),
    past: Past,
    /// The callers whose moves are to be tried here.
    wanted: [bool; MAX_CALLERS],
    untried: Vec<(Move, Footprint)>,
    /// The moves that need no trying here, because an equivalent order starts with each.
    asleep: Vec<(Move, Footprint)>,
}

/// The search of one case.
pub struct Search<'a> {
    pub subject: &'a Subject,
    pub plant: Option<&'a Planted>,
    pub deadline: Instant,
    /// Whether to try every caller at every point, which is slower and finds no other class.
    pub is_blind: bool,
}

impl Search<'_> {
    /// Runs every order of a case.
    pub fn explore(&self, case: &Case, counts: &mut Counts) -> Explored {
        let mut path: Vec<Fork> = Vec::new();
        loop {
            if Instant::now() >= self.deadline {
                return Explored::OutOfTime;
            }
            let mut stage = Stage::new(case, self.plant);
            path.iter().for_each(|fork| stage.play(fork.made.0));
            if self.descend(&mut stage, &mut path) {
                counts.orders += 1;
                counts.with_faults += u64::from(stage.has_had_fault());
                let (trace, order) = stage.finish();
                let run = oracle::judge(trace, &self.subject.oracles);
                if run.finding.is_some() {
                    let tell =
                        |(caller, what): &(usize, _)| format!("caller {}  {what}", caller + 1);
                    return Explored::Broken(Box::new(run), order.iter().map(tell).collect());
                }
            }
            while let Some(fork) = path.last_mut()
                && !fork.turn()
            {
                counts.pruned += fork.untried.len() as u64;
                path.pop();
            }
            if path.is_empty() {
                counts.cases += 1;
                return Explored::Exhausted;
            }
            note_races(&mut path);
        }
    }

    /// Follows first choices. Says whether that led to an end, or only to moves that are asleep.
    fn descend(&self, stage: &mut Stage, path: &mut Vec<Fork>) -> bool {
        loop {
            let mut untried = stage.moves();
            if untried.is_empty() {
                return true;
            }
            let asleep = path.last().map_or_else(Vec::new, Fork::still_asleep);
            untried.retain(|(other, _)| asleep.iter().all(|(sleeper, _)| sleeper != other));
            let plain = untried.iter().position(|(other, _)| other.fault.is_none());
            if untried.is_empty() {
                return false;
            }
            let made = untried.remove(plain.unwrap_or(0));
            // A fault does not stand for the orders in which its caller goes on.
            let mut wanted = [self.is_blind || plain.is_none(); _];
            wanted[made.0.caller] = true;
            stage.play(made.0);
            path.push(Fork { made, past: Past::default(), wanted, untried, asleep });
            note_races(path);
        }
    }
}

/// Works out what the path's last move depends on, and has each of its races run the other way.
fn note_races(path: &mut [Fork]) {
    let Some((last, earlier)) = path.split_last_mut() else { return };
    let (Move { caller, .. }, footprint) = last.made;
    let own = earlier.iter().rfind(|fork| fork.made.0.leads_to(caller));
    last.past = own.map(|fork| fork.past).unwrap_or_default();
    last.past[caller] = earlier.len() + 1;
    for place in (0..earlier.len()).rev() {
        let (rival, its) = &earlier[place].made;
        let follows = |past: &Past| past[rival.caller] > place;
        if follows(&last.past) || !its.meets(&footprint) {
            continue;
        }
        let independent = earlier[place + 1..].iter().find(|fork| !follows(&fork.past));
        let leader = independent.map_or(caller, |fork| fork.made.0.caller);
        let fork = &mut earlier[place];
        fork.wanted[leader] = true;
        last.past = std::array::from_fn(|other| last.past[other].max(fork.past[other]));
    }
}

impl Fork {
    /// Goes over to the next move that is wanted here, and says whether there was one.
    fn turn(&mut self) -> bool {
        let next = self.untried.iter().position(|(other, _)| self.wanted[other.caller]);
        let Some(next) = next else { return false };
        self.asleep.push(std::mem::replace(&mut self.made, self.untried.remove(next)));
        true
    }

    /// The sleepers that the move made here does not disturb.
    fn still_asleep(&self) -> Vec<(Move, Footprint)> {
        let (made, footprint) = &self.made;
        let is_undisturbed = |(other, its): &&(Move, Footprint)| {
            other.caller != made.caller
                && other.fault.and(made.fault).is_none()
                && !its.meets(footprint)
        };
        self.asleep.iter().filter(is_undisturbed).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::explore::cases;

    #[test]
    fn following_races_reaches_as_many_classes_as_trying_every_caller() {
        let deadline = Instant::now() + Duration::from_secs(3_600);
        for subject in &crate::workloads::all() {
            for case in cases(subject, 0..2, 1) {
                let orders = [false, true].map(|is_blind| {
                    let search = Search { subject, plant: None, deadline, is_blind };
                    let mut counts = Counts::default();
                    assert!(matches!(search.explore(&case, &mut counts), Explored::Exhausted));
                    counts.orders
                });
                assert_eq!(orders[0], orders[1], "{}: {case:?}", subject.name);
            }
        }
    }
}
