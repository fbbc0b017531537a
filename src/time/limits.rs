//! How far the store trusts a jump of the wall clock.

use std::time::Duration;

use super::millis::Millis;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TimeLimits {
    /// The most that one jump adds to the store's time.
    pub gap: Duration,
    /// The longest window that ends.
    pub window: Duration,
}

impl TimeLimits {
    /// The longest jump that the store's date follows.
    pub(crate) fn step(self) -> Millis {
        self.gap.max(self.window).into()
    }
}
