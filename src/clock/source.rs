//! Where the store gets the time from.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};

use super::timestamp::{Timestamp, millis};

/// A source of time. The default is the operating system's; tests use a [`ManualClock`].
pub trait Clock: Debug + Send + Sync + 'static {
    /// The wall clock. It may be wrong, and may jump either way.
    fn wall(&self) -> Timestamp;

    /// The time since any fixed moment. It must never go back or run fast, and should go on while the machine sleeps.
    fn elapsed(&self) -> Duration;
}

#[derive(Debug)]
pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn wall(&self) -> Timestamp {
        SystemTime::now().into()
    }

    /// Unlike `Instant`, this counts the time for which the machine was suspended.
    #[cfg(target_os = "linux")]
    fn elapsed(&self) -> Duration {
        rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default()
    }

    #[cfg(not(target_os = "linux"))]
    fn elapsed(&self) -> Duration {
        static START: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        START.elapsed()
    }
}

/// A clock that moves only when told to. Clones share their time.
///
/// ```
/// use counterfoil::{ManualClock, Options, Timestamp};
/// use std::time::Duration;
///
/// let clock = ManualClock::new(Timestamp::from_unix_millis(1_800_000_000_000));
/// let store = Options::new().clock(clock.clone()).open_in_memory()?;
/// clock.advance(Duration::from_secs(3600));
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct ManualClock {
    wall_millis: Arc<AtomicI64>,
    elapsed_millis: Arc<AtomicU64>,
}

impl ManualClock {
    /// A clock whose wall time is `wall`.
    #[must_use]
    pub fn new(wall: Timestamp) -> Self {
        Self { wall_millis: Arc::new(wall.unix_millis().into()), elapsed_millis: Arc::default() }
    }

    /// Lets time pass, to the millisecond.
    pub fn advance(&self, by: Duration) {
        self.elapsed_millis.fetch_add(millis(by).unsigned_abs(), SeqCst);
        self.wall_millis.fetch_add(millis(by), SeqCst);
    }

    /// Makes the wall clock jump, while no time passes.
    pub fn set_wall(&self, wall: Timestamp) {
        self.wall_millis.store(wall.unix_millis(), SeqCst);
    }
}

impl Clock for ManualClock {
    fn wall(&self) -> Timestamp {
        Timestamp::from_unix_millis(self.wall_millis.load(SeqCst))
    }

    fn elapsed(&self) -> Duration {
        Duration::from_millis(self.elapsed_millis.load(SeqCst))
    }
}
