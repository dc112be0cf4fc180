//! What a command ends with: a verdict, text for people and fields for scripts.

use std::fmt::Display;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::{Map, Value};

use super::output::{Output, print_diagnostic};

/// How a command ended. When several apply, the later one counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Pass,
    Inconclusive,
    Violation,
    Divergence,
    Error,
}

impl From<Verdict> for ExitCode {
    fn from(verdict: Verdict) -> Self {
        Self::from(match verdict {
            Verdict::Pass => 0,
            Verdict::Violation => 1,
            Verdict::Error => 2,
            Verdict::Divergence => 3,
            Verdict::Inconclusive => 4,
        })
    }
}

#[derive(Default)]
pub struct Report {
    pub verdict: Verdict,
    text: String,
    fields: Map<String, Value>,
}

impl Report {
    pub fn error(message: impl Display) -> Self {
        let mut report = Self::default();
        report.set_error(message);
        report
    }

    /// Makes the command end in an error. The rest of the report is still printed.
    pub fn set_error(&mut self, message: impl Display) {
        self.raise(Verdict::Error);
        self.set("error", message.to_string().trim_end());
    }

    /// Makes the verdict at least this bad.
    pub fn raise(&mut self, verdict: Verdict) {
        self.verdict = self.verdict.max(verdict);
    }

    /// Adds a line for people.
    pub fn say(&mut self, line: impl Display) {
        self.text += &format!("{line}\n");
    }

    /// Sets a field for scripts.
    pub fn set(&mut self, name: &str, value: impl Serialize) {
        self.fields
            .insert(name.into(), serde_json::to_value(value).expect("reports are plain data"));
    }

    /// Prints the report after whatever the command wrote to `output`.
    pub fn print(mut self, mut output: Output) -> ExitCode {
        if let Some(Value::String(message)) = self.fields.get("error") {
            print_diagnostic(format_args!("error: {message}"));
        }
        self.set("verdict", self.verdict);
        output.write_text(&self.text);
        self.fields.iter().for_each(|(name, value)| output.write_field(name, value));
        if let Err(message) = output.finish() {
            print_diagnostic(format_args!("error: {message}"));
            self.raise(Verdict::Error);
        }
        self.verdict.into()
    }
}
