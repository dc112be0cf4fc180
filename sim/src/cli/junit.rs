//! A sweep as JUnit XML: a test case for each protocol and invariant.

use std::path::Path;

use fencepost_models::common;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::failure::Failure;
use super::output::write_file;
use crate::{Subject, Summary};

/// `others` are the failures that break no invariant, each with its name and what went wrong.
pub fn write(
    path: &Path,
    subjects: &[Subject],
    summary: &Summary,
    failures: &[Failure],
    others: &[(&str, String)],
) -> Result<(), String> {
    let failed = |message: &str, story: &str| {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(message).set_description(story);
        status
    };
    let mut report = Report::new("fencepost sim");
    report.set_time(summary.elapsed);
    for subject in subjects {
        let failures = || failures.iter().filter(|failure| failure.protocol == subject.name);
        let own = subject.oracles.iter().flat_map(|oracle| oracle.about.invariants);
        let mut ids: Vec<&str> =
            own.chain(common::INVARIANTS).map(|invariant| invariant.id).collect();
        ids.extend(
            failures()
                .map(|failure| failure.invariant)
                .filter(|id| !ids.contains(id))
                .collect::<Vec<_>>(),
        );
        let mut suite = TestSuite::new(subject.name);
        for id in ids {
            let failure = failures().find(|failure| failure.invariant == id);
            let status =
                failure.map_or_else(TestCaseStatus::success, |f| failed(&f.problem, &f.story));
            let mut case = TestCase::new(id, status);
            case.set_classname(subject.name);
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    if !others.is_empty() {
        let mut suite = TestSuite::new("harness");
        suite.add_test_cases(
            others.iter().map(|(name, problem)| TestCase::new(*name, failed(problem, problem))),
        );
        report.add_test_suite(suite);
    }
    let xml = report.to_string().map_err(|error| error.to_string())?;
    write_file(path, &xml)
}
