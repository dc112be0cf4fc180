//! The task that builds the commit lane.
//!
//! A replica folds as soon as it has published, and the fold's hint wakes listeners everywhere. It
//! also polls, for groups whose publisher died first or never heard of its commit.

use std::{sync::Arc, time::Duration};

use fencepost_core::log::{Fold, Open, Status};
use tokio::sync::Notify;

use super::{POLL, STEP};
use crate::client::WeakClient;
use crate::worker::Monitor;
use crate::{Client, Error};

/// The rest after a fold, so that a busy replica folds many groups at once. An idle one never waits.
const GAP: Duration = Duration::from_millis(4);

/// A client's way to its fold task.
#[derive(Debug)]
pub(super) struct Folder(Arc<Notify>);

impl Folder {
    pub fn start(client: &Client) -> Self {
        let published = Arc::new(Notify::new());
        let monitor = Monitor::new("log_fold", "log");
        client.spawn(run(client.downgrade(), published.clone(), monitor.clone()));
        let own = client.clone();
        client.spawn(async move {
            // If this fails, the first publisher to need it does it.
            if let Err(error) = own.call(Open {}).await {
                monitor.report_error(&error);
            }
        });
        Self(published)
    }

    /// Says that a group has committed.
    pub fn wake(&self) {
        self.0.notify_one();
    }
}

async fn run(weak: WeakClient, published: Arc<Notify>, monitor: Monitor) {
    let mut is_woken = false;
    while let Some(client) = weak.upgrade() {
        if let Err(error) = drain(&client, is_woken).await {
            monitor.report_error(&error);
        }
        let (gap, poll) = (client.sleep(GAP), client.sleep(POLL));
        drop(client);
        if is_woken {
            gap.await;
        }
        is_woken = tokio::select! {
            biased;
            () = published.notified() => true,
            () = poll => false,
        };
    }
}

/// Folds until no backlog is left. An idle log is only read, because even a lock is a write.
async fn drain(client: &Client, is_woken: bool) -> Result<(), Error> {
    let mut has_work = is_woken || client.call(Status {}).await?.unfolded;
    while has_work {
        has_work = client.call(Fold { limit: STEP }).await?.more;
    }
    Ok(())
}
