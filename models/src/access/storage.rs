//! What the rows of credentials and snapshots must look like.

use fencepost_core::access::tables::{ActivityRow, CredentialRow, Directory, SnapshotRow};
use fencepost_core::access::{Credential, Snapshot};
use fencepost_core::quota::tables::AccountRow;
use fencepost_core::storage::Record;
use fencepost_core::{Timestamp, key};

use super::{about::*, state::*};
use crate::quota::{QUO_9, records};
use crate::{Findings, Storage, Stored, Verdict, require};

impl Storage for AccessSpec {
    fn inspect(rows: &Stored, findings: &mut Findings) {
        findings.require_readable(rows.changed::<ActivityRow>());
        if !rows.touches(&[Directory::TABLE, CredentialRow::TABLE, SnapshotRow::TABLE]) {
            return;
        }
        let directory = findings.readable(rows.all::<Directory>()).pop().unwrap_or_default();
        inspect_revision(&directory, rows, findings);
        inspect_credential_accounts(rows, findings);
        inspect_credential_activity(rows, findings);
        inspect_revocations(rows, findings);
        inspect_snapshot_positions(&directory, rows, findings);
        inspect_snapshots(rows, findings);
        inspect_snapshot_credentials(rows, findings);
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        require!(
            ACC_2,
            rows.count::<CredentialRow>() == self.keys.len(),
            "a credential is missing or unasked for"
        );
        let is_recorded = records(rows, "access") + records(rows, "quota") > 0;
        let has_changed = rows.touches(&[CredentialRow::TABLE, SnapshotRow::TABLE]);
        require!(QUO_9, is_recorded || !has_changed, "a change left no audit record");
        for (id, key) in &self.keys {
            let row = rows.get::<CredentialRow>(&key![id])?;
            let stored =
                row.map(|row| (Credential::from(&row), row.revoked_at, row.live_until.is_none()));
            let is_dead = key.revoked_at.is_some() || key.has_made_room;
            let is_same = stored == Some((key.credential.clone(), key.revoked_at, is_dead));
            require!(ACC_2, is_same, "credential {id} is not stored as it was told");
            let used_at = rows.get::<ActivityRow>(&key![id])?.map(|row| row.used_at);
            require!(
                ACC_9,
                used_at == Some(key.used_at),
                "credential {id} is stored with other activity"
            );
        }
        require!(
            ACC_4,
            rows.count::<SnapshotRow>() == self.principals.len(),
            "a principal is missing or unasked for"
        );
        for (name, real) in &self.principals {
            let row = rows.get::<SnapshotRow>(&key![name])?;
            let row = row.ok_or_else(|| ACC_4.broken(format!("{name:?} is not stored")))?;
            require!(
                ACC_5,
                row.tombstone == real.tombstone,
                "{name:?} is stored with another tombstone"
            );
            require!(
                ACC_8,
                row.snapshot.as_ref() == real.snapshot.as_deref(),
                "{name:?} is not stored as it was told"
            );
            require!(ACC_10, row.position == real.position, "{name:?} is stored out of order");
        }
        Ok(())
    }
}

fn inspect_revision(directory: &Directory, rows: &Stored, findings: &mut Findings) {
    let mut revoked_count = 0;
    findings.for_each_readable(rows.all::<CredentialRow>(), |row, _| {
        revoked_count += usize::from(row.revoked_at.is_some());
    });
    let is_counted = directory.revision as usize == rows.count::<CredentialRow>() + revoked_count;
    findings.require(ACC_3, is_counted, || {
        "the revision is not the number of issues and revocations".into()
    });
}

fn inspect_credential_accounts(rows: &Stored, findings: &mut Findings) {
    let mut accounts = rows.select().order_by([AccountRow::account]);
    for row in rows.select().order_by([CredentialRow::account]).flatten() {
        let is = |what: &str| format!("credential {} {what}", row.id);
        let has_account = accounts.find_row(&key![row.account]).is_some();
        findings.require(ACC_2, has_account, || is("has no account"));
        let end = row.revoked_at.is_none().then_some(row.expires_at.unwrap_or(Timestamp::MAX));
        let has_made_room = row.live_until.is_none() && row.expires_at.is_some();
        findings.require(ACC_2, row.live_until == end || has_made_room, || {
            is("counts as live at the wrong times")
        });
    }
}

fn inspect_credential_activity(rows: &Stored, findings: &mut Findings) {
    let mut activities = rows.select().order_by([ActivityRow::credential]);
    for row in rows.select().order_by([CredentialRow::id]).flatten() {
        let activity = activities.find_row(&key![row.id]).and_then(Result::ok);
        let has_activity = activity.is_some_and(|activity| activity.account == row.account);
        findings.require(ACC_9, has_activity, || {
            format!("credential {} has no activity of its account", row.id)
        });
    }
}

fn inspect_revocations(rows: &Stored, findings: &mut Findings) {
    let mut snapshots = rows.select().order_by([SnapshotRow::principal]);
    let credentials = rows.select().order_by([CredentialRow::principal]).flatten();
    for row in credentials.filter(|row| row.revoked_at.is_some()) {
        let standing = snapshots.find_row(&key![row.principal]).and_then(Result::ok);
        let is_buried = standing.is_some_and(|standing| standing.snapshot.is_none());
        findings.require(ACC_5, is_buried, || {
            format!("credential {} is revoked, but its principal has no tombstone", row.id)
        });
    }
}

fn inspect_snapshot_positions(directory: &Directory, rows: &Stored, findings: &mut Findings) {
    let mut previous_position = 0;
    let snapshots = rows.select().without(SnapshotRow::snapshot).order_by([SnapshotRow::position]);
    for row in snapshots.flatten() {
        let is_listed = previous_position < row.position && row.position <= directory.position;
        findings.require(ACC_10, is_listed, || {
            format!("subscribers may miss principal {:?}", row.principal)
        });
        previous_position = row.position;
    }
}

fn inspect_snapshots(rows: &Stored, findings: &mut Findings) {
    let mut accounts = rows.select().order_by([AccountRow::account]);
    let snapshots = rows.select_changed().order_by([SnapshotRow::account]);
    findings.for_each_readable(snapshots, |row, findings| {
        let is = |what: &str| format!("principal {:?} {what}", row.principal);
        let account = row.snapshot.as_ref().map(|snapshot| &snapshot.terms.account);
        let is_filed = row.account.as_ref() == account;
        findings.require(ACC_6, is_filed, || is("is filed under another account"));
        let Some(Snapshot { generation, terms, .. }) = &row.snapshot else {
            return findings.require(ACC_4, row.tombstone > 0, || is("has no generation"));
        };
        findings.require(ACC_4, *generation > row.tombstone, || is("is older than its tombstone"));
        let key = key![terms.account];
        // The merge follows the column `account`, so a row that is misfiled is out of order.
        let account = if is_filed { accounts.find_row(&key) } else { rows.get(&key).transpose() };
        let agrees = account
            .and_then(Result::ok)
            .is_some_and(|real| (real.status, real.class) == (terms.status, terms.class));
        findings.require(ACC_6, agrees, || is("disagrees with its account"));
    });
}

fn inspect_snapshot_credentials(rows: &Stored, findings: &mut Findings) {
    let mut credentials = rows.select().order_by([CredentialRow::principal]);
    for row in rows.select_changed().order_by([SnapshotRow::principal]).flatten() {
        let Some(Snapshot { terms, .. }) = &row.snapshot else { continue };
        let credential = credentials.take_group(&key![row.principal]).flatten().last();
        let is_own = credential.is_some_and(|credential| {
            (Some(credential.id), &credential.account) == (terms.credential, &terms.account)
                && credential.expires_at.is_none_or(|expires_at| terms.valid_until <= expires_at)
        });
        findings.require(ACC_7, is_own || terms.credential.is_none(), || {
            format!("principal {:?} does not fit its credential", row.principal)
        });
    }
}
