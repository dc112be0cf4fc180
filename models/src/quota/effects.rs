//! What each change does to the ledger's model.

use fencepost_core::quota::*;
use fencepost_core::{Amount, Fence, Lease, Text, Timestamp};

use super::{calendar::next_month, state::*};

impl Book {
    fn lapse(&mut self, now: Timestamp) {
        if self.is_due(now) {
            add(&mut self.account.expired, wide(self.account.allowance));
            self.account.allowance = Amount::ZERO;
            self.lapses += 1;
        }
    }

    pub fn roll(&mut self, name: &Text, now: Timestamp) -> Option<Rolled> {
        let schedule = self.account.schedule.filter(|_| self.is_due(now))?;
        let (expired, period_end) = (self.account.allowance, next_month(now));
        self.lapse(now);
        let deposited = (wide(schedule) <= self.room()).then_some(schedule);
        self.account.allowance = deposited.unwrap_or_default();
        add(&mut self.account.deposited, wide(self.account.allowance));
        self.account.period_end = Some(period_end);
        Some(Rolled { account: name.clone(), expired, deposited, period_end })
    }

    /// Settles a lease. What was spent or lost is charged to its allowance before its top-ups.
    pub fn settle(&mut self, loan: &mut Loan, unspent: Amount, cause: EndCause, now: Timestamp) {
        let earlier_loss = if loan.is_reclaimed() { loan.left() } else { 0 };
        let gone = wide(loan.grant.units) - wide(unspent);
        let allowance = (wide(loan.from_allowance) - gone).max(0);
        let expired = if loan.lapses < self.lapses { allowance } else { 0 };
        let loss = gone - wide(loan.used);
        add(&mut self.account.top_ups, wide(unspent) - allowance);
        add(&mut self.account.allowance, allowance - expired);
        add(&mut self.account.expired, expired);
        add(&mut self.account.loss, loss - earlier_loss);
        let credited = narrow(wide(unspent) - expired);
        let split = Released { credited, expired: narrow(expired), loss: narrow(loss) };
        let kept_until = now.max(loan.grant.granted_at) + self.account.policy.retention;
        loan.end = Some(End { unspent, split, cause, kept_until });
    }

    fn lend(&mut self, call: &Trade, ask: Ask, at_least: i128, now: Timestamp) -> Loan {
        let Policy { divisor, minimum, longest, grace, .. } = self.account.policy;
        let share = (self.balance() / i128::from(divisor)).max(wide(minimum));
        let units = wide(ask.units).min(self.balance()).min(share).max(at_least);
        let from_allowance = units.min(wide(self.account.allowance));
        add(&mut self.account.allowance, -from_allowance);
        add(&mut self.account.top_ups, from_allowance - units);
        self.fence = Fence(self.fence.0 + 1);
        let lease = Lease { fence: self.fence, expires_at: now + ask.length.min(longest) };
        let (units, budget) = (narrow(units), self.budget());
        Loan {
            call: call.clone(),
            grant: Grant { id: ask.id, lease, units, granted_at: now, budget },
            from_allowance: narrow(from_allowance),
            lapses: self.lapses,
            grace_ends: lease.expires_at + grace,
            used: Amount::ZERO,
            end: None,
        }
    }
}

impl QuotaSpec {
    /// The answer to a trade that is not a repeat, with the account and the leases that it leaves.
    pub(super) fn trade(
        &self,
        call: &Trade,
        now: Timestamp,
    ) -> Result<(Traded, Book, Vec<Loan>), Refusal> {
        let mut book = self.books.get(&call.account).ok_or(Refusal::UnknownAccount)?.clone();
        book.roll(&call.account, now);
        let (untouched, mut loans, mut at_least) = (book.budget(), Vec::new(), 0);
        if let Some(give) = call.deal.give() {
            let cause = call.deal.ask().map_or(EndCause::Release, |_| EndCause::Consolidation);
            let mut loan = self.returnable(&call.account, give, cause, now)?.clone();
            let variant = if loan.is_reclaimed() { Traded::Recovered } else { Traded::Released };
            book.settle(&mut loan, give.unspent, cause, now);
            let split = loan.end.expect("it was just settled").split;
            loans.push(loan);
            let Deal::Consolidate { needed, .. } = call.deal else {
                return Ok((variant(split), book, loans));
            };
            let is_covered = wide(needed) <= book.balance();
            at_least = wide(split.credited).max(if is_covered { wide(needed) } else { 0 });
        }
        if book.account.status != Status::Active {
            return Err(Refusal::Inactive(book.account.status));
        } else if book.balance() == 0 && untouched.remaining == Amount::ZERO {
            return Err(Refusal::Exhausted(untouched));
        } else if book.balance() == 0 {
            return Err(Refusal::OutOnLease(untouched));
        }
        let loan = book.lend(call, call.deal.ask().expect("it is not a release"), at_least, now);
        let traded = Traded::Granted(loan.grant);
        loans.push(loan);
        Ok((traded, book, loans))
    }

    fn returnable(
        &self,
        account: &Text,
        give: Return,
        cause: EndCause,
        now: Timestamp,
    ) -> Result<&Loan, Refusal> {
        let loan = self.loans.get(&give.id).filter(|loan| loan.call.account == *account);
        let loan = loan.ok_or(Refusal::UnknownLease)?;
        if give.fence != loan.grant.lease.fence {
            Err(Refusal::WrongFence)
        } else if loan.end.is_some() && !(cause == EndCause::Release && loan.is_reclaimed()) {
            Err(Refusal::Settled)
        } else if cause == EndCause::Consolidation && now >= loan.grace_ends {
            Err(Refusal::Lapsed { at: loan.grace_ends })
        } else if wide(give.unspent) > loan.left() {
            Err(Refusal::TooMuch { left: narrow(loan.left()) })
        } else {
            Ok(loan)
        }
    }

    /// The account that an administrative call leaves, if it is not a repeat.
    pub(super) fn administer(&self, call: &Administer, now: Timestamp) -> Result<Book, Refusal> {
        let known = self.books.get(&call.account);
        let may_activate = known.is_none_or(|Book { account, .. }| {
            let is_held =
                account.status == Status::Suspended && account.status_by.role == Role::Operator;
            account.created_by == call.by && !is_held
        });
        let nothing =
            Opening { balance: Amount::ZERO, status: Status::Suspended, class: Class::BestEffort };
        let may_provision = call.change == Change::Create(nothing)
            || call.change == (Change::SetStatus { status: Status::Active }) && may_activate;
        if call.by.role == Role::Provisioner && !may_provision {
            return Err(Refusal::Forbidden);
        }
        let mut book = match (known, call.change) {
            (None, Change::Create(opening)) => return Ok(open(&call.by, opening)),
            (None, _) => return Err(Refusal::UnknownAccount),
            (Some(_), Change::Create(_)) => return Err(Refusal::Exists),
            (Some(book), Change::SetStatus { status: Status::Closed }) => book.clone(),
            (Some(book), _) if book.account.status != Status::Closed => book.clone(),
            (Some(_), _) => return Err(Refusal::Inactive(Status::Closed)),
        };
        match call.change {
            Change::Create(_) => {}
            Change::SetStatus { status } => {
                (book.account.status, book.account.status_by) = (status, call.by.clone());
            }
            Change::SetClass { class } => book.account.class = class,
            Change::SetPolicy(policy) => book.account.policy = policy,
            Change::Deposit { amount } if wide(amount) > book.room() => {
                return Err(Refusal::Overflow { room: narrow(book.room()) });
            }
            Change::Deposit { amount } => {
                add(&mut book.account.deposited, wide(amount));
                add(&mut book.account.top_ups, wide(amount));
            }
            Change::SetSchedule { allowance } => {
                book.lapse(now);
                book.account.schedule = allowance;
            }
        }
        Ok(book)
    }

    /// What becomes of an event here.
    pub(super) fn fate(&self, event: &Usage) -> Fate {
        let is_named = (1..=256).contains(&event.account.len()) && !event.account.contains('\0');
        let is_timely =
            event.occurred_at.is_none_or(|at| Timestamp::EPOCH <= at && at <= Timestamp::MAX);
        let (units, book) = (wide(event.units), self.books.get(&event.account));
        Fate::Rejected(match (self.lookup(&event.id), book, event.source) {
            _ if !is_named || !is_timely => Reason::Malformed,
            (Some(known), ..) if known == event => return Fate::Duplicate,
            (Some(_), ..) => Reason::Conflict,
            (_, None, _) => Reason::UnknownAccount,
            (_, Some(book), Source::Overage) if units > book.room() => Reason::Overflow,
            (_, _, Source::Overage) => return Fate::Accepted,
            (_, _, Source::Lease { id, fence }) => match self.loans.get(&id) {
                None => Reason::UnknownLease,
                Some(loan) if loan.call.account != event.account => Reason::WrongAccount,
                Some(loan) if loan.grant.lease.fence != fence => Reason::WrongFence,
                Some(loan) if units > loan.left() => Reason::TooMuch,
                Some(_) => return Fate::Accepted,
            },
        })
    }

    pub(super) fn bill(&mut self, event: &Usage, now: Timestamp) {
        let account = &mut self.books.get_mut(&event.account).expect("it was accepted").account;
        let units = wide(event.units);
        add(&mut account.used, units);
        match event.source {
            Source::Overage => add(&mut account.overage, units),
            Source::Lease { id, .. } => {
                let loan = self.loans.get_mut(&id).expect("it was accepted");
                add(&mut loan.used, units);
                add(&mut account.loss, if loan.end.is_some() { -units } else { 0 });
            }
        }
        let (usage, kept_until) = (event.clone(), now + account.policy.retention);
        self.billed.insert(event.id, Billed { usage, kept_until, is_pruned: false });
    }

    fn reject(&mut self, usage: &Usage, reason: Reason, now: Timestamp) {
        if !self.rejected.iter().any(|known| (&known.usage, known.reason) == (usage, reason)) {
            let own = self.account(&usage.account).map(|account| account.policy.retention);
            let retention = own.into_iter().fold(Policy::default().retention, Ord::min);
            self.rejected.push(Rejected {
                usage: usage.clone(),
                reason,
                kept_until: Some(now + retention),
            });
        }
    }

    pub(super) fn change(&mut self, event: &Event, now: Timestamp) {
        match event {
            Event::Administer(call, Ok(told)) => {
                let policy =
                    self.account(&call.account).map_or(Policy::default(), |old| old.policy);
                let book = self.administer(call, now).expect("the call was allowed");
                self.books.insert(call.account.clone(), book);
                let (id, request) = identity(call);
                self.calls.remember(id, request, told.value.clone(), now + policy.retention);
            }
            Event::Trade(call, _) => {
                let (_, book, loans) = self.trade(call, now).expect("the trade was allowed");
                self.books.insert(call.account.clone(), book);
                self.loans.extend(loans.into_iter().map(|loan| (loan.grant.id, loan)));
            }
            Event::Ingest(call, told) => {
                for (usage, fate) in call.events.iter().zip(&told.fates) {
                    match *fate {
                        Fate::Accepted => self.bill(usage, now),
                        Fate::Rejected(reason) => self.reject(usage, reason, now),
                        Fate::Duplicate => {}
                    }
                }
            }
            Event::Reclaim(_, told) => {
                for Reclaimed { account, id, .. } in told {
                    let (book, loan) = (self.books.get_mut(account), self.loans.get_mut(id));
                    let (book, loan) = book.zip(loan).expect("the sweep was allowed");
                    book.settle(loan, Amount::ZERO, EndCause::Sweep, now);
                }
            }
            Event::Roll(_, told) => {
                for Rolled { account, .. } in told {
                    self.books.get_mut(account).and_then(|book| book.roll(account, now));
                }
            }
            Event::Prune(_, told) => {
                told.leases.iter().for_each(|id| drop(self.loans.remove(id)));
                for id in &told.usage {
                    self.billed.entry(*id).and_modify(|billed| billed.is_pruned = true);
                }
                for rejected in self.rejected.iter_mut().filter(|_| told.rejections > 0) {
                    rejected.kept_until = rejected.kept_until.filter(|&until| now < until);
                }
            }
            Event::Forget(..) => self.calls.sweep(now),
            Event::Administer(..) | Event::View(..) | Event::Lookup(..) | Event::Rejections(..) => {
            }
        }
    }
}

fn open(by: &Actor, Opening { balance, status, class }: Opening) -> Book {
    let account = Account {
        status,
        class,
        created_by: by.clone(),
        status_by: by.clone(),
        policy: Policy::default(),
        schedule: None,
        period_end: None,
        allowance: Amount::ZERO,
        top_ups: balance,
        deposited: balance,
        overage: Amount::ZERO,
        used: Amount::ZERO,
        loss: Amount::ZERO,
        expired: Amount::ZERO,
    };
    Book { account, fence: Fence::NONE, lapses: 0 }
}
