//! A metered API: resolve a credential, spend quota or reserve budget, serve, settle, and append
//! the usage to a journal that is delivered to billing.
//!
//! It uses nothing but `fencepost-pg`, and the simulator's `gateway` workload runs this very file.

use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

use fencepost_pg::access::{Cache, Standing, Terms};
use fencepost_pg::audit::Fingerprint;
use fencepost_pg::journal::{self, Delivery, Event, SinkError};
use fencepost_pg::quota::{self, Holder, Holding};
use fencepost_pg::{Amount, Backoff, Client, Error, Id, Text, Timestamp, budget};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, Semaphore, oneshot};

/// The journal of usage.
pub const JOURNAL: &str = "usage";
/// Its consumer.
pub const BILLING: &str = "billing";
/// The namespace of the budgets. Each account is a subject.
pub const BUDGETS: &str = "api";
/// The one operation in the cost table.
pub const OPERATION: &str = "search";
/// A principal with this permission pays ahead, from quota. Any other pays later, under a budget.
pub const PREPAID: u64 = 1;

/// How long a request waits for its account's first lease.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(5) };

/// What a customer asks.
pub struct Request {
    /// The secret of a credential.
    pub secret: String,
    /// The most items wanted.
    pub items: u32,
    /// When it arrived.
    pub at: Timestamp,
}

/// One answered request, as billing gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// The request. Billing may get a line again, and must tell by this.
    pub id: Id,
    /// Who pays.
    pub account: Text,
    /// How much.
    pub cost: Amount,
}

/// Why a request was not served.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// The secret is unknown or revoked, or its account is not active.
    #[error("not authorised")]
    Unauthorised,
    /// The terms allow fewer items.
    #[error("too many items")]
    TooLarge,
    /// A prepaid account cannot pay.
    #[error(transparent)]
    Quota(#[from] quota::Denied),
    /// A budget has no room, or cannot be reached.
    #[error(transparent)]
    Budget(#[from] Error<budget::Refusal>),
    /// The replica is shutting down.
    #[error("shutting down")]
    Stopping,
}

/// A credential's principal is the digest of its secret, so the cache authenticates with no I/O.
pub fn principal(secret: &str) -> String {
    Fingerprint::of(secret).to_string()
}

/// One replica. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    client: Client,
    holding: Holding,
    snapshots: Cache,
    holders: Mutex<BTreeMap<Text, Holder>>,
    /// Whether requests are taken. Each holds a read lock until it is answered.
    is_open: Arc<RwLock<bool>>,
    /// Each holder has a read lock until it has reported its usage.
    holders_running: Arc<RwLock<()>>,
    /// Has no permits, and is closed to stop the background parts.
    stop: Semaphore,
}

impl Gateway {
    /// A replica, which authorises nobody until it [runs](Self::run).
    pub fn new(client: Client, holding: Holding) -> Self {
        Self(Arc::new(Shared {
            client,
            holding,
            snapshots: Cache::default(),
            holders: Mutex::default(),
            is_open: Arc::new(RwLock::new(true)),
            holders_running: Arc::default(),
            stop: Semaphore::new(0),
        }))
    }

    /// Whether it has loaded the snapshots.
    pub fn is_ready(&self) -> bool {
        self.0.snapshots.age().is_some()
    }

    /// Follows the snapshots, sweeps the ledger and delivers to `billing` until `shutdown` is ready.
    /// Then it answers the requests that it has admitted, and reports all their usage.
    pub async fn run<F: Future<Output = Result<(), SinkError>>>(
        &self,
        billing: impl Fn(Vec<(Delivery, Line)>) -> F,
        shutdown: impl Future,
    ) -> Result<(), Error<journal::Refusal>> {
        let Shared { client, snapshots, is_open, holders_running, stop, .. } = &*self.0;
        let wind_down = async {
            shutdown.await;
            *is_open.write().await = false;
            stop.close();
            drop(holders_running.write().await);
            client.flush().await;
            Ok(())
        };
        let follow =
            async { Ok(snapshots.run(client.access().subscribe(), stop.acquire()).await?) };
        let sweep = async { Ok(client.quota().sweeper().run(stop.acquire()).await?) };
        let deliver = deliver(client, billing, stop.acquire());
        futures_util::future::try_join4(wind_down, follow, sweep, deliver).await.map(drop)
    }

    /// Admits a request, has `serve` do the work and say how many items it found, and answers once
    /// the usage is in the journal. A request that was admitted is seen through even if this future
    /// is dropped: otherwise it could be charged and never billed.
    pub async fn handle<F: Future<Output = u32> + Send + 'static>(
        &self,
        request: Request,
        serve: impl FnOnce(Id) -> F + Send + 'static,
    ) -> Result<Line, Rejection> {
        let is_open = self.0.is_open.clone().try_read_owned().ok().filter(|is_open| **is_open);
        let is_open = is_open.ok_or(Rejection::Stopping)?;
        let (gateway, (tell, told)) = (self.clone(), oneshot::channel());
        self.0.client.spawn(async move {
            _ = tell.send(gateway.answer(request, serve).await);
            drop(is_open);
        });
        told.await.unwrap_or(Err(Rejection::Stopping))
    }

    async fn answer<F: Future<Output = u32>>(
        &self,
        Request { secret, items, at }: Request,
        serve: impl FnOnce(Id) -> F,
    ) -> Result<Line, Rejection> {
        let snapshot = match self.0.snapshots.get(&principal(&secret)) {
            Standing::Present(snapshot) if snapshot.terms.admits(at) => snapshot,
            _ => return Err(Rejection::Unauthorised),
        };
        let (terms, account) = (&snapshot.terms, snapshot.terms.account.clone());
        let quote = terms.quote(OPERATION, items).ok_or(Rejection::TooLarge)?;

        let line = if terms.permissions & PREPAID != 0 {
            let debit = self.holder(terms).debit_within(quote, PATIENCE).await?;
            let id = debit.attribute(terms.credential, terms.revision).spend().id;
            serve(id).await;
            Line { id, account, cost: quote }
        } else {
            let reservation = self.0.client.budget(BUDGETS).reserve(&account, quote).await?;
            let id = reservation.id();
            let cost = terms.quote(OPERATION, serve(id).await).unwrap_or(quote);
            if let Err(Error::Unknown(_)) = reservation.settle(cost).await {
                self.0.client.flush().await;
            }
            Line { id, account, cost }
        };
        self.record(&line).await;
        Ok(line)
    }

    /// Appends until the journal has the line. A full journal holds requests up, and loses none.
    async fn record(&self, line: &Line) {
        let (client, mut failures) = (&self.0.client, 0u32);
        let event = Event::json(line.id.to_string(), line.account.clone(), line);
        let event = event.expect("a line is plain data");
        while let Err(error) = client.journal(JOURNAL).append(event.clone()).await {
            tracing::warn!(%error, request = %line.id, "usage is not in the journal yet");
            failures = failures.saturating_add(1);
            client.back_off(RETRY, failures).await;
        }
    }

    /// The holder of an account's quota, which is started at its first request.
    fn holder(&self, terms: &Terms) -> Holder {
        let mut holders = self.0.holders.lock();
        let holder = holders.entry(terms.account.clone()).or_insert_with(|| {
            let holder = self.0.client.quota().holder(terms.account.clone(), self.0.holding);
            let holder = holder.expect("the holding is in range");
            let running = self.0.holders_running.clone().try_read_owned();
            let running = running.expect("holders stop after the last request");
            let (gateway, own) = (self.clone(), holder.clone());
            self.0.client.spawn(async move {
                gateway.hold(own).await;
                drop(running);
            });
            holder
        });
        holder.set_mode(terms.mode);
        holder.clone()
    }

    /// What the holder cannot finish in its drain time goes on until `flush` returns.
    async fn hold(&self, holder: Holder) {
        if let Err(unfinished) = holder.run(self.0.stop.acquire()).await {
            tracing::warn!(%unfinished, "a holder did not shut down cleanly");
        }
    }
}

/// Hands the journal's lines to `billing`, at least once each, until `shutdown` is ready.
pub async fn deliver<F: Future<Output = Result<(), SinkError>>>(
    client: &Client,
    billing: impl Fn(Vec<(Delivery, Line)>) -> F,
    shutdown: impl Future,
) -> Result<(), Error<journal::Refusal>> {
    let mut worker = client.journal(JOURNAL).consumer(BILLING).worker();
    worker.concurrency = 1;
    worker.run_json(billing, shutdown).await
}
