//! Running a message that may have crashed its worker with no other handler, so that a second
//! crash costs only the culprit an attempt.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;

use super::job::{Job, WorkerState};

/// After a wait that timed out, the worker claims normally for this many times as long.
const RESUME_FACTOR: u32 = 3;

/// How long a worker stops claiming so that its running handlers finish.
///
/// An unbounded wait would let one long handler idle the worker. So the wait has a timeout, which
/// doubles each time that it passes: a suspect runs in the end, however long the handlers take.
pub(super) struct Isolation {
    initial_timeout: Duration,
    timeout: Duration,
    /// Until then, a suspect runs only if the worker happens to be idle.
    resume_until: Duration,
}

impl Isolation {
    pub fn new(timeout: Duration) -> Self {
        Self { initial_timeout: timeout, timeout, resume_until: Duration::ZERO }
    }

    /// Runs `job` alone or releases its message, and returns when the worker may claim again.
    pub async fn run_alone(&mut self, state: &Arc<WorkerState>, job: Job) {
        let client = &state.settings.queue.client;
        let is_resumed = client.elapsed() < self.resume_until;
        let timeout = if is_resumed { Duration::ZERO } else { self.timeout };
        // In a task of its own, the job outlives the claim loop at shutdown.
        let (sender, receiver) = oneshot::channel();
        state.shutdown.spawn(async move { _ = sender.send(job.run_alone(timeout).await) });
        if receiver.await != Ok(false) {
            *self = Self::new(self.initial_timeout);
        } else if !is_resumed {
            self.resume_until =
                client.elapsed().saturating_add(timeout.saturating_mul(RESUME_FACTOR));
            self.timeout = timeout.saturating_mul(2);
        }
    }
}
