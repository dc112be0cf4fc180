//! Creating, upgrading and recognising the schema.

use fencepost_pg::postgres::{Migration, SchemaError};
use futures_util::future::join_all;

use super::*;

table! {
    pub struct NamedSeat in "se\"ats" {
        show: Text,
        number: i64,
        price: i64,
        held_until: Option<Timestamp>,
        guest: Option<Text>,
    }
    key [show, number],
    unique GUEST [guest],
    index PRICE [show, price],
    index HELD [show, held_until],
    check NotNegative(price),
}

#[tokio::test]
async fn replicas_that_migrate_at_once_apply_it_once() {
    let theatre = Theatre::unbuilt().await;
    theatre.execute("DROP SCHEMA $schema").await;
    let schema = Schema::new(theatre.schema.name()).unwrap().with(THEATRE).unwrap();
    let refusal = schema.check(&theatre.admin).await.unwrap_err().to_string();
    assert!(refusal.contains("does not exist: run `fencepost db migrate --schema"), "{refusal}");

    let replica = async |_| schema.migrate(&mut connect(theatre.scratch.url()).await?).await;
    let done: Vec<_> =
        join_all((0..6).map(replica)).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(done.iter().filter(|done| **done == Migration::Applied).count(), 1);
    schema.check(&theatre.admin).await.unwrap();
}

#[tokio::test]
async fn migrating_a_current_schema_waits_for_no_table() {
    let theatre = Theatre::new().await;
    theatre.execute("BEGIN; LOCK $seats, $schema.sales").await;
    let mut replica = connect(theatre.scratch.url()).await.unwrap();
    assert_eq!(theatre.schema.migrate(&mut replica).await, Ok(Migration::Current));
}

#[tokio::test]
async fn the_printed_sql_makes_the_schema_under_any_name_and_can_be_repeated() {
    let theatre = Theatre::unbuilt().await;
    let name = format!("{} \"Ö\"; '$$\\", theatre.schema.name());
    let schema = Schema::new(&name).unwrap().with(THEATRE).unwrap();
    let script = schema.sql(None).unwrap().replace("COMMIT;", "");
    theatre.admin.batch_execute(&script.repeat(2)).await.unwrap();
    schema.check(&theatre.admin).await.unwrap();
}

#[tokio::test]
async fn look_alikes_are_refused_and_left_alone() {
    for (change, complaint) in [
        ("ALTER TABLE $seats ALTER price TYPE integer", "price integer"),
        ("ALTER TABLE $seats ALTER show TYPE text COLLATE \"POSIX\"", "show text COLLATE"),
        ("ALTER TABLE $seats ALTER price DROP NOT NULL", "price bigint NOT NULL"),
        ("ALTER TABLE $seats DROP held_until", "held_until"),
        ("ALTER TABLE $seats ADD extra int NOT NULL", "extra integer"),
        ("ALTER TABLE $seats SET UNLOGGED", "unlogged"),
        ("ALTER TABLE $seats ENABLE ROW LEVEL SECURITY", "row security"),
        ("ALTER TABLE $schema.sales DROP CONSTRAINT sales_key", "primary key on sales"),
        ("CREATE UNIQUE INDEX ON $seats (price)", "unique index"),
        ("DROP TABLE $schema.sales", "table sales"),
        (
            "DROP TABLE $schema.sales, $schema.fencepost_versions; CREATE TABLE $schema.sales (a int)",
            "sales.number",
        ),
    ] {
        let mut theatre = Theatre::new().await;
        theatre.execute(change).await;
        let refusal = theatre.schema.migrate(&mut theatre.admin).await.unwrap_err();
        assert!(matches!(refusal, SchemaError::Foreign { .. }), "{change}: {refusal}");
        assert!(refusal.to_string().contains(complaint), "{change}: {refusal}");
        theatre.schema.check(&theatre.admin).await.unwrap_err();
    }
}

/// Asserts that `check`, `migrate` and the printed script all refuse the schema and name the object.
async fn assert_name_conflict(theatre: &mut Theatre, expected: &str) {
    let checked = theatre.schema.check(&theatre.admin).await;
    let migrated = theatre.schema.migrate(&mut theatre.admin).await.map(drop);
    for result in [migrated, checked] {
        let Err(error @ SchemaError::Foreign { .. }) = result else {
            panic!("{expected}: {result:?}")
        };
        assert!(error.to_string().contains(expected), "{expected}: {error}");
    }
    let script = theatre.schema.sql(None).unwrap();
    let error = theatre.admin.batch_execute(&script).await.expect_err(expected);
    assert!(error.as_db_error().unwrap().message().contains(expected), "{expected}: {error:?}");
    theatre.execute("ROLLBACK").await;
}

#[tokio::test]
async fn user_objects_with_fencepost_names_are_neither_adopted_nor_replaced() {
    let trigger_body = "RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'";
    for (definition, expected) in [
        ("FUNCTION $schema.clock() RETURNS timestamptz RETURN to_timestamp(0)", "function clock"),
        ("FUNCTION $schema.clock() RETURNS timestamptz STABLE RETURN now()", "function clock"),
        ("FUNCTION $schema.clock(zone int = 0) RETURNS int RETURN zone", "function clock"),
        (&format!("FUNCTION $schema.refuse_change() {trigger_body}"), "function refuse_change"),
        (r#"SEQUENCE $schema."sale's \ numbers""#, r"sale's \ numbers"),
        ("VIEW $schema.sales AS SELECT 1", "sales"),
        (r#"TABLE $schema."se""ats_held" ()"#, "ats_held"),
        (SALES_LOOK_ALIKE, "sales"),
    ] {
        let mut theatre = Theatre::unbuilt().await;
        theatre.execute(&format!("CREATE {definition}")).await;
        assert_name_conflict(&mut theatre, expected).await;
    }
}

const SALES_LOOK_ALIKE: &str =
    "TABLE $schema.sales (number bigint PRIMARY KEY, keep_until timestamptz NOT NULL)";

#[tokio::test]
async fn added_protocol_does_not_adopt_user_objects() {
    for (definition, expected) in
        [(SALES_LOOK_ALIKE, "sales"), (r#"SEQUENCE $schema."sale's \ numbers""#, "numbers")]
    {
        let mut theatre = Theatre::unbuilt().await;
        let built_in = Schema::new(theatre.schema.name()).unwrap();
        built_in.migrate(&mut theatre.admin).await.unwrap();
        theatre.execute(&format!("CREATE {definition}")).await;
        assert_name_conflict(&mut theatre, expected).await;
    }
}

#[tokio::test]
async fn unrelated_user_objects_and_a_schema_only_restore_are_accepted() {
    let mut theatre = Theatre::unbuilt().await;
    theatre.execute("CREATE TABLE $schema.orders (number serial PRIMARY KEY)").await;
    theatre.execute("CREATE FUNCTION $schema.clock(zone int) RETURNS int RETURN zone").await;
    assert_eq!(theatre.schema.migrate(&mut theatre.admin).await, Ok(Migration::Applied));

    theatre.execute("DELETE FROM $schema.fencepost_versions").await;
    assert_eq!(theatre.schema.migrate(&mut theatre.admin).await, Ok(Migration::Applied));
}

#[tokio::test]
async fn migrating_restores_what_holds_no_data() {
    let mut theatre = Theatre::new().await;
    for damage in [
        r#"DROP INDEX $schema."se""ats_held""#,
        "ALTER TABLE $seats DROP CONSTRAINT price_not_negative",
        "ALTER TABLE $schema.sales DISABLE TRIGGER refuse_update",
    ] {
        theatre.execute(damage).await;
        let refusal = theatre.schema.check(&theatre.admin).await;
        assert!(matches!(refusal, Err(SchemaError::Behind { .. })), "{damage}: {refusal:?}");
        assert_eq!(theatre.schema.migrate(&mut theatre.admin).await, Ok(Migration::Applied));
    }
}

#[tokio::test]
async fn an_old_client_runs_beside_a_new_one_until_the_schema_says_otherwise() {
    let mut theatre = Theatre::new().await;
    theatre.execute("INSERT INTO $seats VALUES ('a', 1, 1)").await;
    let tables = const { &[NamedSeat::TABLE, Sale::TABLE] };
    for (version, oldest_client) in [(2, 1), (3, 2)] {
        let layout = Layout { version, oldest_client, tables, ..THEATRE };
        let newer = Schema::of(theatre.schema.name(), &[layout]).unwrap();
        assert!(matches!(newer.check(&theatre.admin).await, Err(SchemaError::Behind { .. })));
        assert_eq!(newer.migrate(&mut theatre.admin).await, Ok(Migration::Applied));

        match theatre.schema.migrate(&mut theatre.admin).await {
            Ok(Migration::Current) => assert_eq!(oldest_client, 1),
            Err(SchemaError::Ahead { oldest: 2, client: 1, .. }) => assert_eq!(oldest_client, 2),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(theatre.seats().await, 1);
}

#[tokio::test]
async fn an_append_only_table_gives_up_only_rows_past_their_time() {
    let theatre = Theatre::new().await;
    theatre.execute("INSERT INTO $schema.sales VALUES (1, now()), (2, now() + '1 day')").await;
    for change in [
        "UPDATE $schema.sales SET number = 3 WHERE number = 1",
        "DELETE FROM $schema.sales",
        "TRUNCATE $schema.sales",
    ] {
        let error = theatre.admin.batch_execute(&theatre.expand(change)).await.unwrap_err();
        assert!(error.as_db_error().unwrap().message().ends_with("sales is append-only"));
    }
    theatre.execute("DELETE FROM $schema.sales WHERE number = 1").await;
}

#[test]
fn two_tables_of_one_name_and_overlong_names_are_refused() {
    let rival = Layout { name: "rival", tables: &[NamedSeat::TABLE], ..THEATRE };
    assert_eq!(Schema::of("a", &[THEATRE, rival]).unwrap_err().what, "a table's name");
    assert_eq!(Schema::new(&"a".repeat(64)).unwrap_err().what, "the schema's name");
}
