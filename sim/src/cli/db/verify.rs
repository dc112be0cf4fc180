//! `fencepost db verify`: the specs' stored invariants, on a live database.

use std::sync::Arc;

use fencepost_core::{LAYOUTS, Layout, Protocol};
use fencepost_models::{
    Findings, RowSource, Storage, Stored, access, audit, budget, journal, log, queue, quota,
};
use serde_json::json;

use super::row_source::SnapshotSource;
use super::{Database, Result};
use crate::cli::{Outcome, Report, Verdict};

const INSPECTORS: [Inspector; LAYOUTS.len()] = [
    Inspector::of::<queue::QueueSpec>(),
    Inspector::of::<journal::JournalSpec>(),
    Inspector::of::<log::LogSpec>(),
    Inspector::of::<audit::AuditSpec>(),
    Inspector::of::<budget::BudgetSpec>(),
    Inspector::of::<quota::QuotaSpec>(),
    Inspector::of::<access::AccessSpec>(),
];

/// What a spec has to say about stored rows.
struct Inspector {
    layout: Layout,
    inspect: fn(&Stored, &mut Findings),
}

impl Inspector {
    const fn of<S: Storage>() -> Self {
        Self { layout: S::Protocol::LAYOUT, inspect: S::inspect }
    }

    fn inspect_source(&self, source: &Arc<SnapshotSource>) -> Result<Inspection> {
        let mut findings = Findings::default();
        (self.inspect)(&Stored::from_source(source.clone()), &mut findings);
        let row_count = self.layout.tables.iter().map(|table| source.count_rows(table)).sum();
        source.check_reads()?;
        Ok(Inspection { row_count, findings })
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Check only this protocol's tables
    #[arg(long, value_parser = INSPECTORS.map(|inspector| inspector.layout.name))]
    protocol: Option<String>,
}

/// What came of checking one protocol.
struct Inspection {
    row_count: usize,
    findings: Findings,
}

impl Arguments {
    pub(super) async fn run(self, database: &Database) -> Outcome {
        let source = Arc::new(SnapshotSource::open(database).await?);
        tokio::task::spawn_blocking(move || self.inspect_protocols(&source)).await?
    }

    fn inspect_protocols(&self, source: &Arc<SnapshotSource>) -> Outcome {
        let mut report = Report::default();
        let mut protocols = Vec::new();
        let mut failures = Vec::new();
        for inspector in &INSPECTORS {
            let name = inspector.layout.name;
            if self.protocol.as_ref().is_some_and(|only| only != name) {
                continue;
            }
            let Inspection { row_count, findings } = inspector.inspect_source(source)?;
            let violation_count = findings.count_violations();
            let unlisted_count = violation_count - findings.0.len();
            report.say(format_args!("{name}: {row_count} rows read, {violation_count} findings"));
            protocols
                .push(json!({ "protocol": name, "rows": row_count, "findings": violation_count }));
            for violation in findings.0 {
                report.raise(Verdict::Violation);
                report.say(format_args!("  {violation}"));
                let (invariant, problem) = (violation.invariant.id, violation.problem);
                failures
                    .push(json!({ "protocol": name, "invariant": invariant, "problem": problem }));
            }
            if unlisted_count > 0 {
                report.say(format_args!("  and {unlisted_count} more"));
            }
        }
        report.set("protocols", protocols);
        report.set("failures", failures);
        Ok(report)
    }
}
