//! Repairs links and the pins of reviews.

use crate::kind::repairing::{Repairing, unless_damaged};
use crate::receipts::links::{self, Link};
use crate::receipts::log::Log;
use crate::receipts::pins::{self, Pin};
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::scan::{ALL, Scan};
use crate::types::error::Result;
use crate::types::outcome::Verdict;

/// The place of an operation whose link is lost.
const UNKNOWN: Seq = Seq(Seq::LIMIT.0 - 1);

pub(super) fn repair(repair: &mut Repairing<'_>) -> Result<()> {
    let state = repair.state.clone();
    state.read(Area::Links).each(ALL, |key, value| {
        if !Log(&state).has(Link::decode(key, value)?.0)? {
            repair.edits.remove(Area::Links, key.to_vec());
        }
        Ok(())
    })?;
    state.read(Area::Pins).each(Pin::Review.keys(), |key, value| {
        let review = Log(&state).get(Pin::decode(key, value)?.1)?;
        if review.is_none_or(|it| it.outcome.verdict() != Verdict::NeedsReview) {
            repair.edits.remove(Area::Pins, key.to_vec());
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
fn decide(repair: &mut Repairing<'_>, review: Seq) -> Result<()> {
    let keys = Link::keys_of(review..review.next());
    let is_lost = repair
        .gaps_in(Area::Links)
        .any(|gap| gap.keys.start < keys.end && gap.keys.reaches_past(&keys.start));
    if links::to(&repair.state, review)?.iter().any(|link| link.resolves) {
        repair.edits.remove(Area::Pins, Pin::Review.key(review));
    } else if is_lost {
        let link = Link { resolves: true, corrects: false, by: String::new() };
        repair.edits.put(Area::Links, link.encode(review, UNKNOWN));
    } else {
        repair.edits.put(Area::Pins, Pin::Review.encode(review));
    }
    Ok(())
}
