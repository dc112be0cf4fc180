//! What the ledger's rows must look like.

use fencepost_core::quota::tables::{AccountRow, LeaseRow, RejectionRow, State, UsageRow};
use fencepost_core::quota::{Account, Usage};
use fencepost_core::{Amount, Fence, Timestamp, key};
use fencepost_core::{audit::tables::AuditRecord, receipt::Receipt, storage::Record};

use super::{about::*, state::*};
use crate::common::{ALL_5, ALL_7};
use crate::{Findings, Invariant, Storage, Stored, Verdict, find_lowest_key, require};

impl Storage for QuotaSpec {
    const NEVER_WAITS: &[(&str, Invariant)] = &[("quota.roll.scan", ALL_7)];

    fn inspect(rows: &Stored, findings: &mut Findings) {
        findings.require_readable(rows.changed::<RejectionRow>());
        let mut accounts = rows.select().order_by([AccountRow::account]);
        let usage = rows.select_changed().order_by([UsageRow::account]);
        findings.for_each_readable(usage, |row, findings| {
            let has_account = accounts.find_row(&key![row.account]).is_some();
            findings.require(QUO_4, has_account, || format!("usage {} has no account", row.id));
        });
        if !rows.touches(&[AccountRow::TABLE, LeaseRow::TABLE]) {
            return;
        }
        let mut accounts = rows.select().order_by([AccountRow::account]);
        let mut leases = rows.select().order_by([LeaseRow::account, LeaseRow::fence]);
        while let Some(key) = find_lowest_key([accounts.peek_key(&[]), leases.peek_key(&[])]) {
            let has_account = accounts.find_row(&key).is_some();
            let mut totals = LeaseTotals::default();
            findings.for_each_readable(leases.take_group(&key), |lease, findings| {
                inspect_lease(&lease, findings);
                findings
                    .require(QUO_1, has_account, || format!("lease {} has no account", lease.id));
                totals.add_lease(&lease);
            });
            findings.for_each_readable(accounts.take_group(&key), |account, findings| {
                inspect_account(&account, &totals, findings);
            });
        }
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        require!(
            QUO_9,
            rows.count::<AccountRow>() == self.books.len(),
            "an account is missing or unasked for"
        );
        for (name, book) in &self.books {
            let row = rows.get::<AccountRow>(&key![name])?;
            let row = row.ok_or_else(|| QUO_9.broken(format!("{name:?} is not stored")))?;
            let (stored, real) = (Account::from(&row), &book.account);
            require!(QUO_2, row.fence == book.fence, "{name:?} is stored with fence {}", row.fence);
            let is_overfunded = stored.loss < real.loss && stored.balance() > real.balance();
            require!(QUO_7, !is_overfunded, "{name:?} got back units that may have been spent");
            require!(QUO_1, stored == *real, "{name:?} is stored as {stored:?}, but is {real:?}");
        }
        let (stored, known) = (rows.count::<LeaseRow>(), self.loans.len());
        require!(QUO_6, stored == known, "{stored} leases are stored, but {known} were granted");
        for row in rows.changed::<LeaseRow>() {
            let row = row?;
            let loan =
                self.loans.get(&row.id).ok_or_else(|| QUO_6.broken("a lease is an orphan"))?;
            let is_same = (row.units, row.used, row.fence)
                == (loan.grant.units, loan.used, loan.grant.lease.fence)
                && row.reclaim_at == loan.end.is_none().then_some(loan.grace_ends)
                && row.forget_at == loan.end.map(|end| end.kept_until);
            require!(QUO_3, is_same, "lease {} is not stored as it was told", row.id);
            require!(
                QUO_5,
                row.from_allowance == loan.from_allowance,
                "a lease misstates its source"
            );
        }
        let receipts =
            rows.changed::<Receipt>().flatten().filter(|r| r.scope.starts_with("quota/"));
        require!(
            QUO_9,
            !rows.is_one_commit() || receipts.count() == records(rows, "quota"),
            "a change and its audit record parted"
        );
        let kept = self.billed.values().filter(|billed| !billed.is_pruned).count();
        require!(
            QUO_4,
            rows.count::<UsageRow>() == kept,
            "usage is missing, or was never accepted"
        );
        for row in rows.changed::<UsageRow>() {
            let usage = Usage::from(&row?);
            require!(QUO_4, self.lookup(&usage.id) == Some(&usage), "usage is not stored as given");
        }
        Ok(())
    }
}

/// How many audit records the latest commit left for the protocol `origin`.
pub(crate) fn records(rows: &Stored, origin: &str) -> usize {
    rows.changed::<AuditRecord>()
        .flatten()
        .filter(|row| row.origin.as_deref() == Some(origin))
        .count()
}

/// The units of a lease that were neither reported nor returned.
fn left(lease: &LeaseRow) -> i128 {
    wide(lease.units) - wide(lease.used) - wide(lease.credited) - wide(lease.expired)
}

fn inspect_lease(lease: &LeaseRow, findings: &mut Findings) {
    let is = |what: &str| format!("lease {} of account {:?} {what}", lease.id, lease.account);
    findings.require(QUO_3, left(lease) >= 0, || is("gave out more than its grant"));
    findings.require(QUO_5, lease.from_allowance <= lease.units, || is("holds too much allowance"));
    let is_active = lease.state == State::Active;
    let is_whole = [lease.credited, lease.expired, lease.first_loss] == [Amount::ZERO; 3];
    let has_times =
        (lease.reclaim_at.is_some(), lease.forget_at.is_none()) == (is_active, is_active);
    findings.require(QUO_3, has_times && (is_whole || !is_active), || is("is only half settled"));
    let has_shrunk = is_active || left(lease) <= wide(lease.first_loss);
    findings.require(QUO_3, has_shrunk, || is("has more loss than it was settled with"));
}

/// What the stored leases of one account add up to.
#[derive(Default)]
struct LeaseTotals {
    active_units: i128,
    active_used: i128,
    settled_used: i128,
    settled_loss: i128,
    highest_fence: Option<Fence>,
    has_duplicate_fence: bool,
}

impl LeaseTotals {
    /// Leases must be added in fence order.
    fn add_lease(&mut self, lease: &LeaseRow) {
        if lease.state == State::Active {
            self.active_units += wide(lease.units);
            self.active_used += wide(lease.used);
        } else {
            self.settled_used += wide(lease.used);
            self.settled_loss += left(lease);
        }
        self.has_duplicate_fence |= self.highest_fence == Some(lease.fence);
        self.highest_fence = Some(lease.fence);
    }
}

fn inspect_account(row: &AccountRow, leases: &LeaseTotals, findings: &mut Findings) {
    let is = |what: &str| format!("account {:?} {what}", row.account);
    let granted = leases.active_units;
    let settled_usage = wide(row.used) - leases.active_used;
    let balance = wide(row.allowance) + wide(row.top_ups);
    let funded = wide(row.deposited) + wide(row.overage);
    let placed = balance + granted + settled_usage + wide(row.loss) + wide(row.expired);
    findings.require(QUO_1, placed == funded, || {
        is(&format!("received {funded} units, but accounts for {placed}"))
    });
    findings.require(ALL_5, funded <= wide(Amount::MAX), || is("received more than 2^63-1"));

    // Pruned leases have left their share in the totals, so these are bounds.
    let reported = leases.active_used + leases.settled_used;
    let is_recorded = reported + wide(row.overage) <= wide(row.used);
    findings
        .require(QUO_1, is_recorded, || is("records less usage than its leases and its overage"));
    let lost = leases.settled_loss;
    findings.require(QUO_1, lost <= wide(row.loss), || is("records less loss than its leases"));

    let is_fenced = !leases.has_duplicate_fence && leases.highest_fence <= Some(row.fence);
    findings.require(QUO_2, is_fenced, || is("has a fence twice, or one that it never issued"));
    let roll_at = row.schedule.map(|_| row.period_end.unwrap_or(Timestamp::EPOCH));
    findings.require(QUO_5, row.roll_at == roll_at, || is("is not due at the end of its period"));
}
