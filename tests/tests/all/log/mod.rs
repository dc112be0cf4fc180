//! The log, through its handle.

mod examples;
mod incidents;
mod postgres;
mod recovery;

use fencepost_pg::log::{Entry, ListenError};
use fencepost_pg::{Client, Payload};
use futures_util::{Stream, StreamExt, TryStreamExt};

fn events<const N: usize>(texts: [&str; N]) -> [Payload; N] {
    texts.map(Payload::new)
}

fn texts(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| str::from_utf8(&entry.payload.bytes).unwrap()).collect()
}

/// The next `count` events of a listener.
async fn take(
    client: &Client,
    listener: &mut (impl Stream<Item = Result<Entry, ListenError>> + Unpin),
    count: usize,
) -> Vec<Entry> {
    let deadline = client.elapsed() + std::time::Duration::from_secs(60);
    let entries = client.until(deadline, listener.take(count).try_collect()).await;
    entries.expect("the lane stalled").unwrap()
}
