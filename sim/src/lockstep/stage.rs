//! The schema on which a run is replayed: production's, with a clock that each session sets.

use fencepost_core::storage::{Action, Fill, Sequence, Table};
use fencepost_core::{Invalid, Layout, Timestamp};
use fencepost_pg::postgres::{Schema, literal};

use crate::database::Entry;

/// Tables and sequences.
#[derive(Default)]
pub(super) struct Props {
    pub tables: Vec<&'static Table>,
    pub sequences: Vec<&'static Sequence>,
}

impl Props {
    /// Those that a run uses.
    pub fn of(log: &[Entry]) -> Self {
        let mut props = Self::default();
        for entry in log {
            let Entry::Started { statement, .. } = entry else { continue };
            add(&mut props.tables, statement.action.table());
            match &statement.action {
                Action::Draw { sequence, .. } => add(&mut props.sequences, [*sequence]),
                Action::Insert { fills, .. } => {
                    let drawn = fills.iter().filter_map(|(_, fill)| match fill {
                        Fill::Next(sequence) => Some(*sequence),
                        Fill::Clock => None,
                    });
                    add(&mut props.sequences, drawn);
                }
                _ => {}
            }
        }
        props
    }

    /// Adds those of `more`, and gives the ones that were new.
    pub fn absorb(&mut self, more: &Self) -> Option<Self> {
        let before = (self.tables.len(), self.sequences.len());
        add(&mut self.tables, more.tables.iter().copied());
        add(&mut self.sequences, more.sequences.iter().copied());
        let (tables, sequences) = (&self.tables[before.0..], &self.sequences[before.1..]);
        (tables.len() + sequences.len() > 0)
            .then(|| Self { tables: tables.into(), sequences: sequences.into() })
    }

    /// The script that creates them in `schema`, and puts the settable clock in.
    pub fn create(&self, schema: &Schema) -> Result<String, Invalid> {
        // A layout is static. This leaks a pointer for each table that is created.
        let (tables, sequences) = (self.tables.clone().leak(), self.sequences.clone().leak());
        let layout = Layout { name: "replay", version: 1, oldest_client: 1, tables, sequences };
        let production = Schema::of(schema.name(), &[layout])?.sql(None)?;
        Ok(production + "\n" + &settable_clock(schema))
    }

    /// The script that spares commits the wait for a disk.
    pub fn unlog(&self, schema: &Schema) -> String {
        let names = self.tables.iter().map(|table| schema.qualify(table.name));
        names.map(|name| format!("ALTER TABLE {name} SET UNLOGGED;")).collect()
    }

    /// The script that makes them as good as new. Truncating would take milliseconds a table.
    pub fn empty(&self, schema: &Schema) -> String {
        let tables = self.tables.iter().map(|table| match schema.qualify(table.name) {
            name if table.keep_until.is_none() => format!("DELETE FROM {name};"),
            name => format!(
                "ALTER TABLE {name} DISABLE TRIGGER USER; DELETE FROM {name}; \
                 ALTER TABLE {name} ENABLE TRIGGER USER;"
            ),
        });
        tables.chain(self.sequences.iter().map(|it| set_sequence(schema, it, 0) + ";")).collect()
    }
}

fn add<T: PartialEq>(set: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !set.contains(&item) {
            set.push(item);
        }
    }
}

fn settable_clock(schema: &Schema) -> String {
    // An interval is multiplied in floating point, which holds seconds but not all microseconds.
    let micros = "current_setting('fencepost.clock')::bigint";
    format!(
        "CREATE OR REPLACE FUNCTION {}() RETURNS timestamptz LANGUAGE sql VOLATILE AS $$\n    \
         SELECT timestamptz 'epoch' + {micros} / 1000000 * interval '1 second'\n        \
         + {micros} % 1000000 * interval '1 microsecond' $$;",
        schema.qualify("clock")
    )
}

pub(super) fn set_clock(now: Timestamp) -> String {
    format!("SET fencepost.clock = '{}'", now.0)
}

pub(super) fn set_sequence(schema: &Schema, sequence: &Sequence, last: i64) -> String {
    format!("SELECT setval({}, {}, false)", literal(&schema.qualify(sequence.name)), last + 1)
}

/// The read of a whole table.
pub(crate) fn everything(table: &'static Table) -> Action {
    Action::Scan {
        table,
        index: table.key,
        ranges: vec![fencepost_core::storage::Range::under([].into())],
        limit: u32::MAX,
        descending: false,
        columns: table.all_columns(),
        lock: None,
        byte_limit: None,
    }
}
