//! Cleaning that survives the death of this process.

use std::io::{self, PipeWriter};
use std::process::{Child, Command, Stdio};

/// A shell that waits for a pipe to close and then runs a script.
///
/// The pipe closes when the reaper is dropped or this process ends, even by `SIGKILL`. So no signal
/// handler is needed, and Ctrl-C stays the program's own to handle.
pub(crate) struct Reaper {
    shell: Child,
    lifeline: Option<PipeWriter>,
}

impl Reaper {
    /// `configure` adds the script's arguments, `$1` onwards, and may change its user.
    pub(crate) fn spawn(script: &str, configure: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        let mut shell = Command::new("sh");
        let script = format!("trap '' HUP INT TERM; read -r _; {script}");
        shell.args(["-c", &script, "fencepost-reaper"]);
        shell.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
        // Outside our process group, it outlives a signal sent to the whole group.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        configure(&mut shell);
        Ok(Self { shell: shell.spawn()?, lifeline: Some(lifeline) })
    }

    /// Holds the script back until `command` has ended too, so that it never cleans under its feet.
    pub(super) fn wait_for(&self, command: &mut Command) -> io::Result<()> {
        if let Some(lifeline) = &self.lifeline {
            command.stdin(lifeline.try_clone()?);
        }
        Ok(())
    }

    /// Ends the shell without running the script.
    pub(crate) fn dismiss(mut self) {
        let _ = self.shell.kill();
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = self.shell.wait();
    }
}
