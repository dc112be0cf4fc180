//! What the ledger stores.

use super::{Account, Actor, Class, Policy, Reason, Role, Source, Status, Usage};
use crate::{Amount, Fence, Id, Span, Text, Timestamp, json_field, table, words};

table! {
    /// An account. Most columns are the fields of [`Account`] and its [`Policy`].
    pub struct AccountRow in "quota_accounts" {
        /// Its name.
        account: Text,
        /// Whether it may lease.
        status: Status,
        /// Its capacity class.
        class: Class,
        /// The role of whoever created it.
        creator_role: Role,
        /// Their name.
        creator: Text,
        /// The role of whoever last set its status.
        status_role: Role,
        /// Their name.
        status_by: Text,
        /// See [`Policy::divisor`].
        divisor: u32,
        /// See [`Policy::minimum`].
        minimum: Amount,
        /// See [`Policy::longest`].
        longest: Span,
        /// See [`Policy::grace`].
        grace: Span,
        /// See [`Policy::retention`].
        retention: Span,
        /// Its monthly allowance.
        schedule: Option<Amount>,
        /// The end of the month whose allowance it last received. It outlives the schedule, so
        /// that clearing and setting that again cannot cross one boundary twice (QUO-5).
        period_end: Option<Timestamp>,
        /// When its next roll is due, if it has a schedule.
        roll_at: Option<Timestamp>,
        /// Rises whenever its allowance lapses. Unlike the clock, it never steps back.
        period: u64,
        /// The fence of its latest lease.
        fence: Fence,
        /// The part of the balance that lapses.
        allowance: Amount,
        /// The part of the balance that does not.
        top_ups: Amount,
        /// All that it ever received. With `overage` it is at most 2^63-1, which bounds every term.
        deposited: Amount,
        /// Usage that funded itself.
        overage: Amount,
        /// All recorded usage.
        used: Amount,
        /// Units of settled leases that were neither returned nor reported.
        loss: Amount,
        /// Allowance that lapsed unspent.
        expired: Amount,
    }
    key [account],
    index ROLL [roll_at],
}

impl From<&AccountRow> for Account {
    fn from(row: &AccountRow) -> Self {
        let AccountRow { divisor, minimum, longest, grace, retention, .. } = *row;
        Self {
            status: row.status,
            class: row.class,
            created_by: Actor { role: row.creator_role, name: row.creator.clone() },
            status_by: Actor { role: row.status_role, name: row.status_by.clone() },
            policy: Policy { divisor, minimum, longest, grace, retention },
            schedule: row.schedule,
            period_end: row.period_end,
            allowance: row.allowance,
            top_ups: row.top_ups,
            deposited: row.deposited,
            overage: row.overage,
            used: row.used,
            loss: row.loss,
            expired: row.expired,
        }
    }
}

words! {
    /// Where a lease is in its life.
    pub enum State {
        /// It is not settled. Its grace may have ended.
        Active = "active",
        /// Its holder released it, before or after a sweep.
        Released = "released",
        /// Its holder traded it for another.
        Consolidated = "consolidated",
        /// A sweep settled it.
        Reclaimed = "reclaimed",
    }
}

table! {
    /// A lease. It is also the memory of the calls that granted and released it (QUO-6).
    pub struct LeaseRow in "quota_leases" {
        /// The identity of the call that granted it.
        id: Id,
        /// Tells a repeat of that call from a reuse of its identity.
        fingerprint: Id,
        /// Its account.
        account: Text,
        /// Its fence.
        fence: Fence,
        /// Where it is in its life.
        state: State,
        /// The units granted.
        units: Amount,
        /// How many of them came from the allowance.
        from_allowance: Amount,
        /// The account's period when they did.
        period: u64,
        /// The usage reported.
        used: Amount,
        /// Unspent units that returned to the balance.
        credited: Amount,
        /// Unspent units that had lapsed.
        expired: Amount,
        /// The loss when it entered its state, before any later usage.
        first_loss: Amount,
        /// When it was granted.
        granted_at: Timestamp,
        /// When its holder must have stopped spending.
        expires_at: Timestamp,
        /// What the account had left when it was granted.
        remaining: Amount,
        /// The end of the account's period then.
        period_end: Option<Timestamp>,
        /// The end of its grace, while it is active.
        reclaim_at: Option<Timestamp>,
        /// The end of its retention, once it is settled.
        forget_at: Option<Timestamp>,
    }
    key [id],
    index ACTIVE [account, reclaim_at],
    index DUE [reclaim_at],
    index SETTLED [forget_at],
    check AtMost(used, units),
}

table! {
    /// An event that was billed. Most columns are the fields of [`Usage`].
    pub struct UsageRow in "quota_usage" {
        /// Its identity.
        id: Id,
        /// Its account.
        account: Text,
        /// Its lease, unless it is overage.
        lease: Option<Id>,
        /// That lease's fence.
        fence: Fence,
        /// How many units.
        units: Amount,
        /// When it occurred, as given.
        occurred_at: Option<Timestamp>,
        /// Its credential, as given.
        credential: Option<Id>,
        /// Its policy revision, as given.
        revision: Option<[u8; 32]>,
        /// When it was billed.
        recorded_at: Timestamp,
        /// The end of its retention.
        forget_at: Timestamp,
    }
    key [id],
    index EXPIRY [forget_at],
}

impl From<&UsageRow> for Usage {
    fn from(row: &UsageRow) -> Self {
        let UsageRow { id, lease, fence, units, occurred_at, credential, revision, .. } = *row;
        let source = lease.map_or(Source::Overage, |id| Source::Lease { id, fence });
        Self { id, account: row.account.clone(), source, units, occurred_at, credential, revision }
    }
}

json_field!(Usage);

table! {
    /// An event that was rejected.
    pub struct RejectionRow in "quota_rejections" {
        /// The fingerprint of the event and the reason.
        id: Id,
        /// The event, as JSON, which can hold whatever was wrong with it.
        usage: Usage,
        /// Why.
        reason: Reason,
        /// When.
        rejected_at: Timestamp,
        /// The end of its retention.
        forget_at: Timestamp,
    }
    key [id],
    index TIME [rejected_at],
    index EXPIRY [forget_at],
}
