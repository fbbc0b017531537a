//! The kinds of damage.

use fastrand::Rng;

use crate::ring::BLOCK;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Bit,
    Bits,
    Zeroed,
    Swapped,
    /// A page holds what it did some commits ago.
    Stale,
    Truncated,
}

/// Where the pages start that hold anything.
pub fn used_pages(bytes: &[u8]) -> Vec<usize> {
    let pages = bytes.chunks_exact(BLOCK).zip((0..).step_by(BLOCK));
    pages.filter(|(page, _)| *page != [0; BLOCK]).map(|(_, at)| at).collect()
}

impl Harm {
    pub const ALL: [Self; 6] =
        [Self::Bit, Self::Bits, Self::Zeroed, Self::Swapped, Self::Stale, Self::Truncated];

    pub fn apply(self, bytes: &mut Vec<u8>, earlier: &[u8], random: &mut Rng) {
        let used = used_pages(bytes);
        let (a, b) = (*random.choice(&used).unwrap(), *random.choice(&used).unwrap());
        // The start of a page says where everything else in it is.
        let reach = if random.bool() { 320 } else { BLOCK };
        match self {
            Self::Bit => bytes[a + random.usize(..reach)] ^= 1 << random.u8(..8),
            Self::Bits => {
                (0..16).for_each(|_| bytes[a + random.usize(..reach)] ^= 1 << random.u8(..8))
            }
            Self::Zeroed => bytes[a..a + BLOCK].fill(0),
            Self::Swapped => (0..BLOCK).for_each(|at| bytes.swap(a + at, b + at)),
            Self::Stale => {
                // A plain file's first page is its only header, and an old one makes it an old copy.
                let is_plain = !bytes.starts_with(b"counterfoil");
                let has_changed = |&at: &usize| {
                    (at > 0 || !is_plain)
                        && earlier
                            .get(at..at + BLOCK)
                            .is_some_and(|old| *old != bytes[at..at + BLOCK])
                };
                let at =
                    random.choice(Vec::from_iter(used.into_iter().filter(has_changed))).unwrap();
                bytes[at..at + BLOCK].copy_from_slice(&earlier[at..at + BLOCK]);
            }
            Self::Truncated => {
                bytes.truncate(a + if random.bool() { 0 } else { random.usize(..BLOCK) })
            }
        }
    }
}
