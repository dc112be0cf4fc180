//! What holds of every protocol, and needs no spec to judge.

use std::collections::BTreeMap;

use fencepost_core::storage::{Action, Statement};
use fencepost_models::common::*;
use fencepost_models::{Verdict, probes, require};
use fencepost_pg::Error;
use fencepost_pg::platform::Cause;

use super::transactions::{Damage, Transactions};
use super::{Finding, Tally};
use crate::Trace;
use crate::cluster::SIM_3;
use crate::database::Entry;

probes! {
    RESTARTED tests ALL_1: "the database crashed after a caller was told of a success";
    LOST_AFTER tests ALL_3: "a commit reply was lost after the commit";
    LOST_BEFORE tests ALL_3: "a commit in doubt had not happened";
    UNKNOWN tests ALL_3: "a caller was told that the outcome is unknown";
    WAITED tests ALL_6: "a statement waited for a lock";
    CORRUPTION tests ALL_5: "a caller was told of a corrupt row";
    COALESCED tests ALL_7: "several calls shared a commit";
    SET_ASIDE tests ALL_7: "a batch gave up on a busy row";
    HEALED tests ALL_8: "owed work finished after faults";
}

pub fn judge(trace: &Trace, all: &Transactions, tally: &mut Tally) -> Result<(), Finding> {
    let (statements, calls) = (judge_statements(trace, all, tally), judge_calls(trace, tally));
    if trace.stopped.is_none() && !trace.strikes.is_empty() {
        tally.hit(HEALED);
    }
    let findings =
        [statements, calls, judge_clocks(trace, all)].into_iter().filter_map(Result::err);
    findings.min_by_key(|finding| finding.position).map_or(Ok(()), Err)
}

/// The specs judge a decision at the time that it names, so that must be the database's.
fn judge_clocks(trace: &Trace, all: &Transactions) -> Result<(), Finding> {
    for attempt in &trace.attempts {
        let (Some(xid), Some(now)) = (attempt.xid, attempt.decision.as_ref().and_then(|d| d.at))
        else {
            continue;
        };
        let transaction = all.get(xid);
        if transaction.is_committed && !transaction.readings.contains(&now) {
            let violation = ALL_4.broken("a call was judged by a clock that is not the database's");
            return Err(Finding::at(transaction.end, attempt.calls.first().copied())(violation));
        }
    }
    Ok(())
}

/// What a session's transaction has done about the clock.
#[derive(Clone, Copy, Default, PartialEq)]
enum Reading {
    #[default]
    None,
    Fresh,
    /// It has waited at this site since.
    Stale(&'static str),
}

fn judge_statements(trace: &Trace, all: &Transactions, tally: &mut Tally) -> Result<(), Finding> {
    let mut running = BTreeMap::<_, (_, &Statement)>::new();
    let (mut readings, mut corrupt) = (BTreeMap::new(), None);
    let mut judge = |position, entry| -> Verdict {
        match entry {
            &Entry::Started { session, xid, ref statement, .. } => {
                running.insert(session, (xid, statement));
                if statement.action == Action::Clock {
                    readings.insert(xid, Reading::Fresh);
                }
            }
            Entry::Waits { session, .. } => {
                tally.hit(WAITED);
                let (xid, statement) = running[session];
                if let (Some(reading), false) = (readings.get_mut(&xid), statement.action.writes())
                {
                    *reading = Reading::Stale(statement.site);
                }
            }
            Entry::Finished { session, result: Err(failure), xid } => {
                let (site, is_first) = (running[session].1.site, all.get(*xid).end + 1 == position);
                let is_excused = all.has_callers_at(position);
                let action = &running[session].1.action;
                let is_guarded =
                    matches!(action, Action::Delete { table, .. } if table.keep_until.is_some());
                match failure.cause {
                    Cause::Deadlock => require!(ALL_6, is_excused, "a deadlock at {site}"),
                    // The guard of an append-only table reads the clock anew, and has the last word.
                    Cause::Rejected if is_guarded && all.get(*xid).saw_step_back => {}
                    Cause::Rejected => require!(SIM_3, !is_first, "{site} was rejected: {failure}"),
                    Cause::LockTimeout => tally.hit(SET_ASIDE),
                    Cause::Duplicate | Cause::Lost | Cause::Transient => {}
                }
            }
            Entry::Committed { xid, changes } => {
                let transaction = all.get(*xid);
                if let Reading::Stale(site) = readings.remove(xid).unwrap_or_default() {
                    let is_harmless = changes.is_empty() || !transaction.is_own;
                    require!(ALL_4, is_harmless, "the clock was read before a wait at {site}");
                }
                for change in changes {
                    let row = Some((change.table, &change.key));
                    match transaction.damage {
                        Some(Damage::Corrupt) => corrupt = row,
                        Some(Damage::Repair) => corrupt = None,
                        None => {
                            require!(ALL_5, row != corrupt, "corrupt {:?} was changed", change.key)
                        }
                    }
                }
            }
            Entry::Crashed { .. } => {
                let mut returns = trace.calls.iter().filter_map(|call| call.returned.as_ref());
                if returns.any(|(at, result)| at.position <= position && result.is_ok()) {
                    tally.hit(RESTARTED);
                }
            }
            _ => {}
        }
        Ok(())
    };
    let mut entries = trace.log.iter().enumerate();
    entries.try_for_each(|(position, entry)| {
        judge(position, entry).map_err(Finding::at(position, None))
    })
}

fn judge_calls(trace: &Trace, tally: &mut Tally) -> Result<(), Finding> {
    // For each call: whether what it was told had been committed by then, how many of its
    // attempts committed, and whether its last attempt was its own.
    let mut backing = vec![(false, 0, false); trace.calls.len()];
    for (place, attempt) in trace.attempts.iter().enumerate() {
        let commit = tally.commits[place];
        if commit.is_some() && attempt.calls.len() > 1 {
            tally.hit(COALESCED);
        }
        for (position, &call) in attempt.calls.iter().enumerate() {
            let decided =
                attempt.decision.as_ref().and_then(|d| d.outcomes.get(position)?.as_deref());
            let (is_backed, commits, was_alone) = &mut backing[call];
            if let (Some((at, Ok(told))), Some(decided)) = (&trace.calls[call].returned, decided) {
                let is_durable =
                    attempt.xid.is_none() || commit.is_some_and(|end| end < at.position);
                *is_backed |= is_durable && told.outcome.same_as(decided);
            }
            *commits += usize::from(commit.is_some());
            *was_alone = attempt.calls.len() == 1;
        }
    }

    let was_damaged = trace.log.iter().any(|entry| {
        matches!(entry, Entry::Started { statement, .. } if statement.site == crate::cluster::CORRUPT_SITE)
    });
    for (place, (call, (is_backed, commits, was_alone))) in
        trace.calls.iter().zip(backing).enumerate()
    {
        if !call.doubts.is_empty() {
            tally.hit(if commits > 1 { LOST_AFTER } else { LOST_BEFORE });
        }
        let Some((at, result)) = &call.returned else { continue };
        let mut judge = || {
            match result {
                Ok(_) => require!(ALL_1, is_backed, "a caller was told what was never committed"),
                Err(Error::Corrupt(corrupt)) => {
                    require!(ALL_5, was_damaged, "the library wrote a {corrupt}");
                    require!(ALL_7, was_alone, "a corrupt row failed a whole batch");
                    tally.hit(CORRUPTION);
                }
                Err(Error::Database(failure)) => {
                    let is_race = failure.cause != Cause::Duplicate;
                    require!(SIM_3, is_race, "a call kept breaking a unique key: {failure}");
                }
                Err(Error::Unknown(_)) => tally.hit(UNKNOWN),
                Err(_) => {}
            }
            Ok(())
        };
        judge().map_err(Finding::at(at.position, Some(place)))?;
    }
    Ok(())
}
