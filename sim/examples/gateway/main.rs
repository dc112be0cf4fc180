//! Two replicas of a metered API on real Postgres: `cargo run --example gateway [URL]`.
//!
//! It works in a scratch schema, on a throwaway server unless it is given one. Two customers ask for
//! more than they can pay, and then the ledgers are compared with billing.

mod accounts;
mod service;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use accounts::{Failure, Plan};
use fencepost_pg::journal::{Delivery, SinkError};
use fencepost_pg::postgres::{Schema, connect};
use fencepost_pg::quota::Holding;
use fencepost_pg::{Client, Id, Options, Timestamp};
use fencepost_sim::server::{Scratch, Server};
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use service::{BILLING, BUDGETS, Gateway, JOURNAL, Line, Request};

const ACCOUNTS: [&str; 2] = ["prepaid", "capped"];

/// Stands for a billing system that takes each request's id as an idempotency key.
#[derive(Default)]
struct Billing(Mutex<BTreeMap<Id, Line>>);

impl Billing {
    async fn take(&self, lines: Vec<(Delivery, Line)>) -> Result<(), SinkError> {
        self.0.lock().extend(lines.into_iter().map(|(_, line)| (line.id, line)));
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let (url, _server) = match std::env::args().nth(1) {
        Some(url) => (url, None),
        None => Server::start().await.map(|server| (server.url().to_owned(), Some(server)))?,
    };
    let scratch = Scratch::create(&url).await?;
    let schema = Schema::new(scratch.schema())?;
    schema.migrate(&mut connect(&url).await?).await?;
    let new_client = || Client::connect_with(&url, schema.clone(), Options::default());

    let operator = new_client().await?;
    operator.journal(JOURNAL).register(BILLING).await?;
    accounts::open(&operator, "prepaid", Plan::Prepaid(1_000.into()), "prepaid's secret").await?;
    accounts::open(&operator, "capped", Plan::Capped(1_000.into()), "capped's secret").await?;

    let billing = Billing::default();
    let replicas =
        [new_client().await?, new_client().await?].map(|client| replica(client, &billing));
    let answered = try_join_all(replicas).await?.concat();
    service::deliver(&operator, |lines| billing.take(lines), delivered(&operator)).await?;

    let used = operator.quota().view("prepaid").await?.account.used;
    let spent = operator.budget(BUDGETS).balance("capped").await?.spent;
    let billed: Vec<Line> = billing.0.into_inner().into_values().collect();
    println!("account  answered  owed  billed  ledger");
    for (account, ledger) in ACCOUNTS.into_iter().zip([used.get(), spent.get()]) {
        let ((count, owed), (_, billed)) = (total(&answered, account), total(&billed, account));
        println!("{account:<7}  {count:>8}  {owed:>4}  {billed:>6}  {ledger:>6}");
        if count == 0 || owed != billed || billed != ledger {
            return Err(format!("the books of {account} do not agree").into());
        }
    }
    Ok(())
}

/// Runs one replica for as long as its customers keep asking, and gives what it answered.
async fn replica(client: Client, billing: &Billing) -> Result<Vec<Line>, Failure> {
    let holding = Holding { block: 100.into(), low_water: 25.into(), ..Holding::default() };
    let (gateway, mut answered) = (Gateway::new(client, holding), Vec::new());
    let customers = async {
        while !gateway.is_ready() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        for _ in 0..15 {
            let requests = ACCOUNTS.repeat(10).into_iter().map(|account| {
                let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                let (secret, at) =
                    (format!("{account}'s secret"), Timestamp::EPOCH + since_epoch.into());
                // Five items are asked for, and three are found.
                gateway.handle(Request { secret, items: 5, at }, async |_| 3)
            });
            answered.extend(join_all(requests).await.into_iter().flatten());
        }
    };
    gateway.run(|lines| billing.take(lines), customers).await?;
    Ok(answered)
}

/// Waits until billing has acknowledged the whole journal.
async fn delivered(client: &Client) {
    let journal = client.journal(JOURNAL);
    while !journal.stats().await.is_ok_and(|figures| {
        figures.consumers.iter().all(|left| left.pending + left.in_flight == 0)
    }) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// How many of the lines are an account's, and what they cost.
fn total(lines: &[Line], account: &str) -> (usize, u64) {
    let own = lines.iter().filter(|line| &*line.account == account);
    (own.clone().count(), own.map(|line| line.cost.get()).sum())
}
