//! The API on bytes, beside the typed one on the same store.

use std::collections::HashSet;
use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use counterfoil::raw::{self, Begun, Keys, Payload, Token};
use counterfoil::{
    Encoded, Error, ErrorCode, KeyPart, Lease, Limits, Operation, Options, Outcome, Rejection,
    Result, ResultType, Review, Settlement, Status, Table, Timestamp,
};
use serde_json::json;
use uuid::Uuid;

use crate::support::{HOUR, STOCK, Shop, adjustment, assert_matches, id};

fn cbor(value: impl serde::Serialize) -> Encoded {
    Encoded::from_value(&value).unwrap()
}

fn text(text: &str) -> KeyPart {
    KeyPart::Text(text.to_owned())
}

fn stock() -> raw::Table<'static> {
    raw::Table::new("stock", "string").unwrap()
}

fn operation<'a>(key: &str, json: &'a str) -> raw::Operation<'a> {
    raw::Operation::new(id(key), "adjust".into(), Payload::json(json))
}

/// Adds one bolt, and answers with the new count.
fn add_bolt(tx: &mut raw::Transaction<'_>) -> counterfoil::Decision<Encoded> {
    let have = tx.get(&stock(), &[text("bolt")])?.map_or(Ok(0), |row| row.value.decode::<i64>())?;
    tx.put(&stock(), &[text("bolt")], &cbor(have + 1))?;
    Ok(Outcome::Accepted(cbor(have + 1)))
}

fn bolts(shop: &Shop) -> Option<i64> {
    shop.store.snapshot().unwrap().get(STOCK, "bolt").unwrap()
}

#[test]
fn each_api_replays_the_receipts_and_reads_the_rows_of_the_other() {
    let shop = Shop::new();
    let store = shop.store.raw();
    shop.adjust("typed", 1).unwrap();
    assert!(!store.execute(operation("raw", "1"), &mut add_bolt).unwrap().is_replay());

    let replay = store.execute(operation("typed", " 1.0 "), &mut |_| panic!("ran twice")).unwrap();
    assert_eq!((replay.is_replay(), replay.outcome()), (true, &Outcome::Accepted(cbor(1))));
    assert_eq!(shop.adjust("raw", 1).unwrap().outcome(), &Outcome::Accepted(2));
    assert_matches!(store.execute(operation("typed", "2"), &mut add_bolt), Err(Error::Mismatch));
    assert_eq!((shop.runs(), bolts(&shop)), (1, Some(2)));
}

#[test]
fn an_intent_has_one_fingerprint_as_json_as_cbor_and_as_a_rust_value() {
    let value = json!({ "item": "bolt", "count": -3, "price": 1.5, "tags": [null, true] });
    let of = |payload| {
        raw::Operation::new(id("a"), "sale".into(), payload).fingerprint(&Limits::default())
    };
    let typed =
        Operation::<()>::new(id("a"), "sale", &value).fingerprint(&Limits::default()).unwrap();
    let json = value.to_string();
    assert_eq!(of(Payload::json(&json)).unwrap(), typed);
    assert_eq!(of(Payload::cbor(cbor(&value))).unwrap(), typed);
    assert_ne!(of(Payload::bytes(json.as_bytes())).unwrap(), typed);
    assert_matches!(of(Payload::json("{")), Err(Error::Invalid { what: "payload", .. }));
}

#[test]
fn a_key_of_any_form_is_the_typed_key() {
    type Key = (String, Vec<u8>, Uuid, Timestamp, [u8; 2], (i16, u128));
    const TYPED: Table<Key, u8> = Table::new("every");
    let (uuid, time) = (Uuid::from_u128(7), Timestamp::from_unix_millis(-5));
    let table = raw::Table::new("every", "string,bytes,uuid,time,array2,i16,u128").unwrap();
    let key = [
        text("a\0b"),
        KeyPart::Bytes(vec![0, 1]),
        KeyPart::Uuid(uuid),
        KeyPart::Time(time),
        KeyPart::Bytes(vec![9, 8]),
        KeyPart::Signed(-2),
        KeyPart::Unsigned(u128::MAX),
    ];
    let shop = Shop::new();
    shop.store.raw().write(&mut |tx| Ok(tx.put(&table, &key, &cbor(4))?)).unwrap();

    let typed: Key = ("a\0b".into(), vec![0, 1], uuid, time, [9, 8], (-2, u128::MAX));
    assert_eq!(shop.store.snapshot().unwrap().get(TYPED, typed).unwrap(), Some(4));
    let row = shop.store.raw().snapshot().unwrap().get(&table, &key).unwrap().unwrap();
    assert_eq!((row.revision.get(), row.version), (1, 1));
    let snapshot = shop.store.raw().snapshot().unwrap();
    assert_eq!(
        snapshot.scan(&table, Keys::ALL).unwrap().next().unwrap().unwrap(),
        (key.into(), row)
    );
}

#[test]
fn a_scan_goes_by_whole_or_leading_parts_from_either_end() {
    let (shop, table) = (Shop::new(), raw::Table::new("readings", "string,u32").unwrap());
    let (store, key) = (shop.store.raw(), |meter, at| [text(meter), KeyPart::Unsigned(at)]);
    let rows = [("a", 1), ("a", 2), ("ab", 1), ("b", 1), ("b", u32::MAX.into())];
    let fill = &mut |tx: &mut raw::Transaction<'_>| {
        (0..).zip(rows).try_for_each(|(value, (meter, at))| {
            Ok(tx.put(&table, &key(meter, at), &cbor(value))?)
        })
    };
    store.write(fill).unwrap();

    let value = |row: Result<(_, raw::Row)>| row.unwrap().1.value.decode::<u8>().unwrap();
    let scan =
        |keys| Vec::from_iter(store.snapshot().unwrap().scan(&table, keys).unwrap().map(value));
    let (a, b, a2) = ([text("a")], [text("b")], key("a", 2));
    assert_eq!(scan(Keys::ALL), [0, 1, 2, 3, 4]);
    assert_eq!(scan(Keys { prefix: &a, ..Keys::ALL }), [0, 1]);
    assert_eq!(scan(Keys { start: Excluded(&a), end: Included(&b), ..Keys::ALL }), [2, 3, 4]);
    assert_eq!(scan(Keys { start: Included(&a2), end: Excluded(&b), ..Keys::ALL }), [1, 2]);
    assert_eq!(scan(Keys { start: Included(&b), end: Excluded(&a), ..Keys::ALL }), [0; 0]);

    let prune = &mut |tx: &mut raw::Transaction<'_>| {
        tx.remove_range(&table, Keys { prefix: &a, ..Keys::ALL })?;
        tx.remove_range(&table, Keys { start: Included(&b), end: Excluded(&a), ..Keys::ALL })?;
        tx.remove(&table, &key("b", 1))?;
        assert_eq!(Vec::from_iter(tx.scan(&table, Keys::ALL)?.rev().map(value)), [4, 2]);
        Ok(())
    };
    store.write(prune).unwrap();
    assert_eq!(scan(Keys::ALL), [2, 4]);
}

#[test]
fn a_table_that_is_only_named_has_its_noted_form_or_that_of_its_first_key() {
    const NARROW: Table<(u8, Uuid, Timestamp), u8> = Table::new("narrow");
    const NEW: Table<(String, i64, u64), u8> = Table::new("new");
    let shop = Shop::new();
    let (store, time) = (shop.store.raw(), Timestamp::from_unix_millis(-5));
    shop.store.write(|tx| Ok(tx.put(NARROW, (7, Uuid::max(), time), &1)?)).unwrap();
    let put = |table, key: &[KeyPart]| {
        store.write(&mut |tx| Ok(tx.put(&raw::Table::named(table), key, &cbor(2))?))
    };
    let narrow =
        |first| [KeyPart::Signed(first), KeyPart::Bytes(vec![255; 16]), KeyPart::Signed(-5)];
    put("narrow", &narrow(7)).unwrap();
    put("new", &[text("a"), KeyPart::Signed(1), KeyPart::Unsigned(1)]).unwrap();
    assert_matches!(put("narrow", &narrow(256)), Err(Error::Invalid { what: "key", .. }));
    assert_matches!(put("new", &[text("a")]), Err(Error::Invalid { what: "key", .. }));

    let snapshot = shop.store.snapshot().unwrap();
    assert_eq!(snapshot.get(NARROW, (7, Uuid::max(), time)).unwrap(), Some(2));
    assert_eq!(snapshot.get(NEW, ("a", 1, 1)).unwrap(), Some(2));
}

#[test]
fn the_form_of_a_table_that_format_1_wrote_is_not_guessed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old.redb");
    std::fs::copy("tests/fixtures/format-1/closed.redb", &path).unwrap();
    let store = raw::Store::open(&path, &Options::new()).unwrap();
    let snapshot = store.snapshot().unwrap();
    assert_matches!(
        snapshot.get(&raw::Table::named("stock"), &[text("bolt")]),
        Err(Error::Invalid { what: "table", .. })
    );
    assert!(snapshot.get(&stock(), &[text("bolt")]).unwrap().is_some());
}

#[test]
fn a_prefix_matches_the_start_of_the_last_part_only() {
    let (shop, table) = (Shop::new(), raw::Table::named("names"));
    let (store, keys) = (shop.store.raw(), [["a", "b"], ["a", "bc"], ["a", "c"], ["ab", "b"]]);
    for key in keys {
        store.write(&mut |tx| Ok(tx.put(&table, &key.map(text), &cbor(()))?)).unwrap();
    }
    let snapshot = store.snapshot().unwrap();
    let count =
        |prefix: &[KeyPart]| snapshot.scan(&table, Keys { prefix, ..Keys::ALL }).unwrap().count();
    assert_eq!([count(&[text("a")]), count(&[text("a"), text("b")])], [3, 2]);
}

#[test]
fn cbor_has_the_fingerprints_of_large_integers_sets_and_json_text() {
    let limits = &Limits::default();
    let of = |tokens: &[Token<'_>]| {
        let mut bytes = Vec::new();
        tokens.iter().for_each(|token| token.write(&mut bytes));
        let payload = Payload::cbor(Encoded::from_cbor(&bytes).unwrap());
        raw::Operation::new(id("a"), "sale".into(), payload).fingerprint(limits)
    };
    let typed = (u128::MAX, i128::MIN, HashSet::from([1, 2]), 1.5);
    let tokens = [
        Token::List(Some(4)),
        Token::Unsigned(u128::MAX),
        Token::Signed(i128::MIN),
        Token::SET,
        Token::List(Some(2)),
        Token::Unsigned(2),
        Token::Signed(1),
        Token::JSON,
        Token::Bytes(b"15e-1".into()),
    ];
    let expected = Operation::<()>::new(id("a"), "sale", typed).fingerprint(limits).unwrap();
    assert_eq!(of(&tokens).unwrap(), expected);
    assert_matches!(of(&[Token::Tag(1), Token::Null]), Err(Error::Invalid { what: "payload", .. }));
}

#[test]
fn bad_forms_keys_and_values_are_refused_and_store_nothing() {
    for form in ["", "str", "string,", "string, u8", "array", "array02", "usize"] {
        assert_matches!(
            raw::Table::new("t", form),
            Err(Error::Invalid { what: "form of key", .. })
        );
    }
    for bytes in [
        &[][..],
        &[0x82, 1],
        &[1, 1],
        &[0xff],
        &[0x81; 100_000],
        &[0x5b, 0x7f, 0, 0, 0, 0, 0, 0, 0],
    ] {
        assert_matches!(Encoded::from_cbor(bytes), Err(Error::Invalid { what: "value", .. }));
    }

    let (shop, table) = (Shop::new(), raw::Table::new("t", "string,u8").unwrap());
    let misfits = [
        vec![text("a")],
        vec![text("a"), text("1")],
        vec![text("a"), KeyPart::Unsigned(256)],
        vec![text("a"), KeyPart::Signed(-1)],
        vec![text("a"), KeyPart::Unsigned(1), KeyPart::Unsigned(1)],
    ];
    for key in misfits {
        // The handler goes on as if the write had worked, as a careless binding might.
        let answer = shop.store.raw().execute(operation("a", "1"), &mut |tx| {
            tx.put(&table, &key, &cbor(1)).unwrap_err();
            add_bolt(tx)
        });
        assert_matches!(answer, Err(Error::Invalid { what: "key", .. }));
    }
    let reserved = raw::Table::new("counterfoil.ledger.queue", "string").unwrap();
    let written =
        shop.store.raw().write(&mut |tx| Ok(tx.put(&reserved, &[text("a")], &cbor(1))?));
    assert_matches!(written, Err(Error::Invalid { what: "table", .. }));
    assert_eq!(shop.store.snapshot().unwrap().revision().get(), 0);
    assert!(!shop.adjust("a", 1).unwrap().is_replay());
}

#[test]
fn the_limits_hold_for_values_that_come_encoded() {
    let mut limits = Limits::default();
    (limits.result_bytes, limits.detail_bytes, limits.write_bytes) = (50, 50, 128 + 50);
    let store = raw::Store::open_in_memory(&Options::new().limits(limits)).unwrap();
    let large = cbor("x".repeat(50));
    let answer = store.execute(operation("a", "1"), &mut |_| Ok(Outcome::Accepted(large.clone())));
    assert_matches!(answer, Err(Error::TooLarge { what: "the result", .. }));
    let answer = store.execute(operation("a", "1").detail(large.clone()), &mut add_bolt);
    assert_matches!(answer, Err(Error::TooLarge { what: "the detail", .. }));
    let written = store.write(&mut |tx| Ok(tx.put(&stock(), &[text("bolt")], &large)?));
    assert_matches!(written, Err(Error::TooLarge { what: "what one operation writes", .. }));
    assert!(!store.execute(operation("a", "1"), &mut add_bolt).unwrap().is_replay());
}

#[test]
fn an_older_row_is_read_with_its_version_and_a_newer_one_is_refused() {
    let shop = Shop::new();
    let (store, bolt) = (shop.store.raw(), [text("bolt")]);
    store.write(&mut |tx| Ok(tx.put(&stock().version(2), &bolt, &cbor(7))?)).unwrap();
    let snapshot = store.snapshot().unwrap();
    assert_eq!(snapshot.get(&stock().version(3), &bolt).unwrap().unwrap().version, 2);
    assert_matches!(snapshot.get(&stock(), &bolt), Err(Error::Newer(_)));
    assert_matches!(store.write(&mut |tx| Ok(tx.remove(&stock(), &bolt)?)), Err(Error::Newer(_)));
}

#[test]
fn a_batch_has_all_three_outcomes_and_only_the_accepted_one_emits() {
    let shop = Shop::new();
    let store = shop.store.raw();
    let mut operations = [
        operation("a", "1"),
        operation("b", "1"),
        operation("c", "1"),
        operation("d", "1").after("b".into()),
        operation("a", "1"),
    ]
    .into_iter();
    let answers = store.batch().execute(&mut operations, &mut |position, tx| {
        tx.emit("lane", vec![position as u8])?;
        match position {
            0 => add_bolt(tx),
            1 => Ok(Outcome::Rejected(Rejection::new("no", cbor(3))?)),
            _ => Ok(Outcome::NeedsReview(Review::new(cbor(1), cbor(2), &["keep"])?)),
        }
    });
    let answers = answers.unwrap();
    assert_eq!(answers[3].as_ref().unwrap_err().code(), ErrorCode::NotAttempted);
    assert!(answers[4].as_ref().unwrap().is_replay());
    assert_eq!(shop.adjust("b", 1).unwrap().outcome(), &Outcome::rejected("no", 3).unwrap());
    assert_eq!(
        shop.adjust("c", 1).unwrap().outcome(),
        &Outcome::needs_review(1, 2, &["keep"]).unwrap()
    );

    let effects = Vec::from_iter(store.effects("lane").unwrap().map(Result::unwrap));
    assert_eq!(Vec::from_iter(effects.iter().map(|effect| effect.body())), [[0]]);
    store.confirm_effects(&effects).unwrap();
    assert_eq!((store.effect_count().unwrap(), bolts(&shop)), (0, Some(1)));
}

#[test]
fn a_claim_that_has_reserved_ends_only_with_a_handler() {
    let shop = Shop::new();
    let store = shop.store.raw();
    let begin = |key| match store
        .begin(operation(key, "1"), Lease::new(HOUR), &mut |tx| add_bolt(tx).map(|_| None))
    {
        Ok(Begun::Claimed(held)) => held,
        other => panic!("{other:?}"),
    };
    let held = begin("a");
    assert_matches!(store.release(&held, None), Err(Error::Invalid { what: "claim", .. }));
    store.release(&held, Some(&mut |tx| Ok(tx.remove(&stock(), &[text("bolt")])?))).unwrap();
    assert_eq!(bolts(&shop), None);

    let held = begin("a");
    store.renew(&held, Duration::ZERO).unwrap();
    assert_matches!(
        store.settle_nothing_happened(held.claim(), None),
        Err(Error::Invalid { what: "claim", .. })
    );
    store.complete(&held, &mut add_bolt).unwrap();
    assert_matches!(store.settle(held.claim(), 1, &mut add_bolt), Err(Error::Superseded));
    assert_eq!(
        (shop.adjust("a", 1).unwrap().into_outcome(), shop.runs()),
        (Outcome::Accepted(2), 0)
    );
}

#[test]
fn claims_can_be_settled_each_under_its_own_version() {
    let shop = Shop::new();
    for (key, version) in [("a", 2), ("b", 5)] {
        let operation = adjustment(key, 1).result_type(ResultType::new(version));
        drop(shop.store.begin(operation, Lease::new(Duration::ZERO)).unwrap());
    }
    let decided = Settlement::Decided(Outcome::Accepted(cbor(0)));
    assert_eq!(
        shop.store.raw().settle_all(None, &mut |_, _| Ok(Some(decided.clone()))).unwrap(),
        2
    );
    for (key, version) in [("a", 2), ("b", 5)] {
        assert_matches!(shop.status(key), Status::Recorded(found) if found.receipt.result_version() == version);
    }
}

#[test]
fn a_handler_that_fails_or_calls_its_store_gets_an_error_with_a_number() {
    let shop = Shop::new();
    let store = shop.store.raw();
    let code =
        |handler: raw::Handler<'_>| store.execute(operation("a", "1"), handler).unwrap_err().code();
    assert_eq!(code(&mut |_| Err("no".into())), ErrorCode::Application);
    assert_eq!(code(&mut |_| panic!("no")), ErrorCode::Panicked);
    store
        .write(&mut |_| {
            assert_eq!(store.snapshot().unwrap_err().code(), ErrorCode::Reentrant);
            Ok(())
        })
        .unwrap();

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notes.txt");
    std::fs::write(&path, "no store").unwrap();
    assert_eq!(raw::Store::open(&path, &Options::new()).unwrap_err().code(), ErrorCode::NotAStore);
    assert!(!shop.adjust("a", 1).unwrap().is_replay());
}

/// Programs in other languages have these numbers compiled in.
#[test]
fn the_numbers_of_errors_never_change() {
    use ErrorCode::*;
    let runs: [(i32, &[ErrorCode]); 5] = [
        (1, &[Mismatch, Expired, Processing, Unsettled, Superseded, NotAttempted]),
        (10, &[Invalid, TooLarge, Application, Panicked, Reentrant, Unreadable, Newer]),
        (
            20,
            &[
                Full,
                HeldBySnapshot,
                Overloaded,
                Busy,
                ReadOnly,
                Closed,
                Halted,
                Recovering,
                CommitUncertain,
            ],
        ),
        (30, &[Io, Damaged]),
        (40, &[Missing, NotAStore, NewerFormat, NewerSchema, Exists, Locked, LostIds, NoRoom]),
    ];
    for (first, codes) in runs {
        for (&code, number) in codes.iter().zip(first..) {
            assert_eq!(code as i32, number, "{code:?}");
        }
    }
}
