//! Corrupting a row and repairing it, with ordinary statements that Postgres can replay.

use fencepost_core::storage::{
    Action, Columns, Key, Lock, LockMode, Mode, Row, Statement, Table, Value,
};

use super::world::World;
use crate::database::{Progress, Session};

pub const CORRUPT_SITE: &str = "fault.corrupt";
pub const REPAIR_SITE: &str = "fault.repair";

/// A value to put back.
pub struct Repair {
    table: &'static Table,
    key: Key,
    column: usize,
    value: Value,
}

impl World {
    /// Corrupts a row, unless there is none, somebody holds it, or another is corrupt already.
    pub fn corrupt(&mut self, pick: usize) -> Option<Repair> {
        let damage = self.damage.get(pick.checked_rem(self.damage.len())?)?;
        let rows = self.database.rows(damage.table);
        let row = rows.get((pick / self.damage.len()).checked_rem(rows.len())?)?;
        let (table, column) = (damage.table, damage.column);
        let bad = Repair { table, key: table.key.key_of(row), column, value: (damage.value)() };
        self.overwrite(CORRUPT_SITE, &bad).then(|| Repair { value: row[column].clone(), ..bad })
    }

    /// Puts the value back, unless somebody holds the row. A row that is gone needs nothing.
    pub fn repair(&mut self, repair: &Repair) -> bool {
        let is_there = |row: &Row| repair.table.key.key_of(row) == repair.key;
        !self.database.rows(repair.table).iter().any(is_there)
            || self.overwrite(REPAIR_SITE, repair)
    }

    fn overwrite(&mut self, site: &'static str, change: &Repair) -> bool {
        let (table, session) = (change.table, self.database.open());
        let lock = Some(Lock { mode: LockMode::Update, skip_locked: true });
        let (keys, columns) = (vec![change.key.clone()], table.all_columns());
        self.execute(session, "begin", Action::Begin(Mode::Caller));
        let get = Action::Get { table, index: table.key, keys, columns, lock, byte_limit: None };
        let locked = self.execute(session, "fault.lock", get).pop();
        if let Some(row) = &locked {
            let mut row = row.to_vec();
            row[change.column] = change.value.clone();
            let (rows, columns) = (vec![row.into()], Columns::NONE.with(change.column));
            let update =
                Action::Update { table, rows, columns, guard: Columns::NONE, expected: vec![] };
            self.execute(session, site, update);
        }
        self.execute(session, "commit", Action::Commit);
        self.database.close(session);
        locked.is_some()
    }

    fn execute(&mut self, session: Session, site: &'static str, action: Action) -> Vec<Row> {
        self.database.start(session, Statement { site, action });
        match self.database.advance(session, usize::MAX) {
            Progress::Done(Ok(answer)) => answer.rows,
            _ => panic!("the workload's damage is not one that the table accepts"),
        }
    }
}
