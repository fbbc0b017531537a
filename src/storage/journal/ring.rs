//! Writes records to the ring.

use std::io;
use std::sync::Arc;

use super::block::{Block, Label, blocks_for};
use super::position::Position;
use super::signals::Signals;
use crate::storage::backend;
use crate::storage::layout::{BLOCK_BYTES, RING_OFFSET, RingShape};
use crate::storage::volume::{CAN_SHARE_FILES, Disk};

pub(super) struct Ring {
    /// It is opened apart from redb's. Linux reports a failed write once for each open file, so a
    /// checkpoint and a commit that shared one could take each other's error.
    file: Arc<dyn Disk>,
    pub shape: RingShape,
    pub signals: Signals,
}

impl Ring {
    pub fn new(file: Arc<dyn Disk>, shape: RingShape) -> io::Result<Self> {
        Ok(Self {
            signals: Signals::new(file.lockable().filter(|_| CAN_SHARE_FILES))?,
            file,
            shape,
        })
    }

    /// Writes every block of a new ring, so that no commit has the filesystem allocate one.
    pub fn format(file: &dyn Disk, shape: RingShape) -> io::Result<()> {
        let mut bytes = Vec::new();
        // One at a time, or Linux caches them in large folios, in which each later write is slower.
        for slot in 0..shape.blocks {
            bytes.clear();
            Block::of(Label::default(), &[], 0).append_to(&mut bytes, shape, slot);
            file.write(offset_of(slot), &bytes)?;
        }
        Ok(())
    }

    /// Makes one record durable. Its predecessor must be so already.
    pub fn write(&self, write: &RingWrite) -> io::Result<()> {
        let RingWrite { at, label, record } = write;
        let blocks = blocks_for(record.len());
        let mut bytes = Vec::with_capacity(blocks as usize * BLOCK_BYTES);
        for index in 0..blocks {
            let slot = at.slot(index, self.shape);
            Block::of(*label, record, index).append_to(&mut bytes, self.shape, slot);
        }
        let first = at.slot(0, self.shape);
        let to_the_end = (self.shape.blocks - first) as usize * BLOCK_BYTES;
        let (before_wrap, after_wrap) = bytes.split_at(to_the_end.min(bytes.len()));

        self.signals.hide(label.number)?;
        self.file.write(offset_of(first), before_wrap)?;
        if !after_wrap.is_empty() {
            self.file.write(offset_of(0), after_wrap)?;
        }
        backend::sync(&*self.file)?;
        self.signals.show(label.number)
    }
}

pub(super) fn offset_of(slot: u32) -> u64 {
    RING_OFFSET + u64::from(slot) * BLOCK_BYTES as u64
}

/// A record, and where it goes.
pub(in crate::storage) struct RingWrite {
    pub at: Position,
    pub label: Label,
    pub record: Arc<[u8]>,
}

impl RingWrite {
    pub fn new(at: Position, record: Arc<[u8]>) -> Self {
        Self { at, label: at.label(&record), record }
    }

    pub fn end(&self) -> Position {
        self.at.after(self.label)
    }

    /// An empty record changes nothing. It proves that the one before it was durable.
    pub fn is_marker(&self) -> bool {
        self.record.is_empty()
    }
}
