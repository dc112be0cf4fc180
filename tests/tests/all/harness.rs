//! The harness itself: it is deterministic, it goes red when it should, and it survives what it runs.

use std::path::Path;
use std::time::{Duration, Instant};

use fencepost_sim::explore::{Case, Counts, Explored, cases, explore_all};
use fencepost_sim::workloads::{self, queue::QueueWorkload};
use fencepost_sim::{
    Dice, Oracle, Replica, Scenario, Subject, Sweep, Work, Workload, hunt, shrink,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn queue() -> Subject {
    Subject::of::<QueueWorkload>()
}

#[test]
fn the_digest_depends_on_the_seeds_alone() {
    let sweep = Sweep::new(workloads::all(), 500..512);
    let digest = |sweep: Sweep| sweep.run(|_| ()).digest;
    let whole = digest(sweep.clone());
    assert_eq!(digest(Sweep { jobs: 3, ..sweep.clone() }), whole);
    let shards = (0..4).map(|index| digest(Sweep { shard: (index, 4), ..sweep.clone() }));
    assert_eq!(shards.fold(0, u64::wrapping_add), whole);
    assert_ne!(digest(Sweep { seeds: 501..513, ..sweep }), whole);
}

#[test]
fn every_planted_fault_is_caught_shrunk_and_saved() {
    let folder = tempfile::tempdir().unwrap();
    for subject in workloads::all() {
        for plant in subject.plants {
            let (sweep, summary) = hunt(&subject, plant.name, 20_000, Duration::MAX);
            let ((_, invariant), failures) = summary.failures.first_key_value().expect(plant.name);
            let file = folder.path().join(plant.name);
            sweep.smallest(&subject, failures).0.save(&file).unwrap();
            let saved = Scenario::load(&file).unwrap();
            assert!(saved.size() <= 20, "{} shrank only to {}", plant.name, saved.size());
            assert_eq!(subject.run(&saved).unwrap().broke(), Some(*invariant), "{}", plant.name);
        }
    }
}

#[test]
fn the_corpus_passes_and_still_reaches_what_it_was_saved_for() {
    let (subjects, corpus) =
        (workloads::all(), Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus"));
    let files: Vec<_> = corpus.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files.iter().filter(|file| file.extension().is_some_and(|e| e == "json")) {
        let scenario = Scenario::load(file).unwrap();
        let subject = subjects.iter().find(|subject| subject.name == scenario.protocol).unwrap();
        let run = subject.run(&scenario).unwrap();
        assert_eq!((run.broke(), scenario.lost_in(&run)), (None, None), "{}", file.display());
    }
}

/// The invariant that breaks in some cases of a subject, and how far the search got.
fn explore(
    subject: &Subject,
    plant: Option<&str>,
    cases: impl Iterator<Item = Case> + Send,
) -> (Option<&'static str>, Counts) {
    let plant = plant.map(|name| subject.plant(name).unwrap());
    let deadline = Instant::now() + Duration::from_secs(3_600);
    match explore_all(subject, cases, plant.as_ref(), deadline, 2) {
        (counts, Some((_, Explored::Broken(run, _)))) => (run.broke(), counts),
        (counts, _) => (None, counts),
    }
}

#[test]
fn exploring_finds_no_race_where_there_is_none() {
    let queue = queue();
    let (broken, counts) = explore(&queue, None, cases(&queue, 0..500, 10).take(200));
    assert_eq!((broken, counts.cases), (None, 200));
    assert!(counts.with_faults > 0 && counts.pruned > 0);
}

#[test]
fn exploring_finds_every_planted_race() {
    for race in [
        "capacity-write-skew",
        "claim-without-lock",
        "fold-race",
        "issue-write-skew",
        "late-commit-second-lease",
        "lock-order",
        "namespace-unlocked",
        "suspension-misses-publish",
        "torn-view",
        "two-heads",
    ] {
        let subject = workloads::all().into_iter().find(|it| it.plant(race).is_ok()).unwrap();
        assert!(explore(&subject, Some(race), cases(&subject, 0..500, 0)).0.is_some(), "{race}");
    }
}

#[test]
fn the_timeline_marks_the_failure_and_keeps_text_as_text() {
    let subject = queue();
    let (sweep, summary) = hunt(&subject, "unfenced-verdict", 1_000, Duration::MAX);
    let (scenario, _) = sweep.smallest(&subject, summary.failures.values().next().unwrap());
    let run = subject.run(&scenario).unwrap();
    let odd = Scenario { plant: Some("<script>".into()), ..scenario };
    let page = fencepost_sim::timeline::timeline(&subject, &odd, &run);
    assert!(page.contains("event broken") && page.contains("queue.report.lock"));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http"));
}

/// Misbehaves in the way that its setup names.
struct Unruly(u32);

impl Workload for Unruly {
    const NAME: &str = "unruly";
    type Setup = u32;
    type Op = ();

    fn oracles() -> Vec<Oracle> {
        Vec::new()
    }

    fn setup(dice: &mut Dice) -> u32 {
        dice.below(4)
    }

    fn op(_: &u32, _: &mut Dice) {}

    fn new(way: u32) -> Self {
        Self(way)
    }

    async fn perform(&self, _: &Replica, (): ()) -> Work {
        Ok(())
    }

    async fn heal(&self, replica: &Replica) -> Work {
        match self.0 {
            0 => replica.spawn(async { panic!("in a task") }),
            1 => std::future::pending().await,
            2 => loop {
                // It never gives the thread back.
                std::thread::park();
            },
            _ => {}
        }
        replica.wait(1).await;
        Ok(())
    }
}

#[test]
fn a_panic_or_a_hang_fails_its_seed_and_the_sweep_goes_on() {
    let sweep = Sweep::new(vec![Subject::of::<Unruly>()], 0..10);
    let summary = Sweep { patience: Duration::from_secs(2), jobs: 4, ..sweep }.run(|_| ());
    let broken: Vec<_> = summary.failures.keys().map(|(_, invariant)| *invariant).collect();
    assert_eq!((summary.seeds, broken), (10, vec!["ALL-8", "SIM-1", "SIM-2"]));
    assert!(summary.failures[&("unruly", "SIM-1")].violation.problem.contains("in a task"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_scenario_passes_and_survives_its_file(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
        for subject in workloads::all() {
            let scenario = subject.draw(0, Dice::loaded(&bytes));
            let read = Scenario::parse(&serde_json::to_vec(&scenario).unwrap()).unwrap();
            let (first, second) = (subject.run(&scenario).unwrap(), subject.run(&read).unwrap());
            prop_assert_eq!(first.finding.map(|finding| finding.violation), None);
            prop_assert_eq!(first.trace.digest(), second.trace.digest());
        }
    }

    #[test]
    fn shrinking_keeps_the_invariant_and_never_grows(seed in 0..1_000u64) {
        let subject = queue();
        let scenario = Scenario { plant: Some("unfenced-verdict".into()), ..subject.scenario(seed) };
        let small = shrink(&subject, &scenario);
        prop_assert!(small.size() <= scenario.size());
        prop_assert_eq!(subject.run(&small).unwrap().broke(), subject.run(&scenario).unwrap().broke());
    }
}
