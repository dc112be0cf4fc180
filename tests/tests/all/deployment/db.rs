//! `fencepost db`, as an operator runs it.

#[cfg(target_os = "linux")]
mod memory;
mod verify;

use std::process::{Command, Output, Stdio};

use fencepost_pg::journal::{Event, Reason};
use fencepost_pg::queue::Settings;
use fencepost_pg::quota::{Actor, Opening};
use serde_json::{Value, json};

use super::*;

impl Database {
    fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-under-test"));
        command.arg("db").args(arguments.split(' ')).args(["--schema", self.schema.name()]);
        command.env("DATABASE_URL", self.scratch.url()).stdin(Stdio::null());
        command
    }

    async fn run(&self, arguments: &str) -> Output {
        let mut command = self.build_command(arguments);
        tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap()
    }

    /// What a command prints for people, if it succeeds.
    async fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments).await;
        assert!(output.status.success(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command prints for scripts, if it exits with this code.
    async fn json(&self, arguments: &str, code: i32) -> Value {
        let output = self.run(&format!("{arguments} --json")).await;
        assert_eq!(output.status.code(), Some(code), "{arguments}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

/// Leaves messages with these keys dead in the queue `mail`.
async fn bury(client: &Client, keys: impl IntoIterator<Item = impl ToString>) {
    let queue = client.queue("mail");
    queue.configure(Settings { max_attempts: 1, ..Settings::default() }).await.unwrap();
    queue.enqueue_all(keys.into_iter().map(message).collect()).await;
    let claimed = queue.claim("test", 1000, LEASE).await.unwrap().messages;
    join_all(claimed.iter().map(|got| queue.retry(got, "no\n\u{1b}[2Jroute", Duration::ZERO)))
        .await;
}

#[tokio::test]
async fn migrate_and_sql_each_cure_a_missing_schema() {
    let database = Database::new().await;
    database.execute("DROP SCHEMA $schema CASCADE").await;
    let missing = database.json("status", 2).await;
    assert!(missing["error"].as_str().unwrap().contains("run `fencepost db migrate --schema"));
    assert_eq!(database.json("migrate", 0).await["changed"], true);

    database.execute("DROP SCHEMA $schema CASCADE").await;
    database.execute(&database.text("sql").await).await;
    assert_eq!(database.json("migrate", 0).await["changed"], false);
    let refused = database.json("migrate --service-role nobody-at-all", 2).await;
    assert!(refused["error"].as_str().unwrap().contains("\"nobody-at-all\" does not exist"));
    let nameless = database.json("migrate --postgres=", 2).await;
    assert!(nameless["error"].as_str().unwrap().contains("DATABASE_URL"));
}

#[tokio::test]
async fn status_shows_what_waits_and_names_an_old_snapshot() {
    let database = Database::new().await;
    let client = database.client().await;
    bury(&client, ["dead"]).await;
    client.queue("mail").enqueue_all(vec![message(1), message(2).available(LEASE)]).await;
    client.queue("other").enqueue(message(1)).await.unwrap();
    client.journal("usage").register("billing").await.unwrap();
    client.journal("usage").append(Event::new("1", "key", Payload::new(""))).await.unwrap();
    client.log().subscriber("search").subscribe().await.unwrap();
    client.log().publish([Payload::new("a"), Payload::new("b")]).await.unwrap();
    eventually("it is folded", async || client.log().status().await.unwrap().head.0 == 2).await;
    database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ").await;
    let pid = database.number("SELECT pg_backend_pid()::bigint").await;

    let status = database.json("status --older-than 0s", 0).await;
    let mail = &status["queues"][0];
    assert_eq!([&mail["ready"], &mail["scheduled"], &mail["dead"]], [1, 1, 1]);
    assert!(mail["oldest_ready"].as_f64().unwrap() > 0.0);
    assert_eq!(status["queues"][1]["queue"], "other");
    assert_eq!([&status["journals"][0]["stored"], &status["consumers"][0]["pending"]], [1, 1]);
    assert_eq!(
        status["subscribers"],
        json!([{ "subscriber": "search", "checkpoint": 0, "lag": 2 }])
    );
    let names_it = |status: &Value| {
        status["old_transactions"].as_array().unwrap().iter().any(|old| old["pid"] == pid)
    };
    assert!(names_it(&status));
    assert!(!names_it(&database.json("status --older-than 1h", 0).await));
    assert!(database.text("status").await.contains("  QUEUE  READY  SCHEDULED  IN FLIGHT  DEAD"));
}

#[tokio::test]
async fn dead_messages_are_listed_redriven_and_purged_only_with_consent() {
    let database = Database::new().await;
    let client = database.client().await;
    bury(&client, 0..600).await;
    let depth = async || client.queue("mail").stats().await.map(|d| (d.ready, d.dead)).unwrap();

    let table = database.text("dead list mail --limit 2").await;
    assert!(table.contains(r"no\n\u{1b}[2Jroute") && table.contains("raise --limit"), "{table}");
    let all = database.json("dead list mail --limit 600", 0).await;
    assert_eq!((all["dead"].as_array().unwrap().len(), &all["more"]), (600, &json!(false)));
    assert_eq!(all["dead"][0]["payload"]["bytes"], all["dead"][0]["key"]);

    let partly = database.json("dead redrive mail 7 absent 8", 2).await;
    assert_eq!(partly["redriven"], json!(["7", "8"]));
    assert_eq!(
        partly["failed"],
        json!([{ "target": "absent", "error": "refused: no such message" }])
    );

    let unasked = database.json("dead purge mail --all", 2).await;
    assert!(unasked["error"].as_str().unwrap().contains("--yes"));
    assert_eq!(depth().await, (2, 598));
    assert_eq!(database.text("dead purge mail --all --yes").await, "598 purged\n");
    assert_eq!(depth().await, (2, 0));
}

#[tokio::test]
async fn quarantined_events_are_listed_requeued_and_purged_only_with_consent() {
    let database = Database::new().await;
    let journal = database.client().await.journal("usage");
    let consumer = journal.register("billing").await.unwrap();
    journal.append_all(["a", "b", "c"].map(|id| Event::new(id, id, Payload::new(id)))).await;
    for delivery in consumer.claim(3, LEASE).await.unwrap().deliveries {
        consumer.quarantine(&delivery, Reason::Rejected, "unknown tenant").await.unwrap();
    }

    let second = &database.json("quarantine list usage billing", 0).await["quarantined"][1];
    assert_eq!(
        [&second["id"], &second["reason"], &second["detail"]],
        ["b", "rejected", "unknown tenant"]
    );
    assert_eq!(database.text("quarantine requeue usage billing 2").await, "1 requeued\n");
    assert_eq!(&*consumer.claim(3, LEASE).await.unwrap().deliveries[0].id, "b");
    database.json("quarantine purge usage billing 1", 2).await;
    let purged = database.json("quarantine purge usage billing --all --yes", 0).await;
    assert_eq!(purged["purged"], json!([1, 3]));
    assert_eq!(database.text("quarantine list usage billing").await, "quarantined: none\n");
}

#[tokio::test]
async fn verify_names_a_message_that_was_edited_by_hand() {
    let database = Database::new().await;
    database.client().await.queue("mail").enqueue_all((0..600).map(message).collect()).await;
    let sound = database.json("verify --protocol queue", 0).await;
    assert_eq!(sound["protocols"], json!([{ "protocol": "queue", "rows": 600, "findings": 0 }]));

    database.execute("UPDATE $schema.queue_messages SET payload = 'x' WHERE key = '599'").await;
    database.execute("UPDATE $schema.queue_messages SET state = 'lost' WHERE key = '0'").await;
    let failures = &database.json("verify --protocol queue", 1).await["failures"];
    assert_eq!([&failures[0]["invariant"], &failures[1]["invariant"]], ["ALL-5", "ALL-10"]);
    assert!(failures[1]["problem"].as_str().unwrap().contains("\"599\""));
}

#[tokio::test]
async fn verify_names_a_ledger_row_that_was_edited_by_hand() {
    let database = Database::new().await;
    let quota = database.client().await.quota();
    for account in ["acme", "zenith"] {
        let opening = Opening::active(1000.into());
        quota.admin(Actor::operator("test")).create(account, opening).await.unwrap();
        quota.acquire(account, 100.into(), Duration::from_secs(60)).await.unwrap();
    }
    assert_eq!(database.json("verify", 0).await["failures"], json!([]));

    let gift = "UPDATE $schema.quota_accounts SET top_ups = top_ups + 1 WHERE account = 'zenith'";
    database.execute(gift).await;
    let failures = &database.json("verify", 1).await["failures"];
    assert_eq!((&failures[0]["invariant"], &failures[1]), (&json!("QUO-1"), &Value::Null));
    assert!(failures[0]["problem"].as_str().unwrap().contains("\"zenith\""));
}

#[tokio::test]
async fn connection_string_in_place_of_name_or_key_is_redacted() {
    let database = Database::new().await;
    let url = "postgres://me:hunter2@localhost/shop";
    bury(&database.client().await, [url]).await;
    for arguments in [
        format!("dead redrive other {url}"),
        format!("dead redrive other {url} --json"),
        format!("dead purge {url} key --json"),
        format!("quarantine purge usage {url} 1 --json"),
    ] {
        let output = database.run(&arguments).await;
        assert_eq!(output.status.code(), Some(2), "{arguments}: {output:?}");
        assert!(!format!("{output:?}").contains("hunter2"), "{arguments}: {output:?}");
    }
    // Stored data is listed as it is, and can still be named.
    assert_eq!(database.json("dead list mail", 0).await["dead"][0]["payload"]["bytes"], url);
    assert_eq!(database.text(&format!("dead redrive mail {url}")).await, "1 redriven\n");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn listing_to_full_device_fails_and_broken_pipe_does_not_stop_purge() {
    let database = Database::new().await;
    bury(&database.client().await, 0..600).await;
    let run_with_stdout = async |arguments: &str, stdout: Stdio| {
        let mut command = database.build_command(arguments);
        command.stdout(stdout);
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap();
        output.unwrap().status.code()
    };
    for arguments in ["dead list mail --json", "dead list mail --limit 1", "status", "verify"] {
        let full_device = std::fs::File::create("/dev/full").unwrap();
        assert_eq!(run_with_stdout(arguments, full_device.into()).await, Some(2), "{arguments}");
    }
    for arguments in ["dead list mail --json", "dead purge mail --all --yes --json"] {
        let (_, broken_pipe) = std::io::pipe().unwrap();
        assert_eq!(run_with_stdout(arguments, broken_pipe.into()).await, Some(0), "{arguments}");
    }
    assert_eq!(database.json("dead list mail", 0).await["dead"], json!([]));
}
