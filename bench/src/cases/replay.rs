//! Following one schedule on Postgres: an item is a statement, and one in ten waits for a lock.
//!
//! Each side connects, creates the tables, follows the schedule and cleans up, all on the clock.
//! Neither waits for a disk.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fencepost_core::storage::{Action, Mode, Patience, Statement};
use fencepost_core::transaction::{Insert, Query, Update};
use fencepost_core::{Span, key, table};
use fencepost_sim::database::{self, Entry, Progress, Session};
use fencepost_sim::lockstep::{Replayer, isolation_spec};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::case::Case;
use crate::database::Database;
use crate::load::Measurement;

const ROUNDS: u64 = 400;
const STATEMENTS: u64 = 1 + 10 * ROUNDS;

table! {
    struct Counter in "counters" { id: u32, count: u32 }
    key [id],
}

pub fn cases() -> Vec<Case> {
    vec![Case::throughput("replay-postgres", replayer).goal(5.0).peer("isolationtester", tester)]
}

/// In each round two transactions want the same counter.
fn schedule() -> Vec<Entry> {
    let mut database = database::Database::new(true);
    let sessions = [database.open(), database.open()];
    let mut send = |session: Session, action: Option<Action>| {
        // A statement that waited has ended by the time that its session goes on.
        if database.take_woken().contains(&session) {
            assert!(matches!(database.advance(session, 0), Progress::Done(Ok(_))));
        }
        database.start(session, Statement { site: "bench", action: action.expect("it has rows") });
        database.advance(session, usize::MAX);
    };
    let [first, second] = sessions;
    send(first, Insert::rows((0..10).map(|id| Counter { id, count: 0 })).action());
    let patience = Patience { lock: Span::seconds(1), idle: Span::seconds(1) };
    for count in 0..ROUNDS as u32 {
        let id = count % 10;
        let read = || Counter::KEY.get([key![id]]);
        let write = || Update::rows(&[Counter::count], [Counter { id, count }]).action();
        for session in sessions {
            send(session, Some(Action::Begin(Mode::Write(patience))));
            send(session, read().action());
        }
        send(first, read().for_update().action());
        send(first, write());
        send(second, read().for_update().action());
        send(first, Some(Action::Commit));
        send(second, write());
        send(second, Some(Action::Commit));
    }
    database.into_log()
}

async fn replayer(database: Database) -> Result<Measurement> {
    let (log, start) = (schedule(), Instant::now());
    let tally = Replayer::open(database.url()).await?.replay(&log).await?.tally;
    ensure!((tally.statements, tally.waits) == (STATEMENTS, ROUNDS), "it followed {tally:?}");
    Ok(measured(start))
}

async fn tester(database: Database) -> Result<Measurement> {
    let (spec, program) = (isolation_spec(&schedule())?, find_tester().await?);
    let start = Instant::now();
    let mut tester = Command::new(&program)
        .arg(database.url())
        .env("PGOPTIONS", "-c synchronous_commit=off")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("could not run {}", program.display()))?;
    tester.stdin.take().context("it has no input")?.write_all(spec.as_bytes()).await?;
    let output = tester.wait_with_output().await?;
    let measurement = measured(start);
    let text = String::from_utf8(output.stdout)?;
    ensure!(output.status.success() && !text.contains("ERROR"), "isolationtester failed");
    ensure!(text.matches("<waiting ...>").count() as u64 == ROUNDS, "it missed some waits");
    Ok(measurement)
}

/// Postgres installs it among the files for building extensions.
async fn find_tester() -> Result<PathBuf> {
    let binaries = PathBuf::from(std::env::var_os("FENCEPOST_POSTGRES_BIN").unwrap_or_default());
    let output = Command::new(binaries.join("pg_config")).arg("--pkglibdir").output().await;
    let output =
        output.context("could not run pg_config; FENCEPOST_POSTGRES_BIN names its folder")?;
    let libraries = PathBuf::from(String::from_utf8(output.stdout)?.trim_end());
    Ok(libraries.join("pgxs/src/test/isolation/isolationtester"))
}

fn measured(start: Instant) -> Measurement {
    let elapsed = start.elapsed();
    Measurement { timed: STATEMENTS, total: STATEMENTS, elapsed, ..Measurement::default() }
}
