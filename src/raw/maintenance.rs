//! Retention, statistics, compaction, and finding and getting past damage.

use std::path::Path;
use std::sync::Arc;

use super::options::Options;
use super::store::{Open, Store};
use super::transfer::{Overwrite, write_file};
use crate::engine::config::Access;
use crate::engine::core::Engine;
use crate::engine::load;
use crate::engine::upkeep::compaction::Compaction;
use crate::engine::upkeep::sweep::FullSweep;
use crate::error::{Error, FileProblem, Result};
use crate::model::{Loss, LostIds, LostRows, Policy, Repair, Space, Stats, SweepReport};
use crate::rebuild::inspect;
use crate::rebuild::inspect::with_progress;
use crate::rebuild::salvage::salvage;
use crate::records::kind::Verification;
use crate::records::receipts::retention::forecast::forecast;
use crate::records::receipts::retention::stage::{Ages, Evaluator};
use crate::state::Manifest;
use crate::storage::{Draft, FileVolume, Retrying, Roots, Volume};

impl Store {
    /// As [`Store::policy`](crate::Store::policy).
    pub fn policy(&self) -> Result<Policy> {
        Ok(self.snapshot()?.state.manifest.policy.clone())
    }

    /// As [`Store::update_policy`](crate::Store::update_policy).
    pub fn update_policy(&self, update: Box<dyn FnOnce(Policy) -> Policy + '_>) -> Result<Policy> {
        self.worker()?.lock.acquire()?.update_policy(update)
    }

    /// As [`Store::sweep`](crate::Store::sweep).
    pub fn sweep(&self, ages: Ages) -> Result<SweepReport> {
        // Claims come first, since one that expires leaves a receipt for the sweep to age.
        self.walk_claims(Engine::expire_page)?;
        let lock = &self.worker()?.lock;
        while lock.acquire()?.clear_debris() {
            lock.give_way();
        }
        let mut sweep = FullSweep::begin(&lock.acquire()?.writer.flush(), ages)?;
        // The lock is taken for each step, and is free while progress is reported.
        while lock.acquire()?.continue_sweep(&mut sweep)? {
            self.0.progress.iter().for_each(|report| report(sweep.progress()));
            lock.give_way();
        }
        Ok(sweep.report)
    }

    /// As [`Store::sweep_dry_run`](crate::Store::sweep_dry_run).
    pub fn sweep_dry_run(&self, ages: Ages) -> Result<SweepReport> {
        let (snapshot, now) = (self.long_read(1)?, self.worker()?.shared.now());
        forecast(Evaluator::new(&snapshot.state, now, ages))
    }

    /// As [`Store::compact`](crate::Store::compact).
    pub fn compact(&self, how: Compaction) -> Result<()> {
        let Open { volume, settings, progress, .. } = &*self.0;
        self.worker()?.lock.acquire()?.compact(&**volume, *settings, how, progress.as_ref())
    }

    /// As [`Store::stats`](crate::Store::stats).
    pub fn stats(&self) -> Result<Stats> {
        // The store holds one reference itself. This is counted before the snapshot below is taken.
        let open_snapshots = Arc::strong_count(&self.0.snapshots) - 1;
        let (snapshot, shared) = (self.long_read(1)?, &self.worker()?.shared);
        let stats = inspect::stats(&snapshot.state, shared.now(), shared.clocks.report())?;
        Ok(Stats {
            format: self.0.format,
            file_bytes: self.disk()?.size()?,
            open_snapshots,
            ..stats
        })
    }

    /// As [`Store::space`](crate::Store::space).
    pub fn space(&self) -> Result<Space> {
        if let Some(space) = self.snapshot()?.state.tables.space()? {
            return Ok(space);
        }
        // redb's map of free pages is missing. A writer can commit to save it again, and a
        // read-only store has to measure the slow way.
        let measured = self.worker()?.lock.acquire()?.writer.flush().measure();
        match measured {
            Err(Error::ReadOnly) => self.snapshot()?.state.tables.space_or_scan(),
            measured => measured,
        }
    }

    /// As [`Store::verify`](crate::Store::verify).
    pub fn verify(&self) -> Result<Verification> {
        let mut found = Verification::default();
        let (state, roots) = {
            // The snapshot is taken after the lock, because taking the lock may start a repair,
            // which would close it.
            let mut engine = self.worker()?.lock.acquire()?;
            let mut writer = engine.writer.flush();
            // The checkpoint moves the journal's records into pages, so that the page check covers
            // them. Damage that it meets closes the file, so the rest is checked after the repair.
            if writer.check_writable().is_ok()
                && let Err(error) = writer.checkpoint()
            {
                found.note(Err(error.into_cause()))?;
                engine.recover_if_due();
            }
            // redb's own pages stay in place only while nothing writes. `Locked` means that a
            // writer in another process may have moved them, which is no sign of damage.
            match engine.writer.verify_roots() {
                Err(Error::UnusableFile { reason: FileProblem::Locked, .. }) => {}
                checked => found.note(checked)?,
            }
            let state = engine.writer.shared.state()?;
            let roots = state.tables.roots()?;
            // The lock is released at the end of this block, so the long read holds up no commit.
            (with_progress(state, self.0.progress.as_ref(), 2)?, roots)
        };
        // A read-only open repairs only a stand-in, so the damage that it found is still in the
        // file.
        let at_open = self
            .recovery()
            .repair
            .iter()
            .filter(|_| self.0.is_read_only)
            .flat_map(|repair| repair.damage.clone());
        for problem in at_open.chain(roots.problems()?) {
            found.note(Err(Error::Damaged(problem)))?;
        }
        inspect::verify_into(&state, &mut found)?;
        // The alarm makes a writable store repair itself when the writer lock is next taken.
        if !found.is_sound() {
            state.tables.alarms().damage.raise();
        }
        found.problems.extend(inspect::losses(&state, &found));
        Ok(found)
    }

    /// As [`Store::lost_rows`](crate::Store::lost_rows).
    pub fn lost_rows(&self) -> Result<Vec<LostRows>> {
        let state = self.snapshot()?.state;
        Ok(state
            .losses
            .rows
            .iter()
            .map(|span| LostRows::new(span, &state.manifest.schema))
            .collect())
    }

    /// As [`Store::accept_loss`](crate::Store::accept_loss).
    pub fn accept_loss(&self) -> Result<Option<Loss>> {
        Ok(self.worker()?.lock.acquire()?.accept_loss()?.0)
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
    /// [`Error::UnusableFile`] if the file is missing, locked, newer, unreadable or no store.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<Verification> {
        let (path, mut options) = (
            path.as_ref(),
            self.clone().any_schema().access(Access::ReadOnly).verify_on_open(false),
        );
        options.0.update_policy = None;
        let problem = match Store::open(path, &options) {
            Err(Error::UnusableFile { reason: FileProblem::Damaged(problem), .. }) => problem,
            store => return store?.verify(),
        };
        // The store does not open. Report why, together with any damaged pages that can still be
        // found.
        let mut found = Verification::default();
        let pages = load::pages_of(&retrying(path)?)
            .and_then(|pages| Ok(Roots::read(pages.disk)?.problems()?));
        pages
            .unwrap_or_default()
            .into_iter()
            .chain([problem])
            .try_for_each(|problem| found.note(Err(Error::Damaged(problem))))?;
        Ok(found)
    }

    /// Writes a sound store at `to` with all that can be read of the one at `from`, however
    /// damaged, and changes nothing in that. The new store has the current format, and a new epoch
    /// if anything is lost.
    ///
    /// An id that may have run is expired. It needs room for the new store.
    ///
    /// # Errors
    ///
    /// [`Error::UnusableFile`]: with [`FileProblem::LostIds`] unless those are accepted; or if `from` is
    /// missing, in use or no store, or `to` exists or is in use. Then `to` is as it was.
    pub fn salvage(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        overwrite: Overwrite,
        lost_ids: LostIds,
    ) -> Result<Repair> {
        let (from, mut report) = (from.as_ref(), Repair::default());
        let source = retrying(from).map_err(|error| Error::from(error).opening(from))?;
        write_file(to.as_ref(), overwrite, |volume| {
            let salvaged = self.salvage_between(&source, volume, lost_ids);
            let draft;
            (draft, report) = salvaged.map_err(|error| {
                // An I/O error is left for `write_file`, which names the new file.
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
        let (config, remains) = (&self.0, load::lock_and_read_remains(from, self.0.settings)?);
        let (draft, clocks) = (to.draft()?, |saved: &Manifest| config.read_clocks(saved));
        let salvaged = salvage(
            &remains,
            draft.disk(),
            Some(lost_ids),
            config.settings,
            &*config.clock,
            &clocks,
        );
        Ok((draft, salvaged?))
    }
}

/// The file at `path`, whose bad blocks read as zeros.
fn retrying(path: &Path) -> std::io::Result<impl Volume + use<>> {
    Ok(Retrying::new(Arc::new(FileVolume::new(path)?) as Arc<dyn Volume>))
}
