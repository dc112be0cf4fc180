//! Real Postgres, below the [seam](crate::platform): SQL text, sockets and the schema.
//!
//! Nothing here knows any protocol. [`Schema`] turns table declarations into DDL and
//! [actions](fencepost_core::storage::Action) into SQL, a [`Session`] sends them, and [`Postgres`]
//! is the platform that a client runs on in production.

mod address;
mod begin;
mod cancel;
mod client;
mod clock;
mod codec;
mod cursor;
mod durability;
mod failure;
mod flight;
mod literals;
mod platform;
mod pooler;
mod schema;
mod session;
mod shape;
mod sql;
#[cfg(feature = "sqlx")]
mod sqlx;

#[doc(hidden)]
pub use address::IsolatedPort;
pub use address::{Credentials, CredentialsRequest, connect};
pub use client::ConnectError;
pub use cursor::Cursor;
pub use platform::Postgres;
pub use schema::{Migration, Schema, SchemaError};
pub use session::Session;
#[doc(hidden)]
pub use sql::literal;
pub use tokio_postgres;
