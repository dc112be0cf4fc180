//! Takes the sides of a case in turns, so that a change in the machine's load hits them alike.

use std::iter;

use anyhow::{Context, Result, bail};
use fencepost_sim::server::Server;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::case::{Case, Side};
use crate::database::Database;
use crate::load::Measurement;
use crate::report::Comparison;

pub struct Runner {
    url: Option<String>,
    /// Started when a side first needs it, if no URL was given.
    throwaway: Option<Server>,
    interrupted: watch::Receiver<bool>,
    runtime: Runtime,
}

impl Runner {
    pub fn new(url: Option<String>) -> Result<Self> {
        let runtime = Runtime::new()?;
        let (interrupt, interrupted) = watch::channel(false);
        // Caught so that a given server is not left with a scratch database.
        runtime.spawn(async move { interrupt.send(tokio::signal::ctrl_c().await.is_ok()) });
        Ok(Self { url, throwaway: None, interrupted, runtime })
    }

    /// The median round of Fencepost and of the best peer, and then the same for each call.
    pub fn compare(&mut self, case: &Case) -> Result<Vec<Comparison>> {
        let peers = case.peers.iter().map(|(name, side)| (*name, side));
        let sides: Vec<_> = peers.chain([("fencepost", &case.ours)]).collect();
        let mut rounds: Vec<_> = iter::repeat_with(Vec::new).take(sides.len()).collect();
        for round in 1..=case.rounds {
            for ((name, side), rounds) in sides.iter().zip(&mut rounds) {
                let label = format!("{}, {name}, round {round}", case.name);
                let measurement = self.measure(side).context(label.clone())?;
                eprintln!("{label}: {:.2} {}", case.metric.of(&measurement), case.metric.unit());
                rounds.push(measurement);
            }
        }
        let by_score = |left: &Measurement, right: &Measurement| {
            case.metric.score(left).total_cmp(&case.metric.score(right))
        };
        let mut medians = sides.iter().zip(rounds).map(|((name, _), mut rounds)| {
            rounds.sort_by(by_score);
            (*name, rounds.swap_remove(case.rounds / 2))
        });
        let (_, ours) = medians.next_back().expect("Fencepost is a side");
        let peer = medians.max_by(|left, right| by_score(&left.1, &right.1));
        Ok(Comparison::all(case, &ours, peer.as_ref().map(|(name, peer)| (*name, peer))))
    }

    fn measure(&mut self, side: &Side) -> Result<Measurement> {
        if *self.interrupted.borrow() {
            bail!("interrupted");
        }
        let measure = match side {
            Side::Alone(measure) => return measure(),
            Side::OnPostgres(measure) => measure,
        };
        let url = self.server_url()?;
        // Its own runtime, so that no background task or connection outlives the measurement.
        let runtime = Runtime::new()?;
        let database = self.runtime.block_on(Database::create(&url))?;
        let measurement = runtime.block_on(async {
            tokio::select! {
                measurement = measure(database.clone()) => measurement,
                Ok(_) = self.interrupted.wait_for(|&interrupted| interrupted) => bail!("interrupted"),
            }
        });
        drop(runtime);
        self.runtime.block_on(database.remove())?;
        measurement
    }

    fn server_url(&mut self) -> Result<String> {
        if let Some(url) = self.url.as_deref().or(self.throwaway.as_ref().map(Server::url)) {
            return Ok(url.to_owned());
        }
        // Local binaries first: a container's port forwarding would be measured too.
        let local = self.runtime.block_on(Server::start_local());
        let server = local.or_else(|_| self.runtime.block_on(Server::start()))?;
        eprintln!("Postgres: {}", server.description());
        Ok(self.throwaway.insert(server).url().to_owned())
    }
}
