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

/// Runs `check` on every item, on as many threads as there are cores in a full run.
fn in_parallel<T: Sync, R: Send>(items: &[T], check: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = crate::scale(1, std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        let share =
            |first| items.iter().skip(first).step_by(threads).map(&check).collect::<Vec<_>>();
        let shares = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    })
}
