//! Free-running replicas on real Postgres.

use std::time::Duration;

use fencepost_sim::Subject;
use fencepost_sim::history::Judgement;
use fencepost_sim::stress::{Stress, Stressed};
use fencepost_sim::workloads::queue::QueueWorkload;
use fencepost_tests::postgres_url;
use std::sync::atomic::Ordering::Relaxed;

/// Long enough for any machine. Each test stops as soon as it has seen what it came for.
fn stress() -> Stress {
    Stress::new(vec![Subject::of::<QueueWorkload>()], Duration::from_secs(180))
}

#[test]
fn nothing_is_lost_when_replies_are_dropped_and_the_server_is_killed() {
    let stress = Stress { uptime: Duration::from_millis(500), ..stress() };
    let stressed = stress.run(|so_far| {
        stress.stop.store(so_far.kills > 0 && so_far.lost_replies > 0, Relaxed);
    });
    let Stressed { counts, suspects, .. } = stressed.unwrap();
    if let Some(suspect) = suspects.first() {
        panic!("{}", suspect.judgement);
    }
    assert!(counts.kills > 0 && counts.lost_replies > 0 && counts.operations > 0, "{counts:?}");
}

#[tokio::test]
async fn a_planted_fault_is_caught_on_a_given_server_which_is_never_killed() {
    let (url, plant) = (Some(postgres_url().await.into()), Some("unfenced-verdict".into()));
    let stress = Stress { url, plant, uptime: Duration::ZERO, ..stress() };
    let stressed = tokio::task::spawn_blocking(move || stress.run(drop)).await.unwrap().unwrap();
    assert!(matches!(stressed.suspects[0].judgement, Judgement::Invalid(_)));
    assert_eq!(stressed.counts.kills, 0);
}
