//! `PG*` variables and the files in the home directory, seen by `fencepost db migrate` in a child
//! process.

use super::*;

const CONNECTED: &str = "succeeded";

/// Runs `fencepost` with these space-separated `NAME=value` variables and no other `PG*` ones.
/// Returns `CONNECTED`, or the error that it printed.
async fn run_command(files: &Certificates, arguments: &[&str], variables: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-under-test"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
        command.env_remove(name);
    }
    command.args(arguments).env("HOME", files.get_path(""));
    command.envs(files.expand(variables).split(' ').filter_map(|pair| pair.split_once('=')));
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    if output.status.success() {
        CONNECTED.into()
    } else {
        String::from_utf8(output.stderr).unwrap()
    }
}

impl TestServer {
    async fn expect_in_child(&self, url: &str, variables: &str, expected: &str) {
        let arguments = ["db", "migrate", "--postgres", url];
        let actual = run_command(&self.files, &arguments, variables).await;
        assert!(actual.contains(expected), "{variables}: expected {expected:?}, got {actual:?}");
    }
}

#[tokio::test]
async fn variables_fill_what_the_url_leaves_out() {
    let server = TestServer::start().await;
    for (options, variables, expected) in [
        ("", "PGSSLMODE=verify-full PGSSLROOTCERT=$root.crt", "does not support TLS"),
        ("", "PGSSLMODE=verify-full", "sslmode=verify-full (from PGSSLMODE) needs sslrootcert"),
        ("sslmode=", "PGSSLMODE=require", "does not support TLS"),
        ("sslmode=prefer", "PGSSLMODE=require", CONNECTED),
        ("", "PGREQUIRESSL=1", "does not support TLS"),
        ("", "PGCHANNELBINDING=require", "channel binding"),
        ("", "PGREQUIREAUTH=md5", "(from PGREQUIREAUTH) forbids"),
        ("require_auth=", "PGREQUIREAUTH=md5", CONNECTED),
        ("", "PGGSSENCMODE=require", "(from PGGSSENCMODE) is not supported"),
        ("", "PGSSLCERTMODE=require", "needs TLS"),
        ("", "PGTARGETSESSIONATTRS=read-only", "takes writes"),
        ("", "PGOPTIONS=-cabsent=1", "\"absent\""),
        ("", "PGPORT=1 PGUSER=other PGPASSWORD=other PGCLIENTENCODING=LATIN1", CONNECTED),
    ] {
        server.expect_in_child(&server.url(options), variables, expected).await;
    }
    let (password, port) = get_password_and_port(server.server.url());
    let variables = format!("PGHOST=127.0.0.1 PGPORT={port} PGUSER=postgres PGPASSWORD={password}");
    server.expect_in_child("postgres://", &variables, CONNECTED).await;
}

#[tokio::test]
async fn default_revocation_list_applies() {
    let server = TestServer::start().await;
    server.serve("signed", ANY_CONNECTION).await;
    let url = server.url("sslmode=verify-full");
    server.files.copy_file("root.crt", ".postgresql/root.crt");
    server.expect_in_child(&url, "", CONNECTED).await;
    server.files.copy_file("signed.crl", ".postgresql/root.crl");
    server.expect_in_child(&url, "", "revoked").await;
    server.expect_in_child(&url, "PGSSLCRL=$empty.crl", CONNECTED).await;
}

#[tokio::test]
async fn default_client_certificate_is_sent() {
    let server = TestServer::start().await;
    server.serve("signed", "hostssl all all all cert").await;
    server.files.copy_file("client.crt", ".postgresql/postgresql.crt");
    server.files.copy_file("client.key", ".postgresql/postgresql.key");
    server.expect_in_child(&server.url(""), "", CONNECTED).await;
}

#[tokio::test]
async fn service_and_password_files_are_read() {
    let server = TestServer::start().await;
    let (password, port) = get_password_and_port(server.server.url());
    let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
    server.files.write_file(".pgpass", &format!("127.0.0.1:{port}:*:postgres:{password}"));
    server.expect_in_child(&url, "", CONNECTED).await;
    server.expect_in_child(&url, "PGPASSWORD=wrong", "authentication failed").await;

    let services = format!(
        "[strict]\nsslmode=require\n\n[shop]\n# Comment\nhost=127.0.0.1\nport={port}\nuser=postgres"
    );
    server.files.write_file(".pg_service.conf", &services);
    server.expect_in_child("service=shop", "PGUSER=other", CONNECTED).await;
    server.expect_in_child(&url, "PGSERVICE=strict", "does not support TLS").await;
    server.expect_in_child(&url, "PGSERVICE=absent", "is not defined").await;

    #[cfg(unix)]
    {
        let readable_by_all = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        fs::set_permissions(server.files.get_path(".pgpass"), readable_by_all).unwrap();
        server.expect_in_child(&url, "", "password missing").await;
    }
}

#[tokio::test]
async fn throwaway_server_ignores_variables() {
    let files = Certificates::generate();
    let variables = "PGSSLMODE=verify-full PGSERVICE=absent PGOPTIONS=-cabsent=1 PGPORT=1";
    let arguments = ["conform", "--protocol", "queue", "--seeds", "1"];
    assert_eq!(run_command(&files, &arguments, variables).await, CONNECTED);
}
