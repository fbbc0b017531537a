//! Tells readers in other processes which records are durable, with locks on bytes far past the end
//! of the file. That writes nothing, and a dead writer's locks go with it.

use std::fs::File;
use std::io;

use crate::storage::disk::opened::SIGNAL_BYTES;
use crate::storage::redb::os_file::OsFile;

/// The byte that is locked while a writer that has recovered the journal is running. Record `n`
/// uses the byte `WRITER + n`, and records count from 1.
const WRITER: u64 = SIGNAL_BYTES.start;

/// The signal locks of one file. It is `None` if other processes cannot share the file.
pub(in crate::storage) struct Signals(Option<OsFile>);

impl Signals {
    pub fn new(file: Option<&File>) -> io::Result<Self> {
        Ok(Self(file.map(OsFile::new).transpose()?))
    }

    pub fn announce_writer(&self) -> io::Result<()> {
        self.hide(0)
    }

    /// Releases all signals. The writer's byte goes first, because a reader that saw a writer and
    /// no lock on the last record would trust a record whose sync has failed.
    pub fn withdraw_writer(&self) {
        let _released_with_the_file = self.show(0);
        self.0.iter().for_each(OsFile::unlock_own);
    }

    pub fn has_writer(&self) -> io::Result<bool> {
        self.is_hidden(0)
    }

    /// Tells readers to ignore a record. It is called before the record is written.
    pub fn hide(&self, number: u64) -> io::Result<()> {
        let (Some(locks), byte) = (&self.0, WRITER + number) else { return Ok(()) };
        let is_locked = locks.try_lock(byte..=byte, false)?;
        if is_locked {
            Ok(())
        } else {
            Err(io::Error::other("another process has locked the file"))
        }
    }

    /// Tells readers that a record is durable.
    pub fn show(&self, number: u64) -> io::Result<()> {
        let (Some(locks), byte) = (&self.0, WRITER + number) else { return Ok(()) };
        locks.unlock(byte..=byte)
    }

    pub fn is_hidden(&self, number: u64) -> io::Result<bool> {
        let (Some(locks), byte) = (&self.0, WRITER + number) else { return Ok(false) };
        locks.is_locked(byte..=byte)
    }
}
