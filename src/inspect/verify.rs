//! Checks every record, and the index against the receipts.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::format::link::{Link, Pin};
use crate::format::receipt::ReceiptRef;
use crate::format::segment::{self, Slot, Summary};
use crate::format::{claim, effect, retired, row};
use crate::index::tail::Tail;
use crate::state::durable::State;
use crate::state::id_hash::IdHash;
use crate::state::manifest::SegmentId;
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::storage::tables::Scan;
use crate::time::timestamp::StoreTime;
use crate::types::encoded;
use crate::types::error::{Error, Result};
use crate::types::outcome::Verdict;
use crate::types::receipt::Revision;

const MAX_PROBLEMS: usize = 100;

/// What verification found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Verification {
    /// The receipts that were read.
    pub receipts: u64,
    /// The application's rows that were read.
    pub rows: u64,
    /// What is damaged, one sentence each, up to 100 of them.
    pub problems: Vec<String>,
}

impl Verification {
    /// Whether nothing is damaged.
    #[must_use]
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    /// Notes damage and goes on. Any other error ends the verification.
    pub(crate) fn note(&mut self, checked: Result<()>) -> Result<()> {
        let problem = match checked {
            Err(Error::Damaged(problem)) => problem,
            // Once damage has led it past the end of the file, redb refuses every later read.
            Err(Error::Io(_)) if !self.is_sound() => return Ok(()),
            other => return other,
        };
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
        Ok(())
    }

    /// Checks each record of an area, and that none is lost.
    fn area(
        &mut self,
        state: &State,
        area: Area,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        let scanned = state.each_record(area, |key, value| {
            count += 1;
            self.note(check(key, value))
        });
        self.note(scanned)?;
        Ok(count)
    }
}

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Damaged(problem())) }
}

fn ensure_receipt(holds: bool, seq: Seq, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(frame::damage(Area::Log, &seq.key(), problem)) }
}

pub(crate) fn verify(state: &State) -> Result<Verification> {
    let mut found = Verification::default();
    let mut previous = Some((Seq(0), Revision::default(), StoreTime(i64::MIN)));
    found.receipts = found.area(state, Area::Log, |key, value| {
        let (before, seq) = (previous.take(), Seq::from_key(key)?);
        let receipt = ReceiptRef::decode(seq, value)?;
        previous = Some((seq.next(), receipt.store_revision(), receipt.store_time()));
        check_receipt(state, seq, &receipt, before)
    })?;
    found.rows = found.area(state, Area::Rows, |key, value| {
        let (revision, value) = row::decode(key, value)?;
        let sound = revision <= state.head.revision
            && encoded::decode::<serde::de::IgnoredAny>(value).is_ok();
        if sound {
            Ok(())
        } else {
            Err(frame::damage(Area::Rows, key, "is no row that this store wrote"))
        }
    })?;
    found.area(state, Area::Links, |key, value| check_link(state, key, value))?;
    found.area(state, Area::Pins, |key, value| check_pin(state, key, value))?;
    found.area(state, Area::Outbox, |key, value| check_effect(state, key, value))?;
    found.area(state, Area::Claims, |key, value| check_claim(state, key, value))?;
    found.area(state, Area::Retired, |key, value| retired::decode(key, value).map(drop))?;
    found.area(state, Area::Meta, |key, value| frame::open(Area::Meta, key, value).map(drop))?;
    found.area(state, Area::Segments, |key, value| {
        frame::open(Area::Segments, key, value)?;
        let id = key.first_chunk().map(|id| SegmentId(u64::from_be_bytes(*id)));
        let listed = id.is_some_and(|id| state.manifest.segments.contains(&id));
        if listed {
            Ok(())
        } else {
            Err(frame::damage(Area::Segments, key, "belongs to no directory"))
        }
    })?;

    let mut covered = Seq(0);
    for &id in &state.manifest.segments {
        found.note(state.summary(id).and_then(|summary| {
            let gap = std::mem::replace(&mut covered, summary.span.end)..summary.span.start;
            check_unindexed(state, gap)?;
            check_segment(state, id, &summary)
        }))?;
    }
    found.note(check_unindexed(state, covered..state.manifest.sealed))?;
    found.note(Tail::load(state).map(drop))?;
    Ok(found)
}

/// `before` is the next position, the revision and the time after the receipt before this one.
fn check_receipt(
    state: &State,
    seq: Seq,
    receipt: &ReceiptRef<'_>,
    before: Option<(Seq, Revision, StoreTime)>,
) -> Result<()> {
    receipt.to_receipt(seq)?;
    let revision = receipt.store_revision();
    ensure_receipt(revision <= state.head.revision, seq, "has a revision from the future")?;
    if let Some((next, previous, time)) = before {
        let least = if receipt.verdict() == Verdict::Accepted { previous.next() } else { previous };
        ensure_receipt(
            revision == least || (revision > least && seq > next),
            seq,
            "has a revision out of sequence",
        )?;
        ensure_receipt(receipt.store_time() >= time, seq, "is older than the one before it")?;
    }
    if receipt.verdict() == Verdict::NeedsReview {
        state.review_is_open(seq)?;
    }
    Ok(())
}

fn check_link(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    let (target, by, link) = Link::decode(key, value)?;
    let Some(linked) = state.receipt(target)? else {
        return ensure_receipt(false, target, "has a link but is missing");
    };
    // The later receipt may have had the shorter window.
    let Some(later) = state.receipt(by)? else { return Ok(()) };
    let names = |key: Option<&str>| key == Some(linked.id.key());
    let agrees = (later.id.scope(), later.id.key()) == (linked.id.scope(), &link.by)
        && (link.resolves, link.corrects) == (names(later.resolves()), names(later.corrects()));
    ensure_receipt(agrees, by, "does not agree with its link")
}

fn check_pin(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    if effect::is_pin(key) {
        let (lane, order) = effect::decode_pin(key, value)?;
        let is_there = state.effect(lane, order)?.is_some();
        return ensure_receipt(is_there, Seq(order.0), "has lost an effect");
    }
    let (pin, seq) = Pin::decode(key, value)?;
    let is_review = || {
        Ok::<_, Error>(
            state.receipt(seq)?.is_some_and(|it| it.outcome.verdict() == Verdict::NeedsReview),
        )
    };
    ensure_receipt(pin == Pin::Revisit || is_review()?, seq, "is pinned, but is no review")
}

fn check_effect(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    let effect = effect::decode(&state.header, key, value)?;
    let (seq, (pin_key, pin)) = (Seq(effect.order.0), effect::encode_pin(&effect));
    let agrees = state.read(Area::Pins).get(&pin_key, |value| Ok(value == pin))? == Some(true)
        && state
            .receipt(seq)?
            .is_some_and(|it| it.id == effect.operation && it.revision().is_some());
    ensure_receipt(agrees, seq, "does not agree with its effect")
}

fn check_claim(state: &State, key: &[u8], value: &[u8]) -> Result<()> {
    let (hash, claim) = claim::decode(key, value)?;
    if hash == state.header.hash(&claim.id) && claim.token.number <= state.manifest.tokens {
        Ok(())
    } else {
        Err(frame::damage(Area::Claims, key, "is no claim that this store began"))
    }
}

/// A stretch of the log that no segment covers must hold nothing.
fn check_unindexed(state: &State, span: Range<Seq>) -> Result<()> {
    ensure(span.start <= span.end, || format!("two directories cover position {}", span.end))?;
    if let Some(mark) = state.marks(span.clone())?.first() {
        return ensure_receipt(false, mark.seq, "has a mark that is not in the index");
    }
    state.scan_log(span, |seq, _| {
        ensure_receipt(false, seq, "is not in the index").map(|()| Scan::Stop)
    })
}

fn check_segment(state: &State, id: SegmentId, summary: &Summary) -> Result<()> {
    let entries = state.entries(id, summary)?;
    let latest_recorded = summary.dated.map_or(StoreTime(i64::MIN), |dated| dated.latest_recorded);
    let consistent = entries.is_sorted_by(|a, b| a.hash < b.hash)
        && Summary::of(summary.span.clone(), &entries, latest_recorded) == *summary
        && segment::filter_of(&entries, state.header.capacity()) == state.filter(id)?;
    ensure(consistent, || {
        format!("directory {} does not agree with its summary or its filter", id.0)
    })?;

    let in_log = entries.iter().filter_map(|entry| match entry.slot {
        Slot::Log(seq) => Some((seq, entry.hash)),
        Slot::Tombstone | Slot::DatedTombstone(_) => None,
    });
    let mut unmatched: BTreeMap<Seq, IdHash> = in_log.collect();
    let mut match_up = |seq, hash| {
        ensure_receipt(unmatched.remove(&seq) == Some(hash), seq, "is not in the index")
    };
    state.each_receipt(summary.span.clone(), |seq, receipt, _| {
        match_up(seq, state.header.hash_parts(receipt.scope, receipt.key))
    })?;
    state.marks(summary.span.clone())?.iter().try_for_each(|mark| match_up(mark.seq, mark.hash))?;
    unmatched.keys().try_for_each(|&seq| ensure_receipt(false, seq, "is missing"))
}
