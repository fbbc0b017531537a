//! Copies a state into a new file.

use std::mem::take;

use super::KINDS;
use crate::receipts::setbacks::Setbacks;
use crate::state::durable::State;
use crate::state::header::Header;
use crate::state::manifest::Manifest;
use crate::storage::area::Area;
use crate::storage::database::Database;
use crate::storage::edits::Edits;
use crate::storage::frame;
use crate::storage::records::Records;
use crate::storage::settings::Settings;
use crate::storage::volume::{Draft, Volume};
use crate::types::error::{Error, Result};
use crate::types::format::Format;

const COMMIT_BYTES: usize = 4 << 20;

/// Copies every record, in `format` and with `manifest` in place of the state's own. Damage stops the
/// copy, since fresh pages would hide it from redb's checksums.
pub(crate) fn copy(
    state: &State,
    format: Format,
    manifest: &Manifest,
    to: &dyn Volume,
    settings: Settings,
) -> Result<Box<dyn Draft>> {
    if let Some(name) = state.tables.foreign_table()? {
        return Err(Error::invalid(
            "store",
            format_args!("its file has a table {name:?} that a copy would leave out"),
        ));
    }
    let header = Header { format, ..state.header };
    let journal_bytes = (state.header.format == format).then_some(state.tables.journal_bytes());
    let blueprint = header.blueprint(settings.journal_bytes.or(journal_bytes))?;
    Database::build(
        to,
        blueprint,
        Settings { cache_bytes: 2 * COMMIT_BYTES, ..settings },
        |database| {
            for kind in KINDS {
                for &area in kind.areas() {
                    match kind
                        .upgraded(state, area, format)
                        .filter(|_| format != state.header.format)
                    {
                        Some(mut runs) => runs.try_for_each(|run| commit(database, area, run?))?,
                        None => copy_area(state, area, database)?,
                    }
                }
            }
            // These come last, so that a copy that is cut short is no store.
            let mut edits = Edits::default();
            let is_upgrade = format != state.header.format;
            let setbacks = if is_upgrade { Setbacks::find(state) } else { Setbacks::load(state) };
            setbacks?.add_edits(format, &mut edits);
            edits.put(Area::Meta, header.encode());
            Manifest { head: state.head, ..manifest.clone() }.add_edits(&mut edits);
            database.commit(&edits)
        },
    )
}

fn copy_area(state: &State, area: Area, to: &mut Database) -> Result<()> {
    let (mut records, mut bytes) = (Records::default(), 0);
    state.each_record(area, |key, value| {
        frame::open(area, key, value)?;
        records.push(key, value);
        bytes += key.len() + value.len() + 64;
        if bytes >= COMMIT_BYTES {
            bytes = 0;
            commit(to, area, take(&mut records))?;
        }
        Ok(())
    })?;
    if records.is_empty() { Ok(()) } else { commit(to, area, records) }
}

fn commit(to: &mut Database, area: Area, records: Records) -> Result<()> {
    let mut edits = Edits::default();
    edits.fill(area, records);
    to.commit(&edits)
}
