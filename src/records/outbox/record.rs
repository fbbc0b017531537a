//! An effect in the outbox, under its lane and its place in commit order, and the pin by which
//! its receipt knows of it.

use std::ops::Range;

use bincode::{BorrowDecode, Encode};

use super::effect::{Effect, EffectId, Order};
use crate::clock::Timestamp;
use crate::codec::StoredKey;
use crate::codec::key::{read_escaped, write_escaped};
use crate::error::Result;
use crate::model::OperationId;
use crate::records::receipts::pins::Pin;
use crate::state::{Header, Seq};
use crate::storage::{Record, SMALL, TableId, frame};

/// The fields of an effect's record. An [`Extension`] follows them, unless an older format stored it.
#[derive(Encode, BorrowDecode)]
struct Stored<'a> {
    scope: &'a str,
    key: &'a str,
    recorded_at: i64,
    body: &'a [u8],
    parked: Option<&'a str>,
}

/// The order of the cases is part of the stored format.
#[derive(Encode, BorrowDecode)]
enum Extension {
    Id([u8; 16]),
    Lost,
}

pub(super) fn key(lane: &str, order: Order) -> Vec<u8> {
    with_order(&lane_prefix(lane), order)
}

/// The keys of a lane's effects, or of those that come `after` one.
pub(super) fn keys(lane: &str, after: Option<Order>) -> Range<Vec<u8>> {
    let prefix = lane_prefix(lane);
    // A key with a zero byte added is the least key after it.
    let start = after.map_or(prefix.to_vec(), |order| [key(lane, order), vec![0]].concat());
    start..past_lane(&prefix)
}

/// The least key after all that are in the lane of `key`.
pub(super) fn past_lane(key: &[u8]) -> Vec<u8> {
    // The first zero byte ends the escaped name of the lane, so a 1 there sorts after all its keys.
    key.iter().copied().take_while(|&byte| byte != 0).chain([1]).collect()
}

pub(super) fn encode(effect: &Effect) -> Record {
    let stored = Stored {
        scope: effect.operation.scope(),
        key: effect.operation.key(),
        recorded_at: effect.recorded_at.unix_millis(),
        body: &effect.body,
        parked: effect.parked(),
    };
    let key = key(&effect.lane, effect.order);
    let extension =
        if effect.is_lost { Extension::Lost } else { Extension::Id(effect.id.to_bytes()) };
    let value =
        frame::seal_encoded(TableId::Outbox, &key, effect.body.len() + 100, &(stored, extension));
    (key, value)
}

pub(super) fn decode(header: &Header, key: &[u8], value: &[u8]) -> Result<Effect> {
    let (stored, extension) =
        frame::open_extended::<Stored<'_>, Extension>(TableId::Outbox, key, value)?;
    let (lane, order) = decode_key(key)?;
    let operation = OperationId::new(stored.scope, stored.key)
        .map_err(|_| frame::malformed(TableId::Outbox, key))?;
    Ok(Effect {
        id: match extension {
            Some(Extension::Id(id)) => EffectId::from_bytes(id),
            Some(Extension::Lost) | None => {
                EffectId::implied(&header.store_id, &operation, order.1)
            }
        },
        lane,
        order,
        operation,
        recorded_at: Timestamp::from_unix_millis(stored.recorded_at),
        body: stored.body.to_vec(),
        parked: stored.parked.map(str::to_owned),
        is_lost: matches!(extension, Some(Extension::Lost)),
        failures: None,
    })
}

/// The lane of an effect, and whether it is parked and so holds its lane. The body is not copied.
pub(super) fn decode_lane_and_parked(key: &[u8], value: &[u8]) -> Result<(String, bool)> {
    let stored = frame::open_extended::<Stored<'_>, Extension>(TableId::Outbox, key, value);
    // A damaged value counts as not parked, so that it does not stop the pass over all lanes.
    // Reading that lane reports the damage.
    let holds_its_lane = |(stored, extension): (Stored<'_>, _)| {
        stored.parked.is_some() && !matches!(extension, Some(Extension::Lost))
    };
    Ok((decode_key(key)?.0, stored.is_ok_and(holds_its_lane)))
}

pub(super) fn is_parked(key: &[u8], value: &[u8]) -> Result<bool> {
    let (stored, _) = frame::open_extended::<Stored<'_>, Extension>(TableId::Outbox, key, value)?;
    Ok(stored.parked.is_some())
}

pub(super) fn decode_key(key: &[u8]) -> Result<(String, Order)> {
    let mut rest = key;
    let lane = read_escaped(&mut rest).and_then(|lane| String::from_utf8(lane).ok());
    lane.zip(read_order(rest)).ok_or_else(|| frame::malformed(TableId::Outbox, key))
}

pub(super) fn pin_key(order: Order) -> Vec<u8> {
    with_order(&[Pin::Effect as u8], order)
}

/// The pin for an effect. It holds the lane, so that a repair can tell where a lost effect was.
pub(super) fn encode_pin(effect: &Effect) -> Record {
    let key = pin_key(effect.order);
    let value = frame::seal_encoded(TableId::Pins, &key, effect.lane.len() + 3, &effect.lane());
    (key, value)
}

/// Returns the lane and the place of the effect that the pin stands for.
pub(super) fn decode_pin<'a>(key: &[u8], value: &'a [u8]) -> Result<(&'a str, Order)> {
    let lane = frame::open_decoded::<_, SMALL>(TableId::Pins, key, value)?;
    let order = key.strip_prefix(&[Pin::Effect as u8]).and_then(read_order);
    Ok((lane, order.ok_or_else(|| frame::malformed(TableId::Pins, key))?))
}

fn lane_prefix(lane: &str) -> StoredKey {
    let mut prefix = StoredKey::new();
    write_escaped(lane.as_bytes(), &mut prefix);
    prefix
}

fn with_order(prefix: &[u8], (receipt, position): Order) -> Vec<u8> {
    [prefix, &receipt.key(), &position.to_be_bytes()].concat()
}

fn read_order(bytes: &[u8]) -> Option<Order> {
    let (receipt, position) = bytes.split_at_checked(8)?;
    Some((Seq::from_key(receipt).ok()?, u32::from_be_bytes(position.try_into().ok()?)))
}
