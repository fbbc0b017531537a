//! Watches the room that is left on the filesystem, so that new work is refused before a write fails.

use std::fmt::Debug;
use std::time::Duration;

use crate::commit::publisher::Traffic;
use crate::commit::writer::Writer;
use crate::time::timestamp::StoreTime;
use crate::types::error::Result;

/// With more than this beside two journals, no commit or checkpoint can run out of room.
const PLENTY_BYTES: u64 = 32 << 20;
/// The ballast, and the pages that redb copies.
const HEADROOM_BYTES: u64 = 768 << 10;
/// The journal has its blocks already, so a commit can do with an older look at the free space.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const LOOK_AGAIN_AFTER_BYTES: u64 = 1 << 20;
/// Less new room than this is not worth another try at a checkpoint.
const WORTH_A_TRY_BYTES: u64 = 128 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) enum OnDisk {
    /// A write of this size is sure to fit.
    Plenty(u64),
    /// The store's pages may take this much: what they have, and what is free.
    AtMost(u64),
}

#[derive(Default)]
pub(crate) struct DiskRoom {
    plenty: Option<Look>,
    /// The free bytes, and the bytes that the store had freed, when a checkpoint last had no room.
    last_try: Option<(Option<u64>, u64)>,
}

struct Look {
    bytes: u64,
    time: StoreTime,
    traffic: Traffic,
}

impl DiskRoom {
    pub(super) fn look(&mut self, writer: &Writer, now: StoreTime) -> Result<OnDisk> {
        let traffic = writer.traffic();
        let still_holds = |last: &&Look| {
            now.since(last.time) < LOOK_AGAIN_AFTER
                && traffic.most_growth - last.traffic.most_growth <= LOOK_AGAIN_AFTER_BYTES
        };
        if let Some(last) = self.plenty.as_ref().filter(still_holds) {
            return Ok(OnDisk::Plenty(last.bytes));
        }
        let (disk, journal) =
            (writer.disk(), writer.with_view(|view| Ok(view.state.tables.journal_bytes()))?);
        let (free, was_short) =
            (disk.free_bytes().unwrap_or(u64::MAX), self.plenty.take().is_none());
        if was_short {
            disk.hold_ballast();
        }
        if free < PLENTY_BYTES + 2 * journal {
            let all = disk.allocated_bytes()?.saturating_add(disk.free_bytes().unwrap_or(free));
            return Ok(OnDisk::AtMost(all.saturating_sub(journal + HEADROOM_BYTES)));
        }
        let bytes = free - PLENTY_BYTES / 2;
        self.plenty = Some(Look { bytes, time: now, traffic });
        Ok(OnDisk::Plenty(bytes))
    }

    /// Tries the checkpoint of a stalled store again, if there may be room for it by now.
    pub fn end_stall(&mut self, writer: &mut Writer) -> Result<()> {
        if !writer.is_stalled() {
            return Ok(());
        }
        let (free, freed) = (writer.disk().free_bytes(), writer.traffic().freed_bytes);
        let has_gained = |(was_free, had_freed): (Option<u64>, u64)| {
            freed > had_freed
                || free.zip(was_free).is_none_or(|(free, was)| free >= was + WORTH_A_TRY_BYTES)
        };
        if self.last_try.is_none_or(has_gained) {
            let ended = writer.flush().end_stall();
            self.plenty = None;
            self.last_try = ended.is_err().then(|| (writer.disk().free_bytes(), freed));
            return ended;
        }
        Ok(())
    }
}
