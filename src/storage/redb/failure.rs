//! Turns redb's errors and panics into the library's errors.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind};

use crate::error::{Error, Refusal, Result};

thread_local! {
    /// Whether this thread is inside [`guarded`], which the panic hook needs to know.
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs calls into redb, and turns a panic into [`Error::Damaged`]. redb checks no checksum on an
/// ordinary read, and may panic on a damaged page.
pub(in crate::storage) fn guarded<T>(run: impl FnOnce() -> Result<T, redb::Error>) -> Result<T> {
    // Restore the previous value afterwards, so that guards can nest.
    let was_guarded = IS_GUARDED.replace(true);
    let caught = catch_unwind(AssertUnwindSafe(run));
    IS_GUARDED.set(was_guarded);
    caught.map_err(|_| Error::damaged("a page cannot be read"))?.map_err(translate)
}

type PanicHook = Box<dyn Fn(&PanicHookInfo<'_>) + Send + Sync>;

/// Wraps a panic hook so that it is not told of the panics that a damaged page can cause in redb.
/// The store catches those and returns [`Error::Damaged`], so a trace would only alarm.
///
/// ```
/// std::panic::set_hook(counterfoil::quiet_about_damage(std::panic::take_hook()));
/// ```
#[must_use]
pub fn quiet_about_damage(hook: PanicHook) -> PanicHook {
    Box::new(move |panic| {
        if !IS_GUARDED.get() {
            hook(panic);
        }
    })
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
        // redb's message may quote bytes of the damaged file, so escape it.
        other => Error::damaged(other.to_string().escape_debug()),
    }
}
