//! What a store knows of having been restored.

use super::id::EARLIEST_PLAUSIBLE;
use super::time::{Now, StoreTime, Timestamp, millis};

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

impl Origin {
    /// Whether work that was issued then may have begun in the history that a restore has lost.
    pub fn may_have_lost(self, issued: Timestamp, now: Now) -> bool {
        let Self::Resumed { wall, store } = self else { return self != Self::Created };
        let mut resumed = Timestamp::from_unix_millis(wall);
        // A reading from 1970 would cover nothing, and one from 2099 everything for good.
        if !(EARLIEST_PLAUSIBLE..=now.wall).contains(&resumed) {
            let since = millis(now.store.since(store));
            resumed = Timestamp::from_unix_millis(now.wall.unix_millis().saturating_sub(since));
        }
        issued <= resumed.max(store.as_timestamp())
    }
}
