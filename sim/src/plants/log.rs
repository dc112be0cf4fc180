//! The log's planted faults.

use fencepost_core::log::tables::LogEvent;
use fencepost_core::log::{Close, Fold, Lane, Page, Position, Read, Refusal};
use fencepost_core::storage::{Answer, Row};
use fencepost_core::transaction::{Decided, Machine};
use fencepost_core::{Kind, Span, Timestamp, Transaction};
use fencepost_pg::platform::Batch;

use super::{Bed, Plant, Tampered, commands, set, unlock};

pub const PLANTS: &[Plant] = &[
    Plant {
        name: "cursor-skips-gap",
        mistake: "A reader of the insert lane moves on to the next number that it can see.",
        wrap: |batch, bed| pass_holes(batch, bed, |_| true),
    },
    Plant {
        name: "gap-written-off-by-age",
        mistake: "A reader gives up on a missing number once the event behind it is a second old.",
        wrap: |batch, bed| {
            let cutoff = bed.replica_clock - Span::seconds(1);
            pass_holes(batch, bed, move |row| {
                LogEvent::published_at.read(row).is_ok_and(|at: Timestamp| at <= cutoff)
            })
        },
    },
    Plant {
        name: "burnt-number-blocks",
        mistake: "A reader waits for a missing number for ever.",
        wrap: |batch, bed| {
            commands::<Close>(batch)?;
            Tampered::new(batch, bed).without("log.close.insert").plant()
        },
    },
    Plant {
        name: "wakeup-lost",
        mistake: "A listener that has reached the head looks again only when it is notified.",
        wrap: |batch, bed| {
            let [Read { lane: Lane::Commit, after: Some(after), .. }] = commands(batch)?[..] else {
                return None;
            };
            let at_head = Ok::<_, Refusal>(Page { after, through: after, ..Page::default() });
            let notes = bed.until_notified.clone();
            if notes.lock().contains(&after.0) {
                let never_looks = async move |_| Ok(Decided::one(at_head).erased());
                return Some(Box::new(Machine::new(batch.scope, Kind::Read, never_looks)));
            }
            let tampered = Tampered::new(batch, bed).answer("log.read.commit", move |answer| {
                notes.lock().extend(answer.rows.is_empty().then_some(after.0));
            });
            tampered.plant()
        },
    },
    Plant {
        name: "fold-race",
        mistake: "A fold reads the head without locking it.",
        wrap: |batch, bed| {
            commands::<Fold>(batch)?;
            Tampered::new(batch, bed).statement("log.fold.lock", unlock).plant()
        },
    },
    Plant {
        name: "group-split",
        mistake: "A fold logs the rows of its page, even if a group goes on past it.",
        wrap: |batch, bed| {
            commands::<Fold>(batch)?;
            let end_with_the_page = |answer: &mut Answer| {
                answer.rows.last_mut().into_iter().for_each(|row| set(row, LogEvent::last, true));
            };
            Tampered::new(batch, bed).answer("log.fold.scan", end_with_the_page).plant()
        },
    },
];

/// Makes a reader take some rows to stand for every number below them.
fn pass_holes(
    batch: &Batch,
    bed: &Bed,
    passes: impl Fn(&Row) -> bool + Send + 'static,
) -> Option<Box<dyn Transaction>> {
    commands::<Read>(batch)?.iter().find(|read| read.lane == Lane::Insert)?;
    let tampered = Tampered::new(batch, bed).answer("log.read.insert", move |answer| {
        let rows = answer.rows.iter_mut().filter(|row| passes(row));
        rows.for_each(|row| set(row, LogEvent::run_from, Position::START));
    });
    tampered.plant()
}
