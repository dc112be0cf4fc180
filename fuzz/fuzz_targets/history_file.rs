//! Any bytes are refused as a history, or read as one that can be judged, written and read again.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use fencepost_sim::history::{Budget, History};
use fencepost_sim::{Subject, workloads};

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(workloads::all);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let budget = Budget { time: Duration::from_millis(100), ..Budget::default() };
    for checkers in SUBJECTS.iter().map(Subject::checkers) {
        let Ok(history) = History::read(bytes, &checkers) else { continue };
        checkers.iter().for_each(|checker| drop(checker.check(&history, budget)));
        let mut written = Vec::new();
        history.write(&mut written, &checkers).expect("memory takes any write");
        History::read(&written[..], &checkers).expect("it reads what it writes");
    }
});
