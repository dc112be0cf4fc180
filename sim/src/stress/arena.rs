//! The server that all rounds share, and its killing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::{Counts, Error};
use crate::server::Server;

pub(super) struct Arena {
    pub url: String,
    pub counts: Mutex<Counts>,
    /// Only a server that was started for the test is ever killed.
    throwaway: Option<Arc<Server>>,
    uptime: Duration,
    /// Since when the server has been up, or why it is not. A kill holds the write lock.
    up_since: Arc<RwLock<Result<Instant, String>>>,
}

/// While this is held, the server is up.
pub(super) type Calm<'a> = RwLockReadGuard<'a, Result<Instant, String>>;

impl Arena {
    pub async fn open(url: Option<String>, uptime: Duration) -> Result<Self, Error> {
        let (url, throwaway) = match url {
            Some(url) => (url, None),
            None => {
                let server = Server::start().await?;
                (server.url().to_owned(), Some(Arc::new(server)))
            }
        };
        let up_since = Arc::new(RwLock::new(Ok(Instant::now())));
        Ok(Self { url, counts: Mutex::default(), throwaway, uptime, up_since })
    }

    pub fn description(&self) -> String {
        let given = "the given server, which is never killed";
        self.throwaway.as_ref().map_or(given, |server| server.description()).into()
    }

    /// Waits for the server to be up, and keeps it so.
    pub async fn calm(&self) -> Result<Calm<'_>, Error> {
        let calm = self.up_since.read().await;
        calm.clone()?;
        Ok(calm)
    }

    /// Kills and restarts the server in the background, if that is due and nobody needs calm.
    pub fn kill_if_due(&self) {
        let Some(server) = self.throwaway.clone() else { return };
        let Ok(mut up_since) = self.up_since.clone().try_write_owned() else { return };
        if up_since.as_ref().is_ok_and(|since| since.elapsed() >= self.uptime) {
            self.counts.lock().kills += 1;
            tokio::spawn(async move {
                let restarted = async { server.kill().await.and(server.restart().await) }.await;
                drop(server);
                *up_since = restarted.map(|()| Instant::now()).map_err(|error| error.to_string());
            });
        }
    }
}
