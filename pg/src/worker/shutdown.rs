//! Stopping a worker so that nothing is in flight when it returns.

use std::{pin::pin, time::Duration};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Client;

/// The shutdown state of one worker, and the background work that it must wait for.
#[derive(Clone)]
pub(crate) struct Shutdown {
    client: Client,
    tasks: TaskTracker,
    /// Cancelled when the worker is to take no more work.
    pub stop: CancellationToken,
    /// Cancelled when handlers are to be dropped, and their work given back.
    pub cancel: CancellationToken,
}

impl Shutdown {
    pub fn new(client: Client) -> Self {
        let cancel = CancellationToken::new();
        Self { client, tasks: TaskTracker::new(), stop: cancel.child_token(), cancel }
    }

    /// Runs a task in the background, and makes [`run`](Self::run) wait for it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.client.spawn(self.tasks.track_future(task));
    }

    /// Makes [`run`](Self::run) wait until the token and its clones are dropped.
    pub fn create_token(&self) -> TaskTrackerToken {
        self.tasks.token()
    }

    /// Runs `work`, which must return after [`stop`](Self::stop). Once `signal` is ready or `work`
    /// has returned, handlers have `drain` to finish before they are cancelled. It returns when
    /// every result has been sent, each within the deadline of its call.
    ///
    /// Dropping the future cancels the handlers.
    pub async fn run<T>(
        &self,
        signal: impl Future,
        drain: Duration,
        work: impl Future<Output = T>,
    ) -> T {
        let _cancel_on_drop = self.cancel.drop_guard_ref();
        let mut finished = pin!(async {
            let output = work.await;
            self.stop.cancel();
            self.tasks.close();
            self.tasks.wait().await;
            output
        });
        let drain_timeout = async {
            self.stop.run_until_cancelled(signal).await;
            self.stop.cancel();
            self.client.sleep(drain).await;
            self.cancel.cancel();
        };
        tokio::select! {
            biased;
            () = drain_timeout => finished.await,
            output = &mut finished => output,
        }
    }
}
