//! Following a lane.

use std::{time::Duration, vec};

use fencepost_core::log::{EventIdentity, NEAR, Read, TOPIC};
use futures_util::stream::{self, BoxStream, StreamExt};

use super::{Entry, Lane, Log, POLL, Position, Refusal, Unreadable};
use crate::background::check_poll;
use crate::worker::{Incident, Monitor, PageSize};
use crate::{Error, Hints};

/// How long a hole is left alone. Its publisher usually commits by then, which saves a write.
const GRACE: Duration = Duration::from_millis(10);

/// Where and how to follow a lane. Start from [`Log::listener`] and change what you need.
#[derive(Clone, Debug)]
pub struct Listener {
    log: Log,
    lane: Lane,
    after: Option<Position>,
    /// How many events are read and held at a time: 1 to 1,024, by default 256. A page also ends
    /// once its payloads reach 4 MiB, and both limits shrink while reads time out.
    pub page: u32,
    /// How often an idle listener looks for events that no hint announced, by default every second.
    pub poll: Duration,
}

/// What a listener gives in place of an event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListenError {
    /// The event in this position is damaged. The stream goes on.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    /// Trying again would not help: the next event is trimmed, the position is past the end of the
    /// lane, an event that was delivered has been lost, a setting is out of range, or the log's
    /// settings are corrupt. The stream ends.
    #[error(transparent)]
    Ended(#[from] Error<Refusal>),
}

impl Log {
    /// A listener that starts after a position, or with `None` at the earliest event not trimmed.
    pub fn listener(&self, lane: Lane, after: Option<Position>) -> Listener {
        Listener { log: self.clone(), lane, after, page: 256, poll: POLL }
    }

    /// The [stream](Listener::stream) of a listener with default settings.
    pub fn listen(
        &self,
        lane: Lane,
        after: Option<Position>,
    ) -> BoxStream<'static, Result<Entry, ListenError>> {
        self.listener(lane, after).stream()
    }

    /// The identity of the event at `position`, if `lane` has one there.
    async fn identify_event(
        &self,
        lane: Lane,
        position: Position,
    ) -> Result<Option<EventIdentity>, Error<Refusal>> {
        if position <= Position::START {
            return Ok(None);
        }
        match self.page(lane, Some(Position(position.0 - 1)), 1).await {
            Ok(page) => Ok(page.entries.iter().flatten().next().map(EventIdentity::from)),
            // The listener's first read decides whether it can start there.
            Err(Error::Refused(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Listener {
    /// Pages through history and then follows live, with no skip or repeat (LOG-6). It outlasts
    /// any outage of the database, reads only while it is polled, and loses nothing if a wait for
    /// its next item is cancelled.
    pub fn stream(self) -> BoxStream<'static, Result<Entry, ListenError>> {
        let following = Following {
            hints: self.log.client.hints(TOPIC.into()),
            monitor: Monitor::new("log_listener", self.lane.word()),
            page_size: PageSize::default(),
            unread: Vec::new().into_iter(),
            last_seen: None,
            blocked_since: None,
            before_next: self.after.map_or(Step::Nothing, Step::IdentifyStart),
            listener: self,
        };
        let entries = stream::unfold(Some(following), async |following| {
            let mut following = following?;
            let item = following.next().await;
            let goes_on = !matches!(item, Err(ListenError::Ended(_)));
            Some((item, goes_on.then_some(following)))
        });
        entries.fuse().boxed()
    }
}

struct Following {
    listener: Listener,
    hints: Hints,
    monitor: Monitor,
    page_size: PageSize,
    unread: vec::IntoIter<Result<Entry, Unreadable>>,
    /// The last event at or before the cursor. Each read checks that the lane still has it.
    last_seen: Option<EventIdentity>,
    /// When a hole began to hold back events, or when that was last reported.
    blocked_since: Option<Duration>,
    before_next: Step,
}

/// What to do before reading the next page.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Nothing,
    /// Finds the event at the starting position, so that its loss is noticed too.
    IdentifyStart(Position),
    AwaitHint,
    AwaitHole,
    CloseHole(Position),
}

impl Following {
    async fn next(&mut self) -> Result<Entry, ListenError> {
        loop {
            if let Some(entry) = self.unread.next() {
                return Ok(entry?);
            }
            if let Err(error) = self.turn_page().await {
                self.monitor.report_error(&error);
                if is_lasting(&error) {
                    return Err(error.into());
                }
                self.before_next = Step::AwaitHint;
            }
            self.report_blockage();
        }
    }

    /// Reports a hole that has held back events for the client's stall time.
    fn report_blockage(&mut self) {
        let client = &self.listener.log.client;
        let Some(blocked_since) = &mut self.blocked_since else { return };
        let waited = client.elapsed().saturating_sub(*blocked_since);
        if waited >= client.options().stall {
            let after = self.listener.after.unwrap_or_default();
            let detail = format_args!(
                "waited {waited:?} for an open publisher that holds an insert sequence after {after}"
            );
            self.monitor.report(Incident::NoProgress, detail);
            *blocked_since += waited;
        }
    }

    async fn turn_page(&mut self) -> Result<(), Error<Refusal>> {
        let Listener { log, lane, after, page: limit, poll } = &mut self.listener;
        check_poll(*poll)?;
        match self.before_next {
            Step::Nothing => {}
            Step::IdentifyStart(start) => self.last_seen = log.identify_event(*lane, start).await?,
            Step::AwaitHint => self.hints.wait(*poll).await,
            Step::AwaitHole => log.client.sleep(GRACE).await,
            Step::CloseHole(after) => {
                let closed = log.close_hole(after).await.map_err(Error::widen)?;
                // An open publisher has kept a wide hole from being closed as one run. Going on at
                // once would fill it row by row, for as long as that publisher stayed open.
                if closed.last().is_some_and(|end| end.first > after + (NEAR + 1)) {
                    log.client.sleep(*poll).await;
                }
            }
        }
        let read = log.client.ask(Read {
            lane: *lane,
            after: *after,
            limit: self.page_size.scale_row_limit(*limit),
            max_bytes: Some(self.page_size.get_max_bytes()),
            last_seen: self.last_seen,
        });
        let page = self.page_size.measure_read(&log.client, read, |page| page.more).await?;
        let last_event = page.entries.iter().flatten().next_back();
        self.last_seen = last_event.map(EventIdentity::from).or(self.last_seen);
        // Covering placeholders is not progress: it delivers nothing.
        if !page.entries.is_empty() || !(page.blocked || page.more) {
            self.blocked_since = None;
        }
        if page.blocked {
            self.blocked_since.get_or_insert(log.client.elapsed());
        }
        let is_same_hole = page.blocked && page.through == page.after;
        self.before_next = match self.before_next {
            Step::AwaitHole if is_same_hole => Step::CloseHole(page.through),
            Step::CloseHole(_) if is_same_hole => Step::AwaitHint,
            _ if page.blocked => Step::AwaitHole,
            _ if page.more => Step::Nothing,
            _ => Step::AwaitHint,
        };
        (*after, self.unread) = (Some(page.through), page.entries.into_iter());
        Ok(())
    }
}

/// Whether the same call would fail again.
pub(super) fn is_lasting(error: &Error<Refusal>) -> bool {
    matches!(error, Error::Refused(_) | Error::Invalid(_) | Error::Corrupt(_))
}
