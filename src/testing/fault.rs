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

/// What can become of one block of a file, which takes 4 KiB. Where writing fails, the seed decides
/// whether the write says so or the next sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Damage {
    /// It reads as zeros.
    Zeros,
    /// It reads as random bytes.
    Noise,
    /// It goes back to what it held before its last write.
    Stale,
    /// Reading it fails, until it has been written again.
    Unreadable,
    /// Reading it fails for good, though writing it seems to succeed.
    WornOut,
    /// Reading and writing it fail for good.
    Dead,
    /// Writing it fails for good, and it keeps the bytes that it has.
    Frozen,
}

impl Damage {
    /// Every kind, for a test that tries each.
    pub const ALL: &'static [Self] = &[
        Self::Zeros,
        Self::Noise,
        Self::Stale,
        Self::Unreadable,
        Self::WornOut,
        Self::Dead,
        Self::Frozen,
    ];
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
