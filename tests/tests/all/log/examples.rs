//! Stories that must go the same way on both databases.

use std::collections::BTreeMap;

use fencepost_core::log::Fold;
use fencepost_core::log::tables::{LogEvent, Mark};
use fencepost_core::storage::Statement;
use fencepost_core::transaction::{Insert, Query};
use fencepost_models::log::LogSpec;
use fencepost_pg::log::{Entry, Lane, ListenError, Position, Refusal};
use fencepost_pg::queue::Message;
use fencepost_pg::{Client, Conflict, Done, Enclosing, Error, Id, Payload};
use fencepost_sim::Replica;
use fencepost_tests::on_both;
use futures_util::StreamExt;
use futures_util::future::join_all;

use super::{events, take, texts};

// No call wrote these rows, so no spec can follow them.
on_both!([]:
    interleaved_groups_fold_whole,
    a_placeholder_is_in_neither_lane,
    racing_folds_stay_dense,
    scattered_groups_become_unbroken_runs,
    another_replica_carries_on_a_fold,
);

on_both!([LogSpec]:
    every_replica_hears_the_same,
    concurrent_readers_get_their_own_pages,
    a_group_may_outgrow_a_fold_and_a_page,
    a_repeated_transaction_is_rolled_back_whole,
    trimming_waits_for_subscribers_and_tells_listeners,
);

/// Commits a row for each of `groups` under the numbers from 1, with `None` for a placeholder.
/// Publishers interleave only inside a statement, which a test cannot arrange.
async fn deal(client: &Client, groups: &[Option<u128>]) {
    let rows = groups.iter().zip(1..).map(|(group, number)| {
        let placeholder = LogEvent::placeholder(Position(number));
        let Some(id) = group else { return placeholder };
        LogEvent {
            mark: Some(Mark::Unfolded),
            group_id: Id::from(*id),
            last: !groups[number as usize..].contains(group),
            version: 1,
            payload: Some([].into()),
            ..placeholder
        }
    });
    let action = Insert::rows(rows).action().unwrap();
    let mut transaction = client.begin().await.unwrap();
    transaction.send(client, vec![Statement { site: "deal", action }]).await.unwrap();
    transaction.commit().await.unwrap();
}

async fn fold_all(client: &Client, limit: u32) {
    while client.call(Fold { limit }).await.unwrap().more {}
}

async fn commit_lane(client: &Client) -> Vec<Entry> {
    let page = client.log().page(Lane::Commit, None, 1024).await.unwrap();
    page.entries.into_iter().map(Result::unwrap).collect()
}

fn places(entries: &[Entry]) -> Vec<(i64, i64, bool)> {
    entries.iter().map(|entry| (entry.position.0, entry.sequence.0, entry.last)).collect()
}

/// What [`deal`] must fold to: whole groups, by lowest member.
fn runs(groups: &[Option<u128>]) -> Vec<(i64, i64, bool)> {
    let mut members = BTreeMap::<_, Vec<i64>>::new();
    groups
        .iter()
        .zip(1..)
        .for_each(|(group, number)| members.entry(group).or_default().push(number));
    let mut members: Vec<_> = members.into_values().collect();
    members.sort();
    let flagged = members.iter().flat_map(|run| run.iter().map(|n| (*n, run.last() == Some(n))));
    flagged.zip(1..).map(|((number, last), position)| (position, number, last)).collect()
}

async fn interleaved_groups_fold_whole(client: Replica) {
    deal(&client, &[1, 2, 2, 1].map(Some)).await;
    fold_all(&client, 100).await;
    let expected = [(1, 1, false), (2, 4, true), (3, 2, false), (4, 3, true)];
    assert_eq!(places(&commit_lane(&client).await), expected);
    let beyond = client.log().page(Lane::Commit, Some(Position(4)), 10).await.unwrap();
    assert_eq!(beyond.entries, []);
}

async fn a_placeholder_is_in_neither_lane(client: Replica) {
    deal(&client, &[Some(1), None, Some(2)]).await;
    fold_all(&client, 100).await;
    assert_eq!(places(&commit_lane(&client).await), [(1, 1, true), (2, 3, true)]);
    let inserted = take(&client, &mut client.log().listen(Lane::Insert, None), 2).await;
    assert_eq!(places(&inserted), [(1, 1, true), (3, 3, true)]);
}

async fn racing_folds_stay_dense(one: Replica) {
    let other = one.environment.new_client().await;
    let groups: Vec<_> = (0..200).map(|number| Some(number % 31)).collect();
    deal(&one, &groups).await;
    join_all([(&*one, 5), (&other, 9), (&*one, 20), (&other, 1)].map(|(c, n)| fold_all(c, n)))
        .await;
    assert_eq!(places(&commit_lane(&one).await), runs(&groups));
}

async fn scattered_groups_become_unbroken_runs(client: Replica) {
    let random = |number: u32| u128::from(Id::of(&[&number.to_be_bytes()]).0[0] % 20);
    let groups: Vec<_> = (0..300).map(|number| Some(random(number))).collect();
    deal(&client, &groups).await;
    fold_all(&client, 64).await;
    let lane = commit_lane(&client).await;
    assert_eq!(places(&lane), runs(&groups));
    assert_eq!(lane.iter().filter(|entry| entry.last).count(), 20);
}

async fn another_replica_carries_on_a_fold(one: Replica) {
    let other = one.environment.new_client().await;
    deal(&one, &[9, 1, 2, 3, 9].map(Some)).await;
    let first = one.call(Fold { limit: 1 }).await.unwrap();
    assert_eq!(first.sequences, [Position(1), Position(5)]);
    let lane = take(&other, &mut other.log().listen(Lane::Commit, None), 5).await;
    let expected = [(1, 1, false), (2, 5, true), (3, 2, true), (4, 3, true), (5, 4, true)];
    assert_eq!(places(&lane), expected);
}

async fn every_replica_hears_the_same(one: Replica) {
    let other = one.environment.new_client().await;
    let mut listeners = [&*one, &other].map(|client| client.log().listen(Lane::Commit, None));
    for (client, group) in [(&*one, ["a", "b"]), (&other, ["c", "d"]), (&*one, ["e", "f"])] {
        client.log().publish(events(group)).await.unwrap();
    }
    let heard = take(&one, &mut listeners[0], 6).await;
    assert_eq!(texts(&heard), ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(take(&other, &mut listeners[1], 6).await, heard);
}

async fn a_group_may_outgrow_a_fold_and_a_page(client: Replica) {
    let log = client.log();
    log.publish(vec![Payload::new("many"); 5000]).await.unwrap();
    log.publish(events(["one"])).await.unwrap();
    let lane = take(&client, &mut log.listen(Lane::Commit, None), 5001).await;
    let ends = lane.iter().filter(|entry| entry.last).map(|entry| entry.position.0);
    assert_eq!(ends.collect::<Vec<_>>(), [5000, 5001]);
    assert_eq!(log.trim(Position(4999)).await, Ok(Position::START));
    assert_eq!(log.trim(Position(5000)).await, Ok(Position(5000)));
}

async fn a_repeated_transaction_is_rolled_back_whole(client: Replica) {
    let (log, mail) = (client.log(), client.queue("mail"));
    let order = async |key: &str, event: &str| {
        let mut transaction = log.begin().await.unwrap();
        transaction.identify("order 17");
        transaction.publish(Payload::new(event));
        mail.enqueue_in(&mut transaction, Message::new(key, Payload::new(""))).await.unwrap();
        transaction.commit().await
    };
    assert_eq!(order("first", "paid").await, Ok(Done::first(vec![Position(1)])));
    assert_eq!(order("second", "paid").await, Ok(Done::repeat(vec![Position(1)])));
    assert_eq!(order("third", "lost").await, Err(Error::Refused(Conflict)));
    assert_eq!(mail.stats().await.unwrap().ready, 1);
    assert_eq!(log.status().await.unwrap().last_sequence, Position(1));
}

async fn trimming_waits_for_subscribers_and_tells_listeners(client: Replica) {
    let (log, subscriber) = (client.log(), client.log().subscriber("totals"));
    assert_eq!(subscriber.subscribe().await, Ok(true));
    log.publish(events(["a", "b"])).await.unwrap();
    log.publish(events(["c"])).await.unwrap();
    log.fold().await.unwrap();
    assert_eq!(log.trim(Position(3)).await, Ok(Position::START));

    let stale = Err(Error::Refused(Refusal::Stale { checkpoint: Position(2) }));
    for expected in [Ok(()), stale] {
        let mut transaction = client.begin().await.unwrap();
        assert_eq!(
            subscriber.advance_in(&mut transaction, Position(0), Position(2)).await,
            expected
        );
        transaction.commit().await.unwrap();
    }
    assert_eq!(log.trim(Position(3)).await, Ok(Position(2)));
    assert_eq!(texts(&subscriber.next_batch().await.unwrap().unwrap().entries), ["c"]);

    let gone = ListenError::Ended(Error::Refused(Refusal::Trimmed { through: Position(2) }));
    let late: Vec<_> = log.listen(Lane::Commit, Some(Position(1))).collect().await;
    assert_eq!(late, [Err(gone)]);
}

async fn concurrent_readers_get_their_own_pages(replica: Replica) {
    let log = replica.log();
    for text in ["a", "b", "c"] {
        log.publish([Payload::new(text)]).await.unwrap();
    }
    log.fold().await.unwrap();
    log.trim(Position(1)).await.unwrap();
    let asked = [(None, 9), (Some(0), 9), (Some(1), 1), (Some(2), 9), (Some(1), 1)];
    let pages = asked.map(|(after, limit)| log.page(Lane::Commit, after.map(Position), limit));
    let pages = join_all(pages).await.into_iter();
    let got: Vec<_> = pages.map(|page| page.map(|it| (it.entries.len(), it.through.0))).collect();
    let trimmed = Err(Error::Refused(Refusal::Trimmed { through: Position(1) }));
    assert_eq!(got, [Ok((2, 3)), trimmed, Ok((1, 2)), Ok((1, 3)), Ok((1, 2))]);
}
