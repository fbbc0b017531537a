//! The options of one open, as the engine takes them.

use std::sync::Arc;
use std::time::Duration;

use super::migration;
use super::migration::Migration;
use super::upkeep::scheduler::Sweeping;
use super::upkeep::sweep::Archive;
use crate::clock::{Clock, Now, SystemClock};
use crate::error::{Error, FileProblem, Result};
use crate::limits::Limits;
use crate::model::{OnProgress, Policy};
use crate::records::receipts::index::router;
use crate::records::receipts::packing::PACKER;
use crate::state::{Header, Manifest};
use crate::storage::Settings;
use crate::storage::superblock::ring_blocks;

/// What an open may do to the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Read and write it, and create it if it is missing.
    #[default]
    Create,
    /// Read and write it, if it is there.
    Existing,
    /// Read it as it stands now, beside other readers or a writer. A file of an older format is not
    /// converted. One that a crash has left to be recovered is recovered first: in memory, if it
    /// cannot be written to.
    ReadOnly,
}

/// The settings behind [`Options`](crate::Options), whose methods document them.
#[derive(Clone)]
pub(crate) struct Config {
    pub access: Access,
    pub settings: Settings,
    pub explains: bool,
    pub has_control_socket: bool,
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
}

impl Default for Config {
    fn default() -> Self {
        Self {
            access: Access::default(),
            settings: Settings { derive: Some(router::upkeep::plan), ..Settings::new(PACKER) },
            explains: false,
            has_control_socket: true,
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
        }
    }
}

impl Config {
    pub fn validate(&self) -> Result<()> {
        // `ring_blocks` is called only for its check that the size is within range.
        self.settings.journal_bytes.map(ring_blocks).transpose()?;
        self.initial_policy.validate()?;
        self.migrations.as_deref().map_or(Ok(()), migration::validate)?;
        self.limits.validate()
    }

    /// Refuses a store that has had a migration which this release of the application lacks.
    pub fn check_schema(&self, manifest: &Manifest) -> Result<()> {
        let Some(migrations) = &self.migrations else { return Ok(()) };
        let known = migrations.last().map_or(0, |last| last.version);
        match manifest.schema.requires.clone().filter(|(version, _)| *version > known) {
            Some((version, migration)) => {
                Err(Error::unusable_file(FileProblem::NewerSchema { version, migration }))
            }
            None => Ok(()),
        }
    }

    /// The clocks as a store would read them if it were opened now.
    pub fn read_clocks(&self, saved: &Manifest) -> Now {
        crate::legacy::clock::timekeeper(saved, self.gap_limit)
            .read(self.clock.wall(), Duration::ZERO)
    }
}
