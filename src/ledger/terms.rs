//! How hard a sync tries, and how it went.

use std::time::Duration;

use super::transport::TransportError;
use crate::model::Backoff;

/// How hard one [`sync`](super::Ledger::sync) tries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncOptions {
    /// The waits between attempts.
    pub backoff: Backoff,
    /// How many attempts in a row may settle nothing. Default: 8.
    pub attempts: u32,
    /// The time after which no call or wait begins, by the store's clock. Default: 5 minutes.
    pub deadline: Duration,
    /// The most operations in a batch, which also holds about 1 MiB at most. Batches shrink when they
    /// fail, and grow again. Default: 256.
    pub batch_operations: usize,
}

impl Default for SyncOptions {
    fn default() -> Self {
        let deadline = Duration::from_secs(300);
        Self { backoff: Backoff::default(), attempts: 8, deadline, batch_operations: 256 }
    }
}

/// How a sync went. The [handover](super::Ledger::handover) says where the work stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Synced {
    /// The scope that the credential stands for, if the server said.
    pub scope: Option<String>,
    /// The intents that got a receipt, or now wait for a person.
    pub settled: u64,
    /// Why it ended while work was still queued, if it did. That work stays queued.
    pub stopped: Option<Stop>,
    /// The key of the first intent that keeps failing in a batch of its own, if the last attempt met one.
    pub failing: Option<String>,
    /// How long the server last asked to be left alone, if it ended on such an answer.
    pub retry_after: Option<Duration>,
}

/// Why a sync ended early.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// The attempts are used up. The last one ended so.
    #[error("the attempts are used up: {0}")]
    OutOfAttempts(TransportError),
    /// The deadline has passed, or the next wait would pass it.
    #[error("there is no time left for another attempt")]
    Deadline,
    /// The server does not take the credential.
    #[error("unauthorized: {0}")]
    Unauthorized(TransportError),
    /// The server refuses the call.
    #[error("refused: {0}")]
    Refused(TransportError),
}
