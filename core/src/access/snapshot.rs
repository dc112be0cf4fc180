//! What a replica needs to admit a principal without asking the database.

use alloc::{collections::BTreeMap, format};

use serde::{Deserialize, Serialize};

use crate::quota::{Budget, Class, Status, check_account};
use crate::{Amount, Id, Invalid, Text, Timestamp, check_range, check_text};

/// A principal's terms, as the store keeps and pushes them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Snapshot {
    /// It rises with every change of the principal (ACC-4).
    pub generation: u64,
    /// What was published.
    pub terms: Terms,
    /// What the account had left when this generation was stored. Only the store writes it (ACC-8).
    pub budget: Budget,
}

/// The part of a snapshot that a publisher writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    /// The account that pays.
    pub account: Text,
    /// The credential that the snapshot is bound to.
    pub credential: Option<Id>,
    /// When replicas must stop trusting it. The store cuts this to the credential's expiry.
    pub valid_until: Timestamp,
    /// The account's status.
    pub status: Status,
    /// The account's class.
    pub class: Class,
    /// Whether a holder may run into overage.
    pub mode: Mode,
    /// What the principal may do. The bits mean whatever the service says.
    pub permissions: u64,
    /// How much it may ask for.
    pub limits: Limits,
    /// The cost of each operation: at most 256, with names of 1 to 128 bytes.
    pub costs: BTreeMap<Text, Cost>,
    /// Names the policy that these terms were made from.
    pub revision: [u8; 32],
}

/// What a holder does when it has no leased units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It denies.
    #[default]
    Strict,
    /// It goes on, and reports overage.
    Elastic {
        /// The most overage of one holder in one period.
        cap: Amount,
    },
}

/// How much a principal may ask for. The service enforces these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limits {
    /// The most items in one request.
    pub items: u32,
    /// The most units at once. Every quote must fit.
    pub burst: Amount,
    /// The most units a second, over time.
    pub per_second: Amount,
}

/// What an operation costs: `max(minimum, fixed + weight * items)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cost {
    /// The least that a request costs.
    pub minimum: Amount,
    /// The cost of the request itself.
    pub fixed: Amount,
    /// The cost of each item.
    pub weight: Amount,
}

impl Cost {
    fn of(self, items: u32) -> Option<Amount> {
        Some(self.weight.checked_mul(items.into())?.checked_add(self.fixed)?.max(self.minimum))
    }
}

impl Terms {
    /// Terms for an active, assured account: strict, with no credential, permission, limit or cost.
    pub fn new(account: impl Into<Text>, valid_until: Timestamp) -> Self {
        Self {
            account: account.into(),
            credential: None,
            valid_until,
            status: Status::Active,
            class: Class::Assured,
            mode: Mode::Strict,
            permissions: 0,
            limits: Limits { items: u32::MAX, burst: Amount::MAX, per_second: Amount::MAX },
            costs: BTreeMap::new(),
            revision: [0; 32],
        }
    }

    /// Whether a request may be admitted at `now`.
    pub fn admits(&self, now: Timestamp) -> bool {
        self.status == Status::Active && now < self.valid_until
    }

    /// What a request costs, unless the operation is unknown or it has too many items.
    pub fn quote(&self, operation: &str, items: u32) -> Option<Amount> {
        self.costs.get(operation).filter(|_| items <= self.limits.items)?.of(items)
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        check_account(&self.account)?;
        self.valid_until.check("the snapshot's end")?;
        check_range("the number of operations", self.costs.len(), 0..=256)?;
        let Limits { items, burst, .. } = self.limits;
        self.costs.iter().try_for_each(|(operation, cost)| {
            check_text("an operation's name", operation, 128)?;
            let largest = match cost.of(items) {
                Some(quote) if quote <= burst => return Ok(()),
                Some(quote) => format!("{quote} for {operation:?}"),
                None => format!("past {} for {operation:?}", Amount::MAX),
            };
            Err(Invalid::new("the largest quote", largest, format!("at most the burst of {burst}")))
        })
    }
}

/// What is known of a principal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It has a snapshot.
    Present(alloc::sync::Arc<Snapshot>),
    /// It has a tombstone.
    Revoked {
        /// The tombstone's generation.
        generation: u64,
    },
    /// It was never published or removed.
    Unknown,
    /// Its row is corrupt, or disagrees with its account. Admit nothing on it.
    Unreadable,
}

impl Standing {
    /// The generation to name in a publish that follows this reading.
    pub fn generation(&self) -> u64 {
        match self {
            Self::Present(snapshot) => snapshot.generation,
            Self::Revoked { generation } => *generation,
            Self::Unknown | Self::Unreadable => 0,
        }
    }
}
