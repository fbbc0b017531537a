//! What the store believes the date to be.
//!
//! The calendar follows the wall clock through any **step**: a jump no longer than the longest
//! window or the gap limit, whichever is greater. A key is forgotten only when it is older than
//! both the window and the longest step, so its date is truly in the past even if that step was
//! wrong. After a longer jump the store goes on counting from where it was, until the clock comes
//! back or somebody vouches for it.

use bincode::{Decode, Encode};

use super::millis::{Millis, Reading};
use super::report::DateDoubt;

/// A wall clock that advances in step with the uptime, so that its offset gives its date at any
/// time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
struct Line {
    offset: Millis,
    /// The uptime at which it was first seen.
    since: Millis,
}

/// The dates that may be right, each kept as an offset from the uptime.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Calendar {
    /// The clock that the store follows. It is `None` until the wall clock has been set.
    believed: Option<Line>,
    /// Where the clock has gone back to, by more than a step. Either line may be the right one.
    behind: Option<Line>,
    /// The longest step forward that nobody has vouched for.
    pub longest_step: Millis,
    /// The offset when somebody last vouched for the date.
    vouched: Option<Millis>,
}

impl Calendar {
    /// Takes in a reading, and follows it if it is at most `step_limit` ahead of a known line.
    pub fn follow(&mut self, reading: Reading, step_limit: Millis) {
        // A clock that has not been set says nothing about the date.
        if !reading.wall.is_plausible() {
            return;
        }
        let (offset, first_seen) =
            (reading.offset(), Line { offset: reading.offset(), since: reading.uptime });
        let believed = self.believed.get_or_insert(first_seen);
        let line = if believed.offset.distance(offset) <= step_limit {
            // The clock is on the believed line, or has returned to it, which ends any doubt.
            self.behind = None;
            believed
        } else if offset < believed.offset {
            self.behind.get_or_insert(first_seen)
        } else {
            // A long jump ahead is not followed. `best` and `doubt` see it in the reading itself.
            return;
        };
        // The line that is behind follows any further jump back, but only a step forward.
        if offset - line.offset <= step_limit {
            self.longest_step = self.longest_step.max(offset - line.offset);
            line.offset = offset;
        }
    }

    /// Takes the reading as right, and drops every other line and the record of steps.
    pub fn vouch(&mut self, reading: Reading) {
        let believed = Line { offset: reading.offset(), since: reading.uptime };
        *self =
            Self { believed: Some(believed), vouched: Some(believed.offset), ..Self::default() };
    }

    /// The latest date that may be right. A key that is dated too late does less harm than a stale one.
    pub fn best(&self, reading: Reading) -> Millis {
        self.believed.map_or(reading.wall, |line| reading.wall.max(reading.uptime + line.offset))
    }

    /// The earliest date that may be right, assuming that the steps which were followed were right.
    pub fn earliest(&self, reading: Reading) -> Millis {
        self.behind
            .or(self.believed)
            .map_or(reading.wall, |line| reading.wall.min(reading.uptime + line.offset))
    }

    /// The date that has surely come, if whoever vouched was right.
    pub fn vouched(&self, reading: Reading) -> Option<Millis> {
        self.vouched.map(|offset| reading.wall.min(reading.uptime + offset))
    }

    /// Whether the wall clock has advanced without a jump since somebody vouched for it.
    pub fn is_vouched(&self, reading: Reading) -> bool {
        self.vouched.is_some_and(|offset| offset.distance(reading.offset()) <= Millis::SLACK)
    }

    /// The single most likely date. If the clock has gone back, this follows whichever of the two
    /// lines has lasted longer.
    pub fn likeliest(&self, reading: Reading) -> Millis {
        let Some(believed) = self.believed else { return reading.wall };
        let has_lasted =
            |behind: &Line| reading.uptime - behind.since > behind.since - believed.since;
        reading.uptime + self.behind.filter(has_lasted).unwrap_or(believed).offset
    }

    /// Why the wall clock cannot be taken for the date, if it cannot.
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
