//! What the model of credentials and snapshots remembers, and what its reads show.

use std::{collections::BTreeMap, sync::Arc};

use fencepost_core::access::*;
use fencepost_core::{Id, Text, Timestamp, quota};

use crate::byte_budget::ByteBudget;
use crate::{Memory, quota::QuotaSpec};

/// The ledger, and the credentials and snapshots of its accounts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessSpec {
    pub(super) ledger: QuotaSpec,
    pub(super) keys: BTreeMap<Id, Issued>,
    pub(super) principals: BTreeMap<Text, Principal>,
    pub(super) revision: u64,
    /// The latest change.
    pub(super) head: Cursor,
    /// Publishes and removals, each with the standing that it left.
    pub(super) calls: Memory<Id, Call, Standing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Issued {
    pub credential: Credential,
    pub issued_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// Whether an issue has counted it as expired, which no clock can undo.
    pub has_made_room: bool,
    pub used_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Principal {
    pub generation: u64,
    pub snapshot: Option<Arc<Snapshot>>,
    /// The generation of its latest tombstone.
    pub tombstone: u64,
    pub position: u64,
}

impl Principal {
    /// The length of its snapshot as JSON, which counts toward a page's byte limit.
    fn count_bytes(&self) -> usize {
        let json = self.snapshot.as_ref().and_then(|snapshot| serde_json::to_vec(snapshot).ok());
        json.map_or(0, |json| json.len())
    }
}

impl Issued {
    pub fn is_live(&self, now: Timestamp) -> bool {
        let has_expired = self.credential.expires_at.is_some_and(|expires_at| expires_at <= now);
        self.revoked_at.is_none() && !self.has_made_room && !has_expired
    }
}

/// The event as the ledger knows it, if it is one of the ledger's.
pub(super) fn of_ledger(event: &Event) -> Option<quota::Event> {
    Some(match event.clone() {
        Event::Administer(call, told) => quota::Event::Administer(call, told),
        Event::Trade(call, told) => quota::Event::Trade(call, told),
        Event::Ingest(call, told) => quota::Event::Ingest(call, told),
        Event::Reclaim(call, told) => quota::Event::Reclaim(call, told),
        Event::Roll(call, told) => quota::Event::Roll(call, told),
        Event::Prune(call, told) => quota::Event::Prune(call, told),
        Event::Forget(call, told) => quota::Event::Forget(call, told),
        _ => return None,
    })
}

impl AccessSpec {
    pub(super) fn live(&self, account: &Text, now: Timestamp) -> u32 {
        let own = self.keys.values().filter(|key| key.credential.account == *account);
        own.filter(|key| key.is_live(now)).count() as u32
    }

    pub(super) fn key_of(&self, principal: &Text) -> Option<&Issued> {
        self.keys.values().find(|key| key.credential.principal == *principal)
    }

    /// The credential of its own account that an event names.
    pub(super) fn attributed(&self, usage: &quota::Usage) -> Option<Id> {
        let key = self.keys.get(&usage.credential?)?;
        (key.credential.account == usage.account).then_some(key.credential.id)
    }

    /// The principals whose snapshots an administrative call republishes.
    pub(super) fn affected(&self, call: &quota::Administer) -> Vec<Text> {
        use quota::Change::{SetClass, SetStatus};
        let republishes = matches!(call.change, SetStatus { .. } | SetClass { .. });
        let own = self.principals.iter().filter(|(_, principal)| {
            republishes
                && principal.snapshot.as_ref().is_some_and(|s| s.terms.account == call.account)
        });
        own.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn agrees(&self, Terms { account, status, class, .. }: &Terms) -> bool {
        self.ledger
            .account(account)
            .is_some_and(|real| (real.status, real.class) == (*status, *class))
    }

    pub(super) fn standing(&self, name: &Text) -> Standing {
        match self.principals.get(name) {
            None => Standing::Unknown,
            Some(Principal { snapshot: None, generation, .. }) => {
                Standing::Revoked { generation: *generation }
            }
            Some(Principal { snapshot: Some(snapshot), .. }) if self.agrees(&snapshot.terms) => {
                Standing::Present(snapshot.clone())
            }
            // It was corrupt when its account changed.
            Some(_) => Standing::Unreadable,
        }
    }

    pub(super) fn activity(&self, id: &Id) -> Activity {
        let key = self.keys.get(id);
        key.map_or(Activity::Unknown, |key| {
            key.used_at.map_or(Activity::NeverUsed, Activity::UsedAt)
        })
    }

    pub(super) fn page(&self, call: &Credentials, now: Timestamp) -> CredentialPage {
        let seen = self.keys.values().filter(|Issued { credential, .. }| {
            Some(credential.id) > call.after
                && call.account.as_ref().is_none_or(|account| *account == credential.account)
        });
        let seen: Vec<_> = seen.take(call.limit as usize).collect();
        let next =
            seen.last().filter(|_| seen.len() == call.limit as usize).map(|key| key.credential.id);
        let shown = seen.into_iter().filter(|key| call.account.is_some() || key.is_live(now));
        let credentials = shown.map(|key @ Issued { issued_at, revoked_at, .. }| Listed {
            credential: key.credential.clone(),
            issued_at: *issued_at,
            revoked_at: *revoked_at,
            is_live: key.is_live(now),
        });
        CredentialPage { revision: self.revision, credentials: credentials.collect(), next }
    }

    pub(super) fn listing(&self, call: &Principals) -> Vec<(Text, Standing)> {
        let mut budget = ByteBudget::new(call.max_bytes);
        let listed = self.principals.iter().filter(|(name, _)| Some(*name) > call.after.as_ref());
        let listed = listed.take_while(|(_, principal)| budget.admit_row(principal.count_bytes()));
        listed
            .take(call.limit as usize)
            .map(|(name, _)| (name.clone(), self.standing(name)))
            .collect()
    }

    pub(super) fn feed(&self, call: &Changes) -> Feed {
        let Cursor { epoch, position: head } = self.head;
        let after = call.after.filter(|after| after.epoch == epoch && after.position <= head);
        let from = after.map_or(0, |after| after.position);
        let mut changed: Vec<_> =
            self.principals.iter().filter(|(_, p)| p.position > from).collect();
        changed.sort_by_key(|(_, principal)| principal.position);
        changed.truncate(call.limit as usize);
        let mut budget = ByteBudget::new(call.max_bytes);
        changed.retain(|(_, principal)| budget.admit_row(principal.count_bytes()));
        let position = changed.last().map_or(head, |(_, principal)| principal.position);
        Feed {
            resynchronise: after.is_none(),
            changes: changed.iter().map(|&(name, _)| (name.clone(), self.standing(name))).collect(),
            cursor: Cursor { epoch, position },
            is_current: position == head,
        }
    }
}
