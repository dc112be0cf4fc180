//! The one Postgres that the tests of a process share.

use std::env;
use std::io::{self, Write};

use fencepost_sim::server::{Error, Scratch, Server};
use tokio::sync::OnceCell;

enum Postgres {
    Given(String),
    Started(Server),
}

/// Never dropped: a server also goes when its process ends. A failure is kept too, so that every
/// test reports it at once.
static POSTGRES: OnceCell<Result<Postgres, Error>> = OnceCell::const_new();

/// The URL in `FENCEPOST_TEST_URL`, or else that of a throwaway server started on first use.
///
/// Other tests are using it: work in a [`scratch`] schema, and start a [`Server`] of your own to
/// crash one.
///
/// # Panics
///
/// If there is no Postgres to be had.
pub async fn postgres_url() -> &'static str {
    match POSTGRES.get_or_init(find_postgres).await {
        Ok(Postgres::Given(url)) => url,
        Ok(Postgres::Started(server)) => server.url(),
        Err(error) => panic!("{error} (tests read it from FENCEPOST_TEST_URL)"),
    }
}

/// An empty schema on the shared server, removed when it is dropped.
///
/// # Panics
///
/// If there is no Postgres to be had, or it refuses.
pub async fn scratch() -> Scratch {
    Scratch::create(postgres_url().await).await.unwrap_or_else(|error| panic!("{error}"))
}

async fn find_postgres() -> Result<Postgres, Error> {
    if let Some(url) = env::var("FENCEPOST_TEST_URL").ok().filter(|url| !url.is_empty()) {
        announce("the server in FENCEPOST_TEST_URL");
        return Ok(Postgres::Given(url));
    }
    let server = Server::start().await?;
    announce(server.description());
    Ok(Postgres::Started(server))
}

/// Writes past the test runner, which would capture `eprintln!`.
fn announce(source: &str) {
    let _ = io::stderr().write_all(format!("Postgres for tests: {source}\n").as_bytes());
}
