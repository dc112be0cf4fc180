//! Ledger rows that were edited by hand into values which can be read, but cannot be true.

use fencepost_pg::Error;
use fencepost_pg::quota::{Actor, Opening};

use super::*;

#[tokio::test]
async fn a_row_that_does_not_add_up_is_reported_and_never_traded_on() {
    let database = Database::new().await;
    let quota = database.client().await.quota();
    let edits = [
        "accounts SET top_ups = 1000",
        "accounts SET divisor = 0",
        "leases SET credited = 11",
        "leases SET units = 11",
        "leases SET from_allowance = 11",
        "leases SET reclaim_at = NULL",
    ];
    for (account, edit) in edits.into_iter().enumerate().map(|(n, edit)| (n.to_string(), edit)) {
        let admin = quota.admin(Actor::operator("ops"));
        admin.create(&account, Opening::active(100.into())).await.unwrap();
        let grant = quota.acquire(&account, 10.into(), LEASE).await.unwrap().value;
        database.execute(&format!("UPDATE $schema.quota_{edit} WHERE account = '{account}'")).await;
        let released = quota.release(&account, &grant, 0.into()).await;
        assert!(matches!(released, Err(Error::Corrupt(_))), "{edit}: {released:?}");
    }
}
