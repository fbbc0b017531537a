//! An older release of the application writes rows that a newer one has added fields to.

use std::collections::{HashMap, HashSet};
use std::error::Error as _;
use std::io;

use counterfoil::{Error, FileProblem, Operation, Options, Outcome, Result, Retry, Store, Table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Shop, assert_matches, id};

/// The rows as the newer release has them.
const NEWER: Table<u8, Value> = Table::new("rows");

/// Stores `row` as the newer release, lets the older one `change` it as a `V`, and reads it back.
fn after<V: Serialize + DeserializeOwned>(
    row: Value,
    change: impl FnOnce(&mut V),
) -> Result<Value> {
    let (store, older) = (Store::open_in_memory()?, Table::<u8, V>::new("rows"));
    store.write(|tx| Ok(tx.put(NEWER, 1, &row)?))?;
    let changed = store.write(|tx| {
        let mut value = tx.get(older, 1)?.unwrap();
        change(&mut value);
        Ok(tx.put(older, 1, &value)?)
    });
    let stored = store.snapshot()?.get(NEWER, 1)?.unwrap();
    assert!(changed.is_ok() || stored == row);
    changed.map(|()| stored)
}

#[derive(Serialize, Deserialize, Clone, PartialEq, Eq, Hash)]
struct Wallet {
    cents: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

fn wallet(cents: u64) -> Wallet {
    Wallet { cents, note: None }
}

#[test]
fn a_field_that_the_older_release_lacks_is_kept() {
    let row = json!({ "cents": 5, "note": "known", "limit": { "day": [1, 2] } });
    let changed = after(row, |old: &mut Wallet| *old = wallet(7)).unwrap();
    assert_eq!(changed, json!({ "cents": 7, "limit": { "day": [1, 2] } }));
}

#[test]
fn it_is_kept_at_any_depth_and_goes_with_what_held_it() {
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Payment {
        Card { number: u8 },
    }
    #[derive(Serialize, Deserialize)]
    struct Account {
        #[serde(flatten)]
        own: Wallet,
        payment: Payment,
        spare: Option<Wallet>,
        by_child: HashMap<String, Wallet>,
    }
    let row = json!({
        "cents": 1, "a": 1,
        "payment": { "type": "Card", "number": 1, "b": 2 },
        "spare": { "cents": 1, "c": 3 },
        "by_child": { "ann": { "cents": 1, "d": 4 }, "bob": { "cents": 1, "d": 5 } },
    });
    let changed = after(row, |account: &mut Account| {
        (account.own.cents, account.payment, account.spare) =
            (2, Payment::Card { number: 2 }, None);
        account.by_child = [("ann".into(), wallet(2)), ("cy".into(), wallet(2))].into();
    });
    let expected = json!({
        "cents": 2, "a": 1,
        "payment": { "type": "Card", "number": 2, "b": 2 },
        "spare": null,
        "by_child": { "ann": { "cents": 2, "d": 4 }, "cy": { "cents": 2 } },
    });
    assert_eq!(changed.unwrap(), expected);
}

/// Wallets with these cents and limits, where 0 is none.
fn list(wallets: &[(u64, u64)]) -> Value {
    let each = wallets.iter().map(|&(cents, limit)| match limit {
        0 => json!({ "cents": cents }),
        _ => json!({ "cents": cents, "limit": limit }),
    });
    each.collect()
}

#[test]
fn it_follows_its_element_through_a_list() {
    let changed = |cents: &[u64]| {
        after(list(&[(1, 10), (2, 20), (3, 30)]), |old: &mut Vec<Wallet>| {
            *old = cents.iter().copied().map(wallet).collect()
        })
    };
    let cases: [&[(u64, u64)]; 7] = [
        &[(1, 10), (7, 20), (3, 30)],
        &[(7, 10), (8, 20), (9, 30)],
        &[(3, 30), (1, 10), (2, 20)],
        &[(1, 10), (3, 30)],
        &[(1, 10), (2, 20), (7, 30), (8, 0)],
        &[(2, 20), (3, 30), (7, 0)],
        &[(7, 0), (1, 10), (2, 20), (3, 30)],
    ];
    for expected in cases {
        assert_eq!(
            changed(&Vec::from_iter(expected.iter().map(|wallet| wallet.0))).unwrap(),
            list(expected)
        );
    }
    // The 7 may be either of those that are gone.
    assert_matches!(changed(&[1, 7]), Err(Error::Newer(why)) if why.contains(r#"the unknown field "limit""#));

    let wallets = Vec::from_iter((1..20).map(|cents| (cents, 100 + cents)));
    let mut set =
        after(list(&wallets), |set: &mut HashSet<Wallet>| assert!(set.remove(&wallet(1)))).unwrap();
    set.as_array_mut().unwrap().sort_by_key(|wallet| wallet["cents"].as_u64());
    assert_eq!(set, list(&wallets[1..]));
}

#[test]
fn the_old_name_of_a_renamed_field_is_not_kept() {
    #[derive(Serialize, Deserialize)]
    struct Renamed {
        #[serde(alias = "cents", skip_serializing_if = "Option::is_none")]
        amount: Option<u64>,
    }
    let renamed = |amount| {
        after(json!({ "cents": 5, "limit": 9 }), |old: &mut Renamed| old.amount = amount).unwrap()
    };
    assert_eq!(
        [renamed(Some(7)), renamed(None)],
        [json!({ "amount": 7, "limit": 9 }), json!({ "limit": 9 })]
    );
}

const SECOND: Table<u8, Wallet> = Table::new("rows").version(2, |_, old| Ok(old.decode()?));

#[test]
fn a_higher_version_drops_a_field_and_so_does_removing_the_row() {
    let (store, first) = (Store::open_in_memory().unwrap(), Table::<u8, Wallet>::new("rows"));
    store
        .write(|tx| {
            Ok((1..=2)
                .try_for_each(|key| tx.put(NEWER, key, &json!({ "cents": 5, "limit": 9 })))?)
        })
        .unwrap();
    store.write(|tx| Ok(tx.remove(first, 1).and_then(|()| tx.put(first, 1, &wallet(7)))?)).unwrap();
    store.write(|tx| Ok(tx.put(SECOND, 2, &wallet(7))?)).unwrap();
    let snapshot = store.snapshot().unwrap();
    let rows = snapshot
        .untyped_rows("rows", &[])
        .unwrap()
        .map(|row| row.unwrap().value.decode::<Value>().unwrap());
    assert_eq!(Vec::from_iter(rows), [json!({ "cents": 7 }), json!({ "cents": 7 })]);
}

#[test]
fn a_handler_that_meets_a_newer_row_fails_with_newer_however_it_wraps_that() {
    let (shop, first) = (Shop::with_defaults(), Table::<u8, Wallet>::new("rows"));
    shop.store.write(|tx| Ok(tx.put(SECOND, 1, &wallet(5))?)).unwrap();
    let operation = || Operation::<()>::new(id("a"), "read", ());
    let answers = [
        shop.store
            .execute(operation(), |tx| Ok(tx.get(first, 1).map(|_| Outcome::Accepted(()))?))
            .map(drop),
        shop.store
            .execute(operation(), |tx| {
                Ok(anyhow::Context::context(tx.get(first, 1), "reading")
                    .map(|_| Outcome::Accepted(()))?)
            })
            .map(drop),
        shop.store.write(|tx| Ok(tx.range(first, ..).try_for_each(|row| row.map(drop))?)),
    ];
    for answer in answers {
        assert_matches!(answer, Err(error @ Error::Newer(_)) if error.retry() == Retry::Later);
    }
    assert_eq!(shop.receipts(), 0);
}

#[test]
fn an_error_gives_its_cause_as_its_source() {
    let kind = |error: Option<&(dyn std::error::Error + 'static)>| {
        error?.downcast_ref::<io::Error>().map(io::Error::kind)
    };
    let broken = || io::Error::from(io::ErrorKind::BrokenPipe);
    let failed = Shop::with_defaults().store.write::<()>(|_| Err(broken().into())).unwrap_err();
    assert_eq!(
        [kind(failed.source()), kind(Error::from(broken()).source())],
        [Some(io::ErrorKind::BrokenPipe); 2]
    );

    for wrap in [Error::Halted, Error::Recovering, Error::CommitUncertain] {
        assert_matches!(
            wrap(Error::Full.into()).source().unwrap().downcast_ref(),
            Some(Error::Full)
        );
    }
    let directory = tempfile::tempdir().unwrap();
    let refused = Options::new().open(directory.path().join("missing/store")).unwrap_err();
    assert_matches!(refused.source().unwrap().downcast_ref(), Some(FileProblem::Io(_)));
    assert_eq!(kind(refused.source().unwrap().source()), Some(io::ErrorKind::NotFound));
    assert!(Error::Mismatch.source().is_none());
}
