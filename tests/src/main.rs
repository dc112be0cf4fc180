//! The `fencepost` command, for the tests to run.

fn main() -> std::process::ExitCode {
    fencepost_sim::cli::main(&fencepost_sim::workloads::all())
}
