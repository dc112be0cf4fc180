//! Applying database work exactly once for each event.

use std::{fmt::Display, time::Duration};

use fencepost_core::log::{Advance, Change, Read};

use super::subscription::Subscription;
use super::{Entry, Lane, ListenError, Log, POLL, Page, Position, Publishing, Refusal};
use crate::background::{check_poll, check_timeout};
use crate::worker::{PageSize, Shutdown};
use crate::{Backoff, Enclosing, Error, Text, Transaction};

/// A named reader of the commit lane, whose checkpoint commits with its own work (LOG-10). Any
/// number of replicas may run it: one works at a time. Start from [`Log::subscriber`].
#[derive(Clone, Debug)]
pub struct Subscriber {
    pub(super) log: Log,
    pub(super) name: Text,
    /// Where a new subscriber starts: by default `None`, the earliest event that is not trimmed.
    pub after: Option<Position>,
    /// The most events in one transaction: 1 to 1,024, by default 256. Batches shrink when the
    /// handler fails or times out, and grow back.
    pub batch: u32,
    /// How long the handler may take, by default the client's deadline (30 s). The server enforces
    /// it too, so a frozen replica holds the checkpoint no longer. It doubles, up to an hour, while
    /// a single group needs more.
    pub timeout: Duration,
    /// How often an idle subscriber looks for events that no hint announced, by default every second.
    pub poll: Duration,
    /// The delay before failed work is tried again, by default from 100 ms up to a minute.
    pub backoff: Backoff,
}

/// The events that follow a checkpoint. They end with a group, unless one does not fit or the next
/// event is unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The checkpoint.
    pub after: Position,
    /// The position of the last event.
    pub through: Position,
    /// The events: at least one.
    pub entries: Vec<Entry>,
}

impl Log {
    /// The subscriber of this name, with default settings.
    pub fn subscriber(&self, name: impl Into<Text>) -> Subscriber {
        let backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(60) };
        Subscriber {
            log: self.clone(),
            name: name.into(),
            after: None,
            batch: 256,
            timeout: self.client.options().deadline,
            poll: POLL,
            backoff,
        }
    }
}

impl Subscriber {
    /// Registers it, and says whether it is new. From then on, no trim passes its checkpoint.
    pub async fn subscribe(&self) -> Result<bool, Error<Refusal>> {
        self.log.manage(Change::Subscribe { name: self.name.clone(), after: self.after }).await
    }

    /// Forgets it and its checkpoint, and says whether it existed.
    pub async fn unsubscribe(&self) -> Result<bool, Error<Refusal>> {
        self.log.manage(Change::Unsubscribe { name: self.name.clone() }).await
    }

    /// The last commit sequence whose work is committed.
    pub async fn checkpoint(&self) -> Result<Position, Error<Refusal>> {
        let first = self.log.checkpoints(Some(&self.name), 1).await.map_err(Error::widen)?;
        let own = first.into_iter().find(|checkpoint| checkpoint.name == self.name);
        own.map(|own| own.position).ok_or(Error::Refused(Refusal::Unknown))
    }

    /// The next events to work on, if there are any. It fails if the first is unreadable.
    pub async fn next_batch(&self) -> Result<Option<Batch>, ListenError> {
        self.read_batch(&mut PageSize::default()).await
    }

    pub(super) async fn read_batch(
        &self,
        page_size: &mut PageSize,
    ) -> Result<Option<Batch>, ListenError> {
        let page = loop {
            match self.read_whole_group(self.checkpoint().await?, page_size).await {
                // A peer has moved the checkpoint, and a trim has followed it.
                Err(Error::Refused(Refusal::Trimmed { .. })) => {}
                page => break page?,
            }
        };
        if let Some(Err(unreadable)) = page.entries.first() {
            return Err(unreadable.clone().into());
        }
        let mut entries: Vec<Entry> = page.entries.into_iter().map_while(Result::ok).collect();
        if let Some(end) = entries.iter().rposition(|entry| entry.last) {
            entries.truncate(end + 1);
        }
        let through = entries.last().map(|entry| entry.position);
        Ok(through.map(|through| Batch { after: page.after, through, entries }))
    }

    /// A page of the commit lane that neither the byte limit nor `page_size` ends inside its first
    /// group. A large group takes several reads, each with its own deadline.
    async fn read_whole_group(
        &self,
        after: Position,
        page_size: &mut PageSize,
    ) -> Result<Page, Error<Refusal>> {
        let mut page = self.read_page(after, self.batch, page_size).await?;
        while page.more
            && page.entries.len() < self.batch as usize
            && !page.entries.iter().flatten().any(|entry| entry.last)
        {
            let remaining_count = self.batch - page.entries.len() as u32;
            let next = self.read_page(page.through, remaining_count, page_size).await?;
            page.through = next.through;
            page.more = next.more;
            page.entries.extend(next.entries);
        }
        Ok(page)
    }

    async fn read_page(
        &self,
        after: Position,
        limit: u32,
        page_size: &mut PageSize,
    ) -> Result<Page, Error<Refusal>> {
        let read = Read {
            max_bytes: Some(page_size.get_max_bytes()),
            ..Read::new(Lane::Commit, Some(after), page_size.scale_row_limit(limit))
        };
        let client = &self.log.client;
        page_size.measure_read(client, client.ask(read), |page| page.more).await
    }

    /// Moves the checkpoint inside a transaction of the caller's. Call it before the work for those
    /// events, and roll back if it is refused: a peer has done that work, or is doing it.
    pub async fn advance_in(
        &self,
        transaction: &mut impl Enclosing,
        after: Position,
        through: Position,
    ) -> Result<(), Error<Refusal>> {
        let call = Advance { name: self.name.clone(), after, through };
        Error::flatten(self.log.client.call_in(transaction, call).await)
    }

    /// Subscribes, and gives each batch to `handler` with the transaction that moves the
    /// checkpoint, until `shutdown` is ready. A handler that is running then is dropped, and its
    /// batch is rolled back before this returns.
    ///
    /// An error, a panic or a timeout rolls the batch back, and it is tried again in smaller parts:
    /// no event is ever skipped. This outlasts any outage of the database. It fails at an unreadable
    /// event, if the subscriber is removed or cannot start where it should, and if a setting is out
    /// of range.
    pub async fn run<E: Display>(
        self,
        handler: impl AsyncFnMut(&mut Publishing<Transaction>, Vec<Entry>) -> Result<(), E>,
        shutdown: impl Future,
    ) -> Result<(), ListenError> {
        check_poll(self.poll).and(check_timeout(self.timeout)).map_err(Error::from)?;
        let state = Shutdown::new(self.log.client.clone());
        let work = Subscription::new(&self, &state.stop).run(handler);
        state.run(shutdown, Duration::ZERO, work).await
    }
}
