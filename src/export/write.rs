//! Exports a state.

use std::io::Write;

use super::bytes::{Base64, Hex};
use super::lines::LineWriter;
use super::records::{Dated, Line, ReceiptLine, StoreLine, VERSION};
use crate::format::link::Link;
use crate::format::retired::{self, Fate};
use crate::format::segment::Slot;
use crate::format::{claim, effect, receipt, row};
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::storage::key::read_escaped;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;
use crate::types::outcome::Verdict;

pub(crate) fn export(state: &State, to: impl Write) -> Result<()> {
    let (mut out, manifest) = (LineWriter::new(to), &state.manifest);
    out.write(&Line::CounterfoilExport { version: VERSION })?;
    out.write(&Line::Store(Box::new(StoreLine {
        id: Hex(state.header.store_id),
        salt: Hex(state.header.salt),
        revision: state.head.revision.get(),
        next_position: state.head.next.0,
        tokens: manifest.tokens,
        policy: (&manifest.policy).into(),
        horizon: manifest.horizon.0.clone(),
        forgot_opaque_until: manifest.forgot_opaque_until.map(Timestamp::unix_millis),
        clock: manifest.timekeeping.clone(),
    })))?;
    tombstones(state, &mut out)?;
    receipts(state, &mut out)?;
    state.each_record(Area::Rows, |key, stored| {
        let ((revision, value), mut rest) = (row::decode(key, stored)?, key);
        let table = read_escaped(&mut rest).and_then(|name| String::from_utf8(name).ok());
        let table = table.ok_or_else(|| frame::damage(Area::Rows, key, "belongs to no table"))?;
        out.write(&Line::Row {
            table,
            key: Base64(rest.to_vec()),
            revision: revision.get(),
            value: Base64(value.to_vec()),
        })
    })?;
    state.each_record(Area::Outbox, |key, value| {
        out.write(&Line::Effect(Box::new(effect::decode(&state.header, key, value)?.into())))
    })?;
    state.each_record(Area::Claims, |key, value| match claim::decode(key, value)? {
        (_, claim) if claim.is_open() => out.write(&Line::Claim(Box::new(claim.into()))),
        _ => Ok(()),
    })?;
    out.write(&Line::End {})?;
    out.finish()
}

fn tombstones(state: &State, out: &mut LineWriter<impl Write>) -> Result<()> {
    for &id in &state.manifest.segments {
        let summary = state.summary(id)?;
        let recorded_by =
            summary.dated.map_or(state.manifest.timekeeping.time, |it| it.latest_recorded);
        for entry in state.entries(id, &summary)? {
            let dated = match entry.slot {
                Slot::Log(_) => continue,
                Slot::Tombstone => None,
                Slot::DatedTombstone(issued) => {
                    Some(Dated { issued_at: issued.unix_millis(), recorded_by })
                }
            };
            out.write(&Line::Tombstone { hash: Hex(entry.hash.0), dated })?;
        }
    }
    state.each_record(Area::Retired, |key, value| {
        retired::decode(key, value)?.into_iter().try_for_each(|mark| {
            let dated = match mark.fate {
                Fate::Forgotten => return Ok(()),
                Fate::Tombstone => None,
                Fate::DatedTombstone { issued, recorded } => {
                    Some(Dated { issued_at: issued, recorded_by: recorded })
                }
            };
            out.write(&Line::Tombstone { hash: Hex(mark.hash.0), dated })
        })
    })
}

fn receipts(state: &State, out: &mut LineWriter<impl Write>) -> Result<()> {
    let has_links = state.read(Area::Links).count()? > 0;
    state.each_record(Area::Log, |key, value| {
        let seq = Seq::from_key(key)?;
        let receipt = receipt::decode(seq, value)?;
        let open_review =
            receipt.outcome.verdict() == Verdict::NeedsReview && state.review_is_open(seq)?;
        out.write(&Line::Receipt(Box::new(ReceiptLine::new(seq.0, receipt, open_review))))?;
        if !has_links {
            return Ok(());
        }
        state.read(Area::Links).each(Link::keys_of(seq..seq.next()), |key, value| {
            let (_, by, Link { resolves, corrects, by: key }) = Link::decode(key, value)?;
            out.write(&Line::Link { position: by.0, key, resolves, corrects })
        })
    })
}
