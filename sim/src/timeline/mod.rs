//! A run as one offline HTML page, with a lane for each replica and one for the database.

use std::collections::BTreeMap;

use fencepost_core::Timestamp;
use fencepost_core::storage::{Action, Row, Table, Value};
use serde::Serialize;
use serde_json::Value as Json;

use crate::database::{Entry, Xid};
use crate::story::{Clock, Line, Story};
use crate::{Run, Scenario, Subject};

/// The page shows so many events at most, those just before the end.
const MAX_EVENTS: usize = 1_000;
/// Of those, only the last so many carry their statements.
const MAX_DETAILED: usize = 250;
const MAX_STATEMENTS: usize = 40;
const MAX_ROWS: usize = 6;

#[derive(Serialize)]
struct Event {
    #[serde(skip)]
    position: usize,
    time: String,
    /// 0 is the database's.
    lane: usize,
    class: &'static str,
    what: String,
    outcome: Option<String>,
    objection: Option<String>,
    statements: Vec<Shown>,
}

#[derive(Serialize)]
struct Shown {
    site: &'static str,
    note: String,
    columns: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

struct Page<'a> {
    run: &'a Run,
    clock: Clock,
}

/// The page of a scenario's run.
pub fn timeline(subject: &Subject, scenario: &Scenario, run: &Run) -> String {
    let (page, story) =
        (Page { run, clock: Clock(scenario.cluster.start) }, Story::new(subject, scenario, run));
    let finding = run.finding.as_ref();
    let call = |line: Line| {
        let is_blamed =
            line.call.is_some() && line.call == finding.and_then(|finding| finding.call);
        let class = match line.call.map(|call| run.tally.judged[call]) {
            _ if is_blamed => "broken",
            None => "fault",
            Some(Some(true)) => "change",
            Some(_) => "read",
        };
        let event = page.event(line.at.position, line.replica, class, line.what);
        let (time, objection) = (seconds(line.at.ms), is_blamed.then(|| story.objection()));
        (Event { time, outcome: line.outcome, objection, ..event }, line.call)
    };
    let mut events: Vec<_> = story.lines().into_iter().map(call).collect();
    events.extend(page.waits().chain(page.lapses()).map(|event| (event, None)));
    events.sort_by_key(|(event, _)| event.position);
    events.retain(|(event, _)| {
        finding.is_none_or(|f| event.position <= f.position + 1) || event.objection.is_some()
    });
    let left_out = events.drain(..events.len().saturating_sub(MAX_EVENTS)).count();

    let mut statements = page.statements_by_transaction(&events);
    for (event, call) in events.iter_mut().rev().take(MAX_DETAILED) {
        let attempts =
            run.trace.attempts.iter().filter(|a| call.is_some_and(|call| a.calls.contains(&call)));
        for xid in attempts.filter_map(|attempt| attempt.xid) {
            let shown =
                statements.entry(xid).or_default().iter().map(|&position| page.statement(position));
            event
                .statements
                .extend(shown.take(MAX_STATEMENTS.saturating_sub(event.statements.len())));
        }
    }

    let context = minijinja::context! {
        protocol => subject.name,
        seed => scenario.seed,
        plant => scenario.plant,
        steps => scenario.size(),
        replicas => scenario.cluster.replicas,
        invariant => finding.map(|finding| finding.violation.invariant.id),
        promise => finding.map(|finding| finding.violation.invariant.text),
        problem => finding.map(|finding| &finding.violation.problem),
        events => events.iter().map(|(event, _)| event).collect::<Vec<_>>(),
        left_out,
    };
    // The name turns escaping on.
    let rendered = minijinja::Environment::new().render_named_str(
        "page.html",
        include_str!("page.html"),
        context,
    );
    rendered.expect("the template is valid")
}

fn seconds(ms: u64) -> String {
    format!("{:.3}s", ms as f64 / 1e3)
}

impl Page<'_> {
    fn event(
        &self,
        position: usize,
        replica: Option<u8>,
        class: &'static str,
        what: String,
    ) -> Event {
        let (time, lane) =
            (seconds(self.run.trace.time_of(position)), replica.map_or(0, |r| usize::from(r) + 1));
        Event {
            position,
            time,
            lane,
            class,
            what,
            outcome: None,
            objection: None,
            statements: Vec::new(),
        }
    }

    fn waits(&self) -> impl Iterator<Item = Event> {
        let trace = &self.run.trace;
        let who = |session| {
            trace.sessions.get(session).map_or("a fault".into(), |r| format!("replica {}", r + 1))
        };
        trace.log.iter().enumerate().filter_map(move |(position, entry)| {
            let Entry::Waits { session, on } = entry else { return None };
            Some(self.event(
                position,
                None,
                "wait",
                format!("{} waits for a lock of {}", who(session), who(on)),
            ))
        })
    }

    /// For each expiry that a caller was told, the first statement to run at or after it.
    fn lapses(&self) -> impl Iterator<Item = Event> {
        let mut told = self
            .run
            .trace
            .calls
            .iter()
            .filter_map(|call| {
                let (at, result) = call.returned.as_ref()?;
                Some((at.position, call.replica, result.as_ref().ok()?.outcome.outcome_json()))
            })
            .collect::<Vec<_>>();
        told.sort_by_key(|(position, ..)| std::cmp::Reverse(*position));
        let (mut running, mut events) = (BTreeMap::new(), Vec::new());
        for (position, entry) in self.run.trace.log.iter().enumerate() {
            while let Some((_, replica, outcome)) = told.pop_if(|(from, ..)| *from <= position) {
                running
                    .extend(expiries(&outcome).into_iter().map(|expiry| ((expiry, replica), ())));
            }
            let Entry::Started { clock, .. } = entry else { continue };
            while let Some(lease) = running.first_entry().filter(|lease| lease.key().0 <= *clock) {
                let ((expiry, replica), ()) = lease.remove_entry();
                let what = format!(
                    "the clock passes {}, to which replica {} was given a lease",
                    self.clock.tell(expiry),
                    replica + 1
                );
                events.push(self.event(position, None, "lease", what));
            }
        }
        events.into_iter()
    }

    fn statements_by_transaction(
        &self,
        events: &[(Event, Option<usize>)],
    ) -> BTreeMap<Xid, Vec<usize>> {
        let end = events.last().map_or(0, |(event, _)| event.position + 1);
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        for (position, entry) in self.run.trace.log.iter().enumerate().take(end) {
            if let Entry::Started { xid, .. } = entry {
                starts.entry(*xid).or_default().push(position);
            }
        }
        starts
    }

    /// The statement that starts at a position in the log, with the rows that it wrote or read.
    fn statement(&self, position: usize) -> Shown {
        let log = &self.run.trace.log;
        let Entry::Started { session, statement, .. } = &log[position] else {
            unreachable!("a start")
        };
        let result = log[position..].iter().find_map(|entry| match entry {
            Entry::Finished { session: finished, result, .. } if finished == session => {
                Some(result)
            }
            _ => None,
        });
        let answered = result.and_then(|result| result.as_ref().ok());
        let read = answered.map_or(&[][..], |answer| &answer.rows);
        let (verb, rows, columns) = match &statement.action {
            Action::Get { lock, columns, .. } | Action::Scan { lock, columns, .. } => {
                (if lock.is_some() { "locked" } else { "read" }, read, *columns)
            }
            Action::Insert { table, rows, .. } => ("inserted", &rows[..], table.all_columns()),
            Action::Update { rows, columns, .. } => ("updated", &rows[..], *columns),
            Action::Delete { .. } => ("deleted", read, Default::default()),
            _ => ("", &[][..], Default::default()),
        };
        let note = match (result, statement.action.table()) {
            (None, _) => "cut short".into(),
            (Some(Err(failure)), _) => format!("failed: {failure}"),
            (Some(Ok(_)), Some(table)) if !verb.is_empty() => {
                format!("{verb} {} in {}", read.len(), table.name)
            }
            (Some(Ok(answer)), _) => match answer.clock {
                Some(clock) => self.clock.tell(clock),
                None => {
                    answer.rows.iter().take(MAX_ROWS).map(|row| format!("{:?} ", row[0])).collect()
                }
            },
        };
        let (columns, rows) = statement.action.table().map_or_else(Default::default, |table| {
            self.table(table, rows, &|column| {
                columns.contains(column) || table.key.columns.contains(&column)
            })
        });
        Shown { site: statement.site, note, columns, rows }
    }

    fn table(
        &self,
        table: &Table,
        rows: &[Row],
        is_shown: &dyn Fn(usize) -> bool,
    ) -> (Vec<&'static str>, Vec<Vec<String>>) {
        let rows = &rows[..rows.len().min(MAX_ROWS)];
        let is_set =
            |&column: &usize| is_shown(column) && rows.iter().any(|row| row[column] != Value::Null);
        let columns: Vec<usize> = (0..table.columns.len()).filter(is_set).collect();
        let cell = |value: &Value| match value {
            Value::Time(Timestamp::EPOCH) => "now".into(),
            Value::Time(time) => self.clock.tell(*time),
            Value::Id(id) => format!("#{}", &id.to_string()[32..]),
            other => format!("{other:?}").chars().take(40).collect(),
        };
        let cells =
            rows.iter().map(|row| columns.iter().map(|&column| cell(&row[column])).collect());
        (columns.iter().map(|&column| table.columns[column].name).collect(), cells.collect())
    }
}

fn expiries(outcome: &Json) -> Vec<Timestamp> {
    match outcome {
        Json::Array(items) => items.iter().flat_map(expiries).collect(),
        Json::Object(fields) => {
            let own = fields.get("expires_at").and_then(Json::as_i64).map(Timestamp);
            fields.values().flat_map(expiries).chain(own).collect()
        }
        _ => Vec::new(),
    }
}
