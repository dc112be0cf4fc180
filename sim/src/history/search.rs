//! The search for an order of calls that a model allows.
//!
//! The database's clock, or else the order of replies, nearly always gives the order. So the search
//! follows the obvious moves, changing one state in place, until it is stuck. Then it tries other
//! moves: those near the sticking point first, and explanations with few surprises more often than
//! those with many. Every move is tried in the end, so running out of moves proves that there is
//! no explanation.

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::Instant;

use fencepost_models::{Search, Verdict, Violation};

use super::Operation;
use super::parts::Calls;
use super::position::{Board, Guide, Move, Position, Rank};

/// How many positions are kept. Any other is played again from the nearest one before it.
const KEPT: usize = 24;
/// The most that one step adds to the tables of a search, their spare capacity included.
const STEP_BYTES: usize = 256;
/// Explanations with more surprises than this are tried equally often.
const MOST_SURPRISES: usize = 8;

/// When a search must give up.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub deadline: Option<Instant>,
    pub bytes: usize,
}

/// How a search ended.
pub(super) enum Found<'h> {
    Explanation,
    Nothing(Obstacle<'h>),
    OutOfTime(Option<Obstacle<'h>>),
    OutOfMemory(Option<Obstacle<'h>>),
}

/// What stopped the explanation that came furthest.
pub(super) struct Obstacle<'h> {
    /// The call that did not fit, or `None` if all did but the final state was wrong.
    pub call: Option<&'h Operation>,
    pub violation: Violation,
    horizon: usize,
}

/// A move that was made, and the step before it.
struct Step<S: Search>(Option<usize>, Move<S>);

/// The moves from a rank on that remain to be tried after a step. The deepest sorts highest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fork {
    depth: usize,
    after: Option<usize>,
    from: Rank,
}

struct Searcher<'c, 'h, S: Search> {
    board: Board<'c, 'h, S>,
    ending: &'c dyn Fn(&S) -> Verdict,
    limits: Limits,
    steps: Vec<Step<S>>,
    /// The forks, by how many moves that were not obvious lead to them since the search last got
    /// further than ever.
    forks: [BinaryHeap<Fork>; MOST_SURPRISES],
    seen: HashSet<u64>,
    /// Positions by the step that reached them, each with the turn in which it was last used.
    kept: HashMap<usize, (usize, Position<S>)>,
    turn: usize,
    obstacle: Option<Obstacle<'h>>,
}

/// Looks for an order of `calls` that the model allows, and that leaves a state which `ending` does.
pub(super) fn explain<'h, S: Search>(
    calls: &Calls<'h, S>,
    ending: &dyn Fn(&S) -> Verdict,
    limits: Limits,
) -> Found<'h> {
    // Either search is complete by itself. Where one guide misleads, the other seldom does.
    let limits = Limits { bytes: limits.bytes / 2, ..limits };
    let mut searchers = [Guide::Clock, Guide::Replies].map(|guide| Searcher {
        board: Board::new(calls, guide),
        ending,
        limits,
        steps: Vec::new(),
        forks: Default::default(),
        seen: HashSet::new(),
        kept: HashMap::new(),
        turn: 0,
        obstacle: None,
    });
    let mut found = searchers.iter_mut().find_map(|it| it.follow(it.board.start(), None, 0));
    loop {
        match found {
            Some(found) => return found,
            None => found = searchers.iter_mut().find_map(Searcher::try_a_fork),
        }
    }
}

impl<'h, S: Search> Searcher<'_, 'h, S> {
    fn try_a_fork(&mut self) -> Option<Found<'h>> {
        // Each further surprise halves the share of turns.
        self.turn += 1;
        let first = (self.turn.trailing_zeros() as usize).min(MOST_SURPRISES - 1);
        let mut levels = (first..MOST_SURPRISES).chain(0..first);
        let Some((level, fork)) = levels.find_map(|l| Some((l, self.forks[l].pop()?))) else {
            return Some(Found::Nothing(self.obstacle.take().expect("every explanation stopped")));
        };
        let mut position = self.position_after(fork.after);
        let Some(([call, time, outcome], chosen)) = self.board.next_move(&position, fork.from)
        else {
            return self.give_up();
        };
        self.forks[level].push(Fork { from: [call, time, outcome + 1], ..fork });
        let last = self.play(&mut position, fork.after, chosen);
        self.follow(position, last, level + 1)
    }

    /// Makes obvious moves for as long as there are any, and leaves a fork at each.
    fn follow(
        &mut self,
        mut position: Position<S>,
        mut last: Option<usize>,
        mut surprises: usize,
    ) -> Option<Found<'h>> {
        loop {
            let horizon = self.board.horizon(&position);
            // Nothing can have been seen this far on, and a fingerprint costs as much as the state.
            let is_furthest = self.obstacle.as_ref().is_none_or(|known| horizon > known.horizon);
            if is_furthest {
                surprises = 0;
            } else if !self.seen.insert(position.fingerprint()) {
                return self.give_up();
            }
            let urgent = self.board.most_urgent(&position);
            let verdict = |state: &S| match urgent {
                Some(known) => state.check(&known.event, known.at),
                None => (self.ending)(state),
            };
            if urgent.is_none() && verdict(&position.state).is_ok() {
                return Some(Found::Explanation);
            }

            let obvious = self.board.obvious(&position, last.map(|step| &self.steps[step].1));
            let from = match obvious {
                Some(Move::Known { place: 0, .. }) => [0, 0, 1],
                _ => [0; 3],
            };
            let fork = Fork { depth: position.depth(), after: last, from };
            self.forks[surprises.min(MOST_SURPRISES - 1)].push(fork);
            let Some(obvious) = obvious else {
                if is_furthest && let Err(violation) = verdict(&position.state) {
                    let call = urgent.map(|known| known.operation);
                    self.obstacle = Some(Obstacle { call, violation, horizon });
                }
                return self.give_up();
            };
            last = self.play(&mut position, last, obvious);
            if let Some(found) = self.give_up() {
                return Some(found);
            }
        }
    }

    fn play(
        &mut self,
        position: &mut Position<S>,
        after: Option<usize>,
        chosen: Move<S>,
    ) -> Option<usize> {
        self.board.play(position, &chosen);
        self.steps.push(Step(after, chosen));
        Some(self.steps.len() - 1)
    }

    /// Ends the search if it is past a limit.
    fn give_up(&mut self) -> Option<Found<'h>> {
        if self.steps.len() > self.limits.bytes / STEP_BYTES {
            return Some(Found::OutOfMemory(self.obstacle.take()));
        }
        let is_late = self.limits.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        is_late.then(|| Found::OutOfTime(self.obstacle.take()))
    }

    /// Plays the steps up to `last` again, and keeps some positions on the way: the more, the
    /// nearer to it, since the next fork is likely to be close by.
    fn position_after(&mut self, mut last: Option<usize>) -> Position<S> {
        let mut path = Vec::new();
        let mut position = loop {
            let Some(step) = last else { break self.board.start() };
            if let Some((used, position)) = self.kept.get_mut(&step) {
                *used = self.turn;
                break position.clone();
            }
            path.push(step);
            last = self.steps[step].0;
        };
        for (distance, step) in path.into_iter().enumerate().rev() {
            self.board.play(&mut position, &self.steps[step].1);
            if distance >= 4 && distance.is_power_of_two() && distance.ilog2() % 2 == 0 {
                self.keep(step, position.clone());
            }
        }
        position
    }

    fn keep(&mut self, step: usize, position: Position<S>) {
        self.kept.insert(step, (self.turn, position));
        if self.kept.len() > KEPT {
            let oldest = self.kept.iter().map(|(&step, (used, _))| (*used, step)).min();
            self.kept.remove(&oldest.expect("some are kept").1);
        }
    }
}
