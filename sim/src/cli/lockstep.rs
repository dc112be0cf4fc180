//! Having real Postgres follow a run, for `replay --postgres` and `conform`.

use tokio::runtime::{self, Runtime};

use super::output::print_diagnostic;
use super::redaction::redact_text;
use super::{Report, Verdict};
use crate::lockstep::{Divergence, Error, Replayer, Tally, Unforceable};
use crate::server::Server;
use crate::{Run, Scenario, Subject, Trace, oracle};

pub type Problem = Box<dyn std::error::Error + Send + Sync>;

fn runtime() -> std::io::Result<Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}

/// The server that was named, or else a throwaway one.
pub enum Postgres {
    Given(String),
    Started(Box<Server>, #[allow(dead_code, reason = "it outlives the server")] Runtime),
}

impl Postgres {
    pub fn new(url: Option<String>) -> Result<Self, Problem> {
        let Some(url) = url else {
            let runtime = runtime()?;
            let server = runtime.block_on(Server::start())?;
            print_diagnostic(format_args!("started {}", redact_text(server.description())));
            return Ok(Self::Started(Box::new(server), runtime));
        };
        Ok(Self::Given(url))
    }

    pub fn url(&self) -> &str {
        match self {
            Self::Given(url) => url,
            Self::Started(server, _) => server.url(),
        }
    }

    pub fn follower(&self) -> Result<Follower, Problem> {
        let runtime = runtime()?;
        Ok(Follower { replayer: runtime.block_on(Replayer::open(self.url()))?, runtime })
    }
}

/// A replayer for one thread.
pub struct Follower {
    replayer: Replayer,
    runtime: Runtime,
}

/// What Postgres made of some runs.
#[derive(Default)]
pub struct Followed {
    pub tally: Tally,
    /// Calls whose transaction was told to commit, and whose reply never came.
    pub lost_replies: usize,
    /// Each with the name of its run.
    pub unforceable: Vec<(String, Unforceable)>,
    pub divergences: Vec<(String, Divergence)>,
}

impl Follower {
    /// Replays the run called `name`. If Postgres followed it to the end, gives the run as the
    /// oracle judges it by Postgres's results.
    pub fn follow(
        &mut self,
        name: &str,
        subject: &Subject,
        trace: Trace,
        followed: &mut Followed,
    ) -> Result<Option<Run>, Problem> {
        let replay = match self.runtime.block_on(self.replayer.replay(&trace.log)) {
            Ok(replay) => replay,
            Err(Error::Diverged(divergence)) => {
                followed.divergences.push((name.into(), *divergence));
                return Ok(None);
            }
            Err(error) => return Err(format!("{name}: {error}").into()),
        };
        followed.tally += replay.tally;
        if let Some(unforceable) = replay.unforceable {
            followed.unforceable.push((name.into(), unforceable));
            return Ok(None);
        }
        followed.lost_replies += trace.calls.iter().map(|call| call.doubts.len()).sum::<usize>();
        Ok(Some(oracle::judge(Trace { log: replay.log, ..trace }, &subject.oracles)))
    }
}

impl Followed {
    pub fn absorb(&mut self, more: Self) {
        self.tally += more.tally;
        self.lost_replies += more.lost_replies;
        self.unforceable.extend(more.unforceable);
        self.divergences.extend(more.divergences);
    }

    pub fn report(self, report: &mut Report) {
        let Self { tally, lost_replies, unforceable, divergences } = self;
        for (name, step) in &unforceable {
            report.raise(Verdict::Inconclusive);
            report.say(format!("{name}: {step}"));
        }
        for (name, divergence) in &divergences {
            report.raise(Verdict::Divergence);
            report.say(format!("{name}: {divergence}"));
        }
        let counts = [
            ("statements", tally.statements, "statements"),
            ("waits", tally.waits, "lock waits"),
            ("deadlocks", tally.deadlocks, "deadlocks"),
            ("lock_timeouts", tally.lock_timeouts, "lock time-outs"),
            ("aborted", tally.aborted, "aborted transactions"),
            ("lost_replies", lost_replies as u64, "lost replies"),
            ("dropped", tally.dropped, "dropped connections"),
            ("crashes", tally.crashes, "database crashes"),
        ];
        counts.iter().for_each(|(field, count, _)| report.set(field, count));
        let counts = counts.iter().filter(|count| count.1 > 0);
        let counts: Vec<_> = counts.map(|(_, count, words)| format!("{words} {count}")).collect();
        if !counts.is_empty() {
            report.say(format!("alike on Postgres: {}", counts.join(", ")));
        }
        report.set("unforceable", named(unforceable));
        report.set("divergences", named(divergences));
    }
}

fn named<T: serde::Serialize>(items: Vec<(String, T)>) -> impl serde::Serialize {
    #[derive(serde::Serialize)]
    struct Named<T> {
        run: String,
        #[serde(flatten)]
        item: T,
    }
    items.into_iter().map(|(run, item)| Named { run, item }).collect::<Vec<_>>()
}

/// The same scenario, with every statement atomic between lock waits.
pub fn forceable(scenario: &Scenario) -> Scenario {
    let mut twin = scenario.clone();
    twin.cluster.forceable = true;
    twin
}
