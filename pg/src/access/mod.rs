//! Access: credentials, and the policy snapshots that replicas cache.

mod subscriber;

use std::sync::Arc;

pub use fencepost_core::access::{
    Activity, Cost, Credential, CredentialPage, Limits, Listed, Mode, Refusal, Snapshot, Standing,
    Terms,
};
use fencepost_core::access::{
    Credentials, Issue, LastUse, Principals, Publish, Remove, Resolve, Revoke,
};
pub use subscriber::{Cache, Subscription, Update};

use crate::{Client, Conflict, Done, Error, Id, Text, Timestamp};

/// The snapshot as it was stored, or why it was not.
pub type Published = Result<Arc<Snapshot>, Error<Refusal>>;

/// The credentials and snapshots of all accounts.
#[derive(Clone, Debug)]
pub struct Access {
    client: Client,
}

/// Credentials and snapshots in the hands of one administrator. Each change leaves an audit record.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
    by: Text,
}

impl Client {
    /// The credentials and snapshots.
    pub fn access(&self) -> Access {
        Access { client: self.clone() }
    }
}

impl Access {
    /// The calls that the administrator named `by` makes.
    pub fn admin(&self, by: impl Into<Text>) -> Admin {
        Admin { client: self.client.clone(), by: by.into() }
    }

    /// A principal's snapshot or tombstone, from the database. A [`Cache`] answers with no I/O.
    pub async fn resolve(&self, principal: &str) -> Result<Standing, Error> {
        self.client.call(Resolve { principal: principal.into() }).await
    }

    /// Up to `limit` principals after the one named, those with a tombstone too. A page with over
    /// 4 MiB of snapshots takes several reads, each with its own deadline.
    pub async fn principals(
        &self,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<(Text, Standing)>, Error> {
        let mut call = Principals { after: after.map(Text::from), limit, max_bytes: None };
        let mut principals = Vec::new();
        loop {
            let chunk = self.client.call(call.clone()).await?;
            call.after = chunk.last().map(|(principal, _)| principal.clone());
            call.limit = call.limit.saturating_sub(chunk.len() as u32);
            principals.extend(chunk);
            if call.after.is_none() || call.limit == 0 {
                return Ok(principals);
            }
        }
    }

    /// A page of an account's credentials, the dead ones too.
    pub async fn credentials(
        &self,
        account: &str,
        after: Option<Id>,
        limit: u32,
    ) -> Result<CredentialPage, Error> {
        self.client.call(Credentials { account: Some(account.into()), after, limit }).await
    }

    /// A page of the live credentials of all accounts. Go on while it has a `next`.
    pub async fn live_credentials(
        &self,
        after: Option<Id>,
        limit: u32,
    ) -> Result<CredentialPage, Error> {
        self.client.call(Credentials { account: None, after, limit }).await
    }

    /// When a credential was last used.
    pub async fn activity(&self, credential: Id) -> Result<Activity, Error> {
        self.client.call(LastUse { credential }).await
    }
}

impl Admin {
    /// Adds a credential, unless its account would then have more than `bound` live ones.
    pub async fn issue(
        &self,
        credential: Credential,
        bound: Option<u32>,
    ) -> Result<Done<Timestamp>, Error<Refusal>> {
        self.client.ask(Issue { by: self.by.clone(), credential, bound }).await
    }

    /// Ends a credential and tombstones its principal. If it was already revoked, this is a repeat.
    pub async fn revoke(&self, credential: Id) -> Result<Done<Timestamp>, Error<Refusal>> {
        self.client.ask(Revoke { by: self.by.clone(), credential }).await
    }

    /// Stores a snapshot at the next generation. `seen` is the generation that the caller last saw
    /// of this principal, or 0: if it was removed since, the publish is refused.
    pub async fn publish(&self, principal: &str, seen: u64, terms: Terms) -> Published {
        self.store(principal, None, seen, terms).await
    }

    /// A [`publish`](Self::publish) at a stated generation, which must be higher than the present one.
    pub async fn publish_at(
        &self,
        principal: &str,
        generation: u64,
        seen: u64,
        terms: Terms,
    ) -> Published {
        self.store(principal, Some(generation), seen, terms).await
    }

    /// Leaves a tombstone, even for an unknown principal, and gives its generation.
    pub async fn remove(&self, principal: &str) -> Result<u64, Error<Conflict>> {
        let (by, id, principal) = (self.by.clone(), self.client.fresh_id(), principal.into());
        Ok(self.client.ask(Remove { by, id, principal }).await?.value)
    }

    async fn store(
        &self,
        principal: &str,
        generation: Option<u64>,
        seen: u64,
        terms: Terms,
    ) -> Published {
        let (by, id, principal) = (self.by.clone(), self.client.fresh_id(), principal.into());
        Ok(self.client.ask(Publish { by, id, principal, generation, seen, terms }).await?.value)
    }
}
