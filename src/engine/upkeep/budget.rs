//! Keeps a store within its disk budget, and within the free space of its filesystem.
//!
//! The space in use is known exactly only after a checkpoint, which is too costly for each
//! operation. So a [`Measurement`] comes with an allowance of growth that cannot overrun the
//! budget, and the next is taken when that allowance is spent. [`DiskRoom`] watches the filesystem,
//! which acts as a second budget once it is nearly full.

use std::time::Duration;

use super::scheduler::{STEPS_IN_A_ROW, Scheduler, run_upkeep};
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
/// About how much the latest commits leave for later ones to free, in a store of any size. This
/// much is not blamed on a snapshot.
const ORDINARY_HELD_BYTES: u64 = 256 << 10;
/// Nothing is deducted for the ballast from the first 2 MiB of a budget, or a small one would have
/// too little left for pages.
const SMALL_BYTES: u64 = 2 << 20;
/// A filesystem that is nearly full is a budget too, with no more than this in reserve.
const RESERVE_ON_DISK: u64 = 512 << 10;

/// With this much free space, plus twice the journal's size, no commit or checkpoint can run out of
/// room.
const PLENTY_BYTES: u64 = 32 << 20;
/// The space on a nearly full disk that is left for the ballast and for the pages that redb copies.
const HEADROOM_BYTES: u64 = 768 << 10;
/// How long, and for how much growth, a finding of plenty of free space is trusted. The journal's
/// blocks are already allocated, so a commit does not need a fresh figure.
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const CHECK_AGAIN_AFTER_BYTES: u64 = 1 << 20;
/// A stalled checkpoint is retried once the disk has gained this much free space.
const WORTH_A_TRY_BYTES: u64 = 128 << 10;

pub(crate) struct Budget {
    /// The policy's disk budget, copied here so that an operation need not lock the view for it.
    limit: Option<u64>,
    last: Option<Measurement>,
    /// No other process had the file open at the last review.
    was_alone: bool,
    pub disk: DiskRoom,
}

impl Budget {
    /// Takes the policy's budget, and estimates without a commit whether it is spent. Only new work
    /// measures exactly.
    pub fn of(shared: &Shared) -> Result<Self> {
        let state = shared.state()?;
        let limit = state.manifest.policy.disk_budget();
        let is_spent = limit.map(Limit::of_policy).is_some_and(|limit| {
            matches!(state.tables.space(), Ok(Some(space)) if space.live_bytes >= limit.usable(&state))
        });
        shared.condition.set_full(is_spent);
        Ok(Self { limit, last: None, was_alone: false, disk: DiskRoom::default() })
    }

    /// Lets a full store notice that it has room again, without waiting for new work. Measuring
    /// takes commits, so it is done only when something has changed.
    pub fn review_if_full(&mut self, writer: &mut Writer) {
        if writer.shared.condition.is_full() && writer.check_writable().is_ok() {
            // After an error the store stays full, and the next new work measures again.
            let has_room = catch_panic(|| self.has_room_again(writer)).unwrap_or(false);
            writer.shared.condition.set_full(!has_room);
        }
    }

    fn has_room_again(&mut self, writer: &mut Writer) -> Result<bool> {
        let now = writer.shared.now().store;
        let on_disk = self.disk.check_free_space(writer, now)?;
        let Some(limit) = self.tighter_limit(on_disk) else { return Ok(true) };
        let is_alone = !writer.file().is_in_use()?;
        let has_lost_reader = !std::mem::replace(&mut self.was_alone, is_alone) && is_alone;
        // Measure again if a useful share of the reserve has been freed, if the limit has grown, or
        // if a snapshot that held the space may be gone.
        self.last.take_if(|last| {
            let has_fewer_snapshots =
                has_lost_reader || writer.open_snapshots() < last.open_snapshots;
            writer.totals().freed_bytes - last.totals.freed_bytes > limit.reserve / 8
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

    /// Sweeps after a large write did not fit. If anything has been committed since the last
    /// measurement, the retry gets a new one.
    pub fn note_too_large(&mut self, writer: &mut Writer, scheduler: &mut Scheduler) {
        scheduler.catching_up = true;
        run_upkeep(writer, |writer| scheduler.sweep(writer, STEPS_IN_A_ROW));
        self.last.take_if(|last| last.totals.most_growth != writer.totals().most_growth);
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
    fn tighter_limit(&self, on_disk: OnDisk) -> Option<Limit> {
        let on_disk = match on_disk {
            OnDisk::Plenty(_) => None,
            OnDisk::AtMost(bytes) => Some(Limit::of(bytes, RESERVE_ON_DISK)),
        };
        self.limit
            .map(Limit::of_policy)
            .into_iter()
            .chain(on_disk)
            .min_by_key(|limit| limit.bytes - limit.reserve)
    }

    fn find_room(
        &mut self,
        writer: &mut Writer,
        scheduler: &mut Scheduler,
        now: StoreTime,
    ) -> Result<Room> {
        // A checkpoint has failed for lack of room. Sweep to free pages, and then try it again.
        if writer.is_stalled() {
            scheduler.catching_up = true;
            run_upkeep(writer, |writer| scheduler.sweep(writer, STEPS_IN_A_ROW));
            self.disk.end_stall(writer)?;
            self.last = None;
            if writer.is_stalled() {
                return Ok(Room::Full { has_reserve: false });
            }
        }
        let on_disk = self.disk.check_free_space(writer, now)?;
        // This is the usual case: no budget and plenty of disk, so nothing needs measuring.
        let Some(limit) = self.tighter_limit(on_disk) else {
            let (OnDisk::Plenty(bytes) | OnDisk::AtMost(bytes)) = on_disk;
            return Ok(Room::For(bytes));
        };
        // While there is no room, try to free some and look again, up to a bound on the caller's wait.
        let mut steps = 0..STEPS_IN_A_ROW;
        loop {
            let last = match self.last {
                Some(last) if last.still_holds(limit, writer, now) => last,
                _ => *self.last.insert(Measurement::take(limit, writer, now)?),
            };
            let may_have_room = match last.room {
                Room::For(bytes) => {
                    let added = writer
                        .totals_with_group()
                        .added_bytes
                        .saturating_sub(last.totals.added_bytes);
                    return Ok(Room::For(bytes.saturating_sub(added)));
                }
                // A sweep would not help, since the pages that it frees would be held too. But the
                // snapshot may be one that upkeep is reading, for which no work is refused.
                Room::HeldBySnapshot => {
                    scheduler.release_snapshots();
                    steps.next().is_some() && !last.still_holds(limit, writer, now)
                }
                Room::Full { .. } => {
                    scheduler.catching_up = true;
                    steps.next().is_some()
                        && run_upkeep(writer, |writer| scheduler.sweep(writer, 1))
                }
            };
            if !may_have_room {
                return Ok(last.room);
            }
        }
    }
}

/// A bound on the bytes that the store's pages take.
#[derive(Clone, Copy)]
struct Limit {
    bytes: u64,
    /// The part that is kept for ending open work, for sweeps and for redb's own pages.
    reserve: u64,
}

impl Limit {
    /// The reserve is a sixteenth of the limit. A small limit reserves 64 KiB, or half if that is
    /// less.
    fn of(bytes: u64, most_reserve: u64) -> Self {
        Self { bytes, reserve: (bytes / 16).max((bytes / 2).min(64 << 10)).min(most_reserve) }
    }

    /// The policy's budget covers the ballast too, which is the space set aside for a full disk, so
    /// pages get that much less.
    fn of_policy(bytes: u64) -> Self {
        Self::of(bytes - BALLAST_BYTES.min(bytes.saturating_sub(SMALL_BYTES)), u64::MAX)
    }

    /// The bytes that live pages may take. It leaves room for the index segment that the tail will
    /// be sealed into.
    fn usable(self, state: &State) -> u64 {
        let tail = state.tail_span();
        let unsealed = (tail.end.0 - tail.start.0) * BYTES_PER_ENTRY;
        (self.bytes - self.reserve).saturating_sub(unsealed)
    }
}

/// The room that the store had after a checkpoint, and what is needed to tell when that is out of
/// date.
#[derive(Clone, Copy)]
struct Measurement {
    limit: Limit,
    room: Room,
    /// How far the file may grow before the next measurement.
    allowance: u64,
    time: StoreTime,
    totals: WriteTotals,
    open_snapshots: usize,
}

impl Measurement {
    /// Commits the pending group, checkpoints and measures.
    fn take(taken_for: Limit, writer: &mut Writer, time: StoreTime) -> Result<Self> {
        let (mut flushed, Limit { bytes: limit, reserve }) = (writer.flush(), taken_for);
        let usable = taken_for.usable(&flushed.shared.state()?);

        let most_in_use = usable.saturating_add(reserve.max(ORDINARY_HELD_BYTES));
        let spare = |space: Space| most_in_use.saturating_sub(space.live_bytes + space.held_bytes);
        let mut space = flushed.measure()?;
        // A snapshot that ends before this count has its pages freed by the commits below. One that
        // ends after it makes the measurement out of date.
        let open_snapshots = flushed.open_snapshots();
        // If only held pages are in the way, they may just be waiting for redb's next commits to
        // free them. Make those commits before blaming a snapshot.
        for _ in 0..COMMITS_TO_FREE_PAGES {
            if spare(space) == 0 && space.live_bytes < usable {
                space = flushed.measure_again()?;
            }
        }
        // Free pages still have disk blocks. If the file is over the limit, give those back.
        if space.disk_bytes - space.journal_bytes.min(space.disk_bytes) > limit.max(most_in_use) {
            flushed.release_free_pages(space.journal_bytes + limit - reserve)?;
            space.disk_bytes = writer.disk().allocated_bytes()?;
        }

        let left = usable.saturating_sub(space.live_bytes);
        let room = match (left, spare(space)) {
            (0, _) => Room::Full { has_reserve: space.live_bytes < usable + reserve },
            (_, 0) => Room::HeldBySnapshot,
            // One large write may go into the reserve, as small writes do.
            _ => Room::For(left.saturating_add(reserve + reserve / 2)),
        };
        // A write into a full page takes two new ones, so only half of what is left is safe to
        // allow. The floor of a quarter of the reserve keeps a nearly full store from checkpointing
        // for every operation.
        let on_disk = limit.saturating_add(space.journal_bytes).saturating_sub(space.disk_bytes);
        let allowance = (left.min(spare(space)).min(on_disk) / 2).max(reserve / 4).max(1);
        let totals = writer.totals();
        Ok(Self { limit: taken_for, room, allowance, time, totals, open_snapshots })
    }

    /// Whether this measurement can be used again.
    fn still_holds(self, limit: Limit, writer: &Writer, now: StoreTime) -> bool {
        let totals = writer.totals_with_group();
        let freed = totals.freed_bytes - self.totals.freed_bytes;
        let is_recent = now.since(self.time) < MEASURE_AGAIN_AFTER;
        totals.most_growth.saturating_sub(self.totals.most_growth) < self.allowance
            // A limit that comes from the filesystem's free space drifts, so small changes are
            // ignored.
            && limit.bytes.abs_diff(self.limit.bytes) <= limit.reserve / 4
            && match self.room {
                Room::For(_) => true,
                Room::Full { .. } => {
                    // A full store that has written and freed nothing is still full, however long
                    // ago it measured.
                    freed <= limit.reserve / 8
                        && (is_recent
                            || totals.added_bytes == self.totals.added_bytes && freed == 0)
                }
                // The snapshot may be another process's, whose end only a new measurement shows.
                Room::HeldBySnapshot => is_recent && writer.open_snapshots() >= self.open_snapshots,
            }
    }
}

/// What the filesystem has room for.
#[derive(Debug, Clone, Copy)]
pub(super) enum OnDisk {
    /// A write of this size is sure to fit.
    Plenty(u64),
    /// The disk is nearly full. The store's pages may take this much in all: what they have, plus
    /// what is free.
    AtMost(u64),
}

/// Watches the filesystem's free space.
#[derive(Default)]
pub(crate) struct DiskRoom {
    /// The last check, if it found plenty.
    plenty: Option<FreeSpace>,
    /// The free bytes, and the bytes that the store had freed, when a checkpoint last had no room.
    last_try: Option<(Option<u64>, u64)>,
}

struct FreeSpace {
    bytes: u64,
    time: StoreTime,
    totals: WriteTotals,
}

impl DiskRoom {
    /// Asks the filesystem for its free space, unless it had plenty a moment ago.
    pub(super) fn check_free_space(&mut self, writer: &Writer, now: StoreTime) -> Result<OnDisk> {
        let totals = writer.totals();
        let still_holds = |last: &&FreeSpace| {
            now.since(last.time) < CHECK_AGAIN_AFTER
                && totals.most_growth - last.totals.most_growth <= CHECK_AGAIN_AFTER_BYTES
        };
        if let Some(last) = self.plenty.as_ref().filter(still_holds) {
            return Ok(OnDisk::Plenty(last.bytes));
        }
        let (disk, journal) =
            (writer.disk(), writer.with_view(|view| Ok(view.state.tables.journal_bytes()))?);
        // A disk that cannot report its free space counts as having plenty.
        let (free, was_short) =
            (disk.free_bytes().unwrap_or(u64::MAX), self.plenty.take().is_none());
        // The ballast may have been given up while the disk was short of space, so try to take it
        // back.
        if was_short {
            disk.hold_ballast();
        }
        if free < PLENTY_BYTES + 2 * journal {
            // The free space is read again, because taking the ballast may have changed it.
            let all = disk.allocated_bytes()?.saturating_add(disk.free_bytes().unwrap_or(free));
            return Ok(OnDisk::AtMost(all.saturating_sub(journal + HEADROOM_BYTES)));
        }
        let bytes = free - PLENTY_BYTES / 2;
        self.plenty = Some(FreeSpace { bytes, time: now, totals });
        Ok(OnDisk::Plenty(bytes))
    }

    /// Tries the checkpoint of a stalled store again, if there may be room for it by now.
    pub fn end_stall(&mut self, writer: &mut Writer) -> Result<()> {
        if !writer.is_stalled() {
            return Ok(());
        }
        let (free, freed) = (writer.disk().free_bytes(), writer.totals().freed_bytes);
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
