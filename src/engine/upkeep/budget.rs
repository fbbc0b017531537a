//! Keeps a store within its disk budget, and within its filesystem.
//!
//! Space is known exactly only after a checkpoint. So one measurement buys an allowance of growth
//! that cannot pass the budget, and only when that is spent is there another.

use std::fmt::Debug;
use std::time::Duration;

use super::scheduler::{STEPS_IN_A_ROW, Scheduler, in_background};
use crate::clock::StoreTime;
use crate::engine::commit::committer::WriteTotals;
use crate::engine::commit::execution::Room;
use crate::engine::commit::shared::Shared;
use crate::engine::commit::writer::{COMMITS_TO_FREE_PAGES, Writer};
use crate::error::{Error, Result, catch_panic};
use crate::model::Space;
use crate::records::receipts::index::segment::BYTES_PER_ENTRY;
use crate::state::State;
use crate::storage::BALLAST_BYTES;

/// A store that has no room measures again at most this often, unless it has freed much.
const MEASURE_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// What the last commits leave to be freed by the next, in a store of any size.
const ORDINARY_HELD_BYTES: u64 = 256 << 10;
/// A budget of up to this size is all for pages.
const SMALL_BYTES: u64 = 2 << 20;
/// A filesystem that is nearly full is a budget too, with no more than this in reserve.
const RESERVE_ON_DISK: u64 = 512 << 10;

pub(crate) struct Budget {
    /// The policy's, kept here to spare each operation a look at the view.
    limit: Option<u64>,
    last: Option<Measurement>,
    /// No other process had the file open at the last review.
    was_alone: bool,
    pub disk: DiskRoom,
}

#[derive(Clone, Copy)]
struct Limit {
    bytes: u64,
    /// The part that is kept for ending open work, for sweeps and for redb's own pages.
    reserve: u64,
}

impl Limit {
    fn of(bytes: u64, most_reserve: u64) -> Self {
        Self { bytes, reserve: (bytes / 16).max((bytes / 2).min(64 << 10)).min(most_reserve) }
    }

    /// The ballast is among the file's blocks.
    fn of_policy(bytes: u64) -> Self {
        Self::of(bytes - BALLAST_BYTES.min(bytes.saturating_sub(SMALL_BYTES)), u64::MAX)
    }

    /// What live pages may take. The tail's ids take none yet, but will once it is sealed.
    fn usable(self, state: &State) -> u64 {
        let tail = state.tail_span();
        let unsealed = (tail.end.0 - tail.start.0) * BYTES_PER_ENTRY;
        (self.bytes - self.reserve).saturating_sub(unsealed)
    }
}

#[derive(Clone, Copy)]
struct Measurement {
    limit: Limit,
    room: Room,
    /// How far the file may grow before the next measurement.
    allowance: u64,
    time: StoreTime,
    traffic: WriteTotals,
    open_snapshots: usize,
}

impl Budget {
    /// Takes the policy's budget, and tells at a glance whether that is spent. Only new work measures exactly.
    pub fn of(shared: &Shared) -> Result<Self> {
        let state = shared.state()?;
        let limit = state.manifest.policy.disk_budget();
        let is_spent = limit.map(Limit::of_policy).is_some_and(|limit| {
            matches!(state.tables.space(), Ok(Some(it)) if it.live_bytes >= limit.usable(&state))
        });
        shared.condition.set_full(is_spent);
        Ok(Self { limit, last: None, was_alone: false, disk: DiskRoom::default() })
    }

    /// Keeps a store that has room again from calling itself full until new work comes. To measure takes
    /// commits, so an idle store does that only when something has changed.
    pub fn review_if_full(&mut self, writer: &mut Writer) {
        if writer.shared.condition.is_full() && writer.check_writable().is_ok() {
            let has_room = catch_panic(|| self.has_room_again(writer)).unwrap_or(false);
            writer.shared.condition.set_full(!has_room);
        }
    }

    fn has_room_again(&mut self, writer: &mut Writer) -> Result<bool> {
        let now = writer.shared.now().store;
        let on_disk = self.disk.look(writer, now)?;
        let Some(limit) = self.limit_beside(on_disk) else { return Ok(true) };
        let is_alone = !writer.file().is_in_use()?;
        let has_lost_reader = !std::mem::replace(&mut self.was_alone, is_alone) && is_alone;
        self.last.take_if(|last| {
            let has_fewer_snapshots =
                has_lost_reader || writer.open_snapshots() < last.open_snapshots;
            writer.traffic().freed_bytes - last.traffic.freed_bytes > limit.reserve / 8
                || limit.bytes > last.limit.bytes.saturating_add(limit.reserve / 4)
                || (last.room == Room::HeldBySnapshot && has_fewer_snapshots)
        });
        let last = self.last.map_or_else(|| Measurement::take(limit, writer, now), Ok)?;
        Ok(matches!(self.last.insert(last).room, Room::For(_)))
    }

    /// Has the next operation measure again.
    pub fn forget_measurement(&mut self) {
        self.last = None;
    }

    /// A large write did not fit. Its retry is judged afresh if anything may have been freed.
    pub fn note_refusal(&mut self, writer: &mut Writer, scheduler: &mut Scheduler) {
        scheduler.catching_up = true;
        in_background(writer, |writer| scheduler.sweep(writer, STEPS_IN_A_ROW));
        self.last.take_if(|last| last.traffic.most_growth != writer.traffic().most_growth);
    }

    /// Says what room there is for new work. A full store sweeps before it refuses.
    pub fn make_room(
        &mut self,
        writer: &mut Writer,
        scheduler: &mut Scheduler,
        now: StoreTime,
    ) -> Result<Room> {
        let room = self.find_room(writer, scheduler, now);
        let is_full =
            matches!(room, Ok(Room::Full { .. } | Room::HeldBySnapshot) | Err(Error::Full));
        writer.shared.condition.set_full(is_full);
        room
    }

    /// The tighter of the policy's budget and a filesystem that is nearly full.
    fn limit_beside(&self, on_disk: OnDisk) -> Option<Limit> {
        let on_disk = match on_disk {
            OnDisk::Plenty(_) => None,
            OnDisk::AtMost(bytes) => Some(Limit::of(bytes, RESERVE_ON_DISK)),
        };
        self.limit
            .map(Limit::of_policy)
            .into_iter()
            .chain(on_disk)
            .min_by_key(|it| it.bytes - it.reserve)
    }

    fn find_room(
        &mut self,
        writer: &mut Writer,
        scheduler: &mut Scheduler,
        now: StoreTime,
    ) -> Result<Room> {
        if writer.is_stalled() {
            scheduler.catching_up = true;
            in_background(writer, |writer| scheduler.sweep(writer, STEPS_IN_A_ROW));
            self.disk.end_stall(writer)?;
            self.last = None;
            if writer.is_stalled() {
                return Ok(Room::Full { has_reserve: false });
            }
        }
        let on_disk = self.disk.look(writer, now)?;
        let Some(limit) = self.limit_beside(on_disk) else {
            let (OnDisk::Plenty(bytes) | OnDisk::AtMost(bytes)) = on_disk;
            return Ok(Room::For(bytes));
        };
        let mut steps = 0..STEPS_IN_A_ROW;
        loop {
            let last = match self.last {
                Some(last) if last.still_holds(limit, writer, now) => last,
                _ => *self.last.insert(Measurement::take(limit, writer, now)?),
            };
            match last.room {
                Room::For(bytes) => {
                    let added = writer
                        .traffic_with_group()
                        .added_bytes
                        .saturating_sub(last.traffic.added_bytes);
                    return Ok(Room::For(bytes.saturating_sub(added)));
                }
                Room::HeldBySnapshot => return Ok(last.room),
                Room::Full { .. } => scheduler.catching_up = true,
            }
            if steps.next().is_none() || !in_background(writer, |it| scheduler.sweep(it, 1)) {
                return Ok(last.room);
            }
        }
    }
}

impl Measurement {
    fn take(taken_for: Limit, writer: &mut Writer, time: StoreTime) -> Result<Self> {
        let (mut flushed, Limit { bytes: limit, reserve }) = (writer.flush(), taken_for);
        let usable = taken_for.usable(&flushed.shared.state()?);

        let most_in_use = usable.saturating_add(reserve.max(ORDINARY_HELD_BYTES));
        let spare = |space: Space| most_in_use.saturating_sub(space.live_bytes + space.held_bytes);
        let mut space = flushed.measure()?;
        for _ in 0..COMMITS_TO_FREE_PAGES {
            if spare(space) == 0 && space.live_bytes < usable {
                space = flushed.measure_again()?;
            }
        }
        if space.disk_bytes - space.journal_bytes.min(space.disk_bytes) > limit.max(most_in_use) {
            flushed.release_free_pages(space.journal_bytes + limit - reserve)?;
            space.disk_bytes = writer.disk().allocated_bytes()?;
        }

        let left = usable.saturating_sub(space.live_bytes);
        let room = match (left, spare(space)) {
            (0, _) => Room::Full { has_reserve: space.live_bytes < usable + reserve },
            (_, 0) => Room::HeldBySnapshot,
            _ => Room::For(left.saturating_add(reserve + reserve / 2)),
        };
        // A write into a full page takes two new ones, so only half of what is left is safe.
        let on_disk = limit.saturating_add(space.journal_bytes).saturating_sub(space.disk_bytes);
        let allowance = (left.min(spare(space)).min(on_disk) / 2).max(reserve / 4).max(1);
        let (traffic, open_snapshots) = (writer.traffic(), writer.open_snapshots());
        Ok(Self { limit: taken_for, room, allowance, time, traffic, open_snapshots })
    }

    fn still_holds(self, limit: Limit, writer: &Writer, now: StoreTime) -> bool {
        let traffic = writer.traffic_with_group();
        let freed = traffic.freed_bytes - self.traffic.freed_bytes;
        let is_recent = now.since(self.time) < MEASURE_AGAIN_AFTER;
        traffic.most_growth.saturating_sub(self.traffic.most_growth) < self.allowance
            && limit.bytes.abs_diff(self.limit.bytes) <= limit.reserve / 4
            && match self.room {
                Room::For(_) => true,
                Room::Full { .. } => {
                    freed <= limit.reserve / 8
                        && (is_recent
                            || traffic.added_bytes == self.traffic.added_bytes && freed == 0)
                }
                Room::HeldBySnapshot => is_recent && writer.open_snapshots() >= self.open_snapshots,
            }
    }
}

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
    traffic: WriteTotals,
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
