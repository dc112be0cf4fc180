//! Running a worker apart from its caller's task.

use futures_util::future::{FutureExt, RemoteHandle};

use crate::Client;

/// Runs `work` in a task of its own, so that it proceeds while the caller's task blocks. Dropping
/// the handle cancels it, and awaiting the handle gives its output or resumes its panic.
pub(crate) fn spawn_scoped<T: Send>(
    client: &Client,
    work: impl Future<Output = T> + Send + 'static,
) -> RemoteHandle<T> {
    let (task, handle) = work.remote_handle();
    client.spawn(task);
    handle
}
