//! A round's tables: production's, with a clock that runs as usual but can be moved.

use std::time::{Duration, Instant};

use fencepost_core::storage::Statement;
use fencepost_core::{Layout, Span, Timestamp};
use fencepost_models::Stored;
use fencepost_pg::platform::Connection;
use fencepost_pg::postgres::{Postgres, Schema};
use parking_lot::Mutex;
use tokio_postgres::types::Type;

use super::Error;
use crate::lockstep::stage::everything;
use crate::server::connect;

/// How long the server may take to see that its clients have gone.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

pub(super) struct Stage {
    pub url: String,
    pub schema: Schema,
    /// The server's own clock, as it was read at an instant.
    origin: (Timestamp, Instant),
    /// How far the schema's clock is ahead of the server's.
    offset: Mutex<Span>,
    /// Held while the offset is being changed.
    moving: tokio::sync::Mutex<()>,
}

impl Stage {
    /// Creates the tables in an empty schema, and sets its clock to `start`.
    pub async fn set(
        url: &str,
        name: &str,
        layouts: &[Layout],
        start: Timestamp,
    ) -> Result<Self, Error> {
        let schema = Schema::of(name, layouts)?;
        let mut client = connect(url).await?;
        schema.migrate(&mut client).await?;
        // A sequence is the one store that every transaction sees change at once.
        let (offset, clock) = (schema.qualify("clock_offset"), schema.qualify("clock"));
        let movable_clock = format!(
            "CREATE SEQUENCE {offset} MINVALUE {lowest};
             CREATE OR REPLACE FUNCTION {clock}() RETURNS timestamptz LANGUAGE sql VOLATILE AS $$
                 SELECT pg_catalog.clock_timestamp()
                     + pg_catalog.pg_sequence_last_value('{offset}') * interval '1 microsecond' $$",
            lowest = -i64::MAX
        );
        client.batch_execute(&movable_clock).await?;
        let now = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
        let now = Timestamp(client.query_typed_one(now, &[]).await?.get(0));
        let (origin, offset) = ((now, Instant::now()), Mutex::default());
        let stage = Self { url: url.into(), schema, origin, offset, moving: Default::default() };
        stage.jump(start.since(now)).await?;
        Ok(stage)
    }

    /// The schema's clock, a moment ago.
    pub fn clock(&self) -> Timestamp {
        self.origin.0 + self.origin.1.elapsed().into() + *self.offset.lock()
    }

    /// Moves the schema's clock. After a failure it is safe to try again.
    pub async fn jump(&self, by: Span) -> Result<(), Error> {
        let _moving = self.moving.lock().await;
        let offset = self.offset.lock().0.saturating_add(by.0);
        let sequence = self.schema.qualify("clock_offset");
        let values = [(&sequence as _, Type::TEXT), (&offset as _, Type::INT8)];
        connect(&self.url).await?.query_typed("SELECT setval($1::regclass, $2)", &values).await?;
        *self.offset.lock() = Span(offset);
        Ok(())
    }

    /// Waits until the server has ended the transactions of clients that have gone.
    pub async fn await_quiet(&self) -> Result<(), Error> {
        let (client, started) = (connect(&self.url).await?, Instant::now());
        let busy = "SELECT FROM pg_stat_activity \
                    WHERE application_name = $1 AND state <> 'idle' AND pid <> pg_backend_pid()";
        while !client.query_typed(busy, &[(&self.schema.name(), Type::TEXT)]).await?.is_empty() {
            if started.elapsed() > PATIENCE {
                return Err(format!("a transaction outlived its client by {PATIENCE:?}").into());
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Every row.
    pub async fn rows(&self) -> Result<Stored, Error> {
        let mut session = Postgres::new(&self.url, self.schema.clone())?.session().await?;
        let mut rows = Stored::default();
        for table in self.schema.tables() {
            let action = everything(table);
            let answers = session.send(vec![Statement { site: "stress.rows", action }]).await?;
            for row in answers.into_iter().flat_map(|answer| answer.rows) {
                rows.set(table, table.key.key_of(&row), Some(row));
            }
        }
        Ok(rows)
    }
}
