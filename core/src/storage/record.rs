//! Rows as Rust structs.

use alloc::format;
use alloc::string::String;
use core::marker::PhantomData;

use super::{Field, Index, Key, Row, Table, Value};

/// A struct that is a row of a table. [`table!`](crate::table) implements it.
pub trait Record: Sized + Send + Sync + 'static {
    /// The table.
    const TABLE: &'static Table;

    /// The row to store.
    fn encode(&self) -> Row;

    /// Reads a stored row.
    fn decode(row: &[Value]) -> Result<Self, Corrupt>;
}

/// A stored value is not one that Fencepost writes. It is reported, never given a default (ALL-5).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("corrupt row {key} in {table}: {problem}")]
pub struct Corrupt {
    /// The row's table.
    pub table: &'static str,
    /// The row's primary key.
    pub key: String,
    /// What is wrong with it.
    pub problem: String,
}

impl Corrupt {
    /// The row of `R`'s table with this key has a problem.
    pub fn row<R: Record>(key: &Key, problem: impl Into<String>) -> Self {
        Self { table: R::TABLE.name, key: format!("{key:?}"), problem: problem.into() }
    }
}

/// A column of `R`'s table. `table!` gives each field one, of the same name.
pub struct ColumnOf<R>(pub usize, pub PhantomData<fn() -> R>);

impl<R: Record> ColumnOf<R> {
    /// Reads this column from a row of its table.
    pub fn read<T: Field>(self, row: &[Value]) -> Result<T, Corrupt> {
        T::decode(&row[self.0]).ok_or_else(|| {
            let problem = format!("{} is {:?}", R::TABLE.columns[self.0].name, row[self.0]);
            Corrupt::row::<R>(&R::TABLE.key.key_of(row), problem)
        })
    }
}

impl<R> Clone for ColumnOf<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for ColumnOf<R> {}

/// An index of `R`'s table, from which reads start. `table!` names the primary key `KEY`.
pub struct IndexOf<R>(pub &'static Index, pub PhantomData<fn() -> R>);

/// Declares a table, once, for Postgres and for the simulator.
///
/// ```
/// use fencepost_core::{Id, Text, Timestamp, table};
///
/// table! {
///     /// A seat, and who holds it.
///     pub struct Seat in "seats" {
///         /// The show.
///         show: Text,
///         /// The seat's number.
///         number: u32,
///         /// The ticket, once sold.
///         ticket: Option<Id>,
///         /// The end of an unpaid hold.
///         held_until: Option<Timestamp>,
///     }
///     key [show, number],
///     unique TICKET [ticket],
///     index HELD [show, held_until],
///     check NotNegative(number),
/// }
/// # use fencepost_core::storage::Record;
/// assert_eq!(Seat::TABLE.indexes.len(), 2);
/// ```
///
/// The clauses come in this order, and all but `key` are optional. A last clause,
/// `append_only COLUMN,`, makes the table [append-only](Table::keep_until).
#[macro_export]
macro_rules! table {
    (
        $(#[$meta:meta])* $vis:vis struct $name:ident in $table:literal {
            $($(#[$field_meta:meta])* $field:ident: $type:ty),+ $(,)?
        }
        key [$($key:ident),+],
        $(unique $unique:ident [$($unique_column:ident),+],)*
        $(index $index:ident [$($index_column:ident),+],)*
        $(check $check:ident($($check_column:ident),+),)*
        $(append_only $keep_until:ident,)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$field_meta])* pub $field: $type),+
        }

        #[allow(non_camel_case_types, non_upper_case_globals, dead_code)]
        const _: () = {
            use ::core::marker::PhantomData;
            use $crate::storage as s;

            enum At { $($field),+ }

            impl $name {
                $(
                    #[doc = concat!("The column `", stringify!($field), "`.")]
                    pub const $field: s::ColumnOf<Self> =
                        s::ColumnOf(At::$field as usize, PhantomData);
                )+
                $crate::table!(@index KEY true $($key),+);
                $($crate::table!(@index $unique true $($unique_column),+);)*
                $($crate::table!(@index $index false $($index_column),+);)*
            }

            static TABLE: s::Table = s::Table {
                name: $table,
                columns: &[$(s::Column {
                    name: stringify!($field),
                    kind: <$type as s::Field>::TYPE,
                    nullable: <$type as s::Field>::NULLABLE,
                }),+],
                key: $name::KEY.0,
                indexes: &[$($name::$unique.0,)* $($name::$index.0,)*],
                checks: &[$(s::Check::$check($(At::$check_column as usize),+)),*],
                keep_until: [$(Some(At::$keep_until as usize),)? None][0],
            };

            impl s::Record for $name {
                const TABLE: &'static s::Table = &TABLE;
                fn encode(&self) -> s::Row {
                    s::Row::from([$(s::Field::encode(&self.$field)),+])
                }
                fn decode(row: &[s::Value]) -> ::core::result::Result<Self, s::Corrupt> {
                    Ok(Self { $($field: Self::$field.read(row)?),+ })
                }
            }
        };
    };
    (@index $name:ident $unique:literal $($column:ident),+) => {
        #[doc = concat!("The index on `", stringify!($($column),+), "`.")]
        pub const $name: s::IndexOf<Self> = s::IndexOf(
            &s::Index { name: stringify!($name), columns: &[$(At::$column as usize),+], unique: $unique },
            PhantomData,
        );
    };
}
