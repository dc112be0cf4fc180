//! An empty database for each measurement. A schema would not do: the peers choose their own.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_pg::postgres::Schema;
use fencepost_pg::{Client, Options};
use fencepost_sim::server::connect;
use url::Url;

/// The most connections that a side may use, over all its replicas.
pub const CONNECTIONS: u32 = 16;

#[derive(Clone)]
pub struct Database {
    name: String,
    server_url: String,
    url: String,
}

impl Database {
    pub(crate) async fn create(server_url: &str) -> Result<Self> {
        let name = format!("fencepost_bench_{:016x}", rand::random::<u64>());
        let mut url = Url::parse(server_url).context("the Postgres URL is malformed")?;
        ensure!(
            url.query_pairs().all(|(key, _)| key != "dbname"),
            "name the database in the URL's path, not with dbname"
        );
        url.set_path(&name);
        let server = connect(server_url).await?;
        for setting in ["fsync", "synchronous_commit"] {
            let value = server.query_one("SELECT current_setting($1)", &[&setting]).await?;
            ensure!(value.get::<_, &str>(0) != "off", "commits must be durable: turn {setting} on");
        }
        let create = format!("CREATE DATABASE {name} TEMPLATE template0");
        server.batch_execute(&create).await.context("could not create a scratch database")?;
        Ok(Self { name, server_url: server_url.to_owned(), url: url.into() })
    }

    pub(crate) async fn remove(self) -> Result<()> {
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let dropped = connect(&self.server_url).await?.batch_execute(&drop).await;
        dropped.with_context(|| format!("could not remove the database {}", self.name))
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The same database, at the end of a link that delays every request.
    pub fn behind(&self, delay: Duration) -> Result<Self> {
        let mut url = Url::parse(&self.url)?;
        let port = crate::link::relay(url.socket_addrs(|| Some(5432))?, delay)?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(port)).ok().context("the URL can have no port")?;
        Ok(Self { url: url.into(), ..self.clone() })
    }

    /// A Fencepost replica with a pool of this size. Listening for hints takes one connection more.
    pub async fn fencepost(&self, connections: u32) -> Result<Client> {
        Schema::default().migrate(&mut connect(&self.url).await?).await?;
        let options = Options { connections, ..Options::default() };
        Ok(Client::connect_with(&self.url, Schema::default(), options).await?)
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        Ok(connect(&self.url).await?.batch_execute(statements).await?)
    }

    /// Gives a freshly loaded backlog the statistics that it would have in a running system.
    pub async fn analyze(&self) -> Result<()> {
        self.execute("ANALYZE").await
    }

    /// Fails unless `query`, which yields one `bigint`, yields `expected`.
    pub async fn expect(&self, query: &str, expected: u64) -> Result<()> {
        let found: i64 = connect(&self.url).await?.query_one(query, &[]).await?.try_get(0)?;
        ensure!(u64::try_from(found) == Ok(expected), "`{query}` gave {found}, not {expected}");
        Ok(())
    }
}
