//! One life of a replica: a client on a thread of its own, from its start to its crash.

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::{Span, Timestamp};
use fencepost_models::Violation;
use fencepost_pg::postgres::Postgres;
use fencepost_pg::{Client, Options};
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::Error;
use super::round::Round;
use super::wire::Exposed;
use crate::{Environment, Part, Replica, Trouble, Work};

/// The largest pool of a replica, so that four rounds fit a server's usual 100 connections.
const MOST_CONNECTIONS: u32 = 4;

pub(super) struct Life {
    /// Gone once it has crashed.
    runtime: Option<Runtime>,
    pub replica: Replica,
    round: Arc<Round>,
}

impl Life {
    pub fn start(round: &Arc<Round>, index: u8, version: u32) -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let postgres = {
            let _inside = runtime.enter();
            Postgres::new(&round.stage.url, round.stage.schema.clone())?
        };
        let environment = Arc::new(Surroundings { round: round.clone(), postgres });
        let replica = Replica { client: environment.client(), index, version, environment };
        Ok(Self { runtime: Some(runtime), replica, round: round.clone() })
    }

    /// Starts a part of the workload, to be cancelled after `limit`. It gives a call's error.
    pub fn run(&self, part: Part, limit: Duration) -> JoinHandle<Option<Work>> {
        let (round, work) = (self.round.clone(), (self.round.program)(part, self.replica.clone()));
        self.runtime.as_ref().expect("the replica is alive").spawn(async move {
            let result = tokio::time::timeout(limit, round.watch(work)).await.ok()??;
            if let Err(Trouble::Violation(violation)) = &result {
                round.fail(violation.clone());
            }
            Some(result)
        })
    }

    /// Drops every task and connection wherever it is, and returns once all are gone.
    pub async fn crash(mut self) {
        let runtime = self.runtime.take();
        _ = tokio::task::spawn_blocking(move || drop(runtime)).await;
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

struct Surroundings {
    round: Arc<Round>,
    postgres: Postgres,
}

impl Surroundings {
    fn client(&self) -> Client {
        let (cluster, source) = (self.round.cluster, self.round.recorder.witnessed_source());
        let deadline = Duration::from_millis(cluster.deadline_ms.into());
        // The simulator's shortest deadlines would leave a busy machine no time to do anything.
        let deadline = deadline.max(Duration::from_secs(3));
        let options = Options {
            connections: cluster.connections.min(MOST_CONNECTIONS),
            deadline,
            stall: deadline / 3,
            lock_wait: Duration::from_millis(cluster.lock_wait_ms.into()),
            observer: Some(Arc::new(source.clone())),
        };
        let platform =
            Exposed { postgres: self.postgres.clone(), round: self.round.clone(), source };
        Client::new(platform, options).expect("a drawn scenario has valid options")
    }
}

impl Environment for Surroundings {
    fn clock(&self) -> Timestamp {
        self.round.stage.clock()
    }

    fn jump_clock(&self, by: Span) -> BoxFuture<'_, ()> {
        Box::pin(self.round.jump(by))
    }

    /// The server is shared between rounds, so it is killed when that is due and not on request.
    fn restart_database(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn new_client(&self) -> BoxFuture<'_, Client> {
        Box::pin(async { self.client() })
    }

    fn fail(&self, violation: Violation) {
        self.round.fail(violation);
    }
}
