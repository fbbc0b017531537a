//! Writes the records that follow from others, beside the journal and never through it.

use super::base::Unpacked;
use super::edits::Edits;
use super::overlay::Overlay;
use super::redb::btree::Btree;
use super::settings::{Pace, Settings};
use super::superblock::RingShape;
use super::tables::Tables;
use crate::error::{Error, Result};

/// What a step leaves of the disk, beyond twice its own size. On a fuller one the room is left to the
/// records that matter.
const SPARE_BYTES: u64 = 1 << 20;

/// The next edits to the derived records, for redb as it is with `overlay` applied.
pub(super) fn plan(
    btree: &Btree,
    settings: Settings,
    (overlay, ring): (Overlay, RingShape),
    pace: Pace,
) -> Result<Edits> {
    // A share is written in one commit with the overlay, which must not fail for its sake.
    let beside =
        if let Pace::Share { journal_bytes } = pace { 2 * journal_bytes as u64 } else { 0 };
    let fits = |edits: &Edits| {
        let needed = edits.most_growth() + beside + SPARE_BYTES;
        edits.is_empty() || btree.pages.file.free_bytes().is_none_or(|free| free >= needed)
    };
    let Some(derive) = settings.derive else { return Ok(Edits::default()) };
    let base = Unpacked::new(btree.snapshot()?, settings.packer);
    match derive(&Tables::new(base, btree.pages.clone()).with_journal(overlay, ring), pace) {
        // Nothing depends on these records, so damage holds up no checkpoint.
        Err(Error::Damaged(_)) => {
            btree.pages.alarms.damage.raise();
            Ok(Edits::default())
        }
        planned => Ok(Some(planned?).filter(fits).unwrap_or_default()),
    }
}

/// Commits the step that `pace` calls for, and says whether there was one. redb must have a whole number
/// of commits, and nothing else may be writing to it.
pub(super) fn step(btree: &Btree, settings: Settings, ring: RingShape, pace: Pace) -> Result<bool> {
    let edits = plan(btree, settings, (Overlay::default(), ring), pace)?;
    if !edits.is_empty() {
        btree.commit(settings.packer, &edits, Edits::default())?;
    }
    Ok(!edits.is_empty())
}
