//! The store's handle: finding damage, and getting past it.

use std::path::Path;

use super::handle::Store;
use super::options::Options;
use super::transfer::{Overwrite, write_file};
use crate::admin::inspect;
use crate::admin::progress::with_progress;
use crate::engine::load;
use crate::engine::open::Access;
use crate::kind::verification::Verification;
use crate::storage::filesystem::FileVolume;
use crate::storage::pages::survey::Roots;
use crate::storage::volume::{Draft, Volume};
use crate::types::error::{Error, Refusal, Result};
use crate::types::repair::{LostIds, LostRows, Repair};

impl Store {
    /// As [`Store::verify`](crate::Store::verify).
    pub fn verify(&self) -> Result<Verification> {
        let mut found = Verification::default();
        let (state, roots) = {
            // Taking the lock may start a repair, which would close a snapshot from before.
            let mut engine = self.worker()?.lock.acquire()?;
            let mut writer = engine.writer.flush();
            if writer.check_writable().is_ok() {
                writer.checkpoint()?;
            }
            // Only with the writer at rest do redb's own pages stay where they are.
            match engine.writer.verify_roots() {
                Err(Error::Refused { reason: Refusal::Locked, .. }) => {}
                checked => found.note(checked)?,
            }
            let state = engine.writer.shared.state()?;
            let roots = state.tables.roots()?;
            (with_progress(state, self.0.progress.as_ref(), 2)?, roots)
        };
        let at_open = self
            .recovery()
            .repair
            .iter()
            .filter(|_| self.0.is_read_only)
            .flat_map(|it| it.damage.clone());
        for problem in at_open.chain(roots.problems()?) {
            found.note(Err(Error::Damaged(problem)))?;
        }
        inspect::verify_into(&state, &mut found)?;
        if !found.is_sound() {
            state.tables.alarms().damage.raise();
        }
        found.problems.extend(inspect::losses(&state, &found));
        Ok(found)
    }

    /// As [`Store::lost_rows`](crate::Store::lost_rows).
    pub fn lost_rows(&self) -> Result<Vec<LostRows>> {
        Ok(self.snapshot()?.state.losses.rows.iter().map(LostRows::from).collect())
    }

    /// As [`Store::clear_lost_rows`](crate::Store::clear_lost_rows).
    pub fn clear_lost_rows(&self, rows: &LostRows) -> Result<()> {
        self.worker()?.lock.acquire()?.clear_lost_rows(rows)
    }
}

impl Options {
    /// As [`Store::verify`], for a store that need not open. It repairs nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the file is missing, locked, newer, unreadable or no store.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<Verification> {
        let (path, mut options) = (
            path.as_ref(),
            self.clone().any_schema().access(Access::ReadOnly).verify_on_open(false),
        );
        options.0.update_policy = None;
        let problem = match Store::open(path, &options) {
            Err(Error::Refused { reason: Refusal::Damaged(problem), .. }) => problem,
            store => return store?.verify(),
        };
        let mut found = Verification::default();
        let pages = load::pages_of(&FileVolume::new(path)?)
            .and_then(|pages| Ok(Roots::read(pages.disk)?.problems()?));
        pages
            .unwrap_or_default()
            .into_iter()
            .chain([problem])
            .try_for_each(|it| found.note(Err(Error::Damaged(it))))?;
        Ok(found)
    }

    /// Writes a sound store at `to` with all that can be read of the one at `from`, however damaged, and
    /// changes nothing in that. The new store has the current format, and a new epoch if anything is lost.
    ///
    /// An id that may have run is expired. It needs room for the new store.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`]: with [`Refusal::LostIds`] unless those are accepted; or if `from` is missing, in use
    /// or no store, or `to` exists or is in use. Then `to` is as it was.
    pub fn salvage(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        overwrite: Overwrite,
        lost_ids: LostIds,
    ) -> Result<Repair> {
        let (from, mut report) = (from.as_ref(), Repair::default());
        let source = FileVolume::new(from).map_err(|error| Error::from(error).opening(from))?;
        write_file(to.as_ref(), overwrite, |volume| {
            let salvaged = self.salvage_between(&source, volume, lost_ids);
            let draft;
            (draft, report) = salvaged.map_err(|error| {
                if matches!(error, Error::Io(_)) { error } else { error.opening(from) }
            })?;
            Ok(draft)
        })?;
        Ok(report)
    }

    pub(crate) fn salvage_between(
        &self,
        from: &dyn Volume,
        to: &dyn Volume,
        lost_ids: LostIds,
    ) -> Result<(Box<dyn Draft>, Repair)> {
        load::salvage_into(&load::read_remains(from, self.0.settings)?, to, lost_ids, &self.0)
    }
}
