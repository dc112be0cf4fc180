//! Scenarios on disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use fencepost_core::{Invalid, Span, Timestamp, check_range};
use serde::Deserialize;

use super::{Fault, Scenario};

/// The version of the file format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 4 << 20;
const MAX_STEPS: usize = 10_000;
const MAX_MS: u32 = 600_000;

/// A scenario file cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong.
    pub problem: String,
}

impl Scenario {
    /// Reads a scenario file.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        let scenario = read.map_err(|error| error.to_string()).and_then(|_| Self::parse(&bytes));
        scenario.map_err(|problem| FileError { path: path.into(), problem })
    }

    /// The scenario files in a folder, in order, or else the one file that `path` names.
    pub fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
        if !path.is_dir() {
            return Ok(vec![path.into()]);
        }
        let mut files =
            fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
        files.sort();
        Ok(files)
    }

    /// Reads the content of a scenario file, or says what is wrong with it.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        if bytes.len() as u64 > MAX_BYTES {
            return Err(format!("a scenario file may hold at most {} MiB", MAX_BYTES >> 20));
        }
        let text = str::from_utf8(bytes).map_err(|error| format!("not UTF-8 text: {error}"))?;
        let text = text.trim_start_matches('\u{FEFF}');
        let describe = |error: serde_json::Error| match error.is_eof() {
            true => format!("the file is cut short: {error}"),
            false => format!("not a valid scenario: {error}"),
        };
        let Header { format } = serde_json::from_str(text).map_err(describe)?;
        if format > FORMAT {
            return Err(format!("format {format} is newer than {FORMAT}: upgrade fencepost"));
        }
        let scenario: Self = serde_json::from_str(text).map_err(describe)?;
        scenario.check().map_err(|invalid| invalid.to_string())?;
        Ok(scenario)
    }

    /// Writes a scenario file, a step to a line.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let write = || -> io::Result<()> {
            path.parent().map(fs::create_dir_all).transpose()?;
            let head = serde_json::to_string_pretty(&Self { steps: Vec::new(), ..self.clone() })?;
            let steps =
                self.steps.iter().map(|step| Ok(format!("\n    {}", serde_json::to_string(step)?)));
            let steps = steps.collect::<io::Result<Vec<_>>>()?.join(",");
            fs::write(path, format!("{}{steps}\n  ]\n}}\n", head.trim_end_matches("]\n}")))
        };
        write().map_err(|error| FileError { path: path.into(), problem: error.to_string() })
    }

    /// Refuses figures that no run could keep to.
    pub fn check(&self) -> Result<(), Invalid> {
        let cluster = &self.cluster;
        check_range("the format", self.format, 1..=FORMAT)?;
        check_range("the number of steps", self.steps.len(), 0..=MAX_STEPS)?;
        check_range("replicas", cluster.replicas, 1..=16)?;
        check_range("connections", cluster.connections, 1..=64)?;
        check_range("deadline_ms", cluster.deadline_ms, 300..=60_000)?;
        check_range("lock_wait_ms", cluster.lock_wait_ms, 1..=cluster.deadline_ms / 3)?;
        check_range("jitter", cluster.jitter, 0..=100)?;
        check_range("clock_step_ms", cluster.clock_step_ms, 0..=1_000)?;
        let earliest = Timestamp::EPOCH + Span::days(10_000);
        check_range("start", cluster.start, earliest..=earliest + Span::MAX)?;

        let mut jumped_ms: i64 = 0;
        for step in &self.steps {
            check_range("a step's replica", step.replica, 0..=cluster.replicas - 1)?;
            check_range("a step's wait_ms", step.wait_ms, 0..=MAX_MS)?;
            for fault in step.traps.iter().map(|trap| trap.fault).chain(step.fault) {
                match fault {
                    Fault::Jump { ms } | Fault::Skew { ms } => {
                        jumped_ms = jumped_ms.saturating_add(ms.saturating_abs());
                    }
                    Fault::Restart { sequences, .. } => {
                        check_range("a restart's sequences", sequences, -1..=1 << 40)?;
                    }
                    _ => {}
                }
                check_range("a fault's ms", fault.lasts_ms(), 0..=MAX_MS)?;
            }
        }
        let jumped = Span::millis(jumped_ms);
        check_range("the sum of the clock jumps", jumped, Span::ZERO..=Span::days(10_000))
    }
}

impl Fault {
    /// For how long the fault lasts.
    pub fn lasts_ms(self) -> u32 {
        match self {
            Self::Delay { ms }
            | Self::Cut { ms }
            | Self::Crash { ms }
            | Self::Pause { ms }
            | Self::Partition { ms }
            | Self::Restart { ms, .. }
            | Self::Corrupt { ms, .. } => ms,
            _ => 0,
        }
    }
}
