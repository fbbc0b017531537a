//! Values that many modules share, most of them public. Nothing here does I/O on a store.

mod backoff;
pub(crate) mod id;
mod intent;
pub(crate) mod key;
mod loss;
mod outcome;
mod policy;
mod progress;
pub(crate) mod receipt;
mod repair;
mod stats;

pub use self::backoff::Backoff;
pub use self::id::OperationId;
pub(crate) use self::id::{Issue, MAX_NAME_BYTES};
pub use self::intent::{Difference, Fingerprint};
pub(crate) use self::intent::{Intent, Outline, Rules};
pub use self::loss::Loss;
pub use self::outcome::{Outcome, Rejection, Review, Verdict};
pub use self::policy::{DatedKeys, Keep, Policy};
pub use self::progress::Progress;
pub(crate) use self::progress::{Meter, OnProgress};
pub(crate) use self::receipt::Upgrade;
pub use self::receipt::{Epoch, Receipt, ReplayAge, Reply, ResultType, Revision};
pub(crate) use self::repair::MAX_PROBLEMS;
pub use self::repair::{LostEffect, LostIds, LostRows, Recovery, Repair};
pub use self::stats::{Latency, Space, Stats, SweepReport, Usage};
