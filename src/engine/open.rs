//! Opens a store, and creates it if need be.

use std::fmt::Debug;
use std::hash::Hash;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::load::Loaded;
use super::recovery::Recoverer;
use super::{Engine, load, migrate};
use crate::commit::condition::ConditionCell;
use crate::commit::migration::Migration;
use crate::commit::shared::Shared;
use crate::commit::writer::Writer;
use crate::events::event;
use crate::receipts::packing::PACKER;
use crate::state::header::Header;
use crate::state::manifest::Manifest;
use crate::storage::area::Area;
use crate::storage::database::Database;
use crate::storage::edits::Edits;
use crate::storage::layout::ring_blocks;
use crate::storage::settings::Settings;
use crate::storage::volume::Volume;
use crate::time::clock::{Clock, SystemClock};
use crate::time::now::Now;
use crate::time::origin::Origin;
use crate::types::error::Result;
use crate::types::id::random;
use crate::types::limits::Limits;
use crate::types::policy::Policy;
use crate::types::progress::OnProgress;
use crate::types::receipt::Epoch;
use crate::types::repair::LostIds;
use crate::upkeep::budget::Budget;
use crate::upkeep::scheduler::{STEPS_IN_A_ROW, Scheduler, Sweeping, in_background};
use crate::upkeep::steps::{Archive, Sweeper};

/// What an open may do to the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Read and write it, and create it if it is missing.
    #[default]
    Create,
    /// Read and write it, if it is there.
    Existing,
    /// Read it as it stands now, beside other readers or a writer. A file of an older format is not converted. One
    /// of the current format that a crash has left to be recovered is recovered first, which takes leave to write it.
    ReadOnly,
}

#[derive(Clone)]
pub(crate) struct Config {
    pub access: Access,
    pub settings: Settings,

    pub recovers: bool,
    pub explains: bool,
    pub salvages: Option<LostIds>,
    pub limits: Limits,
    pub clock: Arc<dyn Clock>,
    pub gap_limit: Duration,
    pub sweeping: Sweeping,
    pub archive: Option<Archive>,
    pub initial_policy: Policy,
    /// `None` takes a store of any schema as it is.
    pub migrations: Option<Arc<[Migration]>>,
    pub update_policy: Option<Arc<dyn Fn(Policy) -> Policy + Send + Sync>>,
    pub progress: Option<OnProgress>,
    pub segment_entries: u32,
    /// Stands in for a new store's random values, so that a simulation repeats exactly.
    pub seed: Option<u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            access: Access::default(),
            settings: Settings::new(PACKER),

            recovers: false,
            explains: false,
            salvages: None,
            limits: Limits::default(),
            clock: Arc::new(SystemClock),
            gap_limit: Duration::from_secs(24 * 60 * 60),
            sweeping: Sweeping::default(),
            archive: None,
            initial_policy: Policy::default(),
            migrations: Some(Arc::default()),
            update_policy: None,
            progress: None,
            segment_entries: Header::DEFAULT_SEGMENT_ENTRIES,
            seed: None,
        }
    }
}

impl Config {
    pub fn validate(&self) -> Result<()> {
        self.settings.journal_bytes.map(ring_blocks).transpose()?;
        self.initial_policy.validate()?;
        self.migrations.as_deref().map_or(Ok(()), migrate::validate)?;
        self.limits.validate()
    }

    /// The clocks as a store would read them if it were opened now.
    pub fn read_clocks(&self, saved: &Manifest) -> Now {
        crate::legacy::clock::timekeeper(saved, self.gap_limit)
            .read(self.clock.wall(), Duration::ZERO)
    }
}

pub(crate) fn open(shared_volume: &Arc<dyn Volume>, config: &Config) -> Result<Engine> {
    let volume = &**shared_volume;
    config.validate()?;
    if config.access == Access::Create && volume.open(false)?.is_none() {
        create(volume, config)?;
    }
    let Loaded { database, view, format } = load::load(volume, config)?;
    if let Some(migrations) = &config.migrations {
        migrate::check(&view.state.manifest.schema, migrations)?;
    }
    let recoverer = Recoverer::new(shared_volume.clone(), config);
    let shared = Arc::new(Shared::new(
        ConditionCell::new(&database),
        view,
        config.limits,
        config.clock.clone(),
        config.gap_limit,
        config.explains,
    ));
    if database.recovery.dropped_last_commit {
        event!(warn, "the journal ended in an incomplete commit, which was dropped");
    }
    let mut engine = Engine {
        recovery: database.recovery.clone(),
        format,
        writer: Writer::new(shared.clone(), database, config.recovers)?,
        recoverer,
        expiry: Default::default(),
        scheduler: Scheduler::new(
            config.sweeping,
            Sweeper::new(config.archive.clone(), config.settings.runner),
        ),
        budget: Budget::of(&shared)?,
    };
    if config.access != Access::ReadOnly {
        resume(&mut engine)?;
    }
    shared.now();
    // Before any sweep, which would go by the old policy.
    if let Some(update) = &config.update_policy {
        engine.update_policy(&**update)?;
    }
    engine.migrate(config.migrations.as_deref().unwrap_or_default(), config.progress.as_ref())?;
    in_background(&mut engine.writer, |writer| {
        engine.scheduler.seal_full_tails(writer)?;
        engine.scheduler.sweep(writer, STEPS_IN_A_ROW)
    });
    engine.recover_if_due();
    Ok(engine)
}

/// Takes the file over from whoever wrote it last, or from a restore.
fn resume(engine: &mut Engine) -> Result<()> {
    let Manifest { origin, epoch, .. } = *engine.writer.shared.state()?.manifest;
    let is_restored = origin.is_yet_to_resume();
    engine.writer.shared.clocks.take_over(is_restored);
    engine.lapse_claims(is_restored)?;
    if !is_restored {
        return Ok(());
    }
    let mut writer = engine.writer.flush();
    let now = writer.shared.now();
    let epoch = if origin == Origin::Backup { Epoch(random()?) } else { epoch };
    writer.update_manifest(|manifest| {
        manifest.origin = Origin::Resumed { wall: now.wall.unix_millis(), store: now.store };
        manifest.epoch = epoch;
    })
}

fn create(volume: &dyn Volume, config: &Config) -> Result<()> {
    let (store_id, salt, epoch) = match config.seed {
        Some(seed) => {
            (u128::from(seed).to_le_bytes(), u128::from(seed).to_be_bytes(), seed.to_be_bytes())
        }
        None => (random()?, random()?, random()?),
    };
    let header = Header::new(store_id, salt, config.segment_entries)?;
    let mut edits = Edits::default();
    edits.put(Area::Meta, header.encode());
    let mut manifest = Manifest::new(Epoch(epoch), config.clock.wall());
    manifest.set_policy(config.initial_policy.clone());
    manifest.add_edits(&mut edits);
    let draft = volume.draft()?;
    Database::build(draft.disk(), header.encode().1, config.settings, |database| {
        database.commit(&edits)
    })?;
    match draft.publish(false) {
        // Somebody else was first, and theirs will do.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        published => Ok(published?),
    }
}
