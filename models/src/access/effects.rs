//! What each change does to the model of credentials and snapshots.

use std::sync::Arc;

use fencepost_core::access::*;
use fencepost_core::quota::{Administer, Changed, Fate};
use fencepost_core::receipt::DEFAULT_WINDOW;
use fencepost_core::{Done, Text, Timestamp};

use super::state::*;

impl AccessSpec {
    /// Makes a change that was allowed. The ledger has made its part already.
    pub(super) fn change(&mut self, event: &Event, now: Timestamp) {
        match event {
            Event::Issue(Issue { credential, bound, .. }, _) => {
                let own = self
                    .keys
                    .values_mut()
                    .filter(|key| key.credential.account == credential.account);
                for key in own.filter(|key| bound.is_some() && !key.is_live(now)) {
                    key.has_made_room = true;
                }
                let (credential, revoked_at, used_at) = (credential.clone(), None, None);
                let key = Issued {
                    credential,
                    issued_at: now,
                    revoked_at,
                    has_made_room: false,
                    used_at,
                };
                self.keys.insert(key.credential.id, key);
                self.revision += 1;
            }
            Event::Revoke(call, _) => {
                let key = self.keys.get_mut(&call.credential).expect("the call was allowed");
                key.revoked_at = Some(now);
                let principal = key.credential.principal.clone();
                self.store(&principal, None);
                self.revision += 1;
            }
            Event::Publish(call, Ok(Done { value, .. })) => {
                self.store(&call.principal, Some(value.clone()));
                let left = Standing::Present(value.clone());
                self.calls.remember(
                    call.id,
                    Call::Publish(call.clone()),
                    left,
                    now + DEFAULT_WINDOW,
                );
            }
            Event::Remove(call, _) => {
                self.store(&call.principal, None);
                let left = self.standing(&call.principal);
                self.calls.remember(
                    call.id,
                    Call::Remove(call.clone()),
                    left,
                    now + DEFAULT_WINDOW,
                );
            }
            Event::Administer(call, Ok(Done { value, .. })) => self.republish(call, value, now),
            Event::Ingest(call, told) => {
                for (usage, fate) in call.events.iter().zip(&told.fates) {
                    let id = self.attributed(usage).filter(|_| *fate == Fate::Accepted);
                    if let Some(key) = id.and_then(|id| self.keys.get_mut(&id)) {
                        key.used_at =
                            key.used_at.max(Some(usage.occurred_at.unwrap_or(now).min(now)));
                    }
                }
            }
            Event::Forget(..) => self.calls.sweep(now),
            _ => {}
        }
    }

    fn republish(&mut self, call: &Administer, told: &Changed, now: Timestamp) {
        for name in self.affected(call).iter().filter(|name| !told.unreadable.contains(name)) {
            let old = self.principals[name].snapshot.clone().expect("it has a snapshot");
            let (status, class) = (told.after.status, told.after.class);
            let terms = Terms { status, class, ..old.terms.clone() };
            let budget = self.ledger.budget(&call.account, now).expect("the account exists");
            self.store(
                name,
                Some(Arc::new(Snapshot { generation: old.generation + 1, terms, budget })),
            );
        }
        self.head.epoch += u64::from(!told.unreadable.is_empty());
    }

    /// Stores a snapshot, or else a tombstone.
    fn store(&mut self, name: &Text, snapshot: Option<Arc<Snapshot>>) {
        let principal = self.principals.entry(name.clone()).or_default();
        match &snapshot {
            Some(snapshot) => principal.generation = snapshot.generation,
            None => {
                principal.generation += 1;
                principal.tombstone = principal.generation;
            }
        }
        self.head.position += 1;
        (principal.snapshot, principal.position) = (snapshot, self.head.position);
    }
}
