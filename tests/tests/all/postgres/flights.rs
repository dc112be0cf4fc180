//! Flights that go wrong, and what the client is told.

use std::time::Duration;

use fencepost_core::key;
use fencepost_core::storage::{Range, Value};
use fencepost_core::transaction::{Delete, Insert, Update};
use fencepost_pg::platform::{Cause, Platform};
use futures_util::StreamExt;

use super::*;

fn insert(seats: impl IntoIterator<Item = Seat>) -> Action {
    action(Insert::rows(seats))
}

async fn cause(session: &mut Session, actions: impl IntoIterator<Item = Action>) -> Cause {
    send(session, actions).await.unwrap_err().cause
}

#[tokio::test]
async fn one_row_and_many_rows_get_the_same_answers() {
    let theatre = Theatre::new().await;
    let mut session = theatre.session().await;
    for numbers in [1..2, 2..5] {
        let seats = |price| numbers.clone().map(move |number| seat(number, price));
        let keys = || numbers.clone().map(|number| key![Text::from("a"), number]);
        let shows = ["a", "b"].into_iter().take(seats(0).count());
        let due = shows.map(|show| Range::under(key![Text::from(show)]).due());
        let sales = numbers.clone().map(|number| Sale { number, keep_until: Timestamp::MAX });
        let flight = [
            BEGIN,
            action(Insert::rows(seats(5)).stamp(Seat::held_until)),
            action(Update::guarded(&[Seat::price], &[Seat::price], seats(5).zip(seats(7)))),
            action(Seat::KEY.get(keys()).for_update()),
            action(Seat::HELD.scan_each(due, 10).for_share().skip_locked()),
            action(Insert::rows(sales).number(Sale::number, &SALES)),
            action(Delete::guarded(&[Seat::price], seats(5))),
            action(Delete::<Seat>::keys(keys())),
            Action::Commit,
        ];
        let answers = send(&mut session, flight).await.unwrap();

        let stamped = seats(7).map(|seat| Seat { held_until: answers[1].clock, ..seat }.encode());
        assert_eq!(answers[3].rows, stamped.collect::<Vec<_>>());
        assert_eq!(answers[4].rows, answers[3].rows);
        assert_eq!(answers[5].rows[0][0], Value::Int(numbers.start));
        assert!(answers[6].rows.is_empty());
        for hit in [&answers[2], &answers[7]] {
            assert!(hit.rows.iter().map(|row| Seat::TABLE.key.key_of(row)).eq(keys()));
        }
    }
}

#[tokio::test]
async fn a_transaction_of_one_statement_commits_or_fails_like_any_other() {
    let theatre = Theatre::new().await;
    let (mut session, mut other) = (theatre.session().await, theatre.session().await);
    // Only the first transaction of a session has to bring its settings.
    for number in [1, 2] {
        send(&mut session, [BEGIN, insert([seat(number, 0)]), Action::Commit]).await.unwrap();
    }
    let half_new = [BEGIN, insert([seat(0, 0), seat(2, 0)]), Action::Commit];
    assert_eq!(cause(&mut session, half_new).await, Cause::Duplicate);

    send(&mut other, [BEGIN, insert([seat(3, 0)])]).await.unwrap();
    let blocked = [BEGIN, insert([seat(3, 0)]), Action::Commit];
    assert_eq!(cause(&mut session, blocked).await, Cause::LockTimeout);
    let all = action(Seat::KEY.scan(Range::under(key![]), 10));
    assert_eq!(send(&mut other, [all, Action::Rollback]).await.unwrap()[0].rows.len(), 3);
}

#[tokio::test]
async fn a_commit_behind_a_failure_is_a_failure() {
    let theatre = Theatre::new().await;
    let mut session = theatre.session().await;
    let flight = [BEGIN, insert([seat(1, 0)]), insert([seat(1, 0)]), Action::Commit];
    assert_eq!(cause(&mut session, flight).await, Cause::Duplicate);

    assert_eq!(cause(&mut session, [BEGIN, insert([seat(1, -1)])]).await, Cause::Rejected);
    assert_eq!(cause(&mut session, [Action::Commit]).await, Cause::Rejected);

    send(&mut session, [BEGIN, insert([seat(2, 0)]), Action::Commit]).await.unwrap();
    assert_eq!(theatre.seats().await, 1);
}

#[tokio::test]
async fn a_statement_that_cannot_be_encoded_commits_nothing() {
    let theatre = Theatre::new().await;
    let mut session = theatre.session().await;
    send(&mut session, [BEGIN, insert([seat(1, 0)])]).await.unwrap();
    let mistyped = action(Delete::<Seat>::keys([key![1_i64, 1_i64]]));
    assert_eq!(cause(&mut session, [mistyped, Action::Commit]).await, Cause::Rejected);

    send(&mut session, [BEGIN, Action::Commit]).await.unwrap();
    assert_eq!(theatre.seats().await, 0);
}

#[tokio::test]
async fn a_commit_after_the_callers_own_sql_failed_is_a_failure() {
    let theatre = Theatre::new().await;
    let mut session = theatre.session().await;
    send(&mut session, [Action::Begin(Mode::Caller), insert([seat(1, 0)])]).await.unwrap();
    session.client().batch_execute("SELECT 1 / 0").await.unwrap_err();
    assert_eq!(cause(&mut session, [Action::Commit]).await, Cause::Rejected);
    assert_eq!(theatre.seats().await, 0);
}

#[tokio::test]
async fn a_lock_wait_times_out_and_a_dropped_session_lets_go() {
    let theatre = Theatre::new().await;
    let (mut holder, mut waiter) = (theatre.session().await, theatre.session().await);
    send(&mut holder, [BEGIN, insert([seat(1, 0)])]).await.unwrap();
    let flight = [BEGIN, insert([seat(1, 0)]), Action::Commit];
    assert_eq!(cause(&mut waiter, flight).await, Cause::LockTimeout);

    drop(holder);
    let patient = [Action::Begin(Mode::Caller), insert([seat(1, 0)]), Action::Commit];
    send(&mut waiter, patient).await.unwrap();
}

#[tokio::test]
async fn a_session_that_is_ended_or_cannot_write_is_lost() {
    let theatre = Theatre::new().await;
    for sabotage in
        ["SET default_transaction_read_only = on", "SELECT pg_terminate_backend(pg_backend_pid())"]
    {
        let mut session = theatre.session().await;
        let _ = session.client().batch_execute(sabotage).await;
        let flight = [BEGIN, insert([seat(1, 0)]), Action::Commit];
        assert_eq!(cause(&mut session, flight).await, Cause::Lost);
        assert!(session.is_closed());
    }
}

#[tokio::test]
async fn each_transaction_has_its_own_settings_whatever_came_before() {
    let theatre = Theatre::new().await;
    let url = format!("{}&options=-csynchronous_commit%3Doff", theatre.scratch.url());
    let mut session = Postgres::new(&url, theatre.schema.clone()).unwrap().session().await.unwrap();
    let show = "SELECT concat_ws(' ', current_setting('synchronous_commit'), \
                current_setting('enable_seqscan'), current_setting('lock_timeout'))";
    let patient = Mode::Snapshot(Patience { lock: Span::seconds(5), ..PATIENCE });
    let modes = [
        (Mode::Write(PATIENCE), "on off 200ms"),
        (patient, "on off 5s"),
        (Mode::Caller, "on on 0"),
    ];
    let unsendable = || action(Delete::<Seat>::keys([key![true]]));
    for (mode, expected) in [0, 0, 1, 0, 2, 2, 1, 2, 0].map(|place| modes[place]) {
        send(&mut session, [Action::Begin(mode), unsendable(), Action::Commit]).await.unwrap_err();
        send(&mut session, [Action::Begin(mode)]).await.unwrap();
        let settings: String = session.client().query_one_scalar(show, &[]).await.unwrap();
        assert_eq!(settings, expected);
        send(&mut session, [Action::Rollback]).await.unwrap();
    }
}

#[tokio::test]
async fn a_frozen_client_loses_its_locks_even_in_the_middle_of_an_answer() {
    let theatre = Theatre::new().await;
    theatre.execute("INSERT INTO $seats VALUES ('a', 1, 1)").await;
    let lock = || action(Seat::KEY.get([key![Text::from("a"), 1_i64]]).for_update());
    let hasty = Mode::Write(Patience { idle: Span::millis(500), ..PATIENCE });
    for answer in ["SELECT", "SELECT repeat('x', 1000000) FROM generate_series(1, 500)"] {
        let (mut frozen, mut waiter) = (theatre.session().await, theatre.session().await);
        send(&mut frozen, [Action::Begin(hasty), lock()]).await.unwrap();
        let _unread = frozen.client().simple_query_raw(answer).await.unwrap();
        let wait = send(&mut waiter, [Action::Begin(Mode::Caller), lock(), Action::Commit]);
        tokio::time::timeout(Duration::from_secs(30), wait).await.expect(answer).unwrap();
    }
}

#[tokio::test]
async fn listeners_hear_topics_until_their_connection_goes() {
    let theatre = Theatre::new().await;
    let mut topics = theatre.platform().listen().await.unwrap();
    let notify = Action::Notify { topics: vec!["it's".into()] };
    send(&mut theatre.session().await, [notify]).await.unwrap();
    assert_eq!(topics.next().await.as_deref(), Some("it's"));

    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
               WHERE application_name = '$schema' AND query LIKE 'LISTEN%'";
    theatre.execute(end).await;
    assert_eq!(topics.next().await, None);
}
