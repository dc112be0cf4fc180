//! The user and password of each new connection.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::environment::Environment;
use super::options::Options;
use super::servers::Server;
use super::{passfile, run_blocking};
use crate::platform::{Cause, Failure};

/// The login that a [credentials callback](crate::postgres::Postgres::with_credentials) is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CredentialsRequest {
    /// The server's host name, IP address or socket directory, as the connection string has it.
    pub host: String,
    /// The server's port.
    pub port: u16,
    /// The database's name.
    pub database: String,
    /// The user that the connection string or the environment names.
    pub user: String,
}

/// What a [credentials callback](crate::postgres::Postgres::with_credentials) returns.
#[derive(Clone)]
pub struct Credentials {
    user: Option<String>,
    password: String,
}

impl Credentials {
    /// A password or a token for the [requested user](CredentialsRequest::user).
    pub fn from_password(password: impl Into<String>) -> Self {
        Self { user: None, password: password.into() }
    }

    /// Logs in as `user` in place of the requested user.
    pub fn with_user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

pub type CredentialsCallback = Arc<
    dyn Fn(CredentialsRequest) -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync,
>;

/// The login as the options give it.
pub struct LoginOptions {
    user: String,
    database: String,
    password: Option<String>,
    passfile: Option<PathBuf>,
}

impl LoginOptions {
    pub fn new(options: &Options, environment: &Environment) -> Result<Self, String> {
        let user = options.get("user").map_or_else(whoami::username, |user| Ok(user.into()));
        let user =
            user.map_err(|error| format!("it names no user, and the process has none: {error}"))?;
        let passfile = options.get("passfile").map(PathBuf::from);
        Ok(Self {
            database: options.get("dbname").unwrap_or(&user).into(),
            password: options.get("password").map(String::from),
            passfile: passfile.or_else(|| environment.get_user_file(".pgpass")),
            user,
        })
    }

    /// Sets the login for `server` in `config`. The password is the callback's, else the
    /// `password` option, else the password file's.
    pub async fn apply(
        &self,
        config: &mut tokio_postgres::Config,
        server: &Server,
        callback: Option<&CredentialsCallback>,
    ) -> Result<(), Failure> {
        config.user(&self.user).dbname(&self.database);
        let request = CredentialsRequest {
            host: server.host.clone(),
            port: server.port,
            database: self.database.clone(),
            user: self.user.clone(),
        };
        if let Some(callback) = callback {
            let credentials = callback(request).await.map_err(|error| {
                Failure::new(Cause::Lost, format!("the credentials callback failed: {error}"))
            })?;
            config.user(credentials.user.as_ref().unwrap_or(&self.user));
            config.password(credentials.password);
        } else if let Some(password) = &self.password {
            config.password(password);
        } else if let Some(path) = self.passfile.clone()
            && let Some(password) =
                run_blocking(move || passfile::read_password(&path, &request)).await?
        {
            config.password(password);
        }
        Ok(())
    }
}
