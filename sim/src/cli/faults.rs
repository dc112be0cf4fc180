//! `fencepost faults`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressIterator};
use serde::Serialize;

use super::{Outcome, Report, Verdict, chosen, interrupted, seeds};
use crate::explore::{Explored, cases, explore_all};
use crate::plants::spare::reason_to_keep;
use crate::plants::weaken::{Kind, weakenings};
use crate::{Subject, hunt};

/// How many seeds are run to find out which statements a workload makes.
const SURVEYED_SEEDS: u64 = 100;
/// How long to explore for a race that no seed met.
const EXPLORING: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// The faults to hunt [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only this protocol's
    #[arg(long)]
    protocol: Option<String>,
    /// List the faults instead
    #[arg(long)]
    list: bool,
    /// Hunt automatic weakenings instead
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "locks", conflicts_with = "names")]
    weaken: Option<Weaken>,
    /// Give a fault up after so many seeds of each workload that has it
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// Give it up sooner, after this long [default: 2s with --weaken all]
    #[arg(long, value_parser = seeds::time)]
    time: Option<Duration>,
    /// Save each fault's shrunk scenario here, as NAME.json
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Weaken {
    /// Every row lock, unique key and guard; each must be caught, or have a reason to stay
    Locks,
    /// Also every write, column and field; some change nothing, so survivors are only listed
    All,
}

/// An entry of the field `faults`.
#[derive(Default, Serialize)]
struct Hunted {
    name: String,
    protocol: &'static str,
    caught: bool,
    invariant: Option<&'static str>,
    seeds: u64,
    seconds: f64,
    steps: Option<usize>,
    shrink_seconds: Option<f64>,
    forceable: Option<bool>,
    /// Why what was weakened stays, although no invariant needs it.
    reason: Option<&'static str>,
}

/// A fault, with the subjects in which it can be planted.
type Quarry<'a> = (String, Vec<&'a Subject>);

/// A site is named after its protocol, whose own workload is the likeliest to catch its weakening.
fn owner_first((name, mut hosts): Quarry) -> Quarry {
    hosts.sort_by_key(|host| !name.contains(&format!(":{}.", host.name)));
    (name, hosts)
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let subjects = chosen(subjects, self.protocol.as_deref())?;
        let quarries = self.quarries(&subjects)?;
        let width = quarries.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let mut report = Report::default();
        if self.list {
            let listed = quarries.iter().map(|(name, subjects)| {
                let plant = subjects[0].plants.iter().find(|plant| plant.name == name);
                let (protocol, mistake) =
                    (subjects[0].name, plant.map_or("", |plant| plant.mistake));
                report.say(format!("{name:width$}  {protocol:8} {mistake}").trim_end());
                serde_json::json!({ "name": name, "protocol": protocol, "mistake": mistake })
            });
            let listed: Vec<_> = listed.collect();
            report.set("faults", listed);
            return Ok(report);
        }

        let (stop, bar) = (interrupted(), ProgressBar::new(quarries.len() as u64));
        let wanted = quarries.iter().progress_with(bar.clone());
        let hunted =
            wanted.take_while(|_| !stop.load(Ordering::Relaxed)).map(|quarry| self.hunt(quarry));
        let hunted = hunted.collect::<Result<Vec<_>, _>>()?;
        bar.finish_and_clear();

        report.say(format!("{:width$}  protocol caught by   seeds  seconds  steps", "fault"));
        for Hunted { name, protocol, invariant, seeds, seconds, steps, reason, .. } in &hunted {
            let by = invariant.unwrap_or(if reason.is_some() { "kept" } else { "SURVIVED" });
            let end = steps.map_or(reason.unwrap_or("").into(), |steps| format!("{steps:5}"));
            report.say(
                format!("{name:width$}  {protocol:8} {by:9} {seeds:7} {seconds:8.2}  {end}")
                    .trim_end(),
            );
        }
        let mut seconds: Vec<f64> = hunted.iter().filter(|h| h.caught).map(|h| h.seconds).collect();
        seconds.sort_by(f64::total_cmp);
        let times = seconds
            .last()
            .map(|worst| format!(": median {:.2}s, worst {worst:.2}s", seconds[seconds.len() / 2]));
        report.say(format!(
            "{} of {} caught{}",
            seconds.len(),
            hunted.len(),
            times.unwrap_or_default()
        ));
        if hunted.len() < quarries.len() {
            report.raise(Verdict::Inconclusive);
        }
        if self.weaken != Some(Weaken::All)
            && hunted.iter().any(|h| !h.caught && h.reason.is_none())
        {
            report.raise(Verdict::Violation);
        }
        report.set("faults", hunted);
        Ok(report)
    }

    fn quarries<'a>(&self, subjects: &'a [Subject]) -> Result<Vec<Quarry<'a>>, String> {
        if let Some(weaken) = self.weaken {
            let mut hosts = BTreeMap::<_, Vec<_>>::new();
            for subject in subjects {
                for weakening in weakenings(subject, SURVEYED_SEEDS) {
                    let is_lock =
                        matches!(weakening.kind, Kind::Unlock | Kind::IgnoreKey | Kind::Unguard);
                    if is_lock || weaken == Weaken::All {
                        hosts.entry(weakening.to_string()).or_default().push(subject);
                    }
                }
            }
            return Ok(hosts.into_iter().map(owner_first).collect());
        }
        let known =
            subjects.iter().flat_map(|subject| subject.plants).map(|plant| plant.name.into());
        let names: Vec<String> =
            if self.names.is_empty() { known.collect() } else { self.names.clone() };
        let quarry = |name: String| {
            let hosts: Vec<_> =
                subjects.iter().filter(|subject| subject.plant(&name).is_ok()).collect();
            let unknown = format!("unknown fault {name:?}: see `fencepost faults --list`");
            if hosts.is_empty() { Err(unknown) } else { Ok(owner_first((name, hosts))) }
        };
        names.into_iter().map(quarry).collect()
    }

    fn hunt(
        &self,
        (name, subjects): &Quarry,
    ) -> Result<Hunted, Box<dyn std::error::Error + Send + Sync>> {
        let time =
            self.time.or((self.weaken == Some(Weaken::All)).then_some(Duration::from_secs(2)));
        let mut hunted =
            Hunted { name: name.clone(), protocol: subjects[0].name, ..Hunted::default() };
        if let Some(reason) = reason_to_keep(name).filter(|_| self.weaken.is_some()) {
            return Ok(Hunted { reason: Some(reason), ..hunted });
        }
        let matches = crate::plants::Matches::default();
        for subject in subjects {
            let (sweep, summary) = hunt(subject, name, self.seeds, time.unwrap_or(Duration::MAX));
            hunted.seeds += summary.seeds;
            hunted.seconds += summary.elapsed.as_secs_f64();
            matches.absorb(&summary.matches);
            let Some(((protocol, invariant), failures)) = summary.failures.first_key_value() else {
                continue;
            };
            (hunted.caught, hunted.protocol, hunted.invariant) =
                (true, *protocol, Some(*invariant));
            if self.weaken.is_none() || self.out.is_some() {
                let started = Instant::now();
                let (scenario, _) = sweep.smallest(subject, failures);
                hunted.shrink_seconds = Some(started.elapsed().as_secs_f64());
                (hunted.steps, hunted.forceable) =
                    (Some(scenario.size()), Some(scenario.cluster.forceable));
                if let Some(folder) = &self.out {
                    scenario
                        .save(&folder.join(format!("{}.json", name.replace([':', '/'], "-"))))?;
                }
            }
            return Ok(hunted);
        }
        matches.check(name)?;
        if self.weaken == Some(Weaken::Locks) {
            let (started, subject) = (Instant::now(), subjects[0]);
            let (cases, plant) =
                (cases(subject, 0..SURVEYED_SEEDS, usize::MAX), subject.plant(name)?);
            let deadline = started + time.unwrap_or(EXPLORING);
            if let (_, Some((_, Explored::Broken(run, _)))) =
                explore_all(subject, cases, Some(&plant), deadline, 1)
            {
                (hunted.caught, hunted.invariant) = (true, run.broke());
            }
            hunted.seconds += started.elapsed().as_secs_f64();
        }
        Ok(Hunted { reason: reason_to_keep(name), ..hunted })
    }
}
