//! Leases that are driven by hand, well and badly.

use std::time::Duration;

use fencepost_core::{Fence, Id, Timestamp};
use fencepost_pg::quota::{Grant, Source, Usage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{ACCOUNTS, amount};
use crate::{Dice, Replica, Trouble, Work};

/// Every lease so far, so that any replica can present any old one.
#[derive(Default)]
pub(super) struct Leasing(Mutex<Vec<Lease>>);

#[derive(Clone, Copy)]
pub(super) struct Lease {
    account: &'static str,
    grant: Grant,
    /// What its holder believes it has left.
    left: u64,
}

/// What a holder does with its lease.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Word {
    verb: Verb,
    /// How many quarters of what is left it uses or returns. Five is one unit too many.
    quarters: u8,
    flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Release,
    Use,
    Consolidate { units: u64, needed: u64 },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Flaw {
    Fence,
    Account,
    Lease,
    Name,
}

/// An event under an id that others may have too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Event {
    id: u8,
    /// Its lease, counted back from the latest. Without one it is overage.
    back: Option<u32>,
    units: u64,
    flaw: Option<Flaw>,
}

fn flaw(dice: &mut Dice) -> Option<Flaw> {
    dice.chance(12)
        .then(|| dice.pick(&[Flaw::Fence, Flaw::Fence, Flaw::Account, Flaw::Lease, Flaw::Name]))
}

impl Word {
    pub fn draw(amounts: &[u64], dice: &mut Dice) -> Self {
        let (verb, quarters) = match dice.weighted(&[4, 4, 2]) {
            0 => (Verb::Release, dice.pick(&[4, 4, 4, 4, 2, 0, 5])),
            1 => (Verb::Use, dice.pick(&[1, 1, 2, 4, 0, 5])),
            _ => {
                let (units, needed) =
                    (dice.pick(amounts), dice.pick(amounts) * u64::from(dice.chance(60)));
                (Verb::Consolidate { units, needed }, dice.pick(&[4, 4, 1, 0, 5]))
            }
        };
        Self { verb, quarters, flaw: flaw(dice) }
    }
}

impl Event {
    pub fn draw(amounts: &[u64], dice: &mut Dice) -> Self {
        let id = dice.skewed(24) as u8;
        // An id mostly goes with the same units, so that there are duplicates as well as conflicts.
        let units = if dice.chance(80) { amounts[usize::from(id) % 3] } else { dice.pick(amounts) };
        Self { id, back: dice.chance(60).then(|| dice.skewed(8)), units, flaw: flaw(dice) }
    }
}

impl Lease {
    fn with(mut self, flaw: Option<Flaw>) -> Self {
        match flaw {
            Some(Flaw::Fence) => self.grant.lease.fence = Fence(self.grant.lease.fence.0 ^ 1),
            Some(Flaw::Account) => {
                self.account = ACCOUNTS[usize::from(self.account == ACCOUNTS[0])]
            }
            Some(Flaw::Lease) => self.grant.id.0[0] ^= 0xFF,
            Some(Flaw::Name) => self.account = "no\0such",
            None => {}
        }
        self
    }
}

impl Leasing {
    pub async fn acquire(
        &self,
        replica: &Replica,
        account: &'static str,
        id: Option<u8>,
        units: u64,
        length_s: u32,
    ) -> Result<Lease, Trouble> {
        let (quota, length) = (replica.quota(), Duration::from_secs(length_s.into()));
        let granted = match id {
            Some(id) => quota.acquire_once(u128::from(id), account, amount(units), length).await,
            None => quota.acquire(account, amount(units), length).await,
        };
        Ok(self.note(account, granted?.value))
    }

    pub fn earlier(&self, back: u32) -> Option<Lease> {
        self.0.lock().iter().rev().nth(back as usize).copied()
    }

    /// Says the word, and gives the lease to go on with.
    pub async fn say(&self, replica: &Replica, lease: Lease, word: Word) -> Lease {
        let (quota, Lease { account, grant, left }) = (replica.quota(), lease.with(word.flaw));
        let units = amount(match word.quarters {
            quarters @ 0..=4 => (u128::from(left) * u128::from(quarters)).div_ceil(4) as u64,
            _ => left + 1,
        });
        match word.verb {
            Verb::Release => drop(quota.release(account, &grant, units).await),
            Verb::Use => {
                let usage = Usage::new(replica.fresh_id(), account, Source::from(&grant), units);
                if quota.ingest([usage]).await.is_ok() && word.flaw.is_none() {
                    return Lease { left: left.checked_sub(units.get()).unwrap_or(left), ..lease };
                }
            }
            Verb::Consolidate { units: asked, needed } => {
                let next = quota.consolidate(account, &grant, units, amount(asked), amount(needed));
                if let Ok(next) = next.await {
                    return self.note(account, next.value);
                }
            }
        }
        lease
    }

    pub async fn report(&self, replica: &Replica, account: &str, events: &[Event]) -> Work {
        let usage = |event: &Event| {
            let lease = event.back.and_then(|back| self.earlier(back)).map(|l| l.with(event.flaw));
            let (account, source) =
                lease.map_or((account, Source::Overage), |l| (l.account, Source::from(&l.grant)));
            let mut usage = Usage::new(u128::from(event.id), account, source, amount(event.units));
            if event.id % 4 == 1 {
                let time = if event.flaw.is_some() { Timestamp(-1) } else { Timestamp::MAX };
                (usage.occurred_at, usage.credential) = (Some(time), Some(Id::from(7)));
                usage.revision = Some([event.id; 32]);
            }
            usage
        };
        replica.quota().ingest(events.iter().map(usage).collect::<Vec<_>>()).await?;
        Ok(())
    }

    fn note(&self, account: &'static str, grant: Grant) -> Lease {
        let lease = Lease { account, grant, left: grant.units.get() };
        self.0.lock().push(lease);
        lease
    }
}
