//! Joining a transaction of sqlx's.

use fencepost_core::storage::{Answer, Flight};
use sqlx::encode::{Encode, IsNull};
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgDatabaseError, PgRow, PgSeverity, PgTypeInfo};
use sqlx::{AssertSqlSafe, Executor, PgTransaction, Postgres, Row, Type, ValueRef, query};

use super::client::{JOIN_TRANSACTION, NAME_TRANSACTION, schema_of, uncommitted};
use super::codec::{Cells, Parameter, Problem};
use super::durability::{REQUIRE_DURABLE_COMMIT, STANDBY_COLUMN};
use super::failure;
use super::flight::{decode, encode};
use super::sql::steering;
use crate::platform::{Cause, Failure};
use crate::{Client, Enclosing, Error, Id};

/// It must be on the client's database, and read committed: at any other level a call fails and
/// aborts it. Workers find its work when they next poll.
///
/// A call raises `synchronous_commit` from `off` to `on` until the transaction ends.
impl Enclosing for PgTransaction<'_> {
    async fn send(&mut self, client: &Client, flight: Flight) -> Result<Vec<Answer>, Failure> {
        let schema = schema_of(client)?;
        let parameters = flight.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
        let failed = |error| explain(error, failure::cause);
        self.execute(JOIN_TRANSACTION.as_str()).await.map_err(failed)?;
        let mut answers = Vec::with_capacity(flight.len());
        for (statement, parameters) in flight.iter().zip(parameters) {
            // A plan cached under the caller's settings could come to read a whole table.
            let sql = query(AssertSqlSafe(schema.render(&statement.action))).persistent(false);
            let sql = parameters.into_iter().fold(sql, |sql, parameter| sql.bind(parameter));
            let steering = steering(&statement.action);
            if let Some([steer, _]) = steering {
                self.execute(steer).await.map_err(failed)?;
            }
            let rows = sql.fetch_all(&mut **self).await.map_err(failed)?;
            if let Some([_, restore]) = steering {
                self.execute(restore).await.map_err(failed)?;
            }
            answers.push(decode(&statement.action, &rows)?);
        }
        Ok(answers)
    }

    async fn id(&mut self) -> Result<Id, Failure> {
        let row = query(NAME_TRANSACTION).persistent(false).fetch_one(&mut **self).await;
        Ok(row.map_err(|error| explain(error, failure::cause))?.get::<&str, _>(0).into())
    }

    async fn commit(self) -> Result<(), Error> {
        commit_durably(self, None).await
    }

    async fn commit_and_confirm(self, client: &Client) -> Result<(), Error> {
        commit_durably(self, Some(client)).await
    }
}

async fn commit_durably(
    mut transaction: PgTransaction<'_>,
    confirming_client: Option<&Client>,
) -> Result<(), Error> {
    // The commit of an aborted transaction reports success, and this statement fails.
    let row = transaction.fetch_one(REQUIRE_DURABLE_COMMIT).await;
    let row = row.map_err(|error| Error::Database(explain(error, failure::cause)))?;
    let has_standby = row.get::<Option<&str>, _>(STANDBY_COLUMN).is_some();
    let commit = transaction.commit().await;
    commit.map_err(|error| uncommitted(explain(error, failure::cause_at_commit)))?;
    match confirming_client {
        Some(client) if has_standby => client.wait_for_standby().await,
        _ => Ok(()),
    }
}

fn explain(error: sqlx::Error, cause: fn(&str) -> Cause) -> Failure {
    match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
        Some(error) if error.severity() == PgSeverity::Error => {
            Failure::new(cause(error.code()), failure::words(error.code(), error.message()))
        }
        _ => Failure::new(Cause::Lost, error.to_string()),
    }
}

impl Type<Postgres> for Parameter {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(0))
    }
}

impl Encode<'_, Postgres> for Parameter {
    fn encode_by_ref(&self, out: &mut PgArgumentBuffer) -> Result<IsNull, Problem> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.kind.oid())))
    }
}

impl Cells for PgRow {
    fn cell(&self, position: usize) -> Result<Option<&[u8]>, Problem> {
        let value = self.try_get_raw(position)?;
        (!value.is_null()).then(|| value.as_bytes()).transpose()
    }
}
