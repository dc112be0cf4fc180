//! A reserve costs what it touches, not what its namespace holds (ALL-7).

use std::sync::Arc;

use fencepost_core::budget::{DEFAULT_TIME_TO_LIVE, Reserve};
use fencepost_core::storage::{Action, Patience, Statement};
use fencepost_core::transaction::{Scope, Step};
use fencepost_core::{Amount, AnyCommand, Span, Transaction};
use fencepost_pg::platform::Connection;
use fencepost_pg::postgres::{Postgres, Session};

use super::*;

fn reserve(id: u128) -> Reserve {
    let (namespace, subject) = ("app".into(), (id % 5).to_string().into());
    Reserve {
        namespace,
        subject,
        id: id.into(),
        alias: None,
        estimate: 1.into(),
        time_to_live: DEFAULT_TIME_TO_LIVE,
    }
}

/// The statements that a reserve sends, and the pages of the reservations that they read.
async fn cost(database: &Database, session: &mut Session, id: u128) -> (Vec<&'static str>, i64) {
    let pages = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class \
        WHERE relnamespace = '$schema'::regnamespace AND relname LIKE 'budget_reservations%'";
    let pages = database.expand(pages);
    let patience = Patience { lock: Span::seconds(60), idle: Span::seconds(60) };
    let call = Arc::new(reserve(id));
    let mut machine = call.machine(vec![call.clone()], Scope::Own { patience, first_try: true });
    let (mut sites, mut answers, mut counts) = (Vec::new(), Vec::new(), Vec::<i64>::new());
    while !sites.contains(&"commit") {
        let (Step::Send(flight) | Step::Finish(flight, _)) =
            machine.resume(std::mem::take(&mut answers));
        for Statement { site, action } in flight {
            let action = if action == Action::Commit { Action::Rollback } else { action };
            let is_last = action == Action::Rollback;
            answers.extend(session.send(vec![Statement { site, action }]).await.unwrap());
            sites.push(site);
            if !is_last {
                counts.push(session.client().query_one_scalar(&pages, &[]).await.unwrap());
            }
        }
    }
    (sites, counts[counts.len() - 1] - counts[0])
}

#[tokio::test]
async fn a_reserve_costs_the_same_with_ten_holds_as_with_a_hundred_thousand() {
    let database = Database::new().await;
    let client = database.client().await;
    client.budget("app").set_default_cap(Amount::MAX).await.unwrap();
    client.budget("app").set_namespace_cap(Amount::MAX).await.unwrap();
    let platform = Postgres::new(database.scratch.url(), database.schema.clone()).unwrap();
    let (mut session, mut costs) = (platform.session().await.unwrap(), Vec::new());
    for ids in [0..10, 10..100_000] {
        client.call_all(ids.clone().map(reserve)).await;
        assert_eq!(u128::from(client.budget("app").total().await.unwrap().held.get()), ids.end);
        // A page split or a new plan adds pages to one reserve, whatever is stored.
        let mut samples = Vec::new();
        for sample in 0..5 {
            samples.push(cost(&database, &mut session, u128::MAX - ids.end - 5 * sample).await);
        }
        costs.extend(samples.into_iter().min());
    }
    let [(few_sites, few_pages), (sites, pages)] = costs.as_slice() else { unreachable!() };
    assert_eq!(sites, few_sites);
    // Its three index descents are two levels deeper. Reading the holds would take over 1,000 pages.
    assert!(*few_pages > 0 && *pages <= few_pages + 12, "{few_pages} pages, and then {pages}");
}
