//! A client whose link to the database fails on request, and whose clock can be advanced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::storage::{Action, Answer, Flight};
use fencepost_core::{Text, Transaction};
use fencepost_pg::platform::{Batch, Cause, Connection, Failure, Platform};
use fencepost_pg::{Client, Options};
use fencepost_sim::Replica;
use futures_util::future::{BoxFuture, select};
use futures_util::stream::BoxStream;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The longest deadline that a client accepts.
pub const MAX_DEADLINE: Duration = Duration::from_secs(600);

/// Controls the link between [`client`](Self::client) and the database of a [`Replica`].
pub struct FaultyLink {
    pub client: Client,
    replica: Replica,
    state: Arc<LinkState>,
}

#[derive(Default)]
struct LinkState {
    status: Mutex<LinkStatus>,
    clock_offset: Mutex<Duration>,
    clock_advanced: Notify,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LinkStatus {
    #[default]
    Up,
    /// The link fails once the statement at this site has committed.
    UpUntilCommit(&'static str),
    Down,
}

impl FaultyLink {
    pub async fn new(replica: &Replica) -> Self {
        Self::with_deadline(replica, Options::default().deadline).await
    }

    pub async fn with_deadline(replica: &Replica, deadline: Duration) -> Self {
        let inner = replica.environment.new_client().await;
        let options = Options { deadline, ..inner.options().clone() };
        let state = Arc::<LinkState>::default();
        let client = Client::new(FaultyPlatform { inner, state: state.clone() }, options).unwrap();
        Self { client, replica: replica.clone(), state }
    }

    pub fn disconnect(&self) {
        *self.state.status.lock() = LinkStatus::Down;
    }

    pub fn reconnect(&self) {
        *self.state.status.lock() = LinkStatus::Up;
    }

    /// Drops the reply to the next commit of a statement at `site`, and disconnects.
    pub fn disconnect_after_commit(&self, site: &'static str) {
        *self.state.status.lock() = LinkStatus::UpUntilCommit(site);
    }

    pub async fn wait_for_disconnect(&self) {
        wait_until(&self.replica, || async { *self.state.status.lock() == LinkStatus::Down }).await;
    }

    /// Advances the client's monotonic clock and the database's clock.
    pub async fn advance_clocks(&self, seconds: u64) {
        let duration = Duration::from_secs(seconds);
        self.replica.skip(duration.into()).await;
        *self.state.clock_offset.lock() += duration;
        self.state.clock_advanced.notify_waiters();
        // Lets the tasks whose timers have expired run.
        self.replica.wait(100).await;
    }

    /// Waits for [`Client::flush`], and panics if it does not return.
    pub async fn flush_client(&self) {
        let deadline = self.replica.elapsed() + Duration::from_secs(40);
        self.replica.until(deadline, self.client.flush()).await.expect("flush did not return");
    }
}

/// Polls `condition`, and panics if it stays false.
pub async fn wait_until<F: Future<Output = bool>>(replica: &Replica, condition: impl Fn() -> F) {
    let deadline = replica.elapsed() + Duration::from_secs(20);
    while !condition().await {
        assert!(replica.elapsed() < deadline, "the condition is still false after 20 s");
        replica.wait(10).await;
    }
}

/// Runs `test` in the simulator, and returns its counters by name and label values.
pub fn record_counters<F: Future<Output = ()> + Send + 'static>(
    test: fn(Replica) -> F,
) -> BTreeMap<String, u64> {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || fencepost_tests::on_simulator(&[], test));
    let recorded = recorder.snapshotter().snapshot().into_vec();
    let counters = recorded.into_iter().filter_map(|(key, _, _, value)| {
        let DebugValue::Counter(count) = value else { return None };
        let labels: String =
            key.key().labels().map(|label| format!(" {}", label.value())).collect();
        Some((format!("{}{labels}", key.key().name()), count))
    });
    counters.collect()
}

struct FaultyPlatform {
    /// Supplies the real platform, and makes no calls.
    inner: Client,
    state: Arc<LinkState>,
}

fn build_link_failure() -> Failure {
    Failure::new(Cause::Lost, "the link is down")
}

impl Platform for FaultyPlatform {
    fn connect(&self) -> BoxFuture<'static, Result<Box<dyn Connection>, Failure>> {
        let client = self.inner.clone();
        let state = self.state.clone();
        Box::pin(async move {
            if *state.status.lock() == LinkStatus::Down {
                return Err(build_link_failure());
            }
            let inner = client.platform().connect().await?;
            Ok(Box::new(FaultyConnection { inner, state }) as _)
        })
    }

    fn listen(&self) -> BoxFuture<'static, Result<BoxStream<'static, Text>, Failure>> {
        self.inner.platform().listen()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.inner.platform().spawn(task);
    }

    fn elapsed(&self) -> Duration {
        self.inner.elapsed() + *self.state.clock_offset.lock()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        let client = self.inner.clone();
        let state = self.state.clone();
        Box::pin(async move {
            loop {
                let clock_advanced = std::pin::pin!(state.clock_advanced.notified());
                let inner_deadline = deadline.saturating_sub(*state.clock_offset.lock());
                if client.elapsed() >= inner_deadline {
                    return;
                }
                select(client.platform().sleep_until(inner_deadline), clock_advanced).await;
            }
        })
    }

    fn random(&self) -> u128 {
        self.inner.platform().random()
    }
}

struct FaultyConnection {
    inner: Box<dyn Connection>,
    state: Arc<LinkState>,
}

impl Connection for FaultyConnection {
    fn send(&mut self, flight: Flight) -> BoxFuture<'_, Result<Vec<Answer>, Failure>> {
        Box::pin(async move {
            let status = *self.state.status.lock();
            let drops_reply = match status {
                LinkStatus::Up => false,
                LinkStatus::UpUntilCommit(site) => {
                    flight.iter().any(|statement| statement.site == site)
                        && flight.iter().any(|statement| statement.action == Action::Commit)
                }
                LinkStatus::Down => return Err(build_link_failure()),
            };
            let answers = self.inner.send(flight).await?;
            if drops_reply {
                *self.state.status.lock() = LinkStatus::Down;
                return Err(build_link_failure());
            }
            Ok(answers)
        })
    }

    fn start(&mut self, batch: Batch) -> Box<dyn Transaction> {
        self.inner.start(batch)
    }

    fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }
}
