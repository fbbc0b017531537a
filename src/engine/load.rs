//! Opens a store's database and loads its indexes, after a conversion, a repair or a salvage if
//! need be.

use std::io;
use std::mem::replace;
use std::sync::Arc;

use super::commit::committer::emit_guarded;
use super::commit::view::View;
use super::config::{Access, Config};
use crate::error::{Error, Refusal, Result};
use crate::events::event;
use crate::legacy::convert::Converted;
use crate::legacy::{convert, file as old_file};
use crate::model::{LostIds, Recovery, Repair};
use crate::rebuild::inspect::ensure_sound;
use crate::rebuild::repair::{header_and_manifest, repair_in_place};
use crate::rebuild::{copy, lost_meta, salvage};
use crate::records::receipts::log::Log;
use crate::state::{Manifest, State, header};
use crate::storage::disk::filesystem::temporary_file;
use crate::storage::{
    Database, Disk, Draft, FORMAT_VERSION, OpenedFile, PageFile, Remains, Scratch, Settings,
    Volume, mending,
};

/// An open database, and what was loaded from it.
pub(super) struct Loaded {
    pub database: Database,
    pub view: View,
    /// The version of the file's format.
    pub format: u32,
}

impl Loaded {
    fn with_journal(database: Database, view: View) -> Self {
        Self { format: database.version(), database, view }
    }

    /// Reports the repair that came before this load.
    fn after_repair(mut self, repair: Repair) -> Self {
        emit_guarded(|| {
            event!(warn, damage = ?repair.damage, "repaired");
        });
        self.database.recovery.repair = Some(repair);
        self
    }
}

/// Opens the store as the options allow. A salvage comes last, and only if they ask for it.
pub(super) fn load(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    let mut loaded = load_or_salvage(volume, config)?;
    // A store that needs a newer application is refused before anything is committed to it.
    config.check_schema(&loaded.view.state.manifest)?;
    // Format 2 with a journal is a part of the current format, so converting it only takes raising
    // the version. That must be durable before any record that format 2 lacks.
    if loaded.database.is_writable() && loaded.format < FORMAT_VERSION {
        loaded.database.raise_version()?;
        loaded.database.recovery.converted_from = Some(replace(&mut loaded.format, FORMAT_VERSION));
    }
    Ok(loaded)
}

/// Converts the file if it has an older format, and says whether it had.
pub(crate) fn upgrade(volume: &dyn Volume, config: &Config) -> Result<bool> {
    if convert_by_copy(volume, config)?.is_some() {
        return Ok(true);
    }
    if Database::version_of(volume)? == FORMAT_VERSION {
        return Ok(false);
    }
    let Loaded { mut database, view, .. } =
        load(volume, &Config { access: Access::Existing, ..config.clone() })?;
    drop(view);
    database.close().map(|()| true)
}

fn load_or_salvage(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    if config.access == Access::ReadOnly {
        return load_or_repair(volume, config);
    }
    let loaded = convert_by_copy(volume, config).and_then(|converted| {
        let mut loaded = load_or_repair(volume, config)?;
        let Some(Converted { format, repair }) = converted else { return Ok(loaded) };
        loaded.database.recovery.converted_from = Some(format);
        Ok(repair.into_iter().fold(loaded, Loaded::after_repair))
    });
    let Some(lost_ids) = config.salvages else { return loaded };
    let is_in_doubt =
        |view: &View| view.state.losses.untraced_ids.iter().any(|doubt| !doubt.is_accepted);
    // Salvage a store that is too damaged to load. Also salvage one that loads but has ids in
    // doubt, if the options accept their loss. Either way the database is dropped here, which
    // unlocks the file for `read_remains`.
    let earlier = match loaded {
        Err(Error::Damaged(_)) => Recovery::default(),
        Ok(Loaded { database, view, .. }) if lost_ids == LostIds::Accept && is_in_doubt(&view) => {
            database.recovery.clone()
        }
        loaded => return loaded,
    };
    // `remains` keeps writers out of the damaged file until the new one has taken its name.
    let remains = read_remains(volume, config.settings)?;
    // The salvage replaces the file, and would lose any redb table that is not the store's.
    copy::check_nothing_foreign(&remains.tables)?;
    let (draft, mut report) = salvage_into(&remains, volume, lost_ids, config)?;
    draft.publish(true)?;
    drop(remains);
    report.damage.extend(earlier.repair.into_iter().flat_map(|repair| repair.damage));
    let mut loaded = open_writable(volume, config.settings)?.after_repair(report);
    loaded.database.recovery.converted_from = earlier.converted_from;
    Ok(loaded)
}

/// Converts the file if it has no journal.
fn convert_by_copy(volume: &dyn Volume, config: &Config) -> Result<Option<Converted>> {
    let clocks = |saved: &Manifest| config.read_clocks(saved);
    let accept = |manifest: &Manifest| config.check_schema(manifest);
    convert::convert(volume, config.settings, &clocks, config.progress.as_ref(), &accept)
        .map_err(eof_as_damage)
}

/// The pages of a file that need not open, whatever its format.
pub(crate) fn pages_of(volume: &dyn Volume) -> Result<PageFile> {
    let file = open_file(volume)?;
    if old_file::is_old(&*file)? { Ok(old_file::pages(file)) } else { mending::pages_of(volume) }
}

/// Reads what is left of a file, however damaged. Writers are locked out of the file until the
/// result is dropped.
pub(crate) fn read_remains(volume: &dyn Volume, settings: Settings) -> Result<Remains> {
    let source = open_file(volume)?;
    let file = Arc::new(Scratch::for_salvage(source.clone())?);
    // Another process may have replaced the file between the open and the lock.
    if !volume.still_names(&*source)? {
        return Err(Error::refused(Refusal::Locked));
    }
    // Damage is what a salvage is for, but a file that is refused for another reason stays refused.
    if let Err(error @ Error::Refused { .. }) = pages_of(volume) {
        return Err(error);
    }
    if !old_file::is_old(&*file)?
        && let Some(remains) = Remains::read(file.clone(), header::KEY, lost_meta::rank, settings)?
    {
        return Ok(remains);
    }
    // The file is of an old format, or has lost its start and shows no trace of a journal. In that
    // case it may never have had one, so it is read as an old file too.
    old_file::mend_by_any_means(file, settings)
}

/// Makes a draft of a sound store, for the caller to publish.
pub(crate) fn salvage_into(
    remains: &Remains,
    to: &dyn Volume,
    lost_ids: LostIds,
    config: &Config,
) -> Result<(Box<dyn Draft>, Repair)> {
    let (draft, clocks) = (to.draft()?, |saved: &Manifest| config.read_clocks(saved));
    let report = salvage::salvage(
        remains,
        draft.disk(),
        lost_ids,
        config.settings,
        &*config.clock,
        &clocks,
    )?;
    Ok((draft, report))
}

/// Loads the store, and repairs it if it is damaged. This needs no permission, because a repair
/// loses nothing that the damage has not already taken.
fn load_or_repair(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    let is_writable = config.access != Access::ReadOnly;
    let open = if is_writable { open_writable } else { open_read_only };
    match open(volume, config.settings).map_err(eof_as_damage) {
        // A caller who asked for verification wants to be told of damage, not to have it repaired.
        Err(damage @ Error::Damaged(_)) if !config.settings.check_pages => {
            repair_and_load(volume, config).map_err(|error| match eof_as_damage(error) {
                // These errors may be temporary. Reporting them as damage could start a salvage
                // that a later repair would have made needless.
                error @ (Error::Io(_) | Error::Refused { reason: Refusal::Locked, .. })
                    if is_writable =>
                {
                    error
                }
                _ => damage,
            })
        }
        loaded => loaded,
    }
}

/// A read past the end of the file means that the file is truncated, not that the disk has failed.
fn eof_as_damage(error: Error) -> Error {
    match error {
        Error::Io(io) if io.kind() == io::ErrorKind::UnexpectedEof => {
            Error::damaged("the file is cut short")
        }
        other => other,
    }
}

/// Repairs a damaged store and loads it.
fn repair_and_load(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    let (settings, clocks) = (config.settings, |saved: &Manifest| config.read_clocks(saved));
    if config.access != Access::ReadOnly {
        // A repair cannot succeed without the store's own records. Check those read-only first, so
        // that a file which will be refused anyway is not changed.
        if let Ok(Some(mut database)) = Database::open_read_only(volume, settings) {
            header_and_manifest(&database.tables()?)?;
        }
        let report = repair_in_place(&OpenedFile::of(volume)?, settings, &clocks)?;
        return Ok(open_writable(volume, settings)?.after_repair(report));
    }
    // A reader may not change the file. It repairs a temporary copy of an old file, or else a
    // scratch layer that keeps the changes apart from the file.
    let file = open_file(volume)?;
    if old_file::is_old(&*file)? {
        let copy = temporary_file()?;
        let (format, report) = convert::repair_into(file, copy.clone(), settings, &clocks)?;
        return Ok(Loaded {
            format,
            ..open_read_only(&OpenedFile::new(copy), settings)?.after_repair(report)
        });
    }
    let scratch = OpenedFile::new(Arc::new(Scratch::over(file)?));
    let report = repair_in_place(&scratch, settings, &clocks)?;
    Ok(open_read_only(&scratch, settings)?.after_repair(report))
}

fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<Loaded> {
    let file = open_file(volume)?;
    let (format, mut database) = if old_file::is_old(&*file)? {
        old_file::open(file, settings).map(|old| (old.format, old.database))?
    } else {
        let opened = Database::open_read_only(volume, settings)?;
        let database = opened.map_or_else(|| recover_for_reading(volume, settings), Ok)?;
        (database.version(), database)
    };
    let view = load_view(Log::load_state(database.tables()?)?, settings)?;
    Ok(Loaded { database, view, format })
}

/// Only a writer can make the last commit before a crash durable, so this opens the file for
/// writing, closes it, and opens it again read-only.
fn recover_for_reading(volume: &dyn Volume, settings: Settings) -> Result<Database> {
    let Loaded { database: mut recovered, view, .. } =
        open_writable(volume, Settings { check_pages: false, ..settings })?;
    drop(view);
    let closed = recovered.close();
    let reopened = Database::open_read_only(volume, settings)?;
    // If the file still needs recovery, either the close failed or another writer has got in.
    let mut database =
        reopened.ok_or_else(|| closed.err().unwrap_or(Error::refused(Refusal::Locked)))?;
    database.recovery = recovered.recovery;
    Ok(database)
}

/// Opens the store for writing. Merely doing so changes a redb file, so the store is first loaded
/// read-only, and a file that is refused is left exactly as it was.
fn open_writable(volume: &dyn Volume, settings: Settings) -> Result<Loaded> {
    let mut loaded = None;
    // `None` means that a crash has left the file to be recovered, which only a writer can do.
    if let Some(mut database) = Database::open_read_only(volume, settings)? {
        let (state, index, claims) =
            load_view(Log::load_state(database.tables()?)?, settings)?.into_parts();
        loaded = Some(((state.header, state.manifest, state.head), index, claims));
    }
    Database::check_roots(volume)?;
    // If the pages were to be checked, the read-only load has done that already.
    let check_pages = settings.check_pages && loaded.is_none();
    let mut database = Database::open(volume, Settings { check_pages, ..settings })?;
    let state = Log::load_state(database.tables()?)?;
    let view = match loaded {
        // Unless another process got in between the two opens, the index still holds.
        Some((was, index, claims)) if was == (state.header, state.manifest.clone(), state.head) => {
            View::new(state, index, claims)
        }
        _ => load_view(state, settings)?,
    };
    Ok(Loaded::with_journal(database, view))
}

fn load_view(state: State, settings: Settings) -> Result<View> {
    if settings.check_pages {
        ensure_sound(&state)?;
    }
    View::load(state)
}

fn open_file(volume: &dyn Volume) -> Result<Arc<dyn Disk>> {
    volume.open(false)?.ok_or(Error::refused(Refusal::Missing))
}
