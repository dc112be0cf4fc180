//! `fencepost db status`: what is waiting, and what holds the database back.

use std::time::Duration;

use fencepost_core::storage::Record;
use fencepost_core::{Span, Text, journal, log, queue};
use fencepost_pg::Client;
use tokio_postgres::types::Type;

use super::listing::{Cell, Listing};
use super::snapshot::Snapshot;
use super::spool::Spool;
use super::triage::stream_pages;
use super::{Database, Result, explain};
use crate::cli::{Outcome, Output, Report};

/// The transactions in this database that stop vacuum from clearing what workers leave behind.
/// A role that may not see when another's began gets null for its age.
const OLD_TRANSACTIONS: &str = "
    SELECT pid, role, application, state, (extract(epoch FROM now() - began) * 1e6)::bigint
    FROM (
        SELECT pid, usename::text AS role, application_name AS application, state, xact_start AS began
        FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL
            AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
        UNION ALL
        SELECT NULL, owner::text, gid, 'prepared', prepared
        FROM pg_prepared_xacts WHERE database = current_database()
    ) holders
    WHERE (began < now() - $1 * interval '1 microsecond') IS NOT FALSE
    ORDER BY began";

#[derive(clap::Args)]
pub struct Arguments {
    /// List the transactions that have been open for longer than this
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = humantime::parse_duration)]
    older_than: Duration,
}

impl Arguments {
    pub(super) async fn run(self, database: &Database, output: &mut Output) -> Outcome {
        let older_than = Span::from(self.older_than);
        older_than.check("--older-than")?;
        let client = database.client().await?;
        old_transactions(database, older_than, output).await?;

        let mut snapshot = Snapshot::take(database).await?;
        let queue_names = snapshot.names(queue::tables::Message::TABLE).await?;
        let journal_names = snapshot.names(journal::tables::Book::TABLE).await?;
        drop(snapshot);
        queues(&client, queue_names, output).await?;
        journals(&client, journal_names, output).await?;
        log(&client, output).await?;
        Ok(Report::default())
    }
}

async fn old_transactions(
    database: &Database,
    older_than: Span,
    output: &mut Output,
) -> Result<()> {
    let columns = ["pid", "role", "application", "state", "age"];
    let mut listing = Listing::new(output, "old_transactions", columns);
    let session = database.platform()?.session().await?;
    let rows = session.client().query_typed(OLD_TRANSACTIONS, &[(&older_than.0, Type::INT8)]).await;
    for row in rows.map_err(explain)? {
        let text = |column| Cell::new(row.get::<usize, Option<&str>>(column));
        let age = Cell::age(row.get::<_, Option<i64>>(4).map(Span));
        listing.push([Cell::new(row.get::<_, Option<i32>>(0)), text(1), text(2), text(3), age]);
    }
    listing.finish();
    Ok(())
}

async fn queues(client: &Client, names: Spool<Text>, output: &mut Output) -> Result<()> {
    let columns =
        ["queue", "ready", "scheduled", "in_flight", "dead", "oldest_ready", "oldest_in_flight"];
    let mut listing = Listing::new(output, "queues", columns);
    for name in names.into_items()? {
        let name = name?;
        let queue = client.queue(name.clone());
        let depth = queue.stats().await?;
        let oldest_in_flight = queue.oldest_in_flight().await?;
        listing.push([
            Cell::new(name),
            Cell::new(depth.ready),
            Cell::new(depth.scheduled),
            Cell::new(depth.in_flight),
            Cell::new(depth.dead),
            Cell::age(depth.oldest_ready),
            Cell::age(oldest_in_flight),
        ]);
    }
    listing.finish();
    Ok(())
}

async fn journals(client: &Client, names: Spool<Text>, output: &mut Output) -> Result<()> {
    let mut listing =
        Listing::new(output, "journals", ["journal", "stored", "capacity", "dropped"]);
    let mut backlogs = Spool::new();
    for name in names.into_items()? {
        let name = name?;
        let journal::Figures { stored, capacity, dropped, consumers } =
            client.journal(name.clone()).stats().await?;
        listing.push([
            Cell::new(&name),
            Cell::new(stored),
            Cell::new(capacity),
            Cell::new(dropped),
        ]);
        consumers.into_iter().try_for_each(|backlog| backlogs.push(&(name.clone(), backlog)))?;
    }
    listing.finish();

    let columns = ["journal", "consumer", "pending", "in_flight", "quarantined", "oldest_pending"];
    let mut listing = Listing::new(output, "consumers", columns);
    for backlog in backlogs.into_items()? {
        let (name, backlog) = backlog?;
        listing.push([
            Cell::new(name),
            Cell::new(backlog.consumer),
            Cell::new(backlog.pending),
            Cell::new(backlog.in_flight),
            Cell::new(backlog.quarantined),
            Cell::age(backlog.oldest_pending),
        ]);
    }
    listing.finish();
    Ok(())
}

/// Uses the log's commands and not its handle, which would start a fold.
async fn log(client: &Client, output: &mut Output) -> Result<()> {
    let checkpoints = stream_pages(async |last: Option<&log::Checkpoint>| {
        let from = last.map(|last| last.name.clone());
        let mut page =
            client.call(log::Checkpoints { from: from.clone(), limit: log::MAX_PAGE }).await?;
        // A page starts at the name that it is given.
        page.retain(|checkpoint| Some(&checkpoint.name) != from.as_ref());
        Ok(page)
    });
    let checkpoints = Spool::from_stream(checkpoints).await?;
    // Read last, so that no checkpoint is past it.
    let extent = client.call(log::Status {}).await?;
    let log::Extent { trimmed, head, unfolded, .. } = extent;
    let waiting = if unfolded { ", and events wait for a fold" } else { "" };
    output.write_text(format_args!("log: head at {head}, trimmed through {trimmed}{waiting}\n"));
    output.write_field("log", extent);

    let mut listing = Listing::new(output, "subscribers", ["subscriber", "checkpoint", "lag"]);
    for checkpoint in checkpoints.into_items()? {
        let log::Checkpoint { name, position } = checkpoint?;
        let lag = head.0.saturating_sub(position.0);
        listing.push([Cell::new(name), Cell::new(position), Cell::new(lag)]);
    }
    listing.finish();
    Ok(())
}
