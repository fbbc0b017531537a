//! A store with a disk budget.

use counterfoil::{Clock, DatedKeys, Error, Retry, Sweeping, unstable};

use crate::support::{DAY, Shop, adjustment, assert_matches, dated_key};

const BUDGET: u64 = 256 << 10;

/// A store with one open review, filled until it refuses. Returns how many it took.
fn full_shop() -> (Shop, u64) {
    let shop = Shop::with(|options| {
        unstable::with_directory_entries(options, 1024).sweeping(Sweeping::BetweenCommits)
    });
    shop.store
        .update_policy(|it| it.with_disk_budget(Some(BUDGET)).with_dated_keys(DatedKeys::On))
        .unwrap();
    shop.review("count").unwrap();
    let operations =
        (0..9000).map(|serial| adjustment(&dated_key(shop.clock.wall(), serial), 1).detail(serial));
    let answers = shop.store.execute_batch(operations, |_, tx| shop.handle(tx, 1)).unwrap();
    let taken = answers.iter().take_while(|answer| answer.is_ok()).count();
    assert!(answers[taken..].iter().all(|answer| matches!(answer, Err(Error::Full))));
    (shop, taken as u64)
}

#[test]
fn a_full_store_refuses_new_work_evicts_nothing_and_still_replays() {
    let (mut shop, taken) = full_shop();
    let live = shop.store.stats().unwrap().live_bytes;
    assert!((BUDGET * 5 / 8..=BUDGET).contains(&live), "{live}");
    for _reopened in [false, true] {
        let error = shop.adjust("new", 1).unwrap_err();
        assert_matches!((&error, error.retry()), (Error::Full, Retry::Later));
        assert!(shop.adjust(&dated_key(shop.clock.wall(), 0), 1).unwrap().is_replay());
        shop.reopen();
    }
    assert_eq!((shop.bolts() as u64, shop.receipts()), (taken, taken + 1));
}

#[test]
fn a_full_store_takes_only_what_ends_open_work() {
    let (shop, taken) = full_shop();
    assert_matches!(
        shop.execute(adjustment("refused", -99_999).resolves("count"), -99_999),
        Err(Error::Full)
    );
    shop.execute(adjustment("fix", 1).resolves("count"), 1).unwrap();
    assert_matches!(shop.execute(adjustment("again", 1).resolves("count"), 1), Err(Error::Full));
    assert_eq!(shop.receipts(), taken + 2);
}

#[test]
fn a_full_store_recovers_once_receipts_age_out() {
    let (shop, taken) = full_shop();
    shop.clock.advance(30 * DAY);
    assert!(!shop.adjust("new", 1).unwrap().is_replay());
    assert_eq!(shop.bolts() as u64, taken + 1);
}

#[test]
fn a_full_store_recovers_once_the_budget_is_raised() {
    let (shop, _) = full_shop();
    shop.store.update_policy(|policy| policy.with_disk_budget(Some(2 * BUDGET))).unwrap();
    assert!(!shop.adjust("new", 1).unwrap().is_replay());
}

#[test]
fn a_full_store_recovers_once_compaction_has_packed_its_pages() {
    const NOTES: counterfoil::Table<u64, String> = counterfoil::Table::new("notes");
    let shop = Shop::with(|options| options.update_policy(|it| it.with_disk_budget(Some(BUDGET))));
    let mut random = fastrand::Rng::with_seed(1);
    let mut add = |number: u32| {
        shop.store.execute(adjustment(&number.to_string(), 1), |tx| {
            (0..50).try_for_each(|_| tx.put(NOTES, random.u64(..), &"n".repeat(100)))?;
            shop.handle(tx, 1)
        })
    };
    let (refused, error) = (0..).find_map(|number| Some((number, add(number).err()?))).unwrap();
    assert_matches!(error, Error::Full);
    shop.store.compact(counterfoil::Compaction::Rewrite).unwrap();
    assert!(!add(refused).unwrap().is_replay());
}

#[test]
fn the_journal_follows_a_small_budget() {
    use counterfoil::{Options, Policy, Store};
    let (directory, small) =
        (tempfile::tempdir().unwrap(), |it: Policy| it.with_disk_budget(Some(2 << 20)));
    let journal = |store: Store| store.space().unwrap().journal_bytes;
    let open = |name: &str, options: Options| options.open(directory.path().join(name)).unwrap();
    assert_eq!(
        journal(open("initial", Options::new().initial_policy(small(Policy::default())))),
        256 << 10
    );
    assert_eq!(journal(open("updated", Options::new().update_policy(small))), 256 << 10);
    assert_eq!(
        journal(open("given", Options::new().update_policy(small).journal_bytes(1 << 20))),
        1 << 20
    );

    let sell = |store: &Store| {
        store.execute(crate::support::adjustment("a", 1), |tx| crate::support::adjust(tx, 1))
    };
    let store = open("later", Options::new());
    sell(&store).and_then(|_| store.update_policy(small)).unwrap();
    assert_eq!(journal(store), 4 << 20);
    let store = open("later", Options::new());
    assert!(sell(&store).unwrap().is_replay());
    assert_eq!(journal(store), 256 << 10);
}
