//! Testing a service of your own, as its page in the manual does.

use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_sim::models::{Probe, common::ALL_8};
use fencepost_sim::{Dice, Oracle, Replica, Test, Work, Workload};

use crate::tutorial::failure_as_shown;

#[allow(dead_code)]
mod page {
    include!(concat!(env!("OUT_DIR"), "/shop.rs"));

    pub fn test() -> fencepost_sim::Test {
        fencepost_sim::Test::of::<Shop>()
    }
}

#[test]
fn a_failure_reads_as_the_page_shows() {
    let folder = tempfile::tempdir().unwrap();
    let failure = failure_as_shown(page::test(), "charges_once", folder.path());
    assert!(failure == include_str!(concat!(env!("OUT_DIR"), "/shop.txt")), "{failure}");
}

/// Never hits its probe. If `LEAKS`, it also remembers earlier runs.
struct Careless<const LEAKS: bool>;

impl<const LEAKS: bool> Workload for Careless<LEAKS> {
    const NAME: &str = "careless";
    const PROBES: &[Probe] = &[Probe { name: "the moon was blue", tests: ALL_8 }];
    type Setup = ();
    type Op = u8;

    fn oracles() -> Vec<Oracle> {
        Vec::new()
    }

    fn setup(_: &mut Dice) {}

    fn new(_: ()) -> Self {
        Self
    }

    fn op(_: &(), _: &mut Dice) -> u8 {
        0
    }

    async fn perform(&self, replica: &Replica, _: u8) -> Work {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        let name = if LEAKS { CALLS.fetch_add(1, Ordering::Relaxed) } else { 0 };
        replica.queue(name.to_string()).stats().await?;
        Ok(())
    }
}

#[test]
fn a_test_that_shows_nothing_fails() {
    let complaint = |test: Test| test.try_run().unwrap_err();
    let test = || Test::of::<Careless<false>>().seeds(0..2);
    assert_eq!(complaint(test()), "2 seeds of careless never reached: the moon was blue");
    assert_eq!(complaint(test().seeds(3..3)), "3..3 is zero seeds: give at least one");
    assert!(complaint(test().corpus("absent")).starts_with("absent: "));
    let leaky = complaint(Test::of::<Careless<true>>().seeds(0..1));
    assert!(leaky.starts_with("careless seed 0 ran differently the second time"), "{leaky}");
}

#[test]
fn the_simulator_is_light_unless_asked() {
    let arguments = "tree --frozen --package fencepost-sim --edges normal --prefix none";
    let tree =
        std::process::Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    let names = String::from_utf8(tree.stdout).unwrap();
    let has = |name: &str| names.lines().any(|line| line.split(' ').next() == Some(name));
    assert!(has("turmoil"), "{}", String::from_utf8_lossy(&tree.stderr));
    for heavy in ["clap", "testcontainers", "stateright", "minijinja"] {
        assert!(!has(heavy), "the simulator needs {heavy} by default");
    }
}
