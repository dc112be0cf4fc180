use std::{io, iter};

use fencepost_pg::platform::Failure;

/// Why a server or a scratch schema could not be had. No message holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Neither a container nor a local cluster could be started, for these two reasons.
    #[error(
        "no Postgres could be started: {}; and {}. Start Docker, install the PostgreSQL server, \
         or give the URL of a running one", .0[0], .0[1]
    )]
    NoServer(Box<[Error; 2]>),
    /// No Docker engine answered.
    #[error("no Docker engine answers ({0})")]
    NoEngine(String),
    /// The engine lacks the image and could not pull it.
    #[error("the image {image} cannot be had ({reason})")]
    NoImage {
        /// The image's name.
        image: String,
        /// What the engine said.
        reason: String,
    },
    /// None of the folders searched holds a Postgres server.
    #[error(
        "initdb, pg_ctl and postgres are not in {0}; FENCEPOST_POSTGRES_BIN names their folder"
    )]
    NoBinaries(String),
    /// No port could be bound.
    #[error("no port is free on 127.0.0.1")]
    NoPort,
    /// A program, the Docker engine or the operating system refused.
    #[error("could not {action}: {reason}")]
    System {
        /// What was tried.
        action: &'static str,
        /// What came of it.
        reason: String,
    },
    /// The URL is malformed, or its server could not be reached or refused the connection.
    #[error("{0}")]
    Connect(Failure),
    /// The server refused a statement.
    #[error("Postgres refused a statement: {0}")]
    Statement(String),
}

impl Error {
    pub(super) fn system<E: std::error::Error>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::System { action, reason: explain(&error) }
    }

    pub(super) fn refused(action: &'static str, reason: impl Into<String>) -> Self {
        Self::system(action)(io::Error::other(reason.into()))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Statement(explain(&error))
    }
}

/// The innermost cause: the drivers wrap it in words as general as "db error".
pub(super) fn explain(error: &dyn std::error::Error) -> String {
    iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
