//! Shrinks the file.

use super::budget::Room;
use super::view::View;
use super::writer::Writer;
use crate::admin::copy::copy;
use crate::admin::progress::with_progress;
use crate::receipts::log::Log;
use crate::state::durable::State;
use crate::storage::database::{Database, Settings};
use crate::storage::volume::Volume;
use crate::sync::write;
use crate::types::error::{Error, Result};
use crate::types::progress::OnProgress;

/// How [`Store::compact`](crate::Store::compact) shrinks the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compaction {
    /// Copies what is live into a new file, which then takes the old one's place. Nothing that a
    /// sweep has dropped is in the new file. It needs room for the copy, and snapshots taken
    /// before it are closed.
    #[default]
    Rewrite,
    /// Moves pages within the file, so it needs little room. Dropped bytes may linger in free
    /// pages, and no snapshot may be open.
    InPlace,
}

impl Writer {
    pub fn compact(
        &mut self,
        volume: &dyn Volume,
        settings: Settings,
        how: Compaction,
        progress: Option<&OnProgress>,
    ) -> Result<()> {
        self.check_writable()?;
        self.commit();
        self.room = Room::Unknown;
        match how {
            Compaction::InPlace => self.without_view(|database| match database.compact() {
                Err(Error::Busy) => Ok(Err(Error::Busy)),
                compacted => compacted.map(Ok),
            })?,
            Compaction::Rewrite => {
                let state = with_progress(self.shared.state()?, progress, 1)?;
                let draft = copy(&state, &state.manifest, volume, settings)?;
                drop(state);
                self.without_view(|database| {
                    // The old file stays locked until the new one has its name.
                    draft.publish(true)?;
                    *database =
                        Database::open(volume, Settings { check_pages: false, ..settings })?;
                    Ok(())
                })
            }
        }
    }

    /// Runs `act` with readers shut out and the writer's own snapshot closed. A failure halts the
    /// store, since it leaves no telling which file the handle is on.
    fn without_view<T>(&mut self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let shared = self.shared.clone();
        let mut slot = write(&shared.view);
        slot.as_ref().map_err(Clone::clone)?;
        let View { state, index, claims } = std::mem::replace(&mut *slot, Err(Error::Closed))?;
        let State { tables, header, manifest, head, .. } = state;
        drop(tables);
        let acted = act(&mut self.database).and_then(|done| {
            let found = Log::load_state(self.database.tables()?)?;
            // Another process can slip in between a rename and the lock that follows it.
            if (
                found.head,
                &found.manifest.segments,
                found.manifest.retired,
                &found.manifest.policy,
            ) != (head, &manifest.segments, manifest.retired, &manifest.policy)
            {
                return Err(Error::Busy);
            }
            *slot = Ok(View { state: State { header, manifest, ..found }, index, claims });
            Ok(done)
        });
        drop(slot);
        acted.map_err(|error| Error::Halted(self.halt(error)))
    }
}
