//! The writer's handle on the ring, and the write that makes a record durable.

use std::io;
use std::sync::{Arc, Mutex};

use super::record::{Record, SlotState};
use super::sectors;
use super::signals::Signals;
use crate::error::{Error, Result, is_out_of_room};
use crate::storage::superblock::{RING_OFFSET, RingShape};
use crate::storage::volume::{BLOCK_BYTES, CAN_SHARE_FILES, Disk, sync_or_drop_cache};
use crate::sync::lock;

pub(super) struct Ring {
    /// A handle separate from redb's. Linux reports a failed write once for each open file, so a
    /// checkpoint and a commit that shared one could consume each other's error.
    file: Arc<dyn Disk>,
    pub shape: RingShape,
    pub signals: Signals,
    /// The number of the last record that is known to be durable.
    pub durable: Mutex<u64>,
}

impl Ring {
    pub fn new(file: Arc<dyn Disk>, shape: RingShape, durable: u64) -> io::Result<Self> {
        Ok(Self {
            signals: Signals::new(file.lockable().filter(|_| CAN_SHARE_FILES))?,
            file,
            shape,
            durable: Mutex::new(durable),
        })
    }

    /// Writes every block of a new ring, so that no commit needs the filesystem to allocate one.
    pub fn format(file: &dyn Disk, shape: RingShape) -> io::Result<()> {
        write_unused(file, shape, 0..shape.blocks)
    }

    /// Durably marks blocks as unused. None may hold a record that is still needed.
    pub fn clear(&self, slots: impl IntoIterator<Item = u32>) -> io::Result<()> {
        write_unused(&*self.file, self.shape, slots).and_then(|()| sync_or_drop_cache(&*self.file))
    }

    /// Writes and syncs one record. Its predecessor must already be durable, so that a crash can
    /// tear only the last record. [`Error::Recovering`] means that none of it has been written.
    pub fn write(&self, record: &Record) -> Result<()> {
        let bytes = sectors::encode(record, self.shape.salt);
        let first = record.at.slot(0, self.shape);
        let to_the_end = (self.shape.slots() - first) as usize * BLOCK_BYTES;
        let (before_wrap, after_wrap) = bytes.split_at(to_the_end.min(bytes.len()));

        // Other processes can read the record from the page cache before it is durable, so hide it
        // first. Any error returns early and leaves it hidden.
        self.signals.hide(record.number())?;
        match self.file.write(offset_of(first), before_wrap) {
            // A filesystem that copies on write needs room even for a block that the file has.
            Err(error) if is_out_of_room(&error) && self.lacks(record.number(), first) => {
                return Err(Error::Recovering(Arc::new(error.into())));
            }
            written => written?,
        }
        if !after_wrap.is_empty() {
            self.file.write(offset_of(0), after_wrap)?;
        }
        sync_or_drop_cache(&*self.file)?;
        *lock(&self.durable) = record.number();
        Ok(self.signals.show(record.number())?)
    }

    /// Whether a block is sure to hold no part of a record. A write goes in order, so if its first
    /// block has nothing, no other has.
    fn lacks(&self, number: u64, slot: u32) -> bool {
        self.read_sound(slot).is_some_and(|found| found.highest < number)
    }

    pub fn is_damaged(&self, slot: u32) -> bool {
        self.read_sound(slot).is_none()
    }

    fn read_sound(&self, slot: u32) -> Option<SlotState> {
        let mut block = [0; BLOCK_BYTES];
        self.file.read(offset_of(slot), &mut block).ok()?;
        let found = sectors::decode(&block, self.shape.salt, u64::MAX).slots[0];
        (found.damaged == 0).then_some(found)
    }
}

fn write_unused(
    file: &dyn Disk,
    shape: RingShape,
    slots: impl IntoIterator<Item = u32>,
) -> io::Result<()> {
    let block = sectors::unused_block(shape.salt);
    // Write one block at a time. Otherwise Linux caches them in large folios, which makes each
    // later write slower.
    slots.into_iter().try_for_each(|slot| file.write(offset_of(slot), &block))
}

fn offset_of(slot: u32) -> u64 {
    RING_OFFSET + u64::from(slot) * BLOCK_BYTES as u64
}
