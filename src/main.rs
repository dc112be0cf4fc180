//! The `fencepost` command.

/// Simulations spend much of their time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fencepost_sim::cli::main(&fencepost_sim::workloads::all())
}
