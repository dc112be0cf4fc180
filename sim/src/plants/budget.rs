//! The budget's planted faults.

use fencepost_core::Amount;
use fencepost_core::budget::tables::Reservation;
use fencepost_core::budget::{Reserve, Settle};
use fencepost_core::storage::{Action, Record};
use fencepost_core::transaction::Scope;

use super::{Plant, Tampered, commands, set, unlock};

pub const PLANTS: &[Plant] = &[
    Plant {
        name: "retry-charges-twice",
        mistake: "A settlement that is tried again does not see that its first try committed.",
        wrap: |batch, bed| {
            let is_retry = matches!(batch.scope, Scope::Own { first_try: false, .. });
            commands::<Settle>(batch).filter(|_| is_retry)?;
            let tampered = Tampered::new(batch, bed).answer("budget.reservations.lock", |answer| {
                answer.rows.iter_mut().for_each(|row| set(row, Reservation::cost, None::<Amount>));
            });
            tampered.plant()
        },
    },
    Plant {
        name: "lock-order",
        mistake: "Settlements lock their namespaces in the opposite order to reserves.",
        wrap: |batch, bed| {
            commands::<Settle>(batch)?;
            let tampered =
                Tampered::new(batch, bed).statement("budget.namespaces.lock", |action| {
                    if let Action::Get { keys, .. } = action {
                        keys.reverse();
                    }
                });
            tampered.plant()
        },
    },
    Plant {
        name: "late-settle-free",
        mistake: "A settlement that finds its hold gone takes itself for done, and charges nothing.",
        wrap: |batch, bed| {
            let settles = commands::<Settle>(batch)?;
            let tampered =
                Tampered::new(batch, bed).answer("budget.reservations.lock", move |answer| {
                    for row in &mut answer.rows {
                        if let Ok(Reservation { namespace, id, due_at: None, cost: None, .. }) =
                            Reservation::decode(row)
                        {
                            let own =
                                settles.iter().find(|s| (&s.namespace, s.id) == (&namespace, id));
                            set(row, Reservation::cost, own.map(|settle| settle.cost));
                        }
                    }
                });
            tampered.plant()
        },
    },
    Plant {
        name: "namespace-unlocked",
        mistake: "A reserve locks its subject, but only reads its namespace.",
        wrap: |batch, bed| {
            commands::<Reserve>(batch)?;
            Tampered::new(batch, bed).statement("budget.namespaces.lock", unlock).plant()
        },
    },
];
