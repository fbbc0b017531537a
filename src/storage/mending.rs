//! Makes a damaged file one that opens. What its records then lack is for a repair to work out.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::base::Unpacked;
use super::disk::opened::OpenedFile;
use super::disk::scratch::Scratch;
use super::edits::{EncodedEdit, Verb};
use super::journal::replay::{Replayed, remains};
use super::layout::Layout;
use super::redb::backend::PageFile;
use super::redb::btree::Btree;
use super::redb::pages::mend;
use super::redb::pages::mend::Rank;
use super::redb::pages::survey::HEADER_IS_LOST;
use super::settings::Settings;
use super::table::{KeySpan, TableId};
use super::tables::Tables;
use super::volume::Volume;
use crate::error::{Error, Result};

/// Mends a file in place, and names its damaged pages. Nobody else may have it open.
pub(crate) fn mend(file: &OpenedFile) -> Result<Vec<String>> {
    let _lock = file.lock_unless_kept()?;
    mend::mend(&Layout::open(file, true)?.pages.disk)
}

/// The pages of a file that need not open. It refuses one that is no store's, or that a later release has written.
pub(crate) fn pages_of(volume: &dyn Volume) -> Result<PageFile> {
    Ok(Layout::open(volume, false)?.pages)
}

/// All that can still be read of a damaged file, whose pages have been mended in memory.
pub(crate) struct Remains {
    pub tables: Tables,
    /// Comes after `tables`, which are read from it.
    _btree: Btree,
    /// One sentence for each damaged page or commit.
    pub problems: Vec<String>,
    /// The superblock's copy of the store's header.
    pub identity: Option<Vec<u8>>,
    /// The last edit to each key by the commits that could not be replayed, where `None` removes it.
    pub unapplied: BTreeMap<(TableId, Vec<u8>), Option<Vec<u8>>>,
    /// The spans of rows that those commits cleared.
    pub uncleared_rows: Vec<KeySpan>,
    /// Commits that had been answered may be among those, or gone altogether.
    pub has_lost_commits: bool,
    /// The last commit may be one that nobody was told of, or one before the last.
    pub is_end_in_doubt: bool,
}

impl Remains {
    /// The `tables` of a `btree` in which mending has met these `problems`.
    pub fn new(btree: Btree, tables: Tables, problems: Vec<String>) -> Self {
        Self {
            tables,
            _btree: btree,
            is_end_in_doubt: problems.first().is_some_and(|first| first == HEADER_IS_LOST),
            problems,
            identity: None,
            unapplied: BTreeMap::new(),
            uncleared_rows: Vec::new(),
            has_lost_commits: false,
        }
    }

    /// Mends a file whatever is lost, and replays as much of its journal as is whole. `identity_key` is the key of
    /// the store's header. `None` means that no trace of a journal is left.
    pub fn read(
        file: Arc<Scratch>,
        identity_key: &[u8],
        rank: Rank,
        settings: Settings,
    ) -> Result<Option<Self>> {
        let Some(Layout { pages, ring, identity }) = Layout::restore(file, identity_key)? else {
            return Ok(None);
        };
        // A checkpoint that is lost shows as a hole in the journal, so traces of later ones say nothing new.
        let (problems, _is_outdated) = mend::mend_by_any_means(&pages.disk, rank)?;
        let btree = Btree::open(&pages, Settings { check_pages: false, ..settings })?;
        let replayed = match Replayed::scan(ring, &btree) {
            // Without the place of the last checkpoint, there is no telling which commits redb has.
            Err(Error::Damaged(_)) => {
                Replayed { has_hole: true, ..Replayed::empty(btree.snapshot()?) }
            }
            scanned => scanned?,
        };
        let (overlay, last) = (replayed.overlay()?, replayed.end().number);
        let tables = Tables::new(Unpacked::new(replayed.base, settings.packer), pages.clone());
        let mut found = Self::new(btree, tables.with_journal(overlay, ring), problems);
        found.identity = Some(identity);
        if replayed.is_torn {
            found.is_end_in_doubt = true;
            found.problems.push(format!("commit {} in the journal is not whole", last + 1));
        }
        if replayed.has_hole {
            found.has_lost_commits = true;
            for record in remains(&*pages.file, ring, last)? {
                note_edits(&record, &mut found.unapplied, &mut found.uncleared_rows);
            }
        }
        Ok(Some(found))
    }
}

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
