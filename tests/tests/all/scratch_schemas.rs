//! Commands that are killed leave no scratch schemas on the user's server.

use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fencepost_sim::server::{Scratch, Server, connect};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(120);
const ENDLESS_CONFORM: &str = "conform --protocol queue --seeds 1000000 --jobs 1";

/// A server that no other test creates schemas on.
struct Fixture {
    admin: Client,
    server: Server,
    directory: TempDir,
}

impl Fixture {
    async fn start() -> Self {
        let server = Server::start().await.unwrap();
        let admin = connect(server.url()).await.unwrap();
        Self { admin, server, directory: tempfile::tempdir().unwrap() }
    }

    fn build_command(&self, line: &str) -> Command {
        // A test runner under `nohup`, or in the background, passes on ignored signals.
        let mut command = Command::new("/usr/bin/env");
        command.args(["--default-signal", env!("CARGO_BIN_EXE_fencepost-under-test")]);
        command.args(line.split(' ')).args(["--postgres", self.server.url()]);
        command.current_dir(&self.directory).stdout(Stdio::null()).stderr(Stdio::piped());
        command
    }

    async fn list_schemas(&self) -> BTreeSet<String> {
        let sql = "SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'fencepost%'";
        self.admin.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
    }

    /// Returns once `command` has created a schema, or has succeeded between two polls.
    async fn spawn_and_wait_for_schema(&self, command: &mut Command) -> Child {
        let existing = self.list_schemas().await;
        let mut child = command.spawn().unwrap();
        let wait = async {
            while self.list_schemas().await.is_subset(&existing) {
                if let Some(status) = child.try_wait().unwrap() {
                    return assert!(status.success(), "{status}");
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(TIMEOUT, wait).await.expect("the command creates a schema");
        child
    }
}

/// Sends `signal` until `child` has ended, and reads its standard error to the end.
async fn kill_with_signal(mut child: Child, signal: &str) {
    let started_at = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if started_at.elapsed() > TIMEOUT {
            child.kill().unwrap();
            panic!("the command survived SIG{signal} for {TIMEOUT:?}");
        }
        let kill = format!("kill -{signal} {}", child.id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
        sleep(POLL_INTERVAL).await;
    }
    tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
}

#[tokio::test]
async fn signal_removes_scratch_schemas() {
    let fixture = Fixture::start().await;
    let stress = "stress --protocol queue --time 1h --jobs 2";
    for (line, signal) in [
        (stress, "TERM"),
        (stress, "INT"),
        (ENDLESS_CONFORM, "HUP"),
        (ENDLESS_CONFORM, "KILL"),
        ("replay --protocol queue --seed 1", "TERM"),
        ("spec --protocol audit --seeds 5", "INT"),
    ] {
        let child = fixture.spawn_and_wait_for_schema(&mut fixture.build_command(line)).await;
        kill_with_signal(child, signal).await;
        assert_eq!(fixture.list_schemas().await, BTreeSet::new(), "{line}, SIG{signal}");
    }
}

#[tokio::test]
async fn next_run_removes_only_schemas_of_ended_runs() {
    let fixture = Fixture::start().await;
    let live = Scratch::create(fixture.server.url()).await.unwrap();
    let users_schemas = "CREATE SCHEMA fencepost; CREATE SCHEMA fencepost_scratch_notes; \
                         CREATE SCHEMA fencepost_scratch_0123456789abcdef; \
                         CREATE SCHEMA fencepost_scratch_0123456789abcdef_0";
    fixture.admin.batch_execute(users_schemas).await.unwrap();
    let expected = fixture.list_schemas().await;
    assert!(expected.contains(live.schema()));

    // With no shell to be found there is no reaper, as when a whole container is killed.
    let mut without_reaper = fixture.build_command(ENDLESS_CONFORM);
    without_reaper.env("PATH", fixture.directory.path());
    kill_with_signal(fixture.spawn_and_wait_for_schema(&mut without_reaper).await, "KILL").await;
    assert_ne!(fixture.list_schemas().await, expected);

    // The live run loses its connections, and its lock with them.
    let terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                     WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    fixture.admin.batch_execute(terminate).await.unwrap();
    let mut next_run = fixture.build_command("conform --protocol queue --seeds 1 --jobs 2");
    let output = tokio::task::spawn_blocking(move || next_run.output()).await.unwrap().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(fixture.list_schemas().await, expected);
}
