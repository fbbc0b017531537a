//! What every commit must keep true. Builds with debug assertions check it before anything is
//! written, so that a simulation stops at the commit where a fault starts.
//!
//! None of this can fail because of stored bytes or input: each check relates what this process
//! has planned to the state that it planned from.

use super::plan::Purpose;
use super::view::View;
use crate::receipts::index::lookup::IndexChange;
use crate::state::durable::State;

/// Checks a commit that leads from `before` to `after`.
pub(super) fn check_commit(before: &State, after: &State, index: &IndexChange, purpose: Purpose) {
    let (old, new) = (&before.manifest, &after.manifest);
    assert_eq!(
        before.head.next.plus(index.appended.len()),
        after.head.next,
        "each new position in the log has one new id in the index"
    );
    assert!(before.head.revision <= after.head.revision, "the revision never goes back");
    assert_eq!(
        old.retired + index.marked.len() as u64,
        new.retired,
        "each receipt that leaves the log is counted, and leaves one mark"
    );
    assert!(old.tokens <= new.tokens, "no fencing token is issued twice");
    assert!(old.next_segment <= new.next_segment, "no segment's id is used twice");
    assert!(
        (old.sealed..=after.head.next).contains(&new.sealed),
        "the sealed part of the log only grows, and never past the log"
    );
    assert!(
        matches!(purpose, Purpose::Lift) || new.horizon.includes(&old.horizon),
        "the horizon only grows, unless somebody lifts dates"
    );
}

/// Checks the indexes in memory once they have followed a commit.
pub(super) fn check_view(view: &View) {
    assert_eq!(view.index.tail.span(), view.state.tail_span(), "the tail has every unsealed id");
    assert!(
        view.index.segments.iter().all(|it| view.state.manifest.segments.contains(&it.id)),
        "the index has no segment that the manifest has dropped"
    );
}
