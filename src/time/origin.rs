//! What a store knows of having been restored.

use std::time::Duration;

use super::timestamp::{EARLIEST_PLAUSIBLE, StoreTime, Timestamp};

/// Where a file stands between a backup and its use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) enum Origin {
    /// It has never been restored.
    Created,
    /// Whoever writes to it must start an epoch first.
    Backup,
    /// It has its new epoch, and has not been opened for writing yet.
    Restored,
    /// It was put to use at these readings of the clocks, and knows nothing of the work that was
    /// begun between its backup and then.
    Resumed { wall: i64, store: StoreTime },
}

/// A wall clock that is this far behind the store's time has not been set.
const UNSET_BY: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A reading that is this far ahead of a later one was a jump into the future.
const JUMPED_BY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl Origin {
    /// Whether work that was issued then may have begun in the history that a restore has lost.
    /// Until a clock has said when the restore was, any may have.
    pub fn may_have_lost(self, issued: Timestamp) -> bool {
        let Self::Resumed { wall, store } = self else { return self != Self::Created };
        let wall = Timestamp::from_unix_millis(wall);
        !is_set(wall, store) || issued <= wall.max(store.as_timestamp())
    }

    /// Dates the restore by `now`, if the clock was wrong then and seems right now.
    pub fn corrected(self, now: Timestamp) -> Option<Self> {
        let Self::Resumed { wall, store } = self else { return None };
        let wall = Timestamp::from_unix_millis(wall);
        let was_wrong = !is_set(wall, store) || wall.since(now) > JUMPED_BY;
        (was_wrong && is_set(now, store))
            .then_some(Self::Resumed { wall: now.unix_millis(), store })
    }
}

fn is_set(wall: Timestamp, store: StoreTime) -> bool {
    wall >= EARLIEST_PLAUSIBLE && store.as_timestamp().since(wall) < UNSET_BY
}
