//! One statement at work. It can stop before any row and go on later.

use std::sync::Arc;

use fencepost_core::storage::{
    Action, Answer, ByteLimit, Check, Columns, Fill, Key, Lock, LockMode, OnConflict, Row,
    Sequence, Statement, Table, Value,
};
use fencepost_core::{Text, Timestamp};
use fencepost_pg::platform::{Cause, Failure};

use super::heap::{Heap, Owner, Rival, Tuple, View};
use super::index::{Place, Slot, Stretch};
use super::sequences::Sequences;

/// A row of one of the database's tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Address {
    pub heap: usize,
    pub slot: Slot,
}

/// Why a statement did not reach its end.
pub(super) enum Stop {
    Paused,
    /// It needs a row, or else a unique key, that another transaction holds.
    Waits(Owner, Option<Address>),
    Failed(Failure),
}

/// What a transaction has done that matters when it ends.
#[derive(Default)]
pub(super) struct Effects {
    pub locked: Vec<Address>,
    pub topics: Vec<Text>,
    pub drew: bool,
}

pub(super) struct Execution {
    pub statement: Arc<Statement>,
    pub view: View,
    pub answer: Answer,
    clock: Timestamp,
    /// The key, range or row in hand, and how far the statement has got with it.
    item: usize,
    resume_at: Option<Place>,
    found: u32,
    filled: Option<Row>,
    written: Option<Slot>,
    /// The holders of the row in hand when the wait began. Later sharers are waited for after them.
    awaited: Vec<Owner>,
    /// For [`Self::undo`]: each row that was locked, with the lock held before, and each draw.
    locked: Vec<(Address, Option<LockMode>)>,
    drawn: Vec<&'static Sequence>,
}

/// What a statement works on.
pub(super) struct Context<'a> {
    pub heaps: &'a mut Vec<Heap>,
    pub sequences: &'a mut Sequences,
    pub effects: &'a mut Effects,
    /// How many more rows it may work through.
    pub budget: usize,
}

impl Context<'_> {
    fn heap(&mut self, table: &'static Table) -> usize {
        self.heaps.iter().position(|heap| heap.table == table).unwrap_or_else(|| {
            self.heaps.push(Heap::new(table));
            self.heaps.len() - 1
        })
    }
}

/// How to read each stretch of an index.
#[derive(Clone, Copy)]
struct Reading {
    heap: usize,
    tree: usize,
    limit: u32,
    descending: bool,
    lock: Option<Lock>,
}

impl Execution {
    pub fn new(statement: Arc<Statement>, view: View, clock: Timestamp) -> Self {
        Self {
            statement,
            view,
            answer: Answer::default(),
            clock,
            item: 0,
            resume_at: None,
            found: 0,
            filled: None,
            written: None,
            awaited: Vec::new(),
            locked: Vec::new(),
            drawn: Vec::new(),
        }
    }

    /// Goes on with `action`, which is that of its statement.
    pub fn run(&mut self, action: &Action, cx: &mut Context) -> Result<(), Stop> {
        let clock = self.clock;
        let reading = |cx: &mut Context, table, index, limit, descending, lock| {
            let heap = cx.heap(table);
            Reading { heap, tree: cx.heaps[heap].position(index), limit, descending, lock }
        };
        match action {
            Action::Begin(_) | Action::Commit | Action::Rollback => {}
            Action::Clock => self.answer.clock = Some(clock),
            Action::Get { table, index, keys, columns, lock, .. } => {
                let reading = reading(cx, table, index, 1, false, *lock);
                self.each(keys, |this, key| this.read(cx, reading, Stretch::under(key), *columns))?;
            }
            Action::Scan { table, index, ranges, limit, descending, columns, lock, .. } => {
                let reading = reading(cx, table, index, *limit, *descending, *lock);
                self.each(ranges, |this, range| {
                    this.read(cx, reading, Stretch::of(range, clock), *columns)
                })?;
            }
            Action::Count { table, index, range, matching } => {
                let reading = reading(cx, table, index, u32::MAX, false, None);
                self.scan(cx, reading, Stretch::of(range, clock), |_, row| {
                    matching.as_ref().is_none_or(|(column, value)| row[*column] == *value)
                })?;
                self.answer.rows.push(Row::from([Value::Int(self.found.into())]));
            }
            Action::Insert { table, rows, fills, on_conflict } => {
                let heap = cx.heap(table);
                self.each(rows, |this, row| this.insert(cx, heap, row, fills, *on_conflict))?;
            }
            Action::Update { table, rows, columns, guard, expected } => {
                let heap = cx.heap(table);
                self.each(rows, |this, row| {
                    let guard = (*guard, expected.get(this.item));
                    this.change(cx, heap, &table.key.key_of(row), guard, Some((row, *columns)))
                })?;
            }
            Action::Delete { table, keys, guard, expected } => {
                let heap = cx.heap(table);
                self.each(keys, |this, key| {
                    this.change(cx, heap, key, (*guard, expected.get(this.item)), None)
                })?;
            }
            Action::Draw { sequence, count } => {
                self.answer.rows = (0..*count).map(|_| [self.draw(cx, sequence)].into()).collect();
            }
            Action::Notify { topics } => cx.effects.topics.extend_from_slice(topics),
        }
        // Postgres filters the finished read, so the omitted rows are locked too.
        if let Some(limit) = action.byte_limit() {
            apply_byte_limit(&mut self.answer, limit);
        }
        Ok(())
    }

    /// Takes back everything the statement did. Nothing else may have run since it started.
    pub fn undo(self, cx: &mut Context) {
        for (Address { heap, slot }, before) in self.locked.into_iter().rev() {
            cx.heaps[heap].tuples[slot].set_lock(self.view.owner, before);
            cx.heaps[heap].undo(slot, self.view.owner, self.view.statement);
            if before.is_none() {
                cx.effects.locked.pop();
            }
        }
        self.drawn.into_iter().for_each(|sequence| *cx.sequences.last(sequence) -= 1);
    }

    fn each<T>(
        &mut self,
        items: &[T],
        mut work: impl FnMut(&mut Self, &T) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        while let Some(item) = items.get(self.item) {
            work(self, item)?;
            self.item += 1;
            (self.found, self.filled, self.written) = (0, None, None);
        }
        Ok(())
    }

    fn draw(&mut self, cx: &mut Context, sequence: &'static Sequence) -> Value {
        cx.effects.drew = true;
        self.drawn.push(sequence);
        let last = cx.sequences.last(sequence);
        *last += 1;
        Value::Int(*last)
    }

    fn lock(
        &mut self,
        effects: &mut Effects,
        tuple: &mut Tuple,
        address: Address,
        mode: LockMode,
    ) -> Result<(), Stop> {
        let owner = self.view.owner;
        self.awaited.retain(|&holder| tuple.lock_of(holder).is_some());
        if self.awaited.is_empty() {
            self.awaited.extend(tuple.blockers(owner, mode));
        }
        if let Some(&holder) = self.awaited.first() {
            return Err(Stop::Waits(holder, Some(address)));
        }
        let before = tuple.lock_of(owner);
        if before.is_none() {
            effects.locked.push(address);
        }
        self.locked.push((address, before));
        tuple.set_lock(owner, before.filter(|&held| held == LockMode::Update).or(Some(mode)));
        Ok(())
    }

    fn read(
        &mut self,
        cx: &mut Context,
        reading: Reading,
        stretch: Stretch,
        columns: Columns,
    ) -> Result<(), Stop> {
        self.scan(cx, reading, stretch, |answer, row| {
            answer.rows.push(project(row, columns));
            true
        })
    }

    /// Offers each row of `stretch` to `take`, until it has taken the limit.
    fn scan(
        &mut self,
        cx: &mut Context,
        reading: Reading,
        stretch: Stretch,
        mut take: impl FnMut(&mut Answer, &Row) -> bool,
    ) -> Result<(), Stop> {
        let Heap { tuples, trees, .. } = &mut cx.heaps[reading.heap];
        let tree = &trees[reading.tree];
        let mut entries = match self.resume_at.take() {
            None => tree.entries(&stretch),
            Some(high) if reading.descending => tree.entries(&Stretch { high, ..stretch.clone() }),
            Some(low) => tree.entries(&Stretch { low, ..stretch.clone() }),
        };
        while self.found < reading.limit
            && let Some(entry) =
                if reading.descending { entries.next_back() } else { entries.next() }
        {
            let address = Address { heap: reading.heap, slot: entry.slot() };
            let tuple = &mut tuples[address.slot];
            let is_alone = tuple.versions.len() == 1;
            if !tuple.visible(self.view).is_some_and(|row| is_alone || tree.leads_to(entry, row)) {
                continue;
            }
            let turn = spend(&mut cx.budget).and_then(|()| match reading.lock {
                Some(lock) => self.lock_or_skip(cx.effects, tuple, address, lock),
                None => Ok(true),
            });
            if !turn.inspect_err(|_| self.resume_at = Some(entry.clone()))? {
                continue;
            }
            // The lock stays even if the newest version has left the range.
            let row = match reading.lock {
                Some(_) if !is_alone => {
                    tuple.newest().row.as_ref().filter(|row| tree.contains(&stretch, row))
                }
                _ => tuple.visible(self.view),
            };
            self.found += u32::from(row.is_some_and(|row| take(&mut self.answer, row)));
        }
        Ok(())
    }

    /// Locks a row that the snapshot sees, unless it is gone or is to be passed over.
    fn lock_or_skip(
        &mut self,
        effects: &mut Effects,
        tuple: &mut Tuple,
        address: Address,
        lock: Lock,
    ) -> Result<bool, Stop> {
        let is_gone = tuple.newest().row.is_none() && tuple.newest().writer.is_none();
        if is_gone
            || lock.skip_locked && tuple.blockers(self.view.owner, lock.mode).next().is_some()
        {
            self.awaited.clear();
            return Ok(false);
        }
        self.lock(effects, tuple, address, lock.mode).map(|()| true)
    }

    fn insert(
        &mut self,
        cx: &mut Context,
        heap: usize,
        row: &Row,
        fills: &[(usize, Fill)],
        on_conflict: OnConflict,
    ) -> Result<(), Stop> {
        let row = self.filled.take().unwrap_or_else(|| self.fill(cx, row, fills));
        self.filled = Some(row.clone());
        // Others may run between the drawing of a number and the insert of its row.
        spend(&mut cx.budget)?;
        let (position, heap) = (heap, &mut cx.heaps[heap]);
        if self.written.is_none() {
            check(heap.table, &row)?;
            let mut rivals =
                (0..heap.trees.len()).filter_map(|t| heap.rival(t, &row, self.view.owner, None));
            match (on_conflict == OnConflict::Skip).then(|| rivals.next()).flatten() {
                Some(Rival::Settled) => return Ok(()),
                Some(Rival::Open(holder)) => return Err(Stop::Waits(holder, None)),
                None => {}
            }
            let slot = heap.allocate();
            let address = Address { heap: position, slot };
            self.lock(cx.effects, &mut heap.tuples[slot], address, LockMode::Update)?;
            heap.write(slot, Some(row), self.view);
            self.written = Some(slot);
        }
        self.enter_indexes(heap, fills.iter().map(|fill| fill.0).collect())?;
        if fills.iter().any(|fill| fill.1 == Fill::Clock) {
            self.answer.clock = Some(self.clock);
        }
        Ok(())
    }

    fn fill(&mut self, cx: &mut Context, row: &Row, fills: &[(usize, Fill)]) -> Row {
        let mut row = row.clone();
        for &(column, fill) in fills {
            Arc::make_mut(&mut row)[column] = match fill {
                Fill::Clock => Value::Time(self.clock).max(row[column].clone()),
                Fill::Next(sequence) => self.draw(cx, sequence),
            };
        }
        row
    }

    /// Copies some columns of `update` to the row with this `key`, or else deletes that row.
    fn change(
        &mut self,
        cx: &mut Context,
        heap: usize,
        key: &Key,
        (guard, expected): (Columns, Option<&Row>),
        update: Option<(&Row, Columns)>,
    ) -> Result<(), Stop> {
        spend(&mut cx.budget)?;
        let (position, heap) = (heap, &mut cx.heaps[heap]);
        if self.written.is_none() {
            let passes = |row: &Row| guard.iter().all(|c| expected.is_some_and(|e| e[c] == row[c]));
            let Some((slot, seen)) = heap.find(key, self.view).filter(|it| passes(it.1)) else {
                return Ok(());
            };
            let (table, seen) = (heap.table, seen.clone());
            let revise = |old| update.map(|(row, columns)| revise(table, old, row, columns));
            // Postgres checks the new row before it waits, and again if the old one has changed.
            let mut new = revise(&seen).transpose()?;
            let (tuple, address) = (&mut heap.tuples[slot], Address { heap: position, slot });
            let lock = Lock { mode: LockMode::Update, skip_locked: false };
            let is_repeat = tuple.newest().at == self.view.statement;
            if is_repeat || !self.lock_or_skip(cx.effects, tuple, address, lock)? {
                return Ok(());
            }
            let Some(old) = tuple.newest().row.clone().filter(passes) else { return Ok(()) };
            if !Arc::ptr_eq(&old, &seen) {
                new = revise(&old).transpose()?;
            }
            let is_kept = |at| old[at] == Value::Null || Value::Time(self.clock) < old[at];
            if table.keep_until.is_some_and(|column| new.is_some() || is_kept(column)) {
                return Err(reject(format!("{} is append-only", table.name)));
            }
            heap.write(slot, new, self.view);
            self.written = Some(slot);
        }
        self.enter_indexes(heap, Columns::NONE)
    }

    /// Holds the version just written to each unique key in turn, then answers with its primary
    /// key and `columns`.
    fn enter_indexes(&mut self, heap: &mut Heap, columns: Columns) -> Result<(), Stop> {
        let slot = self.written.expect("a version was written");
        let mut rows = heap.tuples[slot].versions.iter().rev().map(|version| version.row.clone());
        let (new, old) = (rows.next().flatten(), rows.next().flatten());
        for tree in heap.tuples[slot].newest().entered..heap.trees.len() {
            let moved =
                |new: &&Row| old.as_ref().is_none_or(|old| !heap.trees[tree].agree(old, new));
            let new = new.as_ref().filter(moved);
            match new.and_then(|new| heap.rival(tree, new, self.view.owner, Some(slot))) {
                Some(Rival::Open(holder)) => return Err(Stop::Waits(holder, None)),
                Some(Rival::Settled) => {
                    let (table, index) = (heap.table.name, heap.trees[tree].index.name);
                    let message = format!("duplicate key in {index} of {table}");
                    return Err(Stop::Failed(Failure::new(Cause::Duplicate, message)));
                }
                None => heap.tuples[slot].versions.last_mut().expect("it is there").entered += 1,
            }
        }
        let columns = heap.table.key.columns.iter().copied().fold(columns, Columns::with);
        self.answer.rows.extend(new.or(old).map(|row| project(&row, columns)));
        Ok(())
    }
}

fn spend(budget: &mut usize) -> Result<(), Stop> {
    *budget = budget.checked_sub(1).ok_or(Stop::Paused)?;
    Ok(())
}

fn apply_byte_limit(answer: &mut Answer, limit: ByteLimit) {
    let mut preceding_bytes = 0;
    answer.rows.retain(|row| {
        let is_returned = preceding_bytes < limit.max_bytes as usize;
        preceding_bytes += limit.measure_row(row);
        is_returned
    });
    answer.reached_byte_limit = limit.is_reached_by(&answer.rows);
}

fn project(row: &Row, columns: Columns) -> Row {
    if (0..row.len()).all(|column| columns.contains(column)) {
        return row.clone();
    }
    let pick = |column| if columns.contains(column) { row[column].clone() } else { Value::Null };
    (0..row.len()).map(pick).collect()
}

pub(super) fn reject(message: impl Into<String>) -> Stop {
    Stop::Failed(Failure::new(Cause::Rejected, message))
}

fn check(table: &Table, row: &[Value]) -> Result<(), Stop> {
    let mut cells = table.columns.iter().zip(row);
    if let Some((column, _)) = cells.find(|cell| !cell.0.nullable && *cell.1 == Value::Null) {
        return Err(reject(format!("{} of {} may not be null", column.name, table.name)));
    }
    let is_broken = |check: &&Check| match **check {
        Check::NotNegative(column) => matches!(row[column], Value::Int(..0)),
        Check::AtMost(low, high) => row[high] != Value::Null && row[low] > row[high],
    };
    match table.checks.iter().find(is_broken) {
        Some(check) => Err(reject(format!("a row of {} breaks the check {check:?}", table.name))),
        None => Ok(()),
    }
}

/// `old` with the `columns` of `row`. An append-only table refuses it later, whatever it holds.
fn revise(table: &Table, old: &Row, row: &Row, columns: Columns) -> Result<Row, Stop> {
    let pick = |column| if columns.contains(column) { &row[column] } else { &old[column] };
    let new: Row = (0..old.len()).map(pick).cloned().collect();
    if table.keep_until.is_none() {
        check(table, &new)?;
    }
    Ok(new)
}
