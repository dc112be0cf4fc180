//! Checking a database against a schema, and bringing it up to date.

use std::collections::BTreeSet;

use fencepost_core::{Id, Layout};
use tokio_postgres::{Client, IsolationLevel};

use super::Schema;
use super::catalog::Catalog;
use super::parts::Part;
use crate::platform::Failure;
use crate::postgres::durability::PREPARE_COMMIT;
use crate::postgres::failure;

/// What [`Schema::migrate`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// Nothing: the schema was up to date.
    Current,
    /// It created or changed the schema.
    Applied,
}

/// A database does not have the schema that this client needs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows its fields")]
pub enum SchemaError {
    /// It is missing, old or incomplete, and migrating cures that.
    #[error("the schema {schema:?} {problem}: run `{}`", command(schema))]
    Behind { schema: String, problem: String },
    /// It was migrated past what this client can use.
    #[error(
        "the schema {schema:?} serves {protocol} clients from version {oldest} on, and this one is \
         version {client}: upgrade Fencepost"
    )]
    Ahead { schema: String, protocol: &'static str, oldest: i64, client: u32 },
    /// It has objects with Fencepost's names that are not as Fencepost makes them.
    #[error(
        "the schema {schema:?} is not as Fencepost makes it, for it {problem}: undo that change, or \
         choose another schema and run `fencepost db migrate --schema NAME`"
    )]
    Foreign { schema: String, problem: String },
    /// The database cannot store all of Unicode, which keys and error messages may hold.
    #[error(
        "the database's encoding is {encoding}, and Fencepost requires UTF8: use a database created \
         with `ENCODING 'UTF8'`"
    )]
    UnsupportedEncoding { encoding: String },
    /// The database could not be asked, or refused.
    #[error(transparent)]
    Database(#[from] Failure),
}

impl From<tokio_postgres::Error> for SchemaError {
    fn from(error: tokio_postgres::Error) -> Self {
        failure::of_statement(&error).into()
    }
}

/// The command that migrates a schema, quoted for a shell.
fn command(schema: &str) -> String {
    if schema == "fencepost" {
        return "fencepost db migrate".into();
    }
    format!("fencepost db migrate --schema='{}'", schema.replace('\'', r"'\''"))
}

impl Schema {
    /// Checks the database's encoding, versions, columns, types, keys, indexes and triggers.
    pub async fn check(&self, client: &Client) -> Result<(), SchemaError> {
        let catalog = Catalog::read(client, self).await?;
        self.needs(&catalog)?.into_iter().next().map_or(Ok(()), |need| {
            Err(SchemaError::Behind { schema: self.name().into(), problem: need.problem })
        })
    }

    /// Creates the schema or brings it up to date, in one transaction. Any number of replicas may
    /// do so at once. If the schema is current, this locks none of the protocols' tables.
    pub async fn migrate(&self, client: &mut Client) -> Result<Migration, SchemaError> {
        if self.check(client).await.is_ok() {
            return Ok(Migration::Current);
        }
        let transaction = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
        let transaction = transaction.start().await?;
        let name = Id::of(&[b"fencepost migration", self.name().as_bytes()]);
        let lock = u128::from_be_bytes(name.0) as i64;
        // A role's default timeouts would interrupt an index build, or the wait for another replica's
        // migration. Traffic queues behind DDL that waits for a table, so that wait is bounded.
        let turn = format!(
            "SELECT set_config(name, '0', true) FROM pg_catalog.pg_settings \
             WHERE name IN ('statement_timeout', 'transaction_timeout', 'lock_timeout'); \
             SET LOCAL idle_in_transaction_session_timeout = '60s'; \
             SELECT pg_advisory_xact_lock({lock}); SET LOCAL lock_timeout = '10s'"
        );
        transaction.batch_execute(&turn).await?;

        let needs = self.needs(&Catalog::read(transaction.client(), self).await?)?;
        let statements: Vec<_> = needs.iter().map(|need| &*need.sql).collect();
        transaction.batch_execute(&statements.join(";\n")).await?;
        match self.check(transaction.client()).await {
            Err(SchemaError::Behind { problem, .. }) => return Err(self.foreign(problem)),
            checked => checked?,
        }
        transaction.batch_execute(&PREPARE_COMMIT).await?;
        transaction.commit().await?;
        Ok(if needs.is_empty() { Migration::Current } else { Migration::Applied })
    }

    /// What a migration has to do, the plainest lack first, or why none can help.
    fn needs(&self, catalog: &Catalog) -> Result<Vec<Need>, SchemaError> {
        let parts = self.parts();
        self.refuse_newer(catalog)?;
        self.refuse_additions(catalog, &parts)?;

        let mut needs = Vec::new();
        for part in parts.into_iter().filter(|part| !catalog.facts.contains_key(&part.fact)) {
            let problem = match &*part.fact {
                "schema" => "does not exist".to_owned(),
                fact => format!("lacks the {fact}"),
            };
            if part.holds.is_some_and(|name| self.is_beyond_repair(catalog, name, &part)) {
                return Err(self.foreign(problem));
            }
            needs.push(Need { problem, sql: part.sql });
        }
        for layout in self.layouts.iter().filter(|layout| !is_installed(catalog, layout)) {
            let problem = format!("lacks version {} of {}", layout.version, layout.name);
            needs.push(Need { problem, sql: self.record_version(layout) });
        }
        if let Some(object) = catalog.name_conflict.as_ref().filter(|_| !needs.is_empty()) {
            return Err(self.foreign(format!("has a {object} that Fencepost did not create")));
        }
        Ok(needs)
    }

    /// Whether a missing part of the table or sequence `name` cannot be added, or once held data,
    /// whose loss an empty replacement would hide.
    fn is_beyond_repair(&self, catalog: &Catalog, name: &str, part: &Part) -> bool {
        let stores = |layout: &Layout| {
            layout.tables.iter().any(|table| table.name == name)
                || layout.sequences.iter().any(|sequence| sequence.name == name)
        };
        let mut owners = self.layouts.iter().filter(|layout| stores(layout));
        owners.any(|layout| is_installed(catalog, layout))
            || part.sql.is_empty() && catalog.facts.contains_key(&format!("table {name}"))
    }

    fn refuse_newer(&self, catalog: &Catalog) -> Result<(), SchemaError> {
        for &Layout { name: protocol, version: client, .. } in self.layouts.iter() {
            let oldest = catalog.versions.get(protocol).map_or(0, |version| version.oldest_client);
            if oldest > client.into() {
                return Err(SchemaError::Ahead {
                    schema: self.name().into(),
                    protocol,
                    oldest,
                    client,
                });
            }
        }
        Ok(())
    }

    /// Refuses a required column or a unique key that no version up to this client's declares.
    fn refuse_additions(&self, catalog: &Catalog, parts: &[Part]) -> Result<(), SchemaError> {
        let is_newer = |layout: &Layout| {
            catalog.versions.get(layout.name).is_some_and(|v| v.current > layout.version.into())
        };
        let mut tables = self.tables();
        tables.retain(|t| !self.layouts.iter().any(|l| is_newer(l) && l.tables.contains(t)));
        let declared: BTreeSet<_> = parts.iter().map(|part| &part.fact).collect();
        let mut additions = catalog.facts.iter().filter(|(fact, table)| {
            !declared.contains(fact)
                && tables.iter().any(|ours| table.as_deref() == Some(ours.name))
        });
        additions.next().map_or(Ok(()), |(fact, _)| Err(self.foreign(format!("has the {fact}"))))
    }

    fn foreign(&self, problem: String) -> SchemaError {
        SchemaError::Foreign { schema: self.name().into(), problem }
    }
}

/// Something that a database lacks, and the SQL that supplies it.
struct Need {
    problem: String,
    sql: String,
}

fn is_installed(catalog: &Catalog, layout: &Layout) -> bool {
    catalog.versions.get(layout.name).is_some_and(|found| found.current >= layout.version.into())
}
