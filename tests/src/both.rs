//! Running one test on the simulated database and on Postgres.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use fencepost_core::{Span, Timestamp};
use fencepost_models::Violation;
use fencepost_pg::postgres::Schema;
use fencepost_pg::{Client, Options};
use fencepost_sim::scenario::Cluster;
use fencepost_sim::server::{Scratch, Server, connect};
use fencepost_sim::{Environment, Oracle, Replica};
use futures_util::future::BoxFuture;

use crate::PgBouncer;

/// Makes the tests `NAME::simulated`, `NAME::postgres` and `NAME::pgbouncer` of each `async fn NAME(Replica)`.
///
/// The clock starts at [`start`] and stands still unless the test [moves](Replica::skip) it. In the
/// simulator, the specs in brackets judge every call. A test that restarts the database says
/// `NAME restarts`, and gets a server of its own.
#[macro_export]
macro_rules! on_both {
    ($specs:tt: $($name:ident $($restarts:ident)?),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn simulated() {
                #[allow(unused_imports)]
                use super::*;
                $crate::on_simulator(&$crate::on_both!(@oracles $specs), super::$name);
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                run($crate::Route::Direct).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn pgbouncer() {
                run($crate::Route::Pooled).await;
            }

            async fn run(route: $crate::Route) {
                let restarts = !stringify!($($restarts)?).is_empty();
                super::$name($crate::on_postgres(route, restarts).await).await;
            }
        }
    )+};
    (@oracles [$($spec:ty),*]) => {
        [$(::fencepost_sim::Oracle::of::<$spec>()),*]
    };
}

/// Where the clock stands when a test starts.
pub fn start() -> Timestamp {
    Cluster::default().start
}

/// Runs a test in the simulator.
///
/// # Panics
///
/// If it panics, or breaks an invariant.
pub fn on_simulator<F: Future<Output = ()> + Send + 'static>(
    oracles: &[Oracle],
    test: fn(Replica) -> F,
) {
    if let Some(finding) = fencepost_sim::script(oracles, test).finding {
        panic!("{}", finding.violation);
    }
}

/// How a test's clients reach Postgres.
#[derive(Clone, Copy)]
pub enum Route {
    /// Each connection has a session of its own.
    Direct,
    /// Through PgBouncer, in transaction mode.
    Pooled,
}

/// A replica on a fresh schema of real Postgres, whose clock stands at [`start`].
///
/// # Panics
///
/// If there is no Postgres to be had.
pub async fn on_postgres(route: Route, with_own_server: bool) -> Replica {
    let server = if with_own_server { Some(Server::start().await.unwrap()) } else { None };
    let scratch = match &server {
        Some(server) => Scratch::create(server.url()).await.unwrap(),
        None => crate::scratch().await,
    };
    let schema = Schema::new(scratch.schema()).unwrap();
    schema.migrate(&mut connect(scratch.url()).await.unwrap()).await.unwrap();
    let pooler = match route {
        Route::Direct => None,
        Route::Pooled => Some(PgBouncer::start(scratch.url(), 8).await),
    };
    let real = Real { pooler, schema, scratch, server, clock: AtomicI64::new(start().0) };
    real.jump_clock(Span::ZERO).await;
    Replica { client: real.new_client().await, index: 0, version: 1, environment: Arc::new(real) }
}

struct Real {
    pooler: Option<PgBouncer>,
    schema: Schema,
    scratch: Scratch,
    server: Option<Server>,
    clock: AtomicI64,
}

impl Environment for Real {
    fn clock(&self) -> Timestamp {
        Timestamp(self.clock.load(Ordering::SeqCst))
    }

    fn jump_clock(&self, by: Span) -> BoxFuture<'_, ()> {
        let now = self.clock.fetch_add(by.0, Ordering::SeqCst) + by.0;
        let replace = format!(
            "CREATE OR REPLACE FUNCTION {}() RETURNS timestamptz LANGUAGE sql VOLATILE \
             AS $$ SELECT timestamptz 'epoch' + {now} * interval '1 microsecond' $$",
            self.schema.qualify("clock")
        );
        Box::pin(async move {
            connect(self.scratch.url()).await.unwrap().batch_execute(&replace).await.unwrap();
        })
    }

    fn restart_database(&self) -> BoxFuture<'_, ()> {
        let server = self.server.as_ref().expect("a test that restarts the database says so");
        Box::pin(async {
            server.kill().await.unwrap();
            server.restart().await.unwrap();
        })
    }

    fn new_client(&self) -> BoxFuture<'_, Client> {
        let url = self.pooler.as_ref().map_or(self.scratch.url(), |pooler| &pooler.url);
        let client = Client::connect_with(url, self.schema.clone(), Options::default());
        Box::pin(async { client.await.unwrap() })
    }

    fn fail(&self, violation: Violation) {
        panic!("{violation}");
    }
}
