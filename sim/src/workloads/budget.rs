//! Traffic for budgets: spenders that settle, give up or vanish, and administrators beside them.

use std::collections::BTreeSet;
use std::{sync::Arc, time::Duration};

use fencepost_core::budget::tables::{Namespace, Reservation, Subject};
use fencepost_core::budget::{self as calls, Balances, Refusal, Reserved, Rule, Settle};
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{Amount, AnyCommand, AnyOutcome, Done, Id, IdCandidates, Protocol, Span};
use fencepost_models::budget::{BUD_1, BUD_3, BUD_5, BudgetSpec};
use fencepost_models::common::ALL_8;
use fencepost_models::{Probe, Verdict, probes, require};
use fencepost_pg::{Error, budget::Budget};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::audit::short;
use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::trace::CallRecord;
use crate::{Damage, Dice, Oracle, Replica, Trouble, Work, Workload};

probes! {
    UNCHECKED tests BUD_3: "work was admitted without the database, and settled";
    GIVEN_BACK tests BUD_3: "a hold that nobody waited for was released";
    OUTLASTED tests ALL_8: "a settlement outlasted its call's deadline, and was sent again";
}

const NAMESPACES: [&str; 3] = ["app", "app/p", "äpp"];

/// The budget's workload.
pub struct BudgetWorkload {
    setup: Setup,
    /// The identities under which work was admitted, and whether that was without the database.
    admitted: Mutex<Vec<(Id, bool)>>,
    /// Every settlement that was started.
    started: Mutex<Vec<Settle>>,
    /// Each has a clone of this until it is flushed, or its replica ends.
    unanswered: Arc<()>,
    /// Those whose replica lived to flush them.
    flushed: Arc<Mutex<Vec<Settle>>>,
}

/// What is fixed for a run of the budget.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    namespaces: u32,
    subjects: u32,
    /// What amounts are multiples of.
    unit: u64,
    default_cap: u64,
    namespace_cap: Option<u64>,
    /// Whether windows are short enough to end.
    forgets: bool,
    mix: Vec<u32>,
}

/// An operation on the budgets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Op {
    /// Several pieces of work at once.
    Spend(Vec<Spend>),
    Read(Key),
    /// Settles a named reservation, which may never have been made.
    Settle {
        key: Key,
        id: u32,
        cost: u64,
        /// Whether the id is passed as its text.
        #[serde(default)]
        as_text: bool,
    },
    /// Repeats an earlier settlement, counted back from the latest, with `more` added to its cost.
    Echo {
        back: u32,
        more: u64,
    },
    Configure {
        key: Key,
        id: Option<u32>,
        change: Change,
    },
    /// Leaves many holds to lapse, and then reserves or reads.
    Abandon {
        key: Key,
        count: u32,
        reads: bool,
    },
    Expire {
        key: Key,
        limit: u32,
    },
    Prune(u32),
    Forget,
}

/// A namespace and a subject.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Key(u32, u32);

/// A reserve, the work, and the settlement.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spend {
    key: Key,
    /// The identity, if the caller chooses it.
    id: Option<u32>,
    estimate: u64,
    live_s: u32,
    /// How long to wait for the database before admitting without it.
    patience_ms: Option<u32>,
    work_ms: u32,
    /// Without one, the reservation is dropped.
    cost: Option<u64>,
    waits: bool,
}

/// A new rule.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Change {
    DefaultCap(u64),
    SubjectCap(Option<u64>),
    NamespaceCap(Option<u64>),
    WindowSeconds(u32),
}

const fn negative(table: &'static fencepost_core::storage::Table, column: usize) -> Damage {
    Damage { table, column, value: || Value::Int(-1) }
}

impl Workload for BudgetWorkload {
    const NAME: &str = "budget";
    const PROBES: &[Probe] = PROBES;
    const PLANTS: &[Plant] = plants::budget::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("BUD-1", "misread:budget.subjects.lock:cap"),
        ("BUD-2", "unlock:budget.namespaces.lock"),
        ("BUD-4", "drop-write:budget.reservations.write"),
        ("BUD-5", "miss:budget.lapse.scan"),
        ("BUD-6", "stray:budget.subjects.write"),
        ("BUD-7", "stray:budget.namespaces.write"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["budget.rs"];
    const DAMAGE: &[Damage] = &[
        negative(Namespace::TABLE, Namespace::spent.0),
        negative(Subject::TABLE, Subject::held.0),
        negative(Reservation::TABLE, Reservation::estimate.0),
    ];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<BudgetSpec>()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        let unit: u64 = dice.pick(&[1, 1, 1, 1, 1 << 58, (1 << 61) - 1]);
        let cap = |dice: &mut Dice| unit.saturating_mul(dice.pick(&[8, 30, 120, 10_000]));
        Setup {
            namespaces: dice.pick(&[1, 2, 2, 3]),
            subjects: dice.pick(&[1, 2, 4, 40]),
            unit,
            default_cap: cap(dice),
            namespace_cap: dice.chance(50).then(|| cap(dice)),
            forgets: dice.chance(50),
            mix: dice.swarm(1, &[80, 16, 8, 8, 16, 1, 2, 4, 1]),
        }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let key = setup.key(dice);
        let cap =
            |dice: &mut Dice| setup.unit.saturating_mul(dice.pick(&[0, 5, 20, 60, 200, 10_000]));
        match dice.weighted(&setup.mix) {
            0 => Op::Spend((0..dice.pick(&[1, 1, 1, 2, 4])).map(|_| setup.spend(dice)).collect()),
            1 => Op::Read(key),
            2 => Op::Settle {
                key,
                id: dice.below(8),
                cost: setup.amount(dice),
                as_text: dice.chance(30),
            },
            3 => Op::Echo { back: dice.skewed(12), more: dice.pick(&[0, 0, 1]) },
            4 => {
                let change = match dice.below(if setup.forgets { 7 } else { 6 }) {
                    0 | 1 => Change::DefaultCap(cap(dice)),
                    2 | 3 => Change::SubjectCap(dice.chance(75).then(|| cap(dice))),
                    4 | 5 => Change::NamespaceCap(dice.chance(75).then(|| cap(dice))),
                    _ => Change::WindowSeconds(dice.pick(&[60, 300, 86_400])),
                };
                Op::Configure { key, id: dice.chance(20).then(|| dice.below(3)), change }
            }
            5 => Op::Abandon {
                key,
                count: dice.pick(&[3, 3, 3, 64, 65, 70]),
                reads: dice.chance(50),
            },
            6 => Op::Expire { key, limit: dice.pick(&[1, 2, 1024]) },
            7 => Op::Prune(dice.pick(&[1, 2, 10_000])),
            _ => Op::Forget,
        }
    }

    fn new(setup: Setup) -> Self {
        Self {
            setup,
            admitted: Mutex::default(),
            started: Mutex::default(),
            unanswered: Arc::default(),
            flushed: Arc::default(),
        }
    }

    async fn prepare(&self, replica: &Replica) -> Work {
        for budget in self.budgets(replica) {
            budget.set_default_cap(amount(self.setup.default_cap)).await?;
            if let Some(cap) = self.setup.namespace_cap {
                budget.set_namespace_cap(amount(cap)).await?;
            }
            let window = if self.setup.forgets { Span::seconds(60) } else { Span::MAX };
            budget.set_window(window.duration()).await?;
        }
        Ok(())
    }

    async fn perform(&self, replica: &Replica, op: Op) -> Work {
        match op {
            Op::Spend(spends) => {
                let ended = join_all(spends.iter().map(|&spend| self.spend(replica, spend))).await;
                let is_violation = |work: &Work| matches!(work, Err(Trouble::Violation(_)));
                ended.into_iter().find(is_violation).unwrap_or(Ok(()))?;
            }
            Op::Read(key) => drop(replica.budget(key.namespace()).balance(&key.subject()).await?),
            Op::Settle { key, id, cost, as_text } => {
                let ids = if as_text { named(id).to_string().into() } else { named(id).into() };
                self.settle(replica, key.settlement(ids, cost)).await
            }
            Op::Echo { back, more } => {
                let earlier = self.started.lock().iter().rev().nth(back as usize).cloned();
                if let Some(settle) = earlier {
                    let cost = amount(settle.cost.get().saturating_add(more));
                    self.settle(replica, Settle { cost, ..settle }).await;
                }
            }
            Op::Configure { key, id, change } => self.configure(replica, key, id, change).await?,
            Op::Abandon { key, count, reads } => {
                let budget = replica.budget(key.namespace()).time_to_live(Duration::from_secs(1));
                let subjects: Vec<_> = (0..count).map(|n| Key(key.0, n % 3).subject()).collect();
                let estimates = [1, 0, 0, 0, 0].map(amount).into_iter().cycle();
                let holds = subjects
                    .iter()
                    .zip(estimates)
                    .map(|(who, estimate)| budget.reserve(who, estimate));
                drop(join_all(holds).await);
                replica.wait(2_000).await;
                let answer = match reads {
                    true => budget.total().await.map(drop),
                    false => budget.reserve(&key.subject(), Amount::MAX).await.map(drop),
                };
                if answer == Err(Error::Refused(Refusal::Backlog)) {
                    return Err(BUD_5
                        .broken("a caller was left with a backlog of lapsed holds")
                        .into());
                }
            }
            Op::Expire { key, limit } => {
                replica.call(calls::Expire { namespace: key.namespace().into(), limit }).await?;
            }
            Op::Prune(limit) => drop(replica.call(calls::Prune { limit }).await?),
            Op::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        while Arc::strong_count(&self.unanswered) > 1 {
            replica.wait(500).await;
        }
        if !self.setup.forgets {
            let flushed = self.flushed.lock().clone();
            for (settle, told) in flushed.iter().zip(replica.call_all(flushed.clone()).await) {
                if told? == Ok(Done::first(())) {
                    let problem =
                        format!("{} was settled and flushed, but not charged", short(settle.id));
                    return Err(BUD_3.broken(problem).into());
                }
            }
        }
        for budget in self.budgets(replica) {
            budget.total().await?;
        }
        replica.review(|calls| self.review(replica, calls))
    }

    fn tell_call(command: &dyn AnyCommand, _: Clock) -> Option<String> {
        let cap = |cap: Option<Amount>| cap.map_or("none".into(), |cap| cap.to_string());
        let (namespace, words) = match calls::Budget::call(command)? {
            calls::Call::Reserve(calls::Reserve {
                namespace,
                subject,
                id,
                estimate,
                time_to_live,
                ..
            }) => (
                namespace,
                format!("reserve {} {estimate} of {subject:?} for {time_to_live}", short(id)),
            ),
            calls::Call::Settle(Settle { namespace, subject, id, cost, .. }) => {
                (namespace, format!("settle {} {cost} of {subject:?}", short(id)))
            }
            calls::Call::Configure(calls::Configure { namespace, rule, .. }) => (
                namespace,
                match rule {
                    Rule::DefaultCap { cap } => format!("set the default cap to {cap}"),
                    Rule::SubjectCap { subject, cap: own } => {
                        format!("set the cap of {subject:?} to {}", cap(own))
                    }
                    Rule::NamespaceCap { cap: all } => {
                        format!("set the namespace's cap to {}", cap(all))
                    }
                    Rule::Window { window } => format!("set the window to {window}"),
                },
            ),
            _ => return None,
        };
        Some(if &*namespace == NAMESPACES[0] { words } else { format!("{words} ({namespace})") })
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
        let again = |repeat| if repeat { "already " } else { "" };
        if let Some(Reserved { hold, lapsed, .. }) = outcome.get() {
            let hold = match hold {
                Ok(Done { value, repeat }) => {
                    format!("{}held until {}", again(*repeat), clock.tell(*value))
                }
                Err(refusal) => refusal.to_string(),
            };
            let freed = lapsed.iter().map(|id| format!("; {} has lapsed", short(*id)));
            return Some(hold + &freed.collect::<String>());
        }
        if let Some(Ok(Balances { subject, namespace, .. })) =
            outcome.get::<Result<Balances, Refusal>>()
        {
            let own = subject.map(|own| format!("spent {}, held {}; ", own.spent, own.held));
            return Some(format!(
                "{}in all spent {}, held {}",
                own.unwrap_or_default(),
                namespace.spent,
                namespace.held
            ));
        }
        Some(match outcome.get::<Result<Done<()>, Refusal>>()? {
            Ok(done) => format!("{}charged", again(done.repeat)),
            Err(refusal) => refusal.to_string(),
        })
    }
}

impl BudgetWorkload {
    fn budgets(&self, replica: &Replica) -> Vec<Budget> {
        let names = NAMESPACES.iter().take(self.setup.namespaces as usize);
        names.map(|name| replica.budget(*name)).collect()
    }

    async fn spend(&self, replica: &Replica, spend: Spend) -> Work {
        let Spend { key, id, estimate, live_s, patience_ms, work_ms, cost, waits } = spend;
        let mut budget =
            replica.budget(key.namespace()).time_to_live(Duration::from_secs(live_s.into()));
        if let Some(ms) = patience_ms {
            budget = budget.admit_if_unreachable(Duration::from_millis(ms.into()));
        }
        let reservation = match id {
            Some(id) => budget.reserve_as(named(id), &key.subject(), amount(estimate)).await?,
            None => budget.reserve(&key.subject(), amount(estimate)).await?,
        };
        if reservation.is_unchecked() && patience_ms.is_none() {
            return Err(BUD_1.broken("work was admitted without the database, unasked").into());
        }
        // A name may be admitted once and denied another time.
        if id.is_none() {
            self.admitted.lock().push((reservation.id(), reservation.is_unchecked()));
        }
        replica.wait(work_ms).await;
        let Some(cost) = cost else { return Ok(()) };
        if reservation.is_unchecked() {
            replica.hit(UNCHECKED);
        }
        let own = reservation.id();
        let settle = key.settlement(own.into(), cost);
        let settled = reservation.settle(settle.cost);
        self.follow(replica, settle);
        let was_taken = waits && settled.await == Err(Error::Refused(Refusal::Conflict));
        let rivals = self.started.lock().iter().filter(|other| other.id == own).count() - 1;
        if was_taken && id.is_none() && rivals == 0 {
            return Err(BUD_3
                .broken("an admitted reservation was released behind its holder's back")
                .into());
        }
        Ok(())
    }

    /// Checks that work was admitted by a hold, or by the database's silence, and never by a denial.
    fn review(&self, replica: &Replica, calls: &[CallRecord]) -> Verdict {
        let [mut held, mut refused, mut unheard] = [(); 3].map(|()| BTreeSet::new());
        for (call, told) in calls.iter().filter_map(CallRecord::of::<calls::Reserve>) {
            match told.map(|told| &told.hold) {
                None => _ = unheard.insert(call.id),
                Some(Err(Refusal::Backlog)) => {}
                Some(Ok(_)) => _ = held.insert(call.id),
                Some(Err(_)) => _ = refused.insert(call.id),
            }
        }
        for (id, is_unchecked) in &*self.admitted.lock() {
            let is_earned = !refused.contains(id) && held.contains(id) != *is_unchecked;
            require!(BUD_1, is_earned, "{} was admitted against the database's answer", short(*id));
        }
        self.started.lock().iter().for_each(|settle| _ = unheard.remove(&settle.id));
        let mut settles = calls.iter().filter_map(CallRecord::of::<Settle>);
        settles.any(|(settle, _)| unheard.contains(&settle.id)).then(|| replica.hit(GIVEN_BACK));
        Ok(())
    }

    async fn settle(&self, replica: &Replica, settle: Settle) {
        let budget = replica.budget(settle.namespace.clone());
        let ids = IdCandidates { id: settle.id, alias: settle.alias };
        let settled = budget.settle(ids, &settle.subject, settle.cost);
        self.follow(replica, settle);
        if let Err(Error::Unknown(_)) = settled.await {
            replica.hit(OUTLASTED);
        }
    }

    /// Notes a settlement that has been started, and again if its replica lives to flush it.
    fn follow(&self, replica: &Replica, settle: Settle) {
        self.started.lock().push(settle.clone());
        let (client, flushed) = (replica.client.clone(), self.flushed.clone());
        let unanswered = self.unanswered.clone();
        replica.spawn(async move {
            client.flush().await;
            flushed.lock().push(settle);
            drop(unanswered);
        });
    }

    async fn configure(
        &self,
        replica: &Replica,
        key: Key,
        id: Option<u32>,
        change: Change,
    ) -> Work {
        let rule = match change {
            Change::DefaultCap(cap) => Rule::DefaultCap { cap: amount(cap) },
            Change::SubjectCap(cap) => {
                Rule::SubjectCap { subject: key.subject().into(), cap: cap.map(amount) }
            }
            Change::NamespaceCap(cap) => Rule::NamespaceCap { cap: cap.map(amount) },
            Change::WindowSeconds(_) if !self.setup.forgets => return Ok(()),
            Change::WindowSeconds(count) => Rule::Window { window: Span::seconds(count.into()) },
        };
        let id = id.map_or_else(|| replica.fresh_id(), named);
        replica.ask(calls::Configure { namespace: key.namespace().into(), id, rule }).await?;
        Ok(())
    }
}

impl Setup {
    fn key(&self, dice: &mut Dice) -> Key {
        Key(dice.below(self.namespaces), dice.skewed(self.subjects))
    }

    fn amount(&self, dice: &mut Dice) -> u64 {
        self.unit.saturating_mul(dice.pick(&[0, 1, 1, 1, 2, 2, 3, 4, 9]))
    }

    fn spend(&self, dice: &mut Dice) -> Spend {
        let mut spend = Spend {
            key: self.key(dice),
            id: None,
            estimate: self.amount(dice),
            live_s: dice.pick(&[1, 1, 2, 300]),
            patience_ms: dice.chance(10).then(|| dice.pick(&[1, 3, 200, 60_000])),
            work_ms: dice.pick(&[0, 0, 0, 2, 5, 1_000, 2_100]),
            cost: dice.chance(80).then(|| self.amount(dice) / dice.pick(&[1, 2])),
            waits: dice.chance(70),
        };
        if dice.chance(15) {
            spend.id = Some(dice.below(8));
            // Most uses of a name agree, so that there are repeats as well as conflicts.
            if dice.chance(70) {
                (spend.key.1, spend.estimate, spend.live_s) = (0, self.unit, 1);
            }
        }
        spend
    }
}

impl Key {
    fn namespace(self) -> &'static str {
        NAMESPACES[self.0 as usize % NAMESPACES.len()]
    }

    fn subject(self) -> String {
        match self.1 {
            number @ 0..8 => char::from(b'p' + number as u8).into(),
            number => format!("Ü{number}"),
        }
    }

    fn settlement(self, IdCandidates { id, alias }: IdCandidates, cost: u64) -> Settle {
        Settle {
            namespace: self.namespace().into(),
            subject: self.subject().into(),
            id,
            alias,
            cost: amount(cost),
        }
    }
}

fn named(number: u32) -> Id {
    u128::from(number).into()
}

fn amount(number: u64) -> Amount {
    number.try_into().unwrap_or(Amount::MAX)
}
