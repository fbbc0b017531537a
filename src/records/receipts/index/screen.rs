//! A Bloom filter in memory of the newest segments, as many as the budget has room for. It spares
//! most new ids from reading the router's runs of those segments.

use super::router::runs::Router;
use super::stored;
use crate::error::Result;
use crate::state::{SegmentId, State};

/// A screen starts with this many bits for each id, if it may. One new id in 500 then passes it.
const BITS_AT_MOST: u64 = 24;
/// It leaves out the oldest runs until it has this many, when one new id in five passes.
const BITS_AT_LEAST: u64 = 4;
/// With fewer than this, it is built again each time that it has grown by a quarter. That makes it
/// larger if it may be, and drops the ids that have been forgotten or merged into an older run.
const BITS_WHEN_FULL: u64 = 8;

/// All of an id's bits are in one word, so a lookup costs one cache miss. The words are in the order of
/// the prefixes, so a sorted run fills them from end to end.
pub(crate) struct Screen {
    words: Vec<u64>,
    ids: u64,
    /// How many of them it was built with.
    first_ids: u64,
    /// It has the ids of every segment from this one on, except for the `shadows`.
    pub start: SegmentId,
    shadows: Vec<SegmentId>,
    /// The first segment that was written after its snapshot.
    end: SegmentId,
}

impl Screen {
    /// Reads the newest runs into `words`, whose capacity is all the memory that it may use. Handing
    /// that on from one screen to the next keeps the allocator from holding two.
    pub fn build(state: &State, mut words: Vec<u64>) -> Result<Self> {
        let (router, manifest) = (Router::of(&state.tables)?, &state.manifest);
        let unrouted = manifest.segments.iter().filter(|&&id| id >= router.end).count();
        let (room, capacity) = (64 * words.capacity() as u64, state.header.capacity() as u64);
        let (mut start, mut ids) = (router.end, unrouted as u64 * capacity);
        if ids * BITS_AT_LEAST > room {
            (start, ids) = (manifest.next_segment, 0);
        } else {
            for (first, routes) in router.sizes() {
                if (ids + routes) * BITS_AT_LEAST > room {
                    break;
                }
                (start, ids) = (first, ids + routes);
            }
        }
        // Where older runs are left out, the newer ones are going to fill all the room.
        let is_partial =
            manifest.segments.iter().any(|&id| id < start && !router.shadows.contains(&id));
        let bits = if is_partial { room } else { room.min(ids.max(capacity) * BITS_AT_MOST) };
        words.clear();
        words.resize(bits.div_ceil(64).max(1) as usize, 0);
        let mut screen = Self {
            words,
            ids: 0,
            first_ids: ids,
            start,
            shadows: Vec::new(),
            end: start.max(router.end),
        };
        router.each_prefix(&state.tables, start, |prefix| screen.add(prefix))?;
        screen.catch_up(state).map(|()| screen)
    }

    /// Adds the segments that `state` has gained since the screen last saw one.
    pub fn catch_up(&mut self, state: &State) -> Result<()> {
        let end = std::mem::replace(&mut self.end, state.manifest.next_segment);
        for &id in state.manifest.segments.iter().filter(|&&id| id >= end) {
            match stored::summary(state, id)? {
                summary if summary.is_shadow() => self.shadows.push(id),
                summary => stored::entries(state, id, &summary)?
                    .iter()
                    .for_each(|entry| self.add(entry.hash.prefix())),
            }
        }
        Ok(())
    }

    pub fn add(&mut self, prefix: u32) {
        let (word, bits) = self.place(prefix);
        self.words[word] |= bits;
        self.ids += 1;
    }

    /// Whether any segment that it covers may have this prefix.
    pub fn may_have(&self, prefix: u32) -> bool {
        let (word, bits) = self.place(prefix);
        self.words[word] & bits == bits
    }

    pub fn covers(&self, segment: SegmentId) -> bool {
        segment >= self.start && !self.shadows.contains(&segment)
    }

    pub fn is_full(&self) -> bool {
        self.ids * BITS_WHEN_FULL > 64 * self.words.len() as u64
            && self.ids > self.first_ids + self.first_ids / 4
    }

    pub fn into_words(self) -> Vec<u64> {
        self.words
    }

    fn place(&self, prefix: u32) -> (usize, u64) {
        // The multiplication spreads the prefix over the high bits, of which each six choose one bit.
        let mixed = u64::from(prefix).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = [58, 52, 46, 40].into_iter().fold(0, |bits, at| bits | 1 << (mixed >> at & 63));
        (((u64::from(prefix) * self.words.len() as u64) >> 32) as usize, bits)
    }
}
