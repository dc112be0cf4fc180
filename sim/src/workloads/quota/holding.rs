//! Real holders, and the world outside that sees what they really spend (QUO-7).

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::quota::{Trade, Traded};
use fencepost_core::{Amount, Done, Id, Span};
use fencepost_models::quota::QUO_7;
use fencepost_models::{Verdict, probes, require};
use fencepost_pg::access::Mode;
use fencepost_pg::quota::{Denied, Fate, Holder, Holding, MAX_EVENTS, Reason, Source, Usage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::amount;
use crate::trace::CallRecord;
use crate::{Dice, Replica, Work};

probes! {
    REFILLED tests QUO_7: "a holder spent from a second lease";
    REFUNDED tests QUO_7: "a debit was dropped before its work started";
    RAN_OVER tests QUO_7: "an elastic holder ran into overage";
    BUFFER_FULL tests QUO_7: "a holder denied because its buffer was full";
    UNREPORTED tests QUO_7: "a holder ended with usage unreported";
    RELEASED_LATE tests QUO_7: "a holder released a lease that a sweep had reclaimed";
    LOSSLESS tests QUO_7: "holders spent, shut down in time and left no loss";
}

/// The account that holders spend.
pub(super) const HELD: &str = "held";
const MARGIN: Duration = Duration::from_millis(300);

/// One holder's life.
#[derive(Serialize, Deserialize)]
pub(super) struct Shift {
    block: u64,
    lease_s: u32,
    buffer: u32,
    flush_ms: u32,
    drain_ms: u32,
    cap: Option<u64>,
    requests: Vec<Request>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Request {
    wait_ms: u32,
    units: u64,
    patience_ms: u32,
    /// How long the debit stays open.
    open_ms: u32,
    is_dropped: bool,
}

impl Shift {
    pub fn draw(amounts: &[u64], dice: &mut Dice) -> Self {
        let request = |dice: &mut Dice| Request {
            wait_ms: dice.pick(&[0, 0, 0, 1, 3, 10, 450]),
            units: amounts[dice.skewed(4) as usize],
            patience_ms: dice.pick(&[0, 50]),
            open_ms: if dice.chance(15) { dice.pick(&[2, 2, 1_100]) } else { 0 },
            is_dropped: dice.chance(15),
        };
        Self {
            block: dice.pick(amounts),
            lease_s: dice.pick(&[1, 2, 60]),
            buffer: dice.pick(&[1, 3, 1_000, 1_000]),
            flush_ms: dice.pick(&[20, 1_000]),
            drain_ms: dice.pick(&[0, 5_000, 60_000, 60_000]),
            cap: dice.chance(35).then(|| dice.pick(amounts)),
            requests: (0..dice.pick(&[2, 6, 16])).map(|_| request(dice)).collect(),
        }
    }

    fn settings(&self) -> Holding {
        let millis = |count: u32| Duration::from_millis(count.into());
        Holding {
            block: amount(self.block.max(1)),
            low_water: amount(self.block / 4),
            lease: Duration::from_secs(self.lease_s.max(1).into()),
            margin: MARGIN,
            buffer: self.buffer.max(1),
            flush: millis(self.flush_ms.max(20)),
            retry: millis(400),
            drain: millis(self.drain_ms),
            mode: self.cap.map_or(Mode::Strict, |cap| Mode::Elastic { cap: amount(cap) }),
        }
    }
}

/// What all holders have spent. It outlives their crashes.
#[derive(Default)]
pub(super) struct Spending(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// Each event, and whether its holder claimed to have reported it.
    spent: Vec<(Usage, bool)>,
    /// When each lease was last debited.
    debited: BTreeMap<Id, Duration>,
    /// How many holders have, or may have, a reason to leave loss.
    excuses: u32,
    has_periods: bool,
}

impl Spending {
    pub fn note_schedule(&self) {
        self.0.lock().has_periods = true;
    }

    pub async fn hold(&self, replica: &Replica, shift: Shift) -> Work {
        let (settings, began) = (shift.settings(), replica.environment.clock());
        let holder = replica.quota().holder(HELD, settings)?;
        self.0.lock().excuses += 1;
        let (mut own, mut verdict) = (Vec::new(), Ok(()));
        let serve = async { verdict = self.serve(replica, &holder, &shift, &mut own).await };
        let is_finished = holder.run(serve).await.is_ok();
        verdict?;

        let (seen, passed) = (&mut *self.0.lock(), replica.environment.clock().since(began));
        own.iter().for_each(|&place| seen.spent[place].1 = is_finished);
        seen.excuses -= u32::from(is_finished);
        let overage =
            own.iter().map(|&place| &seen.spent[place].0).filter(|u| u.source == Source::Overage);
        let overage: u128 = overage.map(|usage| u128::from(usage.units.get())).sum();
        let periods = if seen.has_periods { 3 + passed.0.max(0) / Span::days(28).0 } else { 1 };
        if overage > u128::from(shift.cap.unwrap_or(0)) * periods as u128 {
            return Err(QUO_7.broken("a holder passed its overage cap").into());
        }
        Ok(())
    }

    async fn serve(
        &self,
        replica: &Replica,
        holder: &Holder,
        shift: &Shift,
        own: &mut Vec<usize>,
    ) -> Verdict {
        let (mut first_debits, settings) = (BTreeMap::<Id, Duration>::new(), shift.settings());
        for request in &shift.requests {
            replica.wait(request.wait_ms).await;
            let patience = Duration::from_millis(request.patience_ms.into());
            let debit = match holder.debit_within(amount(request.units), patience).await {
                Ok(debit) => debit,
                Err(denied) => {
                    (denied == Denied::BufferFull).then(|| replica.hit(BUFFER_FULL));
                    continue;
                }
            };
            let debited_at = replica.elapsed();
            replica.wait(request.open_ms).await;
            if request.is_dropped {
                replica.hit(REFUNDED);
                continue;
            }
            let usage = debit.spend();
            if let Source::Lease { id, .. } = usage.source {
                let age = debited_at - *first_debits.entry(id).or_insert(debited_at);
                require!(
                    QUO_7,
                    age < settings.lease - settings.margin,
                    "a lease was spent inside its margin"
                );
                self.0.lock().debited.insert(id, debited_at);
                (first_debits.len() > 1).then(|| replica.hit(REFILLED));
            } else {
                replica.hit(RAN_OVER);
            }
            let spent = &mut self.0.lock().spent;
            own.push(spent.len());
            spent.push((usage, false));
        }
        Ok(())
    }

    /// Bills all that was really spent. If every event fits its lease, no unit was spent twice.
    pub async fn reconcile(&self, replica: &Replica) -> Work {
        let (spent, excuses) = {
            let seen = self.0.lock();
            (seen.spent.clone(), seen.excuses)
        };
        for spent in spent.chunks(MAX_EVENTS as usize) {
            let events: Vec<Usage> = spent.iter().map(|(usage, _)| usage.clone()).collect();
            let fates = replica.quota().ingest(events).await?.fates;
            for (&(_, is_reported), fate) in spent.iter().zip(fates) {
                match fate {
                    Fate::Duplicate | Fate::Rejected(Reason::Overflow) => {}
                    Fate::Accepted if !is_reported => replica.hit(UNREPORTED),
                    Fate::Accepted => return Err(QUO_7.broken("a holder lost usage").into()),
                    Fate::Rejected(reason) => {
                        return Err(QUO_7
                            .broken(format!("a holder spent what it did not hold: {reason}"))
                            .into());
                    }
                }
            }
        }
        let loss = replica.quota().view(HELD).await?.account.loss;
        if excuses == 0 && loss > Amount::ZERO {
            return Err(QUO_7.broken(format!("holders that shut down in time lost {loss}")).into());
        }
        (excuses == 0 && !spent.is_empty()).then(|| replica.hit(LOSSLESS));
        replica.review(|calls| self.review(replica, calls))
    }

    /// Checks that each lease was counted from its first asking, and not spent once it was offered back.
    fn review(&self, replica: &Replica, calls: &[CallRecord]) -> Verdict {
        let (debited, mut first_asked) = (&self.0.lock().debited, BTreeMap::new());
        for call in calls {
            let (Some((Trade { account, deal }, told)), now) =
                (call.of::<Trade>(), call.invoked.time())
            else {
                continue;
            };
            if let (HELD, Some(Ok(Done { value: Traded::Recovered(_), .. }))) = (&**account, told) {
                replica.hit(RELEASED_LATE);
            }
            let is_over = |id, end| debited.get(&id).is_none_or(|&last| last <= end);
            let is_idle = deal.give().is_none_or(|give| is_over(give.id, now));
            require!(QUO_7, is_idle, "a lease was spent after it was offered back");
            let asked = deal.ask().map_or(now, |ask| *first_asked.entry(ask.id).or_insert(now));
            if let Some(Ok(Done { value: Traded::Granted(grant), .. })) = told {
                let length = grant.lease.expires_at.since(grant.granted_at).duration();
                let is_timely = is_over(grant.id, asked + length - MARGIN.min(length / 2));
                require!(QUO_7, is_timely, "a lease was spent for too long after it was asked for");
            }
        }
        Ok(())
    }
}
