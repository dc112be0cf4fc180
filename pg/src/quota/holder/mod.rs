//! Spending an account's units with no I/O on the request's path.

mod task;

use std::{fmt::Display, sync::Arc, time::Duration};

use fencepost_core::access::Mode;
use fencepost_core::{Span, check_range, check_text};
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::task::HolderTask;
use super::purse::{Purse, Taken};
use super::{Denied, Quota, Usage};
use crate::worker::{Incident, Monitor};
use crate::{Amount, Client, Id, Invalid, Lease, Text};

/// A holder's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    /// How many units it asks for at a time, by default 1,000. A crash forfeits about this many.
    pub block: Amount,
    /// It refills when it has no more than this, or half of its last grant: by default 250.
    pub low_water: Amount,
    /// How long a lease it asks for: 1 s to 24 hours, by default 60 s.
    pub lease: Duration,
    /// It stops spending a lease this long before its expiry, or halfway: by default 5 s.
    pub margin: Duration,
    /// The most events that wait to be reported, open debits included: by default 65,536.
    pub buffer: u32,
    /// How long usage waits before it is reported, by default a second.
    pub flush: Duration,
    /// How long it rests after a refusal or a failure, by default a second.
    pub retry: Duration,
    /// How long shutting down may take, by default 30 s.
    pub drain: Duration,
    /// Whether it may run into overage, by default not. See also [`Holder::set_mode`].
    pub mode: Mode,
}

impl Default for Holding {
    fn default() -> Self {
        Self {
            block: 1_000.into(),
            low_water: 250.into(),
            lease: Duration::from_secs(60),
            margin: Duration::from_secs(5),
            buffer: 65_536,
            flush: Duration::from_secs(1),
            retry: Duration::from_secs(1),
            drain: Duration::from_secs(30),
            mode: Mode::Strict,
        }
    }
}

impl Holding {
    fn check(&self) -> Result<(), Invalid> {
        check_range("the block", self.block, 1.into()..=Amount::MAX)?;
        check_range("the buffer", self.buffer, 1..=1 << 24)?;
        Lease::check_length(self.lease.into())?;
        check_range("the flush interval", self.flush.into(), Span::millis(1)..=Span::MAX)?;
        check_range("the retry interval", self.retry.into(), Span::millis(1)..=Span::MAX)?;
        Span::from(self.drain).check("the drain time")
    }
}

/// Spends one account's units from memory, while [`run`](Self::run) leases, reports and returns
/// them in the background. Clones share the same units.
#[derive(Clone, Debug)]
pub struct Holder(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    quota: Quota,
    account: Text,
    purse: Mutex<Purse>,
    monitor: Monitor,
    /// Tells the task that there is something to do.
    work: Notify,
    /// Tells waiters that the ledger has answered, or that a shutdown has advanced.
    news: Notify,
    /// Lets one `run` at a time control the task.
    running: tokio::sync::Mutex<()>,
}

/// What a holder lost, or had not finished when its drain time ran out.
///
/// The holder goes on reporting `usage` and releasing `leases` in the background, and
/// [`Client::flush`] waits for that.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} usage events are unreported, {leases} leases are unreleased, {open_debits} debits are open \
     and up to {forfeited} units were forfeited",
    usage.len()
)]
pub struct Unfinished {
    /// Usage that may not have been billed. It is safe to ingest it within the retention.
    pub usage: Vec<Usage>,
    /// How many leases are not released yet.
    pub leases: usize,
    /// How many debits are still open. One that is spent is billed, and one that is dropped is lost.
    pub open_debits: usize,
    /// An upper bound on the units that will be neither billed nor returned. Each case was logged.
    pub forfeited: Amount,
}

/// Starts the holder's shutdown when it is dropped, so that a cancelled `run` loses nothing.
struct StopGuard<'a>(&'a Holder);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.with_purse(|purse, _| purse.is_stopping = true);
        self.0.0.news.notify_waiters();
        self.0.track_shutdown();
    }
}

impl Quota {
    /// A holder for `account`. It has nothing to spend until it [runs](Holder::run).
    pub fn holder(&self, account: impl Into<Text>, settings: Holding) -> Result<Holder, Invalid> {
        let account = account.into();
        check_text("the account's name", &account, 256)?;
        settings.check()?;
        Ok(Holder(Arc::new(Shared {
            quota: self.clone(),
            account,
            purse: Mutex::new(Purse::new(settings)),
            monitor: Monitor::new("holder", "quota"),
            work: Notify::new(),
            news: Notify::new(),
            running: tokio::sync::Mutex::new(()),
        })))
    }
}

impl Holder {
    /// Takes units for a request, at once and with no I/O.
    pub fn debit(&self, units: Amount) -> Result<Debit, Denied> {
        let taken = self.with_purse(|purse, now| purse.debit(units, now))?;
        Ok(Debit { holder: self.clone(), taken: Some(taken), credential: None, revision: None })
    }

    /// A [`debit`](Self::debit) that waits up to `patience` for a lease, or for room in the buffer.
    pub async fn debit_within(&self, units: Amount, patience: Duration) -> Result<Debit, Denied> {
        let deadline = self.client().elapsed().saturating_add(patience);
        loop {
            let news = self.0.news.notified();
            match self.debit(units) {
                Err(denied @ (Denied::Unfunded | Denied::BufferFull)) => {
                    self.client().until(deadline, news).await.ok_or(denied)?;
                }
                result => return result,
            }
        }
    }

    /// The leased units that it could spend now.
    pub fn available(&self) -> Amount {
        self.0.purse.lock().available(self.client().elapsed())
    }

    /// Follows a change of the account's mode, as a snapshot tells it.
    pub fn set_mode(&self, mode: Mode) {
        self.0.purse.lock().settings.mode = mode;
    }

    /// Works in a task of its own until `shutdown` is ready, through any outage of the database.
    /// Then it denies new debits, waits for the open ones, reports its usage and releases its
    /// leases. `Ok` means that every unit that it leased was billed or returned.
    ///
    /// If this future is dropped, the holder shuts down in the background.
    pub async fn run(&self, shutdown: impl Future) -> Result<(), Unfinished> {
        let _only = self.0.running.lock().await;
        let stop_guard = StopGuard(self);
        if self.0.purse.lock().resume() {
            self.client().spawn(HolderTask::new(self.clone()).run());
        }
        self.0.news.notify_waiters();
        shutdown.await;
        drop(stop_guard);

        let (client, drain) = (self.client(), self.settings().drain);
        let deadline = client.elapsed() + drain;
        client.until(deadline - drain / 2, self.wait_until(|purse| purse.open_debits == 0)).await;
        self.with_purse(|purse, _| purse.abandons_debits = true);
        client.until(deadline, self.wait_until(|purse| !purse.has_task)).await;

        let unfinished = self.0.purse.lock().take_unfinished();
        if unfinished == Unfinished::default() {
            return Ok(());
        }
        self.report(Incident::NoProgress, format_args!("at shutdown, {unfinished}"));
        Err(unfinished)
    }

    async fn wait_until(&self, condition: fn(&Purse) -> bool) {
        loop {
            let news = self.0.news.notified();
            if condition(&self.0.purse.lock()) {
                return;
            }
            news.await;
        }
    }

    /// Makes [`Client::flush`] wait until the task has sent everything.
    fn track_shutdown(&self) {
        let holder = self.clone();
        self.client().spawn_owed(async move {
            holder.wait_until(|purse| !purse.has_task || !purse.is_stopping).await;
        });
    }

    /// Changes the purse, and wakes the task if that gave it something to do.
    fn with_purse<T>(&self, change: impl FnOnce(&mut Purse, Duration) -> T) -> T {
        let mut purse = self.0.purse.lock();
        let now = self.client().elapsed();
        let result = change(&mut purse, now);
        if purse.wants_lease(now) || purse.needs_flush(now) || purse.is_stopping {
            self.0.work.notify_one();
        }
        if purse.is_stopping && purse.open_debits == 0 {
            self.0.news.notify_waiters();
        }
        // A debit can end after the task has.
        if purse.is_stopping && !purse.has_task && purse.needs_flush(now) {
            purse.has_task = true;
            drop(purse);
            self.client().spawn(HolderTask::new(self.clone()).run());
            self.track_shutdown();
        }
        result
    }

    /// Records that up to `units` will be neither billed nor returned.
    fn forfeit(&self, units: Amount, cause: impl Display) {
        if units > Amount::ZERO {
            self.0.purse.lock().add_forfeited(units);
            tracing::error!(account = &*self.0.account, %units, %cause, "a holder forfeited units");
            metrics::counter!("fencepost_quota_forfeited_total").increment(units.get());
        }
    }

    fn report(&self, incident: Incident, detail: impl Display) {
        self.0.monitor.report(incident, format_args!("account {:?}: {detail}", self.0.account));
    }

    fn settings(&self) -> Holding {
        self.0.purse.lock().settings
    }

    fn client(&self) -> &Client {
        &self.0.quota.client
    }
}

/// Units taken for one request. Dropping it refunds them.
#[derive(Debug)]
#[must_use = "a debit is refunded unless it is spent"]
pub struct Debit {
    holder: Holder,
    taken: Option<Taken>,
    credential: Option<Id>,
    revision: Option<[u8; 32]>,
}

impl Debit {
    /// Names the credential that the request presented, and the revision that priced it.
    pub fn attribute(mut self, credential: Option<Id>, revision: [u8; 32]) -> Self {
        (self.credential, self.revision) = (credential, Some(revision));
        self
    }

    /// Spends the units for good: call it when the work starts. It gives the event, with a new id,
    /// that the holder will report.
    pub fn spend(self) -> Usage {
        let id = self.holder.client().fresh_id();
        self.spend_as(id)
    }

    /// A [`spend`](Self::spend) under the caller's own id, which no other event may have.
    pub fn spend_as(mut self, id: impl Into<Id>) -> Usage {
        let taken = self.taken.take().expect("a debit ends once");
        let (credential, revision) = (self.credential, self.revision);
        let usage = Usage::new(id, self.holder.0.account.clone(), taken.source, taken.units);
        self.holder.with_purse(|purse, now| {
            let usage = Usage { occurred_at: purse.time(now), credential, revision, ..usage };
            purse.spend(taken, usage.clone());
            usage
        })
    }
}

impl Drop for Debit {
    fn drop(&mut self) {
        if let Some(taken) = self.taken.take()
            && !self.holder.with_purse(|purse, _| purse.refund(taken))
        {
            self.holder.forfeit(taken.units, "a debit was dropped after its lease was released");
        }
    }
}
