//! Connecting to Postgres as libpq does: its options, variables and files, over several hosts.

mod attempt;
mod config;
mod credentials;
mod environment;
mod failover;
mod link;
mod options;
mod passfile;
mod require_auth;
mod route;
mod servers;
mod service;
mod socket;
mod target;
mod tls;
mod transport;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_postgres::{AsyncMessage, Client};

use super::clock::Clock;
use crate::platform::{Cause, Failure};
use attempt::Attempt;
use config::Config;
pub use credentials::{Credentials, CredentialsCallback, CredentialsRequest};
pub use environment::IsolatedPort;
pub use link::Link;
use link::PendingLink;
pub use route::Route;
use servers::Server;
use socket::Endpoint;
use target::Target;
pub use target::Wanted;

/// Opens a plain tokio-postgres connection, reading the URL as Fencepost does: with TLS, several
/// hosts, and libpq's `PG*` variables and files.
pub async fn connect(url: &str) -> Result<Client, Failure> {
    Ok(Address::parse(url, Wanted::Any)?.connect(|_| {}).await?.client)
}

/// A parsed connection URL.
#[derive(Clone)]
pub struct Address {
    config: Arc<Config>,
    pub credentials_callback: Option<CredentialsCallback>,
    /// The clock on which its connections record their activity.
    pub clock: Clock,
    has_connected: Arc<AtomicBool>,
}

impl Address {
    pub fn parse(url: &str, wanted: Wanted) -> Result<Self, Failure> {
        let config = Config::parse(url, wanted).map_err(|problem| {
            Failure::new(Cause::Rejected, format!("bad Postgres URL: {problem}"))
        })?;
        Ok(Self {
            config: Arc::new(config),
            credentials_callback: None,
            clock: Clock::start(),
            has_connected: Arc::default(),
        })
    }

    /// Connects to the first acceptable server. `on_message` is given each notification and
    /// notice, before the reply that follows it is delivered.
    pub async fn connect(
        &self,
        on_message: impl Fn(AsyncMessage) + Send + 'static,
    ) -> Result<Link, Failure> {
        let Config { servers, server_order, targets, .. } = &*self.config;
        let mut failures = Vec::new();
        for &target in *targets {
            // Only the last target's failures explain why no server is acceptable.
            failures.clear();
            for index in server_order.sort((0..servers.len()).collect()) {
                let server = &servers[index];
                match server_order.record(index, self.connect_to_server(server, target)).await {
                    Ok(link) => {
                        self.has_connected.store(true, Relaxed);
                        return Ok(link.spawn_driver(on_message));
                    }
                    Err(failure) => {
                        failures
                            .push(add_context(format!("{}:{}", server.host, server.port), failure));
                    }
                }
            }
        }
        let Failure { cause, message } = combine_failures(failures, "; or at ");
        Err(Failure::new(cause, format!("cannot connect to Postgres at {message}")))
    }

    async fn connect_to_server(
        &self,
        server: &Server,
        target: Target,
    ) -> Result<PendingLink, Failure> {
        let mut driver = self.config.driver.clone();
        let login =
            self.config.login.apply(&mut driver, server, self.credentials_callback.as_ref());
        self.with_timeout("no credentials", login).await?;
        let lookup = async { server.resolve().await.map_err(|error| lost_connection(&error)) };
        let endpoints = self.with_timeout("no DNS answer", lookup).await?;
        self.connect_to_endpoints(&endpoints, Attempt { address: self, server, driver, target })
            .await
    }

    /// Tries the addresses of one server, each under its own timeout.
    async fn connect_to_endpoints(
        &self,
        endpoints: &[Endpoint],
        attempt: Attempt<'_>,
    ) -> Result<PendingLink, Failure> {
        let mut failures = Vec::new();
        for endpoint in endpoints {
            let login = self.with_timeout("no answer", attempt.run(endpoint));
            match attempt.server.endpoint_order.record(endpoint.clone(), login).await {
                Ok(link) => return Ok(link),
                // A refusal is the server's answer, even if another of its addresses is unreachable.
                Err(failure) if failure.cause == Cause::Rejected || endpoints.len() == 1 => {
                    return Err(failure);
                }
                Err(failure) => failures.push(add_context(endpoint, failure)),
            }
        }
        Err(combine_failures(failures, ", and "))
    }

    async fn with_timeout<T>(
        &self,
        problem: &str,
        step: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let timeout = self.config.connect_timeout;
        let expired = |_| Failure::new(Cause::Lost, format!("{problem} in {timeout:?}"));
        tokio::time::timeout(timeout, step).await.map_err(expired).flatten()
    }
}

fn add_context(context: impl std::fmt::Display, failure: Failure) -> Failure {
    Failure::new(failure.cause, format!("{context}: {failure}"))
}

/// The failure of several alternatives, which is permanent only if each of theirs is.
fn combine_failures(failures: Vec<Failure>, separator: &str) -> Failure {
    let is_permanent = failures.iter().all(|failure| failure.cause == Cause::Rejected);
    let mut messages: Vec<_> = failures.into_iter().map(|failure| failure.message).collect();
    messages.dedup();
    Failure::new(if is_permanent { Cause::Rejected } else { Cause::Lost }, messages.join(separator))
}

fn lost_connection(error: &std::io::Error) -> Failure {
    Failure::new(Cause::Lost, format!("error connecting to server: {error}"))
}

/// Reads files off the runtime's worker threads.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| Failure::new(Cause::Lost, error.to_string()))
}
