//! Makes the filesystem allocate a growing file in large steps.
//!
//! redb grows its file sparsely. A sync after the first write to a block must then commit the
//! filesystem's journal too, which takes about as long again. Writing zeros over the zeros around
//! that block pays the price once for many commits.

use std::collections::HashSet;
use std::io;

use super::volume::Disk;

const CHUNK_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 4096;

/// The chunks that have been looked at.
#[derive(Debug, Default)]
pub(super) struct Prefill(HashSet<u64>);

impl Prefill {
    pub fn is_first_write_near(&mut self, offset: u64) -> bool {
        self.0.insert(chunk_of(offset))
    }

    pub fn resized(&mut self, size: u64) {
        self.0.retain(|&start| start + CHUNK_BYTES as u64 <= size);
    }
}

fn chunk_of(offset: u64) -> u64 {
    offset - offset % CHUNK_BYTES as u64
}

/// Returns where to write zeros, and the zeros, if `offset` lies in a chunk that holds nothing
/// else. No other write may come between this and that one.
pub(super) fn zeros_around(disk: &dyn Disk, offset: u64) -> io::Result<Option<(u64, Vec<u8>)>> {
    let start = chunk_of(offset);
    if start + CHUNK_BYTES as u64 > disk.size()? {
        return Ok(None);
    }
    // One page is enough to rule out most chunks that are in use.
    let mut bytes = Vec::new();
    for length in [PAGE_BYTES, CHUNK_BYTES] {
        bytes.resize(length, 0);
        disk.read(start, &mut bytes)?;
        if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            return Ok(None);
        }
    }
    Ok(Some((start, bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::memory::MemoryVolume;
    use crate::storage::volume::Volume;

    #[test]
    fn only_a_whole_chunk_of_zeros_is_filled_and_only_once() {
        let mut bytes = vec![0; 4 * CHUNK_BYTES - 1];
        (bytes[0], bytes[2 * CHUNK_BYTES - 1]) = (1, 1);
        let disk = MemoryVolume::holding(bytes).open(true).unwrap().unwrap();
        let mut prefill = Prefill::default();
        let filled = [0, 1, 2, 2, 3].map(|chunk| {
            let offset = chunk * CHUNK_BYTES as u64 + 5000;
            let zeros = zeros_around(&*disk, offset)
                .unwrap()
                .filter(|_| prefill.is_first_write_near(offset));
            zeros.map(|(start, zeros)| (start as usize / CHUNK_BYTES, zeros.len()))
        });
        assert_eq!(filled, [None, None, Some((2, CHUNK_BYTES)), None, None]);
    }
}
