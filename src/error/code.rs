//! Errors as numbers.

use super::{Error, FileProblem};

/// The kind of an [`Error`] as a number, for other languages and for logs. No number is ever
/// changed or reused, and none is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorCode {
    /// [`Error::Mismatch`].
    Mismatch = 1,
    /// [`Error::Expired`].
    Expired = 2,
    /// [`Error::Processing`].
    Processing = 3,
    /// [`Error::Unsettled`].
    Unsettled = 4,
    /// [`Error::Superseded`].
    Superseded = 5,
    /// [`Error::NotAttempted`].
    NotAttempted = 6,
    /// [`Error::NotSettled`].
    NotSettled = 7,
    /// [`Error::Invalid`].
    Invalid = 10,
    /// [`Error::TooLarge`].
    TooLarge = 11,
    /// [`Error::Application`].
    Application = 12,
    /// [`Error::Panicked`].
    Panicked = 13,
    /// [`Error::Reentrant`].
    Reentrant = 14,
    /// [`Error::Unreadable`].
    Unreadable = 15,
    /// [`Error::Newer`].
    Newer = 16,
    /// [`Error::Full`].
    Full = 20,
    /// [`Error::HeldBySnapshot`].
    HeldBySnapshot = 21,
    /// [`Error::Overloaded`].
    Overloaded = 22,
    /// [`Error::Busy`].
    Busy = 23,
    /// [`Error::ReadOnly`].
    ReadOnly = 24,
    /// [`Error::Closed`].
    Closed = 25,
    /// [`Error::Halted`].
    Halted = 26,
    /// [`Error::Recovering`].
    Recovering = 27,
    /// [`Error::CommitUncertain`].
    CommitUncertain = 28,
    /// [`Error::Forked`].
    Forked = 29,
    /// [`Error::Io`], or [`FileProblem::Io`] at open.
    Io = 30,
    /// [`Error::Damaged`], or [`FileProblem::Damaged`] at open.
    Damaged = 31,
    /// [`FileProblem::Missing`].
    Missing = 40,
    /// [`FileProblem::NotAStore`].
    NotAStore = 41,
    /// [`FileProblem::NewerFormat`].
    NewerFormat = 42,
    /// [`FileProblem::NewerSchema`].
    NewerSchema = 43,
    /// [`FileProblem::Exists`].
    Exists = 44,
    /// [`FileProblem::Locked`].
    Locked = 45,
    /// [`FileProblem::LostIds`].
    LostIds = 46,
    /// [`FileProblem::NoRoom`].
    NoRoom = 47,
}

impl Error {
    /// The error's stable number.
    #[must_use]
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Mismatch => ErrorCode::Mismatch,
            Self::Expired => ErrorCode::Expired,
            Self::Processing => ErrorCode::Processing,
            Self::Unsettled => ErrorCode::Unsettled,
            Self::Superseded => ErrorCode::Superseded,
            Self::NotAttempted { .. } => ErrorCode::NotAttempted,
            Self::NotSettled { .. } => ErrorCode::NotSettled,
            Self::Invalid { .. } => ErrorCode::Invalid,
            Self::TooLarge { .. } => ErrorCode::TooLarge,
            Self::Application(_) => ErrorCode::Application,
            Self::Panicked(_) => ErrorCode::Panicked,
            Self::Reentrant => ErrorCode::Reentrant,
            Self::Unreadable(_) => ErrorCode::Unreadable,
            Self::Newer(_) => ErrorCode::Newer,
            Self::Full => ErrorCode::Full,
            Self::HeldBySnapshot => ErrorCode::HeldBySnapshot,
            Self::Overloaded => ErrorCode::Overloaded,
            Self::Busy => ErrorCode::Busy,
            Self::ReadOnly => ErrorCode::ReadOnly,
            Self::Closed => ErrorCode::Closed,
            Self::Forked => ErrorCode::Forked,
            Self::Halted(_) => ErrorCode::Halted,
            Self::Recovering(_) => ErrorCode::Recovering,
            Self::CommitUncertain(_) => ErrorCode::CommitUncertain,
            Self::Io(_) => ErrorCode::Io,
            Self::Damaged(_) => ErrorCode::Damaged,
            Self::UnusableFile { reason, .. } => match reason {
                FileProblem::Missing => ErrorCode::Missing,
                FileProblem::NotAStore => ErrorCode::NotAStore,
                FileProblem::NewerFormat(_) => ErrorCode::NewerFormat,
                FileProblem::NewerSchema { .. } => ErrorCode::NewerSchema,
                FileProblem::Exists => ErrorCode::Exists,
                FileProblem::Locked => ErrorCode::Locked,
                FileProblem::LostIds(_) => ErrorCode::LostIds,
                FileProblem::NoRoom { .. } => ErrorCode::NoRoom,
                FileProblem::Io(_) => ErrorCode::Io,
                FileProblem::Damaged(_) => ErrorCode::Damaged,
            },
        }
    }
}
