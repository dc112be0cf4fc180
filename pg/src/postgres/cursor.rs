//! Reading a whole table in any order, in pages that are bounded in rows and in bytes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fencepost_core::storage::{Columns, Row, Table, Type};
use tokio_postgres::Client;

use super::sql::{list, names, quote};
use super::{Schema, codec, failure};
use crate::platform::{Cause, Failure};

const MAX_PAGE_ROWS: usize = 4096;
/// The most bytes of text and binary values in a page of more than one row.
const MAX_PAGE_BYTES: i64 = 2 << 20;

/// A server-side cursor over a table, valid until its transaction ends.
///
/// `FETCH` counts only rows, so a second cursor reads their sizes ahead. The transaction must be
/// `REPEATABLE READ`, for both to see the same rows.
pub struct Cursor {
    table: &'static Table,
    columns: Columns,
    name: String,
    /// The sizes in bytes of the next rows.
    row_sizes: VecDeque<i64>,
}

impl Cursor {
    /// Declares a cursor over `columns` of `table`. It sorts by the column indexes in `order`, as
    /// [`Value`](fencepost_core::storage::Value) does, and then by the primary key.
    pub async fn declare(
        client: &Client,
        schema: &Schema,
        table: &'static Table,
        order: &[usize],
        columns: Columns,
    ) -> Result<Self, Failure> {
        static CURSOR_COUNT: AtomicU64 = AtomicU64::new(0);
        let name = format!("fencepost_cursor_{}", CURSOR_COUNT.fetch_add(1, Relaxed));
        let values = names(table, columns.iter());
        let size = render_row_size(table, columns);
        let source =
            format!("FROM {} ORDER BY {}", schema.qualify(table.name), render_order(table, order));
        let sql = format!(
            "DECLARE {name} NO SCROLL CURSOR FOR SELECT {values} {source}; \
             DECLARE {name}_sizes NO SCROLL CURSOR FOR SELECT {size} {source}"
        );
        client.batch_execute(&sql).await.map_err(|error| failure::of_statement(&error))?;
        Ok(Self { table, columns, name, row_sizes: VecDeque::new() })
    }

    /// Fetches the next rows, which are null in the other columns. An empty page is the end.
    pub async fn fetch_page(&mut self, client: &Client) -> Result<Vec<Row>, Failure> {
        if self.row_sizes.is_empty() {
            let sizes = fetch_rows(client, &format!("{}_sizes", self.name), MAX_PAGE_ROWS).await?;
            self.row_sizes.extend(sizes.iter().map(|row| row.get::<_, i64>(0)));
        }
        let Some(mut page_bytes) = self.row_sizes.pop_front() else { return Ok(Vec::new()) };
        let mut row_count = 1;
        while let Some(size) =
            self.row_sizes.pop_front_if(|size| page_bytes + *size <= MAX_PAGE_BYTES)
        {
            page_bytes += size;
            row_count += 1;
        }
        let rows = fetch_rows(client, &self.name, row_count).await?;
        codec::widen(self.table, self.columns, &rows).map_err(|problem| {
            Failure::new(Cause::Rejected, format!("cannot decode {}: {problem}", self.table.name))
        })
    }

    /// Closes the cursor, which frees the temporary files of its sort.
    pub async fn close(self, client: &Client) -> Result<(), Failure> {
        let sql = format!("CLOSE {0}; CLOSE {0}_sizes", self.name);
        client.batch_execute(&sql).await.map_err(|error| failure::of_statement(&error))
    }
}

async fn fetch_rows(
    client: &Client,
    cursor_name: &str,
    row_count: usize,
) -> Result<Vec<tokio_postgres::Row>, Failure> {
    let sql = format!("FETCH {row_count} FROM {cursor_name}");
    client.query_typed(&sql, &[]).await.map_err(|error| failure::of_statement(&error))
}

fn render_order(table: &Table, order: &[usize]) -> String {
    let tie_breakers = table.key.columns.iter().filter(|index| !order.contains(index));
    list(order.iter().chain(tie_breakers).map(|&index| {
        let column = &table.columns[index];
        // The planner uses no index for `NULLS FIRST`, even on a `NOT NULL` column.
        quote(column.name) + if column.nullable { " NULLS FIRST" } else { "" }
    }))
}

/// `octet_length` reads the header of a large value, and not its content.
fn render_row_size(table: &Table, columns: Columns) -> String {
    let columns = columns.iter().map(|index| &table.columns[index]);
    let terms = columns
        .filter(|column| matches!(column.kind, Type::Text | Type::Bytes))
        .map(|column| format!(" + coalesce(octet_length({}), 0)", quote(column.name)));
    format!("0::bigint{}", terms.collect::<String>())
}
