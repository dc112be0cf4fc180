//! What each log command locks, reads and writes.

mod lanes;
mod numbers;
mod pages;
mod subscribers;

use alloc::vec::Vec;

use super::rules::whole_groups;
use super::tables::{LogEvent, LogGate, LogHead, LogSettings, LogSubscriber, Mark, SEQUENCE, only};
use super::*;
use crate::storage::{Corrupt, IndexOf, Key, Range, Record};
use crate::transaction::{Delete, Insert, Pending, Rows, Update};
use crate::{
    Command, Conflict, Decided, Done, Invalid, Kind, Payload, Ruling, Span, Text, Tx, check_range,
    check_text, key,
};

const LOCK_SETTINGS: [&str; 2] = ["log.settings.create", "log.settings.lock"];
fn check_position(position: Position) -> Result<(), Invalid> {
    check_range("the position", position, Position::START..=Position::MAX)
}

/// Queues a read of the head or the settings, without a lock.
fn read_only_row<R: Record + Default>(
    tx: &Tx,
    site: &'static str,
    index: IndexOf<R>,
) -> impl Future<Output = Result<R, Corrupt>> + Send + use<R> {
    let rows = tx.run(site, index.get([only()]));
    async { Ok(rows.await.first()?.unwrap_or_default()) }
}

fn read_settings(tx: &Tx) -> impl Future<Output = Result<LogSettings, Corrupt>> + Send + use<> {
    read_only_row(tx, "log.settings", LogSettings::KEY)
}

fn read_head(tx: &Tx) -> impl Future<Output = Result<LogHead, Corrupt>> + Send + use<> {
    read_only_row(tx, "log.head", LogHead::KEY)
}

async fn sequences(rows: Pending<Rows<LogEvent>>) -> Result<Vec<Position>, Corrupt> {
    rows.await.raw().iter().map(|row| LogEvent::sequence.read(row)).collect()
}

fn remove(tx: &Tx, site: &'static str, sequences: &[Position]) {
    tx.run(site, Delete::<LogEvent>::keys(sequences.iter().map(|sequence| key![sequence])));
}

/// The leading [whole groups](whole_groups) of what `scan` finds, and whether there may be more.
///
/// The first scan is queued at once. If it cuts the first group off, a longer one starts from the
/// beginning: going on from the cut would show only the tail of a group that committed meanwhile.
fn leading_groups(
    limit: u32,
    scan: impl Fn(u32) -> Pending<Rows<LogEvent>> + Send,
    is_end_whole: bool,
) -> impl Future<Output = Result<(Vec<Position>, bool), Corrupt>> + Send {
    let (mut length, mut rows) = (limit, scan(limit));
    async move {
        loop {
            let found = rows.await;
            let is_all = found.raw().len() < length as usize;
            let taken = whole_groups(found.raw(), limit, is_all && is_end_whole)?;
            if is_all || !taken.is_empty() {
                let more = !is_all || taken.len() < found.raw().len();
                return Ok((taken, more));
            }
            length = length.saturating_mul(4);
            rows = scan(length);
        }
    }
}

/// Queues a read of the highest insert sequence that has a row.
fn last_sequence(
    tx: &Tx,
    site: &'static str,
) -> impl Future<Output = Result<Position, Corrupt>> + Send + use<> {
    let last = LogEvent::KEY.scan(Range::under(key![]), 1).descending();
    let last = sequences(tx.run(site, last.without(LogEvent::payload)));
    async { Ok(last.await?.pop().unwrap_or_default()) }
}
