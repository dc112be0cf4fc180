//! An open connection, and the task that does its I/O.

use std::future::poll_fn;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio_postgres::{AsyncMessage, Client, Connection};

use super::route::Route;
use super::target::Target;
use super::transport::Transport;
use crate::platform::{Activity, Cause, Failure};

/// An open connection.
pub struct Link {
    pub client: Client,
    /// The task that does its I/O.
    pub driver: JoinHandle<()>,
    /// When its socket last sent or received a byte.
    pub activity: Activity,
    pub route: Route,
}

/// An authenticated connection that no task drives yet, so that dropping it closes it.
pub struct PendingLink {
    pub client: Client,
    pub connection: Connection<Transport, Transport>,
    pub activity: Activity,
    pub route: Route,
}

impl PendingLink {
    /// Fails unless the server is of the kind `target`.
    pub async fn check_target(&mut self, target: Target) -> Result<(), Failure> {
        let mut check = Box::pin(target.check(&self.client));
        tokio::select! {
            biased;
            result = &mut check => result,
            // The server's reason for closing has been delivered to the query, if it gave one.
            _ = &mut self.connection => Err(match check.now_or_never() {
                Some(Err(failure)) => failure,
                _ => Failure::new(Cause::Lost, "the connection closed after the login"),
            }),
        }
    }

    pub fn spawn_driver(self, on_message: impl Fn(AsyncMessage) + Send + 'static) -> Link {
        let Self { client, mut connection, activity, route } = self;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                on_message(message);
            }
        });
        Link { client, driver, activity, route }
    }
}
