//! Opens the store's file again after a failure, and repairs it first if it is damaged.

use std::sync::Arc;
use std::time::Duration;

use super::commit::committer::tell;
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
use crate::storage::volume::is_out_of_room;
use crate::storage::{Database, OpenedFile, Settings, Volume};

/// A repair reads the whole file, so one that has failed or found nothing is not tried again at once.
const REPAIR_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// It cannot run beside a reader in another process.
const WAIT_FOR_READERS: Duration = Duration::from_secs(1);

pub(crate) struct Recoverer {
    volume: Arc<dyn Volume>,
    settings: Settings,

    /// Whether it goes on trying. If not, a try that fails halts the store.
    persists: bool,

    failures: u32,
    /// By the monotonic clock.
    next_try: Duration,
    next_repair: Duration,
}

impl Recoverer {
    pub fn new(volume: Arc<dyn Volume>, config: &Config) -> Self {
        Self {
            volume,
            settings: Settings { check_pages: false, ..config.settings },

            persists: config.recovers,

            failures: 0,
            next_try: Duration::ZERO,
            next_repair: Duration::ZERO,
        }
    }

    fn reopen(&self, file: &OpenedFile) -> Result<(Database, View)> {
        self.volume.sync_name()?;
        Database::check_roots(file)?;
        let mut database = Database::open(file, self.settings)?;
        let view = View::load(Log::load_state(database.tables()?)?)?;
        Ok((database, view))
    }

    /// Deals with the trouble if the time for a try has come, and says whether the file has been opened again.
    pub fn recover_if_due(
        &mut self,
        trouble: Trouble,
        writer: &mut Writer,
        scheduler: &mut Scheduler,
    ) -> bool {
        let now = writer.shared.clocks.source.elapsed();
        if now < self.next_try || (!trouble.has_failed && now < self.next_repair) {
            return false;
        }
        // A store that still works does not close its database for a repair that a reader would prevent.
        if !trouble.has_failed && writer.file().is_in_use().unwrap_or(true) {
            self.next_repair = now + WAIT_FOR_READERS;
            return false;
        }
        scheduler.start_afresh();
        let cause = match trouble.has_failed {
            true => std::io::Error::other("the disk has failed a read or a checkpoint").into(),
            false => Error::damaged("a page or a record cannot be read"),
        };
        let Some(file) = writer.interrupt(cause) else { return false };
        // The group that was flushed on the way may have met damage of its own.
        let is_damaged =
            writer.shared.condition.trouble().is_some_and(|trouble| trouble.is_damaged);
        let recovered = catch_panic(|| self.recover(&file, is_damaged, writer));
        match &recovered {
            Ok(()) => self.failures = 0,
            Err(error) if self.persists => {
                self.failures = self.failures.saturating_add(1);
                self.next_try = now + Backoff::default().wait(self.failures, None);
                writer.shared.note_upkeep_error(error.clone());
            }
            Err(error) => writer.halt(error.clone()),
        }
        recovered.is_ok()
    }

    fn recover(&mut self, file: &OpenedFile, is_damaged: bool, writer: &mut Writer) -> Result<()> {
        let is_left = is_damaged && !self.repair(file, &writer.shared);
        let (database, view) = match self.reopen(file) {
            Err(Error::Damaged(_)) if !is_damaged && self.repair(file, &writer.shared) => {
                self.reopen(file)?
            }
            reopened => reopened?,
        };
        // The store goes on with what it can read, and tries the repair again later.
        if is_left {
            database.alarms().damage.raise();
        }
        writer.resume(database, view);
        Ok(())
    }

    /// Says whether it was done.
    fn repair(&mut self, file: &OpenedFile, shared: &Shared) -> bool {
        if shared.clocks.source.elapsed() < self.next_repair {
            return false;
        }
        let repaired = repair_in_place(file, self.settings, &|_| shared.now());
        let rest = match &repaired {
            Ok(repair) if !repair.damage.is_empty() || repair.lost_receipts > 0 => Duration::ZERO,
            Err(Error::Refused { reason: Refusal::Locked, .. }) => WAIT_FOR_READERS,
            // The disk is failing, and recovery has its own waits.
            Err(Error::Io(io)) if !is_out_of_room(io) => Duration::ZERO,
            _ => REPAIR_AGAIN_AFTER,
        };
        self.next_repair = shared.clocks.source.elapsed() + rest;
        let repaired = repaired.inspect(|_repair| {
            tell(|| {
                event!(warn, damage = ?_repair.damage, "repaired");
            })
        });
        repaired
            .map(|repair| shared.note_repair(repair))
            .map_err(|error| shared.note_upkeep_error(error))
            .is_ok()
    }
}
