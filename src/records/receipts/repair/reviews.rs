//! Repairs links and the pins of reviews.

use crate::error::Result;
use crate::model::Verdict;
use crate::records::receipts::links::Link;
use crate::records::receipts::log::Log;
use crate::records::receipts::pins::Pin;
use crate::records::receipts::{links, pins};
use crate::records::repair::{RepairContext, unless_damaged};
use crate::state::Seq;
use crate::storage::{ALL, Scan, TableId};

/// The position in a link that a repair has made up, since that of the resolving operation is lost.
const UNKNOWN: Seq = Seq(Seq::LIMIT.0 - 1);

pub(super) fn repair(repair: &mut RepairContext<'_>) -> Result<()> {
    let state = repair.state.clone();
    // Remove the links whose target has left the log.
    state.read(TableId::Links).each(ALL, |key, value| {
        if !Log(&state).has(Link::decode(key, value)?.0)? {
            repair.edits.remove(TableId::Links, key.to_vec());
        }
        Ok(())
    })?;
    // Remove the pins that have no readable review, so that a lost one can age out.
    state.read(TableId::Pins).each(Pin::Review.keys(), |key, value| {
        let review = Log(&state).get(Pin::decode(key, value)?.1)?;
        if review.is_none_or(|receipt| receipt.outcome.verdict() != Verdict::NeedsReview) {
            repair.edits.remove(TableId::Pins, key.to_vec());
        }
        Ok(())
    })?;
    // Give each review exactly one of a pin and a resolving link.
    Log(&state).scan(Seq(0)..Seq::LIMIT, |entry| {
        let is_review =
            entry.decode().is_ok_and(|receipt| receipt.verdict() == Verdict::NeedsReview);
        if is_review && unless_damaged(pins::review_is_open(&state, entry.seq))?.is_none() {
            decide(repair, entry.seq)?;
        }
        Ok(Scan::Continue)
    })?;
    repair.commit()
}

/// Settles a review that has both a pin and a resolving link, or neither. If its link may have been
/// in a gap, it counts as resolved, since a second resolution would repeat the work. Otherwise it
/// is the pin that was lost.
fn decide(repair: &mut RepairContext<'_>, review: Seq) -> Result<()> {
    let keys = Link::keys_of(review..review.next());
    let is_lost = repair
        .gaps_in(TableId::Links)
        .any(|gap| gap.keys.start < keys.end && gap.keys.reaches_past(&keys.start));
    if links::to(&repair.state, review)?.iter().any(|link| link.resolves) {
        repair.edits.remove(TableId::Pins, Pin::Review.key(review));
    } else if is_lost {
        let link = Link { resolves: true, corrects: false, by: String::new() };
        repair.edits.put(TableId::Links, link.encode(review, UNKNOWN));
    } else {
        repair.edits.put(TableId::Pins, Pin::Review.encode(review));
    }
    Ok(())
}
