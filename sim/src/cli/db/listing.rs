//! Rows of results: a table for people, and an array of objects for scripts.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use fencepost_core::{Payload, Span, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::Output;

/// How many lines of a table are aligned with each other before they are written.
const MAX_BUFFERED_LINES: usize = 1024;

/// One value, in both forms.
pub struct Cell {
    text: String,
    json: Json,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Json {
    Value(Value),
    /// As a `Value`, a binary payload would take 32 times its size.
    Payload(Option<Payload>),
}

impl Cell {
    pub fn new(value: impl Serialize) -> Self {
        let json = json!(value);
        let text = match &json {
            Value::Null => "-".into(),
            Value::String(text) => printable(text),
            other => other.to_string(),
        };
        Self { text, json: Json::Value(json) }
    }

    /// Free text, of which a table shows the start.
    pub fn prose(text: Option<&str>) -> Self {
        const WIDTH: usize = 60;
        let mut cell = Self::new(text);
        if let Some((end, _)) = cell.text.char_indices().nth(WIDTH) {
            cell.text.replace_range(end.., "...");
        }
        cell
    }

    /// A length of time: seconds, for scripts.
    pub fn age(span: Option<Span>) -> Self {
        let Some(Span(micros)) = span else { return Self::new(()) };
        let seconds = Duration::from_secs(micros.max(0).unsigned_abs() / 1_000_000);
        Self {
            text: humantime::format_duration(seconds).to_string(),
            json: Json::Value(json!(micros as f64 / 1e6)),
        }
    }

    /// A time, in RFC 3339 if that can express it.
    pub fn time(time: Timestamp) -> Self {
        if time.check("a time").is_err() {
            return Self::new(time.to_string());
        }
        let time = UNIX_EPOCH + Duration::from_micros(time.0.unsigned_abs());
        let text = humantime::format_rfc3339_seconds(time).to_string();
        Self { text, json: Json::Value(json!(humantime::format_rfc3339_micros(time).to_string())) }
    }

    /// A payload, of which a table shows the size.
    pub fn payload(payload: Option<&Payload>) -> Self {
        let text = payload.map_or("-".into(), |payload| format!("{} bytes", payload.bytes.len()));
        Self { text, json: Json::Payload(payload.cloned()) }
    }
}

/// Users' text, with whatever a terminal would act on spelt out.
fn printable(text: &str) -> String {
    let show =
        |c: char| if "\"'\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(show).collect()
}

/// Rows under a name, which are written as they come.
pub struct Listing<'a, const WIDTH: usize> {
    output: &'a mut Output,
    name: &'static str,
    columns: [&'static str; WIDTH],
    row_count: usize,
    buffered_lines: Vec<[String; WIDTH]>,
    /// The width of each column in characters, which only grows.
    widths: [usize; WIDTH],
}

impl<'a, const WIDTH: usize> Listing<'a, WIDTH> {
    /// `name` and `columns` are the names of JSON fields.
    pub fn new(output: &'a mut Output, name: &'static str, columns: [&'static str; WIDTH]) -> Self {
        Self { output, name, columns, row_count: 0, buffered_lines: Vec::new(), widths: [0; WIDTH] }
    }

    pub fn count_rows(&self) -> usize {
        self.row_count
    }

    /// Whether further rows would be written.
    pub fn is_open(&self) -> bool {
        self.output.is_open()
    }

    pub fn push(&mut self, row: [Cell; WIDTH]) {
        if self.row_count == 0 {
            self.output.write_text(format_args!("{}:\n", self.name.replace('_', " ")));
            self.buffer_line(self.columns.map(|name| name.replace('_', " ").to_uppercase()));
        }
        self.row_count += 1;
        let values = row.iter().map(|cell| &cell.json);
        let object: BTreeMap<_, _> = self.columns.into_iter().zip(values).collect();
        self.output.write_element(self.name, object);
        self.buffer_line(row.map(|cell| cell.text));
    }

    pub fn finish(mut self) {
        if self.row_count == 0 {
            self.output.write_text(format_args!("{}: none\n", self.name.replace('_', " ")));
        }
        self.flush_lines();
        self.output.end_array(self.name);
    }

    fn buffer_line(&mut self, line: [String; WIDTH]) {
        for (width, text) in self.widths.iter_mut().zip(&line) {
            *width = text.chars().count().max(*width);
        }
        self.buffered_lines.push(line);
        if self.buffered_lines.len() == MAX_BUFFERED_LINES {
            self.flush_lines();
        }
    }

    fn flush_lines(&mut self) {
        for line in self.buffered_lines.drain(..) {
            let cells =
                line.iter().zip(self.widths).map(|(text, width)| format!("  {text:width$}"));
            self.output.write_text(format_args!("{}\n", cells.collect::<String>().trim_end()));
        }
    }
}
