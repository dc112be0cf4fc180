//! Making calls safe to repeat (ALL-2).
//!
//! Where a call's own row cannot tell that it has been made before, a receipt remembers its
//! identity, a fingerprint of the command, and the result.

use alloc::{collections::BTreeMap, string::ToString, vec::Vec};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::storage::{Corrupt, Range};
use crate::transaction::{Delete, Insert};
use crate::{Bytes, Command, Decided, Id, Invalid, Kind, Ruling, Span, Text, Timestamp, Tx};
use crate::{check_range, key, table};

/// How long an identity is remembered, unless it is set otherwise.
pub const DEFAULT_WINDOW: Span = Span::hours(24);

/// The result of a call that changes state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Done<T> {
    /// What the call did, the first time.
    pub value: T,
    /// Whether it had been done already, by an earlier call or by a try of this one whose reply
    /// was lost.
    #[serde(default)]
    pub repeat: bool,
}

impl<T> Done<T> {
    /// Done just now.
    pub fn first(value: T) -> Self {
        Self { value, repeat: false }
    }

    /// Done before.
    pub fn repeat(value: T) -> Self {
        Self { value, repeat: true }
    }
}

/// An identity was used again for something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[error("this identity was already used for something else")]
pub struct Conflict;

table! {
    /// The memory of one call.
    pub struct Receipt in "receipts" {
        /// Whose receipt it is: a protocol, or a part of one with identities of its own.
        scope: Text,
        /// The call's identity.
        id: Id,
        /// Tells a repeat from a reuse of the identity.
        fingerprint: Id,
        /// The result, as JSON.
        result: Bytes,
        /// When the receipt may be forgotten.
        expires_at: Timestamp,
    }
    key [scope, id],
    index EXPIRY [expires_at],
}

/// The receipts that a batch may need, and those that it adds.
pub struct Receipts {
    known: BTreeMap<(Text, Id), Receipt>,
    added: Vec<Receipt>,
}

impl Receipts {
    /// Queues a read of the receipts with these scopes and identities.
    ///
    /// Queue it after locking the rows that the calls change. That waits out an earlier try that
    /// is about to commit, whose receipt a plain read would miss.
    pub fn recall<I: IntoIterator<Item = (Text, Id)>>(
        tx: &Tx,
        identities: I,
    ) -> impl Future<Output = Result<Self, Corrupt>> + Send + use<I> {
        let keys = identities.into_iter().map(|(scope, id)| key![scope, id]);
        let rows = tx.run("receipt.recall", Receipt::KEY.get(keys));
        async move {
            let known = rows.await.all()?.into_iter().map(|row| ((row.scope.clone(), row.id), row));
            Ok(Self { known: known.collect(), added: Vec::new() })
        }
    }

    /// Whether this identity has a receipt.
    pub fn has(&self, identity: &(Text, Id)) -> bool {
        self.known.contains_key(identity)
    }

    /// Runs `decide`, unless this identity has a receipt. `request` is all that a repeat must
    /// agree on. A success is remembered until `expires_at`; a refusal is not remembered.
    pub fn once<T: Serialize + DeserializeOwned, E: From<Conflict>>(
        &mut self,
        identity: (Text, Id),
        request: &impl Serialize,
        expires_at: Timestamp,
        decide: impl FnOnce() -> Result<T, E>,
    ) -> Result<Result<Done<T>, E>, Corrupt> {
        if let Some(repeat) = self.repeat(&identity, || request)? {
            return Ok(repeat);
        }
        Ok(decide().map(|value| {
            let ((scope, id), result) = (identity.clone(), json(&value).into());
            let receipt =
                Receipt { scope, id, fingerprint: fingerprint(request), result, expires_at };
            self.known.insert(identity, receipt.clone());
            self.added.push(receipt);
            Done::first(value)
        }))
    }

    /// The answer to a call whose identity has a receipt: its first result, or a conflict.
    pub fn repeat<T: DeserializeOwned, E: From<Conflict>, R: Serialize>(
        &self,
        identity: &(Text, Id),
        request: impl FnOnce() -> R,
    ) -> Result<Option<Result<Done<T>, E>>, Corrupt> {
        let Some(receipt) = self.known.get(identity) else { return Ok(None) };
        if receipt.fingerprint != fingerprint(&request()) {
            return Ok(Some(Err(Conflict.into())));
        }
        serde_json::from_slice(&receipt.result).map(|value| Some(Ok(Done::repeat(value)))).map_err(
            |error| Corrupt::row::<Receipt>(&key![identity.0, identity.1], error.to_string()),
        )
    }

    /// Queues the insert of the new receipts. If another transaction has taken one of their
    /// identities meanwhile, it fails, and the batch runs again and finds that receipt.
    pub fn store(self, tx: &Tx) {
        tx.run("receipt.store", Insert::rows(self.added));
    }
}

/// Forgets expired receipts, whichever protocol left them, and answers how many. A client that
/// leaves receipts runs it from time to time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Forget {
    /// The most receipts to forget: 1 to 10,000.
    pub limit: u32,
}

impl Command for Forget {
    type Outcome = u32;
    const NAMES: &[&str] = &["forget"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let expired = Receipt::EXPIRY.scan(Range::under(key![]).due(), batch[0].limit);
        let keys = tx.lock_expired_keys("receipt.expired", expired, Receipt::expires_at).await;
        let count = keys.len() as u32;
        tx.run("receipt.forget", Delete::<Receipt>::keys(keys));
        Ok(Decided::one(count))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the limit", self.limit, 1..=10_000)
    }
}

fn fingerprint(request: &impl Serialize) -> Id {
    Id::of(&[&json(request)])
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("requests and results are plain data")
}
