//! Resumes work on a file that may lack commits which its clients have seen: a restored backup, or
//! a store that may have lost the end of its journal.

use super::commit::group::Plan;
use super::core::Engine;
use crate::clock::Origin;
use crate::error::{Error, Result};
use crate::model::Epoch;
use crate::model::id::random;
use crate::state::Manifest;
use crate::storage::lost_end;

impl Engine {
    /// Takes the file over from whoever wrote it last. It must be called before the clocks are
    /// first read.
    pub(super) fn take_over(&mut self) -> Result<()> {
        let has_parted = self.has_parted()?;
        self.writer.shared.clocks.take_over(has_parted);
        let taken = if has_parted { self.resume() } else { self.lapse_claims(false) };
        // A store with no room still opens, and replays. Leases then end by themselves.
        if matches!(taken, Err(Error::Full)) {
            self.may_have_parted = has_parted;
            return Ok(());
        }
        taken
    }

    /// Resumes the store if a recovery has lost commits. No new work may be staged until this has
    /// succeeded.
    pub(super) fn resume_if_parted(&mut self) -> Result<()> {
        if self.is_resuming || !std::mem::take(&mut self.may_have_parted) {
            return Ok(());
        }
        let resumed = self.has_parted().and_then(|has_parted| {
            if !has_parted {
                return Ok(());
            }
            self.budget.disk.end_stall(&mut self.writer)?;
            self.writer.shared.clocks.take_over(true);
            self.resume()
        });
        self.may_have_parted |= resumed.is_err();
        resumed
    }

    fn has_parted(&self) -> Result<bool> {
        let state = self.writer.shared.state()?;
        Ok(state.manifest.origin.is_yet_to_resume() || lost_end::is_noted(&state.tables)?)
    }

    fn resume(&mut self) -> Result<()> {
        // This comes before the manifest says that the restore is dealt with, so that after a crash
        // between the two the next open does both again.
        self.is_resuming = true;
        let lapsed = self.lapse_claims(true);
        self.is_resuming = false;
        lapsed?;
        let (seed, mut writer) = (self.seed, self.writer.flush());
        let (state, now) = (writer.shared.state()?, writer.shared.now());
        let has_lost_end = lost_end::is_noted(&state.tables)?;
        // A restore has given its copy a new epoch already. A backup that is opened for writing as it
        // is gets one here, since its history parts from the original's.
        let epoch = match state.manifest.origin {
            Origin::Backup => Epoch(random()?),
            _ if has_lost_end => state.manifest.epoch.after_loss(seed)?,
            _ => state.manifest.epoch,
        };
        let origin = Origin::Resumed { wall: now.wall.unix_millis(), store: now.store };
        let mut plan = Plan::from(Manifest { epoch, origin, ..Manifest::clone(&state.manifest) });
        if has_lost_end {
            lost_end::remove(&mut plan.edits);
        }
        drop(state);
        writer.commit(plan)
    }
}
