//! A device that nobody visits comes back from whatever its disk does.

mod blocks;
mod cases;
mod decade;
mod shop;

use std::time::Duration;

use counterfoil::{ManualClock, Result, Retry};

/// Calls again for as long as the store says that this may help, as a client does, but not for ever.
fn with_retries<T>(clock: &ManualClock, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..4 {
        match call() {
            Err(error) if error.retry() == Retry::Later => clock.advance(Duration::from_secs(30)),
            done => return done,
        }
    }
    call()
}
