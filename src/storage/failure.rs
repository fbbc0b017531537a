//! Turns redb's errors and panics into the library's errors.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::values::error::{Error, Refusal, Result, panic_message};

/// Runs calls into redb. It checks no checksum on an ordinary read, and may panic on a damaged
/// page.
pub(super) fn guarded<T>(run: impl FnOnce() -> Result<T, redb::Error>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(run)) {
        Ok(result) => result.map_err(translate),
        Err(panic) => {
            Err(Error::damaged(format_args!("a page cannot be read ({})", panic_message(&*panic))))
        }
    }
}

fn translate(error: redb::Error) -> Error {
    use redb::Error as Redb;
    match error {
        Redb::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Error::damaged("a page lies past the end of the file")
        }
        Redb::Io(error) => error.into(),
        Redb::PreviousIo | Redb::Backend(_) | Redb::Unsupported => {
            io::Error::other(error.to_string()).into()
        }
        Redb::DatabaseAlreadyOpen | Redb::LockProtocolMismatch => Error::refused(Refusal::Locked),
        Redb::UpgradeRequired(_) => Error::refused(Refusal::NotAStore),
        Redb::DatabaseClosed => Error::Closed,
        Redb::TransactionInProgress => Error::Busy,
        other => Error::damaged(other.to_string().escape_debug()),
    }
}
