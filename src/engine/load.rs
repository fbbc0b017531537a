//! Opens a store's database and loads its indexes, after a conversion or a recovery if need be.

use std::cell::Cell;
use std::sync::Arc;

use super::commit::view::View;
use super::config::{Access, Config};
use super::ladder::{self, Loaded, Rungs, eof_as_damage};
use crate::error::{Error, FileProblem, Result};
use crate::legacy::convert::Converted;
use crate::legacy::{convert, file as old_file};
use crate::model::Repair;
use crate::rebuild::inspect::ensure_sound;
use crate::rebuild::lost_meta;
use crate::rebuild::repair::repair_in_place;
use crate::records::receipts::log::Log;
use crate::state::{Manifest, State, header};
use crate::storage::disk::filesystem::temporary_file;
use crate::storage::volume::{has_bad_blocks, sync_or_drop_cache};
use crate::storage::{
    Database, Disk, FORMAT_VERSION, OpenedFile, PageFile, Remains, Scratch, Settings, Volume,
    mending,
};

/// The free space with which a file of format 2 can be upgraded, besides twice its journal.
const UPGRADE_BYTES: u64 = 1 << 20;

/// Opens the store as the options allow.
pub(super) fn load(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    let at_open = AtOpen { volume, config, repaired_format: Cell::default() };
    let loaded = match config.access {
        // A caller who asked for verification wants to be told of damage, not to have it repaired.
        Access::ReadOnly if config.settings.check_pages => open_read_only(volume, config.settings),
        Access::ReadOnly => load_read_only(volume, config),
        _ if config.settings.check_pages => at_open.open(),
        _ => ladder::climb(&at_open),
    };
    let loaded = loaded.map_err(eof_as_damage)?;
    config.check_schema(&loaded.view.state.manifest).map(|()| loaded)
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

/// The file of a store that is being opened for writing.
struct AtOpen<'a> {
    volume: &'a dyn Volume,
    config: &'a Config,
    /// The version that the file had before a repair, which upgrades it too.
    repaired_format: Cell<Option<u32>>,
}

impl Rungs for AtOpen<'_> {
    fn open(&self) -> Result<Loaded> {
        let Self { volume, config, .. } = *self;
        let converted = convert_by_copy(volume, config)?;
        let mut loaded = open_writable(volume, config.settings)?;
        if loaded.database.needs_upgrade() {
            // A store that needs a newer application is refused while its own release can open it.
            config.check_schema(&loaded.view.state.manifest)?;
            loaded = upgrade_in_place(loaded)?;
        }
        loaded.database.recovery.converted_from = loaded
            .database
            .recovery
            .converted_from
            .or(self.repaired_format.get().filter(|&it| it < FORMAT_VERSION));
        let Some(Converted { format, repair }) = converted else { return Ok(loaded) };
        loaded.database.recovery.converted_from = Some(format);
        Ok(repair.into_iter().fold(loaded, Loaded::after_repair))
    }

    fn has_bad_blocks(&self) -> bool {
        open_file(self.volume).is_ok_and(|file| has_bad_blocks(&*file))
    }

    fn repair(&self) -> Result<Repair> {
        // Converting an old file has repaired all that can be, and never writes to it.
        if old_file::is_old(&*open_file(self.volume)?)? {
            return Err(Error::damaged("the file cannot be converted"));
        }
        self.repaired_format.set(Some(Database::version_of(self.volume)?));
        let clocks = |saved: &Manifest| self.config.read_clocks(saved);
        repair_in_place(&OpenedFile::of(self.volume)?, self.config.settings, &clocks)
    }

    fn rebuild(&self) -> Result<Loaded> {
        let Self { volume, config, .. } = *self;
        // The lock keeps others out of the damaged file until the new one has taken its name.
        let file = OpenedFile::of(volume)?;
        let _lock = file.lock_unless_kept()?;

        let remains = read_remains(&file, Scratch::unlocked(file.shared_disk())?, config.settings)?;
        let clocks = |saved: &Manifest| config.read_clocks(saved);
        let loaded = ladder::rebuild(&remains, volume, config, &clocks, file.disk())?;
        Ok(volume.sync_name().map(|()| loaded)?)
    }
}

/// Converts a file of format 2 that has a journal.
fn upgrade_in_place(Loaded { mut database, view, format }: Loaded) -> Result<Loaded> {
    let (state, index, claims) = view.into_parts();
    let needed_bytes = UPGRADE_BYTES + 2 * state.tables.journal_bytes();
    database.upgrade().map_err(|error| match error.is_out_of_room() {
        true => {
            let free_bytes = database.disk().free_bytes().unwrap_or(0).min(needed_bytes - 1);
            Error::unusable_file(FileProblem::NoRoom { needed_bytes, free_bytes })
        }
        false => error,
    })?;
    database.recovery.converted_from = Some(format.min(FORMAT_VERSION - 1));
    let view = View::new(State { tables: Arc::new(database.tables()?), ..state }, index, claims);
    Ok(Loaded::with_journal(database, view))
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
pub(crate) fn lock_and_read_remains(volume: &dyn Volume, settings: Settings) -> Result<Remains> {
    let source = open_file(volume)?;
    let file = Scratch::over(source.clone())?;
    // Another process may have replaced the file between the open and the lock.
    if !volume.still_names(&*source)? {
        return Err(Error::unusable_file(FileProblem::Locked));
    }
    read_remains(volume, file, settings)
}

/// Reads what is left of the volume's file, through a scratch layer over it.
pub(super) fn read_remains(
    volume: &dyn Volume,
    file: Scratch,
    settings: Settings,
) -> Result<Remains> {
    // A file that is refused for another reason than damage stays refused.
    match pages_of(volume).map_err(eof_as_damage) {
        Ok(_) | Err(Error::Damaged(_)) => {}
        Err(error) => return Err(error),
    }
    let file = Arc::new(file.padded()?);
    if !old_file::is_old(&*file)?
        && let Some(remains) = Remains::read(file.clone(), header::KEY, lost_meta::rank, settings)?
    {
        return Ok(remains);
    }
    // The file is of an old format, or has lost its start and shows no trace of a journal. In that
    // case it may never have had one, so it is read as an old file too.
    old_file::mend_by_any_means(file, settings)
}

/// Loads the store for a reader, which repairs a stand-in for the file if that is damaged.
fn load_read_only(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    match open_read_only(volume, config.settings).map_err(eof_as_damage) {
        Err(damage @ Error::Damaged(_)) => {
            repair_a_stand_in(volume, config).map_err(|error| match error {
                // The writer repairs the file, if it is damaged at all and was not merely changing.
                Error::UnusableFile { reason: FileProblem::Locked, .. } => error,
                _ => damage,
            })
        }
        loaded => loaded,
    }
}

/// Repairs a temporary copy of an old file, or else a scratch layer that keeps the changes apart
/// from the file.
fn repair_a_stand_in(volume: &dyn Volume, config: &Config) -> Result<Loaded> {
    let (settings, clocks) = (config.settings, |saved: &Manifest| config.read_clocks(saved));
    let file = open_file(volume)?;
    if old_file::is_old(&*file)? {
        let copy = temporary_file()?;
        let (format, report) = convert::repair_into(file, copy.clone(), settings, &clocks)?;
        return Ok(Loaded {
            format,
            ..open_read_only(&OpenedFile::new(copy), settings)?.after_repair(report)
        });
    }
    let (format, scratch) =
        (Database::version_of(volume)?, OpenedFile::new(Arc::new(Scratch::over(file)?)));
    let report = repair_in_place(&scratch, settings, &clocks)?;
    Ok(Loaded { format, ..open_read_only(&scratch, settings)?.after_repair(report) })
}

fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<Loaded> {
    let file = open_file(volume)?;
    let (format, mut database) = if old_file::is_old(&*file)? {
        old_file::open(file, settings).map(|old| (old.format, old.database))?
    } else {
        let database = match Database::open_read_only(volume, settings)? {
            Some(database) => database,
            None => match recover_for_reading(volume, settings) {
                // The file cannot be written to, so it is recovered in memory. That keeps writers
                // out for as long as it is read, which is why it is not the first choice.
                Err(Error::Io(_) | Error::Full) => {
                    // A killed writer's last commit is durable only once something has synced it.
                    // If that fails, what is read next comes from the disk.
                    let _impossible_on_some_disks = sync_or_drop_cache(&*file);
                    recover_for_reading(&OpenedFile::new(Arc::new(Scratch::over(file)?)), settings)?
                }
                recovered => recovered?,
            },
        };
        (database.version(), database)
    };
    let view = load_view(Log::load_state(database.tables()?)?, settings)?;
    Ok(Loaded { database, view, format })
}

/// Only a writer can make the last commit before a crash durable, so this opens the file for
/// writing, closes it, and opens it again read-only.
fn recover_for_reading(volume: &dyn Volume, settings: Settings) -> Result<Database> {
    let mut recovered = Database::open(volume, Settings { check_pages: false, ..settings })?;
    if recovered.is_stalled() {
        let is_damaged = recovered.alarms().damage.is_raised();
        return Err(if is_damaged { Error::damaged("a page cannot be read") } else { Error::Full });
    }
    let closed = recovered.close();
    let reopened = Database::open_read_only(volume, settings)?;
    // If the file still needs recovery, either the close failed or another writer has got in.
    let mut database = reopened
        .ok_or_else(|| closed.err().unwrap_or(Error::unusable_file(FileProblem::Locked)))?;
    database.recovery = recovered.recovery.clone();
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
        loaded = Some((
            (state.header, state.manifest, state.head),
            index,
            claims,
            database.alarms().clone(),
        ));
    }
    // If the pages were to be checked, the read-only load has done that already.
    let check_pages = settings.check_pages && loaded.is_none();
    let mut database = Database::open(volume, Settings { check_pages, ..settings })?;
    let state = Log::load_state(database.tables()?)?;
    let view = match loaded {
        // Unless another process got in between the two opens, the index still holds. One that met
        // a flipped bit is loaded again, so that the writer learns of it.
        Some((was, index, claims, alarms))
            if was == (state.header, state.manifest.clone(), state.head)
                && !alarms.damage.is_raised() =>
        {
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
    volume.open(false)?.ok_or(Error::unusable_file(FileProblem::Missing))
}
