//! Telling an event that a sink cannot take from a sink that is down.

use std::collections::BTreeMap;

/// The most failed events that are remembered. Those that other replicas deliver would pile up.
const MAX_EVENTS: usize = 16_384;

/// The calls of one sink, numbered in the order that they started.
///
/// An event is at fault only if the sink answered a call that started after the event first failed.
/// That call may be of any batch, so a failing event is found even if it is always claimed alone.
#[derive(Default)]
pub(super) struct FailureLog {
    call_count: u64,
    last_answered_call: u64,
    /// By position: how many calls had started when the event first failed.
    first_failures: BTreeMap<i64, u64>,
}

impl FailureLog {
    /// Returns the number of a new call.
    pub fn start_call(&mut self) -> u64 {
        self.call_count += 1;
        self.call_count
    }

    /// Records that the sink took or rejected the events at `positions` in `call`.
    pub fn record_answer(&mut self, call: u64, positions: impl Iterator<Item = i64>) {
        self.last_answered_call = self.last_answered_call.max(call);
        for position in positions {
            self.first_failures.remove(&position);
        }
    }

    pub fn record_failure(&mut self, positions: impl Iterator<Item = i64>) {
        for position in positions {
            self.first_failures.entry(position).or_insert(self.call_count);
        }
        while self.first_failures.len() > MAX_EVENTS {
            self.first_failures.pop_first();
        }
    }

    /// Records that the sink says it is down, which explains every failure so far.
    pub fn record_outage(&mut self) {
        self.first_failures.clear();
    }

    /// Returns whether an event that failed alone is at fault. If so, its next attempt needs new
    /// evidence.
    pub fn take_fault(&mut self, position: i64) -> bool {
        let first_failure = self.first_failures.get(&position);
        let is_at_fault = first_failure.is_some_and(|first| self.last_answered_call > *first);
        if is_at_fault {
            self.first_failures.remove(&position);
        }
        is_at_fault
    }
}
