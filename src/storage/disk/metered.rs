//! Counts the bytes that a store writes to its file, and to the drafts that replace it.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use crate::storage::bad_blocks::BadBlocks;
use crate::storage::volume::{Disk, Draft, Volume, forward};
use crate::sync::lock;

/// The count of bytes written. It is a mutex because some 32-bit processors have no 64-bit atomics.
pub(crate) type Written = Arc<Mutex<u64>>;

/// A volume, a draft or a disk that adds what is written through it to a count.
pub(crate) struct Metered<T>(pub T, pub Written);

impl<T> Metered<T> {
    fn metered(&self, disk: Arc<dyn Disk>) -> Arc<dyn Disk> {
        Arc::new(Metered(disk, self.1.clone()))
    }
}

impl<T: fmt::Debug> fmt::Debug for Metered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[deny(clippy::missing_trait_methods)]
impl Disk for Metered<Arc<dyn Disk>> {
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes).inspect(|()| *lock(&self.1) += bytes.len() as u64)
    }

    forward! { 0:
        size() -> io::Result<u64>;
        read(offset: u64, out: &mut [u8]) -> io::Result<()>;
        resize(size: u64) -> io::Result<()>;
        allocated_bytes() -> io::Result<u64>;
        release(bytes: Range<u64>) -> io::Result<bool>;
        free_bytes() -> Option<u64>;
        hold_ballast();
        drop_ballast();
        sync() -> io::Result<()>;
        drop_cache();
        evict(bytes: Range<u64>);
        bad_blocks() -> Option<&BadBlocks>;
        lockable() -> Option<&File>;
        keeps_locks() -> Option<&AtomicBool>;
    }
}

#[deny(clippy::missing_trait_methods)]
impl Volume for Metered<Arc<dyn Volume>> {
    fn open(&self, writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(self.0.open(writable)?.map(|disk| self.metered(disk)))
    }

    fn open_apart(&self) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(self.0.open_apart()?.map(|disk| self.metered(disk)))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        Ok(Box::new(Metered(self.0.draft()?, self.1.clone())))
    }

    forward! { 0:
        sync_name() -> io::Result<()>;
        still_names(disk: &dyn Disk) -> io::Result<bool>;
    }
}

#[deny(clippy::missing_trait_methods)]
impl Draft for Metered<Box<dyn Draft>> {
    fn disk(&self) -> Arc<dyn Disk> {
        self.metered(self.0.disk())
    }

    fn open(&self) -> io::Result<Arc<dyn Disk>> {
        self.0.open().map(|disk| self.metered(disk))
    }

    fn remove_name(&self) {
        self.0.remove_name();
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        self.0.publish(replace)
    }
}
