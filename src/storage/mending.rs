//! Mends a damaged file so that it can be opened, in place or in memory. Making up for the lost
//! records is left to the repair that follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::base::Unpacked;
use super::disk::opened::OpenedFile;
use super::disk::scratch::Scratch;
use super::edits::{EncodedEdit, Verb};
use super::journal::lost_end;
use super::journal::position::Position;
use super::journal::replay::{Ending, Replayed, partial_records};
use super::layout::Layout;
use super::redb::backend::PageFile;
use super::redb::btree::Btree;
use super::redb::pages::mend;
use super::redb::pages::mend::Rank;
use super::redb::pages::survey::{HEADER_IS_LOST, Roots};
use super::renewal::{renew_bad_blocks, unsteady};
use super::settings::Settings;
use super::superblock::FORMAT_VERSION;
use super::table::{KeySpan, TableId};
use super::tables::Tables;
use super::volume::{Volume, has_bad_blocks};
use crate::error::{Error, Result};

/// Mends a file in place, and names its damaged pages. Nobody else may have it open.
pub(crate) fn mend(file: &OpenedFile) -> Result<Vec<String>> {
    let _lock = file.lock_unless_kept()?;
    // Mending adds a few pages, for which a full disk has only the reserved space.
    file.disk().drop_ballast();
    // A disk that takes no writes fails here, before the whole file is read.
    let mut problems = renew_bad_blocks(file.disk())?;
    // The other bad blocks are found and renewed next. One that fails only later stops the mending.
    Roots::read(Layout::open(file, true)?.pages.disk)?.problems()?;
    problems.extend(renew_bad_blocks(file.disk())?);
    let is_steady = || if has_bad_blocks(file.disk()) { Err(unsteady()) } else { Ok(()) };
    problems.extend(mend::mend(&Layout::open(file, true)?.pages.disk, is_steady)?);
    Ok(problems)
}

/// The pages of a file that may be too damaged to open. It refuses a file that is not a store, or
/// that a later release has written.
pub(crate) fn pages_of(volume: &dyn Volume) -> Result<PageFile> {
    Ok(Layout::open(volume, false)?.pages)
}

/// All that can still be read of a damaged file, whose pages have been mended in memory.
pub(crate) struct Remains {
    /// The version of the file's format.
    pub format: u32,
    pub tables: Tables,
    /// Declared after `tables`, which are read from it, so that it is dropped after them.
    _btree: Btree,
    /// One sentence for each damaged page or commit.
    pub problems: Vec<String>,
    /// The superblock's copy of the store's header.
    pub store_header: Option<Vec<u8>>,
    /// The last edit to each key by the commits that could not be replayed, where `None` removes it.
    pub unapplied: BTreeMap<(TableId, Vec<u8>), Option<Vec<u8>>>,
    /// The spans of rows that those commits cleared.
    pub uncleared_rows: Vec<KeySpan>,
    /// Acknowledged commits may be among the unapplied ones, or gone altogether.
    pub has_lost_commits: bool,
    /// It is not certain that the last commit found is the last one that was acknowledged.
    pub is_end_in_doubt: bool,
    /// The journal is damaged where the last commits may have been.
    pub has_lost_end: bool,
}

impl Remains {
    /// The remains of a file with no journal to replay, where mending has found these `problems`.
    pub fn new(format: u32, btree: Btree, tables: Tables, problems: Vec<String>) -> Self {
        Self {
            format,
            tables,
            _btree: btree,
            is_end_in_doubt: problems.first().is_some_and(|first| first == HEADER_IS_LOST),
            problems,
            store_header: None,
            unapplied: BTreeMap::new(),
            uncleared_rows: Vec::new(),
            has_lost_commits: false,
            has_lost_end: false,
        }
    }

    /// Mends a file in memory, whatever is lost, and replays its journal up to the first missing
    /// record. `header_key` is the key of the store's header record. Returns `None` if no trace
    /// of a journal is left.
    pub fn read(
        file: Arc<Scratch>,
        header_key: &[u8],
        rank: Rank,
        settings: Settings,
    ) -> Result<Option<Self>> {
        let Some(Layout { pages, ring, store_header, version, .. }) =
            Layout::restore(file, header_key)?
        else {
            return Ok(None);
        };
        // A lost checkpoint shows as a hole in the journal, so traces of later checkpoints add
        // nothing.
        let (problems, _is_outdated) = mend::mend_by_any_means(&pages.disk, rank)?;
        let btree = Btree::open(&pages, Settings { check_pages: false, ..settings })?;
        let (known, replayed) = match Replayed::scan(ring, &btree)
            .map(|it| it.against(settings.answered))
        {
            // The position of the last checkpoint is lost, so it is unknown which commits redb has.
            // Replay none, and treat everything in the ring that can be decrypted as unapplied.
            Err(Error::Damaged(_)) => {
                let base = btree.snapshot()?;
                let mut known = Position::found(&base)?;
                if known.iter().any(|position| position.key.is_some()) {
                    known.retain(|position| position.key.is_some());
                } else if version < FORMAT_VERSION {
                    known.push(Position::default());
                }
                (
                    known,
                    Replayed { ending: Ending::Hole, ..Replayed::empty(base, Position::default()) },
                )
            }
            scanned => scanned.map(|replayed| (vec![replayed.end()], replayed))?,
        };
        let (overlay, last) = (replayed.overlay()?, replayed.end().number);
        let tables = Tables::new(Unpacked::new(replayed.base, settings.packer), pages.clone());
        let mut found = Self::new(version, btree, tables.with_journal(overlay, ring), problems);
        found.store_header = Some(store_header);
        if replayed.ending >= Ending::MaybeLost {
            found.problems.push(format!("commit {} in the journal cannot be read", last + 1));
        }
        found.has_lost_end =
            replayed.ending == Ending::MaybeLost || lost_end::is_noted(&found.tables)?;
        if replayed.ending == Ending::Hole {
            found.has_lost_commits = true;
            for record in partial_records(&*pages.file, ring, &known)? {
                note_edits(&record, &mut found.unapplied, &mut found.uncleared_rows);
            }
        }
        Ok(Some(found))
    }
}

/// Collects the edits of a record that cannot be replayed. The record may be truncated, so decoding
/// stops silently at the first incomplete edit.
fn note_edits(
    record: &[u8],
    edits: &mut BTreeMap<(TableId, Vec<u8>), Option<Vec<u8>>>,
    cleared_rows: &mut Vec<KeySpan>,
) {
    let mut at = 0;
    while let Some(EncodedEdit { table, verb, key, value }) = EncodedEdit::decode(record, at) {
        at = value.end;
        if verb != Verb::Clear {
            edits.insert(
                (table, record[key].to_vec()),
                (verb != Verb::Remove).then(|| record[value].to_vec()),
            );
        } else if table == TableId::Rows {
            cleared_rows
                .push(KeySpan { start: record[key].to_vec(), end: Some(record[value].to_vec()) });
        }
    }
}
