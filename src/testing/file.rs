//! A file that loses what was not synced when the power goes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::fault::{Damage, Lie};
use crate::storage::BLOCK_BYTES;

#[derive(Clone)]
pub(super) enum Unsynced {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Unsynced {
    fn touches(&self, block: usize) -> bool {
        matches!(self, Self::Write(offset, bytes) if blocks(*offset, bytes.len()).contains(&block))
    }
    pub fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(offset, new) => {
                let target = bytes.get_mut(*offset..).unwrap_or_default();
                let length = target.len().min(new.len());
                target[..length].copy_from_slice(&new[..length]);
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct File {
    pub durable: Vec<u8>,
    pub cached: Vec<u8>,
    pub unsynced: Vec<Unsynced>,
    /// The blocks that have been written to. The rest of the file is holes.
    pub allocated: BTreeSet<usize>,
    /// What each block held before the last sync that changed it.
    earlier: BTreeMap<usize, Arc<[u8]>>,
    /// The blocks that give errors.
    pub bad: BTreeMap<usize, Damage>,
    /// The blocks that cannot be written, and whether only the sync shows that.
    pub unwritable: BTreeMap<usize, bool>,
}

impl File {
    pub fn make_durable(&mut self, change: &Unsynced) {
        if let Unsynced::Write(offset, bytes) = change {
            for block in blocks(*offset, bytes.len()) {
                let old = self.durable.get(block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES);
                self.earlier.extend(old.map(|old| (block, old.into())));
            }
        }
        change.apply(&mut self.durable);
    }

    /// Damages a block on the disk, and drops it from the cache.
    pub fn damage(&mut self, block: usize, damage: Damage, random: &mut Rng) {
        if matches!(damage, Damage::Dead | Damage::Frozen) {
            self.unwritable.insert(block, random.bool());
        }
        let mut bytes = vec![0; BLOCK_BYTES];
        match damage {
            Damage::Frozen => return,
            Damage::Zeros => {}
            Damage::Noise => random.fill(&mut bytes),
            Damage::Stale => {
                self.earlier.get(&block).into_iter().for_each(|old| bytes.copy_from_slice(old))
            }
            Damage::Unreadable | Damage::WornOut | Damage::Dead => {
                _ = self.bad.insert(block, damage)
            }
        }
        let change = Unsynced::Write(block * BLOCK_BYTES, bytes);
        change.apply(&mut self.durable);
        change.apply(&mut self.cached);
        self.unsynced
            .iter()
            .filter(|it| it.touches(block))
            .for_each(|it| it.apply(&mut self.cached));
    }

    /// Drops the unsynced writes to the blocks that cannot be written, and says whether there were any.
    pub fn drop_unwritable(&mut self) -> bool {
        let count = self.unsynced.len();
        self.unsynced.retain(|change| self.unwritable.keys().all(|&block| !change.touches(block)));
        self.unsynced.len() < count
    }

    pub fn change(&mut self, change: Unsynced) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn drop_cache(&mut self) {
        self.cached.clone_from(&self.durable);
        self.unsynced.iter().for_each(|change| change.apply(&mut self.cached));
    }

    /// Lets a random part of what is unsynced reach the disk: changes of size in their order, and
    /// writes in any order, each whole, torn or not at all.
    pub fn scatter(&mut self, random: &mut Rng, resizes_may_be_lost: bool, lie: Option<Lie>) {
        self.drop_unwritable();
        let is_resize = |change: &Unsynced| matches!(change, Unsynced::Resize(_));
        let (resizes, mut writes): (Vec<_>, Vec<_>) = self.unsynced.drain(..).partition(is_resize);
        let kept = if resizes_may_be_lost { random.usize(..=resizes.len()) } else { resizes.len() };
        resizes[..kept].iter().for_each(|resize| resize.apply(&mut self.durable));

        random.shuffle(&mut writes);
        let percent_whole = [0, 50, 90, 100][random.usize(..4)];
        for write in writes {
            let Unsynced::Write(offset, bytes) = &write else { continue };
            if random.u8(..100) < percent_whole {
                write.apply(&mut self.durable);
            } else if lie == Some(Lie::TearsWholeBlocks) && random.bool() {
                for block in
                    blocks(*offset, bytes.len()).filter(|_| random.bool()).collect::<Vec<_>>()
                {
                    let mut noise = vec![0; BLOCK_BYTES];
                    random.fill(&mut noise);
                    Unsynced::Write(block * BLOCK_BYTES, noise).apply(&mut self.durable);
                }
            } else if random.bool() {
                // By sectors, except that a short write such as the header's tears anywhere.
                let piece =
                    if bytes.len() > 512 { 512 } else { random.usize(1..=bytes.len().max(1)) };
                for (at, piece) in
                    (*offset..).step_by(piece).zip(bytes.chunks(piece)).filter(|_| random.bool())
                {
                    Unsynced::Write(at, piece.to_vec()).apply(&mut self.durable);
                }
            }
        }
    }
}

pub(super) fn blocks(offset: usize, length: usize) -> std::ops::Range<usize> {
    offset / BLOCK_BYTES..(offset + length).div_ceil(BLOCK_BYTES)
}
