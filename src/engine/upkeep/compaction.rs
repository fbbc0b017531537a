//! Shrinks the file.

use crate::engine::commit::writer::Flushed;
use crate::error::{Error, Result};
use crate::model::OnProgress;
use crate::rebuild::copy::copy;
use crate::rebuild::inspect::with_progress;
use crate::storage::volume::check_still_named;
use crate::storage::{Database, OpenedFile, Settings, Volume};

/// How [`Store::compact`](crate::Store::compact) shrinks the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compaction {
    /// Copies what is live into a new file, which then takes the old one's place. It needs room for the copy. A snapshot from
    /// before it goes on reading the old file, which keeps its space until then.
    #[default]
    Rewrite,
    /// Moves pages within the file, so it needs little room. No snapshot may be open.
    InPlace,
}

pub(crate) fn compact(
    writer: &mut Flushed<'_>,
    volume: &dyn Volume,
    settings: Settings,
    how: Compaction,
    progress: Option<&OnProgress>,
) -> Result<()> {
    writer.check_writable()?;
    match how {
        // `Busy` only means that a snapshot is open. It is passed out inside `Ok`, since
        // `with_file` would take an error for a failure and reopen the database.
        Compaction::InPlace => writer.with_file(|database| match database.compact() {
            Err(Error::Busy) => Ok(Err(Error::Busy)),
            compacted => compacted.map(Ok),
        })?,
        Compaction::Rewrite => {
            // Readers go on during the copy. The writer lock is held, so the copy misses no commit,
            // and a failure up to the rename leaves the old file in use.
            let state = with_progress(writer.shared.state()?, progress, 1)?;
            let draft = volume.draft()?;
            copy(&state, &state.manifest, draft.disk(), settings)?;
            drop(state);
            // The new file is opened before it is renamed, so that both files are locked while the
            // name passes from one to the other.
            let settings = Settings { check_pages: false, ..settings };
            let new = Database::open(&OpenedFile::of_draft(&*draft)?, settings)?;
            // Whatever has taken the store's name meanwhile is not ours to replace.
            check_still_named(volume, &*writer.disk())?;
            draft.publish(true)?;
            // The database is switched before the directory is synced. If that sync fails, the
            // recovery then reopens the file that has the name.
            writer.with_file(|database| {
                std::mem::replace(database, new).retire();
                Ok(volume.sync_name()?)
            })
        }
    }
}
