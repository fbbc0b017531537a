//! Opens the store's file again after a failure, and repairs it first if it is damaged.

use std::sync::Arc;
use std::time::Duration;

use super::commit::committer::emit_guarded;
use super::commit::condition::Trouble;
use super::commit::shared::Shared;
use super::commit::view::View;
use super::commit::writer::Writer;
use super::config::Config;
use super::upkeep::scheduler::Scheduler;
use crate::error::{Error, Refusal, Result, catch_panic};
use crate::events::event;
use crate::model::Backoff;
use crate::rebuild::repair::repair_in_place;
use crate::records::receipts::log::Log;
use crate::storage::volume::check_still_named;
use crate::storage::volume::is_out_of_room;
use crate::storage::{Database, OpenedFile, Settings, Volume};

/// A repair reads the whole file, so one that has failed or found nothing is not tried again at once.
const REPAIR_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// A repair cannot run while another process reads the file, so it is tried again after this long.
const WAIT_FOR_READERS: Duration = Duration::from_secs(1);

/// Decides when to reopen and repair the file, and does so. It runs under the writer lock.
pub(crate) struct Recoverer {
    volume: Arc<dyn Volume>,
    settings: Settings,
    /// Whether a failed try is repeated after a backoff. If not, it halts the store.
    keeps_trying: bool,
    /// The tries that have failed in a row.
    failures: u32,
    /// The earliest times for the next reopen and the next repair, by the monotonic clock.
    next_try: Duration,
    next_repair: Duration,
}

impl Recoverer {
    pub fn new(volume: Arc<dyn Volume>, config: &Config) -> Self {
        Self {
            volume,
            settings: Settings { check_pages: false, ..config.settings },
            keeps_trying: config.recovers,
            failures: 0,
            next_try: Duration::ZERO,
            next_repair: Duration::ZERO,
        }
    }

    /// Deals with the trouble if the time for a try has come, and says whether the file has been
    /// opened again.
    pub fn recover_if_due(
        &mut self,
        trouble: Trouble,
        writer: &mut Writer,
        scheduler: &mut Scheduler,
    ) -> bool {
        let now = writer.shared.clocks.source.elapsed();
        // With damage alone the store still works, so it is not interrupted until a repair is due.
        if now < self.next_try || (!trouble.has_failed && now < self.next_repair) {
            return false;
        }
        // A store that still works does not close its database for a repair that a reader would
        // prevent.
        if !trouble.has_failed && writer.file().is_in_use().unwrap_or(true) {
            self.next_repair = now + WAIT_FOR_READERS;
            return false;
        }
        // Planned upkeep holds snapshots of the database that is about to be closed.
        scheduler.reset();
        // An alarm carries no error, so describe it. If a commit has failed, the store keeps that
        // error as the cause instead.
        let cause = match trouble.has_failed {
            true => std::io::Error::other("the disk has failed a read or a checkpoint").into(),
            false => Error::damaged("a page or a record cannot be read"),
        };
        let Some(file) = writer.interrupt(cause) else { return false };
        // Ask again, because `interrupt` flushed the pending group, which may have met damage too.
        let is_damaged =
            writer.shared.condition.trouble().is_some_and(|trouble| trouble.is_damaged);
        let recovered = catch_panic(|| self.recover(&file, is_damaged, writer));
        match &recovered {
            Ok(()) => self.failures = 0,
            Err(error) if self.keeps_trying => {
                self.failures = self.failures.saturating_add(1);
                self.next_try = now + Backoff::default().wait(self.failures, None);
                writer.shared.note_upkeep_error(error.clone());
            }
            Err(error) => writer.halt(error.clone()),
        }
        recovered.is_ok()
    }

    /// Repairs the file if need be, reopens it and resumes the writer.
    fn recover(&mut self, file: &OpenedFile, is_damaged: bool, writer: &mut Writer) -> Result<()> {
        let is_unrepaired = is_damaged && !self.repair(file, &writer.shared);
        let (database, view) = match self.reopen(file) {
            // The damage has shown only on reopening, so no repair has been tried yet.
            Err(Error::Damaged(_)) if !is_damaged && self.repair(file, &writer.shared) => {
                self.reopen(file)?
            }
            reopened => reopened?,
        };
        // The store goes on with what it can read, and tries the repair again later.
        if is_unrepaired {
            database.alarms().damage.raise();
        }
        writer.resume(database, view);
        Ok(())
    }

    /// Opens a database on the file that the store has kept locked, and loads its indexes afresh.
    fn reopen(&self, file: &OpenedFile) -> Result<(Database, View)> {
        // The failure may have come between a compaction's rename and the sync of its directory.
        // Nothing may be committed to the new file until its name is durable.
        self.volume.sync_name()?;
        check_still_named(&*self.volume, file.disk())?;
        Database::check_roots(file)?;
        let mut database = Database::open(file, self.settings)?;
        let view = View::load(Log::load_state(database.tables()?)?)?;
        Ok((database, view))
    }

    /// Repairs the closed file unless it is too soon to try again, and returns whether it did.
    fn repair(&mut self, file: &OpenedFile, shared: &Shared) -> bool {
        if shared.clocks.source.elapsed() < self.next_repair {
            return false;
        }
        let repaired = repair_in_place(file, self.settings, &|_| shared.now());
        let rest = match &repaired {
            // This repair made progress, so further damage may be repaired at once.
            Ok(repair) if !repair.damage.is_empty() || repair.lost_receipts > 0 => Duration::ZERO,
            Err(Error::Refused { reason: Refusal::Locked, .. }) => WAIT_FOR_READERS,
            // The disk is failing, and `recover_if_due` already backs off for that.
            Err(Error::Io(io)) if !is_out_of_room(io) => Duration::ZERO,
            _ => REPAIR_AGAIN_AFTER,
        };
        self.next_repair = shared.clocks.source.elapsed() + rest;
        let repaired = repaired.inspect(|_repair| {
            emit_guarded(|| {
                event!(warn, damage = ?_repair.damage, "repaired");
            })
        });
        repaired
            .map(|repair| shared.note_repair(repair))
            .map_err(|error| shared.note_upkeep_error(error))
            .is_ok()
    }
}
