//! Seeded randomness that is the same on every machine.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// A stream of random choices. It uses only ChaCha's raw output, which no upgrade changes.
#[derive(Clone, Debug)]
pub struct Dice {
    rng: ChaCha8Rng,
    /// Bytes that make the first choices.
    loaded: std::vec::IntoIter<u8>,
}

impl Dice {
    /// The stream of this seed.
    pub fn new(seed: u64) -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(seed), loaded: Default::default() }
    }

    /// Dice whose first choices these bytes make, a byte each, so that a fuzzer can steer them.
    pub fn loaded(bytes: &[u8]) -> Self {
        Self { loaded: Vec::from(bytes).into_iter(), ..Self::new(0) }
    }

    /// Another stream of the same seed.
    pub fn stream(mut self, stream: u64) -> Self {
        self.rng.set_stream(stream);
        self
    }

    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.rng.next_u64()
    }

    /// A number from 0 up to, but not including, `bound`.
    pub fn below(&mut self, bound: u32) -> u32 {
        let loaded = self.loaded.next().map(|byte| u32::from_be_bytes([byte; 4]));
        let bits = loaded.unwrap_or_else(|| self.rng.next_u32());
        ((u64::from(bits) * u64::from(bound)) >> 32) as u32
    }

    /// A number below `bound`, small ones more often: hot keys and cold ones.
    pub fn skewed(&mut self, bound: u32) -> u32 {
        let ceiling = self.below(bound) + 1;
        self.below(ceiling)
    }

    /// True so many times in a hundred.
    pub fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    /// A position in `weights`, each as often as its weight says.
    pub fn weighted(&mut self, weights: &[u32]) -> usize {
        let mut left = self.below(weights.iter().sum());
        let is_hit = |weight: &u32| left.checked_sub(*weight).map(|rest| left = rest).is_none();
        weights.iter().position(is_hit).unwrap_or(0)
    }

    /// `weights` with some switched off and some raised, the first `kept` never off. A fault often
    /// shows only when the operations that would hide it are absent.
    pub fn swarm(&mut self, kept: usize, weights: &[u32]) -> Vec<u32> {
        let vary = |(place, weight): (usize, &u32)| {
            let factor = self.pick(&[0, 0, 1, 1, 1, 4]);
            weight * if place < kept { factor.max(1) } else { factor }
        };
        weights.iter().enumerate().map(vary).collect()
    }
}
