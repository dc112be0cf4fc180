//! Filling a page from reads that are bounded in bytes.

use fencepost_core::storage::MAX_READ_BYTES;

/// Reads up to `limit` items, so that only the last page of a listing is short.
///
/// `read` is given the last item so far and the number that remain. It is repeated while its result
/// ends at the byte limit, as `measure_item` counts bytes. Each read has its own deadline.
pub(crate) async fn read_full_page<T, E, F: Future<Output = Result<Vec<T>, E>>>(
    limit: u32,
    read: impl Fn(Option<&T>, u32) -> F,
    measure_item: impl Fn(&T) -> usize,
) -> Result<Vec<T>, E> {
    let mut items = Vec::new();
    loop {
        let chunk = read(items.last(), limit - items.len() as u32).await?;
        let byte_count: usize = chunk.iter().map(&measure_item).sum();
        items.extend(chunk);
        if items.len() >= limit as usize || byte_count < MAX_READ_BYTES as usize {
            return Ok(items);
        }
    }
}
