//! What restores may have lost, and where a file stands between a backup and its use.

use std::ops::RangeInclusive;

use bincode::{Decode, Encode};

use super::millis::{Millis, Reading};
use super::ranges::Ranges;
use super::timestamp::{CLIENTS_AHEAD_BY, StoreTime};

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

const MAX_UNDATED: usize = 8;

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
    /// The others that its keys may have had.
    pub others: Vec<Millis>,
}

impl Backup {
    fn dates(&self) -> impl Iterator<Item = Millis> {
        self.others.iter().copied().chain([self.wall, self.date])
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Restore {
    backup: Backup,
    resumed: Moment,
}

impl Restore {
    fn date(&self, now: Moment, gap_limit: Millis) -> Millis {
        let open = now.reading.uptime - self.resumed.reading.uptime;
        now.reading.wall - open.max(now.time - self.resumed.time - gap_limit - gap_limit)
    }

    /// When the backup was taken, unless all of its dates are later than the restore's.
    fn backup_date(&self, restored: Millis) -> Option<Millis> {
        let may_be_right = |date: &Millis| date.is_plausible() && *date <= restored;
        Some(self.backup.date)
            .filter(may_be_right)
            .or_else(|| self.backup.dates().filter(may_be_right).max())
    }

    /// All dates before the restore, and those that a fast clock would have shown while the lost history ran.
    fn lost(&self, now: Moment, gap_limit: Millis) -> impl Iterator<Item = RangeInclusive<Millis>> {
        let (restored, first, last) =
            (self.date(now, gap_limit), self.backup.wall, self.resumed.reading.wall);
        let backed_up = self.backup_date(restored);
        let lasted = move |start: Millis| match backed_up {
            Some(backed_up) => restored - backed_up,
            None if first <= last => last - first,
            // Nothing says how long it ran, so guess that it was as long as its clock was ahead.
            None => start - restored,
        };
        let ahead = self.backup.dates().filter(move |&date| Some(date) > backed_up);
        let at_the_end = last - backed_up.map_or((last - first).max(Millis::ZERO), lasted)..=last;
        ahead
            .map(move |start| start..=start + lasted(start))
            .chain([at_the_end, Millis(i64::MIN)..=restored - Millis(1)])
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Restores {
    /// Those since somebody last vouched for the date.
    undated: Vec<Restore>,
    /// What all earlier ones may have lost.
    pub lost: Ranges,
    /// The store's time at the latest.
    latest: Option<Millis>,
}

impl Restores {
    pub fn add(&mut self, backup: Backup, resumed: Moment) {
        self.undated.drain(..self.undated.len().saturating_sub(MAX_UNDATED - 1));
        self.undated.push(Restore { backup, resumed });
        self.latest = Some(resumed.time);
    }

    pub fn vouch(&mut self, now: Moment, gap_limit: Millis) {
        self.lost = self.ranges(now, gap_limit);
        self.undated.clear();
    }

    pub fn ranges(&self, now: Moment, gap_limit: Millis) -> Ranges {
        let mut ranges = self.lost.clone();
        let lost = self.undated.iter().flat_map(|restore| restore.lost(now, gap_limit));
        lost.for_each(|range| ranges.add(range.start().0..=range.end().0));
        ranges
    }

    pub fn may_have_lost(
        &self,
        issued: Millis,
        now: Moment,
        gap_limit: Millis,
        window: Millis,
    ) -> bool {
        let Some(latest) = self.latest else { return false };
        // The lost history's clock may have jumped anywhere, and this one may be slow.
        let is_wary = now.time - latest < window
            || self.undated.iter().any(|it| it.backup_date(it.date(now, gap_limit)).is_none());
        (is_wary && issued > now.reading.wall + CLIENTS_AHEAD_BY.into())
            || self.lost.contains(issued.timestamp())
            || self
                .undated
                .iter()
                .flat_map(|it| it.lost(now, gap_limit))
                .any(|it| it.contains(&issued))
    }
}
