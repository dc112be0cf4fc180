//! Reading tables as they stood at one moment.

use fencepost_core::storage::{Action, Key, Mode, Patience, Range, Row, Statement, Table, Value};
use fencepost_core::{Span, Text, key};
use fencepost_pg::platform::Connection;
use fencepost_pg::postgres::Session;

use super::spool::Spool;
use super::{Database, Result};

/// A read-only transaction, which ends when this is dropped.
pub struct Snapshot(Session);

impl Snapshot {
    pub async fn take(database: &Database) -> Result<Self> {
        let session = database.platform()?.session().await?;
        database.schema.check(session.client()).await?;
        let mut snapshot = Self(session);
        // The session is idle while a large table is judged.
        let patience = Patience { lock: Span::seconds(30), idle: Span::hours(1) };
        snapshot.send(Action::Begin(Mode::Snapshot(patience))).await?;
        Ok(snapshot)
    }

    /// The connection, for SQL that runs in this snapshot.
    pub fn client(&self) -> &tokio_postgres::Client {
        self.0.client()
    }

    /// The row of `table` with the primary key `key`.
    pub async fn get_row(&mut self, table: &'static Table, key: &Key) -> Result<Option<Row>> {
        let range = Range::under(key.clone());
        Ok(self.scan(table, range, 1).await?.pop())
    }

    /// The distinct texts that a table's keys start with, at the cost of one row each.
    pub async fn names(&mut self, table: &'static Table) -> Result<Spool<Text>> {
        let mut names = Spool::new();
        let mut last_key = None;
        loop {
            let range = Range::under(key![]).after(last_key);
            let rows = self.scan(table, range, 1).await?;
            let Some(Value::Text(name)) = rows.first().map(|row| &row[table.key.columns[0]]) else {
                return Ok(names);
            };
            names.push(name)?;
            last_key = Some(key![name]);
        }
    }

    async fn scan(&mut self, table: &'static Table, range: Range, limit: u32) -> Result<Vec<Row>> {
        let (index, ranges, columns) = (table.key, vec![range], table.all_columns());
        self.send(Action::Scan {
            table,
            index,
            ranges,
            limit,
            descending: false,
            columns,
            lock: None,
            byte_limit: None,
        })
        .await
    }

    async fn send(&mut self, action: Action) -> Result<Vec<Row>> {
        Ok(self.0.send(vec![Statement { site: "db.read", action }]).await?.remove(0).rows)
    }
}
