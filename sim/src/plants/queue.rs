//! The queue's planted faults.

use fencepost_core::queue::tables::{Message, QueueSettings};
use fencepost_core::queue::{Claim, Prune, Report};
use fencepost_core::storage::{Action, Edge, Range, Record, Value};
use fencepost_core::{Span, key};

use super::{Plant, Tampered, commands, set, unlock};

pub const PLANTS: &[Plant] = &[
    Plant {
        name: "unfenced-verdict",
        mistake: "A verdict is applied without comparing its fence.",
        wrap: |batch, bed| {
            let reports = commands::<Report>(batch)?;
            let tampered = Tampered::new(batch, bed).answer("queue.report.lock", move |answer| {
                for row in &mut answer.rows {
                    let Ok(message) = Message::decode(row) else { continue };
                    let is_stale = |report: &&Report| {
                        (&report.queue, &report.key) == (&message.queue, &message.key)
                            && report.fence < message.fence
                    };
                    if let Some(report) = reports.iter().find(is_stale) {
                        set(row, Message::fence, report.fence);
                    }
                }
            });
            tampered.plant()
        },
    },
    Plant {
        name: "claim-without-lock",
        mistake: "A claim reads the due messages without locking them.",
        wrap: |batch, bed| {
            commands::<Claim>(batch)?;
            Tampered::new(batch, bed).statement("queue.claim.scan", unlock).plant()
        },
    },
    Plant {
        name: "crash-ignores-attempts",
        mistake: "The attempt limit is applied only when a failure is reported.",
        wrap: |batch, bed| {
            commands::<Claim>(batch)?;
            let tampered = Tampered::new(batch, bed).answer("queue.settings", |answer| {
                answer
                    .rows
                    .iter_mut()
                    .for_each(|row| set(row, QueueSettings::max_attempts, u32::MAX));
            });
            tampered.plant()
        },
    },
    Plant {
        name: "prune-takes-unfinished",
        mistake: "Pruning goes by a message's age, whether or not it has ended.",
        wrap: |batch, bed| {
            commands::<Prune>(batch)?;
            let tampered = Tampered::new(batch, bed).statement("queue.prune.ended", |action| {
                if let Action::Scan { index, ranges, .. } = action {
                    *index = Message::KEY.0;
                    ranges[0] = Range::under(ranges[0].prefix[..1].into());
                }
            });
            let tampered = tampered.answer("queue.prune.ended", |answer| {
                answer.rows.retain(|row| Message::decode(row).is_ok_and(|m| m.forget_at.is_none()));
                for row in &mut answer.rows {
                    if let Ok(Message { ended_at: None, enqueued_at, .. }) = Message::decode(row) {
                        set(row, Message::ended_at, enqueued_at);
                    }
                }
            });
            tampered.plant()
        },
    },
    Plant {
        name: "history-hides-pending",
        mistake: "A claim looks at the first few rows of the queue, finished or not.",
        wrap: |batch, bed| {
            commands::<Claim>(batch)?;
            let tampered = Tampered::new(batch, bed).statement("queue.claim.scan", |action| {
                if let Action::Scan { index, ranges, .. } = action {
                    *index = Message::KEY.0;
                    ranges[0] = Range::under(ranges[0].prefix.clone());
                }
            });
            let is_readable = |row: &[Value]| Message::decode(row).is_ok();
            tampered
                .answer("queue.claim.scan", move |a| a.rows.retain(|row| is_readable(row)))
                .plant()
        },
    },
    Plant {
        name: "replica-clock",
        mistake: "A claim judges leases by its replica's clock.",
        wrap: |batch, bed| {
            commands::<Claim>(batch)?;
            let fast = (bed.skew > Span::ZERO).then_some(bed.replica_clock);
            let tampered = Tampered::new(batch, bed).statement("queue.claim.scan", move |action| {
                if let (Action::Scan { ranges, .. }, Some(now)) = (action, fast) {
                    ranges[0].to = Edge::Including(key![now]);
                }
            });
            tampered.answer("clock", move |answer| answer.clock = fast.or(answer.clock)).plant()
        },
    },
];
