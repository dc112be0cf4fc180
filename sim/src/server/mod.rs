//! Real Postgres that leaves nothing behind: a throwaway [`Server`], and a [`Scratch`] schema on
//! any server.
//!
//! ```no_run
//! use fencepost_sim::server::{Scratch, Server, connect};
//!
//! # async fn example() -> Result<(), fencepost_sim::server::Error> {
//! let server = Server::start().await?;
//! let scratch = Scratch::create(server.url()).await?;
//! let client = connect(scratch.url()).await?;
//! # Ok(()) }
//! ```

mod cluster;
mod container;
mod error;
pub(crate) mod orphans;
pub(crate) mod reaper;
pub(crate) mod run_lock;
mod scratch;

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;
use std::{env, fmt, thread};

use fencepost_pg::postgres::IsolatedPort;
use tokio_postgres::Client;

use cluster::Cluster;
use container::Container;
pub use error::Error;
pub use scratch::Scratch;

const IMAGE_VARIABLE: &str = "FENCEPOST_POSTGRES_IMAGE";
const BINARIES_VARIABLE: &str = "FENCEPOST_POSTGRES_BIN";

/// Commits are durable, and a whole test suite fits at once.
const SETTINGS: [&str; 2] = ["fsync=on", "max_connections=400"];

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A throwaway Postgres server on 127.0.0.1, behind a random password.
///
/// The server and its data go when this value is dropped, or else when the process ends, however
/// it ends. For a container, the latter needs the `docker` command.
pub struct Server {
    backend: Backend,
    access: Access,
    url: String,
    description: String,
}

enum Backend {
    Container(Box<Container>),
    Cluster(Cluster),
}

impl Server {
    /// Starts a container or, when there is no Docker engine or no image to be had, a local cluster.
    ///
    /// Setting `FENCEPOST_POSTGRES_BIN` without `FENCEPOST_POSTGRES_IMAGE` asks for those binaries,
    /// so Docker is not tried.
    pub async fn start() -> Result<Self, Error> {
        if variable(BINARIES_VARIABLE).is_some() && variable(IMAGE_VARIABLE).is_none() {
            return Self::start_local().await;
        }
        let container = match Self::start_container().await {
            Ok(server) => return Ok(server),
            Err(error) => error,
        };
        match Self::start_local().await {
            Ok(mut server) => {
                server.description += &format!(", because {container}");
                Ok(server)
            }
            Err(local) => Err(Error::NoServer(Box::new([container, local]))),
        }
    }

    /// Starts a container through testcontainers.
    ///
    /// The image is the one named in `FENCEPOST_POSTGRES_IMAGE`; else `postgres:18` or
    /// `fencepost-postgres`, if the engine has it; else `postgres:18` is pulled.
    pub async fn start_container() -> Result<Self, Error> {
        let access = Access::random()?;
        let container = Container::start(variable(IMAGE_VARIABLE), &access).await?;
        let source = format!("testcontainers, image {}", container.image());
        Self::describe(Backend::Container(Box::new(container)), access, &source).await
    }

    /// Starts a temporary cluster from local server binaries, as the user `nobody` if this is root.
    ///
    /// The binaries are those in the folder `FENCEPOST_POSTGRES_BIN`; else the first found on
    /// `PATH`, through `pg_config`, or in Debian's, Red Hat's and Homebrew's folders.
    pub async fn start_local() -> Result<Self, Error> {
        let access = Access::random()?;
        let cluster = Cluster::start(variable(BINARIES_VARIABLE), &access).await?;
        let source = format!("a temporary cluster from {}", cluster.binaries().display());
        Self::describe(Backend::Cluster(cluster), access, &source).await
    }

    /// Starts a standby of the same kind, which every commit here waits for from then on. It has
    /// the same password, and `SELECT pg_promote()` makes it a primary.
    ///
    /// In a container it needs the host's network, as Docker has on Linux.
    pub async fn start_standby(&self) -> Result<Self, Error> {
        let access = Access { password: self.access.password.clone(), ..Access::random()? };
        let primary = connect(&self.url).await?;
        let admit = "COPY (SELECT 'host replication all all scram-sha-256') \
                     TO PROGRAM 'cat >> pg_hba.conf'; SELECT pg_reload_conf()";
        primary.batch_execute(admit).await?;
        // The password goes in `PGPASSWORD`, since every user of the host can read a command line.
        let from = format!("--dbname=postgres://postgres@127.0.0.1:{}", self.access.port);
        let copy = [&from, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
        let backend = match &self.backend {
            Backend::Container(container) => {
                Backend::Container(Box::new(container.start_copy(&copy, &access).await?))
            }
            Backend::Cluster(cluster) => {
                Backend::Cluster(cluster.start_copy(&copy, &access).await?)
            }
        };
        primary.batch_execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await?;
        primary.batch_execute("SELECT pg_reload_conf()").await?;
        let is_waited_for = async {
            let standbys = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'";
            while primary.query_typed(standbys, &[]).await?.is_empty() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok::<_, Error>(())
        };
        let late = |_| Error::refused("start a standby", "it never caught up");
        tokio::time::timeout(START_TIMEOUT, is_waited_for).await.map_err(late)??;
        Self::describe(backend, access, &format!("a standby of {}", self.description)).await
    }

    async fn describe(backend: Backend, access: Access, source: &str) -> Result<Self, Error> {
        let url = access.url();
        let row = connect(&url).await?.query_one("SHOW server_version", &[]).await?;
        let version = row.get::<_, &str>(0).split(' ').next().unwrap_or_default();
        Ok(Self { backend, access, url, description: format!("PostgreSQL {version} in {source}") })
    }

    /// A superuser's URL, password included.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The server's version and where it came from, for people.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Stops every server process at once, with no checkpoint, so that the next start has to
    /// recover from the log. The operating system keeps what it had been given to write.
    pub async fn kill(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Container(container) => container.kill().await,
            Backend::Cluster(cluster) => cluster.kill().await,
        }
    }

    /// Starts a killed server again on the same URL, and waits until it has recovered.
    pub async fn restart(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Container(container) => container.restart(&self.url).await,
            Backend::Cluster(cluster) => cluster.launch().await,
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Server").field(&self.description).finish()
    }
}

/// Opens one connection, driven by a task on the current runtime. No error repeats the URL.
pub async fn connect(url: &str) -> Result<Client, Error> {
    fencepost_pg::postgres::connect(url).await.map_err(Error::Connect)
}

/// Where a new server will listen, and its superuser's password.
struct Access {
    port: u16,
    password: String,
    /// The user's `PG*` variables and files are not meant for this server.
    _isolation: IsolatedPort,
}

impl Access {
    fn random() -> Result<Self, Error> {
        // Below the ephemeral range, or an outgoing connection could take the port of a killed server.
        let port = (0..100)
            .map(|_| rand::random_range(10_000..32_768))
            .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
            .ok_or(Error::NoPort)?;
        let password = format!("{:032x}", rand::random::<u128>());
        Ok(Self { port, password, _isolation: IsolatedPort::new(port) })
    }

    fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", self.password, self.port)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Finishes asynchronous cleaning inside a `drop`, which may run on any runtime or on none.
fn clean_up(what: &str, cleaning: impl Future<Output = Result<(), Error>> + Send) {
    let clean = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(Error::system("start a runtime"))?.block_on(cleaning)
    };
    if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(clean).join()) {
        eprintln!("warning: {what} was not removed: {error}");
    }
}
