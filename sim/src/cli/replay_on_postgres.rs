//! The flags of `fencepost replay` that take a run to real Postgres.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use super::failure::play;
use super::lockstep::{Followed, Postgres, Problem, forceable};
use super::output::write_file;
use super::{Report, Verdict, interrupted};
use crate::lockstep::isolation_spec;
use crate::{Run, Scenario, Subject};

#[derive(clap::Args)]
pub struct Flags {
    /// Also replay on Postgres, in a scratch schema at URL or else on a throwaway server
    #[arg(long, value_name = "URL")]
    pub postgres: Option<Option<String>>,
    /// Write the run as a spec for Postgres's isolationtester
    #[arg(long, value_name = "FILE")]
    isolation_spec: Option<PathBuf>,
}

type Source<'a> = (&'a Subject, &'a Scenario);

impl Flags {
    pub fn apply(&self, sources: &[Source], report: &mut Report) -> Result<(), Problem> {
        if let Some(file) = &self.isolation_spec {
            let [source] = sources else {
                return Err("--isolation-spec takes one scenario, not a folder of several".into());
            };
            export(*source, file, report)?;
        }
        self.postgres.clone().map_or(Ok(()), |url| confirm(sources, url, report))
    }
}

fn name((subject, scenario): Source) -> String {
    let plant = scenario.plant.as_ref().map(|plant| format!(" with {plant} planted"));
    format!("{} seed {}{}", subject.name, scenario.seed, plant.unwrap_or_default())
}

/// The scenario's own run or, if Postgres might not follow that, a forceable one that ends alike.
fn run_to_follow(source: Source, report: &mut Report) -> Result<Option<Run>, Problem> {
    let (subject, scenario) = source;
    let own = play(subject, scenario)?;
    let Some(own) = own else { return Ok(None) };
    if scenario.cluster.forceable {
        return Ok(Some(own));
    }
    let twin = play(subject, &forceable(scenario))?.filter(|twin| twin.broke() == own.broke());
    if twin.is_some() {
        let name = name(source);
        report.say(format!("{name} lets statements overlap: Postgres gets a run without that"));
    }
    Ok(twin.or(Some(own)))
}

fn export(source: Source, file: &Path, report: &mut Report) -> Result<(), Problem> {
    let run = run_to_follow(source, report)?.ok_or("a run that never ends cannot be exported")?;
    write_file(file, &isolation_spec(&run.trace.log)?)?;
    report.say(format!("wrote {}", file.display()));
    Ok(())
}

fn confirm(sources: &[Source], url: Option<String>, report: &mut Report) -> Result<(), Problem> {
    let (stop, postgres) = (interrupted(), Postgres::new(url)?);
    let (mut follower, mut followed) = (postgres.follower()?, Followed::default());
    let mut confirmed = Vec::new();
    for &source in sources {
        let name = name(source);
        let run = if stop.load(Relaxed) { None } else { run_to_follow(source, report)? };
        let Some(run) = run else {
            report.raise(Verdict::Inconclusive);
            report.say(format!("{name} was not replayed on Postgres"));
            continue;
        };
        let broke = run.broke();
        let Some(real) = follower.follow(&name, source.0, run.trace, &mut followed)? else {
            continue;
        };
        if real.broke() != broke {
            report.raise(Verdict::Divergence);
            report.say(format!("{name} is judged differently by Postgres's results"));
        }
        report.say(match real.broke() {
            Some(invariant) => format!("on Postgres, {name} breaks {invariant}"),
            None => format!("on Postgres, {name} passes"),
        });
        confirmed.extend(real.broke());
    }
    report.set("broken_on_postgres", confirmed);
    followed.report(report);
    Ok(())
}
