//! What each journal command locks, reads and writes.

mod append;
mod claim;
mod consumers;
mod heads;
mod operate;
mod reads;
mod removal;
mod report;

use alloc::vec::Vec;

use super::tables::{Book, Consumer, Entry};
use crate::storage::{ByteLimit, Corrupt, MAX_READ_BYTES, Range};
use crate::transaction::{Rows, Scan};
use crate::{Abort, Command, Decided, Invalid, Ruling, Text, Tx, check_range, check_text, key};

const LOCK_BOOK: [&str; 2] = ["journal.book.create", "journal.book.lock"];

fn check_journal(journal: &str) -> Result<(), Invalid> {
    check_text("the journal's name", journal, 128)
}

fn check_consumer(journal: &str, consumer: &str) -> Result<(), Invalid> {
    check_journal(journal)?;
    check_text("the consumer's name", consumer, 128)
}

fn check_effort(limit: u32) -> Result<(), Invalid> {
    check_range("the limit", limit, 1..=10_000)
}

/// Queues a read of some journals' consumers, those that are leaving included.
fn all_consumers<'a, I: IntoIterator<Item = &'a Text>>(
    tx: &Tx,
    journals: I,
) -> impl Future<Output = Result<Vec<Consumer>, Corrupt>> + Send + use<I> {
    let ranges = journals.into_iter().map(|journal| Range::under(key![journal]));
    let rows = tx.run("journal.consumers", Consumer::KEY.scan_each(ranges, u32::MAX));
    async { rows.await.all() }
}

/// Queues the lock of a journal that is not worth creating if it does not exist.
fn lock_book(tx: &Tx, journal: &Text) -> impl Future<Output = Rows<Book>> + Send + use<> {
    tx.run(LOCK_BOOK[1], Book::KEY.get([key![journal]]).for_update())
}

/// The first events after a position, without their payloads.
fn events_after(journal: &Text, position: i64, limit: u32) -> Scan<Entry> {
    let range = Range::under(key![journal]).after(key![position]);
    Entry::KEY.scan(range, limit).without(Entry::payload)
}

/// The position up to which a read of one journal's events by key is complete: past its byte limit,
/// an event is unread, not missing.
fn get_last_position_read(events: &Rows<Entry>) -> Result<i64, Corrupt> {
    let last = events.raw().last().filter(|_| events.reached_byte_limit());
    last.map_or(Ok(i64::MAX), |row| Entry::position.read(row))
}
