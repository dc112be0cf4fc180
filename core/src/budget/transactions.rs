//! What each budget command locks, reads and writes.

use alloc::vec::Vec;

use super::books::Books;
use super::tables::Reservation;
use super::*;
use crate::receipt::{DEFAULT_WINDOW, Receipts};
use crate::storage::{Key, Range};
use crate::transaction::Delete;
use crate::{
    Command, Conflict, Decided, Done, Id, Invalid, Kind, MIN_WINDOW, Ruling, Span, Text, Tx,
    check_range, check_text, key,
};

fn check_names(namespace: &str, subject: Option<&Text>) -> Result<(), Invalid> {
    check_text("the namespace", namespace, 256)?;
    subject.map_or(Ok(()), |subject| check_text("the subject", subject, 512))
}

impl Command for Reserve {
    type Outcome = Reserved;
    const NAMES: &[&str] = &["reserve"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let named = batch
            .iter()
            .map(|call| (&call.namespace, Some(&call.subject), [Some(call.id), call.alias]));
        let books = Books::lock(tx, &named.collect::<Vec<_>>());
        let (now, mut books) = (tx.clock().await, books.await?);
        let lapses = books.lapse(tx, LAPSES_IN_PASSING, now).await;

        // The first reserve of each namespace tells of its lapses.
        let mut untold = lapses.clone();
        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let mut reserved = books.reserve(call, now);
            if let Err(Refusal::Denied { .. } | Refusal::Overflow | Refusal::Backlog) =
                reserved.hold
                && let Some(lapses) = lapses.get(&call.namespace)
            {
                reserved.hold = lapses.vouch_for(reserved.hold)?;
            }
            reserved.lapsed = untold.remove(&call.namespace).unwrap_or_default().freed;
            outcomes.push(reserved);
        }
        books.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_names(&self.namespace, Some(&self.subject))?;
        check_range("the time to live", self.time_to_live, Span::seconds(1)..=Span::hours(24))
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.namespace])
    }
}

impl Command for Settle {
    type Outcome = Result<Done<()>, Refusal>;
    const NAMES: &[&str] = &["settle"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let named = batch
            .iter()
            .map(|call| (&call.namespace, Some(&call.subject), [Some(call.id), call.alias]));
        let books = Books::lock(tx, &named.collect::<Vec<_>>());
        let (now, mut books) = (tx.clock().await, books.await?);
        let outcomes =
            batch.iter().map(|call| books.settle(call, now)).collect::<Result<_, _>>()?;
        books.store(tx);
        Ok(outcomes)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_names(&self.namespace, Some(&self.subject))
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.namespace])
    }
}

impl Command for Configure {
    type Outcome = Result<Done<()>, Conflict>;
    const NAMES: &[&str] =
        &["set_default_cap", "set_subject_cap", "set_namespace_cap", "set_window"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let named = batch.iter().map(|call| (&call.namespace, call.subject(), [None; 2]));
        let books = Books::lock(tx, &named.collect::<Vec<_>>());
        let receipts = Receipts::recall(tx, batch.iter().map(|call| call.identity()));
        let (now, mut books, mut receipts) = (tx.clock().await, books.await?, receipts.await?);

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let set = || {
                books.set(&call.namespace, &call.rule);
                Ok(())
            };
            outcomes.push(receipts.once(call.identity(), call, now + DEFAULT_WINDOW, set)?);
        }
        books.store(tx);
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn name(&self) -> &'static str {
        match self.rule {
            Rule::DefaultCap { .. } => "set_default_cap",
            Rule::SubjectCap { .. } => "set_subject_cap",
            Rule::NamespaceCap { .. } => "set_namespace_cap",
            Rule::Window { .. } => "set_window",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        if let Rule::Window { window } = self.rule {
            check_range("the window", window, MIN_WINDOW..=Span::MAX)?;
        }
        check_names(&self.namespace, self.subject())
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.namespace])
    }
}

impl Configure {
    fn subject(&self) -> Option<&Text> {
        if let Rule::SubjectCap { subject, .. } = &self.rule { Some(subject) } else { None }
    }

    fn identity(&self) -> (Text, Id) {
        (["budget/", &self.namespace].concat().into(), self.id)
    }
}

impl Command for Read {
    type Outcome = Result<Balances, Refusal>;
    const NAMES: &[&str] = &["read"];
    const KIND: Kind = Kind::Read;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let named = batch.iter().map(|call| (&call.namespace, call.subject.as_ref(), [None; 2]));
        let books = Books::view(tx, &named.collect::<Vec<_>>());
        let (now, mut books) = (tx.clock().await, books.await?);
        let lapses = books.lapse(tx, LAPSES_IN_PASSING, now).await;
        let outcomes = batch.iter().map(|call| {
            let balances = Ok(books.balances(call));
            lapses.get(&call.namespace).map_or(Ok(balances), |lapses| lapses.vouch_for(balances))
        });
        Ok(outcomes.collect::<Result<_, _>>()?)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_names(&self.namespace, self.subject.as_ref())
    }
}

impl Command for Expire {
    type Outcome = Vec<Id>;
    const NAMES: &[&str] = &["expire"];
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { namespace, limit } = batch[0];
        let books = Books::lock(tx, &[(namespace, None, [None; 2])]);
        let (now, mut books) = (tx.clock().await, books.await?);
        let lapses = books.lapse(tx, *limit, now).await.remove(namespace);
        books.store(tx);
        Ok(Decided::one(lapses.unwrap_or_default().freed))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_names(&self.namespace, None)?;
        check_range("the limit", self.limit, 1..=10_000)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.namespace])
    }
}

impl Command for Prune {
    type Outcome = Vec<(Text, Id)>;
    const NAMES: &[&str] = &["prune"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let ended = Reservation::ENDED.scan(Range::under(key![]).due(), batch[0].limit);
        let (rows, now) = (tx.sweep("budget.prune.scan", ended).await.rows, tx.now().await);
        let old = rows.iter().filter(|row| row.forget_at.is_some_and(|forget_at| forget_at <= now));
        let forgotten: Vec<_> = old.map(|row| (row.namespace.clone(), row.id)).collect();
        let keys = forgotten.iter().map(|(namespace, id)| key![namespace, id]);
        tx.run("budget.prune.delete", Delete::<Reservation>::keys(keys));
        Ok(Decided::one(forgotten))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the limit", self.limit, 1..=10_000)
    }
}
