//! A list that moves to a temporary file when it is long.

use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::marker::PhantomData;

use futures_util::{Stream, TryStreamExt, future};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::Result;

const MAX_MEMORY_BYTES: usize = 4 << 20;

pub struct Spool<T> {
    /// The items, as JSON Lines.
    writer: BufWriter<SpooledTempFile>,
    item_count: usize,
    item: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new() -> Self {
        let writer = BufWriter::new(SpooledTempFile::new(MAX_MEMORY_BYTES));
        Self { writer, item_count: 0, item: PhantomData }
    }

    pub async fn from_stream(items: impl Stream<Item = Result<T>>) -> Result<Self> {
        let mut spool = Self::new();
        items.try_for_each(|item| future::ready(spool.push(&item))).await?;
        Ok(spool)
    }

    pub fn from_slice(items: &[T]) -> Result<Self> {
        let mut spool = Self::new();
        items.iter().try_for_each(|item| spool.push(item))?;
        Ok(spool)
    }

    pub fn push(&mut self, item: &T) -> Result<()> {
        serde_json::to_writer(&mut self.writer, item).map_err(describe_error)?;
        self.writer.write_all(b"\n").map_err(describe_error)?;
        self.item_count += 1;
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.item_count
    }

    /// Reads the items back, in the order in which they were pushed.
    pub fn into_items(self) -> Result<impl Iterator<Item = Result<T>>> {
        let mut file = self.writer.into_inner().map_err(describe_error)?;
        file.rewind().map_err(describe_error)?;
        let items = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        Ok(items.map(|item| Ok(item.map_err(describe_error)?)))
    }
}

fn describe_error(error: impl Into<io::Error>) -> String {
    let directory = tempfile::env::temp_dir();
    format!("cannot use a temporary file in {}: {}", directory.display(), error.into())
}
