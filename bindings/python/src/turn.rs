//! Lets Ctrl-C reach a thread that waits behind another thread's handler.
//!
//! Nothing interrupts a wait for the store's own lock. So threads queue here instead, and each gives up its
//! turn when its handler returns. Their commits are still shared, since the sync comes after that.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Turns {
    is_taken: Mutex<bool>,
    freed: Condvar,
}

/// The right to take the store's lock, until it is dropped.
pub(crate) struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn try_take(&self) -> Option<Turn<'_>> {
        let was_taken = std::mem::replace(&mut *lock(&self.is_taken), true);
        (!was_taken).then(|| Turn(self))
    }

    /// Waits for a turn, or fails with what a handler for a signal has raised. The GIL must not be held.
    pub fn take(&self) -> PyResult<Turn<'_>> {
        loop {
            let waited =
                self.freed
                    .wait_timeout_while(lock(&self.is_taken), SIGNAL_CHECK_INTERVAL, |it| *it);
            if !std::mem::replace(&mut *waited.unwrap_or_else(PoisonError::into_inner).0, true) {
                return Ok(Turn(self));
            }
            Python::attach(|py| py.check_signals())?;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.is_taken) = false;
        self.0.freed.notify_one();
    }
}

/// Nothing here is left half changed by a panic, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
