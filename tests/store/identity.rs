//! One key however it is spelled, the dates in generated keys, and the ids of effects.

use std::collections::{BTreeMap, BTreeSet};

use counterfoil::{
    Ages, Begun, DatedKeys, Error, Lease, Operation, Outcome, Status, Store, unstable,
};
use uuid::Uuid;

use crate::support::{DAY, HOUR, PRESENT, Shop, adjustment, assert_matches, dated_key, id};

const KEY: &str = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d";

fn spellings(key: &str) -> [String; 7] {
    let (upper, bare) = (key.to_uppercase(), key.replace('-', ""));
    let mixed = format!("{}{}", &upper[..18], &key[18..]);
    [
        key.into(),
        mixed,
        format!("{{{upper}}}"),
        format!("URN:uuid:{key}"),
        bare.to_uppercase(),
        bare,
        upper,
    ]
}

#[test]
fn a_uuid_is_one_key_however_it_is_spelled() {
    for first in spellings(KEY) {
        let mut shop = Shop::with_defaults();
        assert_eq!(shop.adjust(&first, 5).unwrap().receipt().id().key(), KEY);
        shop.reopen();
        for retry in spellings(KEY) {
            let reply = shop.adjust(&retry, 5).unwrap();
            assert!(reply.is_replay() && *reply.receipt().id() == id(&retry));
            assert_matches!(shop.adjust(&retry, 6), Err(Error::Mismatch));
        }
        shop.clock.advance(31 * DAY);
        shop.store.sweep(Ages::ByStoreTime).unwrap();
        for retry in spellings(KEY) {
            assert_matches!(shop.adjust(&retry, 5), Err(Error::Expired));
        }
        assert_eq!((shop.runs(), shop.bolts()), (1, 5));
    }
}

#[test]
fn other_keys_keep_their_case() {
    let shop = Shop::with_defaults();
    let keys = ["order-a", "0a1b2c3d", &format!("x{KEY}"), &KEY.replace('0', "g"), &KEY[1..]];
    for key in keys {
        assert!(
            !shop.adjust(key, 1).unwrap().is_replay()
                && !shop.adjust(&key.to_uppercase(), 1).unwrap().is_replay()
        );
    }
    assert_eq!(shop.bolts(), 10);
}

#[test]
fn batches_claims_and_links_take_any_spelling() {
    let (shop, upper) = (Shop::with_defaults(), KEY.to_uppercase());
    let batch = [adjustment(&upper, 1), adjustment(KEY, 1), adjustment("next", 1).after(&upper)];
    let answers = shop.store.execute_batch(batch, |_, tx| shop.handle(tx, 1)).unwrap();
    assert_eq!(
        Vec::from_iter(answers.into_iter().map(|answer| answer.unwrap().is_replay())),
        [false, true, false]
    );

    let correction = |key: &str| shop.execute(adjustment("fix", 1).corrects(key), 1).unwrap();
    assert_eq!([correction(&upper).is_replay(), correction(KEY).is_replay()], [false, true]);
    assert_matches!(shop.status(KEY), Status::Recorded(evidence) if evidence.corrected_by == ["fix"]);

    let other = KEY.replace('0', "f");
    let begin = |key: &str| shop.store.begin(adjustment(key, 1), Lease::new(HOUR));
    assert_matches!(begin(&other.to_uppercase()), Ok(Begun::Claimed(_)));
    assert_matches!(begin(&other), Err(Error::Processing));
    assert_eq!(shop.bolts(), 3);
}

#[test]
fn a_forgotten_key_is_expired_however_it_is_spelled() {
    let generating = Shop::with_defaults();
    let generated = generating.store.generate_key().unwrap();
    let trusting = Shop::with_policy(|policy| policy.with_dated_keys(DatedKeys::On));
    for (shop, key) in [(generating, generated), (trusting, dated_key(PRESENT, 0xabc))] {
        shop.adjust(&key, 1).unwrap();
        shop.clock.advance(33 * DAY);
        shop.store.sweep(Ages::ByStoreTime).unwrap();
        assert_eq!(shop.stages(), [0, 0, 0]);
        for retry in spellings(&key) {
            assert_matches!(shop.adjust(&retry, 1), Err(Error::Expired));
        }
    }
}

#[test]
fn a_store_of_generated_keys_levels_off_within_its_budget() {
    let shop = Shop::with_defaults();
    shop.store.update_policy(|policy| policy.with_disk_budget(Some(4 << 20))).unwrap();
    let mut first = None;
    for _ in 0..800 {
        let keys = Vec::from_iter((0..300).map(|_| shop.store.generate_key().unwrap()));
        first.get_or_insert(keys[0].clone());
        shop.add_each(keys);
        shop.clock.advance(DAY);
        unstable::tick(&shop.store).unwrap();
    }
    assert_eq!(shop.bolts(), 240_000);
    assert!(shop.stages().iter().sum::<u64>() < 40 * 300, "{:?}", shop.stages());
    assert_matches!(shop.adjust(&first.unwrap(), 1), Err(Error::Expired));
}

#[test]
fn no_hash_that_looks_like_a_uuid_is_judged_by_its_date() {
    let (shop, mut random) = (Shop::with_defaults(), fastrand::Rng::with_seed(1));
    // Each of these looks like a UUIDv7 from before 2005, which one hash in 16,000 does.
    let mut key = || {
        let bits = (random.u128(..) >> 8 & !(0xf << 76 | 0x3 << 62)) | 0x7 << 76 | 0x2 << 62;
        Uuid::from_u128(bits).to_string()
    };
    for _ in 0..10 {
        shop.add_each(Vec::from_iter((0..10_000).map(|_| key())));
    }
    assert_eq!(shop.bolts(), 100_000);
}

#[test]
fn after_a_restore_a_claim_under_a_generated_key_is_unknown() {
    let shop = Shop::with_defaults();
    let backup = shop.backup();
    shop.clock.advance(HOUR);
    let key = shop.store.generate_key().unwrap();
    let begin = |store: &Store, key: &str| store.begin(adjustment(key, 1), Lease::new(HOUR));
    assert_matches!(begin(&shop.store, &key), Ok(Begun::Claimed(_)));

    shop.clock.advance(HOUR);
    let restored = shop.restored_from(backup);
    for retry in spellings(&key) {
        assert_matches!(begin(&restored.store, &retry), Err(Error::Unsettled));
    }
    let fresh = restored.store.generate_key().unwrap();
    assert_matches!(begin(&restored.store, &fresh), Ok(Begun::Claimed(_)));
}

/// Sells `count` under a key, and emits in each lane. Returns the effects' ids.
fn sell(shop: &Shop, key: &str, count: u8, lanes: &[&str]) -> Vec<String> {
    let sale = Operation::new(id(key), "sale", count);
    let reply = shop.store.execute(sale, |tx| {
        let ids = lanes.iter().map(|lane| Ok(tx.emit(lane, [count])?.to_string()));
        Ok(Outcome::Accepted(ids.collect::<counterfoil::Result<_>>()?))
    });
    reply.unwrap().into_outcome().into_accepted().unwrap()
}

#[test]
fn devices_from_one_image_give_different_effects_different_ids() {
    let original = Shop::with_defaults();
    original.store.close().unwrap();
    let mut received = BTreeMap::new();
    for count in [5, 7, 11] {
        let device = original.restored_from(original.volume.bytes());
        sell(&device, "1", count, &["sales"]);
        let effect = device.store.lanes().unwrap().next().unwrap().unwrap();
        received.entry(effect.id()).or_insert(effect.body()[0]);
    }
    assert_eq!(received.values().sum::<u8>(), 23);
}

#[test]
fn after_a_restore_a_true_retry_keeps_its_ids_and_other_work_gets_others() {
    let shop = Shop::with_defaults();
    let queued = sell(&shop, "queued", 1, &["sales"]);
    let backup = shop.backup();
    let first = sell(&shop, KEY, 5, &["sales", "sales"]);

    // The restored stock is another, so this time the sale also raises an alert.
    let restored = shop.restored_from(backup.clone());
    let retried = sell(&restored, &KEY.to_uppercase(), 5, &["alerts", "sales", "sales"]);
    assert_eq!(retried[1..], first);
    assert_eq!(
        restored.store.effects("sales").unwrap().next().unwrap().unwrap().id().to_string(),
        queued[0]
    );

    let other = sell(&shop.restored_from(backup), KEY, 6, &["sales", "sales"]);
    assert_eq!(BTreeSet::from_iter(retried.iter().chain(&other)).len(), 5);
}
