//! The mechanisms that every worker and listener shares.

mod batch_size;
mod handler;
mod lease;
mod monitor;
mod page_size;
mod shutdown;
mod task;

pub(crate) use batch_size::BatchSize;
pub(crate) use handler::{Interruption, catch_panic, run_with_timeout};
pub(crate) use lease::LeaseKeeper;
pub(crate) use monitor::{Incident, Monitor};
pub(crate) use page_size::PageSize;
pub(crate) use shutdown::Shutdown;
pub(crate) use task::spawn_scoped;
