//! Makes up for a header or a manifest that is lost, from old copies and from what the tables hold.

use std::sync::Arc;

use crate::error::{Error, Refusal, Result};
use crate::model::id::random;
use crate::records::receipts::index::stored;
use crate::records::receipts::log::Log;
use crate::records::receipts::marks;
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::{Header, Manifest, Schema, SegmentId, Seq, header, manifest, schema};
use crate::storage::{ALL, Age, Database, Edits, End, Record, TableId, Tables, totals};

/// See [`Rank`](crate::storage::redb::pages::mend::Rank).
pub(crate) fn rank(meta: &[Record], _log_blocks: u64) -> Option<Age> {
    age_of(meta, totals::receipts_in(meta)?)
}

/// How far a store has come whose meta table has these records, and whose log has so many `receipts`.
pub(crate) fn age_of(meta: &[Record], receipts: u64) -> Option<Age> {
    let (_, stored) = meta.iter().find(|(key, _)| key == manifest::KEY)?;
    let manifest = Manifest::decode(stored).ok()?;
    Some(Age { positions: receipts.saturating_add(manifest.retired), ..age(&manifest) })
}

fn age(manifest: &Manifest) -> Age {
    Age {
        positions: manifest.head.next.0,
        upkeep: manifest.retired.saturating_add(manifest.next_segment.0),
        claims: manifest.tokens,
        time: manifest.saved_time.time.0.abs_diff(i64::MIN),
    }
}

/// The store's header, or `None` if no copy of it is left.
pub(super) fn header(tables: &Tables, identity: Option<&[u8]>) -> Result<Option<Header>> {
    let stored = tables.read(TableId::Meta).get(header::KEY, |it| Ok(it.to_vec()))?;
    let mut copies = Vec::from_iter(stored.into_iter().chain(identity.map(<[u8]>::to_vec)));
    tables.each_found(TableId::Meta, |key, value| {
        copies.extend((key == header::KEY).then(|| value.to_vec()));
        Ok(())
    })?;
    copies.iter().find_map(|copy| unless_damaged(Header::decode(copy)).transpose()).transpose()
}

/// A header under which the receipts can be indexed afresh, unless nothing shows that the file was a store.
pub(super) fn new_header(tables: &Tables) -> Result<Header> {
    let mut has_receipts = tables.read(Log::TABLE).end(ALL, End::First)?.is_some();
    tables.each_found(Log::TABLE, |_, _| {
        has_receipts = true;
        Ok(())
    })?;
    if !has_receipts && tables.read(TableId::Rows).count()? == 0 {
        return Err(Error::refused(Refusal::NotAStore));
    }
    Header::new(random()?, random()?, Header::DEFAULT_SEGMENT_ENTRIES)
}

/// Drops all that went by the hashes of a header that is lost.
pub(super) fn drop_hashes(database: &mut Database) -> Result<()> {
    let mut edits = Edits::default();
    for table in [TableId::Segments, TableId::Marks, TableId::TailIds] {
        edits.clear(table, vec![0]..vec![u8::MAX]);
    }
    database.commit(&edits)
}

/// The newest manifest in any loose leaf.
pub(super) fn old_manifest(tables: &Tables) -> Result<Option<Manifest>> {
    let (mut newest, mut schema) = (None, Schema::default());
    tables.each_found(TableId::Meta, |key, value| {
        let found = Schema::decode(value).ok().filter(|_| key == schema::KEY);
        let progress = |it: &Schema| (it.version, it.has_writes_without_ids, it.tables.len());
        found.filter(|it| progress(it) > progress(&schema)).into_iter().for_each(|it| schema = it);
        let found = Manifest::decode(value).ok().filter(|_| key == manifest::KEY);
        newest = newest.take().into_iter().chain(found).max_by_key(age);
        Ok(())
    })?;
    Ok(newest.map(|manifest| Manifest { schema: Arc::new(schema), ..manifest }))
}

/// Lists the segments that are there in a manifest that may not know them. With `has_gaps`, each stretch
/// of the log that none covers gets one that cannot be read, which a repair then builds afresh.
pub(super) fn list_segments(repair: &mut RepairContext<'_>, has_gaps: bool) -> Result<()> {
    let (state, manifest) = (&repair.state, &mut repair.manifest);
    let (mut found, mut from) = (Vec::new(), SegmentId(0));
    while let Some((key, _)) = state.read(TableId::Segments).end(from.keys().start.., End::First)? {
        let id = SegmentId(key.first_chunk().map_or(u64::MAX, |id| u64::from_be_bytes(*id)));
        if id.next() <= from.max(id) {
            break;
        }
        found.extend(
            unless_damaged(stored::summary(state, id))?.map(|it| (it.span.start, it.span.end, id)),
        );
        from = id.next();
    }
    found.sort_unstable();
    (manifest.segments, manifest.next_segment) = (Vec::new(), manifest.next_segment.max(from));

    let last =
        state.read(Log::TABLE).end(ALL, End::Last)?.map(|it| Seq::from_key(&it.0)).transpose()?;
    let mut covered = Seq(0);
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
    // Segments whose ids were all forgotten have left no trace of how far they reached.
    let receipt = Log(state).first(covered..Seq::LIMIT, |entry| entry.seq)?;
    let marks = unless_damaged(marks::in_span(state, covered..receipt.unwrap_or(Seq::LIMIT)))?
        .unwrap_or_default();
    manifest.sealed =
        marks.first().map(|mark| mark.seq).or(receipt).unwrap_or(covered.max(manifest.head.next));
    manifest.head.next =
        manifest.head.next.max(marks.last().map_or(manifest.sealed, |mark| mark.seq.next()));
    Ok(())
}
