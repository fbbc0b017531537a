//! A file that loses what was not synced when the power goes.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::fault::Lie;
use crate::storage::BLOCK_BYTES;

#[derive(Clone)]
pub(super) enum Unsynced {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Unsynced {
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
}

impl File {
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
