//! The comparison can fail. Each test rewrites a log as a simulated database with one broken rule
//! would have written it.

use fencepost_core::storage::Record;
use fencepost_sim::lockstep::Divergence;

use super::*;

/// A writer changes account 1 and commits. Meanwhile a reader sends `query`.
fn race(query: impl Query) -> Vec<Entry> {
    let mut story = Story::new();
    let [writer, reader] = story.begin();
    story.run(writer, set(1, 11));
    story.send(reader, query);
    story.commit(writer);
    story.0.into_log()
}

fn answer_with(log: &mut [Entry], from: i64, to: i64) {
    for entry in log {
        if let Entry::Finished { result: Ok(answer), .. } = entry
            && answer.rows == [account(1, from).encode()]
        {
            answer.rows = vec![account(1, to).encode()];
        }
    }
}

/// Puts `query` in place of the one read in the log, and leaves all that came of that read.
fn swap_read(log: &mut [Entry], query: impl Query) {
    let action = query.action().unwrap();
    for entry in log {
        if let Entry::Started { statement, .. } = entry
            && matches!(statement.action, Action::Get { .. })
        {
            *statement = Statement { site: "story", action: action.clone() }.into();
        }
    }
}

async fn divergence(log: &[Entry]) -> Divergence {
    match replay(log).await {
        Err(Error::Diverged(divergence)) => *divergence,
        other => panic!("no divergence: {other:?}"),
    }
}

#[tokio::test]
async fn a_dirty_read_is_caught() {
    let mut log = race(get([1]));
    answer_with(&mut log, 10, 11);
    let found = divergence(&log).await;
    assert_eq!((&*found.simulated, &*found.real), ("[[1, 11]]", "[[1, 10]]"));
    assert!(found.sql.contains(r#"t."id" = 1::bigint"#), "{}", found.sql);
}

#[tokio::test]
async fn a_stale_version_after_a_wait_is_caught() {
    let mut log = race(get([1]).for_update());
    answer_with(&mut log, 11, 10);
    assert_eq!(divergence(&log).await.real, "[[1, 11]]");
}

#[tokio::test]
async fn a_lock_that_fails_to_wait_is_caught() {
    let mut log = race(get([1]));
    swap_read(&mut log, get([1]).for_update());
    assert_eq!(divergence(&log).await.real, "waits for session 1");
}

#[tokio::test]
async fn a_needless_wait_is_caught() {
    let mut log = race(get([1]).for_update());
    swap_read(&mut log, get([1]));
    assert_eq!(divergence(&log).await.simulated, "waits for session 1");
}

#[tokio::test]
async fn a_lost_commit_is_caught() {
    let mut log = race(get([1]));
    let last = log.iter().rposition(|entry| matches!(entry, Entry::Committed { .. })).unwrap();
    let Entry::Committed { changes, .. } = &mut log[last] else { unreachable!() };
    changes.clear();
    assert!(divergence(&log).await.statement.starts_with("final rows"));
}

#[tokio::test]
async fn a_race_inside_a_statement_is_reported_and_not_passed() {
    let mut story = Story::with(Database::new(false));
    let [reader, writer] = story.begin();
    story.0.start(reader, Statement { site: "story", action: get([1]).action().unwrap() });
    assert_eq!(story.0.advance(reader, 0), Progress::Paused);
    story.run(writer, set(1, 11));
    story.commit(writer);
    assert_eq!(replay(story.0.log()).await.unwrap().unforceable.unwrap().statements, 2);
}
