//! `db verify` compares rows across pages and tables.

use fencepost_sim::server::Server;

use super::*;

impl Database {
    /// Stores `row_count` valid rows in each table that is compared with another.
    pub(super) async fn fill_tables(&self, row_count: u32) {
        let client = self.client().await;
        let journal = client.journal("usage");
        journal.register("billing").await.unwrap();
        journal.append(Event::new("first", "key", Payload::new("event"))).await.unwrap();
        let admin = client.quota().admin(Actor::operator("test"));
        admin.create("acme", Opening::active(1000.into())).await.unwrap();
        self.execute(&include_str!("rows.sql").replace("$count", &row_count.to_string())).await;
    }

    /// The findings in `protocol`, each as its invariant and its problem.
    async fn list_findings(&self, protocol: &str) -> Vec<String> {
        let report = self.json(&format!("verify --protocol {protocol}"), 1).await;
        let format_finding = |finding: &Value| {
            let [invariant, problem] = ["invariant", "problem"].map(|name| finding[name].as_str());
            format!("{}: {}", invariant.unwrap(), problem.unwrap())
        };
        report["failures"].as_array().unwrap().iter().map(format_finding).collect()
    }
}

/// A protocol, an edit, and a part of the finding that the edit adds.
const EDITS: [[&str; 3]; 17] = [
    [
        "log",
        "UPDATE log_events SET last = false WHERE position = 4096",
        "before commit sequence 4097",
    ],
    ["log", "DELETE FROM log_events WHERE position = 4500", "4501 where it should have 4500"],
    ["journal", "DELETE FROM journal_notes WHERE number = 2", "event 2 of \"usage\" is neither"],
    ["journal", "DELETE FROM journal_events WHERE position = 4500", "miscounts its events"],
    ["journal", "DELETE FROM journal_consumers", "has no consumer"],
    ["journal", "DELETE FROM journal_books", "stores 4999 events, but counts 0"],
    [
        "budget",
        "DELETE FROM budget_reservations WHERE subject = 'name999'",
        "\"name999\" of \"app\" holds 1",
    ],
    ["budget", "DELETE FROM budget_subjects WHERE subject = 'name998'", "has holds but no row"],
    ["budget", "UPDATE budget_namespaces SET next_lapse = NULL", "whose lapse it would not notice"],
    ["budget", "DELETE FROM budget_namespaces", "has subjects but no row"],
    ["quota", "UPDATE quota_leases SET fence = 1 WHERE fence = 4500", "has a fence twice"],
    ["quota", "UPDATE quota_leases SET account = 'a' WHERE fence = 2", "has no account"],
    ["quota", "UPDATE quota_usage SET account = 'z' WHERE id = md5('1')::uuid", "QUO-4"],
    ["access", "DELETE FROM access_activity WHERE credential = md5('1')::uuid", "has no activity"],
    ["access", "DELETE FROM access_snapshots WHERE principal = 'name999'", "has no tombstone"],
    ["access", "UPDATE access_snapshots SET position = 1 WHERE position = 4500", "\"name4500\""],
    [
        "access",
        "UPDATE access_credentials SET account = 'a' WHERE principal = 'name9'",
        "has no account",
    ],
];

#[tokio::test]
async fn verify_finds_each_edit_in_tables_of_several_pages() {
    let database = Database::new().await;
    database.fill_tables(5000).await;
    assert_eq!(database.json("verify", 0).await["failures"], json!([]));
    for [protocol, edit, expected] in EDITS {
        database.execute(edit).await;
        let findings = database.list_findings(protocol).await;
        assert!(findings.iter().any(|finding| finding.contains(expected)), "{edit}: {findings:?}");
        assert!(findings.len() <= 5, "{edit}: {findings:?}");
    }

    database.execute("DELETE FROM log_events WHERE position % 2 = 0").await;
    let report = database.json("verify --protocol log", 1).await;
    assert_eq!(report["failures"].as_array().unwrap().len(), 1000);
    assert_eq!(report["protocols"][0]["findings"], 2500);
}

#[tokio::test]
async fn verify_checks_notes_that_exceed_one_bitmap() {
    let database = Database::new().await;
    database.fill_tables(10).await;
    // Notes of removed events fill the first bitmap, so events 1 and 2 are in the second.
    database
        .execute(
            "INSERT INTO journal_notes SELECT 'earlier', now(), 0, \
             string_agg(int8send(0) || int8send(n * 128), '') FROM generate_series(1, 270000) n",
        )
        .await;
    database.json("verify --protocol journal", 0).await;
    database.execute("DELETE FROM journal_notes WHERE number = 2").await;
    database.execute("UPDATE journal_heads SET depth = 1").await;
    assert_eq!(database.list_findings("journal").await.len(), 2);
}

#[tokio::test]
async fn verify_fails_when_table_cannot_be_read() {
    let server = Server::start().await.unwrap();
    let database = Database::on_server(&server).await;
    let as_service = database.create_service_role().await;
    database.execute("REVOKE SELECT ON $schema.quota_usage FROM service").await;
    let report = database.json(&format!("verify {as_service}"), 2).await;
    assert!(report["error"].as_str().unwrap().contains("cannot read quota_usage"), "{report}");
}

#[tokio::test]
async fn verify_reports_log_sequence_behind_rows_and_names_cure() {
    let server = Server::start().await.unwrap();
    let database = Database::on_server(&server).await;
    let as_service = database.create_service_role().await;
    database.json(&format!("verify {as_service}"), 0).await;
    database.fill_tables(10).await;
    let assert_cure_restores = async |highest_used: u32| {
        for arguments in ["log".to_owned(), format!("log {as_service}")] {
            database.execute("ALTER SEQUENCE log_sequence RESTART").await;
            let [finding] = &database.list_findings(&arguments).await[..] else { panic!() };
            assert!(finding.starts_with("LOG-7: the sequence log_sequence is at 0"), "{finding}");
            assert!(finding.ends_with(&format!(", {highest_used})")), "{finding}");
            database.execute(finding.split_once(" run ").unwrap().1).await;
            database.json(&format!("verify --protocol {arguments}"), 0).await;
        }
    };
    assert_cure_restores(10).await;

    let trim_all =
        "DELETE FROM log_events; INSERT INTO log_settings VALUES (true, 1000000, 10, 12)";
    database.execute(trim_all).await;
    assert_cure_restores(12).await;
    database.execute("ALTER SEQUENCE log_sequence RESTART WITH 13").await;
    database.json("verify --protocol log", 0).await;
    database.execute("ALTER SEQUENCE log_sequence RESTART WITH 12").await;
    database.json("verify --protocol log", 1).await;
}

impl Database {
    async fn on_server(server: &Server) -> Self {
        let scratch = Scratch::create(server.url()).await.unwrap();
        let schema = Schema::new(scratch.schema()).unwrap();
        let mut admin = connect(scratch.url()).await.unwrap();
        schema.migrate(&mut admin).await.unwrap();
        Self { schema, admin, scratch }
    }

    /// Returns the argument that connects as the role, which belongs to the whole server.
    async fn create_service_role(&self) -> String {
        self.execute("CREATE ROLE service LOGIN PASSWORD 'secret'").await;
        self.execute(&self.schema.grants("service").unwrap()).await;
        format!("--postgres={}", with_options(self.scratch.url(), "user=service&password=secret"))
    }
}
