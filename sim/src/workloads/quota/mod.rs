//! Traffic for the quota ledger: leases driven by hand, real holders, sweepers and administrators.

mod admin;
mod holding;
mod leasing;
mod words;

use std::{sync::Arc, time::Duration};

use fencepost_core::quota::tables::{AccountRow, LeaseRow, UsageRow};
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{Amount, AnyCommand, AnyOutcome, Id, Span};
use fencepost_models::Probe;
use fencepost_models::quota::QuotaSpec;
use fencepost_pg::Error;
use fencepost_pg::quota::{Actor, Opening, Refusal};
use serde::{Deserialize, Serialize};

use self::admin::{Edit, Rules};
use self::holding::{HELD, Shift, Spending};
use self::leasing::{Event, Leasing, Word};
pub(super) use self::{admin::Order, words::short};
use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::{Damage, Dice, Oracle, Replica, Work, Workload};

/// The last is never prepared: it is missing until an administrator creates it.
pub(super) const ACCOUNTS: [&str; 4] = ["acme", "Ünï/co", HELD, "late"];

/// The quota ledger's workload.
pub struct QuotaWorkload {
    setup: Setup,
    leasing: Leasing,
    spending: Spending,
    /// Each operation has a clone of this until its background work is flushed, or its replica ends.
    unflushed: Arc<()>,
}

/// Keeps `token` until the background work that an operation leaves behind has finished.
struct FlushGuard<'a> {
    replica: &'a Replica,
    token: Arc<()>,
}

impl Drop for FlushGuard<'_> {
    fn drop(&mut self) {
        let client = self.replica.client.clone();
        let token = self.token.clone();
        self.replica.spawn(async move {
            client.flush().await;
            drop(token);
        });
    }
}

/// What is fixed for a run of the quota ledger.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The amounts that operations choose from.
    amounts: Vec<u64>,
    balance: u64,
    allowance: Option<u64>,
    rules: Option<Rules>,
    /// How many accounts the traffic is spread over.
    accounts: u32,
    mix: Vec<u32>,
}

/// An operation on one of the accounts.
#[derive(Serialize, Deserialize)]
pub struct Op {
    account: u8,
    #[serde(flatten)]
    action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    /// Acquires, under a shared identity if it has one, and says the words, each after its wait.
    Lease {
        id: Option<u8>,
        units: u64,
        length_s: u32,
        words: Vec<(u32, Word)>,
    },
    /// Says a word on an earlier lease, counted back from the latest.
    Echo {
        back: u32,
        word: Word,
    },
    Report(Vec<Event>),
    Administer(Order),
    /// Runs a real holder.
    Hold(Shift),
    /// Takes so many views, one after another.
    View(u8),
    Reclaim(u32),
    Roll(u32),
    Prune(u32),
    /// Runs a real sweeper for a while.
    Sweep {
        limit: u32,
        for_ms: u32,
    },
    Inspect {
        event: u8,
        page: u32,
    },
    /// Lets so many seconds pass on the database's clock.
    Skip(u32),
    Forget,
}

impl Workload for QuotaWorkload {
    const NAME: &str = "quota";
    const PROBES: &[Probe] = holding::PROBES;
    const PLANTS: &[Plant] = plants::quota::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("QUO-2", "miswrite:quota.administer.write:fence"),
        ("QUO-3", "miswrite:quota.reclaim.settle:forget_at"),
        ("QUO-4", "drop-write:quota.ingest.insert"),
        ("QUO-5", "skip:quota.trade.lock"),
        ("QUO-8", "skip:quota.administer.lock"),
        ("QUO-9", "drop-write:audit.insert"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["holding.rs"];
    const DAMAGE: &[Damage] = &[
        Damage {
            table: AccountRow::TABLE,
            column: AccountRow::status.0,
            value: || Value::Text("held".into()),
        },
        Damage {
            table: AccountRow::TABLE,
            column: AccountRow::top_ups.0,
            value: || Value::Int(-1),
        },
        Damage { table: LeaseRow::TABLE, column: LeaseRow::used.0, value: || Value::Int(-1) },
        Damage { table: UsageRow::TABLE, column: UsageRow::units.0, value: || Value::Int(-1) },
    ];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<QuotaSpec>()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        let most = Amount::MAX.get();
        let amounts = match dice.below(4) {
            0 => vec![1, 1, 2, 3, 5],
            1 => vec![1, 100, most / 2 + 2, most - 100, most],
            _ => vec![1, 7, 40, 100, 1_000],
        };
        Setup {
            balance: dice.pick(&[0, amounts[2], amounts[3], amounts[4], amounts[4]]),
            allowance: dice.chance(60).then(|| dice.pick(&amounts)),
            rules: dice.chance(85).then(|| Rules::draw(dice)),
            accounts: dice.pick(&[1, 2, 4, 4]),
            mix: dice.swarm(1, &[14, 4, 5, 8, 2, 5, 2, 2, 2, 1, 1, 2, 1]),
            amounts,
        }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let (amounts, limit) = (&setup.amounts, dice.pick(&[1, 2, 256]));
        let mut account = dice.skewed(setup.accounts) as u8;
        let action = match dice.weighted(&setup.mix) {
            0 => {
                let wait_ms = |dice: &mut Dice| dice.pick(&[0, 0, 0, 0, 2, 5, 1_000, 2_000]);
                let count = dice.pick(&[0, 1, 2, 2, 3, 4]);
                Action::Lease {
                    id: dice.chance(20).then(|| dice.below(4) as u8),
                    units: dice.pick(amounts),
                    length_s: dice.pick(&[1, 1, 2, 60, 1_000]),
                    words: (0..count).map(|_| (wait_ms(dice), Word::draw(amounts, dice))).collect(),
                }
            }
            1 => Action::Echo { back: dice.skewed(12), word: Word::draw(amounts, dice) },
            2 => Action::Report(
                (0..dice.pick(&[1, 2, 6])).map(|_| Event::draw(amounts, dice)).collect(),
            ),
            3 => {
                account = if dice.chance(30) { dice.pick(&[2, 3, 3]) } else { account };
                Action::Administer(Order::draw(amounts, dice))
            }
            4 => Action::Hold(Shift::draw(amounts, dice)),
            5 => Action::View(dice.pick(&[1, 1, 6])),
            6 => Action::Reclaim(limit),
            7 => Action::Roll(limit),
            8 => Action::Prune(limit),
            9 => Action::Sweep { limit, for_ms: dice.pick(&[5, 100, 3_000]) },
            10 => Action::Inspect { event: dice.below(8) as u8, page: dice.pick(&[1, 100, 100]) },
            11 => Action::Skip(dice.pick(&[1, 2, 30, 60, 86_400, 30 * 86_400])),
            _ => Action::Forget,
        };
        Op { account, action }
    }

    fn new(setup: Setup) -> Self {
        Self {
            setup,
            leasing: Leasing::default(),
            spending: Spending::default(),
            unflushed: Arc::default(),
        }
    }

    async fn prepare(&self, replica: &Replica) -> Work {
        let (admin, setup) = (replica.quota().admin(Actor::operator("ops")), &self.setup);
        for account in &ACCOUNTS[..3] {
            admin.create(account, Opening::active(amount(setup.balance))).await?;
            if let Some(rules) = setup.rules.or((*account == HELD).then_some(Rules::USUAL)) {
                admin.set_policy(account, rules.policy(account)).await?;
            }
            if let Some(allowance) = setup.allowance {
                admin.set_schedule(account, Some(amount(allowance))).await?;
                self.spending.note_schedule();
            }
        }
        Ok(())
    }

    async fn perform(&self, replica: &Replica, Op { account, action }: Op) -> Work {
        let (quota, account) = (replica.quota(), ACCOUNTS[usize::from(account) % ACCOUNTS.len()]);
        // Only holders lease from their account, so that its loss is theirs to answer for.
        let by_hand = if account == HELD { ACCOUNTS[0] } else { account };
        let _flush_guard = FlushGuard { replica, token: self.unflushed.clone() };
        match action {
            Action::Lease { id, units, length_s, words } => {
                let mut lease = self.leasing.acquire(replica, by_hand, id, units, length_s).await?;
                for (wait_ms, word) in words {
                    replica.wait(wait_ms).await;
                    lease = self.leasing.say(replica, lease, word).await;
                }
            }
            Action::Echo { back, word } => {
                if let Some(lease) = self.leasing.earlier(back) {
                    self.leasing.say(replica, lease, word).await;
                }
            }
            Action::Report(events) => self.leasing.report(replica, by_hand, &events).await?,
            Action::Administer(order) => {
                if let Edit::Schedule(Some(_)) = order.edit {
                    self.spending.note_schedule();
                }
                order.give(replica, account).await?;
            }
            Action::Hold(shift) => self.spending.hold(replica, shift).await?,
            Action::View(count) => {
                for _ in 0..count {
                    quota.view(account).await?;
                }
            }
            Action::Reclaim(limit) => drop(quota.reclaim(limit).await?),
            Action::Roll(limit) => drop(quota.roll(limit).await?),
            Action::Prune(limit) => drop(quota.prune(limit).await?),
            Action::Sweep { limit, for_ms } => {
                let mut sweeper = quota.sweeper();
                (sweeper.limit, sweeper.every) = (limit, Duration::from_millis(700));
                sweeper.run(replica.wait(for_ms)).await?;
            }
            Action::Inspect { event, page } => {
                quota.lookup(Id::from(u128::from(event))).await?;
                let first = quota.rejections(None, page).await?;
                quota.rejections(first.last(), page).await?;
            }
            Action::Skip(seconds) => replica.skip(Span::seconds(seconds.into())).await,
            Action::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        while Arc::strong_count(&self.unflushed) > 1 {
            replica.wait(500).await;
        }
        let quota = replica.quota();
        let is_swept = async |account| match quota.view(account).await {
            Ok(ledger) => {
                let period_end = ledger.account.schedule.map(|_| ledger.account.period_end);
                ledger.leases == 0
                    && period_end.is_none_or(|end| end > Some(replica.environment.clock()))
            }
            Err(error) => error == Error::Refused(Refusal::UnknownAccount),
        };
        replica.skip(Span::days(3)).await;
        let all_swept = async {
            for account in ACCOUNTS {
                while !is_swept(account).await {
                    replica.wait(1_000).await;
                    replica.skip(Span::days(3)).await;
                }
            }
        };
        quota.sweeper().run(all_swept).await?;
        self.spending.reconcile(replica).await
    }

    fn tell_call(command: &dyn AnyCommand, _: Clock) -> Option<String> {
        words::call(command)
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
        words::outcome(outcome, clock)
    }
}

pub(super) fn amount(units: u64) -> Amount {
    units.try_into().unwrap_or(Amount::MAX)
}
