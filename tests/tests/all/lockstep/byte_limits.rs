//! Reads with a byte limit, on both databases.

use fencepost_core::storage::{Bytes, Range, Record};
use fencepost_core::transaction::{Decided, Machine, Scan, Scope};
use fencepost_core::{Kind, Transaction};

use super::*;

table! {
    struct Blob in "blobs" { id: i64, version: u32, body: Option<Bytes> }
    key [id],
}

/// Stores blobs of these lengths under the ids 1, 2, 3 and so on.
fn store_blobs(lengths: &[Option<usize>]) -> Story {
    let mut story = Story::new();
    let blobs = lengths.iter().zip(1..).map(|(length, id)| Blob {
        id,
        version: 1,
        body: length.map(|length| vec![0; length].into()),
    });
    let session = story.0.open();
    story.run(session, Insert::rows(blobs));
    story
}

fn scan_blobs(max_bytes: u32) -> Scan<Blob> {
    Blob::KEY.scan(Range::under(key![]), 100).limit_bytes(Blob::body, max_bytes)
}

/// The ids in `answer`, and whether it reached its byte limit.
fn summarize_answer(answer: Answer) -> (Vec<i64>, bool) {
    let ids = answer.rows.iter().map(|row| Blob::id.read(row).unwrap());
    (ids.collect(), answer.reached_byte_limit)
}

#[tokio::test]
async fn read_ends_with_row_that_reaches_byte_limit() {
    let mut story = store_blobs(&[Some(100_000), None, Some(10), Some(0)]);
    let [session] = story.begin();
    let cases = [
        (0, vec![1], true),
        (100_000, vec![1], true),
        (100_001, vec![1, 2, 3], true),
        (100_011, vec![1, 2, 3, 4], false),
    ];
    for (max_bytes, expected_ids, expected_reached) in cases {
        let expected = (expected_ids, expected_reached);
        assert_eq!(summarize_answer(story.run(session, scan_blobs(max_bytes))), expected);
        let get = Blob::KEY.get(keys([0, 1, 2, 3, 4])).limit_bytes(Blob::body, max_bytes);
        assert_eq!(summarize_answer(story.run(session, get)), expected);
    }
    story.confirm().await;
}

#[tokio::test]
async fn byte_limit_spans_all_ranges_of_scan() {
    let mut story = store_blobs(&[Some(10); 4]);
    let [session] = story.begin();
    let ranges = [3_i64, 1, 2].map(|id| Range::under(key![]).starting_at(key![id]));
    let scan = Blob::KEY.scan_each(ranges, 2).limit_bytes(Blob::body, 25);
    assert_eq!(summarize_answer(story.run(session, scan)), (vec![3, 4, 1], true));
    story.confirm().await;
}

#[tokio::test]
async fn locking_read_locks_rows_omitted_by_byte_limit() {
    let mut story = store_blobs(&[Some(10); 3]);
    let [first, second] = story.begin();
    let scan = scan_blobs(10).for_update().skip_locked();
    assert_eq!(summarize_answer(story.run(first, scan.clone())), (vec![1], true));
    assert_eq!(summarize_answer(story.run(second, scan)), (vec![], false));
    story.confirm().await;
}

#[tokio::test]
async fn sweep_does_not_count_corrupt_rows_toward_byte_limit() {
    let mut story = store_blobs(&[Some(4), Some(100), Some(4), Some(4), Some(4)]);
    let [session] = story.begin();
    let corrupt_row = [2_i64, -1].map(fencepost_core::storage::Value::Int);
    let corrupt = Action::Update {
        table: Blob::TABLE,
        rows: vec![corrupt_row.into()],
        columns: [Blob::version.0].into_iter().collect(),
        guard: Default::default(),
        expected: Vec::new(),
    };
    story.run(session, corrupt);

    let mut machine = Machine::new(Scope::Enclosed, Kind::Background, async |tx| {
        let swept = tx.sweep("sweep", scan_blobs(10)).await;
        let ids: Vec<_> = swept.rows.iter().map(|blob| blob.id).collect();
        assert_eq!((ids, swept.corrupt.len(), swept.reached_byte_limit), (vec![1, 3, 4], 1, true));
        Ok(Decided::one(()).erased())
    });
    let mut answers = Vec::new();
    while let (flight, None) = machine.resume(answers).split() {
        answers = flight.into_iter().map(|sent| story.run(session, sent.action)).collect();
    }
    story.confirm().await;
}
