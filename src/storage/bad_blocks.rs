//! What is known of the blocks of one file that have failed.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use crate::error::is_out_of_room;
use crate::sync::lock;

/// The numbers of the blocks of a file that have failed. All handles on the file share them.
#[derive(Debug, Default)]
pub struct BadBlocks(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    /// They have kept failing, and have yet to be renewed or replaced.
    failing: BTreeSet<u64>,
    /// They could not be read, so zeros were given for them.
    zeroed: BTreeSet<u64>,
    /// They have been written since the last sync began.
    unsynced: Vec<Range<u64>>,
    /// The last sync that was to write them has failed.
    suspect: BTreeSet<u64>,
    /// They have failed at any time.
    seen: BTreeSet<u64>,
}

impl BadBlocks {
    pub(crate) fn any_failing(&self) -> bool {
        !lock(&self.0).failing.is_empty()
    }

    /// How many blocks have ever failed.
    pub(crate) fn seen(&self) -> usize {
        lock(&self.0).seen.len()
    }

    pub(super) fn failing(&self) -> BTreeSet<u64> {
        lock(&self.0).failing.clone()
    }

    pub(super) fn zeroed(&self) -> BTreeSet<u64> {
        lock(&self.0).zeroed.clone()
    }

    pub(super) fn note_failing(&self, block: u64) {
        let mut known = lock(&self.0);
        known.failing.insert(block);
        known.seen.insert(block);
    }

    pub(super) fn note_zeroed(&self, block: u64) {
        lock(&self.0).zeroed.insert(block);
    }

    /// Forgets all that is known of a block, and says whether it had failed.
    pub(super) fn forget(&self, block: u64) -> bool {
        let mut known = lock(&self.0);
        known.suspect.remove(&block);
        known.failing.remove(&block) | known.zeroed.remove(&block)
    }

    pub(super) fn note_written(&self, blocks: Range<u64>) {
        let unsynced = &mut lock(&self.0).unsynced;
        match unsynced.last_mut().filter(|last| (last.start..=last.end).contains(&blocks.start)) {
            Some(last) => last.end = last.end.max(blocks.end),
            None => unsynced.push(blocks),
        }
    }

    /// Runs a sync. Its error does not say which block could not be written, so a block counts as
    /// failing once two syncs of it have failed in a row.
    pub(super) fn watch_sync(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let written = std::mem::take(&mut lock(&self.0).unsynced).into_iter().flatten();
        let synced = sync();
        let Known { failing, suspect, seen, .. } = &mut *lock(&self.0);
        if synced.as_ref().is_err_and(|error| !is_out_of_room(error)) {
            let written = BTreeSet::from_iter(written);
            seen.extend(&written);
            failing.extend(written.into_iter().filter(|&block| !suspect.insert(block)));
        } else if !suspect.is_empty() {
            written.for_each(|block| _ = suspect.remove(&block));
        }
        synced
    }
}
