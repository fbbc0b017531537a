//! Opens the store's file again after a failure, and repairs it first if it is damaged.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::open::Config;
use crate::admin::repair::repair_in_place;
use crate::commit::publisher::tell;
use crate::commit::view::View;
use crate::events::event;
use crate::receipts::log::Log;
use crate::state::durable::State;
use crate::storage::alarms::Alarms;
use crate::storage::backend::is_out_of_room;
use crate::storage::database::Database;
use crate::storage::opened::OpenedFile;
use crate::storage::settings::Settings;
use crate::storage::volume::Volume;
use crate::types::backoff::Backoff;
use crate::types::error::{Error, Refusal, Result, catch_panic};

/// A repair reads the whole file, so one that has failed or found nothing is not tried again at once.
const REPAIR_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// It cannot run beside a reader in another process.
const WAIT_FOR_READERS: Duration = Duration::from_secs(1);

pub(crate) struct Recoverer {
    volume: Arc<dyn Volume>,
    settings: Settings,

    /// Whether it goes on trying, and deals with the disk's failures too.
    persists: bool,
    pub(super) alarms: Arc<Alarms>,
    failures: u32,
    /// By the monotonic clock.
    next_try: Duration,
    next_repair: Duration,
}

impl Recoverer {
    pub fn new(volume: Arc<dyn Volume>, config: &Config, state: &State) -> Self {
        Self {
            volume,
            settings: Settings { check_pages: false, ..config.settings },

            persists: config.recovers,
            alarms: state.tables.alarms().clone(),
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
}

impl Engine {
    /// Deals with a failure or with damage, if there is any and the time for a try has come. Says whether
    /// the file has been opened again.
    pub fn recover_if_due(&mut self) -> bool {
        let (recoverer, shared) = (&mut self.recoverer, &self.writer.shared);
        let is_damaged = recoverer.alarms.damage.is_raised();
        let has_failed =
            shared.is_interrupted() || (recoverer.persists && recoverer.alarms.failure.is_raised());
        if !has_failed && (!is_damaged || self.writer.check_writable().is_err()) {
            return false;
        }
        let now = shared.clocks.source.elapsed();
        if now < recoverer.next_try || (!has_failed && now < recoverer.next_repair) {
            return false;
        }
        if !has_failed && self.writer.file().is_in_use().unwrap_or(true) {
            recoverer.next_repair = now + WAIT_FOR_READERS;
            return false;
        }
        self.scheduler.start_afresh();
        let cause = || match has_failed {
            true => std::io::Error::other("the disk has failed a read").into(),
            false => Error::damaged("a page or a record cannot be read"),
        };
        let Some((cause, file)) = self.writer.interrupt(cause) else { return false };
        let recovered =
            catch_panic(|| self.recover(&file, is_damaged || matches!(*cause, Error::Damaged(_))));
        let recoverer = &mut self.recoverer;
        match recovered {
            Ok(()) => recoverer.failures = 0,
            Err(ref error) if recoverer.persists => {
                recoverer.failures = recoverer.failures.saturating_add(1);
                recoverer.next_try = now + Backoff::default().wait(recoverer.failures, None);
                self.writer.shared.note_upkeep_error(error.clone());
            }
            Err(ref error) => self.writer.halt(error.clone()),
        }
        recovered.is_ok()
    }

    fn recover(&mut self, file: &OpenedFile, is_damaged: bool) -> Result<()> {
        let is_left = is_damaged && !self.repair(file);
        let (database, view) = match self.recoverer.reopen(file) {
            Err(Error::Damaged(_)) if !is_damaged && self.repair(file) => {
                self.recoverer.reopen(file)?
            }
            reopened => reopened?,
        };
        self.recoverer.alarms = database.alarms().clone();
        if is_left {
            database.alarms().damage.raise();
        }
        self.budget.forget_measurement();
        self.writer.resume(database, view);
        Ok(())
    }

    /// Says whether it was done.
    fn repair(&mut self, file: &OpenedFile) -> bool {
        let (recoverer, shared) = (&mut self.recoverer, &self.writer.shared);
        if shared.clocks.source.elapsed() < recoverer.next_repair {
            return false;
        }
        let repaired = repair_in_place(file, recoverer.settings, &|_| shared.now());
        let rest = match &repaired {
            Ok(repair) if !repair.damage.is_empty() || repair.lost_receipts > 0 => Duration::ZERO,
            Err(Error::Refused { reason: Refusal::Locked, .. }) => WAIT_FOR_READERS,
            // The disk is failing, and recovery has its own waits.
            Err(Error::Io(io)) if !is_out_of_room(io) => Duration::ZERO,
            _ => REPAIR_AGAIN_AFTER,
        };
        recoverer.next_repair = shared.clocks.source.elapsed() + rest;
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
