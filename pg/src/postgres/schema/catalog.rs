//! What a database has in a schema. Finding out locks none of the protocols' tables.

use std::collections::BTreeMap;

use fencepost_core::storage::Record;
use tokio_postgres::{Client, types::Type};

use super::parts::Installed;
use super::preconditions::UNSUPPORTED_ENCODING_QUERY;
use super::{Schema, SchemaError};

/// One row for each thing in the schema `$1`: a description, in the words that a
/// [`Part`](super::parts::Part) uses, and the table whose writes it could refuse or hide.
///
/// Type names lose their quotes, which `format_type` adds under `quote_all_identifiers`.
const FACTS: &str = r#"
WITH home AS (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = $1),
relation AS (SELECT c.* FROM pg_catalog.pg_class c, home WHERE relnamespace = home.oid)
SELECT 'schema', NULL::text FROM home
UNION ALL
SELECT 'function ' || proname, NULL FROM pg_catalog.pg_proc, home
WHERE pronamespace = home.oid AND pronargs = 0 AND provolatile = 'v'
UNION ALL
SELECT concat(CASE WHEN relpersistence <> 'p' THEN 'unlogged ' END, 'table ', relname,
    CASE WHEN relrowsecurity THEN ' with row security' END), relname::text
FROM relation WHERE relkind = 'r'
UNION ALL
SELECT 'sequence ' || relname, NULL FROM relation r JOIN pg_catalog.pg_sequence ON seqrelid = r.oid
WHERE relpersistence = 'p' AND seqincrement = 1 AND seqcache = 1 AND NOT seqcycle
UNION ALL
SELECT concat('column ', relname, '.', attname, ' ',
    replace(pg_catalog.format_type(atttypid, atttypmod), '"', ''),
    ' COLLATE "' || collname || '"', CASE WHEN attnotnull THEN ' NOT NULL' END),
    CASE WHEN attnotnull AND NOT atthasdef THEN relname::text END
FROM relation r JOIN pg_catalog.pg_attribute ON attrelid = r.oid
LEFT JOIN pg_catalog.pg_collation c ON c.oid = attcollation
WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT concat(CASE WHEN NOT indimmediate THEN 'deferrable ' END,
    CASE WHEN indpred IS NOT NULL THEN 'partial ' END,
    CASE WHEN indisprimary THEN 'primary key' WHEN indisunique THEN 'unique index' ELSE 'index' END,
    ' on ', relname, ' (', (
        SELECT string_agg(attname, ', ' ORDER BY place)
        FROM unnest(indkey::int2[]) WITH ORDINALITY k(number, place)
        JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = number
    ), ')'), CASE WHEN indisunique THEN relname::text END
FROM relation r JOIN pg_catalog.pg_index ON indrelid = r.oid WHERE indisvalid
UNION ALL
SELECT concat('check ', conname, ' on ', relname), NULL
FROM relation r JOIN pg_catalog.pg_constraint ON conrelid = r.oid WHERE contype = 'c'
UNION ALL
SELECT concat('trigger ', tgname, ' on ', relname), NULL
FROM relation r JOIN pg_catalog.pg_trigger ON tgrelid = r.oid WHERE tgenabled IN ('O', 'A')
"#;

/// The version of a protocol that a database has.
#[derive(Clone, Copy)]
pub struct Version {
    pub current: i64,
    pub oldest_client: i64,
}

pub struct Catalog {
    /// Each fact, with the table whose writes it could refuse or hide.
    pub facts: BTreeMap<String, Option<String>>,
    /// By protocol.
    pub versions: BTreeMap<String, Version>,
    /// An object of the user's that has one of Fencepost's names.
    pub name_conflict: Option<String>,
}

impl Catalog {
    pub async fn read(client: &Client, schema: &Schema) -> Result<Self, SchemaError> {
        // First, because the other queries hold names that the encoding may not be able to represent.
        let encoding = client.query_typed_one(UNSUPPORTED_ENCODING_QUERY, &[]).await?;
        if let Some(encoding) = encoding.get(0) {
            return Err(SchemaError::UnsupportedEncoding { encoding });
        }
        let name_conflict =
            client.query_typed_one(&schema.build_name_conflict_query(), &[]).await?.get(0);
        let rows = client.query_typed(FACTS, &[(&schema.name(), Type::TEXT)]).await?;
        let facts = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        let mut catalog = Self { facts, versions: BTreeMap::new(), name_conflict };

        let table = Installed::TABLE.name;
        let mut columns = schema.parts().into_iter().filter(|part| part.holds == Some(table));
        if columns.all(|part| catalog.facts.contains_key(&part.fact)) {
            let sql =
                format!("SELECT protocol, version, oldest_client FROM {}", schema.qualify(table));
            for row in client.query_typed(&sql, &[]).await? {
                let version = Version { current: row.get(1), oldest_client: row.get(2) };
                catalog.versions.insert(row.get(0), version);
            }
        }
        Ok(catalog)
    }
}
