//! What an operator may ask for, and the answers.

use std::fmt;

use bincode::{Decode, Encode};

use super::policy::PolicyChange;
use crate::error::{Error, UntracedIds};
use crate::model::SweepReport;
use crate::records::outbox::effect::EffectId;

/// A change to a store. It displays much as the tool's command for it does, without any result.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Request {
    /// Lets these parked effects be delivered again.
    RetryEffects(Vec<EffectId>),
    /// Lets every parked effect that still has its body be delivered again.
    RetryAllEffects,
    /// Gives these effects up, parked or not.
    DropEffects(Vec<EffectId>),
    /// Settles claims whose outcome is unknown. No handler runs, so none that has reserved state.
    Settle {
        /// Which ones.
        claims: Claims,
        /// What became of their work.
        finding: Finding,
        /// A kind of operation that the finding does not suit, and why. Such a claim is not settled.
        unsuited: Option<(String, String)>,
    },
    /// [Vouches](crate::Store::vouch_for_date) for the date.
    Vouch {
        /// Whether to [lift](crate::Store::lift_dates) all blocked dates too.
        lift: bool,
    },
    /// Changes the policy.
    Policy(PolicyChange),
    /// [Sweeps](crate::Store::sweep) all that is due.
    Sweep {
        /// Whether ages go [by the wall clock](crate::Ages::ByWallClock).
        trust_clock: bool,
    },
    /// [Compacts](crate::Store::compact) the file.
    Compact {
        /// Whether it does so [in place](crate::Compaction::InPlace).
        in_place: bool,
    },
    /// [Accepts](crate::Store::accept_loss) what damage has taken.
    AcceptLoss,
}

/// Which claims are settled.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Claims {
    /// That of one operation.
    One {
        /// Its scope.
        scope: String,
        /// Its key.
        key: String,
    },
    /// All that match.
    All {
        /// Only in this scope.
        scope: Option<String>,
        /// Only of this kind.
        kind: Option<String>,
    },
}

/// What became of a claim's work. It displays as its name alone.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Finding {
    /// It was not done, so a retry may run.
    NothingHappened,
    /// It was done, and retries get the result that has this CBOR.
    Accepted(Vec<u8>),
    /// It was refused under this rule.
    Rejected(String),
    /// Nobody will find out, and retries are told that the id has expired.
    Expired,
}

/// What a [`Request`] has done.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Answer {
    /// It has vouched for the date, or changed the policy.
    Done,
    /// It has retried or dropped this many effects.
    Effects(u64),
    /// It has settled claims.
    Settled {
        /// How many.
        settled: u64,
        /// How many it could not settle.
        failed: u64,
        /// The scope and the key of each of the first 100 of those, and why.
        failures: Vec<(String, String, String)>,
    },
    /// It has swept.
    Swept(SweepReport),
    /// It has compacted the file.
    Compacted {
        /// The file's length before.
        bytes_before: u64,
        /// Its length afterwards.
        bytes_after: u64,
    },
    /// It has accepted whatever loss there was.
    LossAccepted {
        /// The ids whose retries may now run again.
        untraced_ids: Option<UntracedIds>,
        /// The ranges of lost rows that now read as absent.
        row_ranges: u64,
        /// The effects without a body that it has dropped.
        effects: u64,
    },
}

/// Why a [`Request`] has no [`Answer`].
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The store could not be opened, or has failed in this process. It is [locked](crate::FileProblem::Locked)
    /// if the process that has it open takes no requests.
    #[error(transparent)]
    Store(#[from] Error),
    /// The store has no such effect or claim, and nothing was changed.
    #[error("{0}")]
    NotFound(String),
    /// The request was refused, or has failed in the process that has the store open.
    #[error("{0}")]
    Failed(String),
    /// The process that has the store open gave no answer.
    #[error(
        "the program that has the store open ended before it answered, so the change may or may not be made; \
         ask again, which will not make it twice"
    )]
    Unanswered,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |is_set: &bool, flag| if *is_set { flag } else { "" };
        let ids = |ids: &[EffectId]| Vec::from_iter(ids.iter().map(EffectId::to_string)).join(" ");
        match self {
            Self::RetryEffects(effects) => write!(f, "outbox retry {}", ids(effects)),
            Self::RetryAllEffects => f.write_str("outbox retry --all"),
            Self::DropEffects(effects) => write!(f, "outbox drop {}", ids(effects)),
            Self::Settle { claims: Claims::One { scope, key }, finding, .. } => {
                write!(f, "claims settle {scope:?} {key:?} --{finding}")
            }
            Self::Settle { claims: Claims::All { scope, kind }, finding, .. } => {
                write!(f, "claims settle-all --{finding}")?;
                scope.iter().try_for_each(|scope| write!(f, " --scope {scope:?}"))?;
                kind.iter().try_for_each(|kind| write!(f, " --kind {kind:?}"))
            }
            Self::Vouch { lift } => write!(f, "clock --vouch{}", flag(lift, " --lift --force")),
            Self::Policy(change) => write!(f, "policy{change}"),
            Self::Sweep { trust_clock } => {
                write!(f, "sweep{}", flag(trust_clock, " --trust-clock"))
            }
            Self::Compact { in_place } => write!(f, "compact{}", flag(in_place, " --in-place")),
            Self::AcceptLoss => f.write_str("accept-loss"),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NothingHappened => "nothing-happened",
            Self::Accepted(_) => "accepted",
            Self::Rejected(_) => "rejected",
            Self::Expired => "expired",
        })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Effects(count) => write!(f, "effects: {count}"),
            Self::Settled { settled, failed: 0, .. } => write!(f, "settled: {settled}"),
            Self::Settled { settled, failed, .. } => {
                write!(f, "settled: {settled}, not settled: {failed}")
            }
            Self::Swept(report) => write!(f, "bytes freed: {}", report.freed_bytes),
            Self::Compacted { bytes_before, bytes_after } => {
                write!(f, "from {bytes_before} to {bytes_after} bytes")
            }
            Self::LossAccepted { untraced_ids, row_ranges, effects } => {
                untraced_ids.iter().try_for_each(|ids| write!(f, "{ids}; "))?;
                write!(f, "ranges of rows: {row_ranges}, effects: {effects}")
            }
        }
    }
}
