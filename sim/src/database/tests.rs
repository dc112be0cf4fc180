//! What only the simulated database does. The rest is tested against Postgres, in lock step.

use fencepost_core::storage::{Action, Range, Record, Sequence};
use fencepost_core::transaction::{Insert, Query};
use fencepost_core::{key, table};

use super::*;

table! {
    struct Item in "items" { id: i64, rank: i64 }
    key [id],
    index RANK [rank],
}

static NUMBERS: Sequence = Sequence { name: "numbers" };

impl Database {
    fn send(&mut self, session: Session, query: impl Query, rows: usize) -> Progress {
        self.start(session, Statement { site: "test", action: query.action().unwrap() });
        self.advance(session, rows)
    }

    fn run(&mut self, session: Session, query: impl Query) -> Progress {
        self.send(session, query, usize::MAX)
    }

    fn begin(&mut self) -> Session {
        let session = self.open();
        self.run(session, Action::Begin(Mode::Caller));
        session
    }
}

fn filled(forceable: bool, count: i64) -> Database {
    let mut database = Database::new(forceable);
    let session = database.open();
    database.run(session, Insert::rows((0..count).map(|id| Item { id, rank: id })));
    database
}

fn lock<const N: usize>(ids: [i64; N]) -> impl Query {
    Item::KEY.get(ids.map(|id| key![id])).for_update()
}

fn set_rank(id: i64, rank: i64) -> Action {
    let (table, rows) = (Item::TABLE, vec![Item { id, rank }.encode()]);
    let columns = [Item::rank.0].into_iter().collect();
    Action::Update { table, rows, columns, guard: Default::default(), expected: Vec::new() }
}

fn rows<const N: usize>(items: [(i64, i64); N]) -> Progress {
    let rows = items.map(|(id, rank)| Item { id, rank }.encode()).into();
    Progress::Done(Ok(Answer { rows, ..Answer::default() }))
}

fn cause(progress: Progress) -> Cause {
    let Progress::Done(Err(failure)) = progress else { panic!("{progress:?} is no failure") };
    failure.cause
}

#[test]
fn a_paused_lock_judges_the_newest_version_of_what_its_snapshot_saw() {
    let mut database = filled(false, 3);
    let (reader, writer) = (database.begin(), database.open());
    let scan = Item::RANK.scan(Range::under(key![]).before(key![5_i64]), 9).for_update();
    assert_eq!(database.send(reader, scan, 0), Progress::Paused);
    database.run(writer, set_rank(0, 4));
    database.run(writer, set_rank(1, 5));
    database.run(writer, Insert::rows([Item { id: 3, rank: 3 }]));
    assert_eq!(database.advance(reader, usize::MAX), rows([(0, 4), (2, 2)]));
}

#[test]
fn a_newcomer_overtakes_a_woken_waiter_only_in_the_free_mode() {
    for forceable in [false, true] {
        let mut database = filled(forceable, 1);
        let [holder, waiter, newcomer] = [(); 3].map(|()| database.begin());
        database.run(holder, lock([0]));
        assert_eq!(database.run(waiter, lock([0])), Progress::Blocked);
        database.close(holder);
        assert_eq!(database.take_woken(), [waiter]);
        assert_eq!(database.run(newcomer, lock([0])) == Progress::Blocked, forceable);
    }
}

#[test]
fn a_second_waiter_is_held_back_without_a_trace() {
    let mut database = filled(true, 2);
    let [holder, first, second, other] = [(); 4].map(|()| database.begin());
    database.run(holder, lock([1]));
    database.run(first, lock([1]));
    let logged = database.log().len();
    assert_eq!(database.run(second, lock([0, 1])), Progress::Blocked);
    assert_eq!(database.log().len(), logged);
    assert_eq!(database.run(other, lock([0])), rows([(0, 0)]));
    database.time_out(second);
    assert_eq!(cause(database.advance(second, 0)), Cause::LockTimeout);
}

#[test]
fn a_cycle_through_a_held_back_statement_is_still_a_deadlock() {
    let mut database = filled(true, 2);
    let [holder, first, second] = [(); 3].map(|()| database.begin());
    database.run(holder, lock([0]));
    database.run(second, lock([1]));
    database.run(first, lock([0]));
    database.run(second, lock([0]));
    assert_eq!(database.run(holder, lock([1])), Progress::Blocked);
    assert_eq!(database.take_woken(), [second]);
    assert_eq!(cause(database.advance(second, 0)), Cause::Deadlock);
    assert_eq!(database.advance(holder, 0), rows([(1, 1)]));
}

#[test]
fn a_crash_reissues_only_numbers_drawn_since_the_last_commit() {
    let mut database = Database::new(true);
    let (committed, lost) = (database.open(), database.begin());
    database.run(committed, Action::Draw { sequence: &NUMBERS, count: 2 });
    database.run(lost, Action::Draw { sequence: &NUMBERS, count: 3 });
    database.crash(SequenceFate::Reissue);
    assert_eq!(database.log().last(), Some(&Entry::Crashed { sequences: vec![(&NUMBERS, 2)] }));
    assert_eq!(cause(database.run(lost, Action::Commit)), Cause::Lost);
}

#[test]
fn dead_versions_are_dropped() {
    let mut database = filled(false, 1);
    let session = database.open();
    (1..100).for_each(|rank| drop(database.run(session, set_rank(0, rank))));
    assert_eq!(database.heaps[0].tuples[0].versions.len(), 1);
    assert_eq!(database.heaps[0].trees[1].slots(&key![]).count(), 1);
}
