//! Who waits for whom, and deadlocks.

use std::iter;

use fencepost_pg::platform::{Cause, Failure};

use super::execution::{Address, Execution};
use super::heap::Owner;
use super::{Database, Entry, Session, Work};

#[derive(Clone, Copy)]
pub(super) struct Wait {
    on: Owner,
    row: Option<Address>,
    /// Whether the statement has, as far as the log knows, yet to arrive.
    is_held_back: bool,
}

pub(super) fn timed_out() -> Failure {
    Failure::new(Cause::LockTimeout, "the statement was cancelled while it waited for a lock")
}

impl Database {
    /// Deals with a statement that needs what the transaction `on` holds.
    pub(super) fn wait(
        &mut self,
        execution: Execution,
        on: Owner,
        row: Option<Address>,
        may_hold_back: bool,
    ) {
        let owner = execution.view.owner;
        let session = owner.session;
        let is_second = self.forceable && self.is_contested(owner, on, row);
        let closes_cycle = self.chain(on).any(|(_, wait)| wait.on == owner);
        if is_second && may_hold_back && !closes_cycle {
            self.retract(execution);
            self.backend(session).wait = Some(Wait { on, row, is_held_back: true });
            return;
        }
        self.log.push(Entry::Waits { session, on: on.session });
        let held_back = self.chain(on).find(|(_, wait)| closes_cycle && wait.is_held_back);
        if closes_cycle && held_back.is_none() {
            return self.fail(session, Failure::new(Cause::Deadlock, "deadlock detected"));
        }
        if is_second {
            return self.fail(session, timed_out());
        }
        // The cycle is not real until that statement arrives and closes it.
        if let Some((late, _)) = held_back {
            self.backend(late).wait = None;
            self.woken.push(late);
        }
        let backend = self.backend(session);
        backend.work = Work::Running(execution.into());
        backend.wait = Some(Wait { on, row, is_held_back: false });
    }

    /// Whether somebody already waits for that transaction, or is ahead in the queue for that row.
    /// One who already shares the row does not queue.
    fn is_contested(&self, owner: Owner, on: Owner, row: Option<Address>) -> bool {
        let row = row.filter(|row| self.heaps[row.heap].tuples[row.slot].lock_of(owner).is_none());
        let mut waits = self.backends.values().filter_map(|backend| backend.wait);
        waits.any(|wait| !wait.is_held_back && (wait.on == on || row.is_some() && wait.row == row))
    }

    /// The wait of `first`, the wait of the one it waits for, and so on.
    fn chain(&self, first: Owner) -> impl Iterator<Item = (Session, Wait)> {
        let wait_of = |owner: Owner| Some((owner.session, self.backends[&owner.session].wait?));
        iter::successors(wait_of(first), move |(_, wait)| wait_of(wait.on))
    }

    /// Ends the waits for a transaction that has freed its locks.
    pub(super) fn release(&mut self, owner: Owner) {
        for (&session, backend) in &mut self.backends {
            match backend.wait.take_if(|wait| wait.on == owner) {
                Some(wait) if self.forceable && !wait.is_held_back => {
                    self.released.push_back(session);
                }
                Some(_) => self.woken.push(session),
                None => {}
            }
        }
    }

    pub(super) fn resume_released(&mut self) {
        while let Some(session) = self.released.pop_front() {
            self.work(session, usize::MAX, false);
            // A waiter that only waits again is woken too, so that its time-out can start afresh.
            self.woken.push(session);
        }
    }
}
