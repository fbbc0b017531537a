//! Raises a store's format.

use super::copy::copy;
use super::progress::with_progress;
use crate::receipts::log::Log;
use crate::state::durable::State;
use crate::storage::database::Database;
use crate::storage::settings::Settings;
use crate::storage::volume::Volume;
use crate::types::error::{Error, Result};
use crate::types::format::Format;
use crate::types::progress::OnProgress;

/// Copies the store into a file of the latest format, which then takes its name in one step. Says
/// whether there was anything to do. After an error or a crash the name leads to one or the other.
pub(crate) fn upgrade(
    volume: &dyn Volume,
    settings: Settings,
    progress: Option<&OnProgress>,
) -> Result<bool> {
    let latest = Format::default();
    let format =
        |mut it: Database| Ok::<_, Error>(State::as_of_manifest(it.tables()?)?.header.format);
    let known = Database::open_read_only(volume, settings)?.map(format).transpose()?;
    if known == Some(latest) {
        return Ok(false);
    }
    Database::check_roots(volume, known.is_none())?;
    // Open for writing, so that nobody else writes to the old file before it has lost its name.
    let mut old = Database::open(volume, settings, known)?;
    let state = with_progress(Log::load_state(old.tables()?)?, progress, 1)?;
    if state.header.format == latest {
        return Ok(false);
    }
    copy(&state, latest, &state.manifest, volume, settings)?.publish(true)?;
    volume.sync_name()?;
    Ok(true)
}
