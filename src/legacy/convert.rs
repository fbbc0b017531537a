//! Converts an old file by copying it into a new one, which then atomically replaces it.
//!
//! The old file is never written to. After an error or a power cut, the path therefore names either
//! the old file, unchanged, or the complete new one.

use std::sync::Arc;

use super::file;
use super::file::OldFile;
use crate::error::{Error, FileProblem, Result};
use crate::model::{OnProgress, Repair};
use crate::rebuild::copy::Source;
use crate::rebuild::inspect::{ensure_sound, with_progress};
use crate::rebuild::repair::ReadClocks;
use crate::rebuild::{copy, repair};
use crate::records::receipts::log::Log;
use crate::state::Manifest;
use crate::storage::{Disk, Draft, FileLock, Scratch, Settings, Volume};

/// What a conversion has done.
pub(crate) struct Converted {
    /// The version of the old file's format.
    pub format: u32,
    /// Set if the old file was damaged.
    pub repair: Option<Repair>,
}

/// Converts the volume's file, or returns `None` if it already has the current format.
///
/// Damage is repaired during the copy, as any open would repair it, unless the settings ask for
/// every page to be checked. If `accept` refuses the store, nothing is converted.
pub(crate) fn convert(
    volume: &dyn Volume,
    settings: Settings,
    clocks: ReadClocks<'_>,
    progress: Option<&OnProgress>,
    accept: &dyn Fn(&Manifest) -> Result<()>,
) -> Result<Option<Converted>> {
    // The file is opened for writing only because an exclusive lock needs that.
    let old = volume.open(true)?.ok_or(Error::unusable_file(FileProblem::Missing))?;
    if !file::is_old(&*old)? {
        return Ok(None);
    }
    // Hold the lock until the old file has been replaced, so that nothing is committed to it after
    // we have read it.
    let lock = FileLock::new(&*old, false)?;
    // Another process may have converted the file between our open and our lock, and committed to
    // the new file since. Converting the old one again would discard those commits.
    if !volume.still_names(&*old)? {
        return Err(Error::unusable_file(FileProblem::Locked));
    }
    // Recovery and mending both write. `Scratch` keeps those writes in memory.
    let old = Arc::new(Scratch::locked(old, lock)?);
    let (draft, converted) = match copy_sound(&old, volume, settings, progress, accept) {
        Err(damage @ Error::Damaged(_)) if !settings.check_pages => {
            copy_damaged(&old, volume, settings, clocks, accept).map_err(|error| match error {
                // If the repair fails on damage too, report the damage that was found first.
                Error::Damaged(_) => damage,
                other => other,
            })
        }
        copied => copied,
    }?;
    // The draft is already durable. Until the directory is synced as well, a power cut could bring
    // the old file back, so nothing may be committed to the new one before that.
    draft.publish(true)?;
    volume.sync_name()?;
    Ok(Some(converted))
}

/// Repairs a copy of a damaged old file into the empty file `to`, for a reader that may not convert
/// it. Also returns the old format's version.
pub(crate) fn repair_into(
    old: Arc<dyn Disk>,
    to: Arc<dyn Disk>,
    settings: Settings,
    clocks: ReadClocks<'_>,
) -> Result<(u32, Repair)> {
    let remains = file::mend(Arc::new(Scratch::over(old)?), settings)?;
    Ok((remains.format, repair::repair_a_copy(&remains, to, settings, clocks)?))
}

/// Copies an old file into a draft, and fails at the first damage.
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

/// Mends the pages of an old file in memory, copies what is left into a draft, and repairs that.
fn copy_damaged(
    old: &Arc<Scratch>,
    volume: &dyn Volume,
    settings: Settings,
    clocks: ReadClocks<'_>,
    accept: &dyn Fn(&Manifest) -> Result<()>,
) -> Result<(Box<dyn Draft>, Converted)> {
    let remains = file::mend(old.clone(), settings)?;
    accept(&Manifest::load(&remains.tables)?)?;
    let (draft, repair) =
        write_draft(old, Source::Mended(&remains.tables), volume, settings, |to| {
            repair::repair_a_copy(&remains, to, settings, clocks)
        })?;
    Ok((draft, Converted { format: remains.format, repair: Some(repair) }))
}

/// Creates a draft and has `write` fill it, if the disk has room. Trying without room would fill
/// the disk at every start, and harm whatever else is writing to it.
fn write_draft<T>(
    old: &Scratch,
    source: Source<'_>,
    volume: &dyn Volume,
    settings: Settings,
    write: impl FnOnce(Arc<dyn Disk>) -> Result<T>,
) -> Result<(Box<dyn Draft>, T)> {
    copy::check_nothing_foreign(source.tables())?;
    // Creating a draft removes those left by killed conversions, so do it before measuring the free
    // space.
    let draft = volume.draft()?;
    let free = draft.disk().free_bytes();
    let no_room = |needed_bytes, free_bytes| {
        Error::unusable_file(FileProblem::NoRoom { needed_bytes, free_bytes })
    };
    // An exact estimate takes a pass over the store. Skip it if twice the old file would fit.
    let plenty = copy::bytes_with_pages(2 * old.size()?, settings);
    if let Some(free_bytes) = free.filter(|&free| free < plenty) {
        let needed_bytes = copy::bytes_needed(source, settings)?;
        if free_bytes < needed_bytes {
            return Err(no_room(needed_bytes, free_bytes));
        }
    }
    match write(draft.disk()) {
        // A quota, another program or a filesystem without sparse files left less room than was
        // reported. What the draft managed to allocate is the better measure of the free space.
        Err(error) if error.is_out_of_room() => {
            let free_bytes = draft.disk().allocated_bytes()?.min(free.unwrap_or(u64::MAX));
            let needed_bytes = copy::bytes_needed(source, settings)?;
            // If the estimate claims that the copy should have fitted, it is too low here. Report a
            // generous figure, so that the error never asks for less than was free.
            Err(no_room(
                if needed_bytes > free_bytes { needed_bytes } else { plenty.max(2 * free_bytes) },
                free_bytes,
            ))
        }
        written => Ok((draft, written?)),
    }
}
