//! Moves a store's contents into a new file: backup, restore, upgrade, export and import.

use std::io;
use std::path::Path;

use super::options::Options;
use super::store::Store;
use crate::clock::Origin;
use crate::engine::config::Access;
use crate::engine::load;
use crate::error::{Error, FileProblem, Result};
use crate::model::id::random;
use crate::model::{Epoch, Revision};
use crate::rebuild::copy::copy;
use crate::state::Manifest;
use crate::storage::{Draft, FileVolume, Volume};

/// Whether a new file may take the place of one that is there. A store that is open is never
/// replaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Overwrite {
    /// Fail with [`FileProblem::Exists`].
    #[default]
    Never,
    /// Replace it, once the new file is whole.
    Allowed,
}

impl Store {
    /// As [`Store::backup`](crate::Store::backup).
    pub fn backup(&self, to: &Path, overwrite: Overwrite) -> Result<Revision> {
        let snapshot = self.long_read(1)?;
        let (state, shared) = (&snapshot.state, &self.worker()?.shared);
        let mut manifest = Manifest { origin: Origin::Backup, ..(*state.manifest).clone() };
        // The stored manifest may be minutes behind, so read the clocks and give the backup the
        // present time.
        shared.now();
        shared.clocks.save_into(&mut manifest);
        write_file(to, overwrite, |volume| {
            let draft = volume.draft()?;
            copy(state, &manifest, draft.disk(), self.0.settings).map(|()| draft)
        })?;
        Ok(snapshot.revision())
    }

    /// As [`Store::export`](crate::Store::export).
    #[cfg(feature = "export")]
    pub fn export(&self, to: &mut dyn io::Write) -> Result<Revision> {
        let snapshot = self.long_read(1)?;
        crate::rebuild::export::export(&snapshot.state, to)?;
        Ok(snapshot.revision())
    }

    /// As [`Store::export_to_file`](crate::Store::export_to_file).
    #[cfg(feature = "export")]
    pub fn export_to_file(&self, to: &Path, overwrite: Overwrite) -> Result<Revision> {
        let mut revision = Revision::default();
        write_file(to, overwrite, |volume| {
            let draft = volume.draft()?;
            revision = self.export(&mut Appender { disk: draft.disk(), size: 0 })?;
            draft.disk().sync()?;
            Ok(draft)
        })?;
        Ok(revision)
    }
}

/// Writes a draft from front to back.
#[cfg(feature = "export")]
struct Appender {
    disk: std::sync::Arc<dyn crate::storage::volume::Disk>,
    size: u64,
}

#[cfg(feature = "export")]
impl io::Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.write(self.size, bytes)?;
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Options {
    /// Verifies the backup or closed store `from`, copies it to `to`, and returns the new epoch.
    ///
    /// Work done after the backup is lost with its receipts, so its retry runs again. The new
    /// epoch is how clients can tell. A [claim](Store::begin) does not run again if its issue time
    /// is before the restored store is first opened for writing: its outcome is unknown.
    ///
    /// # Errors
    ///
    /// [`Error::UnusableFile`] if `from` cannot be opened or is damaged, or `to` exists or is in use;
    /// [`Error::Io`]. Then `to` is as it was.
    pub fn restore(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        overwrite: Overwrite,
    ) -> Result<Epoch> {
        let epoch = Epoch(random()?);
        write_file(to.as_ref(), overwrite, |volume| {
            let mut options =
                self.clone().any_schema().access(Access::ReadOnly).verify_on_open(true);
            // The backup is opened read-only, where a change of policy would fail.
            options.0.update_policy = None;
            let backup = Store::open(from.as_ref(), &options)?;
            let state = backup.long_read(1)?.state;
            let manifest =
                Manifest { epoch, origin: Origin::Restored, ..(*state.manifest).clone() };
            let draft = volume.draft()?;
            copy(&state, &manifest, draft.disk(), self.0.settings).map(|()| draft)
        })?;
        Ok(epoch)
    }

    /// Converts the closed store at `path` to the [current format](crate::FORMAT_VERSION), and says
    /// whether it had an older one. Opening a store for writing does the same. Releases that do not
    /// know the current format refuse the store from then on.
    ///
    /// A store that has no journal is copied into a new file, which then takes its name, so that
    /// needs room for the copy. It keeps its id, its epoch and all that it holds. Damage is repaired on the way.
    ///
    /// # Errors
    ///
    /// [`Error::UnusableFile`] if the store cannot be opened or is in use, or with
    /// [`FileProblem::NoRoom`]; [`Error::Invalid`] if its file has a redb table of somebody else's.
    /// After an error or a crash the path leads to the old file, unchanged, or to the whole new
    /// one.
    pub fn upgrade(&self, path: impl AsRef<Path>) -> Result<bool> {
        // Only the format changes, so the application's migrations play no part.
        let (path, config) = (path.as_ref(), &self.clone().any_schema().0);
        config.validate()?;
        let upgrade = |volume: FileVolume| load::upgrade(&volume, config);
        FileVolume::new(path)
            .map_err(Error::from)
            .and_then(upgrade)
            .map_err(|error| error.opening(path))
    }

    /// Builds a store at `to` from an [export](Store::export), and returns its new epoch.
    /// The [`Limits`](crate::Limits) must admit the largest receipt and row in it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`], with the line and the cause, if the export is cut short or has been
    /// edited; [`Error::UnusableFile`] if `to` exists or is in use; [`Error::Io`]. Then `to` is as it was.
    #[cfg(feature = "export")]
    pub fn import(
        &self,
        from: impl io::Read,
        to: impl AsRef<Path>,
        overwrite: Overwrite,
    ) -> Result<Epoch> {
        let (epoch, config) = (Epoch(random()?), &self.0);
        config.validate()?;
        write_file(to.as_ref(), overwrite, |volume| {
            let draft = volume.draft()?;
            crate::rebuild::import::import(
                from,
                epoch,
                &config.limits,
                draft.disk(),
                config.settings,
            )?;
            Ok(draft)
        })?;
        Ok(epoch)
    }
}

/// Has `build` make a draft, and renames that to `path`. A crash leaves either the old file or the
/// whole new one.
pub(super) fn write_file(
    path: &Path,
    overwrite: Overwrite,
    build: impl FnOnce(&dyn Volume) -> Result<Box<dyn Draft>>,
) -> Result<()> {
    let unusable = |reason| Error::UnusableFile { path: path.to_owned(), reason };
    let named = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => unusable(FileProblem::Exists),
        _ => Error::from(error).opening(path),
    };
    let volume = FileVolume::for_output(path).map_err(named)?;
    // This only saves building a file in vain. The check that counts is in `publish`.
    if overwrite == Overwrite::Never && path.symlink_metadata().is_ok() {
        return Err(unusable(FileProblem::Exists));
    }
    // The lock is held to the end, so that no process opens a file that is about to be replaced.
    let lock = volume.lock().map_err(|error| error.opening(path))?;
    let draft = build(&volume).map_err(|error| match error {
        Error::Io(_) => error.opening(path),
        other => other,
    })?;
    // A file that has appeared since is not the one that the caller allowed us to replace.
    draft
        .publish(overwrite == Overwrite::Allowed && lock.is_some())
        .and_then(|()| volume.sync_name())
        .map_err(named)
}
