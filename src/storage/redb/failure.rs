//! Turns redb's errors and panics into the library's errors.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, FileProblem, Result};

/// Runs calls into redb, and translates their errors.
///
/// redb is never given a page that fails its checksum, so nothing relies on catching a panic here.
/// That only contains a page that is malformed under a right checksum.
pub(in crate::storage) fn guarded<T>(run: impl FnOnce() -> Result<T, redb::Error>) -> Result<T> {
    let caught = catch_unwind(AssertUnwindSafe(run));
    caught.map_err(|_| Error::damaged("a page is malformed"))?.map_err(translate)
}

fn translate(error: redb::Error) -> Error {
    use redb::Error as Redb;
    match error {
        Redb::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Error::damaged("a page lies past the end of the file")
        }
        // The backend has passed one of the library's own errors through redb.
        Redb::Io(error) => error.downcast().unwrap_or_else(Error::from),
        Redb::PreviousIo | Redb::Backend(_) | Redb::Unsupported => {
            io::Error::other(error.to_string()).into()
        }
        Redb::DatabaseAlreadyOpen | Redb::LockProtocolMismatch => {
            Error::unusable_file(FileProblem::Locked)
        }
        Redb::UpgradeRequired(_) => Error::unusable_file(FileProblem::NotAStore),
        Redb::DatabaseClosed => Error::Closed,
        Redb::TransactionInProgress => Error::Busy,
        // redb's message may quote bytes of the damaged file, so escape it.
        other => Error::damaged(other.to_string().escape_debug()),
    }
}
