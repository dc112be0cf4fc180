//! The ledger's decisions: pure functions on an account and its leases.
//!
//! They only move units between the terms of an account that has passed
//! [`check`](AccountRow::check), so their arithmetic cannot leave the range of an [`Amount`].

use jiff::{ToSpan, civil::Time, tz::Offset};

use super::tables::{AccountRow, LeaseRow, State};
use super::*;
use crate::storage::Corrupt;
use crate::{Amount, Done, Fence, Id, Lease, Text, Timestamp, key};

fn plus(a: Amount, b: Amount) -> Amount {
    a.checked_add(b).expect("no term passes what was funded")
}

fn minus(a: Amount, b: Amount) -> Amount {
    a.checked_sub(b).expect("units are taken only from a term that has them")
}

pub(super) fn sum(amounts: impl IntoIterator<Item = Amount>) -> Option<Amount> {
    amounts.into_iter().try_fold(Amount::ZERO, Amount::checked_add)
}

/// 00:00 UTC on the first of the month after `now`.
fn next_month(now: Timestamp) -> Timestamp {
    let start = || {
        let today = Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(now.0)?).date();
        let first = today.first_of_month().checked_add(1.month())?;
        Offset::UTC.to_timestamp(first.to_datetime(Time::midnight()))
    };
    start().map_or(Timestamp::MAX, |start| Timestamp(start.as_microsecond()))
}

impl AccountRow {
    /// Reports a row whose terms cannot be those of any ledger (ALL-5).
    pub(crate) fn check(&self) -> Result<(), Corrupt> {
        let placed = sum([self.allowance, self.top_ups, self.used, self.loss, self.expired]);
        let funded = sum([self.deposited, self.overage]);
        let problem = if placed.is_none() || placed > funded {
            "it accounts for more than it received"
        } else if Account::from(self).policy.check().is_err() {
            "its policy is out of range"
        } else {
            return Ok(());
        };
        Err(Corrupt::row::<Self>(&key![self.account], problem))
    }

    /// Reports a lease of this account whose units the account cannot have lent.
    pub(super) fn check_lease(&self, lease: &LeaseRow) -> Result<(), Corrupt> {
        let is_active = lease.state == State::Active;
        let lent = if is_active { minus(self.remaining(), self.balance()) } else { self.loss };
        let spoken_for = sum([lease.used, lease.credited, lease.expired]);
        let left = spoken_for.and_then(|spoken_for| lease.units.checked_sub(spoken_for));
        let is_sound = left.is_some_and(|left| left <= lent)
            && lease.from_allowance <= lease.units
            && is_active == lease.reclaim_at.is_some();
        let corrupt = || Corrupt::row::<LeaseRow>(&key![lease.id], "it disagrees with its account");
        is_sound.then_some(()).ok_or_else(corrupt)
    }

    fn balance(&self) -> Amount {
        plus(self.allowance, self.top_ups)
    }

    fn funded(&self) -> Amount {
        plus(self.deposited, self.overage)
    }

    fn room(&self) -> Amount {
        minus(Amount::MAX, self.funded())
    }

    pub(super) fn remaining(&self) -> Amount {
        [self.used, self.loss, self.expired].into_iter().fold(self.funded(), minus)
    }

    /// What is left once any roll that is due has been made.
    pub(crate) fn budget(&self, now: Timestamp) -> Budget {
        let mut account = self.clone();
        account.roll(now);
        Budget { remaining: account.remaining(), period_end: account.roll_at }
    }

    /// Expires the allowance if its period has ended, and says how much that was.
    fn lapse(&mut self, now: Timestamp) -> Option<Amount> {
        self.roll_at.filter(|&roll_at| roll_at <= now)?;
        self.period += 1;
        self.expired = plus(self.expired, self.allowance);
        Some(core::mem::take(&mut self.allowance))
    }

    /// Starts a new period, if one is due. However many were missed, one allowance comes (QUO-5).
    pub(super) fn roll(&mut self, now: Timestamp) -> Option<Rolled> {
        let (schedule, expired) = (self.schedule?, self.lapse(now)?);
        let deposited = Some(schedule).filter(|&allowance| allowance <= self.room());
        self.allowance = deposited.unwrap_or(Amount::ZERO);
        self.deposited = plus(self.deposited, self.allowance);
        let period_end = next_month(now);
        (self.period_end, self.roll_at) = (Some(period_end), Some(period_end));
        Some(Rolled { account: self.account.clone(), expired, deposited, period_end })
    }

    /// Why an empty balance grants nothing.
    pub(super) fn shortage(&self, now: Timestamp) -> Refusal {
        match self.budget(now) {
            budget @ Budget { remaining: Amount::ZERO, .. } => Refusal::Exhausted(budget),
            budget => Refusal::OutOnLease(budget),
        }
    }

    /// Leases units, unless the balance is empty. A consolidation gets at least its `credit`, and
    /// what it `needed` if that is there.
    pub(super) fn grant(
        &mut self,
        ask: Ask,
        [credit, needed]: [Amount; 2],
        fingerprint: Id,
        now: Timestamp,
    ) -> Option<LeaseRow> {
        let balance = Some(self.balance()).filter(|&balance| balance > Amount::ZERO)?;
        let share = Amount::try_from(balance.get() / u64::from(self.divisor));
        let share = share.expect("a share is no more than the balance").max(self.minimum);
        let needed = if needed <= balance { needed } else { Amount::ZERO };
        let units = ask.units.min(share).min(balance).max(credit).max(needed);
        let from_allowance = units.min(self.allowance);
        self.allowance = minus(self.allowance, from_allowance);
        self.top_ups = minus(self.top_ups, minus(units, from_allowance));
        let Lease { fence, expires_at } =
            Lease::grant(self.fence, now, ask.length.min(self.longest));
        self.fence = fence;
        Some(LeaseRow {
            id: ask.id,
            fingerprint,
            account: self.account.clone(),
            fence,
            state: State::Active,
            units,
            from_allowance,
            period: self.period,
            used: Amount::ZERO,
            credited: Amount::ZERO,
            expired: Amount::ZERO,
            first_loss: Amount::ZERO,
            granted_at: now,
            expires_at,
            remaining: self.remaining(),
            period_end: self.roll_at,
            reclaim_at: Some(expires_at + self.grace),
            forget_at: None,
        })
    }

    /// Ends an active lease, or settles a reclaimed one again. Allowance is spent first, so what is
    /// unspent is top-ups first.
    pub(super) fn settle(
        &mut self,
        lease: &mut LeaseRow,
        state: State,
        unspent: Amount,
        now: Timestamp,
    ) {
        if lease.state == State::Reclaimed {
            self.loss = minus(self.loss, lease.left());
        }
        let top_ups = unspent.min(minus(lease.units, lease.from_allowance));
        let allowance = minus(unspent, top_ups);
        lease.first_loss = minus(lease.left(), unspent);
        lease.expired = if lease.period == self.period { Amount::ZERO } else { allowance };
        lease.credited = minus(unspent, lease.expired);
        self.top_ups = plus(self.top_ups, top_ups);
        self.allowance = plus(self.allowance, minus(allowance, lease.expired));
        self.expired = plus(self.expired, lease.expired);
        self.loss = plus(self.loss, lease.first_loss);
        (lease.state, lease.reclaim_at) = (state, None);
        // The clock may have stepped back since the grant.
        lease.forget_at = Some(now.max(lease.granted_at) + self.retention);
    }

    /// Bills usage to a lease. On a settled one, it was written off as loss and no longer is.
    pub(super) fn bill(&mut self, lease: &mut LeaseRow, units: Amount) -> Result<(), Reason> {
        if units > lease.left() {
            return Err(Reason::TooMuch);
        }
        if lease.state != State::Active {
            self.loss = minus(self.loss, units);
        }
        lease.used = plus(lease.used, units);
        self.used = plus(self.used, units);
        Ok(())
    }

    pub(super) fn bill_overage(&mut self, units: Amount) -> Result<(), Reason> {
        if units > self.room() {
            return Err(Reason::Overflow);
        }
        self.overage = plus(self.overage, units);
        self.used = plus(self.used, units);
        Ok(())
    }

    fn open(account: &Text, by: &Actor, Opening { balance, status, class }: Opening) -> Self {
        let Policy { divisor, minimum, longest, grace, retention } = Policy::default();
        Self {
            account: account.clone(),
            status,
            class,
            creator_role: by.role,
            creator: by.name.clone(),
            status_role: by.role,
            status_by: by.name.clone(),
            divisor,
            minimum,
            longest,
            grace,
            retention,
            schedule: None,
            period_end: None,
            roll_at: None,
            period: 0,
            fence: Fence::NONE,
            allowance: Amount::ZERO,
            top_ups: balance,
            deposited: balance,
            overage: Amount::ZERO,
            used: Amount::ZERO,
            loss: Amount::ZERO,
            expired: Amount::ZERO,
        }
    }
}

impl Administer {
    /// The account as this call leaves it.
    pub(super) fn decide(
        &self,
        before: Option<&AccountRow>,
        now: Timestamp,
    ) -> Result<AccountRow, Refusal> {
        if !self.is_allowed(before) {
            return Err(Refusal::Forbidden);
        }
        let mut row = match (before, self.change) {
            (None, Change::Create(opening)) => {
                return Ok(AccountRow::open(&self.account, &self.by, opening));
            }
            (before, _) => before.ok_or(Refusal::UnknownAccount)?.clone(),
        };
        let closes = self.change == Change::SetStatus { status: Status::Closed };
        match self.change {
            Change::Create(_) => return Err(Refusal::Exists),
            _ if row.status == Status::Closed && !closes => {
                return Err(Refusal::Inactive(Status::Closed));
            }
            Change::SetStatus { status } => {
                row.status = status;
                (row.status_role, row.status_by) = (self.by.role, self.by.name.clone());
            }
            Change::SetClass { class } => row.class = class,
            Change::Deposit { amount } if amount > row.room() => {
                return Err(Refusal::Overflow { room: row.room() });
            }
            Change::Deposit { amount } => {
                row.deposited = plus(row.deposited, amount);
                row.top_ups = plus(row.top_ups, amount);
            }
            Change::SetSchedule { allowance } => {
                // Otherwise clearing the schedule before a sweep would revive it (QUO-5).
                row.lapse(now);
                row.schedule = allowance;
                row.roll_at = allowance.map(|_| row.period_end.unwrap_or(Timestamp::EPOCH));
            }
            Change::SetPolicy(Policy { divisor, minimum, longest, grace, retention }) => {
                row = AccountRow { divisor, minimum, longest, grace, retention, ..row };
            }
        }
        Ok(row)
    }

    /// Whether the caller's role covers this call (QUO-8).
    fn is_allowed(&self, account: Option<&AccountRow>) -> bool {
        match (self.by.role, self.change) {
            (Role::Operator, _) => true,
            (_, Change::Create(opening)) => opening == Opening::default(),
            (_, Change::SetStatus { status: Status::Active }) => account.is_none_or(|row| {
                let is_own = row.creator_role == Role::Provisioner && row.creator == self.by.name;
                is_own && (row.status, row.status_role) != (Status::Suspended, Role::Operator)
            }),
            _ => false,
        }
    }
}

impl LeaseRow {
    /// The units that were neither reported nor returned.
    fn left(&self) -> Amount {
        [self.used, self.credited, self.expired].into_iter().fold(self.units, minus)
    }

    pub(super) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.reclaim_at.is_some_and(|reclaim_at| reclaim_at <= now)
    }

    /// Lets the bearer of this lease's fence move it to `next_state`, once. Only a release may be
    /// late (QUO-2, QUO-3).
    pub(super) fn admit(
        &self,
        give: Return,
        next_state: State,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let is_release = next_state == State::Released;
        match self.reclaim_at {
            _ if give.fence != self.fence => Err(Refusal::WrongFence),
            None if !is_release || self.state != State::Reclaimed => Err(Refusal::Settled),
            Some(at) if !is_release && self.has_lapsed(now) => Err(Refusal::Lapsed { at }),
            _ if give.unspent > self.left() => Err(Refusal::TooMuch { left: self.left() }),
            _ => Ok(()),
        }
    }

    /// Whether the release that settled this lease was `give`, if a release with its fence did.
    pub(super) fn was_released_as(&self, give: Return) -> Option<bool> {
        let is_released = self.state == State::Released && self.fence == give.fence;
        is_released.then(|| plus(self.credited, self.expired) == give.unspent)
    }

    /// Answers a repeat of the call that granted this lease.
    pub(super) fn repeat_grant(&self, now: Timestamp) -> Result<Done<Traded>, Refusal> {
        let grant = self.granted();
        if self.state == State::Active && grant.lease.is_live(now) {
            Ok(Done::repeat(Traded::Granted(grant)))
        } else {
            Err(Refusal::Ended(grant))
        }
    }

    pub(super) fn granted(&self) -> Grant {
        let Self { id, fence, units, granted_at, expires_at, remaining, period_end, .. } = *self;
        let (lease, budget) = (Lease { fence, expires_at }, Budget { remaining, period_end });
        Grant { id, lease, units, granted_at, budget }
    }

    pub(super) fn released(&self) -> Released {
        let Self { credited, expired, first_loss: loss, .. } = *self;
        Released { credited, expired, loss }
    }
}
