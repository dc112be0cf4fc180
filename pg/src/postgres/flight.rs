//! Sending statements through tokio-postgres without waiting for each other's answers.
//!
//! The driver sends a request when its future is first polled, and only if its SQL is a simple
//! query, prepared, or given with types. Anything else takes a round trip and is overtaken.

use bytes::BytesMut;
use fencepost_core::storage::{Action, Answer, Statement};
use futures_util::{TryStreamExt, future::join, future::join_all, future::join3};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row};

use super::codec::{self, Cells, Parameter, Problem};
use super::durability::PREPARE_COMMIT;
use super::{failure, sql};
use crate::platform::{Cause, Failure};

/// A statement that is ready to go, and cannot fail before it reaches the server. A commit behind
/// a statement that sent nothing would commit the rest of its transaction.
pub struct Request<'a> {
    pub action: &'a Action,
    pub sql: Sql,
    pub parameters: Vec<Parameter>,
}

/// How a statement's SQL reaches the server.
pub enum Sql {
    /// Not at all: it begins or commits a transaction of one statement, which Postgres does itself.
    Implied,
    /// As a simple query, which may hold several commands and has no parameters.
    Simple(String),
    /// As a commit behind [`PREPARE_COMMIT`], which also fails if the transaction was aborted.
    GuardedCommit,
    /// With its parameters, to be planned for this once.
    Unnamed(String),
    Prepared(tokio_postgres::Statement),
}

/// The parameters of a statement.
pub fn encode(statement: &Statement) -> Result<Vec<Parameter>, Failure> {
    codec::parameters(&statement.action).map_err(|problem| {
        Failure::new(Cause::Rejected, format!("cannot send {}: {problem}", statement.site))
    })
}

/// The answer in the rows that came back.
pub fn decode(action: &Action, rows: &[impl Cells]) -> Result<Answer, Failure> {
    // The statement did run, and a commit may have followed it.
    codec::answer(action, rows).map_err(|problem| {
        Failure::new(Cause::Lost, format!("cannot read Postgres's answer: {problem}"))
    })
}

/// Sends the requests in one round trip, and waits for all of them. The first failure counts: a
/// commit behind it reports success although it rolled back.
pub async fn pipeline(client: &Client, requests: &[Request<'_>]) -> Result<Vec<Answer>, Failure> {
    join_all(requests.iter().map(|request| request.send(client))).await.into_iter().collect()
}

impl Request<'_> {
    async fn send(&self, client: &Client) -> Result<Answer, Failure> {
        if !matches!(self.sql, Sql::GuardedCommit) {
            return self.execute(client).await;
        }
        let (prepared, answer) =
            join(client.batch_execute(&PREPARE_COMMIT), self.execute(client)).await;
        prepared.map_err(|error| failure::of_statement(&error)).and(answer)
    }

    async fn execute(&self, client: &Client) -> Result<Answer, Failure> {
        let rows = self.steered(client).await.map_err(|error| match self.action {
            // What is behind a failed begin runs outside any transaction.
            Action::Begin(_) | Action::Rollback => failure::lost(&error),
            Action::Commit => failure::of_commit(&error),
            _ => failure::of_statement(&error),
        })?;
        decode(self.action, &rows)
    }

    async fn steered(&self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        let steering = matches!(self.sql, Sql::Unnamed(_)).then(|| sql::steering(self.action));
        let Some([steer, restore]) = steering.flatten() else { return self.rows(client).await };
        let (steered, rows, restored) =
            join3(client.batch_execute(steer), self.rows(client), client.batch_execute(restore))
                .await;
        steered.and(rows).and_then(|rows| restored.map(|()| rows))
    }

    async fn rows(&self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        let rows = match &self.sql {
            Sql::Implied => return Ok(Vec::new()),
            Sql::Simple(sql) => return client.batch_execute(sql).await.map(|()| Vec::new()),
            Sql::GuardedCommit => return client.batch_execute("COMMIT").await.map(|()| Vec::new()),
            Sql::Prepared(statement) => client.query_raw(statement, &self.parameters).await?,
            Sql::Unnamed(sql) => {
                let typed: Vec<_> = self.parameters.iter().map(|p| (p, p.kind.clone())).collect();
                client.query_typed_raw(sql, typed).await?
            }
        };
        rows.try_collect().await
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Problem> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

struct Binary<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Binary<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Problem> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Cells for Row {
    fn cell(&self, position: usize) -> Result<Option<&[u8]>, Problem> {
        Ok(self.try_get::<_, Option<Binary>>(position)?.map(|binary| binary.0))
    }
}
