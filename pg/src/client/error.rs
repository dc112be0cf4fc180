//! How a call can fail.

use std::convert::Infallible;

use fencepost_core::{Invalid, storage::Corrupt};

use crate::platform::Failure;

/// Why a call did not succeed. `R` is the refusals that the call has, if any.
///
/// Every variant but [`Unknown`](Self::Unknown) means that the call changed nothing (ALL-3).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<R = Infallible> {
    /// The protocol said no.
    #[error("refused: {0}")]
    Refused(R),
    /// An input is out of range. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The call needs a row that is corrupt.
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    /// The database refused the call.
    #[error("the database refused the call: {0}")]
    Database(Failure),
    /// The deadline passed first. This holds the last failure on the way, if there was one.
    #[error("timed out, and nothing was changed{}", because(.0))]
    TimedOut(Option<Failure>),
    /// The transaction around the call was rolled back.
    #[error("the transaction was rolled back")]
    RolledBack,
    /// The call may or may not have taken effect, and may yet. Repeating it under the same
    /// identity is safe, and tells which. This holds the last failure on the way, if there was one.
    #[error("outcome unknown{}", because(.0))]
    Unknown(Option<Failure>),
}

fn because(failure: &Option<Failure>) -> String {
    failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default()
}

impl Error {
    /// The same error, as that of a call with refusals.
    pub fn widen<R>(self) -> Error<R> {
        self.map_refusal(|never| match never {})
    }

    /// Makes the refusal in an outcome an error like the others.
    pub fn flatten<T, R>(result: Result<Result<T, R>, Self>) -> Result<T, Error<R>> {
        result.map_err(Self::widen)?.map_err(Error::Refused)
    }
}

impl<R> Error<R> {
    /// Converts the refusal, if this is one.
    pub fn map_refusal<S>(self, convert: impl FnOnce(R) -> S) -> Error<S> {
        self.refusal().map_or_else(|error| error, |refusal| Error::Refused(convert(refusal)))
    }

    /// The refusal, or else the same error as that of a call with other refusals.
    pub(crate) fn refusal<S>(self) -> Result<R, Error<S>> {
        Err(match self {
            Self::Refused(refusal) => return Ok(refusal),
            Self::Invalid(invalid) => Error::Invalid(invalid),
            Self::Corrupt(corrupt) => Error::Corrupt(corrupt),
            Self::Database(failure) => Error::Database(failure),
            Self::TimedOut(last) => Error::TimedOut(last),
            Self::RolledBack => Error::RolledBack,
            Self::Unknown(last) => Error::Unknown(last),
        })
    }
}
