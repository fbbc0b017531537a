//! A sweep that the application or an operator asks for.

use std::time::Duration;

use super::steps::Sweeper;
use crate::commit::writer::Flushed;
use crate::receipts::log::Log;
use crate::receipts::retention::rebuild::Effort;
use crate::receipts::retention::stage::Ages;
use crate::state::seq::Seq;
use crate::time::now::Now;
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
    resumptions: u32,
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

    pub fn begin(writer: &Flushed<'_>, ages: Ages) -> Result<Self> {
        writer.check_writable()?;
        let state = writer.shared.state()?;
        Ok(Self {
            now: writer.shared.now(),
            end: state.head.next,
            by_wall_clock: (ages == Ages::ByWallClock).then_some(Seq(0)),
            ages,
            receipts: Log(&state).count()?,
            resumptions: 0,
            report: SweepReport::default(),
        })
    }

    /// Whether it is to go on now that the store has recovered. A disk that keeps failing ends it.
    pub fn may_resume(&mut self) -> bool {
        self.resumptions += 1;
        self.by_wall_clock = (self.ages == Ages::ByWallClock).then_some(Seq(0));
        self.resumptions <= 3
    }

    /// Takes one step, and says whether there may be more.
    pub fn step(&mut self, writer: &mut Flushed<'_>, sweeper: &mut Sweeper) -> Result<bool> {
        let Self { now, end, ages, .. } = *self;
        let mut step = sweeper.plan_rebuild(writer, now, ages, Effort::Thrifty)?;
        if let (None, Some(next)) = (&step, self.by_wall_clock) {
            let reached;
            (step, reached) =
                sweeper.plan_ageing(writer, now, ages, |it| it.visit(next..end, Duration::ZERO))?;
            self.by_wall_clock = reached.more.then_some(reached.next);
        }
        if step.is_none() && ages == Ages::ByStoreTime {
            (step, ()) = sweeper.plan_ageing(writer, now, ages, |it| it.revisit_unpinned())?;
            if step.is_none() {
                (step, _) = sweeper.plan_ageing(writer, now, ages, |it| it.advance_cursors(end))?;
            }
        }
        // Last, so that a segment is rewritten once and not after each step.
        if step.is_none() && self.by_wall_clock.is_none() {
            step = sweeper.plan_rebuild(writer, now, ages, Effort::Thorough)?;
        }
        let more = step.is_some() || self.by_wall_clock.is_some();
        if let Some(report) = sweeper.take(writer, step)? {
            self.report.add(report);
        } else if !more {
            writer.checkpoint()?;
            self.report.damaged += sweeper.damaged_segments.len() as u64;
        }
        Ok(more)
    }
}
