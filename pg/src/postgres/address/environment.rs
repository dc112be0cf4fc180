//! The sources of defaults outside the connection string: `PG*` variables and the home directory.

use std::env::{self, VarError};
use std::path::PathBuf;

use parking_lot::Mutex;

use super::options::Options;

/// The ports of the live [`IsolatedPort`]s.
static ISOLATED_PORTS: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// While this lives, this process ignores `PG*` variables and the home directory's files when it
/// connects to one port of 127.0.0.1. They describe the user's server, not a throwaway one.
///
/// The URL cannot say this itself, because other drivers refuse options that they do not know.
#[derive(Debug)]
pub struct IsolatedPort(u16);

impl IsolatedPort {
    /// Isolates `port` from the environment.
    pub fn new(port: u16) -> Self {
        ISOLATED_PORTS.lock().push(port);
        Self(port)
    }
}

impl Drop for IsolatedPort {
    fn drop(&mut self) {
        let mut ports = ISOLATED_PORTS.lock();
        if let Some(index) = ports.iter().position(|&port| port == self.0) {
            ports.swap_remove(index);
        }
    }
}

/// What applies to a connection string.
pub enum Environment {
    Process,
    Empty,
}

impl Environment {
    /// The process's environment, unless `options` names only [isolated](IsolatedPort) ports.
    pub fn select(options: &Options) -> Self {
        let hosts = options.get("hostaddr").or(options.get("host")).unwrap_or_default();
        let isolated_ports = ISOLATED_PORTS.lock();
        let is_isolated = |port: &str| port.parse().is_ok_and(|p| isolated_ports.contains(&p));
        if hosts.split(',').all(|host| host == "127.0.0.1")
            && options.get("port").unwrap_or_default().split(',').all(is_isolated)
        {
            return Self::Empty;
        }
        Self::Process
    }

    /// A variable's value, unless it is unset or empty.
    pub fn get_variable(&self, name: &str) -> Result<Option<String>, String> {
        match (self, env::var(name)) {
            (Self::Empty, _) | (_, Err(VarError::NotPresent)) => Ok(None),
            (_, Err(VarError::NotUnicode(_))) => Err(format!("{name} is not valid UTF-8")),
            (_, Ok(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
        }
    }

    /// The path of one of libpq's per-user files, given its name under the home directory on Unix.
    pub fn get_user_file(&self, name: &str) -> Option<PathBuf> {
        match self {
            Self::Empty => None,
            Self::Process if cfg!(windows) => {
                let name =
                    name.trim_start_matches(".postgresql/").replace(".pgpass", "pgpass.conf");
                Some(PathBuf::from(env::var_os("APPDATA")?).join("postgresql").join(name))
            }
            Self::Process => Some(env::home_dir()?.join(name)),
        }
    }
}
