//! The things that a schema is made of: for each, how the catalog shows it and the SQL that makes it.

use fencepost_core::storage::{Check, Column, Index, Record, Table, Type};
use fencepost_core::{Invalid, Layout, Text, check_text, table};

use super::{MAX_NAME_BYTES, Schema};
use crate::postgres::durability::REQUIRE_DURABLE_COMMIT;
use crate::postgres::sql::{coverage, list, literal, names as column_names, quote, type_name};

table! {
    /// The version of a protocol's tables.
    pub struct Installed in "fencepost_versions" {
        /// The protocol.
        protocol: Text,
        /// Its version.
        version: u32,
        /// The oldest version whose clients may still use it.
        oldest_client: u32,
    }
    key [protocol],
}

/// Something that a schema must have.
pub struct Part {
    /// The words in which the [catalog](super::catalog) reports it.
    pub fact: String,
    /// The statement that makes it, and is safe to repeat. It is empty if another part's does.
    pub sql: String,
    /// The table or sequence whose contents are gone if this part is.
    pub holds: Option<&'static str>,
}

impl Part {
    fn new(fact: String, sql: String) -> Self {
        Self { fact, sql, holds: None }
    }
}

impl Schema {
    /// A script that creates the schema or brings it up to date, for those who apply DDL with
    /// tools of their own. It grants `service_role` all that a client needs, and no right to
    /// alter, drop or truncate anything.
    ///
    /// The script changes nothing if the database's encoding is unsupported, or if one of its names
    /// belongs to an object that Fencepost did not create.
    pub fn sql(&self, service_role: Option<&str>) -> Result<String, Invalid> {
        let mut statements = vec!["BEGIN".to_owned(), self.build_precondition_check()];
        statements.extend(self.parts().into_iter().map(|part| part.sql));
        statements.extend(self.layouts.iter().map(|layout| self.record_version(layout)));
        statements.extend(service_role.map(|role| self.grants(role)).transpose()?);
        statements.extend([REQUIRE_DURABLE_COMMIT.into(), "COMMIT".into()]);
        statements.retain(|statement| !statement.is_empty());
        Ok(statements.join(";\n\n") + ";\n")
    }

    /// The statements that grant a role all that a client needs.
    pub fn grants(&self, role: &str) -> Result<String, Invalid> {
        check_text("the role's name", role, MAX_NAME_BYTES)?;
        let grant = |what: String| format!("GRANT {what} TO {}", quote(role));
        let mut grants = vec![
            grant(format!("USAGE ON SCHEMA {}", quote(&self.name))),
            grant(format!("EXECUTE ON FUNCTION {}", self.clock())),
            grant(format!("SELECT ON {}", self.qualify(Installed::TABLE.name))),
        ];
        // Locking a row takes the right to update it. Triggers guard the append-only tables.
        let tables = self.tables().into_iter().map(|table| self.qualify(table.name));
        grants
            .extend(tables.map(|name| grant(format!("SELECT, INSERT, UPDATE, DELETE ON {name}"))));
        let sequences = self.sequences().into_iter().map(|sequence| self.qualify(sequence.name));
        grants.extend(sequences.map(|name| grant(format!("USAGE ON SEQUENCE {name}"))));
        Ok(grants.join(";\n"))
    }

    pub(super) fn record_version(&self, layout: &Layout) -> String {
        format!(
            "INSERT INTO {} AS t VALUES ({}, {}, {}) ON CONFLICT (protocol) DO UPDATE\n    \
             SET version = excluded.version, oldest_client = excluded.oldest_client \
             WHERE t.version < excluded.version",
            self.qualify(Installed::TABLE.name),
            literal(layout.name),
            layout.version,
            layout.oldest_client,
        )
    }

    /// Every part, each after those that it depends on.
    pub(super) fn parts(&self) -> Vec<Part> {
        let schema = format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&self.name));
        let clock = format!(
            "CREATE OR REPLACE FUNCTION {} RETURNS timestamptz LANGUAGE sql VOLATILE\n    \
             AS 'SELECT pg_catalog.clock_timestamp()'",
            self.clock()
        );
        let refuse = format!(
            "CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN\n    \
             RAISE insufficient_privilege USING MESSAGE = \
             pg_catalog.format('%s refused: %s is append-only', TG_OP, TG_TABLE_NAME);\nEND $$",
            self.qualify("refuse_change")
        );
        let mut parts = vec![
            Part::new("schema".into(), schema),
            Part::new("function clock".into(), clock),
            Part::new("function refuse_change".into(), refuse),
        ];
        for table in [Installed::TABLE].into_iter().chain(self.tables()) {
            parts.extend(self.table(table));
            parts.extend(table.indexes.iter().map(|index| self.index(table, index)));
            parts.extend(table.checks.iter().map(|check| self.constraint(table, *check)));
            parts.extend(table.keep_until.into_iter().flat_map(|at| self.triggers(table, at)));
        }
        parts.extend(self.sequences().into_iter().map(|sequence| Part {
            fact: format!("sequence {}", sequence.name),
            sql: format!("CREATE SEQUENCE IF NOT EXISTS {}", self.qualify(sequence.name)),
            holds: Some(sequence.name),
        }));
        parts
    }

    fn table(&self, table: &'static Table) -> Vec<Part> {
        let (name, holds) = (self.qualify(table.name), Some(table.name));
        let columns = table.columns.iter().map(|c| format!("    {} {},\n", quote(c.name), kind(c)));
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {name} (\n{}    CONSTRAINT {} PRIMARY KEY ({})\n)",
            columns.collect::<String>(),
            quote(&index_name(table, table.key)),
            column_names(table, table.key.columns.iter().copied()),
        );
        let mut parts = vec![Part { fact: format!("table {}", table.name), sql: create, holds }];
        // A later version may add columns, which are unset in the rows that are there.
        let is_revised = |layout: &Layout| layout.version > 1 && layout.tables.contains(&table);
        let may_grow = self.layouts.iter().any(is_revised);
        parts.extend(table.columns.iter().map(|column| {
            let add = format!("ADD COLUMN IF NOT EXISTS {} {}", quote(column.name), kind(column));
            let sql = (may_grow && column.nullable).then(|| format!("ALTER TABLE {name} {add}"));
            let fact = format!("column {}.{} {}", table.name, column.name, kind(column));
            Part { fact, sql: sql.unwrap_or_default(), holds }
        }));
        let fact = index_fact("primary key", table, table.key);
        parts.push(Part { fact, sql: String::new(), holds });
        parts
    }

    fn index(&self, table: &Table, index: &'static Index) -> Part {
        let kind = if index.unique { "unique index" } else { "index" };
        let sql = format!(
            "CREATE {} IF NOT EXISTS {} ON {} ({})\n    WHERE {}",
            kind.to_uppercase(),
            quote(&index_name(table, index)),
            self.qualify(table.name),
            column_names(table, table.order(index)),
            coverage(table, index).unwrap_or_default(),
        );
        Part::new(index_fact(&format!("partial {kind}"), table, index), sql)
    }

    fn constraint(&self, table: &Table, check: Check) -> Part {
        let column = |at: usize| quote(table.columns[at].name);
        let condition = match check {
            Check::NotNegative(at) => format!("{} >= 0", column(at)),
            Check::AtMost(low, high) => format!("{} <= {}", column(low), column(high)),
        };
        let name = check_name(table, check);
        let sql = format!(
            "ALTER TABLE {} DROP CONSTRAINT IF EXISTS {1},\n    ADD CONSTRAINT {1} CHECK ({condition})",
            self.qualify(table.name),
            quote(&name),
        );
        Part::new(format!("check {name} on {}", table.name), sql)
    }

    /// What keeps a table append-only (AUD-2). Only its owner can switch them off.
    fn triggers(&self, table: &Table, keep_until: usize) -> [Part; 3] {
        let keep_until = quote(table.columns[keep_until].name);
        let early = format!("ROW\n    WHEN (({} < OLD.{keep_until}) IS NOT FALSE)", self.clock());
        [("update", "ROW"), ("delete", &early), ("truncate", "STATEMENT")].map(|(event, each)| {
            let sql = format!(
                "CREATE OR REPLACE TRIGGER refuse_{event} BEFORE {} ON {} FOR EACH {each}\n    \
                 EXECUTE FUNCTION {}()",
                event.to_uppercase(),
                self.qualify(table.name),
                self.qualify("refuse_change"),
            );
            Part::new(format!("trigger refuse_{event} on {}", table.name), sql)
        })
    }
}

/// Every name that a layout gives to Postgres.
pub fn names(layout: &Layout) -> Vec<String> {
    let mut names: Vec<String> = layout.sequences.iter().map(|s| s.name.into()).collect();
    for table in layout.tables {
        names.extend(table.columns.iter().map(|column| column.name.into()));
        names.extend(table.indexes.iter().chain([&table.key]).map(|i| index_name(table, i)));
        names.extend(table.checks.iter().map(|check| check_name(table, *check)));
    }
    names
}

fn kind(column: &Column) -> String {
    let collation = if column.kind == Type::Text { " COLLATE \"C\"" } else { "" };
    let required = if column.nullable { "" } else { " NOT NULL" };
    format!("{}{collation}{required}", type_name(column.kind))
}

pub fn index_name(table: &Table, index: &Index) -> String {
    format!("{}_{}", table.name, index.name.to_lowercase())
}

fn index_fact(kind: &str, table: &Table, index: &'static Index) -> String {
    let columns = list(table.order(index).map(|at| table.columns[at].name.into()));
    format!("{kind} on {} ({columns})", table.name)
}

fn check_name(table: &Table, check: Check) -> String {
    let name = |at: usize| table.columns[at].name;
    match check {
        Check::NotNegative(at) => format!("{}_not_negative", name(at)),
        Check::AtMost(low, high) => format!("{}_at_most_{}", name(low), name(high)),
    }
}
