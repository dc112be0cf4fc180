//! The positions that the journal's notes list, as a sparse bitmap of bounded size.

use std::collections::BTreeMap;
use std::iter;

use fencepost_core::Text;
use fencepost_core::journal::tables::Note;

use crate::Stored;

/// The most words in memory: about 20 MiB, for up to 33 million positions.
const MAX_WORDS: usize = 1 << 18;
const WORD_BITS: i64 = u128::BITS as i64;

/// A journal, and the index of a word in its bitmap.
type WordKey = (Text, i64);

/// The noted positions in one range of journals and positions.
pub(super) struct NotedRange {
    words: BTreeMap<WordKey, u128>,
    start: WordKey,
    /// The start of the next range, if there is one.
    end: Option<WordKey>,
}

impl NotedRange {
    /// Loads one range at a time. Every position of every journal is in exactly one of them.
    pub fn load_each(rows: &Stored) -> impl Iterator<Item = Self> {
        let mut start = Some((Text::default(), i64::MIN));
        iter::from_fn(move || {
            let range = Self::load_from(rows, start.take()?);
            start = range.end.clone();
            Some(range)
        })
    }

    fn load_from(rows: &Stored, start: WordKey) -> Self {
        let mut range = Self { words: BTreeMap::new(), start, end: None };
        for note in rows.all::<Note>().flatten() {
            note.read().for_each(|(_, position)| range.insert(&note.journal, position));
        }
        range
    }

    fn insert(&mut self, journal: &Text, position: i64) {
        if self.covers(journal, position) {
            let (key, mask) = locate_bit(journal, position);
            *self.words.entry(key).or_default() |= mask;
        }
        if self.words.len() > MAX_WORDS {
            self.end = self.words.pop_last().map(|(key, _)| key);
        }
    }

    /// Whether `position` of `journal` is in this range, noted or not.
    pub fn covers(&self, journal: &Text, position: i64) -> bool {
        let (key, _) = locate_bit(journal, position);
        self.start <= key && self.end.as_ref().is_none_or(|end| key < *end)
    }

    /// Whether `position` of `journal` is in this range and noted.
    pub fn contains(&self, journal: &Text, position: i64) -> bool {
        let (key, mask) = locate_bit(journal, position);
        self.words.get(&key).is_some_and(|word| word & mask != 0)
    }
}

fn locate_bit(journal: &Text, position: i64) -> (WordKey, u128) {
    ((journal.clone(), position.div_euclid(WORD_BITS)), 1 << position.rem_euclid(WORD_BITS))
}
