//! Small cases, cut from a workload's own runs.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_core::storage::Action;
use fencepost_core::{AnyCommand, Timestamp};
use serde_json::Value as Json;

use crate::database::Entry;
use crate::scenario::{Cluster, Fault};
use crate::{Run, Scenario, Subject};

/// How many transactions may lead up to a case.
const LONGEST_PREFIX: usize = 14;
/// With how many of the calls that wait beside it a call is paired.
const PARTNERS: usize = 8;

/// A way to deal calls out.
struct Shape {
    /// The caller of each call.
    deal: &'static [usize],
    has_fault: bool,
    /// How many of its cases may have the same calls with the same sort of outcomes.
    alike: usize,
}

/// Two calls have few orders, so they are raced from many states.
const PAIR: Shape = Shape { deal: &[0, 1], has_fault: false, alike: 8 };
/// Two batches of two calls show whether all kinds of call lock their rows in one order.
const BATCHES: Shape = Shape { deal: &[0, 0, 1, 1], has_fault: false, alike: 2 };
const LARGER: [Shape; 3] = [
    Shape { deal: &[0, 1], has_fault: true, alike: 1 },
    Shape { deal: &[0, 1, 2], has_fault: false, alike: 1 },
    Shape { deal: &[0, 1, 0, 1], has_fault: false, alike: 1 },
];

/// A state, and the callers that race from it.
#[derive(Clone, Debug)]
pub struct Case {
    /// The seed that it was cut from.
    pub seed: u64,
    /// The clock at the start of that seed's run.
    pub start: Timestamp,
    /// The transactions that lead to the state, one after another.
    pub(super) prefix: Vec<Job>,
    /// The transactions of each caller.
    pub(super) callers: Vec<Vec<Job>>,
    /// Whether one caller may crash or lose a commit reply.
    pub(super) has_fault: bool,
}

/// One transaction.
#[derive(Clone, Debug)]
pub(super) struct Job {
    /// One batch, or any number in a transaction of the caller's own.
    pub batches: Vec<Vec<Arc<dyn AnyCommand>>>,
    pub is_enclosed: bool,
    pub commits: bool,
    pub is_first_try: bool,
    pub clock: Timestamp,
}

impl Job {
    /// Whether a client would make one batch of both.
    fn may_join(&self, other: &Self) -> bool {
        let kind = |job: &Self| {
            let command = &*job.batches[0][0];
            (!job.is_enclosed && command.batch_limit() > 1).then(|| (command as &dyn Any).type_id())
        };
        kind(self).is_some() && kind(self) == kind(other)
    }
}

/// The cases in these seeds: the pairs of calls and of batches, and up to `larger` of each other
/// shape: a pair with a fault, three callers with a call each, and two callers with two calls each.
pub fn cases(
    subject: &Subject,
    seeds: impl Iterator<Item = u64>,
    larger: usize,
) -> impl Iterator<Item = Case> {
    let mut picker = Picker { seen: BTreeMap::new(), left: [larger; _] };
    seeds.flat_map(move |seed| picker.cut(subject, seed))
}

/// What became of a call in the seed's own run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Sort {
    name: &'static str,
    changed: bool,
    refusal: Option<String>,
    /// Whether it had to run again, as when a row must first be created.
    ran_again: bool,
}

impl Sort {
    fn of(run: &Run, call: usize) -> Self {
        let record = &run.trace.calls[call];
        let told = record.returned.as_ref().and_then(|(_, told)| told.as_ref().ok());
        let refusal = told.and_then(|told| match told.outcome.outcome_json().get("Err")? {
            Json::Object(variant) => variant.keys().next().cloned(),
            other => Some(other.to_string()),
        });
        let attempts = run.trace.attempts.iter().filter(|attempt| attempt.calls.contains(&call));
        let (changed, ran_again) = (run.tally.judged[call] == Some(true), attempts.count() > 1);
        Self { name: record.command.call_name(), changed, refusal, ran_again }
    }
}

/// A call that could have come first.
struct Rival {
    job: Job,
    call: usize,
    sort: Sort,
}

/// Keeps cases varied.
struct Picker {
    /// How many cases there have been of a deal, with or without a fault, and of some sorts of call.
    seen: BTreeMap<(&'static [usize], bool, Vec<Sort>), usize>,
    /// How many more there may be of each larger shape.
    left: [usize; LARGER.len()],
}

impl Picker {
    fn cut(&mut self, subject: &Subject, seed: u64) -> Vec<Case> {
        let scenario = one_at_a_time(subject, seed);
        let Ok(run) = subject.run(&scenario) else { return Vec::new() };
        let (jobs, start, mut cases) = (jobs(&run), scenario.cluster.start, Vec::new());
        for first in 0..jobs.len().min(LONGEST_PREFIX) {
            let mut add = |shape: &Shape, rivals: &[&Rival]| {
                let prefix = jobs[..first].iter().map(|recorded| recorded.job.clone()).collect();
                let (callers, has_fault) =
                    (shape.deal(rivals, jobs[first].job.clock), shape.has_fault);
                cases.push(Case { seed, start, prefix, callers, has_fault });
            };
            let rivals = rivals(&run, &jobs[first..]);
            let rivals: Vec<&Rival> = rivals.iter().collect();
            let calls: Vec<_> = rivals.chunks(1).collect();
            let batches = rivals.chunk_by(|one, other| one.job.may_join(&other.job));
            let batches: Vec<_> = batches.filter_map(|batch| batch.get(..2)).collect();
            for (shape, sides) in [(&PAIR, calls), (&BATCHES, batches)] {
                for partner in sides.iter().skip(1).take(PARTNERS) {
                    let both = [sides[0], partner].concat();
                    if self.is_wanted(shape, &both) {
                        add(shape, &both);
                    }
                }
            }
            for (place, shape) in LARGER.iter().enumerate() {
                let Some(rivals) = rivals.get(..shape.deal.len()) else { continue };
                if self.left[place] > 0 && self.is_wanted(shape, rivals) {
                    self.left[place] -= 1;
                    add(shape, rivals);
                }
            }
        }
        cases
    }

    fn is_wanted(&mut self, shape: &Shape, rivals: &[&Rival]) -> bool {
        let mut sorts: Vec<Sort> = rivals.iter().map(|rival| rival.sort.clone()).collect();
        sorts.sort();
        // Each further run multiplies the orders, and more than two calls then have too many.
        let is_small = sorts.len() == 2 || !sorts.iter().any(|sort| sort.ran_again);
        let is_worthwhile = is_small && sorts.iter().any(|sort| sort.changed);
        let seen = self.seen.entry((shape.deal, shape.has_fault, sorts)).or_default();
        *seen += 1;
        is_worthwhile && *seen <= shape.alike
    }
}

impl Shape {
    fn deal(&self, rivals: &[&Rival], clock: Timestamp) -> Vec<Vec<Job>> {
        let mut callers = vec![Vec::new(); self.deal.iter().max().map_or(0, |last| last + 1)];
        for (rival, &caller) in rivals.iter().zip(self.deal) {
            let jobs: &mut Vec<Job> = &mut callers[caller];
            match jobs.last_mut().filter(|last| last.may_join(&rival.job)) {
                Some(last) => last.batches[0].extend(rival.job.batches.concat()),
                None => jobs.push(Job { clock, ..rival.job.clone() }),
            }
        }
        callers
    }
}

/// The start of a seed's scenario, with no faults, on one connection.
fn one_at_a_time(subject: &Subject, seed: u64) -> Scenario {
    let mut scenario = subject.scenario(seed);
    let start = scenario.cluster.start;
    scenario.cluster = Cluster { connections: 1, clock_step_ms: 0, start, ..Cluster::default() };
    scenario.steps.truncate(2 * LONGEST_PREFIX);
    for step in &mut scenario.steps {
        (step.replica, step.traps) = (0, Vec::new());
        step.fault = step.fault.filter(|fault| matches!(fault, Fault::Jump { .. }));
    }
    scenario
}

/// A transaction of the seed's own run.
struct Recorded {
    job: Job,
    /// The calls of its first batch.
    calls: Vec<usize>,
    /// Where in the log it began.
    begin: usize,
}

fn jobs(run: &Run) -> Vec<Recorded> {
    let (mut jobs, mut tried) = (Vec::new(), vec![false; run.trace.calls.len()]);
    for (begin, entry) in run.trace.log.iter().enumerate() {
        let Entry::Started { xid, statement, clock, .. } = entry else { continue };
        let Action::Begin(mode) = statement.action else { continue };
        let attempts = run.trace.attempts.iter().zip(&run.tally.commits);
        let attempts: Vec<_> = attempts.filter(|(attempt, _)| attempt.xid == Some(*xid)).collect();
        let Some((first, commit)) = attempts.first() else { continue };
        let job = Job {
            batches: attempts.iter().map(|(attempt, _)| attempt.commands.clone()).collect(),
            is_enclosed: mode.is_callers(),
            commits: commit.is_some(),
            is_first_try: first.calls.iter().all(|&call| !tried[call]),
            clock: first.decision.as_ref().and_then(|decision| decision.at).unwrap_or(*clock),
        };
        first.calls.iter().for_each(|&call| tried[call] = true);
        jobs.push(Recorded { job, calls: first.calls.clone(), begin });
        if jobs.len() > 2 * LONGEST_PREFIX {
            break;
        }
    }
    jobs
}

/// The calls that could have come in any order, each as a job: those that had been made before the
/// first of `jobs` was over, and so cannot depend on what it or a later one answered.
fn rivals(run: &Run, jobs: &[Recorded]) -> Vec<Rival> {
    let cut_off = jobs.get(1).map_or(usize::MAX, |next| next.begin - 1);
    let mut rivals: Vec<Rival> = Vec::new();
    for Recorded { job, calls, .. } in
        jobs.iter().filter(|recorded| recorded.job.batches.len() == 1)
    {
        let commands = calls.iter().zip(&job.batches[0]);
        for (&call, command) in commands.take(if job.is_enclosed { 1 } else { usize::MAX }) {
            let is_new = rivals.iter().all(|other| other.call != call);
            if is_new && run.trace.calls[call].invoked.position < cut_off {
                let batches =
                    if job.is_enclosed { job.batches.clone() } else { vec![vec![command.clone()]] };
                let job = Job { batches, is_first_try: true, ..job.clone() };
                rivals.push(Rival { job, call, sort: Sort::of(run, call) });
            }
        }
    }
    rivals
}
