//! The planted faults of credentials and snapshots.

use std::{collections::BTreeSet, sync::Arc};

use fencepost_core::access::{Issue, Publish, tables::CredentialRow};
use fencepost_core::storage::{Answer, Range, Statement};
use fencepost_core::transaction::{Query, Step};
use fencepost_core::{AnyCommand, Transaction, key};
use fencepost_pg::platform::Batch;
use parking_lot::Mutex;

use super::{Plant, Tampered, commands, unlock};

const COUNT: &str = "access.issue.live";

pub const PLANTS: &[Plant] = &[
    Plant {
        name: "issue-write-skew",
        mistake: "An issue counts the live credentials before it has the lock.",
        wrap: |batch, bed| {
            let bounded = commands::<Issue>(batch)?.into_iter().filter(|it| it.bound.is_some());
            let accounts: BTreeSet<_> = bounded.map(|it| key![it.credential.account]).collect();
            accounts.first()?;
            let scan =
                CredentialRow::LIVE.scan_each(accounts.into_iter().map(Range::under), u32::MAX);
            let count = Some(Statement { site: COUNT, action: scan.action()? });
            let early = Arc::new(Mutex::new(Answer::default()));
            let stale = early.clone();
            let inner = Tampered::new(batch, bed).statement(COUNT, unlock);
            let inner = inner.answer(COUNT, move |answer| *answer = stale.lock().clone());
            Some(Box::new(CountsFirst { inner, count, is_sent: false, early }))
        },
    },
    Plant {
        name: "publish-resurrects",
        mistake: "A publish does not ask whether the principal was removed since it was seen.",
        wrap: |batch, bed| {
            let blind = |call| Arc::new(Publish { seen: u64::MAX, ..call }) as Arc<dyn AnyCommand>;
            let commands = commands::<Publish>(batch)?.into_iter().map(blind).collect();
            Tampered::new(&Batch { commands, ..batch.clone() }, bed).plant()
        },
    },
    Plant {
        name: "suspension-misses-publish",
        mistake: "A publish reads its account's status without a lock.",
        wrap: |batch, bed| {
            commands::<Publish>(batch)?;
            Tampered::new(batch, bed).statement("access.publish.account", unlock).plant()
        },
    },
];

/// Sends the count straight after the begin, and keeps the answer for when it is asked.
struct CountsFirst {
    inner: Tampered,
    count: Option<Statement>,
    is_sent: bool,
    early: Arc<Mutex<Answer>>,
}

impl Transaction for CountsFirst {
    fn resume(&mut self, mut answers: Vec<Answer>) -> Step {
        if std::mem::take(&mut self.is_sent) {
            *self.early.lock() = answers.remove(1);
        }
        let mut step = self.inner.resume(answers);
        if let (Step::Send(flight), Some(count)) = (&mut step, self.count.take()) {
            flight.insert(1, count);
            self.is_sent = true;
        }
        step
    }
}
