//! What in a store's health waits for a person, in plain words.

use std::fmt;

use super::health::Health;
use crate::clock::DateDoubt;
use crate::engine::commit::condition::Condition;
use crate::error::Error;
use crate::model::Loss;

/// A store counts as filling once it uses this percentage of the room that it may use.
const FILLING_PERCENT: u64 = 80;
/// About the part of a nearly full disk that the store leaves for its own upkeep.
const DISK_RESERVE_BYTES: u64 = 1 << 20;

/// Something about a store that a person should see to. Its text is a sentence that holds no key and no
/// data, but for what an error's message may name.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Concern {
    /// The store cannot be read, for this reason.
    Unavailable(Error),
    /// It refuses new work for lack of room.
    Full,
    /// It refuses some work because of damage.
    Loss(Loss),
    /// This many effects are parked.
    ParkedEffects(u64),
    /// This many claims have an unknown outcome.
    UnknownOutcomes(u64),
    /// It is unsure of the date.
    DoubtedDate(DateDoubt),
    /// New work will not run under some [dates that are yet to come](crate::ClockReport::blocked_dates).
    BlockedDates,
    /// It has used this many hundredths of its disk budget, which is 80 or more.
    BudgetFilling(u64),
    /// It has used this many hundredths of the room that its disk has for it, which is 80 or more.
    DiskFilling(u64),
}

impl Concern {
    /// A name for programs, such as `parked-effects`, which never changes.
    #[must_use]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unavailable(_) => "unavailable",
            Self::Full => "full",
            Self::Loss(_) => "loss",
            Self::ParkedEffects(_) => "parked-effects",
            Self::UnknownOutcomes(_) => "unknown-outcomes",
            Self::DoubtedDate(_) => "doubted-date",
            Self::BlockedDates => "blocked-dates",
            Self::BudgetFilling(_) => "budget-filling",
            Self::DiskFilling(_) => "disk-filling",
        }
    }

    /// What can be done: for each step what it is for, and the command, in which `STORE` stands for the
    /// store's file.
    #[must_use]
    pub fn commands(&self) -> &'static [(&'static str, &'static str)] {
        const SPACE: (&str, &str) = ("see what takes the space", "counterfoil stats STORE");
        const SHORTEN: (&str, &str) =
            ("keep receipts for less long", "counterfoil policy STORE --keep-compact AGE");
        const RAISE: (&str, &str) =
            ("raise the budget", "counterfoil policy STORE --disk-budget SIZE");
        match self {
            Self::Unavailable(_) => &[("look for damage", "counterfoil verify STORE")],
            Self::Full | Self::BudgetFilling(_) => &[SPACE, RAISE, SHORTEN],
            Self::DiskFilling(_) => &[SPACE, SHORTEN],
            Self::Loss(_) => &[
                ("see what is lost", "counterfoil verify STORE"),
                ("go on without it", "counterfoil accept-loss STORE"),
            ],
            Self::ParkedEffects(_) => &[
                ("see why", "counterfoil outbox STORE list --parked"),
                ("send them again", "counterfoil outbox STORE retry --all"),
                ("give one up", "counterfoil outbox STORE drop EFFECT"),
            ],
            Self::UnknownOutcomes(_) => &[
                ("see which", "counterfoil claims STORE list"),
                ("record what happened", "counterfoil claims STORE settle SCOPE KEY FINDING"),
            ],
            Self::DoubtedDate(_) => &[("say that it is right", "counterfoil clock STORE --vouch")],
            Self::BlockedDates => &[("lift them", "counterfoil clock STORE --vouch --lift")],
        }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(error) => write!(f, "The store cannot be read: {error}."),
            Self::Full => f.write_str(
                "The store is full. It answers retries, and refuses new work until its disk or its budget has room.",
            ),
            Self::Loss(loss) => write!(f, "Damage has taken data for good: {loss}."),
            Self::ParkedEffects(1) => f.write_str("1 effect is parked, and is not being delivered."),
            Self::ParkedEffects(count) => {
                write!(f, "{count} effects are parked, and are not being delivered.")
            }
            Self::UnknownOutcomes(1) => {
                f.write_str("1 claim has an unknown outcome: its work may or may not have been done.")
            }
            Self::UnknownOutcomes(count) => write!(
                f,
                "{count} claims have an unknown outcome: their work may or may not have been done."
            ),
            Self::DoubtedDate(doubt) => {
                let why = match doubt {
                    DateDoubt::NotSet => "the clock has not been set",
                    DateDoubt::JumpedAhead => "the clock has jumped ahead",
                    DateDoubt::JumpedBack => "the clock has gone back",
                    DateDoubt::NotVouched => "nobody has vouched for the clock",
                };
                write!(f, "The date is in doubt, since {why}. Check the machine's clock.")
            }
            Self::BlockedDates => f.write_str(
                "A fast clock has blocked dates that are yet to come, and new work will not run under them.",
            ),
            Self::BudgetFilling(percent) => {
                write!(f, "The store has used {percent}% of its disk budget.")
            }
            Self::DiskFilling(percent) => {
                write!(f, "The store has used {percent}% of the room that its disk has for it.")
            }
        }
    }
}

impl Health {
    /// What waits for a person, the gravest first. A store that has none is well.
    #[must_use]
    pub fn concerns(&self) -> Vec<Concern> {
        let filling = |room: Option<u64>| {
            let (live, room) = (self.space?.live_bytes, room?.max(1));
            Some((live.saturating_mul(100) / room).min(100)).filter(|&it| it >= FILLING_PERCENT)
        };
        let disk_room = self.space.zip(self.free_bytes).map(|(space, free)| {
            let reserved = space.journal_bytes + DISK_RESERVE_BYTES;
            space.disk_bytes.saturating_add(free).saturating_sub(reserved)
        });
        let any = |count: Option<u64>| count.filter(|&count| count > 0);
        // `Busy` is a compaction, which ends by itself.
        let error = self.error.clone().filter(|error| !matches!(error, Error::Busy));
        let concerns = [
            error.map(Concern::Unavailable),
            (self.condition == Condition::Full).then_some(Concern::Full),
            self.loss.clone().map(Concern::Loss),
            any(self.parked_effects).map(Concern::ParkedEffects),
            any(self.unknown_outcomes).map(Concern::UnknownOutcomes),
            self.clock.doubt.map(Concern::DoubtedDate),
            (!self.clock.blocked_dates.is_empty()).then_some(Concern::BlockedDates),
            filling(self.disk_budget).map(Concern::BudgetFilling),
            filling(disk_room).map(Concern::DiskFilling),
        ];
        concerns.into_iter().flatten().collect()
    }
}
