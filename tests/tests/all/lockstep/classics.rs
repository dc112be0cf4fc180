//! The well-known cases of read committed. Each is asserted of the simulated database, and then
//! confirmed by Postgres.

use fencepost_core::storage::{Range, Value};
use fencepost_core::transaction::Delete;
use fencepost_sim::database::SequenceFate;

use super::*;

#[tokio::test]
async fn a_dirty_write_waits() {
    let mut story = Story::new();
    let [first, second] = story.begin();
    story.run(first, set(1, 11));
    story.block(second, set(1, 12));
    story.run(first, set(2, 21));
    story.commit(first);
    answer(story.resume(second));
    story.run(second, set(2, 22));
    story.commit(second);
    assert_eq!(balances(story.run(first, get([1, 2]))), [12, 22]);
    assert_eq!(story.confirm().await.waits, 1);
}

#[tokio::test]
async fn an_aborted_write_is_never_read() {
    let mut story = Story::new();
    let [writer, reader] = story.begin();
    story.run(writer, set(1, 99));
    assert_eq!(balances(story.run(reader, get([1]))), [10]);
    story.run(writer, Action::Rollback);
    assert_eq!(balances(story.run(reader, get([1]))), [10]);
    story.confirm().await;
}

#[tokio::test]
async fn an_update_is_lost_unless_it_is_guarded() {
    let mut story = Story::new();
    let [first, blind, guarded] = story.begin();
    story.run(first, set(1, 11));
    let columns = [Account::balance];
    story.block(guarded, Update::guarded(&columns, &columns, [(account(1, 10), account(1, 13))]));
    story.commit(first);
    assert_eq!(answer(story.resume(guarded)).rows.len(), 0);
    // The row that failed the guard stays locked.
    story.block(blind, set(1, 12));
    story.commit(guarded);
    assert_eq!(answer(story.resume(blind)).rows.len(), 1);
    story.commit(blind);
    assert_eq!(story.confirm().await.waits, 2);
}

#[tokio::test]
async fn reads_skew_except_in_a_snapshot() {
    let mut story = Story::new();
    let ([writer, reader], snapshot) = (story.begin(), story.begin_as(Mode::Snapshot(PATIENCE)));
    story.run(reader, get([1]));
    story.run(snapshot, get([1]));
    story.run(writer, Update::rows(&[Account::balance], [account(1, 5), account(2, 25)]));
    story.commit(writer);
    assert_eq!(balances(story.run(reader, get([2]))), [25]);
    assert_eq!(balances(story.run(snapshot, get([2]))), [20]);
    story.confirm().await;
}

#[tokio::test]
async fn writes_skew() {
    let mut story = Story::new();
    let [left, right] = story.begin();
    for (session, id) in [(left, 1), (right, 2)] {
        assert_eq!(balances(story.run(session, get([1, 2]))), [10, 20]);
        story.run(session, set(id, 0));
    }
    story.commit(left);
    story.commit(right);
    assert_eq!(balances(story.run(left, get([1, 2]))), [0, 0]);
    assert_eq!(story.confirm().await.waits, 0);
}

#[tokio::test]
async fn skip_locked_passes_over_held_rows() {
    let mut story = Story::new();
    let first_free = || Account::BALANCE.scan(Range::under(key![]), 1).for_update().skip_locked();
    let sessions: [_; 3] = story.begin();
    let won = sessions.map(|session| balances(story.run(session, first_free())));
    assert_eq!(won, [vec![10], vec![20], vec![]]);
    story.confirm().await;
}

#[tokio::test]
async fn a_waiter_checks_the_newest_version_against_its_range() {
    let mut story = Story::new();
    let [writer, scanner] = story.begin();
    story.run(writer, set(1, 50));
    let poor = Range::under(key![]).before(key![30_i64]);
    story.block(scanner, Account::BALANCE.scan(poor, 1).for_update());
    story.commit(writer);
    assert_eq!(balances(answer(story.resume(scanner))), [20]);
    story.confirm().await;
}

#[tokio::test]
async fn a_row_that_is_deleted_and_inserted_again_is_another_row() {
    let mut story = Story::new();
    let [writer, waiter] = story.begin();
    story.run(writer, Delete::<Account>::keys(keys([1])));
    story.run(writer, Insert::rows([account(1, 11)]));
    story.block(waiter, get([1]).for_update());
    story.commit(writer);
    assert_eq!(answer(story.resume(waiter)).rows.len(), 0);
    assert_eq!(balances(story.run(waiter, get([1]).for_update())), [11]);
    story.confirm().await;
}

#[tokio::test]
async fn an_insert_waits_on_a_unique_key() {
    let mut story = Story::new();
    let [undone, winner, loser] = story.begin();
    story.run(undone, Insert::rows([account(3, 1)]));
    story.block(winner, Insert::rows([account(3, 2)]).or_skip());
    story.run(undone, Action::Rollback);
    assert_eq!(answer(story.resume(winner)).rows.len(), 1);
    story.block(loser, Insert::rows([account(3, 3)]));
    story.commit(winner);
    assert_eq!(cause(story.resume(loser)), Cause::Duplicate);
    assert_eq!(cause(story.send(loser, get([3]))), Cause::Rejected);
    assert_eq!(cause(story.send(loser, Action::Commit)), Cause::Rejected);
    assert_eq!(story.confirm().await.waits, 2);
}

#[tokio::test]
async fn the_statement_that_closes_a_cycle_is_the_victim() {
    let mut story = Story::new();
    let [first, second] = story.begin();
    story.run(first, get([1]).for_share());
    story.run(second, get([1]).for_share());
    story.block(first, set(1, 11));
    assert_eq!(cause(story.send(second, set(1, 12))), Cause::Deadlock);
    answer(story.resume(first));
    assert_eq!(story.confirm().await.deadlocks, 1);
}

#[tokio::test]
async fn a_lock_time_out_frees_the_waiters_own_locks() {
    let mut story = Story::new();
    let [holder, waiter] = story.begin();
    story.run(holder, set(2, 21));
    story.block(waiter, get([1, 2]).for_update());
    story.0.time_out(waiter);
    assert_eq!(cause(story.resume(waiter)), Cause::LockTimeout);
    story.run(holder, set(1, 11));
    assert_eq!(story.confirm().await.lock_timeouts, 1);
}

#[tokio::test]
async fn a_crash_loses_open_work_and_may_skip_numbers() {
    let mut story = Story::new();
    let [holder, waiter] = story.begin();
    let draw = || Action::Draw { sequence: &NUMBERS, count: 1 };
    story.run(holder, draw());
    story.run(holder, set(1, 11));
    story.block(waiter, set(1, 12));
    story.0.crash(SequenceFate::Jump(32));
    let [after] = story.begin();
    assert_eq!(*story.run(after, draw()).rows[0], [Value::Int(34)]);
    assert_eq!(balances(story.run(after, get([1]).for_update())), [10]);
    assert_eq!(story.confirm().await.crashes, 1);
}
