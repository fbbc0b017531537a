//! How much downtime counts towards the store's time.
//!
//! The store's time is its uptime plus a **credit** for downtime. Downtime shows only as a forward
//! gap in the wall clock, and a clock that is wrongly set ahead looks the same.
//!
//! A **boot** lasts from an open to its close, and an **era** is a stretch of it in which the wall
//! clock did not jump. If the clock is right at some time in each boot, one era of each boot is
//! right, but the store cannot tell which. So each era records the credit that it has **earned** if
//! it is the right one, and the store takes at most one gap limit more than the least of those. If
//! a fast clock has added too much, later downtime counts for less until that is made up.

use std::mem::take;

use bincode::{Decode, Encode};

use super::millis::{Millis, Reading};

/// The most eras that are kept for one boot, and for all older boots together.
const MAX_ERAS: usize = 8;
/// The two clocks are not read at the same moment, so an offset may vary by this much with no jump.
const JITTER: Millis = Millis(1000);

/// A stretch of one boot in which the wall clock did not jump.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Era {
    first_wall: Millis,
    /// The range of the era's offsets. The two ends differ only once eras have been merged.
    least_offset: Millis,
    most_offset: Millis,
    /// The credit that the store should have if this era's clock is right.
    earned: Millis,
    /// It is behind every earlier era, so it is right only if all of those were wrong.
    is_stray: bool,
}

impl Era {
    fn new(reading: Reading, earned: Millis, is_stray: bool) -> Self {
        let offset = reading.offset();
        Self {
            first_wall: reading.wall,
            least_offset: offset,
            most_offset: offset,
            earned,
            is_stray,
        }
    }

    /// The gap from this era to a later one, unless the clock has gone back.
    fn gap_to(&self, offset: Millis) -> Option<Millis> {
        // A clock that is back by no more than the slack gives a negative gap, so that drift in
        // both directions cancels out.
        let gap = (offset - self.most_offset).max(Millis::ZERO - Millis::SLACK);
        (offset + Millis::SLACK >= self.least_offset).then_some(gap)
    }
}

/// The credit for downtime, and the eras from which it is worked out.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Downtime {
    /// The store's time less its uptime.
    pub credit: Millis,
    /// One boot adds at most one gap limit to this, however often its clock jumps.
    credit_before_boot: Millis,
    this_boot: Vec<Era>,
    last_boot: Vec<Era>,
    /// Eras of earlier boots, for a clock that comes back after a boot in which it was never right.
    older: Vec<Era>,
}

impl Downtime {
    pub fn new(reading: Reading, credit: Millis) -> Self {
        let this_boot = vec![Era::new(reading, credit, false)];
        Self {
            credit,
            credit_before_boot: credit,
            this_boot,
            last_boot: Vec::new(),
            older: Vec::new(),
        }
    }

    /// Moves the eras back by one boot, as the store is opened.
    pub fn start_boot(&mut self) {
        self.credit_before_boot = self.credit;
        let (strays, others): (Vec<_>, _) =
            take(&mut self.this_boot).into_iter().partition(|era| era.is_stray);
        // Strays go first, so they stay in `last_boot` only if the boot had no other era, and
        // otherwise pass on to `older`. A boot with no readings changes neither list.
        for eras in [strays, others].into_iter().filter(|eras| !eras.is_empty()) {
            self.older.extend(std::mem::replace(&mut self.last_boot, eras));
        }
        self.older.drain(..self.older.len().saturating_sub(MAX_ERAS));
    }

    /// Takes in a reading, and raises the credit if that follows a gap.
    pub fn read(&mut self, reading: Reading, limit: Millis) {
        let offset = reading.offset();
        // The usual case: the wall clock has not jumped since the last reading.
        if self.this_boot.last().is_some_and(|era| era.most_offset.distance(offset) <= JITTER) {
            return;
        }
        // If the reading follows on from the last boot, ignore the older eras. One of them may be a
        // wrong date that the real date has since reached, and it would shorten the gap.
        let follows_last_boot =
            self.last_boot.iter().any(|era| era.gap_to(offset).is_some_and(|gap| gap <= limit));
        let earlier = self.last_boot.iter().chain(self.older.iter().filter(|_| !follows_last_boot));
        // Any earlier era that is not ahead of this one may have been right, so take the least
        // credit that one of them leads to. If there is none, this era is a stray.
        let earned = earlier.filter_map(|era| Some(era.earned + era.gap_to(offset)?)).min();

        // The eras that may be right instead of this one limit how much credit is taken.
        let rivals = self.last_boot.iter().chain(self.this_boot.iter().filter(|era| !era.is_stray));
        let least_earned = rivals.map(|era| era.earned).min().unwrap_or(self.credit);
        // A clock that has restarted from a fixed date shows no downtime, so it earns nothing new.
        let ceiling =
            if self.starts_over(reading) { self.credit } else { self.credit_before_boot + limit };
        // An era earns no less than one gap limit below the credit, which bounds what later
        // downtime has to make up.
        let era = Era::new(
            reading,
            earned.unwrap_or(least_earned.min(self.credit)).max(self.credit - limit).min(ceiling),
            earned.is_none(),
        );
        // The credit never falls, since the store's time must not go back.
        self.credit = self.credit.max(era.earned.min(least_earned + limit));
        self.make_room();
        self.this_boot.push(era);
    }

    /// Takes the reading as right, and drops every other era.
    pub fn vouch(&mut self, reading: Reading) {
        // Credit that was taken in excess is still made up later, but none is owed to the store.
        let earned = self.this_boot.last().map_or(self.credit, |era| era.earned.min(self.credit));
        let eras = vec![Era::new(reading, earned, false)];
        self.credit_before_boot = self.credit;
        (self.this_boot, self.last_boot, self.older) = (eras.clone(), eras, Vec::new());
    }

    /// Whether the clock has started from this very moment before, as one without a battery does.
    fn starts_over(&self, reading: Reading) -> bool {
        let mut eras = self.this_boot.iter().chain(&self.last_boot).chain(&self.older);
        eras.any(|era| {
            era.first_wall.distance(reading.wall) <= Millis::SLACK
                && era.gap_to(reading.offset()).is_none()
        })
    }

    /// If this boot's list is full, merges its two closest eras into one that earns no more than
    /// either.
    fn make_room(&mut self) {
        let eras = &mut self.this_boot;
        if eras.len() < MAX_ERAS {
            return;
        }
        eras.sort_by_key(|era| era.least_offset);
        let closest = (1..eras.len())
            .min_by_key(|&at| eras[at].least_offset - eras[at - 1].most_offset)
            .unwrap_or(1);
        let (later, era) = (eras.remove(closest), &mut eras[closest - 1]);
        era.most_offset = era.most_offset.max(later.most_offset);
        era.earned = era.earned.min(later.earned);
        era.is_stray &= later.is_stray;
    }
}
