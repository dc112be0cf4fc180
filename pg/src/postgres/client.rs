//! A client on real Postgres, and the caller's own transactions there.

use std::any::Any;
use std::sync::LazyLock;

use fencepost_core::Invalid;
use fencepost_core::storage::{Answer, Flight};
use futures_util::future::join;

use super::durability::{REQUIRE_DURABLE_COMMIT, STANDBY_COLUMN};
use super::flight::{Request, Sql, encode, pipeline};
use super::{Postgres, Schema, SchemaError, Session, failure};
use crate::platform::{Cause, Failure};
use crate::{Client, Enclosing, Error, Id, Options, Transaction};

/// Makes the commit of a caller's transaction durable. It fails, and so aborts the transaction,
/// unless that is read committed: the first command fixes the level, so that the second cannot
/// change it.
pub static JOIN_TRANSACTION: LazyLock<String> = LazyLock::new(|| {
    format!("{REQUIRE_DURABLE_COMMIT}; SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
});

/// Gives a text that names the transaction. Its number alone may come again after a restore.
pub const NAME_TRANSACTION: &str = "SELECT pg_catalog.concat(pg_catalog.pg_current_xact_id(), ' ', extract(epoch FROM pg_catalog.now()))";

/// Why there is no client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// An option is out of range.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The URL is malformed, or no server that takes writes let the client in.
    #[error(transparent)]
    Database(#[from] Failure),
    /// The database does not have the schema.
    #[error(transparent)]
    Schema(#[from] SchemaError),
}

impl Client {
    /// Connects with the default options to the schema `fencepost`, and checks that schema.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = fencepost_pg::Client::connect("postgres://service@localhost/shop").await?;
    /// println!("{:?}", client.queue("mail").stats().await?);
    /// # Ok(()) }
    /// ```
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::connect_with(url, Schema::default(), Options::default()).await
    }

    /// Connects to a schema of your choice, and checks it.
    pub async fn connect_with(
        url: &str,
        schema: Schema,
        options: Options,
    ) -> Result<Self, ConnectError> {
        Postgres::new(url, schema)?.client(options).await
    }
}

impl Postgres {
    /// Checks the schema, and makes a client on this platform.
    pub async fn client(self, options: Options) -> Result<Client, ConnectError> {
        let deadline = options.deadline;
        let client = Client::new(self.clone(), options)?;
        let check = async { Ok(self.schema().check(self.session().await?.client()).await?) };
        let silent =
            || Failure::new(Cause::Lost, format!("Postgres gave no answer in {deadline:?}"));
        let checked: Result<(), ConnectError> =
            client.until(client.elapsed() + deadline, check).await.ok_or_else(silent)?;
        checked.map(|()| client)
    }
}

impl Transaction {
    /// The connection, for SQL of your own inside this transaction. Leave ending the transaction
    /// to [`commit`](Self::commit), and use `SET LOCAL` for settings: the connection is pooled.
    ///
    /// It fails if the client is not on [`Postgres`].
    ///
    /// ```no_run
    /// # use fencepost_pg::{Client, queue::Message};
    /// # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut transaction = client.begin().await?;
    /// transaction.sql()?.execute("INSERT INTO orders VALUES ($1)", &[&17]).await?;
    /// client.queue("mail").enqueue_in(&mut transaction, Message::json("17", &"Thanks")?).await?;
    /// transaction.commit().await?;
    /// # Ok(()) }
    /// ```
    pub fn sql(&mut self) -> Result<&tokio_postgres::Client, Error> {
        let session = (self.connection() as &dyn Any).downcast_ref::<Session>();
        session.map(Session::client).ok_or_else(|| Error::Database(not_postgres()))
    }
}

/// It must be on the client's database, and read committed: at any other level a call fails and
/// aborts it. Workers find its work when they next poll.
///
/// A call raises `synchronous_commit` from `off` to `on` until the transaction ends.
impl Enclosing for tokio_postgres::Transaction<'_> {
    async fn send(&mut self, client: &Client, flight: Flight) -> Result<Vec<Answer>, Failure> {
        let schema = schema_of(client)?;
        let requests = flight.iter().map(|statement| {
            let (action, parameters) = (&statement.action, encode(statement)?);
            Ok(Request { action, sql: Sql::Unnamed(schema.render(action)), parameters })
        });
        let requests = requests.collect::<Result<Vec<_>, Failure>>()?;
        let level = self.batch_execute(&JOIN_TRANSACTION);
        let (level, answers) = join(level, pipeline(self.client(), &requests)).await;
        level.map_err(|error| failure::of_statement(&error)).and(answers)
    }

    async fn id(&mut self) -> Result<Id, Failure> {
        let rows = self.query_typed(NAME_TRANSACTION, &[]).await;
        Ok(rows.map_err(|error| failure::of_statement(&error))?[0].get::<_, &str>(0).into())
    }

    async fn commit(self) -> Result<(), Error> {
        commit_durably(self, None).await
    }

    async fn commit_and_confirm(self, client: &Client) -> Result<(), Error> {
        commit_durably(self, Some(client)).await
    }
}

async fn commit_durably(
    transaction: tokio_postgres::Transaction<'_>,
    confirming_client: Option<&Client>,
) -> Result<(), Error> {
    // The commit of an aborted transaction reports success, and this statement fails.
    let row = transaction.query_typed_one(REQUIRE_DURABLE_COMMIT, &[]).await;
    let row = row.map_err(|error| Error::Database(failure::of_statement(&error)))?;
    let has_standby = row.get::<_, Option<&str>>(STANDBY_COLUMN).is_some();
    transaction.commit().await.map_err(|error| uncommitted(failure::of_commit(&error)))?;
    match confirming_client {
        Some(client) if has_standby => client.wait_for_standby().await,
        _ => Ok(()),
    }
}

/// What a caller is told of a commit that failed.
pub fn uncommitted(failure: Failure) -> Error {
    match failure.cause {
        Cause::Lost => Error::Unknown(Some(failure)),
        _ => Error::Database(failure),
    }
}

pub fn schema_of(client: &Client) -> Result<&Schema, Failure> {
    let platform = (client.platform() as &dyn Any).downcast_ref::<Postgres>();
    platform.map(Postgres::schema).ok_or_else(not_postgres)
}

fn not_postgres() -> Failure {
    Failure::new(Cause::Rejected, "SQL needs a client that runs on real Postgres")
}
