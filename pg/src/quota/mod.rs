//! The quota ledger: lease units from an account, spend them locally, and report usage in batches.

mod admin;
mod holder;
mod purse;
mod sweeper;
mod undo;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use admin::{Admin, Administered};
pub use fencepost_core::quota::{
    Account, Actor, Budget, Change, Changed, Class, Fate, Grant, Ingested, Ledger, MAX_EVENTS,
    Opening, Policy, Pruned, Reason, Reclaimed, Refusal, Rejection, Released, Role, Rolled, Source,
    Status, Usage,
};
use fencepost_core::quota::{
    Ask, Deal, Ingest, Lookup, Prune, Reclaim, Rejections, Roll, Trade, Traded, View,
};
use futures_util::future::try_join_all;
pub use holder::{Debit, Holder, Holding, Unfinished};
pub use purse::Denied;
pub use sweeper::Sweeper;

use crate::client::resend::ResendGuard;
use crate::{Amount, Client, Done, Error, Id, IdCandidates, Span};

/// A lease, or why there is none.
pub type Granted = Result<Done<Grant>, Error<Refusal>>;

/// The ledger of all accounts.
#[derive(Clone, Debug)]
pub struct Quota {
    client: Client,
}

impl Client {
    /// The quota ledger.
    pub fn quota(&self) -> Quota {
        Quota { client: self.clone() }
    }
}

impl Quota {
    /// Leases up to `units` from an active account. If this future fails or is dropped, what it
    /// took is released. Most services leave leasing to a [`Holder`].
    pub async fn acquire(&self, account: &str, units: Amount, length: Duration) -> Granted {
        let ask = Ask { id: self.client.fresh_id(), units, length: length.into() };
        self.take_or_undo(account, Deal::Acquire(ask)).await
    }

    /// An [`acquire`](Self::acquire) under the caller's own identity, which becomes the lease's id.
    /// Repeating it gives the same grant while the lease is live, and [`Refusal::Ended`] after
    /// that. So nothing is released if this future is dropped.
    pub async fn acquire_once(
        &self,
        id: impl Into<Id>,
        account: &str,
        units: Amount,
        length: Duration,
    ) -> Granted {
        let deal = Deal::Acquire(Ask { id: id.into(), units, length: length.into() });
        self.client.ask(Trade { account: account.into(), deal }).await.map(granted)
    }

    /// Settles a lease. What is neither `unspent` nor reported as used becomes loss. If a sweep has
    /// reclaimed the lease, `unspent` comes out of its loss, until the retention ends.
    pub async fn release(
        &self,
        account: &str,
        grant: &Grant,
        unspent: Amount,
    ) -> Result<Done<Released>, Error<Refusal>> {
        let deal = Deal::Release(grant.with_unspent(unspent));
        match self.client.ask(Trade { account: account.into(), deal }).await? {
            Done { value: Traded::Released(value) | Traded::Recovered(value), repeat } => {
                Ok(Done { value, repeat })
            }
            Done { value: Traded::Granted(_), .. } => unreachable!("a release grants nothing"),
        }
    }

    /// Releases `grant` and acquires up to `units` for as long again, all or nothing. The new grant
    /// is at least what the release credited, and rises to `needed` if the balance covers that.
    /// Unless this is refused for a reason other than [`Refusal::Ended`], the old lease may be
    /// gone: do not spend it.
    pub async fn consolidate(
        &self,
        account: &str,
        grant: &Grant,
        unspent: Amount,
        units: Amount,
        needed: Amount,
    ) -> Granted {
        let (give, length) =
            (grant.with_unspent(unspent), grant.lease.expires_at.since(grant.granted_at));
        let ask = Ask { id: self.client.fresh_id(), units, length };
        self.take_or_undo(account, Deal::Consolidate { give, ask, needed }).await
    }

    /// Records up to 4,096 usage events, with an answer for each. It is safe to repeat.
    pub async fn ingest(&self, events: impl Into<Arc<[Usage]>>) -> Result<Ingested, Error> {
        let ingest = Ingest { events: events.into() };
        let read_retention = || async {
            let accounts: BTreeSet<_> = ingest.events.iter().map(|event| &*event.account).collect();
            let reads: Vec<_> =
                accounts.into_iter().map(|name| self.read_retention(name)).collect();
            Ok(try_join_all(reads).await?.into_iter().fold(Span::MAX, Span::min))
        };
        ResendGuard::default().send(&self.client, &ingest, read_retention).await
    }

    /// Every term of an account's equation, from one snapshot.
    pub async fn view(&self, account: &str) -> Result<Ledger, Error<Refusal>> {
        self.client.ask(View { account: account.into() }).await
    }

    /// The event that was billed under `id`, until its retention passes.
    pub async fn lookup(&self, id: impl Into<IdCandidates>) -> Result<Option<Usage>, Error> {
        let IdCandidates { id, alias } = id.into();
        match (self.client.call(Lookup { id }).await?, alias) {
            (None, Some(id)) => self.client.call(Lookup { id }).await,
            (usage, _) => Ok(usage),
        }
    }

    /// Up to `limit` rejected events, earliest first, following the rejection `after`.
    pub async fn rejections(
        &self,
        after: Option<&Rejection>,
        limit: u32,
    ) -> Result<Vec<Rejection>, Error> {
        let after = after.map(|last| (last.rejected_at, last.id));
        self.client.call(Rejections { after, limit }).await
    }

    /// Settles up to `limit` leases whose grace has ended. A [`Sweeper`] does this by itself.
    pub async fn reclaim(&self, limit: u32) -> Result<Vec<Reclaimed>, Error> {
        self.client.call(Reclaim { limit }).await
    }

    /// Starts a new period for up to `limit` accounts. A [`Sweeper`] does this by itself.
    pub async fn roll(&self, limit: u32) -> Result<Vec<Rolled>, Error> {
        self.client.call(Roll { limit }).await
    }

    /// Removes history whose retention has passed. A [`Sweeper`] does this by itself.
    pub async fn prune(&self, limit: u32) -> Result<Pruned, Error> {
        self.client.call(Prune { limit }).await
    }

    async fn take_or_undo(&self, account: &str, deal: Deal) -> Granted {
        let trade = Trade { account: account.into(), deal };
        let undo = || self.undo_trade(trade.clone());
        let deadline = self.client.elapsed() + self.client.options().deadline;
        let result = Error::flatten(self.client.call_until(deadline, trade.clone(), undo).await);
        if let Err(Error::Unknown(_) | Error::Refused(Refusal::Ended(_))) = result {
            undo();
        }
        result.map(granted)
    }

    /// How long `account` remembers the id of a call.
    async fn read_retention(&self, account: &str) -> Result<Span, Error> {
        match self.client.call(View { account: account.into() }).await {
            Ok(Ok(ledger)) => Ok(ledger.account.policy.retention),
            Ok(Err(_)) | Err(Error::Invalid(_)) => Ok(Policy::default().retention),
            Err(error) => Err(error),
        }
    }
}

fn granted(traded: Done<Traded>) -> Done<Grant> {
    match traded {
        Done { value: Traded::Granted(value), repeat } => Done { value, repeat },
        _ => unreachable!("an ask is granted or refused"),
    }
}
