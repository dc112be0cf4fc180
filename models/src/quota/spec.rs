//! What each call to the ledger may answer, and what always holds.

use std::collections::BTreeSet;

use fencepost_core::quota::*;
use fencepost_core::{Done, Timestamp};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_4, ALL_5, ALL_7};
use crate::{About, Moment, Spec, Verdict, require};

type Told<T> = Result<Done<T>, Refusal>;

impl Spec for QuotaSpec {
    type Protocol = Quota;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs", "calendar.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        match event {
            Event::Administer(call, told) => self.check_administer(call, told, at)?,
            Event::Trade(call, told) => self.check_trade(call, told, at)?,
            Event::Ingest(call, told) => self.check_ingest(call, told, at)?,
            Event::Reclaim(call, told) => self.check_reclaim(call, told, at)?,
            Event::Roll(call, told) => self.check_roll(call, told, at)?,
            Event::Prune(call, told) => self.check_prune(call, told, at)?,
            Event::View(call, told) => {
                require!(QUO_1, *told == self.view(&call.account), "a view shows no real moment");
            }
            Event::Lookup(call, told) => {
                require!(QUO_4, told.as_ref() == self.lookup(&call.id), "usage is not as billed");
            }
            Event::Rejections(call, told) => self.check_rejections(call, told)?,
            Event::Forget(call, told) => require!(ALL_7, *told <= call.limit, "a sweep overran"),
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Administer(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Trade(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Ingest(_, told) => told.fates.iter().any(|fate| *fate != Fate::Duplicate),
            Event::Reclaim(_, told) => !told.is_empty(),
            Event::Roll(_, told) => !told.is_empty(),
            Event::Prune(_, told) => *told != Pruned::default(),
            Event::Forget(_, count) => *count > 0,
            Event::View(..) | Event::Lookup(..) | Event::Rejections(..) => false,
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        self.change(event, at.now);
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        for (name, new) in &after.books {
            let Ledger { granted, settled_usage, account, .. } =
                after.view(name).expect("it exists");
            let terms = [granted, settled_usage, account.loss, account.expired];
            let placed = new.balance() + terms.into_iter().map(wide).sum::<i128>();
            require!(QUO_1, placed == new.funded(), "{name:?} does not balance");
            let Some(old) = before.books.get(name) else { continue };
            require!(QUO_2, new.fence >= old.fence, "the fence of {name:?} fell");
            require!(QUO_5, account.expired >= old.account.expired, "lapsed units came back");
            require!(QUO_5, account.period_end >= old.account.period_end, "a period came again");
            let is_reopened =
                old.account.status == Status::Closed && account.status != Status::Closed;
            require!(QUO_8, !is_reopened, "{name:?} was closed, and no longer is");
        }
        let mut fences = BTreeSet::new();
        for (id, loan) in &after.loans {
            let is_unique = fences.insert((&loan.call.account, loan.grant.lease.fence));
            require!(QUO_2, is_unique, "two leases share a fence");
            require!(QUO_3, loan.left() >= 0, "a lease gave out more than its grant");
            let ended = before.loans.get(id).and_then(|old| old.end);
            let causes = [ended, loan.end].map(|end| Some(end?.cause));
            let is_late_release = causes == [Some(EndCause::Sweep), Some(EndCause::Release)];
            let is_allowed = ended.is_none() || ended == loan.end || is_late_release;
            require!(QUO_3, is_allowed, "lease {id} was settled twice: {causes:?}");
        }
        Ok(())
    }

    fn settled(&self) -> Verdict {
        match self.active().next() {
            Some(loan) => Err(QUO_3.broken(format!("lease {} was never settled", loan.grant.id))),
            None => Ok(()),
        }
    }
}

impl QuotaSpec {
    /// The receipt of a call that is not a repeat. The access model says what it republishes.
    pub(crate) fn receipt(&self, call: &Administer, now: Timestamp) -> Told<Changed> {
        let (before, after) = (self.account(&call.account).cloned(), self.administer(call, now)?);
        Ok(Done::first(Changed {
            before,
            after: after.account,
            republished: 0,
            unreadable: Vec::new(),
        }))
    }

    fn check_administer(&self, call: &Administer, told: &Told<Changed>, at: Moment) -> Verdict {
        let (id, request) = identity(call);
        let verdict =
            self.calls.check(&id, &request, told, || match (told, self.receipt(call, at.now)) {
                (Ok(Done { value: told, .. }), Ok(Done { value: real, .. })) => {
                    require!(
                        QUO_9,
                        told.before == real.before,
                        "a receipt misstates what was before"
                    );
                    require!(
                        QUO_9,
                        told.after == real.after,
                        "a receipt misstates what came after"
                    );
                    Ok(())
                }
                (Err(told), Err(real)) if *told == real => Ok(()),
                (_, Err(Refusal::Overflow { .. })) => {
                    Err(ALL_5.broken("an overflow was not refused"))
                }
                _ => Err(QUO_8.broken("an administrative call was misjudged")),
            });
        let is_deposit = matches!(call.change, Change::Deposit { .. });
        verdict.map_err(|violation| match violation.invariant {
            ALL_2 if is_deposit => QUO_6.broken(violation.problem),
            _ => violation,
        })
    }

    /// The one answer to a trade.
    pub(super) fn answer(&self, call: &Trade, now: Timestamp) -> Told<Traded> {
        let repeat =
            |is_same: bool, first| is_same.then_some(Done::repeat(first)).ok_or(Refusal::Conflict);
        if !self.books.contains_key(&call.account) {
            return Err(Refusal::UnknownAccount);
        } else if let Some(loan) = call.deal.ask().and_then(|ask| self.loans.get(&ask.id)) {
            let has_ended = loan.end.is_some() || now >= loan.grant.lease.expires_at;
            if loan.call == *call && has_ended {
                return Err(Refusal::Ended(loan.grant));
            }
            return repeat(loan.call == *call, Traded::Granted(loan.grant));
        } else if let Deal::Release(give) = call.deal
            && let Some(loan @ Loan { end: Some(end), .. }) = self.loans.get(&give.id)
            && end.cause == EndCause::Release
            && (&loan.call.account, loan.grant.lease.fence) == (&call.account, give.fence)
        {
            return repeat(end.unspent == give.unspent, Traded::Released(end.split));
        }
        self.trade(call, now).map(|(traded, ..)| Done::first(traded))
    }

    fn check_trade(&self, call: &Trade, told: &Told<Traded>, at: Moment) -> Verdict {
        use Traded::Granted;
        let real = self.answer(call, at.now);
        // Another account may have taken the lease's id while this call was being refused.
        let taken = call.deal.ask().and_then(|ask| self.loans.get(&ask.id));
        if at.alone.is_none()
            && taken.is_some_and(|loan| loan.call.account != call.account)
            && let Err(refusal) = told
            && self.trade(call, at.now).err() == Some(*refusal)
        {
            return Ok(());
        }
        let is_recalled = |answer| {
            matches!(
                answer,
                Ok(Done { repeat: true, .. }) | Err(Refusal::Conflict | Refusal::Ended(_))
            )
        };
        let is_due = self.books.get(&call.account).is_some_and(|book| book.is_due(at.now));
        let (broken, problem) = match (told.map(|done| done.value), real.map(|done| done.value)) {
            _ if *told == real => return Ok(()),
            _ if is_recalled(*told) || is_recalled(real) => {
                (QUO_6, "a repeat and a first call were confused")
            }
            (Ok(Granted(told)), Ok(Granted(real))) if told.lease.fence != real.lease.fence => {
                (QUO_2, "a grant did not get the next fence")
            }
            (Ok(Granted(told)), Ok(Granted(real))) if told.lease != real.lease => {
                (ALL_4, "a lease has the wrong expiry")
            }
            (Err(Refusal::WrongFence), _) | (_, Err(Refusal::WrongFence)) => {
                (QUO_2, "a fence was misjudged")
            }
            (_, Err(Refusal::Inactive(_))) => {
                (QUO_8, "an account that is not active was not refused")
            }
            _ if is_due => (QUO_5, "a trade did not start the new period as it should"),
            (Ok(Granted(_)), _) | (_, Ok(Granted(_))) => {
                (QUO_3, "a grant does not follow the policy")
            }
            _ => (QUO_3, "a release was misjudged"),
        };
        Err(broken.broken(problem))
    }

    fn check_ingest(&self, call: &Ingest, told: &Ingested, at: Moment) -> Verdict {
        require!(QUO_4, told.fates.len() == call.events.len(), "an event got no answer");
        let mut trial = self.excerpt(&call.events);
        for (event, &fate) in call.events.iter().zip(&told.fates) {
            let real = trial.fate(event);
            let is_excused = fate == Fate::Rejected(Reason::Unreadable) && at.damaged
                || at.alone.is_none() && trial.may_have_raced(event, fate, real);
            let broken = match real {
                Fate::Rejected(Reason::TooMuch) => QUO_3,
                Fate::Rejected(Reason::WrongFence) => QUO_2,
                _ => QUO_4,
            };
            require!(broken, fate == real || is_excused, "an event was {fate:?}, but is {real:?}");
            if fate == Fate::Accepted {
                trial.bill(event, at.now);
            }
        }
        Ok(())
    }

    /// Whether `fate` was right just before a commit that the event's account does not guard.
    fn may_have_raced(&self, event: &Usage, fate: Fate, real: Fate) -> bool {
        let known = self.billed.get(&event.id);
        match (fate, real) {
            (Fate::Accepted | Fate::Duplicate | Fate::Rejected(Reason::Conflict), _) => false,
            (Fate::Rejected(Reason::UnknownAccount), _) => true,
            (_, Fate::Rejected(Reason::Conflict)) => {
                known.is_some_and(|known| known.usage.account != event.account)
            }
            (Fate::Rejected(told), Fate::Rejected(real)) => matches!(
                (told, real),
                (Reason::UnknownLease, Reason::WrongAccount)
                    | (Reason::WrongAccount, Reason::UnknownLease)
            ),
            _ => false,
        }
    }

    fn check_reclaim(&self, call: &Reclaim, told: &[Reclaimed], at: Moment) -> Verdict {
        for Reclaimed { account, id, loss } in told {
            let loan = self.loans.get(id).filter(|loan| loan.call.account == *account);
            let Some(loan) = loan.filter(|loan| loan.end.is_none()) else {
                return Err(QUO_3.broken("a sweep settled a lease that was not active"));
            };
            require!(ALL_4, loan.grace_ends <= at.now, "a lease was reclaimed inside its grace");
            require!(QUO_7, wide(*loss) == loan.left(), "a sweep did not write off the rest");
        }
        let due = self.active().map(|loan| (loan.grant.id, loan.grace_ends));
        check_sweep(told.iter().map(|lease| lease.id), due, call.limit, at)
    }

    fn check_roll(&self, call: &Roll, told: &[Rolled], at: Moment) -> Verdict {
        for rolled in told {
            let book = self.books.get(&rolled.account).cloned();
            let real = book.and_then(|mut book| book.roll(&rolled.account, at.now));
            require!(QUO_5, real.is_some(), "{:?} was rolled in mid-period", rolled.account);
            require!(
                QUO_5,
                real.as_ref() == Some(rolled),
                "{:?} was rolled wrongly",
                rolled.account
            );
        }
        let due = self.books.iter().filter_map(|(name, book)| Some((name, book.roll_at()?)));
        check_sweep(told.iter().map(|rolled| &rolled.account), due, call.limit, at)
    }

    fn check_prune(&self, call: &Prune, told: &Pruned, at: Moment) -> Verdict {
        for loan in told.leases.iter().filter_map(|id| self.loans.get(id)) {
            let is_old = loan.end.is_some_and(|end| end.kept_until <= at.now);
            require!(QUO_6, is_old, "a lease was pruned before its time");
        }
        for billed in told.usage.iter().filter_map(|id| self.billed.get(id)) {
            require!(QUO_4, billed.kept_until <= at.now, "usage was pruned before its time");
        }
        require!(ALL_7, told.rejections <= call.limit, "a sweep passed its limit");
        let leases = self.loans.iter().filter_map(|(id, loan)| Some((id, loan.end?.kept_until)));
        check_sweep(told.leases.iter(), leases, call.limit, at)?;
        let usage = self.billed.iter().filter(|(_, billed)| !billed.is_pruned);
        check_sweep(
            told.usage.iter(),
            usage.map(|(id, kept)| (id, kept.kept_until)),
            call.limit,
            at,
        )
    }

    fn check_rejections(&self, call: &Rejections, told: &[Rejection]) -> Verdict {
        let places = told.iter().map(|listed| Some((listed.rejected_at, listed.id)));
        let is_in_order = [call.after].into_iter().chain(places).is_sorted_by(|a, b| a < b);
        require!(QUO_4, is_in_order, "rejections are out of order");
        require!(ALL_7, told.len() <= call.limit as usize, "a page passed its limit");
        let is_same = |known: &Rejected, listed: &Rejection| {
            (&known.usage, known.reason) == (&listed.usage, listed.reason)
        };
        for listed in told {
            let is_real = self.rejected.iter().any(|known| is_same(known, listed));
            require!(QUO_4, is_real, "an event is listed that was never rejected like that");
        }
        if call.after.is_none() && told.len() < call.limit as usize {
            for known in self.rejected.iter().filter(|known| known.kept_until.is_some()) {
                let is_listed = told.iter().any(|listed| is_same(known, listed));
                require!(QUO_4, is_listed, "a rejected event was not kept");
            }
        }
        Ok(())
    }
}

/// A sweep takes each thing once and keeps to its limit. Alone, it takes the oldest that are due.
fn check_sweep<K: Ord>(
    taken: impl ExactSizeIterator<Item = K>,
    times: impl Iterator<Item = (K, Timestamp)>,
    limit: u32,
    at: Moment,
) -> Verdict {
    let (count, taken) = (taken.len(), taken.collect::<BTreeSet<K>>());
    require!(ALL_7, count == taken.len(), "a sweep took something twice");
    require!(ALL_7, count <= limit as usize, "a sweep passed its limit");
    let Some(since) = at.alone else { return Ok(()) };
    let (swept, left): (Vec<_>, Vec<_>) = times.partition(|(key, _)| taken.contains(key));
    for (_, due_at) in left.iter().filter(|(_, due_at)| *due_at <= since) {
        require!(ALL_7, count == limit as usize, "a sweep with room left due work behind");
        require!(
            ALL_7,
            swept.iter().all(|(_, time)| time <= due_at),
            "a sweep passed over older work"
        );
    }
    Ok(())
}
