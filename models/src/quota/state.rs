//! What the ledger's model remembers.

use std::collections::BTreeMap;

use fencepost_core::quota::*;
use fencepost_core::{Amount, Fence, Id, Text, Timestamp};

use crate::Memory;

/// Every account, with its leases and its usage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QuotaSpec {
    pub(super) books: BTreeMap<Text, Book>,
    pub(super) loans: BTreeMap<Id, Loan>,
    pub(super) billed: BTreeMap<Id, Billed>,
    pub(super) rejected: Vec<Rejected>,
    pub(super) calls: Memory<(Text, Id), Request, Changed>,
}

/// What a repeat must agree on: the change, and which provisioner asked, if one did.
pub(super) type Request = (Change, Option<Text>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Book {
    pub account: Account,
    pub fence: Fence,
    /// How many times its allowance has lapsed.
    pub lapses: u32,
}

/// A lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Loan {
    /// The call that granted it.
    pub call: Trade,
    pub grant: Grant,
    pub from_allowance: Amount,
    /// The account's lapses when it was granted.
    pub lapses: u32,
    pub grace_ends: Timestamp,
    pub used: Amount,
    pub end: Option<End>,
}

/// How a lease was settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct End {
    pub unspent: Amount,
    pub split: Released,
    pub cause: EndCause,
    pub kept_until: Timestamp,
}

/// The call that settled a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum EndCause {
    Release,
    Consolidation,
    Sweep,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Billed {
    pub usage: Usage,
    pub kept_until: Timestamp,
    pub is_pruned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rejected {
    pub usage: Usage,
    pub reason: Reason,
    /// The end of its retention, or `None` once a prune may have removed it.
    pub kept_until: Option<Timestamp>,
}

/// An amount in a type too wide to overflow.
pub(super) fn wide(amount: Amount) -> i128 {
    amount.get().into()
}

/// The amount of a number that the rules have kept in range.
pub(super) fn narrow(number: i128) -> Amount {
    let amount = u64::try_from(number).ok().and_then(|number| number.try_into().ok());
    amount.expect("the model's rules keep every term in range")
}

pub(super) fn add(term: &mut Amount, change: i128) {
    *term = narrow(wide(*term) + change);
}

impl Loan {
    pub fn is_reclaimed(&self) -> bool {
        self.end.is_some_and(|end| end.cause == EndCause::Sweep)
    }

    /// The units that were neither reported nor returned.
    pub fn left(&self) -> i128 {
        wide(self.grant.units) - wide(self.used) - self.end.map_or(0, |end| wide(end.unspent))
    }
}

impl Book {
    pub fn balance(&self) -> i128 {
        wide(self.account.allowance) + wide(self.account.top_ups)
    }

    pub fn funded(&self) -> i128 {
        wide(self.account.deposited) + wide(self.account.overage)
    }

    /// How much more it can receive.
    pub fn room(&self) -> i128 {
        wide(Amount::MAX) - self.funded()
    }

    /// When its next roll is due.
    pub fn roll_at(&self) -> Option<Timestamp> {
        self.account.schedule.map(|_| self.account.period_end.unwrap_or(Timestamp::EPOCH))
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.roll_at().is_some_and(|roll_at| roll_at <= now)
    }

    pub fn budget(&self) -> Budget {
        let Account { used, loss, expired, .. } = self.account;
        let remaining = narrow(self.funded() - wide(used) - wide(loss) - wide(expired));
        Budget { remaining, period_end: self.roll_at() }
    }
}

impl QuotaSpec {
    /// An account as it is stored.
    pub fn account(&self, name: &str) -> Option<&Account> {
        self.books.get(name).map(|book| &book.account)
    }

    /// What an account has left, once any roll that is due has been made.
    pub fn budget(&self, name: &Text, now: Timestamp) -> Option<Budget> {
        let mut book = self.books.get(name)?.clone();
        book.roll(name, now);
        Some(book.budget())
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &Loan> {
        self.loans.values().filter(|loan| loan.end.is_none())
    }

    pub(super) fn view(&self, name: &Text) -> Result<Ledger, Refusal> {
        let book = self.books.get(name).ok_or(Refusal::UnknownAccount)?;
        let active: Vec<_> = self.active().filter(|loan| loan.call.account == *name).collect();
        let granted: i128 = active.iter().map(|loan| wide(loan.grant.units)).sum();
        let used: i128 = active.iter().map(|loan| wide(loan.used)).sum();
        Ok(Ledger {
            account: book.account.clone(),
            leases: active.len() as u32,
            granted: narrow(granted),
            settled_usage: narrow(wide(book.account.used) - used),
            remaining: narrow(book.balance() + granted - used),
        })
    }

    pub(super) fn lookup(&self, id: &Id) -> Option<&Usage> {
        self.billed.get(id).filter(|billed| !billed.is_pruned).map(|billed| &billed.usage)
    }

    /// A copy of just what these events touch, to try them on.
    pub(super) fn excerpt(&self, events: &[Usage]) -> Self {
        fn copy<K: Ord + Clone, V: Clone>(from: &BTreeMap<K, V>, key: &K) -> Option<(K, V)> {
            Some((key.clone(), from.get(key)?.clone()))
        }
        let mut excerpt = Self::default();
        for event in events {
            excerpt.books.extend(copy(&self.books, &event.account));
            excerpt.billed.extend(copy(&self.billed, &event.id));
            if let Source::Lease { id, .. } = event.source {
                excerpt.loans.extend(copy(&self.loans, &id));
            }
        }
        excerpt
    }
}

pub(super) fn identity(call: &Administer) -> ((Text, Id), Request) {
    let provisioner = (call.by.role == Role::Provisioner).then(|| call.by.name.clone());
    ((call.account.clone(), call.id), (call.change, provisioner))
}
