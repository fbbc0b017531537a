//! Opens a store's database and loads its indexes, after a repair or a salvage if need be.

use std::sync::Arc;

use super::open::{Access, Config};
use crate::admin::inspect::ensure_sound;
use crate::admin::repair::{own_records, repair_in_place};
use crate::admin::salvage::salvage;
use crate::commit::publisher::tell;
use crate::commit::view::View;
use crate::events::event;
use crate::receipts::log::Log;
use crate::state::durable::State;
use crate::state::manifest::Manifest;
use crate::storage::database::Database;
use crate::storage::opened::OpenedFile;
use crate::storage::scratch::Scratch;
use crate::storage::settings::Settings;
use crate::storage::volume::Volume;
use crate::types::error::{Error, Refusal, Result};
use crate::types::repair::{LostIds, Repair};

/// A repair that the store makes of its own accord loses nothing that damage has not taken already.
pub(super) fn whatever_the_damage(
    volume: &dyn Volume,
    config: &Config,
) -> Result<(Database, View)> {
    let loaded = match load_with(volume, config.access, config.settings).map_err(cut_short) {
        // Whoever asks for verification wants to be told.
        Err(damage @ Error::Damaged(_)) if !config.settings.check_pages => repaired(volume, config)
            .map_err(|error| match cut_short(error) {
                error @ (Error::Io(_) | Error::Refused { reason: Refusal::Locked, .. })
                    if config.access != Access::ReadOnly =>
                {
                    error
                }
                _ => damage,
            }),
        loaded => loaded,
    };
    let Some(lost_ids) = config.salvages.filter(|_| config.access != Access::ReadOnly) else {
        return loaded;
    };
    let is_in_doubt = |view: &View| view.state.losses.doubts.iter().any(|doubt| !doubt.is_accepted);
    let earlier = match loaded {
        Err(Error::Damaged(_)) => None,
        Ok((database, view)) if lost_ids == LostIds::Accept && is_in_doubt(&view) => {
            database.recovery.repair.clone()
        }
        loaded => return loaded,
    };
    let clocks = |saved: &Manifest| config.read_clocks(saved);
    let (draft, mut report, lock) =
        salvage(volume, volume, lost_ids, config.settings, &*config.clock, &clocks)?;
    draft.publish(true)?;
    drop(lock);
    report.damage.extend(earlier.into_iter().flat_map(|it| it.damage));
    load_with(volume, config.access, config.settings).map(|loaded| reporting(loaded, report))
}

fn cut_short(error: Error) -> Error {
    match error {
        Error::Io(io) if io.kind() == std::io::ErrorKind::UnexpectedEof => {
            Error::damaged("the file is cut short")
        }
        other => other,
    }
}

fn repaired(volume: &dyn Volume, config: &Config) -> Result<(Database, View)> {
    let clocks = |saved: &Manifest| config.read_clocks(saved);
    if config.access != Access::ReadOnly {
        // A file that is sure to be refused keeps every byte.
        if let Ok(Some(mut database)) = Database::open_read_only(volume, config.settings) {
            own_records(&database.tables()?)?;
        }
        let report = repair_in_place(&OpenedFile::of(volume)?, config.settings, &clocks)?;
        return Ok(reporting(open_writable(volume, config.settings)?, report));
    }
    let file = volume.open(false)?.ok_or(Error::refused(Refusal::Missing))?;
    let scratch = OpenedFile::new(Arc::new(Scratch::over(file)?));
    let report = repair_in_place(&scratch, config.settings, &clocks)?;
    Ok(reporting(open_read_only(&scratch, config.settings)?, report))
}

fn reporting((mut database, view): (Database, View), repair: Repair) -> (Database, View) {
    tell(|| {
        event!(warn, damage = ?repair.damage, "repaired");
    });
    database.recovery.repair = Some(repair);
    (database, view)
}

fn load_with(volume: &dyn Volume, access: Access, settings: Settings) -> Result<(Database, View)> {
    if access == Access::ReadOnly {
        open_read_only(volume, settings)
    } else {
        open_writable(volume, settings)
    }
}

fn open_read_only(volume: &dyn Volume, settings: Settings) -> Result<(Database, View)> {
    let shared = Settings { shared_readers: Some(true), ..settings };
    let mut database = match Database::open_read_only(volume, shared)? {
        Some(database) => database,
        None => {
            let (mut recovered, view) =
                open_writable(volume, Settings { check_pages: false, ..shared })?;
            drop(view);
            let closed = recovered.close();
            let reopened = Database::open_read_only(volume, shared)?;
            let mut database =
                reopened.ok_or_else(|| closed.err().unwrap_or(Error::refused(Refusal::Locked)))?;
            database.recovery = recovered.recovery;
            database
        }
    };
    let view = load(Log::load_state(database.tables()?)?, settings)?;
    Ok((database, view))
}

/// Merely opening a redb file for writing changes it. So the store is first loaded read-only,
/// and a file that is refused keeps every byte.
fn open_writable(volume: &dyn Volume, settings: Settings) -> Result<(Database, View)> {
    let mut loaded = None;
    if let Some(mut database) = Database::open_read_only(volume, settings)? {
        let (state, index, claims) =
            load(Log::load_state(database.tables()?)?, settings)?.into_parts();
        loaded = Some(((state.header, state.manifest, state.head), index, claims));
    }
    Database::check_roots(volume, loaded.is_none())?;
    let check_pages = settings.check_pages && loaded.is_none();
    let format = loaded.as_ref().map(|((header, ..), ..)| header.format);
    let mut database = Database::open(volume, Settings { check_pages, ..settings }, format)?;
    let state = Log::load_state(database.tables()?)?;
    let view = match loaded {
        // Unless another process got in between the two opens, the index still holds.
        Some((was, index, claims)) if was == (state.header, state.manifest.clone(), state.head) => {
            View::new(state, index, claims)
        }
        _ => load(state, settings)?,
    };
    Ok((database, view))
}

fn load(state: State, settings: Settings) -> Result<View> {
    if settings.check_pages {
        ensure_sound(&state)?;
    }
    View::load(state)
}
