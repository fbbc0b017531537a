//! Tells readers in other processes which records are durable, with locks on bytes far past the end
//! of the file. That writes nothing, and a dead writer's locks go with it.

use std::fs::File;
use std::io;
use std::ops::Bound::Included;
use std::ops::Range;

use redb::StorageBackend;
use redb::backends::FileBackend;

use crate::storage::backend::into_io;

/// redb's own bytes start after these.
pub(in crate::storage) const SIGNAL_BYTES: Range<u64> = 1 << 61..1 << 62;
/// Locked while a writer that has recovered the journal is running.
const WRITER: u64 = SIGNAL_BYTES.start;

/// Without a file to lock, there are no other processes to tell.
pub(in crate::storage) struct Signals(Option<FileBackend>);

impl Signals {
    pub fn new(file: Option<&File>) -> io::Result<Self> {
        Ok(Self(file.map(File::try_clone).transpose()?.map(FileBackend::new)))
    }

    pub fn announce_writer(&self) -> io::Result<()> {
        self.hide(0)
    }

    /// The writer's byte goes first, so a record whose sync has failed is never shown beside it.
    pub fn withdraw_writer(&self) {
        let _released_with_the_file = self.show(0);
        let _released_with_the_file = self.0.as_ref().map(FileBackend::close);
    }

    pub fn has_writer(&self) -> io::Result<bool> {
        self.is_hidden(0)
    }

    /// Called before a record is written. If its sync fails, it stays hidden.
    pub fn hide(&self, number: u64) -> io::Result<()> {
        let (Some(locks), byte) = (&self.0, Included(WRITER + number)) else { return Ok(()) };
        let is_locked = locks.try_lock_range(byte, byte).map_err(into_io)?;
        if is_locked {
            Ok(())
        } else {
            Err(io::Error::other("another process has locked the file"))
        }
    }

    pub fn show(&self, number: u64) -> io::Result<()> {
        let (Some(locks), byte) = (&self.0, Included(WRITER + number)) else { return Ok(()) };
        locks.unlock_range(byte, byte).map_err(into_io)
    }

    pub fn is_hidden(&self, number: u64) -> io::Result<bool> {
        let (Some(locks), byte) = (&self.0, Included(WRITER + number)) else { return Ok(false) };
        locks.query_lock_range(byte, byte).map_err(into_io)
    }
}
