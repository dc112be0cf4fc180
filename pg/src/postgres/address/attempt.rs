//! Logging in at one address of one server, with the fallback that `sslmode` allows.

use std::sync::atomic::Ordering::Relaxed;

use tokio_postgres::Config;

use super::link::PendingLink;
use super::route::Route;
use super::servers::Server;
use super::socket::Endpoint;
use super::target::Target;
use super::tls::{Encryption, SslMode, TlsError};
use super::{Address, combine_failures, lost_connection};
use crate::platform::{Activity, Failure};
use crate::postgres::failure::{self, Refusal};

pub struct Attempt<'a> {
    pub address: &'a Address,
    pub server: &'a Server,
    /// The driver's settings, with the credentials for `server`.
    pub driver: Config,
    pub target: Target,
}

struct LoginError {
    failure: Failure,
    /// Whether the opposite choice of encryption may be tried.
    allows_fallback: bool,
}

impl From<Failure> for LoginError {
    fn from(failure: Failure) -> Self {
        Self { failure, allows_fallback: false }
    }
}

impl From<TlsError> for LoginError {
    fn from(error: TlsError) -> Self {
        match error {
            TlsError::Untrusted(failure) => Self { failure, allows_fallback: true },
            TlsError::Other(failure) => failure.into(),
        }
    }
}

impl Attempt<'_> {
    pub async fn run(&self, endpoint: &Endpoint) -> Result<PendingLink, Failure> {
        let mut link = self.log_in_with_fallback(endpoint).await?;
        link.check_target(self.target).await?;
        Ok(link)
    }

    async fn log_in_with_fallback(&self, endpoint: &Endpoint) -> Result<PendingLink, Failure> {
        let (first, fallback) = match (endpoint, self.address.config.tls.mode) {
            (Endpoint::Unix(_), _) | (_, SslMode::Disable) => (Encryption::Off, None),
            (_, SslMode::Allow) => (Encryption::Off, Some(Encryption::Required)),
            (_, SslMode::Prefer) => (Encryption::IfOffered, Some(Encryption::Off)),
            _ => (Encryption::Required, None),
        };
        let error = match self.log_in(endpoint, first).await {
            Ok(link) => return Ok(link),
            Err(error) => error,
        };
        let Some(fallback) = fallback.filter(|_| error.allows_fallback) else {
            return Err(error.failure);
        };
        match self.log_in(endpoint, fallback).await {
            Ok(link) => {
                if fallback == Encryption::Off {
                    tracing::warn!(
                        host = self.server.host,
                        failure = %error.failure,
                        "connected without TLS, as sslmode=prefer allows, after failing with it"
                    );
                }
                Ok(link)
            }
            Err(second) => {
                Err(combine_failures(vec![error.failure, second.failure], ", and then "))
            }
        }
    }

    async fn log_in(
        &self,
        endpoint: &Endpoint,
        encryption: Encryption,
    ) -> Result<PendingLink, LoginError> {
        let config = &self.address.config;
        let clock = self.address.clock;
        let activity = Activity::default();
        let recorder = activity.clone();
        let socket = config.socket.open(endpoint, move || recorder.record(clock.elapsed())).await;
        let socket = socket.map_err(|error| lost_connection(&error))?;
        let transport = config.tls.negotiate(socket, &self.server.host, encryption).await?;
        let is_encrypted = transport.is_encrypted;
        let route = Route {
            config: config.clone(),
            host: self.server.host.clone(),
            endpoint: endpoint.clone(),
            encryption: if is_encrypted { Encryption::Required } else { Encryption::Off },
        };
        let error = match transport.log_in(self.driver.clone(), config.auth_policy.clone()).await {
            Ok((client, connection)) => {
                return Ok(PendingLink { client, connection, activity, route });
            }
            Err(error) => error,
        };
        let refusal = failure::classify_refusal(&error);
        // During a rotation, the callback and the server disagree for a moment.
        let is_rotating = refusal == Some(Refusal::Password)
            && self.address.credentials_callback.is_some()
            && self.address.has_connected.load(Relaxed);
        Err(LoginError {
            failure: if is_rotating { failure::lost(&error) } else { failure::of_login(&error) },
            allows_fallback: match encryption {
                Encryption::Off => error.as_db_error().is_some(),
                // Neither a busy server nor a wrong password is a reason to give up TLS.
                _ => is_encrypted && refusal == Some(Refusal::AccessRule),
            },
        })
    }
}
