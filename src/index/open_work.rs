//! Reads the outbox and the claims of one state.

use std::ops::Bound;

use crate::format::{claim, effect};
use crate::state::durable::State;
use crate::state::seq::Seq;
use crate::storage::area::{Area, Record};
use crate::storage::tables::{End, Scan};
use crate::types::claim::Claim;
use crate::types::effect::{Effect, Order};
use crate::types::error::Result;

impl State {
    /// Whether the receipt at `seq` has effects in the outbox.
    pub fn has_effects(&self, seq: Seq) -> Result<bool> {
        Ok(self.read(Area::Outbox).count()? > 0
            && self.read(Area::Pins).end(effect::pin_keys(seq..seq.next()), End::First)?.is_some())
    }

    pub fn effect(&self, lane: &str, order: Order) -> Result<Option<Effect>> {
        let key = effect::key(lane, order);
        self.read(Area::Outbox).get(&key, |value| effect::decode(&self.header, &key, value))
    }

    /// Visits a lane's effects in order, from its first or from the one that follows `after`.
    pub fn scan_lane(
        &self,
        lane: &str,
        after: Option<Order>,
        mut visit: impl FnMut(Effect) -> Scan,
    ) -> Result<()> {
        self.read(Area::Outbox).scan(effect::keys(lane, after), |key, value| {
            effect::decode(&self.header, key, value).map(&mut visit)
        })
    }

    /// The first record of the first lane whose keys are `from` or later. Moves `from` past it.
    pub fn next_lane(&self, from: &mut Vec<u8>) -> Result<Option<Record>> {
        let first = self.read(Area::Outbox).end(&from[..].., End::First)?;
        Ok(first.inspect(|(key, _)| *from = effect::past_lane(key)))
    }

    /// The first effect of each lane.
    pub fn into_lanes(self) -> impl Iterator<Item = Result<Effect>> {
        let mut from = Vec::new();
        until_error(move || {
            let first = self.next_lane(&mut from)?;
            first.map(|(key, value)| effect::decode(&self.header, &key, &value)).transpose()
        })
    }

    pub fn into_effects(self, lane: String) -> impl Iterator<Item = Result<Effect>> {
        let mut after = None;
        until_error(move || {
            let mut next = None;
            self.scan_lane(&lane, after, |effect| {
                (after, next) = (Some(effect.order), Some(effect));
                Scan::Stop
            })?;
            Ok(next)
        })
    }

    /// Every record of a claim, open or not.
    pub fn into_claims(self) -> impl Iterator<Item = Result<Claim>> {
        let mut from = Bound::Unbounded;
        until_error(move || {
            let keys = (from.as_ref(), Bound::Unbounded);
            let Some((key, value)) = self.read(Area::Claims).end::<Vec<u8>>(keys, End::First)?
            else {
                return Ok(None);
            };
            let (_, claim) = claim::decode(&key, &value)?;
            from = Bound::Excluded(key);
            Ok(Some(claim))
        })
    }
}

fn until_error<T>(mut next: impl FnMut() -> Result<Option<T>>) -> impl Iterator<Item = Result<T>> {
    let mut failed = false;
    std::iter::from_fn(move || {
        let item = if failed { None } else { next().transpose() };
        item.inspect(|item| failed = item.is_err())
    })
}
