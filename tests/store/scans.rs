//! Scans, ranges and the forms of keys, against plain maps.

use std::collections::BTreeMap;

use counterfoil::{Error, Keys, Outcome, Table, TableKey, Timestamp, Transaction};
use fastrand::Rng;

use crate::support::{STOCK, Shop, adjustment, assert_matches};

type Key = (u8, String);
const ROWS: Table<Key, i64> = Table::new("rows");

fn any_key(random: &mut Rng) -> Key {
    (
        random.choice([0, 1, 255]).unwrap(),
        (0..random.u8(..4)).map(|_| random.choice(['\0', 'a', 'b', 'c']).unwrap()).collect(),
    )
}

/// Some keys, and those of the model that are among them.
fn any_keys(random: &mut Rng, model: &BTreeMap<Key, i64>) -> (Keys<Key>, Vec<(Key, i64)>) {
    let (mut keys, mut rows) = (Keys::all(), model.clone());
    let (first, text) = any_key(random);
    if random.bool() {
        keys = Keys::prefix((first,));
        rows.retain(|key, _| key.0 == first);
    }
    let (borrowed, owned) = ((first, text.as_str()), (first, text.clone()));
    let (choice, order) = (random.usize(..6), |key: &Key| key.cmp(&owned));
    rows.retain(|key, _| {
        [order(key).is_ge(), order(key).is_gt(), order(key).is_lt(), order(key).is_le(), true, true]
            [choice]
    });
    let keys = match choice {
        0 => keys.at_least(borrowed),
        1 => keys.above(borrowed),
        2 => keys.below(borrowed),
        3 => keys.at_most(borrowed),
        _ => keys,
    };
    (keys, rows.into_iter().collect())
}

fn act(
    tx: &mut Transaction<'_>,
    random: &mut Rng,
    model: &mut BTreeMap<Key, i64>,
) -> Result<(), counterfoil::BoxError> {
    let (keys, within) = any_keys(random, model);
    let pair = |row: counterfoil::Result<(Key, counterfoil::Row<i64>)>| {
        row.map(|(key, row)| (key, row.value)).unwrap()
    };
    match random.u8(..12) {
        0..=4 => {
            for (key, value) in (0..random.u8(..30)).map(|_| (any_key(random), random.i64(..1000)))
            {
                tx.put(ROWS, &key, &value)?;
                model.insert(key, value);
            }
        }
        5 => {
            tx.remove_range(ROWS, keys)?;
            within.iter().for_each(|(key, _)| _ = model.remove(key));
        }
        6 => {
            tx.each_row(ROWS, keys, |tx, key, value| {
                Ok(if value % 2 == 0 {
                    tx.remove(ROWS, key)
                } else {
                    tx.put(ROWS, key, &(value / 2))
                }?)
            })?;
            for (key, value) in within {
                _ = if value % 2 == 0 { model.remove(&key) } else { model.insert(key, value / 2) };
            }
        }
        7 | 8 => {
            let (from_the_back, mut within) = (random.bool(), within.into_iter());
            for _ in 0..random.u8(..20) {
                let mut rows = tx.scan(ROWS, keys.clone()).map(pair);
                let (found, expected) = if from_the_back {
                    (rows.next_back(), within.next_back())
                } else {
                    (rows.next(), within.next())
                };
                assert_eq!(found, expected);
                let Some((key, _)) = found else { break };
                tx.remove(ROWS, &key)?;
                model.remove(&key);
            }
        }
        _ => {
            assert!(tx.scan(ROWS, keys.clone()).map(pair).eq(within.clone()));
            assert!(tx.scan(ROWS, keys).rev().map(pair).eq(within.into_iter().rev()));
        }
    }
    let key = any_key(random);
    assert_eq!(tx.get(ROWS, &key)?, model.get(&key).copied());
    Ok(())
}

#[test]
fn every_table_operation_agrees_with_a_map() {
    for seed in 0..40 {
        let (mut shop, random, mut model) =
            (Shop::new(), &mut Rng::with_seed(seed), BTreeMap::new());
        for round in 0..25 {
            let operations = (0..random.u8(1..6)).map(|n| adjustment(&format!("{round}-{n}"), 0));
            let answers = shop.store.execute_batch(operations, |_, tx| {
                let mut changed = model.clone();
                (0..random.u8(1..6)).try_for_each(|_| act(tx, random, &mut changed))?;
                if random.u8(..5) == 0 {
                    return Ok(Outcome::rejected("no", ())?);
                }
                model = changed;
                Ok(Outcome::Accepted(0))
            });
            answers.unwrap().into_iter().for_each(|answer| drop(answer.unwrap()));
            shop.store.write(|tx| act(tx, random, &mut model)).unwrap();
            if random.u8(..5) == 0 {
                shop.reopen();
            }
            let snapshot = shop.store.snapshot().unwrap();
            assert!(
                snapshot
                    .range(ROWS, ..)
                    .map(|row| row.map(|(key, row)| (key, row.value)).unwrap())
                    .eq(model.clone()),
                "{seed}"
            );
            assert_eq!(shop.store.stats().unwrap().rows.count, model.len() as u64);
        }
    }
}

#[test]
fn uuids_arrays_times_newtypes_and_long_tuples_are_keys() {
    #[derive(Debug, PartialEq)]
    struct Meter(i16);
    counterfoil::newtype_key!(Meter(i16));
    fn form_of<K: TableKey + PartialEq + std::fmt::Debug>(ascending: [K; 2]) -> String {
        let (shop, table) = (Shop::new(), Table::<K, ()>::new("t"));
        shop.store
            .write(|tx| Ok(ascending.iter().try_for_each(|key| tx.put(table, key, &()))?))
            .unwrap();
        let snapshot = shop.store.snapshot().unwrap();
        assert_eq!(Vec::from_iter(snapshot.range(table, ..).map(|row| row.unwrap().0)), ascending);
        snapshot.tables().unwrap().remove(0).key_form.unwrap()
    }
    assert_eq!(form_of([255, 256].map(uuid::Uuid::from_u128)), "uuid");
    assert_eq!(form_of([[0, 255], [1_u8, 0]]), "array2");
    assert_eq!(form_of([-1, 1].map(Timestamp::from_unix_millis)), "time");
    assert_eq!(
        form_of([-1, 1].map(|it| (0_u8, 0_u8, String::new(), 0_u64, vec![0], Meter(it)))),
        "u8,u8,string,u64,bytes,i16"
    );
}

#[test]
fn a_string_prefix_takes_the_keys_that_start_with_it() {
    let shop = Shop::new();
    shop.store
        .write(|tx| {
            Ok(["a", "ab", "ab\0", "abc", "ac"]
                .iter()
                .try_for_each(|key| tx.put(STOCK, *key, &0))?)
        })
        .unwrap();
    let snapshot = shop.store.snapshot().unwrap();
    assert!(
        snapshot
            .scan(STOCK, Keys::prefix("ab"))
            .map(|row| row.unwrap().0)
            .eq(["ab", "ab\0", "abc"])
    );
    let tables = snapshot.tables().unwrap();
    assert_eq!((&tables[0].name[..], tables[0].rows.count, tables.len()), ("stock", 5, 1));
}

#[test]
fn another_form_of_key_is_refused_by_name_until_the_table_is_empty() {
    let (old, new) = (Table::<u32, u64>::new("wallets"), Table::<u64, u64>::new("wallets"));
    let mut shop = Shop::new();
    shop.store.write(|tx| Ok(tx.put(old, 7, &500)?)).unwrap();
    shop.reopen();
    let message = shop.store.snapshot().unwrap().get(new, 7).unwrap_err().to_string();
    assert!(
        message.ends_with(r#"table "wallets" has keys of the form "u32", not "u64""#),
        "{message}"
    );
    assert_matches!(
        shop.store.write(|tx| Ok(tx.put(new, 7, &0).is_ok())),
        Err(Error::Unreadable(_))
    );
    shop.store.write(|tx| Ok(tx.remove(old, 7).and_then(|()| tx.put(new, 7, &1))?)).unwrap();
}

#[test]
fn a_row_of_another_type_is_named_and_can_be_passed() {
    let shop = Shop::new();
    shop.store
        .write(|tx| {
            tx.put(Table::<Key, String>::new("rows"), (1, "b"), &"text".into())?;
            Ok([(1, "a"), (1, "c")].iter().try_for_each(|key| tx.put(ROWS, key, &1))?)
        })
        .unwrap();
    let rows = Vec::from_iter(shop.store.snapshot().unwrap().range(ROWS, ..));
    assert_matches!(&rows[..], [Ok(_), Err(Error::Unreadable(why)), Ok(_)] if why.starts_with(r#"the row (1, "b") of table "rows""#));
}

#[test]
fn the_librarys_own_tables_cannot_be_written() {
    let (shop, table) = (Shop::new(), Table::<u8, u8>::new("counterfoil.ledger.x"));
    assert_matches!(
        shop.store.write(|tx| Ok(tx.put(table, 0, &0)?)),
        Err(Error::Invalid { what: "table", .. })
    );
    assert_matches!(
        shop.store.write(|tx| Ok(tx.remove_range(table, Keys::all())?)),
        Err(Error::Invalid { what: "table", .. })
    );
}
