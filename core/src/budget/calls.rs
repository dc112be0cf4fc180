//! What can be asked of a budget, and what it answers.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Amount, Conflict, Done, Id, Span, Text, Timestamp};

/// How long a hold lasts, unless a reserve says otherwise.
pub const DEFAULT_TIME_TO_LIVE: Span = Span::seconds(300);
/// The most lapsed holds that a reserve or a read deals with on its way (ALL-7).
pub const LAPSES_IN_PASSING: u32 = 64;

/// Holds an estimate against a subject's cap and its namespace's, if both have room.
///
/// It is a repeat only while the hold is live. After the hold has lapsed the caps are checked
/// again, and after a settlement it is refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reserve {
    /// The namespace: 1 to 256 bytes.
    pub namespace: Text,
    /// The subject: 1 to 512 bytes.
    pub subject: Text,
    /// The reservation's identity in its namespace.
    pub id: Id,
    /// Replaces `id` if only this has a reservation. See [`IdCandidates`](crate::IdCandidates).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Id>,
    /// How much to hold.
    pub estimate: Amount,
    /// For how long: 1 s to 24 h.
    pub time_to_live: Span,
}

/// What a [`Reserve`] came to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reserved {
    /// When the hold lapses, or why there is none.
    pub hold: Result<Done<Timestamp>, Refusal>,
    /// The lapsed holds of the namespace that were freed first, for good (ALL-4).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lapsed: Vec<Id>,
    /// The call's `alias`, if the hold is stored under that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Id>,
    /// The namespace's window, if the hold is new. A history may omit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Span>,
}

crate::words! {
    /// Whose cap it is.
    pub enum Scope {
        /// One subject's.
        Subject = "subject",
        /// That of all the subjects of a namespace together.
        Namespace = "namespace",
    }
}

/// Why a budget would not do as asked. Nothing was held or charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// The estimate does not fit under a cap. If it fits under neither, this names the subject's.
    #[error("over the {scope}'s cap ({left} left)")]
    Denied {
        /// Whose cap.
        scope: Scope,
        /// What is left under it.
        left: Amount,
    },
    /// What the namespace has spent, or what it holds, would pass 2^63-1.
    #[error("the namespace's total would pass {}", Amount::MAX)]
    Overflow,
    /// The identity was already used for something else.
    #[error("{}", Conflict)]
    Conflict,
    /// The reservation has been settled or released, so no more work can be charged to it.
    #[error("the reservation is already settled, at a cost of {cost}")]
    Settled {
        /// What its settlement charged. It is zero for a release.
        cost: Amount,
    },
    /// More holds have lapsed than one call may look at, and the answer depends on them. Send
    /// [`Expire`] and ask again. The handle does, so its callers never see this.
    #[error("too many lapsed holds are yet to be freed")]
    Backlog,
}

impl From<Conflict> for Refusal {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}

/// Frees a reservation's hold, if it still has one, and charges the real cost to both scopes. No
/// cap stands in its way. It needs no reserve before it, and none can follow it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settle {
    /// The namespace.
    pub namespace: Text,
    /// The subject.
    pub subject: Text,
    /// The reservation, which is settled once.
    pub id: Id,
    /// Replaces `id` if only this has a reservation. See [`IdCandidates`](crate::IdCandidates).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Id>,
    /// What to charge. A release is a cost of zero.
    pub cost: Amount,
}

/// Changes one of a namespace's rules, for every replica (ALL-9).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Configure {
    /// The namespace.
    pub namespace: Text,
    /// The call's identity.
    pub id: Id,
    /// The new rule.
    #[serde(flatten)]
    pub rule: Rule,
}

/// A rule of a namespace. Lowering a cap takes back no hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "f")]
pub enum Rule {
    /// The cap of each subject that has none of its own. It starts at zero.
    #[serde(rename = "set_default_cap")]
    DefaultCap {
        /// The cap.
        cap: Amount,
    },
    /// One subject's own cap.
    #[serde(rename = "set_subject_cap")]
    SubjectCap {
        /// The subject.
        subject: Text,
        /// The cap, or `None` for the default.
        cap: Option<Amount>,
    },
    /// The cap on all subjects together.
    #[serde(rename = "set_namespace_cap")]
    NamespaceCap {
        /// The cap, if there is to be one.
        cap: Option<Amount>,
    },
    /// How long a reservation that ends from now on is remembered. It starts at 24 hours.
    #[serde(rename = "set_window")]
    Window {
        /// At least a minute.
        window: Span,
    },
}

/// Reads a namespace's balance, and a subject's, as they were at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Read {
    /// The namespace.
    pub namespace: Text,
    /// The subject, if one is wanted.
    #[serde(default)]
    pub subject: Option<Text>,
}

/// What a [`Read`] saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Balances {
    /// The subject's, if one was named.
    pub subject: Option<Balance>,
    /// The namespace's.
    pub namespace: Balance,
    /// The namespace's window. A history may omit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Span>,
}

/// Where one scope stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Balance {
    /// Its cap. A subject always has one.
    pub cap: Option<Amount>,
    /// The sum of its settlements.
    pub spent: Amount,
    /// The sum of its live holds.
    pub held: Amount,
    /// What is left under its cap, if it has one.
    pub remaining: Option<Amount>,
}

/// Frees a namespace's lapsed holds, earliest first, and answers with their identities.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expire {
    /// The namespace.
    pub namespace: Text,
    /// The most holds to free: 1 to 10,000.
    pub limit: u32,
}

/// Forgets reservations that ended more than their window ago, and answers with the namespace and
/// the identity of each. A client that reserves runs it from time to time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prune {
    /// The most to forget: 1 to 10,000.
    pub limit: u32,
}
