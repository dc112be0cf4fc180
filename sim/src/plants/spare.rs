//! The locks and keys that no invariant needs, and why each stays.

/// Each reason, with the weakenings that it excuses.
const SPARE: &[(&str, &[&str])] = &[
    (
        "Its answer is not read. The key makes racing creators lock one row, and that lock is needed.",
        &[
            "ignore-key:access.directory.create",
            "ignore-key:audit.settings.create",
            "ignore-key:budget.namespaces.create",
            "ignore-key:journal.book.create",
            "ignore-key:log.fold.create",
            "ignore-key:log.settings.create",
            "ignore-key:queue.settings.create",
        ],
    ),
    (
        "Its answer is not read. Only the wait for the key matters, which serves as a lock.",
        &["ignore-key:log.publish.lock"],
    ),
    (
        "A lock keeps rivals out, so the key stops nothing here. Rows are found by it.",
        &[
            "ignore-key:access.credential.write",
            "ignore-key:access.issue.activity",
            "ignore-key:access.snapshot.write",
            "ignore-key:budget.reservations.write",
            "ignore-key:budget.subjects.write",
            "ignore-key:journal.append.insert",
            "ignore-key:journal.append.write",
            "ignore-key:journal.catch_up.deepen",
            "ignore-key:journal.register",
            "ignore-key:journal.report.write",
            "ignore-key:log.manage.add",
        ],
    ),
    (
        "A sequence keeps the keys apart. Rows are found by them.",
        &["ignore-key:journal.notes.insert"],
    ),
    (
        "Its answer is not read. The key keeps one row for an event that is rejected again.",
        &["ignore-key:quota.ingest.reject"],
    ),
    (
        "Another lock keeps the library's calls apart. This one keeps an edit by hand from being lost.",
        &[
            "unlock:access.issue.id",
            "unlock:access.issue.live",
            "unlock:access.issue.principal",
            "unlock:access.publish.snapshot",
            "unlock:access.remove.snapshot",
            "unlock:access.republish",
            "unlock:access.revoke.credential",
            "unlock:access.revoke.snapshot",
            "unlock:budget.lapse.scan",
            "unlock:budget.lapse.subjects",
            "unlock:journal.append.oldest",
            "unlock:journal.catch_up.heads",
            "unlock:journal.catch_up.left",
            "unlock:journal.maintain.heads",
            "unlock:journal.notes.events",
            "unlock:journal.triage.lock",
            "unlock:quota.ingest.credentials",
            "unlock:quota.ingest.leases",
            "unlock:quota.prune.leases",
            "unlock:quota.reclaim.leases",
            "unlock:quota.trade.leases",
        ],
    ),
    (
        "The leases' own locks would do here. Reclaiming, which needs it, has the same code.",
        &["unlock:quota.prune.lock"],
    ),
    (
        "It is needed if a hole is closed in the middle of an insert. No seed gets there; tests on Postgres do.",
        &["ignore-key:log.gate.create", "ignore-key:log.publish.insert"],
    ),
    (
        "Sweeps share the work by it, and a slow one cannot remove a row that was pruned and made again.",
        &["unlock:quota.prune.rejections", "unlock:quota.prune.usage", "unlock:receipt.expired"],
    ),
];

/// Why what this [weakening](super::weaken) removes stays, although removing it breaks nothing.
pub fn reason_to_keep(weakening: &str) -> Option<&'static str> {
    SPARE.iter().find(|(_, excused)| excused.contains(&weakening)).map(|(reason, _)| *reason)
}
