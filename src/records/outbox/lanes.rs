//! Reads the outbox of one state.

use std::collections::{BTreeMap, BTreeSet};

use super::effect::{Effect, EffectId, Order};
use super::record;
use crate::clock::StoreTime;
use crate::error::{Result, until_error};
use crate::records::receipts::log::{Log, LogEntry};
use crate::records::receipts::pins::Pin;
use crate::state::State;
use crate::storage::table::key_after;
use crate::storage::{ALL, End, Record, Scan, TableId};

/// A page of effects ends at about this size.
const PAGE_BYTES: usize = 256 << 10;

/// How far a pass over all lanes has come. The default is its start.
#[derive(Default)]
pub(crate) struct LaneCursor(Vec<u8>);

impl LaneCursor {
    /// The name of the next lane that has any effect, and whether its first effect is parked.
    pub fn next_lane(&mut self, state: &State) -> Result<Option<(String, bool)>> {
        self.next_record(state)?
            .map(|(key, value)| record::decode_lane_and_parked(&key, &value))
            .transpose()
    }

    /// The first record of the next lane. The cursor then skips the rest of that lane.
    fn next_record(&mut self, state: &State) -> Result<Option<Record>> {
        let first = state.read(TableId::Outbox).end(&self.0[..].., End::First)?;
        Ok(first.inspect(|(key, _)| self.0 = record::past_lane(key)))
    }
}

pub(crate) fn count(state: &State) -> Result<u64> {
    state.read(TableId::Outbox).count()
}

/// When the oldest effect was recorded. Pins are in the order of the log, so it reads only the first.
pub(crate) fn oldest(state: &State) -> Result<Option<StoreTime>> {
    let Some((key, value)) = state.read(TableId::Pins).end(Pin::Effect.keys(), End::First)? else {
        return Ok(None);
    };
    // If damage has taken its receipt, go by the placeholder or by the next receipt, which is about
    // as old.
    let recorded = |entry: LogEntry<'_>| {
        entry.lost().map_or_else(
            || entry.decode().map(|receipt| receipt.store_time()),
            |lost| Ok(lost.recorded_by),
        )
    };
    Log(state).first(Pin::decode(&key, &value)?.1..state.head.next, recorded)?.transpose()
}

pub(crate) fn get(state: &State, lane: &str, order: Order) -> Result<Option<Effect>> {
    let key = record::key(lane, order);
    state.read(TableId::Outbox).get(&key, |value| record::decode(&state.header, &key, value))
}

/// Visits a lane's effects in order, from its first or from the one that follows `after`.
pub(crate) fn scan(
    state: &State,
    lane: &str,
    after: Option<Order>,
    mut visit: impl FnMut(Effect) -> Scan,
) -> Result<()> {
    state.read(TableId::Outbox).scan(record::keys(lane, after), |key, value| {
        record::decode(&state.header, key, value).map(&mut visit)
    })
}

/// How many effects are parked. The first call after a load reads the whole outbox.
pub(crate) fn parked_count(state: &State) -> Result<u64> {
    state.parked.get_or_count(|| {
        let mut count = 0;
        state.read(TableId::Outbox).each(ALL, |key, value| {
            record::is_parked(key, value).map(|is_parked| count += i64::from(is_parked))
        })?;
        Ok(count)
    })
}

/// How far a pass over the effects has come. The default is the start of a pass over all of them.
#[derive(Default)]
pub(crate) struct EffectCursor {
    from: Vec<u8>,
    /// If it is set, the pass sees only the first effect of each lane before this key.
    firsts_before: Option<Vec<u8>>,
}

impl EffectCursor {
    /// The start of a pass that sees every effect which is parked in `state`, and perhaps no other.
    ///
    /// A relay parks only the first of a lane, but the application and a repair may park any. The
    /// count tells whether they have. Damage that stops the count is left for the pass to report.
    pub fn for_parked(state: &State) -> Self {
        Self { from: Vec::new(), firsts_before: end_of_parked_firsts(state).ok().flatten() }
    }

    /// The next effects that are wanted, up to a number. It is empty only at the end.
    pub fn next(
        &mut self,
        state: &State,
        most: usize,
        is_wanted: impl Fn(&Effect) -> bool,
    ) -> Result<Vec<Effect>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let mut visit = |key: &[u8], value: &[u8]| -> Result<bool> {
            let effect = record::decode(&state.header, key, value)?;
            if is_wanted(&effect) {
                bytes += value.len();
                found.push(effect);
            }
            Ok(found.len() < most && bytes < PAGE_BYTES)
        };
        if let Some(end) = &self.firsts_before {
            let mut lanes = LaneCursor(self.from.clone());
            while let Some((key, value)) = lanes.next_record(state)?
                && key < *end
                && visit(&key, &value)?
            {}
            self.from = lanes.0;
        } else {
            let (start, mut end) = (self.from.clone(), Vec::new());
            state.read(TableId::Outbox).scan(start.., |key, value| {
                key.clone_into(&mut end);
                Ok(if visit(key, value)? { Scan::Continue } else { Scan::Stop })
            })?;
            if !end.is_empty() {
                self.from = key_after(&end);
            }
        }
        Ok(found)
    }

    /// The effects that are wanted, by lane and in order.
    pub fn matching(
        mut self,
        state: State,
        is_wanted: impl Fn(&Effect) -> bool,
    ) -> impl Iterator<Item = Result<Effect>> {
        until_error(move || Ok(self.next(&state, 1, &is_wanted)?.pop()))
    }
}

/// A key past the last parked effect, if each of them is the first of its lane.
fn end_of_parked_firsts(state: &State) -> Result<Option<Vec<u8>>> {
    let (mut lanes, mut unseen) = (LaneCursor::default(), parked_count(state)?);
    while unseen > 0 {
        let Some((key, value)) = lanes.next_record(state)? else { return Ok(None) };
        unseen -= u64::from(record::is_parked(&key, &value)?);
    }
    Ok(Some(lanes.0))
}

/// The effects that are parked, by lane and in order.
pub(crate) fn parked(state: State) -> impl Iterator<Item = Result<Effect>> {
    EffectCursor::for_parked(&state).matching(state, |effect| effect.parked.is_some())
}

/// Those of these effects that are in the outbox. It reads until it has found them all.
pub(crate) fn find(state: State, ids: &[EffectId]) -> Result<BTreeMap<EffectId, Effect>> {
    let ids = BTreeSet::from_iter(ids);
    let found = EffectCursor::default().matching(state, |effect| ids.contains(&effect.id));
    found.take(ids.len()).map(|effect| effect.map(|effect| (effect.id, effect))).collect()
}

/// The first effect of each lane.
pub(crate) fn first_effects(state: State) -> impl Iterator<Item = Result<Effect>> {
    let mut cursor = LaneCursor::default();
    until_error(move || {
        let first = cursor.next_record(&state)?;
        first.map(|(key, value)| record::decode(&state.header, &key, &value)).transpose()
    })
}

/// A lane's effects in order. Each is read afresh, so the iterator holds no scan open.
pub(crate) fn effects(state: State, lane: String) -> impl Iterator<Item = Result<Effect>> {
    let mut after = None;
    until_error(move || {
        let mut next = None;
        scan(&state, &lane, after, |effect| {
            (after, next) = (Some(effect.order), Some(effect));
            Scan::Stop
        })?;
        Ok(next)
    })
}
