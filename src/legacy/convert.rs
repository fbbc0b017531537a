//! Converts an old file: copies it into a new one, which then takes its name in one step.
//!
//! The old file is never written to. So after an error or a power cut, the name leads either to the old file
//! with every byte as it was, or to the whole new one.

use std::sync::Arc;

use super::file;
use super::file::OldFile;
use crate::error::{Error, Refusal, Result};
use crate::model::{OnProgress, Repair};
use crate::rebuild::copy::Source;
use crate::rebuild::inspect::{ensure_sound, with_progress};
use crate::rebuild::repair::ReadClocks;
use crate::rebuild::{copy, repair};
use crate::records::receipts::log::Log;
use crate::state::Manifest;
use crate::storage::volume::is_out_of_room;
use crate::storage::{Disk, Draft, FileLock, Scratch, Settings, Volume};

/// What a conversion has done.
pub(crate) struct Converted {
    /// The version of the old file's format.
    pub format: u32,
    /// Set if the old file was damaged.
    pub repair: Option<Repair>,
}

/// Returns `None` if the file has the current format already. Damage is repaired on the way, as any open would
/// repair it, unless the settings ask for every page to be checked. If `accept` refuses the store, nothing is converted.
pub(crate) fn convert(
    volume: &dyn Volume,
    settings: Settings,
    clocks: ReadClocks<'_>,
    progress: Option<&OnProgress>,
    accept: &dyn Fn(&Manifest) -> Result<()>,
) -> Result<Option<Converted>> {
    let old = volume.open(true)?.ok_or(Error::refused(Refusal::Missing))?;
    if !file::is_old(&*old)? {
        return Ok(None);
    }
    // The lock lasts until the old file has lost its name, so that nothing is committed to it after it was read.
    let lock = FileLock::new(&*old, false)?;
    // Another process may have converted it between our opening and our locking it, and written to the new file since.
    if !volume.still_names(&*old)? {
        return Err(Error::refused(Refusal::Locked));
    }
    let old = Arc::new(Scratch::locked(old, lock)?);
    let (draft, converted) = match copy_sound(&old, volume, settings, progress, accept) {
        Err(damage @ Error::Damaged(_)) if !settings.check_pages => {
            copy_damaged(&old, volume, settings, clocks, accept).map_err(|error| match error {
                Error::Damaged(_) => damage,
                other => other,
            })
        }
        copied => copied,
    }?;
    draft.publish(true)?;
    volume.sync_name()?;
    Ok(Some(converted))
}

/// For a reader of a damaged old file: repairs a copy in the empty file `to`, and returns the old format too.
pub(crate) fn repair_into(
    old: Arc<dyn Disk>,
    to: Arc<dyn Disk>,
    settings: Settings,
    clocks: ReadClocks<'_>,
) -> Result<(u32, Repair)> {
    let (format, remains) = file::mend(Arc::new(Scratch::over(old)?), settings)?;
    Ok((format, repair::repair_a_copy(&remains, to, settings, clocks)?))
}

fn copy_sound(
    old: &Arc<Scratch>,
    volume: &dyn Volume,
    settings: Settings,
    progress: Option<&OnProgress>,
    accept: &dyn Fn(&Manifest) -> Result<()>,
) -> Result<(Box<dyn Draft>, Converted)> {
    let OldFile { format, mut database } = file::open(old.clone(), settings)?;
    let state = Log::load_state(database.tables()?)?;
    accept(&state.manifest)?;
    if settings.check_pages {
        ensure_sound(&state)?;
    }
    let metered = with_progress(state.clone(), progress, 1)?;
    let (draft, ()) = write_draft(old, Source::Sound(&state), volume, settings, |to| {
        copy::copy(&metered, &state.manifest, to, settings)
    })?;
    Ok((draft, Converted { format, repair: None }))
}

fn copy_damaged(
    old: &Arc<Scratch>,
    volume: &dyn Volume,
    settings: Settings,
    clocks: ReadClocks<'_>,
    accept: &dyn Fn(&Manifest) -> Result<()>,
) -> Result<(Box<dyn Draft>, Converted)> {
    let (format, remains) = file::mend(old.clone(), settings)?;
    accept(&Manifest::load(&remains.tables)?)?;
    let (draft, repair) =
        write_draft(old, Source::Mended(&remains.tables), volume, settings, |to| {
            repair::repair_a_copy(&remains, to, settings, clocks)
        })?;
    Ok((draft, Converted { format, repair: Some(repair) }))
}

/// Has `write` fill a draft, if there is room for it. Trying without room would fill the disk at every boot,
/// and harm whatever else is writing to it.
fn write_draft<T>(
    old: &Scratch,
    source: Source<'_>,
    volume: &dyn Volume,
    settings: Settings,
    write: impl FnOnce(Arc<dyn Disk>) -> Result<T>,
) -> Result<(Box<dyn Draft>, T)> {
    copy::check_nothing_foreign(source.tables())?;
    // Making a draft removes those that killed conversions have left, so it comes before the look at the free space.
    let draft = volume.draft()?;
    let free = draft.disk().free_bytes();
    let no_room =
        |needed_bytes, free_bytes| Error::refused(Refusal::NoRoom { needed_bytes, free_bytes });
    // Measuring takes a pass over the store, which a disk with plenty of room is spared.
    let plenty = copy::bytes_with_pages(2 * old.size()?, settings);
    if let Some(free_bytes) = free.filter(|&free| free < plenty) {
        let needed_bytes = copy::bytes_needed(source, settings)?;
        if free_bytes < needed_bytes {
            return Err(no_room(needed_bytes, free_bytes));
        }
    }
    match write(draft.disk()) {
        // A quota, another program or a filesystem without holes has left less room than there seemed to be.
        Err(Error::Io(error)) if is_out_of_room(&error) => {
            let free_bytes = draft.disk().allocated_bytes()?.min(free.unwrap_or(u64::MAX));
            let needed_bytes = copy::bytes_needed(source, settings)?;
            Err(no_room(
                if needed_bytes > free_bytes { needed_bytes } else { plenty.max(2 * free_bytes) },
                free_bytes,
            ))
        }
        written => Ok((draft, written?)),
    }
}
