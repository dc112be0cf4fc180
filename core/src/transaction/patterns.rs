//! Ways of locking that every protocol needs.

use alloc::vec::Vec;

use super::{Abort, Held, Insert, Scan, Tx};
use crate::Timestamp;
use crate::storage::{ColumnOf, Corrupt, Edge, IndexOf, Key, Record, Row};

/// The rows that a [sweep](Tx::sweep) won.
pub struct Swept<R> {
    /// The rows, locked.
    pub rows: Held<R>,
    /// The rows that were passed over because they cannot be read.
    pub corrupt: Vec<Corrupt>,
    /// Whether `rows` reach the scan's [byte limit](Scan::limit_bytes), so that more may follow.
    pub reached_byte_limit: bool,
}

impl Tx {
    /// Locks the first rows of one ascending range that nobody else holds, so that replicas share
    /// the work and none waits. Corrupt rows are passed over and do not count against the row
    /// limit or the byte limit, so they can neither abort nor starve the sweep (ALL-7).
    ///
    /// The first page is queued at once, so that several sweeps share a flight. The clock is read
    /// behind each page: judge the rows by [`now`](Self::now) once every sweep has ended.
    pub fn sweep<R: Record + Clone>(
        &self,
        site: &'static str,
        scan: Scan<R>,
    ) -> impl Future<Output = Swept<R>> + Send {
        self.sweep_sound(site, scan, |_| Ok(()))
    }

    /// A [`sweep`](Self::sweep) that also passes over the rows that fail `check`.
    pub fn sweep_sound<R: Record + Clone>(
        &self,
        site: &'static str,
        scan: Scan<R>,
        check: fn(&R) -> Result<(), Corrupt>,
    ) -> impl Future<Output = Swept<R>> + Send {
        let mut scan = scan.for_update().skip_locked();
        let mut page = self.run(site, scan.clone());
        self.clock();
        async move {
            let (mut rows, mut corrupt) = (Held::default(), Vec::new());
            loop {
                let found = page.await;
                let was_full =
                    found.raw().len() == scan.limit as usize || found.reached_byte_limit();
                for row in found.raw() {
                    match R::decode(row).and_then(|record| check(&record).map(|()| record)) {
                        Ok(record) => {
                            rows.add(record, row.clone());
                            scan.limit -= 1;
                            if let Some(limit) = &mut scan.reading.byte_limit {
                                let row_bytes = limit.measure_row(row) as u32;
                                limit.max_bytes = limit.max_bytes.saturating_sub(row_bytes);
                            }
                        }
                        Err(problem) => corrupt.push(problem),
                    }
                }
                let reached_byte_limit =
                    scan.reading.byte_limit.is_some_and(|limit| limit.max_bytes == 0);
                let has_capacity = scan.limit > 0 && !reached_byte_limit;
                let Some(last) = found.raw().last().filter(|_| was_full && has_capacity) else {
                    self.pass_over(&corrupt);
                    return Swept { rows, corrupt, reached_byte_limit };
                };
                let range = &mut scan.ranges[0];
                let place = R::TABLE.order(scan.reading.index).skip(range.prefix.len());
                range.from = Edge::Excluding(place.map(|column| last[column].clone()).collect());
                page = self.run(site, scan.clone());
                self.clock();
            }
        }
    }

    /// Locks the rows of `scan` that nobody else holds, and returns the primary keys of those whose
    /// `expires_at` has passed, in key order. It reads no other column, so the size of the rows does
    /// not affect the size of the result.
    pub async fn lock_expired_keys<R: Record>(
        &self,
        site: &'static str,
        mut scan: Scan<R>,
        expires_at: ColumnOf<R>,
    ) -> Vec<Key> {
        let key = R::TABLE.key;
        scan.reading.columns = key.columns.iter().copied().chain([expires_at.0]).collect();
        let rows = self.run(site, scan.for_update().skip_locked());
        let now = self.clock().await;
        let is_expired = |row: &&Row| expires_at.read(row).is_ok_and(|at: Timestamp| at <= now);
        let mut keys: Vec<Key> =
            rows.await.raw().iter().filter(is_expired).map(|row| key.key_of(row)).collect();
        keys.sort_unstable();
        keys
    }

    /// Locks the rows with the keys of `blanks`, creating those that are missing, because a row
    /// that does not exist cannot be locked. `sites` name the insert and the lock.
    ///
    /// The rows usually exist, so a first try only locks. When one is missing the batch runs again
    /// from the start: creating it now would break the lock order. So call this before any write.
    pub fn lock_or_create<R: Record, I: IntoIterator<Item = R>>(
        &self,
        sites: [&'static str; 2],
        blanks: I,
    ) -> impl Future<Output = Result<Held<R>, Abort>> + Send + use<R, I> {
        let keyed = blanks.into_iter().map(|blank| (R::TABLE.key.key_of(&blank.encode()), blank));
        let blanks: alloc::collections::BTreeMap<Key, R> = keyed.collect();
        let wanted = blanks.len();
        let lock = IndexOf::<R>(R::TABLE.key, Default::default()).get(blanks.keys().cloned());
        if !self.is_first_try() {
            self.run(sites[0], Insert::rows(blanks.into_values()).or_skip());
        }
        let rows = self.run(sites[1], lock.for_update());
        async move {
            let rows = rows.await;
            if rows.raw().len() < wanted { Err(Abort::Again) } else { Ok(rows.hold()?) }
        }
    }
}
