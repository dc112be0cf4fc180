//! Changing accounts.

use fencepost_core::quota::Administer;

use super::{Actor, Change, Changed, Class, Opening, Policy, Quota, Refusal, Status};
use crate::client::resend::ResendGuard;
use crate::{Amount, Client, Done, Error, Id};

/// The account before and after a change, or why it was not made.
pub type Administered = Result<Done<Changed>, Error<Refusal>>;

/// The ledger in the hands of one administrator. Each change leaves an audit record.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
    by: Actor,
}

impl Quota {
    /// The calls that `by` makes.
    pub fn admin(&self, by: Actor) -> Admin {
        Admin { client: self.client.clone(), by }
    }
}

impl Admin {
    /// Creates an account, unless it exists.
    pub async fn create(&self, account: &str, opening: Opening) -> Administered {
        self.change(account, Change::Create(opening)).await
    }

    /// Adds a top-up, once for each `id`, such as that of the payment.
    pub async fn deposit(&self, id: impl Into<Id>, account: &str, amount: Amount) -> Administered {
        self.change_once(id, account, Change::Deposit { amount }).await
    }

    /// Sets the status, and republishes the account's snapshots in the same commit.
    pub async fn set_status(&self, account: &str, status: Status) -> Administered {
        self.change(account, Change::SetStatus { status }).await
    }

    /// Sets the class, and republishes the account's snapshots in the same commit.
    pub async fn set_class(&self, account: &str, class: Class) -> Administered {
        self.change(account, Change::SetClass { class }).await
    }

    /// Sets or clears the monthly allowance. The next roll deposits it in full.
    pub async fn set_schedule(&self, account: &str, allowance: Option<Amount>) -> Administered {
        self.change(account, Change::SetSchedule { allowance }).await
    }

    /// Sets the account's rules, for every replica.
    pub async fn set_policy(&self, account: &str, policy: Policy) -> Administered {
        self.change(account, Change::SetPolicy(policy)).await
    }

    /// Makes any change under the caller's own identity, so that it is safe to repeat.
    pub async fn change_once(
        &self,
        id: impl Into<Id>,
        account: &str,
        change: Change,
    ) -> Administered {
        let by = self.by.clone();
        let command = Administer { account: account.into(), id: id.into(), by, change };
        let quota = self.client.quota();
        let read_retention = || quota.read_retention(account);
        Error::flatten(ResendGuard::default().send(&self.client, &command, read_retention).await)
    }

    async fn change(&self, account: &str, change: Change) -> Administered {
        self.change_once(self.client.fresh_id(), account, change).await
    }
}
