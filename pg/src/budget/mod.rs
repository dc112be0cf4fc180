//! Budgets: reserve an estimate, settle the real cost.

mod reservation;
mod settlement;

use std::time::Duration;

pub use fencepost_core::budget::{Balance, Refusal, Scope, Settle};
use fencepost_core::budget::{
    Balances, Configure, DEFAULT_TIME_TO_LIVE, Expire, Read, Reserve, Reserved, Rule,
};
use reservation::Hold;
pub use reservation::Reservation;
pub use settlement::Settled;
use settlement::Settlement;

use crate::client::resend::ResendGuard;
use crate::{Amount, Client, Conflict, Error, IdCandidates, Span, Text};

/// How many lapsed holds are freed in one transaction, when a call waits for that.
const EXPIRE_LIMIT: u32 = 1024;

/// One namespace of budgets. It needs no creating, but admits nothing until a cap is set.
#[derive(Clone, Debug)]
pub struct Budget {
    client: Client,
    namespace: Text,
    time_to_live: Span,
    admit_after: Option<Duration>,
}

impl Client {
    /// The budgets of this namespace.
    pub fn budget(&self, namespace: impl Into<Text>) -> Budget {
        let (client, namespace) = (self.clone(), namespace.into());
        Budget { client, namespace, time_to_live: DEFAULT_TIME_TO_LIVE, admit_after: None }
    }
}

impl Budget {
    /// Makes this handle's holds lapse after so long: 1 s to 24 h, by default 300 s.
    pub fn time_to_live(self, time_to_live: Duration) -> Self {
        Self { time_to_live: time_to_live.into(), ..self }
    }

    /// Makes this handle admit a reserve that the database has not answered in `wait`, or by the
    /// client's deadline. No cap limits such a reservation: see [`Reservation::is_unchecked`].
    pub fn admit_if_unreachable(self, wait: Duration) -> Self {
        Self { admit_after: Some(wait), ..self }
    }

    /// Holds `estimate` if the subject's cap and the namespace's both have room for it. Any error
    /// means that the work is not admitted. A hold that is made after this future has failed or
    /// been dropped is released.
    pub async fn reserve(
        &self,
        subject: &str,
        estimate: Amount,
    ) -> Result<Reservation, Error<Refusal>> {
        let id = self.client.fresh_id();
        let release = || drop(self.settle(id, subject, Amount::ZERO));
        let result = self.admit(id.into(), subject, estimate, release).await;
        if let Err(Error::Unknown(_)) = result {
            release();
        }
        result
    }

    /// Reserves under an identity of the caller's, such as a request's. Any replica may repeat
    /// the call or [settle](Self::settle) it, so a hold that this one gave up on is left to lapse.
    ///
    /// A repeat gets the same hold while that is live. Once it has lapsed, the caps are checked
    /// again for a new one. After a settlement or a release, it is [`Refusal::Settled`].
    pub async fn reserve_as(
        &self,
        id: impl Into<IdCandidates>,
        subject: &str,
        estimate: Amount,
    ) -> Result<Reservation, Error<Refusal>> {
        self.admit(id.into(), subject, estimate, || {}).await
    }

    /// Settles a reservation, whichever replica made it, as [`Reservation::settle`] does. `id` is
    /// the key that it was made under, its [id](Reservation::id), or the text of that id.
    pub fn settle<I: Into<IdCandidates>>(
        &self,
        id: I,
        subject: &str,
        cost: Amount,
    ) -> impl Future<Output = Settled> + Send + use<I> {
        self.start_settlement(id.into(), subject.into(), cost, ResendGuard::default())
    }

    /// Sets the cap of each subject that has none of its own. It starts at zero.
    pub async fn set_default_cap(&self, cap: Amount) -> Result<(), Error<Conflict>> {
        self.configure(Rule::DefaultCap { cap }).await
    }

    /// Gives a subject a cap of its own, or with `None` the default again.
    pub async fn set_subject_cap(
        &self,
        subject: &str,
        cap: impl Into<Option<Amount>>,
    ) -> Result<(), Error<Conflict>> {
        self.configure(Rule::SubjectCap { subject: subject.into(), cap: cap.into() }).await
    }

    /// Caps all subjects together, counting what they have already spent and hold (BUD-6).
    /// `None` lifts that cap.
    pub async fn set_namespace_cap(
        &self,
        cap: impl Into<Option<Amount>>,
    ) -> Result<(), Error<Conflict>> {
        self.configure(Rule::NamespaceCap { cap: cap.into() }).await
    }

    /// Sets for how long a reservation that ends from now on is remembered, so that repeating its
    /// calls changes nothing: at least a minute, by default 24 hours.
    pub async fn set_window(&self, window: Duration) -> Result<(), Error<Conflict>> {
        self.configure(Rule::Window { window: window.into() }).await
    }

    /// Where a subject stands.
    pub async fn balance(&self, subject: &str) -> Result<Balance, Error<Refusal>> {
        Ok(self.read(Some(subject.into())).await?.subject.expect("a subject was named"))
    }

    /// Where the whole namespace stands.
    pub async fn total(&self) -> Result<Balance, Error<Refusal>> {
        Ok(self.read(None).await?.namespace)
    }

    fn start_settlement(
        &self,
        IdCandidates { id, alias }: IdCandidates,
        subject: Text,
        cost: Amount,
        guard: ResendGuard,
    ) -> impl Future<Output = Settled> + Send + use<> {
        let command = Settle { namespace: self.namespace.clone(), subject, id, alias, cost };
        Settlement { budget: self.clone(), command, guard }.start()
    }

    /// Turns the database's answer, or its silence, into a reservation. `on_cancel` runs if the
    /// future is dropped when a hold may exist.
    async fn admit(
        &self,
        IdCandidates { id, alias }: IdCandidates,
        subject: &str,
        estimate: Amount,
        on_cancel: impl Fn(),
    ) -> Result<Reservation, Error<Refusal>> {
        let call = Reserve {
            namespace: self.namespace.clone(),
            subject: subject.into(),
            id,
            alias,
            estimate,
            time_to_live: self.time_to_live,
        };
        let timeout = self.client.options().deadline.min(self.admit_after.unwrap_or(Duration::MAX));
        let deadline = self.client.elapsed() + timeout;
        let try_once = || async {
            let Reserved { hold, alias, window, .. } =
                self.client.call_until(deadline, call.clone(), &on_cancel).await?;
            Ok(hold.map(|expires_at| Hold { id: alias.unwrap_or(id), expires_at, window }))
        };
        let hold = match self.past_backlog(deadline, try_once).await {
            Err(Error::TimedOut(_) | Error::Unknown(_)) if self.admit_after.is_some() => None,
            result => Some(result?),
        };
        Ok(Reservation::new(self.clone(), &call, hold))
    }

    /// Asks until the answer no longer depends on lapsed holds, and frees those between tries.
    /// `try_once` must return by `deadline`.
    async fn past_backlog<T, F: Future<Output = Result<Result<T, Refusal>, Error>>>(
        &self,
        deadline: Duration,
        try_once: impl Fn() -> F,
    ) -> Result<T, Error<Refusal>> {
        let mut answer = Error::flatten(try_once().await);
        while let Err(Error::Refused(Refusal::Backlog)) = answer {
            let expire = Expire { namespace: self.namespace.clone(), limit: EXPIRE_LIMIT };
            match self.client.until(deadline, self.client.call(expire)).await {
                None => return Err(Error::TimedOut(None)),
                Some(Err(Error::Unknown(last))) => return Err(Error::TimedOut(last)),
                Some(freed) => freed.map_err(Error::widen)?,
            };
            answer = Error::flatten(try_once().await);
        }
        answer
    }

    async fn read(&self, subject: Option<Text>) -> Result<Balances, Error<Refusal>> {
        let read = Read { namespace: self.namespace.clone(), subject };
        let deadline = self.client.elapsed() + self.client.options().deadline;
        self.past_backlog(deadline, || self.client.call_until(deadline, read.clone(), || {})).await
    }

    async fn read_window(&self) -> Result<Span, Error> {
        let balances = self.read(None).await.map_err(|error| {
            error.map_refusal(|refusal| unreachable!("a read was refused: {refusal}"))
        })?;
        Ok(balances.window.expect("a read reports the window"))
    }

    async fn configure(&self, rule: Rule) -> Result<(), Error<Conflict>> {
        let (namespace, id) = (self.namespace.clone(), self.client.fresh_id());
        self.client.ask(Configure { namespace, id, rule }).await.map(drop)
    }
}
