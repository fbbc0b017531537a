//! A sweep that the application or an operator asks for.

use std::time::Duration;

use super::budget::Room;
use super::writer::Writer;
use crate::receipts::log::Log;
use crate::receipts::retention::rebuild::Effort;
use crate::receipts::retention::stage::Ages;
use crate::state::seq::Seq;
use crate::time::timestamp::Now;
use crate::types::error::Result;
use crate::types::progress::Progress;
use crate::types::sweep::SweepReport;

/// A sweep to the end, which lets other work in between its steps.
pub(crate) struct FullSweep {
    /// Both fixed at the start, or a busy store with a short window would never finish.
    now: Now,
    end: Seq,
    /// The times recorded are in no order, so going by them takes a pass over the whole log.
    by_wall_clock: Option<Seq>,
    ages: Ages,
    receipts: u64,
    pub report: SweepReport,
}

impl FullSweep {
    /// How many are due is not known, so this counts towards all the receipts that there were.
    pub fn progress(&self) -> Progress {
        let SweepReport { compacted, tombstoned, forgotten, .. } = self.report;
        Progress {
            done: (compacted + tombstoned + forgotten).min(self.receipts),
            total: self.receipts,
        }
    }
}

impl Writer {
    pub fn begin_full_sweep(&mut self, ages: Ages) -> Result<FullSweep> {
        self.check_writable()?;
        self.commit();
        let state = self.shared.state()?;
        Ok(FullSweep {
            now: self.shared.now(),
            end: state.head.next,
            by_wall_clock: (ages == Ages::ByWallClock).then_some(Seq(0)),
            ages,
            receipts: Log(&state).count()?,
            report: SweepReport::default(),
        })
    }

    /// Takes one step, and says whether there may be more.
    pub fn continue_full_sweep(&mut self, sweep: &mut FullSweep) -> Result<bool> {
        self.commit();
        self.room = Room::Unknown;
        let FullSweep { now, end, ages, .. } = *sweep;
        let mut step = self.plan_rebuild(now, ages, Effort::Thrifty)?;
        if let (None, Some(next)) = (&step, sweep.by_wall_clock) {
            let reached;
            (step, reached) =
                self.plan_ageing(now, ages, |it| it.visit(next..end, Duration::ZERO))?;
            sweep.by_wall_clock = reached.more.then_some(reached.next);
        }
        if step.is_none() && ages == Ages::ByStoreTime {
            (step, ()) = self.plan_ageing(now, ages, |it| it.revisit_unpinned())?;
            if step.is_none() {
                (step, _) = self.plan_ageing(now, ages, |it| it.advance_cursors(end))?;
            }
        }
        // Last, so that a segment is rewritten once and not after each step.
        if step.is_none() && sweep.by_wall_clock.is_none() {
            step = self.plan_rebuild(now, ages, Effort::Thorough)?;
        }
        let more = step.is_some() || sweep.by_wall_clock.is_some();
        if let Some(step) = step {
            sweep.report.add(self.take_step(step)?);
        } else if !more {
            sweep.report.damaged += self.upkeep.damaged_segments.len() as u64;
        }
        Ok(more)
    }
}
