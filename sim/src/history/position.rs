//! How far one explanation of a history has come, and the ways it can go on.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use fencepost_core::Timestamp;
use fencepost_models::{Event, Moment, Search};

use super::clock::Clues;
use super::parts::{Calls, Known};

/// The model's state after some of the calls, in an order that respects real time.
#[derive(Clone)]
pub(super) struct Position<S> {
    pub state: S,
    /// How many known calls have been opened. The others began after an open one ended.
    opened: usize,
    /// The known calls that may come next, likeliest first.
    open: Vec<Open>,
    /// The unknown calls that have taken effect, in order.
    spent: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Open {
    /// A call that was passed over is likely to be a slow commit, and waits for all the others.
    is_delayed: bool,
    at: Option<Timestamp>,
    ended: usize,
    call: usize,
}

/// What suggests the order of calls that overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guide {
    /// The database's clock. It misleads when a commit comes long after its decision.
    Clock,
    /// The order in which they ended. It misleads when a reply comes long after its commit.
    Replies,
}

/// A change that a position allows.
#[derive(Clone)]
pub(super) enum Move<S: Search> {
    /// The open call in this place happens. If that is a surprise, those before it are delayed.
    Known { place: usize, is_surprise: bool },
    /// This unknown call happens, like this.
    Unknown(usize, Rc<(Event<S>, Moment)>),
}

/// Where a move stands among those of its position: by call, then by time, then by outcome.
pub(super) type Rank = [u32; 3];

/// The calls, and what has been worked out about them.
pub(super) struct Board<'c, 'h, S: Search> {
    pub calls: &'c Calls<'h, S>,
    guide: Guide,
    clues: OnceCell<Clues>,
}

impl<'c, 'h, S: Search> Board<'c, 'h, S> {
    pub fn new(calls: &'c Calls<'h, S>, guide: Guide) -> Self {
        Self { calls, guide, clues: OnceCell::new() }
    }

    pub fn start(&self) -> Position<S> {
        let mut start = Position { state: S::default(), opened: 0, open: vec![], spent: vec![] };
        self.open_calls(&mut start);
        start
    }

    /// The open call that ends first, which no later call can overtake.
    pub fn most_urgent(&self, position: &Position<S>) -> Option<&'c Known<'h, S>> {
        let open = position.open.iter().map(|open| &*self.calls.known[open.call]);
        open.min_by_key(|known| known.at.ended)
    }

    /// The first line that is not explained yet.
    pub fn horizon(&self, position: &Position<S>) -> usize {
        self.most_urgent(position).map_or(usize::MAX, |known| known.at.ended)
    }

    pub fn play(&self, position: &mut Position<S>, chosen: &Move<S>) {
        match chosen {
            Move::Known { place, is_surprise } => {
                let known = &self.calls.known[position.open.remove(*place).call];
                for open in position.open[..*place].iter_mut().filter(|_| *is_surprise) {
                    open.is_delayed |= self.is_change_that_fits(&position.state, open.call);
                }
                position.state.apply(&known.event, known.at);
            }
            Move::Unknown(call, way) => {
                position.spent.push(*call);
                position.state.apply(&way.0, way.1);
            }
        }
        self.open_calls(position);
    }

    /// Opens the calls that real time allows next. One that changes nothing is done with as soon as
    /// it fits: no explanation gains by putting it off.
    fn open_calls(&self, position: &mut Position<S>) {
        let Position { state, opened, open, .. } = position;
        let known = &self.calls.known;
        let is_done = |call: usize| {
            let Known { event, at, .. } = &*known[call];
            !S::changes(event) && state.check(event, *at).is_ok()
        };
        let before = open.len();
        open.retain(|open| !is_done(open.call));
        if open.len() < before {
            open.iter_mut().for_each(|open| open.is_delayed = false);
        }
        let mut horizon =
            open.iter().map(|open| known[open.call].at.ended).min().unwrap_or(usize::MAX);
        while let Some(next) = known.get(*opened).filter(|k| k.operation.invoked.line < horizon) {
            if !is_done(*opened) {
                horizon = horizon.min(next.at.ended);
                let at = (self.guide == Guide::Clock).then_some(next.at.now);
                open.push(Open { is_delayed: false, at, ended: next.at.ended, call: *opened });
            }
            *opened += 1;
        }
        open.sort();
    }

    fn is_change_that_fits(&self, state: &S, call: usize) -> bool {
        let Known { event, at, .. } = &*self.calls.known[call];
        S::changes(event) && state.check(event, *at).is_ok()
    }

    /// The move to make without a second thought, after `last`. Known calls go in the order of the
    /// guide. An unknown one happens only if that is needed, or if another that was
    /// decided with it has just happened.
    pub fn obvious(&self, position: &Position<S>, last: Option<&Move<S>>) -> Option<Move<S>> {
        if let Some(mate) = last.and_then(|last| self.mate(position, last)) {
            return Some(mate);
        }
        let known = |place| Move::Known { place, is_surprise: false };
        let fits = |open: &Open| self.is_change_that_fits(&position.state, open.call);
        let first = position.open.first()?;
        if fits(first) {
            return Some(known(0));
        }
        let blocked = &self.calls.known[first.call];
        // Replies give no reason to go past a call, except with what may have been decided no later.
        let is_timeless = blocked.operation.told().is_none_or(|told| told.at.is_none());
        let may_pass = |open: &Open| {
            self.guide == Guide::Clock
                || is_timeless
                || self.calls.known[open.call].at.now <= blocked.at.now
        };
        let passing = || position.open.iter().position(|open| may_pass(open) && fits(open));
        self.remedy(position, blocked).or_else(|| passing().map(known))
    }

    /// An unknown call that says it was decided at the same time as the one in `last`.
    fn mate(&self, position: &Position<S>, last: &Move<S>) -> Option<Move<S>> {
        let Move::Unknown(_, way) = last else { return None };
        let mut mates =
            self.decided(position).filter(|&call| self.calls.unknown[call].at.now == way.1.now);
        mates.find_map(|call| self.way(position, call, [0; 3])).map(|(_, mate)| mate)
    }

    /// An unknown call that says what it decided, and that with its mates lets `blocked` happen.
    fn remedy(&self, position: &Position<S>, blocked: &Known<S>) -> Option<Move<S>> {
        let ways = self.decided(position).filter_map(|call| self.way(position, call, [0; 3]));
        ways.map(|(_, way)| way).find(|way| {
            let (mut trial, mut next) = (position.clone(), Some(way.clone()));
            while let Some(Move::Unknown(call, way)) = &next {
                trial.spent.push(*call);
                trial.state.apply(&way.0, way.1);
                if trial.state.check(&blocked.event, blocked.at).is_ok() {
                    return true;
                }
                next = next.and_then(|last| self.mate(&trial, &last));
            }
            false
        })
    }

    /// The unknown calls made by now that say what they decided.
    fn decided(&self, position: &Position<S>) -> std::vec::IntoIter<usize> {
        let made = 0..self.made(position);
        made.filter(|&call| self.calls.unknown[call].decided.is_some())
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// The first move of this rank or a later one. Known calls come first, and then unknown ones,
    /// from the latest back.
    pub fn next_move(&self, position: &Position<S>, from: Rank) -> Option<(Rank, Move<S>)> {
        let (open, made) = (position.open.len(), self.made(position));
        (from[0] as usize..open + made).find_map(|choice| {
            let from = from.max([choice as u32, 0, 0]);
            match position.open.get(choice) {
                Some(known) => {
                    let is_new = from[2] == 0;
                    let fits = is_new && self.is_change_that_fits(&position.state, known.call);
                    fits.then_some((from, Move::Known { place: choice, is_surprise: true }))
                }
                None => self.way(position, open + made - 1 - choice, from),
            }
        })
    }

    /// How many of the unknown calls have been made by now.
    fn made(&self, position: &Position<S>) -> usize {
        let horizon = self.horizon(position);
        self.calls.unknown.partition_point(|unknown| unknown.operation.invoked.line < horizon)
    }

    /// The first way, of this rank or a later one, in which an unknown call could change the state.
    fn way(&self, position: &Position<S>, call: usize, from: Rank) -> Option<(Rank, Move<S>)> {
        if position.spent.contains(&call) {
            return None;
        }
        let (unknown, state) = (&self.calls.unknown[call], &position.state);
        let times = match unknown.decided {
            Some(_) => vec![unknown.at.now],
            None => self.clues.get_or_init(|| Clues::of(self.calls)).guesses(unknown),
        };
        times.into_iter().zip(0..).skip(from[1] as usize).find_map(|(now, time)| {
            let at = Moment { now, ..unknown.at };
            let events = match &unknown.decided {
                Some(decided) => vec![decided.clone()],
                None => state.outcomes(&unknown.call, at),
            };
            let ranked = (0..).map(|outcome| [from[0], time, outcome]).zip(events);
            let (rank, event) = ranked.into_iter().find(|(rank, event)| {
                *rank >= from && S::changes(event) && state.check(event, at).is_ok()
            })?;
            Some((rank, Move::Unknown(call, Rc::new((event, at)))))
        })
    }
}

impl<S: Search> Position<S> {
    /// How many known calls are explained.
    pub fn depth(&self) -> usize {
        self.opened - self.open.len()
    }

    /// The same for positions that have the same future, in whatever order they were reached.
    pub fn fingerprint(&self) -> u64 {
        let mut open: Vec<usize> = self.open.iter().map(|open| open.call).collect();
        let mut spent = self.spent.clone();
        open.sort_unstable();
        spent.sort_unstable();
        let mut hasher = DefaultHasher::new();
        (&self.state, self.opened, open, spent).hash(&mut hasher);
        hasher.finish()
    }
}
