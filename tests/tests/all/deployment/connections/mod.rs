//! Connecting as libpq does: options, variables, files, TLS and credentials.

mod environment;
mod network;
mod options;
mod rotation;
mod tls;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fencepost_pg::platform::Cause;
use fencepost_sim::server::Server;
use tempfile::TempDir;

use super::*;

const ENCRYPTED: &str = "is encrypted";
const PLAIN: &str = "is plain";
const ANY_CONNECTION: &str = "host all all all scram-sha-256";

/// A directory with the files that `certificates.sh` writes.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn generate() -> Self {
        let directory = TempDir::new().unwrap();
        let script = include_str!("certificates.sh");
        let output = Command::new("sh").args(["-c", script]).current_dir(&directory).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        Self(directory)
    }

    /// Replaces each `$` with the directory's path.
    pub fn expand(&self, text: &str) -> String {
        text.replace('$', &format!("{}/", self.0.path().display()))
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn copy_file(&self, from: &str, to: &str) {
        fs::create_dir_all(self.get_path(to).parent().unwrap()).unwrap();
        fs::copy(self.get_path(from), self.get_path(to)).unwrap();
    }

    /// Writes a file with mode 0600.
    fn write_file(&self, name: &str, text: &str) {
        let file = tempfile::NamedTempFile::new_in(&self.0).unwrap();
        fs::write(&file, text).unwrap();
        file.persist(self.get_path(name)).unwrap();
    }
}

/// A server whose certificate and access rules the test chooses.
struct TestServer {
    admin: tokio_postgres::Client,
    server: Server,
    files: Certificates,
}

impl TestServer {
    async fn start() -> Self {
        let files = Certificates::generate();
        let server = Server::start().await.unwrap();
        Self { admin: connect(server.url()).await.unwrap(), server, files }
    }

    async fn execute(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    /// Writes a file in the server's data directory, wherever that is.
    async fn write(&self, name: &str, text: &str) {
        let lines = format!("SELECT regexp_split_to_table('{text}', '\n')");
        self.execute(&format!("COPY ({lines}) TO PROGRAM 'umask 077; cat > {name}'")).await;
    }

    /// Has the server present a certificate, and admit connections by these lines of `pg_hba.conf`.
    async fn serve(&self, certificate: &str, rules: &str) {
        let read = |name: &str| fs::read_to_string(self.files.get_path(name)).unwrap();
        self.write("server.crt", &read(&format!("{certificate}.crt"))).await;
        self.write("server.key", &read(&format!("{certificate}.key"))).await;
        self.write("root.crt", &read("root.crt")).await;
        self.write("pg_hba.conf", rules).await;
        for setting in ["ssl = on", "ssl_ca_file = 'root.crt'"] {
            self.execute(&format!("ALTER SYSTEM SET {setting}")).await;
        }
        let get_load_time = async || -> String {
            self.admin.query_one_scalar("SELECT pg_conf_load_time()::text", &[]).await.unwrap()
        };
        let before = get_load_time().await;
        self.execute("SELECT pg_reload_conf()").await;
        eventually("the server reloads", async || get_load_time().await != before).await;
    }

    fn url(&self, options: &str) -> String {
        let options = self.files.expand(options);
        with_options(self.server.url(), &format!("hostaddr=127.0.0.1&host=localhost&{options}"))
    }

    /// Checks that each set of options gives `ENCRYPTED`, `PLAIN`, or a refusal with those words.
    async fn expect(&self, cases: &[(&str, &str)]) {
        let query = "SELECT CASE WHEN ssl THEN 'is encrypted with ' || version ELSE 'is plain' END \
                     FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        let mut mismatches = Vec::new();
        for (options, expected) in cases {
            let actual: String = match connect(&self.url(options)).await {
                Ok(client) => client.query_one_scalar(query, &[]).await.unwrap(),
                Err(failure) if failure.cause == Cause::Rejected => failure.message,
                Err(failure) => panic!("{options} would be tried again: {failure}"),
            };
            if !actual.contains(expected) {
                mismatches.push(format!("{options}: expected {expected:?}, got {actual:?}"));
            }
        }
        assert!(mismatches.is_empty(), "{mismatches:#?}");
    }
}

/// The password and the port in a throwaway server's URL.
fn get_password_and_port(url: &str) -> (String, u16) {
    let config: tokio_postgres::Config = url.parse().unwrap();
    (String::from_utf8(config.get_password().unwrap().into()).unwrap(), config.get_ports()[0])
}
