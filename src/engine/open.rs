//! Opens a store, and creates it if need be.

use std::io;
use std::sync::Arc;

use super::commit::condition::ConditionCell;
use super::commit::shared::Shared;
use super::commit::writer::Writer;
use super::config::{Access, Config};
use super::core::Engine;
use super::ladder::Loaded;
use super::load;
use super::recovery::Recoverer;
use super::upkeep::budget::Budget;
use super::upkeep::compaction::Compaction;
use super::upkeep::erasure::Eraser;
use super::upkeep::scheduler::{STEPS_IN_A_ROW, Scheduler, run_upkeep};
use super::upkeep::scrub::Scrubber;
use super::upkeep::sweep::Sweeper;
use crate::error::{Error, Result, catch_panic};
use crate::events::event;
use crate::model::id::random;
use crate::model::{Epoch, Policy};
use crate::state::{Header, Manifest};
use crate::storage::superblock::journal_bytes_within;
use crate::storage::{Database, Edits, Settings, TableId, Volume};

/// How often an open is tried while the disk keeps failing in the same place.
const TRIES: usize = 3;
/// A run of bad blocks shows one at a time, and this many tries use up the spares.
const MOST_TRIES: usize = 64;

/// Builds an engine on the volume. No other thread can use it until this returns.
pub(crate) fn open(volume: &Arc<dyn Volume>, config: &Config) -> Result<Engine> {
    config.validate()?;
    let bad_blocks = || Some(volume.open(false).ok()??.bad_blocks()?.seen());
    let (mut retries, mut all_retries, mut seen) = (1..TRIES, 1..MOST_TRIES, 0);
    // A try that fails may have stored the updated policy, so the next must not update that again.
    let mut updated_policy = None;
    loop {
        match open_once(volume, config, &mut updated_policy) {
            Err(error) if error.is_out_of_room() => return Err(Error::Full),
            Err(error @ (Error::Io(_) | Error::Recovering(_) | Error::CommitUncertain(_))) => {
                if let Some(more) = bad_blocks().filter(|&count| count > seen) {
                    (retries, seen) = (0..TRIES, more);
                }
                retries.next().and(all_retries.next()).ok_or(error)?;
            }
            opened => return opened,
        }
    }
}

fn open_once(
    shared_volume: &Arc<dyn Volume>,
    config: &Config,
    updated_policy: &mut Option<Policy>,
) -> Result<Engine> {
    let volume = &**shared_volume;
    if config.access == Access::Create && volume.open(false)?.is_none() {
        create(volume, config, updated_policy)?;
    }
    let Loaded { database, view, format } = load::load(volume, config)?;
    // A crash erases nothing.
    let eraser = Eraser::new(
        view.state.manifest.saved_time.time,
        !database.was_closed || database.recovery.replayed_commits > 0,
        database.recovery.converted_from.is_some(),
    );
    let scrubber = Scrubber::new(&view.state);
    let recoverer = Recoverer::new(shared_volume.clone(), config);
    let shared = Arc::new(Shared::new(
        ConditionCell::new(&database),
        view,
        config.limits,
        config.clock.clone(),
        config.gap_limit,
        config.explains,
    ));
    if let Some(_format) = database.recovery.converted_from {
        event!(info, format = _format, "converted");
    }
    if database.recovery.dropped_last_commit {
        event!(warn, "the journal ended in an incomplete commit, which was dropped");
    }
    let mut engine = Engine {
        recovery: database.recovery.clone(),
        format,
        #[cfg(feature = "http-server")]
        is_inherited: shared.state()?.header.is_inherited,
        writer: Writer::new(shared.clone(), database, shared_volume.clone())?,
        recoverer,
        may_have_parted: false,
        is_resuming: false,
        seed: config.settings.seed,
        expiry: Default::default(),
        scheduler: Scheduler::new(
            config.sweeping,
            Sweeper::new(config.archive.clone(), config.settings.runner),
            eraser,
            scrubber,
            config.settings,
        ),
        budget: Budget::of(&shared)?,
    };
    if config.access != Access::ReadOnly {
        engine.take_over()?;
    }
    // Read the clocks once, even in a read-only store, to account for the time that it was closed.
    // That must follow `take_over`, which tells them of a restore.
    engine.scheduler.scrubber.begin(shared.now().store);
    // The policy changes before any sweep, which would drop receipts by the old one.
    if let Some(update) = &config.update_policy {
        engine
            .update_policy(|stored| updated_policy.get_or_insert_with(|| update(stored)).clone())?;
    }
    while engine.scheduler.sweeps() && engine.clear_debris() {}
    engine.migrate(config.migrations.as_deref().unwrap_or_default(), config.progress.as_ref())?;
    // Catch up on a bounded amount of upkeep. A failure here does not fail the open, and any damage
    // that it meets is repaired just below.
    run_upkeep(&mut engine.writer, |writer| {
        engine.scheduler.seal_full_tails(writer)?;
        engine.scheduler.sweep(writer, STEPS_IN_A_ROW)
    });
    engine.scheduler.erase_if_due(&mut engine.writer);
    engine.scheduler.scrub_if_due(&engine.writer);
    engine.recover_if_due();
    shrink_journal(&mut engine, volume, config);
    Ok(engine)
}

/// Rewrites a store whose journal is far too large for the disk budget that it has been given since it
/// was made. Such a budget is small, so that is quick, and no snapshot is open yet.
fn shrink_journal(engine: &mut Engine, volume: &dyn Volume, config: &Config) {
    let is_oversized = engine.writer.shared.state().is_ok_and(|state| {
        let (wanted, own) = (state.manifest.policy.disk_budget(), state.tables.journal_bytes());
        journal_bytes_within(wanted).is_some_and(|wanted| 2 * wanted <= own)
    });
    if is_oversized && config.settings.journal_bytes.is_none() && engine.scheduler.sweeps() {
        let _tried_again_at_the_next_open =
            engine.compact(volume, config.settings, Compaction::Rewrite, None);
    }
}

/// Builds an empty store under another name and then moves it into place, so that a crash leaves
/// either no store or a whole one.
fn create(volume: &dyn Volume, config: &Config, updated_policy: &mut Option<Policy>) -> Result<()> {
    let (store_id, salt, epoch) = match config.settings.seed {
        Some(seed) => {
            (u128::from(seed).to_le_bytes(), u128::from(seed).to_be_bytes(), seed.to_be_bytes())
        }
        None => (random()?, random()?, random()?),
    };
    let header =
        Header { is_inherited: false, ..Header::new(store_id, salt, config.segment_entries)? };
    // The update is made here, since the size of the journal depends on its disk budget.
    let initial = &config.initial_policy;
    let policy = match &config.update_policy {
        Some(update) => catch_panic(|| update(initial.clone()).succeeding(initial))?,
        None => initial.clone(),
    };
    let journal_bytes =
        config.settings.journal_bytes.or(journal_bytes_within(policy.disk_budget()));
    let mut edits = Edits::default();
    edits.put(TableId::Meta, header.encode());
    let mut manifest = Manifest::new(Epoch(epoch), config.clock.wall());
    manifest.set_policy(policy.clone());
    manifest.add_edits(&mut edits);
    let draft = volume.draft()?;
    Database::build(
        draft.disk(),
        header.encode().1,
        Settings { journal_bytes, ..config.settings },
        |database| database.commit(&edits),
    )?;
    match draft.publish(false) {
        // Another process has created the store meanwhile, and the caller opens that one.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        published => {
            *updated_policy = Some(policy);
            Ok(published?)
        }
    }
}
