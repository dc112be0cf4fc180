//! Statements cost what they touch, whatever the planner believed when it cached them (ALL-7).

use fencepost_core::key;
use fencepost_core::storage::Range;
use fencepost_core::transaction::{Delete, Update};

use super::*;

/// Every form of read and write, for one row and for two.
fn probes() -> Vec<Action> {
    let show = || Text::from("a");
    let mut actions = Vec::new();
    for numbers in [9_000..9_001, 9_002..9_004] {
        let seats = || numbers.clone().map(|number| seat(number, number));
        let keys = || numbers.clone().map(|number| key![show(), number]);
        let priced = || keys().map(Range::under);
        let later = keys().map(|at| {
            Range::under(key![show()]).after(key![9_000_i64, 0_i64]).before(at[1..].into())
        });
        let due = keys().map(|_| Range::under(key![show()]).due());
        actions.extend([
            action(Seat::KEY.get(keys()).for_update()),
            action(Seat::KEY.get(keys()).limit_bytes(Seat::show, 1)),
            action(Seat::PRICE.scan_each(priced(), 1)),
            action(Seat::PRICE.scan_each(priced(), 1).for_update().limit_bytes(Seat::show, 1)),
            action(Seat::PRICE.scan_each(later, 1).descending()),
            action(Seat::HELD.scan_each(due, 1).for_update().skip_locked()),
            action(Seat::PRICE.count(priced().next().unwrap())),
            action(Update::guarded(&[Seat::price], &[Seat::price], seats().zip(seats()))),
            action(Delete::<Seat>::keys(keys())),
        ]);
    }
    actions
}

/// The pages of the seats and their indexes that the open transaction has read.
async fn pages_read(theatre: &Theatre, session: &Session) -> i64 {
    let sql = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class \
               WHERE relnamespace = '$schema'::regnamespace";
    session.client().query_one_scalar(&theatre.expand(sql), &[]).await.unwrap()
}

#[tokio::test]
async fn plans_cached_under_any_statistics_probe_their_index() {
    let one_seat_a_show = "INSERT INTO $seats SELECT n, 1, 1, now() FROM generate_series(1, 50) n";
    let pasts: [&[&str]; 3] =
        [&[], &["VACUUM ANALYZE $seats"], &[one_seat_a_show, "ANALYZE $seats"]];
    for past in pasts {
        let theatre = Theatre::new().await;
        theatre.execute("ALTER TABLE $seats SET (autovacuum_enabled = off)").await;
        for sql in past {
            theatre.execute(sql).await;
        }
        let mut session = theatre.session().await;
        send(&mut session, [BEGIN].into_iter().chain(probes())).await.unwrap();
        let fill = "INSERT INTO $seats SELECT 'a', n, n, now() FROM generate_series(1, 20000) n";
        theatre.execute(fill).await;

        for probe in probes() {
            let before = pages_read(&theatre, &session).await;
            let answers = send(&mut session, [probe.clone()]).await.unwrap();
            let pages = pages_read(&theatre, &session).await - before;
            let sql = theatre.schema.render(&probe);
            // Updating two rows takes 26. A walk over the smallest index takes more than 70.
            assert!(
                (1..40).contains(&pages),
                "after {past:?}, {pages} pages for {sql}: {answers:?}"
            );
        }
    }
}
