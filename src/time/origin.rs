//! Where a file stands between a backup and its use.

use super::timestamp::StoreTime;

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
    pub fn is_yet_to_resume(self) -> bool {
        matches!(self, Self::Backup | Self::Restored)
    }
}
