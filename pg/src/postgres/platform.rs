//! The production platform: tokio and Postgres.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::Text;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_postgres::AsyncMessage;

use super::address::{Address, Credentials, CredentialsRequest, Wanted};
use super::durability::CircuitBreaker;
use super::sql::quote;
use super::{Migration, Schema, SchemaError, Session, failure, pooler};
use crate::platform::{Cause, Connection, Failure, Platform};

/// How many hints may wait to be read. Any more are dropped, as a hint may be.
const MAX_UNREAD_HINTS: usize = 4096;

/// The [`Platform`] of a client in production.
#[derive(Clone)]
pub struct Postgres {
    address: Address,
    listening_address: Option<Address>,
    schema: Schema,
    runtime: Handle,
    circuit_breaker: CircuitBreaker,
}

impl Postgres {
    /// Reads the URL, and connects to nothing yet. Tasks will run on the current tokio runtime.
    pub fn new(url: &str, schema: Schema) -> Result<Self, Failure> {
        let runtime = Handle::try_current()
            .map_err(|error| Failure::new(Cause::Rejected, error.to_string()))?;
        let address = Address::parse(url, Wanted::Primary)?;
        Ok(Self {
            address,
            listening_address: None,
            schema,
            runtime,

            circuit_breaker: CircuitBreaker::default(),
        })
    }

    /// Listens for hints at another URL. Behind a pooler, name the server itself here: otherwise
    /// workers learn of other replicas' work only when they poll.
    pub fn listening_at(self, url: &str) -> Result<Self, Failure> {
        Ok(Self { listening_address: Some(Address::parse(url, Wanted::Primary)?), ..self })
    }

    /// Gets the password of each new connection from `callback`, for passwords that rotate and
    /// tokens that expire. It serves the pool, the listening connection and
    /// [`migrate`](Self::migrate), and replaces any password in the URL or the environment.
    ///
    /// It is called for each server that a connection tries, so cache what is slow to get. If it
    /// fails, or takes longer than `connect_timeout`, a client's calls retry until their deadline.
    ///
    /// ```no_run
    /// use fencepost_pg::postgres::{Credentials, Postgres, Schema};
    ///
    /// # async fn example(url: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// let postgres = Postgres::new(url, Schema::default())?.with_credentials(|_request| async {
    ///     std::fs::read_to_string("/run/secrets/db-token").map(Credentials::from_password)
    /// });
    /// # Ok(()) }
    /// ```
    pub fn with_credentials<F, E>(
        mut self,
        callback: impl Fn(CredentialsRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.address.credentials_callback = Some(Arc::new(move |request| {
            let credentials = callback(request);
            Box::pin(async move { credentials.await.map_err(|error| error.to_string()) })
        }));
        self
    }

    /// The schema that its connections work in.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Opens a connection to the primary.
    pub async fn session(&self) -> Result<Session, Failure> {
        Session::open(&self.address, self.schema.clone(), self.circuit_breaker.clone()).await
    }

    /// [Migrates](Schema::migrate) the schema on the primary.
    pub async fn migrate(&self) -> Result<Migration, SchemaError> {
        self.session().await?.migrate().await
    }

    async fn topics(self) -> Result<BoxStream<'static, Text>, Failure> {
        let (sender, topics) = mpsc::channel(MAX_UNREAD_HINTS);
        let mut address = self.listening_address.clone().unwrap_or_else(|| self.address.clone());
        address.credentials_callback = self.address.credentials_callback.clone();
        let forward_topic = move |message| {
            if let AsyncMessage::Notification(notification) = message {
                _ = sender.try_send(notification.payload().into());
            }
        };
        let client = address.connect(forward_topic).await?.client;
        // A pooler would pass the listening session on to others.
        if self.listening_address.is_none() && !pooler::is_direct(&client).await? {
            return Ok(stream::pending().boxed());
        }
        let listen = format!("LISTEN {}", quote(self.schema.name()));
        client.batch_execute(&listen).await.map_err(|error| failure::of_statement(&error))?;
        // The connection closes when its client is dropped, so the stream holds on to it.
        let topics = stream::unfold((topics, client), async |(mut topics, client)| {
            Some((topics.recv().await?, (topics, client)))
        });
        Ok(topics.boxed())
    }
}

impl Platform for Postgres {
    fn connect(&self) -> BoxFuture<'static, Result<Box<dyn Connection>, Failure>> {
        let this = self.clone();
        Box::pin(async move { Ok(Box::new(this.session().await?) as Box<dyn Connection>) })
    }

    fn listen(&self) -> BoxFuture<'static, Result<BoxStream<'static, Text>, Failure>> {
        Box::pin(self.clone().topics())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn elapsed(&self) -> Duration {
        self.address.clock.elapsed()
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        Box::pin(self.address.clock.sleep_until(deadline))
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").field("schema", &self.schema.name()).finish_non_exhaustive()
    }
}
