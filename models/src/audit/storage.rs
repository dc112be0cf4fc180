//! What the audit trail's rows must look like.

use fencepost_core::audit::Record;
use fencepost_core::audit::tables::{AuditRecord, AuditSettings};
use fencepost_core::{Span, key};

use super::{about::*, state::*};
use crate::common::{ALL_7, ALL_9};
use crate::{Findings, Invariant, Storage, Stored, Verdict, require};

impl Storage for AuditSpec {
    const NEVER_WAITS: &[(&str, Invariant)] = &[("audit.prune.scan", ALL_7)];

    fn inspect(rows: &Stored, findings: &mut Findings) {
        findings.require_readable(rows.changed::<AuditSettings>());
        findings.for_each_readable(rows.changed::<AuditRecord>(), |row, findings| {
            let Record { entry, at, keep_until, .. } = row.into();
            let id = entry.id;
            findings.require(AUD_4, is_fit(&entry.metadata), || format!("{id} has unfit metadata"));
            let is_kept = keep_until.since(at) >= Span::days(1);
            findings.require(AUD_3, is_kept, || format!("{id} is kept for less than a day"));
        });
    }

    fn mirrors(&self, rows: &Stored) -> Verdict {
        for row in rows.changed::<AuditRecord>() {
            let record = Record::from(row?);
            let id = record.entry.id;
            if record.origin.is_none() {
                let is_known = self.records.contains_key(&id);
                require!(AUD_1, is_known, "{id} is stored, but its work did not commit with it");
                require!(AUD_2, self.records[&id].is(&record), "{id} is not stored as appended");
            }
        }
        for id in self.records.keys() {
            require!(
                AUD_1,
                rows.has::<AuditRecord>(&key![id]),
                "{id} committed, but is not stored"
            );
        }
        for row in rows.changed::<AuditSettings>() {
            require!(
                ALL_9,
                row?.retention == self.retention.current.0,
                "another retention is stored"
            );
        }
        Ok(())
    }
}
