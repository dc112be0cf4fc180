//! How a transaction starts: its isolation level, and the settings that it runs under.

use fencepost_core::Span;
use fencepost_core::storage::{Mode, Patience};

/// With these, what is left to the planner is index probes in nested loops, planned once.
const PLANNER: [(&str, &str); 8] = [
    ("enable_indexscan", "on"),
    ("enable_nestloop", "on"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_sort", "off"),
    ("enable_incremental_sort", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
];

/// Starts the transactions of one connection.
#[derive(Clone, Copy, Default)]
pub struct Starter {
    /// Whether the server's session is this connection's alone. Settings then stay from one of the
    /// library's transactions to the next, which saves a tenth of a small call's time.
    pub is_direct: bool,
    /// Whether a begin sets `synchronous_commit`. If not, it has to be checked at each commit.
    pub sets_synchronous_commit: bool,
    /// The time-outs of the settings that have stayed, if any have.
    kept: Option<Patience>,
}

impl Starter {
    /// The starter for a session with this `synchronous_commit`.
    pub fn new(is_direct: bool, synchronous_commit: &str) -> Self {
        // It is set even if it is on, because a reload can turn it off under a live session. Any
        // other value is the operator's choice of how far a commit waits for standbys.
        let sets_synchronous_commit = matches!(synchronous_commit, "off" | "on");
        Self { is_direct, sets_synchronous_commit, kept: None }
    }

    /// Whether the session has this mode's settings already, so that one statement needs no begin.
    pub fn has_kept(self, mode: Mode) -> bool {
        match mode {
            Mode::Write(timeouts) => self.sets_synchronous_commit && self.kept == Some(timeouts),
            Mode::Snapshot(timeouts) => self.kept == Some(timeouts),
            Mode::Caller | Mode::Handler(_) => false,
        }
    }

    /// The simple query that starts the next transaction. It must be sent.
    pub fn begin(&mut self, mode: Mode) -> String {
        const READ_COMMITTED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
        let (begin, wanted) = match mode {
            Mode::Caller if self.sets_synchronous_commit => {
                ("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on", None)
            }
            Mode::Caller => (READ_COMMITTED, None),
            Mode::Handler(timeout) => return self.begin(Mode::Caller) + &limit_handler(timeout),
            Mode::Write(patience) => (READ_COMMITTED, Some(patience)),
            Mode::Snapshot(patience) => {
                ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", Some(patience))
            }
        };
        let Some(patience) = wanted.or(self.kept).filter(|_| wanted != self.kept) else {
            return begin.into();
        };
        let settings = self.settings(patience).map(|(name, value)| match wanted {
            Some(_) if self.is_direct => format!("; SET {name} = {value}"),
            Some(_) => format!("; SET LOCAL {name} = {value}"),
            None => format!("; RESET {name}"),
        });
        let settings: String = settings.collect();
        if !self.is_direct {
            return format!("{begin}{settings}");
        }
        self.kept = wanted;
        // They are committed first, or a rollback would take them back.
        format!("BEGIN{settings}; COMMIT; {begin}")
    }

    fn settings(self, patience: Patience) -> impl Iterator<Item = (&'static str, String)> {
        let time_outs = [
            ("lock_timeout", patience.lock),
            ("idle_in_transaction_session_timeout", patience.idle),
            // A session is not idle while its answer waits for a frozen client (ALL-8).
            ("tcp_user_timeout", patience.idle),
        ];
        let durable = self.sets_synchronous_commit.then_some(("synchronous_commit", "on"));
        let level = self.is_direct.then_some(("default_transaction_isolation", "'read committed'"));
        // Only a warning reports that a commit has stopped waiting for its standby.
        let warnings = [("client_min_messages", "warning")];
        let fixed = PLANNER.into_iter().chain(durable).chain(warnings).chain(level);
        let fixed = fixed.map(|(name, value)| (name, value.into()));
        time_outs.map(|(name, span)| (name, to_millis(span).to_string())).into_iter().chain(fixed)
    }
}

/// The statements that bound each wait in a [handler's transaction](Mode::Handler).
fn limit_handler(timeout: Span) -> String {
    let names = ["statement_timeout", "idle_in_transaction_session_timeout", "tcp_user_timeout"];
    names.map(|name| format!("; SET LOCAL {name} = {}", to_millis(timeout))).concat()
}

fn to_millis(span: Span) -> u64 {
    span.0.unsigned_abs().div_ceil(1_000).min(i32::MAX as u64)
}
