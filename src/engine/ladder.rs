//! The one way back from damage, which an open and a running store both take: open the file, or
//! else repair it in place, or else rebuild it from what can be read.

use std::io;

use super::commit::committer::emit_guarded;
use super::commit::view::View;
use super::config::Config;
use crate::error::{Error, Result};
use crate::events::event;
use crate::model::Repair;
use crate::rebuild::copy;
use crate::rebuild::repair::ReadClocks;
use crate::rebuild::salvage::salvage;
use crate::records::receipts::log::Log;
use crate::storage::renewal::check_still_unreadable;
use crate::storage::volume::check_still_named;
use crate::storage::{Database, Disk, FORMAT_VERSION, OpenedFile, Remains, Settings, Volume};

/// A write that fails shows only one bad block, so a repair may meet the next. This many repairs are
/// enough to use up the spares.
const MAX_REPAIRS: usize = 20;

/// An open database, and what was loaded from it.
pub(super) struct Loaded {
    pub database: Database,
    pub view: View,
    /// The version of the file's format.
    pub format: u32,
}

impl Loaded {
    pub fn with_journal(database: Database, view: View) -> Self {
        Self { format: database.version(), database, view }
    }

    /// Opens a database on a file, and loads its indexes afresh.
    pub fn from_file(file: &OpenedFile, settings: Settings) -> Result<Self> {
        let mut database = Database::open(file, settings)?;
        let view = View::load(Log::load_state(database.tables()?)?)?;
        Ok(Self::with_journal(database, view))
    }

    /// Reports the repair that came before this load.
    pub fn after_repair(mut self, repair: Repair) -> Self {
        emit_guarded(|| {
            event!(warn, damage = ?repair.damage, "repaired");
        });
        self.database.recovery.repair = Some(repair);
        self
    }
}

/// The steps of the ladder, for one file.
pub(super) trait Rungs {
    fn open(&self) -> Result<Loaded>;

    /// Whether some block keeps failing, which a repair may cure.
    fn has_bad_blocks(&self) -> bool;

    fn repair(&self) -> Result<Repair>;

    /// Replaces the file: see [`rebuild`].
    fn rebuild(&self) -> Result<Loaded>;
}

/// Opens the file, and goes on to the next step only after damage. Any other error may pass, or
/// means that the file is not ours to change.
pub(super) fn climb(rungs: &impl Rungs) -> Result<Loaded> {
    match rungs.open().map_err(eof_as_damage) {
        Err(Error::Damaged(_)) => climb_from_repair(rungs),
        Err(Error::Io(_)) if rungs.has_bad_blocks() => climb_from_repair(rungs),
        opened => opened,
    }
}

/// As [`climb`], for a file that is known to be damaged.
pub(super) fn climb_from_repair(rungs: &impl Rungs) -> Result<Loaded> {
    let mut retries = 1..MAX_REPAIRS;
    loop {
        let repaired = rungs.repair().and_then(|report| Ok(rungs.open()?.after_repair(report)));
        match repaired.map_err(Error::into_cause).map_err(eof_as_damage) {
            Err(Error::Damaged(_)) => return rungs.rebuild(),
            Err(Error::Io(_)) if rungs.has_bad_blocks() && retries.next().is_some() => {}
            repaired => return repaired,
        }
    }
}

/// Builds a new store from the `remains` of the volume's `old` file, and puts it in that file's place
/// once it is open. The ids that are lost stay in doubt. The caller must then sync the new name.
pub(super) fn rebuild(
    remains: &Remains,
    volume: &dyn Volume,
    config: &Config,
    clocks: ReadClocks<'_>,
    old: &dyn Disk,
) -> Result<Loaded> {
    copy::check_nothing_foreign(&remains.tables)?;
    let settings = Settings { check_pages: false, answered: None, ..config.settings };
    let draft = volume.draft()?;
    let report = salvage(remains, draft.disk(), None, settings, &*config.clock, clocks)?;
    let mut loaded = Loaded::from_file(&OpenedFile::of_draft(&*draft)?, settings)?;
    config.check_schema(&loaded.view.state.manifest)?;
    // The disk has just written a whole file, so a read that fails now is no passing outage.
    check_still_unreadable(old)?;
    check_still_named(volume, old)?;
    draft.publish(true)?;
    loaded.database.recovery.converted_from =
        Some(remains.format).filter(|&it| it < FORMAT_VERSION);
    Ok(loaded.after_repair(report))
}

/// A read past the end of the file means that the file is truncated, not that the disk has failed.
pub(super) fn eof_as_damage(error: Error) -> Error {
    match error {
        Error::Io(io) if io.kind() == io::ErrorKind::UnexpectedEof => {
            Error::damaged("the file is cut short")
        }
        other => other,
    }
}
