//! What the queue's rows must look like.

use fencepost_core::Payload;
use fencepost_core::queue::tables::{Message as Row, QueueSettings, State};

use super::{about::*, state::*};
use crate::common::{ALL_9, ALL_10};
use crate::{Findings, Invariant, Storage, Stored, Verdict, require};

impl Storage for QueueSpec {
    const NEVER_WAITS: &[(&str, Invariant)] = &[("queue.claim.scan", QUE_8)];

    fn inspect(rows: &Stored, findings: &mut Findings) {
        findings.require_readable(rows.changed::<QueueSettings>());
        findings.for_each_readable(rows.changed::<Row>(), |row, findings| {
            let is = |what: &str| format!("message {:?} of queue {:?} {what}", row.key, row.queue);
            let is_open = matches!(row.state, State::Pending | State::Claimed);
            let times = (row.due_at.is_some(), row.ended_at.is_some(), row.forget_at.is_some());
            let is_found = times == (true, false, false);
            findings.require(QUE_6, !is_open || is_found, || is("is unfinished, but never due"));
            let is_ended = matches!(times, (false, true, false) | (false, false, true));
            findings
                .require(QUE_4, is_open || is_ended, || is("has ended, but has the wrong times"));
            let is_held = row.claim.is_some() && row.fence.0 > 0 && row.attempts > 0;
            let is_claimed = row.state == State::Claimed;
            findings.require(QUE_2, is_held == is_claimed, || is("disagrees with its lease"));
            let is_kept = row.payload.is_some() != row.forget_at.is_some();
            findings.require(QUE_7, is_kept, || is("must have a payload until it is removed"));
            let payload = row.payload.clone().map(|bytes| Payload { version: row.version, bytes });
            let is_intact = payload.is_none_or(|payload| payload.fingerprint() == row.fingerprint);
            findings.require(ALL_10, is_intact, || is("does not match its fingerprint"));
        });
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        let known: usize = self.0.values().map(|queue| queue.messages.len()).sum();
        let stored = rows.count::<Row>();
        require!(QUE_1, stored == known, "{stored} messages are stored, but should be {known}");
        for row in rows.changed::<Row>() {
            let Row { queue, key, state, due_at, ended_at, fence, attempts, claim, .. } = row?;
            let Some(message) = self.0.get(&queue).and_then(|queue| queue.messages.get(&key))
            else {
                return Err(QUE_1.broken(format!("{key:?} is stored but was never enqueued")));
            };
            let expected = match message.phase {
                Phase::Pending { .. } => (State::Pending, None),
                Phase::Claimed { by, .. } => (State::Claimed, Some(by)),
                Phase::Completed { .. } | Phase::Removed { was_completed: true, .. } => {
                    (State::Completed, None)
                }
                Phase::Dead { .. } | Phase::Removed { .. } => (State::Dead, None),
            };
            require!(QUE_4, (state, claim) == expected, "{key:?} is stored as {state}");
            require!(QUE_6, due_at == message.due_at(), "{key:?} is stored as due at another time");
            require!(QUE_7, ended_at == message.ended_at(), "{key:?} is stored with another end");
            require!(QUE_3, fence == message.fence, "{key:?} is stored with fence {fence}");
            require!(
                QUE_5,
                attempts == message.attempts,
                "{key:?} is stored with {attempts} attempts"
            );
        }
        for row in rows.changed::<QueueSettings>() {
            let row = row?;
            let set = self.0.get(&row.queue).map(|queue| queue.rules.current).unwrap_or_default();
            let is_same = (row.max_attempts, row.retention, row.window)
                == (set.max_attempts, set.retention, set.window);
            require!(ALL_9, is_same, "queue {:?} is stored with other rules", row.queue);
        }
        Ok(())
    }
}
