//! Traffic for credentials and snapshots: issuers, publishers and administrators, beside a real
//! cache on every replica.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::access::tables::{CredentialRow, SnapshotRow};
use fencepost_core::access::{self as calls, Publish, Remove};
use fencepost_core::quota::tables::AccountRow;
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{AnyCommand, AnyOutcome, Done, Id, Protocol, Span, Text, Timestamp};
use fencepost_models::access::{ACC_4, ACC_10, AccessSpec};
use fencepost_models::{Probe, probes};
use fencepost_pg::access::{
    Cache, Cost, Credential, Mode, Refusal, Snapshot, Standing, Terms, Update,
};
use fencepost_pg::quota::{Actor, Opening, Source, Usage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::quota::{Order, QuotaWorkload, short};
use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::{Damage, Dice, Oracle, Replica, Work, Workload};

probes! {
    CONVERGED tests ACC_10: "the caches of several replicas came to hold what is stored";
    SKIPPED tests ACC_10: "a subscriber that was behind skipped a generation";
}

/// The last is missing until an administrator creates it.
const ACCOUNTS: [&str; 3] = ["acme", "Ünï/co", "late"];

/// The workload of credentials and snapshots.
pub struct AccessWorkload {
    setup: Setup,
    caches: Mutex<BTreeMap<u8, Cache>>,
}

/// What is fixed for a run of credentials and snapshots.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    accounts: u32,
    /// How many credentials there may be, and as many principals.
    keys: u32,
    bound: u32,
    page: u32,
    poll_ms: u32,
    mix: Vec<u32>,
}

/// An operation on one credential, or on the principal that usually goes with it.
#[derive(Serialize, Deserialize)]
pub struct Op {
    key: u32,
    /// Added to the account that usually goes with the key.
    stray: u32,
    #[serde(flatten)]
    action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Issue {
        bound: Option<u32>,
        expires_s: Option<u32>,
        principal: Option<u32>,
    },
    Revoke,
    /// Reads the principal and its account, waits, and publishes what it has made of them.
    Publish {
        wait_ms: u32,
        is_bound: bool,
        generation: Option<u64>,
        id: Option<u8>,
    },
    Remove {
        id: Option<u8>,
    },
    Administer(Order),
    /// Reports usage that occurred so many seconds ago, or that is yet to.
    Use {
        ago_s: Option<i32>,
        is_leased: bool,
    },
    Read {
        page: u32,
        /// If set, principals and changes are also read with this byte limit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_bytes: Option<u32>,
    },
    /// Follows the changes by hand, slowly.
    Follow {
        updates: u32,
        wait_ms: u32,
    },
    Forget,
}

impl Workload for AccessWorkload {
    const NAME: &str = "access";
    const PROBES: &[Probe] = PROBES;
    const PLANTS: &[Plant] = plants::access::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("ACC-1", "misread:access.issue.principal:account"),
        ("ACC-2", "drop-write:quota.administer.write"),
        ("ACC-3", "drop-write:access.credential.write"),
        ("ACC-4", "drop-write:access.snapshot.write"),
        ("ACC-5", "miss:access.publish.credential"),
        ("ACC-6", "miss:access.republish"),
        ("ACC-7", "mishear:publish:credential"),
        ("ACC-8", "miss:access.principals"),
        ("ACC-9", "drop-write:access.issue.activity"),
        ("ACC-10", "unlock:access.directory.lock"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["access.rs"];
    const DAMAGE: &[Damage] = &[
        Damage {
            table: SnapshotRow::TABLE,
            column: SnapshotRow::snapshot.0,
            value: || Value::Bytes((*b"{").into()),
        },
        Damage {
            table: SnapshotRow::TABLE,
            column: SnapshotRow::tombstone.0,
            value: || Value::Int(-1),
        },
        Damage {
            table: CredentialRow::TABLE,
            column: CredentialRow::digest.0,
            value: || Value::Bytes([0].into()),
        },
        Damage { table: AccountRow::TABLE, column: AccountRow::used.0, value: || Value::Int(-1) },
    ];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<AccessSpec>()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        Setup {
            accounts: dice.pick(&[1, 1, 2, 3]),
            keys: dice.pick(&[2, 6, 20, 60]),
            bound: dice.pick(&[1, 2, 3, 8]),
            page: dice.pick(&[1, 2, 1024]),
            poll_ms: dice.pick(&[700, 5_000]),
            mix: dice.swarm(2, &[12, 8, 3, 4, 5, 1, 4, 3, 1, 1]),
        }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let id = dice.chance(15).then(|| dice.below(2) as u8);
        let mut key = dice.skewed(setup.keys);
        let action = match dice.weighted(&setup.mix) {
            0 => Action::Publish {
                wait_ms: dice.pick(&[0, 0, 0, 2, 10, 1_000]),
                is_bound: dice.chance(35),
                generation: dice.chance(15).then(|| dice.pick(&[1, 3, 40, calls::MAX_GENERATION])),
                id,
            },
            1 => {
                key = dice.below(setup.keys);
                Action::Issue {
                    bound: dice.chance(80).then_some(setup.bound),
                    expires_s: dice.chance(35).then(|| dice.pick(&[0, 1, 2, 100])),
                    principal: dice.chance(10).then(|| dice.skewed(setup.keys)),
                }
            }
            2 => Action::Revoke,
            3 => Action::Remove { id },
            4 => Action::Administer(Order::republishing(dice)),
            5 => Action::Administer(Order::draw(&[1, 100, 1_000], dice)),
            6 => Action::Use {
                ago_s: dice.pick(&[None, Some(1), Some(600), Some(-600)]),
                is_leased: dice.chance(30),
            },
            7 => Action::Read {
                page: dice.pick(&[1, 2, 4096]),
                max_bytes: dice.pick(&[None, Some(1), Some(1_000)]),
            },
            8 => Action::Follow { updates: dice.pick(&[4, 12]), wait_ms: dice.pick(&[0, 10]) },
            _ => Action::Forget,
        };
        Op { key, stray: u32::from(dice.chance(8)), action }
    }

    fn new(setup: Setup) -> Self {
        Self { setup, caches: Mutex::default() }
    }

    async fn prepare(&self, replica: &Replica) -> Work {
        for account in &ACCOUNTS[..2] {
            let admin = replica.quota().admin(Actor::operator("ops"));
            admin.create(account, Opening::active(1_000.into())).await?;
        }
        Ok(())
    }

    async fn boot(&self, replica: &Replica) -> Work {
        let (cache, mut subscription) = (Cache::default(), replica.access().subscribe());
        subscription.page = self.setup.page.max(1);
        subscription.poll = Duration::from_millis(self.setup.poll_ms.max(500).into());
        self.caches.lock().insert(replica.index, cache.clone());
        Ok(cache.run(subscription, std::future::pending::<()>()).await?)
    }

    async fn perform(&self, replica: &Replica, Op { key, stray, action }: Op) -> Work {
        let account = ACCOUNTS[(key % self.setup.accounts.clamp(1, 3) + stray % 3) as usize % 3];
        let (access, credential, by) =
            (replica.access(), Id::from(u128::from(key)), Text::from("ops"));
        let identity =
            |id: Option<u8>| id.map_or_else(|| replica.fresh_id(), |id| u128::from(id).into());
        let now = replica.environment.clock();
        match action {
            Action::Issue { bound, expires_s, principal } => {
                let (account, principal) = (account.into(), name(principal.unwrap_or(key)));
                let expires_at = expires_s.map(|seconds| now + Span::seconds(seconds.into()));
                let digest = [key as u8; 32];
                let new = Credential { id: credential, account, principal, digest, expires_at };
                access.admin(by).issue(new, bound).await?;
            }
            Action::Revoke => drop(access.admin(by).revoke(credential).await?),
            Action::Publish { wait_ms, is_bound, generation, id } => {
                let (principal, mut terms) = (name(key), terms(account, key));
                let seen = access.resolve(&principal).await?.generation();
                if let Ok(ledger) = replica.quota().view(account).await {
                    (terms.status, terms.class) = (ledger.account.status, ledger.account.class);
                }
                terms.credential = is_bound.then_some(credential);
                replica.wait(wait_ms).await;
                replica
                    .ask(Publish { by, id: identity(id), principal, generation, seen, terms })
                    .await?;
            }
            Action::Remove { id } => {
                replica.ask(Remove { by, id: identity(id), principal: name(key) }).await?;
            }
            Action::Administer(order) => order.give(replica, account).await?,
            Action::Use { ago_s, is_leased } => {
                let (quota, mut source) = (replica.quota(), Source::Overage);
                if is_leased {
                    source =
                        (&quota.acquire(account, 3.into(), Duration::from_secs(60)).await?.value)
                            .into();
                }
                let mut usage = Usage::new(replica.fresh_id(), account, source, 2.into());
                usage.credential = Some(credential);
                usage.occurred_at = ago_s.map(|seconds| now - Span::seconds(seconds.into()));
                // On a lease the second does not fit, and must not count as use.
                let second = Usage { id: replica.fresh_id(), occurred_at: None, ..usage.clone() };
                quota
                    .ingest(
                        [usage].into_iter().chain(is_leased.then_some(second)).collect::<Vec<_>>(),
                    )
                    .await?;
                access.activity(credential).await?;
            }
            Action::Read { page, max_bytes } => {
                if max_bytes.is_some() {
                    replica.call(calls::Principals { after: None, limit: page, max_bytes }).await?;
                    replica.call(calls::Changes { after: None, limit: page, max_bytes }).await?;
                }
                let next = access.live_credentials(None, page).await?.next;
                access.live_credentials(next, page).await?;
                access.credentials(account, next, page).await?;
                let listed = access.principals(None, page).await?;
                access.principals(listed.last().map(|(name, _)| &**name), page).await?;
            }
            Action::Follow { updates, wait_ms } => follow(replica, updates, wait_ms).await?,
            Action::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        // Long enough for a subscriber to look again at what it found unreadable.
        let deadline = replica.elapsed() + Duration::from_secs(180);
        for round in 0.. {
            let stored = replica.access().principals(None, calls::MAX_PAGE).await?;
            let caches: Vec<Cache> = self.caches.lock().values().cloned().collect();
            let stale =
                stored.iter().find(|(name, real)| caches.iter().any(|c| c.get(name) != *real));
            match stale {
                None => {
                    (caches.len() > 1 && !stored.is_empty()).then(|| replica.hit(CONVERGED));
                    break;
                }
                Some((name, _)) if replica.elapsed() > deadline => {
                    return Err(ACC_10
                        .broken(format!("a cache never caught up on {name:?}"))
                        .into());
                }
                Some(_) => replica.wait(1_000 << u32::min(round, 4)).await,
            }
        }
        Ok(())
    }

    fn tell_call(command: &dyn AnyCommand, clock: Clock) -> Option<String> {
        let words = match calls::Access::call(command)? {
            calls::Call::Issue(calls::Issue { credential: new, bound, .. }) => {
                let bound = bound.map(|bound| format!(", bound {bound}")).unwrap_or_default();
                format!("{} to {:?} of {:?}{bound}", short(new.id), new.principal, new.account)
            }
            calls::Call::Revoke(call) => short(call.credential),
            calls::Call::Publish(Publish { principal, seen, terms, .. }) => {
                let Terms { account, status, class, .. } = terms;
                format!("{principal:?} of {account:?} as {status} and {class}, having seen {seen}")
            }
            calls::Call::Remove(Remove { principal, .. })
            | calls::Call::Resolve(calls::Resolve { principal }) => {
                format!("{principal:?}")
            }
            _ => return QuotaWorkload::tell_call(command, clock),
        };
        Some(format!("{} {words}", command.call_name()))
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
        if let Some(told) = outcome.get::<Result<Done<Arc<Snapshot>>, Refusal>>() {
            let stored = told.as_ref().map(|done| format!("generation {}", done.value.generation));
            return Some(stored.unwrap_or_else(|refusal| refusal.to_string()));
        } else if let Some(told) = outcome.get::<Result<Done<Timestamp>, Refusal>>() {
            let done = told.map(|done| if done.repeat { "already done" } else { "done" }.into());
            return Some(done.unwrap_or_else(|refusal| refusal.to_string()));
        } else if let Some(feed) = outcome.get::<calls::Feed>() {
            return Some(format!("{} changes, up to {}", feed.changes.len(), feed.cursor.position));
        } else if let Some(Standing::Present(snapshot)) = outcome.get() {
            return Some(format!("{}, generation {}", snapshot.terms.status, snapshot.generation));
        }
        QuotaWorkload::tell_outcome(outcome, clock)
    }
}

fn name(key: u32) -> Text {
    format!("{}{key}", ["p", "P", "é"][key as usize % 3]).into()
}

fn terms(account: &str, key: u32) -> Terms {
    let cost = Cost { minimum: 2.into(), fixed: 1.into(), weight: key.min(9).into() };
    Terms {
        mode: Mode::Elastic { cap: key.into() },
        permissions: u64::MAX - u64::from(key),
        costs: [("read".into(), cost)].into(),
        ..Terms::new(account, Timestamp::MAX)
    }
}

/// No subscriber may ever see a generation fall.
async fn follow(replica: &Replica, updates: u32, wait_ms: u32) -> Work {
    let (mut subscription, mut seen) = (replica.access().subscribe(), BTreeMap::new());
    (subscription.page, subscription.poll) = (2, Duration::from_millis(50));
    for _ in 0..updates {
        replica.wait(wait_ms).await;
        let Update::Changed(name, standing) = subscription.next().await? else { continue };
        let new = standing.generation();
        match seen.insert(name, new) {
            Some(old) if 0 < new && new < old => {
                return Err(ACC_4.broken("a generation fell").into());
            }
            Some(old) if new > old + 1 => replica.hit(SKIPPED),
            _ => {}
        }
    }
    Ok(())
}
