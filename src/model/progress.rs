//! How far long work has come.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const RECORDS_PER_REPORT: u64 = 4096;

/// How far long work has come, in units of its own. It may end before `done` reaches `total`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The work so far.
    pub done: u64,
    /// The most that there can be.
    pub total: u64,
}

pub(crate) type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// Counts the records that a long read visits, and reports progress now and then.
pub(crate) struct Meter {
    report: OnProgress,
    done: AtomicU64,
    total: u64,
}

impl Meter {
    pub fn new(report: OnProgress, total: u64) -> Self {
        Self { report, done: AtomicU64::new(0), total }
    }

    pub fn tick(&self) {
        let done = self.done.fetch_add(1, Relaxed) + 1;
        if done.is_multiple_of(RECORDS_PER_REPORT) {
            (self.report)(Progress { done: done.min(self.total), total: self.total });
        }
    }
}
