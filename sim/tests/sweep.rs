//! Every workload passes. This is also the only test that `tests/mutants` runs, which names a
//! protocol in `FENCEPOST_SWEEP` to run more of its seeds and no others.

use fencepost_sim::{Sweep, workloads};

#[test]
fn every_workload_passes() {
    let (mut subjects, only) = (workloads::all(), std::env::var("FENCEPOST_SWEEP"));
    let seeds = match only.as_deref() {
        Ok("") | Err(_) => 300,
        Ok(only) => {
            subjects.retain(|subject| subject.name == only);
            1_000
        }
    };
    let summary = Sweep { jobs: 2, fail_fast: true, ..Sweep::new(subjects, 0..seeds) }.run(|_| ());
    assert!(summary.failures.is_empty(), "{:#?}", summary.failures);
    assert_eq!(summary.divergences, []);
    assert!(summary.seeds >= seeds);
    // A handle that drops its call breaks no invariant, but leaves a probe unreached.
    assert!(seeds < 1_000 || summary.missed().is_empty(), "{:?}", summary.missed());
}
