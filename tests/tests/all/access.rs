//! The contract of credentials and snapshots, on both databases.

use std::time::Duration;

use fencepost_models::access::AccessSpec;
use fencepost_pg::access::{
    Activity, Admin, Cache, Cost, Credential, Limits, Refusal, Standing, Terms, Update,
};
use fencepost_pg::postgres::Schema;
use fencepost_pg::quota::{Actor, Class, Opening, Source, Status, Usage};
use fencepost_pg::{Amount, Client, Done, Error, Id, Options, Span, Timestamp};
use fencepost_sim::Replica;
use fencepost_sim::server::connect;
use fencepost_tests::{on_both, start};
use futures_util::future::join_all;

on_both!([AccessSpec]:
    racing_issuers_keep_to_the_bound,
    an_expired_credential_makes_room_for_good,
    a_revocation_is_final_and_takes_the_snapshot,
    a_delayed_publish_never_goes_live,
    snapshots_follow_their_account,
    a_snapshot_must_fit_its_credential_and_its_limits,
    activity_only_moves_forward,
    a_cache_follows_another_process,
);

async fn admin(client: &Client) -> Admin {
    for account in ["a", "b"] {
        let operator = client.quota().admin(Actor::operator("ops"));
        operator.create(account, Opening::active(100.into())).await.unwrap();
    }
    client.access().admin("ops")
}

/// The credential `number` of account "a", whose principal is `number` too.
fn credential(number: u128) -> Credential {
    let (id, principal) = (number.into(), number.to_string().into());
    Credential { id, account: "a".into(), principal, digest: [9; 32], expires_at: None }
}

fn terms() -> Terms {
    Terms::new("a", Timestamp::MAX)
}

fn refused<T>(refusal: Refusal) -> Result<T, Error<Refusal>> {
    Err(Error::Refused(refusal))
}

async fn racing_issuers_keep_to_the_bound(replica: Replica) {
    let admin = admin(&replica).await;
    let issue = async |number| {
        let admin = replica.environment.new_client().await.access().admin("ops");
        admin.issue(credential(number), Some(2)).await.map(|_| number)
    };
    let (issued, others): (Vec<_>, Vec<_>) =
        join_all((1..=6).map(issue)).await.into_iter().partition(Result::is_ok);
    assert_eq!(others, vec![refused(Refusal::AtBound { live: 2 }); 4]);

    let first = credential(*issued[0].as_ref().unwrap());
    assert_eq!(admin.issue(first.clone(), Some(2)).await, Ok(Done::repeat(start())));
    let other = Credential { digest: [1; 32], ..first };
    assert_eq!(admin.issue(other, None).await, refused(Refusal::Conflict));
    let stray = Credential { account: "c".into(), ..credential(7) };
    assert_eq!(admin.issue(stray, None).await, refused(Refusal::UnknownAccount));
}

async fn an_expired_credential_makes_room_for_good(replica: Replica) {
    let (admin, expires_at) = (admin(&replica).await, Some(start() + Span::seconds(10)));
    let live = async || {
        let page = replica.access().live_credentials(None, 10).await.unwrap();
        (page.revision, page.credentials.iter().map(|c| c.credential.id).collect::<Vec<Id>>())
    };
    admin.issue(Credential { expires_at, ..credential(1) }, Some(1)).await.unwrap();
    assert_eq!(live().await, (1, vec![1.into()]));
    replica.skip(Span::seconds(10)).await;
    assert_eq!(live().await, (1, vec![]));
    admin.issue(credential(2), Some(1)).await.unwrap();
    replica.skip(Span::seconds(-5)).await;
    assert_eq!(live().await, (2, vec![2.into()]));

    let first = replica.access().credentials("a", None, 1).await.unwrap();
    let second = replica.access().credentials("a", first.next, 2).await.unwrap();
    assert_eq!(
        (first.credentials[0].is_live, second.credentials.len(), second.next),
        (false, 1, None)
    );
}

async fn a_revocation_is_final_and_takes_the_snapshot(replica: Replica) {
    let admin = admin(&replica).await;
    admin.issue(credential(1), None).await.unwrap();
    admin.publish("1", 0, Terms { credential: Some(1.into()), ..terms() }).await.unwrap();
    assert_eq!(admin.revoke(1.into()).await, Ok(Done::first(start())));
    assert_eq!(admin.revoke(1.into()).await, Ok(Done::repeat(start())));
    assert_eq!(admin.revoke(2.into()).await, refused(Refusal::UnknownCredential));
    assert_eq!(replica.access().resolve("1").await, Ok(Standing::Revoked { generation: 2 }));
    assert_eq!(admin.publish("1", 2, terms()).await, refused(Refusal::DeadCredential));
    let again = Credential { id: 3.into(), ..credential(1) };
    assert_eq!(admin.issue(again, None).await, refused(Refusal::PrincipalTaken));
}

async fn a_delayed_publish_never_goes_live(replica: Replica) {
    let (admin, removed) = (admin(&replica).await, refused(Refusal::Removed { generation: 1 }));
    assert_eq!(admin.remove("p").await, Ok(1));
    assert_eq!(admin.publish("p", 0, terms()).await, removed);
    assert_eq!(admin.publish_at("p", 50, 0, terms()).await, removed);
    assert_eq!(
        replica.access().principals(None, 9).await.unwrap(),
        [("p".into(), Standing::Revoked { generation: 1 })]
    );

    assert_eq!(admin.publish_at("p", 7, 1, terms()).await.unwrap().generation, 7);
    assert_eq!(admin.publish("p", 0, terms()).await, removed);
    assert_eq!(
        admin.publish_at("p", 7, 7, terms()).await,
        refused(Refusal::Superseded { generation: 7 })
    );
    assert_eq!(admin.remove("p").await, Ok(8));
}

async fn snapshots_follow_their_account(replica: Replica) {
    let (admin, operator) = (admin(&replica).await, replica.quota().admin(Actor::operator("ops")));
    assert_eq!(admin.publish("p", 0, terms()).await.unwrap().budget.remaining.get(), 100);
    admin.publish("q", 0, Terms::new("b", Timestamp::MAX)).await.unwrap();
    operator.deposit("payment", "a", 5.into()).await.unwrap();
    assert_eq!(operator.set_status("a", Status::Suspended).await.unwrap().value.republished, 1);

    let Ok(Standing::Present(snapshot)) = replica.access().resolve("p").await else { panic!() };
    assert_eq!((snapshot.generation, snapshot.budget.remaining.get()), (2, 105));
    assert!(!snapshot.terms.admits(start()));
    let disagrees = Refusal::Disagrees { status: Status::Suspended, class: Class::Assured };
    assert_eq!(admin.publish("p", 2, terms()).await, refused(disagrees));
}

async fn a_snapshot_must_fit_its_credential_and_its_limits(replica: Replica) {
    let (admin, expiry) = (admin(&replica).await, start() + Span::hours(1));
    admin.issue(Credential { expires_at: Some(expiry), ..credential(1) }, None).await.unwrap();
    let bound = Terms { credential: Some(1.into()), ..terms() };
    assert_eq!(admin.publish("2", 0, bound.clone()).await, refused(Refusal::WrongCredential));
    let elsewhere = Terms { account: "b".into(), ..bound.clone() };
    assert_eq!(admin.publish("1", 0, elsewhere).await, refused(Refusal::WrongCredential));
    assert_eq!(admin.publish("1", 0, bound).await.unwrap().terms.valid_until, expiry);

    let priced = |weight: Amount| Terms {
        limits: Limits { items: 10, burst: 32.into(), per_second: 1.into() },
        costs: [("read".into(), Cost { minimum: 6.into(), fixed: 2.into(), weight })].into(),
        ..terms()
    };
    for weight in [4.into(), Amount::MAX] {
        assert!(matches!(admin.publish("p", 0, priced(weight)).await, Err(Error::Invalid(_))));
    }
    let stored = admin.publish("p", 0, priced(3.into())).await.unwrap();
    let quotes = [1, 10, 11].map(|items| stored.terms.quote("read", items).map(Amount::get));
    assert_eq!(quotes, [Some(6), Some(32), None]);
}

async fn activity_only_moves_forward(replica: Replica) {
    admin(&replica).await.issue(credential(1), None).await.unwrap();
    let report = async |account: &'static str, hours_ago| {
        let mut usage = Usage::new(replica.fresh_id(), account, Source::Overage, 1.into());
        (usage.credential, usage.occurred_at) =
            (Some(1.into()), Some(start() - Span::hours(hours_ago)));
        let unattributed = replica.quota().ingest([usage]).await.unwrap().unattributed;
        (unattributed, replica.access().activity(1.into()).await.unwrap())
    };
    assert_eq!(replica.access().activity(2.into()).await, Ok(Activity::Unknown));
    assert_eq!(report("b", 1).await, (1, Activity::NeverUsed));
    assert_eq!(report("a", 2).await, (0, Activity::UsedAt(start() - Span::hours(2))));
    assert_eq!(report("a", 3).await, (0, Activity::UsedAt(start() - Span::hours(2))));
    assert_eq!(report("a", -9).await, (0, Activity::UsedAt(start())));
}

async fn a_cache_follows_another_process(replica: Replica) {
    let (admin, other) = (admin(&replica).await, replica.environment.new_client().await);
    let (cache, first) = (Cache::default(), admin.publish("p", 0, terms()).await.unwrap());
    let comes_to = async |standing: Standing| {
        while cache.get("p") != standing || cache.age().is_none() {
            replica.wait(5).await;
        }
    };
    let run = cache.run(other.access().subscribe(), async {
        comes_to(Standing::Present(first)).await;
        admin.remove("p").await.unwrap();
        comes_to(Standing::Revoked { generation: 2 }).await;
    });
    assert_eq!(replica.until(replica.elapsed() + Duration::from_secs(60), run).await, Some(Ok(())));
}

#[tokio::test]
async fn a_corrupt_snapshot_neither_blocks_a_suspension_nor_outlives_it() {
    let scratch = fencepost_tests::scratch().await;
    let (schema, mut server) =
        (Schema::new(scratch.schema()).unwrap(), connect(scratch.url()).await.unwrap());
    schema.migrate(&mut server).await.unwrap();
    let client =
        Client::connect_with(scratch.url(), schema.clone(), Options::default()).await.unwrap();
    let (admin, operator) = (admin(&client).await, client.quota().admin(Actor::operator("ops")));
    admin.publish("p", 0, terms()).await.unwrap();
    admin.publish("q", 0, terms()).await.unwrap();
    let mut subscription = client.access().subscribe();
    while subscription.next().await.unwrap() != Update::Current {}

    let table = schema.qualify("access_snapshots");
    let edit = format!("UPDATE {table} SET tombstone = $1 WHERE principal = 'p'");
    server.execute(&edit, &[&-1i64]).await.unwrap();
    let changed = operator.set_status("a", Status::Suspended).await.unwrap().value;
    assert_eq!((changed.republished, changed.unreadable), (1, vec!["p".into()]));
    assert_eq!(subscription.next().await, Ok(Update::Resynchronise));
    assert_eq!(subscription.next().await, Ok(Update::Changed("p".into(), Standing::Unreadable)));

    server.execute(&edit, &[&0i64]).await.unwrap();
    assert_eq!(client.access().resolve("p").await, Ok(Standing::Unreadable));
    assert_eq!(operator.set_status("a", Status::Suspended).await.unwrap().value.republished, 2);
    assert_eq!(client.access().resolve("p").await.unwrap().generation(), 2);
}
