//! The advisory lock by which a process shows that its scratch schemas are in use.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;
use std::{fmt, thread};

use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::{Error, connect};

const SCHEMA_PREFIX: &str = "fencepost_scratch_";
/// How often the lock's connection is checked, and how soon a lost one is opened again.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The random id of a process. It is in the names of its scratch schemas, and is its lock's key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunId(u64);

impl RunId {
    pub fn get_current() -> Self {
        static CURRENT: LazyLock<u64> = LazyLock::new(rand::random);
        Self(*CURRENT)
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }

    /// What the names of the run's schemas start with. A serial number follows.
    pub fn format_schema_prefix(self) -> String {
        format!("{SCHEMA_PREFIX}{self}_")
    }

    /// The run that gives a schema the name `schema`, if any does.
    pub fn from_schema_name(schema: &str) -> Option<Self> {
        let (id, serial) = schema.strip_prefix(SCHEMA_PREFIX)?.split_once('_')?;
        let serial: u64 = serial.parse().ok()?;
        Self::parse(id).filter(|run| schema == format!("{}{serial}", run.format_schema_prefix()))
    }

    /// Whether the run holds its lock in the database of `client`.
    pub async fn is_locked(self, client: &Client) -> Result<bool, Error> {
        let probe = "SELECT NOT pg_try_advisory_xact_lock($1)";
        Ok(client.query_typed_one(probe, &[(&self.0.cast_signed(), Type::INT8)]).await?.get(0))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// This process's lock in one database, held until the value is dropped or the process ends.
///
/// It has a thread of its own, because a schema may outlive the runtime that created it.
pub(super) struct RunLock {
    /// The result of the first attempt to take the lock.
    acquired: Shared<oneshot::Receiver<Result<(), String>>>,
    _release_on_drop: oneshot::Sender<()>,
}

impl RunLock {
    /// Takes the lock in the database at `url`, or shares it if this process has it already.
    pub async fn acquire(url: &str) -> Result<Arc<Self>, Error> {
        let lock = Self::get_or_spawn(url)?;
        let acquired = lock.acquired.clone().await.map_err(|error| error.to_string()).flatten();
        acquired.map_err(|reason| Error::refused("take the scratch schemas' lock", reason))?;
        Ok(lock)
    }

    fn get_or_spawn(url: &str) -> Result<Arc<Self>, Error> {
        static LOCKS: Mutex<BTreeMap<String, Weak<RunLock>>> = Mutex::new(BTreeMap::new());
        let mut locks = LOCKS.lock();
        if let Some(lock) = locks.get(url).and_then(Weak::upgrade) {
            return Ok(lock);
        }
        let lock = Arc::new(Self::spawn_holder(url.to_owned())?);
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks.insert(url.to_owned(), Arc::downgrade(&lock));
        Ok(lock)
    }

    fn spawn_holder(url: String) -> Result<Self, Error> {
        let (acquired_sender, acquired) = oneshot::channel();
        let (release_sender, released) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::system("start a runtime"))?;
        thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = released => {}
                    () = hold_lock(&url, acquired_sender) => {}
                }
            })
        });
        Ok(Self { acquired: acquired.shared(), _release_on_drop: release_sender })
    }
}

/// Takes the lock, reports that to `acquired`, and takes it again whenever its connection is lost.
async fn hold_lock(url: &str, acquired: oneshot::Sender<Result<(), String>>) {
    let mut connection = connect_and_lock(url).await;
    _ = acquired.send(connection.as_ref().map(drop).map_err(Error::to_string));
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if connection.as_ref().ok().is_none_or(Client::is_closed) {
            connection = connect_and_lock(url).await;
        }
    }
}

/// The lock belongs to a transaction, because a pooler would hand a session's lock on to others.
/// That transaction has no snapshot and no id, so it does not hold vacuum back. The lock is shared,
/// so the server's side of a lost connection does not block the next.
async fn connect_and_lock(url: &str) -> Result<Client, Error> {
    let client = connect(url).await?;
    let key = RunId::get_current().0.cast_signed();
    let sql = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
         SET LOCAL application_name = '{SCHEMA_PREFIX}lock';
         SELECT set_config(name, '0', true) FROM pg_settings
             WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout');
         SELECT pg_advisory_xact_lock_shared({key})"
    );
    client.batch_execute(&sql).await?;
    Ok(client)
}
