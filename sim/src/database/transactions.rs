//! How statements and transactions start and end.

use std::{mem, sync::Arc};

use fencepost_core::storage::{Action, Answer, Mode, Statement};
use fencepost_pg::platform::Failure;

use super::execution::{Address, Context, Effects, Execution, Stop, reject};
use super::heap::{Owner, Tick, View};
use super::{Backend, Database, Entry, Session, Work, Xid};

pub(super) struct Transaction {
    pub owner: Owner,
    /// `None` for a statement that commits by itself.
    pub mode: Option<Mode>,
    /// The one snapshot of a read-only transaction, once it is taken.
    snapshot: Option<Tick>,
    is_aborted: bool,
    effects: Effects,
}

impl Transaction {
    fn admit(&self, action: &Action) -> Result<(), Stop> {
        let needs_writing = || match action {
            Action::Get { lock, .. } | Action::Scan { lock, .. } => lock.is_some(),
            _ => action.writes() || matches!(action, Action::Draw { .. }),
        };
        if self.is_aborted && *action != Action::Rollback {
            Err(reject("the transaction is aborted"))
        } else if matches!(self.mode, Some(Mode::Snapshot(_))) && needs_writing() {
            Err(reject("the transaction is read-only"))
        } else {
            Ok(())
        }
    }
}

impl Backend {
    fn oldest_snapshot(&self) -> Option<Tick> {
        match &self.work {
            Work::Running(execution) => Some(execution.view.snapshot),
            _ => self.transaction.as_ref()?.snapshot,
        }
    }
}

impl Database {
    /// Runs a session's statement for up to `budget` rows.
    pub(super) fn work(&mut self, session: Session, budget: usize, may_hold_back: bool) {
        let (mut execution, is_new) = match mem::take(&mut self.backend(session).work) {
            Work::Sent(statement) => (self.launch(session, statement), true),
            Work::Running(execution) => (*execution, false),
            other => return self.backend(session).work = other,
        };
        let statement = execution.statement.clone();
        let action = &statement.action;
        let admitted = self.open_transaction(session).admit(action);
        match admitted.and_then(|()| execution.run(action, &mut self.context(session, budget))) {
            Ok(()) => {
                self.conclude(session, action);
                self.report(execution.view.owner, Ok(execution.answer));
            }
            Err(Stop::Failed(failure)) => {
                self.fail(session, failure);
                self.backend(session).transaction.take_if(|_| *action == Action::Commit);
            }
            Err(Stop::Paused) => self.backend(session).work = Work::Running(execution.into()),
            Err(Stop::Waits(on, row)) => self.wait(execution, on, row, is_new && may_hold_back),
        }
    }

    fn launch(&mut self, session: Session, statement: Arc<Statement>) -> Execution {
        let (now, clock) = (self.next_tick(), self.clock);
        let backend = self.backends.get_mut(&session).expect("the session is open");
        let transaction = backend.transaction.get_or_insert_with(|| {
            let owner = Owner { xid: Xid(self.next_xid), session };
            self.next_xid += 1;
            let effects = Effects::default();
            Transaction { owner, mode: None, snapshot: None, is_aborted: false, effects }
        });
        let snapshot = match transaction.mode {
            Some(Mode::Snapshot(_)) => *transaction.snapshot.get_or_insert(now),
            _ => now,
        };
        let owner = transaction.owner;
        let started =
            Entry::Started { session, xid: owner.xid, statement: statement.clone(), clock };
        self.log.push(started);
        Execution::new(statement, View { owner, snapshot, statement: now }, clock)
    }

    /// Makes it as if the statement that has only just started had not.
    pub(super) fn retract(&mut self, execution: Execution) {
        let (session, statement) = (execution.view.owner.session, execution.statement.clone());
        execution.undo(&mut self.context(session, 0));
        self.log.pop();
        let backend = self.backend(session);
        backend.work = Work::Sent(statement);
        if backend.transaction.take_if(|transaction| transaction.mode.is_none()).is_some() {
            self.next_xid -= 1;
        }
    }

    fn open_transaction(&mut self, session: Session) -> &mut Transaction {
        self.backend(session).transaction.as_mut().expect("a statement has a transaction")
    }

    fn context(&mut self, session: Session, budget: usize) -> Context<'_> {
        let transaction = self.backends.get_mut(&session).and_then(|b| b.transaction.as_mut());
        let effects = &mut transaction.expect("a statement has a transaction").effects;
        Context { heaps: &mut self.heaps, sequences: &mut self.sequences, effects, budget }
    }

    /// Begins or ends the transaction, as a statement that has succeeded calls for.
    fn conclude(&mut self, session: Session, action: &Action) {
        let transaction = self.open_transaction(session);
        match action {
            Action::Begin(mode) => return transaction.mode = transaction.mode.or(Some(*mode)),
            Action::Rollback => self.abort(session),
            Action::Commit => self.commit(session),
            _ if transaction.mode.is_none() => self.commit(session),
            _ => return,
        }
        self.backend(session).transaction = None;
    }

    pub(super) fn fail(&mut self, session: Session, failure: Failure) {
        let owner = self.open_transaction(session).owner;
        self.abort(session);
        self.backend(session).transaction.take_if(|transaction| transaction.mode.is_none());
        self.report(owner, Err(failure));
    }

    fn report(&mut self, Owner { xid, session }: Owner, result: Result<Answer, Failure>) {
        self.log.push(Entry::Finished { session, xid, result: result.clone() });
        let backend = self.backend(session);
        (backend.work, backend.wait) = (Work::Done(result), None);
    }

    fn commit(&mut self, session: Session) {
        let at = self.next_tick();
        let transaction = self.open_transaction(session);
        let (owner, effects) = (transaction.owner, mem::take(&mut transaction.effects));
        let mut changes = Vec::new();
        for address in effects.locked {
            let heap = &mut self.heaps[address.heap];
            heap.tuples[address.slot].set_lock(owner, None);
            if let Some(change) = heap.commit(address.slot, owner, at) {
                changes.push(change);
                self.garbage.push_back((at, address));
            }
        }
        if effects.drew || !changes.is_empty() {
            self.sequences.make_durable();
            self.vacuum();
        }
        let mut seen = std::collections::BTreeSet::new();
        self.notified.extend(effects.topics.into_iter().filter(|topic| seen.insert(topic.clone())));
        self.log.push(Entry::Committed { xid: owner.xid, changes });
        self.release(owner);
    }

    /// Discards the writes and frees the locks of a session's transaction, if it still has them.
    pub(super) fn abort(&mut self, session: Session) {
        let transaction = self.backend(session).transaction.as_mut();
        let Some(transaction) = transaction.filter(|open| !open.is_aborted) else { return };
        transaction.is_aborted = true;
        let (owner, effects) = (transaction.owner, mem::take(&mut transaction.effects));
        for Address { heap, slot } in effects.locked {
            self.heaps[heap].tuples[slot].set_lock(owner, None);
            self.heaps[heap].undo(slot, owner, 0);
        }
        self.log.push(Entry::Aborted { xid: owner.xid });
        self.release(owner);
    }

    fn vacuum(&mut self) {
        let snapshots = self.backends.values().filter_map(Backend::oldest_snapshot);
        let horizon = snapshots.min().unwrap_or(Tick::MAX);
        while let Some((_, address)) = self.garbage.pop_front_if(|(at, _)| *at < horizon) {
            self.heaps[address.heap].vacuum(address.slot, horizon);
        }
    }
}
