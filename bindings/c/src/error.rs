//! Failures as numbers, and the boundary that no panic crosses.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use counterfoil::{Error, Retry};

/// CF_OK, or why a call has failed. No number is ever changed or reused. A call that fails has stored
/// nothing, unless its code is CF_COMMIT_UNCERTAIN or CF_NOT_SETTLED.
pub type cf_code = c_int;

/// The call has succeeded.
pub const CF_OK: cf_code = 0;
/// A visitor returns this to end a listing early, which is no failure.
pub const CF_STOP: cf_code = -1;
/// The id was already used for another kind or payload.
pub const CF_MISMATCH: cf_code = 1;
/// The id is too old to replay or to run. It may have been applied.
pub const CF_EXPIRED: cf_code = 2;
/// The id has a claim whose lease is running.
pub const CF_PROCESSING: cf_code = 3;
/// The id has a claim whose outcome is unknown, and does not run until that is settled.
pub const CF_UNSETTLED: cf_code = 4;
/// The claim has been completed, released or settled since it was read.
pub const CF_SUPERSEDED: cf_code = 5;
/// An operation that this one comes after has not been accepted.
pub const CF_NOT_ATTEMPTED: cf_code = 6;
/// cf_settle_all() has settled all claims but those that the message names.
pub const CF_NOT_SETTLED: cf_code = 7;
/// An argument breaks a rule: it is NULL, blank, not UTF-8 or not JSON, for example.
pub const CF_INVALID: cf_code = 10;
/// An argument is past a limit.
pub const CF_TOO_LARGE: cf_code = 11;
/// A callback has returned something other than CF_OK.
pub const CF_APPLICATION: cf_code = 12;
/// The library has met a bug of its own, and has contained it.
pub const CF_PANICKED: cf_code = 13;
/// A handler has called its own store, where it must use its transaction.
pub const CF_REENTRANT: cf_code = 14;
/// A stored row is sound, but its table has keys of another form.
pub const CF_UNREADABLE: cf_code = 15;
/// A newer release of the application has written this receipt or row.
pub const CF_NEWER: cf_code = 16;
/// The disk or the disk budget is full. Retries still get their receipts.
pub const CF_FULL: cf_code = 20;
/// The store is full because a snapshot has been open for too long.
pub const CF_HELD_BY_SNAPSHOT: cf_code = 21;
/// Too many operations are waiting.
pub const CF_OVERLOADED: cf_code = 22;
/// The file is being compacted.
pub const CF_BUSY: cf_code = 23;
/// The store was opened for reading only.
pub const CF_READ_ONLY: cf_code = 24;
/// The store has been closed, or the relay stopped.
pub const CF_CLOSED: cf_code = 25;
/// The store's file has been removed or replaced. Open it again.
pub const CF_HALTED: cf_code = 26;
/// The store is putting itself right after a failure.
pub const CF_RECOVERING: cf_code = 27;
/// The commit failed, and may be on disk all the same, whole. Retry under the same id to find out.
pub const CF_COMMIT_UNCERTAIN: cf_code = 28;
/// This process has inherited the store through fork(). Open it only after the fork, or close it before.
pub const CF_FORKED: cf_code = 29;
/// The operating system has reported an error.
pub const CF_IO: cf_code = 30;
/// Stored bytes are not what was written.
pub const CF_DAMAGED: cf_code = 31;
/// There is no such store, and the options forbid creating it.
pub const CF_MISSING: cf_code = 40;
/// The file is not a store.
pub const CF_NOT_A_STORE: cf_code = 41;
/// A later release of Counterfoil has written the file.
pub const CF_NEWER_FORMAT: cf_code = 42;
/// A Rust program has migrated the store's tables. See `any_schema` in cf_options.
pub const CF_NEWER_SCHEMA: cf_code = 43;
/// The file would have been overwritten.
pub const CF_EXISTS: cf_code = 44;
/// Another handle or process has the store open for writing.
pub const CF_LOCKED: cf_code = 45;
/// Damage has taken ids, whose retries would run again.
pub const CF_LOST_IDS: cf_code = 46;
/// The file has an older format, and its disk has no room to convert it.
pub const CF_NO_ROOM: cf_code = 47;

/// Whether the same call can end differently. A retry under the same id is always safe.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub enum cf_retry {
    /// No. The arguments, the program or the file must change first.
    CF_RETRY_NEVER,
    /// Yes, after a pause.
    CF_RETRY_LATER,
    /// Yes, once the store has been freed and opened again.
    CF_RETRY_AFTER_REOPEN,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// An error of the store's, or one that the binding has found in its arguments.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub code: cf_code,
    pub retry: cf_retry,
    pub message: String,
}

impl Failure {
    pub fn new(code: cf_code, message: String) -> Self {
        Self { code, retry: cf_retry::CF_RETRY_NEVER, message }
    }

    pub fn invalid(what: &str, reason: impl fmt::Display) -> Self {
        Self::new(CF_INVALID, format!("invalid {what}: {reason}"))
    }

    /// Fails unless a callback has returned CF_OK.
    pub fn check_returned(code: cf_code) -> Result {
        if code == CF_OK {
            return Ok(());
        }
        let failure = Self::new(CF_APPLICATION, format!("the callback returned {code}"));
        Err(Self { retry: cf_retry::CF_RETRY_LATER, ..failure })
    }
}

/// Whether a listing goes on after its visitor has returned this.
pub(crate) fn goes_on(code: cf_code) -> Result<bool> {
    if code == CF_STOP { Ok(false) } else { Failure::check_returned(code).map(|()| true) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // A handler's failure has been through the store, and keeps its own code.
        if let Error::Application(cause) = &error
            && let Some(failure) = cause.downcast_ref::<Self>()
        {
            return failure.clone();
        }
        let retry = match error.retry() {
            Retry::Later => cf_retry::CF_RETRY_LATER,
            Retry::AfterReopen => cf_retry::CF_RETRY_AFTER_REOPEN,
            _ => cf_retry::CF_RETRY_NEVER,
        };
        Self { code: error.code() as cf_code, retry, message: error.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

thread_local! {
    static LAST: RefCell<Option<(CString, cf_retry)>> = const { RefCell::new(None) };
}

/// Turns a panic into a failure.
pub(crate) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        Err(Failure::new(CF_PANICKED, "the library panicked; standard error has the cause".into()))
    })
}

/// Runs the body of an exported function, and keeps its failure for this thread.
pub(crate) fn call(body: impl FnOnce() -> Result) -> cf_code {
    let Err(Failure { code, retry, message }) = contain(body) else { return CF_OK };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A function that `atexit` runs comes after the end of the thread's own storage.
    let _only_the_code_is_left = LAST.try_with(|last| last.replace(Some((message, retry))));
    code
}

/// Why the latest call that failed on this thread did so, in one line. The text lasts until another fails
/// on this thread, and is empty if none has.
#[unsafe(no_mangle)]
pub extern "C" fn cf_error_message() -> *const c_char {
    let message = LAST.try_with(|last| last.borrow().as_ref().map(|last| last.0.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

/// Whether a retry of that call can help.
#[unsafe(no_mangle)]
pub extern "C" fn cf_error_retry() -> cf_retry {
    let retry = LAST.try_with(|last| last.borrow().as_ref().map(|last| last.1));
    retry.ok().flatten().unwrap_or(cf_retry::CF_RETRY_NEVER)
}
