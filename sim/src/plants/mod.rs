//! Planted faults: the mistakes that real systems shipped, put into the shipped code from outside,
//! to show that the harness finds them.
//!
//! A plant wraps a batch's [`Transaction`], above the recorder. Nothing in `core` or `pg` knows.

pub(crate) mod access;
pub(crate) mod audit;
pub(crate) mod budget;
pub(crate) mod journal;
pub(crate) mod log;
pub(crate) mod queue;
pub(crate) mod quota;
#[cfg(feature = "cli")]
pub(crate) mod spare;
pub mod weaken;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fencepost_core::storage::{Action, Answer, ColumnOf, Field, Flight, Row};
use fencepost_core::transaction::{Decision, Step};
use fencepost_core::{Command, Span, Timestamp, Transaction};
use fencepost_pg::platform::Batch;
use parking_lot::Mutex;

/// A fault that can be planted.
#[derive(Clone, Copy, Debug)]
pub struct Plant {
    /// The name that `--plant` takes.
    pub name: &'static str,
    /// The mistake, in a sentence.
    pub mistake: &'static str,
    /// The faulty transaction for a batch, or `None` if the fault is not in this one. It is
    /// usually the real one, [`Tampered`] with.
    pub wrap: fn(&Batch, &Bed) -> Option<Box<dyn Transaction>>,
}

/// The fault of a run.
#[derive(Clone, Debug)]
pub enum Planted {
    /// A mistake that was written out.
    Known(Plant),
    /// An automatic one.
    Weakened(weaken::Weakening),
}

impl Planted {
    /// The transaction for a batch, with the fault in it if it belongs there.
    pub fn transaction(&self, batch: Batch, bed: &Bed) -> Box<dyn Transaction> {
        match self {
            Self::Known(plant) => {
                let planted =
                    (plant.wrap)(&batch, bed).inspect(|_| bed.matches.note(plant.name, true));
                planted.unwrap_or_else(|| batch.transaction())
            }
            Self::Weakened(weakening) => weakening.transaction(batch, bed),
        }
    }
}

/// What a plant may know beside its batch.
#[derive(Clone, Debug, Default)]
pub struct Bed {
    /// The wall clock of the replica, which may be far off.
    pub replica_clock: Timestamp,
    /// How far that is ahead of the database's.
    pub skew: Span,
    /// Where its matches are counted.
    pub matches: Matches,
    /// Its own notes, which are wiped whenever the client receives a notification.
    pub until_notified: Arc<Mutex<BTreeSet<i64>>>,
}

/// The sites that a plant names, and whether a statement had each. Clones share the record.
#[derive(Clone, Debug, Default)]
pub struct Matches(Arc<Mutex<BTreeMap<&'static str, bool>>>);

impl Matches {
    fn note(&self, site: &'static str, is_seen: bool) {
        *self.0.lock().entry(site).or_default() |= is_seen;
    }

    /// Adds another run's matches.
    pub fn absorb(&self, other: &Self) {
        other.0.lock().iter().for_each(|(site, is_seen)| self.note(site, *is_seen));
    }

    /// Fails if the plant had no effect, or names a site that no statement had.
    pub fn check(&self, plant: &str) -> Result<(), String> {
        let sites = self.0.lock();
        match sites.iter().find(|(_, is_seen)| !**is_seen) {
            Some((site, _)) => Err(format!("the fault {plant} names {site}, which never ran")),
            None if sites.is_empty() => Err(format!("the fault {plant} matched no transaction")),
            None => Ok(()),
        }
    }
}

/// The commands of a batch, if they are `C`s.
pub fn commands<C: Command>(batch: &Batch) -> Option<Vec<C>> {
    batch.commands.iter().map(|command| command.get().cloned()).collect()
}

/// Changes one column of a row.
pub fn set<R>(row: &mut Row, column: ColumnOf<R>, value: impl Field) {
    Arc::make_mut(row)[column.0] = value.encode();
}

/// Takes the lock off a get or a scan.
pub fn unlock(action: &mut Action) {
    if let Action::Get { lock, .. } | Action::Scan { lock, .. } = action {
        *lock = None;
    }
}

type Edit<T> = Box<dyn FnMut(&mut T) + Send>;

/// A real transaction whose statements, answers or decision are rewritten on their way.
pub struct Tampered {
    inner: Box<dyn Transaction>,
    matches: Matches,
    statements: Vec<(&'static str, Edit<Action>)>,
    answers: Vec<(&'static str, Edit<Answer>)>,
    dropped: Vec<&'static str>,
    decision: Option<Edit<Decision>>,
    /// The sites of the last flight, dropped ones included.
    sent: Vec<&'static str>,
}

impl Tampered {
    /// The batch's real transaction. To rewrite commands, pass a changed batch.
    pub fn new(batch: &Batch, bed: &Bed) -> Self {
        Self {
            inner: batch.clone().transaction(),
            matches: bed.matches.clone(),
            statements: Vec::new(),
            answers: Vec::new(),
            dropped: Vec::new(),
            decision: None,
            sent: Vec::new(),
        }
    }

    /// Rewrites the statements of a site.
    pub fn statement(
        mut self,
        site: &'static str,
        edit: impl FnMut(&mut Action) + Send + 'static,
    ) -> Self {
        self.matches.note(site, false);
        self.statements.push((site, Box::new(edit)));
        self
    }

    /// Rewrites the answers to a site.
    pub fn answer(
        mut self,
        site: &'static str,
        edit: impl FnMut(&mut Answer) + Send + 'static,
    ) -> Self {
        self.matches.note(site, false);
        self.answers.push((site, Box::new(edit)));
        self
    }

    /// Never sends the statements of a site, and answers them with nothing.
    pub fn without(mut self, site: &'static str) -> Self {
        self.matches.note(site, false);
        self.dropped.push(site);
        self
    }

    /// Rewrites the decision.
    pub fn decision(self, edit: impl FnMut(&mut Decision) + Send + 'static) -> Self {
        Self { decision: Some(Box::new(edit)), ..self }
    }

    /// What [`Plant::wrap`] returns.
    pub fn plant(self) -> Option<Box<dyn Transaction>> {
        Some(Box::new(self))
    }

    fn rewrite(&mut self, flight: &mut Flight) {
        self.sent = flight.iter().map(|statement| statement.site).collect();
        flight.retain_mut(|statement| {
            self.matches.note(statement.site, true);
            let edits = self.statements.iter_mut().filter(|(site, _)| *site == statement.site);
            edits.for_each(|(_, edit)| edit(&mut statement.action));
            !self.dropped.contains(&statement.site)
        });
    }
}

impl Transaction for Tampered {
    fn resume(&mut self, answers: Vec<Answer>) -> Step {
        let mut given = answers.into_iter();
        let answers = self.sent.iter().map(|sent| {
            let answer = if self.dropped.contains(sent) { None } else { given.next() };
            let mut answer = answer.unwrap_or_default();
            let edits = self.answers.iter_mut().filter(|(site, _)| site == sent);
            edits.for_each(|(_, edit)| edit(&mut answer));
            answer
        });
        let mut step = self.inner.resume(answers.collect());
        let (Step::Send(flight) | Step::Finish(flight, _)) = &mut step;
        self.rewrite(flight);
        if let (Step::Finish(_, Ok(decision)), Some(edit)) = (&mut step, &mut self.decision) {
            edit(decision);
        }
        step
    }
}
