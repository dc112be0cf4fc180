//! The journal's contract, on both databases.

mod cost;
mod worker;

use std::time::Duration;

use fencepost_models::journal::JournalSpec;
use fencepost_pg::journal::{
    Backlog, Consumer, Delivery, Event, Journal, Reason, Refusal, Settings, WhenFull,
};
use fencepost_pg::{Done, Error, Payload, Span};
use fencepost_sim::Replica;
use fencepost_tests::{on_both, start};
use futures_util::future::join_all;

on_both!([JournalSpec]:
    a_key_goes_out_in_order,
    concurrent_claims_get_their_own_events,
    an_event_out_of_attempts_makes_way_in_the_same_claim,
    a_full_journal_refuses_until_an_event_gives_way,
    a_lowered_capacity_drops_the_oldest,
    acknowledged_events_give_way_from_behind_a_quarantined_one,
    a_newer_event_holds_up_only_its_key,
    a_repeated_relinquish_leaves_the_next_attempt_standing,
    a_late_consumer_is_owed_what_is_stored,
    a_dropped_event_keeps_its_lease,
    the_quarantine_is_listed_requeued_and_purged,
    a_malformed_event_makes_way_in_the_same_call,
    input_out_of_range_is_refused_alone,
);

const MINUTE: Duration = Duration::from_secs(60);

/// The event "a1" has the ordering key "a".
fn event(id: &str) -> Event {
    Event::new(id, &id[..1], Payload::new(id))
}

fn capacity(capacity: u32, when_full: WhenFull) -> Settings {
    Settings { capacity, when_full, ..Settings::default() }
}

async fn journal(replica: &Replica, settings: Settings, ids: &[&str]) -> (Journal, Consumer) {
    let journal = replica.journal("usage");
    journal.configure(settings).await.unwrap();
    let consumer = journal.register("billing").await.unwrap();
    for id in ids {
        journal.append(event(id)).await.unwrap();
    }
    (journal, consumer)
}

/// Claims, and expects these events.
async fn claim<const N: usize>(consumer: &Consumer, limit: u32, ids: [&str; N]) -> [Delivery; N] {
    let deliveries = consumer.claim(limit, MINUTE).await.unwrap().deliveries;
    assert_eq!(deliveries.iter().map(|delivery| &*delivery.id).collect::<Vec<_>>(), ids);
    deliveries.try_into().unwrap()
}

fn refused<T>(refusal: Refusal) -> Result<T, Error<Refusal>> {
    Err(Error::Refused(refusal))
}

async fn a_key_goes_out_in_order(replica: Replica) {
    let (journal, consumer) = journal(&replica, Settings::default(), &["a1", "a2", "b1"]).await;
    let [a1, _] = claim(&consumer, 10, ["a1", "b1"]).await;
    claim(&consumer, 10, []).await;
    let a2 = Delivery { position: 2, ..a1.clone() };
    assert_eq!(consumer.acknowledge(&a2).await, refused(Refusal::NeverHanded));

    replica.skip(Span::seconds(5)).await;
    let (name, oldest_pending) = ("billing".into(), Some(Span::seconds(5)));
    let left = Backlog { consumer: name, pending: 1, in_flight: 2, quarantined: 0, oldest_pending };
    assert_eq!(journal.stats().await.unwrap().consumers, [left]);

    assert_eq!(consumer.acknowledge(&a1).await, Ok(Done::first(())));
    assert_eq!(consumer.acknowledge(&a1).await, Ok(Done::repeat(())));
    assert_eq!(
        consumer.quarantine(&a1, Reason::Rejected, "").await,
        refused(Refusal::Acknowledged)
    );
    claim(&consumer, 10, ["a2"]).await;
}

async fn an_event_out_of_attempts_makes_way_in_the_same_claim(replica: Replica) {
    let settings = Settings { max_attempts: 2, ..Settings::default() };
    let (_, consumer) = journal(&replica, settings, &["a1", "a2"]).await;
    let [a1] = claim(&consumer, 1, ["a1"]).await;
    replica.skip(MINUTE.into()).await;
    claim(&consumer, 1, ["a1"]).await;
    replica.skip(MINUTE.into()).await;

    let third = consumer.claim(1, MINUTE).await.unwrap();
    assert_eq!((&*third.deliveries[0].id, third.quarantined), ("a2", vec![(1, Reason::Exhausted)]));
    assert_eq!(consumer.acknowledge(&a1).await, refused(Refusal::Quarantined));
}

async fn a_full_journal_refuses_until_an_event_gives_way(replica: Replica) {
    let (journal, consumer) = journal(&replica, capacity(2, WhenFull::Refuse), &["a1", "b1"]).await;
    assert_eq!(
        journal.append(event("c1")).await,
        refused(Refusal::Full { stored: 2, capacity: 2 })
    );
    let [a1] = claim(&consumer, 1, ["a1"]).await;
    consumer.acknowledge(&a1).await.unwrap();
    assert_eq!(journal.append(event("c1")).await, Ok(Done::first(3)));

    let again = event("a1").observed_at(start() + Span::seconds(1));
    assert_eq!(journal.append(again).await, Ok(Done::repeat(1)));
    let other = Event::new("a1", "a", Payload::new("other"));
    assert_eq!(journal.append(other).await, refused(Refusal::Conflict));
}

async fn a_lowered_capacity_drops_the_oldest(replica: Replica) {
    let ids = ["a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8", "a9"];
    let (journal, consumer) = journal(&replica, Settings::default(), &ids).await;
    journal.configure(capacity(4, WhenFull::DropOldest)).await.unwrap();
    // Three at a time, so that it takes several transactions.
    journal.clone().with_effort(3).append(event("b1")).await.unwrap();
    let figures = journal.stats().await.unwrap();
    assert_eq!((figures.stored, figures.dropped), (4, 7));
    claim(&consumer, 10, ["a7", "b1"]).await;
}

async fn acknowledged_events_give_way_from_behind_a_quarantined_one(replica: Replica) {
    let ids = ["a1", "b1", "c1"];
    let (journal, consumer) = journal(&replica, capacity(3, WhenFull::Refuse), &ids).await;
    let [a1, others @ ..] = claim(&consumer, 3, ids).await;
    consumer.quarantine(&a1, Reason::Rejected, "no").await.unwrap();
    consumer.acknowledge_all(&others).await;
    assert_eq!(journal.append(event("d1")).await, Ok(Done::first(4)));
    assert_eq!(consumer.quarantined(0, 10).await.unwrap()[0].position, 1);
}

async fn a_newer_event_holds_up_only_its_key(replica: Replica) {
    let (journal, consumer) = journal(&replica, Settings::default(), &[]).await;
    let newer = Event::new("a1", "a", Payload::new("new").with_version(2));
    for event in [newer, event("a2"), event("b1")] {
        journal.append(event).await.unwrap();
    }
    claim(&consumer, 1, ["b1"]).await;
    claim(&consumer, 1, []).await;
    let [a1] = claim(&consumer.reading_up_to(2), 1, ["a1"]).await;
    assert_eq!(a1.attempt, 1);
}

async fn a_repeated_relinquish_leaves_the_next_attempt_standing(replica: Replica) {
    let (_, consumer) = journal(&replica, Settings::default(), &["a1"]).await;
    let of_x = claim(&consumer, 1, ["a1"]).await;
    assert_eq!(consumer.relinquish(&of_x).await, [Ok(Done::first(()))]);
    claim(&consumer, 1, []).await;
    replica.skip(MINUTE.into()).await;
    let [of_y] = claim(&consumer, 1, ["a1"]).await;
    assert_eq!(consumer.relinquish(&of_x).await, [Ok(Done::repeat(()))]);

    replica.skip(MINUTE.into()).await;
    let [next] = claim(&consumer, 1, ["a1"]).await;
    assert_eq!((of_y.attempt, next.attempt), (1, 2));
}

async fn a_late_consumer_is_owed_what_is_stored(replica: Replica) {
    let journal = replica.journal("usage").with_effort(2);
    let pruned = async || {
        let mut pruned = Vec::new();
        loop {
            let page = journal.maintain().await.unwrap();
            pruned.extend(page.pruned);
            if !page.more {
                return pruned;
            }
        }
    };
    journal.append_all(["a1", "b1", "c1"].map(event)).await;
    replica.skip(Span::days(2)).await;
    assert_eq!(pruned().await, [0; 0]);

    let billing = journal.register("billing").await.unwrap();
    billing.acknowledge_all(&claim(&billing, 9, ["a1", "b1", "c1"]).await).await;
    let archive = journal.register("archive").await.unwrap();
    archive.acknowledge_all(&claim(&archive, 1, ["a1"]).await).await;
    assert_eq!(pruned().await, [1]);

    assert_eq!(journal.retire("archive").await, Ok(true));
    assert_eq!(journal.consumers().await.unwrap(), ["billing".into()]);
    assert_eq!(archive.claim(1, MINUTE).await, refused(Refusal::UnknownConsumer));
    assert_eq!(pruned().await, [2, 3]);
}

async fn a_dropped_event_keeps_its_lease(replica: Replica) {
    let (journal, consumer) = journal(&replica, capacity(1, WhenFull::DropOldest), &["a1"]).await;
    let [a1] = claim(&consumer, 1, ["a1"]).await;
    journal.append(event("a2")).await.unwrap();
    claim(&consumer, 1, []).await;
    consumer.acknowledge(&a1).await.unwrap();
    claim(&consumer, 1, ["a2"]).await;
}

async fn the_quarantine_is_listed_requeued_and_purged(replica: Replica) {
    let (journal, consumer) = journal(&replica, Settings::default(), &["a1", "a2", "b1"]).await;
    let [a1, b1] = claim(&consumer, 9, ["a1", "b1"]).await;
    consumer.quarantine(&a1, Reason::Rejected, "nul\0").await.unwrap();
    consumer.quarantine(&b1, Reason::Malformed, "?").await.unwrap();
    let first = consumer.quarantined(0, 1).await.unwrap().remove(0);
    assert_eq!(first.event, Some(("a1".into(), Payload::new("a1"))));
    assert_eq!(first.detail.as_deref(), Some("nul\u{FFFD}"));
    assert_eq!(consumer.quarantined(first.position, 9).await.unwrap()[0].position, b1.position);

    claim(&consumer, 9, ["a2"]).await;
    consumer.requeue(a1.position).await.unwrap();
    let [again] = claim(&consumer, 9, ["a1"]).await;
    assert!(again.attempt == 1 && again.lease.fence > a1.lease.fence);
    assert_eq!(consumer.purge(a1.position).await, refused(Refusal::NotQuarantined));

    consumer.purge(b1.position).await.unwrap();
    assert_eq!(consumer.acknowledge(&b1).await, refused(Refusal::Quarantined));
    replica.skip(Span::days(1)).await;
    assert_eq!(journal.maintain().await.unwrap().pruned, [b1.position]);
}

async fn a_malformed_event_makes_way_in_the_same_call(replica: Replica) {
    let (journal, consumer) = journal(&replica, Settings::default(), &["a1"]).await;
    journal.append(Event::json("a2", "a", &i64::MAX).unwrap()).await.unwrap();
    let events = consumer.claim_as(1, MINUTE, Payload::parse::<i64>).await.unwrap();
    assert_eq!(events.iter().map(|(_, number)| *number).collect::<Vec<_>>(), [i64::MAX]);
    assert_eq!(consumer.quarantined(0, 9).await.unwrap()[0].reason, Reason::Malformed);
}

async fn input_out_of_range_is_refused_alone(replica: Replica) {
    let (journal, consumer) = journal(&replica, Settings::default(), &[]).await;
    let answers = journal.append_all([Event::new("x", "", Payload::new("")), event("a1")]).await;
    let message = "the ordering key is 0 bytes long, but must be from 1 to 512 bytes";
    assert_eq!(answers[0].clone().unwrap_err().to_string(), message);
    assert_eq!(answers[1], Ok(Done::first(1)));
    assert!(matches!(consumer.claim(1025, MINUTE).await, Err(Error::Invalid(_))));
    let no_room = journal.configure(capacity(0, WhenFull::Refuse)).await;
    assert!(matches!(no_room, Err(Error::Invalid(_))));
}

async fn concurrent_claims_get_their_own_events(replica: Replica) {
    let ids = ["a1", "b1", "a2", "c1", "d1"];
    let (journal, billing) = journal(&replica, Settings::default(), &ids).await;
    let (search, stranger) = (journal.register("search").await.unwrap(), journal.consumer("?"));
    let claims = [(&billing, 1), (&stranger, 1), (&search, 3), (&billing, 2), (&billing, 2)];
    let mut got = join_all(claims.map(|(consumer, limit)| consumer.claim(limit, MINUTE))).await;
    assert_eq!(got.remove(1), refused(Refusal::UnknownConsumer));
    let ids = got.into_iter().map(|claimed| claimed.unwrap().deliveries);
    let mut ids: Vec<Vec<_>> =
        ids.map(|all| all.iter().map(|d| d.id.to_string()).collect()).collect();
    assert_eq!(ids.remove(1), ["a1", "b1", "c1"]);
    assert!(ids.iter().zip([1, 2, 2]).all(|(own, limit)| own.len() <= limit), "{ids:?}");
    let mut ids = ids.concat();
    ids.sort();
    assert_eq!(ids, ["a1", "b1", "c1", "d1"]);
}
