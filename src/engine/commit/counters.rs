//! What a store has done since it was opened.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::model::{Repair, ReplayAge, Reply, SweepReport, Verdict};

/// Counts since the store was opened. An answer is counted once it is durable.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Operations that got a new receipt: the sum of the next three.
    pub first_seen: u64,
    /// New receipts that were accepted.
    pub accepted: u64,
    /// New receipts that were rejected.
    pub rejected: u64,
    /// New receipts that need review.
    pub needs_review: u64,
    /// Retries that got their receipt.
    pub replays: u64,
    /// Replays in the last quarter of their window. If this grows, lengthen the window.
    pub replays_near_window: u64,
    /// The oldest receipt that was replayed.
    pub oldest_replay: Option<ReplayAge>,
    /// Ids that came back with another intent.
    pub mismatches: u64,
    /// Ids that were too old.
    pub expired: u64,
    /// Operations held back by a dependency.
    pub not_attempted: u64,
    /// Duplicates that met an open claim.
    pub met_claim: u64,
    /// Operations that ended in any other error. A replay whose result cannot be decoded counts
    /// both here and as a replay.
    pub failed: u64,
    /// Commits of operations and of claims.
    pub commits: u64,
    /// Those commits by their number of receipts: up to 1, then 2 to 3, then 4 to 7, and so on.
    pub group_sizes: Vec<u64>,
    /// The most receipts in one commit.
    pub largest_group: u64,
    /// All other commits: of sweep steps, the index, the outbox, the policy and the store's time.
    pub upkeep_commits: u64,
    /// What sweeps have done.
    pub swept: SweepReport,
    /// Why the store's latest attempt to sweep by itself failed, if it did. It tries again.
    pub upkeep_error: Option<Error>,
    /// How often the store has opened its file again, after a failure or to repair it.
    pub recoveries: u64,
    /// What the latest repair since the store was opened has found.
    pub last_repair: Option<Arc<Repair>>,
}

impl Counters {
    pub(super) fn count_answer(&mut self, answer: Result<&Reply, &Error>) {
        let counter = match answer {
            Ok(Reply { replay: Some(replay), .. }) => {
                self.replays_near_window += u64::from(replay.age >= replay.window / 4 * 3);
                if self.oldest_replay.is_none_or(|oldest| oldest.age < replay.age) {
                    self.oldest_replay = Some(*replay);
                }
                &mut self.replays
            }
            Ok(first) => {
                self.first_seen += 1;
                match first.outcome().verdict() {
                    Verdict::Accepted => &mut self.accepted,
                    Verdict::Rejected => &mut self.rejected,
                    Verdict::NeedsReview => &mut self.needs_review,
                }
            }
            Err(Error::Mismatch) => &mut self.mismatches,
            Err(Error::Expired) => &mut self.expired,
            Err(Error::NotAttempted { .. }) => &mut self.not_attempted,
            Err(Error::Processing | Error::Unsettled) => &mut self.met_claim,
            Err(_) => &mut self.failed,
        };
        *counter += 1;
    }

    pub(super) fn count_sweep_step(&mut self, report: SweepReport) {
        self.upkeep_commits += 1;
        self.swept.add(report);
        self.upkeep_error = None;
    }

    pub(super) fn count_group(&mut self, receipts: usize) {
        // A group of only claims or rows has no receipts, and counts in the first bucket.
        let bucket = receipts.max(1).ilog2() as usize;
        self.group_sizes.resize(self.group_sizes.len().max(bucket + 1), 0);
        self.group_sizes[bucket] += 1;
        self.commits += 1;
        self.largest_group = self.largest_group.max(receipts as u64);
    }
}
