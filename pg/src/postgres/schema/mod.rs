//! Where Fencepost's tables live, and which there are.

mod catalog;
mod migrate;
mod parts;
mod preconditions;

use std::sync::Arc;

use fencepost_core::storage::{Sequence, Table};
use fencepost_core::{Invalid, LAYOUTS, Layout, Text, check_text};

use super::sql::quote;
pub use migrate::{Migration, SchemaError};

/// Postgres cuts longer names short without a word.
const MAX_NAME_BYTES: usize = 63;

/// A Postgres schema, and the protocols that store their tables in it.
///
/// ```
/// use fencepost_pg::postgres::Schema;
///
/// assert_eq!(Schema::default().name(), "fencepost");
/// let sql = Schema::new("Billing")?.sql(Some("service"))?;
/// assert!(sql.contains(r#"GRANT USAGE ON SCHEMA "Billing" TO "service""#));
/// # Ok::<(), fencepost_core::Invalid>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    name: Text,
    layouts: Arc<[Layout]>,
}

impl Default for Schema {
    /// Every built-in protocol, in the schema `fencepost`.
    fn default() -> Self {
        Self::new("fencepost").expect("the built-in layouts are valid")
    }
}

impl Schema {
    /// Every built-in protocol, in the schema of this name. The name is used exactly as given.
    pub fn new(name: &str) -> Result<Self, Invalid> {
        Self::of(name, LAYOUTS)
    }

    /// Only these protocols, in the schema of this name.
    pub fn of(name: &str, layouts: &[Layout]) -> Result<Self, Invalid> {
        check_text("the schema's name", name, MAX_NAME_BYTES)?;
        let empty = Self { name: name.into(), layouts: Arc::new([]) };
        layouts.iter().copied().try_fold(empty, Self::with)
    }

    /// Adds a protocol of your own, unless it is there already.
    pub fn with(self, layout: Layout) -> Result<Self, Invalid> {
        if self.layouts.contains(&layout) {
            return Ok(self);
        }
        if self.layouts.iter().any(|other| other.name == layout.name) {
            return Err(Invalid::new("a protocol's name", layout.name, "unique in its schema"));
        }
        for &table in layout.tables {
            let differs = |other: &Table| {
                (other.columns, other.key, other.indexes)
                    != (table.columns, table.key, table.indexes)
            };
            if self.tables().into_iter().any(|other| other == table && differs(other)) {
                return Err(Invalid::new("a table's name", table.name, "unique in its schema"));
            }
        }
        for name in parts::names(&layout) {
            check_text("the name of a table, column, index or sequence", &name, MAX_NAME_BYTES)?;
        }
        let layouts = self.layouts.iter().copied().chain([layout]).collect();
        Ok(Self { layouts, ..self })
    }

    /// The schema's name, which is also that of its notification channel.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The protocols.
    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    /// The protocols' tables, each once.
    pub fn tables(&self) -> Vec<&'static Table> {
        distinct(self.layouts.iter().flat_map(|layout| layout.tables))
    }

    /// The protocols' sequences, each once.
    pub fn sequences(&self) -> Vec<&'static Sequence> {
        distinct(self.layouts.iter().flat_map(|layout| layout.sequences))
    }

    /// The quoted name of something in this schema, as SQL: `"schema"."name"`.
    pub fn qualify(&self, name: &str) -> String {
        format!("{}.{}", quote(&self.name), quote(name))
    }
}

fn distinct<'a, T: Copy + PartialEq + 'a>(items: impl Iterator<Item = &'a T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(item) {
            seen.push(*item);
        }
    }
    seen
}
