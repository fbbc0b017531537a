//! Effects in the store: what emits one, what it is called, and what it pins.

use counterfoil::{Effect, Error, Outcome, Result, unstable};
use sha2::{Digest, Sha256};

use crate::support::{DAY, Shop, adjust, adjustment, assert_matches, numbered};

fn effects(shop: &Shop, lane: &str) -> Vec<Effect> {
    shop.store.effects(lane).unwrap().collect::<Result<_>>().unwrap()
}

#[test]
fn a_replay_a_rejection_a_review_and_a_failed_handler_emit_nothing() {
    let shop = Shop::new();
    shop.emit("a", &[("lane", "first")]);
    shop.emit("a", &[("lane", "replay")]);
    for key in ["rejected", "review", "fails", "panics"] {
        let answer = shop.store.execute(adjustment(key, 1), |tx| {
            tx.emit("lane", key)?;
            match key {
                "rejected" => adjust(tx, -9),
                "review" => Ok(Outcome::needs_review(0, 0, &[])?),
                "fails" => Err("no".into()),
                _ => std::panic::resume_unwind(Box::new(())),
            }
        });
        match key {
            "fails" => assert_matches!(answer, Err(Error::Application(_))),
            "panics" => assert_matches!(answer, Err(Error::Panicked(_))),
            _ => assert!(!answer.unwrap().is_replay()),
        }
    }
    assert_eq!(shop.outbox(), ["first"]);
}

#[test]
fn a_bad_effect_fails_its_operation_even_if_the_handler_goes_on() {
    let shop = Shop::new();
    for (lane, bytes) in [(" ".to_owned(), 1), ("l".repeat(1025), 1), ("lane".to_owned(), 16 << 20)]
    {
        let check = |error: Error| match &lane[..] {
            " " => assert_matches!(error, Error::Invalid { what: "lane", .. }),
            _ => assert_matches!(error, Error::TooLarge { .. }),
        };
        let answer = shop.store.execute(adjustment("k", 1), |tx| {
            tx.emit("lane", "sound")?;
            check(tx.emit(&lane, vec![0; bytes]).unwrap_err());
            Ok(Outcome::Accepted(0))
        });
        check(answer.unwrap_err());
    }
    assert_eq!((shop.outbox().len(), shop.receipts()), (0, 0));
}

#[test]
fn lanes_that_begin_alike_stay_apart_and_keep_the_order_of_commits() {
    let shop = Shop::new();
    shop.emit("z", &[("a\0", "3"), ("a", "0"), ("a", "1"), ("ab", "5")]);
    shop.emit("y", &[("a\u{1}", "4"), ("a", "2")]);
    assert_eq!(shop.outbox(), ["0", "1", "2", "3", "4", "5"]);
    assert_eq!((shop.store.lanes().unwrap().count(), effects(&shop, "a").len()), (4, 3));
}

#[test]
fn parked_effects_are_found_wherever_they_are_in_their_lanes() {
    let mut shop = Shop::new();
    shop.emit("k", &[("a", "0"), ("a", "1"), ("ab", "2"), ("b", "3"), ("b", "4")]);
    let all = ["a", "ab", "b"].map(|lane| effects(&shop, lane)).concat();
    for set in 0..1 << all.len() {
        let is_parked = |at: &usize| set >> at & 1 == 1;
        for (at, effect) in all.iter().enumerate() {
            match is_parked(&at) {
                true => shop.store.park_effect(effect, "why").unwrap(),
                false => shop.store.retry_effect(effect).unwrap(),
            }
        }
        // An open forgets how many are parked.
        if set % 3 == 0 {
            shop.reopen();
        }
        let found = shop.store.parked_effects().unwrap().map(|effect| effect.unwrap().id());
        let parked = (0..all.len()).filter(is_parked).map(|at| all[at].id());
        assert_eq!(Vec::from_iter(found), Vec::from_iter(parked), "{set:b}");
    }
}

#[test]
fn an_id_is_as_the_format_says_and_differs_between_stores() {
    let shop = Shop::with(|options| unstable::with_seed(options, 9));
    let ids = shop.emit("k", &[("lane", ""), ("lane", "")]);
    let fingerprint = crate::support::adjustment("k", 1).fingerprint(&Default::default()).unwrap();
    let spelled =
        [&9_u128.to_le_bytes()[..], b"\x04shop\x01k\0\0\0\x01", fingerprint.as_bytes(), b"lane"]
            .concat();
    let uuid = uuid::Builder::from_custom_bytes(*Sha256::digest(spelled).first_chunk().unwrap());
    assert_eq!(ids[1].to_string(), uuid.into_uuid().to_string());
    assert_eq!(ids[1].to_string(), "0dbb02e7-42b7-8cb1-b73c-c6bb8817547f");
    assert_ne!(ids[0], ids[1]);
    assert_ne!(Shop::new().emit("k", &[("lane", "")]), Shop::new().emit("k", &[("lane", "")]));
}

#[test]
fn after_a_restore_other_work_gets_another_id_and_a_retry_its_own() {
    let shop = Shop::new();
    let restored = shop.restored();
    let k = shop.emit("k", &[("lane", "k")]);
    shop.store.confirm_effects(&effects(&shop, "lane")).unwrap();

    assert_ne!(restored.store.snapshot().unwrap().epoch(), shop.store.snapshot().unwrap().epoch());
    assert_ne!(restored.emit("j", &[("lane", "j")]), k);
    // It stands where K stood, and must not be confirmed in its place.
    let other = shop.restored();
    other.emit("i", &[("lane", "i")]);
    assert_eq!(restored.emit("k", &[("lane", "k")]), k);
    restored.store.confirm_effects(&effects(&other, "lane")).unwrap();
    assert_eq!(restored.outbox(), ["j", "k"]);
}

#[test]
fn a_receipt_is_pinned_until_its_last_effect_is_confirmed() {
    let mut shop = Shop::new();
    shop.add_each(numbered("before", 20));
    shop.emit("k", &[("a", "1"), ("b", "2")]);
    shop.add_each(numbered("after", 20));
    shop.age(40 * DAY);
    assert_eq!((shop.stages(), shop.store.stats().unwrap().pinned.count), ([1, 0, 40], 1));

    shop.store.confirm_effects(&effects(&shop, "a")).unwrap();
    shop.age(DAY);
    assert!(shop.adjust("k", 1).unwrap().is_replay());
    shop.store.confirm_effects(&effects(&shop, "b")).unwrap();
    shop.reopen();
    shop.age(DAY);
    assert_eq!((shop.stages(), shop.store.stats().unwrap().pinned.count), ([0, 0, 41], 0));
}

#[test]
fn a_backup_and_an_export_keep_effects_and_claims() {
    let shop = Shop::new();
    shop.emit("k", &[("a", "1"), ("a", "2")]);
    shop.store.park_effect(&effects(&shop, "a")[0], "refused").unwrap();
    let lease = counterfoil::Lease::new(std::time::Duration::ZERO);
    drop(shop.store.begin(adjustment("open", 1).detail("call the bank"), lease).unwrap());
    let seen = |store: &counterfoil::Store| {
        let claims = store.claims().unwrap().collect::<Result<Vec<_>>>().unwrap();
        let effects = store.effects("a").unwrap().collect::<Result<Vec<_>>>().unwrap();
        let stats = store.stats().unwrap();
        assert_eq!(
            (claims.len(), effects.len(), stats.parked_effects, stats.pinned.count),
            (1, 2, 1, 1)
        );
        (claims, effects)
    };
    assert_eq!(seen(&shop.restored().store), seen(&shop.store));

    #[cfg(feature = "export")]
    {
        let (directory, mut export) = (tempfile::tempdir().unwrap(), Vec::new());
        let path = directory.path().join("imported");
        shop.store.export(&mut export).unwrap();
        shop.options.import(&export[..], &path, counterfoil::Overwrite::Never).unwrap();
        assert_eq!(seen(&shop.options.open(path).unwrap()), seen(&shop.store));
    }
}
