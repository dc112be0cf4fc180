//! What the client may conclude from each of Postgres's errors.

use std::error::Error as _;
use std::io;

use tokio_postgres::Error;
use tokio_postgres::error::Severity;

use crate::platform::{Cause, Failure};

/// The failure of a statement.
pub fn of_statement(error: &Error) -> Failure {
    explain(error, cause)
}

/// The failure of a commit.
pub fn of_commit(error: &Error) -> Failure {
    explain(error, cause_at_commit)
}

fn explain(error: &Error, cause: fn(&str) -> Cause) -> Failure {
    let survived = error.as_db_error().filter(|e| e.parsed_severity() == Some(Severity::Error));
    Failure::new(survived.map_or(Cause::Lost, |error| cause(error.code().code())), describe(error))
}

/// The meaning of an SQLSTATE that did not end the session.
pub fn cause(code: &str) -> Cause {
    match code {
        "55P03" | "57014" => Cause::LockTimeout,
        "40001" | "40P01" => Cause::Deadlock,
        "23505" => Cause::Duplicate,
        // The server is starting, lacks a resource, or failed to read or write a file.
        "57P03" => Cause::Transient,
        _ if code.starts_with("53") || code.starts_with("58") => Cause::Transient,
        // A standby; a prepared statement that a pooler lost; a commit of unknown fate.
        "25006" | "26000" | "40003" => Cause::Lost,
        _ if code.starts_with("08") || code.starts_with("57P") => Cause::Lost,
        _ => Cause::Rejected,
    }
}

/// Only a deferred constraint or a serialisation failure proves that a commit did not happen.
pub fn cause_at_commit(code: &str) -> Cause {
    if code.starts_with("23") || code == "40001" { cause(code) } else { Cause::Lost }
}

/// A reason for a failed login that will apply to the next attempt too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The server did not accept the password.
    Password,
    /// The server's `pg_hba.conf` does not admit this kind of connection.
    AccessRule,
    /// The database or a setting is wrong, or this client refused the server.
    Other,
}

/// PgBouncer gives every error the SQLSTATE 08P01, so only its text tells a refusal from a full
/// pool or a server that is down. The first fragment that matches applies.
const POOLER_REFUSALS: [(&str, Refusal); 12] = [
    ("certificate authentication failed", Refusal::AccessRule),
    ("authentication failed", Refusal::Password),
    ("no such user", Refusal::Password),
    ("SSL required", Refusal::AccessRule),
    ("login rejected", Refusal::AccessRule),
    ("no authentication method", Refusal::AccessRule),
    ("no pg_hba.conf entry", Refusal::Other),
    ("no such database", Refusal::Other),
    ("does not exist", Refusal::Other),
    ("permission denied", Refusal::Other),
    ("wrong password type", Refusal::Other),
    ("unsupported startup parameter", Refusal::Other),
];

/// Why a login was refused, unless it may succeed when it is repeated.
pub fn classify_refusal(error: &Error) -> Option<Refusal> {
    let Some(server_error) = error.as_db_error() else {
        // The driver has no kinds of error, but whatever the network causes is an I/O error.
        // TLS alerts and `require_auth` give the kind `InvalidData`.
        let io_error = error.source()?.downcast_ref::<io::Error>();
        let is_refusal = io_error.is_none_or(|error| error.kind() == io::ErrorKind::InvalidData);
        return is_refusal.then_some(Refusal::Other);
    };
    let mut matches =
        POOLER_REFUSALS.iter().filter(|(text, _)| server_error.message().contains(text));
    let by_message = matches.next().map(|&(_, refusal)| refusal);
    match server_error.code().code() {
        "08P01" => by_message,
        "28P01" => Some(Refusal::Password),
        // PAM and LDAP report a wrong password under the general code.
        "28000" if by_message == Some(Refusal::Password) => by_message,
        "28000" => Some(Refusal::AccessRule),
        "0A000" | "3D000" | "55P02" => Some(Refusal::Other),
        code => (code.starts_with("22") || code.starts_with("42")).then_some(Refusal::Other),
    }
}

/// The failure of a login.
pub fn of_login(error: &Error) -> Failure {
    let cause = classify_refusal(error).map_or(Cause::Lost, |_| Cause::Rejected);
    Failure::new(cause, describe(error))
}

pub fn lost(error: &Error) -> Failure {
    Failure::new(Cause::Lost, describe(error))
}

/// The error in words. The server's detail is left out, because it quotes the contents of rows.
pub fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => words(error.code().code(), error.message()),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// One of the server's errors in words.
pub fn words(code: &str, message: &str) -> String {
    match code {
        // The server's own words are about the statement that tests the level.
        "25001" => "Fencepost can join only a READ COMMITTED transaction".into(),
        _ => format!("{message} (SQLSTATE {code})"),
    }
}
