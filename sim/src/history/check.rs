//! Judging a history against a model.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{Duration, Instant};

use fencepost_models::{Search, Verdict, Violation};

use super::clock::leaves;
use super::parts::Calls;
use super::search::{Found, Limits, Obstacle, explain};
use super::{History, Operation};

/// By default, a history of more calls than this is judged only in parts, if its model has any.
pub const WHOLE_CALLS: usize = 20_000;

/// How many calls are shown beside one that cannot be explained.
const RELATED: usize = 5;
/// How far back they are looked for.
const RECENT: usize = 5_000;

/// What a check may spend.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Its time: by default a minute.
    pub time: Duration,
    /// The memory for its search: by default 512 MiB. The history itself and up to 50 copies of the
    /// model's state come on top.
    pub bytes: usize,
    /// The most calls that it judges as a whole after judging them in parts.
    pub whole_calls: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { time: Duration::from_secs(60), bytes: 512 << 20, whole_calls: WHOLE_CALLS }
    }
}

/// Whether a model explains a history.
#[derive(Clone, Debug)]
pub enum Judgement {
    /// It does.
    Valid {
        /// What went unchecked, if the history was judged only in parts.
        unseen: Option<&'static str>,
    },
    /// No order of the calls fits it.
    Invalid(Unexplained),
    /// The budget ran out first.
    Inconclusive {
        /// What ran out: "time" or "memory".
        lacking: &'static str,
        /// Where the search was stuck, if it was.
        suspect: Option<Unexplained>,
    },
}

/// Where the longest explanation of a history stops.
#[derive(Clone, Debug)]
pub struct Unexplained {
    /// What the model objects to.
    pub violation: Violation,
    /// The call that does not fit, unless something else is wrong, such as the rows left.
    pub call: Option<Operation>,
    /// A few calls about the same things, before it or beside it.
    pub related: Vec<Operation>,
    /// How many calls before it have an unknown outcome that had to be guessed.
    pub guessed: usize,
}

/// Looks for an order of the calls that `S` allows, and that leaves a state which `ending` does.
pub(super) fn check_ending<S: Search>(
    history: &History,
    budget: Budget,
    ending: &dyn Fn(&S) -> Verdict,
) -> Judgement {
    let limits = Limits { deadline: Instant::now().checked_add(budget.time), bytes: budget.bytes };
    let whole = Calls::<S>::of(history);
    if let Some(unseen) = S::UNSEEN_IN_PARTS {
        let objection = whole.parts().find_map(|part| object(&part, &|_| Ok(()), limits));
        if let Some(objection) = objection {
            return objection;
        } else if whole.known.len() > budget.whole_calls {
            return Judgement::Valid { unseen: Some(unseen) };
        }
    }
    object(&whole, ending, limits).unwrap_or(Judgement::Valid { unseen: None })
}

/// The judgement on calls that were not found to be valid.
fn object<S: Search>(
    calls: &Calls<S>,
    ending: &dyn Fn(&S) -> Verdict,
    limits: Limits,
) -> Option<Judgement> {
    let describe = |obstacle| Unexplained::new(obstacle, calls);
    let (lacking, obstacle) = match explain(calls, ending, limits) {
        Found::Explanation => return None,
        Found::Nothing(obstacle) => return Some(Judgement::Invalid(describe(obstacle))),
        Found::OutOfTime(obstacle) => ("time", obstacle),
        Found::OutOfMemory(obstacle) => ("memory", obstacle),
    };
    Some(Judgement::Inconclusive { lacking, suspect: obstacle.map(describe) })
}

impl From<Violation> for Unexplained {
    fn from(violation: Violation) -> Self {
        Self { violation, call: None, related: Vec::new(), guessed: 0 }
    }
}

impl Unexplained {
    fn new<S: Search>(Obstacle { call, violation, .. }: Obstacle, calls: &Calls<S>) -> Self {
        let end = call.and_then(|call| call.ended).map_or(usize::MAX, |ended| ended.line);
        let changes = calls.known.iter().filter(|known| S::changes(&known.event));
        let mut earlier: Vec<&Operation> = (changes.map(|known| known.operation))
            .chain(calls.unknown.iter().map(|unknown| unknown.operation))
            .filter(|other| other.invoked.line < end)
            .filter(|other| call.is_none_or(|call| call.invoked != other.invoked))
            .collect();
        let guessed = earlier.iter().filter(|other| other.told().is_none()).count();
        earlier.sort_by_key(|other| other.invoked);
        let recent = &earlier[earlier.len().saturating_sub(RECENT)..];
        let related = call.map(|call| related(call, recent)).unwrap_or_default();
        Self { violation, call: call.cloned(), related, guessed }
    }
}

/// The latest of the calls that share the rarest names with `call`.
fn related(call: &Operation, others: &[&Operation]) -> Vec<Operation> {
    let own = names(call);
    let shared: Vec<Vec<String>> =
        others.iter().map(|other| names(other).intersection(&own).cloned().collect()).collect();
    let mut uses = HashMap::<&String, usize>::new();
    shared.iter().flatten().for_each(|name| *uses.entry(name).or_default() += 1);
    let rarity = |place: usize| shared[place].iter().map(|name| uses[name]).min();
    let mut places: Vec<usize> = (0..others.len()).rev().collect();
    places.sort_by_cached_key(|&place| rarity(place).unwrap_or(usize::MAX));
    places.truncate(RELATED);
    places.sort_unstable();
    places.into_iter().map(|place| others[place].clone()).collect()
}

fn names(call: &Operation) -> HashSet<String> {
    let outcome = call.told().map(|told| told.outcome.outcome_json()).unwrap_or_default();
    let both = vec![call.value(), outcome].into();
    leaves(&both).into_iter().filter_map(|leaf| leaf.as_str()).map(String::from).collect()
}

impl fmt::Display for Unexplained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.violation)?;
        if let Some(call) = &self.call {
            write!(f, "\n\nNo order of the calls explains this one:\n\n{call}")?;
        }
        if !self.related.is_empty() {
            write!(f, "\n\nRelated calls:\n")?;
            self.related.iter().try_for_each(|call| write!(f, "\n{call}"))?;
        }
        if self.guessed > 0 {
            let count = self.guessed;
            write!(
                f,
                "\n\nCalls with an unknown outcome before it: {count}. Each was tried with "
            )?;
            write!(f, "the outcomes that the model offers, at times that the history shows.")?;
        }
        Ok(())
    }
}

impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Valid { unseen: None } => write!(f, "valid"),
            Self::Valid { unseen: Some(unseen) } => {
                write!(f, "valid, judged in parts. Not checked: {unseen}")
            }
            Self::Invalid(unexplained) => write!(f, "invalid: {unexplained}"),
            Self::Inconclusive { lacking, suspect } => {
                write!(f, "inconclusive: the search ran out of {lacking}")?;
                suspect.iter().try_for_each(|suspect| write!(f, ". As far as it got, {suspect}"))
            }
        }
    }
}
