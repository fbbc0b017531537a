//! A store with no file, for the application's tests.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::storage::volume::{Disk, Draft, Volume};
use crate::sync::lock;

/// A volume in memory. Clones share their file, so a store on it can be reopened.
#[derive(Debug, Clone, Default)]
pub struct MemoryVolume(Arc<Mutex<Option<Arc<MemoryDisk>>>>);

impl MemoryVolume {
    /// A volume whose file holds these bytes.
    #[must_use]
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(Some(Arc::new(MemoryDisk(Mutex::new(bytes)))))))
    }

    /// The bytes of the file.
    #[must_use]
    pub fn bytes(&self) -> Vec<u8> {
        lock(&self.0).as_ref().map(|disk| disk.bytes().clone()).unwrap_or_default()
    }
}

impl Volume for MemoryVolume {
    fn open(&self, _writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(lock(&self.0).clone().map(|disk| disk as Arc<dyn Disk>))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        Ok(Box::new(MemoryDraft { volume: self.clone(), disk: Arc::default() }))
    }

    fn sync_name(&self) -> io::Result<()> {
        Ok(())
    }
}

struct MemoryDraft {
    volume: MemoryVolume,
    disk: Arc<MemoryDisk>,
}

impl Draft for MemoryDraft {
    fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        let mut named = lock(&self.volume.0);
        if named.is_some() && !replace {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        *named = Some(self.disk);
        Ok(())
    }
}

#[derive(Default)]
struct MemoryDisk(Mutex<Vec<u8>>);

impl MemoryDisk {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        lock(&self.0)
    }
}

impl std::fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MemoryDisk")
    }
}

/// The range of `length` bytes at `offset`. It saturates, so that a huge offset is out of bounds
/// instead of wrapping.
fn span(offset: u64, length: usize) -> Range<usize> {
    let start = usize::try_from(offset).unwrap_or(usize::MAX);
    start..start.saturating_add(length)
}

impl Disk for MemoryDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes().len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let bytes = self.bytes();
        out.copy_from_slice(
            bytes.get(span(offset, out.len())).ok_or(io::ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn write(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let mut bytes = self.bytes();
        bytes
            .get_mut(span(offset, new.len()))
            .ok_or(io::ErrorKind::UnexpectedEof)?
            .copy_from_slice(new);
        Ok(())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let (mut bytes, size) = (self.bytes(), span(size, 0).start);
        let more = size.saturating_sub(bytes.len());
        // Report a failed allocation as an I/O error, where `resize` alone would abort.
        bytes.try_reserve_exact(more)?;
        bytes.resize(size, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
