//! The export for `isolationtester`.

use fencepost_core::storage::Record;
use fencepost_pg::postgres::Schema;
use fencepost_sim::lockstep::isolation_spec;
use fencepost_sim::server::connect;
use fencepost_tests::scratch;

use super::*;

table! {
    struct Label in "labels" { text: fencepost_core::Text, at: fencepost_core::Timestamp }
    key [text],
}

#[test]
fn a_spec_lists_the_steps_in_order_with_what_to_expect() {
    let mut story = Story::new();
    let [holder, waiter] = story.begin();
    story.run(holder, set(1, 11));
    story.block(waiter, get([1]).for_update());
    story.commit(holder);
    let spec = isolation_spec(story.0.log()).unwrap();
    assert!(spec.contains("# waits for s2\n# [[1, 11]]\nstep s3_5_story { SELECT"), "{spec}");
    let order = spec.split_once("permutation").unwrap().1.split_whitespace();
    let sessions: Vec<_> = order.map(|step| &step[..2]).collect();
    assert_eq!(sessions, ["s1", "s2", "s3", "s2", "s3", "s2", "s3", "s0"]);
}

#[tokio::test]
async fn values_written_into_sql_stay_values() {
    let scratch = scratch().await;
    let (schema, client) = (Schema::new(scratch.schema()).unwrap(), connect(scratch.url()).await);
    let label = Label { text: "'); --}\\\n$1::é🦀".into(), at: fencepost_core::Timestamp::MAX };
    let sql = schema.render_with_values(&Insert::rows([label.clone()]).action().unwrap());
    assert!(!sql.contains(['}', '\n']), "{sql}");

    let (client, table) = (client.unwrap(), schema.qualify(Label::TABLE.name));
    let script = format!("CREATE TABLE {table} (text text, at timestamptz); {sql}");
    client.batch_execute(&script).await.unwrap();
    let read = format!("SELECT text, (extract(epoch FROM at) * 1000000)::bigint FROM {table}");
    let row = client.query_one(&read, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (&*label.text, label.at.0));
}
