//! The ledger's rare situations, the ways a call might go, and a world small enough to exhaust.

use fencepost_core::quota::*;
use fencepost_core::{Amount, Done, Id, Span, Text, Timestamp};

use super::{about::*, calendar::next_month, parts, state::*};
use crate::common::{ALL_2, ALL_4, ALL_5, ALL_9};
use crate::spec::choices;
use crate::{Moment, Part, Probe, Search, probes};

probes! {
    VIEWED tests QUO_1: "a view showed an active lease with usage on it";
    OVERAGE tests QUO_1: "overage was billed";
    WRONG_FENCE tests QUO_2: "a lease was presented with another fence";
    OLDER tests QUO_2: "a lease was released after a newer one was granted";
    TOO_MUCH tests QUO_3: "more was returned than a lease had left";
    SETTLED tests QUO_3: "a settled lease was presented";
    IN_GRACE tests QUO_3: "a lease was released in its grace";
    RECOVERED tests QUO_3: "a late release turned loss back into balance";
    RAISED tests QUO_3: "a consolidation rose to what was needed";
    KEPT_INTACT tests QUO_3: "a consolidation was refused for want of units";
    OUT_ON_LEASE tests QUO_3: "an account's last units were out on lease";
    EXHAUSTED tests QUO_3: "an account was exhausted";
    LAST_INSTANT tests ALL_4: "a lease was presented at the instant its grace ended";
    DUPLICATE tests QUO_4: "an event was sent again";
    MIXED tests QUO_4: "a batch had both accepted and rejected events";
    LATE tests QUO_4: "late usage turned loss into usage";
    LISTED tests QUO_4: "rejected events were listed";
    PRUNED tests QUO_4: "usage and a lease were pruned";
    UNREADABLE tests ALL_5: "an event needed a corrupt row";
    ROLLED_BY_TRADE tests QUO_5: "a trade started a new period before any sweep";
    LAPSED_ON_LEASE tests QUO_5: "allowance came back after its period";
    MISSED tests QUO_5: "a roll came more than a month late";
    LEAP tests QUO_5: "a period that started on a leap day was rolled in";
    NEW_YEAR tests QUO_5: "a roll crossed into a new year";
    CLEARED_LATE tests QUO_5: "a schedule was cleared after its allowance had lapsed";
    GRANT_REPEATED tests QUO_6: "an acquire or a consolidation was repeated";
    GRANT_ENDED tests QUO_6: "an acquire or a consolidation was repeated after its lease had ended";
    RELEASE_REPEATED tests QUO_6: "a release was repeated";
    DEPOSIT_REPEATED tests QUO_6: "a deposit was repeated";
    CONFLICT tests ALL_2: "a lease's id was reused for another request";
    FORFEITED tests QUO_7: "a sweep wrote off units";
    HELD_DOWN tests QUO_8: "a provisioner tried to undo an operator's suspension";
    PROVISIONED tests QUO_8: "a provisioner activated its own account";
    CLOSED tests QUO_8: "a closed account refused a change";
    RACED tests QUO_9: "an account with active leases was changed beside other work";
    HUGE tests ALL_5: "more than 2^62 units were granted";
    OVERFLOW tests ALL_5: "a deposit or overage would have passed 2^63-1";
    ALLOWANCE_REFUSED tests ALL_5: "an allowance would have passed 2^63-1";
    CUT tests ALL_9: "a lease was cut to its account's longest";
}

/// 2028-02-29 00:00 UTC.
const LEAP_DAY: Timestamp = Timestamp(1_835_395_200_000_000);

impl Search for QuotaSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str = "one account with a top-up of 1 and an allowance of 2, two leases, two events of one unit, and three clock readings across the end of a leap February";
    const UNSEEN_IN_PARTS: Option<&str> = Some(parts::UNSEEN);

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let when = &mut |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        match event {
            Event::Administer(call, told) => self.probe_administer(call, told, at, when),
            Event::Trade(call, told) => self.probe_trade(call, told, at.now, when),
            Event::Ingest(call, told) => {
                let is_rejected = |fate: &Fate| matches!(fate, Fate::Rejected(_));
                when(
                    told.fates.contains(&Fate::Accepted) && told.fates.iter().any(is_rejected),
                    MIXED,
                );
                for (usage, &fate) in call.events.iter().zip(&told.fates) {
                    let is_billed = fate == Fate::Accepted && usage.units > Amount::ZERO;
                    let is_late = matches!(usage.source, Source::Lease { id, .. }
                        if self.loans.get(&id).is_some_and(|loan| loan.end.is_some()));
                    when(is_billed && is_late, LATE);
                    when(is_billed && usage.source == Source::Overage, OVERAGE);
                    when(fate == Fate::Duplicate, DUPLICATE);
                    when(fate == Fate::Rejected(Reason::Overflow), OVERFLOW);
                    when(fate == Fate::Rejected(Reason::Unreadable), UNREADABLE);
                }
            }
            Event::Reclaim(_, told) => {
                when(told.iter().any(|lease| lease.loss.get() > 0), FORFEITED)
            }
            Event::Roll(_, told) => {
                for Rolled { account, deposited, period_end, .. } in told {
                    let ended = self.books[account].account.period_end;
                    when(ended.is_some_and(|ended| next_month(ended) < *period_end), MISSED);
                    when(LEAP_DAY <= at.now && *period_end == LEAP_DAY + Span::days(1), LEAP);
                    when(ended == Some(LEAP_DAY + Span::days(307)), NEW_YEAR);
                    when(deposited.is_none(), ALLOWANCE_REFUSED);
                }
            }
            Event::Prune(_, told) => {
                when(!told.leases.is_empty() && !told.usage.is_empty(), PRUNED)
            }
            Event::View(_, Ok(told)) => when(told.settled_usage < told.account.used, VIEWED),
            Event::Rejections(_, told) => when(!told.is_empty(), LISTED),
            _ => {}
        }
    }

    fn outcomes(&self, call: &Call, at: Moment) -> Vec<Event> {
        match call.clone() {
            Call::Administer(call) => {
                let (id, request) = identity(&call);
                let ways = self.calls.recall(&id, &request).into_iter();
                let ways = ways.chain([self.receipt(&call, at.now)]);
                ways.map(|told| Event::Administer(call.clone(), told)).collect()
            }
            Call::Trade(call) => vec![Event::Trade(call.clone(), self.answer(&call, at.now))],
            Call::Ingest(call) => {
                let (mut trial, mut told) = (self.excerpt(&call.events), Ingested::default());
                for event in &*call.events {
                    told.fates.push(trial.fate(event));
                    if told.fates.last() == Some(&Fate::Accepted) {
                        trial.bill(event, at.now);
                    }
                }
                vec![Event::Ingest(call, told)]
            }
            Call::Reclaim(call) => {
                let mut lapsed: Vec<_> = self.active().filter(|l| l.grace_ends <= at.now).collect();
                lapsed.sort_by_key(|loan| loan.grace_ends);
                let lapsed = lapsed.into_iter().map(|loan| {
                    let (account, loss) = (loan.call.account.clone(), narrow(loan.left()));
                    Reclaimed { account, id: loan.grant.id, loss }
                });
                let ways = choices(lapsed.collect()).into_iter();
                ways.map(|told| Event::Reclaim(call.clone(), told)).collect()
            }
            Call::Roll(call) => {
                let due =
                    self.books.iter().filter_map(|(name, book)| book.clone().roll(name, at.now));
                choices(due.collect())
                    .into_iter()
                    .map(|told| Event::Roll(call.clone(), told))
                    .collect()
            }
            Call::Prune(call) => {
                self.prunes(at.now).map(|told| Event::Prune(call.clone(), told)).collect()
            }
            Call::View(call) => vec![Event::View(call.clone(), self.view(&call.account))],
            Call::Lookup(call) => vec![Event::Lookup(call.clone(), self.lookup(&call.id).cloned())],
            Call::Rejections(call) => vec![Event::Rejections(call, Vec::new())],
            Call::Forget(call) => vec![Event::Forget(call.clone(), 0), Event::Forget(call, 1)],
        }
    }

    fn split(event: &Event) -> Vec<(Part, Event)> {
        parts::split(event)
    }

    fn reach(call: &Call) -> Part {
        parts::reach(call)
    }

    fn calls(&self) -> Vec<Call> {
        let account = || Text::from("a");
        let administer = |id: u128, change| {
            let (id, by) = (id.into(), Actor::operator("o"));
            Call::Administer(Administer { account: account(), id, by, change })
        };
        let trade = |deal| Call::Trade(Trade { account: account(), deal });
        let Some(book) = self.books.get("a") else {
            return vec![administer(0, Change::Create(Opening::active(1.into())))];
        };
        if book.account.schedule.is_none() {
            return vec![administer(1, Change::SetSchedule { allowance: Some(2.into()) })];
        }
        let mut calls = vec![Call::Roll(Roll { limit: 1 }), Call::Reclaim(Reclaim { limit: 2 })];
        let id = Id::from(book.fence.0.min(1) as u128);
        let ask = Ask { id, units: 2.into(), length: Span::seconds(60) };
        calls.push(trade(Deal::Acquire(ask)));
        for Loan { grant, .. } in self.loans.values() {
            for give in [0, 1, 2].map(|unspent| grant.with_unspent(unspent.into())) {
                calls.push(trade(Deal::Release(give)));
                calls.push(trade(Deal::Consolidate { give, ask, needed: 3.into() }));
            }
            let usage = Usage::new(self.billed.len().min(1) as u128, "a", grant.into(), 1.into());
            if self.fate(&usage) == Fate::Accepted {
                calls.push(Call::Ingest(Ingest { events: [usage.clone(), usage].into() }));
            }
        }
        calls
    }

    fn times() -> Vec<Timestamp> {
        let march = LEAP_DAY + Span::days(1);
        vec![march - Span::seconds(30), march, march + Span::seconds(90)]
    }
}

type When<'a> = &'a mut dyn FnMut(bool, Probe);

impl QuotaSpec {
    fn prunes(&self, now: Timestamp) -> impl Iterator<Item = Pruned> {
        let leases =
            self.loans.iter().filter(|(_, l)| l.end.is_some_and(|end| end.kept_until <= now));
        let usage =
            self.billed.iter().filter(|(_, kept)| !kept.is_pruned && kept.kept_until <= now);
        let usage = choices(usage.map(|(id, _)| *id).collect());
        choices(leases.map(|(id, _)| *id).collect()).into_iter().flat_map(move |leases| {
            let pruned = move |usage| Pruned { leases: leases.clone(), usage, rejections: 1 };
            usage.clone().into_iter().map(pruned)
        })
    }

    fn probe_administer(
        &self,
        call: &Administer,
        told: &Result<Done<Changed>, Refusal>,
        at: Moment,
        when: When,
    ) {
        let Some(book) = self.books.get(&call.account) else { return };
        let activates = call.change == Change::SetStatus { status: Status::Active };
        let is_own = call.by.role == Role::Provisioner && book.account.created_by == call.by;
        match told {
            Ok(Done { repeat: true, .. }) => {
                when(matches!(call.change, Change::Deposit { .. }), DEPOSIT_REPEATED)
            }
            Ok(_) => {
                when(is_own, PROVISIONED);
                let is_busy = self.active().any(|loan| loan.call.account == call.account);
                when(is_busy && at.alone.is_none(), RACED);
                let clears = call.change == Change::SetSchedule { allowance: None };
                when(
                    clears && book.is_due(at.now) && book.account.allowance.get() > 0,
                    CLEARED_LATE,
                );
            }
            Err(Refusal::Forbidden) => when(activates && is_own, HELD_DOWN),
            Err(Refusal::Inactive(_)) => when(true, CLOSED),
            Err(refusal) => when(matches!(refusal, Refusal::Overflow { .. }), OVERFLOW),
        }
    }

    fn probe_trade(
        &self,
        call: &Trade,
        told: &Result<Done<Traded>, Refusal>,
        now: Timestamp,
        when: When,
    ) {
        let Some(book) = self.books.get(&call.account) else { return };
        let given = call.deal.give().and_then(|give| self.loans.get(&give.id));
        match *told {
            Ok(Done { value: Traded::Granted(_), repeat: true }) => when(true, GRANT_REPEATED),
            Ok(Done { value: Traded::Released(_), repeat: true }) => when(true, RELEASE_REPEATED),
            Ok(Done { value: Traded::Granted(grant), .. }) => {
                when(book.is_due(now) && book.account.period_end.is_some(), ROLLED_BY_TRADE);
                when(grant.units.get() > 1 << 62, HUGE);
                when(
                    call.deal.ask().is_some_and(|ask| now + ask.length > grant.lease.expires_at),
                    CUT,
                );
                if let Deal::Consolidate { give, ask, needed } = call.deal {
                    when(grant.units == needed && needed > ask.units.max(give.unspent), RAISED);
                }
            }
            Ok(Done { value: Traded::Released(split), .. }) => {
                when(split.expired.get() > 0, LAPSED_ON_LEASE);
                when(given.is_some_and(|loan| loan.grant.lease.fence < book.fence), OLDER);
                when(given.is_some_and(|loan| loan.grant.lease.expires_at <= now), IN_GRACE);
            }
            Ok(Done { value: Traded::Recovered(split), .. }) => {
                when(split.credited.get() > 0, RECOVERED)
            }
            Err(Refusal::Ended(_)) => when(true, GRANT_ENDED),
            Err(Refusal::OutOnLease(_)) => {
                when(true, if given.is_some() { KEPT_INTACT } else { OUT_ON_LEASE })
            }
            Err(Refusal::Exhausted(_)) => when(true, EXHAUSTED),
            Err(Refusal::WrongFence) => when(true, WRONG_FENCE),
            Err(Refusal::TooMuch { .. }) => when(true, TOO_MUCH),
            Err(Refusal::Settled) => when(true, SETTLED),
            Err(Refusal::Lapsed { at }) => when(at == now, LAST_INSTANT),
            Err(refusal) => when(refusal == Refusal::Conflict && given.is_none(), CONFLICT),
        }
    }
}
