//! The command behind `bench/run`.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use fencepost_bench::case::Case;
use fencepost_bench::runner::Runner;
use fencepost_bench::{cases, chart, report};

/// That of the `fencepost` command. Every side uses it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Fencepost beside its peers. A ratio above 1 means that Fencepost is better.
#[derive(Parser)]
#[command(bin_name = "bench/run")]
struct Arguments {
    /// Cases such as enqueue-64, or families such as enqueue [default: all that have a goal]
    #[arg(value_name = "CASE")]
    cases: Vec<String>,
    /// Print one JSON array in place of the table
    #[arg(long)]
    json: bool,
    /// Work in scratch databases on this server in place of a throwaway one
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Draw the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let cases = select(&arguments)?;
    let mut runner = Runner::new(arguments.postgres)?;
    let mut comparisons = Vec::new();
    for case in &cases {
        comparisons.extend(runner.compare(case)?);
    }
    if arguments.json {
        println!("{}", serde_json::to_string_pretty(&comparisons)?);
    } else {
        print!("{}", report::table(&comparisons));
    }
    Ok(arguments.chart.map_or(Ok(()), |file| fs::write(file, chart::svg(&comparisons)))?)
}

fn select(arguments: &Arguments) -> Result<Vec<Case>> {
    let mut cases = cases::all();
    let names = |case: &Case, name: &str| {
        case.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    let known = cases.iter().map(|case| &*case.name).collect::<Vec<_>>().join(", ");
    for name in &arguments.cases {
        ensure!(cases.iter().any(|case| names(case, name)), "no case {name}; there are {known}");
    }
    if arguments.cases.is_empty() {
        cases.retain(|case| case.goal.is_some());
    } else {
        cases.retain(|case| arguments.cases.iter().any(|name| names(case, name)));
    }
    Ok(cases)
}
