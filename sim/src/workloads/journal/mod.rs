//! Traffic for the journal: producers, hand-driven consumers, real workers and operators.

mod offers;
mod ops;
mod sink;
mod words;

use std::time::Duration;

use fencepost_core::journal::tables::{Entry, Head};
use fencepost_core::journal::{Change, Claim, Enrol, Quarantined, Remedy, Triage};
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record, Value};
use fencepost_core::{AnyCommand, AnyOutcome, Fence, Payload, Span};
use fencepost_models::common::ALL_8;
use fencepost_models::journal::{JRN_2, JRN_4, JRN_5, JRN_6, JournalSpec};
use fencepost_models::{Probe, probes};
use fencepost_pg::journal::{Consumer, Delivery, Event, Journal, Reason};
use futures_util::future::{self, join_all};
use parking_lot::Mutex;

use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::{Damage, Dice, Oracle, Replica, Work, Workload};
use offers::Offers;
use ops::{Action, Post, Word};
pub use ops::{Op, Setup};
use sink::{Destination, Mood, Shift};

probes! {
    HALVED tests JRN_4: "a sink took a part of a batch that had failed";
    SINK_DOWN tests JRN_5: "a sink was down as a whole";
    LONE_POISON tests JRN_5: "a sink rejected the only event that it was handed";
    SINK_PANICKED tests JRN_5: "a sink panicked";
    RENEWED tests JRN_2: "a sink outlived the first lease of its batch";
    DELIVERED_ALONE tests JRN_5: "a worker delivered a suspect";
    UPGRADED tests JRN_6: "an upgraded worker delivered a newer event";
    DRAINED tests ALL_8: "a journal's worker drained and stopped";
}

const JOURNALS: [&str; 2] = ["usage", "usage/2"];
/// Only workers touch the last, so all that it resolves must have reached the [`Destination`].
const CONSUMERS: [&str; 3] = ["billing", "archive", "warehouse"];
const BY_WORKERS: u8 = 2;

/// The journal's workload.
pub struct JournalWorkload {
    setup: Setup,
    /// Every delivery so far, with its journal and consumer, so that any replica can echo it.
    delivered: Mutex<Vec<(u8, u8, Delivery)>>,
    destination: Destination,
    offers: [[Offers; CONSUMERS.len()]; JOURNALS.len()],
}

impl Workload for JournalWorkload {
    const NAME: &str = "journal";
    const PROBES: &[Probe] = PROBES;
    const PLANTS: &[Plant] = plants::journal::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("JRN-1", "drop-write:journal.append.write"),
        ("JRN-5", "miss:journal.claim.events"),
        ("JRN-6", "mishear:claim:newest_version"),
        ("JRN-8", "misread:journal.notes.events:key"),
        ("JRN-9", "mistell:stats:stored"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["offers.rs", "sink.rs"];
    const DAMAGE: &[Damage] = &[
        Damage { table: Entry::TABLE, column: Entry::version.0, value: || Value::Int(-1) },
        Damage { table: Head::TABLE, column: Head::attempts.0, value: || Value::Int(-1) },
        Damage { table: Head::TABLE, column: Head::state.0, value: || Value::Text("held".into()) },
    ];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<JournalSpec>()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        Setup::draw(dice)
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        Op::draw(setup, dice)
    }

    fn new(setup: Setup) -> Self {
        let (delivered, destination, offers) = Default::default();
        Self { setup, delivered, destination, offers }
    }

    async fn prepare(&self, replica: &Replica) -> Work {
        let first = self.journal(replica, 0);
        if let Some(rules) = self.setup.rules {
            first.configure(rules.settings()).await?;
        }
        for number in 0..self.setup.journals.clamp(1, 2) {
            for name in CONSUMERS.into_iter().take(self.setup.consumers.min(BY_WORKERS).into()) {
                self.journal(replica, number).register(name).await?;
            }
        }
        if self.setup.has_warehouse {
            first.register(CONSUMERS[usize::from(BY_WORKERS)]).await?;
        }
        Ok(())
    }

    async fn perform(&self, replica: &Replica, op: Op) -> Work {
        let (number, who) =
            (op.journal % self.setup.journals.clamp(1, 2), op.consumer % BY_WORKERS);
        let (journal, consumer) =
            (self.journal(replica, number), self.consumer(replica, number, who));
        let name = CONSUMERS[usize::from(who)];
        match op.action {
            Action::Append(posts) => {
                let answers =
                    journal.append_all(posts.iter().map(|post| post.event(replica))).await;
                let accepted = answers.into_iter().flatten().map(|done| done.value);
                self.destination.expect(accepted.filter(|_| number == 0));
            }
            Action::Consume { limit, lease_s, words, max_bytes } => {
                let deliveries = match max_bytes {
                    None => consumer.claim(limit, seconds(lease_s)).await?.deliveries,
                    Some(_) => {
                        let claim = Claim {
                            journal: JOURNALS[usize::from(number)].into(),
                            consumer: name.into(),
                            id: replica.fresh_id(),
                            limit,
                            lease: seconds(lease_s).into(),
                            newest_version: replica.version,
                            chosen: Vec::new(),
                            stop_at_suspect: false,
                            max_bytes,
                        };
                        replica.ask(claim).await?.deliveries
                    }
                };
                self.delivered.lock().extend(deliveries.iter().map(|d| (number, who, d.clone())));
                for (wait_ms, word) in words.into_iter().take_while(|_| !deliveries.is_empty()) {
                    replica.wait(wait_ms).await;
                    join_all(deliveries.iter().map(|delivery| word.say(&consumer, delivery))).await;
                }
            }
            Action::Echo { back, ahead, fence, word } => {
                let earlier = self.delivered.lock().iter().rev().nth(back as usize).cloned();
                if let Some((number, who, mut delivery)) = earlier {
                    delivery.position += i64::from(ahead);
                    delivery.lease.fence = Fence(delivery.lease.fence.0 + i64::from(fence));
                    word.say(&self.consumer(replica, number, who), &delivery).await;
                }
            }
            Action::Work(shift) if self.setup.has_warehouse && shift.at_warehouse => {
                self.work(replica, 0, BY_WORKERS, shift, replica.wait(shift.for_ms)).await?;
            }
            Action::Work(shift) => {
                self.work(replica, number, who, shift, replica.wait(shift.for_ms)).await?;
            }
            Action::Triage { page, purges, id } => {
                let suspects = consumer.quarantined(0, page).await?;
                let position = suspects.last().map_or(1, |suspect| suspect.position);
                consumer.quarantined(position, page).await?;
                match (id, purges) {
                    (None, true) => consumer.purge(position).await?,
                    (None, false) => consumer.requeue(position).await?,
                    (Some(id), _) => {
                        let remedy = if purges { Remedy::Purge } else { Remedy::Requeue };
                        let (journal, id) =
                            (JOURNALS[usize::from(number)].into(), u128::from(id).into());
                        replica
                            .ask(Triage { journal, consumer: name.into(), position, id, remedy })
                            .await?;
                    }
                }
            }
            Action::Register => drop(journal.register(name).await?),
            Action::Retire => drop(journal.retire(name).await?),
            Action::Enrol { retires } => {
                let change = if retires { Change::Retire } else { Change::Register };
                let (journal, id) = (JOURNALS[usize::from(number)].into(), replica.fresh_id());
                replica.ask(Enrol { journal, consumer: name.into(), id, change }).await?;
            }
            Action::Maintain => drop(journal.maintain().await?),
            Action::Configure(rules) => journal.configure(rules.settings()).await?,
            Action::Inspect => {
                journal.stats().await?;
                journal.consumers().await?;
                let page = Quarantined {
                    journal: JOURNALS[usize::from(number)].into(),
                    consumer: name.into(),
                    after: 0,
                    limit: 100,
                    max_bytes: Some(4),
                };
                replica.ask(page).await?;
            }
            Action::Lapse(count) => replica.skip(seconds(count).into()).await,
            Action::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        for number in 0..self.setup.journals.clamp(1, 2) {
            let journal = self.journal(replica, number).with_effort(64);
            let names = journal.consumers().await?;
            let registered =
                (0..).zip(CONSUMERS).filter(|(_, name)| names.iter().any(|n| **n == **name));
            let workers = registered.map(|(who, _)| {
                self.work(replica, number, who, Shift::HEALER, future::pending::<()>())
            });
            tokio::select! {
                biased;
                () = until_idle(replica, &journal) => {}
                Err(trouble) = future::try_join_all(workers) => return Err(trouble),
            }
            while journal.maintain().await?.more {}
        }
        if self.setup.has_warehouse {
            let warehouse = self.consumer(replica, 0, BY_WORKERS);
            let dropped = self.journal(replica, 0).stats().await?.dropped;
            self.destination.audit(&warehouse.quarantined(0, 1024).await?, dropped)?;
        }
        replica.review(|calls| {
            JOURNALS.into_iter().zip(&self.offers).try_for_each(|(journal, offers)| {
                let mut consumers = CONSUMERS.into_iter().zip(offers);
                consumers.try_for_each(|(consumer, offers)| {
                    offers.review(replica, (journal, consumer), calls)
                })
            })
        })
    }

    fn tell_call(command: &dyn AnyCommand, _: Clock) -> Option<String> {
        words::call(command)
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
        words::outcome(outcome, clock)
    }
}

impl JournalWorkload {
    fn journal(&self, replica: &Replica, number: u8) -> Journal {
        replica.journal(JOURNALS[usize::from(number)]).with_effort(self.setup.effort.max(1))
    }

    fn consumer(&self, replica: &Replica, number: u8, who: u8) -> Consumer {
        let journal = self.journal(replica, number);
        journal.consumer(CONSUMERS[usize::from(who)]).reading_up_to(replica.version)
    }

    async fn work(
        &self,
        replica: &Replica,
        number: u8,
        who: u8,
        shift: Shift,
        end: impl Future,
    ) -> Work {
        let version = if shift.mood == Mood::Healing { u32::MAX } else { replica.version };
        let consumer = self.consumer(replica, number, who).reading_up_to(version);
        let destination = (who == BY_WORKERS).then_some(&self.destination);
        let offers = &self.offers[usize::from(number)][usize::from(who)];
        shift.run(replica, &consumer, destination, offers, end).await
    }
}

/// Waits until no consumer is owed anything, skipping the leases that nobody is working under.
async fn until_idle(replica: &Replica, journal: &Journal) {
    let mut last = None;
    loop {
        replica.wait(40).await;
        let Ok(figures) = journal.stats().await else { continue };
        let owed: u64 = figures.consumers.iter().map(|left| left.pending + left.in_flight).sum();
        if owed == 0 {
            return;
        }
        if last.replace(owed) == Some(owed) {
            replica.skip(Span::days(100)).await;
            replica.wait(500).await;
        }
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

impl Post {
    fn event(self, replica: &Replica) -> Event {
        let key = match self.key {
            0..26 => char::from(b'a' + self.key as u8).to_string(),
            key => format!("Ü{key}"),
        };
        let payload = Payload::new([self.taste, 0, 0xFF]).with_version(replica.version);
        let event = Event::new(format!("e{}", self.id), key, payload);
        match self.age_s {
            0 => event,
            age => event.observed_at(replica.environment.wall_clock() - Span::seconds(age.into())),
        }
    }
}

impl Word {
    async fn say(self, consumer: &Consumer, delivery: &Delivery) {
        match self {
            Self::Acknowledge => _ = consumer.acknowledge(delivery).await,
            Self::Relinquish => _ = consumer.relinquish(std::slice::from_ref(delivery)).await,
            Self::Retry => _ = consumer.retry(delivery).await,
            Self::Extend => _ = consumer.extend(delivery, seconds(2)).await,
            Self::Reject => _ = consumer.quarantine(delivery, Reason::Rejected, "no").await,
            Self::Misread => {
                _ = consumer.quarantine(delivery, Reason::Malformed, &"\0é".repeat(900)).await;
            }
        }
    }
}
