//! The text of an id that the client generated names that id, in every call that takes one.

use std::time::Duration;

use fencepost_pg::audit::{Entry, Fingerprint};
use fencepost_pg::quota::{Actor, Fate, Opening, Source, Usage};
use fencepost_pg::{Done, Id, Payload};
use fencepost_sim::Replica;
use fencepost_tests::on_both;

on_both!([]: text_of_generated_id_is_a_repeat, lookup_accepts_text_of_any_usage_id);

async fn text_of_generated_id_is_a_repeat(replica: Replica) {
    let quota = replica.quota();
    let admin = quota.admin(Actor::operator("ops"));
    admin.create("a", Opening::active(100.into())).await.unwrap();
    for spell in [str::to_lowercase, str::to_uppercase] {
        let id = replica.fresh_id();
        let text = &*spell(&id.to_string());
        admin.deposit(id, "a", 5.into()).await.unwrap();
        assert!(admin.deposit(text, "a", 5.into()).await.unwrap().repeat);

        let length = Duration::from_secs(60);
        let grant = quota.acquire("a", 5.into(), length).await.unwrap().value;
        let grant_text = &*spell(&grant.id.to_string());
        let repeat = quota.acquire_once(grant_text, "a", 5.into(), length).await;
        assert_eq!(repeat, Ok(Done::repeat(grant)));

        let events = [id, text.into()].map(|id| Usage::new(id, "a", Source::Overage, 1.into()));
        assert_eq!(quota.ingest(events).await.unwrap().fates, [Fate::Accepted, Fate::Duplicate]);

        for (id, is_repeat) in [(id, false), (text.into(), true)] {
            let entry = Entry::new(id, "ops", "order/17", Fingerprint::of("refund"), "refunded");
            assert_eq!(replica.audit().append(entry).await.unwrap().repeat, is_repeat);
            let published = replica.log().publish_as(id, [Payload::new("event")]).await;
            assert_eq!(published.unwrap().repeat, is_repeat);
        }
    }
}

async fn lookup_accepts_text_of_any_usage_id(replica: Replica) {
    let quota = replica.quota();
    quota.admin(Actor::operator("ops")).create("a", Opening::default()).await.unwrap();
    for id in [replica.fresh_id(), Id::from("request 17"), Id::from(u128::MAX)] {
        let usage = Usage::new(id, "a", Source::Overage, 1.into());
        quota.ingest([usage.clone()]).await.unwrap();
        assert_eq!(quota.lookup(id.to_string().as_str()).await, Ok(Some(usage)));
    }
}
