//! `fencepost check`, and what the commands that handle histories share.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::output::ignore_broken_pipe;
use super::{Outcome, Report, Verdict, seeds, subject};
use crate::Subject;
use crate::history::{Budget, Ending, History, Judgement, Unexplained, WHOLE_CALLS};

#[derive(clap::Args)]
pub struct Arguments {
    /// A history in JSON Lines, or - for standard input
    file: PathBuf,
    /// The protocol whose model judges it
    #[arg(long)]
    protocol: String,
    /// Give up after this long
    #[arg(long, value_parser = seeds::time, default_value = "1m")]
    time: Duration,
    /// Give up when the search needs this much memory
    #[arg(long, value_name = "MiB", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    memory: u32,
    /// Judge a long history as a whole too, and not only in parts
    #[arg(long)]
    whole: bool,
}

impl Arguments {
    pub fn run(self, subjects: &[Subject]) -> Outcome {
        let (subject, started) = (subject(subjects, &self.protocol)?, Instant::now());
        let history = self.read(subject).map_err(|e| format!("{}: {e}", self.file.display()))?;
        let judgements = subject.checkers().into_iter().map(|checker| {
            let time = self.time.saturating_sub(started.elapsed());
            let whole_calls = if self.whole { usize::MAX } else { WHOLE_CALLS };
            checker
                .check(&history, Budget { time, bytes: (self.memory as usize) << 20, whole_calls })
        });
        // Of equals the first counts: a later one may only have found the time used up.
        let judgement = judgements.min_by_key(|judgement| {
            Reverse((verdict(judgement), !matches!(judgement, Judgement::Valid { unseen: None })))
        });
        let judgement = judgement.ok_or_else(|| format!("{} has no model", subject.name))?;

        let mut report = Report::default();
        let failure = tell(&judgement, subject, None, &self.file, &mut report);
        report.set("failures", failure.as_slice());
        let endings = || history.operations.iter().map(|operation| &operation.ending);
        let known = endings().filter(|ending| matches!(ending, Ending::Ok(_))).count();
        let unknown = endings().filter(|ending| matches!(ending, Ending::Info(_))).count();
        report.set("operations", known);
        report.set("unknown", unknown);
        report.say(format!("\n{known} calls with a known outcome, {unknown} with an unknown one"));
        match judgement {
            Judgement::Valid { .. } if known == 0 => {
                report.raise(Verdict::Inconclusive);
                report.say("inconclusive all the same: there was no outcome to check");
            }
            Judgement::Valid { unseen: Some(unseen) } => {
                report.set("unchecked", unseen);
                report.say("--whole checks the rest, which takes longer");
            }
            Judgement::Inconclusive { lacking, .. } => {
                report.say(format!("--{lacking} allows more"))
            }
            _ => {}
        }
        Ok(report)
    }

    fn read(&self, subject: &Subject) -> Result<History, Box<dyn std::error::Error>> {
        Ok(match self.file == Path::new("-") {
            true => History::read(io::stdin().lock(), &subject.checkers())?,
            false => History::read(BufReader::new(File::open(&self.file)?), &subject.checkers())?,
        })
    }
}

fn verdict(judgement: &Judgement) -> Verdict {
    match judgement {
        Judgement::Valid { .. } => Verdict::Pass,
        Judgement::Invalid(_) => Verdict::Violation,
        Judgement::Inconclusive { .. } => Verdict::Inconclusive,
    }
}

/// Reports the judgement of the history in `file`, and gives its entry in `failures`, if any.
pub fn tell(
    judgement: &Judgement,
    subject: &Subject,
    seed: Option<u64>,
    file: &Path,
    report: &mut Report,
) -> Option<Json> {
    report.raise(verdict(judgement));
    report.say(judgement);
    let Judgement::Invalid(Unexplained { violation, call, related, .. }) = judgement else {
        return None;
    };
    let lines: Vec<usize> = call.iter().chain(related).map(|call| call.invoked.line).collect();
    Some(json!({
        "protocol": subject.name,
        "seed": seed,
        "invariant": violation.invariant.id,
        "problem": violation.problem,
        "file": file.to_string_lossy(),
        "steps": lines.len(),
        "lines": lines,
        "story": judgement.to_string(),
    }))
}

/// Writes a history of this subject to a file.
pub fn save(history: &History, subject: &Subject, file: &Path) -> Result<(), String> {
    let write = || history.write(BufWriter::new(File::create(file)?), &subject.checkers());
    ignore_broken_pipe(write())
        .map_err(|error| format!("cannot write the history to {}: {error}", file.display()))
}
