//! How much of a forward gap in the wall clock counts towards the store's time.
//!
//! An **era** is a stretch in which the wall clock ran on. If the clock is right at some time in each boot, from
//! an open to its close, then one era of each is the right one. The store cannot tell which. So each era has the
//! credit that it has **earned** if it is right, and the store takes at most one gap limit more than the poorest
//! has. What it has taken too much, later gaps pay off.

use std::mem::take;

use bincode::{Decode, Encode};

use super::millis::{Millis, Reading};

const MAX_ERAS: usize = 8;
/// The two clocks are not read at the same moment.
const JITTER: Millis = Millis(1000);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Era {
    first_wall: Millis,
    /// They differ only once eras have been merged.
    least_offset: Millis,
    most_offset: Millis,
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
        let gap = (offset - self.most_offset).max(Millis::ZERO - Millis::SLACK);
        (offset + Millis::SLACK >= self.least_offset).then_some(gap)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Gaps {
    /// The store's time less its uptime.
    pub credit: Millis,
    credit_before_boot: Millis,
    this_boot: Vec<Era>,
    last_boot: Vec<Era>,
    /// For a clock that comes back after a boot in which it was never right.
    older: Vec<Era>,
}

impl Gaps {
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

    pub fn start_boot(&mut self) {
        self.credit_before_boot = self.credit;
        let (strays, others): (Vec<_>, _) =
            take(&mut self.this_boot).into_iter().partition(|era| era.is_stray);
        for eras in [strays, others].into_iter().filter(|eras| !eras.is_empty()) {
            self.older.extend(std::mem::replace(&mut self.last_boot, eras));
        }
        self.older.drain(..self.older.len().saturating_sub(MAX_ERAS));
    }

    /// Takes in a reading, and raises the credit if that follows a gap.
    pub fn read(&mut self, reading: Reading, limit: Millis) {
        let offset = reading.offset();
        if self.this_boot.last().is_some_and(|era| era.most_offset.distance(offset) <= JITTER) {
            return;
        }
        // A clock that runs on is not taken for an old glitch whose date it has reached.
        let runs_on =
            self.last_boot.iter().any(|era| era.gap_to(offset).is_some_and(|gap| gap <= limit));
        let earlier = self.last_boot.iter().chain(self.older.iter().filter(|_| !runs_on));
        let earned = earlier.filter_map(|era| Some(era.earned + era.gap_to(offset)?)).min();

        let rivals = self.last_boot.iter().chain(self.this_boot.iter().filter(|era| !era.is_stray));
        let poorest = rivals.map(|era| era.earned).min().unwrap_or(self.credit);
        let most =
            if self.starts_over(reading) { self.credit } else { self.credit_before_boot + limit };
        let era = Era::new(
            reading,
            earned.unwrap_or(poorest.min(self.credit)).max(self.credit - limit).min(most),
            earned.is_none(),
        );
        self.credit = self.credit.max(era.earned.min(poorest + limit));
        self.make_room();
        self.this_boot.push(era);
    }

    /// The clock is right, so no other era counts.
    pub fn vouch(&mut self, reading: Reading) {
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

    /// Merges the two closest eras into one that earns no more than either.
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
