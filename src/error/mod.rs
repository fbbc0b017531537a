//! What can go wrong, and whether a retry can help.

pub(crate) mod code;
mod message;

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::clock::Timestamp;

/// The result of a call into the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of the application's own, from a handler, an upgrade or an archive.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call gave no receipt.
///
/// The call that failed changed no state and left no receipt, except after
/// [`Error::CommitUncertain`]. A message is whole, with its cause, and escapes any text that came from
/// a caller. [`source`](std::error::Error::source) gives that cause as a value.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Error {
    /// The id has a receipt for another intent. That receipt is untouched and is not shown.
    /// [`Store::explain`](crate::Store::explain) says what differs.
    Mismatch,

    /// The id is too old to replay or to run. It may have been applied.
    Expired,

    /// The id has a claim whose lease is running.
    Processing,

    /// The id has a claim whose outcome is unknown, and runs no more until that is
    /// [settled](crate::Store::settle).
    Unsettled,

    /// The claim has been completed, released, settled or taken over since it was read.
    Superseded,

    /// [`settle_all`](crate::Store::settle_all) has settled every claim that it could, and these it could
    /// not. They are as they were.
    #[non_exhaustive]
    NotSettled {
        /// How many claims it has settled.
        settled: u64,
        /// How many it could not.
        failed: u64,
        /// The first 100 of those.
        claims: Vec<FailedClaim>,
    },

    /// An operation that this one depends on has not been accepted, or a claim is resolving the same
    /// review.
    #[non_exhaustive]
    NotAttempted {
        /// The key of the first dependency that is not accepted.
        blocked_by: String,
        /// What became of that dependency.
        reason: Blocked,
    },

    /// The input breaks a rule.
    #[non_exhaustive]
    Invalid {
        /// The part of the input that is wrong, such as `"key"` or `"payload"`.
        what: &'static str,
        /// The rule that it breaks.
        reason: String,
    },

    /// The input is past one of the [`Limits`](crate::Limits).
    #[non_exhaustive]
    TooLarge {
        /// What is too large, such as `"the payload"`.
        what: &'static str,
        /// The most that is allowed.
        limit: usize,
        /// What the limit counts.
        unit: &'static str,
    },

    /// A function of the application's (a handler or an archive) returned this error.
    Application(Arc<dyn std::error::Error + Send + Sync>),

    /// A function of the application's panicked with this message.
    Panicked(String),

    /// A handler called its own store, which would have deadlocked.
    Reentrant,

    /// A stored result or row is sound, but does not fit the type or version asked for.
    /// For a result, this means that the operation did happen.
    Unreadable(String),

    /// A newer release of the application has recorded this id under a later version of its payload
    /// or result, or has written this row in a way that this release cannot keep. The operation may well have been accepted, so
    /// keep it until that release is back.
    Newer(String),

    /// The store has used its disk budget, or its disk is full, and refuses new work.
    Full,

    /// The store would have room in its disk budget, but a snapshot that has been open for long
    /// keeps pages from being reused. It may be a reader's in another process.
    HeldBySnapshot,

    /// Too many asynchronous operations are waiting.
    Overloaded,

    /// The file cannot be compacted in place while a snapshot or a reader has it open.
    Busy,

    /// The store was opened for reading only.
    ReadOnly,

    /// The store has been closed.
    Closed,

    /// Another process opened the store, and this one has inherited the handle through `fork`.
    Forked,

    /// The store's file has been removed or replaced, so it answers nothing until it is reopened.
    Halted(Arc<Error>),

    /// The store has met this error, and is putting itself right. The call stored nothing.
    Recovering(Arc<Error>),

    /// The commit failed with this error, and may be on disk all the same, whole. Retry under the
    /// same id. The store [recovers](Self::Recovering) by itself, unless it has [halted](Self::Halted).
    CommitUncertain(Arc<Error>),

    /// The operating system reported an error.
    Io(Arc<io::Error>),

    /// Stored bytes are not what was written. The message says where.
    Damaged(String),

    /// A file could not be used as a store. It keeps its contents.
    #[non_exhaustive]
    UnusableFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: FileProblem,
    },
}

/// A claim that was [not settled](Error::NotSettled).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FailedClaim {
    /// The scope of its operation.
    pub scope: String,
    /// The key of its operation.
    pub key: String,
    /// Why it was not.
    pub error: Error,
}

/// Why a file could not be used as a store.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum FileProblem {
    /// There is no such file, and the options forbid creating it.
    Missing,
    /// The file is empty or belongs to another program.
    NotAStore,
    /// A later release wrote the file, with this version of its own format or of redb's.
    NewerFormat(u32),
    /// The store has had a [`Migration`](crate::Migration) that this release of the application
    /// lacks.
    #[non_exhaustive]
    NewerSchema {
        /// The version that it led to.
        version: u32,
        /// Its name.
        migration: String,
    },
    /// The file has an older format, and its disk has no room for the copy that converts it.
    #[non_exhaustive]
    NoRoom {
        /// The free space with which the conversion succeeds.
        needed_bytes: u64,
        /// The free space that there was.
        free_bytes: u64,
    },
    /// The file would have been overwritten.
    Exists,
    /// Another handle or process has the file open.
    Locked,
    /// The file is a store, but is damaged.
    Damaged(String),
    /// A [salvage](crate::Options::salvage) would have to let these ids run again.
    LostIds(UntracedIds),
    /// The operating system reported an error.
    Io(Arc<io::Error>),
}

/// Ids that had a receipt, a tombstone or a claim, and that the store can no longer tell from new
/// ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct UntracedIds {
    /// About how many there are. It is zero if nothing is left that counts them.
    pub count: u64,
    /// None was recorded before this, if that is known.
    pub since: Option<Timestamp>,
}

impl fmt::Display for UntracedIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            0 => f.write_str("an unknown number of ids may be lost without trace"),
            count => write!(f, "about {count} ids are lost without trace"),
        }
    }
}

/// What became of the dependency that holds an operation back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Blocked {
    /// It has no receipt: it never arrived, failed, is still claimed, or was itself not attempted.
    NotSeen,
    /// It was rejected.
    Rejected,
    /// It was sent to review.
    NeedsReview,
    /// It was a mismatch earlier in this batch.
    Mismatch,
    /// Its receipt has aged out, so nobody can tell whether it was accepted.
    Expired,
}

impl Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotSeen => "not-seen",
            Self::Rejected => "rejected",
            Self::NeedsReview => "needs-review",
            Self::Mismatch => "mismatch",
            Self::Expired => "expired",
        })
    }
}

/// Whether sending the same operation again, under the same id, can end differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Retry {
    /// No: the input, the program or the file has to change first.
    Never,
    /// Yes, on this handle.
    Later,
    /// Yes, once the store has been opened again.
    AfterReopen,
}

impl Error {
    /// Says whether a retry can help. A retry under the same id is always safe.
    #[must_use]
    pub fn retry(&self) -> Retry {
        match self {
            // A handler has passed on one of the library's own errors, which a retry would meet
            // again.
            Self::Application(error)
                if matches!(
                    error.downcast_ref(),
                    Some(
                        Self::Unreadable(_)
                            | Self::Invalid { .. }
                            | Self::TooLarge { .. }
                            | Self::Reentrant
                    )
                ) =>
            {
                Retry::Never
            }
            Self::CommitUncertain(cause) if matches!(**cause, Self::Recovering(_)) => Retry::Later,
            Self::NotAttempted { reason: Blocked::NotSeen, .. }
            | Self::Recovering(_)
            | Self::Io(_)
            | Self::Newer(_)
            | Self::Processing
            | Self::NotSettled { .. }
            | Self::Application(_)
            | Self::Panicked(_)
            | Self::Full
            | Self::HeldBySnapshot
            | Self::Overloaded
            | Self::Busy
            | Self::UnusableFile {
                reason: FileProblem::Locked | FileProblem::NoRoom { .. } | FileProblem::Io(_),
                ..
            } => Retry::Later,
            Self::Closed | Self::Halted(_) | Self::CommitUncertain(_) => Retry::AfterReopen,
            Self::Mismatch
            | Self::Expired
            | Self::Unsettled
            | Self::Superseded
            | Self::NotAttempted { .. }
            | Self::Invalid { .. }
            | Self::TooLarge { .. }
            | Self::Reentrant
            | Self::Unreadable(_)
            | Self::ReadOnly
            | Self::Forked
            | Self::Damaged(_)
            | Self::UnusableFile { .. } => Retry::Never,
        }
    }

    /// Whether it is the store that has failed, so that other work would fail too.
    pub(crate) fn is_of_the_store(&self) -> bool {
        use Error::{Closed, CommitUncertain, Forked, Full, Halted, Io, ReadOnly, Recovering};
        matches!(
            self,
            Closed
                | Forked
                | Full
                | Halted(_)
                | Io(_)
                | CommitUncertain(_)
                | ReadOnly
                | Recovering(_)
        )
    }

    pub(crate) fn invalid(what: &'static str, reason: impl Display) -> Self {
        Self::Invalid { what, reason: reason.to_string() }
    }

    pub(crate) fn damaged(what: impl Display) -> Self {
        Self::Damaged(what.to_string())
    }

    /// A problem from a level that does not know the path. [`Error::opening`] adds it.
    pub(crate) fn unusable_file(reason: FileProblem) -> Self {
        Self::UnusableFile { path: PathBuf::new(), reason }
    }

    /// What a store is recovering from, for a place that has no recovery to wait for.
    pub(crate) fn into_cause(self) -> Self {
        if let Self::Recovering(cause) = self { Self::clone(&cause) } else { self }
    }

    /// Whether this is a write that failed for lack of space.
    pub(crate) fn is_out_of_room(&self) -> bool {
        matches!(self, Self::Io(error) if is_out_of_room(error))
    }

    /// Restates a failure to open `path` so that it names the file.
    pub(crate) fn opening(self, path: &Path) -> Self {
        let reason = match self {
            Self::UnusableFile { reason, .. } => reason,
            Self::Damaged(what) => FileProblem::Damaged(what),
            Self::Io(error) => FileProblem::Io(error),
            other => return other,
        };
        Self::UnusableFile { path: path.to_owned(), reason }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

/// Whether a write failed for lack of space: a full disk, a quota, or a limit on the file's size.
pub(crate) fn is_out_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// Turns a panic into [`Error::Panicked`], so that it harms no other operation.
pub(crate) fn catch_panic<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|panic| Err(Error::Panicked(panic_message(&*panic).to_owned())))
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Yields what `next` finds, and ends after its first error.
pub(crate) fn until_error<T>(
    mut next: impl FnMut() -> Result<Option<T>>,
) -> impl Iterator<Item = Result<T>> {
    let mut failed = false;
    std::iter::from_fn(move || {
        let item = if failed { None } else { next().transpose() };
        item.inspect(|item| failed = item.is_err())
    })
}
