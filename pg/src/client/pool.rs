//! Lending connections.

use std::{sync::Arc, time::Duration};

use fencepost_core::storage::{Answer, Flight};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Client, WeakClient, semaphore};
use crate::platform::{Activity, Cause, Connection, Failure};

/// How many connections the pool may open beyond its size. Callers' transactions can fill the pool
/// but never take these, so the library's own calls, such as lease renewals, always proceed.
const RESERVED_CONNECTIONS: usize = 2;

pub(super) struct Pool {
    idle: Mutex<IdleConnections>,
    total: Arc<Semaphore>,
    callers: Arc<Semaphore>,
    library: Arc<Semaphore>,
    background: Arc<Semaphore>,
    aside: Arc<Semaphore>,
}

#[derive(Default)]
struct IdleConnections {
    /// Each with the time of its return, oldest first. The newest is reused first, so that a
    /// surplus stays idle and is closed.
    connections: Vec<(Box<dyn Connection>, Duration)>,
    is_reaper_running: bool,
}

/// Who wants a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rank {
    /// A transaction that the caller ends: up to the pool's size.
    Caller,
    /// A change that a request is waiting for: up to the pool's size, shared with the ranks below.
    Urgent,
    /// Delivery, maintenance and reads: all but one.
    Background,
    /// A batch that has met a busy or a bad row: a quarter.
    Aside,
}

/// A borrowed connection. Unless it is [given back](Self::give_back) it is closed, so one that was
/// dropped in mid-transaction never reaches the next borrower.
pub(super) struct Loan {
    pub connection: Box<dyn Connection>,
    _permits: [Option<OwnedSemaphorePermit>; 4],
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self {
            idle: Mutex::default(),
            total: semaphore(size + RESERVED_CONNECTIONS),
            callers: semaphore(size),
            library: semaphore(size),
            background: semaphore(size - 1),
            aside: semaphore(size / 4),
        }
    }

    /// Closes the idle connections. What broke one has usually broken them all, and finding that
    /// out for each could cost a stall.
    pub fn distrust(&self) {
        let idle = std::mem::take(&mut self.idle.lock().connections);
        drop(idle);
    }

    /// The limits that apply to `rank`, narrowest first.
    fn get_limits(&self, rank: Rank) -> [Option<&Arc<Semaphore>>; 4] {
        [
            (rank == Rank::Aside).then_some(&self.aside),
            matches!(rank, Rank::Aside | Rank::Background).then_some(&self.background),
            Some(if rank == Rank::Caller { &self.callers } else { &self.library }),
            Some(&self.total),
        ]
    }

    fn take_idle_connection(&self) -> Option<Box<dyn Connection>> {
        let idle = std::iter::from_fn(|| self.idle.lock().connections.pop());
        idle.map(|(connection, _)| connection).find(|connection| !connection.is_closed())
    }

    /// Closes the connections that have been idle for `timeout`, except the newest, and returns
    /// when the next is due. `None` means that the reaper stops.
    fn close_idle_connections(&self, now: Duration, timeout: Duration) -> Option<Duration> {
        let mut idle = self.idle.lock();
        let surplus = &idle.connections[..idle.connections.len().saturating_sub(1)];
        let expired_count = surplus.partition_point(|(_, since)| *since + timeout <= now);
        let next_due = surplus.get(expired_count).map(|(_, since)| *since + timeout);
        idle.connections.drain(..expired_count);
        idle.is_reaper_running = next_due.is_some();
        next_due
    }
}

impl Client {
    pub(super) async fn borrow(&self, rank: Rank) -> Result<Loan, Failure> {
        let pool = &self.0.pool;
        let mut permits = [const { None }; 4];
        for (permit, limit) in permits.iter_mut().zip(pool.get_limits(rank)) {
            if let Some(limit) = limit {
                *permit = limit.clone().acquire_owned().await.ok();
            }
        }
        let connection = match pool.take_idle_connection() {
            Some(connection) => connection,
            None => self.unless_stalled(None, self.0.platform.connect()).await?,
        };
        Ok(Loan { connection, _permits: permits })
    }

    /// Runs `exchange`, and fails once neither it nor `activity` has advanced for the stall time.
    pub(super) async fn unless_stalled<T>(
        &self,
        activity: Option<Activity>,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let stall = self.0.options.stall;
        let mut exchange = std::pin::pin!(exchange);
        let mut deadline = self.elapsed() + stall;
        loop {
            if let Some(result) = self.until(deadline, &mut exchange).await {
                return result;
            }
            let last_transfer_at = activity.as_ref().map(Activity::last_transfer_at);
            deadline = last_transfer_at.unwrap_or_default() + stall;
            if deadline <= self.elapsed() {
                let message = format!("the database was silent for {stall:?}");
                return Err(Failure::new(Cause::Lost, message));
            }
        }
    }
}

impl Loan {
    /// Sends `flight`, and fails if the connection stalls.
    pub async fn send(&mut self, client: &Client, flight: Flight) -> Result<Vec<Answer>, Failure> {
        client.unless_stalled(self.connection.activity(), self.connection.send(flight)).await
    }

    /// Returns a connection that is outside any transaction.
    pub fn give_back(self, client: &Client) {
        let mut idle = client.0.pool.idle.lock();
        idle.connections.push((self.connection, client.elapsed()));
        if idle.connections.len() > 1 && !std::mem::replace(&mut idle.is_reaper_running, true) {
            drop(idle);
            client.spawn(reap_idle_connections(client.downgrade()));
        }
    }
}

/// Closes surplus idle connections, which would otherwise fill the server after a burst.
async fn reap_idle_connections(weak: WeakClient) {
    while let Some(client) = weak.upgrade()
        && let Some(next_due) =
            client.0.pool.close_idle_connections(client.elapsed(), client.0.options.stall)
    {
        let sleep = client.0.platform.sleep_until(next_due);
        drop(client);
        sleep.await;
    }
}
