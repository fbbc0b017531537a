//! Reads the store's tables from redb's pages, through a cache of pages that have been checked.
//!
//! redb can be given a damaged page, on which it may panic, or an error, after which it refuses every
//! read until it is reopened. Here a damaged page fails only the reads that need it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::cache::PageCache;
use super::header::RedbHeader;
use super::node::{ANY_WIDTHS, Page, Pointer, checksum};
use super::tree::{Definition, MAX_DEPTH};
use crate::error::{Error, Result};
use crate::memory::Memory;
use crate::storage::damage;
use crate::storage::redb::backend::PageFile;
use crate::storage::table::{EVERY_KEY, End, Keys, Scan, Visit, position_near};
use crate::sync::Owner;

/// The tables of one commit, by name.
pub(in crate::storage) type TableList = BTreeMap<Vec<u8>, Definition>;

/// The reader of one open database, which its snapshots share.
pub(in crate::storage) struct PageReader {
    pages: PageFile,
    pub memory: Memory,
    cache: PageCache,
    is_closed: AtomicBool,
    /// Nothing will write to the file again, so its snapshots outlive their database.
    is_frozen: AtomicBool,
    owner: Owner,
}

impl PageReader {
    pub fn new(pages: PageFile, memory: Memory) -> Self {
        let cache = PageCache::new(memory.pages());
        Self {
            pages,
            memory,
            cache,
            is_closed: AtomicBool::default(),
            is_frozen: AtomicBool::default(),
            owner: Owner::this_process(),
        }
    }

    /// Fails all later reads, since nothing keeps their pages from being reused any more.
    pub fn close(&self) {
        self.is_closed.store(!self.is_frozen.load(SeqCst), SeqCst);
        self.cache.clear();
    }

    pub fn freeze(&self) {
        self.is_frozen.store(true, SeqCst);
    }

    /// Reads the list of tables of the last commit. A reader beside a writer in another process
    /// gets the last one that is durable.
    pub fn list_tables(&self, is_writer: bool) -> Result<TableList> {
        let header = RedbHeader::read(&*self.pages.disk).map_err(|error| self.failed(error))?;
        let root =
            if is_writer { header.last_commit() } else { header.last_flushed_commit() }.tables();
        let mut list = TableList::new();
        self.walk(
            Definition { root, ..Definition::default() },
            EVERY_KEY,
            End::First,
            &mut |name, table| {
                list.insert(name.to_vec(), Definition::decode(table));
                Ok(Scan::Continue)
            },
        )?;
        Ok(list)
    }

    pub fn get<T>(
        &self,
        table: Definition,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        self.check_open()?;
        let (mut next, mut depth) = (table.root, 0);
        while let Some(pointer) = next {
            let bytes = self.page(pointer, depth)?;
            let page = Page::new(&bytes);
            let at = page.keys_where(|found| found < key);
            if page.is_leaf() {
                let found = (at < page.keys() && page.key(at) == key).then(|| read(page.value(at)));
                self.cache.release(bytes);
                return found.transpose();
            }
            (next, depth) = (Some(page.child(at)), depth + 1);
        }
        Ok(None)
    }

    /// Passes `read` a record that is probably the first at or after `key`, which is a number of eight bytes.
    /// It is for a table whose keys all have `key_bytes` and whose leaves mostly hold one record.
    ///
    /// redb separates two leaves by a prefix of the later one's key. So a walk from a key that lies
    /// between two records first reads the earlier leaf in vain, which this does not.
    pub fn guess<T>(
        &self,
        table: Definition,
        (key, key_bytes): (&[u8], usize),
        read: impl FnOnce(&[u8], &[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        self.check_open()?;
        let Some(root) = table.root else { return Ok(None) };
        let mut bytes = self.page(root, 0)?;
        for depth in 1..MAX_DEPTH {
            let page = Page::new(&bytes);
            let at = page.keys_where(|found| found < key);
            if page.is_leaf() {
                let found = (at < page.keys()).then(|| read(page.key(at), page.value(at)));
                self.cache.release(bytes);
                return Ok(found.flatten());
            }
            // Branches are in the cache, so a child that is not is taken for a leaf.
            let is_on_the_way = |child: &Arc<[u8]>| {
                let child = Page::new(child);
                !child.is_leaf() || child.key(child.keys() - 1) >= key
            };
            let is_shortened = at < page.keys() && page.key(at).len() < key_bytes;
            // Where the key before is cut shorter still, this child's own lies about halfway between
            // those of its neighbours.
            let number = |at| position_near(page.key(at));
            let may_be_earlier = || {
                at >= 2
                    && page.key(at - 1).len() < key.len()
                    && position_near(key) <= number(at - 2).midpoint(number(at))
            };
            let guessed = page.child(at + usize::from(is_shortened && !may_be_earlier()));
            let cached = self.cache.get(page.child(at)).filter(is_on_the_way);
            bytes = cached.map_or_else(|| self.page(guessed, depth), Ok)?;
        }
        Ok(None)
    }

    /// Visits the records under `keys`, in the order of the tree from one end.
    pub fn walk(
        &self,
        table: Definition,
        keys: Keys<'_>,
        from: End,
        visit: Visit<'_>,
    ) -> Result<Scan> {
        self.check_open()?;
        table.root.map_or(Ok(Scan::Continue), |root| self.walk_from(root, 0, keys, from, visit))
    }

    fn walk_from(
        &self,
        pointer: Pointer,
        depth: usize,
        keys: Keys<'_>,
        from: End,
        visit: Visit<'_>,
    ) -> Result<Scan> {
        let bytes = self.page(pointer, depth)?;
        let page = Page::new(&bytes);
        let start = match keys.0 {
            Included(start) => page.keys_where(|key| key < start),
            Excluded(start) => page.keys_where(|key| key <= start),
            Unbounded => 0,
        };
        // A branch's key is the highest that its child may hold, and the last child has none.
        let end = match keys.1 {
            Included(end) if page.is_leaf() => page.keys_where(|key| key <= end),
            Included(end) | Excluded(end) => page.keys_where(|key| key < end),
            Unbounded => page.keys(),
        };
        let mut places = start..end + usize::from(!page.is_leaf());
        let mut scan = Scan::Continue;
        while scan == Scan::Continue
            && let Some(at) = from.take(&mut places)
        {
            scan = if page.is_leaf() {
                visit(page.key(at), page.value(at))?
            } else {
                self.walk_from(page.child(at), depth + 1, keys, from, visit)?
            };
        }
        self.cache.release(bytes);
        Ok(scan)
    }

    /// The size of a table's pages.
    pub fn bytes_of(&self, table: Definition) -> Result<u64> {
        let mut bytes = 0;
        let measured = self.each_page(table.root, 0, 0.0..1.0, &mut |pointer, depth| {
            bytes += pointer.length();
            self.page(pointer, depth)
        });
        measured.map(|()| bytes)
    }

    /// Reads a slice of a table past every cache.
    pub fn scrub(&self, table: Definition, slice: Range<f64>) -> Result<()> {
        self.each_page(table.root, 0, slice, &mut |pointer, depth| {
            self.pages
                .disk
                .evict(pointer.offset()..pointer.offset().saturating_add(pointer.length()));
            self.load(pointer, depth)
        })
    }

    /// Has `read` read each page in a slice of a tree, where each child has an equal share of its
    /// parent.
    fn each_page(
        &self,
        pointer: Option<Pointer>,
        depth: usize,
        slice: Range<f64>,
        read: &mut dyn FnMut(Pointer, usize) -> Result<Arc<[u8]>>,
    ) -> Result<()> {
        let Some(bytes) = pointer.map(|pointer| read(pointer, depth)).transpose()? else {
            return Ok(());
        };
        let page = Page::new(&bytes);
        let children = if page.is_leaf() { 0 } else { page.keys() + 1 };
        (0..children).try_for_each(|at| {
            let [start, end] =
                [slice.start, slice.end].map(|end| end * children as f64 - at as f64);
            let child = (start < 1.0 && end > 0.0).then(|| page.child(at));
            self.each_page(child, depth + 1, start..end, read)
        })
    }

    fn page(&self, pointer: Pointer, depth: usize) -> Result<Arc<[u8]>> {
        // In a child, the cache may be locked for good by a thread that only the parent has.
        self.owner.check()?;
        match self.cache.get(pointer).filter(|_| depth < MAX_DEPTH) {
            Some(page) => Ok(page),
            None => self.load(pointer, depth).inspect(|page| self.cache.offer(pointer, page)),
        }
    }

    /// Reads a page from the file, and checks it.
    fn load(&self, pointer: Pointer, depth: usize) -> Result<Arc<[u8]>> {
        self.check_open()?;
        // The parent knows nothing of a snapshot that a child has inherited, and reuses its pages.
        self.owner.check()?;
        let mut page = self.read(pointer).map_err(|error| self.failed(error))?;
        let is_sound = |page: &[u8]| checksum(page, ANY_WIDTHS) == Some(pointer.checksum);
        let is_whole = is_sound(&page);
        let is_usable = depth < MAX_DEPTH
            && (is_whole
                || Arc::get_mut(&mut page)
                    .is_some_and(|page| damage::correct_flipped_bit(page, is_sound)))
            && Page::is_well_formed(&page);
        if !is_whole || !is_usable {
            // After a close or a failed sync, a page may be gone without any damage.
            self.check_open()?;
            if self.pages.alarms.failure.is_raised() && !self.pages.alarms.damage.is_raised() {
                return Err(io::Error::other("the disk has failed a write").into());
            }
            self.pages.alarms.damage.raise();
        }
        is_usable.then_some(page).ok_or_else(|| Error::damaged("a page cannot be read"))
    }

    /// A page that is not all in the file is empty.
    fn read(&self, pointer: Pointer) -> io::Result<Arc<[u8]>> {
        let (disk, offset, length) = (&self.pages.disk, pointer.offset(), pointer.length());
        // Asking for the file's size is slow, and needed only to bound the memory.
        if length > 1 << 20 && offset.saturating_add(length) > disk.size()? {
            return Ok(Arc::default());
        }
        let mut page = self.cache.buffer(length as usize);
        match disk.read(offset, Arc::make_mut(&mut page)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Arc::default()),
            read => read.map(|()| page),
        }
    }

    /// The disk as a whole has failed a read, which reopening the file may cure.
    fn failed(&self, error: io::Error) -> Error {
        self.pages.alarms.failure.raise();
        error.into()
    }

    fn check_open(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }
}
