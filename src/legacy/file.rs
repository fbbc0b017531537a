//! Opens the files that have no journal: all of format 1, and those of format 2 that were created
//! without one.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::format_1;
use crate::error::{Error, FileProblem, Result};
use crate::rebuild::lost_meta;
use crate::records::receipts::packing::PACKER;
use crate::records::repair::unless_damaged;
use crate::state::{Header, Seq, header};
use crate::storage::redb::pages::{mend, roots};
use crate::storage::{
    Btree, BtreeSnapshot, Database, Disk, EVERY_KEY, End, PageFile, REDB_MAGIC, Rank, Remains,
    Scan, Scratch, Settings, TableId, Tables, Unpacked, frame, totals,
};

/// The first byte of a format 2 file without a journal while it was open for writing. A crash
/// leaves it in place.
const IN_USE: u8 = !REDB_MAGIC[0];

/// An old file that is open for reading.
pub(crate) struct OldFile {
    pub format: u32,
    pub database: Database,
}

/// Whether the file starts as a plain redb file does. It may still be another program's.
pub(crate) fn is_old(file: &dyn Disk) -> io::Result<bool> {
    let mut start = [0; REDB_MAGIC.len()];
    match file.read(0, &mut start) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read
            .map(|()| [REDB_MAGIC[0], IN_USE].contains(&start[0]) && start[1..] == REDB_MAGIC[1..]),
    }
}

/// The redb pages of an old file, which has no superblock or ring before them.
pub(crate) fn pages(file: Arc<dyn Disk>) -> PageFile {
    PageFile::new(file.clone(), Arc::new(Unmarked(file)))
}

/// Opens an old file read-only. Other readers may have it open, and so may a writer of an earlier
/// release that allows readers.
pub(crate) fn open(file: Arc<dyn Disk>, settings: Settings) -> Result<OldFile> {
    let opened = match Btree::open_read_only(&pages(file.clone()), settings) {
        // The shared lock of another reader of a crashed file looks like a writer's to redb. Taking
        // that same lock below tells the two apart.
        Err(Error::UnusableFile { reason: FileProblem::Locked, .. }) => None,
        opened => opened?,
    };
    let btree = match opened {
        Some(btree) => btree,
        // The file needs crash recovery. redb writes to do that, so keep its writes in memory.
        None => {
            let pages = pages(Arc::new(Scratch::over(file)?));
            roots::check(&*pages.disk).and_then(|()| Btree::open(&pages, settings))?
        }
    };
    let stored = btree.snapshot()?;
    if !stored.has(TableId::Meta) {
        return Err(Error::unusable_file(FileProblem::NotAStore));
    }
    let missing = || frame::damage(TableId::Meta, header::KEY, "is missing");
    let (format, _) =
        stored.get(TableId::Meta, header::KEY, Header::decode_any)?.ok_or_else(missing)?;
    let tables = match format {
        1 => format_1::tables(stored, btree.pages.clone())?,
        _ => Tables::new(Unpacked::new(stored, PACKER), btree.pages.clone()),
    };
    Ok(OldFile { format, database: Database::reading(btree, tables) })
}

/// Mends the pages of an old file, and returns what is left of it. Fails if the meta
/// table is damaged.
pub(super) fn mend(file: Arc<Scratch>, settings: Settings) -> Result<Remains> {
    let pages = pages(file);
    read_mended(&pages, mend::mend(&pages.disk, || Ok(()))?, settings)
}

/// As [`mend()`], but goes on even if redb's header or the meta table is lost.
pub(crate) fn mend_by_any_means(file: Arc<Scratch>, settings: Settings) -> Result<Remains> {
    let pages = pages(file);
    // Format 1 stores no totals, but there each record of the log is one receipt.
    let rank: Rank =
        |meta, records| lost_meta::recency_of(meta, totals::receipts_in(meta).unwrap_or(records));
    let (problems, is_outdated) = mend::mend_by_any_means(&pages.disk, rank)?;
    let mut remains = read_mended(&pages, problems, settings)?;
    remains.has_lost_commits = is_outdated;
    Ok(remains)
}

/// Opens pages that have been mended, and presents their tables in the current format.
fn read_mended(pages: &PageFile, problems: Vec<String>, settings: Settings) -> Result<Remains> {
    let btree = Btree::open(pages, Settings { check_pages: false, ..settings })?;
    let stored = btree.snapshot()?;
    let format = format_of_mended(&stored)?;
    let tables = match format {
        1 => format_1::mended_tables(stored, pages.clone())?,
        _ => Tables::new(Unpacked::new(stored, PACKER), pages.clone()),
    };
    Ok(Remains::new(format, btree, tables, problems))
}

/// Determines the format from any surviving copy of the header. Failing that, it looks at the keys
/// of the log, which are bare positions in format 1 and longer block keys in format 2.
fn format_of_mended(stored: &BtreeSnapshot) -> Result<u32> {
    let version =
        |value: &[u8]| Ok(unless_damaged(Header::decode_any(value))?.map(|(version, _)| version));
    let mut format = stored.get(TableId::Meta, header::KEY, version)?.flatten();
    stored.each_found(TableId::Meta, &mut |key, value| {
        if format.is_none() && key == header::KEY {
            format = version(value)?;
        }
        Ok(())
    })?;
    let mut note_key =
        |key: &[u8]| _ = format.get_or_insert(if key.len() == size_of::<Seq>() { 1 } else { 2 });
    stored.walk(TableId::Log, EVERY_KEY, End::First, &mut |key, _| {
        note_key(key);
        Ok(Scan::Stop)
    })?;
    stored.each_found(TableId::Log, &mut |key, _| {
        note_key(key);
        Ok(())
    })?;
    Ok(format.unwrap_or(1))
}

/// Hides the [`IN_USE`] byte, so that redb sees its own magic number. redb writes through this only
/// when the file underneath is a [`Scratch`].
#[derive(Debug)]
struct Unmarked(Arc<dyn Disk>);

impl Disk for Unmarked {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, out)?;
        if let (0, [first, ..]) = (offset, out) {
            *first = REDB_MAGIC[0];
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.0.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn lockable(&self) -> Option<&File> {
        self.0.lockable()
    }
}
