//! Traffic for a metered API that joins access, quota, budgets and the journal. The service is the
//! `gateway` example's, and this stands for its customers, its operators and its billing system.

#[path = "../../examples/gateway/accounts.rs"]
mod accounts;
#[path = "../../examples/gateway/service.rs"]
mod service;

use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

use accounts::Plan;
use fencepost_core::{Id, Span};
use fencepost_models::common::ALL_8;
use fencepost_models::{Probe, Verdict, invariants, probes, require};
use fencepost_models::{access::AccessSpec, audit::AuditSpec, budget::BudgetSpec};
use fencepost_models::{journal::JournalSpec, quota::QuotaSpec};
use fencepost_pg::journal::{Delivery, Figures, Settings, SinkError};
use fencepost_pg::quota::{Actor, Holding, Policy, Status};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use service::{BILLING, BUDGETS, Gateway, JOURNAL, Line, Rejection, Request};

use crate::{Dice, Oracle, Replica, Trouble, Work, Workload};

invariants! {
    GAT_1 = "GAT-1": "Every answered request is billed exactly once, at its cost, and nothing else is billed.";
    GAT_2 = "GAT-2": "The ledgers differ from billing only by what crashed replicas left unreported.";
    GAT_3 = "GAT-3": "No request is served without the secret of a credential, or beyond its limits.";
}

probes! {
    REDELIVERED tests GAT_1: "billing was handed a line again";
    UNHEARD tests GAT_1: "a request was billed whose caller never heard the answer";
    UNREPORTED tests GAT_2: "a crash lost quota usage that was billed";
    UNBILLED tests GAT_2: "a crash left a request charged but not billed";
    OUT_OF_FUNDS tests GAT_2: "a request was denied for lack of quota or budget";
    UNAUTHORISED tests GAT_3: "a revoked credential or a suspended account was turned away";
}

/// Those at even places are prepaid.
const ACCOUNTS: [&str; 4] = ["ann", "bob", "cy", "di"];

/// The gateway's workload.
pub struct GatewayWorkload {
    setup: Setup,
    world: Arc<Mutex<World>>,
}

/// What is known outside the replicas.
#[derive(Default)]
struct World {
    /// Each start of a replica, in order.
    lives: Vec<Life>,
    served: BTreeMap<Id, Served>,
    /// Each line, and the position in the journal that it came from.
    billed: BTreeMap<Id, (i64, Line)>,
    /// How many of its next batches billing fails, and whether it takes them all the same.
    outage: (u32, bool),
    is_closing: bool,
}

enum Life {
    Running { replica: u8, gateway: Gateway },
    Crashed,
    ShutDown,
}

#[derive(Clone)]
struct Served {
    line: Line,
    life: usize,
    was_heard: bool,
}

/// What is fixed for a run of the gateway.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    funds: u32,
    block: u32,
    lease_s: u32,
    /// Set if the journal is small, and keeps nothing that was delivered.
    capacity: Option<u32>,
    mix: Vec<u32>,
}

/// An operation on the gateway.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Op {
    Request {
        account: u32,
        items: u32,
        found: u32,
        work_ms: u32,
        is_forged: bool,
    },
    /// Adds to an account's balance, or sets its cap.
    Fund {
        account: u32,
        amount: u32,
    },
    Suspend {
        account: u32,
        ms: u32,
    },
    Revoke(u32),
    /// Billing fails so many batches, perhaps only after taking them.
    Outage {
        batches: u32,
        takes: bool,
    },
}

impl Workload for GatewayWorkload {
    const NAME: &str = "gateway";
    const PROBES: &[Probe] = PROBES;

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        let specs = [
            Oracle::of::<AccessSpec>(),
            Oracle::of::<QuotaSpec>(),
            Oracle::of::<BudgetSpec>(),
            Oracle::of::<JournalSpec>(),
            Oracle::of::<AuditSpec>(),
        ];
        specs.map(Oracle::without_probes).into()
    }

    fn setup(dice: &mut Dice) -> Setup {
        Setup {
            funds: dice.pick(&[30, 200, 100_000]),
            block: dice.pick(&[8, 40, 1_000]),
            lease_s: dice.pick(&[4, 60]),
            capacity: dice.chance(20).then_some(16),
            mix: dice.swarm(1, &[60, 3, 2, 1, 2]),
        }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let account = dice.skewed(4);
        match dice.weighted(&setup.mix) {
            0 => {
                let items = dice.pick(&[0, 1, 1, 3, 10, 11]);
                let (found, work_ms) = (dice.below(items + 1), dice.pick(&[0, 0, 3, 40, 1_200]));
                Op::Request { account, items, found, work_ms, is_forged: dice.chance(3) }
            }
            1 => Op::Fund { account, amount: dice.pick(&[20, 500]) },
            2 => Op::Suspend { account, ms: dice.pick(&[2, 30, 1_500]) },
            3 => Op::Revoke(2 + account % 2),
            _ => Op::Outage { batches: dice.pick(&[1, 2]), takes: dice.chance(50) },
        }
    }

    fn new(setup: Setup) -> Self {
        Self { setup, world: Arc::default() }
    }

    // The clock jumps by months, so identities are remembered for as long as they can be.
    async fn prepare(&self, replica: &Replica) -> Work {
        let (journal, funds) = (replica.journal(JOURNAL), self.setup.funds.into());
        let settings = Settings {
            max_attempts: 1000,
            retention: Span::MAX,
            window: Span::MAX,
            ..Settings::default()
        };
        let small = |capacity: u32| Settings {
            capacity: capacity.max(1),
            retention: Span::ZERO,
            ..settings
        };
        journal.configure(self.setup.capacity.map_or(settings, small)).await?;
        journal.register(BILLING).await?;
        replica.budget(BUDGETS).set_window(Span::MAX.duration()).await?;
        for account in ACCOUNTS {
            let plan = if is_prepaid(account) { Plan::Prepaid(funds) } else { Plan::Capped(funds) };
            let opened = accounts::open(replica, account, plan, &secret(account)).await;
            opened.map_err(|error| Trouble::Call(error.to_string()))?;
            let policy = Policy { retention: Span::MAX, ..Policy::default() };
            replica.quota().admin(Actor::operator("operator")).set_policy(account, policy).await?;
        }
        Ok(())
    }

    async fn boot(&self, replica: &Replica) -> Work {
        let Setup { block, lease_s, .. } = self.setup;
        let (block, low_water) = (block.max(1).into(), (block / 4).into());
        let lease = Duration::from_secs(lease_s.clamp(1, 300).into());
        let gateway = Gateway::new(
            replica.client.clone(),
            Holding { block, low_water, lease, ..Holding::default() },
        );
        let mut ending = Ending::of(
            &self.world,
            Life::Running { replica: replica.index, gateway: gateway.clone() },
        );
        let closing = async {
            while !self.world.lock().is_closing {
                replica.wait(2_000).await;
            }
        };
        gateway.run(|lines| self.bill(replica, lines), closing).await?;
        ending.is_clean = true;
        Ok(())
    }

    async fn perform(&self, replica: &Replica, op: Op) -> Work {
        let admin = replica.quota().admin(Actor::operator("operator"));
        match op {
            Op::Request { account, items, found, work_ms, is_forged } => {
                let account = name(account);
                let secret = if is_forged { account.into() } else { secret(account) };
                let request = Request { secret, items, at: replica.environment.wall_clock() };
                self.request(replica, account, request, found, work_ms).await;
            }
            Op::Fund { account, amount } if is_prepaid(name(account)) => {
                admin.deposit(replica.fresh_id(), name(account), amount.into()).await?;
            }
            Op::Fund { account, amount } => {
                replica.budget(BUDGETS).set_subject_cap(name(account), Some(amount.into())).await?;
            }
            Op::Suspend { account, ms } => {
                admin.set_status(name(account), Status::Suspended).await?;
                replica.wait(ms).await;
                admin.set_status(name(account), Status::Active).await?;
            }
            Op::Revoke(account) => {
                replica.access().admin("operator").revoke(Id::from(name(account))).await?;
            }
            Op::Outage { batches, takes } => self.world.lock().outage = (batches, takes),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        {
            let mut world = self.world.lock();
            (world.is_closing, world.outage) = (true, (0, false));
        }
        let mut figures = None;
        let drained = async { figures = Some(self.drained(replica).await) };
        service::deliver(replica, |lines| self.bill(replica, lines), drained).await?;
        self.check_billing(replica, &figures.expect("the worker ran until then"))?;
        for account in ACCOUNTS {
            // The leases of crashed holders are left to lapse.
            while replica.quota().view(account).await?.leases > 0 {
                replica.skip(Span::days(100)).await;
                replica.quota().reclaim(256).await?;
            }
            self.check_ledger(replica, account).await?;
        }
        Ok(())
    }

    fn tell_call(
        command: &dyn fencepost_core::AnyCommand,
        clock: crate::story::Clock,
    ) -> Option<String> {
        super::budget::BudgetWorkload::tell_call(command, clock)
    }

    fn tell_outcome(
        outcome: &dyn fencepost_core::AnyOutcome,
        clock: crate::story::Clock,
    ) -> Option<String> {
        super::budget::BudgetWorkload::tell_outcome(outcome, clock)
    }
}

impl GatewayWorkload {
    async fn request(
        &self,
        replica: &Replica,
        account: &'static str,
        request: Request,
        found: u32,
        work_ms: u32,
    ) {
        let Some((life, gateway)) = self.world.lock().running_on(replica.index) else { return };
        // A load balancer would wait as well.
        for _ in (0..8).take_while(|_| !gateway.is_ready()) {
            replica.wait(2).await;
        }
        let is_allowed = request.secret == secret(account) && request.items <= 10;
        let charged_items =
            if is_prepaid(account) { request.items } else { found.min(request.items) };
        let (world, own) = (self.world.clone(), replica.clone());
        let serve = move |id| async move {
            if !is_allowed {
                own.environment.fail(GAT_3.broken(format!("a request for {account} was served")));
            }
            let line =
                Line { id, account: account.into(), cost: (1 + 2 * charged_items.min(10)).into() };
            world.lock().served.insert(id, Served { line, life, was_heard: false });
            own.wait(work_ms).await;
            charged_items
        };
        match gateway.handle(request, serve).await {
            Ok(line) => match self.world.lock().served.get_mut(&line.id) {
                Some(served) if served.line == line => served.was_heard = true,
                _ => replica
                    .environment
                    .fail(GAT_1.broken(format!("{line:?} is not what was served"))),
            },
            Err(Rejection::Quota(_) | Rejection::Budget(_)) => replica.hit(OUT_OF_FUNDS),
            Err(Rejection::Unauthorised) if is_allowed && gateway.is_ready() => {
                replica.hit(UNAUTHORISED)
            }
            Err(_) => {}
        }
    }

    /// The billing system. It recognises a delivery that is repeated, and nothing else.
    async fn bill(&self, replica: &Replica, lines: Vec<(Delivery, Line)>) -> Result<(), SinkError> {
        replica.wait(2).await;
        let mut world = self.world.lock();
        let (failures, takes) = world.outage;
        world.outage.0 = failures.saturating_sub(1);
        for (Delivery { position, .. }, line) in
            lines.into_iter().filter(|_| failures == 0 || takes)
        {
            match world.billed.insert(line.id, (position, line.clone())) {
                Some(first) if first == (position, line.clone()) => replica.hit(REDELIVERED),
                Some(_) => {
                    replica.environment.fail(GAT_1.broken(format!("{line:?} was billed twice")))
                }
                None => {}
            }
        }
        if failures > 0 { Err(SinkError::Down("as planned".into())) } else { Ok(()) }
    }

    /// Waits until every replica has shut down, and billing has the whole journal.
    async fn drained(&self, replica: &Replica) -> Figures {
        let mut last = None;
        loop {
            replica.wait(1_000).await;
            let is_running =
                self.world.lock().lives.iter().any(|life| matches!(life, Life::Running { .. }));
            let Ok(figures) = replica.journal(JOURNAL).stats().await else { continue };
            let left = figures.consumers[0].pending + figures.consumers[0].in_flight;
            if !is_running && left == 0 {
                return figures;
            } else if left > 0 && last.replace(left) == Some(left) {
                // A lease stands in the way, for hours if the clock has stepped back.
                replica.skip(Span::hours(1)).await;
            }
        }
    }

    fn check_billing(&self, replica: &Replica, figures: &Figures) -> Verdict {
        let world = self.world.lock();
        let lost = figures.dropped + figures.consumers[0].quarantined;
        require!(GAT_1, lost == 0, "{lost} lines were dropped or quarantined");
        let (stored, billed) = (figures.stored as usize, world.billed.len());
        let is_all = self.setup.capacity.is_some() || stored == billed;
        require!(GAT_1, is_all, "{stored} requests were answered, and {billed} billed");
        for (id, (_, line)) in &world.billed {
            let served = world.served.get(id);
            require!(
                GAT_1,
                served.is_some_and(|s| s.line == *line),
                "{line:?} was billed, but not served"
            );
            if served.is_some_and(|served| !served.was_heard) {
                replica.hit(UNHEARD);
            }
        }
        for (id, served) in &world.served {
            let is_billed = world.billed.contains_key(id);
            require!(
                GAT_1,
                is_billed || !served.was_heard,
                "{:?} was answered, but not billed",
                served.line
            );
            require!(
                ALL_8,
                is_billed || world.has_crashed(served),
                "{:?} was never answered",
                served.line
            );
        }
        Ok(())
    }

    async fn check_ledger(&self, replica: &Replica, account: &str) -> Work {
        // For each request that was served: whether it was billed, and whether its replica crashed.
        let requests: Vec<(Line, bool, bool)> = {
            let world = self.world.lock();
            let own = world.served.values().filter(|served| &*served.line.account == account);
            own.map(|s| {
                (s.line.clone(), world.billed.contains_key(&s.line.id), world.has_crashed(s))
            })
            .collect()
        };
        let (mut least, mut most, mut billed) = (0, 0, 0);
        for (Line { id, cost, .. }, is_billed, has_crashed) in requests {
            let (surely, maybe) = match (is_prepaid(account), has_crashed) {
                (_, false) => (true, true),
                // A budget is settled before the append, and quota is reported some time after.
                (false, true) => (is_billed, true),
                (true, true) => replica
                    .quota()
                    .lookup(id)
                    .await
                    .map(|usage| (usage.is_some(), usage.is_some()))?,
            };
            let part = |counts: bool| if counts { cost.get() } else { 0 };
            (least, most, billed) =
                (least + part(surely), most + part(maybe), billed + part(is_billed));
        }
        let used = replica.quota().view(account).await?.account.used.get();
        let ledger = used + replica.budget(BUDGETS).balance(account).await?.spent.get();
        if !(least..=most).contains(&ledger) {
            let problem = format!(
                "{account} was billed {billed} and charged {ledger}, which must be from {least} to {most}"
            );
            return Err(GAT_2.broken(problem).into());
        } else if ledger != billed {
            replica.hit(if ledger < billed { UNREPORTED } else { UNBILLED });
        }
        Ok(())
    }
}

impl World {
    fn running_on(&self, index: u8) -> Option<(usize, Gateway)> {
        self.lives.iter().enumerate().find_map(|(place, life)| match life {
            Life::Running { replica, gateway } if *replica == index => {
                Some((place, gateway.clone()))
            }
            _ => None,
        })
    }

    fn has_crashed(&self, served: &Served) -> bool {
        matches!(self.lives[served.life], Life::Crashed)
    }
}

/// Notes how a life ends. A crash drops it.
struct Ending<'a> {
    world: &'a Mutex<World>,
    life: usize,
    is_clean: bool,
}

impl<'a> Ending<'a> {
    fn of(world: &'a Mutex<World>, life: Life) -> Self {
        let lives = &mut world.lock().lives;
        lives.push(life);
        Self { world, life: lives.len() - 1, is_clean: false }
    }
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.world.lock().lives[self.life] =
            if self.is_clean { Life::ShutDown } else { Life::Crashed };
    }
}

fn name(account: u32) -> &'static str {
    ACCOUNTS[account as usize % ACCOUNTS.len()]
}

fn is_prepaid(account: &str) -> bool {
    ACCOUNTS.iter().step_by(2).any(|prepaid| *prepaid == account)
}

fn secret(account: &str) -> String {
    format!("{account}'s secret")
}
