//! Leasing quota, where an item is an acquire and its release; and ingesting usage, where an item
//! is one event.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use fencepost_pg::quota::{Actor, Fate, Grant, Opening, Quota, Usage};
use fencepost_pg::{Amount, Text};
use futures_util::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use tollgate_core::{
    AccountId, AccountStatus, CapacityClass, CostUnits, LeaseGrant, PolicyRevision, RequestId,
    UsageEvent, UsageSource,
};
use tollgate_store::{AccountConfig, AdminStore, GrantPolicy, LeaseAllocator, UsageSink};
use tollgate_store_postgres::{PoolConfig, PostgresStore};

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Call, Load, Measurement};

const TOLLGATE: &str = "tollgate-store-postgres";
const BALANCE: u64 = 1 << 50;
/// Enough to cover all the usage of a measurement, at one unit an event.
const GRANT: u64 = 1 << 30;
const INGEST_CALLERS: u64 = 8;
const INGEST_BATCH: u64 = 256;

pub fn cases() -> Vec<Case> {
    let leasing = [
        ("quota-1", 1, 1, 1.5),
        ("quota-hot-64", 64, 1, 10.0),
        ("quota-spread-64", 64, 1_000, 4.0),
    ]
    .map(|(name, callers, accounts, goal)| {
        Case::throughput(name, move |database| lease(database, callers, accounts))
            .goal(goal)
            .peer(TOLLGATE, move |database| tollgate_lease(database, callers, accounts))
    });
    let ingesting = [("ingest-mixed-8", Batch::Mixed, 2.0), ("ingest-own-8", Batch::Own, 1.0)].map(
        |(name, batch, goal)| {
            Case::throughput(name, move |database| ingest(database, batch))
                .goal(goal)
                .peer(TOLLGATE, move |database| tollgate_ingest(database, batch))
        },
    );
    leasing.into_iter().chain(ingesting).collect()
}

/// Whose usage a batch holds.
#[derive(Clone, Copy)]
enum Batch {
    /// One event for each of the accounts, which all callers share.
    Mixed,
    /// Only events of the caller's own account.
    Own,
}

impl Batch {
    fn accounts(self) -> u64 {
        match self {
            Self::Mixed => INGEST_BATCH,
            Self::Own => INGEST_CALLERS,
        }
    }

    /// The unique number and the account of each event in a call.
    fn events(self, call: Call) -> impl Iterator<Item = (u64, u64)> {
        (0..INGEST_BATCH).map(move |index| {
            let account = match self {
                Self::Mixed => index,
                Self::Own => call.caller,
            };
            (call.number * INGEST_BATCH + index, account)
        })
    }
}

async fn lease(database: Database, callers: u64, accounts: u64) -> Result<Measurement> {
    let measurement = Load::callers(callers)
        .run(&ledger(&database, accounts).await?, move |quota, call| async move {
            let account = call.key(accounts).to_string();
            let grant = acquire(&quota, &account).await?;
            quota.release(&account, &grant, grant.units).await?;
            Ok(1)
        })
        .await?;
    database.expect("SELECT count(*) FROM fencepost.quota_leases", measurement.total).await?;
    let balances = "SELECT sum(top_ups)::bigint FROM fencepost.quota_accounts";
    database.expect(balances, accounts * BALANCE).await?;
    Ok(measurement)
}

async fn ingest(database: Database, batch: Batch) -> Result<Measurement> {
    let quota = ledger(&database, batch.accounts()).await?;
    let mut grants = Vec::new();
    for account in (0..batch.accounts()).map(|account| Text::from(account.to_string())) {
        grants.push((acquire(&quota, &account).await?, account));
    }
    let measurement = Load::callers(INGEST_CALLERS)
        .run(&(quota, Arc::new(grants)), move |(quota, grants), call| async move {
            let event = |(number, account): (u64, u64)| {
                let (grant, account) = &grants[account as usize];
                Usage::new(u128::from(number), account.clone(), grant.into(), Amount::from(1))
            };
            let told = quota.ingest(batch.events(call).map(event).collect::<Vec<_>>()).await?;
            ensure!(told.fates.iter().all(|fate| *fate == Fate::Accepted), "events were refused");
            Ok(INGEST_BATCH)
        })
        .await?;
    let usage = "SELECT sum(used)::bigint FROM fencepost.quota_accounts";
    database.expect(usage, measurement.total).await?;
    Ok(measurement)
}

async fn ledger(database: &Database, accounts: u64) -> Result<Quota> {
    let quota = database.fencepost(CONNECTIONS).await?.quota();
    let (admin, opening) =
        (quota.admin(Actor::operator("bench")), Opening::active(BALANCE.try_into()?));
    let names: Vec<_> = (0..accounts).map(|account| account.to_string()).collect();
    try_join_all(names.iter().map(|name| admin.create(name, opening))).await?;
    Ok(quota)
}

async fn acquire(quota: &Quota, account: &str) -> Result<Grant> {
    Ok(quota.acquire(account, GRANT.try_into()?, Duration::from_secs(300)).await?.value)
}

async fn tollgate_lease(database: Database, callers: u64, accounts: u64) -> Result<Measurement> {
    let store = tollgate(&database, accounts).await?;
    let measurement = Load::callers(callers)
        .run(&store, move |store, call| async move {
            let grant = tollgate_acquire(&store, call.key(accounts)).await?;
            store
                .release(grant.lease_id, grant.fencing_token, grant.units, Timestamp::now())
                .await?;
            Ok(1)
        })
        .await?;
    database.expect("SELECT count(*) FROM tollgate_leases", measurement.total).await?;
    let balances = "SELECT sum(balance)::bigint FROM tollgate_accounts";
    database.expect(balances, accounts * BALANCE).await?;
    Ok(measurement)
}

async fn tollgate_ingest(database: Database, batch: Batch) -> Result<Measurement> {
    let store = tollgate(&database, batch.accounts()).await?;
    let mut grants = Vec::new();
    for account in 0..batch.accounts() {
        grants.push(tollgate_acquire(&store, account).await?);
    }
    let measurement = Load::callers(INGEST_CALLERS)
        .run(&(store, Arc::new(grants)), move |(store, grants), call| async move {
            let now = Timestamp::now();
            let event = |(number, account)| tollgate_event(number, &grants[account as usize], now);
            let events: Vec<_> = batch.events(call).map(event).collect();
            let report = store.ingest(&events, now).await?;
            ensure!(report.accepted == INGEST_BATCH, "events were refused: {report:?}");
            Ok(INGEST_BATCH)
        })
        .await?;
    let usage = "SELECT sum(usage_recorded)::bigint FROM tollgate_accounts";
    database.expect(usage, measurement.total).await?;
    Ok(measurement)
}

/// It builds its own pool, so sqlx's ping on checkout cannot be turned off.
async fn tollgate(database: &Database, accounts: u64) -> Result<Arc<PostgresStore>> {
    let pool = PoolConfig { max_connections: CONNECTIONS, ..PoolConfig::default() };
    let store = PostgresStore::connect_with(database.url(), GrantPolicy::default(), pool).await?;
    for account in 0..accounts {
        let config = AccountConfig {
            account_id: AccountId(account.into()),
            initial_balance: CostUnits(BALANCE),
            status: AccountStatus::Active,
            capacity_class: CapacityClass::default(),
        };
        store.create_account(config).await.context("could not create an account")?;
    }
    Ok(store)
}

async fn tollgate_acquire(store: &PostgresStore, account: u64) -> Result<LeaseGrant> {
    let (account, lease) = (AccountId(account.into()), SignedDuration::from_secs(300));
    Ok(store.acquire(account, CostUnits(GRANT), lease, Timestamp::now()).await?.grant)
}

fn tollgate_event(number: u64, grant: &LeaseGrant, now: Timestamp) -> UsageEvent {
    let source =
        UsageSource::Leased { lease_id: grant.lease_id, fencing_token: grant.fencing_token };
    let (request, revision) = (RequestId(number.into()), PolicyRevision::UNSTATED);
    UsageEvent::new(request, grant.account_id, source, CostUnits(1), now, revision, None)
}
