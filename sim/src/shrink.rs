//! Shrinking a failing scenario, with the same invariant broken throughout.

use serde_json::Value as Json;

use crate::scenario::{Cluster, Fault, Step};
use crate::{Run, Scenario, Subject};

/// How many statements the runs of one shrink may execute. Unlike a time limit, this gives the
/// same result on every machine.
const BUDGET: u64 = 1_500_000;
/// What a run costs before its first statement, in statements.
const OVERHEAD: u64 = 100;

/// The smallest scenario found that breaks the invariant that this one breaks, with that recorded
/// in it. It is forceable if one could be found. A scenario that passes is given back as it is.
pub fn shrink(subject: &Subject, scenario: &Scenario) -> Scenario {
    let run = subject.run(scenario).ok();
    let Some((invariant, run)) = run.and_then(|run| Some((run.broke()?, run))) else {
        return scenario.clone();
    };
    let (small, run) =
        shrink_while(subject, scenario.clone(), run, &|run| run.broke() == Some(invariant));
    let reaches = run.tally.probes.keys().filter(|probe| probe.tests.id == invariant);
    let reaches = reaches.map(|probe| probe.name.into()).collect();
    Scenario { broke: Some(invariant.into()), reaches, ..small }
}

/// The smallest scenario found whose run `is_wanted`, as that of `best` is, with that run.
pub(crate) fn shrink_while(
    subject: &Subject,
    best: Scenario,
    run: Run,
    is_wanted: &dyn Fn(&Run) -> bool,
) -> (Scenario, Run) {
    let mut shrinker = Shrinker { subject, is_wanted, best, run, budget: BUDGET };
    loop {
        let before = shrinker.best.clone();
        shrinker.calm_the_cluster();
        shrinker.drop_steps();
        shrinker.drop_traps();
        // Each step that goes makes every later run cheaper, so details wait until none will go.
        if shrinker.best.size() == before.size() {
            shrinker.simplify_steps();
            shrinker.simplify(|scenario| Some(&mut scenario.setup));
        }
        if shrinker.best == before || shrinker.budget == 0 {
            break;
        }
    }
    shrinker.name_sites();
    (shrinker.best, shrinker.run)
}

struct Shrinker<'a> {
    subject: &'a Subject,
    is_wanted: &'a dyn Fn(&Run) -> bool,
    best: Scenario,
    run: Run,
    budget: u64,
}

impl Shrinker<'_> {
    /// Keeps an edit if its run is still wanted.
    fn attempt(&mut self, edit: impl FnOnce(&mut Scenario)) -> bool {
        let mut candidate = self.best.clone();
        edit(&mut candidate);
        if self.budget == 0 || candidate == self.best || candidate.check().is_err() {
            return false;
        }
        let Ok(run) = self.subject.run(&candidate) else { return false };
        self.budget = self.budget.saturating_sub(OVERHEAD + run.trace.statements());
        let is_same = (self.is_wanted)(&run);
        if is_same {
            (self.best, self.run) = (candidate, run);
        }
        is_same
    }

    fn calm_the_cluster(&mut self) {
        let edits: [fn(&mut Cluster); 6] = [
            |cluster| (cluster.forceable, cluster.jitter) = (true, 0),
            |cluster| cluster.forceable = true,
            |cluster| cluster.jitter = 0,
            |cluster| cluster.clock_step_ms = 1,
            |cluster| cluster.hints = true,
            |cluster| (cluster.deadline_ms, cluster.lock_wait_ms) = (30_000, 100),
        ];
        for edit in edits {
            self.attempt(|scenario| edit(&mut scenario.cluster));
        }
        self.attempt(|scenario| {
            let used = scenario.steps.iter().map(|step| step.replica + 1).max();
            scenario.cluster.replicas = used.unwrap_or(1);
        });
    }

    /// Removes ever shorter stretches of steps, from the end, where most is irrelevant.
    fn drop_steps(&mut self) {
        let mut length = self.best.steps.len().div_ceil(2);
        while length > 0 {
            let mut end = self.best.steps.len();
            while end > 0 {
                let stretch = end.saturating_sub(length)..end;
                end = stretch.start;
                // The steps that remain keep their times, or failing that, move up.
                let kept_time = self.attempt(|scenario| {
                    let waits: u32 = scenario.steps.drain(stretch.clone()).map(|s| s.wait_ms).sum();
                    scenario.steps.get_mut(end).into_iter().for_each(|next| next.wait_ms += waits);
                });
                if !kept_time && length == 1 && self.best.steps[end].wait_ms > 0 {
                    self.attempt(|scenario| drop(scenario.steps.remove(end)));
                }
            }
            length = if length == 1 { 0 } else { length.div_ceil(2) };
        }
    }

    fn drop_traps(&mut self) {
        self.attempt(|scenario| scenario.steps.iter_mut().for_each(|step| step.traps.clear()));
        for place in 0..self.best.steps.len() {
            for trap in (0..self.best.steps[place].traps.len()).rev() {
                self.attempt(|scenario| drop(scenario.steps[place].traps.remove(trap)));
            }
        }
    }

    fn simplify_steps(&mut self) {
        let edits: [fn(&mut Step); 4] = [
            |step| step.wait_ms = 0,
            |step| step.wait_ms = step.wait_ms.min(5),
            |step| step.replica = step.replica.min(1),
            |step| step.traps.iter_mut().for_each(|trap| trap.fault = mildest(trap.fault)),
        ];
        for place in 0..self.best.steps.len() {
            for edit in edits {
                self.attempt(|scenario| edit(&mut scenario.steps[place]));
            }
            self.simplify(|scenario| scenario.steps[place].op.as_mut());
        }
    }

    /// Tries smaller forms of one JSON value of the scenario, part by part.
    fn simplify(&mut self, value: impl Fn(&mut Scenario) -> Option<&mut Json>) {
        let mut tried = 0;
        while let Some(smaller) =
            value(&mut self.best).and_then(|json| smaller(json).into_iter().nth(tried))
        {
            let is_kept = self.attempt(|scenario| {
                value(scenario).into_iter().for_each(|json| *json = smaller.clone())
            });
            tried += usize::from(!is_kept);
        }
    }

    /// Ties each trap to the site at which it sprang.
    fn name_sites(&mut self) {
        self.budget = BUDGET;
        let sprung: Vec<_> =
            self.run.trace.strikes.iter().filter_map(|strike| strike.trap).collect();
        self.attempt(|scenario| {
            for sprung in sprung {
                let trap = &mut scenario.steps[sprung.place.0].traps[sprung.place.1];
                (trap.site, trap.skip) = (Some(sprung.site.into()), sprung.skipped);
            }
        });
    }
}

/// The fault that loses a connection with the least else going on.
fn mildest(fault: Fault) -> Fault {
    match fault {
        Fault::Cut { .. } | Fault::Silence | Fault::Restart { .. } => Fault::Reset,
        other => other,
    }
}

/// The values that differ from `json` in one part, by that part being smaller.
fn smaller(json: &Json) -> Vec<Json> {
    match json {
        Json::Bool(true) => vec![false.into()],
        Json::Number(number) => {
            let below = |small: &u64| number.as_u64().is_some_and(|number| *small < number);
            [0, 1, 2].into_iter().filter(below).map(Json::from).collect()
        }
        Json::Array(items) => {
            let with = |place: usize, item: Option<Json>| {
                let rest = items[place + 1..].iter().cloned();
                items[..place].iter().cloned().chain(item).chain(rest).collect()
            };
            let shorter = (0..items.len()).rev().map(|place| with(place, None));
            let changed = items.iter().enumerate().flat_map(|(place, item)| {
                smaller(item).into_iter().map(move |item| with(place, Some(item)))
            });
            shorter.chain(changed).collect()
        }
        Json::Object(fields) => {
            let changed = fields.iter().flat_map(|(name, value)| {
                smaller(value).into_iter().map(move |value| {
                    let mut fields = fields.clone();
                    fields.insert(name.clone(), value);
                    Json::Object(fields)
                })
            });
            changed.collect()
        }
        _ => Vec::new(),
    }
}
