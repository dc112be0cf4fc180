//! Telling a run, so that a failure reads without a legend.

use std::fmt::Write;

use fencepost_core::{AnyCommand, AnyOutcome, Span, Timestamp};
use serde_json::Value as Json;

use crate::database::Entry;
use crate::scenario::Fault;
use crate::trace::{Instant, Strike};
use crate::{Run, Scenario, Subject};

/// A story longer than this leaves out the calls that changed nothing.
const SHORT: usize = 16;
/// A story is cut to its last lines.
const LONGEST: usize = 200;
const WIDEST_CALL: usize = 34;

/// Tells times on the database's clock as seconds since the start of the run.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub Timestamp);

impl Clock {
    /// The time, as in `30.002s`.
    pub fn tell(self, time: Timestamp) -> String {
        format!("{:.3}s", time.since(self.0).0 as f64 / 1e6)
    }

    /// JSON without its punctuation, its identities and what is empty, and with its times told.
    pub fn tell_json(self, json: &Json) -> String {
        let list = |items: Vec<String>| items.join(", ");
        match json {
            Json::Null => "done".into(),
            Json::Number(number) => match number.as_i64().map(Timestamp) {
                Some(time) if time.since(self.0).0.abs() < Span::days(3_650).0 => self.tell(time),
                _ => number.to_string(),
            },
            Json::Array(items) if items.is_empty() => "nothing".into(),
            Json::Array(items) => {
                format!("[{}]", list(items.iter().map(|v| self.tell_json(v)).collect()))
            }
            Json::Object(fields) => {
                let told = fields.iter().filter_map(|(name, value)| match (name.as_str(), value) {
                    ("f", _) | (_, Json::Null | Json::Bool(false)) => None,
                    (_, Json::Array(items)) if items.is_empty() => None,
                    (_, Json::String(id))
                        if id.len() == 36 && id.parse::<fencepost_core::Id>().is_ok() =>
                    {
                        Some(format!("{name} #{}", &id[32..]))
                    }
                    (_, Json::Bool(true)) => Some(name.clone()),
                    ("Ok" | "value", _) => Some(self.tell_json(value)),
                    ("Err", _) => Some(format!("refused: {}", self.tell_json(value))),
                    (_, Json::Object(_)) => Some(format!("{name} ({})", self.tell_json(value))),
                    _ => Some(format!("{name} {}", self.tell_json(value))),
                });
                Some(list(told.collect())).filter(|told| !told.is_empty()).unwrap_or("done".into())
            }
            _ => json.to_string(),
        }
    }
}

/// One line of a story.
#[derive(Clone, Debug)]
pub struct Line {
    /// When it happened. For a call, that is when it took effect, if it did.
    pub at: Instant,
    /// The replica, or `None` for the database.
    pub replica: Option<u8>,
    /// The call, as a position in the trace's, or `None` for a fault.
    pub call: Option<usize>,
    /// What happened.
    pub what: String,
    /// What came of it.
    pub outcome: Option<String>,
}

/// The calls and faults of a run, in words.
pub struct Story<'a> {
    subject: &'a Subject,
    run: &'a Run,
    clock: Clock,
}

impl<'a> Story<'a> {
    /// The story of a scenario's run.
    pub fn new(subject: &'a Subject, scenario: &Scenario, run: &'a Run) -> Self {
        Self { subject, run, clock: Clock(scenario.cluster.start) }
    }

    /// Every line, in order.
    pub fn lines(&self) -> Vec<Line> {
        let (trace, tally) = (&self.run.trace, &self.run.tally);
        // For each call, the first outcome of it that was committed with a write, or else the last.
        let mut decided = vec![None; trace.calls.len()];
        for (attempt, commit) in trace.attempts.iter().zip(&tally.commits).rev() {
            let (Some(commit), Some(decision)) = (commit, &attempt.decision) else { continue };
            let has_written = matches!(&trace.log[*commit], Entry::Committed { changes, .. } if !changes.is_empty());
            for (&call, outcome) in attempt.calls.iter().zip(&decision.outcomes) {
                let (own, later) = (outcome.as_deref().map(|told| (*commit, told)), decided[call]);
                decided[call] = if has_written { own.or(later) } else { later.or(own) };
            }
        }
        let calls = decided.into_iter().enumerate().map(|(call, decided)| self.call(call, decided));
        let mut lines: Vec<Line> = calls.chain(trace.strikes.iter().map(fault)).collect();
        lines.sort_by_key(|line| line.at);
        lines
    }

    /// The story up to the failure, if there is one.
    pub fn text(&self) -> String {
        let finding = self.run.finding.as_ref();
        let blamed = finding.and_then(|finding| finding.call);
        let is_blamed = |line: &Line| blamed.is_some() && line.call == blamed;
        let mut lines = self.lines();
        // Where no one call is to blame, as in a deadlock, any that was under way may be.
        let since = |line: &Line| match line.call.filter(|_| blamed.is_none()) {
            Some(call) => self.run.trace.calls[call].invoked.position,
            None => line.at.position,
        };
        lines.retain(|line| {
            finding.is_none_or(|f| since(line) <= f.position + 1) || is_blamed(line)
        });
        let all = lines.len();
        let judged = |line: &Line| line.call.map(|call| self.run.tally.judged[call]);
        lines.retain(|line| {
            let is_upkeep = ["forget", "prune"].iter().any(|call| line.what.starts_with(call));
            is_blamed(line) || judged(line) != Some(Some(false)) || all <= SHORT && !is_upkeep
        });
        lines.drain(..lines.len().saturating_sub(LONGEST));

        let calls = lines.iter().filter(|line| line.outcome.is_some());
        let width = calls.map(|line| line.what.chars().count()).filter(|&w| w <= WIDEST_CALL).max();
        let mut text = String::new();
        for line in &lines {
            let who =
                line.replica.map_or("database".into(), |index| format!("replica {}", index + 1));
            _ = write!(text, "{:>8.3}s  {who:<9}  ", line.at.ms as f64 / 1e3);
            _ = match &line.outcome {
                Some(outcome) => write!(text, "{:<1$} -> {outcome}", line.what, width.unwrap_or(0)),
                None => write!(text, "{}", line.what),
            };
            if is_blamed(line) {
                _ = write!(text, "\n{:>22}^ {}", "", self.objection());
            }
            text.push('\n');
        }
        if all > SHORT && lines.len() < all {
            _ = writeln!(text, "{:>11}({} more lines are left out)", "", all - lines.len());
        }
        text
    }

    /// What the spec has against the blamed call.
    pub fn objection(&self) -> String {
        let allowed = self.run.finding.iter().flat_map(|finding| &finding.allowed);
        let mut allowed: Vec<String> = allowed.map(|outcome| self.outcome(&**outcome)).collect();
        allowed.dedup();
        match allowed.len() {
            1 | 2 => format!("the model allows only: {}", allowed.join(", or ")),
            _ => self.run.finding.iter().map(|finding| &*finding.violation.problem).collect(),
        }
    }

    fn call(&self, place: usize, decided: Option<(usize, &dyn AnyOutcome)>) -> Line {
        let call = &self.run.trace.calls[place];
        let told = call.returned.as_ref().map(|(_, result)| match result {
            Ok(told) => self.outcome(&*told.outcome),
            Err(error) => error.to_string(),
        });
        let (at, outcome) = match (decided, told) {
            (None, told) => (call.invoked, told.unwrap_or("no answer".into())),
            (Some((position, outcome)), told) => {
                let (ms, outcome) = (self.run.trace.time_of(position), self.outcome(outcome));
                let unseen = match told {
                    Some(told) if told != outcome => format!(" (the caller heard: {told})"),
                    None if self.run.trace.healed_at.is_some() => {
                        " (the caller never heard)".into()
                    }
                    _ => String::new(),
                };
                (Instant { position, ms, ..call.invoked }, outcome + &unseen)
            }
        };
        let what = self.command(&*call.command);
        Line { at, replica: Some(call.replica), call: Some(place), what, outcome: Some(outcome) }
    }

    fn command(&self, command: &dyn AnyCommand) -> String {
        (self.subject.tell_call)(command, self.clock).unwrap_or_else(|| {
            shorten(format!("{} {}", command.call_name(), self.clock.tell_json(&command.to_json())))
        })
    }

    fn outcome(&self, outcome: &dyn AnyOutcome) -> String {
        let told = (self.subject.tell_outcome)(outcome, self.clock);
        shorten(told.unwrap_or_else(|| self.clock.tell_json(&outcome.outcome_json())))
    }
}

fn shorten(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(240) {
        text.replace_range(end.., "...");
    }
    text
}

fn fault(strike: &Strike) -> Line {
    let lasts = Span::millis(strike.fault.lasts_ms().into());
    let way = |ms: i64| (if ms < 0 { "back" } else { "forward" }, Span::millis(ms.abs()));
    let what = match strike.fault {
        Fault::Delay { .. } => format!("has a flight held up for {lasts}"),
        Fault::Cut { .. } => format!("loses a connection, whose flight goes on after {lasts}"),
        Fault::Silence => "gets no reply".into(),
        Fault::Cancel => "has a caller cancel".into(),
        Fault::Reset if strike.trap.is_some() => "has a connection reset".into(),
        Fault::Reset => "has its connections reset".into(),
        Fault::Crash { .. } | Fault::Restart { .. } => format!("crashes, and is down for {lasts}"),
        Fault::Upgrade => "restarts as a newer version".into(),
        Fault::Pause { .. } => format!("is paused for {lasts}"),
        Fault::Partition { .. } => format!("is cut off for {lasts}"),
        Fault::Jump { ms } => format!("has its clock jump {} by {}", way(ms).0, way(ms).1),
        Fault::Skew { ms } => format!("has its own clock set {} by {}", way(ms).0, way(ms).1),
        Fault::Corrupt { .. } => format!("may have a corrupt row for {lasts}"),
    };
    let place = strike
        .trap
        .map(|trap| format!(", {} {}", if trap.after { "after" } else { "before" }, trap.site));
    let is_database =
        matches!(strike.fault, Fault::Restart { .. } | Fault::Jump { .. } | Fault::Corrupt { .. });
    let (replica, what) =
        ((!is_database).then_some(strike.replica), what + &place.unwrap_or_default());
    Line { at: strike.at, replica, call: None, what, outcome: None }
}
