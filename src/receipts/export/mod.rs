//! Receipts, links and tombstones in an export.

pub(crate) mod importer;
pub(crate) mod intent;
pub(crate) mod line;

use self::line::{Dated, LinkLine, ReceiptLine, TombstoneLine};
use super::index::page::Slot;
use super::index::stored;
use super::links::Link;
use super::log::Log;
use super::marks::{self, Fate};
use super::pins;
use crate::kind::bytes::Hex;
use crate::kind::lines::LineWriter;
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::scan::Scan;
use crate::types::error::{Error, Result};
use crate::types::outcome::Verdict;

pub(super) fn write(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    tombstones(&State { meter: None, ..state.clone() }, out)?;
    let has_links = state.read(Area::Links).count()? > 0;
    Log(state).each_entry(|entry| {
        if entry.as_ref().is_ok_and(|entry| entry.lost().is_some()) {
            return Ok(());
        }
        let (seq, receipt) = entry.and_then(|entry| Ok((entry.seq, entry.to_receipt()?)))?;
        let open_review =
            receipt.outcome.verdict() == Verdict::NeedsReview && pins::review_is_open(state, seq)?;
        out.write("receipt", &ReceiptLine::new(seq.0, receipt, open_review))?;
        if !has_links {
            return Ok(());
        }
        state.read(Area::Links).each(Link::keys_of(seq..seq.next()), |key, value| {
            let (_, by, Link { resolves, corrects, by: key }) = Link::decode(key, value)?;
            out.write("link", &LinkLine { position: by.0, key, resolves, corrects })
        })
    })
}

fn tombstones(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    for &id in &state.manifest.segments {
        let summary = stored::summary(state, id)?;
        if summary.is_shadow() {
            return Err(Error::damaged(
                "only a filter is left of some tombstones, which an export cannot hold; take a backup",
            ));
        }
        let recorded_by =
            summary.dated.map_or(state.manifest.timekeeping.time, |it| it.latest_recorded);
        for entry in stored::entries(state, id, &summary)? {
            let dated = match entry.slot {
                Slot::Log(_) => continue,
                Slot::Tombstone => None,
                Slot::DatedTombstone(issued) => {
                    Some(Dated { issued_at: issued.unix_millis(), recorded_by })
                }
            };
            out.write("tombstone", &TombstoneLine { hash: Hex(entry.hash.0), dated })?;
        }
    }
    Log(state).scan(Seq(0)..state.head.next, |entry| {
        let line = entry.lost().map(|lost| TombstoneLine { hash: Hex(lost.hash.0), dated: None });
        line.map_or(Ok(()), |line| out.write("tombstone", &line)).map(|()| Scan::Continue)
    })?;
    state.each_record(Area::Marks, |key, value| {
        marks::decode(key, value)?.into_iter().try_for_each(|mark| {
            let dated = match mark.fate {
                Fate::Forgotten => return Ok(()),
                Fate::Tombstone => None,
                Fate::DatedTombstone { issued, recorded } => {
                    Some(Dated { issued_at: issued, recorded_by: recorded })
                }
            };
            out.write("tombstone", &TombstoneLine { hash: Hex(mark.hash.0), dated })
        })
    })
}
