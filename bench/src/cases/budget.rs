//! Reserving an estimate and settling the cost: an item is one such pair of calls.

use std::sync::Arc;

use anyhow::{Result, ensure};
use fencepost_pg::Amount;
use fencepost_sim::server::connect;
use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio_postgres::{Client, Statement};

use crate::case::Case;
use crate::database::{CONNECTIONS, Database};
use crate::load::{Load, Measurement};
use crate::payload::chunks;

const CAP: i64 = 1 << 50;
const ESTIMATE: i64 = 10;
const COST: i64 = 7;

pub fn cases() -> Vec<Case> {
    let beside_sql = [
        ("budget-1", 1, 1, 2.0),
        ("budget-hot-64", 64, 1, 10.0),
        ("budget-spread-64", 64, 1_000, 4.0),
    ];
    let beside_sql = beside_sql.map(|(name, callers, keys, goal)| {
        Case::throughput(name, move |database| reserve_and_settle(database, callers, keys, 0))
            .goal(goal)
            .peer("textbook SQL", move |database| textbook(database, callers, keys))
    });
    let beside_itself =
        Case::throughput("budget-holds", |database| reserve_and_settle(database, 1, 1, 100_000))
            .goal(0.7)
            .peer("itself with 10 holds", |database| reserve_and_settle(database, 1, 1, 10));
    beside_sql.into_iter().chain([beside_itself]).collect()
}

/// Works beside so many live `holds`.
async fn reserve_and_settle(
    database: Database,
    callers: u64,
    keys: u64,
    holds: u64,
) -> Result<Measurement> {
    let amount = |number: i64| Amount::try_from(number.unsigned_abs());
    let budget = database.fencepost(CONNECTIONS).await?.budget("bench");
    budget.set_default_cap(amount(CAP)?).await?;
    for numbers in chunks(holds) {
        drop(try_join_all(numbers.map(|_| budget.reserve("0", Amount::from(1)))).await?);
    }
    let measurement = Load::callers(callers)
        .run(&budget, move |budget, call| async move {
            let reservation =
                budget.reserve(&call.key(keys).to_string(), amount(ESTIMATE)?).await?;
            reservation.settle(amount(COST)?).await?;
            Ok(1)
        })
        .await?;
    let spent = "SELECT sum(spent)::bigint FROM fencepost.budget_subjects";
    database.expect(spent, measurement.total * COST as u64).await?;
    database.expect("SELECT count(due_at) FROM fencepost.budget_reservations", holds).await?;
    Ok(measurement)
}

async fn textbook(database: Database, callers: u64, keys: u64) -> Result<Measurement> {
    let schema = format!(
        "CREATE TABLE budgets (key bigint PRIMARY KEY, cap bigint NOT NULL, spent bigint NOT NULL);
         CREATE TABLE holds (id bigint PRIMARY KEY, key bigint NOT NULL, amount bigint NOT NULL,
                             expires timestamptz NOT NULL);
         CREATE INDEX ON holds (key);
         INSERT INTO budgets SELECT key, {CAP}, 0 FROM generate_series(0, {keys} - 1) key"
    );
    database.execute(&schema).await?;
    let connections = (0..CONNECTIONS).map(|_| Textbook::connect(&database));
    let pool: Arc<[_]> = try_join_all(connections).await?.into_iter().map(Mutex::new).collect();
    let measurement = Load::callers(callers)
        .run(&pool, move |pool, call| async move {
            let (id, key) = (call.number.try_into()?, call.key(keys).try_into()?);
            let connection = &pool[call.caller as usize % pool.len()];
            connection.lock().await.reserve(id, key).await?;
            connection.lock().await.settle(id, key).await?;
            Ok(1)
        })
        .await?;
    let spent = "SELECT sum(spent)::bigint FROM budgets";
    database.expect(spent, measurement.total * COST as u64).await?;
    database.expect("SELECT count(*) FROM holds", 0).await?;
    Ok(measurement)
}

/// What a careful engineer would write: one locking transaction a call, with prepared statements.
struct Textbook {
    client: Client,
    lock: Statement,
    held: Statement,
    hold: Statement,
    free: Statement,
    charge: Statement,
}

impl Textbook {
    async fn connect(database: &Database) -> Result<Self> {
        let client = connect(database.url()).await?;
        let (lock, held, hold, free, charge) = tokio::try_join!(
            client.prepare("SELECT cap - spent FROM budgets WHERE key = $1 FOR NO KEY UPDATE"),
            client.prepare(
                "SELECT coalesce(sum(amount), 0)::bigint FROM holds WHERE key = $1 AND expires > now()"
            ),
            client.prepare("INSERT INTO holds VALUES ($1, $2, $3, now() + interval '300 seconds')"),
            client.prepare("DELETE FROM holds WHERE id = $1"),
            client.prepare("UPDATE budgets SET spent = spent + $2 WHERE key = $1"),
        )?;
        Ok(Self { client, lock, held, hold, free, charge })
    }

    async fn reserve(&mut self, id: i64, key: i64) -> Result<()> {
        let transaction = self.client.transaction().await?;
        let unspent: i64 = transaction.query_one(&self.lock, &[&key]).await?.get(0);
        let held: i64 = transaction.query_one(&self.held, &[&key]).await?.get(0);
        ensure!(held + ESTIMATE <= unspent, "a reservation was denied");
        transaction.execute(&self.hold, &[&id, &key, &ESTIMATE]).await?;
        Ok(transaction.commit().await?)
    }

    async fn settle(&mut self, id: i64, key: i64) -> Result<()> {
        let transaction = self.client.transaction().await?;
        ensure!(transaction.execute(&self.free, &[&id]).await? == 1, "a hold had gone");
        transaction.execute(&self.charge, &[&key, &COST]).await?;
        Ok(transaction.commit().await?)
    }
}
