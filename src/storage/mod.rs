//! The store's file: tables of bytes, changed by atomic commits of [`edits`] and read from
//! snapshots through [`tables`]. This module decodes no record of the layers above, and only its
//! folder [`redb`] uses that crate.
//!
//! A [`database`] is a redb database with a write-ahead [`journal`] in front of it. Commits that
//! are only in the journal are read from an [`overlay`] in memory.

mod bad_blocks;
mod base;
mod copies;
mod damage;
mod database;
mod derived;
pub(crate) mod disk;
pub(crate) mod edits;
pub(crate) mod frame;
pub(crate) mod journal;
mod layout;
pub(crate) mod mending;
#[cfg(test)]
mod model;
mod overlay;
pub(crate) mod packed;
pub(crate) mod redb;
pub(crate) mod renewal;
mod settings;
pub(crate) mod sorter;
pub(crate) mod superblock;
pub(crate) mod table;
mod tables;
pub(crate) mod totals;
pub(crate) mod volume;

pub use self::bad_blocks::BadBlocks;
pub(crate) use self::base::{Base, Unpacked};
pub(crate) use self::damage::{Alarms, Gap};
pub(crate) use self::database::Database;
pub(crate) use self::disk::filesystem::FileVolume;
pub use self::disk::memory::MemoryVolume;
pub(crate) use self::disk::metered::{Metered, Written};
pub(crate) use self::disk::opened::{FileLock, KeptLocks, OpenedFile};
pub(crate) use self::disk::retrying::Retrying;
pub(crate) use self::disk::scratch::Scratch;
pub(crate) use self::edits::{Edits, RECORD_OVERHEAD};
pub(crate) use self::frame::{LARGE, SMALL};
pub(crate) use self::journal::{Unsynced, lost_end};
pub(crate) use self::mending::Remains;
pub(crate) use self::packed::block::BlockKey;
pub(crate) use self::packed::{Numbered, PackedRows, Packer};
pub(crate) use self::redb::backend::PageFile;
pub(crate) use self::redb::btree::Btree;
pub(crate) use self::redb::pages::header::REDB_MAGIC;
pub(crate) use self::redb::pages::mend::{Rank, Recency};
pub(crate) use self::redb::pages::survey::Roots;
pub(crate) use self::redb::snapshot::BtreeSnapshot;
pub(crate) use self::settings::{Pace, Settings};
pub(crate) use self::superblock::DEFAULT_JOURNAL_BYTES;
pub use self::superblock::FORMAT_VERSION;
pub(crate) use self::table::{
    ALL, EVERY_KEY, Each, End, KeySpan, Record, Records, Scan, TableId, Visit,
};
pub(crate) use self::tables::{Reader, Tables};
pub(crate) use self::totals::{LogTally, Tally, Total, Totals};
pub(crate) use self::volume::{BALLAST_BYTES, BLOCK_BYTES};
pub use self::volume::{Disk, Draft, Volume};
