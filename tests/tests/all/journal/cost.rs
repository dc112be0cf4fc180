//! On real Postgres a claim costs its batch, in pages read, whatever else is stored (ALL-7).

use std::sync::Arc;

use fencepost_core::journal::{Claim, Claimed};
use fencepost_core::storage::{Action, Patience};
use fencepost_core::transaction::Scope;
use fencepost_core::{AnyCommand, Id, Transaction};
use fencepost_pg::platform::Connection;
use fencepost_pg::postgres::{Postgres, Schema, Session};
use fencepost_pg::{Client, Options};
use fencepost_sim::server::connect;

use super::*;

const KEYS: u32 = 30;

/// Runs a claim of 20 and rolls it back. Gives the pages that it read, of tables and indexes.
async fn pages_of_a_claim(session: &mut Session, schema: &Schema) -> i64 {
    let sql = "SELECT sum(pg_stat_get_xact_blocks_fetched(class.oid))::bigint \
               FROM pg_class class JOIN pg_namespace space ON space.oid = relnamespace \
               WHERE nspname = $1";
    let (journal, consumer, lease) = ("usage".into(), "billing".into(), MINUTE.into());
    let (id, limit, newest_version, chosen) = (Id::default(), 20, 1, Vec::new());
    let claim: Arc<dyn AnyCommand> = Arc::new(Claim {
        journal,
        consumer,
        id,
        limit,
        lease,
        newest_version,
        chosen,
        stop_at_suspect: false,
        max_bytes: None,
    });
    let patience = Patience { lock: Span::seconds(10), idle: Span::seconds(60) };
    let mut machine = claim.machine(vec![claim.clone()], Scope::Own { patience, first_try: true });

    let (mut answers, mut readings) = (Vec::new(), Vec::<i64>::new());
    loop {
        let (flight, result) = machine.resume(std::mem::take(&mut answers)).split();
        for mut statement in flight {
            if statement.action == Action::Commit {
                statement.action = Action::Rollback;
            } else if !matches!(statement.action, Action::Begin(_)) {
                let read = async |session: &Session| {
                    session.client().query_one_scalar(sql, &[&schema.name()]).await.unwrap()
                };
                readings.push(read(session).await);
                answers.extend(session.send(vec![statement]).await.unwrap());
                readings.push(read(session).await);
                continue;
            }
            answers.extend(session.send(vec![statement]).await.unwrap());
        }
        if let Some(decision) = result.transpose().unwrap() {
            let claimed = decision.outcomes[0].as_ref().unwrap().get::<Result<Claimed, Refusal>>();
            assert_eq!(claimed.unwrap().as_ref().unwrap().deliveries.len(), 20);
            return readings[readings.len() - 1] - readings[0];
        }
    }
}

/// The cost of a claim from 30 keys of `200 * scale` events each. Ahead of them lie acknowledged
/// events, keys under a live lease and keys that are too new, `20 * scale` of each.
async fn cost_at(scale: u32) -> i64 {
    let scratch = fencepost_tests::scratch().await;
    let schema = Schema::new(scratch.schema()).unwrap();
    let mut admin = connect(scratch.url()).await.unwrap();
    schema.migrate(&mut admin).await.unwrap();
    let client = Client::connect_with(scratch.url(), schema.clone(), Options::default()).await;
    let journal = client.unwrap().journal("usage");
    let consumer = journal.register("billing").await.unwrap();
    let append = async |sort: &str, count: u32, version| {
        let names = (0..count).map(|number| format!("{sort}{number}"));
        let event =
            |name: String| Event::new(&*name, &*name, Payload::new("").with_version(version));
        let events: Vec<Event> = names.map(event).collect();
        assert!(journal.append_all(events).await.iter().all(Result::is_ok));
    };
    for sort in ["acknowledged", "leased"] {
        append(sort, 20 * scale, 1).await;
        for _ in 0..scale.div_ceil(50) {
            let claimed = consumer.claim(1000, 60 * MINUTE).await.unwrap().deliveries;
            consumer.acknowledge_all(if sort == "leased" { &[] } else { &claimed }).await;
        }
    }
    append("newer", 20 * scale, 2).await;
    append("deep", KEYS, 1).await;

    // The rest of each key's events go in by SQL, which is quicker than appending them.
    let (depth, last) = (200 * scale, 60 * scale + KEYS);
    let [events, heads] = ["journal_events", "journal_heads"].map(|table| schema.qualify(table));
    let fill = format!(
        "INSERT INTO {events} SELECT 'usage', {last} + n, n, 'deep' || n % {KEYS}, now(), now(), \
         '{}', 1, '' FROM generate_series(1, ({depth} - 1) * {KEYS}) n; \
         UPDATE {heads} SET depth = {depth} WHERE key LIKE 'deep%'",
        Id::default()
    );
    admin.batch_execute(&fill).await.unwrap();
    let platform = Postgres::new(scratch.url(), schema.clone()).unwrap();
    let mut session = platform.session().await.unwrap();
    // Dead row versions are autovacuum's business, and would blur the count.
    admin.batch_execute(&format!("VACUUM {heads}")).await.unwrap();
    pages_of_a_claim(&mut session, &schema).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_costs_the_same_at_a_hundred_times_the_backlog() {
    let (small, large) = (cost_at(1).await, cost_at(100).await);
    // Each index grows a level, which adds a page to each probe. A walk would add thousands.
    assert!(small > 20 && large < small * 2, "{small} pages, then {large}");
}
