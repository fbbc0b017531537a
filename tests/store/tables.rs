//! Typed tables.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Bound;

use counterfoil::{Error, Outcome, Revision, Rows, Table, TableKey};

use crate::support::{STOCK, Shop, adjustment, assert_matches};

fn pairs<K: TableKey>(rows: Rows<'_, K, i64>) -> impl DoubleEndedIterator<Item = (K, i64)> {
    rows.map(|row| row.map(|(key, row)| (key, row.value)).unwrap())
}

#[test]
fn ranges_look_through_own_writes_the_group_and_the_file() {
    const NUMBERS: Table<u8, i64> = Table::new("numbers");
    let (shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(1));
    let mut expected = BTreeMap::new();
    for round in 0..20 {
        let operations = (0..5).map(|n| adjustment(&format!("{round}-{n}"), 0));
        let answers = shop.store.execute_batch(operations, |_, tx| {
            for _ in 0..6 {
                let (key, value) = (random.u8(..24), random.i64(..));
                if random.bool() {
                    tx.put(NUMBERS, key, &value)?;
                    expected.insert(key, value);
                } else {
                    tx.remove(NUMBERS, key)?;
                    expected.remove(&key);
                }
                let mut bound = || {
                    [Bound::Included, Bound::Excluded, |_| Bound::Unbounded][random.usize(..3)](
                        random.u8(..24),
                    )
                };
                let keys = (bound(), bound());
                let within = expected
                    .iter()
                    .map(|(&k, &v)| (k, v))
                    .filter(|(key, _)| std::ops::RangeBounds::contains(&keys, key));
                assert!(pairs(tx.range(NUMBERS, keys)).eq(within.clone()), "{keys:?}");
                assert!(pairs(tx.range(NUMBERS, keys)).rev().eq(within.rev()), "{keys:?}");
                assert_eq!(tx.get(NUMBERS, key)?, expected.get(&key).copied());
            }
            Ok(Outcome::Accepted(0))
        });
        answers.unwrap().into_iter().for_each(|answer| drop(answer.unwrap()));
    }
    assert!(pairs(shop.store.snapshot().unwrap().range(NUMBERS, ..)).eq(expected));
}

fn assert_sorted_as_given<K: TableKey + Debug + PartialEq>(keys: &[K]) {
    let (shop, table) = (Shop::new(), Table::<K, i64>::new("t"));
    let put = shop.store.execute(adjustment("put", 0), |tx| {
        keys.iter().try_for_each(|key| tx.put(table, key, &0))?;
        for neighbour in ["", "s", "t\0", "t\u{1}", "ta"] {
            tx.put(Table::<u8, i64>::new(neighbour), 0, &0)?;
        }
        Ok(Outcome::Accepted(0))
    });
    put.unwrap();
    let read: Vec<_> =
        pairs(shop.store.snapshot().unwrap().range(table, ..)).map(|(key, _)| key).collect();
    assert_eq!(read, keys);
}

#[test]
fn keys_keep_their_order_and_their_table() {
    assert_sorted_as_given(&[i64::MIN, -256, -1, 0, 1, 256, i64::MAX]);
    assert_sorted_as_given(&[0, 255, 256, u128::MAX]);
    assert_sorted_as_given(
        &["", "\0", "\0\0", "\u{1}", "\u{2}", "a", "a\0", "é"].map(String::from),
    );
    assert_sorted_as_given(&[(vec![], 255_u8), (vec![0], 0), (vec![0, 255], 0), (vec![255], 0)]);
    assert_sorted_as_given(
        &[("a", "z", 1_i8), ("a b", "", -1), ("ab", "", -1)]
            .map(|(a, b, c)| (a.to_owned(), b.to_owned(), c)),
    );
}

#[test]
fn a_row_knows_the_revision_that_wrote_it() {
    let shop = Shop::new();
    shop.adjust("a", 1).unwrap();
    let reply = shop.store.execute(adjustment("b", 0), |tx| {
        let earlier = tx.row(STOCK, "bolt")?.unwrap().revision;
        tx.put(STOCK, "nut", &4)?;
        assert_eq!(
            (earlier, tx.row(STOCK, "nut")?.unwrap().revision),
            (Revision::new(1), tx.revision())
        );
        Ok(Outcome::Accepted(0))
    });
    let row = shop.store.snapshot().unwrap().row(STOCK, "nut").unwrap().unwrap();
    assert_eq!((row.value, Some(row.revision)), (4, reply.unwrap().receipt().revision()));
}

#[test]
fn a_snapshot_does_not_move() {
    let shop = Shop::new();
    shop.adjust("a", 1).unwrap();
    let snapshot = shop.store.snapshot().unwrap();
    shop.adjust("b", 1).unwrap();
    assert_eq!(
        (snapshot.get(STOCK, "bolt").unwrap(), snapshot.revision()),
        (Some(1), Revision::new(1))
    );
}

#[test]
fn the_wrong_type_is_an_error_and_not_a_miss() {
    let shop = Shop::new();
    shop.adjust("a", 1).unwrap();
    let snapshot = shop.store.snapshot().unwrap();
    assert_matches!(
        snapshot.get(Table::<String, String>::new("stock"), "bolt"),
        Err(Error::Unreadable(_))
    );
    assert_matches!(
        snapshot.range(Table::<u8, i64>::new("stock"), ..).next(),
        Some(Err(Error::Unreadable(_)))
    );
}
