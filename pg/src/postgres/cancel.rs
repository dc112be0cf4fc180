//! Cancelling statements that nobody waits for.
//!
//! A backend that is running a statement, or waiting for a standby, does not notice that its socket
//! has closed. It keeps its locks and its connection slot until it is cancelled.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::Client;

use super::address::Route;
use super::pooler;

/// How long a dropped connection may take to close before its statements are cancelled.
const CLOSE_GRACE_PERIOD: Duration = Duration::from_millis(20);
/// After this long the server is taken to be unreachable, and the socket is closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest delay between two cancel requests.
const MAX_CANCEL_DELAY: Duration = Duration::from_secs(2);

/// Sends the protocol's cancel request for one connection. The request carries the connection's
/// secret key, so it cannot reach another backend that has reused the process id.
pub struct Canceller {
    route: Route,
    request: Vec<u8>,
}

impl Canceller {
    pub async fn new(client: &Client, route: Route) -> Self {
        Self { route, request: pooler::capture_cancel_request(client).await.unwrap_or_default() }
    }

    /// Waits for `completion`, cancelling the connection's statements from `delay` on.
    ///
    /// One request is not enough: it is ignored if it arrives between two statements, and it ends
    /// only one statement of a pipeline.
    pub async fn cancel_until<T>(
        &self,
        mut delay: Duration,
        completion: impl Future<Output = T>,
    ) -> T {
        let mut completion = pin!(completion);
        loop {
            if let Ok(output) = timeout(delay, &mut completion).await {
                return output;
            }
            if let Err(error) = self.send_request().await {
                tracing::debug!(%error, "a cancel request failed");
            }
            delay = MAX_CANCEL_DELAY.min(2 * delay);
        }
    }

    async fn send_request(&self) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut stream = self.route.open_stream().await?;
        stream.write_all(&self.request).await?;
        stream.flush().await?;
        // The server closes the stream once the backend has the signal, so a later statement is safe.
        // PgBouncer also discards a request whose client closes first, and version 1.18 can crash.
        _ = stream.read(&mut [0]).await;
        Ok(())
    }
}

/// Owns the task that does a connection's I/O. Drop it with the connection's client: statements
/// that are still running are then cancelled in the background.
pub struct Driver {
    pub canceller: Arc<Canceller>,
    /// Present until the drop.
    task: Option<JoinHandle<()>>,
    runtime: Handle,
}

impl Driver {
    pub fn new(task: JoinHandle<()>, canceller: Canceller) -> Self {
        Self { canceller: Arc::new(canceller), task: Some(task), runtime: Handle::current() }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            self.runtime.spawn(close_connection(task, self.canceller.clone()));
        }
    }
}

/// Cancels statements until `task` ends, which it does once every request has been answered. The
/// socket stays open meanwhile, because a pooler forwards cancel requests only for connected clients.
async fn close_connection(mut task: JoinHandle<()>, canceller: Arc<Canceller>) {
    if timeout(CLOSE_TIMEOUT, canceller.cancel_until(CLOSE_GRACE_PERIOD, &mut task)).await.is_err()
    {
        tracing::warn!(
            "closing a connection that did not respond to cancellation in {CLOSE_TIMEOUT:?}"
        );
        task.abort();
    }
}
