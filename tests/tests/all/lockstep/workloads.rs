//! A sample of whole simulated runs, on Postgres. `fencepost conform` does more of the same.

use fencepost_sim::story::Story;
use fencepost_sim::{Scenario, Subject, Trace, oracle, workloads};

use super::*;

fn forceable(subject: &Subject, seed: u64) -> Scenario {
    let mut scenario = subject.scenario(seed);
    scenario.cluster.forceable = true;
    scenario
}

#[tokio::test]
async fn postgres_follows_every_workload() {
    let mut replayer = Replayer::open(postgres_url().await).await.unwrap();
    for subject in workloads::all() {
        let mut total = Tally::default();
        for seed in 0..5 {
            let run = subject.run(&forceable(&subject, seed)).unwrap();
            let (broke, trace) = (run.broke(), run.trace);
            let replay = replayer.replay(&trace.log).await;
            let replay = replay.unwrap_or_else(|error| panic!("{} {seed}: {error}", subject.name));
            assert_eq!(replay.unforceable, None);
            total += replay.tally;
            let real = oracle::judge(Trace { log: replay.log, ..trace }, &subject.oracles);
            assert_eq!(real.broke(), broke);
        }
        assert!(total.statements > 0, "{} sent nothing", subject.name);
    }
}

/// Seeds find this deadlock inside two statements, which cannot be forced. In this file a third
/// transaction holds one of them up halfway.
#[tokio::test]
async fn the_planted_lock_order_deadlocks_on_postgres() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/lockstep/lock-order.json");
    let scenario = Scenario::load(file.as_ref()).unwrap();
    let subject = Subject::of::<workloads::budget::BudgetWorkload>();
    let run = subject.run(&scenario).unwrap();
    let story = Story::new(&subject, &scenario, &run).text();
    assert!(story.contains("replica 2  reserve") && story.contains("replica 3  settle"), "{story}");

    let mut replayer = Replayer::open(postgres_url().await).await.unwrap();
    let replay = replayer.replay(&run.trace.log).await.unwrap();
    assert_eq!(replay.unforceable, None);
    let real = oracle::judge(Trace { log: replay.log, ..run.trace }, &subject.oracles);
    assert_eq!(real.broke(), Some("ALL-6"));
}
