//! Brings a running store back after a failure or damage, by the same [ladder](super::ladder) that
//! an open climbs. It decides when to try, and keeps the file locked throughout.

use std::sync::Arc;
use std::time::Duration;

use super::commit::condition::Trouble;
use super::commit::shared::Shared;
use super::commit::writer::Writer;
use super::config::Config;
use super::ladder::{self, Loaded, Rungs};
use super::load::read_remains;
use super::upkeep::scheduler::Scheduler;
use crate::error::{Error, FileProblem, Result, catch_panic};
use crate::model::{Backoff, Repair};
use crate::rebuild::repair::repair_in_place;
use crate::storage::volume::{check_still_named, has_bad_blocks};
use crate::storage::{OpenedFile, Scratch, Settings, Volume};

/// A repair reads the whole file, so one that has had no room or found nothing is not tried again at
/// once.
const REPAIR_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// A repair cannot run while another process reads the file, so it is tried again after this long.
const WAIT_FOR_READERS: Duration = Duration::from_secs(1);
/// What has failed for lack of room is tried again as soon as the disk has gained this much.
const WORTH_A_TRY_BYTES: u64 = 64 << 10;

/// Decides when to reopen and repair the file, and does so. It runs under the writer lock.
pub(crate) struct Recoverer {
    volume: Arc<dyn Volume>,
    config: Config,
    /// The tries that have failed in a row.
    failures: u32,
    /// The earliest times for the next reopen and the next repair, by the monotonic clock.
    next_try: Duration,
    next_repair: Duration,
    /// The disk's free bytes, if the last try had too little room.
    too_few_bytes: Option<u64>,
}

impl Recoverer {
    pub fn new(volume: Arc<dyn Volume>, config: &Config) -> Self {
        let settings = Settings { check_pages: false, ..config.settings };
        Self {
            volume,
            // A store that is running has the schema that it needs.
            config: Config { settings, migrations: None, ..config.clone() },
            failures: 0,
            next_try: Duration::ZERO,
            next_repair: Duration::ZERO,
            too_few_bytes: None,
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
        if !self.is_due(trouble, now, writer) {
            return false;
        }
        // Planned upkeep holds snapshots of the database that is about to be closed.
        scheduler.reset();
        // What is in memory is about to be read back from the journal, which may be damaged too. A
        // failure here only starts the recovery.
        if !trouble.has_failed {
            let mut writer = writer.flush();
            let _recovering_anyway = writer.repeat_last().and_then(|()| writer.checkpoint());
        }
        // An alarm carries no error, so describe it. If a commit has failed, the store keeps that
        // error as the cause instead.
        let cause = match trouble.is_damaged {
            true => Error::damaged("a page or a record cannot be read"),
            false => std::io::Error::other("the disk has failed a read or a checkpoint").into(),
        };
        let Some(file) = writer.interrupt(cause) else { return false };
        if let Err(gone) = check_still_named(&*self.volume, file.disk()) {
            writer.halt(gone.into());
            return false;
        }
        let Err(error) = catch_panic(|| self.recover(&file, now, writer)) else {
            self.failures = 0;
            return true;
        };
        self.failures = self.failures.saturating_add(1);
        self.next_try = now + Backoff::default().wait(self.failures, None);
        if error.is_out_of_room() {
            self.too_few_bytes = Some(file.disk().free_bytes().unwrap_or(u64::MAX));
        }
        writer.shared.note_upkeep_error(error.clone());
        writer.shared.condition.note_failed_recovery(error);
        false
    }

    fn is_due(&mut self, trouble: Trouble, now: Duration, writer: &Writer) -> bool {
        let has_gained = |&mut was: &mut u64| {
            writer
                .disk()
                .free_bytes()
                .is_none_or(|free| free >= was.saturating_add(WORTH_A_TRY_BYTES))
                && was != u64::MAX
        };
        if self.too_few_bytes.take_if(has_gained).is_some() {
            (self.next_try, self.next_repair) = (now, now);
        }
        // Damage that keeps the store from working does not wait, unless it is for room.
        if (trouble.has_failed || writer.is_stalled()) && self.too_few_bytes.is_none() {
            self.next_repair = self.next_repair.min(now + WAIT_FOR_READERS);
        }
        if now < self.next_try || trouble.has_failed {
            return now >= self.next_try;
        }
        // With damage alone the store still works. It is not interrupted for a repair that is not
        // due, or that a reader would prevent.
        if now >= self.next_repair && writer.file().is_in_use().unwrap_or(true) {
            self.next_repair = now + WAIT_FOR_READERS;
        }
        now >= self.next_repair
    }

    /// Climbs the ladder, and resumes the writer.
    fn recover(&mut self, file: &OpenedFile, now: Duration, writer: &mut Writer) -> Result<()> {
        let shared = writer.shared.clone();
        let settings = Settings { answered: writer.answered(), ..self.config.settings };
        let rungs = Running {
            file,
            volume: &*self.volume,
            config: &self.config,
            settings,
            shared: &shared,
        };
        // The failure may have come between a compaction's rename and the sync of its directory.
        // Nothing may be committed to the new file until its name is durable.
        self.volume.sync_name()?;
        // Ask again, because `interrupt` flushed the pending group, which may have met damage too.
        let is_damaged = shared.condition.trouble().is_some_and(|trouble| trouble.is_damaged);
        // If the file cannot be repaired now, the store goes on with what it can read.
        let unrepaired = || rungs.open().inspect(|loaded| loaded.database.alarms().damage.raise());
        let Loaded { mut database, view, .. } = match is_damaged {
            false => ladder::climb(&rungs)?,
            true if now < self.next_repair && self.too_few_bytes.is_some() => {
                unrepaired().map_err(|_| std::io::Error::from(std::io::ErrorKind::StorageFull))?
            }
            true => {
                self.too_few_bytes = None;
                ladder::climb_from_repair(&rungs).or_else(|error| {
                    shared.note_upkeep_error(error.clone());
                    self.next_repair = now + wait_after(&error);
                    self.too_few_bytes = error
                        .is_out_of_room()
                        .then(|| file.disk().free_bytes().unwrap_or(u64::MAX));
                    unrepaired().map_err(|_| error)
                })?
            }
        };
        if let Some(repair) = database.recovery.repair.take() {
            if repair == Repair::default() {
                self.next_repair = now + REPAIR_AGAIN_AFTER;
            }
            shared.note_repair(repair);
        }
        let is_replaced = !database.opened.is_same_as(file);
        writer.resume(database, view);
        // As after a compaction, a failure now is recovered from on the new file.
        if is_replaced {
            writer.flush().with_file(|_| Ok(self.volume.sync_name()?))?;
        }
        Ok(())
    }
}

/// How long a store that works waits to repair its file, after a repair has failed with this error.
fn wait_after(error: &Error) -> Duration {
    match error {
        Error::UnusableFile { reason: FileProblem::Locked, .. } => WAIT_FOR_READERS,
        Error::Io(_) if !error.is_out_of_room() => WAIT_FOR_READERS,
        _ => REPAIR_AGAIN_AFTER,
    }
}

/// The file of a running store, whose database is closed and whose locks are kept.
struct Running<'a> {
    file: &'a OpenedFile,
    volume: &'a dyn Volume,
    config: &'a Config,
    settings: Settings,
    shared: &'a Shared,
}

impl Rungs for Running<'_> {
    fn open(&self) -> Result<Loaded> {
        Loaded::from_file(self.file, self.settings)
    }

    fn has_bad_blocks(&self) -> bool {
        has_bad_blocks(self.file.disk())
    }

    fn repair(&self) -> Result<Repair> {
        repair_in_place(self.file, self.settings, &|_| self.shared.now())
    }

    fn rebuild(&self) -> Result<Loaded> {
        let _lock = self.file.lock_unless_kept()?;
        let scratch = Scratch::unlocked(self.file.shared_disk())?;
        let remains = read_remains(self.file, scratch, self.settings)?;

        ladder::rebuild(
            &remains,
            self.volume,
            self.config,
            &|_| self.shared.now(),
            self.file.disk(),
        )
    }
}
