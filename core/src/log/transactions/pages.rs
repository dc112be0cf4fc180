//! Reading pages of either lane.

use alloc::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::storage::{ByteLimit, Row};

impl Command for Read {
    type Outcome = Result<Page, Refusal>;
    const NAMES: &[&str] = &["read"];
    const KIND: Kind = Kind::Read;

    /// Serves the calls that have the lane and the limits of the first. They share one scan, and so
    /// one byte limit. The others run again, and so do those whose pages did not fit.
    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let first = batch[0];
        let lane = first.lane;
        let calls = batch.iter().filter(|call| call.can_share_scan(first));
        let mut default_after = Position::START;
        if calls.clone().any(|call| call.after.is_none()) {
            default_after = read_settings(tx).await?.get_lane_start(lane);
        }
        // Listeners that have caught up all ask for the same page.
        let afters: BTreeSet<_> = calls.clone().map(|c| c.after.unwrap_or(default_after)).collect();

        let settings = read_settings(tx);
        let site = if lane == Lane::Commit { "log.read.commit" } else { "log.read.insert" };
        let ranges = afters.iter().map(|after| Range::under(key![]).after(key![after]));
        let scan = lane.get_index().scan_each(ranges, first.limit);
        let rows =
            tx.run(site, scan.limit_bytes(LogEvent::payload, first.get_byte_limit().max_bytes));
        let last_position = read_last_position(tx, lane);
        let stored_events = read_identities(tx, lane, calls.filter_map(|call| call.last_seen));
        tx.commit();

        let lane_start = settings.await?.get_lane_start(lane);
        let rows = rows.await;
        let rows_by_after = first.split_rows(afters, &rows);
        let head = last_position.await?.max(lane_start);
        let stored_events = stored_events.await;

        let decide = |call: &Self| {
            let after = call.after.unwrap_or(default_after);
            let Some(rows) = rows_by_after.get(&after).filter(|_| call.can_share_scan(first))
            else {
                return Ok(None);
            };
            let lost_event = call
                .last_seen
                .filter(|seen| seen.position > lane_start && !stored_events.contains(seen));
            Ok(Some(if after < lane_start {
                Err(Refusal::Trimmed { through: lane_start })
            } else if after > head {
                Err(Refusal::PastHead { head })
            } else if let Some(EventIdentity { position, .. }) = lost_event {
                Err(Refusal::Diverged { position })
            } else {
                Ok(call.page(after, rows)?)
            }))
        };
        batch.iter().copied().map(decide).collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.after.map_or(Ok(()), check_position)?;
        self.last_seen.map_or(Ok(()), |seen| check_position(seen.position))?;
        ByteLimit::validate_max_bytes(self.max_bytes)?;
        check_range("the page's limit", self.limit, 1..=MAX_PAGE)
    }

    fn weight(&self) -> usize {
        self.limit as usize * Payload::GUESSED_BYTES
    }
}

impl Read {
    fn can_share_scan(&self, other: &Self) -> bool {
        self.lane == other.lane
            && self.limit == other.limit
            && self.get_byte_limit() == other.get_byte_limit()
    }

    /// Splits the result of a shared scan into the rows that follow each of `afters`. A page is
    /// omitted if earlier pages left too little of the byte limit to finish it.
    fn split_rows<'a>(
        &self,
        afters: BTreeSet<Position>,
        rows: &'a Rows<LogEvent>,
    ) -> BTreeMap<Position, &'a [Row]> {
        let column = self.lane.get_index().0.columns[0];
        let mut remaining = rows.raw();
        let pages = afters.into_iter().map_while(|after| {
            // A page with fewer rows than the limit ends with the lane's last row, so the positions
            // cannot keep rising into the next page.
            let mut runs = remaining.chunk_by(|row, next| row[column] < next[column]);
            let row_count = runs.next().map_or(0, <[Row]>::len).min(self.limit as usize);
            let page = remaining.split_off(..row_count)?;
            let is_last = remaining.is_empty() && rows.reached_byte_limit();
            let is_full =
                row_count == self.limit as usize || self.get_byte_limit().is_reached_by(page);
            (is_full || !is_last).then_some((after, page))
        });
        pages.collect()
    }
}

impl Lane {
    /// The index that orders the events by their positions in this lane.
    fn get_index(self) -> IndexOf<LogEvent> {
        match self {
            Self::Commit => LogEvent::LOGGED,
            Self::Insert => LogEvent::KEY,
        }
    }
}

/// Queues a read of the position of the last row that `lane` stores.
fn read_last_position(
    tx: &Tx,
    lane: Lane,
) -> impl Future<Output = Result<Position, Corrupt>> + Send + use<> {
    let last = lane.get_index().scan(Range::under(key![]), 1).descending();
    let rows = tx.run("log.read.last", last.without(LogEvent::payload));
    async move {
        rows.await.raw().first().map_or(Ok(Position::START), |row| Ok(lane.stretch_of(row)?.1))
    }
}

/// Queues a read of the events that `lane` now has at the positions of `events`.
fn read_identities<I: Iterator<Item = EventIdentity>>(
    tx: &Tx,
    lane: Lane,
    events: I,
) -> impl Future<Output = BTreeSet<EventIdentity>> + Send + use<I> {
    let get = lane.get_index().get(events.map(|event| key![event.position]));
    let rows = tx.run("log.read.last_seen", get.without(LogEvent::payload));
    let read_identity = move |row: &Row| {
        Some(EventIdentity {
            position: lane.stretch_of(row).ok()?.1,
            group: LogEvent::group_id.read(row).ok()?,
            published_at: LogEvent::published_at.read(row).ok()?,
        })
    };
    async move { rows.await.raw().iter().filter_map(read_identity).collect() }
}
