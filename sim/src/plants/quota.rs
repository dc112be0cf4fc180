//! The quota ledger's planted faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fencepost_core::quota::tables::{AccountRow, LeaseRow};
use fencepost_core::quota::{Administer, Change, Reclaim, Trade, View};
use fencepost_core::storage::{Action, Mode, OnConflict, Record};
use fencepost_core::{Amount, Id};
use parking_lot::Mutex;

use super::{Plant, Tampered, commands, set};

pub const PLANTS: &[Plant] = &[
    Plant {
        name: "lost-grant-reply",
        mistake: "An acquire that is sent again does not look for its first grant, and takes another.",
        wrap: |batch, bed| {
            let trades = commands::<Trade>(batch)?;
            let asked: BTreeSet<Id> =
                trades.iter().filter_map(|t| Some(t.deal.ask()?.id)).collect();
            let missed = Arc::new(Mutex::new(BTreeSet::new()));
            let noted = missed.clone();
            let tampered = Tampered::new(batch, bed).answer("quota.trade.leases", move |answer| {
                answer.rows.retain(|row| {
                    let id = LeaseRow::id.read(row).ok().filter(|id| asked.contains(id));
                    noted.lock().extend(id);
                    id.is_none()
                });
            });
            let tampered = tampered.statement("quota.trade.lease", move |action| {
                let Action::Insert { rows, .. } = action else { return };
                for row in rows {
                    let lease = LeaseRow::decode(row).expect("the library made it");
                    if missed.lock().contains(&lease.id) {
                        set(
                            row,
                            LeaseRow::id,
                            Id::of(&[&lease.id.0, &lease.fence.0.to_be_bytes()]),
                        );
                    }
                }
            });
            tampered.plant()
        },
    },
    Plant {
        name: "deposit-twice",
        mistake: "A deposit is credited whenever it arrives, without asking whether it has been.",
        wrap: |batch, bed| {
            let calls = commands::<Administer>(batch)?;
            calls.iter().all(|call| matches!(call.change, Change::Deposit { .. })).then_some(())?;
            let tampered = Tampered::new(batch, bed).statement("receipt.store", |action| {
                if let Action::Insert { on_conflict, .. } = action {
                    *on_conflict = OnConflict::Skip;
                }
            });
            tampered.without("receipt.recall").plant()
        },
    },
    Plant {
        name: "sweep-refunds",
        mistake: "A sweep credits what a lapsed lease had not reported, though it may be spent.",
        wrap: |batch, bed| {
            commands::<Reclaim>(batch)?;
            let losses = Arc::new(Mutex::new(BTreeMap::new()));
            let noted = losses.clone();
            let tampered = Tampered::new(batch, bed).answer("quota.reclaim.lock", move |answer| {
                let accounts = answer.rows.iter().flat_map(|row| AccountRow::decode(row));
                noted.lock().extend(accounts.map(|account| (account.account, account.loss)));
            });
            let tampered = tampered.statement("quota.reclaim.write", move |action| {
                let Action::Update { rows, columns, .. } = action else { return };
                *columns = columns.with(AccountRow::top_ups.0);
                for row in rows {
                    let account = AccountRow::decode(row).expect("the library made it");
                    let old_loss = losses.lock()[&account.account];
                    set(
                        row,
                        AccountRow::top_ups,
                        account.top_ups.checked_add(account.loss.left_after(old_loss)),
                    );
                    set(row, AccountRow::loss, old_loss);
                }
            });
            let tampered = tampered.statement("quota.reclaim.settle", |action| {
                let Action::Update { rows, columns, .. } = action else { return };
                *columns = columns.with(LeaseRow::credited.0);
                for row in rows {
                    let lease = LeaseRow::decode(row).expect("the library made it");
                    set(row, LeaseRow::credited, lease.first_loss);
                    set(row, LeaseRow::first_loss, Amount::ZERO);
                }
            });
            tampered.plant()
        },
    },
    Plant {
        name: "torn-view",
        mistake: "A view reads the account and its leases in two snapshots.",
        wrap: |batch, bed| {
            commands::<View>(batch)?;
            let tampered = Tampered::new(batch, bed).statement("begin", |action| {
                if let Action::Begin(Mode::Snapshot(patience)) = *action {
                    *action = Action::Begin(Mode::Write(patience));
                }
            });
            tampered.plant()
        },
    },
];
