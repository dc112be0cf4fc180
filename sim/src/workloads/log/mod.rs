//! Traffic for the log: publishers, listeners, subscribers and operators.

mod hearsay;
mod readers;
mod words;

use std::{collections::BTreeSet, pin::pin, time::Duration};

use fencepost_core::log::tables::{LogHead, LogSettings, LogSubscriber};
use fencepost_core::log::{EventIdentity, Fold, Lane, NEAR, Position, Publish, Read, Trim};
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{AnyCommand, AnyOutcome, Id, Payload, Timestamp};
use fencepost_models::log::{LOG_2, LOG_6, LOG_8, LOG_10, LogSpec};
use fencepost_models::{Probe, Verdict, probes, require};
use fencepost_pg::Error;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::trace::CallRecord;
use crate::{Damage, Dice, Oracle, Replica, Work, Workload};
use hearsay::Hearsay;

probes! {
    BURNT tests LOG_2: "a transaction that had written events was rolled back";
    REPEAT_ROLLED_BACK tests LOG_2: "a repeated publishing transaction was rolled back";
    LISTENED tests LOG_6: "a listener read more than a page";
    FLOWED tests LOG_8: "the commit lane grew while a publisher was stuck";
    HANDLER_FAILED tests LOG_10: "a subscriber's handler failed or panicked after its work";
    WORKED tests LOG_10: "a subscriber's work was found applied exactly once";
}

/// The subscribers that only [`Action::Subscriber`] runs, and those that are driven by hand.
const STEADY: [&str; 2] = ["totals", "search"];
const BY_HAND: [&str; 2] = ["manual", "Ünïcode"];

/// The log's workload.
pub struct LogWorkload {
    setup: Setup,
    hearsay: Hearsay,
    /// The identities under which a transaction was told that it is a repeat, and when.
    repeats: Mutex<BTreeSet<(Id, Duration)>>,
}

/// What is fixed for a run of the log.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    keys: u32,
    /// The lanes that every replica follows for as long as it lives.
    followed: Vec<Lane>,
    page: u32,
    mix: Vec<u32>,
}

/// An operation on the log.
#[derive(Serialize, Deserialize)]
pub struct Op(Action);

/// A position is given by how far `back` it is from just past the end of its lane.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Publish(Vec<Group>),
    /// Publishes from a transaction that stays open for a while first.
    Transact {
        group: Group,
        open_ms: u32,
        rolls_back: bool,
    },
    /// Writes events, and stays open for a while after that.
    Stick {
        group: Group,
        open_ms: u32,
        rolls_back: bool,
    },
    Listen {
        lane: Lane,
        back: Option<u32>,
        page: u32,
        for_ms: u32,
    },
    /// Runs a real subscriber for a while. Its handler fails in each batch whose bit is set.
    Subscriber {
        name: u8,
        batch: u32,
        for_ms: u32,
        handler_ms: u32,
        failures: u8,
    },
    /// Moves a checkpoint by hand, after a wait in which it may go stale.
    Advance {
        name: u8,
        by: u32,
        wait_ms: u32,
        open_ms: u32,
        rolls_back: bool,
    },
    Subscribe {
        name: u8,
        back: Option<u32>,
    },
    Unsubscribe(u8),
    Fold(u32),
    Read {
        lane: Lane,
        back: Option<u32>,
        limit: u32,
    },
    /// Reads after consecutive positions at once, so that the reads share one byte limit.
    ReadConcurrently {
        lane: Lane,
        back: u32,
        limit: u32,
        max_bytes: u32,
    },
    /// Reads as a listener would whose last event was lost in a restore.
    ReadDiverged {
        lane: Lane,
        back: u32,
    },
    Close {
        back: u32,
    },
    /// Closes a hole that is wide enough for a run, while a publisher is writing in the middle of it.
    Straddle {
        /// For how long the publisher runs before it is overtaken.
        #[serde(default)]
        writes_ms: u32,
        open_ms: u32,
    },
    Trim {
        back: u32,
        limit: u32,
    },
    Configure {
        window_s: u32,
    },
    Inspect {
        page: u32,
    },
    Forget,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Group {
    /// Its identity, if it is not a fresh one.
    key: Option<u32>,
    /// Chooses the payloads. Two that differ under one key make a conflict.
    variant: u8,
    size: u32,
}

impl Workload for LogWorkload {
    const NAME: &str = "log";
    const PROBES: &[Probe] = PROBES;
    const PLANTS: &[Plant] = plants::log::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("LOG-1", "miss:log.head"),
        ("LOG-2", "drop-write:log.close.insert"),
        ("LOG-4", "miss:log.fold.scan"),
        ("LOG-5", "drop-write:log.fold.head"),
        ("LOG-6", "wakeup-lost"),
        ("LOG-8", "mistell:fold:sequences"),
        ("LOG-9", "swap:log.fold.write"),
        ("LOG-10", "drop-write:log.manage.add"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["hearsay.rs", "readers.rs"];
    const DAMAGE: &[Damage] = &[
        negative(LogHead::TABLE, LogHead::position.0),
        negative(LogSettings::TABLE, LogSettings::floor.0),
        negative(LogSubscriber::TABLE, LogSubscriber::checkpoint.0),
    ];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<LogSpec>()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        Setup {
            keys: dice.pick(&[2, 6, 40]),
            followed: [Lane::Commit, Lane::Insert]
                .into_iter()
                .filter(|_| dice.chance(40))
                .collect(),
            page: dice.pick(&[2, 16, 256, 256]),
            mix: dice.swarm(1, &[14, 4, 4, 3, 2, 3, 2, 1, 4, 3, 2, 3, 1, 1, 1]),
        }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let (open_ms, rolls_back) = (dice.pick(&[0, 3, 20, 300, 1_500]), dice.chance(35));
        let (lane, name) = (dice.pick(&[Lane::Commit, Lane::Insert]), dice.skewed(2) as u8);
        let (back, limit) = (dice.skewed(12), dice.pick(&[1, 2, 3, 8, 1024]));
        let (from, for_ms) = (dice.chance(60).then_some(back), dice.pick(&[10, 100, 1_200]));
        Op(match dice.weighted(&setup.mix) {
            0 => {
                Action::Publish((0..dice.pick(&[1, 1, 2, 4])).map(|_| group(setup, dice)).collect())
            }
            1 => Action::Transact { group: group(setup, dice), open_ms, rolls_back },
            2 => Action::Stick { group: group(setup, dice), open_ms, rolls_back },
            3 => Action::Listen { lane, back: from, page: limit, for_ms },
            4 => {
                let (handler_ms, failures) = (dice.pick(&[0, 4, 150]), dice.pick(&[0, 0, 1, 6]));
                Action::Subscriber { name, batch: limit, for_ms, handler_ms, failures }
            }
            5 => {
                let (by, wait_ms) = (dice.pick(&[1, 1, 2, 5, 30]), dice.pick(&[0, 0, 10]));
                Action::Advance { name, by, wait_ms, open_ms, rolls_back }
            }
            6 => Action::Subscribe { name, back: from },
            7 => Action::Unsubscribe(name),
            8 => Action::Fold(limit),
            9 => match dice.pick(&[None, None, None, Some(0), Some(1), Some(9), Some(30)]) {
                None => Action::Read { lane, back: from, limit },
                Some(0) => Action::ReadDiverged { lane, back },
                Some(max_bytes) => Action::ReadConcurrently { lane, back, limit, max_bytes },
            },
            10 if dice.chance(8) => {
                Action::Straddle { writes_ms: dice.pick(&[1, 1, 2, 30]), open_ms }
            }
            10 => Action::Close { back: back + dice.pick(&[0, 0, 0, NEAR, 1 << 20]) },
            11 => Action::Trim { back, limit },
            12 => Action::Configure { window_s: dice.pick(&[60, 60, 86_400]) },
            13 => Action::Inspect { page: limit },
            _ => Action::Forget,
        })
    }

    fn new(setup: Setup) -> Self {
        Self { setup, hearsay: Hearsay::default(), repeats: Mutex::default() }
    }

    async fn boot(&self, replica: &Replica) -> Work {
        // A replica folds whether or not it follows anything.
        replica.log();
        let lanes = self.setup.followed.iter().map(|&lane| self.follow_for_ever(replica, lane));
        futures_util::future::try_join_all(lanes).await.map(drop)
    }

    async fn perform(&self, replica: &Replica, Op(action): Op) -> Work {
        let log = replica.log();
        let by_hand = |name: u8| log.subscriber(BY_HAND[usize::from(name % 2)]);
        match action {
            Action::Publish(groups) => {
                let calls = groups.iter().map(|group| group.call(replica));
                let publish = async |call: Publish| match call.is_id_generated {
                    true => log.publish(call.events).await,
                    false => log.publish_as(call.id, call.events).await,
                };
                let told = join_all(calls.map(publish)).await;
                told.iter().flatten().for_each(|done| self.hearsay.published(&done.value));
            }
            Action::Transact { group, open_ms, rolls_back } => {
                let (Publish { id, events, .. }, mut transaction) =
                    (group.call(replica), log.begin().await?);
                transaction.identify(id);
                events.into_iter().for_each(|event| transaction.publish(event));
                replica.wait(open_ms).await;
                if rolls_back {
                    transaction.rollback().await;
                } else {
                    let done = transaction.commit().await?;
                    self.hearsay.published(&done.value);
                    if done.repeat {
                        self.repeats.lock().insert((id, replica.elapsed()));
                        replica.hit(REPEAT_ROLLED_BACK);
                    }
                }
            }
            Action::Stick { group, open_ms, rolls_back } => {
                let mut transaction = replica.begin().await?;
                _ = replica.call_in(&mut transaction, group.call(replica)).await?;
                let head = self.hearsay.head();
                replica.wait(open_ms).await;
                (self.hearsay.head() > head).then(|| replica.hit(FLOWED));
                rolls_back.then(|| replica.hit(BURNT));
                end(transaction, rolls_back).await?;
            }
            Action::Listen { lane, back, page, for_ms } => {
                let after = position(replica, lane, back).await?;
                let deadline = replica.elapsed() + millis(for_ms);
                let listen = self.listen(replica, lane, after, page, |_| {});
                replica.until(deadline, listen).await.transpose()?;
            }
            Action::Subscriber { name, batch, for_ms, handler_ms, failures } => {
                let shutdown = replica.wait(for_ms);
                self.subscribe(replica, name, batch, (handler_ms, failures), shutdown).await?;
            }
            Action::Advance { name, by, wait_ms, open_ms, rolls_back } => {
                let after = by_hand(name).checkpoint().await.unwrap_or_default();
                replica.wait(wait_ms).await;
                let mut transaction = replica.begin().await?;
                _ = by_hand(name).advance_in(&mut transaction, after, after + by.max(1)).await;
                replica.wait(open_ms).await;
                end(transaction, rolls_back).await?;
            }
            Action::Subscribe { name, back } => {
                let mut subscriber = by_hand(name);
                subscriber.after = position(replica, Lane::Commit, back).await?;
                subscriber.subscribe().await?;
            }
            Action::Unsubscribe(name) => drop(by_hand(name).unsubscribe().await?),
            Action::Fold(limit) => drop(replica.call(Fold { limit }).await?),
            Action::Read { lane, back, limit } => {
                log.page(lane, position(replica, lane, back).await?, limit).await?;
            }
            Action::ReadConcurrently { lane, back, limit, max_bytes } => {
                let first = position(replica, lane, Some(back)).await?.unwrap_or_default();
                let reads = (0..4).map(|offset| Read {
                    max_bytes: Some(max_bytes),
                    ..Read::new(lane, Some(first + offset), limit)
                });
                replica.call_all(reads).await;
            }
            Action::ReadDiverged { lane, back } => {
                let after = position(replica, lane, Some(back)).await?;
                let last_seen = after.map(|position| EventIdentity {
                    position,
                    group: replica.fresh_id(),
                    published_at: Timestamp::EPOCH,
                });
                replica.ask(Read { last_seen, ..Read::new(lane, after, 1) }).await?;
            }
            Action::Close { back } => {
                let after = position(replica, Lane::Insert, Some(back)).await?;
                log.close_hole(after.unwrap_or_default()).await?;
            }
            Action::Straddle { writes_ms, open_ms } => {
                self.straddle(replica, writes_ms, open_ms).await?
            }
            Action::Trim { back, limit } => {
                let through =
                    position(replica, Lane::Commit, Some(back)).await?.unwrap_or_default();
                match limit {
                    1024.. => drop(log.trim(through).await?),
                    _ => drop(replica.call(Trim { through, limit }).await?),
                }
            }
            Action::Configure { window_s } => log.set_window(millis(1000) * window_s).await?,
            Action::Inspect { page } => {
                let listed = log.checkpoints(None, page).await?;
                log.checkpoints(listed.last().map(|last| &*last.name), page).await?;
            }
            Action::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        self.catch_up(replica).await?;
        let log = replica.log();
        log.trim(log.status().await?.head).await?;
        self.hearsay.judge(replica)?;
        replica.review(|calls| self.review(calls))
    }

    fn tell_call(command: &dyn AnyCommand, _: Clock) -> Option<String> {
        words::call(command)
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, _: Clock) -> Option<String> {
        words::outcome(outcome)
    }
}

impl LogWorkload {
    async fn straddle(&self, replica: &Replica, writes_ms: u32, open_ms: u32) -> Work {
        let group = |size| Group { key: None, variant: 0, size }.call(replica);
        let other = replica.environment.new_client().await;
        let (mut burnt, mut open) = (replica.begin().await?, other.begin().await?);
        let Ok(wide) = replica.call_in(&mut burnt, group(NEAR + 1)).await? else { return Ok(()) };
        {
            let mut writing = pin!(other.call_in(&mut open, group(2)));
            let written = other.until(other.elapsed() + millis(writes_ms), &mut writing).await;
            _ = replica.call_in(&mut burnt, group(1)).await?;
            burnt.rollback().await;
            self.hearsay.published(&replica.ask(group(1)).await?.value);
            replica.log().close_hole(Position(wide.value[0].0 - 1)).await?;
            _ = match written {
                Some(written) => written?,
                None => writing.await?,
            };
        }
        replica.wait(open_ms).await;
        end(open, false).await
    }

    /// Checks that no repeated transaction was committed, which would do its other work twice.
    fn review(&self, calls: &[CallRecord]) -> Verdict {
        let mut repeats = self.repeats.lock().clone();
        for call in calls {
            if let (Some((publish, _)), Some((at, Err(Error::RolledBack)))) =
                (call.of::<Publish>(), &call.returned)
            {
                repeats.remove(&(publish.id, at.time()));
            }
        }
        require!(LOG_2, repeats.is_empty(), "a repeated transaction was not rolled back");
        Ok(())
    }
}

const fn negative(table: &'static fencepost_core::storage::Table, column: usize) -> Damage {
    Damage { table, column, value: || Value::Int(-1) }
}

fn group(setup: &Setup, dice: &mut Dice) -> Group {
    let key = dice.chance(25).then(|| dice.skewed(setup.keys));
    let size = match key {
        Some(key) => 1 + key % 3,
        None if dice.below(150) == 0 => NEAR - 2 + dice.below(6),
        None => dice.pick(&[1, 1, 1, 2, 2, 3, 5]),
    };
    Group { key, variant: u8::from(dice.chance(8)), size }
}

impl Group {
    fn call(self, replica: &Replica) -> Publish {
        let id = self.key.map_or_else(|| replica.fresh_id(), |key| Id::from(u128::from(key)));
        let event = |place| Payload::new([0xFF, self.variant, id.0[15], place as u8]);
        let events = (0..self.size.max(1)).map(|place| event(place).with_version(replica.version));
        Publish { id, events: events.collect(), is_id_generated: self.key.is_none() }
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

async fn position(
    replica: &Replica,
    lane: Lane,
    back: Option<u32>,
) -> Result<Option<Position>, Error> {
    let Some(back) = back else { return Ok(None) };
    let extent = replica.log().status().await?;
    let end = if lane == Lane::Commit { extent.head } else { extent.last_sequence };
    Ok(Some(Position((end.0 + 1 - i64::from(back)).max(0))))
}

async fn end(transaction: fencepost_pg::Transaction, rolls_back: bool) -> Work {
    match rolls_back {
        true => transaction.rollback().await,
        false => transaction.commit().await?,
    }
    Ok(())
}
