//! Values to and from Postgres's binary format, whatever the driver.

use std::error::Error;

use bytes::{BufMut, BytesMut};
use fencepost_core::storage::{
    Action, Answer, Columns, Edge, Index, Key, Range, Row, Table, Type, Value,
};
use fencepost_core::{Id, Timestamp};
use postgres_protocol::{IsNull, types as binary};
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::Type as Postgres;

use super::shape::{RangeShape, inserted_columns, stamps};

pub type Problem = Box<dyn Error + Send + Sync>;

/// From 1970, where a [`Timestamp`] starts, to 2000, where Postgres's does.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
/// Postgres closes the connection on a message of a gibibyte.
const MAX_STATEMENT_BYTES: usize = 1_000_000_000;

/// An encoded parameter.
#[derive(Debug)]
pub struct Parameter {
    pub kind: Postgres,
    pub bytes: Option<BytesMut>,
}

/// The parameters of an action, in the order in which its SQL names them.
pub fn parameters(action: &Action) -> Result<Vec<Parameter>, Problem> {
    let mut out = Encoder(Vec::new());
    match action {
        Action::Begin(_) | Action::Commit | Action::Rollback | Action::Clock => {}
        Action::Get { table, index, keys, .. } => out.keys(table, index, keys)?,
        Action::Scan { table, index, ranges, limit, .. } => {
            out.ranges(table, index, ranges)?;
            out.scalar(Type::Int, &Value::Int((*limit).into()))?;
        }
        Action::Count { table, index, range, matching } => {
            out.ranges(table, index, std::slice::from_ref(range))?;
            if let Some((at, value)) = matching {
                out.scalar(table.columns[*at].kind, value)?;
            }
        }
        Action::Insert { table, rows, .. } => out.rows(table, table.all_columns().iter(), rows)?,
        Action::Update { table, rows, columns, guard, expected } => {
            out.rows(table, columns.iter().chain(table.key.columns.iter().copied()), rows)?;
            out.guard(table, *guard, expected, rows.len())?;
        }
        Action::Delete { table, keys, guard, expected } => {
            out.keys(table, table.key, keys)?;
            out.guard(table, *guard, expected, keys.len())?;
        }
        Action::Draw { count, .. } => out.scalar(Type::Int, &Value::Int((*count).into()))?,
        Action::Notify { topics } => {
            let topics: Vec<_> = topics.iter().cloned().map(Value::Text).collect();
            out.array(Type::Text, topics.iter())?;
        }
    }
    if let Some(limit) = action.byte_limit() {
        out.scalar(Type::Int, &Value::Int(limit.max_bytes.into()))?;
    }
    let size: usize = out.0.iter().flat_map(|parameter| &parameter.bytes).map(BytesMut::len).sum();
    if size > MAX_STATEMENT_BYTES {
        return Err(format!("it holds {size} bytes, and the limit is {MAX_STATEMENT_BYTES}").into());
    }
    Ok(out.0)
}

/// The values in a parameter.
pub enum Argument {
    Scalar(Value),
    Array(Vec<Value>),
}

/// What the server finds in the [`parameters`] of an action.
pub fn arguments(action: &Action) -> Result<Vec<Argument>, Problem> {
    const KINDS: [Type; 6] = [Type::Bool, Type::Int, Type::Time, Type::Id, Type::Text, Type::Bytes];
    let argument = |Parameter { kind: sent, bytes }: Parameter| {
        if let Some(kind) = KINDS.into_iter().find(|&kind| types(kind).0 == sent) {
            return decode(kind, bytes.as_deref()).map(Argument::Scalar);
        }
        let kind = KINDS.into_iter().find(|&kind| types(kind).1 == sent).ok_or("no such type")?;
        let array = binary::array_from_sql(bytes.as_deref().unwrap_or_default())?;
        array.values().map(|cell| decode(kind, cell)).collect().map(Argument::Array)
    };
    parameters(action)?.into_iter().map(argument).collect()
}

struct Encoder(Vec<Parameter>);

impl Encoder {
    fn rows(
        &mut self,
        table: &Table,
        mut columns: impl Iterator<Item = usize>,
        rows: &[Row],
    ) -> Result<(), Problem> {
        columns
            .try_for_each(|at| self.column(table.columns[at].kind, rows.iter().map(|row| &row[at])))
    }

    fn guard(
        &mut self,
        table: &Table,
        guard: Columns,
        expected: &[Row],
        count: usize,
    ) -> Result<(), Problem> {
        if guard != Columns::NONE && expected.len() != count {
            return Err(format!("it guards {} of its {count} rows", expected.len()).into());
        }
        self.rows(table, guard.iter(), expected)
    }

    fn keys(&mut self, table: &Table, index: &Index, keys: &[Key]) -> Result<(), Problem> {
        let keys = keys.iter().map(|key| &**key);
        self.tuples(table, index.columns.iter().copied(), index.columns.len(), keys)
    }

    fn ranges(
        &mut self,
        table: &Table,
        index: &'static Index,
        ranges: &[Range],
    ) -> Result<(), Problem> {
        fn values(edge: &Edge) -> &[Value] {
            match edge {
                Edge::Including(key) | Edge::Excluding(key) => key,
                Edge::Open | Edge::Clock => &[],
            }
        }
        let shape = RangeShape::of_all(ranges);
        if ranges.iter().any(|range| RangeShape::of(range) != shape) {
            return Err("its ranges differ in shape".into());
        }
        if ranges.len() != 1 && shape.is_bare() {
            return self.array(table.columns[0].kind, ranges.iter().map(|_| &Value::Null));
        }
        let (order, rest) = (table.order(index), table.order(index).skip(shape.prefix));
        let ranges = ranges.iter();
        self.tuples(table, order, shape.prefix, ranges.clone().map(|range| &*range.prefix))?;
        let from = ranges.clone().map(|range| values(&range.from));
        self.tuples(table, rest.clone(), shape.from.length(), from)?;
        self.tuples(table, rest, shape.to.length(), ranges.map(|range| values(&range.to)))
    }

    /// Tuples that have values for the first `length` of `columns`.
    fn tuples<'a>(
        &mut self,
        table: &Table,
        columns: impl Iterator<Item = usize> + Clone,
        length: usize,
        tuples: impl ExactSizeIterator<Item = &'a [Value]> + Clone,
    ) -> Result<(), Problem> {
        if columns.clone().count() < length || tuples.clone().any(|tuple| tuple.len() != length) {
            return Err(format!("a key does not fit its index of {}", table.name).into());
        }
        columns.take(length).enumerate().try_for_each(|(position, at)| {
            self.column(table.columns[at].kind, tuples.clone().map(|tuple| &tuple[position]))
        })
    }

    /// One value goes as itself, and any other number as an array.
    fn column<'a>(
        &mut self,
        kind: Type,
        mut values: impl ExactSizeIterator<Item = &'a Value>,
    ) -> Result<(), Problem> {
        match values.len() {
            1 => values.try_for_each(|value| self.scalar(kind, value)),
            _ => self.array(kind, values),
        }
    }

    fn scalar(&mut self, kind: Type, value: &Value) -> Result<(), Problem> {
        let mut bytes = BytesMut::new();
        let is_set = matches!(encode(kind, value, &mut bytes)?, IsNull::No);
        self.0.push(Parameter { kind: types(kind).0, bytes: is_set.then_some(bytes) });
        Ok(())
    }

    fn array<'a>(
        &mut self,
        kind: Type,
        values: impl ExactSizeIterator<Item = &'a Value>,
    ) -> Result<(), Problem> {
        let (element, array) = types(kind);
        let dimension = binary::ArrayDimension { len: values.len().try_into()?, lower_bound: 1 };
        let mut bytes = BytesMut::with_capacity(20 + 12 * values.len());
        let write = |value, bytes: &mut BytesMut| encode(kind, value, bytes);
        binary::array_to_sql([dimension], element.oid(), values, write, &mut bytes)?;
        self.0.push(Parameter { kind: array, bytes: Some(bytes) });
        Ok(())
    }
}

/// The types of a value and of an array of them.
fn types(kind: Type) -> (Postgres, Postgres) {
    match kind {
        Type::Bool => (Postgres::BOOL, Postgres::BOOL_ARRAY),
        Type::Int => (Postgres::INT8, Postgres::INT8_ARRAY),
        Type::Time => (Postgres::TIMESTAMPTZ, Postgres::TIMESTAMPTZ_ARRAY),
        Type::Id => (Postgres::UUID, Postgres::UUID_ARRAY),
        Type::Text => (Postgres::TEXT, Postgres::TEXT_ARRAY),
        Type::Bytes => (Postgres::BYTEA, Postgres::BYTEA_ARRAY),
    }
}

fn encode(kind: Type, value: &Value, out: &mut BytesMut) -> Result<IsNull, Problem> {
    match (kind, value) {
        (_, Value::Null) => return Ok(IsNull::Yes),
        (Type::Bool, Value::Bool(flag)) => out.put_u8((*flag).into()),
        (Type::Int, Value::Int(number)) => out.put_i64(*number),
        (Type::Time, Value::Time(time)) => out.put_i64(shift(time.0, -EPOCH_MICROS)),
        (Type::Id, Value::Id(id)) => out.put_slice(&id.0),
        (Type::Text, Value::Text(text)) => out.put_slice(text.as_bytes()),
        (Type::Bytes, Value::Bytes(bytes)) => out.put_slice(bytes),
        _ => return Err(format!("{value:?} is not of type {kind:?}").into()),
    }
    Ok(IsNull::No)
}

fn decode(kind: Type, cell: Option<&[u8]>) -> Result<Value, Problem> {
    let Some(bytes) = cell else { return Ok(Value::Null) };
    Ok(match kind {
        Type::Bool => Value::Bool(binary::bool_from_sql(bytes)?),
        Type::Int => Value::Int(binary::int8_from_sql(bytes)?),
        Type::Time => Value::Time(time(Some(bytes))?),
        Type::Id => Value::Id(Id(binary::uuid_from_sql(bytes)?)),
        Type::Text => Value::Text(binary::text_from_sql(bytes)?.into()),
        Type::Bytes => Value::Bytes(bytes.into()),
    })
}

fn time(cell: Option<&[u8]>) -> Result<Timestamp, Problem> {
    Ok(Timestamp(shift(binary::int8_from_sql(cell.ok_or("the clock is null")?)?, EPOCH_MICROS)))
}

/// Moves a time to another epoch. The extremes are the infinities, which stay where they are.
fn shift(micros: i64, by: i64) -> i64 {
    if matches!(micros, i64::MIN | i64::MAX) { micros } else { micros.saturating_add(by) }
}

/// A driver's row of binary values.
pub trait Cells {
    fn cell(&self, position: usize) -> Result<Option<&[u8]>, Problem>;
}

/// The answer that the rows returned for an action amount to.
pub fn answer(action: &Action, returned: &[impl Cells]) -> Result<Answer, Problem> {
    let mut answer = Answer::default();
    match action {
        Action::Begin(_) | Action::Commit | Action::Rollback | Action::Notify { .. } => {}
        Action::Clock => answer.clock = Some(time(returned.first().ok_or("no clock")?.cell(0)?)?),
        Action::Get { table, columns, byte_limit, .. }
        | Action::Scan { table, columns, byte_limit, .. } => {
            answer.rows = widen(table, *columns, returned)?;
            answer.reached_byte_limit =
                byte_limit.is_some_and(|limit| limit.is_reached_by(&answer.rows));
        }
        Action::Count { .. } | Action::Draw { .. } => {
            let numbers = returned.iter().map(|row| Ok([decode(Type::Int, row.cell(0)?)?].into()));
            answer.rows = numbers.collect::<Result<_, Problem>>()?;
        }
        Action::Insert { table, fills, .. } => {
            let columns = inserted_columns(table, fills);
            answer.rows = widen(table, columns, returned)?;
            if let Some(row) = returned.first().filter(|_| stamps(fills)) {
                answer.clock = Some(time(row.cell(columns.iter().count())?)?);
            }
        }
        Action::Update { table, rows, .. } => {
            answer.rows = hits(table, returned, |place| table.key.key_of(&rows[place]))?;
        }
        Action::Delete { table, keys, .. } => {
            answer.rows = hits(table, returned, |place| keys[place].clone())?;
        }
    }
    Ok(answer)
}

/// Rows of the table's full width, from rows that have only `columns`.
pub fn widen(
    table: &Table,
    columns: Columns,
    returned: &[impl Cells],
) -> Result<Vec<Row>, Problem> {
    let mut rows = Vec::with_capacity(returned.len());
    for cells in returned {
        let mut row = vec![Value::Null; table.columns.len()];
        for (position, at) in columns.iter().enumerate() {
            row[at] = decode(table.columns[at].kind, cells.cell(position)?)?;
        }
        rows.push(row.into());
    }
    Ok(rows)
}

/// The keys that a write hit, in the order given, from their places among its inputs.
fn hits(
    table: &Table,
    returned: &[impl Cells],
    key_at: impl Fn(usize) -> Key,
) -> Result<Vec<Row>, Problem> {
    let places = returned.iter().map(|row| {
        Ok(usize::try_from(binary::int8_from_sql(row.cell(0)?.unwrap_or_default())? - 1)?)
    });
    let mut places = places.collect::<Result<Vec<_>, Problem>>()?;
    places.sort_unstable();
    let rows = places.into_iter().map(|place| {
        let key = key_at(place);
        let position = |at| table.key.columns.iter().position(|&column| column == at);
        (0..table.columns.len())
            .map(|at| position(at).map_or(Value::Null, |p| key[p].clone()))
            .collect()
    });
    Ok(rows.collect())
}
