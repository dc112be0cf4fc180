//! The storage vocabulary: everything a protocol can ask of a database, as plain data.
//!
//! It is small and closed. A new form goes into the SQL renderer, the simulated database and the
//! conformance test between them, together.

mod record;
mod statement;
mod table;
mod value;

pub use record::{ColumnOf, Corrupt, IndexOf, Record};
pub use statement::{
    Action, Answer, ByteLimit, Edge, Fill, Flight, Lock, LockMode, MAX_READ_BYTES, Mode,
    OnConflict, Patience, Range, Statement,
};
pub use table::{Check, Column, Columns, Index, Sequence, Table};
pub use value::{Bytes, Field, Key, Row, Text, Type, Value};
