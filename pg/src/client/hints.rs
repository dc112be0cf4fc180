//! Waking listeners when there is new work.
//!
//! Hints go out after the commit, batched: a `NOTIFY` inside the writing transaction would hold a
//! cluster-wide lock through its flush. So any hint may be lost, and listeners poll as well (ALL-8).

use std::sync::{Arc, Weak};
use std::{collections::BTreeSet, mem, time::Duration};

use fencepost_core::{Text, storage::Action};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Client, attempt::alone, pool::Rank};
use crate::Backoff;

/// The least time between two notifications from one client. The first waits for no timer.
const GAP: Duration = Duration::from_millis(5);
const RECONNECT: Backoff =
    Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(10) };

#[derive(Default)]
pub(super) struct Hub(Mutex<State>);

#[derive(Default)]
struct State {
    subscribers: Vec<(Text, Weak<Notify>)>,
    listener: Weak<Listener>,
    unsent: BTreeSet<Text>,
    is_sending: bool,
}

/// Keeps the listening connection open.
struct Listener(AbortHandle);

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A subscription to one topic's hints, from this client and from other processes.
pub struct Hints {
    client: Client,
    wake: Arc<Notify>,
    _listener: Arc<Listener>,
}

impl Hints {
    /// Waits for a hint, but no longer than `poll`. One that came since the last wait ends it at once.
    pub async fn wait(&self, poll: Duration) {
        self.client.until(self.client.elapsed().saturating_add(poll), self.wake.notified()).await;
    }
}

impl Hub {
    fn wake(&self, is_meant: impl Fn(&Text) -> bool) {
        self.0.lock().subscribers.retain(|(topic, wake)| {
            let Some(wake) = wake.upgrade() else { return false };
            if is_meant(topic) {
                wake.notify_one();
            }
            true
        });
    }
}

impl Client {
    /// Subscribes to a topic. While any subscription lives, the client keeps a connection listening.
    pub fn hints(&self, topic: Text) -> Hints {
        let wake = Arc::new(Notify::new());
        let mut state = self.0.hub.0.lock();
        state.subscribers.push((topic, Arc::downgrade(&wake)));
        let listener = state.listener.upgrade().unwrap_or_else(|| {
            let (task, handle) = abortable(self.clone().listen());
            self.spawn(async { _ = task.await });
            Arc::new(Listener(handle))
        });
        state.listener = Arc::downgrade(&listener);
        Hints { client: self.clone(), wake, _listener: listener }
    }

    async fn listen(self) {
        let mut failures = 0;
        loop {
            match self.unless_stalled(None, self.0.platform.listen()).await {
                Ok(mut topics) => {
                    failures = 0;
                    // Anything may have happened while nobody was listening.
                    self.0.hub.wake(|_| true);
                    while let Some(topic) = topics.next().await {
                        self.0.hub.wake(|wanted| *wanted == topic);
                    }
                }
                Err(failure) => tracing::debug!(%failure, "cannot listen for hints"),
            }
            failures += 1;
            self.back_off(RECONNECT, failures).await;
        }
    }

    /// Wakes the listeners to these topics. Call it after the commit that they should see.
    pub(super) fn send_hints(&self, topics: Vec<Text>) {
        if topics.is_empty() {
            return;
        }
        self.0.hub.wake(|topic| topics.contains(topic));
        let mut state = self.0.hub.0.lock();
        state.unsent.extend(topics);
        if !mem::replace(&mut state.is_sending, true) {
            self.spawn(self.clone().notify());
        }
    }

    async fn notify(self) {
        loop {
            let loan = self.borrow(Rank::Background).await;
            let topics = mem::take(&mut self.0.hub.0.lock().unsent).into_iter().collect();
            if let Ok(mut loan) = loan
                && loan.send(&self, alone("notify", Action::Notify { topics })).await.is_ok()
            {
                loan.give_back(&self);
            }
            self.sleep(GAP).await;
            let mut state = self.0.hub.0.lock();
            state.is_sending = !state.unsent.is_empty();
            if !state.is_sending {
                return;
            }
        }
    }
}
