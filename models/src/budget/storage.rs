//! What a budget's rows must look like.

use fencepost_core::budget::tables::{self, Subject};
use fencepost_core::storage::{Record, Value};
use fencepost_core::{Text, Timestamp, key};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_7, ALL_9};
use crate::{Findings, Invariant, SortedRows, Storage, Stored, Verdict, find_lowest_key, require};

fn is_touched(rows: &Stored) -> bool {
    rows.touches(&[tables::Namespace::TABLE, Subject::TABLE, tables::Reservation::TABLE])
}

impl Storage for BudgetSpec {
    const NEVER_WAITS: &[(&str, Invariant)] = &[("budget.prune.scan", ALL_7)];

    fn inspect(rows: &Stored, findings: &mut Findings) {
        if !is_touched(rows) {
            return;
        }
        let mut namespaces = rows.select().order_by([tables::Namespace::namespace]);
        let mut subjects = rows.select().order_by([Subject::namespace, Subject::subject]);
        let mut reservations =
            rows.select().order_by([tables::Reservation::namespace, tables::Reservation::subject]);
        while let Some(key) = find_lowest_key([
            namespaces.peek_key(&[]),
            subjects.peek_key(&[]),
            reservations.peek_key(&[]),
        ]) {
            let totals = inspect_subjects(&key, &mut subjects, &mut reservations, findings);
            let namespace = findings.readable(namespaces.take_group(&key)).pop();
            inspect_namespace(&key[0], namespace, totals, findings);
        }
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        let unused = Namespace::default();
        for row in rows.changed::<tables::Namespace>() {
            let name = row?.namespace;
            let is_blank = self.0.contains_key(&name) || unused.mirrors(&name, rows).is_ok();
            require!(BUD_7, is_blank, "{name:?} changed, though no call changed it");
        }
        let known: usize = self.0.values().map(|namespace| namespace.reservations.len()).sum();
        let stored = rows.count::<tables::Reservation>();
        self.0.iter().try_for_each(|(name, namespace)| namespace.mirrors(name, rows))?;
        require!(ALL_2, stored == known, "{stored} reservations are stored, but should be {known}");
        Ok(())
    }
}

/// What the subjects and reservations of one namespace add up to.
#[derive(Default)]
struct NamespaceTotals {
    subject_count: usize,
    spent: u128,
    held: u128,
    first_due: Option<Timestamp>,
}

/// Consumes and checks the subjects and reservations of one namespace.
fn inspect_subjects(
    namespace_key: &[Value],
    subjects: &mut SortedRows<Subject>,
    reservations: &mut SortedRows<tables::Reservation>,
    findings: &mut Findings,
) -> NamespaceTotals {
    let mut totals = NamespaceTotals::default();
    while let Some(key) =
        find_lowest_key([subjects.peek_key(namespace_key), reservations.peek_key(namespace_key)])
    {
        let mut holds: Option<u128> = None;
        findings.for_each_readable(reservations.take_group(&key), |row, findings| {
            inspect_reservation(&row, findings);
            if let Some(due_at) = row.due_at {
                totals.first_due = Some(totals.first_due.map_or(due_at, |first| first.min(due_at)));
                *holds.get_or_insert(0) += wide(row.estimate);
            }
        });
        let Some(row) = findings.readable(subjects.take_group(&key)).pop() else {
            findings.require(BUD_4, holds.is_none(), || {
                format!("{:?} of {:?} has holds but no row", key[1], key[0])
            });
            continue;
        };
        let Subject { namespace, subject, spent, held, .. } = row;
        let sum = holds.unwrap_or(0);
        findings.require(BUD_4, wide(held) == sum, || {
            format!("{subject:?} of {namespace:?} holds {held}, but its holds add up to {sum}")
        });
        totals.subject_count += 1;
        totals.spent += wide(spent);
        totals.held += wide(held);
    }
    totals
}

fn inspect_reservation(row: &tables::Reservation, findings: &mut Findings) {
    let is_open = row.due_at == Some(row.expires_at) && row.cost.is_none();
    let is_sound = if row.forget_at.is_some() { row.due_at.is_none() } else { is_open };
    findings.require(BUD_3, is_sound, || {
        format!("reservation {} of {:?} is neither held nor ended", row.id, row.namespace)
    });
}

fn inspect_namespace(
    name: &Value,
    row: Option<tables::Namespace>,
    totals: NamespaceTotals,
    findings: &mut Findings,
) {
    let Some(row) = row else {
        let is_empty = totals.subject_count == 0;
        return findings.require(BUD_6, is_empty, || format!("{name:?} has subjects but no row"));
    };
    let own = (wide(row.spent), wide(row.held));
    let sum = (totals.spent, totals.held);
    findings.require(BUD_4, own == sum, || {
        format!("{name:?} has spent and holds {own:?}, but its subjects {sum:?}")
    });
    let is_seen = |due_at: Timestamp| row.next_lapse.is_some_and(|next| next <= due_at);
    findings.require(BUD_5, totals.first_due.is_none_or(is_seen), || {
        format!("{name:?} has a hold whose lapse it would not notice")
    });
}

impl Namespace {
    fn mirrors(&self, name: &Text, rows: &Stored) -> Verdict {
        let row = rows.get::<tables::Namespace>(&key![name])?;
        let row = row.ok_or_else(|| BUD_6.broken(format!("{name:?} is not stored")))?;
        let rules = (self.cap, self.default_cap, self.window());
        require!(
            ALL_9,
            (row.cap, row.default_cap, row.window) == rules,
            "{name:?} has other rules"
        );
        let (spent, held) = (self.spent(None), self.held(None, BEFORE_ANY_LAPSE));
        require!(BUD_3, wide(row.spent) == spent, "{name:?} has spent {}, not {spent}", row.spent);
        require!(BUD_4, wide(row.held) == held, "{name:?} holds {}, not {held}", row.held);

        for subject in self.subject_caps.keys() {
            require!(ALL_9, rows.has::<Subject>(&key![name, subject]), "{subject:?} lost its cap");
        }
        for row in rows.all::<Subject>() {
            let Subject { namespace, subject, cap, spent, .. } = row?;
            if namespace == *name {
                let (own, sum) = (self.subject_caps.get(&subject), self.spent(Some(&subject)));
                require!(ALL_9, cap.as_ref() == own, "{subject:?} is stored with another cap");
                require!(BUD_3, wide(spent) == sum, "{subject:?} has spent {spent}, not {sum}");
            }
        }
        for row in rows.changed::<tables::Reservation>() {
            let row = row?;
            if row.namespace == *name {
                self.mirrors_reservation(row)?;
            }
        }
        Ok(())
    }

    fn mirrors_reservation(&self, row: tables::Reservation) -> Verdict {
        let id = row.id;
        let Some(known) = self.reservations.get(&id) else {
            return Err(BUD_2.broken(format!("{id} is stored, but was never admitted or settled")));
        };
        require!(BUD_3, row.cost == known.cost, "{id} is stored with the cost {:?}", row.cost);
        require!(ALL_2, row.forget_at == known.known_until, "{id} is stored with another window");
        let reserve =
            known.reserve.as_ref().map(|(call, at)| (call.estimate, *at + call.time_to_live));
        let is_same = reserve.is_none_or(|reserve| reserve == (row.estimate, row.expires_at));
        require!(BUD_4, is_same && row.subject == known.subject, "{id} is not stored as reserved");
        Ok(())
    }
}
