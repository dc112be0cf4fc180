//! Histories as JSON Lines.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::{fmt, sync::Arc};

use fencepost_core::{AnyCommand, Timestamp};
use fencepost_pg::Told;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;

use super::{Checker, Ending, History, Mark, Meanwhile, Operation};

/// The version of the format, which the first line of a written history names.
pub const VERSION: u32 = 1;
/// The longest line that is read.
pub const MAX_LINE_BYTES: u64 = 64 << 20;
/// The longest history that is read.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How much of a call or an outcome is shown to people.
const SHOWN_CHARACTERS: usize = 240;

/// Why a history could not be read.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ReadError {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: String,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with the fields process, type, f and value")]
struct Line {
    process: Json,
    #[serde(rename = "type")]
    kind: Kind,
    f: String,
    /// Needed only if an earlier one of the history's protocols has a call of the same name.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    protocol: Json,
    #[serde(default)]
    value: Json,
    #[serde(default)]
    time: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    decided: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<Json>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    damaged: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alone: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history_version: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Invoke,
    Ok,
    Fail,
    Info,
}

/// `null` is an outcome like any other.
fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

impl History {
    /// Reads a history of the calls of these protocols.
    pub fn read(mut input: impl BufRead, protocols: &[Checker]) -> Result<Self, ReadError> {
        let (mut reader, mut text, mut total) = (Reader::default(), Vec::new(), 0);
        for line in 1.. {
            let wrong = |problem: String| ReadError { line, problem };
            text.clear();
            let length = input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut text);
            let length = length.map_err(|error| wrong(error.to_string()))? as u64;
            total += length;
            if length == 0 {
                break;
            } else if length > MAX_LINE_BYTES {
                return Err(wrong(format!("a line may hold {} MiB", MAX_LINE_BYTES >> 20)));
            } else if total > MAX_FILE_BYTES {
                return Err(wrong(format!("a history may hold {} MiB", MAX_FILE_BYTES >> 20)));
            }
            let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text).trim_ascii_end();
            if !text.is_empty() {
                reader.take(line, text, protocols).map_err(wrong)?;
            }
        }
        Ok(Self { operations: reader.operations })
    }

    /// Writes the calls of these protocols, and leaves out any other.
    pub fn write(&self, mut output: impl Write, protocols: &[Checker]) -> io::Result<()> {
        let mut marks = Vec::new();
        let is_known = |call: &&Operation| protocols.iter().any(|it| (it.owns)(&*call.command));
        for operation in self.operations.iter().filter(is_known) {
            marks.push((operation.invoked, operation));
            marks.extend(operation.ended.map(|ended| (ended, operation)));
        }
        marks.sort_by_key(|(mark, _)| *mark);
        for (place, (mark, operation)) in marks.into_iter().enumerate() {
            let history_version = (place == 0).then_some(VERSION);
            let command = &*operation.command;
            let namesakes = protocols.iter().filter(|it| it.has_call(command.call_name()));
            let owner = namesakes.enumerate().find(|(_, checker)| (checker.owns)(command));
            let protocol = owner.filter(|(rank, _)| *rank > 0).map(|(_, it)| it.protocol).into();
            let line = Line { history_version, protocol, ..operation.line(mark) };
            serde_json::to_writer(&mut output, &line)?;
            output.write_all(b"\n")?;
        }
        output.flush()
    }
}

#[derive(Default)]
struct Reader {
    operations: Vec<Operation>,
    /// The call that each process is making.
    open: HashMap<u64, usize>,
}

impl Reader {
    fn take(&mut self, number: usize, text: &[u8], protocols: &[Checker]) -> Result<(), String> {
        let line: Line = serde_json::from_slice(text).map_err(without_line_number)?;
        if let Some(version) = line.history_version.filter(|&version| version != VERSION) {
            return Err(format!("the format is version {version}, but this reads {VERSION}"));
        }
        if line.process == "nemesis" {
            return Ok(());
        }
        let process = line.process.as_u64().ok_or("the process must be a whole number")?;
        let mark = Mark { line: number, time: line.time };
        match (line.kind, self.open.remove(&process)) {
            (Kind::Invoke, None) => {
                self.open.insert(process, self.operations.len());
                self.operations.push(Operation {
                    process,
                    command: command(line, protocols)?,
                    invoked: mark,
                    ended: None,
                    ending: Ending::Info(None),
                    meanwhile: Meanwhile::default(),
                });
                Ok(())
            }
            (Kind::Invoke, Some(open)) => {
                let earlier = self.operations[open].invoked.line;
                Err(format!("process {process} has not ended its call of line {earlier}"))
            }
            (_, Some(open)) => self.operations[open].end(mark, line),
            (_, None) => Err(format!("process {process} ends a call that it did not invoke")),
        }
    }
}

fn command(mut line: Line, protocols: &[Checker]) -> Result<Arc<dyn AnyCommand>, String> {
    let name = line.f.as_str();
    if let Some(fields) = line.value.as_object_mut() {
        fields.insert("f".into(), name.into());
    }
    let named = protocols.iter().filter(|checker| line.protocol == checker.protocol);
    let Some(command) = named.chain(protocols).find_map(|it| (it.parse)(name, &line.value)) else {
        let calls: Vec<_> = protocols.iter().flat_map(|checker| checker.calls.concat()).collect();
        return Err(format!(
            "the protocol has no call {name:?}; its calls are {}",
            calls.join(", ")
        ));
    };
    command.map_err(|error| format!("the value is not a call of {name}: {error}"))
}

/// The parser was given one line, so its own line number would mislead.
fn without_line_number(error: serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}

impl Operation {
    fn end(&mut self, mark: Mark, line: Line) -> Result<(), String> {
        let name = self.command.call_name();
        if line.f != name {
            return Err(format!("{:?} ends the {name} of line {}", line.f, self.invoked.line));
        }
        let told = |json: &Json| match self.command.parse_outcome(json) {
            Ok(outcome) => Ok(Told { outcome, at: line.at }),
            Err(error) => Err(format!("this is not an outcome of {name}: {error}")),
        };
        self.ending = match line.kind {
            Kind::Ok => Ending::Ok(told(&line.value)?),
            Kind::Info => Ending::Info(line.decided.as_ref().map(told).transpose()?),
            _ => Ending::Fail(line.error.as_ref().and_then(Json::as_str).unwrap_or("").into()),
        };
        self.ended = Some(mark);
        self.meanwhile = Meanwhile { damaged: line.damaged, alone: line.alone };
        Ok(())
    }

    fn line(&self, mark: Mark) -> Line {
        let outcome = || self.told().map(|told| told.outcome.outcome_json());
        let (kind, value, decided, error) = match &self.ending {
            _ if mark == self.invoked => (Kind::Invoke, Some(self.value()), None, None),
            Ending::Ok(_) => (Kind::Ok, outcome(), None, None),
            Ending::Fail(why) => (Kind::Fail, None, None, Some(why.as_str().into())),
            Ending::Info(_) => (Kind::Info, None, outcome(), None),
        };
        Line {
            process: self.process.into(),
            kind,
            f: self.command.call_name().into(),
            value: value.unwrap_or_default(),
            time: mark.time,
            at: self.told().filter(|_| kind != Kind::Invoke).and_then(|told| told.at),
            decided,
            error,
            damaged: self.meanwhile.damaged && kind != Kind::Invoke,
            alone: self.meanwhile.alone.filter(|_| kind != Kind::Invoke),
            protocol: Json::Null,
            history_version: None,
        }
    }

    /// The call's arguments.
    pub(super) fn value(&self) -> Json {
        let mut value = self.command.to_json();
        value.as_object_mut().and_then(|fields| fields.remove("f"));
        value
    }
}

/// The call for people, on two lines.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, line) = (self.command.call_name(), self.invoked.line);
        writeln!(f, "line {line:<7} process {} {name} {}", self.process, shorten(&self.value()))?;
        match self.ended {
            Some(ended) => write!(f, "line {:<7}   -> ", ended.line)?,
            None => write!(f, "{:15}-> ", "")?,
        }
        match &self.ending {
            Ending::Ok(_) => {}
            Ending::Fail(_) => f.write_str("failed")?,
            Ending::Info(None) => f.write_str("unknown")?,
            Ending::Info(Some(_)) => f.write_str("unknown, perhaps ")?,
        }
        let Some(told) = self.told() else { return Ok(()) };
        f.write_str(&shorten(&told.outcome.outcome_json()))?;
        told.at.map_or(Ok(()), |at| write!(f, " at {}", at.0))
    }
}

fn shorten(json: &Json) -> String {
    let text = json.to_string();
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
