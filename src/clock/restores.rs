//! Where a file stands between a backup and its use, and what restores may have lost.
//!
//! A restore loses the **lost history**: all that the original store did after the backup. A claim
//! that began there must not run again, so this works out the issue times that its keys may have
//! had. The clock may have been wrong at the backup, at the restore, or both.

use std::ops::RangeInclusive;

use bincode::{Decode, Encode};

use super::millis::{Millis, Reading};
use super::ranges::Ranges;
use super::timestamp::{CLIENTS_AHEAD_BY, StoreTime};

/// The most restores whose dates follow the wall clock until somebody vouches for it.
const MAX_UNDATED: usize = 8;

/// Whether a file was created, is a backup, or was restored from one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) enum Origin {
    /// It has never been restored.
    Created,
    /// It is a backup. Whoever writes to it must start an epoch first.
    Backup,
    /// It has its new epoch, and has not been opened for writing yet.
    Restored,
    /// It was put to use at these readings of the clocks, and knows nothing of the work that was
    /// begun between its backup and then.
    Resumed { wall: i64, store: StoreTime },
}

impl Origin {
    /// Whether the next open for writing is the first since a backup or a restore.
    pub fn is_yet_to_resume(self) -> bool {
        matches!(self, Self::Backup | Self::Restored)
    }
}

/// The store's time and a reading, at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Moment {
    pub reading: Reading,
    pub time: Millis,
}

/// What the clocks said when the backup was taken.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Backup {
    pub wall: Millis,
    /// The date that was likeliest to be right.
    pub date: Millis,
    /// The other dates that its keys may have had.
    pub others: Vec<Millis>,
}

impl Backup {
    fn dates(&self) -> impl Iterator<Item = Millis> {
        self.others.iter().copied().chain([self.wall, self.date])
    }
}

/// The clocks at a backup, and at the first open after it was restored.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Restore {
    backup: Backup,
    resumed: Moment,
}

impl Restore {
    /// When the restore happened, by the present wall clock. It is worked out afresh each time, so
    /// correcting the clock corrects this date too.
    fn date(&self, now: Moment, gap_limit: Millis) -> Millis {
        let open = now.reading.uptime - self.resumed.reading.uptime;
        // Subtract only time that has surely passed, since a date that is too early would leave
        // lost work out. That is the uptime, or the store's time less the two gap limits by which
        // it may be ahead.
        now.reading.wall - open.max(now.time - self.resumed.time - gap_limit - gap_limit)
    }

    /// When the backup was taken: its likeliest date, or else the latest of its others. A date
    /// counts only if it is plausible and no later than the restore.
    fn backup_date(&self, restored: Millis) -> Option<Millis> {
        let may_be_right = |date: &Millis| date.is_plausible() && *date <= restored;
        Some(self.backup.date)
            .filter(may_be_right)
            .or_else(|| self.backup.dates().filter(may_be_right).max())
    }

    /// The issue times that the lost history may have used: all dates before the restore, and those
    /// that a fast clock would have shown while that history ran.
    fn lost(&self, now: Moment, gap_limit: Millis) -> impl Iterator<Item = RangeInclusive<Millis>> {
        let (restored, first, last) =
            (self.date(now, gap_limit), self.backup.wall, self.resumed.reading.wall);
        let backed_up = self.backup_date(restored);
        // How long the lost history ran, for a clock that read `start` at the backup.
        let lasted = move |start: Millis| match backed_up {
            Some(backed_up) => restored - backed_up,
            None if first <= last => last - first,
            // Nothing says how long it ran, so guess that it was as long as its clock was ahead.
            None => start - restored,
        };
        // Each of the backup's dates that is later than the true one belongs to a fast clock.
        let ahead = self.backup.dates().filter(move |&date| Some(date) > backed_up);
        // The clock that the restored store first saw may have been the lost history's too.
        let at_the_end = last - backed_up.map_or((last - first).max(Millis::ZERO), lasted)..=last;
        ahead
            .map(move |start| start..=start + lasted(start))
            .chain([at_the_end, Millis(i64::MIN)..=restored - Millis(1)])
    }
}

/// What all restores of this store may have lost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Restores {
    /// The restores since somebody last vouched for the date. Their dates move with the wall clock.
    undated: Vec<Restore>,
    /// The issue times that all earlier restores may have lost.
    pub lost: Ranges,
    /// The store's time at the latest restore.
    latest: Option<Millis>,
}

impl Restores {
    pub fn add(&mut self, backup: Backup, resumed: Moment, gap_limit: Millis) {
        // The oldest has its dates fixed by the present clock. Its last range, of all dates before
        // it, is left out: the new restore has that too, and can still be corrected.
        for oldest in self.undated.drain(..self.undated.len().saturating_sub(MAX_UNDATED - 1)) {
            let ahead =
                oldest.lost(resumed, gap_limit).filter(|range| *range.start() > Millis(i64::MIN));
            ahead.for_each(|range| self.lost.add(range.start().0..=range.end().0));
        }
        self.undated.push(Restore { backup, resumed });
        self.latest = Some(resumed.time);
    }

    /// Fixes the ranges of the undated restores for good, since the wall clock is known to be
    /// right.
    pub fn vouch(&mut self, now: Moment, gap_limit: Millis) {
        self.lost = self.ranges(now, gap_limit);
        self.undated.clear();
    }

    /// The issue times that any restore may have lost, by the present wall clock.
    pub fn ranges(&self, now: Moment, gap_limit: Millis) -> Ranges {
        let mut ranges = self.lost.clone();
        let lost = self.undated.iter().flat_map(|restore| restore.lost(now, gap_limit));
        lost.for_each(|range| ranges.add(range.start().0..=range.end().0));
        ranges
    }

    /// Whether work with this issue time may have begun in a lost history.
    pub fn may_have_lost(
        &self,
        issued: Millis,
        now: Moment,
        gap_limit: Millis,
        window: Millis,
    ) -> bool {
        let Some(latest) = self.latest else { return false };
        // The lost history's clock may have jumped anywhere, and the present one may be slow. So
        // doubt every date in the future too: for one window after a restore, and for as long as
        // the clock reads earlier than all of a backup's dates.
        let doubts_future = now.time - latest < window
            || self
                .undated
                .iter()
                .any(|restore| restore.backup_date(restore.date(now, gap_limit)).is_none());
        (doubts_future && issued > now.reading.wall + CLIENTS_AHEAD_BY.into())
            || self.lost.contains(issued.timestamp())
            || self
                .undated
                .iter()
                .flat_map(|restore| restore.lost(now, gap_limit))
                .any(|range| range.contains(&issued))
    }
}
