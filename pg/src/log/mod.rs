//! The log: events that commit with their transaction, in one dense order that all readers share.

mod fold;
mod listener;
mod publishing;
mod subscriber;
mod subscription;

use std::{sync::Arc, time::Duration};

use fencepost_core::log::{Change, Checkpoints, Close, Fold, Manage, Publish, Read, Status, Trim};
pub use fencepost_core::log::{
    Checkpoint, Entry, Extent, Folded, Lane, Page, Placeholder, Position, Refusal, Trimmed,
    Unreadable,
};
pub use listener::{ListenError, Listener};
pub use publishing::Publishing;
pub use subscriber::{Batch, Subscriber};

use crate::{Client, Conflict, Done, Error, Id, Payload};

/// How many rows a fold or a trim takes at a time.
const STEP: u32 = 4096;
/// How often an idle part looks for what no hint announced.
const POLL: Duration = Duration::from_secs(1);

/// The insert sequences of a group's events, or why it was not published.
pub type Published = Result<Done<Vec<Position>>, Error<Conflict>>;

/// The schema's log. It needs no creating.
#[derive(Clone, Debug)]
pub struct Log {
    client: Client,
    folder: Arc<fold::Folder>,
}

impl Client {
    /// The log. The first call starts this replica's fold, which runs until the client is dropped.
    pub fn log(&self) -> Log {
        Log { client: self.clone(), folder: self.resident(fold::Folder::start) }
    }
}

impl Log {
    /// Publishes one group in a transaction of the library's, which concurrent calls share.
    pub async fn publish(&self, events: impl IntoIterator<Item = Payload>) -> Published {
        let events = events.into_iter().collect();
        self.publish_group(Publish { id: self.client.fresh_id(), events, is_id_generated: true })
            .await
    }

    /// Publishes one group under an identity, such as an idempotency key, so that the caller can
    /// repeat it safely. The same identity with other events is a conflict.
    pub async fn publish_as(
        &self,
        id: impl Into<Id>,
        events: impl IntoIterator<Item = Payload>,
    ) -> Published {
        let events = events.into_iter().collect();
        self.publish_group(Publish { id: id.into(), events, is_id_generated: false }).await
    }

    async fn publish_group(&self, call: Publish) -> Published {
        self.client.ask(call).await.inspect(|_| self.folder.wake())
    }

    /// The page that holds up to `limit` events of a lane. `None` starts at the earliest event
    /// that is not trimmed. The page ends early, with [`more`](Page::more) set, once its payloads
    /// reach 4 MiB. A position beyond the end of the lane is [`Refusal::PastHead`].
    pub async fn page(
        &self,
        lane: Lane,
        after: Option<Position>,
        limit: u32,
    ) -> Result<Page, Error<Refusal>> {
        self.client.ask(Read::new(lane, after, limit)).await
    }

    /// Closes some or all of the hole that [blocks](Page::blocked) the insert lane after a position,
    /// waiting for any publisher that holds one of its numbers. Listeners do this by themselves.
    pub async fn close_hole(&self, after: Position) -> Result<Vec<Placeholder>, Error> {
        self.client.call(Close { after }).await
    }

    /// Logs some of the groups that are committed by now. Every replica does this by itself.
    pub async fn fold(&self) -> Result<Folded, Error> {
        self.client.call(Fold { limit: STEP }).await
    }

    /// Removes the whole groups up to a commit sequence that every subscriber has passed, in
    /// bounded steps, and gives the last commit sequence that is gone. If it fails, some steps may
    /// stand. It waits for no listener.
    pub async fn trim(&self, through: Position) -> Result<Position, Error> {
        loop {
            let trimmed = self.client.call(Trim { through, limit: STEP }).await?;
            if trimmed.events == 0 && trimmed.placeholders.is_empty() {
                return Ok(trimmed.through);
            }
        }
    }

    /// Where the log begins and ends.
    pub async fn status(&self) -> Result<Extent, Error> {
        self.client.call(Status {}).await
    }

    /// Up to `limit` subscribers in the order of their names, starting at the name `from`.
    pub async fn checkpoints(
        &self,
        from: Option<&str>,
        limit: u32,
    ) -> Result<Vec<Checkpoint>, Error> {
        self.client.call(Checkpoints { from: from.map(Into::into), limit }).await
    }

    /// Sets how long the identity of a call is remembered, for every replica: by default 24 hours.
    pub async fn set_window(&self, window: Duration) -> Result<(), Error<Refusal>> {
        self.client.check_window(window.into())?;
        self.manage(Change::Configure { window: window.into() }).await.map(drop)
    }

    async fn manage(&self, change: Change) -> Result<bool, Error<Refusal>> {
        Ok(self.client.ask(Manage { id: self.client.fresh_id(), change }).await?.value)
    }
}
