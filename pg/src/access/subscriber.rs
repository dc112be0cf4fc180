//! Following the snapshots as they change.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{sync::Arc, time::Duration};

use fencepost_core::access::{Changes, Cursor, MAX_PAGE, Resolve, TOPIC};
use fencepost_core::check_range;
use parking_lot::RwLock;

use super::{Access, Standing};
use crate::background::check_poll;
use crate::worker::{Incident, Monitor, PageSize, spawn_scoped};
use crate::{Client, Error, Hints, Invalid, Text};

/// How soon a subscriber starts over once it has met an unreadable row. A repair announces nothing.
const RECHECK: Duration = Duration::from_secs(60);

/// What a subscriber is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// The stream starts over, as it also does at first. Every principal follows, and by the next
    /// [`Current`](Self::Current) whatever did not is to be dropped.
    Resynchronise,
    /// A principal now stands like this. Generations in between may have been left out.
    Changed(Text, Standing),
    /// All that was committed when the database was last asked has been told.
    Current,
}

/// The stream of changes, from this process and all others. Start from [`Access::subscribe`] and
/// change what you need.
pub struct Subscription {
    client: Client,
    hints: Hints,
    cursor: Option<Cursor>,
    /// The last readable change before the cursor.
    last_change: Option<(Text, Standing)>,
    page_size: PageSize,
    updates: VecDeque<Update>,
    is_current: bool,
    /// When the latest successful read started.
    requested_at: Duration,
    synchronised_at: Duration,
    has_unreadable: bool,
    /// How often it looks for changes that no hint announced, by default every second.
    pub poll: Duration,
    /// The most principals to read at a time: 1 to 4,096, by default 1,024. A page also ends once
    /// its snapshots reach 4 MiB, and both limits shrink while reads time out.
    pub page: u32,
    /// How often it starts over, which picks up rows that were repaired by hand: by default hourly.
    pub reload: Duration,
}

impl Access {
    /// A subscription that starts with every principal as it stands.
    pub fn subscribe(&self) -> Subscription {
        Subscription {
            client: self.client.clone(),
            hints: self.client.hints(TOPIC.into()),
            cursor: None,
            last_change: None,
            page_size: PageSize::default(),
            updates: VecDeque::new(),
            is_current: false,
            requested_at: Duration::ZERO,
            synchronised_at: Duration::ZERO,
            has_unreadable: false,
            poll: Duration::from_secs(1),
            page: 1024,
            reload: Duration::from_secs(3600),
        }
    }
}

impl Subscription {
    /// Waits for the next update. Nothing is missed after an error, or if this future is dropped.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(update) = self.updates.pop_front() {
                return Ok(update);
            }
            check_poll(self.poll)?;
            check_range("the page's limit", self.page, 1..=MAX_PAGE)?;
            if self.is_current {
                self.hints.wait(self.poll).await;
                self.is_current = false;
                let reload =
                    if self.has_unreadable { self.reload.min(RECHECK) } else { self.reload };
                if self.client.elapsed() >= self.synchronised_at.saturating_add(reload) {
                    self.cursor = None;
                }
            }
            let requested_at = self.client.elapsed();
            let read = self.client.call(Changes {
                after: self.cursor,
                limit: self.page_size.scale_row_limit(self.page),
                max_bytes: Some(self.page_size.get_max_bytes()),
            });
            let feed =
                self.page_size.measure_read(&self.client, read, |feed| !feed.is_current).await?;
            if !feed.resynchronise && !feed.changes.is_empty() && self.is_last_change_lost().await?
            {
                self.cursor = None;
                continue;
            }
            let last_change = feed.changes.iter().rfind(|(_, s)| *s != Standing::Unreadable);
            if feed.resynchronise || last_change.is_some() {
                self.last_change = last_change.cloned();
            }
            self.requested_at = requested_at;
            (self.cursor, self.is_current) = (Some(feed.cursor), feed.is_current);
            if feed.resynchronise {
                (self.synchronised_at, self.has_unreadable) = (self.client.elapsed(), false);
                self.updates.push_back(Update::Resynchronise);
            }
            self.has_unreadable |= feed.changes.iter().any(|(_, s)| *s == Standing::Unreadable);
            let changes = feed.changes.into_iter();
            self.updates.extend(changes.map(|(name, standing)| Update::Changed(name, standing)));
            self.updates.extend(feed.is_current.then_some(Update::Current));
        }
    }

    /// Whether a restore or a failover has undone the last change. Other changes may then have
    /// reused the positions up to the cursor, and would be skipped.
    async fn is_last_change_lost(&self) -> Result<bool, Error> {
        let Some((principal, seen)) = &self.last_change else { return Ok(false) };
        let stored = self.client.call(Resolve { principal: principal.clone() }).await?;
        let is_superseded = stored.generation() > seen.generation();
        Ok(stored != *seen && stored != Standing::Unreadable && !is_superseded)
    }
}

/// Every principal's standing, in memory. Clones share it.
///
/// While the database is out of reach it answers as it last knew, so judge each snapshot with
/// [`Terms::admits`](super::Terms::admits), or look at [`age`](Self::age).
#[derive(Clone, Debug, Default)]
pub struct Cache(Arc<RwLock<Cached>>);

#[derive(Debug, Default)]
struct Cached {
    standings: BTreeMap<Text, Standing>,
    /// Who has not been listed again since the stream started over.
    unconfirmed: BTreeSet<Text>,
    current_at: Option<(Client, Duration)>,
}

impl Cache {
    /// A principal's standing, with no I/O.
    pub fn get(&self, principal: &str) -> Standing {
        self.0.read().standings.get(principal).cloned().unwrap_or(Standing::Unknown)
    }

    /// How long ago the cache was last known to be current, or `None` until it has first loaded.
    pub fn age(&self) -> Option<Duration> {
        let cached = self.0.read();
        cached.current_at.as_ref().map(|(client, then)| client.elapsed().saturating_sub(*then))
    }

    /// Follows `subscription` in a task of its own until `shutdown` is ready. It outlasts any outage
    /// of the database, and fails only if a setting is out of range.
    pub async fn run(
        &self,
        subscription: Subscription,
        shutdown: impl Future,
    ) -> Result<(), Invalid> {
        let client = subscription.client.clone();
        let task = spawn_scoped(&client, self.clone().follow(subscription));
        tokio::select! {
            biased;
            _ = shutdown => Ok(()),
            invalid = task => Err(invalid),
        }
    }

    async fn follow(self, mut subscription: Subscription) -> Invalid {
        let monitor = Monitor::new("access_cache", "access");
        loop {
            match subscription.next().await {
                Ok(update) => {
                    if let Update::Changed(principal, Standing::Unreadable) = &update {
                        let detail = format_args!("the snapshot of {principal:?} is unreadable");
                        monitor.report(Incident::NoProgress, detail);
                    }
                    self.0.write().apply(update, &subscription);
                }
                Err(Error::Invalid(invalid)) => return invalid,
                Err(error) => {
                    monitor.report_error(&error);
                    subscription.client.sleep(subscription.poll).await;
                }
            }
        }
    }
}

impl Cached {
    fn apply(&mut self, update: Update, subscription: &Subscription) {
        match update {
            Update::Resynchronise => self.unconfirmed = self.standings.keys().cloned().collect(),
            Update::Changed(principal, standing) => {
                self.unconfirmed.remove(&principal);
                self.standings.insert(principal, standing);
            }
            Update::Current => {
                while let Some(principal) = self.unconfirmed.pop_first() {
                    self.standings.remove(&principal);
                }
                self.current_at = Some((subscription.client.clone(), subscription.requested_at));
            }
        }
    }
}
