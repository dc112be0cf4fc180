//! The `target_session_attrs` option: which kind of server to accept.

use tokio_postgres::{Client, SimpleQueryMessage};

use super::options::Options;
use crate::platform::{Cause, Failure};
use crate::postgres::failure;

/// Which of a URL's servers will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// Whichever the URL asks for.
    Any,
    /// Only one that takes writes.
    Primary,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Target {
    /// The targets to try, each on every server before the next.
    pub fn parse(options: &Options, wanted: Wanted) -> Result<&'static [Self], String> {
        let choices: [(&str, &[Self]); 6] = [
            ("any", &[Self::Any]),
            ("read-write", &[Self::ReadWrite]),
            ("read-only", &[Self::ReadOnly]),
            ("primary", &[Self::Primary]),
            ("standby", &[Self::Standby]),
            ("prefer-standby", &[Self::Standby, Self::Any]),
        ];
        let targets = options.get_choice("target_session_attrs", &choices)?.unwrap_or(&[Self::Any]);
        match (wanted, targets[0]) {
            (Wanted::Any, _) => Ok(targets),
            (Wanted::Primary, Self::ReadOnly | Self::Standby) => Err(format!(
                "{} cannot be used, because a client needs a server that takes writes",
                options.describe("target_session_attrs")
            )),
            (Wanted::Primary, _) => Ok(&[Self::ReadWrite]),
        }
    }

    /// Fails unless the server is of this kind. A failover may change that, so it is not a refusal.
    pub async fn check(self, client: &Client) -> Result<(), Failure> {
        const READ_ONLY: &str = "SHOW transaction_read_only";
        const IN_RECOVERY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
        let (query, expected, problem) = match self {
            Self::Any => return Ok(()),
            Self::ReadWrite => (READ_ONLY, "off", "the database does not allow writes"),
            Self::ReadOnly => (READ_ONLY, "on", "the database is not read-only"),
            Self::Primary => (IN_RECOVERY, "f", "the server is a standby"),
            Self::Standby => (IN_RECOVERY, "t", "the server is not a standby"),
        };
        // A pooler may report a failed login only now, when it needs a server session.
        let messages = client.simple_query(query).await.map_err(|e| failure::of_login(&e))?;
        let is_expected = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some(expected));
        if messages.iter().any(is_expected) {
            Ok(())
        } else {
            Err(Failure::new(Cause::Lost, problem))
        }
    }
}
