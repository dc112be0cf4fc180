//! Faults that nobody wrote. Statements and outcomes are data, so each lock, key, guard, write and
//! field of any protocol can be weakened in turn, to see whether the harness notices.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, mem, str::FromStr};

use fencepost_core::storage::{
    Action, Answer, Columns, Flight, Lock, Mode, OnConflict, Row, Statement, Table, Value,
};
use fencepost_core::transaction::{Decision, Step};
use fencepost_core::{AnyCommand, Id, Span, Transaction, words};
use fencepost_pg::platform::Batch;
use serde_json::Value as Json;

use super::{Bed, Matches, unlock};
use crate::database::Entry;
use crate::{Subject, Trace};

words! {
    /// A way to weaken a statement or a call.
    pub enum Kind {
        /// A read takes no lock.
        Unlock = "unlock",
        /// An insert goes on as if no unique key had stopped it.
        IgnoreKey = "ignore-key",
        /// An update or a delete has no guard.
        Unguard = "unguard",
        /// A read waits for locked rows instead of passing over them.
        Wait = "wait",
        /// A read passes over locked rows instead of waiting.
        Skip = "skip",
        /// A read locks its rows in the opposite order every other time.
        Reorder = "reorder",
        /// A read misses its first row.
        Miss = "miss",
        /// A scan has no limit.
        Unlimit = "unlimit",
        /// A write is never made.
        DropWrite = "drop-write",
        /// A column is slightly off as it is written.
        Miswrite = "miswrite",
        /// A column is slightly off as it is read.
        Misread = "misread",
        /// A call's reads do not share a snapshot.
        Unsnapshot = "unsnapshot",
        /// A call rolls back instead of committing.
        Uncommit = "uncommit",
        /// A flight whose reply is lost is taken to have been refused.
        Disown = "disown",
        /// A call's clock is a second ahead.
        Hurry = "hurry",
        /// The first two rows of an update get each other's values.
        Swap = "swap",
        /// A write also lands under another key.
        Stray = "stray",
        /// A field of a call is slightly off as its transaction gets it.
        Mishear = "mishear",
        /// A field of a call's outcome is slightly off.
        Mistell = "mistell",
    }
}

/// One weakening. As a `--plant` it is written `KIND:TARGET` or `KIND:TARGET:PART`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weakening {
    /// How.
    pub kind: Kind,
    /// The site of a statement, or the name of a call.
    pub target: String,
    /// The column or the field, for the kinds that need one.
    pub part: String,
}

impl fmt::Display for Weakening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.part.is_empty() { "" } else { ":" };
        write!(f, "{}:{}{colon}{}", self.kind, self.target, self.part)
    }
}

impl FromStr for Weakening {
    type Err = ();
    fn from_str(name: &str) -> Result<Self, ()> {
        let (kind, rest) = name.split_once(':').ok_or(())?;
        let (target, part) = rest.split_once(':').unwrap_or((rest, ""));
        let kind = serde_json::from_value(kind.into()).map_err(drop)?;
        Ok(Self { kind, target: target.into(), part: part.into() })
    }
}

/// Every weakening of the statements and calls that the first `seeds` seeds of a subject run.
pub fn weakenings(subject: &Subject, seeds: u64) -> BTreeSet<Weakening> {
    let mut found = BTreeSet::new();
    for run in (0..seeds).filter_map(|seed| subject.run(&subject.scenario(seed)).ok()) {
        survey(&run.trace, &mut |kind, target, part| {
            found.insert(Weakening { kind, target: target.into(), part: part.into() });
        });
    }
    found
}

type Note<'a> = dyn FnMut(Kind, &str, &str) + 'a;

fn survey(trace: &Trace, note: &mut Note) {
    let mut seen = BTreeSet::new();
    for entry in &trace.log {
        if let Entry::Started { statement, .. } = entry
            && !statement.site.starts_with("fault.")
            && seen.insert(statement.site)
        {
            survey_statement(statement, note);
        }
    }
    for attempt in &trace.attempts {
        let outcomes = attempt.decision.iter().flat_map(|decision| &decision.outcomes);
        for (command, outcome) in attempt.commands.iter().zip(outcomes).take(1) {
            let is_read = command.kind() == fencepost_core::Kind::Read;
            let name = command.call_name();
            note(if is_read { Kind::Unsnapshot } else { Kind::Uncommit }, name, "");
            note(Kind::Hurry, name, "");
            visit(&mut command.to_json(), "", &mut |field, _| note(Kind::Mishear, name, field));
            if let Some(outcome) = outcome {
                visit(&mut outcome.outcome_json(), "", &mut |field, _| {
                    note(Kind::Mistell, name, field)
                });
            }
        }
    }
}

fn survey_statement(Statement { site, action }: &Statement, note: &mut Note) {
    let mut each_column = |kind, table: &Table, columns: Columns| {
        let columns = columns.iter().filter(|column| !table.key.columns.contains(column));
        columns.for_each(|column| note(kind, site, table.columns[column].name));
    };
    match action {
        Action::Get { table, columns, .. } | Action::Scan { table, columns, .. } => {
            each_column(Kind::Misread, table, *columns);
        }
        Action::Update { table, columns, .. } => each_column(Kind::Miswrite, table, *columns),
        Action::Insert { table, .. } => each_column(Kind::Miswrite, table, table.all_columns()),
        _ => {}
    }
    let (lock, is_scan) = match action {
        Action::Get { lock, .. } => (*lock, false),
        Action::Scan { lock, .. } => (*lock, true),
        _ => (None, false),
    };
    let is_guarded = matches!(action, Action::Update { guard, .. } | Action::Delete { guard, .. } if *guard != Columns::NONE);
    let applies = [
        (Kind::Unlock, lock.is_some()),
        (Kind::Wait, lock.is_some_and(|lock| lock.skip_locked)),
        (Kind::Skip, lock.is_some_and(|lock| !lock.skip_locked)),
        (Kind::Reorder, lock.is_some_and(|lock| !lock.skip_locked) && !is_scan),
        (Kind::Miss, is_scan || matches!(action, Action::Get { .. })),
        (Kind::Unlimit, is_scan),
        (Kind::IgnoreKey, matches!(action, Action::Insert { .. })),
        (Kind::Unguard, is_guarded),
        (Kind::DropWrite, action.writes()),
        (Kind::Stray, matches!(action, Action::Insert { .. } | Action::Update { .. })),
        (Kind::Swap, matches!(action, Action::Update { .. })),
        (Kind::Disown, *action == Action::Commit),
    ];
    applies.into_iter().filter(|(_, applies)| *applies).for_each(|(kind, _)| note(kind, site, ""));
}

/// Shows `look` each number, flag, id and list of a call or an outcome, with its field's name.
fn visit(json: &mut Json, field: &str, look: &mut dyn FnMut(&str, &mut Json)) {
    match json {
        Json::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| visit(value, name, look))
        }
        Json::Array(items) if !items.is_empty() => {
            items
                .iter_mut()
                .filter(|item| item.is_object())
                .for_each(|item| visit(item, field, look));
            look(field, json);
        }
        Json::Number(_) | Json::Bool(_) => look(field, json),
        Json::String(text) if text.len() == 36 && text.parse::<Id>().is_ok() => look(field, json),
        _ => {}
    }
}

impl Weakening {
    /// Whether the connection is to report the loss of this flight's reply as a refusal.
    pub(crate) fn disowns(&self, flight: &Flight) -> bool {
        self.kind == Kind::Disown && flight.iter().any(|statement| statement.site == self.target)
    }

    /// A call or an outcome, with the field slightly off.
    fn skew(&self, mut json: Json) -> Json {
        visit(&mut json, "", &mut |field, value| match value {
            _ if field != self.part => {}
            Json::Bool(flag) => *flag ^= true,
            Json::Number(number) => *value = number.as_i64().map(|n| n.saturating_add(1)).into(),
            Json::Array(items) => drop(items.pop()),
            Json::String(_) => *value = Json::Null,
            _ => {}
        });
        json
    }

    /// The insert that copies a statement's rows to other keys, if it is the one to stray.
    fn stray(&self, Statement { site, action }: &Statement) -> Option<Statement> {
        let (Action::Insert { table, rows, .. } | Action::Update { table, rows, .. }) = action
        else {
            return None;
        };
        let mut rows = (self.kind == Kind::Stray && *site == self.target).then(|| rows.clone())?;
        disturb(&mut rows, table.key.columns[0]);
        let action =
            Action::Insert { table, rows, fills: Vec::new(), on_conflict: OnConflict::Skip };
        Some(Statement { site: STRAY_SITE, action })
    }

    /// The batch's real transaction, weakened.
    pub fn transaction(&self, mut batch: Batch, bed: &Bed) -> Box<dyn Transaction> {
        for command in &mut batch.commands {
            if self.kind == Kind::Mishear && command.call_name() == self.target {
                let misheard = command.parse_sibling(&self.skew(command.to_json()));
                *command = misheard.unwrap_or_else(|_| command.clone());
            }
        }
        Box::new(Weakened {
            weakening: self.clone(),
            matches: bed.matches.clone(),
            is_named: batch.commands.iter().any(|command| command.call_name() == self.target),
            is_odd: batch.calls.first().is_some_and(|call| call.0 % 2 == 1),
            commands: batch.commands.clone(),
            inner: batch.transaction(),
            sent: Vec::new(),
            strayed: None,
        })
    }
}

const STRAY_SITE: &str = "stray";

struct Weakened {
    weakening: Weakening,
    matches: Matches,
    /// Whether the target is one of this batch's calls.
    is_named: bool,
    is_odd: bool,
    commands: Vec<Arc<dyn AnyCommand>>,
    inner: Box<dyn Transaction>,
    /// The last flight, as the transaction made it.
    sent: Flight,
    /// Where a stray insert was added to it.
    strayed: Option<usize>,
}

impl Transaction for Weakened {
    fn resume(&mut self, mut answers: Vec<Answer>) -> Step {
        if let Some(place) = self.strayed.take() {
            answers.remove(place);
        }
        for (statement, answer) in mem::take(&mut self.sent).iter().zip(&mut answers) {
            self.weaken_answer(statement, answer);
        }
        let mut step = self.inner.resume(answers);
        let (Step::Send(flight) | Step::Finish(flight, _)) = &mut step;
        self.sent = flight.clone();
        flight.iter_mut().for_each(|statement| self.weaken_statement(statement));
        let stray = |(place, statement)| Some((place, self.weakening.stray(statement)?));
        if let Some((place, statement)) = self.sent.iter().enumerate().find_map(stray) {
            flight.insert(place, statement);
            self.strayed = Some(place);
        }
        if let (Step::Finish(_, Ok(decision)), Kind::Mistell) = (&mut step, self.weakening.kind) {
            self.mistell(decision);
        }
        step
    }
}

impl Weakened {
    fn weaken_statement(&self, Statement { site, action }: &mut Statement) {
        if !self.is_named && *site != self.weakening.target {
            return;
        }
        self.matches.note("its target", true);
        match (self.weakening.kind, action) {
            (Kind::Unlock, action) => unlock(action),
            (
                kind @ (Kind::Wait | Kind::Skip),
                Action::Get { lock: Some(Lock { skip_locked, .. }), .. }
                | Action::Scan { lock: Some(Lock { skip_locked, .. }), .. },
            ) => *skip_locked = kind == Kind::Skip,
            (Kind::Reorder, Action::Get { keys, .. }) if self.is_odd => keys.reverse(),
            (Kind::Unlimit, Action::Scan { limit, .. }) => *limit = u32::MAX,
            (Kind::IgnoreKey, Action::Insert { on_conflict, .. }) => {
                *on_conflict = OnConflict::Skip
            }
            (
                Kind::Unguard,
                Action::Update { guard, expected, .. } | Action::Delete { guard, expected, .. },
            ) => (*guard, *expected) = Default::default(),
            (Kind::DropWrite, Action::Insert { rows, .. } | Action::Update { rows, .. }) => {
                rows.clear()
            }
            (Kind::DropWrite, Action::Delete { keys, .. }) => keys.clear(),
            (
                Kind::Miswrite,
                Action::Insert { table, rows, .. } | Action::Update { table, rows, .. },
            ) => {
                self.disturb(table, rows);
            }
            (Kind::Swap, Action::Update { rows, columns, .. }) => {
                if let [first, second, ..] = &mut rows[..] {
                    let (first, second) = (Arc::make_mut(first), Arc::make_mut(second));
                    columns.iter().for_each(|at| mem::swap(&mut first[at], &mut second[at]));
                }
            }
            (Kind::Unsnapshot, Action::Begin(mode)) => {
                if let Mode::Snapshot(patience) = *mode {
                    *mode = Mode::Write(patience);
                }
            }
            (Kind::Uncommit, action @ Action::Commit) => *action = Action::Rollback,
            _ => {}
        }
    }

    fn weaken_answer(&self, Statement { site, action }: &Statement, answer: &mut Answer) {
        if !self.is_named && *site != self.weakening.target {
            return;
        }
        match (self.weakening.kind, action) {
            (Kind::Hurry, _) => answer.clock = answer.clock.map(|clock| clock + Span::seconds(1)),
            (Kind::Miss, _) if !answer.rows.is_empty() => drop(answer.rows.remove(0)),
            (Kind::Misread, Action::Get { table, .. } | Action::Scan { table, .. }) => {
                self.disturb(table, &mut answer.rows);
            }
            (
                Kind::IgnoreKey | Kind::DropWrite,
                Action::Insert { rows, .. } | Action::Update { rows, .. },
            ) if answer.rows.len() < rows.len() => {
                answer.rows = rows.clone();
            }
            _ => {}
        }
    }

    fn disturb(&self, table: &Table, rows: &mut [Row]) {
        let column = table.columns.iter().position(|column| column.name == self.weakening.part);
        column.into_iter().for_each(|column| disturb(rows, column));
    }

    fn mistell(&self, decision: &mut Decision) {
        for (command, outcome) in self.commands.iter().zip(&mut decision.outcomes) {
            let Some(told) =
                outcome.as_ref().filter(|_| command.call_name() == self.weakening.target)
            else {
                continue;
            };
            let json = self.weakening.skew(told.outcome_json());
            *outcome = command.parse_outcome(&json).ok().or(outcome.take());
        }
    }
}

/// Puts a column slightly off.
fn disturb(rows: &mut [Row], column: usize) {
    for row in rows {
        Arc::make_mut(row)[column] = match &row[column] {
            Value::Null => Value::Null,
            Value::Bool(flag) => Value::Bool(!flag),
            Value::Int(number) => Value::Int(number.saturating_add(1)),
            Value::Time(time) => Value::Time(*time - Span::seconds(1)),
            Value::Id(id) => Value::Id(Id::of(&[&id.0])),
            Value::Text(text) => Value::Text(format!("{text}?").into()),
            Value::Bytes(bytes) => Value::Bytes(bytes.iter().map(|byte| byte ^ 1).collect()),
        };
    }
}
