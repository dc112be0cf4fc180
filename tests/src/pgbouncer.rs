//! Real PgBouncer, in transaction mode.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::{fs, time::Duration};

use fencepost_pg::postgres::IsolatedPort;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_postgres::config::{Config, Host};

/// Runs until its standard input closes, which it does however this process ends.
const SCRIPT: &str = r#"PATH=$PATH:/usr/sbin
    [ "$(id -u)" = 0 ] && set -- --user=nobody "$@"
    pgbouncer --quiet "$@" & read -r _; kill -KILL $!; wait"#;

/// A PgBouncer that stops when it is dropped.
pub struct PgBouncer {
    /// Where it listens.
    pub url: String,
    shell: Child,
    _settings: tempfile::NamedTempFile,
    _isolation: IsolatedPort,
}

impl PgBouncer {
    /// Starts one that shares so many sessions of the server at `url`.
    ///
    /// # Panics
    ///
    /// If it does not start.
    pub async fn start(url: &str, sessions: u32) -> Self {
        Self::start_with_settings(url, sessions, "").await
    }

    /// Starts one with more lines in its `[pgbouncer]` section, which override the usual ones.
    ///
    /// # Panics
    ///
    /// If it does not start.
    pub async fn start_with_settings(url: &str, sessions: u32, extra_settings: &str) -> Self {
        let server: Config = url.parse().unwrap();
        let Host::Tcp(host) = &server.get_hosts()[0] else { panic!("the server must be on TCP") };
        let (port, user) = (server.get_ports()[0], server.get_user().unwrap());
        let password = str::from_utf8(server.get_password().unwrap_or(b"none")).unwrap();
        let database = server.get_dbname().unwrap_or(user);
        let own_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let text = format!(
            "[databases]\n\
             pooled = host={host} port={port} dbname={database} user={user} password={password}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {own_port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = {sessions}\n\
             server_round_robin = 1\nserver_login_retry = 0\n{extra_settings}\n"
        );
        let settings = tempfile::NamedTempFile::new().unwrap();
        fs::write(&settings, text).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", SCRIPT, "pgbouncer"]).arg(settings.path()).stdin(Stdio::piped());
        let url = format!("postgres://anyone@127.0.0.1:{own_port}/pooled");
        let pooler = Self {
            url,
            shell: shell.spawn().unwrap(),
            _settings: settings,
            _isolation: IsolatedPort::new(own_port),
        };
        let started = async {
            while TcpStream::connect(("127.0.0.1", own_port)).await.is_err() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(60), started).await.expect("pgbouncer starts");
        pooler
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}
