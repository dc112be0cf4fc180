//! What budgets store.

use crate::{Amount, Id, Span, Text, Timestamp, table};

table! {
    /// A namespace's rules and totals. Its lock guards all rows of the namespace.
    pub struct Namespace in "budget_namespaces" {
        /// Its name.
        namespace: Text,
        /// The cap on all its subjects together.
        cap: Option<Amount>,
        /// The cap of a subject that has none of its own.
        default_cap: Amount,
        /// How long an ended reservation is remembered.
        window: Span,
        /// The sum of its subjects' `spent`.
        spent: Amount,
        /// The sum of its subjects' `held`.
        held: Amount,
        /// No hold is due before this, so until then nobody looks for lapsed ones.
        next_lapse: Option<Timestamp>,
    }
    key [namespace],
}

table! {
    /// A subject's cap and totals. One that has no row has the default cap and has used nothing.
    pub struct Subject in "budget_subjects" {
        /// Its namespace.
        namespace: Text,
        /// Its name.
        subject: Text,
        /// Its own cap.
        cap: Option<Amount>,
        /// The sum of its settlements.
        spent: Amount,
        /// The sum of its holds, lapsed ones included until they are freed.
        held: Amount,
    }
    key [namespace, subject],
}

table! {
    /// A reservation: first a hold, then the memory of its reserve and its settlement (ALL-2).
    /// Exactly one of `due_at` and `forget_at` is set.
    pub struct Reservation in "budget_reservations" {
        /// Its namespace.
        namespace: Text,
        /// Its identity.
        id: Id,
        /// Its subject.
        subject: Text,
        /// What was held.
        estimate: Amount,
        /// For how long. It is unset if the settlement came with no reserve before it.
        time_to_live: Option<Span>,
        /// When the hold was to lapse, or when it was settled if it never had one.
        expires_at: Timestamp,
        /// The same as `expires_at`, for as long as the estimate is part of `held`.
        due_at: Option<Timestamp>,
        /// What was charged, once it is settled.
        cost: Option<Amount>,
        /// When it may be forgotten, once it is settled or freed.
        forget_at: Option<Timestamp>,
    }
    key [namespace, id],
    index DUE [namespace, due_at],
    index ENDED [forget_at],
}
