//! Who may change an account, and what is left on record.

use fencepost_core::audit::Page;
use fencepost_core::quota::tables::{AccountRow, LeaseRow};
use fencepost_core::storage::{Record, Value};
use fencepost_models::quota::QUO_1;
use fencepost_models::{Findings, Storage, Stored};
use fencepost_pg::quota::{Class, Role, Status};

use super::*;

on_both!([QuotaSpec]:
    a_provisioner_keeps_to_its_own,
    closed_is_final,
    a_top_up_is_credited_once_and_put_on_record,
);

async fn a_provisioner_keeps_to_its_own(replica: Replica) {
    let books = open(replica, 1, plain()).await;
    let signup = books.quota.admin(Actor::provisioner("signup"));
    assert_eq!(refusal(signup.create("new", Opening::active(0.into())).await), Refusal::Forbidden);
    signup.create("new", Opening::default()).await.unwrap();
    assert_eq!(refusal(signup.create("new", Opening::default()).await), Refusal::Exists);
    assert_eq!(refusal(signup.deposit("gift", "new", 1.into()).await), Refusal::Forbidden);
    assert_eq!(refusal(signup.set_status("a", Status::Active).await), Refusal::Forbidden);
    let activated = signup.set_status("new", Status::Active).await.unwrap().value;
    assert_eq!(activated.after.status_by.role, Role::Provisioner);

    books.admin.set_status("new", Status::Suspended).await.unwrap();
    assert_eq!(refusal(signup.set_status("new", Status::Active).await), Refusal::Forbidden);
}

async fn closed_is_final(replica: Replica) {
    let books = open(replica, 10, plain()).await;
    let (grant, closed) = (books.lease(4).await, Refusal::Inactive(Status::Closed));
    books.admin.set_status("a", Status::Closed).await.unwrap();
    assert_eq!(refusal(books.admin.set_status("a", Status::Active).await), closed);
    assert_eq!(refusal(books.admin.set_class("a", Class::BestEffort).await), closed);
    assert_eq!(refusal(books.quota.acquire("a", 1.into(), MINUTE).await), closed);
    assert_eq!(books.report(&grant, 1).await, Fate::Accepted);
    books.release(&grant, 3).await;
    assert_eq!(books.terms().await, [9, 1, 0, 0]);
}

async fn a_top_up_is_credited_once_and_put_on_record(replica: Replica) {
    let books = open(replica, 1, plain()).await;
    let other = books.replica.environment.new_client().await.quota().admin(Actor::operator("hook"));
    let (one, two) = futures_util::future::join(
        books.admin.deposit("payment", "a", 70.into()),
        other.deposit("payment", "a", 70.into()),
    )
    .await;
    let (one, two) = (one.unwrap(), two.unwrap());
    assert_eq!((one.value, one.repeat), (two.value, !two.repeat));
    assert_eq!(refusal(other.deposit("payment", "a", 71.into()).await), Refusal::Conflict);
    let room = Amount::MAX.left_after(71.into());
    assert_eq!(refusal(other.deposit("all", "a", Amount::MAX).await), Refusal::Overflow { room });
    assert_eq!(books.terms().await, [71, 0, 0, 0]);

    let records = books.replica.audit().page(Page::of("account/a")).await.unwrap();
    let mut calls: Vec<_> = records.iter().map(|record| &*record.entry.outcome).collect();
    calls.sort_unstable();
    assert_eq!(calls, ["create", "deposit", "set_policy"]);
}

#[test]
fn an_inspection_finds_any_term_that_was_edited_by_hand() {
    let run = fencepost_sim::script(&[], async |replica| {
        let books = open(replica, 100, plain()).await;
        books.report(&books.lease(40).await, 5).await;
    });
    let mut rows = Stored::default();
    for entry in &run.trace.log {
        if let fencepost_sim::database::Entry::Committed { changes, .. } = entry {
            changes
                .iter()
                .for_each(|change| rows.set(change.table, change.key.clone(), change.row.clone()));
        }
    }
    let broken = |rows: &Stored| {
        let mut findings = Findings::default();
        QuotaSpec::inspect(rows, &mut findings);
        findings.0.first().map(|violation| violation.invariant)
    };
    assert_eq!(broken(&rows), None);

    let account = rows.all::<AccountRow>().next().unwrap().unwrap().encode();
    let lease = rows.all::<LeaseRow>().next().unwrap().unwrap().encode();
    let terms = [
        AccountRow::allowance,
        AccountRow::top_ups,
        AccountRow::deposited,
        AccountRow::overage,
        AccountRow::used,
        AccountRow::loss,
        AccountRow::expired,
    ];
    let terms = terms.map(|column| (AccountRow::TABLE, &account, column.0)).into_iter();
    for (table, row, column) in
        terms.chain([LeaseRow::units, LeaseRow::used].map(|c| (LeaseRow::TABLE, &lease, c.0)))
    {
        let mut edited = row.to_vec();
        edited[column] = Value::Int(7);
        rows.set(table, table.key.key_of(row), Some(edited.into()));
        assert_eq!(broken(&rows), Some(QUO_1), "{}", table.columns[column].name);
        rows.set(table, table.key.key_of(row), Some(row.clone()));
    }
}
