//! A snapshot as the blocking source of rows that an inspection reads.

use std::sync::OnceLock;
use std::{fmt, vec};

use fencepost_core::storage::{Columns, Key, Row, Sequence, Table};
use fencepost_models::{RowIterator, RowSource, SequenceState};
use fencepost_pg::postgres::{Cursor, Schema, literal};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_postgres::Client;

use super::snapshot::Snapshot;
use super::{Database, Result, explain};

/// The library's settings suit index probes. These reads cover whole tables, and the first fetch
/// from a cursor may sort one.
const SCAN_SETTINGS: &str = "SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = on; \
    SET LOCAL enable_incremental_sort = on; SET LOCAL statement_timeout = 0";

/// Its reads block, so they must run on another thread than the runtime's.
pub struct SnapshotSource {
    snapshot: Mutex<Snapshot>,
    schema: Schema,
    runtime: Handle,
    first_error: OnceLock<String>,
}

impl SnapshotSource {
    pub async fn open(database: &Database) -> Result<Self> {
        let snapshot = Snapshot::take(database).await?;
        snapshot.client().batch_execute(SCAN_SETTINGS).await.map_err(explain)?;
        Ok(Self {
            snapshot: Mutex::new(snapshot),
            schema: database.schema.clone(),
            runtime: Handle::current(),
            first_error: OnceLock::new(),
        })
    }

    /// Fails if any read has, because the inspection then saw only some of the rows.
    pub fn check_reads(&self) -> Result<()> {
        self.first_error.get().map_or(Ok(()), |error| Err(error.as_str().into()))
    }

    /// Runs `read` on the table or sequence `relation`, unless an earlier read has failed.
    fn run_read<T>(
        &self,
        relation: &str,
        read: impl AsyncFnOnce(&mut Snapshot) -> Result<T>,
    ) -> Option<T> {
        self.check_reads().ok()?;
        let result = self.runtime.block_on(read(&mut self.snapshot.lock()));
        result
            .map_err(|error| self.first_error.set(format!("cannot read {relation}: {error}")))
            .ok()
    }
}

impl RowSource for SnapshotSource {
    fn scan_table(
        &self,
        table: &'static Table,
        order: &[usize],
        columns: Columns,
    ) -> RowIterator<'_> {
        let cursor = self.run_read(table.name, async |snapshot| {
            Ok(Cursor::declare(snapshot.client(), &self.schema, table, order, columns).await?)
        });
        Box::new(TableScan { source: self, table, cursor, page: vec::IntoIter::default() })
    }

    fn get_row(&self, table: &'static Table, key: &Key) -> Option<Row> {
        self.run_read(table.name, async |snapshot| snapshot.get_row(table, key).await)?
    }

    fn count_rows(&self, table: &'static Table) -> usize {
        let sql = format!("SELECT count(*) FROM {}", self.schema.qualify(table.name));
        let row_count = self.run_read(table.name, async |snapshot| {
            let row = snapshot.client().query_typed_one(&sql, &[]).await.map_err(explain)?;
            Ok(row.get::<_, i64>(0).try_into()?)
        });
        row_count.unwrap_or(0)
    }

    fn get_sequence(&self, sequence: &Sequence) -> Option<SequenceState> {
        let name = self.schema.qualify(sequence.name);
        let last_value = self.run_read(sequence.name, async |snapshot| {
            Ok(read_last_value(snapshot.client(), &name).await.map_err(explain)?)
        })?;
        Some(SequenceState { name_literal: literal(&name), last_value })
    }
}

impl fmt::Debug for SnapshotSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("SnapshotSource").field(&self.schema.name()).finish()
    }
}

/// One less than the next number of the sequence `qualified_name`.
async fn read_last_value(
    client: &Client,
    qualified_name: &str,
) -> std::result::Result<i64, tokio_postgres::Error> {
    let name = literal(qualified_name);
    let privileges = format!(
        "SELECT has_sequence_privilege({name}, 'USAGE') \
         AND NOT has_sequence_privilege({name}, 'SELECT')"
    );
    let has_only_usage: bool = client.query_typed_one(&privileges, &[]).await?.get(0);
    // The service role has only USAGE. Postgres shows it null until a new or restarted sequence
    // issues a number, which is taken for a restart at 1.
    let sql = match has_only_usage {
        true => format!("SELECT coalesce(pg_sequence_last_value({name}), 0)"),
        false => format!("SELECT last_value - (NOT is_called)::int FROM {qualified_name}"),
    };
    Ok(client.query_typed_one(&sql, &[]).await?.get(0))
}

/// The rows of a cursor, of which one page is in memory.
struct TableScan<'a> {
    source: &'a SnapshotSource,
    table: &'static Table,
    /// Unset at the end, so that a join that keeps peeking there makes no more round trips.
    cursor: Option<Cursor>,
    page: vec::IntoIter<Row>,
}

impl TableScan<'_> {
    fn close_cursor(&mut self) {
        let Some(cursor) = self.cursor.take() else { return };
        self.source.run_read(self.table.name, async |snapshot| {
            Ok(cursor.close(snapshot.client()).await?)
        });
    }
}

impl Iterator for TableScan<'_> {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        self.page.next().or_else(|| {
            let cursor = self.cursor.as_mut()?;
            let page = self.source.run_read(self.table.name, async |snapshot| {
                Ok(cursor.fetch_page(snapshot.client()).await?)
            })?;
            if page.is_empty() {
                self.close_cursor();
            }
            self.page = page.into_iter();
            self.page.next()
        })
    }
}

impl Drop for TableScan<'_> {
    fn drop(&mut self) {
        self.close_cursor();
    }
}
