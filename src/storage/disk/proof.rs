//! Proves to a store's writer that a request comes from a process which may write the file.
//!
//! Only a descriptor that is open for writing can take a write lock. So the process locks the one byte
//! that its request hashes to, far past the end of the file, and the writer looks for that lock. The
//! system's own rules then decide, in any namespace, and the proof ends with the process.

use std::fs::File;
use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::opened::SIGNAL_BYTES;
use crate::storage::redb::os_file::OsFile;
use crate::storage::volume::Disk;

/// The journal's signals count up from the start of their range, and never reach its second half.
const FIRST_BYTE: u64 = SIGNAL_BYTES.start.midpoint(SIGNAL_BYTES.end);

/// It holds until it is dropped.
pub(crate) struct WriteProof {
    _lock: OsFile,
}

impl WriteProof {
    pub fn new(store: &Path, request: &[u8]) -> io::Result<Self> {
        let file = OsFile::new(&File::options().read(true).write(true).open(store)?)?;
        let byte = Self::byte_of(request);
        match file.try_lock(byte..=byte, false)? {
            true => Ok(Self { _lock: file }),
            false => Err(io::Error::other("another process has locked the file")),
        }
    }

    /// The byte that this request's proof locks. It is odd, so the byte before it is no request's.
    pub fn byte_of(request: &[u8]) -> u64 {
        let digest: [u8; 32] = Sha256::digest(request).into();
        let number = u64::from_le_bytes(std::array::from_fn(|at| digest[at]));
        (FIRST_BYTE + number % (SIGNAL_BYTES.end - FIRST_BYTE)) | 1
    }

    /// Whether another opening of the file has any lock on the byte. This takes no lock itself.
    pub fn may_be_held(store: &dyn Disk, byte: u64) -> io::Result<bool> {
        store.lockable().map_or(Ok(false), |file| OsFile::new(file)?.is_locked(byte..=byte))
    }

    /// Whether another opening of the file holds the proof that has this byte.
    pub fn is_held(store: &dyn Disk, byte: u64) -> io::Result<bool> {
        let Some(file) = store.lockable().map(OsFile::new).transpose()? else { return Ok(false) };
        // A reader can lock the byte too, but only a write lock keeps this one out.
        if file.try_lock(byte..=byte, true)? {
            return file.unlock(byte..=byte).map(|()| false);
        }
        // A lock on the whole file proves nothing of this request.
        Ok(!file.is_locked(byte - 1..byte)?)
    }
}
