//! The peers that appear in more than one protocol's cases, at their best settings.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, TaskHandler, Worker, WorkerContext, WorkerOptions,
};
use pgmq::PGMQueueExt;
use serde::{Deserialize, Serialize};
use sqlx09::postgres::{PgPool, PgPoolOptions};

use crate::database::{CONNECTIONS, Database};
use crate::load::Measurement;
use crate::payload::{Deliveries, chunks, payload};

pub const PGMQ_QUEUE: &str = "bench";
pub const PGMQ_COUNT: &str = "SELECT count(*) FROM pgmq.q_bench";
pub const LEASE_SECONDS: i32 = 300;

async fn pool(database: &Database) -> Result<PgPool> {
    let options = PgPoolOptions::new().max_connections(CONNECTIONS).test_before_acquire(false);
    Ok(options.connect(database.url()).await?)
}

/// pgmq with one empty queue.
pub async fn pgmq(database: &Database) -> Result<PGMQueueExt> {
    let pgmq = PGMQueueExt::new_with_pool(pool(database).await?).await;
    pgmq.install_sql_from_embedded().await?;
    pgmq.create(PGMQ_QUEUE).await?;
    Ok(pgmq)
}

/// Records the messages and deletes them in one call.
pub async fn pgmq_finish(
    pgmq: &PGMQueueExt,
    deliveries: &Deliveries,
    messages: &[pgmq::Message<String>],
) -> Result<u64> {
    messages.iter().try_for_each(|message| deliveries.record(&message.message))?;
    let ids: Vec<_> = messages.iter().map(|message| message.msg_id).collect();
    Ok(pgmq.delete_batch(PGMQ_QUEUE, &ids).await?.len() as u64)
}

#[derive(Clone, Serialize, Deserialize)]
struct Job(String);

impl TaskHandler for Job {
    const IDENTIFIER: &'static str = "bench";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let deliveries = context.get_ext::<Deliveries>().expect("the worker was given them");
        deliveries.record(self.0).map_err(|error| error.to_string())
    }
}

/// A backlog for graphile_worker, which brings its own loop and so cannot be driven call by call.
pub struct GraphileDrain {
    pub options: WorkerOptions,
    pub backlog: u64,
    /// How many named queues the jobs are spread over, if they are ordered.
    pub keys: Option<u64>,
    pub duration: Duration,
}

impl GraphileDrain {
    const WARM_UP_JOBS: u64 = 1_000;
    const POLL: Duration = Duration::from_millis(1);
    const STALL: Duration = Duration::from_secs(10);

    pub async fn measure(self, database: Database) -> Result<Measurement> {
        let deliveries = self.keys.map_or_else(Deliveries::unordered, Deliveries::ordered);
        let options = self.options.pg_pool(pool(&database).await?).define_job::<Job>();
        let options = options.poll_interval(Self::POLL).complete_job_batch_delay(Self::POLL);
        let options = options.listen_os_shutdown_signals(false).add_extension(deliveries.clone());
        let worker = options.init().await?;
        Self::fill(&worker, self.backlog, self.keys).await?;
        database.analyze().await?;

        let watch = async {
            let measurement = Self::watch(&deliveries, self.backlog, self.duration).await;
            worker.request_shutdown();
            measurement
        };
        let (measurement, stopped) = tokio::join!(watch, worker.run());
        stopped?;
        let jobs = "SELECT count(*) FROM graphile_worker.jobs";
        database.expect(&format!("{jobs} WHERE last_error IS NOT NULL"), 0).await?;
        database.expect(jobs, self.backlog - deliveries.count()).await?;
        Ok(Measurement { total: deliveries.count(), ..measurement? })
    }

    async fn fill(worker: &Worker, backlog: u64, keys: Option<u64>) -> Result<()> {
        // Jobs added in one call share a time, and so have no order.
        ensure!(keys.is_none_or(|keys| keys >= 1_000), "a chunk must hold each key only once");
        for numbers in chunks(backlog) {
            let queue = |number: u64| keys.map(|keys| (number % keys).to_string());
            let spec = |number| JobSpec { queue_name: queue(number), ..JobSpec::default() };
            let specs: Vec<_> = numbers.clone().map(spec).collect();
            let jobs: Vec<_> = numbers.map(|number| Job(payload(number))).zip(&specs).collect();
            worker.create_utils().add_jobs(&jobs).await?;
        }
        Ok(())
    }

    async fn watch(deliveries: &Deliveries, backlog: u64, limit: Duration) -> Result<Measurement> {
        let (mut start, mut untimed) = (Instant::now(), 0);
        let (mut progressed, mut count) = (start, 0);
        while count < backlog && (untimed < Self::WARM_UP_JOBS || start.elapsed() < limit) {
            tokio::time::sleep(5 * Self::POLL).await;
            if deliveries.count() > count {
                (progressed, count) = (Instant::now(), deliveries.count());
            } else if progressed.elapsed() > Self::STALL {
                bail!("the worker stalled after {count} jobs");
            }
            if untimed < Self::WARM_UP_JOBS {
                (start, untimed) = (Instant::now(), count);
            }
        }
        Ok(Measurement { timed: count - untimed, elapsed: start.elapsed(), ..Default::default() })
    }
}
