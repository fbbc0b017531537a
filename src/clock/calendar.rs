//! What the store believes the date to be.
//!
//! It follows the wall clock through any **step**: a jump of no more than the window or the gap limit. A key that is
//! forgotten a window later is then truly in the past, even if the step was wrong. After a longer jump the store
//! goes on counting from where it was, until the clock comes back or somebody vouches for it.

use bincode::{Decode, Encode};

use super::millis::{Millis, Reading};
use super::report::DateDoubt;

/// A wall clock that runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Line {
    offset: Millis,
    /// The uptime at which it was first seen.
    since: Millis,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Calendar {
    /// There is none until the clock has been set.
    believed: Option<Line>,
    /// Where the clock has gone back to, by more than a step. Either line may be the right one.
    behind: Option<Line>,
    /// The longest step forward that nobody has vouched for.
    pub longest_step: Millis,
    /// The offset when somebody last vouched for the date.
    vouched: Option<Millis>,
}

impl Calendar {
    pub fn follow(&mut self, reading: Reading, step_limit: Millis) {
        if !reading.wall.is_plausible() {
            return;
        }
        let (offset, first_seen) =
            (reading.offset(), Line { offset: reading.offset(), since: reading.uptime });
        let believed = self.believed.get_or_insert(first_seen);
        let line = if believed.offset.distance(offset) <= step_limit {
            self.behind = None;
            believed
        } else if offset < believed.offset {
            self.behind.get_or_insert(first_seen)
        } else {
            return;
        };
        if offset - line.offset <= step_limit {
            self.longest_step = self.longest_step.max(offset - line.offset);
            line.offset = offset;
        }
    }

    pub fn vouch(&mut self, reading: Reading) {
        let believed = Line { offset: reading.offset(), since: reading.uptime };
        *self =
            Self { believed: Some(believed), vouched: Some(believed.offset), ..Self::default() };
    }

    /// The latest date that may be right. A key that is dated too late does less harm than a stale one.
    pub fn best(&self, reading: Reading) -> Millis {
        self.believed.map_or(reading.wall, |line| reading.wall.max(reading.uptime + line.offset))
    }

    /// The earliest date that may be right, but for steps that were wrong.
    pub fn earliest(&self, reading: Reading) -> Millis {
        self.behind
            .or(self.believed)
            .map_or(reading.wall, |line| reading.wall.min(reading.uptime + line.offset))
    }

    /// The date that has surely come, if whoever vouched was right.
    pub fn vouched(&self, reading: Reading) -> Option<Millis> {
        self.vouched.map(|offset| reading.wall.min(reading.uptime + offset))
    }

    /// Whether the wall clock has run on since somebody vouched for it.
    pub fn is_vouched(&self, reading: Reading) -> bool {
        self.vouched.is_some_and(|offset| offset.distance(reading.offset()) <= Millis::SLACK)
    }

    /// Of a clock that has gone back, it takes the line that has lasted longer.
    pub fn likeliest(&self, reading: Reading) -> Millis {
        let Some(believed) = self.believed else { return reading.wall };
        let has_lasted =
            |behind: &Line| reading.uptime - behind.since > behind.since - believed.since;
        reading.uptime + self.behind.filter(has_lasted).unwrap_or(believed).offset
    }

    pub fn doubt(&self, reading: Reading) -> Option<DateDoubt> {
        if !reading.wall.is_plausible() {
            Some(DateDoubt::NotSet)
        } else if self.earliest(reading) < reading.wall {
            Some(DateDoubt::JumpedAhead)
        } else {
            (reading.wall < self.best(reading)).then_some(DateDoubt::JumpedBack)
        }
    }
}
