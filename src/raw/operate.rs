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
        self.walk_claims(Engine::expire_page)?;
        let lock = &self.worker()?.lock;
        let mut sweep = FullSweep::begin(&lock.acquire()?.writer.flush(), ages)?;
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
        let measured = self.worker()?.lock.acquire()?.writer.flush().measure();
        match measured {
            Err(Error::ReadOnly) => self.snapshot()?.state.tables.space_by_any_means(),
            measured => measured,
        }
    }
}
