//! Repairs a store: first the pages, and then what their loss means for the records.

use std::sync::Arc;

use super::copy::{Source, copy_then};
use crate::clock::Now;
use crate::error::Result;
use crate::model::Repair;
use crate::records::KINDS;
use crate::records::receipts::log::Log;
use crate::records::receipts::rewinds::ClockRewinds;
use crate::records::repair::RepairContext;
use crate::records::rows::lost;
use crate::state::{Header, Losses, Manifest, Seq, State, UntracedRange, header};
use crate::storage::{
    ALL, Database, Disk, Edits, Gap, KeySpan, OpenedFile, Remains, Settings, TableId, Tables,
    mending,
};

/// Reads the clocks, given what the store has saved of its time.
pub(crate) type ReadClocks<'a> = &'a dyn Fn(&Manifest) -> Now;

/// Repairs a file that no database is open on. It reads all of it, and fails where only a salvage can
/// go on: if the store's own records are lost, or a commit in the midst of the journal.
pub(crate) fn repair_in_place(
    file: &OpenedFile,
    settings: Settings,
    clocks: ReadClocks<'_>,
) -> Result<Repair> {
    let damage = mending::mend(file)?;
    let mut database = Database::open(file, Settings { check_pages: false, ..settings })?;
    let (header, manifest) = own_records(&database.tables()?)?;
    let mut repair = begin(&mut database, header, manifest, clocks)?;
    repair.report.damage = damage;
    repair_records(&mut repair)?;
    let report = finish(repair)?;
    database.checkpoint().and_then(|()| database.close()).map(|()| report)
}

/// The same repair for a file that may not be written to. It copies what is left into the empty file `to`.
pub(crate) fn repair_a_copy(
    remains: &Remains,
    to: Arc<dyn Disk>,
    settings: Settings,
    clocks: ReadClocks<'_>,
) -> Result<Repair> {
    let (header, manifest) = own_records(&remains.tables)?;
    copy_then(Source::Mended(&remains.tables), header, to, settings, |database| {
        let mut repair = begin(database, header, manifest, clocks)?;
        (repair.source, repair.report.damage) =
            (Some(remains.tables.clone()), remains.problems.clone());
        repair_records(&mut repair)?;
        finish(repair)
    })
}

/// The records that no repair can do without.
pub(crate) fn own_records(tables: &Tables) -> Result<(Header, Manifest)> {
    let header = tables.read(TableId::Meta).require(header::KEY, Header::decode)?;
    Ok((header, Manifest::load(tables)?))
}

pub(super) fn read_gaps(tables: &Tables) -> Result<Vec<Gap>> {
    let mut gaps = Vec::new();
    tables
        .read(TableId::Gaps)
        .each(ALL, |key, value| Gap::from_record(key, value).map(|gap| gaps.push(gap)))?;
    Ok(gaps)
}

pub(super) fn begin<'a>(
    database: &'a mut Database,
    header: Header,
    manifest: Manifest,
    clocks: ReadClocks<'_>,
) -> Result<RepairContext<'a>> {
    let tables = Arc::new(database.tables()?);
    let mut repair = RepairContext {
        gaps: read_gaps(&tables)?,
        now: clocks(&manifest),
        state: State {
            tables,
            header,
            manifest: Arc::new(manifest.clone()),
            head: manifest.head,
            losses: Arc::default(),
            last_recorded_at: None,
            meter: None,
        },
        database,
        manifest,
        edits: Edits::default(),
        losses: Losses::default(),
        source: None,
        is_salvage: false,
        report: Repair::default(),
    };
    let mut losses = Losses::default();
    repair.remove_damaged(TableId::Losses, |key, value| losses.add_record(key, value))?;
    (repair.state.losses, repair.losses) = (Arc::new(losses.clone()), losses);
    if repair.gaps_in(TableId::Losses).next().is_some() {
        lost::add(&mut repair, vec![KeySpan::default()]);
        repair.add_untraced(UntracedRange::new(0, None, repair.latest_time()));
    }
    Ok(repair)
}

pub(super) fn repair_records(repair: &mut RepairContext<'_>) -> Result<()> {
    KINDS.iter().try_for_each(|kind| kind.repair(repair))
}

pub(super) fn finish(mut repair: RepairContext<'_>) -> Result<Repair> {
    repair.database.drop_found_and_recount()?;
    let state = State { tables: Arc::new(repair.database.tables()?), ..repair.state.clone() };
    ClockRewinds::find(&state)?.add_edits(&mut repair.edits);
    let receipts = repair.database.tables()?.read(Log::TABLE).count()?;
    repair.manifest.retired = repair.manifest.head.next.0.saturating_sub(receipts);
    // A pin that asked a sweep to come back may be lost, and a receipt that had left may be back.
    repair.manifest.cursors.iter_mut().for_each(|cursor| cursor.next = Seq(0));
    if !repair.gaps.is_empty() {
        repair.edits.clear(TableId::Gaps, vec![0]..vec![u8::MAX]);
    }
    repair.commit()?;
    Ok(repair.report)
}
