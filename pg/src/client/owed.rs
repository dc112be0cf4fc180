//! Background work that must finish before the process ends.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Client;

#[derive(Default)]
pub(super) struct Owed {
    tasks: Mutex<Tasks>,
    finished: Notify,
}

#[derive(Default)]
struct Tasks {
    started: u64,
    unfinished: BTreeSet<u64>,
}

/// Makes [`Client::flush`] wait until it is dropped.
pub(super) struct Obligation {
    client: Client,
    number: u64,
}

impl Obligation {
    /// Runs a task in the background, and keeps the obligation until the task ends.
    pub fn spawn(self: Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.client.clone().spawn(async move {
            task.await;
            drop(self);
        });
    }
}

impl Drop for Obligation {
    fn drop(&mut self) {
        let Owed { tasks, finished } = &self.client.0.owed;
        tasks.lock().unfinished.remove(&self.number);
        finished.notify_waiters();
    }
}

impl Client {
    /// Waits for the background work that was started before this call: settlements, and the
    /// return of whatever a cancelled claim, reserve or acquire had taken. Call it before the
    /// process ends, under a timeout of your own: a settlement waits out an outage.
    pub async fn flush(&self) {
        let Owed { tasks, finished } = &self.0.owed;
        let last = tasks.lock().started;
        loop {
            let finished = finished.notified();
            if tasks.lock().unfinished.first().is_none_or(|&first| first > last) {
                return;
            }
            finished.await;
        }
    }

    /// Runs a task in the background, and makes [`flush`](Self::flush) wait for it.
    pub(crate) fn spawn_owed(&self, task: impl Future<Output = ()> + Send + 'static) {
        Arc::new(self.create_obligation()).spawn(task);
    }

    pub(super) fn create_obligation(&self) -> Obligation {
        let mut tasks = self.0.owed.tasks.lock();
        tasks.started += 1;
        let number = tasks.started;
        tasks.unfinished.insert(number);
        Obligation { client: self.clone(), number }
    }
}
