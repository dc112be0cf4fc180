//! The journal's planted faults.

use std::sync::Arc;

use fencepost_core::journal::tables::{Book, Entry, Head, IN_ORDER, State};
use fencepost_core::journal::{Append, Claim, Maintain, Report, Verdict};
use fencepost_core::storage::{Action, Answer, OnConflict, Range, Record, Row, Statement};
use fencepost_core::transaction::{Query, Step};
use fencepost_core::{Transaction, key};
use parking_lot::Mutex;

use super::{Plant, Tampered, commands, set};

pub const PLANTS: &[Plant] = &[
    Plant {
        name: "two-heads",
        mistake: "A claim that finds a key's first event locked takes the second.",
        wrap: |batch, bed| {
            let claim = commands::<Claim>(batch)?.remove(0);
            let events = Entry::KEY.scan(Range::under(key![claim.journal]), u32::MAX).action();
            let glance = Glance::at([all_heads(&claim), events]);
            let seen = glance.clone();
            let tampered = Tampered::new(batch, bed).answer("journal.claim.ready", move |answer| {
                let (won, events) = (decoded::<Head>(&answer.rows), seen.rows::<Entry>(1));
                let is_skipped = |head: &Head| {
                    (head.state, head.slot) == (State::Ready, IN_ORDER)
                        && head.version <= claim.newest_version
                        && won.len() < claim.limit as usize
                        && won.iter().all(|other| other.key != head.key)
                };
                for head in seen.rows::<Head>(0).into_iter().filter(is_skipped) {
                    let second =
                        events.iter().find(|e| e.key == head.key && e.position > head.position);
                    // Heads of other versions are missing from this answer for a better reason.
                    let second =
                        second.filter(|_| events.iter().all(|e| e.version == head.version));
                    answer
                        .rows
                        .extend(second.map(|e| Head { position: e.position, ..head }.encode()));
                }
            });
            glance.before(tampered)
        },
    },
    Plant {
        name: "late-commit-second-lease",
        mistake: "An event that commits when another of its key is leased can be leased too.",
        wrap: |batch, bed| {
            commands::<Append>(batch)?;
            let tampered = Tampered::new(batch, bed).answer("journal.append.heads", |answer| {
                for row in &mut answer.rows {
                    if Head::decode(row)
                        .is_ok_and(|h| (h.state, h.slot) == (State::Leased, IN_ORDER))
                    {
                        set(row, Head::depth, 0u32);
                    }
                }
            });
            tampered.plant()
        },
    },
    Plant {
        name: "blocked-key-starves",
        mistake: "A claim takes the oldest heads first, and then leaves out those that are blocked.",
        wrap: |batch, bed| {
            let claim = commands::<Claim>(batch)?.remove(0);
            let glance = Glance::at([all_heads(&claim)]);
            let seen = glance.clone();
            let tampered = Tampered::new(batch, bed).answer("journal.claim.ready", move |answer| {
                let heads = seen.rows::<Head>(0);
                answer.rows.retain(|row| {
                    let position = Head::position.read(row).unwrap_or_default();
                    let ahead =
                        heads.iter().filter(|h| h.due_at.is_some() && h.position < position);
                    ahead.count() < claim.limit as usize
                });
            });
            glance.before(tampered)
        },
    },
    Plant {
        name: "capacity-write-skew",
        mistake: "An append counts the stored events before it has the journal's lock.",
        wrap: |batch, bed| {
            let journals = commands::<Append>(batch)?.into_iter().map(|call| key![call.journal]);
            let glance = Glance::at([Book::KEY.get(journals).action()]);
            let seen = glance.clone();
            let tampered = Tampered::new(batch, bed).answer("journal.book.lock", move |answer| {
                for (row, early) in answer.rows.iter_mut().zip(seen.rows::<Book>(0)) {
                    let Ok(book) = Book::decode(row) else { continue };
                    if early.journal == book.journal && early.stored < book.capacity {
                        set(
                            row,
                            Book::capacity,
                            book.capacity + book.stored.saturating_sub(early.stored),
                        );
                    }
                }
            });
            glance.before(tampered)
        },
    },
    Plant {
        name: "dedup-dies-with-row",
        mistake: "An event's identity is forgotten with its row.",
        wrap: |batch, bed| {
            commands::<Append>(batch).map(drop).or(commands::<Maintain>(batch).map(drop))?;
            Tampered::new(batch, bed).without("receipt.store").plant()
        },
    },
    Plant {
        name: "stale-relinquish",
        mistake: "A relinquish gives back an attempt of whoever holds the event now.",
        wrap: |batch, bed| {
            let reports = commands::<Report>(batch)?;
            let [Report { position, verdict: Verdict::Relinquish { fence }, .. }] = reports[..]
            else {
                return None;
            };
            let is_stale = Arc::new(Mutex::new(false));
            let was_stale = is_stale.clone();
            let tampered = Tampered::new(batch, bed).answer("journal.report.lock", move |answer| {
                for row in &mut answer.rows {
                    let is_next = |h: Head| {
                        (h.state, h.position) == (State::Leased, position) && fence < h.fence
                    };
                    if Head::decode(row).is_ok_and(is_next) {
                        set(row, Head::fence, fence);
                        *is_stale.lock() = true;
                    }
                }
            });
            let tampered = tampered.answer("receipt.recall", move |answer| {
                answer.rows.retain(|_| !*was_stale.lock());
            });
            let tampered = tampered.statement("receipt.store", |action| {
                if let Action::Insert { on_conflict, .. } = action {
                    *on_conflict = OnConflict::Skip;
                }
            });
            tampered.plant()
        },
    },
];

fn all_heads(claim: &Claim) -> Option<Action> {
    Head::KEY.scan(Range::under(key![claim.journal, claim.consumer]), u32::MAX).action()
}

fn decoded<R: Record>(rows: &[Row]) -> Vec<R> {
    rows.iter().filter_map(|row| R::decode(row).ok()).collect()
}

/// Reads that a faulty transaction makes first, without a lock. Clones share their answers.
#[derive(Clone)]
struct Glance {
    reads: Vec<Action>,
    answers: Arc<Mutex<Vec<Answer>>>,
}

impl Glance {
    fn at(reads: impl IntoIterator<Item = Option<Action>>) -> Self {
        Self { reads: reads.into_iter().flatten().collect(), answers: Arc::default() }
    }

    fn rows<R: Record>(&self, read: usize) -> Vec<R> {
        decoded(&self.answers.lock()[read].rows)
    }

    fn before(self, inner: Tampered) -> Option<Box<dyn Transaction>> {
        Some(Box::new(Glancing { glance: self, inner, flights: 0 }))
    }
}

struct Glancing {
    glance: Glance,
    inner: Tampered,
    flights: u32,
}

impl Transaction for Glancing {
    fn resume(&mut self, mut answers: Vec<Answer>) -> Step {
        let Glance { reads, answers: seen } = &self.glance;
        self.flights += 1;
        if self.flights == 2 {
            *seen.lock() = answers.drain(1..=reads.len()).collect();
        }
        let mut step = self.inner.resume(answers);
        if let (Step::Send(flight), 1) = (&mut step, self.flights) {
            let reads =
                reads.iter().cloned().map(|action| Statement { site: "plant.glance", action });
            flight.splice(1..1, reads);
        }
        step
    }
}
