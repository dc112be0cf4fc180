//! What an operator does before the gateway has customers.

use fencepost_pg::access::{Cost, Credential, Terms};
use fencepost_pg::audit::Fingerprint;
use fencepost_pg::quota::{Actor, Opening};
use fencepost_pg::{Amount, Client, Id, Timestamp};

use super::service::{BUDGETS, OPERATION, PREPAID, principal};

/// Whatever stops an operator.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// How an account pays.
#[derive(Clone, Copy)]
pub enum Plan {
    /// Ahead, from this balance.
    Prepaid(Amount),
    /// Afterwards, up to this cap.
    Capped(Amount),
}

/// Opens an account with one credential. A request costs 1, and 2 for each of up to 10 items.
pub async fn open(client: &Client, account: &str, plan: Plan, secret: &str) -> Result<(), Failure> {
    let mut terms = Terms::new(account, Timestamp::MAX);
    terms.credential = Some(Id::from(account));
    terms.limits.items = 10;
    terms
        .costs
        .insert(OPERATION.into(), Cost { fixed: 1.into(), weight: 2.into(), ..Cost::default() });
    let balance = match plan {
        Plan::Prepaid(balance) => {
            terms.permissions = PREPAID;
            balance
        }
        Plan::Capped(cap) => {
            client.budget(BUDGETS).set_subject_cap(account, cap).await?;
            Amount::ZERO
        }
    };
    client
        .quota()
        .admin(Actor::operator("operator"))
        .create(account, Opening::active(balance))
        .await?;

    let (admin, principal) = (client.access().admin("operator"), principal(secret));
    let credential = Credential {
        id: Id::from(account),
        account: account.into(),
        principal: principal.as_str().into(),
        digest: Fingerprint::of(secret).0,
        expires_at: None,
    };
    admin.issue(credential, None).await?;
    admin.publish(&principal, 0, terms).await?;
    Ok(())
}
