//! What a holder has in memory, and every decision about it. Nothing here does I/O.

use std::{collections::VecDeque, mem, time::Duration};

use fencepost_core::access::Mode;
use fencepost_core::quota::{Ask, Deal, Traded};

use super::{Grant, Holding, Refusal, Source, Status, Unfinished, Usage};
use crate::{Amount, Id, Span, Timestamp};

/// Why a holder would not debit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// No lease in hand covers it. One may come soon.
    #[error("no lease in hand covers the debit")]
    Unfunded,
    /// The ledger last said that the account has nothing left.
    #[error("the account is exhausted")]
    Exhausted {
        /// When its next allowance comes.
        period_end: Option<Timestamp>,
    },
    /// The ledger last said that the account may not lease.
    #[error("the account is {0}")]
    Inactive(Status),
    /// The ledger last said that there is no such account.
    #[error("no such account")]
    UnknownAccount,
    /// Too much usage is waiting to be reported.
    #[error("the usage buffer is full")]
    BufferFull,
    /// The holder is shutting down.
    #[error("the holder has stopped")]
    Stopped,
}

/// A lease in hand. Its times are on the monotonic clock, counted from the first asking, so no
/// pause and no slow reply can make it seem longer (QUO-7).
#[derive(Debug)]
struct Block {
    grant: Grant,
    left: u64,
    /// Debits that are neither spent nor refunded yet.
    open_debits: usize,
    renew_at: Duration,
    spend_until: Duration,
    /// When it expires. It is unset once that has been reported.
    overdue_at: Option<Duration>,
    /// Set once it is to be given back, or may have been. It is never spent while this is set.
    is_closed: bool,
}

impl Block {
    /// A block that is only to be released.
    fn ended(grant: Grant) -> Self {
        Self {
            grant,
            left: grant.units.get(),
            open_debits: 0,
            renew_at: Duration::ZERO,
            spend_until: Duration::ZERO,
            overdue_at: None,
            is_closed: true,
        }
    }

    fn is_spendable(&self, now: Duration) -> bool {
        !self.is_closed && now < self.spend_until
    }

    fn give(&self) -> fencepost_core::quota::Return {
        self.grant.with_unspent(amount(self.left))
    }
}

fn amount(units: u64) -> Amount {
    units.try_into().expect("it is part of an amount")
}

/// A trade that has no certain answer yet. It is repeated as it is until it has one (QUO-6).
#[derive(Clone, Copy, Debug)]
struct Pending {
    deal: Deal,
    asked: Duration,
}

#[derive(Debug)]
pub(super) struct Purse {
    pub settings: Holding,
    /// Oldest first.
    blocks: Vec<Block>,
    /// Usage that the ledger has not confirmed.
    pub buffer: VecDeque<Usage>,
    pub open_debits: usize,
    pub is_stopping: bool,
    /// Whether blocks are released without waiting for their open debits, whose units stay out.
    pub abandons_debits: bool,
    /// Whether the background task is running.
    pub has_task: bool,
    forfeited: Amount,
    pending: Option<Pending>,
    /// The overage of this period, and how many periods came before.
    overage: (u64, u32),
    period_end: Option<Timestamp>,
    /// What the ledger's last answer means for a debit that no lease covers.
    denial: Denied,
    /// The largest such debit since the last trade.
    needed: u64,
    /// Until when such debits are ignored, because the account could not cover the last.
    needless_until: Duration,
    low_water: u64,
    rest_until: Duration,
    /// One moment, on the database's clock and on the monotonic one.
    anchor: Option<(Timestamp, Duration)>,
}

/// Units that were taken from the purse, and where they go back to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taken {
    pub source: Source,
    pub units: Amount,
    period: u32,
}

impl Purse {
    pub fn new(settings: Holding) -> Self {
        Self {
            settings,
            blocks: Vec::new(),
            buffer: VecDeque::new(),
            open_debits: 0,
            is_stopping: false,
            abandons_debits: false,
            has_task: false,
            forfeited: Amount::ZERO,
            pending: None,
            overage: (0, 0),
            period_end: None,
            denial: Denied::Unfunded,
            needed: 0,
            needless_until: Duration::ZERO,
            low_water: 0,
            rest_until: Duration::ZERO,
            anchor: None,
        }
    }

    pub fn debit(&mut self, units: Amount, now: Duration) -> Result<Taken, Denied> {
        if self.is_stopping {
            return Err(Denied::Stopped);
        } else if self.buffer.len() + self.open_debits >= self.settings.buffer as usize {
            return Err(Denied::BufferFull);
        }
        let covers = |block: &Block| block.is_spendable(now) && block.left >= units.get();
        let source = match self.blocks.iter().position(covers) {
            Some(place) => {
                // What is left of older blocks is too little, and better back in the account.
                self.blocks[..place].iter_mut().for_each(|older| older.is_closed = true);
                let block = &mut self.blocks[place];
                (block.left, block.open_debits) = (block.left - units.get(), block.open_debits + 1);
                Source::from(&block.grant)
            }
            None => self.run_over(units.get(), now)?,
        };
        self.open_debits += 1;
        Ok(Taken { source, units, period: self.overage.1 })
    }

    fn run_over(&mut self, units: u64, now: Duration) -> Result<Source, Denied> {
        if now >= self.needless_until {
            self.needed = self.needed.max(units);
        }
        let is_short = matches!(self.denial, Denied::Unfunded | Denied::Exhausted { .. });
        match self.settings.mode {
            Mode::Elastic { cap } if is_short && self.overage.0 + units <= cap.get() => {
                self.overage.0 += units;
                Ok(Source::Overage)
            }
            _ => Err(self.denial),
        }
    }

    /// Ends a debit whose units were spent.
    pub fn spend(&mut self, taken: Taken, usage: Usage) {
        self.end_debit(taken);
        self.buffer.push_back(usage);
    }

    /// Ends a debit and takes its units back. Returns `false` if their lease is already released.
    pub fn refund(&mut self, taken: Taken) -> bool {
        if let Some(block) = self.end_debit(taken) {
            block.left += taken.units.get();
            return true;
        }
        let is_overage = taken.source == Source::Overage;
        if is_overage && taken.period == self.overage.1 {
            self.overage.0 -= taken.units.get();
        }
        is_overage
    }

    /// Returns the debit's block, if that is still in hand.
    fn end_debit(&mut self, taken: Taken) -> Option<&mut Block> {
        self.open_debits -= 1;
        let Source::Lease { id, .. } = taken.source else { return None };
        let block = self.block(id)?;
        block.open_debits -= 1;
        Some(block)
    }

    /// The database's clock, as far as the last grant tells.
    pub fn time(&self, now: Duration) -> Option<Timestamp> {
        self.anchor.map(|(time, then)| time + Span::from(now.saturating_sub(then)))
    }

    pub fn available(&self, now: Duration) -> Amount {
        let left = self.blocks.iter().filter(|block| block.is_spendable(now)).map(|b| b.left);
        amount(left.fold(0, u64::saturating_add).min(Amount::MAX.get()))
    }

    /// Whether the task must act before the flush interval has passed.
    pub fn needs_flush(&self, now: Duration) -> bool {
        let high_water = self.settings.buffer.div_ceil(2).min(super::MAX_EVENTS) as usize;
        self.buffer.len() >= if self.is_stopping { 1 } else { high_water }
            || self.blocks.iter().any(|block| self.is_done_with(block, now))
    }

    /// Replaces the oldest `event_count` events with `events`.
    pub fn replace_oldest_usage(&mut self, event_count: usize, events: Vec<Usage>) {
        self.buffer.drain(..event_count);
        events.into_iter().rev().for_each(|event| self.buffer.push_front(event));
    }

    pub fn wants_lease(&self, now: Duration) -> bool {
        let fresh = self.blocks.iter().filter(|b| b.is_spendable(now) && now < b.renew_at);
        let fresh = fresh.map(|block| block.left).fold(0, u64::saturating_add);
        !self.is_stopping && now >= self.rest_until && (fresh <= self.low_water || self.needed > 0)
    }

    /// The trade to make next: one that is in doubt, then a release, then a refill.
    pub fn next_trade(&mut self, now: Duration, fresh_id: impl FnOnce() -> Id) -> Option<Deal> {
        if self.pending.is_none() {
            let deal = self.release(now).or_else(|| self.refill(now, fresh_id));
            self.pending = deal.map(|deal| Pending { deal, asked: now });
        }
        self.pending.map(|pending| pending.deal)
    }

    /// Drops the pending acquire of a holder that is stopping. It must not have taken effect.
    pub fn cancel_unneeded_acquire(&mut self) {
        self.pending
            .take_if(|pending| self.is_stopping && matches!(pending.deal, Deal::Acquire(_)));
    }

    /// A lease is released once, so it waits for its open debits even past its expiry.
    fn is_done_with(&self, block: &Block, now: Duration) -> bool {
        let is_over = self.is_stopping || !block.is_spendable(now) || block.left == 0;
        is_over && block.open_debits == 0 || self.abandons_debits
    }

    fn release(&mut self, now: Duration) -> Option<Deal> {
        let place = self.blocks.iter().position(|block| self.is_done_with(block, now))?;
        Some(Deal::Release(self.blocks.remove(place).give()))
    }

    fn refill(&mut self, now: Duration, fresh_id: impl FnOnce() -> Id) -> Option<Deal> {
        let covers = |block: &Block| block.is_spendable(now) && block.left >= self.needed;
        if self.blocks.iter().any(covers) {
            self.needed = 0;
        }
        if !self.wants_lease(now) {
            return None;
        }
        let needed = self.needed;
        let (units, length) = (self.settings.block.max(amount(needed)), self.settings.lease.into());
        let ask = Ask { id: fresh_id(), units, length };
        let idle = self.blocks.iter_mut().rfind(|b| b.is_spendable(now) && b.open_debits == 0);
        Some(match idle.filter(|_| needed > 0) {
            Some(block) => {
                block.is_closed = true;
                Deal::Consolidate { give: block.give(), ask, needed: amount(needed) }
            }
            // If the grant is too small for what is needed, the next trade consolidates it.
            None => Deal::Acquire(ask),
        })
    }

    /// Takes in the certain answer to the pending trade.
    pub fn conclude(&mut self, answer: Result<Traded, Refusal>, now: Duration) {
        let Some(Pending { deal, asked }) = self.pending.take() else { return };
        if let Deal::Consolidate { give, needed, .. } = deal {
            if !matches!(answer, Ok(Traded::Granted(grant)) if grant.units >= needed) {
                (self.needed, self.needless_until) = (0, now + self.settings.retry);
            }
            // After any other refusal the old block stays, closed, and is released next.
            if let Ok(_) | Err(Refusal::Ended(_)) = answer {
                self.blocks.retain(|block| block.grant.id != give.id);
            }
        }
        match (deal, answer) {
            (Deal::Release(_), _) => self.rest_until = self.rest_until.min(now),
            (_, Ok(Traded::Granted(grant))) => self.add(grant, asked, now),
            (_, Ok(_)) => unreachable!("an ask is granted or refused"),
            (_, Err(Refusal::Ended(grant))) => self.blocks.push(Block::ended(grant)),
            (_, Err(refusal)) => self.note_refusal(refusal, now),
        }
    }

    fn add(&mut self, grant: Grant, asked: Duration, now: Duration) {
        let length = grant.lease.expires_at.since(grant.granted_at).duration();
        // The account's longest lease may be far shorter than the one asked for.
        let margin = self.settings.margin.min(length / 2);
        let spend_until = asked + length - margin;
        self.blocks.push(Block {
            grant,
            left: grant.units.get(),
            open_debits: 0,
            renew_at: spend_until - (length - margin) / 4,
            spend_until,
            overdue_at: Some(asked + length),
            is_closed: false,
        });
        // Refilling a small grant at once would gather up all that is left of the account.
        self.low_water = self.settings.low_water.get().min(grant.units.get() / 2);
        (self.denial, self.anchor) = (Denied::Unfunded, Some((grant.granted_at, now)));
        self.note_budget(grant.budget);
    }

    fn note_refusal(&mut self, refusal: Refusal, now: Duration) {
        (self.rest_until, self.needed) = (now + self.settings.retry, 0);
        if let Refusal::Exhausted(budget) | Refusal::OutOnLease(budget) = refusal {
            self.note_budget(budget);
        }
        self.denial = match refusal {
            Refusal::Exhausted(budget) => Denied::Exhausted { period_end: budget.period_end },
            Refusal::UnknownAccount => Denied::UnknownAccount,
            Refusal::Inactive(status) => {
                self.blocks.iter_mut().for_each(|block| block.is_closed = true);
                Denied::Inactive(status)
            }
            _ => Denied::Unfunded,
        };
    }

    fn note_budget(&mut self, budget: super::Budget) {
        if self.period_end.is_some() && budget.period_end > self.period_end {
            self.overage = (0, self.overage.1 + 1);
        }
        self.period_end = self.period_end.max(budget.period_end);
    }

    /// When the passing of time alone gives the holder something to do.
    pub fn next_alarm(&self, now: Duration) -> Duration {
        let alarms = self
            .blocks
            .iter()
            .flat_map(|b| [b.renew_at, b.spend_until, b.overdue_at.unwrap_or_default()]);
        alarms.chain([self.rest_until]).filter(|&alarm| alarm > now).min().unwrap_or(Duration::MAX)
    }

    /// Returns each lease that has expired with open debits, once.
    pub fn take_overdue_leases(&mut self, now: Duration) -> Vec<Id> {
        let overdue = self.blocks.iter_mut().filter_map(|block| {
            block.overdue_at.take_if(|overdue_at| block.open_debits > 0 && *overdue_at <= now)?;
            Some(block.grant.id)
        });
        overdue.collect()
    }

    /// Accepts debits again. Returns whether the caller must start the task.
    pub fn resume(&mut self) -> bool {
        self.is_stopping = false;
        self.abandons_debits = false;
        !mem::replace(&mut self.has_task, true)
    }

    /// Returns whether the task must end, because the holder is stopping with nothing to send.
    pub fn try_end_task(&mut self, now: Duration) -> bool {
        self.has_task = !self.is_stopping || self.needs_flush(now);
        !self.has_task
    }

    pub fn add_forfeited(&mut self, units: Amount) {
        self.forfeited = self.forfeited.checked_add(units).unwrap_or(Amount::MAX);
    }

    /// What is outstanding now, and what was forfeited since the last call.
    pub fn take_unfinished(&mut self) -> Unfinished {
        Unfinished {
            usage: self.buffer.iter().cloned().collect(),
            leases: self.leases(),
            open_debits: self.open_debits,
            forfeited: mem::take(&mut self.forfeited),
        }
    }

    /// How many leases are, or may be, still in hand.
    fn leases(&self) -> usize {
        let replaces = |pending: &Pending| matches!(pending.deal, Deal::Consolidate { .. });
        self.blocks.len() + usize::from(self.pending.is_some_and(|pending| !replaces(&pending)))
    }

    fn block(&mut self, id: Id) -> Option<&mut Block> {
        self.blocks.iter_mut().find(|block| block.grant.id == id)
    }
}
