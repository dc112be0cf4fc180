//! Writing to standard output, standard error and files.
//!
//! A failed write is an error, except to a pipe whose reader has gone, as `head` does.

use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;

/// Standard output, as text or as one JSON object that is written a field at a time.
///
/// After a write fails, later ones do nothing and [`finish`](Self::finish) returns the error. So a
/// command's work and its verdict do not depend on who reads.
pub struct Output {
    format: Format,
    writer: io::Result<BufWriter<Box<dyn Write>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json(JsonState),
}

/// What was last written of the JSON object.
#[derive(Clone, Copy, PartialEq)]
enum JsonState {
    Empty,
    AfterField,
    /// An element of the array field with this name.
    InArray(&'static str),
}

impl Output {
    pub fn new(as_json: bool) -> Self {
        let format = if as_json { Format::Json(JsonState::Empty) } else { Format::Text };
        Self { format, writer: open_stdout().map(BufWriter::new) }
    }

    /// Whether every write so far has succeeded.
    pub fn is_open(&self) -> bool {
        self.writer.is_ok()
    }

    /// Writes `text`, unless the format is JSON.
    pub fn write_text(&mut self, text: impl Display) {
        if self.format == Format::Text {
            self.write_with(|writer| write!(writer, "{text}"));
        }
    }

    /// Writes the field `name`, if the format is JSON.
    pub fn write_field(&mut self, name: &str, value: impl Serialize) {
        self.write_json(JsonState::AfterField, value, |state| state.start_field(name));
    }

    /// Appends `element` to the array field `name`, if the format is JSON. The elements of one
    /// array must be written consecutively.
    pub fn write_element(&mut self, name: &'static str, element: impl Serialize) {
        let in_array = JsonState::InArray(name);
        self.write_json(in_array, element, |state| {
            if state == in_array { ",".into() } else { state.start_field(name) + "[" }
        });
    }

    /// Follows the last element of the array field `name`, and writes the field if it had none.
    pub fn end_array(&mut self, name: &'static str) {
        if self.format != Format::Json(JsonState::InArray(name)) {
            self.write_field(name, [(); 0]);
        }
    }

    /// Closes the JSON object, which must end with a [field](Self::write_field), and flushes.
    pub fn finish(mut self) -> Result<(), String> {
        if self.format != Format::Text {
            self.write_with(|writer| writer.write_all(b"}\n"));
        }
        check_stdout(self.writer.and_then(|mut writer| writer.flush()))
    }

    fn write_json(
        &mut self,
        next_state: JsonState,
        value: impl Serialize,
        format_prefix: impl FnOnce(JsonState) -> String,
    ) {
        let Format::Json(state) = self.format else { return };
        self.format = Format::Json(next_state);
        self.write_with(|writer| {
            writer.write_all(format_prefix(state).as_bytes())?;
            Ok(serde_json::to_writer(writer, &value)?)
        });
    }

    fn write_with(&mut self, write: impl FnOnce(&mut BufWriter<Box<dyn Write>>) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = write(writer)
        {
            self.writer = Err(error);
        }
    }
}

impl JsonState {
    /// The text from this state up to the value of the field `name`.
    fn start_field(self, name: &str) -> String {
        let separator = match self {
            Self::Empty => "{",
            Self::AfterField => ",",
            Self::InArray(_) => "],",
        };
        format!("{separator}{}:", serde_json::Value::from(name))
    }
}

/// `io::Stdout` reports success if the descriptor is not open for writing. A `File` does not.
#[cfg(unix)]
fn open_stdout() -> io::Result<Box<dyn Write>> {
    use std::os::fd::AsFd;
    Ok(Box::new(fs::File::from(io::stdout().as_fd().try_clone_to_owned()?)))
}

#[cfg(not(unix))]
fn open_stdout() -> io::Result<Box<dyn Write>> {
    Ok(Box::new(io::stdout()))
}

/// Describes a failed write to standard output.
pub fn check_stdout(result: io::Result<()>) -> Result<(), String> {
    ignore_broken_pipe(result).map_err(|error| format!("cannot write to standard output: {error}"))
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that fails.
pub fn print_diagnostic(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Creates or replaces the file at `path`.
pub fn write_file(path: &Path, contents: &str) -> Result<(), String> {
    ignore_broken_pipe(fs::write(path, contents))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}

pub fn ignore_broken_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}
