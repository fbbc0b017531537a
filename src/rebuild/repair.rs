//! Repairs a store in two steps: first its pages are mended, and then each kind of record makes up
//! for what the damaged pages held.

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

/// Repairs a file on which no database is open, reading all of it.
///
/// Fails if both copies of the store's own records are lost, or of a commit in the middle of the
/// journal. Only a salvage can go on from there.
pub(crate) fn repair_in_place(
    file: &OpenedFile,
    settings: Settings,
    clocks: ReadClocks<'_>,
) -> Result<Repair> {
    // Mending stores the gaps, and `finish` removes them. After a crash in between, the next open
    // finds them and repeats the repair.
    let damage = mending::mend(file)?;
    let mut database =
        Database::open(file, Settings { check_pages: false, derive: None, ..settings })?;
    database.upgrade()?;
    let (header, manifest) = header_and_manifest(&database.tables()?)?;
    let mut repair = begin(&mut database, header, manifest, clocks, settings)?;
    repair.report.damage = damage;
    repair_records(&mut repair)?;
    let report = finish(repair)?;
    database.checkpoint().and_then(|()| database.close()).map(|()| report)
}

/// As [`repair_in_place`], for a file that may not be written to. It copies what is left into the
/// empty file `to`, and repairs the copy.
pub(crate) fn repair_a_copy(
    remains: &Remains,
    to: Arc<dyn Disk>,
    settings: Settings,
    clocks: ReadClocks<'_>,
) -> Result<Repair> {
    let (header, manifest) = header_and_manifest(&remains.tables)?;
    copy_then(Source::Mended(&remains.tables), header, to, settings, |database| {
        let mut repair = begin(database, header, manifest, clocks, settings)?;
        (repair.source, repair.report.damage) =
            (Some(remains.tables.clone()), remains.problems.clone());
        repair_records(&mut repair)?;
        finish(repair)
    })
}

/// Reads the header and the manifest, without which a repair cannot run.
fn header_and_manifest(tables: &Tables) -> Result<(Header, Manifest)> {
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

/// Starts a repair: loads the gaps, and the losses that earlier repairs have recorded.
pub(super) fn begin<'a>(
    database: &'a mut Database,
    header: Header,
    manifest: Manifest,
    clocks: ReadClocks<'_>,
    settings: Settings,
) -> Result<RepairContext<'a>> {
    let tables = Arc::new(database.tables()?);
    let mut repair = RepairContext {
        gaps: read_gaps(&tables)?,
        now: clocks(&manifest),
        // The usual way to load a `State` refuses a file that has gaps.
        state: State {
            tables,
            header,
            manifest: Arc::new(manifest.clone()),
            head: manifest.head,
            losses: Arc::default(),
            last_recorded_at: None,
            parked: Default::default(),
            meter: None,
        },
        database,
        manifest,
        edits: Edits::default(),
        losses: Losses::default(),
        source: None,
        is_salvage: false,
        has_own_records: true,
        seed: settings.seed,
        report: Repair::default(),
    };
    let mut losses = Losses::default();
    repair.remove_damaged(TableId::Losses, |key, value| losses.add_record(key, value))?;
    (repair.state.losses, repair.losses) = (Arc::new(losses.clone()), losses);
    // The record of earlier losses, or of the gaps of a repair that was cut short, is itself
    // damaged, and could have named anything. Assume that
    // any absent row or unknown id may have been lost.
    if repair.gaps.iter().any(|gap| gap.is_in(TableId::Losses) || gap.is_in(TableId::Gaps)) {
        lost::add(&mut repair, vec![KeySpan::default()]);
        repair.add_untraced(UntracedRange::new(0, None, repair.latest_time()));
    }
    Ok(repair)
}

pub(super) fn repair_records(repair: &mut RepairContext<'_>) -> Result<()> {
    KINDS.iter().try_for_each(|kind| kind.repair(repair))
}

/// Ends a repair: recomputes what is derived from the records, and removes the gaps.
pub(super) fn finish(mut repair: RepairContext<'_>) -> Result<Repair> {
    // Recount first, because the number of receipts below comes from the totals.
    repair.database.drop_found_and_recount()?;
    let state = State { tables: Arc::new(repair.database.tables()?), ..repair.state.clone() };
    ClockRewinds::find(&state)?.add_edits(&mut repair.edits);
    let receipts = repair.database.tables()?.read(Log::TABLE).count()?;
    // Restore the invariant that the log's length and `retired` add up to the next position.
    repair.manifest.retired = repair.manifest.head.next.0.saturating_sub(receipts);
    // Restart the sweeps. A pin that asked a sweep to revisit a receipt may be lost, and a retired
    // receipt may have been recovered from a loose leaf.
    repair.manifest.cursors.iter_mut().for_each(|cursor| cursor.next = Seq(0));
    // The gaps go in the last commit, since the store can be opened as soon as they are gone.
    if !repair.gaps.is_empty() {
        repair.edits.clear(TableId::Gaps, vec![0]..vec![u8::MAX]);
    }
    repair.commit()?;
    Ok(repair.report)
}
