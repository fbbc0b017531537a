//! Reconstructs a lost header or manifest for a salvage, from stale copies in the file and from
//! what the other tables hold.

use std::sync::Arc;

use crate::error::{Error, FileProblem, Result};
use crate::model::id::random;
use crate::records::receipts::index::stored;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::receipts::repair::unsealed::advance_head;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::{Header, Manifest, Noted, Schema, SegmentId, Seq, header, manifest, schema};
use crate::storage::{ALL, Database, Edits, End, Recency, Record, TableId, Tables, totals};

/// The [`Rank`](crate::storage::redb::pages::mend::Rank) of the current format. redb counts the log
/// in blocks, so the number of receipts comes from the totals instead.
pub(crate) fn rank(meta: &[Record], _log_blocks: u64) -> Option<Recency> {
    recency_of(meta, totals::receipts_in(meta)?)
}

/// The recency of a commit whose meta table has these records and whose log has this many
/// `receipts`. Returns `None` if its manifest cannot be read.
pub(crate) fn recency_of(meta: &[Record], receipts: u64) -> Option<Recency> {
    let (_, stored) = meta.iter().find(|(key, _)| key == manifest::KEY)?;
    let manifest = Manifest::decode(stored).ok()?;
    // Ordinary commits do not rewrite the manifest, so its head may lag. The receipts in the log
    // and the retired ones always add up to the next position.
    Some(Recency { positions: receipts.saturating_add(manifest.retired), ..recency(&manifest) })
}

fn recency(manifest: &Manifest) -> Recency {
    Recency {
        positions: manifest.head.next.0,
        upkeep: manifest.retired.saturating_add(manifest.next_segment.0),
        claims: manifest.tokens,
        // This maps the signed time to an unsigned number with the same order.
        time: manifest.saved_time.time.0.abs_diff(i64::MIN),
    }
}

/// Returns the first sound copy of the store's header, looking in the meta table, the superblock
/// and the loose leaves in turn. The header never changes, so any copy will do.
pub(super) fn header(tables: &Tables, store_header: Option<&[u8]>) -> Result<Option<Header>> {
    let stored = tables.read(TableId::Meta).get(header::KEY, |value| Ok(value.to_vec()))?;
    let mut copies = Vec::from_iter(stored.into_iter().chain(store_header.map(<[u8]>::to_vec)));
    tables.each_found(TableId::Meta, |key, value| {
        copies.extend((key == header::KEY).then(|| value.to_vec()));
        Ok(())
    })?;
    copies.iter().find_map(|copy| unless_damaged(Header::decode(copy)).transpose()).transpose()
}

/// Makes a header with a new id and salt, under which the receipts can be indexed again. Fails if
/// the file has neither receipts nor rows, since nothing then shows that it was a store.
pub(super) fn new_header(tables: &Tables) -> Result<Header> {
    let mut has_receipts = tables.read(Log::TABLE).end(ALL, End::First)?.is_some();
    tables.each_found(Log::TABLE, |_, _| {
        has_receipts = true;
        Ok(())
    })?;
    if !has_receipts && tables.read(TableId::Rows).count()? == 0 {
        return Err(Error::unusable_file(FileProblem::NotAStore));
    }
    Header::new(random()?, random()?, Header::DEFAULT_SEGMENT_ENTRIES)
}

/// Clears the index, the marks and the tail's ids, whose hashes were keyed by the lost header's
/// salt.
pub(super) fn drop_hashes(database: &mut Database) -> Result<()> {
    let mut edits = Edits::default();
    for table in [TableId::Segments, TableId::Marks, TableId::TailIds] {
        edits.clear(table, vec![0]..vec![u8::MAX]);
    }
    database.commit(&edits)
}

/// Returns the newest manifest in any loose leaf, with the newest schema found there. The two are
/// separate records, and may come from different commits.
pub(super) fn old_manifest(tables: &Tables) -> Result<Option<Manifest>> {
    let (mut newest, mut schema, mut shapes) = (None, Schema::default(), Vec::new());
    tables.each_found(TableId::Meta, |key, value| {
        let found = Schema::decode(value).ok().filter(|_| key == schema::KEY);
        let progress =
            |schema: &Schema| (schema.version, schema.has_writes_without_ids, schema.tables.len());
        found
            .filter(|found| progress(found) > progress(&schema))
            .into_iter()
            .for_each(|found| schema = found);
        shapes.extend(Noted::decode(key, value).ok().flatten());
        let found = Manifest::decode(value).ok().filter(|_| key == manifest::KEY);
        newest = newest.take().into_iter().chain(found).max_by_key(recency);
        Ok(())
    })?;
    // Of a table's shapes the one with the latest rows is set last, unless the current one is left.
    shapes.sort_by_key(|(_, Noted { shape, place })| {
        (place.replaced_at, shape.as_ref().map(|shape| shape.row_version))
    });
    tables.read(TableId::Meta).each(ALL, |key, value| {
        shapes.extend(Noted::decode(key, value).ok().flatten());
        Ok(())
    })?;
    shapes.into_iter().for_each(|(name, noted)| schema.tables.note(&name, noted));
    Ok(newest.map(|manifest| Manifest { schema: Arc::new(schema), ..manifest }))
}

/// Rebuilds the manifest's list of segments from the segments that exist, and finds where the tail
/// starts.
///
/// With `has_gaps`, each range of the log that no segment covers is given a new segment id with no
/// records. The repair finds that segment unreadable, and rebuilds it from the log.
pub(super) fn list_segments(repair: &mut RepairContext<'_>, has_gaps: bool) -> Result<()> {
    let (state, manifest) = (&repair.state, &mut repair.manifest);
    let (mut found, mut from) = (Vec::new(), SegmentId(0));
    // Seek from one segment id to the next, reading only the summary of each.
    while let Some((key, _)) = state.read(TableId::Segments).end(from.keys().start.., End::First)? {
        let id = SegmentId(key.first_chunk().map_or(u64::MAX, |id| u64::from_be_bytes(*id)));
        // A damaged key could otherwise keep the loop from advancing.
        if id.next() <= from.max(id) {
            break;
        }
        found.extend(
            unless_damaged(stored::summary(state, id))?
                .map(|summary| (summary.span.start, summary.span.end, id)),
        );
        from = id.next();
    }
    found.sort_unstable();
    (manifest.segments, manifest.next_segment) = (Vec::new(), manifest.next_segment.max(from));

    let last = state
        .read(Log::TABLE)
        .end(ALL, End::Last)?
        .map(|record| Seq::from_key(&record.0))
        .transpose()?;
    let mut covered = Seq(0);
    // An empty span after the last receipt makes the loop also cover the range between the last
    // segment and the end of the log.
    let end = last.filter(|_| has_gaps).map(|last| (last.next(), last.next(), None));
    for (start, end, id) in
        found.into_iter().map(|(start, end, id)| (start, end, Some(id))).chain(end)
    {
        if has_gaps && covered < start {
            manifest.segments.push(manifest.next_segment);
            manifest.next_segment = manifest.next_segment.next();
        }
        manifest.segments.extend(id);
        covered = covered.max(end);
    }
    // A segment is dropped once all its ids are forgotten, so the sealed part of the log may reach
    // past `covered`. The tail starts at the first mark or receipt that follows.
    let receipt = Log(state).first(covered..Seq::LIMIT, |entry| entry.seq)?;
    let marks = unless_damaged(marks::in_span(state, covered..receipt.unwrap_or(Seq::LIMIT)))?
        .unwrap_or_default();
    manifest.sealed =
        marks.first().map(|mark| mark.seq).or(receipt).unwrap_or(covered.max(manifest.head.next));
    // The repair looks only past the head, so the revision and the time must move with it.
    let end = marks.last().map_or(manifest.sealed, |mark| mark.seq.next());
    advance_head(state, manifest, end).map(drop)
}
