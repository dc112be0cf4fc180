//! A run as a spec for `isolationtester`, which comes with Postgres.

use std::collections::BTreeMap;

use fencepost_core::storage::Answer;
use fencepost_pg::postgres::Schema;

use super::Error;
use super::report::describe;
use super::schedule::{NEVER_THE_VICTIM, Schedule, State, Step};
use super::stage::{self, Props};
use crate::database::{Entry, Session, committed_rows};

const SCHEMA: &str = "fencepost_replay";
/// A connection sets this around each write of many rows in a caller's transaction.
const IN_ORDER: &str = "SET enable_seqscan = off; SET jit = off";

/// The text of a spec that runs the statements of `log` in order, in the schema `fencepost_replay`,
/// which it creates and drops. Each step's comment is what the simulated database answered, and
/// the last steps show the tables.
pub fn isolation_spec(log: &[Entry]) -> Result<String, Error> {
    let (schema, props) = (Schema::of(SCHEMA, &[])?, Props::of(log));
    let schedule = Schedule::new(log, &schema, true);
    if let Some(unforceable) = schedule.unforceable {
        return Err(unforceable.into());
    }
    let mut spec = Spec::default();
    for (_, step) in schedule.steps {
        spec.take(step, &schema);
    }
    for &table in &props.tables {
        let rows = Ok(Answer { rows: committed_rows(log, table), ..Answer::default() });
        let sql = schema.render_with_values(&stage::everything(table));
        spec.add(CONTROL, table.name, sql).notes.push(describe(&rows));
    }
    // Creating the schema fails if there is one, so the teardown never drops somebody else's.
    Ok(format!(
        "# A run of Fencepost. To follow it, as a superuser:  isolationtester URL < FILE\n\
         # Each comment says what the simulated database answered.\n\n\
         setup {{ CREATE SCHEMA {SCHEMA} }}\nsetup {{\n{}\n}}\n\
         teardown {{ DROP SCHEMA {SCHEMA} CASCADE }}\n{}",
        props.create(&schema)?,
        spec.text(),
    ))
}

/// One of the tester's connections. It serves one simulated session after another.
type Lane = usize;

const CONTROL: Lane = 0;

struct Line {
    lane: Lane,
    name: String,
    sql: String,
    notes: Vec<String>,
}

#[derive(Default)]
struct Spec {
    lines: Vec<Line>,
    lanes: BTreeMap<Session, Lane>,
}

impl Spec {
    fn take(&mut self, step: Step, schema: &Schema) {
        match step {
            Step::Prime(session, sql) => self.send(session, "prime", sql),
            Step::Aside(session, sql) => self.send(session, "settle", sql.into()),
            Step::Control(sql) => _ = self.add(CONTROL, "control", sql),
            Step::Send(session, statement) => {
                self.send(session, statement.site, schema.render_with_values(&statement.action));
            }
            Step::Wait(session, on) => {
                let note = format!("waits for s{}", self.lane(on));
                self.note(session, note);
            }
            Step::Cancel(session) => self.cancel(session),
            Step::Expect(session, result) => self.note(session, describe(result)),
            Step::Close(session, state) => {
                if state == State::Blocked {
                    self.cancel(session);
                }
                if state != State::Idle {
                    self.send(session, "disconnect", "ROLLBACK".into());
                }
                self.lanes.remove(&session);
            }
        }
    }

    fn lane(&mut self, session: Session) -> Lane {
        let vacant = (1..).find(|lane| !self.lanes.values().any(|taken| taken == lane));
        *self.lanes.entry(session).or_insert(vacant.expect("lanes do not run out"))
    }

    fn add(&mut self, lane: Lane, label: &str, sql: String) -> &mut Line {
        let label = label.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let name = format!("s{lane}_{}_{label}", self.lines.len() + 1);
        self.lines.push_mut(Line { lane, name, sql, notes: Vec::new() })
    }

    fn send(&mut self, session: Session, label: &str, sql: String) {
        let lane = self.lane(session);
        self.add(lane, label, sql);
    }

    fn note(&mut self, session: Session, note: String) {
        let lane = self.lane(session);
        let line = self.lines.iter_mut().rfind(|line| line.lane == lane);
        line.expect("a statement was sent").notes.push(note);
    }

    fn cancel(&mut self, session: Session) {
        let sql = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
             WHERE datname = current_database() AND application_name = '{SCHEMA}_s{}'",
            self.lane(session)
        );
        self.add(CONTROL, "cancel", sql);
    }

    fn text(&self) -> String {
        let mut lanes = BTreeMap::<Lane, String>::new();
        for Line { lane, name, sql, notes } in &self.lines {
            let text = lanes.entry(*lane).or_insert_with(|| {
                let name = format!("SET application_name = '{SCHEMA}_s{lane}'");
                format!("\nsession s{lane}\nsetup {{ {name}; {IN_ORDER}; {NEVER_THE_VICTIM} }}\n")
            });
            text.extend(notes.iter().map(|note| format!("# {note}\n")));
            *text += &format!("step {name} {{ {sql} }}\n");
        }
        let order: String = self.lines.iter().map(|line| format!("  {}\n", line.name)).collect();
        lanes.into_values().collect::<String>() + "\npermutation\n" + &order
    }
}
