//! Sequences, which ignore rollback and are only partly durable.

use fencepost_core::storage::Sequence;

/// What a crash does to every sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum SequenceFate {
    /// It goes on where it was.
    Keep,
    /// It leaves out this many numbers.
    Jump(i64),
    /// It goes back to where it was at the last commit that wrote or drew anything.
    Reissue,
}

struct Counter {
    sequence: &'static Sequence,
    last: i64,
    durable: i64,
}

#[derive(Default)]
pub(super) struct Sequences(Vec<Counter>);

impl Sequences {
    /// The last number that `sequence` issued.
    pub fn last(&mut self, sequence: &'static Sequence) -> &mut i64 {
        let known = self.0.iter().position(|counter| counter.sequence == sequence);
        let position = known.unwrap_or_else(|| {
            self.0.push(Counter { sequence, last: 0, durable: 0 });
            self.0.len() - 1
        });
        &mut self.0[position].last
    }

    pub fn make_durable(&mut self) {
        self.0.iter_mut().for_each(|counter| counter.durable = counter.last);
    }

    pub fn crash(&mut self, fate: SequenceFate) -> Vec<(&'static Sequence, i64)> {
        for counter in &mut self.0 {
            counter.last = match fate {
                SequenceFate::Keep => counter.last,
                SequenceFate::Jump(gap) => counter.last + gap,
                SequenceFate::Reissue => counter.durable,
            };
        }
        self.make_durable();
        self.0.iter().map(|counter| (counter.sequence, counter.last)).collect()
    }
}
