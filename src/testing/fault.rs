//! What can go wrong with a simulated disk.

use std::fmt::Debug;

/// A failure that strikes a simulated disk at one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// One call fails. A write may be done in part; a sync leaves its pages readable but unwritten.
    Error,
    /// As `Error`, but it waits for a sync.
    SyncError,
    /// Nothing more can be written until the next restart.
    DiskFull,
    /// The process dies, and the page cache lives on.
    Kill,
    /// The process dies, and of what was not synced any part may be lost or torn.
    PowerCut,
}

impl Fault {
    /// Every kind, for a test that tries each.
    pub const ALL: &'static [Self] =
        &[Self::Error, Self::SyncError, Self::DiskFull, Self::Kill, Self::PowerCut];
}

/// A broken promise of the disk's.
#[expect(missing_docs, reason = "only this project's tests use it")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    IgnoresSyncs,
    IgnoresSyncsOfNames,
    /// A sync of the ring alone does nothing, as if a commit had skipped it.
    IgnoresSyncsOfTheRing,
    /// A checkpoint's header is never made durable, so the ring is reused too early.
    LosesCheckpoints,
    /// A journal survives this one, and the next.
    KeepsCacheAfterFailedSync,
    /// A torn write leaves noise in each whole block that it touches.
    TearsWholeBlocks,
}
