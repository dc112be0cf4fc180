//! Guessing when a call with an unknown outcome was decided.
//!
//! The exact time matters only if a later outcome shows it: as itself, with one of the call's own
//! spans added (an expiry), or as an age. So the guesses are the numbers in outcomes that no known
//! call accounts for, and the readings next to the call.

use std::collections::BTreeSet;

use fencepost_core::Timestamp;
use fencepost_models::Search;
use serde_json::Value as Json;

use super::parts::{Calls, Unknown};

/// How many guesses are taken from each side of a call, for each span and each source.
const NEAREST: usize = 4;
/// How many guesses are tried for one call.
const GUESSES: usize = 12;

/// The times that some calls show.
pub(super) struct Clues {
    readings: BTreeSet<i64>,
    strays: BTreeSet<i64>,
}

impl Clues {
    pub fn of<S: Search>(calls: &Calls<S>) -> Self {
        let (mut readings, mut explained, mut shown) = (BTreeSet::new(), BTreeSet::new(), vec![]);
        for known in &calls.known {
            let now = known.at.now.0;
            readings.insert(now);
            explained.extend(spans(&known.operation.value()).map(|span| now.saturating_add(span)));
            if let Some(told) = known.operation.told() {
                let outcome = told.outcome.outcome_json();
                let numbers = leaves(&outcome).into_iter().filter_map(Json::as_i64);
                shown.extend(numbers.flat_map(|number| [number, now.saturating_sub(number)]));
            }
        }
        let strays = shown.into_iter().filter(|number| !explained.contains(number)).collect();
        Self { readings, strays }
    }

    /// The times to try, likeliest first.
    pub fn guesses<S: Search>(&self, unknown: &Unknown<S>) -> Vec<Timestamp> {
        let made = unknown.at.now.0;
        let mut guesses: Vec<i64> = around(&self.readings, made).chain([made]).collect();
        for span in spans(&unknown.operation.value()) {
            let shown = around(&self.strays, made.saturating_add(span));
            guesses.extend(shown.map(|time| time.saturating_sub(span)));
        }
        // The clock seldom steps back, so an earlier time is less likely than a later one.
        let distance =
            |time: i64| time.abs_diff(made).saturating_mul(1 + u64::from(time < made) * 8);
        guesses.sort_by_key(|&time| (distance(time), time));
        guesses.dedup();
        guesses.into_iter().take(GUESSES).map(Timestamp).collect()
    }
}

fn around(times: &BTreeSet<i64>, time: i64) -> impl Iterator<Item = i64> {
    times.range(time..).take(NEAREST).chain(times.range(..time).rev().take(NEAREST)).copied()
}

/// Zero, and the numbers in a call that may be lengths of time: a millisecond or more.
fn spans(call: &Json) -> impl Iterator<Item = i64> {
    leaves(call).into_iter().filter_map(Json::as_i64).filter(|&span| span >= 1000).chain([0])
}

/// The values in `json` that are neither arrays nor objects.
pub(super) fn leaves(json: &Json) -> Vec<&Json> {
    match json {
        Json::Array(items) => items.iter().flat_map(leaves).collect(),
        Json::Object(fields) => fields.values().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}
