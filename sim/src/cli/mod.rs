//! The `fencepost` command line, over any set of subjects.

mod check;
mod conform;
mod db;
mod explore;
mod faults;
mod junit;
mod lockstep;
mod output;
mod reach;
mod redaction;
mod replay;
mod replay_on_postgres;
mod report;
mod scratch_reaper;
mod seeds;
mod sim;
mod spec;
mod stress;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{Subject, failure};
use output::{Output, check_stdout};
use redaction::{redact_arguments, redact_message, refuse_misplaced_password};
use report::{Report, Verdict};

/// Simulates coordination protocols on Postgres, and replays what it finds.
#[derive(Parser)]
#[command(name = "fencepost", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  fencepost sim                               every protocol, for ten seconds
  fencepost sim --protocol queue --seeds 10000
  fencepost sim --plant unfenced-verdict      see what a failure looks like
  fencepost replay failures/queue-7.json

Exit codes: 0 pass, 1 violation, 2 error, 3 divergence, 4 inconclusive";

#[derive(Subcommand)]
enum Command {
    /// Run seeds under turmoil, and shrink and save each distinct failure
    Sim(sim::Arguments),
    /// Run saved scenarios or one seed again, and tell the story
    Replay(replay::Arguments),
    /// Find a saved scenario again, once it no longer reaches what it was saved for
    Reach(reach::Arguments),
    /// Exhaust the interleavings of the real transactions, for small cases
    Explore(explore::Arguments),
    /// Hunt each planted fault, and say what caught it and how fast
    Faults(faults::Arguments),
    /// Exhaust the specs, gather evidence for each invariant, and write the auditor's report
    Spec(spec::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Operate a production database
    Db(db::Arguments),
    /// Run real replicas freely against real Postgres under faults, and check their history
    Stress(stress::Arguments),
    /// Judge a JSON Lines history from any system against a model
    Check(check::Arguments),
    /// Replay fresh seeds on real Postgres, and compare every statement
    Conform(conform::Arguments),
}

/// A command's report, or the message of an error: its cause and its cure.
type Outcome = Result<Report, Box<dyn std::error::Error + Send + Sync>>;

/// Runs the command line of this process.
pub fn main(subjects: &[Subject]) -> ExitCode {
    let matches = match Arguments::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => return print_usage_error(&error),
        Err(help) => return print_help(&help),
    };
    let arguments = match Arguments::from_arg_matches(&matches) {
        Ok(arguments) => arguments,
        Err(error) => return print_usage_error(&error),
    };
    let mut output = Output::new(arguments.json);
    let report = match refuse_misplaced_password(&matches) {
        Ok(()) => run_command(arguments.command, subjects, &mut output),
        Err(message) => Report::error(message),
    };
    report.print(output)
}

fn run_command(command: Command, subjects: &[Subject], output: &mut Output) -> Report {
    let outcome = match command.get_scratch_url().map(String::from) {
        Some(url) => scratch_reaper::run_with_reaper(&url, || command.run(subjects, output)),
        None => command.run(subjects, output),
    };
    outcome.unwrap_or_else(|error| Report::error(redact_message(&error.to_string())))
}

impl Command {
    fn run(self, subjects: &[Subject], output: &mut Output) -> Outcome {
        match self {
            Self::Sim(command) => command.run(subjects),
            Self::Replay(command) => command.run(subjects),
            Self::Reach(command) => command.run(subjects),
            Self::Explore(command) => command.run(subjects),
            Self::Faults(command) => command.run(subjects),
            Self::Spec(command) => command.run(subjects),
            Self::Completions { shell } => Ok(completions(shell)),
            Self::Db(command) => command.run(output),
            Self::Stress(command) => command.run(subjects),
            Self::Check(command) => command.run(subjects),
            Self::Conform(command) => command.run(subjects),
        }
    }

    /// The user's server, if the command creates scratch schemas on one.
    fn get_scratch_url(&self) -> Option<&str> {
        match self {
            Self::Replay(command) => command.on_postgres.postgres.as_ref()?.as_deref(),
            Self::Spec(command) => command.postgres.as_ref()?.as_deref(),
            Self::Stress(command) => command.postgres.as_ref()?.as_deref(),
            Self::Conform(command) => command.postgres.as_deref(),
            _ => None,
        }
    }
}

/// Prints the text of `--help` or `--version`.
fn print_help(help: &clap::Error) -> ExitCode {
    match check_stdout(help.print().and_then(|()| io::stdout().flush())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => Report::error(message).print(Output::new(false)),
    }
}

/// Clap quotes the arguments in its errors, so this prints the error of a redacted command line.
fn print_usage_error(original: &clap::Error) -> ExitCode {
    let arguments = redact_arguments(std::env::args_os());
    let error = Arguments::try_parse_from(&arguments)
        .err()
        .filter(|error| error.kind() == original.kind())
        .unwrap_or_else(|| clap::Error::new(original.kind()));
    if arguments.iter().any(|argument| argument == "--json") {
        let report = Report::error(error.to_string().trim_start_matches("error: "));
        return report.print(Output::new(true));
    }
    _ = error.print();
    Verdict::Error.into()
}

fn completions(shell: clap_complete::Shell) -> Report {
    let (mut script, mut report) = (Vec::new(), Report::default());
    clap_complete::generate(shell, &mut Arguments::command(), "fencepost", &mut script);
    report.say(String::from_utf8_lossy(&script));
    report
}

/// Keeps only the subjects in which `--plant` can be planted.
fn keep_hosts_of(subjects: &mut Vec<Subject>, plant: Option<&str>) -> Result<(), String> {
    let Some(plant) = plant else { return Ok(()) };
    let known: Vec<_> = subjects.iter().flat_map(|s| s.plants).map(|plant| plant.name).collect();
    subjects.retain(|subject| subject.plant(plant).is_ok());
    match subjects.is_empty() {
        true => Err(format!("unknown fault {plant:?}: choose from {}", known.join(", "))),
        false => Ok(()),
    }
}

/// What this program is called, for the commands that it suggests.
pub(crate) fn program() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_stem().map_or("fencepost".into(), |name| name.to_string_lossy().into())
}

/// The subject of this name.
fn subject<'a>(subjects: &'a [Subject], name: &str) -> Result<&'a Subject, String> {
    subjects.iter().find(|subject| subject.name == name).ok_or_else(|| {
        let names: Vec<_> = subjects.iter().map(|subject| subject.name).collect();
        format!("unknown protocol {name:?}: choose from {}", names.join(", "))
    })
}

/// The subject that `--protocol` names, or else all of them.
fn chosen(subjects: &[Subject], protocol: Option<&str>) -> Result<Vec<Subject>, String> {
    protocol.map_or(Ok(subjects.to_vec()), |name| Ok(vec![subject(subjects, name)?.clone()]))
}

/// A flag that the first Ctrl-C sets, from now on. The second ends the process.
fn interrupted() -> Arc<AtomicBool> {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let flag = Arc::new(AtomicBool::new(false));
        let own = flag.clone();
        // If the program has a handler already, that one decides.
        _ = ctrlc::set_handler(move || {
            if own.swap(true, Ordering::Relaxed) {
                std::process::exit(130);
            }
        });
        flag
    });
    FLAG.clone()
}
