use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::orphans::{SCHEMA_COMMENT, drop_schema, remove_orphans};
use super::run_lock::{RunId, RunLock};
use super::{Error, clean_up, connect};

/// An empty schema with a unique name, dropped with all it holds when this value is.
///
/// If the process is killed first, the next one that creates a scratch schema in that database
/// drops it. One more connection, shared by a process's schemas, shows that they are in use.
pub struct Scratch {
    /// The URL as it was given.
    server_url: String,
    url: String,
    schema: String,
    _run_lock: Arc<RunLock>,
}

impl Scratch {
    /// Creates the schema in the database at `url`, which is a URL or a `key=value` string.
    pub async fn create(url: &str) -> Result<Self, Error> {
        static SCHEMA_COUNT: AtomicU64 = AtomicU64::new(0);
        let prefix = RunId::get_current().format_schema_prefix();
        let schema = format!("{prefix}{}", SCHEMA_COUNT.fetch_add(1, Relaxed));
        let scratch_url = with_application_name(url, &schema);
        let client = connect(&scratch_url).await?;
        if let Err(error) = remove_orphans(&client).await {
            _ = writeln!(io::stderr(), "warning: an ended run's schemas were not removed: {error}");
        }
        let run_lock = RunLock::acquire(url).await?;
        let sql =
            format!("CREATE SCHEMA {schema}; COMMENT ON SCHEMA {schema} IS '{SCHEMA_COMMENT}'");
        client.batch_execute(&sql).await?;
        Ok(Self { server_url: url.to_owned(), url: scratch_url, schema, _run_lock: run_lock })
    }

    /// The URL to work through. Its connections carry the schema's name as their
    /// `application_name`, and any of them still in a transaction at the end is terminated.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The schema's name, which needs no quoting. It is not on the search path.
    pub fn schema(&self) -> &str {
        &self.schema
    }

    async fn remove(&self) -> Result<(), Error> {
        let client = connect(&self.server_url).await?;
        // An abandoned transaction would keep its locks for as long as this drop blocks its runtime.
        let terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                         WHERE application_name = $1 AND state <> 'idle'";
        let name = [(&self.schema as _, tokio_postgres::types::Type::TEXT)];
        client.query_typed(terminate, &name).await?;
        drop_schema(&client, &self.schema).await
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        clean_up(&format!("the schema {}", self.schema), self.remove());
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Scratch").field(&self.schema).finish()
    }
}

fn with_application_name(url: &str, name: &str) -> String {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let separator = rest.map_or(' ', |rest| if has_query(rest) { '&' } else { '?' });
    format!("{url}{separator}application_name={name}")
}

/// Whether a URL, given without its scheme, has options. A `?` may also be part of the password,
/// and an `@` part of an option.
fn has_query(url: &str) -> bool {
    url.match_indices('?').any(|(index, _)| {
        let (before, after) = url.split_at(index);
        let server = before.rsplit('@').next().unwrap_or(before);
        let is_server = server.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        let has_option = after.split('@').next().is_some_and(|option| option.contains('='));
        before.contains('/') || !after.contains('@') || is_server && has_option
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn has_query_tells_options_from_password() {
        for url in ["db/shop?sslmode=require", "me:a?b@[::1]?port=1", "db:1?user=me@corp"] {
            assert!(has_query(url), "{url}");
        }
        for url in ["db/shop", "me:a?b=c@db/shop", "me:12?b@db"] {
            assert!(!has_query(url), "{url}");
        }
    }
}
