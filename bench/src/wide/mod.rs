//! Every public call, timed by itself under conditions that the other cases leave out.
//!
//! Each protocol has a [`Tour`] of its calls, and an item is one round of it.

mod access;
mod audit;
mod budget;
mod journal;
mod log;
mod queue;
mod quota;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fencepost_pg::{Client, Payload};
use futures_util::future::try_join_all;

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Call, Load, Measurement};

const LEASE: Duration = Duration::from_secs(300);

/// A protocol's calls, in rounds that leave it as they found it, history aside.
pub trait Tour: 'static {
    const NAME: &str;
    /// Whether its calls carry a payload.
    const CARRIES: bool = false;
    /// Whether it has a backlog or a history that claims and sweeps work through.
    const SWEEPS: bool = true;

    /// Sets the rules, and stores so many rows.
    fn prepare(rig: &Rig, database: &Database, rows: u64) -> impl Future<Output = Result<()>>;
    /// What a request or a worker calls.
    fn serve(rig: &Rig) -> impl Future<Output = Result<()>> + Send;
    /// What maintenance calls.
    fn sweep(_: &Rig) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
    /// What an operator calls, and what is called when work fails.
    fn operate(rig: &Rig) -> impl Future<Output = Result<()>> + Send;
}

/// What one round works with.
#[derive(Clone)]
pub struct Rig {
    client: Client,
    call: Call,
    keys: u64,
    payload: Payload,
    timings: Arc<Mutex<BTreeMap<&'static str, Vec<Duration>>>>,
}

impl Rig {
    /// Makes a call, and notes how long it took.
    async fn time<T, E>(
        &self,
        name: &'static str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (started, result) = (Instant::now(), call.await);
        let took = started.elapsed();
        self.timings.lock().expect("no holder panics").entry(name).or_default().push(took);
        result
    }

    /// A name that no other round has.
    fn name(&self) -> String {
        format!("new {}", self.call.number)
    }

    /// The ordering key, subject or account of this round.
    fn key(&self) -> String {
        self.call.key(self.keys).to_string()
    }
}

#[derive(Clone, Copy)]
struct Conditions {
    callers: u64,
    replicas: u32,
    keys: u64,
    bytes: usize,
    rows: u64,
    delay: Duration,
    sweeps: bool,
    operates: bool,
}

const LONE: Conditions = Conditions {
    callers: 1,
    replicas: 1,
    keys: 1_000,
    bytes: 200,
    rows: 0,
    delay: Duration::ZERO,
    sweeps: false,
    operates: false,
};

pub fn cases() -> Vec<Case> {
    let tours = [
        cases_of::<queue::Queue>,
        cases_of::<journal::Journal>,
        cases_of::<log::Log>,
        cases_of::<audit::Audit>,
        cases_of::<budget::Budget>,
        cases_of::<quota::Quota>,
        cases_of::<access::Access>,
    ];
    let catch_up = Case::throughput("wide-log-catch-up", log::catch_up).once();
    tours.into_iter().flat_map(|cases| cases()).chain([catch_up]).collect()
}

fn cases_of<T: Tour>() -> Vec<Case> {
    let side = |conditions| move |database| measure::<T>(database, conditions);
    let few = Conditions { callers: 8, ..LONE };
    let mut wide = vec![
        ("1", Conditions { sweeps: true, operates: true, ..LONE }),
        ("8", few),
        ("512", Conditions { callers: 512, ..LONE }),
        ("hot", Conditions { callers: 64, replicas: 4, keys: 1, ..LONE }),
        ("keys", Conditions { callers: 64, keys: 100_000, ..LONE }),
        ("delay", Conditions { delay: Duration::from_millis(1), ..LONE }),
    ];
    if T::CARRIES {
        wide.push(("20B", Conditions { bytes: 20, ..few }));
        wide.push(("1MiB", Conditions { bytes: Payload::MAX_BYTES, ..few }));
    }
    let wide = wide.into_iter().map(|(name, conditions)| {
        Case::throughput(format!("wide-{}-{name}", T::NAME), side(conditions))
    });
    let stocked = |rows| side(Conditions { rows, sweeps: true, ..LONE });
    let backlog = Case::throughput(format!("backlog-{}", T::NAME), stocked(1_000_000));
    let backlog = backlog.goal(0.7).peer("itself with 10,000 rows", stocked(10_000));
    wide.map(Case::once).chain(T::SWEEPS.then_some(backlog)).collect()
}

async fn measure<T: Tour>(database: Database, conditions: Conditions) -> Result<Measurement> {
    let Conditions { callers, replicas, keys, bytes, rows, delay, sweeps, operates } = conditions;
    let far = if delay.is_zero() { database.clone() } else { database.behind(delay)? };
    let clients =
        try_join_all((0..replicas).map(|_| far.fencepost(CONNECTIONS / replicas))).await?;
    // Random bytes, which Postgres cannot compress.
    let payload = Payload::new(rand::random_iter().take(bytes).collect::<Vec<u8>>());
    let (client, call) = (clients[0].clone(), Call { caller: 0, number: 0 });
    let rig = Rig { client, call, keys, payload, timings: Arc::default() };
    T::prepare(&rig, &database, rows).await?;
    if rows > 0 {
        database.execute("VACUUM ANALYZE").await?;
        database.execute("CHECKPOINT").await?;
    }

    let round = move |(rig, clients): (Rig, Arc<[Client]>), call: Call| async move {
        let rig =
            Rig { client: clients[call.caller as usize % clients.len()].clone(), call, ..rig };
        T::serve(&rig).await?;
        if sweeps {
            T::sweep(&rig).await?;
        }
        if operates {
            T::operate(&rig).await?;
        }
        Ok(1)
    };
    let measurement = Load::callers(callers).run(&(rig.clone(), clients.into()), round).await?;
    let calls = rig.timings.lock().expect("no holder panics").clone();
    Ok(Measurement { calls, ..measurement })
}
