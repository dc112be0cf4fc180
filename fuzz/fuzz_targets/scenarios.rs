//! Steers the choices of a scenario by coverage. A failure is shrunk and saved as a scenario file.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use fencepost_sim::{Dice, Subject, shrink, workloads};

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(workloads::all);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((first, choices)) = bytes.split_first() else { return };
    let subject = &SUBJECTS[usize::from(*first) % SUBJECTS.len()];
    let scenario = subject.draw(0, Dice::loaded(choices));
    let run = subject.run(&scenario).expect("a workload reads its own scenarios");
    if let Some(finding) = &run.finding {
        let name = format!("failures/{}-fuzzed-{:016x}.json", subject.name, run.trace.digest());
        shrink(subject, &scenario).save(&PathBuf::from(&name)).expect("the folder is writable");
        panic!("{}\nreplay: fencepost replay {name}", finding.violation);
    }
});
