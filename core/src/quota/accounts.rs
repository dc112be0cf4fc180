//! Accounts, and what administrators can ask of them.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Amount, Id, Span, Text, Timestamp, words};

words! {
    /// Whether an account may lease.
    pub enum Status {
        /// It may.
        Active = "active",
        /// It may not, for now.
        Suspended = "suspended",
        /// It never will again.
        Closed = "closed",
    }
}

words! {
    /// How an account's requests fare when capacity is short. The ledger only records it.
    pub enum Class {
        /// They come first.
        Assured = "assured",
        /// They get what is left.
        BestEffort = "best_effort",
    }
}

words! {
    /// What an administrator may do (QUO-8).
    pub enum Role {
        /// Anything.
        Operator = "operator",
        /// Only create accounts that are empty, suspended and best effort, and activate those.
        Provisioner = "provisioner",
    }
}

/// An administrator. The service has authenticated them; the ledger takes its word.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    /// What they may do.
    pub role: Role,
    /// Who they are: 1 to 256 bytes.
    pub name: Text,
}

impl Actor {
    /// The operator of this name.
    pub fn operator(name: impl Into<Text>) -> Self {
        Self { role: Role::Operator, name: name.into() }
    }

    /// The provisioner of this name.
    pub fn provisioner(name: impl Into<Text>) -> Self {
        Self { role: Role::Provisioner, name: name.into() }
    }
}

/// An account's rules, which every replica follows (ALL-9).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// A grant takes at most the balance divided by this: from 1, by default 2.
    pub divisor: u32,
    /// A grant may take this much whatever the divisor says: from 1, by default 1.
    pub minimum: Amount,
    /// The longest lease: 1 s to 24 hours, by default 300 s.
    pub longest: Span,
    /// How long after its expiry a sweep leaves a lease alone: up to 24 hours, by default 30 s.
    pub grace: Span,
    /// How long settled leases, usage and the identities of calls are kept: from 60 s, by default
    /// 35 days. Until then late usage and releases are accepted, and repeats are recognised.
    pub retention: Span,
}

impl Default for Policy {
    fn default() -> Self {
        let (longest, grace) = (Span::seconds(300), Span::seconds(30));
        Self { divisor: 2, minimum: 1.into(), longest, grace, retention: Span::days(35) }
    }
}

/// How an account starts. The default is empty, suspended and best effort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Opening {
    /// Its first top-up.
    pub balance: Amount,
    /// Its status.
    pub status: Status,
    /// Its class.
    pub class: Class,
}

impl Opening {
    /// An active, assured account with this balance.
    pub fn active(balance: Amount) -> Self {
        Self { balance, status: Status::Active, class: Class::Assured }
    }
}

impl Default for Opening {
    fn default() -> Self {
        Self { balance: Amount::ZERO, status: Status::Suspended, class: Class::BestEffort }
    }
}

/// An account as it is stored. A roll that is due shows only once it has been made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    /// Whether it may lease.
    pub status: Status,
    /// Its capacity class.
    pub class: Class,
    /// Who created it.
    pub created_by: Actor,
    /// Who last set its status.
    pub status_by: Actor,
    /// Its rules.
    pub policy: Policy,
    /// Its monthly allowance.
    pub schedule: Option<Amount>,
    /// The end of the month whose allowance it last received.
    pub period_end: Option<Timestamp>,
    /// The part of the balance that lapses with the period. It is spent first.
    pub allowance: Amount,
    /// The part of the balance that never lapses.
    pub top_ups: Amount,
    /// All the top-ups and allowances that it ever received.
    pub deposited: Amount,
    /// Usage that named no lease, which funded itself.
    pub overage: Amount,
    /// All recorded usage, overage included.
    pub used: Amount,
    /// Units of settled leases that were neither returned nor reported.
    pub loss: Amount,
    /// Allowance that lapsed unspent.
    pub expired: Amount,
}

impl Account {
    /// What can be leased: the allowance and the top-ups.
    pub fn balance(&self) -> Amount {
        self.allowance.checked_add(self.top_ups).unwrap_or(Amount::MAX)
    }
}

/// What an account has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Budget {
    /// Its balance, and what is out on lease and not yet reported as used.
    pub remaining: Amount,
    /// When its next allowance comes, if it has a schedule.
    pub period_end: Option<Timestamp>,
}

/// Changes an account, and leaves an audit record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Administer {
    /// The account: 1 to 256 bytes.
    pub account: Text,
    /// The call's identity, among those of this account.
    pub id: Id,
    /// Who asks.
    pub by: Actor,
    /// What to change.
    #[serde(flatten)]
    pub change: Change,
}

/// What an administrator can change. A closed account refuses all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "f", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its field")]
pub enum Change {
    /// Creates the account, unless it exists.
    Create(Opening),
    /// Sets its status, and republishes its snapshots. Closing it again is allowed.
    SetStatus { status: Status },
    /// Sets its class, and republishes its snapshots.
    SetClass { class: Class },
    /// Adds a top-up.
    Deposit { amount: Amount },
    /// Sets or clears its monthly allowance. The next roll deposits it: that is due at once unless
    /// the account has had this month's. An allowance that has already lapsed expires first.
    SetSchedule { allowance: Option<Amount> },
    /// Sets its rules, for what happens from now on.
    SetPolicy(Policy),
}

/// The receipt of an administrative call (QUO-9).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changed {
    /// The account before the call, unless the call created it.
    pub before: Option<Account>,
    /// The account after it.
    pub after: Account,
    /// How many snapshots were republished.
    #[serde(default)]
    pub republished: u32,
    /// The principals whose snapshots are corrupt, and were left as they are.
    #[serde(default)]
    pub unreadable: Vec<Text>,
}

/// Reads an account and sums its active leases, in one snapshot. It costs as much as reading them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The account.
    pub account: Text,
}

/// Every term of the equation (QUO-1):
/// deposited + overage = balance + granted + settled usage + loss + expired.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ledger {
    /// The account.
    pub account: Account,
    /// How many of its leases are active.
    pub leases: u32,
    /// The units granted to those.
    pub granted: Amount,
    /// Its recorded usage, less that on active leases.
    pub settled_usage: Amount,
    /// Its balance, and what is out on lease and not yet reported as used.
    pub remaining: Amount,
}
