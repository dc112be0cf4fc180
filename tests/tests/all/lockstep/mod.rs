//! The simulated database against the real one, over the bare storage vocabulary.

mod byte_limits;
mod classics;
mod generator;
mod isolation;
mod tampering;
mod workloads;

use fencepost_core::storage::{Action, Answer, Key, Mode, Patience, Sequence, Statement};
use fencepost_core::transaction::{Get, Insert, Query, Update};
use fencepost_core::{Span, key, table};
use fencepost_pg::platform::Cause;
use fencepost_sim::database::{Database, Entry, Progress, Session};
use fencepost_sim::lockstep::{Error, Replay, Replayer, Tally};
use fencepost_tests::postgres_url;

table! {
    struct Account in "accounts" { id: i64, balance: i64 }
    key [id],
    index BALANCE [balance],
    check NotNegative(balance),
}

static NUMBERS: Sequence = Sequence { name: "numbers" };

const PATIENCE: Patience = Patience { lock: Span::millis(1), idle: Span::millis(1) };

/// A simulated database that starts with accounts 1 and 2, which hold 10 and 20.
struct Story(Database);

impl Story {
    fn new() -> Self {
        Self::with(Database::new(true))
    }

    fn with(database: Database) -> Self {
        let mut story = Self(database);
        let session = story.0.open();
        story.run(session, Insert::rows([account(1, 10), account(2, 20)]));
        story
    }

    fn begin<const N: usize>(&mut self) -> [Session; N] {
        [(); N].map(|()| self.begin_as(Mode::Write(PATIENCE)))
    }

    fn begin_as(&mut self, mode: Mode) -> Session {
        let session = self.0.open();
        self.run(session, Action::Begin(mode));
        session
    }

    fn send(&mut self, session: Session, query: impl Query) -> Progress {
        self.0.start(session, Statement { site: "story", action: query.action().unwrap() });
        self.resume(session)
    }

    fn resume(&mut self, session: Session) -> Progress {
        self.0.advance(session, usize::MAX)
    }

    #[track_caller]
    fn run(&mut self, session: Session, query: impl Query) -> Answer {
        answer(self.send(session, query))
    }

    #[track_caller]
    fn block(&mut self, session: Session, query: impl Query) {
        assert_eq!(self.send(session, query), Progress::Blocked);
    }

    #[track_caller]
    fn commit(&mut self, session: Session) {
        self.run(session, Action::Commit);
    }

    /// Has Postgres follow the whole story.
    async fn confirm(self) -> Tally {
        let replay = replay(self.0.log()).await.unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(replay.unforceable, None);
        replay.tally
    }
}

async fn replay(log: &[Entry]) -> Result<Replay, Error> {
    Replayer::open(postgres_url().await).await?.replay(log).await
}

fn account(id: i64, balance: i64) -> Account {
    Account { id, balance }
}

fn keys<const N: usize>(ids: [i64; N]) -> [Key; N] {
    ids.map(|id| key![id])
}

fn get<const N: usize>(ids: [i64; N]) -> Get<Account> {
    Account::KEY.get(keys(ids))
}

fn set(id: i64, balance: i64) -> Update<Account> {
    Update::rows(&[Account::balance], [account(id, balance)])
}

#[track_caller]
fn answer(progress: Progress) -> Answer {
    let Progress::Done(Ok(answer)) = progress else { panic!("no answer: {progress:?}") };
    answer
}

#[track_caller]
fn cause(progress: Progress) -> Cause {
    let Progress::Done(Err(failure)) = progress else { panic!("no failure: {progress:?}") };
    failure.cause
}

fn balances(answer: Answer) -> Vec<i64> {
    answer.rows.iter().map(|row| Account::balance.read(row).unwrap()).collect()
}
