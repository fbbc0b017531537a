//! Results read back as they were answered, across the application's releases too.

use std::collections::BTreeMap;
use std::fmt::Debug;

use counterfoil::{Error, Operation, Outcome, ResultType, Status};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{Shop, adjust, assert_matches, id};

/// Returns the first answer, having checked it against a replay after a reopen.
fn answered<T: Serialize + DeserializeOwned + PartialEq + Debug>(result: T) -> T {
    let mut shop = Shop::new();
    let operation = || Operation::new(id("a"), "k", ());
    let first = shop.store.execute(operation(), |_| Ok(Outcome::Accepted(result))).unwrap();
    shop.reopen();
    let replay = shop.store.execute(operation(), |_| panic!("ran twice")).unwrap();
    assert_eq!((first.outcome(), replay.is_replay()), (replay.outcome(), true));
    let Outcome::Accepted(result) = first.into_outcome() else { panic!("not accepted") };
    result
}

fn assert_kept<T: Serialize + DeserializeOwned + PartialEq + Debug + Clone>(result: T) {
    assert_eq!(answered(result.clone()), result);
}

#[test]
fn the_first_answer_equals_every_replay() {
    #[derive(Serialize, Deserialize, PartialEq, Debug, Clone)]
    #[serde(untagged)]
    enum Untagged {
        Nothing,
        Number(i64),
        Named { name: String },
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug, Clone)]
    struct Flattened {
        #[serde(skip_serializing_if = "Option::is_none")]
        skipped: Option<u8>,
        #[serde(flatten)]
        rest: BTreeMap<String, Untagged>,
    }

    assert_kept(());
    assert_kept(0);
    assert_kept(None::<u8>);
    assert_kept(Vec::<u8>::new());
    assert_kept(String::new());
    assert_kept((u128::MAX, i128::MIN, 0.1_f32, "x".repeat(10_000)));
    assert_kept(BTreeMap::from([(1, 'a'), (2, 'b')]));
    assert_kept(json!({ "a": [null, 1.5, -2, u64::MAX, {}] }));
    let rest = [Untagged::Nothing, Untagged::Number(-1), Untagged::Named { name: "n".into() }];
    assert_kept(Flattened {
        skipped: None,
        rest: ["a", "b", "c"].map(String::from).into_iter().zip(rest).collect(),
    });
    // CBOR cannot tell this from `None`, so the first answer does not either.
    assert_eq!(answered(Some(None::<u8>)), None);
}

#[test]
fn a_result_that_would_not_read_back_aborts_the_operation() {
    #[derive(Serialize, Deserialize, Debug)]
    struct Lossy {
        #[serde(skip_serializing)]
        _needed: u8,
    }
    let shop = Shop::new();
    let answer = shop.store.execute(Operation::new(id("a"), "k", ()), |tx| {
        adjust(tx, 1)?;
        Ok(Outcome::Accepted(Lossy { _needed: 1 }))
    });
    assert_matches!(answer, Err(Error::Invalid { reason, .. }) if reason.contains("would not read back"));
    assert_eq!((shop.receipts(), shop.bolts()), (0, 0));
}

#[test]
fn old_results_are_upgraded_when_read_and_never_rewritten() {
    const V2: ResultType<String> =
        ResultType::new(2).upgrade(|_, old| Ok(format!("{} pieces", old.decode::<i64>()?)));
    let shop = Shop::new();
    let first = shop.adjust("a", 12).unwrap();

    let retry = Operation::new(id("a"), "adjust", 12).result_type(V2);
    let replay = shop.store.execute(retry, |_| panic!("ran twice")).unwrap();
    assert_eq!(replay.outcome(), &Outcome::Accepted("12 pieces".into()));

    let Status::Recorded(evidence) = shop.status("a") else { panic!("no receipt") };
    assert_eq!((&evidence.receipt, evidence.receipt.result_version()), (first.receipt(), 1));
    assert_eq!(&evidence.receipt.read(V2).unwrap(), replay.outcome());
}

#[test]
fn a_version_that_cannot_be_read_is_an_error_and_not_a_miss() {
    let shop = Shop::new();
    let with = |result_type| {
        shop.execute(Operation::new(id("a"), "adjust", 1).result_type(result_type), 1)
    };
    with(ResultType::new(2)).unwrap();
    assert_matches!(with(ResultType::new(1)), Err(Error::Newer(why)) if why.contains("has version 2"));
    for unable in [ResultType::new(3), ResultType::new(3).upgrade(|_, _| Err("too old".into()))] {
        assert_matches!(with(unable), Err(Error::Unreadable(why)) if why.contains("has version 2"));
    }
    assert_eq!((shop.runs(), shop.bolts()), (1, 1));
}

#[test]
fn an_older_payload_matches_a_receipt_from_before_the_upgrade() {
    let shop = Shop::new();
    shop.adjust("a", 12).unwrap();
    let v2 = || Operation::new(id("a"), "adjust", json!({ "delta": 12 })).payload_version(2);

    assert_matches!(shop.execute(v2(), 12), Err(Error::Mismatch));
    assert_matches!(shop.execute(v2().older_payload(1, 13), 12), Err(Error::Mismatch));
    assert!(shop.execute(v2().older_payload(1, 12), 12).unwrap().is_replay());
    assert_eq!(shop.runs(), 1);
}
