//! The decisions about credentials and snapshots: pure functions of their rows.

use super::tables::{ActivityRow, CredentialRow, SnapshotRow};
use super::{Credential, Listed, Publish, Refusal, Snapshot, Standing};
use crate::quota::tables::AccountRow;
use crate::{Text, Timestamp};

impl CredentialRow {
    pub(super) fn new(credential: &Credential, issued_at: Timestamp) -> Self {
        let Credential { id, account, principal, digest, expires_at } = credential.clone();
        let (live_until, revoked_at) = (expires_at.or(Some(Timestamp::MAX)), None);
        Self { id, account, principal, digest, expires_at, issued_at, revoked_at, live_until }
    }

    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        self.live_until > Some(now)
    }

    pub(super) fn listed(&self, now: Timestamp) -> Listed {
        let Self { issued_at, revoked_at, .. } = *self;
        Listed { credential: self.into(), issued_at, revoked_at, is_live: self.is_live(now) }
    }
}

impl ActivityRow {
    /// Moves it forward (ACC-9). A time to come would hide all use until then.
    pub(crate) fn note_use(&mut self, occurred_at: Option<Timestamp>, now: Timestamp) {
        self.used_at = self.used_at.max(Some(occurred_at.map_or(now, |time| time.min(now))));
    }
}

impl SnapshotRow {
    pub(super) fn blank(principal: &Text) -> Self {
        let principal = principal.clone();
        Self { principal, position: 0, tombstone: 0, account: None, snapshot: None }
    }

    fn generation(&self) -> u64 {
        self.snapshot.as_ref().map_or(self.tombstone, |snapshot| snapshot.generation)
    }

    pub(super) fn standing(self) -> Standing {
        match self.snapshot {
            Some(snapshot) => Standing::Present(snapshot.into()),
            None => Standing::Revoked { generation: self.tombstone },
        }
    }

    pub(super) fn removed(&self) -> Self {
        Self { tombstone: self.generation() + 1, ..Self::blank(&self.principal) }
    }

    pub(super) fn with(&self, snapshot: Snapshot) -> Self {
        let (account, tombstone) = (Some(snapshot.terms.account.clone()), self.tombstone);
        Self { tombstone, account, snapshot: Some(snapshot), ..Self::blank(&self.principal) }
    }

    /// The next generation of a live snapshot, in agreement with its account (ACC-6).
    pub(super) fn following(&self, account: &AccountRow, now: Timestamp) -> Option<Self> {
        let mut terms = self.snapshot.clone()?.terms;
        (terms.status, terms.class) = (account.status, account.class);
        let (generation, budget) = (self.generation() + 1, account.budget(now));
        Some(self.with(Snapshot { generation, terms, budget }))
    }
}

impl Publish {
    /// The snapshot to store, given the principal's row and its credential, if it has one.
    pub(super) fn decide(
        &self,
        present: &SnapshotRow,
        credential: Option<&CredentialRow>,
        account: &AccountRow,
        now: Timestamp,
    ) -> Result<Snapshot, Refusal> {
        let mut terms = self.terms.clone();
        if let Some(id) = terms.credential {
            let own = credential.filter(|row| row.id == id && row.account == terms.account);
            let live_until = own.ok_or(Refusal::WrongCredential)?.live_until;
            let live_until =
                live_until.filter(|&until| now < until).ok_or(Refusal::DeadCredential)?;
            terms.valid_until = terms.valid_until.min(live_until);
        }
        let (status, class) = (account.status, account.class);
        let generation = self.generation.unwrap_or(present.generation() + 1);
        if credential.is_some_and(|credential| credential.revoked_at.is_some()) {
            Err(Refusal::DeadCredential)
        } else if present.tombstone > self.seen {
            Err(Refusal::Removed { generation: present.tombstone })
        } else if generation <= present.generation() {
            Err(Refusal::Superseded { generation: present.generation() })
        } else if (terms.status, terms.class) != (status, class) {
            Err(Refusal::Disagrees { status, class })
        } else {
            Ok(Snapshot { generation, terms, budget: account.budget(now) })
        }
    }
}
