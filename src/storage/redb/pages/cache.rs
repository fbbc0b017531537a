//! The cache of pages that have been checked.

use std::iter::repeat_n;
use std::sync::{Arc, Mutex};

use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter};

use super::node::{PAGE_BYTES, Pointer};
use crate::sync::lock;

/// More evicted pages than this are freed.
const MOST_SPARES: usize = 32;
/// About what the cache and the allocator add to each page.
const OVERHEAD_BYTES: u64 = 160;

pub(super) struct PageCache {
    /// A page's checksum is part of its key, so no write can make an entry stale.
    pages: Cache<Pointer, Arc<[u8]>, ByLength, DefaultHashBuilder, Spares>,
    spares: Spares,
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
        let mut spares = lock(&self.0);
        if page.len() as u64 == PAGE_BYTES
            && Arc::strong_count(&page) == 1
            && spares.len() < MOST_SPARES
        {
            spares.push(page);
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
        Self { pages, spares }
    }

    pub fn get(&self, pointer: Pointer) -> Option<Arc<[u8]>> {
        self.pages.get(&pointer)
    }

    pub fn insert(&self, pointer: Pointer, page: Arc<[u8]>) {
        self.pages.insert(pointer, page);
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
