//! Actions as SQL.
//!
//! A plan may be cached while a table is empty and used when it holds millions of rows, so each
//! statement is written to leave the planner one choice: the index that the action names, probed
//! in the order given. Parameters come in the order in which [`codec`](super::codec) encodes them.

use fencepost_core::storage::{
    Action, Columns, Fill, Index, LockMode, OnConflict, Sequence, Table, Type,
};

use super::Schema;
use super::begin::Starter;
use super::shape::{EdgeShape, RangeShape, Reading, Shape, inserted_columns, stamps};

/// What to send before and after an action that may run without the library's planner settings, as
/// in a caller's transaction. A write of many rows could there walk the table, and lock them
/// in any order.
pub fn steering(action: &Action) -> Option<[&'static str; 2]> {
    let is_join = matches!(
        Shape::of(action)?,
        Shape::Update { many: true, .. } | Shape::Delete { many: true, .. }
    );
    is_join.then_some([
        "SELECT set_config('fencepost.seqscan', current_setting('enable_seqscan'), true), \
         set_config('enable_seqscan', 'off', true)",
        "SELECT set_config('enable_seqscan', nullif(current_setting('fencepost.seqscan'), ''), true)",
    ])
}

impl Schema {
    /// The SQL that an action is sent as. Its values travel apart, as parameters.
    pub fn render(&self, action: &Action) -> String {
        match (Shape::of(action), action) {
            (Some(shape), _) => self.statement(&shape),
            (None, Action::Begin(mode)) => Starter::default().begin(*mode),
            (None, Action::Commit) => "COMMIT".into(),
            (None, _) => "ROLLBACK".into(),
        }
    }

    pub(super) fn statement(&self, shape: &Shape) -> String {
        match *shape {
            Shape::Clock => format!("SELECT {}", self.clock()),
            Shape::Get(ref reading) => self.get(reading),
            Shape::Scan { ref reading, range, descending } => self.scan(reading, range, descending),
            Shape::Count { table, index, range, by } => self.count(table, index, range, by),
            Shape::Insert { table, ref fills, conflict, many } => {
                self.insert(table, fills, conflict, many)
            }
            Shape::Update { table, columns, guard, many } => {
                self.update(table, columns, guard, many)
            }
            Shape::Delete { table, guard, many } => {
                let mut inputs = Inputs::new(many);
                let hit = hit(table, guard, &mut inputs);
                format!(
                    "DELETE FROM {} t{}",
                    self.qualify(table.name),
                    inputs.writing("USING", &hit)
                )
            }
            Shape::Draw(sequence) => {
                format!("SELECT {} FROM generate_series(1, $1::bigint)", self.next(sequence))
            }
            Shape::Notify => format!(
                "SELECT pg_notify({}, topic) FROM unnest($1::text[]) topic",
                literal(self.name())
            ),
        }
    }

    /// A call of the schema's clock function.
    pub(super) fn clock(&self) -> String {
        format!("{}()", self.qualify("clock"))
    }

    fn next(&self, sequence: &Sequence) -> String {
        format!("nextval({})", literal(&self.qualify(sequence.name)))
    }

    fn get(&self, reading: &Reading) -> String {
        let (table, mut inputs) = (reading.table, Inputs::new(reading.many));
        let mut conditions: Vec<_> = coverage(table, reading.index).into_iter().collect();
        conditions.extend(reading.index.columns.iter().map(|&at| inputs.equal(table, at)));
        // The limit stops the planner from turning the probes into a join of its own choosing.
        self.read(reading, inputs, &format!("{} LIMIT 1", filter(&conditions)))
    }

    fn scan(&self, reading: &Reading, range: RangeShape, descending: bool) -> String {
        let (table, mut inputs) = (reading.table, Inputs::new(reading.many));
        let mut conditions = self.within(table, reading.index, range, &mut inputs);
        if reading.many && range.is_bare() {
            // Tied to its input, the read is made once for each, and in turn.
            conditions.push(format!("{} IS NULL", inputs.value(table, 0)));
        }
        let within = filter(&conditions);
        let direction = if descending { " DESC" } else { "" };
        let order = list(table.order(reading.index).map(|at| stored(table, at) + direction));
        let limit = inputs.scalar(Type::Int);
        self.read(reading, inputs, &format!("{within} ORDER BY {order} LIMIT {limit}"))
    }

    fn read(&self, reading: &Reading, mut inputs: Inputs, clauses: &str) -> String {
        let table = reading.table;
        let columns = list(reading.columns.iter().map(|at| stored(table, at)));
        let lock = match reading.lock.map(|lock| (lock.mode, lock.skip_locked)) {
            None => "",
            Some((LockMode::Share, false)) => " FOR SHARE",
            Some((LockMode::Share, true)) => " FOR SHARE SKIP LOCKED",
            Some((LockMode::Update, false)) => " FOR NO KEY UPDATE",
            Some((LockMode::Update, true)) => " FOR NO KEY UPDATE SKIP LOCKED",
        };
        let one = format!("SELECT {columns} FROM {} t{clauses}{lock}", self.qualify(table.name));
        let all = match inputs.source() {
            Some(source) => format!("SELECT found.* FROM {source}, LATERAL ({one}) found"),
            None => one,
        };
        let Some(limited_column) = reading.limited_column else { return all };
        // A window with no ORDER BY keeps the order of its input. `octet_length` reads only the
        // header of a TOASTed value, so an omitted row costs no more than a small one.
        format!(
            "SELECT {columns} FROM (SELECT t.*, sum(octet_length({})) \
             OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS \"preceding bytes\" \
             FROM ({all}) t) t WHERE coalesce(t.\"preceding bytes\", 0) < {}",
            stored(table, limited_column),
            inputs.scalar(Type::Int),
        )
    }

    fn count(
        &self,
        table: &'static Table,
        index: &'static Index,
        range: RangeShape,
        by: Option<usize>,
    ) -> String {
        let mut inputs = Inputs::new(false);
        let mut conditions = self.within(table, index, range, &mut inputs);
        conditions.extend(by.map(|at| inputs.same(table, at)));
        format!("SELECT count(*) FROM {} t{}", self.qualify(table.name), filter(&conditions))
    }

    /// The conditions under which a row lies in a range.
    fn within(
        &self,
        table: &Table,
        index: &'static Index,
        range: RangeShape,
        inputs: &mut Inputs,
    ) -> Vec<String> {
        let mut conditions: Vec<_> = coverage(table, index).into_iter().collect();
        conditions.extend(table.order(index).take(range.prefix).map(|at| inputs.equal(table, at)));
        let rest = table.order(index).skip(range.prefix);
        for (edge, sign, against_clock) in [(range.from, ">", ">"), (range.to, "<", "<=")] {
            let columns = |length| list(rest.clone().take(length).map(|at| stored(table, at)));
            conditions.push(match edge {
                EdgeShape::Open | EdgeShape::Key { length: 0, included: true } => continue,
                EdgeShape::Key { length: 0, included: false } => "false".into(),
                EdgeShape::Key { length, included } => {
                    let key = list(rest.clone().take(length).map(|at| inputs.value(table, at)));
                    format!(
                        "({}) {sign}{} ({key})",
                        columns(length),
                        if included { "=" } else { "" }
                    )
                }
                EdgeShape::Clock if range.from == range.to => "false".into(),
                // A subselect is evaluated once, which also lets the index use it as a bound.
                EdgeShape::Clock => {
                    format!("{} {against_clock} (SELECT {})", columns(1), self.clock())
                }
            });
        }
        conditions
    }

    fn insert(
        &self,
        table: &Table,
        fills: &[(usize, Fill)],
        conflict: OnConflict,
        many: bool,
    ) -> String {
        const NOW: &str = "(SELECT now FROM clock)";
        let mut inputs = Inputs::new(many);
        let values = list(table.all_columns().iter().map(|at| {
            let own = inputs.value(table, at);
            match fills.iter().find(|(column, _)| *column == at) {
                None => own,
                Some((_, Fill::Clock)) => format!("greatest({own}, {NOW})"),
                Some((_, Fill::Next(sequence))) => self.next(sequence),
            }
        }));
        let insert = format!(
            "INSERT INTO {} ({}) SELECT {values}{}{} RETURNING {}",
            self.qualify(table.name),
            names(table, table.all_columns().iter()),
            inputs.source().map(|source| format!(" FROM {source}")).unwrap_or_default(),
            if conflict == OnConflict::Skip { " ON CONFLICT DO NOTHING" } else { "" },
            names(table, inserted_columns(table, fills).iter()),
        );
        if !stamps(fills) {
            return insert;
        }
        format!("WITH clock AS MATERIALIZED (SELECT {} AS now) {insert}, {NOW}", self.clock())
    }

    fn update(&self, table: &Table, columns: Columns, guard: Columns, many: bool) -> String {
        let mut inputs = Inputs::new(many);
        let name = |at: usize| quote(table.columns[at].name);
        let mut changes =
            list(columns.iter().map(|at| format!("{} = {}", name(at), inputs.value(table, at))));
        if changes.is_empty() {
            // An update of no column still locks its rows and answers with their keys.
            changes = format!("{0} = t.{0}", name(table.key.columns[0]));
        }
        let hit = hit(table, guard, &mut inputs);
        format!(
            "UPDATE {} t SET {changes}{}",
            self.qualify(table.name),
            inputs.writing("FROM", &hit)
        )
    }
}

/// The conditions under which an update or a delete hits a row.
fn hit(table: &Table, guard: Columns, inputs: &mut Inputs) -> Vec<String> {
    let key = table.key.columns.iter().enumerate().map(|(position, &at)| {
        // A plain equality could be merge-joined, by a walk over the whole index.
        if inputs.many && position == 0 {
            format!("{} = ANY (ARRAY[{}])", stored(table, at), inputs.value(table, at))
        } else {
            inputs.equal(table, at)
        }
    });
    let mut conditions: Vec<_> = key.collect();
    conditions.extend(guard.iter().map(|at| inputs.same(table, at)));
    conditions
}

/// The predicate of an index other than the primary key: that all of its columns are set.
///
/// It is a function call, which the planner cannot derive from anything else, so only a statement
/// that repeats it can use the index. Otherwise, on an empty table, a lookup by primary key costs
/// the same through any index that includes the key, and the wrong one may be cached.
pub fn coverage(table: &Table, index: &Index) -> Option<String> {
    let columns = names(table, index.columns.iter().copied());
    (index != table.key).then(|| format!("num_nulls({columns}) = 0"))
}

/// A statement's parameters: the values of one row, or an array for each column of many.
struct Inputs {
    many: bool,
    arrays: Vec<String>,
    count: usize,
}

impl Inputs {
    fn new(many: bool) -> Self {
        Self { many, arrays: Vec::new(), count: 0 }
    }

    fn scalar(&mut self, kind: Type) -> String {
        self.count += 1;
        format!("${}::{}", self.count, type_name(kind))
    }

    /// The next input, which has the type of this column.
    fn value(&mut self, table: &Table, at: usize) -> String {
        let parameter = self.scalar(table.columns[at].kind);
        if !self.many {
            return parameter;
        }
        self.arrays.push(parameter + "[]");
        format!("u.v{}", self.count)
    }

    fn equal(&mut self, table: &Table, at: usize) -> String {
        format!("{} = {}", stored(table, at), self.value(table, at))
    }

    fn same(&mut self, table: &Table, at: usize) -> String {
        format!("{} IS NOT DISTINCT FROM {}", stored(table, at), self.value(table, at))
    }

    /// The arrays as a table `u`, if there are any.
    fn source(&self) -> Option<String> {
        let names = list((1..=self.arrays.len()).map(|number| format!("v{number}")));
        let arrays = self.arrays.join(", ");
        (!arrays.is_empty()).then(|| format!("unnest({arrays}) WITH ORDINALITY u({names}, place)"))
    }

    /// The end of an update or a delete. It answers with the places, from 1, of the inputs that hit.
    fn writing(&self, keyword: &str, conditions: &[String]) -> String {
        match self.source() {
            Some(source) => format!(" {keyword} {source}{} RETURNING u.place", filter(conditions)),
            None => format!("{} RETURNING 1::bigint", filter(conditions)),
        }
    }
}

fn filter(conditions: &[String]) -> String {
    if conditions.is_empty() {
        String::new()
    } else {
        format!(" WHERE {}", conditions.join(" AND "))
    }
}

fn stored(table: &Table, at: usize) -> String {
    format!("t.{}", quote(table.columns[at].name))
}

/// The quoted names of some columns, with commas between.
pub fn names(table: &Table, columns: impl Iterator<Item = usize>) -> String {
    list(columns.map(|at| quote(table.columns[at].name)))
}

pub fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

pub use postgres_protocol::escape::{escape_identifier as quote, escape_literal as literal};

pub fn type_name(kind: Type) -> &'static str {
    match kind {
        Type::Bool => "boolean",
        Type::Int => "bigint",
        Type::Time => "timestamp with time zone",
        Type::Id => "uuid",
        Type::Text => "text",
        Type::Bytes => "bytea",
    }
}
