//! Removing the scratch schemas of processes that ended without doing so.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::Error;
use super::run_lock::RunId;

/// The comment on every scratch schema. A schema without it is never removed, whatever its name.
pub(super) const SCHEMA_COMMENT: &str = "Fencepost scratch schema, dropped when its run has ended";

/// How long a run that is alive has to take its lock again, after it lost its connection.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Removes the schemas of every other run that has ended.
pub(super) async fn remove_orphans(client: &Client) -> Result<(), Error> {
    let suspects = list_unlocked_runs(client).await?;
    if suspects.is_empty() {
        return Ok(());
    }
    tokio::time::sleep(GRACE_PERIOD).await;
    for &run in suspects.intersection(&list_unlocked_runs(client).await?) {
        remove_run(client, run).await?;
    }
    Ok(())
}

/// Removes the schemas of `run`, which has ended.
pub(crate) async fn remove_run(client: &Client, run: RunId) -> Result<(), Error> {
    // A backend outlives its client while it waits for a lock, or creates a schema.
    let terminate = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity \
                     WHERE starts_with(application_name, $1) AND pid <> pg_backend_pid()";
    client.query_typed(terminate, &[(&run.format_schema_prefix(), Type::TEXT)]).await?;
    for (owner, schema) in list_scratch_schemas(client).await? {
        if owner == run {
            drop_schema(client, &schema).await?;
        }
    }
    Ok(())
}

/// Drops the scratch schema named `schema`, with all that it holds.
pub(super) async fn drop_schema(client: &Client, schema: &str) -> Result<(), Error> {
    let sql = format!("SET LOCAL lock_timeout = '10s'; DROP SCHEMA IF EXISTS {schema} CASCADE");
    Ok(client.batch_execute(&sql).await?)
}

async fn list_unlocked_runs(client: &Client) -> Result<BTreeSet<RunId>, Error> {
    let schemas = list_scratch_schemas(client).await?;
    let runs: BTreeSet<_> = schemas.into_iter().map(|(run, _)| run).collect();
    let mut unlocked = BTreeSet::new();
    for run in runs {
        if run != RunId::get_current() && !run.is_locked(client).await? {
            unlocked.insert(run);
        }
    }
    Ok(unlocked)
}

/// The scratch schemas that the role of `client` may drop, each with its run.
async fn list_scratch_schemas(client: &Client) -> Result<Vec<(RunId, String)>, Error> {
    let sql = "SELECT nspname::text FROM pg_namespace \
               WHERE obj_description(oid, 'pg_namespace') = $1 AND pg_has_role(nspowner, 'USAGE')";
    let rows = client.query_typed(sql, &[(&SCHEMA_COMMENT, Type::TEXT)]).await?;
    let schemas = rows.iter().map(|row| row.get::<_, String>(0));
    Ok(schemas.filter_map(|schema| Some((RunId::from_schema_name(&schema)?, schema))).collect())
}
