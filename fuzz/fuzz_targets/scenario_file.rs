//! Any bytes are refused as a scenario file, or read as one that fits its workload or says why not.

#![no_main]

use std::sync::LazyLock;

use fencepost_sim::{Scenario, Subject, workloads};

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(workloads::all);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(scenario) = Scenario::parse(bytes) else { return };
    assert_eq!(scenario.check(), Ok(()));
    for subject in SUBJECTS.iter().filter(|subject| subject.name == scenario.protocol) {
        if let Err(problem) = subject.program(&scenario) {
            assert!(problem.contains(subject.name));
        }
    }
});
