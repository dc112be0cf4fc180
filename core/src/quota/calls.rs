//! What holders and sweepers can ask of the ledger, and what it answers.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Budget, Status};
use crate::{Amount, Conflict, Fence, Id, Lease, Span, Text, Timestamp};

/// How many rows a sweep takes in one pass, unless it is told otherwise.
pub const SWEEP_LIMIT: u32 = 256;

/// Takes a lease, gives one back, or both. It first makes any roll that is due.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trade {
    /// The account.
    pub account: Text,
    /// What to take and what to give.
    #[serde(flatten)]
    pub deal: Deal,
}

/// What a holder can do with leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "f", rename_all = "snake_case")]
pub enum Deal {
    /// Leases `min(units, balance, max(balance / divisor, minimum))` from an active account.
    Acquire(Ask),
    /// Settles a lease, or turns the loss of a reclaimed one back into balance. The lease is the
    /// call's identity.
    Release(Return),
    /// Releases and acquires, all or nothing, until the old lease's grace ends. The grant is at
    /// least what the release credited.
    Consolidate {
        /// The lease to settle.
        give: Return,
        /// The lease to take.
        ask: Ask,
        /// The grant rises to this if the balance covers it.
        #[serde(default)]
        needed: Amount,
    },
}

impl Deal {
    /// The lease that it asks for.
    pub fn ask(&self) -> Option<Ask> {
        match *self {
            Self::Acquire(ask) | Self::Consolidate { ask, .. } => Some(ask),
            Self::Release(_) => None,
        }
    }

    /// The lease that it gives back.
    pub fn give(&self) -> Option<Return> {
        match *self {
            Self::Release(give) | Self::Consolidate { give, .. } => Some(give),
            Self::Acquire(_) => None,
        }
    }
}

/// A request for a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ask {
    /// The call's identity, which becomes the lease's id.
    pub id: Id,
    /// The most units to take: from 1.
    pub units: Amount,
    /// How long to hold them. It must be positive, and is cut to the account's longest.
    pub length: Span,
}

/// A lease that is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Return {
    /// The lease's id.
    pub id: Id,
    /// Its fence.
    pub fence: Fence,
    /// How many of its units were not spent, and never will be.
    pub unspent: Amount,
}

/// What a [`Trade`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traded {
    /// It acquired or consolidated.
    Granted(Grant),
    /// It released.
    Released(Released),
    /// It released a lease that a sweep had reclaimed, so the units came out of the loss. A repeat
    /// gives the same figures as [`Released`](Self::Released).
    Recovered(Released),
}

/// A block of units under a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    /// The lease's id.
    pub id: Id,
    /// Its fence, the account's next, and its expiry.
    pub lease: Lease,
    /// How many units it holds.
    pub units: Amount,
    /// When it was granted.
    pub granted_at: Timestamp,
    /// What the account had left then, these units included.
    pub budget: Budget,
}

impl Grant {
    /// This lease, to be given back with `unspent` units.
    pub fn with_unspent(&self, unspent: Amount) -> Return {
        Return { id: self.id, fence: self.lease.fence, unspent }
    }
}

/// Where the units of a lease went that had not been reported as used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Released {
    /// Unspent units that returned to the balance.
    pub credited: Amount,
    /// Unspent allowance of a period that is over.
    pub expired: Amount,
    /// Units that were not returned either. Late usage reduces the loss.
    pub loss: Amount,
}

/// Why the ledger would not do as asked. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// There is no such account.
    #[error("no such account")]
    UnknownAccount,
    /// An account of that name exists.
    #[error("the account exists")]
    Exists,
    /// The account's status does not allow it.
    #[error("the account is {0}")]
    Inactive(Status),
    /// Only an operator may do that.
    #[error("a provisioner may not do that")]
    Forbidden,
    /// The account's deposits and overage together would pass 2^63-1.
    #[error("the account can receive only {room} more units")]
    Overflow {
        /// How much it can still receive.
        room: Amount,
    },
    /// The account has nothing left.
    #[error("the account is exhausted")]
    Exhausted(Budget),
    /// The balance is empty, but units may yet come back.
    #[error("the account's last {} units are out on lease", .0.remaining)]
    OutOnLease(Budget),
    /// The account has no lease with that id.
    #[error("no such lease")]
    UnknownLease,
    /// The fence is not that lease's.
    #[error("the fence does not open that lease")]
    WrongFence,
    /// The lease was settled by another call.
    #[error("the lease is already settled")]
    Settled,
    /// The call is a repeat, and the lease that it granted has expired or been settled. That lease
    /// must not be spent. Unless it has been released, releasing it returns its unspent units.
    #[error("lease {} was granted earlier and has ended", .0.id)]
    Ended(Grant),
    /// The lease's grace has ended, so it can be released but not consolidated.
    #[error("the lease has lapsed")]
    Lapsed {
        /// When its grace ended.
        at: Timestamp,
    },
    /// More was returned than the lease has left.
    #[error("the lease has only {left} units left")]
    TooMuch {
        /// Its grant, less its reported usage.
        left: Amount,
    },
    /// The identity was already used for something else.
    #[error("{}", Conflict)]
    Conflict,
}

impl From<Conflict> for Refusal {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}

/// Settles leases whose grace has ended, oldest first. It credits nothing, because their holders
/// may have spent it all.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reclaim {
    /// The most leases to settle: 1 to 10,000.
    pub limit: u32,
}

/// A lease that a sweep settled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reclaimed {
    /// Its account.
    pub account: Text,
    /// Its id.
    pub id: Id,
    /// Its units that had not been reported.
    pub loss: Amount,
}

/// Starts a new period for accounts whose period has ended, most overdue first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Roll {
    /// The most accounts to roll: 1 to 10,000.
    pub limit: u32,
}

/// An account that entered a new period.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rolled {
    /// The account.
    pub account: Text,
    /// What was left of its allowance.
    pub expired: Amount,
    /// Its new allowance, or `None` if that was refused because its total would pass 2^63-1.
    pub deposited: Option<Amount>,
    /// The end of the new period.
    pub period_end: Timestamp,
}

/// Removes settled leases, usage and rejections whose retention has passed. No total changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prune {
    /// The most rows of each sort to remove: 1 to 10,000.
    pub limit: u32,
}

/// What a [`Prune`] removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pruned {
    /// The ids of the leases.
    pub leases: Vec<Id>,
    /// The ids of the usage events.
    pub usage: Vec<Id>,
    /// How many rejections.
    pub rejections: u32,
}
