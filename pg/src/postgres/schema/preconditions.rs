//! What must hold before any DDL runs: the database can store any text, and none of Fencepost's
//! names belongs to an object of the user's.

use std::iter;

use fencepost_core::storage::Record;

use super::Schema;
use super::parts::{Installed, index_name};
use crate::postgres::sql::literal;

/// Returns the database's encoding if it cannot store all of Unicode, and otherwise null.
/// SQL_ASCII can: it converts nothing, and Fencepost compares text bytewise.
pub const UNSUPPORTED_ENCODING_QUERY: &str =
    "SELECT nullif(nullif(pg_catalog.current_setting('server_encoding'), 'UTF8'), 'SQL_ASCII')";

impl Schema {
    /// A query that returns an object of the user's that has one of Fencepost's names, as in
    /// `function clock`, or null if there is none.
    ///
    /// Fencepost created an object only if the schema also has the versions table and the object's
    /// companion. Its definition proves nothing: a user's sequence is like any other, and tests
    /// replace the body of `clock()`.
    pub(super) fn build_name_conflict_query(&self) -> String {
        let rows = self.list_companions().into_iter().map(|(object, companion)| {
            format!("        ({}, {})", literal(&object), literal(&companion))
        });
        format!(
            "WITH namespace AS (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = {schema}),
    existing AS (
        SELECT 'relation ' || relname FROM pg_catalog.pg_class
        WHERE relnamespace = (TABLE namespace)
        UNION ALL
        SELECT 'function ' || proname FROM pg_catalog.pg_proc
        WHERE pronamespace = (TABLE namespace) AND pronargs = pronargdefaults
    )
    SELECT min(object) FROM (VALUES
{rows}
    ) reserved (object, companion)
    WHERE object IN (TABLE existing) AND NOT (
        'relation ' || companion IN (TABLE existing) AND 'relation {versions}' IN (TABLE existing)
    )",
            schema = literal(self.name()),
            rows = rows.collect::<Vec<_>>().join(",\n"),
            versions = Installed::TABLE.name,
        )
    }

    /// Each object, with its companion: a relation that Fencepost creates no later than the object.
    fn list_companions(&self) -> Vec<(String, String)> {
        let versions = Installed::TABLE;
        let mut companions = Vec::new();
        for function in ["clock", "refuse_change"] {
            companions.push((format!("function {function}"), versions.name.into()));
        }
        for table in iter::once(versions).chain(self.tables()) {
            companions.push((format!("relation {}", table.name), index_name(table, table.key)));
            for index in iter::once(&table.key).chain(table.indexes) {
                let index_name = index_name(table, index);
                companions.push((format!("relation {index_name}"), table.name.into()));
            }
        }
        for layout in self.layouts() {
            let table = layout.tables.first().unwrap_or(&versions);
            for sequence in layout.sequences {
                companions.push((format!("relation {}", sequence.name), table.name.into()));
            }
        }
        companions
    }

    /// A statement that aborts the printed script unless the preconditions hold.
    pub(super) fn build_precondition_check(&self) -> String {
        let body = format!(
            "
DECLARE
    unsupported_encoding text := ({UNSUPPORTED_ENCODING_QUERY});
    name_conflict text := ({});
BEGIN
    IF unsupported_encoding IS NOT NULL THEN
        RAISE 'the database''s encoding is %, and Fencepost requires UTF8', unsupported_encoding;
    END IF;
    IF name_conflict IS NOT NULL THEN
        RAISE 'the schema has a % that Fencepost did not create: choose another schema',
            name_conflict;
    END IF;
END
",
            self.build_name_conflict_query()
        );
        // The body holds names, which may contain any delimiter.
        let mut delimiter = "$check$".to_owned();
        while body.contains(&delimiter) {
            delimiter.insert(1, '_');
        }
        format!("DO {delimiter}{body}{delimiter}")
    }
}
