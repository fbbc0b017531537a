//! An effect in the outbox, under its lane and its place in commit order, and the pin by which
//! its receipt knows of it.

use std::ops::Range;

use bincode::{BorrowDecode, Encode};

use crate::state::header::Header;
use crate::state::seq::Seq;
use crate::storage::area::{Area, Record};
use crate::storage::frame::{self, LARGE, SMALL};
use crate::storage::key::{StoredKey, read_escaped, write_escaped};
use crate::time::timestamp::Timestamp;
use crate::types::effect::{Effect, EffectId, Order};
use crate::types::error::Result;
use crate::types::id::OperationId;

/// Follows the reasons of [`Pin`](super::link::Pin).
const PIN_REASON: u8 = 2;

#[derive(Encode, BorrowDecode)]
struct Stored<'a> {
    scope: &'a str,
    key: &'a str,
    recorded_at: i64,
    body: &'a [u8],
    parked: Option<&'a str>,
}

pub(crate) fn key(lane: &str, order: Order) -> Vec<u8> {
    with_order(&lane_prefix(lane), order)
}

/// The keys of a lane's effects, or of those that come `after` one.
pub(crate) fn keys(lane: &str, after: Option<Order>) -> Range<Vec<u8>> {
    let prefix = lane_prefix(lane);
    let start = after.map_or(prefix.to_vec(), |order| [key(lane, order), vec![0]].concat());
    start..past_lane(&prefix)
}

/// The least key after all that are in the lane of `key`.
pub(crate) fn past_lane(key: &[u8]) -> Vec<u8> {
    key.iter().copied().take_while(|&byte| byte != 0).chain([1]).collect()
}

pub(crate) fn encode(effect: &Effect) -> Record {
    let stored = Stored {
        scope: effect.operation.scope(),
        key: effect.operation.key(),
        recorded_at: effect.recorded_at.unix_millis(),
        body: &effect.body,
        parked: effect.parked(),
    };
    let key = key(&effect.lane, effect.order);
    let value = frame::seal_encoded(Area::Outbox, &key, effect.body.len() + 80, &stored);
    (key, value)
}

pub(crate) fn decode(header: &Header, key: &[u8], value: &[u8]) -> Result<Effect> {
    let stored: Stored<'_> = frame::open_decoded::<_, LARGE>(Area::Outbox, key, value)?;
    let (lane, order) = decode_key(key)?;
    let operation = OperationId::new(stored.scope, stored.key)
        .map_err(|_| frame::malformed(Area::Outbox, key))?;
    Ok(Effect {
        id: EffectId::derive(&header.store_id, &operation, order.1),
        lane,
        order,
        operation,
        recorded_at: Timestamp::from_unix_millis(stored.recorded_at),
        body: stored.body.to_vec(),
        parked: stored.parked.map(str::to_owned),
    })
}

pub(crate) fn decode_key(key: &[u8]) -> Result<(String, Order)> {
    let mut rest = key;
    let lane = read_escaped(&mut rest).and_then(|lane| String::from_utf8(lane).ok());
    lane.zip(read_order(rest)).ok_or_else(|| frame::malformed(Area::Outbox, key))
}

pub(crate) fn pin_key(order: Order) -> Vec<u8> {
    with_order(&[PIN_REASON], order)
}

/// The keys of the pins on these receipts.
pub(crate) fn pin_keys(receipts: Range<Seq>) -> Range<Vec<u8>> {
    pin_key((receipts.start.0, 0))..pin_key((receipts.end.0, 0))
}

pub(crate) fn is_pin(key: &[u8]) -> bool {
    key.first() == Some(&PIN_REASON)
}

pub(crate) fn encode_pin(effect: &Effect) -> Record {
    let key = pin_key(effect.order);
    let value = frame::seal_encoded(Area::Pins, &key, effect.lane.len() + 3, &effect.lane());
    (key, value)
}

/// Returns the lane and the place of the effect that the pin stands for.
pub(crate) fn decode_pin<'a>(key: &[u8], value: &'a [u8]) -> Result<(&'a str, Order)> {
    let lane = frame::open_decoded::<_, SMALL>(Area::Pins, key, value)?;
    let order = key.strip_prefix(&[PIN_REASON]).and_then(read_order);
    Ok((lane, order.ok_or_else(|| frame::malformed(Area::Pins, key))?))
}

fn lane_prefix(lane: &str) -> StoredKey {
    let mut prefix = StoredKey::new();
    write_escaped(lane.as_bytes(), &mut prefix);
    prefix
}

fn with_order(prefix: &[u8], (receipt, position): Order) -> Vec<u8> {
    [prefix, &receipt.to_be_bytes(), &position.to_be_bytes()].concat()
}

fn read_order(bytes: &[u8]) -> Option<Order> {
    let (receipt, position) = bytes.split_at_checked(8)?;
    Some((Seq::from_key(receipt).ok()?.0, u32::from_be_bytes(position.try_into().ok()?)))
}
