//! The rows that a batch works on, and the freeing of lapsed holds among them.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::tables::{Namespace, Reservation, Subject};
use super::{Balances, Read, Refusal, Reserve, Reserved, Rule, Settle};
use crate::storage::{Corrupt, Range, Record};
use crate::transaction::{Get, Held, Insert, Rows};
use crate::{Abort, Done, Id, Text, Timestamp, Tx, key};

/// The rows that one command names: a namespace, and maybe a subject and the id and the alias of a
/// reservation in it.
pub(super) type Named<'a> = (&'a Text, Option<&'a Text>, [Option<Id>; 2]);

/// A working copy of some namespaces and of some of their rows.
pub(super) struct Books {
    namespaces: Held<Namespace>,
    subjects: Held<Subject>,
    reservations: Held<Reservation>,
    /// Whether further rows are locked as they are read.
    is_locked: bool,
}

/// What freeing a namespace's lapsed holds came to.
#[derive(Clone, Default)]
pub(super) struct Lapses {
    pub freed: Vec<Id>,
    /// Whether there may be more than the limit allowed.
    is_cut_short: bool,
    /// Why a hold was passed over, if one was.
    corrupt: Option<Corrupt>,
}

impl Lapses {
    /// Lets an answer stand that would be wrong if `held` still counted a lapsed hold (BUD-5).
    pub fn vouch_for<T>(&self, answer: Result<T, Refusal>) -> Result<Result<T, Refusal>, Corrupt> {
        match &self.corrupt {
            _ if self.is_cut_short && !self.freed.is_empty() => Ok(Err(Refusal::Backlog)),
            Some(corrupt) => Err(corrupt.clone()),
            None => Ok(answer),
        }
    }
}

impl Books {
    /// Queues the locking of the named rows, namespaces first.
    pub fn lock(tx: &Tx, named: &[Named]) -> impl Future<Output = Result<Self, Abort>> + use<> {
        let names: BTreeSet<&Text> = named.iter().map(|&(name, ..)| name).collect();
        let blanks: Vec<_> = names.into_iter().map(Namespace::blank).collect();
        let sites = ["budget.namespaces.create", "budget.namespaces.lock"];
        if tx.is_first_try() {
            // The locks below are queued before this one is answered. If it missed a namespace that
            // is being created, they could deadlock with that namespace's holder (ALL-6).
            tx.run(sites[0], Insert::rows(blanks.clone()).or_skip());
        }
        let namespaces = tx.lock_or_create(sites, blanks);
        let subjects = tx.run("budget.subjects.lock", subjects_of(named).for_update());
        // The namespace's lock would do, were it not that pruning goes without it.
        let ids = named
            .iter()
            .flat_map(|(name, _, ids)| ids.iter().flatten().map(move |id| key![name, id]));
        let reservations = Reservation::KEY.get(ids).for_update();
        let reservations = tx.run("budget.reservations.lock", reservations);
        async {
            Ok(Self {
                namespaces: namespaces.await?,
                subjects: subjects.await.hold()?,
                reservations: reservations.await.hold()?,
                is_locked: true,
            })
        }
    }

    /// Queues a read of the named namespaces and subjects, for books that are never stored.
    pub fn view(tx: &Tx, named: &[Named]) -> impl Future<Output = Result<Self, Abort>> + use<> {
        let names = named.iter().map(|(name, ..)| key![name]);
        let namespaces = tx.run("budget.namespaces.read", Namespace::KEY.get(names));
        let subjects = tx.run("budget.subjects.read", subjects_of(named));
        async {
            Ok(Self {
                namespaces: namespaces.await.hold()?,
                subjects: subjects.await.hold()?,
                reservations: Held::default(),
                is_locked: false,
            })
        }
    }

    /// Frees up to `limit` lapsed holds in each namespace. It costs nothing where none is due.
    pub async fn lapse(&mut self, tx: &Tx, limit: u32, now: Timestamp) -> BTreeMap<Text, Lapses> {
        let scans = self.namespaces.iter().filter_map(|row| {
            let from = row.next_lapse.filter(|&next| next <= now)?;
            let holds = Range::under(key![row.namespace]).starting_at(key![from]);
            // One more shows where the next look is to start.
            let scan = Reservation::DUE.scan(holds, limit + 1);
            let scan = if self.is_locked { scan.for_update() } else { scan };
            Some((row.namespace.clone(), tx.run("budget.lapse.scan", scan)))
        });
        let mut lapses = BTreeMap::new();
        for (name, scan) in scans.collect::<Vec<_>>() {
            let holds = scan.await;
            let due = holds.each().flatten().filter(|hold| hold.due_at <= Some(now));
            let owners = Subject::KEY.get(due.map(|hold| key![name, hold.subject]));
            let owners = if self.is_locked { owners.for_update() } else { owners };
            self.subjects.absorb(tx.run("budget.lapse.subjects", owners).await.hold_readable());
            let freed = self.free_due(&name, holds, limit as usize, now);
            lapses.insert(name, freed);
        }
        lapses
    }

    /// Works through a namespace's first holds, passing over those that are corrupt (ALL-7).
    fn free_due(
        &mut self,
        name: &Text,
        holds: Rows<Reservation>,
        limit: usize,
        now: Timestamp,
    ) -> Lapses {
        let rows = holds.raw().to_vec();
        self.reservations.absorb(holds.hold_readable());
        let (mut lapses, mut next_lapse) = (Lapses::default(), None);
        for (place, row) in rows.iter().enumerate() {
            let due_at = Reservation::due_at.read(row).unwrap_or(Timestamp::EPOCH);
            if due_at > now || place == limit {
                lapses.is_cut_short = due_at <= now;
                next_lapse.get_or_insert(due_at);
                break;
            }
            match Reservation::decode(row).and_then(|hold| self.free(&hold, now).map(|()| hold.id))
            {
                Ok(id) => lapses.freed.push(id),
                Err(corrupt) => {
                    lapses.corrupt = Some(corrupt);
                    next_lapse.get_or_insert(due_at);
                }
            }
        }
        locked(&mut self.namespaces, name).next_lapse = next_lapse;
        lapses
    }

    fn free(&mut self, hold: &Reservation, now: Timestamp) -> Result<(), Corrupt> {
        let owner = key![hold.namespace, hold.subject];
        let unreadable = || Corrupt::row::<Subject>(&owner, "it is missing or cannot be read");
        let subject = self.subjects.get_mut(&owner).ok_or_else(unreadable)?;
        let held = self.reservations.get_mut(&key![hold.namespace, hold.id]).expect("it was read");
        locked(&mut self.namespaces, &hold.namespace).free(subject, held, now)
    }

    /// The reservation that is stored under `id`, or else under `alias`.
    fn find_reservation(&self, name: &Text, id: Id, alias: Option<Id>) -> Option<&Reservation> {
        let get = |id: Id| self.reservations.get(&key![name, id]);
        get(id).or_else(|| get(alias?))
    }

    /// Decides a reserve. The outcome lists no lapsed holds.
    pub fn reserve(&mut self, call: &Reserve, now: Timestamp) -> Reserved {
        let known = self.find_reservation(&call.namespace, call.id, call.alias);
        let id = known.map_or(call.id, |known| known.id);
        let repeat = known.and_then(|known| known.reserve_again(call, now));
        let hold = repeat.unwrap_or_else(|| self.add_hold(id, call, now));
        let is_new = hold.is_ok_and(|hold| !hold.repeat);
        Reserved {
            hold,
            lapsed: Vec::new(),
            alias: (hold.is_ok() && id != call.id).then_some(id),
            window: is_new.then(|| locked(&mut self.namespaces, &call.namespace).window),
        }
    }

    fn add_hold(
        &mut self,
        id: Id,
        call: &Reserve,
        now: Timestamp,
    ) -> Result<Done<Timestamp>, Refusal> {
        let mut subject = self.subject(&call.namespace, &call.subject);
        let namespace = locked(&mut self.namespaces, &call.namespace);
        let hold = namespace.reserve(&mut subject, id, call, now)?;
        let expires_at = hold.expires_at;
        self.subjects.put(subject);
        self.reservations.put(hold);
        Ok(Done::first(expires_at))
    }

    pub fn settle(
        &mut self,
        call: &Settle,
        now: Timestamp,
    ) -> Result<Result<Done<()>, Refusal>, Corrupt> {
        let known = self.find_reservation(&call.namespace, call.id, call.alias).cloned();
        let mut reservation = known.unwrap_or_else(|| Reservation::unseen(call, now));
        let mut subject = self.subject(&call.namespace, &call.subject);
        let namespace = locked(&mut self.namespaces, &call.namespace);
        let outcome = namespace.settle(&mut subject, &mut reservation, call, now)?;
        if outcome.is_ok() {
            self.subjects.put(subject);
            self.reservations.put(reservation);
        }
        Ok(outcome)
    }

    pub fn set(&mut self, name: &Text, rule: &Rule) {
        let namespace = locked(&mut self.namespaces, name);
        match *rule {
            Rule::DefaultCap { cap } => namespace.default_cap = cap,
            Rule::NamespaceCap { cap } => namespace.cap = cap,
            Rule::Window { window } => namespace.window = window,
            Rule::SubjectCap { ref subject, cap } => {
                self.subjects.put(Subject { cap, ..self.subject(name, subject) });
            }
        }
    }

    pub fn balances(&self, Read { namespace: name, subject }: &Read) -> Balances {
        let namespace = self.namespaces.get(&key![name]).cloned();
        let namespace = namespace.unwrap_or_else(|| Namespace::blank(name));
        let subject = subject.as_ref().map(|subject| self.subject(name, subject));
        let subject = subject.map(|subject| namespace.balance_of(&subject));
        Balances { subject, namespace: namespace.balance(), window: Some(namespace.window) }
    }

    /// Queues the writing of what has changed.
    pub fn store(self, tx: &Tx) {
        self.namespaces.store(tx, "budget.namespaces.write");
        self.subjects.store(tx, "budget.subjects.write");
        self.reservations.store(tx, "budget.reservations.write");
    }

    fn subject(&self, namespace: &Text, subject: &Text) -> Subject {
        let row = self.subjects.get(&key![namespace, subject]).cloned();
        row.unwrap_or_else(|| Subject::blank(namespace, subject))
    }
}

fn locked<'a>(namespaces: &'a mut Held<Namespace>, name: &Text) -> &'a mut Namespace {
    namespaces.get_mut(&key![name]).expect("the row was locked or created")
}

fn subjects_of(named: &[Named]) -> Get<Subject> {
    Subject::KEY.get(named.iter().filter_map(|&(name, subject, _)| Some(key![name, subject?])))
}
