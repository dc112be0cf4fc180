//! What trades and reads lock, read and write.

use alloc::vec::Vec;

use super::rules::sum;
use super::tables::{AccountRow, LeaseRow, RejectionRow, State, UsageRow};
use super::*;
use crate::storage::{Corrupt, Key, Range};
use crate::transaction::Held;
use crate::{Amount, Done, Id, Kind, Span, Timestamp, Tx, check_range, key};

impl Command for Trade {
    type Outcome = Result<Done<Traded>, Refusal>;
    const NAMES: &[&str] = &["acquire", "release", "consolidate"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let accounts = AccountRow::KEY.get(batch.iter().map(|call| key![call.account]));
        let accounts = tx.run("quota.trade.lock", accounts.for_update());
        // Read after the lock, which waits out an earlier try that is about to commit (QUO-6).
        let ids = batch.iter().flat_map(|call| call.leases()).map(|id| key![id]);
        let leases = tx.run("quota.trade.leases", LeaseRow::KEY.get(ids).for_update());
        let now = tx.clock().await;
        let (mut accounts, mut leases) = (accounts.await.hold()?, leases.await.hold()?);
        accounts.iter().try_for_each(AccountRow::check)?;

        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            outcomes.push(match accounts.get_mut(&key![call.account]) {
                Some(account) => call.once(account, &mut leases, now)?,
                None => Err(Refusal::UnknownAccount),
            });
        }
        accounts.store(tx, "quota.trade.write");
        leases.store(tx, "quota.trade.lease");
        Ok(outcomes.into_iter().collect())
    }

    fn name(&self) -> &'static str {
        match self.deal {
            Deal::Acquire(_) => "acquire",
            Deal::Release(_) => "release",
            Deal::Consolidate { .. } => "consolidate",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_account(&self.account)?;
        let Some(ask) = self.deal.ask() else { return Ok(()) };
        check_range("the request", ask.units, 1.into()..=Amount::MAX)?;
        check_range("the lease", ask.length, Span(1)..=Span(i64::MAX))
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.account])
    }
}

impl Trade {
    fn leases(&self) -> impl Iterator<Item = Id> + use<> {
        self.deal.give().map(|give| give.id).into_iter().chain(self.deal.ask().map(|ask| ask.id))
    }

    fn fingerprint(&self) -> Id {
        Id::of(&[&serde_json::to_vec(self).expect("a trade is plain data")])
    }

    /// Answers a repeat from the lease that it granted or released, and decides any other call.
    fn once(
        &self,
        account: &mut AccountRow,
        leases: &mut Held<LeaseRow>,
        now: Timestamp,
    ) -> Result<<Self as Command>::Outcome, Corrupt> {
        if let Some(known) = self.deal.ask().and_then(|ask| leases.get(&key![ask.id])) {
            let is_same = known.fingerprint == self.fingerprint();
            return Ok(if is_same { known.repeat_grant(now) } else { Err(Refusal::Conflict) });
        }
        let given = self.deal.give().and_then(|give| leases.get(&key![give.id]));
        let given = given.filter(|lease| lease.account == self.account);
        given.map(|lease| account.check_lease(lease)).transpose()?;
        if let (Deal::Release(give), Some(lease)) = (self.deal, given)
            && let Some(is_same) = lease.was_released_as(give)
        {
            let repeat = Done::repeat(Traded::Released(lease.released()));
            return Ok(is_same.then_some(repeat).ok_or(Refusal::Conflict));
        }
        Ok(self.decide(account, given.cloned(), leases, now).map(Done::first))
    }

    /// Works on copies, so that a refusal leaves everything as it was, a roll included.
    fn decide(
        &self,
        stored: &mut AccountRow,
        mut given: Option<LeaseRow>,
        leases: &mut Held<LeaseRow>,
        now: Timestamp,
    ) -> Result<Traded, Refusal> {
        let mut account = stored.clone();
        account.roll(now);
        let (state, needed) = match self.deal {
            Deal::Consolidate { needed, .. } => (State::Consolidated, needed),
            _ => (State::Released, Amount::ZERO),
        };
        let mut traded = None;
        if let Some(give) = self.deal.give() {
            let lease = given.as_mut().ok_or(Refusal::UnknownLease)?;
            lease.admit(give, state, now)?;
            let was_reclaimed = lease.state == State::Reclaimed;
            account.settle(lease, state, give.unspent, now);
            let variant = if was_reclaimed { Traded::Recovered } else { Traded::Released };
            traded = Some(variant(lease.released()));
        }
        if let Some(ask) = self.deal.ask() {
            if account.status != Status::Active {
                return Err(Refusal::Inactive(account.status));
            }
            let credit = given.as_ref().map_or(Amount::ZERO, |lease| lease.credited);
            let lease = account.grant(ask, [credit, needed], self.fingerprint(), now);
            let lease = lease.ok_or_else(|| stored.shortage(now))?;
            traded = Some(Traded::Granted(lease.granted()));
            leases.put(lease);
        }
        given.into_iter().for_each(|lease| leases.put(lease));
        *stored = account;
        Ok(traded.expect("a deal gives or asks"))
    }
}

impl Command for View {
    type Outcome = Result<Ledger, Refusal>;
    const NAMES: &[&str] = &["view"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let name = key![batch[0].account];
        let account = tx.run("quota.view.account", AccountRow::KEY.get([name.clone()]));
        let leases = LeaseRow::ACTIVE.scan(Range::under(name.clone()), u32::MAX);
        let leases = tx.run("quota.view.leases", leases);
        tx.commit();
        let Some(account) = account.await.first()? else {
            return Ok(Decided::one(Err(Refusal::UnknownAccount)));
        };
        account.check()?;
        let leases = leases.await.all()?;
        let granted = sum(leases.iter().map(|lease| lease.units));
        let used = sum(leases.iter().map(|lease| lease.used));
        let (granted, settled_usage) = granted
            .zip(used.and_then(|used| account.used.checked_sub(used)))
            .ok_or_else(|| Corrupt::row::<AccountRow>(&name, "it disagrees with its leases"))?;
        let (remaining, leases) = (account.remaining(), leases.len() as u32);
        let account = Account::from(&account);
        Ok(Decided::one(Ok(Ledger { account, leases, granted, settled_usage, remaining })))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_account(&self.account)
    }
}

impl Command for Lookup {
    type Outcome = Option<Usage>;
    const NAMES: &[&str] = &["lookup"];
    const KIND: Kind = Kind::Read;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let ids = batch.iter().map(|call| key![call.id]);
        let rows = tx.run("quota.lookup", UsageRow::KEY.get(ids));
        tx.commit();
        let rows = rows.await.hold()?;
        Ok(batch.iter().map(|call| Some(rows.get(&key![call.id]).map(Usage::from))).collect())
    }
}

impl Command for Rejections {
    type Outcome = Vec<Rejection>;
    const NAMES: &[&str] = &["rejections"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { after, limit } = *batch[0];
        let range = Range::under(key![]).after(after.map(|(time, id)| key![time, id]));
        let rows = tx.run("quota.rejections", RejectionRow::TIME.scan(range, limit));
        tx.commit();
        let page = rows.await.all()?.into_iter().map(|row| {
            let RejectionRow { id, usage, reason, rejected_at, .. } = row;
            Rejection { id, usage, reason, rejected_at }
        });
        Ok(Decided::one(page.collect()))
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.after.map_or(Ok(()), |(time, _)| time.check("the cursor's time"))?;
        check_range("the page's limit", self.limit, 1..=MAX_EVENTS)
    }
}
