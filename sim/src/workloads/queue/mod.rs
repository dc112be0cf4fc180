//! Traffic for the queue: producers, hand-driven consumers, real workers and operators.

mod handlers;
mod words;

use std::{collections::BTreeSet, time::Duration};

use fencepost_core::queue as calls;
use fencepost_core::queue::tables::Message as MessageRow;
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{AnyCommand, AnyOutcome, Payload, Span, Text, When};
use fencepost_models::common::ALL_8;
use fencepost_models::queue::{QUE_1, QUE_2, QUE_5, QUE_6, QueueSpec};
use fencepost_models::{Probe, probes};
use fencepost_pg::queue::{Delivery, Depth, Message, Queue, Settings};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::handlers::{Handlers, Shift};
use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::trace::CallRecord;
use crate::{Damage, Dice, Oracle, Replica, Work, Workload};

probes! {
    ROLLED_BACK tests QUE_1: "a transaction that had enqueued was rolled back";
    HANDLER_CANCELLED tests QUE_2: "a worker dropped a handler that had not finished";
    GIVEN_BACK tests QUE_5: "a claim that nobody waited for was given back";
    HANDLER_PANICKED tests QUE_5: "a handler panicked";
    HANDLER_TIMED_OUT tests QUE_6: "a handler's timeout was reported as a failure";
    RAN_ALONE tests QUE_5: "a worker with several slots ran a suspect";
    RENEWED tests QUE_2: "a handler outlived its first lease";
    NEWER tests QUE_6: "an upgraded worker handled a newer payload";
    DRAINED tests ALL_8: "a worker drained and stopped";
}

/// The queue's workload.
pub struct QueueWorkload {
    setup: Setup,
    /// Every delivery so far, so that any replica can present any old fence.
    delivered: Mutex<Vec<(u8, Delivery)>>,
    handlers: Handlers,
}

/// What is fixed for a run of the queue.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    queues: u8,
    keys: u32,
    /// The rules of the first queue, if they are not the defaults.
    rules: Option<Rules>,
    mix: Vec<u32>,
}

/// A queue's settings, in seconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rules {
    attempts: u32,
    retention: u32,
    window: u32,
}

/// An operation on one of the queues.
#[derive(Serialize, Deserialize)]
pub struct Op {
    queue: u8,
    #[serde(flatten)]
    action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Enqueue(Vec<Post>),
    /// Enqueues inside a transaction that stays open for a while.
    Outbox {
        posts: Vec<Post>,
        open_ms: u32,
        rolls_back: bool,
    },
    /// Claims, and gives the same words on each message, each after its wait.
    Consume {
        limit: u32,
        lease_s: u32,
        words: Vec<(u32, Word)>,
        /// The byte limit of the claim, if it is not the default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_bytes: Option<u32>,
    },
    /// Gives a word on an earlier delivery, counted back from the latest.
    Echo {
        back: u32,
        word: Word,
    },
    /// Runs a real worker for a while.
    Work(Shift),
    Redrive(u32),
    Purge(u32),
    /// Redrives under one of a few identities, which so get repeated and reused.
    RedriveAs {
        id: u8,
        key: u32,
    },
    Prune(u32),
    Configure(Rules),
    Inspect {
        page: u32,
    },
    Forget,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Post {
    key: u32,
    /// Chooses the payload. Two that differ make a conflict.
    variant: u8,
    delay_s: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    Complete,
    Extend { lease_s: u32 },
    Retry { delay_s: u32, is_odd: bool },
    Release { delay_s: u32 },
}

impl Workload for QueueWorkload {
    const NAME: &str = "queue";
    const PROBES: &[Probe] = PROBES;
    const PLANTS: &[Plant] = plants::queue::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("QUE-1", "drop-write:queue.enqueue.insert"),
        ("QUE-4", "miswrite:queue.claim.write:claim"),
        ("QUE-6", "drop-write:queue.report.write"),
        ("QUE-8", "wait:queue.claim.scan"),
        ("QUE-9", "drop-write:queue.report.write"),
        ("ALL-1", "uncommit:claim"),
        ("ALL-3", "disown:commit"),
        ("ALL-5", "misread:queue.report.lock:state"),
        ("ALL-7", "miss:queue.prune.ended"),
        ("ALL-8", "drop-write:queue.settings.create"),
        ("ALL-9", "drop-write:queue.configure.write"),
        ("ALL-10", "miswrite:queue.enqueue.insert:fingerprint"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["handlers.rs"];
    const DAMAGE: &[Damage] = &[
        Damage {
            table: MessageRow::TABLE,
            column: MessageRow::state.0,
            value: || Value::Text("held".into()),
        },
        Damage {
            table: MessageRow::TABLE,
            column: MessageRow::attempts.0,
            value: || Value::Int(-1),
        },
    ];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<QueueSpec>()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        Setup {
            queues: dice.pick(&[1, 1, 2]),
            keys: dice.pick(&[2, 6, 20, 200]),
            rules: dice.chance(85).then(|| rules(dice)),
            mix: dice.swarm(2, &[12, 12, 3, 4, 1, 2, 1, 3, 1, 2, 1]),
        }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let posts = |dice: &mut Dice| {
            let post = |dice: &mut Dice| Post {
                key: dice.skewed(setup.keys),
                variant: u8::from(dice.chance(8)),
                delay_s: if dice.chance(15) { dice.pick(&[1, 2, 61, 4_000_000]) } else { 0 },
            };
            (0..dice.pick(&[1, 1, 1, 2, 5])).map(|_| post(dice)).collect()
        };
        let lease_s = dice.pick(&[1, 1, 2, 30]);
        let action = match dice.weighted(&setup.mix) {
            0 => Action::Enqueue(posts(dice)),
            1 => {
                let wait_ms = |dice: &mut Dice| dice.pick(&[0, 0, 0, 2, 5, 1_000, 2_100]);
                let count = dice.pick(&[0, 1, 1, 1, 2, 3]);
                let words = (0..count).map(|_| (wait_ms(dice), word(dice))).collect();
                let max_bytes = dice.chance(15).then(|| dice.pick(&[1, 4, 7]));
                Action::Consume { limit: dice.pick(&[1, 1, 2, 8, 1024]), lease_s, words, max_bytes }
            }
            2 => {
                let (posts, open_ms) = (posts(dice), dice.pick(&[0, 3, 300]));
                Action::Outbox { posts, open_ms, rolls_back: dice.chance(30) }
            }
            3 => Action::Echo { back: dice.skewed(12), word: word(dice) },
            4 => Action::Work(Shift {
                concurrency: dice.pick(&[1, 3, 16]),
                lease_s,
                for_ms: dice.pick(&[5, 100, 3_000]),
                handler_ms: dice.pick(&[0, 4, 1_500]),
                drain_ms: dice.pick(&[0, 2_000]),
                timeout_ms: dice.chance(20).then_some(1_000),
            }),
            5 if dice.chance(50) => {
                Action::RedriveAs { id: dice.below(2) as u8, key: dice.skewed(setup.keys) }
            }
            5 => Action::Redrive(dice.skewed(setup.keys)),
            6 => Action::Purge(dice.skewed(setup.keys)),
            7 => Action::Prune(dice.pick(&[1, 2, 1024])),
            8 => Action::Configure(rules(dice)),
            9 => Action::Inspect { page: dice.pick(&[1, 2, 100]) },
            _ => Action::Forget,
        };
        Op { queue: dice.skewed(setup.queues.into()) as u8, action }
    }

    fn new(setup: Setup) -> Self {
        Self { setup, delivered: Mutex::default(), handlers: Handlers::default() }
    }

    async fn prepare(&self, replica: &Replica) -> Work {
        if let Some(rules) = self.setup.rules {
            self.queue(replica, 0).configure(rules.settings()).await?;
        }
        Ok(())
    }

    async fn perform(&self, replica: &Replica, Op { queue: number, action }: Op) -> Work {
        let queue = self.queue(replica, number);
        match action {
            Action::Enqueue(posts) => {
                queue.enqueue_all(posts.iter().map(|post| post.message(replica)).collect()).await;
            }
            Action::Outbox { posts, open_ms, rolls_back } => {
                let mut transaction = replica.begin().await?;
                for post in posts {
                    _ = queue.enqueue_in(&mut transaction, post.message(replica)).await;
                }
                replica.wait(open_ms).await;
                if rolls_back {
                    transaction.rollback().await;
                    replica.hit(ROLLED_BACK);
                } else {
                    transaction.commit().await?;
                }
            }
            Action::Consume { limit, lease_s, words, max_bytes } => {
                let messages = match max_bytes {
                    None => queue.claim("by hand", limit, seconds(lease_s)).await?.messages,
                    Some(_) => {
                        let claim = calls::Claim {
                            queue: self.name(number).into(),
                            id: replica.fresh_id(),
                            worker: "by hand".into(),
                            limit,
                            lease: seconds(lease_s).into(),
                            from: None,
                            chosen: Vec::new(),
                            stop_at_suspect: false,
                            max_bytes,
                        };
                        replica.call(claim).await?.messages
                    }
                };
                self.delivered
                    .lock()
                    .extend(messages.iter().map(|message| (number, message.clone())));
                for (wait_ms, word) in words.into_iter().take_while(|_| !messages.is_empty()) {
                    replica.wait(wait_ms).await;
                    let said = messages.iter().map(|delivery| word.say(&queue, delivery));
                    futures_util::future::join_all(said).await;
                }
            }
            Action::Echo { back, word } => {
                let earlier = self.delivered.lock().iter().rev().nth(back as usize).cloned();
                if let Some((number, delivery)) = earlier {
                    word.say(&self.queue(replica, number), &delivery).await;
                }
            }
            Action::Work(shift) => self.handlers.work(replica, self.name(number), shift).await?,
            Action::Redrive(key) => queue.redrive(&name(key)).await?,
            Action::RedriveAs { id, key } => {
                let (queue, id, remedy) =
                    (QUEUES[0].into(), u128::from(id).into(), calls::Remedy::Redrive);
                replica.ask(calls::Triage { queue, key: name(key), id, remedy }).await?;
            }
            Action::Purge(key) => queue.purge(&name(key)).await?,
            Action::Prune(limit) => drop(queue.prune(limit).await?),
            Action::Configure(rules) => queue.configure(rules.settings()).await?,
            Action::Inspect { page } => {
                queue.stats().await?;
                let letters = queue.dead_letters(None, page).await?;
                queue.dead_letters(letters.last(), page).await?;
                queue.oldest_in_flight().await?;
                let queue = self.name(number).into();
                replica
                    .call(calls::DeadLetters {
                        queue,
                        after: None,
                        limit: page,
                        max_bytes: Some(4),
                    })
                    .await?;
            }
            Action::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        for queue in (0..self.setup.queues.max(1)).map(|number| self.queue(replica, number)) {
            let worker = queue.worker("healer").run(|_| async { Ok::<_, String>(()) }, async {
                let is_idle = |depth: &Depth| depth.ready + depth.scheduled + depth.in_flight == 0;
                loop {
                    replica.wait(10).await;
                    match queue.stats().await {
                        Ok(depth) if is_idle(&depth) => break,
                        Ok(Depth { ready: 0, .. }) => replica.skip(Span::days(100)).await,
                        _ => replica.wait(500).await,
                    }
                }
            });
            worker.await?;
            queue.prune(1024).await?;
        }
        replica.review(|calls| {
            gave_back(calls).then(|| replica.hit(GIVEN_BACK));
            self.handlers.review(replica, calls)
        })
    }

    fn tell_call(command: &dyn AnyCommand, clock: Clock) -> Option<String> {
        words::call(command, clock)
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
        words::outcome(outcome, clock)
    }
}

const QUEUES: [&str; 2] = ["jobs", "jobs/2"];

impl QueueWorkload {
    fn queue(&self, replica: &Replica, number: u8) -> Queue {
        replica.queue(self.name(number))
    }

    fn name(&self, number: u8) -> &'static str {
        QUEUES[usize::from(number % self.setup.queues.clamp(1, 2))]
    }
}

/// Whether a lease was released that no caller had been told of.
fn gave_back(all: &[CallRecord]) -> bool {
    let claimed = all.iter().filter_map(|call| call.of::<calls::Claim>()?.1);
    let told = claimed.flat_map(|claimed| &claimed.messages);
    let told: BTreeSet<_> = told.map(|message| (&message.key, message.lease.fence)).collect();
    let mut reports = all.iter().filter_map(CallRecord::of::<calls::Report>);
    reports.any(|(report, _)| !told.contains(&(&report.key, report.fence)))
}

fn rules(dice: &mut Dice) -> Rules {
    Rules {
        attempts: dice.pick(&[1, 2, 2, 3, 1000]),
        retention: dice.pick(&[0, 0, 1, 60, 2_592_000]),
        window: dice.pick(&[60, 60, 86_400]),
    }
}

fn word(dice: &mut Dice) -> Word {
    let delay_s = dice.pick(&[0, 0, 0, 1, 30]);
    match dice.weighted(&[5, 2, 4, 1]) {
        0 => Word::Complete,
        1 => Word::Extend { lease_s: dice.pick(&[1, 2, 30]) },
        2 => Word::Retry { delay_s, is_odd: dice.chance(10) },
        _ => Word::Release { delay_s },
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

fn name(key: u32) -> Text {
    match key {
        0..26 => char::from(b'a' + key as u8).to_string().into(),
        _ => format!("Ü{key}").into(),
    }
}

impl Rules {
    fn settings(self) -> Settings {
        let (retention, window) =
            (seconds(self.retention).into(), seconds(self.window.max(60)).into());
        Settings { max_attempts: self.attempts.clamp(1, 1000), retention, window }
    }
}

impl Post {
    fn message(self, replica: &Replica) -> Message {
        let bytes = [self.variant, self.key as u8, 0xFF];
        let payload = Payload::new(bytes).with_version(replica.version);
        Message::new(name(self.key), payload).available(match self.delay_s {
            0 => When::Now,
            delay if delay % 2 == 0 => When::After(seconds(delay).into()),
            delay => When::At(replica.environment.wall_clock() + seconds(delay).into()),
        })
    }
}

impl Word {
    async fn say(self, queue: &Queue, delivery: &Delivery) {
        _ = match self {
            Self::Complete => queue.complete(delivery).await,
            Self::Extend { lease_s } => queue.extend(delivery, seconds(lease_s)).await,
            Self::Release { delay_s } => queue.release(delivery, seconds(delay_s)).await,
            Self::Retry { delay_s, is_odd } => {
                let error = if is_odd { "\0é".repeat(900) } else { "failed".into() };
                queue.retry(delivery, error, seconds(delay_s)).await
            }
        };
    }
}
