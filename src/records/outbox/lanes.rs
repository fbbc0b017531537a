//! Reads the outbox of one state.

use super::effect::{Effect, Order};
use super::record;
use crate::clock::StoreTime;
use crate::error::{Result, until_error};
use crate::records::receipts::log::{Log, LogEntry};
use crate::records::receipts::pins::Pin;
use crate::state::State;
use crate::storage::{ALL, End, Record, Scan, TableId};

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

/// The effects that have lost their bodies.
pub(crate) fn lost(state: &State) -> Result<Vec<Effect>> {
    let mut lost = Vec::new();
    state.read(TableId::Outbox).each(ALL, |key, value| {
        lost.extend(Some(record::decode(&state.header, key, value)?).filter(|it| it.is_lost));
        Ok(())
    })?;
    Ok(lost)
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
