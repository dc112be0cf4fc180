//! Removing a command's scratch schemas from the user's server when its process is killed.
//!
//! A [`Reaper`] waits for the process to end, and then runs the same command line again with
//! [`RUN_VARIABLE`] set, which makes it only remove the schemas. A signal handler could not do this
//! while other threads still create tables, nor after `SIGKILL`.

use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use super::{Outcome, Report};
use crate::server::reaper::Reaper;
use crate::server::run_lock::RunId;
use crate::server::{connect, orphans};

/// Holds the id of the run whose schemas are to be removed.
const RUN_VARIABLE: &str = "FENCEPOST_REAP_RUN";
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `command`, which creates scratch schemas at `url`, or else acts as its reaper.
pub fn run_with_reaper(url: &str, command: impl FnOnce() -> Outcome) -> Outcome {
    if let Some(run) = env::var(RUN_VARIABLE).ok().and_then(|text| RunId::parse(&text)) {
        return remove_schemas(url, run).map_err(|error| {
            format!("scratch schemas are left for the next run to remove: {error}").into()
        });
    }
    // Where there is no shell, the next run removes the schemas.
    let reaper = spawn_reaper();
    let outcome = command();
    if let Ok(reaper) = reaper {
        reaper.dismiss();
    }
    outcome
}

fn spawn_reaper() -> io::Result<Reaper> {
    let program = env::current_exe()?;
    Reaper::spawn(r#"exec "$@""#, |shell| {
        shell.arg(program).args(env::args_os().skip(1));
        shell.env(RUN_VARIABLE, RunId::get_current().to_string());
        // Whoever reads standard error to its end thereby waits for the removal.
        shell.stderr(Stdio::inherit());
    })
}

fn remove_schemas(url: &str, run: RunId) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let removal = async { orphans::remove_run(&connect(url).await?, run).await };
        tokio::time::timeout(REMOVAL_TIMEOUT, removal)
            .await
            .map_err(|_| format!("the server did not answer in {REMOVAL_TIMEOUT:?}"))??;
        Ok(Report::default())
    })
}
