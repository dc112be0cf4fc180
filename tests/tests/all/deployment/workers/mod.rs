//! Workers under crashes, shutdowns, slow handlers and slow links.

mod journal;
mod queue;
mod subscriber;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::*;

/// How often a handler was given each key. Clones share the counts.
#[derive(Clone, Default)]
struct RunCounts(Arc<Mutex<BTreeMap<String, u32>>>);

impl RunCounts {
    fn increment(&self, key: &str) {
        *self.0.lock().entry(key.into()).or_default() += 1;
    }

    /// The counts, in the order of their keys.
    fn to_vec(&self) -> Vec<u32> {
        self.0.lock().values().copied().collect()
    }
}

impl Database {
    /// Runs `main` with a client on a runtime of its own. When `main` returns, every task of that
    /// runtime is dropped without another poll, as if the process had exited.
    async fn run_process<F: Future<Output = ()>>(&self, main: impl FnOnce(Client) -> F + Send) {
        let connect =
            Client::connect_with(self.scratch.url(), self.schema.clone(), Options::default());
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async { main(connect.await.unwrap()).await });
        };
        tokio::task::block_in_place(|| {
            std::thread::scope(|scope| scope.spawn(run).join().unwrap())
        });
    }
}

/// Blocks the task that calls it, as synchronous work in a handler does.
fn block_for(duration: Duration) {
    tokio::task::block_in_place(|| std::thread::sleep(duration));
}
