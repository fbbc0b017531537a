//! The messages of errors, and their sources.
//!
//! They are written by hand because a derived `source` would give the `Arc` around a cause, which no
//! caller could downcast to the cause's own type.

use std::error::Error as StdError;
use std::fmt;

use super::{Error, FailedClaim, FileProblem};

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatch => f.write_str("this id was already used for a different intent"),
            Self::Expired => f.write_str(
                "this id is past the retention window; it was not run now, but may have run before",
            ),
            Self::Processing => f.write_str("this operation is being processed"),
            Self::Unsettled => f.write_str(
                "outcome unknown: this operation may have been done, and waits to be settled",
            ),
            Self::Superseded => f.write_str(
                "this fencing token has been superseded; the id's status says what became of it",
            ),
            Self::NotAttempted { blocked_by, reason } => {
                write!(f, "not attempted: it depends on {blocked_by:?}, which is {reason}")
            }
            Self::NotSettled { settled, failed, claims } => {
                write!(f, "claims settled: {settled}; not settled: {failed}")?;
                claims.iter().try_for_each(|FailedClaim { scope, key, error }| {
                    write!(f, "; {key:?} in {scope:?}: {error}")
                })
            }
            Self::Invalid { what, reason } => write!(f, "invalid {what}: {reason}"),
            Self::TooLarge { what, limit, unit } => {
                write!(f, "{what} is over the limit of {limit} {unit}")
            }
            Self::Application(cause) => {
                write!(f, "the application's code failed: {}", with_causes(&**cause))
            }
            Self::Panicked(message) => write!(f, "the application's code panicked: {message:?}"),
            Self::Reentrant => f.write_str(
                "a handler may not call its own store; use the transaction that it was given",
            ),
            Self::Unreadable(why) => write!(f, "cannot read a stored value: {why}"),
            Self::Newer(what) => {
                write!(f, "a newer release of the application has been here: {what}")
            }
            Self::Full => f.write_str(
                "the store is full: make room on its disk or in its budget, or wait for receipts to age out",
            ),
            Self::HeldBySnapshot => f.write_str(
                "the store is full because a snapshot or a reader has been open for too long",
            ),
            Self::Overloaded => f.write_str("too many operations are waiting"),
            Self::Busy => f.write_str("a snapshot or a reader still has the store open"),
            Self::ReadOnly => f.write_str("the store was opened read-only"),
            Self::Closed => f.write_str("the store is closed"),
            Self::Forked => {
                f.write_str("another process opened this store; open it only after the fork")
            }
            Self::Halted(cause) => write!(
                f,
                "the store has halted and must be reopened: {cause}"
            ),
            Self::Recovering(cause) => {
                write!(f, "the store is recovering; retry in a moment: {cause}")
            }
            Self::CommitUncertain(cause) => {
                let first = if matches!(**cause, Self::Recovering(_)) {
                    ""
                } else {
                    "reopen the store and "
                };
                write!(f, "the commit may or may not be on disk ({first}retry under the same id): {cause}")
            }
            Self::Io(cause) => write!(f, "I/O error: {cause}"),
            Self::Damaged(what) => write!(f, "the store is damaged: {what}"),
            Self::UnusableFile { path, reason } => write!(f, "cannot use {path:?}: {reason}"),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Application(cause) => Some(&**cause),
            Self::Halted(cause) | Self::Recovering(cause) | Self::CommitUncertain(cause) => {
                Some(&**cause)
            }
            Self::Io(cause) => Some(&**cause),
            Self::UnusableFile { reason, .. } => Some(reason),
            _ => None,
        }
    }
}

impl fmt::Display for FileProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("there is no such store"),
            Self::NotAStore => f.write_str("the file is not a Counterfoil store"),
            Self::NewerFormat(version) => write!(
                f,
                "the store has format version {version}, which needs a newer release of Counterfoil"
            ),
            Self::NewerSchema { version, migration } => write!(
                f,
                "the migration to schema version {version} ({migration:?}) needs a newer release of the application"
            ),
            Self::NoRoom { needed_bytes, free_bytes } => write!(
                f,
                "converting it to the current format needs {needed_bytes} bytes of free space on its disk, which has {free_bytes}"
            ),
            Self::Exists => f.write_str("the file already exists"),
            Self::Locked => {
                f.write_str("the store is locked: another process or handle has it open")
            }
            Self::Damaged(what) => write!(f, "the store is damaged: {what}"),
            Self::LostIds(ids) => write!(f, "{ids}; their retries would run again"),
            Self::Io(cause) => cause.fmt(f),
        }
    }
}

impl StdError for FileProblem {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        if let Self::Io(cause) = self { Some(&**cause) } else { None }
    }
}

/// The error's message, followed by those of its sources. One of the library's own errors ends the
/// list, since its message has the rest.
fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| {
        error.source().filter(|_| !error.is::<Error>())
    });
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
