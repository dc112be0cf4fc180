//! `fencepost db`: the commands that operate a production database.

mod dead;
mod listing;
mod quarantine;
mod row_source;
mod snapshot;
mod spool;
mod status;
mod triage;
mod verify;

use std::time::Duration;

use clap::Subcommand;
use fencepost_pg::postgres::{Migration, Postgres, Schema};
use fencepost_pg::{Client, Options};

use super::{Outcome, Output, Report};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const EXAMPLES: &str = "\
Examples:
  fencepost db migrate --postgres postgres://owner@localhost/shop --service-role shop
  fencepost db status --json
  fencepost db dead redrive mail --all";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The database
    #[arg(long, global = true, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    postgres: Option<String>,
    /// The Postgres schema that holds Fencepost's tables
    #[arg(long, global = true, value_name = "NAME", default_value = "fencepost")]
    schema: String,
}

#[derive(Subcommand)]
enum Command {
    /// Create the schema, or bring it up to date
    Migrate(Grants),
    /// Print the SQL that does the same, and connect to nothing
    Sql(Grants),
    /// Show depths, ages, lag and old transactions
    Status(status::Arguments),
    /// Check every stored invariant in one read-only snapshot, and name the rows that break one
    Verify(verify::Arguments),
    /// List, redrive or purge a queue's dead messages
    #[command(subcommand)]
    Dead(dead::Command),
    /// List, requeue or purge the events that a journal's consumer has quarantined
    #[command(subcommand)]
    Quarantine(quarantine::Command),
}

#[derive(clap::Args)]
struct Grants {
    /// Grant this existing role what a service needs, and no right to change the schema
    #[arg(long, value_name = "ROLE")]
    service_role: Option<String>,
}

impl Arguments {
    pub fn run(self, output: &mut Output) -> Outcome {
        let database = Database { url: self.postgres, schema: Schema::new(&self.schema)? };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            match self.command {
                Command::Migrate(grants) => migrate(&database, grants).await,
                Command::Sql(grants) => sql(&database.schema, grants),
                Command::Status(command) => command.run(&database, output).await,
                Command::Verify(command) => command.run(&database).await,
                Command::Dead(command) => command.run(&database.client().await?, output).await,
                Command::Quarantine(command) => {
                    command.run(&database.client().await?, output).await
                }
            }
        })
    }
}

struct Database {
    url: Option<String>,
    schema: Schema,
}

impl Database {
    fn url(&self) -> Result<&str> {
        let url = self.url.as_deref().filter(|url| !url.is_empty());
        Ok(url.ok_or("no database is named: give --postgres URL, or set DATABASE_URL")?)
    }

    fn platform(&self) -> Result<Postgres> {
        Ok(Postgres::new(self.url()?, self.schema.clone())?)
    }

    async fn client(&self) -> Result<Client> {
        // Exact statistics read a whole backlog, in what a service would take for a stall.
        let (stall, deadline) = (Duration::from_secs(120), Duration::from_secs(300));
        let options = Options { connections: 4, stall, deadline, ..Options::default() };
        Ok(self.platform()?.client(options).await?)
    }
}

async fn migrate(database: &Database, grants: Grants) -> Outcome {
    let schema = &database.schema;
    let granting = grants.service_role.as_deref().map(|role| schema.grants(role)).transpose()?;
    let platform = database.platform()?;
    let is_changed = platform.migrate().await? == Migration::Applied;

    let mut report = Report::default();
    report.set("changed", is_changed);
    let state = if is_changed { "is now" } else { "was already" };
    report.say(format_args!("The schema {:?} {state} up to date.", schema.name()));
    if let Some((sql, role)) = granting.zip(grants.service_role) {
        platform.session().await?.client().batch_execute(&sql).await.map_err(|error| {
            format!("the schema is up to date, but nothing was granted: {}", explain(error))
        })?;
        report.say(format_args!("The role {role:?} may use it."));
    }
    Ok(report)
}

fn sql(schema: &Schema, grants: Grants) -> Outcome {
    let sql = schema.sql(grants.service_role.as_deref())?;
    let mut report = Report::default();
    report.say(sql.trim_end());
    report.set("sql", sql);
    Ok(report)
}

/// The server's own words, which the driver shows as "db error".
fn explain(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().into())
}
