//! Judging a trace against one spec.

use fencepost_core::{AnyCommand, Kind, Protocol};
use fencepost_models::common::ALL_3;
use fencepost_models::{Event, Findings, Model, Moment, Stored};
use fencepost_pg::Error;

use super::transactions::{Transaction, Transactions};
use super::{Finding, Tally};
use crate::Trace;
use crate::database::{Change, Entry};

/// An outcome that a committed transaction decided.
struct Claimed<'a, S: Model> {
    call: usize,
    command: &'a dyn AnyCommand,
    event: Event<S>,
    at: Moment,
    /// Where its transaction committed.
    end: usize,
}

struct Judge<'a, S: Model> {
    trace: &'a Trace,
    tally: &'a mut Tally,
    state: S,
    rows: Stored,
    /// The events that change nothing, and that no state has allowed since they began.
    unexplained: Vec<Claimed<'a, S>>,
}

pub fn judge<S: Model>(
    trace: &Trace,
    all: &Transactions,
    tally: &mut Tally,
) -> Result<(), Finding> {
    let (state, rows) = (S::default(), Stored::default());
    let mut judge = Judge { trace, tally, state, rows, unexplained: Vec::new() };
    // The changes of the open transactions, and each session's latest site.
    let (mut open, mut sites) = (Vec::new(), Vec::new());
    for (position, entry) in trace.log.iter().enumerate() {
        match entry {
            Entry::Started { xid, session, statement, .. } => {
                sites.resize(sites.len().max(session.0 as usize + 1), "");
                sites[session.0 as usize] = statement.site;
                let transaction = all.get(*xid);
                if transaction.begin == position && transaction.is_committed {
                    open.extend(judge.begin(transaction));
                }
            }
            Entry::Waits { session, .. } => {
                let site = sites[session.0 as usize];
                if let Some((_, broken)) = S::NEVER_WAITS.iter().find(|(never, _)| *never == site) {
                    let violation = broken.broken(format!("{site} waited for a lock"));
                    return Err(Finding::at(position, None)(violation));
                }
            }
            Entry::Committed { xid, changes } if all.get(*xid).damage.is_none() => {
                let events = open.extract_if(.., |event| event.end == position).collect();
                judge.commit(position, events, changes)?;
            }
            _ => {}
        }
    }
    let is_whole = trace.stopped.is_none() && trace.healed_at.is_some();
    let settled = if is_whole { judge.state.settled() } else { Ok(()) };
    settled.map_err(Finding::at(trace.log.len(), None))
}

impl<'a, S: Model> Judge<'a, S> {
    /// Starts to look for states that allow a transaction's reads, and gives its changes.
    fn begin(&mut self, transaction: &Transaction) -> Vec<Claimed<'a, S>> {
        let mut changes = Vec::new();
        for attempt in transaction.attempts.iter().map(|&place| &self.trace.attempts[place]) {
            let Some(decision) = &attempt.decision else { continue };
            let (at, end) = (transaction.moment(decision.at), transaction.end);
            let calls = attempt.calls.iter().zip(&attempt.commands).zip(&decision.outcomes);
            for ((&call, command), outcome) in calls {
                let command = &**command;
                let event = outcome.as_deref().and_then(|told| S::Protocol::event(command, told));
                let Some(event) = event else { continue };
                let claimed = Claimed { call, command, event, at, end };
                if S::changes(&claimed.event) {
                    changes.push(claimed);
                } else if !(at.damaged && command.kind() == Kind::Read || self.allows(&claimed)) {
                    self.unexplained.push(claimed);
                }
            }
        }
        changes
    }

    fn commit(
        &mut self,
        position: usize,
        events: Vec<Claimed<'a, S>>,
        changes: &[Change],
    ) -> Result<(), Finding> {
        let blamed = events.last().map(|claimed| claimed.call);
        for claimed in events {
            if !self.allows(&claimed) {
                return Err(self.refuse(&claimed));
            }
            if let Some((_, Err(error))) = &self.trace.calls[claimed.call].returned
                && !matches!(error, Error::Unknown(_))
            {
                let violation = ALL_3.broken(format!("a call took effect, but was told: {error}"));
                return Err(Finding::at(position, Some(claimed.call))(violation));
            }
            self.tally.judged[claimed.call] = Some(true);
            self.state.apply(&claimed.event, claimed.at);
            let mut unexplained = std::mem::take(&mut self.unexplained);
            unexplained.retain(|read| !self.allows(read));
            self.unexplained = unexplained;
        }
        if let Some(read) = self.unexplained.iter().find(|read| read.end == position) {
            return Err(self.refuse(read));
        }

        self.rows.next_commit();
        for Change { table, key, row } in changes {
            self.rows.set(table, key.clone(), row.clone());
        }
        if blamed.is_none() && !self.rows.touches(<S::Protocol as Protocol>::LAYOUT.tables) {
            return Ok(());
        }
        let mut findings = Findings::default();
        S::inspect(&self.rows, &mut findings);
        let inspected = findings.0.into_iter().next().map_or(Ok(()), Err);
        inspected
            .and_then(|()| self.state.mirrors(&self.rows))
            .map_err(Finding::at(position, blamed))
    }

    /// Whether the state allows the event. If so, the event is counted.
    fn allows(&mut self, claimed: &Claimed<S>) -> bool {
        let is_allowed = self.state.check(&claimed.event, claimed.at).is_ok();
        if is_allowed {
            self.tally.judged[claimed.call].get_or_insert(false);
            self.state.probe(&claimed.event, claimed.at, &mut |probe| self.tally.hit(probe));
        }
        is_allowed
    }

    fn refuse(&self, claimed: &Claimed<S>) -> Finding {
        let Claimed { call, command, ref event, at, end } = *claimed;
        let violation = self.state.check(event, at).expect_err("no state allowed the event");
        let ways = S::Protocol::call(command).map(|call| self.state.outcomes(&call, at));
        let allowed = ways.into_iter().flatten().filter(|way| self.state.check(way, at).is_ok());
        let allowed = allowed.map(|way| S::Protocol::split(way).1).collect();
        Finding { allowed, ..Finding::at(end, Some(call))(violation) }
    }
}
