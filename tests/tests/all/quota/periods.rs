//! Allowances, and the ends of months.

use fencepost_pg::postgres::Schema;
use fencepost_pg::{Client, Options, Timestamp};
use fencepost_sim::server::connect;

use super::*;

on_both!([QuotaSpec]:
    an_allowance_lapses_and_a_top_up_does_not,
    allowance_that_returns_after_its_period_has_expired,
    unspent_units_are_top_ups_first,
    missed_months_do_not_add_up,
    a_schedule_cannot_be_toggled_for_a_second_allowance,
    a_lapsed_allowance_is_not_granted_before_a_sweep,
    an_allowance_that_would_overflow_is_refused,
);

/// Midnight UTC on the first of February and of March 2028, and of January 2029.
const FEBRUARY: Timestamp = Timestamp(1_832_976_000_000_000);
const MARCH: Timestamp = Timestamp(1_835_481_600_000_000);
const NEW_YEAR: Timestamp = Timestamp(1_861_920_000_000_000);

async fn scheduled(replica: Replica, top_ups: u32, allowance: u32) -> Books {
    let books = open(replica, top_ups, plain()).await;
    let set = books.admin.set_schedule("a", Some(allowance.into())).await.unwrap();
    assert_eq!(set.value.after.balance(), top_ups.into());
    assert_eq!(books.roll_at(start()).await, Some(FEBRUARY));
    books
}

impl Books {
    async fn go_to(&self, time: Timestamp) {
        self.replica.skip(time.since(self.replica.environment.clock())).await;
    }

    /// The end of the period that a roll at `time` starts, if it starts one.
    async fn roll_at(&self, time: Timestamp) -> Option<Timestamp> {
        self.go_to(time).await;
        self.quota.roll(256).await.unwrap().pop().map(|rolled| rolled.period_end)
    }
}

async fn an_allowance_lapses_and_a_top_up_does_not(replica: Replica) {
    let books = scheduled(replica, 0, 500).await;
    let receipt = books.admin.deposit("payment", "a", 70.into()).await.unwrap().value;
    assert_eq!((receipt.before.unwrap().top_ups.get(), receipt.after.top_ups.get()), (0, 70));
    assert_eq!(books.terms().await, [570, 0, 0, 0]);
    assert_eq!(books.roll_at(FEBRUARY - Span(1)).await, None);
    assert_eq!(books.roll_at(FEBRUARY).await, Some(MARCH));
    assert_eq!(books.terms().await, [570, 0, 0, 500]);
}

async fn lease_across_the_month_end(books: &Books, [units, used, unspent]: [u32; 3]) {
    books.go_to(FEBRUARY - Span::seconds(30)).await;
    let grant = books.lease(units).await;
    books.roll_at(FEBRUARY).await.unwrap();
    books.report(&grant, used).await;
    books.release(&grant, unspent).await;
}

async fn allowance_that_returns_after_its_period_has_expired(replica: Replica) {
    let books = scheduled(replica, 0, 500).await;
    lease_across_the_month_end(&books, [200, 50, 150]).await;
    assert_eq!(books.terms().await, [500, 50, 0, 450]);
}

async fn unspent_units_are_top_ups_first(replica: Replica) {
    let books = scheduled(replica, 100, 60).await;
    lease_across_the_month_end(&books, [160, 10, 150]).await;
    assert_eq!(books.terms().await, [160, 10, 0, 50]);
}

async fn missed_months_do_not_add_up(replica: Replica) {
    let books = scheduled(replica, 0, 10).await;
    assert_eq!(books.roll_at(MARCH - Span(1)).await, Some(MARCH));
    assert_eq!(books.roll_at(NEW_YEAR - Span::days(40)).await, Some(NEW_YEAR - Span::days(31)));
    assert_eq!(books.roll_at(NEW_YEAR).await, Some(NEW_YEAR + Span::days(31)));
    assert_eq!(books.roll_at(NEW_YEAR - Span::hours(1)).await, None);
    assert_eq!(books.terms().await, [10, 0, 0, 30]);
}

async fn a_schedule_cannot_be_toggled_for_a_second_allowance(replica: Replica) {
    let books = scheduled(replica, 0, 10).await;
    books.admin.set_schedule("a", None).await.unwrap();
    books.admin.set_schedule("a", Some(99.into())).await.unwrap();
    assert_eq!(books.roll_at(start()).await, None);
    books.admin.set_schedule("a", None).await.unwrap();
    assert_eq!(books.roll_at(MARCH).await, None);
    assert_eq!(books.terms().await, [10, 0, 0, 0]);
}

async fn a_lapsed_allowance_is_not_granted_before_a_sweep(replica: Replica) {
    let books = scheduled(replica, 0, 500).await;
    books.admin.set_schedule("a", Some(5.into())).await.unwrap();
    books.go_to(FEBRUARY).await;
    let grant = books.lease(500).await;
    assert_eq!((grant.units.get(), grant.budget.period_end), (5, Some(MARCH)));
    books.release(&grant, 5).await;

    books.go_to(MARCH).await;
    books.admin.set_schedule("a", None).await.unwrap();
    assert_eq!(books.terms().await, [0, 0, 0, 505]);
}

async fn an_allowance_that_would_overflow_is_refused(replica: Replica) {
    let books = open(replica, 1, plain()).await;
    books.admin.set_schedule("a", Some(Amount::MAX)).await.unwrap();
    assert_eq!(books.quota.roll(1).await.unwrap()[0].deposited, None);
    assert_eq!(books.roll_at(start()).await, None);
    assert_eq!(books.terms().await, [1, 0, 0, 0]);
}

#[tokio::test]
async fn periods_turn_in_utc_whatever_the_servers_time_zone() {
    let scratch = fencepost_tests::scratch().await;
    let schema = Schema::new(scratch.schema()).unwrap();
    let separator = if scratch.url().contains('?') { '&' } else { '?' };
    let url = format!("{}{separator}options=-c%20TimeZone%3DAsia/Tokyo", scratch.url());
    let mut server = connect(&url).await.unwrap();
    assert_eq!(
        server.query_one("SHOW TimeZone", &[]).await.unwrap().get::<_, &str>(0),
        "Asia/Tokyo"
    );
    schema.migrate(&mut server).await.unwrap();
    let quota =
        Client::connect_with(&url, schema.clone(), Options::default()).await.unwrap().quota();
    let admin = quota.admin(Actor::operator("ops"));
    admin.create("a", Opening::default()).await.unwrap();
    admin.set_schedule("a", Some(10.into())).await.unwrap();

    for (in_tokyo, period_end) in [
        ("2028-12-01 08:59:59", Some(NEW_YEAR - Span::days(31))),
        ("2029-01-01 08:59:59", Some(NEW_YEAR)),
        ("2029-01-01 08:59:59.999999", None),
        ("2029-01-01 09:00:00", Some(NEW_YEAR + Span::days(31))),
    ] {
        let clock = schema.qualify("clock");
        let set = format!(
            "CREATE OR REPLACE FUNCTION {clock}() RETURNS timestamptz LANGUAGE sql AS $$ SELECT timestamptz '{in_tokyo}' $$"
        );
        server.batch_execute(&set).await.unwrap();
        let rolled = quota.roll(1).await.unwrap().pop();
        assert_eq!(rolled.map(|rolled| rolled.period_end), period_end, "at {in_tokyo}");
    }
}
