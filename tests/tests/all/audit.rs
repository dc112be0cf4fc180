//! The audit trail's contract, on both databases.

use std::time::Duration;

use fencepost_models::{audit::AuditSpec, queue::QueueSpec, quota::QuotaSpec};
use fencepost_pg::audit::{Entry, Fingerprint, Metadata, Page};
use fencepost_pg::quota::{Actor, Opening};
use fencepost_pg::{Conflict, Done, Error, Id, Payload, Span, queue::Message};
use fencepost_sim::Replica;
use fencepost_tests::{on_both, start};
use serde_json::json;

on_both!([AuditSpec, QueueSpec, QuotaSpec]:
    a_record_commits_with_its_work,
    a_record_comes_back_as_it_went_in,
    pages_go_by_time_or_object_from_either_end,
    pruning_takes_only_what_is_past_retention,
    metadata_that_may_hold_a_secret_is_refused,
    an_administrative_call_leaves_its_record,
);

fn entry(id: u128, object: &str) -> Entry {
    Entry::new(id, "ada", object, Fingerprint::of("command"), "done")
}

async fn ids(replica: &Replica, page: Page) -> Vec<u128> {
    let records = replica.audit().page(page).await.unwrap();
    records.iter().map(|record| u128::from_be_bytes(record.entry.id.0)).collect()
}

async fn a_record_commits_with_its_work(replica: Replica) {
    let (audit, queue) = (replica.audit(), replica.queue("work"));
    for commits in [false, true] {
        let mut transaction = replica.begin().await.unwrap();
        audit.append_in(&mut transaction, entry(1, "a")).await.unwrap();
        queue.enqueue_in(&mut transaction, Message::new("m", Payload::new("m"))).await.unwrap();
        audit.append_in(&mut transaction, entry(2, "a")).await.unwrap();
        assert_eq!(ids(&replica, Page::default()).await.len(), 0);
        if commits {
            transaction.commit().await.unwrap()
        } else {
            transaction.rollback().await
        }
        assert_eq!(queue.stats().await.unwrap().ready, u64::from(commits));
        assert_eq!(ids(&replica, Page::default()).await.len(), if commits { 2 } else { 0 });
    }
    audit.append(entry(3, "a")).await.unwrap();
    let records = audit.page(Page::default()).await.unwrap();
    assert_eq!(records[0].transaction, records[1].transaction);
    assert_ne!(records[0].transaction, records[2].transaction);
}

async fn a_record_comes_back_as_it_went_in(replica: Replica) {
    let metadata = Metadata(r#"{"z": "\u0000'", "a": 9223372036854775807}"#.into());
    let (audit, first) = (replica.audit(), entry(1, "a").acting_as("shop").with_metadata(metadata));
    assert_eq!(audit.append(first.clone()).await, Ok(Done::first(start())));
    replica.skip(Span::seconds(1)).await;
    assert_eq!(audit.append(first.clone()).await, Ok(Done::repeat(start())));
    assert_eq!(audit.append(entry(1, "a")).await, Err(Error::Refused(Conflict)));
    let records = audit.page(Page::default()).await.unwrap();
    let [record] = records.as_slice() else { panic!("{records:?}") };
    assert_eq!((&record.entry, record.at), (&first, start()));
    assert_eq!((record.keep_until, &record.origin), (start() + Span::days(90), &None));
}

async fn pages_go_by_time_or_object_from_either_end(replica: Replica) {
    for (id, object, wait_s) in [(5, "a", 0), (6, "b", 1), (3, "a", 0), (4, "a", 1), (1, "b", 0)] {
        replica.audit().append(entry(id, object)).await.unwrap();
        replica.skip(Span::seconds(wait_s)).await;
    }
    let (all, second) = (Page::default(), Some(start() + Span::seconds(1)));
    assert_eq!(ids(&replica, all.clone()).await, [5, 6, 3, 4, 1]);
    assert_eq!(ids(&replica, Page { since: second, ..all.clone() }).await, [3, 4, 1]);
    assert_eq!(ids(&replica, Page { before: second, ..all.clone() }).await, [5, 6]);
    for (newest_first, rest) in [(false, [4]), (true, [5])] {
        let page = Page { limit: 2, newest_first, ..Page::of("a") };
        let last = replica.audit().page(page.clone()).await.unwrap().pop().unwrap();
        assert_eq!(last.entry.id, Id::from(3));
        assert_eq!(ids(&replica, page.following(&last)).await, rest);
    }
}

async fn pruning_takes_only_what_is_past_retention(replica: Replica) {
    let audit = replica.audit();
    audit.append(entry(1, "a")).await.unwrap();
    let too_short = audit.set_retention(Duration::from_secs(3_600)).await.unwrap_err();
    assert_eq!(too_short.to_string(), "the retention is 1h, but must be from 1d to 36500d");
    audit.set_retention(Span::days(1).duration()).await.unwrap();
    for id in 2..5 {
        audit.append(entry(id, "a")).await.unwrap();
    }
    replica.skip(Span::millis(86_399_999)).await;
    assert_eq!(audit.prune(10).await, Ok(0));
    replica.skip(Span::millis(1)).await;
    assert_eq!((audit.prune(2).await, audit.prune(2).await), (Ok(2), Ok(1)));
    assert_eq!(ids(&replica, Page::default()).await, [1]);
}

async fn metadata_that_may_hold_a_secret_is_refused(replica: Replica) {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(5_000), "]".repeat(5_000));
    for (metadata, complaint) in [
        (json!({ "a": [{ "myPassWord": "hunter2" }] }).to_string(), r#"free of "password""#),
        (json!({ "ſecret": "hunter2" }).to_string(), r#"free of "secret""#),
        (r#"{"a": {"\u0074oken": "hunter2"}, "a": 1}"#.into(), r#"free of "token""#),
        (json!({ "": "hunter2" }).to_string(), "is 0, but must be from 1 to 128"),
        (json!("hunter2").to_string(), "must be a JSON object"),
        (r#"{} "hunter2""#.into(), "trailing characters"),
        (deep, "recursion limit"),
    ] {
        let entry = entry(1, "a").with_metadata(Metadata(metadata.into()));
        let said =
            format!("{entry:?} {}", replica.audit().append(entry.clone()).await.unwrap_err());
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{said}");
    }
    assert_eq!(ids(&replica, Page::default()).await.len(), 0);
}

async fn an_administrative_call_leaves_its_record(replica: Replica) {
    let admin = replica.quota().admin(Actor::operator("ada"));
    admin.create("shop", Opening::active(5.into())).await.unwrap();
    admin.create("shop", Opening::active(6.into())).await.unwrap_err();
    let records = replica.audit().page(Page::default()).await.unwrap();
    let [record] = records.as_slice() else { panic!("{records:?}") };
    assert_eq!((record.origin.as_deref(), &*record.entry.authenticated), (Some("quota"), "ada"));
    replica.skip(Span::days(90)).await;
    assert_eq!(replica.audit().prune(10).await, Ok(1));
}
