//! Traffic for the audit trail: work that commits or rolls back with its records, readers, pruning.

use std::time::Duration;

use fencepost_core::audit::{self as calls, Entry, Fingerprint, Metadata, Page, Record};
use fencepost_core::receipt::Forget;
use fencepost_core::storage::{Record as _, Value};
use fencepost_core::{
    AnyCommand, AnyOutcome, Conflict, Done, Id, Payload, Protocol, Span, Timestamp,
};
use fencepost_models::audit::{AUD_1, AUD_4, AuditSpec};
use fencepost_models::queue::QueueSpec;
use fencepost_models::{Probe, probes};
use fencepost_pg::{Error, queue::Message};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::plants::{self, Plant};
use crate::story::Clock;
use crate::{Damage, Dice, Oracle, Replica, Work, Workload};

probes! {
    ROLLED_BACK tests AUD_1: "a transaction with a record and its work was rolled back";
    REFUSED tests AUD_4: "unfit metadata was refused";
}

/// The audit trail's workload. The work that its records describe is a queue message.
pub struct AuditWorkload(Setup);

/// What is fixed for a run of the audit trail.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    ids: u32,
    /// The retention in days, if it is not the default.
    days: Option<u32>,
    mix: Vec<u32>,
}

/// An operation on the audit trail.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Op {
    /// Records and their work, in a transaction that stays open for a while.
    Work {
        notes: Vec<Note>,
        open_ms: u32,
        rolls_back: bool,
    },
    Append(Vec<Note>),
    /// Reads a few pages, between times that are counted back from now.
    Read {
        object: Option<u32>,
        since_ms: Option<u32>,
        before_ms: Option<u32>,
        newest_first: bool,
        limit: u32,
        /// If set, the first page is also read with this byte limit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_bytes: Option<u32>,
    },
    Prune(u32),
    Configure {
        id: u32,
        days: u32,
    },
    /// Moves the clock on by so many days.
    Age(u32),
    Forget,
}

/// Chooses an entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Note {
    id: u32,
    /// The field that differs from this id's usual entry, if any.
    variant: u32,
}

impl Workload for AuditWorkload {
    const NAME: &str = "audit";
    const PROBES: &[Probe] = PROBES;
    const PLANTS: &[Plant] = plants::audit::PLANTS;
    const WEAKENINGS: &[(&str, &str)] = &[
        ("AUD-1", "drop-write:audit.insert"),
        ("AUD-2", "miss:audit.settings"),
        ("AUD-3", "mishear:prune:limit"),
        ("AUD-4", "miswrite:audit.insert:metadata"),
        ("AUD-5", "miss:audit.page"),
    ];
    const SOURCES: &[crate::models::Source] = crate::models::sources!["audit.rs"];
    // A record cannot be damaged: the database refuses.
    const DAMAGE: &[Damage] = &[Damage {
        table: calls::tables::AuditSettings::TABLE,
        column: calls::tables::AuditSettings::retention.0,
        value: || Value::Int(-1),
    }];

    type Setup = Setup;
    type Op = Op;

    fn oracles() -> Vec<Oracle> {
        vec![Oracle::of::<AuditSpec>(), Oracle::of::<QueueSpec>().without_probes()]
    }

    fn setup(dice: &mut Dice) -> Setup {
        let (ids, days) = (dice.pick(&[3, 12, 1_000]), dice.chance(75).then(|| dice.pick(&[1, 2])));
        Setup { ids, days, mix: dice.swarm(2, &[8, 4, 6, 4, 1, 2, 1]) }
    }

    fn op(setup: &Setup, dice: &mut Dice) -> Op {
        let notes = |dice: &mut Dice| {
            let note = |dice: &mut Dice| Note {
                id: dice.below(setup.ids),
                variant: if dice.chance(25) { dice.below(21) } else { 0 },
            };
            (0..dice.pick(&[1, 1, 2, 4])).map(|_| note(dice)).collect()
        };
        let back = |dice: &mut Dice| dice.chance(30).then(|| dice.pick(&[0, 2, 1_000, 86_400_000]));
        match dice.weighted(&setup.mix) {
            0 => Op::Work {
                notes: notes(dice),
                open_ms: dice.pick(&[0, 3, 300]),
                rolls_back: dice.chance(30),
            },
            1 => Op::Append(notes(dice)),
            2 => Op::Read {
                object: dice.chance(50).then(|| dice.below(4)),
                since_ms: back(dice),
                before_ms: back(dice),
                newest_first: dice.chance(50),
                limit: dice.pick(&[1, 2, 5, 1024]),
                max_bytes: dice.pick(&[None, None, Some(1), Some(5)]),
            },
            3 => Op::Prune(dice.pick(&[1, 2, 10_000])),
            4 => Op::Configure { id: dice.below(6), days: dice.pick(&[1, 1, 2, 90]) },
            5 => Op::Age(dice.pick(&[1, 1, 1, 89, 90])),
            _ => Op::Forget,
        }
    }

    fn new(setup: Setup) -> Self {
        Self(setup)
    }

    async fn prepare(&self, replica: &Replica) -> Work {
        if let Some(days) = self.0.days {
            replica.audit().set_retention(retention(days).duration()).await?;
        }
        Ok(())
    }

    async fn perform(&self, replica: &Replica, op: Op) -> Work {
        let audit = replica.audit();
        match op {
            Op::Work { notes, open_ms, rolls_back } => {
                let mut transaction = replica.begin().await?;
                for note in notes {
                    let appended = audit.append_in(&mut transaction, note.entry()).await;
                    note.judge(replica, appended)?;
                }
                let work = Message::new(replica.fresh_id().to_string(), Payload::new("work"));
                replica.queue("work").enqueue_in(&mut transaction, work).await?;
                replica.wait(open_ms).await;
                if rolls_back {
                    transaction.rollback().await;
                    replica.hit(ROLLED_BACK);
                } else {
                    transaction.commit().await?;
                }
            }
            Op::Append(notes) => {
                let append =
                    async |note: &Note| note.judge(replica, audit.append(note.entry()).await);
                join_all(notes.iter().map(append)).await.into_iter().collect::<Work>()?;
            }
            Op::Read { object, since_ms, before_ms, newest_first, limit, max_bytes } => {
                let back = |ms: u32| replica.environment.clock() - Span::millis(ms.into());
                let (since, before) = (since_ms.map(back), before_ms.map(back));
                let object = object.map(|number| object_name(number).into());
                let mut page = Page { object, since, before, newest_first, after: None, limit };
                if max_bytes.is_some() {
                    replica.call(calls::ReadPage { page: page.clone(), max_bytes }).await?;
                }
                for _ in 0..3 {
                    let Some(last) = audit.page(page.clone()).await?.pop() else { break };
                    page = page.following(&last);
                }
                // A cursor may also lie outside the page's times.
                audit.page(Page { since: before, before: since, ..page }).await?;
            }
            Op::Prune(limit) => drop(audit.prune(limit).await?),
            Op::Configure { id, days } => {
                let id = Id::from(u128::from(id));
                replica.ask(calls::Configure { id, retention: retention(days) }).await?;
            }
            Op::Age(days) => replica.skip(Span::days(days.min(365).into())).await,
            Op::Forget => drop(replica.call(Forget { limit: 100 }).await?),
        }
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        let audit = replica.audit();
        audit.page(Page { limit: 1024, ..Page::default() }).await?;
        audit.prune(10_000).await?;
        let queue = replica.queue("work");
        while queue.stats().await? != Default::default() {
            let claimed = queue.claim("healer", 1024, Duration::from_secs(60)).await?;
            if claimed.messages.is_empty() {
                replica.skip(Span::days(1)).await;
            }
            queue.complete_all(&claimed.messages).await;
        }
        Ok(())
    }

    fn tell_call(command: &dyn AnyCommand, _: Clock) -> Option<String> {
        match calls::Audit::call(command)? {
            calls::Call::Append(calls::Append { entry, .. }) => {
                Some(format!("append {} about {:?}", short(entry.id), entry.object))
            }
            calls::Call::Configure(call) => {
                Some(format!("set the retention to {}", call.retention))
            }
            _ => None,
        }
    }

    fn tell_outcome(outcome: &dyn AnyOutcome, _: Clock) -> Option<String> {
        if let Some(Ok(done)) = outcome.get::<Result<Done<Timestamp>, Conflict>>() {
            return Some(if done.repeat { "already there" } else { "added" }.into());
        }
        let listed =
            outcome.get::<Vec<Record>>().map(|page| page.iter().map(|r| r.entry.id).collect());
        let ids: Vec<Id> = listed.or_else(|| outcome.get().cloned())?;
        Some(format!("[{}]", ids.into_iter().map(short).collect::<Vec<_>>().join(", ")))
    }
}

/// The end of an identity, which is enough to follow it through a story.
pub(super) fn short(id: Id) -> String {
    format!("#{}", &id.to_string()[32..])
}

fn retention(days: u32) -> Span {
    Span::days(days.clamp(1, 365).into())
}

fn object_name(number: u32) -> &'static str {
    ["order", "order/1", "Ördér'", "nothing"][number as usize % 4]
}

impl Note {
    /// The variants from this one on break AUD-4.
    const FIRST_UNFIT: u32 = 10;

    fn entry(self) -> Entry {
        let fingerprint = Fingerprint::of([self.id as u8, u8::from(self.variant == 1)]);
        let object = object_name(self.id % 3 + u32::from(self.variant == 2));
        let object = if self.variant >= 20 { "" } else { object };
        let outcome = if self.variant == 3 { "refused" } else { "done" };
        let principal = if self.variant == 4 { "root" } else { "ada" };
        Entry::new(u128::from(self.id), principal, object, fingerprint, outcome)
            .acting_as(if self.variant == 5 { "bob" } else { "shop" })
            .with_metadata(Metadata(self.metadata().into()))
    }

    fn metadata(self) -> String {
        let entries = |count: u32| {
            (0..count).map(|n| (n.to_string(), json!(n))).collect::<serde_json::Value>()
        };
        let of_bytes = |bytes: usize| json!({ "a": "x".repeat(bytes - 8) });
        let with_key = |bytes: usize| json!({ "k".repeat(bytes): 1 });
        match self.variant {
            6 => return r#"{"z": "\u0000 token", "a": [9223372036854775807]}"#.into(),
            7 => entries(32),
            8 => of_bytes(16 * 1024),
            9 => with_key(128),
            10 => entries(33),
            11 => of_bytes(16 * 1024 + 1),
            12 => with_key(129),
            13 => with_key(0),
            14 => json!([]),
            15 => json!({ "a": [{ "b": { "myPassWord": 1 } }] }),
            16 => json!({ "SECRETS": 1 }),
            17 => json!({ "a": { "x-credential": 1 } }),
            18 => json!({ "Authorization": 1 }),
            19 => return r#"{"a": {"\u0074oken": 1}, "a": 1}"#.into(),
            _ => json!({}),
        }
        .to_string()
    }

    /// Input that is refused before any I/O never reaches the oracle.
    fn judge(self, replica: &Replica, appended: fencepost_pg::audit::Appended) -> Work {
        let (is_unfit, is_refused) =
            (self.variant >= Self::FIRST_UNFIT, matches!(appended, Err(Error::Invalid(_))));
        if is_unfit != is_refused {
            let verdict = if is_refused { "refused" } else { "accepted" };
            return Err(AUD_4.broken(format!("{:.80} was {verdict}", self.metadata())).into());
        } else if is_refused {
            replica.hit(REFUSED);
        }
        Ok(())
    }
}
