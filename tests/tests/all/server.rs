//! Throwaway servers and scratch schemas.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

use fencepost_sim::server::{Scratch, Server, connect};
use fencepost_tests::{postgres_url, scratch};

/// Set when a test runs this binary again, to give a server a process or an environment of its own.
const CHILD: &str = "FENCEPOST_TEST_CHILD";

fn child_running(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("server::{test}"), "--nocapture"]).env(CHILD, "1");
    command
}

async fn text(url: &str, query: &str) -> String {
    connect(url).await.unwrap().query_one(query, &[]).await.unwrap().get(0)
}

/// What a server leaves on this machine while it exists.
struct Traces {
    url: String,
    /// The data folder of a local cluster, or the container's id.
    place: String,
}

impl Traces {
    async fn of(server: &Server) -> Self {
        let query = if server.description().contains(" in testcontainers") {
            "SELECT trim(E'\\n' FROM pg_read_file('/etc/hostname'))"
        } else {
            "SHOW data_directory"
        };
        Self { url: server.url().to_owned(), place: text(server.url(), query).await }
    }

    async fn remain(&self) -> bool {
        let stored = if self.place.starts_with('/') {
            Path::new(&self.place).parent().unwrap().exists()
        } else {
            let inspect = Command::new("docker").args(["inspect", &self.place]).output();
            inspect.is_ok_and(|output| output.status.success())
        };
        stored || connect(&self.url).await.is_ok()
    }
}

#[tokio::test]
async fn a_killed_server_recovers_its_commits_and_a_dropped_one_is_gone() {
    let server = Server::start().await.unwrap();
    let url = server.url();
    assert_eq!(text(url, "SHOW fsync").await, "on");
    let client = connect(url).await.unwrap();
    let tables = "CREATE TABLE logged (note text); CREATE UNLOGGED TABLE unlogged (note text)";
    client.batch_execute(tables).await.unwrap();
    let commit = "INSERT INTO unlogged VALUES ('lost'); INSERT INTO logged VALUES ('committed')";
    client.batch_execute(commit).await.unwrap();
    client.batch_execute("BEGIN; INSERT INTO logged VALUES ('open')").await.unwrap();

    server.kill().await.unwrap();
    assert!(connect(url).await.is_err());
    server.restart().await.unwrap();

    // Only crash recovery empties an unlogged table, so this also proves that the stop was not clean.
    let notes = "SELECT string_agg(note, ' ') FROM (TABLE logged UNION ALL TABLE unlogged) notes";
    assert_eq!(text(url, notes).await, "committed");

    let traces = Traces::of(&server).await;
    assert!(traces.remain().await);
    drop(server);
    assert!(!traces.remain().await);
}

#[tokio::test]
async fn primary_and_standby_require_the_password() {
    let primary = Server::start().await.unwrap();
    let standby = primary.start_standby().await.unwrap();
    for server in [&standby, &primary] {
        let (_, address) = server.url().split_once('@').unwrap();
        let result = connect(&format!("postgres://postgres:wrong@{address}")).await;
        let error = result.expect_err(server.description());
        assert!(error.to_string().contains("28P01"), "{error}");

        let methods = "SELECT string_agg(DISTINCT auth_method, ' ') FROM pg_hba_file_rules";
        assert_eq!(text(server.url(), methods).await, "scram-sha-256");
    }
}

#[tokio::test]
async fn a_server_goes_when_its_process_is_killed() {
    if env::var_os(CHILD).is_some() {
        let server = Server::start().await.unwrap();
        let traces = Traces::of(&server).await;
        eprintln!("{} {}", traces.url, traces.place);
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut command = child_running("a_server_goes_when_its_process_is_killed");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let line = lines.map(Result::unwrap).find(|line| line.starts_with("postgres://"));
    let (url, place) = line.as_deref().expect("the child starts a server").split_once(' ').unwrap();
    let traces = Traces { url: url.to_owned(), place: place.to_owned() };
    assert!(traces.remain().await);

    child.kill().unwrap();
    child.wait().unwrap();

    let gone = async {
        while traces.remain().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), gone).await.expect("the server is removed");
}

#[tokio::test]
async fn with_no_engine_and_no_binaries_the_error_names_both_and_the_cure() {
    if env::var_os(CHILD).is_some() {
        return eprintln!("{}", Server::start().await.unwrap_err());
    }
    let empty = tempfile::tempdir().unwrap();
    let folder = empty.path().display();
    let output = child_running("with_no_engine_and_no_binaries_the_error_names_both_and_the_cure")
        .env("DOCKER_HOST", format!("unix://{folder}/docker.sock"))
        .env("FENCEPOST_POSTGRES_IMAGE", "fencepost-postgres")
        .env("FENCEPOST_POSTGRES_BIN", empty.path())
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    for part in ["no Docker engine", &format!("are not in {folder}"), "install the PostgreSQL"] {
        assert!(message.contains(part), "{message}");
    }
}

#[tokio::test]
async fn a_scratch_schema_goes_despite_an_open_transaction_and_spares_its_neighbour() {
    let (first, second) = (scratch().await, scratch().await);
    let names = format!("'{}', '{}'", first.schema(), second.schema());
    let mut clients = Vec::new();
    for scratch in [&first, &second] {
        let client = connect(scratch.url()).await.unwrap();
        let table = format!("{}.notes", scratch.schema());
        client.batch_execute(&format!("CREATE TABLE {table} ()")).await.unwrap();
        client.batch_execute(&format!("BEGIN; LOCK {table}")).await.unwrap();
        clients.push(client);
    }

    drop(first);

    let left =
        format!("SELECT string_agg(nspname, ' ') FROM pg_namespace WHERE nspname IN ({names})");
    assert_eq!(text(postgres_url().await, &left).await, second.schema());
    clients[1].batch_execute("COMMIT").await.unwrap();
}

#[tokio::test]
async fn errors_never_hold_the_password() {
    // Accepts and hangs up, as something that is not Postgres would.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || drop(listener.accept()));

    let refused =
        Scratch::create(&format!("postgres://me:hunter2@{address}/db")).await.unwrap_err();
    let garbled = Scratch::create("host=127.0.0.1 password=two hunter2=words").await.unwrap_err();

    assert!(refused.to_string().contains(&address.to_string()), "{refused}");
    assert!(garbled.to_string().contains("bad Postgres URL"), "{garbled}");
    for error in [refused, garbled] {
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}
