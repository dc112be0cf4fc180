//! The rare situations of credentials and snapshots, the ways a call might go, and a world small
//! enough to exhaust.

use fencepost_core::access::*;
use fencepost_core::quota::{self, Actor, Administer, Change, Fate, Opening, Quota, Status};
use fencepost_core::{Conflict, Done, Id, Protocol, Text, Timestamp};

use super::{about::*, state::*};
use crate::common::{ALL_2, ALL_4};
use crate::{Moment, Probe, Search, probes};

probes! {
    AT_BOUND tests ACC_1: "an issue was refused at its bound beside other work";
    REPEATED_AT_BOUND tests ACC_1: "an issue was repeated at its bound";
    MADE_ROOM tests ALL_4: "an expired credential made room for another";
    TAKEN tests ACC_2: "the principal of a revoked credential was asked for again";
    REVOKED_AGAIN tests ACC_2: "a credential was revoked again";
    PAGED tests ACC_3: "a page of live credentials passed over a dead one";
    SUPERSEDED tests ACC_4: "a stated generation was too low";
    REVIVED tests ACC_4: "a principal was published above its tombstone";
    DELAYED tests ACC_5: "a publish came after a removal that it had not seen";
    DELAYED_FIRST tests ACC_5: "a principal's first publish came after its removal";
    DELAYED_TWICE tests ACC_5: "a delayed publish came after a removal and another publish";
    BURIED tests ACC_5: "a revocation tombstoned a snapshot";
    REPUBLISHED tests ACC_6: "a change of an account republished several snapshots";
    DISAGREED tests ACC_6: "a publish disagreed with its account";
    PASSED_OVER tests ACC_6: "a change of an account passed over a corrupt snapshot";
    MISBOUND tests ACC_7: "a publish named another's credential";
    CUT tests ACC_7: "a snapshot was cut to its credential's expiry";
    STAMPED tests ACC_8: "a snapshot was stamped after its account had spent units";
    OLDER_USE tests ACC_9: "usage was older than its credential's activity";
    FOREIGN_USE tests ACC_9: "usage named a credential of another account";
    RESYNCHRONISED tests ACC_10: "a subscriber was told to start over";
    BYTE_LIMITED tests ACC_10: "a page of changes ended at its byte limit";
    PUBLISH_REPEATED tests ALL_2: "a publish was repeated";
}

const EXPIRY: Timestamp = Timestamp(60_000_000);

impl Search for AccessSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str = "one account, two credentials under a bound of one, four changes of one principal, two changes of status, and clock readings before and at an expiry";

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let mut when = |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        let has_snapshot = |name| matches!(self.standing(name), Standing::Present(_));
        match event {
            Event::Issue(Issue { credential: new, bound, .. }, told) => {
                let is_full = bound.is_some_and(|bound| self.live(&new.account, at.now) >= bound);
                let was_full =
                    bound.is_some_and(|bound| self.live(&new.account, Timestamp::EPOCH) >= bound);
                when(matches!(told, Err(Refusal::AtBound { .. })) && at.alone.is_none(), AT_BOUND);
                when(is_full && told.is_ok(), REPEATED_AT_BOUND);
                when(was_full && *told == Ok(Done::first(at.now)), MADE_ROOM);
                let is_revoked =
                    self.key_of(&new.principal).is_some_and(|key| key.revoked_at.is_some());
                when(is_revoked && *told == Err(Refusal::PrincipalTaken), TAKEN);
            }
            Event::Revoke(call, Ok(done)) => {
                when(done.repeat, REVOKED_AGAIN);
                when(has_snapshot(&self.keys[&call.credential].credential.principal), BURIED);
            }
            Event::Publish(_, Ok(Done { repeat: true, .. })) => when(true, PUBLISH_REPEATED),
            Event::Publish(call, Ok(Done { value, .. })) => {
                when(matches!(self.standing(&call.principal), Standing::Revoked { .. }), REVIVED);
                when(value.terms.valid_until < call.terms.valid_until, CUT);
                when(
                    self.ledger.account(&call.terms.account).is_some_and(|a| a.used.get() > 0),
                    STAMPED,
                );
            }
            Event::Publish(call, Err(Refusal::Removed { generation })) => {
                when(true, if *generation == 1 { DELAYED_FIRST } else { DELAYED });
                when(has_snapshot(&call.principal), DELAYED_TWICE);
            }
            Event::Publish(_, Err(refusal)) => {
                when(matches!(refusal, Refusal::Superseded { .. }), SUPERSEDED);
                when(matches!(refusal, Refusal::Disagrees { .. }), DISAGREED);
                when(*refusal == Refusal::WrongCredential, MISBOUND);
            }
            Event::Credentials(call, page) => {
                when(page.next.is_some() && page.credentials.len() < call.limit as usize, PAGED);
            }
            Event::Changes(call, feed) => {
                when(feed.resynchronise && call.after.is_some(), RESYNCHRONISED);
                when(!feed.is_current && feed.changes.len() < call.limit as usize, BYTE_LIMITED);
            }
            Event::Administer(_, Ok(Done { value, .. })) => {
                when(value.republished > 1, REPUBLISHED);
                when(!value.unreadable.is_empty(), PASSED_OVER);
            }
            Event::Ingest(call, told) => {
                for (usage, _) in
                    call.events.iter().zip(&told.fates).filter(|(_, f)| **f == Fate::Accepted)
                {
                    let Some(key) = usage.credential.and_then(|id| self.keys.get(&id)) else {
                        continue;
                    };
                    let is_own = key.credential.account == usage.account;
                    when(
                        is_own && usage.occurred_at.is_some() && usage.occurred_at < key.used_at,
                        OLDER_USE,
                    );
                    when(!is_own, FOREIGN_USE);
                }
            }
            _ => {}
        }
    }

    fn outcomes(&self, call: &Call, at: Moment) -> Vec<Event> {
        let of_ledger = match call.clone() {
            Call::Issue(call) => {
                return vec![Event::Issue(call.clone(), self.issue(&call, at.now))];
            }
            Call::Revoke(call) => {
                return vec![Event::Revoke(call.clone(), self.revoke(&call, at.now))];
            }
            Call::Publish(publish) => {
                let recalled =
                    self.calls.recall::<Refusal>(&publish.id, call).map(|told| match told? {
                        Done { value: Standing::Present(first), .. } => Ok(Done::repeat(first)),
                        _ => Err(Refusal::Conflict),
                    });
                let ways = recalled.into_iter().chain([self.publish(&publish, at.now)]);
                return ways.map(|told| Event::Publish(publish.clone(), told)).collect();
            }
            Call::Remove(remove) => {
                let recalled = self.calls.recall::<Conflict>(&remove.id, call);
                let recalled = recalled.map(|told| Ok(Done::repeat(told?.value.generation())));
                let ways = recalled.into_iter().chain([Ok(self.removal(&remove))]);
                return ways.map(|told| Event::Remove(remove.clone(), told)).collect();
            }
            Call::Credentials(call) => {
                return vec![Event::Credentials(call.clone(), self.page(&call, at.now))];
            }
            Call::LastUse(call) => {
                return vec![Event::LastUse(call.clone(), self.activity(&call.credential))];
            }
            Call::Resolve(call) => {
                return vec![Event::Resolve(call.clone(), self.standing(&call.principal))];
            }
            Call::Principals(call) => {
                return vec![Event::Principals(call.clone(), self.listing(&call))];
            }
            Call::Changes(call) => return vec![Event::Changes(call.clone(), self.feed(&call))],
            Call::Administer(call) => quota::Call::Administer(call),
            Call::Trade(call) => quota::Call::Trade(call),
            Call::Ingest(call) => quota::Call::Ingest(call),
            Call::Reclaim(call) => quota::Call::Reclaim(call),
            Call::Roll(call) => quota::Call::Roll(call),
            Call::Prune(call) => quota::Call::Prune(call),
            Call::Forget(call) => quota::Call::Forget(call),
        };
        self.ledger
            .outcomes(&of_ledger, at)
            .into_iter()
            .filter_map(|way| self.completed(way))
            .collect()
    }

    fn calls(&self) -> Vec<Call> {
        let (account, by, principal) = (Text::from("a"), Text::from("o"), Text::from("p"));
        let administer = |id: u128, change| {
            let (account, id, by) = (account.clone(), id.into(), Actor::operator("o"));
            Call::Administer(Administer { account, id, by, change })
        };
        let Some(known) = self.ledger.account("a") else {
            return vec![administer(0, Change::Create(Opening::active(1.into())))];
        };
        let mut calls = Vec::new();
        for (id, name) in [(1, "p"), (2, "q")] {
            let (id, account, principal) = (Id::from(id), account.clone(), name.into());
            let credential =
                Credential { id, account, principal, digest: [0; 32], expires_at: Some(EXPIRY) };
            calls.push(Call::Issue(Issue { by: by.clone(), credential, bound: Some(1) }));
        }
        if self.head.position >= 4 {
            return calls;
        }
        let (next, status) = match known.status {
            Status::Active => (1, Status::Suspended),
            _ => (2, Status::Active),
        };
        let id = Id::from(u128::from(self.head.position));
        calls.push(administer(next, Change::SetStatus { status }));
        calls.push(Call::Revoke(Revoke { by: by.clone(), credential: Id::from(1) }));
        calls.push(Call::Remove(Remove { by: by.clone(), id, principal: principal.clone() }));
        for (seen, credential) in [(0, None), (0, Some(Id::from(1))), (self.head.position, None)] {
            let terms = Terms { credential, ..Terms::new("a", Timestamp::MAX) };
            let (by, principal) = (by.clone(), principal.clone());
            calls.push(Call::Publish(Publish { by, id, principal, generation: None, seen, terms }));
        }
        calls
    }

    fn times() -> Vec<Timestamp> {
        vec![Timestamp::EPOCH, EXPIRY]
    }
}

impl AccessSpec {
    /// An outcome of the ledger's, with the figures that only this model knows.
    fn completed(&self, mut way: quota::Event) -> Option<Event> {
        match &mut way {
            quota::Event::Administer(call, Ok(Done { value, repeat: false })) => {
                value.republished = self.affected(call).len() as u32;
            }
            quota::Event::Ingest(call, told) => {
                told.unattributed = self.unattributed(call, &told.fates)
            }
            _ => {}
        }
        let (command, outcome) = Quota::split(way);
        Access::event(&*command, &*outcome)
    }
}
