//! Replacing a table.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use counterfoil::{Error, KeyPart, Keys, Migration, Result, Snapshot, Store, Table, unstable};

use crate::support::{STOCK, Shop, assert_matches};

const CARDS: Table<u32, String> = Table::new("cards");
/// Its name sorts between the two sides of `CARDS` in all but the stored form.
const NEIGHBOUR: Table<u32, String> = Table::new("cards\0");

/// Its rows are `count` multiples of `step`, which are given out of order.
fn replace(store: &Store, count: u32, step: u32) -> Result<u64> {
    store.replace_table(CARDS, |rows| {
        let mut numbers = Vec::from_iter(0..count);
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        Ok(numbers.into_iter().try_for_each(|it| rows.put(it * step, &format!("of {step}")))?)
    })
}

fn expected(count: u32, step: u32) -> Vec<(u32, String)> {
    (0..count).map(|it| (it * step, format!("of {step}"))).collect()
}

fn rows_of(snapshot: &Snapshot, table: Table<u32, String>) -> Vec<(u32, String)> {
    snapshot.range(table, ..).map(|row| row.map(|(key, row)| (key, row.value)).unwrap()).collect()
}

fn cards(store: &Store) -> Vec<(u32, String)> {
    rows_of(&store.snapshot().unwrap(), CARDS)
}

#[test]
fn each_replacement_is_one_revision_and_leaves_only_its_own_rows() {
    // The budget is small enough for the rows to be sorted in a file.
    let mut shop = Shop::with(|options| options.memory_bytes(1 << 20));
    shop.store.write(|tx| Ok(tx.put(NEIGHBOUR, 1, &"beside".to_owned())?)).unwrap();
    for (count, step) in [(9000, 2), (5000, 3), (0, 1), (7000, 5)] {
        let (before, old) = (shop.store.snapshot().unwrap(), cards(&shop.store));
        assert_eq!(replace(&shop.store, count, step).unwrap(), u64::from(count));
        let after = shop.store.snapshot().unwrap();
        assert_eq!((rows_of(&before, CARDS), rows_of(&after, CARDS)), (old, expected(count, step)));
        assert_eq!(after.revision().get(), before.revision().get() + 1);
        assert!(after.range(CARDS, ..).all(|row| row.unwrap().1.revision == after.revision()));
        assert_eq!(shop.store.stats().unwrap().rows.count, u64::from(count) + 1);
        drop((before, after));
        shop.reopen();
        assert_eq!(cards(&shop.store), expected(count, step));
    }
    assert_eq!(rows_of(&shop.store.snapshot().unwrap(), NEIGHBOUR), [(1, "beside".to_owned())]);
}

#[test]
fn a_replaced_table_is_read_and_written_as_any_other() {
    let shop = Shop::with_defaults();
    let given = [(7, "first"), (3, "kept"), (7, "last"), (5, "removed"), (20, "cleared")];
    let count = shop.store.replace_table(CARDS, |rows| {
        Ok(given.iter().try_for_each(|&(card, why)| rows.put(card, &why.to_owned()))?)
    });
    assert_eq!(count.unwrap(), 4);
    let written = shop.store.write(|tx| {
        assert_eq!(tx.get(CARDS, 7)?.unwrap(), "last");
        tx.put(CARDS, 9, &"added".to_owned())?;
        tx.remove(CARDS, 5)?;
        Ok(tx.remove_range(CARDS, Keys::all().at_least(10))?)
    });
    written.unwrap();
    let wanted = [(3, "kept"), (7, "last"), (9, "added")].map(|(card, why)| (card, why.to_owned()));
    assert_eq!(cards(&shop.store), wanted);

    let snapshot = shop.store.snapshot().unwrap();
    let listed = snapshot.tables().unwrap().into_iter().map(|it| (it.name, it.rows.count));
    assert_eq!(Vec::from_iter(listed), [("cards".to_owned(), 3)]);
    let untyped = snapshot.untyped_rows("cards", &["7"]).unwrap().map(Result::unwrap);
    let table = counterfoil::raw::Table::new("cards", "u32").unwrap();
    let raw = shop.store.raw().snapshot().unwrap().get(&table, &[KeyPart::Unsigned(7)]).unwrap();
    let raw = raw.unwrap();
    assert_eq!(raw.revision.get(), 1);
    assert_eq!(
        Vec::from_iter(untyped.map(|it| (it.value, it.revision))),
        [(raw.value, raw.revision)]
    );
    assert_eq!(cards(&shop.restored().store), wanted);
}

#[cfg(feature = "export")]
#[test]
fn an_export_has_the_rows_and_revisions_of_a_replaced_table() {
    let (shop, directory, mut lines) = (Shop::new(), tempfile::tempdir().unwrap(), Vec::new());
    shop.store.write(|tx| Ok(tx.put(NEIGHBOUR, 1, &"beside".to_owned())?)).unwrap();
    replace(&shop.store, 100, 3).unwrap();
    shop.store.export(&mut lines).unwrap();
    let (options, path) = (counterfoil::Options::new(), directory.path().join("imported"));
    options.import(&lines[..], &path, counterfoil::Overwrite::Never).unwrap();
    let imported = options.open(path).unwrap();
    assert_eq!(cards(&imported), expected(100, 3));
    assert_eq!(imported.snapshot().unwrap().row(CARDS, 3).unwrap().unwrap().revision.get(), 2);
}

#[test]
fn migrations_find_the_rows_of_a_replaced_table() {
    const RENAMED: Table<u32, String> = Table::new("blocked");
    let double = |card: u32, why| Ok(Some((2 * card, why)));
    let migrations = [
        (Migration::new(1, "re-key").rewrite(CARDS, CARDS, double), 50, 0),
        (Migration::new(1, "rename").rename_table("cards", "blocked"), 0, 50),
        (Migration::new(1, "drop").drop_table("cards"), 0, 0),
    ];
    for (migration, left, moved) in migrations {
        let mut shop = Shop::new();
        replace(&shop.store, 50, 3).unwrap();
        shop.options = shop.options.clone().migrations([migration]);
        shop.reopen();
        let keys = Vec::from_iter(cards(&shop.store).into_iter().map(|row| row.0));
        assert_eq!(keys, Vec::from_iter((0..left as u32).map(|it| 6 * it)));
        assert_eq!(rows_of(&shop.store.snapshot().unwrap(), RENAMED), expected(moved, 3));
        assert_eq!(shop.store.stats().unwrap().rows.count, left as u64 + u64::from(moved));
    }
}

#[test]
fn a_replacement_that_fails_leaves_the_old_table_and_nothing_else() {
    let shop = Shop::with_defaults();
    replace(&shop.store, 10, 2).unwrap();
    let bad_line = shop.store.replace_table(CARDS, |rows| {
        rows.put(1, &"new".to_owned())?;
        Err("line 2 is blank".into())
    });
    assert_matches!(bad_line, Err(Error::Application(why)) if why.to_string() == "line 2 is blank");
    let ignored = shop.store.replace_table(CARDS, |rows| {
        let _ignored = rows.put(1, &"x".repeat(17 << 20));
        Ok(())
    });
    assert_matches!(ignored, Err(Error::TooLarge { what: "a row", .. }));
    let other_key = shop.store.replace_table(Table::<String, u8>::new("cards"), |_| Ok(()));
    assert_matches!(other_key, Err(Error::Unreadable(why)) if why.contains("has keys of"));
    let reserved = shop.store.replace_table(Table::<u8, u8>::new("counterfoil.x"), |_| Ok(()));
    assert_matches!(reserved, Err(Error::Invalid { what: "table", .. }));

    shop.store.update_policy(|policy| policy.with_disk_budget(Some(1 << 20))).unwrap();
    assert_matches!(replace(&shop.store, 100_000, 3), Err(Error::Full));
    assert_eq!((cards(&shop.store), shop.store.stats().unwrap().rows.count), (expected(10, 2), 10));
    shop.adjust("afterwards", 1).unwrap();
    assert_eq!(replace(&shop.store, 1000, 3).unwrap(), 1000);
}

#[test]
fn an_older_release_does_not_replace_newer_rows() {
    let (shop, newer) = (Shop::new(), CARDS.version(2, |_, _| Ok(String::new())));
    shop.store.replace_table(newer, |rows| Ok(rows.put(1, &"new".to_owned())?)).unwrap();
    assert_matches!(replace(&shop.store, 1, 1), Err(Error::Newer(_)));
    assert_eq!(shop.store.snapshot().unwrap().get(newer, 1).unwrap().unwrap(), "new");
}

#[test]
fn callers_go_on_and_see_one_whole_table_or_another() {
    let (shop, is_done) = (Shop::with_defaults(), AtomicBool::new(false));
    replace(&shop.store, 4000, 2).unwrap();
    let taps = std::thread::scope(|scope| {
        let tap = |number: &i64| {
            let ends =
                shop.store.execute(crate::support::adjustment(&number.to_string(), 1), |tx| {
                    let (first, last) =
                        (tx.range(CARDS, ..).next(), tx.range(CARDS, ..).next_back());
                    let (first, (card, last)) = (first.unwrap()?.1, last.unwrap()?);
                    assert_eq!(
                        (&first, format!("of {}", card / 3999)),
                        (&last, last.value.clone())
                    );
                    shop.handle(tx, 1)
                });
            unstable::tick(&shop.store).and(ends).unwrap();
        };
        let is_done = &is_done;
        let caller = scope.spawn(move || (0..).inspect(tap).find(|_| is_done.load(SeqCst)));
        let replacers = [3, 5].map(|step| {
            let store = &shop.store;
            scope.spawn(move || (0..3).for_each(|_| _ = replace(store, 4000, step).unwrap()))
        });
        let ended = replacers.map(|replacer| replacer.join());
        is_done.store(true, SeqCst);
        assert!(ended.iter().all(Result::is_ok));
        caller.join().unwrap().unwrap() + 1
    });
    assert_eq!(shop.store.snapshot().unwrap().get(STOCK, "bolt").unwrap(), Some(taps));
    assert!([3, 5].map(|step| expected(4000, step)).contains(&cards(&shop.store)));
    assert_eq!(shop.store.stats().unwrap().rows.count, 4001);
}
