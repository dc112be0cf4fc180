//! The audit trail: records that commit with the work they describe.

use std::time::Duration;

use fencepost_core::audit::{Append, Configure, Prune, ReadPage};
pub use fencepost_core::audit::{Entry, Fingerprint, Metadata, Page, Record};

use crate::paging::read_full_page;
use crate::{Client, Conflict, Done, Enclosing, Error, Timestamp};

/// When an entry was first put on record, or why it was not.
pub type Appended = Result<Done<Timestamp>, Error<Conflict>>;

/// The schema's one audit trail.
#[derive(Clone, Debug)]
pub struct Audit {
    client: Client,
}

impl Client {
    /// The audit trail.
    pub fn audit(&self) -> Audit {
        Audit { client: self.clone() }
    }
}

impl Audit {
    /// Adds a record that exists exactly if the caller's transaction commits (AUD-1). The same id
    /// with another entry is a conflict.
    pub async fn append_in(&self, transaction: &mut impl Enclosing, entry: Entry) -> Appended {
        entry.check()?;
        let deadline = self.client.elapsed() + self.client.options().deadline;
        let id =
            self.client.until(deadline, transaction.id()).await.ok_or(Error::TimedOut(None))?;
        let append = Append { entry, transaction: id.map_err(Error::Database)? };
        Error::flatten(self.client.call_in(transaction, append).await)
    }

    /// Adds a record of something that has no transaction, such as a request that was refused.
    pub async fn append(&self, entry: Entry) -> Appended {
        self.client.ask(Append { transaction: entry.id, entry }).await
    }

    /// Lists committed records. A record bears the time of its append, not of its commit, so one
    /// whose transaction is still open may yet appear behind a page that was already read.
    ///
    /// A page with over 4 MiB of metadata takes several reads, each with its own deadline.
    pub async fn page(&self, page: Page) -> Result<Vec<Record>, Error> {
        let read = |last: Option<&Record>, limit| {
            let page = last.into_iter().fold(Page { limit, ..page.clone() }, Page::following);
            self.client.call(ReadPage { page, max_bytes: None })
        };
        read_full_page(page.limit, read, |record| record.entry.metadata.0.len()).await
    }

    /// Removes up to `limit` records whose retention has ended, and says how many. Nothing else
    /// ever removes one.
    pub async fn prune(&self, limit: u32) -> Result<usize, Error> {
        self.client.call(Prune { limit }).await.map(|removed| removed.len())
    }

    /// Sets how long the records appended from now on are kept: at least a day, by default 90.
    /// A record that exists never changes, and neither does its retention.
    pub async fn set_retention(&self, retention: Duration) -> Result<(), Error<Conflict>> {
        let (id, retention) = (self.client.fresh_id(), retention.into());
        self.client.ask(Configure { id, retention }).await.map(drop)
    }
}
