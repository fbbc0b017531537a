//! Makes a damaged file one that opens. What its records then lack is for a repair to work out.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::area::Area;
use super::btree::Btree;
use super::database::Database;
use super::edits::{Edits, EncodedEdit, Verb};
use super::gap::KeySpan;
use super::journal::format_ring;
use super::journal::replay::{Replayed, remains};
use super::layout::{BLOCK_BYTES, Layout};
use super::opened::OpenedFile;
use super::pages::mend::{self, Rank};
use super::pages::survey::{HEADER_IS_LOST, Roots};
use super::settings::{CommitMode, Settings};
use super::volume::{Disk, Volume};
use crate::types::error::{Error, Result};

/// Mends a file in place, and names its damaged pages. Nobody else may have it open.
pub(crate) fn mend(file: &OpenedFile) -> Result<Vec<String>> {
    let _lock = file.lock_unless_kept()?;
    mend::mend(&Layout::open(file, true, None)?)
}

/// Refuses a file that is no store's, or that a later release has written.
pub(crate) fn recognise(volume: &dyn Volume) -> Result<()> {
    Layout::open(volume, false, None).map(drop)
}

/// Names each damaged page of a file that need not open.
pub(crate) fn damaged_pages(volume: &dyn Volume) -> Result<Vec<String>> {
    Ok(Roots::read(Layout::open(volume, false, None)?.btree)?.problems()?)
}

/// A copy of a damaged file, open for writing, whose journal has been emptied.
pub(crate) struct MendedCopy {
    pub database: Database,
    pub problems: Vec<String>,
    /// The superblock's copy of the store's header.
    pub identity: Option<Vec<u8>>,
    /// The last edit to each key by the commits that could not be replayed, where `None` removes it.
    pub unapplied: BTreeMap<(Area, Vec<u8>), Option<Vec<u8>>>,
    /// The spans of rows that those commits cleared.
    pub uncleared_rows: Vec<KeySpan>,
    /// Commits that had been answered may be among those, or gone altogether.
    pub has_lost_commits: bool,
    /// The last commit may be one that nobody was told of, or one before the last.
    pub is_end_in_doubt: bool,
}

/// Copies `from` into the empty file `to`, and mends it whatever is lost.
pub(crate) fn mend_a_copy(
    from: &dyn Disk,
    to: Arc<dyn Disk>,
    identity_key: &[u8],
    rank: Rank,
    settings: Settings,
) -> Result<MendedCopy> {
    copy_bytes(from, &*to)?;
    let layout = Layout::restore(to, identity_key)?;
    let (mut problems, is_outdated) = mend::mend_by_any_means(&layout, rank)?;
    let settings = Settings { commit_mode: CommitMode::OnePhase, check_pages: false, ..settings };
    let (mut btree, identity) = (Btree::open(&layout, settings)?, layout.identity()?);
    let (mut unapplied, mut uncleared_rows, mut has_lost_commits) =
        (BTreeMap::new(), Vec::new(), false);
    let mut is_end_in_doubt = problems.first().is_some_and(|it| it == HEADER_IS_LOST);
    if let Some(ring) = layout.ring {
        if btree.snapshot()?.totals().ok().flatten().is_none() {
            btree.recount(settings.packer)?;
        }
        let mut replayed_to = 0;
        match Replayed::scan(&*layout.file, ring, &btree) {
            Ok(replayed) => {
                (replayed_to, has_lost_commits) = (replayed.end().number, replayed.has_hole);
                let lost = replayed_to + 1;
                is_end_in_doubt |= replayed.is_torn;
                problems.extend(
                    replayed.is_torn.then(|| format!("commit {lost} in the journal is not whole")),
                );
                btree.commit(
                    &replayed.overlay()?.to_edits(),
                    Edits::default(),
                    CommitMode::OnePhase,
                )?;
            }
            // Without the place of the last checkpoint, there is no telling which commits redb has.
            Err(Error::Damaged(_)) => has_lost_commits = true,
            Err(error) => return Err(error),
        }
        if has_lost_commits {
            remains(&*layout.file, ring, replayed_to)?
                .iter()
                .for_each(|it| note_edits(it, &mut unapplied, &mut uncleared_rows));
        }
        btree.commit(&Edits::default(), format_ring(&*layout.file, ring)?, CommitMode::OnePhase)?;
    }
    // With a journal, a lost checkpoint shows as a hole.
    has_lost_commits |= is_outdated && layout.ring.is_none();
    let database = Database::new(btree, layout, settings);
    Ok(MendedCopy {
        database,
        problems,
        identity,
        unapplied,
        uncleared_rows,
        has_lost_commits,
        is_end_in_doubt,
    })
}

fn note_edits(
    record: &[u8],
    edits: &mut BTreeMap<(Area, Vec<u8>), Option<Vec<u8>>>,
    cleared_rows: &mut Vec<KeySpan>,
) {
    let mut at = 0;
    while let Some(EncodedEdit { area, verb, key, value }) = EncodedEdit::decode(record, at) {
        at = value.end;
        if verb != Verb::Clear {
            edits.insert(
                (area, record[key].to_vec()),
                (verb != Verb::Remove).then(|| record[value].to_vec()),
            );
        } else if area == Area::Rows {
            cleared_rows
                .push(KeySpan { start: record[key].to_vec(), end: Some(record[value].to_vec()) });
        }
    }
}

/// Holes stay holes, and a block that the disk cannot read becomes one.
fn copy_bytes(from: &dyn Disk, to: &dyn Disk) -> io::Result<()> {
    const CHUNK_BYTES: u64 = 256 << 10;
    let size = from.size()?;
    to.resize(size)?;
    for start in (0..size).step_by(CHUNK_BYTES as usize) {
        let mut chunk = vec![0; CHUNK_BYTES.min(size - start) as usize];
        let is_read = from.read(start, &mut chunk).is_ok();
        for (block, offset) in chunk.chunks_mut(BLOCK_BYTES).zip((start..).step_by(BLOCK_BYTES)) {
            if (is_read || from.read(offset, block).is_ok()) && block.iter().any(|&byte| byte != 0)
            {
                to.write(offset, block)?;
            }
        }
    }
    Ok(())
}
