//! Makes a handle: it opens the engine, and starts the store's thread and its socket.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use super::control;
use super::options::Options;
use super::store::{Open, Store};
use crate::engine::config::{Access, Config};
use crate::engine::open::open;
use crate::engine::threads::{Idling, Worker};
use crate::engine::upkeep::scheduler::Sweeping;
use crate::error::{Error, Result};
use crate::storage::{Database, FileVolume, MemoryVolume, Metered, Retrying, Volume, Written};
use crate::sync::Owner;

impl Store {
    /// Opens the store at `path`, as [`Options::open`] does.
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let volume = FileVolume::new(path).map_err(Error::from);
        volume
            .and_then(|volume| {
                Self::on_at(Arc::new(volume.clone()), Some(volume.path()), &options.0)
            })
            .map_err(|error| error.opening(path))
    }

    /// Makes a store that lives in memory, for tests.
    pub fn open_in_memory(options: &Options) -> Result<Self> {
        let mut config = options.0.clone();
        // A test makes many stores, and should not wait for a large journal in each.
        config.settings.journal_bytes.get_or_insert(256 << 10);
        Self::on(Arc::new(MemoryVolume::default()), &config)
    }

    /// As [`Options::open_copy_in_memory`].
    pub fn open_copy_in_memory(&self, options: &Options) -> Result<Self> {
        let mut engine = self.worker()?.lock.acquire()?;
        engine.writer.check_writable()?;
        // Wait for a running checkpoint. With the writer lock held, nothing then changes the file
        // while it is copied.
        engine.writer.flush().with_file(Database::quiesce)?;
        let disk = engine.writer.disk();
        let mut bytes = vec![0; usize::try_from(disk.size()?).map_err(std::io::Error::other)?];
        disk.read(0, &mut bytes)?;
        drop(engine);
        Self::on(Arc::new(MemoryVolume::holding(bytes)), &options.0)
    }

    /// Opens a store on any volume.
    pub(crate) fn on(volume: Arc<dyn Volume>, config: &Config) -> Result<Self> {
        Self::on_at(volume, None, config)
    }

    /// `path` is where other processes find the volume, if they can.
    fn on_at(volume: Arc<dyn Volume>, path: Option<&Path>, config: &Config) -> Result<Self> {
        let written = Written::default();
        let volume: Arc<dyn Volume> = Arc::new(Retrying::new(volume));
        let volume: Arc<dyn Volume> = Arc::new(Metered(volume, written.clone()));
        let engine = open(&volume, config)?;
        let (recovery, format) = (engine.recovery.clone(), engine.format);
        let read_only = config.access == Access::ReadOnly;
        #[cfg(feature = "http-server")]
        let is_inherited = engine.is_inherited;
        let idling = match config.sweeping {
            Sweeping::Always if !read_only => Idling::Sweeps,
            // A simulation depends on real time only if it asks for that.
            Sweeping::Never if !read_only && config.settings.seed.is_none() => Idling::Repeats,
            _ => Idling::Nothing,
        };
        let path = path.filter(|_| config.has_control_socket && idling != Idling::Nothing);
        let handle = Arc::<OnceLock<Weak<Open>>>::default();
        // A store works without its socket, so a failure to make one is only noted.
        let door = path.and_then(|path| {
            let door = control::listen(path, handle.clone());
            door.inspect_err(|error| engine.writer.shared.note_upkeep_error(error.clone())).ok()?
        });
        let worker = Worker::new(engine, idling, door)?;
        let progress = config.progress.clone();
        let open = Arc::new(Open {
            #[cfg(feature = "http-server")]
            is_inherited,
            worker,
            owner: Owner::this_process(),
            volume,
            settings: config.settings,
            format,
            recovery,
            is_read_only: read_only,
            snapshots: Arc::default(),
            written,
            progress,
        });
        handle.get_or_init(|| Arc::downgrade(&open));
        Ok(Self::owning(open))
    }
}
