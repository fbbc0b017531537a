//! The store's handle: retention, statistics and care of the file.

use std::sync::Arc;

use super::handle::{Open, Store};
use crate::admin::inspect;
use crate::engine::Engine;
use crate::kind::stats::Stats;
use crate::receipts::retention::forecast::forecast;
use crate::receipts::retention::stage::{Ages, Evaluator};
use crate::types::error::{Error, Result};
use crate::types::policy::Policy;
use crate::types::space::Space;
use crate::types::sweep::SweepReport;
use crate::upkeep::compaction::Compaction;
use crate::upkeep::full_sweep::FullSweep;

impl Store {
    /// The retention policy, as stored in the file.
    ///
    /// # Errors
    ///
    /// Only those that every method has.
    pub fn policy(&self) -> Result<Policy> {
        Ok(self.snapshot()?.state.manifest.policy.clone())
    }

    /// Changes the stored policy, and returns it as it now stands. It applies to the receipts
    /// that are already there too; what has expired stays expired. This is allowed even when the
    /// disk budget is used up.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) if a window is zero or shorter than the time for which
    /// detail is kept; [`OutcomeUnknown`](crate::Error::OutcomeUnknown) if the commit fails.
    pub fn update_policy(&self, update: impl FnOnce(Policy) -> Policy) -> Result<Policy> {
        self.worker()?.lock.acquire()?.update_policy(update)
    }

    /// Applies the policy to everything that is due now, in short steps that let other work in.
    /// A store does this [by itself](crate::Sweeping) unless told not to.
    ///
    /// # Errors
    ///
    /// Those of the [archive](crate::Options::archive), or of a read or a commit. The steps
    /// before the error stand, and the store is sound.
    pub fn sweep(&self, ages: Ages) -> Result<SweepReport> {
        self.walk_claims(Engine::expire_page)?;
        let lock = &self.worker()?.lock;
        let mut sweep = FullSweep::begin(&lock.acquire()?.writer.flush(), ages)?;
        while lock.acquire()?.continue_sweep(&mut sweep)? {
            self.0.progress.iter().for_each(|report| report(sweep.progress()));
            lock.give_way();
        }
        Ok(sweep.report)
    }

    /// What [`sweep`](Self::sweep) would do now. It changes nothing.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn sweep_dry_run(&self, ages: Ages) -> Result<SweepReport> {
        let (snapshot, now) = (self.long_read(1)?, self.worker()?.shared.now());
        forecast(Evaluator::new(&snapshot.state, now, ages))
    }

    /// Shrinks the file to what is live. Sweeps only free pages for reuse, so this is for when
    /// the store has become smaller for good. Operations wait until it ends.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::Error::Busy), [`Damaged`](crate::Error::Damaged) or
    /// [`Io`](crate::Error::Io); or [`Invalid`](crate::Error::Invalid) for a rewrite of a file that
    /// has a redb table of somebody else's. The store goes on as it was, unless the disk has failed for good.
    /// No failure or crash loses anything.
    pub fn compact(&self, how: Compaction) -> Result<()> {
        let Open { volume, settings, progress, .. } = &*self.0;
        self.worker()?.lock.acquire()?.compact(&**volume, *settings, how, progress.as_ref())
    }

    /// What the store holds, by stage. It reads the open work and what is due for a sweep.
    /// For figures to poll, see [`space`](Self::space) and
    /// [`counters`](Self::counters).
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn stats(&self) -> Result<Stats> {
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

    /// How much of its disk the store takes. It reads a few pages, whatever the store's size, so a
    /// daemon can poll it.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::Error::Io), or [`Halted`](crate::Error::Halted) if it has to commit to measure, as after a repair, and that fails.
    pub fn space(&self) -> Result<Space> {
        if let Some(space) = self.snapshot()?.state.tables.space()? {
            return Ok(space);
        }
        let measured = self.worker()?.lock.acquire()?.writer.flush().measure();
        match measured {
            Err(Error::ReadOnly) => self.snapshot()?.state.tables.space_by_any_means(),
            measured => measured,
        }
    }
}
