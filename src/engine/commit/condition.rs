//! What a store can do at this moment, and every way in which that changes. Calls, `health`, the
//! relay and the store's threads all read it here, so they cannot disagree.
//!
//! | From | What happens | To |
//! |---|---|---|
//! | open | A compaction is about to move or replace the file | moving |
//! | open, moving | A write fails or damage is met | recovering |
//! | moving, recovering | The file is open again | open |
//! | any but closed | The file has been removed or replaced | halted |
//! | any | It is closed | closed |
//!
//! Beside its phase, a store either takes new work or lacks the room. That outlasts a move or a
//! recovery.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::storage::{Alarms, Database};
use crate::sync::lock;

/// Whether a store takes new work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// It does, unless it was opened read-only.
    Running,
    /// It takes work, but refuses some because of a [loss](crate::Health::loss).
    Limited,
    /// It is opening its file again, after a failure or to repair it. It keeps trying, with waits
    /// that grow to 30 seconds.
    Recovering,
    /// It has no room in its budget or on its disk. Retries still get their receipts. It finds out
    /// that it has room again at new work, a sweep or a compaction, or
    /// within a minute [while idle](crate::Sweeping::Always).
    Full,
    /// Its file has been removed or replaced, or the disk has failed under a read-only store, and it
    /// must be reopened.
    Halted,
    /// It has been closed.
    Closed,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Limited => "limited",
            Self::Recovering => "recovering",
            Self::Full => "full",
            Self::Halted => "halted",
            Self::Closed => "closed",
        })
    }
}

/// Whether the database is open. The table at the top of this file has the transitions.
#[derive(Debug)]
enum Phase {
    Open,
    /// A compaction holds the view's lock, perhaps for a long time.
    Moving,
    /// The database is closed because of this error, and the file is still locked.
    Recovering(Arc<Error>),
    Halted(Arc<Error>),
    Closed,
}

/// Whether an open store accepts new work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum NewWork {
    Taken,
    /// The budget or the disk had no room when it was last checked.
    Full,
    /// A checkpoint has failed, so the store has only what room is left in its journal.
    Stalled,
    ReadOnly,
}

/// What a recovery has to deal with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Trouble {
    /// Nothing works until the file has been opened again.
    pub has_failed: bool,
    /// The file needs a repair before it is reopened.
    pub is_damaged: bool,
}

struct Inner {
    phase: Phase,
    new_work: NewWork,
    /// The flags of the current database for an I/O failure and for damage. Any reader or
    /// checkpoint may raise them, from any thread and without a lock.
    alarms: Arc<Alarms>,
    /// The store finishes the asynchronous calls that it has, and takes no more.
    is_closing: bool,
}

/// The condition of one store. Its lock is never held while another is taken.
pub(crate) struct ConditionCell(Mutex<Inner>);

impl ConditionCell {
    pub fn new(database: &Database) -> Self {
        let new_work = if database.is_writable() { NewWork::Taken } else { NewWork::ReadOnly };
        let alarms = database.alarms().clone();
        let cell =
            Self(Mutex::new(Inner { phase: Phase::Open, new_work, alarms, is_closing: false }));
        cell.set_stalled(database.is_stalled());
        cell
    }

    /// The condition as `health` reports it.
    pub fn get(&self) -> Condition {
        let inner = lock(&self.0);
        match (&inner.phase, inner.new_work) {
            (Phase::Closed, _) => Condition::Closed,
            (Phase::Halted(_), _) => Condition::Halted,
            (Phase::Recovering(cause), _) if cause.is_out_of_room() => Condition::Full,
            (Phase::Recovering(_), _) => Condition::Recovering,
            // redb refuses all I/O after one failure, so the store has stopped even if no call has
            // noticed yet. A writable store reopens its file at the next call, and a read-only one
            // never does.
            (_, NewWork::ReadOnly) if inner.alarms.failure.is_raised() => Condition::Halted,
            _ if inner.alarms.failure.is_raised() => Condition::Recovering,
            // The checkpoint waits for a repair, and not for room.
            (_, NewWork::Stalled) if inner.alarms.damage.is_raised() => Condition::Recovering,
            (_, NewWork::Full | NewWork::Stalled) => Condition::Full,
            (_, NewWork::Taken | NewWork::ReadOnly) => Condition::Running,
        }
    }

    /// Fails with the error that every call gets, unless the database is open.
    pub fn check_open(&self) -> Result<()> {
        lock(&self.0).check_open()
    }

    pub fn check_writable(&self) -> Result<()> {
        let inner = lock(&self.0);
        inner.check_open()?;
        if inner.new_work == NewWork::ReadOnly { Err(Error::ReadOnly) } else { Ok(()) }
    }

    /// `None` if all is well, or if the store cannot recover because it is halted, closed or
    /// read-only.
    pub fn trouble(&self) -> Option<Trouble> {
        let inner = lock(&self.0);
        let (has_failed, is_damaged) =
            (inner.alarms.failure.is_raised(), inner.alarms.damage.is_raised());
        match &inner.phase {
            Phase::Recovering(cause) => Some(Trouble {
                has_failed: true,
                is_damaged: is_damaged || matches!(**cause, Error::Damaged(_)),
            }),
            Phase::Open if inner.new_work != NewWork::ReadOnly && (has_failed || is_damaged) => {
                Some(Trouble { has_failed, is_damaged })
            }
            _ => None,
        }
    }

    pub fn is_full(&self) -> bool {
        lock(&self.0).new_work == NewWork::Full
    }

    pub fn is_stalled(&self) -> bool {
        lock(&self.0).new_work == NewWork::Stalled
    }

    pub fn is_moving(&self) -> bool {
        matches!(lock(&self.0).phase, Phase::Moving)
    }

    pub fn is_closing(&self) -> bool {
        lock(&self.0).is_closing
    }

    /// Asks for a repair, which a later holder of the writer lock carries out.
    pub fn note_damage(&self) {
        lock(&self.0).alarms.damage.raise();
    }

    /// Records what the budget has found. A store that is stalled or read-only stays so.
    pub fn set_full(&self, is_full: bool) {
        if let new_work @ (NewWork::Taken | NewWork::Full) = &mut lock(&self.0).new_work {
            *new_work = if is_full { NewWork::Full } else { NewWork::Taken };
        }
    }

    /// Records whether the journal is stalled. When a stall ends, the store counts as full until
    /// the budget has been checked again.
    pub fn set_stalled(&self, is_stalled: bool) {
        match (&mut lock(&self.0).new_work, is_stalled) {
            (new_work @ (NewWork::Taken | NewWork::Full), true) => *new_work = NewWork::Stalled,
            (new_work @ NewWork::Stalled, false) => *new_work = NewWork::Full,
            _ => {}
        }
    }

    pub fn begin_move(&self) -> Result<()> {
        let mut inner = lock(&self.0);
        inner.check_open().map(|()| inner.phase = Phase::Moving)
    }

    /// Says whether the store is recovering, which it is not if it has halted or closed. A store
    /// that has already stopped keeps its first cause.
    pub fn begin_recovery(&self, cause: Error) -> bool {
        let mut inner = lock(&self.0);
        if inner.check_open().is_ok() {
            inner.phase = Phase::Recovering(Arc::new(cause));
        }
        matches!(inner.phase, Phase::Recovering(_))
    }

    /// Makes this error the cause that calls and `health` report.
    pub fn note_failed_recovery(&self, error: Error) {
        let Inner { phase, alarms, .. } = &mut *lock(&self.0);
        if let Phase::Recovering(cause) = phase {
            if matches!(**cause, Error::Damaged(_)) {
                alarms.damage.raise();
            }
            *cause = Arc::new(error);
        }
    }

    /// Ends a move or a recovery.
    pub fn reopen(&self, database: &Database) {
        let mut inner = lock(&self.0);
        debug_assert!(
            matches!(inner.phase, Phase::Moving | Phase::Recovering(_)),
            "a halt or a close is for good"
        );
        // A reopened or rewritten file has alarms of its own. Snapshots from before keep the old
        // ones, so their failures start no further recovery.
        (inner.phase, inner.alarms) = (Phase::Open, database.alarms().clone());
        // `set_stalled` takes the same lock.
        drop(inner);
        self.set_stalled(database.is_stalled());
    }

    /// Returns the error that calls get from now on.
    pub fn halt(&self, cause: Error) -> Error {
        let (mut inner, cause) = (lock(&self.0), Arc::new(cause));
        if !matches!(inner.phase, Phase::Closed) {
            inner.phase = Phase::Halted(cause.clone());
        }
        Error::Halted(cause)
    }

    pub fn begin_closing(&self) {
        lock(&self.0).is_closing = true;
    }

    pub fn close(&self) {
        lock(&self.0).phase = Phase::Closed;
    }
}

impl Inner {
    fn check_open(&self) -> Result<()> {
        match &self.phase {
            Phase::Open | Phase::Moving => Ok(()),
            Phase::Recovering(cause) if cause.is_out_of_room() => Err(Error::Full),
            Phase::Recovering(cause) => Err(Error::Recovering(cause.clone())),
            Phase::Halted(cause) => Err(Error::Halted(cause.clone())),
            Phase::Closed => Err(Error::Closed),
        }
    }
}
