//! Fixtures for the tests that span the Fencepost crates.

mod both;
#[cfg(doctest)]
mod manual;
mod pgbouncer;
mod postgres;
mod proxy;

pub use both::{Route, on_postgres, on_simulator, start};
pub use pgbouncer::PgBouncer;
pub use postgres::{postgres_url, scratch};
pub use proxy::ThrottlingProxy;
