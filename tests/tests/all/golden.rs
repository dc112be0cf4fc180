//! What a released version stored still opens. See `tests/golden/README.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;
use std::{fs, sync::Arc};

use fencepost_core::storage::Patience;
use fencepost_core::transaction::Scope;
use fencepost_core::{AnyCommand, Protocol, Span};
use fencepost_core::{access, audit, budget, journal, log, queue, quota};
use fencepost_pg::platform::{Batch, CallId, Connection};
use fencepost_pg::postgres::{Postgres, Schema, Session, connect};
use fencepost_pg::{Client, Options, Payload};
use fencepost_sim::{Scenario, server::Scratch};
use serde_json::Value;

/// Idempotency keys that the stored calls passed as text.
const UUID_KEY: &str = "0b0e7c52-6f0a-4c53-9d3e-5a1f6f1c2d01";
const UPPER_CASE_UUID_KEY: &str = "7D444840-9DC0-11D1-B245-5FFDCE74FAD2";
const LEASE: Duration = Duration::from_secs(60);

fn get_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/v1").join(name)
}

fn run_command(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_fencepost-under-test")).args(arguments).output().unwrap()
}

/// The stored schema, restored and migrated, with its clock stopped where the dump was written.
struct Restored {
    postgres: Postgres,
    scratch: Scratch,
}

impl Restored {
    async fn create() -> Self {
        let scratch = fencepost_tests::scratch().await;
        let schema = Schema::new(scratch.schema()).unwrap();
        let dump = fs::read_to_string(get_path("schema.sql")).unwrap();
        let dump = dump.replace("CREATE SCHEMA golden;", "");
        let dump = dump.replace("golden.", &format!("{}.", scratch.schema()));
        let admin = connect(scratch.url()).await.unwrap();
        admin.batch_execute(&dump).await.unwrap();

        let postgres = Postgres::new(scratch.url(), schema.clone()).unwrap();
        postgres.migrate().await.unwrap();
        let stop_clock = format!(
            "CREATE OR REPLACE FUNCTION {}() RETURNS timestamptz LANGUAGE sql VOLATILE \
             AS $$ SELECT timestamptz '2028-01-15 00:00+00' $$",
            schema.qualify("clock")
        );
        admin.batch_execute(&stop_clock).await.unwrap();
        Self { postgres, scratch }
    }

    async fn connect(&self) -> Client {
        self.postgres.clone().client(Options::default()).await.unwrap()
    }

    fn assert_verifies(&self) {
        let (url, schema) = (self.scratch.url(), self.scratch.schema());
        let output = run_command(&["db", "verify", "--postgres", url, "--schema", schema]);
        assert!(output.status.success(), "{output:?}");
    }
}

fn parse_command(call: &Value) -> Arc<dyn AnyCommand> {
    let parse = match call["protocol"].as_str().unwrap() {
        "access" => access::Access::parse,
        "audit" => audit::Audit::parse,
        "budget" => budget::Budget::parse,
        "journal" => journal::Journal::parse,
        "log" => log::Log::parse,
        "queue" => queue::Queue::parse,
        "quota" => quota::Quota::parse,
        other => panic!("unknown protocol {other}"),
    };
    parse(call["f"].as_str().unwrap(), &call["value"]).unwrap().unwrap()
}

/// Runs `command` as the client runs a retry, and returns its outcome.
async fn execute_command(session: &mut Session, command: Arc<dyn AnyCommand>) -> Value {
    let patience = Patience { lock: Span::seconds(10), idle: Span::seconds(10) };
    let scope = Scope::Own { patience, first_try: false };
    let batch = Batch { calls: vec![CallId(0)], commands: vec![command], scope };
    let mut transaction = batch.transaction();
    let mut answers = Vec::new();
    loop {
        let (flight, result) = transaction.resume(answers).split();
        answers = session.send(flight).await.unwrap();
        if let Some(decision) = result {
            return decision.unwrap().outcomes[0].as_ref().unwrap().outcome_json();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_calls_are_recognized_as_repeats() {
    let restored = Restored::create().await;
    let mut session = restored.postgres.session().await.unwrap();
    let mut protocols = BTreeSet::new();
    for line in fs::read_to_string(get_path("calls.jsonl")).unwrap().lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let command = parse_command(&call);
        let repeated = call["outcome"].to_string().replace("\"repeat\":false", "\"repeat\":true");
        let expected = command.parse_outcome(&serde_json::from_str(&repeated).unwrap()).unwrap();
        assert_eq!(execute_command(&mut session, command).await, expected.outcome_json(), "{line}");
        protocols.insert(call["protocol"].to_string());
    }
    assert_eq!(protocols.len(), 7);
    restored.assert_verifies();
}

#[tokio::test(flavor = "multi_thread")]
async fn uuid_shaped_keys_match_their_stored_records() {
    let restored = Restored::create().await;
    let client = restored.connect().await;

    let published = client.log().publish_as(UUID_KEY, [Payload::new("fourth")]).await;
    assert!(published.unwrap().repeat);
    let fingerprint = audit::Fingerprint::of("cancel");
    let entry = audit::Entry::new(UUID_KEY, "support", "order/18", fingerprint, "refused");
    assert!(client.audit().append(entry).await.unwrap().repeat);

    let budget = client.budget("tokens");
    assert!(budget.reserve_as(UUID_KEY, "tenant", 100.into()).await.unwrap().is_repeat());
    assert!(budget.settle(UPPER_CASE_UUID_KEY, "tenant", 150.into()).await.unwrap().repeat);
    assert!(!budget.settle(UUID_KEY, "tenant", 3.into()).await.unwrap().repeat);
    let balance = budget.balance("tenant").await.unwrap();
    assert_eq!((balance.spent.get(), balance.held.get()), (160, 0));

    let quota = client.quota();
    let operator = quota.admin(quota::Actor::operator("billing"));
    assert!(operator.deposit(UUID_KEY, "acme", 500.into()).await.unwrap().repeat);
    let grant = quota.acquire_once(UPPER_CASE_UUID_KEY, "acme", 100.into(), LEASE).await.unwrap();
    assert!(grant.repeat);
    let usage = quota::Usage::new(UUID_KEY, "acme", (&grant.value).into(), 30.into());
    assert_eq!(quota.ingest([usage]).await.unwrap().fates, [quota::Fate::Duplicate]);
    assert_eq!(quota.lookup(UUID_KEY).await.unwrap().unwrap().units.get(), 30);
    restored.assert_verifies();
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_work_continues() {
    let restored = Restored::create().await;
    let client = restored.connect().await;

    let mail = client.queue("mail");
    let messages = mail.claim("worker", 10, LEASE).await.unwrap().messages;
    let keys: BTreeSet<&str> = messages.iter().map(|message| &*message.key).collect();
    assert_eq!(keys, [UUID_KEY, "redriven"].into());
    for message in &messages {
        assert_eq!(message.payload, Payload::new(format!("{} \0 é", message.key)));
        mail.complete(message).await.unwrap();
    }
    let dead_letters = mail.dead_letters(None, 10).await.unwrap();
    assert_eq!(dead_letters[0].error.as_deref(), Some("second failure"));

    let billing = client.journal("usage").consumer("billing");
    assert_eq!(&*billing.claim(10, LEASE).await.unwrap().deliveries[0].id, UUID_KEY);
    let quarantined = billing.quarantined(0, 10).await.unwrap();
    assert_eq!(quarantined[0].detail.as_deref(), Some("no such tenant"));

    assert_eq!(
        client.log().publish([Payload::new("fifth")]).await.unwrap().value,
        [log::Position(5)]
    );
    let batch = client.log().subscriber("totals").next_batch().await.unwrap().unwrap();
    assert_eq!(
        (batch.after, &batch.entries[0].payload),
        (log::Position(1), &Payload::new("second"))
    );

    let records = client.audit().page(audit::Page::of("order/17")).await.unwrap();
    assert_eq!(&*records[0].entry.effective, "billing");
    let standing = client.access().resolve("acme/ci").await.unwrap();
    let access::Standing::Present(snapshot) = standing else { panic!("{standing:?}") };
    assert_eq!(snapshot.terms.quote("search", 3), Some(6.into()));
    restored.assert_verifies();
}

/// Replays each scenario in `directory`, and returns the file names by exit code.
fn replay_scenarios(directory: &str) -> BTreeMap<i32, Vec<PathBuf>> {
    let mut files_by_exit_code = BTreeMap::<i32, Vec<PathBuf>>::new();
    for file in Scenario::files(&get_path(directory)).unwrap() {
        let exit_code = run_command(&["replay", file.to_str().unwrap()]).status.code().unwrap();
        files_by_exit_code.entry(exit_code).or_default().push(file);
    }
    files_by_exit_code
}

#[test]
fn stored_scenarios_pass() {
    let mut results = replay_scenarios("scenarios");
    assert_eq!(results.remove(&0).unwrap().len(), 8, "{results:?}");
}

#[test]
fn stored_mutant_scenarios_replay_to_a_violation() {
    let mut results = replay_scenarios("mutants");
    assert_eq!(results.remove(&1).unwrap().len(), 30, "{results:?}");
}

#[test]
fn stored_histories_are_judged() {
    for protocol in ["access", "audit", "budget", "journal", "log", "queue", "quota"] {
        let file = get_path(&format!("histories/{protocol}.jsonl"));
        let output = run_command(&["check", file.to_str().unwrap(), "--protocol", protocol]);
        assert_eq!(output.status.code(), Some(0), "{protocol}: {output:?}");
    }
}
