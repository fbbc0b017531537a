//! Builds a sound store from whatever can be read of a damaged one. A salvage is a repair of a copy
//! that also copes with a lost header, a lost manifest and lost commits.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::copy::{Source, copy_then};
use super::inspect::ensure_sound;
use super::repair::ReadClocks;
use super::{lost_meta, repair};
use crate::clock::{Clock, Origin};
use crate::error::{Error, FileProblem, Result};
use crate::model::id::random;
use crate::model::{Epoch, LostIds, LostRows, Repair};
use crate::records::receipts::index::tail_ids;
use crate::records::receipts::log::{Log, LogEntry};
use crate::records::repair::{RepairContext, unless_damaged};
use crate::records::rows::lost;
use crate::records::{claims, outbox};
use crate::state::{IdHash, Manifest, Seq, UntracedRange};
use crate::storage::{Disk, KeySpan, Remains, Settings, TableId};

/// Writes a sound store into the empty file `to`. Without `lost_ids` nobody has been asked, so the
/// losses stay to be accepted, as after a repair.
pub(crate) fn salvage(
    remains: &Remains,
    to: Arc<dyn Disk>,
    lost_ids: Option<LostIds>,
    settings: Settings,
    clock: &dyn Clock,
    clocks: ReadClocks<'_>,
) -> Result<Repair> {
    let tables = &remains.tables;
    let known_header = lost_meta::header(tables, remains.store_header.as_deref())?;
    let header = known_header.map_or_else(|| lost_meta::new_header(tables), Ok)?;
    // Prefer the current manifest, then a stale one from a loose leaf, and last the defaults.
    let stored = unless_damaged(Manifest::load(tables))?;
    let is_manifest_current = stored.is_some();
    let has_own_records = is_manifest_current && known_header.is_some();
    let known =
        stored.map_or_else(|| lost_meta::old_manifest(tables), |stored| Ok(Some(stored)))?;
    let has_manifest = known.is_some();
    let manifest = known
        .map_or_else(|| random().map(|epoch| Manifest::new(Epoch(epoch), clock.wall())), Ok)?;

    copy_then(Source::Mended(tables), header, to, settings, |database| {
        if known_header.is_none() {
            lost_meta::drop_hashes(database)?;
        }
        let mut repair = repair::begin(database, header, manifest, clocks, settings)?;
        (repair.is_salvage, repair.source) = (lost_ids.is_some(), Some(tables.clone()));
        repair.has_own_records = has_own_records;
        repair.report.damage.clone_from(&remains.problems);
        if !has_own_records {
            // A stale schema may predate the first write without a receipt. Assume that there was
            // one, so that verification allows revisions that have no receipt.
            Arc::make_mut(&mut repair.manifest.schema).has_writes_without_ids = true;
            if known_header.is_none() {
                repair.note_damage("the header is lost, so the store has a new id".to_owned());
            }
            if !is_manifest_current {
                let kept = if has_manifest { "older ones" } else { "the defaults" };
                repair.note_damage(format!(
                    "the manifest is lost, so the policy and the schema version are {kept}"
                ));
            }
            let has_gaps =
                known_header.is_none() || repair.gaps_in(TableId::Segments).next().is_some();
            // Keep the stale manifest's list only if it was found, its hashes are still valid, and
            // the segments table has lost records, so that a listing could miss segments.
            if !has_gaps || known_header.is_none() || !has_manifest {
                lost_meta::list_segments(&mut repair, has_gaps)?;
            }
        }
        // Nothing says how many ids are lost in these cases, so any unknown id may be one of them.
        if !has_own_records || remains.has_lost_commits {
            repair.add_untraced(UntracedRange::new(0, None, repair.latest_time()));
        }
        repair.commit()?;
        // Rows in a range that a discarded commit cleared are stale. Remove them and report the
        // range as lost.
        for KeySpan { start, end } in remains.uncleared_rows.clone() {
            repair.edits.clear(TableId::Rows, start..end.unwrap_or_default());
        }
        lost::add(&mut repair, remains.uncleared_rows.clone());
        discard_unapplied_commits(&mut repair, &remains.unapplied)?;
        repair::repair_records(&mut repair)?;
        lost_ids.into_iter().try_for_each(|lost_ids| accept_losses(&mut repair, lost_ids))?;
        note_parting(&mut repair, remains)?;
        let report = repair::finish(repair)?;
        // The gaps count as gone only once their removal has left the journal.
        database.checkpoint()?;
        // Never hand back a salvaged store that would fail verification.
        ensure_sound(&Log::load_state(database.tables()?)?).map(|()| report)
    })
}

/// Accounts for the commits that follow a lost one in the journal.
///
/// They cannot be applied, because they may depend on the lost commit. But their operations did
/// run, so their ids must not run again, and the stored versions of the rows that they wrote are
/// stale.
fn discard_unapplied_commits(
    repair: &mut RepairContext<'_>,
    edits: &BTreeMap<(TableId, Vec<u8>), Option<Vec<u8>>>,
) -> Result<()> {
    let (state, header) = (repair.state.clone(), repair.state.header);
    let (mut ids, mut lost_claims, mut rows) = (BTreeMap::new(), Vec::new(), Vec::new());
    for ((table, key), value) in edits {
        // Nothing is lost if the store already has what this edit would have left.
        if state.read(*table).get(key, |stored| Ok(stored.to_vec()))? == *value {
            continue;
        }
        match (*table, value) {
            (TableId::Log, Some(value)) => {
                ids.extend(
                    LogEntry::new(key, value)
                        .and_then(|entry| Ok((entry.seq, entry.hash(&header)?))),
                );
            }
            (TableId::Rows, _) => {
                repair.edits.remove(TableId::Rows, key.clone());
                rows.push(KeySpan::only(key));
            }
            (TableId::Outbox, Some(value)) => {
                repair.report.lost_effects.extend(outbox::repair::name(&header, key, value))
            }
            (TableId::Claims, _) => {
                let stored = state.read(*table).get(key, |stored| Ok(stored.to_vec()))?;
                lost_claims.extend(
                    value
                        .iter()
                        .chain(&stored)
                        .find_map(|claim| claims::record::decode(key, claim).ok()),
                );
            }
            // A removal that is lost only leaves something to be swept or delivered again.
            (TableId::Log | TableId::Outbox, None) => {}
            // The repair works these out again from the records above, or does without them.
            (
                TableId::Meta
                | TableId::Segments
                | TableId::Marks
                | TableId::Links
                | TableId::Pins
                | TableId::TailIds
                | TableId::ClaimCopies
                | TableId::Losses
                | TableId::Gaps
                | TableId::Refusals
                | TableId::MetaCopies
                | TableId::Routes
                | TableId::Changes,
                _,
            ) => {}
        }
    }
    lost::add(repair, rows);

    // Add the ids to the table of the tail's ids. The repair then finds ids there that have no
    // receipt, and records them as expired.
    let mut traces = unless_damaged(tail_ids::all(&state))?.unwrap_or_default();
    traces.extend(ids.split_off(&state.manifest.sealed));
    let traced = HashSet::<IdHash>::from_iter(traces.values().copied());
    for (hash, claim) in lost_claims {
        claims::record::add_edits(hash, None, &mut repair.edits);
        // A claim's work may have been done too. Give its id an unused position, so that it expires
        // in the same way.
        if !traced.contains(&hash) {
            let next =
                traces.last_key_value().map_or(Seq(0), |(seq, _)| seq.next()).max(state.head.next);
            traces.insert(next, hash);
        }
        repair.report.lost_claims.push(claim.intent.id);
    }
    if !edits.is_empty() {
        tail_ids::drop_all(&mut repair.edits);
        traces.into_iter().for_each(|(seq, hash)| tail_ids::add(seq, &[hash], &mut repair.edits));
    }
    repair.commit()
}

/// Marks the ids that are lost without trace as accepted, or fails if the caller does not allow
/// that.
fn accept_losses(repair: &mut RepairContext<'_>, lost_ids: LostIds) -> Result<()> {
    let RepairContext { report, losses, manifest, .. } = repair;
    report.untraced_ids = None;
    report.lost_rows =
        losses.rows.iter().map(|span| LostRows::new(span, &manifest.schema)).collect();
    let mut doubts =
        Vec::from_iter(losses.untraced_ids.iter_mut().filter(|doubt| !doubt.is_accepted));
    // A loss with a count also has the best estimate of when it began, so report the uncounted ones
    // only if there is no other.
    let is_counted = doubts.iter().any(|doubt| doubt.count > 0);
    for doubt in &mut doubts {
        if doubt.count > 0 || !is_counted {
            report.add_untraced(doubt.count, doubt.since());
        }
        doubt.is_accepted = true;
    }
    match report.untraced_ids {
        Some(ids) if lost_ids == LostIds::Refuse => {
            Err(Error::unusable_file(FileProblem::LostIds(ids)))
        }
        _ => Ok(()),
    }
}

/// Starts a new epoch if anything may have been lost. If ids may have been, the store also counts
/// as restored, so that no claim from the lost history runs again.
fn note_parting(repair: &mut RepairContext<'_>, remains: &Remains) -> Result<()> {
    let RepairContext { report, manifest, .. } = repair;
    if report.untraced_ids.is_some() || remains.has_lost_end {
        manifest.origin = Origin::Restored;
    }
    // A report with anything besides damaged pages means that records were lost.
    let is_whole = *report == Repair { damage: report.damage.clone(), ..Repair::default() };
    if is_whole && !remains.is_end_in_doubt && !remains.has_lost_end {
        Ok(())
    } else {
        repair.start_epoch()
    }
}
