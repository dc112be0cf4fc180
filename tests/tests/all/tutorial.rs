//! The tutorial, compiled from its page and followed step by step.

use std::path::Path;

use fencepost_sim::lockstep::Replayer;
use fencepost_sim::{Scenario, Test};
use fencepost_tests::{postgres_url, scratch};

macro_rules! tutorial {
    ($stage:ident, $library:literal) => {
        #[allow(dead_code)]
        mod $stage {
            pub mod seats {
                include!(concat!(env!("OUT_DIR"), $library));
            }
            include!(concat!(env!("OUT_DIR"), "/harness.rs"));

            pub fn harness() -> (super::Test, Subject) {
                (super::Test::of::<BoxOffice>(), Subject::of::<BoxOffice>())
            }
        }
    };
}
tutorial!(faulty, "/seats_faulty.rs");
tutorial!(fixed, "/seats_fixed.rs");

/// The failure of `test` as a page shows it, given that it has this name there.
pub fn failure_as_shown(test: Test, name: &str, out: &Path) -> String {
    let test = test.out(out);
    let thread = std::thread::Builder::new().name(name.into());
    let failure = thread.spawn(|| test.try_run()).unwrap().join().unwrap().unwrap_err();
    failure.replace(out.to_str().unwrap(), "failures")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fault_is_found_confirmed_fixed_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (test, subject) = faulty::harness();
    let failure = failure_as_shown(test.clone(), "never_oversells", folder.path());
    assert!(failure == include_str!(concat!(env!("OUT_DIR"), "/harness.txt")), "{failure}");

    let [file] = &Scenario::files(folder.path()).unwrap()[..] else { panic!("one failure") };
    let run = subject.run(&Scenario::load(file).unwrap()).unwrap();
    assert_eq!(run.broke(), Some("SEAT-1"));
    let mut replayer = Replayer::open(postgres_url().await).await.unwrap();
    assert_eq!(replayer.replay(&run.trace.log).await.unwrap().unforceable, None);

    let again = test.corpus(folder.path()).try_run().unwrap_err();
    assert!(again.contains(&format!("from {}", file.display())), "{again}");
    assert_eq!(fixed::harness().0.corpus(folder.path()).run().seeds, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_production_client_sells_each_seat_once() {
    use fixed::seats::{Answer, CAPACITY, Reserve, open};

    let scratch = scratch().await;
    let client = open(scratch.url(), scratch.schema()).await.unwrap();
    let calls = (0..20).map(|guest| client.call(Reserve { show: "Hamlet".into(), guest }));
    let answers = futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(answers.iter().filter(|answer| **answer == Answer::Seated).count(), CAPACITY);
}
