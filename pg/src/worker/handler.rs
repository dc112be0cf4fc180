//! Running a user's handler: it may fail, panic or never return.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::{Client, panic_message};

/// Why a worker stopped waiting for a handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interruption {
    Timeout,
    Shutdown,
    LeaseLost,
}

/// Runs `handler`, and returns a description of its panic as the error.
pub(crate) async fn catch_panic<F: Future>(handler: F) -> Result<F::Output, String> {
    let result = AssertUnwindSafe(handler).catch_unwind().await;
    result.map_err(|panic| format!("the handler panicked: {}", panic_message(&*panic)))
}

/// Runs `handler` until it finishes, `timeout` has passed or `shutdown` is cancelled.
pub(crate) async fn run_with_timeout<F: Future>(
    client: &Client,
    timeout: Duration,
    shutdown: &CancellationToken,
    handler: F,
) -> Result<F::Output, Interruption> {
    let handler = client.until(client.elapsed().saturating_add(timeout), handler);
    let result = shutdown.run_until_cancelled(handler).await;
    result.ok_or(Interruption::Shutdown)?.ok_or(Interruption::Timeout)
}
