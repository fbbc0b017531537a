//! The cache of pages that have been checked.

use std::iter::repeat_n;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter};

use super::node::{PAGE_BYTES, Pointer, is_leaf};
use crate::sync::lock;

/// More evicted pages than this are freed.
const MOST_SPARES: usize = 32;
/// About what the cache and the allocator add to each page.
const OVERHEAD_BYTES: u64 = 160;

pub(super) struct PageCache {
    /// A page's checksum is part of its key, so no write can make an entry stale.
    pages: Cache<Pointer, Arc<[u8]>, ByLength, DefaultHashBuilder, Spares>,
    spares: Spares,
    /// Part of the checksums of the leaves that were last turned away, each in a place of its own.
    seen: Box<[AtomicU32]>,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Pointer, Arc<[u8]>> for ByLength {
    fn weight(&self, _: &Pointer, page: &Arc<[u8]>) -> u64 {
        page.len() as u64 + OVERHEAD_BYTES
    }
}

/// The buffers of evicted pages, which the next ones are read into. If they were freed, each would go
/// back to the arena of the thread that had read it, and many threads would hold many caches' worth.
#[derive(Clone, Default)]
struct Spares(Arc<Mutex<Vec<Arc<[u8]>>>>);

impl Lifecycle<Pointer, Arc<[u8]>> for Spares {
    type RequestState = ();

    fn on_evict(&self, (): &mut (), _: Pointer, page: Arc<[u8]>) {
        self.keep(page);
    }
}

impl Spares {
    fn keep(&self, page: Arc<[u8]>) {
        if page.len() as u64 == PAGE_BYTES && Arc::strong_count(&page) == 1 {
            let mut spares = lock(&self.0);
            if spares.len() < MOST_SPARES {
                spares.push(page);
            }
        }
    }
}

impl PageCache {
    pub fn new(bytes: usize) -> Self {
        let (count, spares) = (bytes / PAGE_BYTES as usize, Spares::default());
        let pages = Cache::with(
            count,
            bytes as u64,
            ByLength,
            DefaultHashBuilder::default(),
            spares.clone(),
        );
        Self { pages, spares, seen: (0..count / 2 + 1).map(|_| AtomicU32::default()).collect() }
    }

    pub fn get(&self, pointer: Pointer) -> Option<Arc<[u8]>> {
        self.pages.get(&pointer)
    }

    /// Takes a branch at once, and a leaf if it comes again soon. Merges, scans and the replays of old
    /// ids read most leaves once, and would only push out the pages that are needed all the time.
    pub fn offer(&self, pointer: Pointer, page: &Arc<[u8]>) {
        let (place, tag) =
            ((pointer.checksum >> 64) as usize % self.seen.len(), pointer.checksum as u32);
        if !is_leaf(page) || self.seen[place].swap(tag, Relaxed) == tag {
            self.pages.insert(pointer, page.clone());
        }
    }

    /// Ends the use of a page, whose buffer is used again unless the cache has it.
    pub fn release(&self, page: Arc<[u8]>) {
        self.spares.keep(page);
    }

    /// A buffer to read a page into, which nobody else holds.
    pub fn buffer(&self, length: usize) -> Arc<[u8]> {
        let spare = (length as u64 == PAGE_BYTES).then(|| lock(&self.spares.0).pop());
        spare.flatten().unwrap_or_else(|| repeat_n(0, length).collect())
    }

    pub fn clear(&self) {
        self.pages.clear();
    }
}
