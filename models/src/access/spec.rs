//! What each call about credentials and snapshots may answer, and what always holds.

use std::{collections::BTreeSet, sync::Arc};

use fencepost_core::access::*;
use fencepost_core::quota::{Administer, Changed, Fate, Ingest};
use fencepost_core::{Done, Timestamp};

use super::{about::*, state::*};
use crate::common::ALL_2;
use crate::quota::QuotaSpec;
use crate::{About, Moment, Spec, Verdict, require};

type Told<T> = Result<Done<T>, Refusal>;

impl Spec for AccessSpec {
    type Protocol = Access;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        of_ledger(event).map_or(Ok(()), |event| self.ledger.check(&event, at))?;
        match event {
            Event::Issue(call, told) => {
                let real = self.issue(call, at.now);
                let (broken, problem) = match (told, real) {
                    (Ok(_), Err(Refusal::AtBound { .. })) => (ACC_1, "an issue passed its bound"),
                    (Err(Refusal::AtBound { .. }), _) => (ACC_1, "a bound was misapplied"),
                    _ => (ACC_2, "an issue was misjudged"),
                };
                require!(broken, *told == real, "{problem}");
            }
            Event::Revoke(call, told) => {
                require!(ACC_2, *told == self.revoke(call, at.now), "a revocation was misjudged");
            }
            Event::Publish(call, told) => {
                let left = told.clone().map(|done| with(done, Standing::Present));
                let afresh = || self.check_publish(call, told, at.now);
                self.calls.check(&call.id, &Call::Publish(call.clone()), &left, afresh)?;
            }
            Event::Remove(call, told) => {
                let left =
                    told.map(|done| with(done, |generation| Standing::Revoked { generation }));
                self.calls.check(&call.id, &Call::Remove(call.clone()), &left, || {
                    require!(
                        ACC_4,
                        *told == Ok(self.removal(call)),
                        "a tombstone is not the next generation"
                    );
                    Ok(())
                })?;
            }
            Event::Credentials(call, told) => {
                require!(ACC_3, *told == self.page(call, at.now), "a page shows no real moment");
            }
            Event::LastUse(call, told) => {
                require!(ACC_9, *told == self.activity(&call.credential), "the activity is wrong");
            }
            Event::Resolve(call, told) => {
                require!(
                    ACC_8,
                    *told == self.standing(&call.principal),
                    "that is not what is stored"
                );
            }
            Event::Principals(call, told) => {
                require!(ACC_8, *told == self.listing(call), "the list is not what is stored");
            }
            Event::Changes(call, told) => {
                require!(ACC_10, *told == self.feed(call), "a subscriber was misinformed");
            }
            Event::Administer(call, Ok(Done { value, repeat: false })) => {
                self.check_republish(call, value, at)?
            }
            Event::Ingest(call, told) => {
                let is_counted = told.unattributed == self.unattributed(call, &told.fates);
                require!(ACC_9, is_counted, "events without a credential were miscounted");
            }
            _ => {}
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Issue(_, told) | Event::Revoke(_, told) => {
                matches!(told, Ok(Done { repeat: false, .. }))
            }
            Event::Publish(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Remove(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            _ => of_ledger(event).is_some_and(|event| QuotaSpec::changes(&event)),
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        of_ledger(event).inspect(|event| self.ledger.apply(event, at));
        self.change(event, at.now);
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        let principals: BTreeSet<_> =
            after.keys.values().map(|key| &key.credential.principal).collect();
        require!(ACC_2, principals.len() == after.keys.len(), "two credentials share a principal");
        for (id, old) in &before.keys {
            let new = &after.keys[id];
            require!(
                ACC_2,
                old.revoked_at.is_none() || old.revoked_at == new.revoked_at,
                "a revocation was undone"
            );
            require!(ACC_9, old.used_at <= new.used_at, "activity moved back");
        }
        let revoked = after.keys.values().filter(|key| key.revoked_at.is_some()).count();
        require!(
            ACC_3,
            after.revision as usize == after.keys.len() + revoked,
            "the revision is off"
        );
        for (name, old) in &before.principals {
            let new = &after.principals[name];
            require!(
                ACC_4,
                new == old || new.generation > old.generation,
                "{name:?} changed without rising"
            );
        }
        for (name, Principal { snapshot, .. }) in &after.principals {
            let Some(Snapshot { terms, .. }) = snapshot.as_deref() else { continue };
            let key = after.key_of(name);
            require!(
                ACC_5,
                key.is_none_or(|key| key.revoked_at.is_none()),
                "{name:?} outlived its credential"
            );
            let was_corrupt = after.head.epoch > 0;
            require!(
                ACC_6,
                after.agrees(terms) || was_corrupt,
                "{name:?} disagrees with its account"
            );
            let own = key
                .filter(|key| key.credential.account == terms.account)
                .map(|key| key.credential.id);
            require!(
                ACC_7,
                terms.credential.is_none() || terms.credential == own,
                "{name:?} is misbound"
            );
        }
        Ok(())
    }
}

fn with<T>(done: Done<T>, standing: impl FnOnce(T) -> Standing) -> Done<Standing> {
    Done { value: standing(done.value), repeat: done.repeat }
}

impl AccessSpec {
    pub(super) fn issue(
        &self,
        Issue { credential, bound, .. }: &Issue,
        now: Timestamp,
    ) -> Told<Timestamp> {
        let live = self.live(&credential.account, now);
        match self.keys.get(&credential.id) {
            Some(key) if key.credential == *credential => Ok(Done::repeat(key.issued_at)),
            Some(_) => Err(Refusal::Conflict),
            None if self.ledger.account(&credential.account).is_none() => {
                Err(Refusal::UnknownAccount)
            }
            None if self.key_of(&credential.principal).is_some() => Err(Refusal::PrincipalTaken),
            None if bound.is_some_and(|bound| live >= bound) => Err(Refusal::AtBound { live }),
            None => Ok(Done::first(now)),
        }
    }

    pub(super) fn revoke(&self, call: &Revoke, now: Timestamp) -> Told<Timestamp> {
        let key = self.keys.get(&call.credential).ok_or(Refusal::UnknownCredential)?;
        Ok(key.revoked_at.map_or(Done::first(now), Done::repeat))
    }

    pub(super) fn removal(&self, call: &Remove) -> Done<u64> {
        Done::first(self.principals.get(&call.principal).map_or(0, |known| known.generation) + 1)
    }

    /// The answer to a publish that is not a repeat.
    pub(super) fn publish(&self, call: &Publish, now: Timestamp) -> Told<Arc<Snapshot>> {
        let mut terms = call.terms.clone();
        let account = self.ledger.account(&terms.account).ok_or(Refusal::UnknownAccount)?;
        let key = self.key_of(&call.principal);
        if let Some(id) = terms.credential {
            let own = key
                .filter(|key| (key.credential.id, &key.credential.account) == (id, &terms.account));
            let own = own.ok_or(Refusal::WrongCredential)?;
            if !own.is_live(now) {
                return Err(Refusal::DeadCredential);
            }
            terms.valid_until =
                own.credential.expires_at.into_iter().fold(terms.valid_until, Ord::min);
        }
        let present = self.principals.get(&call.principal).cloned().unwrap_or_default();
        let generation = call.generation.unwrap_or(present.generation + 1);
        if key.is_some_and(|key| key.revoked_at.is_some()) {
            return Err(Refusal::DeadCredential);
        } else if call.seen < present.tombstone {
            return Err(Refusal::Removed { generation: present.tombstone });
        } else if generation <= present.generation {
            return Err(Refusal::Superseded { generation: present.generation });
        } else if !self.agrees(&terms) {
            return Err(Refusal::Disagrees { status: account.status, class: account.class });
        }
        let budget = self.ledger.budget(&terms.account, now).expect("the account exists");
        Ok(Done::first(Arc::new(Snapshot { generation, terms, budget })))
    }

    fn check_publish(&self, call: &Publish, told: &Told<Arc<Snapshot>>, now: Timestamp) -> Verdict {
        let (broken, problem) = match (told, self.publish(call, now)) {
            (_, real) if *told == real => return Ok(()),
            (Ok(_), Err(Refusal::Removed { .. } | Refusal::DeadCredential)) => {
                (ACC_5, "a publish brought a revoked principal back")
            }
            (Ok(_), Err(Refusal::Disagrees { .. })) => {
                (ACC_6, "a snapshot disagrees with its account")
            }
            (Ok(_), Err(Refusal::WrongCredential)) => {
                (ACC_7, "a snapshot is bound to another's credential")
            }
            (Ok(told), Ok(real)) if told.value.generation == real.value.generation => {
                (ACC_8, "a snapshot has other terms or another budget than it should")
            }
            (Ok(_), _) => (ACC_4, "a snapshot has the wrong generation"),
            (Err(_), _) => (ALL_2, "a publish was refused for the wrong reason"),
        };
        Err(broken.broken(problem))
    }

    fn check_republish(&self, call: &Administer, told: &Changed, at: Moment) -> Verdict {
        let affected = self.affected(call);
        let is_excused = told.unreadable.iter().all(|name| at.damaged && affected.contains(name));
        require!(ACC_6, is_excused, "a sound snapshot was passed over");
        let is_whole = told.republished as usize + told.unreadable.len() == affected.len();
        require!(ACC_6, is_whole, "a change of an account missed one of its snapshots");
        Ok(())
    }

    pub(super) fn unattributed(&self, call: &Ingest, fates: &[Fate]) -> u32 {
        let accepted = call.events.iter().zip(fates).filter(|(_, fate)| **fate == Fate::Accepted);
        accepted.filter(|(usage, _)| self.attributed(usage).is_none()).count() as u32
    }
}
