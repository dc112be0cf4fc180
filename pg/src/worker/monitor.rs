//! Logging and counting whatever delays background work, so that nothing stalls silently.

use std::fmt::Display;

use crate::{Error, Text};

/// Why a worker lost time or work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Incident {
    /// A handler or a call to the database exceeded its timeout.
    Timeout,
    /// A lease ended before its work did.
    LeaseLost,
    /// A handler panicked.
    Panic,
    /// A call to the database failed.
    CallFailed,
    /// Work is pending, and cannot proceed.
    NoProgress,
}

impl Incident {
    /// The value of the metric's label `reason`.
    fn as_label(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::LeaseLost => "lease_lost",
            Self::Panic => "panic",
            Self::CallFailed => "call_failed",
            Self::NoProgress => "no_progress",
        }
    }
}

/// Reports the incidents of one worker.
#[derive(Clone, Debug)]
pub(crate) struct Monitor {
    worker: &'static str,
    name: Text,
}

impl Monitor {
    /// `worker` is the kind of worker, and `name` what it works on. Both become metric labels, so
    /// `name` must have few distinct values.
    pub fn new(worker: &'static str, name: impl Into<Text>) -> Self {
        Self { worker, name: name.into() }
    }

    /// Logs `detail` as a warning, and counts the incident.
    pub fn report(&self, incident: Incident, detail: impl Display) {
        let reason = incident.as_label();
        tracing::warn!(worker = self.worker, name = &*self.name, reason, "{detail}");
        metrics::counter!(
            "fencepost_worker_incidents_total",
            "worker" => self.worker,
            "name" => self.name.clone(),
            "reason" => reason,
        )
        .increment(1);
    }

    /// Reports a call to the database that failed.
    pub fn report_error<R: Display>(&self, error: &Error<R>) {
        let incident = match error {
            Error::TimedOut(_) | Error::Unknown(_) => Incident::Timeout,
            _ => Incident::CallFailed,
        };
        self.report(incident, format_args!("a call to the database failed: {error}"));
    }
}
