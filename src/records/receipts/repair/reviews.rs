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

/// The place of an operation whose link is lost.
const UNKNOWN: Seq = Seq(Seq::LIMIT.0 - 1);

pub(super) fn repair(repair: &mut RepairContext<'_>) -> Result<()> {
    let state = repair.state.clone();
    state.read(TableId::Links).each(ALL, |key, value| {
        if !Log(&state).has(Link::decode(key, value)?.0)? {
            repair.edits.remove(TableId::Links, key.to_vec());
        }
        Ok(())
    })?;
    state.read(TableId::Pins).each(Pin::Review.keys(), |key, value| {
        let review = Log(&state).get(Pin::decode(key, value)?.1)?;
        if review.is_none_or(|it| it.outcome.verdict() != Verdict::NeedsReview) {
            repair.edits.remove(TableId::Pins, key.to_vec());
        }
        Ok(())
    })?;
    Log(&state).scan(Seq(0)..Seq::LIMIT, |entry| {
        let is_review = entry.decode().is_ok_and(|it| it.verdict() == Verdict::NeedsReview);
        if is_review && unless_damaged(pins::review_is_open(&state, entry.seq))?.is_none() {
            decide(repair, entry.seq)?;
        }
        Ok(Scan::Continue)
    })?;
    repair.commit()
}

/// A review has a pin or a link, so the one that is lost is the one that it had. In doubt it counts as
/// resolved, since a second resolution would be a second effect.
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
