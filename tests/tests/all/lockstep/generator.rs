//! Random concurrent transactions over every form of statement. `PROPTEST_CASES` and
//! `PROPTEST_RNG_SEED` widen the search.

use std::cell::RefCell;
use std::collections::VecDeque;

use fencepost_core::storage::{
    ByteLimit, Bytes, Columns, Edge, Fill, Index, Lock, LockMode, OnConflict, Range, Record, Row,
    Table, Type, Value,
};
use fencepost_core::{Id, Text, Timestamp};
use fencepost_sim::database::{SequenceFate, committed_rows};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use super::*;

table! {
    struct Thing in "things" {
        shelf: Text,
        number: i64,
        tag: Option<Id>,
        due: Option<Timestamp>,
        used: i64,
        cap: Option<i64>,
        flag: bool,
        body: Option<Bytes>,
    }
    key [shelf, number],
    unique TAG [tag],
    index DUE [shelf, due],
    index USED [flag, used],
    check NotNegative(used),
    check AtMost(used, cap),
}

table! {
    struct Note in "notes" { number: i64, keep_until: Option<Timestamp> }
    key [number],
    index KEPT [keep_until],
    append_only keep_until,
}

const SESSIONS: usize = 4;

/// Few values, so that statements meet. The texts sort differently in most collations.
fn value(table: &'static Table, at: usize) -> BoxedStrategy<Value> {
    let column = &table.columns[at];
    let set = match column.kind {
        Type::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        Type::Int if column.name == "cap" => (1..9_i64).prop_map(Value::Int).boxed(),
        Type::Int => prop_oneof![30 => 0..3_i64, 1 => Just(-1)].prop_map(Value::Int).boxed(),
        Type::Time => time().prop_map(Value::Time).boxed(),
        Type::Id => (0..8_u128).prop_map(|n| Value::Id(Id::from(n << 125))).boxed(),
        Type::Text => select(&["a", "B'}\\é$1::"][..]).prop_map(|t| Value::Text(t.into())).boxed(),
        Type::Bytes => vec(any::<u8>(), 0..8).prop_map(|b| Value::Bytes(b.into())).boxed(),
    };
    let unset = if column.nullable { 100 } else { 1 };
    prop_oneof![300 => set, unset => Just(Value::Null)].boxed()
}

fn time() -> impl Strategy<Value = Timestamp> {
    (0..4_i64).prop_map(|step| Timestamp(Timestamp::MAX.0 / 3 * step))
}

/// Set values for some columns.
fn tuple(table: &'static Table, columns: impl Iterator<Item = usize>) -> BoxedStrategy<Key> {
    let set = |at| value(table, at).prop_filter("set", |value| *value != Value::Null);
    columns.map(set).collect::<Vec<_>>().prop_map(Key::from).boxed()
}

fn row(table: &'static Table) -> BoxedStrategy<Row> {
    let values: Vec<_> = (0..table.columns.len()).map(|at| value(table, at)).collect();
    values.prop_map(Row::from).boxed()
}

fn columns(table: &'static Table, chance: f64) -> impl Strategy<Value = Columns> {
    vec(prop::bool::weighted(chance), table.columns.len())
        .prop_map(|picks| (0..picks.len()).filter(|&at| picks[at]).collect())
}

/// The columns of a read, and sometimes a byte limit on one of them.
fn projection(table: &'static Table) -> impl Strategy<Value = (Columns, Option<ByteLimit>)> {
    let byte_limit = (0..table.columns.len(), 1..12_u32);
    (columns(table, 0.9), byte_limit).prop_map(move |(columns, (column, max_bytes))| {
        let has_length = matches!(table.columns[column].kind, Type::Text | Type::Bytes);
        let is_limited = has_length && columns.contains(column);
        (columns, is_limited.then_some(ByteLimit { column, max_bytes }))
    })
}

fn lock() -> impl Strategy<Value = Option<Lock>> {
    let mode = prop_oneof![Just(LockMode::Share), Just(LockMode::Update)];
    let lock = (mode, prop::bool::weighted(0.25));
    prop::option::weighted(0.7, lock.prop_map(|(mode, skip_locked)| Lock { mode, skip_locked }))
}

/// Ranges of one shape.
fn ranges(table: &'static Table, index: &'static Index) -> BoxedStrategy<Vec<Range>> {
    let order: Vec<_> = table.order(index).collect();
    let shape = (0..order.len(), [(0..5_u8, 1..=order.len()), (0..5_u8, 1..=order.len())]);
    let of_shape = move |(prefix, edges): (usize, [(u8, usize); 2])| {
        let rest = &order[prefix..];
        let edges = edges.map(|(kind, length)| {
            let key = tuple(table, rest.iter().copied().take(length));
            match kind {
                0 => key.prop_map(Edge::Including).boxed(),
                1 => key.prop_map(Edge::Excluding).boxed(),
                2 if table.columns[rest[0]].kind == Type::Time => Just(Edge::Clock).boxed(),
                _ => Just(Edge::Open).boxed(),
            }
        });
        let range = (tuple(table, order[..prefix].iter().copied()), edges);
        vec(range.prop_map(|(prefix, [from, to])| Range { prefix, from, to }), 1..3)
    };
    shape.prop_flat_map(of_shape).boxed()
}

fn read(table: &'static Table, index: &'static Index) -> BoxedStrategy<Action> {
    let scan = (ranges(table, index), 0..5_u32, any::<bool>(), projection(table), lock()).prop_map(
        move |(ranges, limit, descending, (columns, byte_limit), lock)| Action::Scan {
            table,
            index,
            ranges,
            limit,
            descending,
            columns,
            lock,
            byte_limit,
        },
    );
    let matching = (0..table.columns.len()).prop_flat_map(move |at| (Just(at), value(table, at)));
    let count = (ranges(table, index), prop::option::of(matching)).prop_map(
        move |(mut ranges, matching)| Action::Count {
            table,
            index,
            range: ranges.remove(0),
            matching,
        },
    );
    let keys = vec(tuple(table, index.columns.iter().copied()), 1..4);
    let get =
        (keys, projection(table), lock()).prop_map(move |(keys, (columns, byte_limit), lock)| {
            Action::Get { table, index, keys, columns, lock, byte_limit }
        });
    if index.unique {
        prop_oneof![3 => scan, 1 => count, 6 => get].boxed()
    } else {
        prop_oneof![4 => scan, 1 => count].boxed()
    }
}

fn insert(table: &'static Table) -> impl Strategy<Value = Action> {
    let fill = move |at: usize| match table.columns[at].kind {
        Type::Time => Some((at, Fill::Clock)),
        Type::Int => Some((at, Fill::Next(&NUMBERS))),
        _ => None,
    };
    let on_conflict = prop_oneof![3 => Just(OnConflict::Skip), 1 => Just(OnConflict::Fail)];
    (vec(row(table), 1..4), columns(table, 0.1), on_conflict).prop_map(
        move |(rows, filled, on_conflict)| {
            let fills = filled.iter().filter_map(fill).collect();
            Action::Insert { table, rows, fills, on_conflict }
        },
    )
}

fn change(table: &'static Table) -> impl Strategy<Value = Action> {
    let parts = (vec((row(table), row(table)), 1..4), columns(table, 0.3), columns(table, 0.08));
    (parts, prop::bool::weighted(0.25)).prop_map(move |((pairs, set, guard), deletes)| {
        let (rows, expected): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        if deletes {
            let keys = rows.iter().map(|row| table.key.key_of(row)).collect();
            return Action::Delete { table, keys, guard, expected };
        }
        let columns = table.key.columns.iter().copied().fold(set, Columns::without);
        Action::Update { table, rows, columns, guard, expected }
    })
}

fn on_table(table: &'static Table) -> impl Strategy<Value = Action> {
    let indexes = [table.key].into_iter().chain(table.indexes.iter().copied());
    let reads = prop::strategy::Union::new(indexes.map(|index| read(table, index)));
    prop_oneof![4 => reads, 2 => insert(table), 4 => change(table)]
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        30 => on_table(Thing::TABLE),
        10 => on_table(Account::TABLE),
        4 => on_table(Note::TABLE),
        1 => Just(Action::Clock),
        1 => (1..3_u32).prop_map(|count| Action::Draw { sequence: &NUMBERS, count }),
        1 => Just(Action::Notify { topics: vec!["topic".into()] }),
    ]
}

/// The statements of a transaction, or some that each commit by themselves.
fn transaction(action: impl Strategy<Value = Action>) -> impl Strategy<Value = Vec<Action>> {
    let mode = prop_oneof![
        8 => Just(Some(Mode::Write(PATIENCE))),
        1 => Just(Some(Mode::Snapshot(PATIENCE))),
        2 => Just(Some(Mode::Caller)),
        1 => Just(None),
    ];
    let end = prop_oneof![5 => Just(Action::Commit), 1 => Just(Action::Rollback)];
    (mode, vec(action, 1..6), end).prop_map(|(mode, mut actions, end)| {
        let Some(mode) = mode else {
            // Outside a transaction nothing fixes the order of a write's rows.
            actions.retain(|action| match action {
                Action::Update { rows, .. } | Action::Delete { keys: rows, .. } => rows.len() == 1,
                _ => true,
            });
            return actions;
        };
        if matches!(mode, Mode::Snapshot(_)) {
            actions.retain(|action| !action.writes() && !matches!(action, Action::Draw { .. }));
            for action in &mut actions {
                if let Action::Get { lock, .. } | Action::Scan { lock, .. } = action {
                    *lock = None;
                }
            }
        }
        [Action::Begin(mode)].into_iter().chain(actions).chain([end]).collect()
    })
}

#[derive(Clone, Debug)]
enum Move {
    Step(usize),
    TimeOut(usize),
    Close(usize),
    SetClock(Timestamp),
    Crash(SequenceFate),
}

#[derive(Clone, Debug)]
struct Script {
    transactions: Vec<Vec<Action>>,
    moves: Vec<Move>,
}

fn script() -> impl Strategy<Value = Script> {
    let fate = select(&[SequenceFate::Keep, SequenceFate::Jump(32), SequenceFate::Reissue][..]);
    let moves = prop_oneof![
        400 => (0..SESSIONS).prop_map(Move::Step),
        15 => (0..SESSIONS).prop_map(Move::TimeOut),
        4 => (0..SESSIONS).prop_map(Move::Close),
        20 => time().prop_map(Move::SetClock),
        1 => fate.prop_map(Move::Crash),
    ];
    // On one small table, waits and deadlocks are common.
    let transactions = prop_oneof![
        vec(transaction(action()), 0..50),
        vec(transaction(on_table(Account::TABLE)), 0..50),
    ];
    (transactions, vec(moves, 0..400))
        .prop_map(|(transactions, moves)| Script { transactions, moves })
}

/// A session, and what is left of its transaction.
struct Client {
    session: Session,
    actions: VecDeque<Action>,
    is_blocked: bool,
}

impl Client {
    fn new(database: &mut Database) -> Self {
        Self { session: database.open(), actions: VecDeque::new(), is_blocked: false }
    }

    fn step(&mut self, database: &mut Database, more: &mut impl Iterator<Item = Vec<Action>>) {
        if !self.is_blocked {
            if self.actions.is_empty() {
                self.actions.extend(more.next().unwrap_or_default());
            }
            let Some(action) = self.actions.pop_front() else { return };
            database.start(self.session, Statement { site: "random", action });
        }
        self.is_blocked = database.advance(self.session, usize::MAX) == Progress::Blocked;
    }
}

impl Script {
    fn play(self) -> Database {
        let Story(mut database) = Story::new();
        let mut clients = [(); SESSIONS].map(|()| Client::new(&mut database));
        let mut transactions = self.transactions.into_iter();
        for next in self.moves {
            match next {
                Move::Step(who) => clients[who].step(&mut database, &mut transactions),
                Move::TimeOut(who) => database.time_out(clients[who].session),
                Move::Close(who) => {
                    database.close(clients[who].session);
                    clients[who] = Client::new(&mut database);
                }
                Move::SetClock(now) => database.set_clock(now),
                Move::Crash(fate) => {
                    database.crash(fate);
                    clients = clients.map(|_| Client::new(&mut database));
                }
            }
        }
        database
    }
}

/// A seeded runner of this many cases, unless the environment says otherwise.
fn runner(cases: u32) -> TestRunner {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    TestRunner::new(config)
}

#[test]
fn random_transactions_behave_alike_on_both_databases() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let replayer = runtime.block_on(async { Replayer::open(postgres_url().await).await });
    let (replayer, total) = (RefCell::new(replayer.unwrap()), RefCell::new(Tally::default()));
    let outcome = runner(60).run(&script(), |script| {
        let database = script.play();
        for table in database.tables() {
            prop_assert_eq!(database.rows(table), committed_rows(database.log(), table));
        }
        let replay = runtime.block_on(replayer.borrow_mut().replay(database.log()))?;
        prop_assert_eq!(replay.unforceable, None);
        *total.borrow_mut() += replay.tally;
        Ok(())
    });
    if let Err(TestError::Fail(reason, script)) = &outcome {
        let log = script.clone().play().into_log();
        log.iter().enumerate().for_each(|(position, entry)| println!("{position} {entry:?}"));
        panic!("{reason}");
    }
    outcome.unwrap();
    let total = total.into_inner();
    println!("{total:?}");
    let Tally { waits, deadlocks, lock_timeouts, dropped, crashes, .. } = total;
    assert!(![waits, deadlocks, lock_timeouts, dropped, crashes].contains(&0), "{total:?}");
}
