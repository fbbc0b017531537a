//! Searches of the history, against a filter over all of it.

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Access, Clock, Compaction, HistoryQuery, Operation, OperationId, Outcome, Receipt, Store,
    Timestamp, Verdict,
};
use fastrand::Rng;

use crate::support::{DAY, HOUR, MINUTE, PRESENT, Shop, YEAR_1970, YEAR_2099, after, before};

fn all_pages(store: &Store, query: &HistoryQuery, limit: usize) -> Vec<Receipt> {
    let (snapshot, mut receipts, mut from) = (store.snapshot().unwrap(), Vec::new(), None);
    loop {
        let page = snapshot.search(query, from, limit).unwrap();
        assert!(page.receipts.len() <= limit);
        receipts.extend(page.receipts);
        if page.is_last {
            return receipts;
        }
        from = Some(page.next);
    }
}

/// The clock may move between two operations of one commit too.
fn work(shop: &Shop, random: &mut Rng, count: usize, setbacks_in_100: u8) {
    let operations = Vec::from_iter((0..count).map(|_| {
        let id = OperationId::new(random.choice(["a", "b"]).unwrap(), random.u64(..).to_string());
        Operation::new(id.unwrap(), random.choice(["sale", "count"]).unwrap(), ())
    }));
    let answers = shop.store.execute_batch(operations, |_, _| {
        shop.clock.advance(random.u32(..3) * MINUTE);
        if random.u8(..100) < setbacks_in_100 {
            let now = shop.clock.wall();
            let walls = [before(now, MINUTE), before(now, HOUR), YEAR_1970, YEAR_2099, PRESENT];
            shop.clock.set_wall(random.choice(walls).unwrap());
        }
        Ok(match random.u8(..10) {
            0 => Outcome::needs_review(0, 0, &[])?,
            1..4 => Outcome::rejected("no", ())?,
            _ => Outcome::Accepted(()),
        })
    });
    assert!(answers.unwrap().iter().all(Result::is_ok));
}

/// Returns how many receipts the searches have found.
fn check_searches(store: &Store, random: &mut Rng) -> usize {
    let all = all_pages(store, &HistoryQuery::new(), 1000);
    let search = |_| {
        let mut time = || {
            let near = random.choice(&all).map_or(PRESENT, Receipt::recorded_at).unix_millis();
            (random.u8(..4) > 0).then(|| Timestamp::from_unix_millis(near + random.i64(-1..=1)))
        };
        let (since, until) = (time(), time());
        let (mut query, mut expected) = (HistoryQuery::new(), all.clone());
        query = since.into_iter().fold(query, HistoryQuery::since);
        query = until.into_iter().fold(query, HistoryQuery::until);
        expected.retain(|it| {
            since <= Some(it.recorded_at()) && until.is_none_or(|end| it.recorded_at() <= end)
        });
        match random.u8(..6) {
            0 => {
                query = query.scope("a");
                expected.retain(|it| it.id().scope() == "a");
            }
            1 => {
                query = query.kind("sale");
                expected.retain(|it| it.kind() == "sale");
            }
            2 => {
                query = query.verdict(Verdict::Rejected);
                expected.retain(|it| it.outcome().verdict() == Verdict::Rejected);
            }
            _ => {}
        }
        if random.bool() {
            query = query.newest_first();
            expected.reverse();
        }
        assert!(all_pages(store, &query, random.usize(7..99)) == expected, "{query:?}");
        expected.len()
    };
    (0..10).map(search).sum()
}

#[test]
fn a_search_finds_the_same_as_a_filter_wherever_the_clock_has_been() {
    let mut found = 0;
    for seed in 0..12 {
        let (random, mut shop) = (&mut Rng::with_seed(seed), Shop::new());
        // The highest rate makes more setbacks than a store keeps.
        let setbacks = [0, 3, 10, 100][seed as usize % 4];
        for round in 0..8 {
            for count in [1, 1, if setbacks == 100 { 90 } else { 30 }] {
                work(&shop, random, count, setbacks);
            }
            match round {
                1 => shop.reopen_at(before(shop.clock.wall(), HOUR)),
                2 => _ = shop.age(30 * DAY - HOUR),
                3 => shop.store.compact(Compaction::Rewrite).unwrap(),
                5 => shop.reopen(),
                6 => shop = shop.restored(),
                _ => {}
            }
            found += check_searches(&shop.store, random);
        }
    }
    assert!(found > 10_000, "{found}");
}

/// Format 1 has no record of where the clock was set back.
#[test]
fn a_search_finds_the_same_as_a_filter_in_a_store_of_format_1() {
    let (random, file) =
        (&mut Rng::with_seed(1), include_bytes!("../fixtures/format-1-clocks/random-boots.redb"));
    let shop = Shop::new().restored_from(file.to_vec());
    let reading = shop.options.clone().access(Access::ReadOnly);
    let unconverted = unstable::open_on(&reading, MemoryVolume::holding(file.to_vec())).unwrap();
    let receipts = all_pages(&unconverted, &HistoryQuery::new(), 1000);
    assert!(!receipts.is_sorted_by_key(Receipt::recorded_at));
    for _ in 0..5 {
        assert!(check_searches(&unconverted, random) > 0);
        assert!(check_searches(&shop.store, random) > 0);
        work(&shop, random, 30, 10);
    }
}

#[test]
fn a_narrow_range_reads_little_of_the_log() {
    let shop = Shop::with(|options| unstable::with_directory_entries(options, 4096));
    for hour in (0..15).chain(10..25) {
        shop.clock.set_wall(after(PRESENT, hour * HOUR));
        shop.add_each(crate::support::numbered(&shop.runs().to_string(), 1000));
    }
    let at = |hour: u32| {
        HistoryQuery::new().since(after(PRESENT, hour * HOUR)).until(after(PRESENT, hour * HOUR))
    };
    // A page ends after reading 8,192 receipts, and the log has 30,000.
    for (query, expected) in
        [(at(20), 1000), (at(12), 2000), (at(2).newest_first(), 1000), (at(99), 0)]
    {
        let page = shop.store.snapshot().unwrap().search(&query, None, 5000).unwrap();
        assert_eq!((page.receipts.len(), page.is_last), (expected, true), "{query:?}");
    }
}

#[test]
fn scopes_are_counted_from_their_receipts() {
    let shop = Shop::new();
    work(&shop, &mut Rng::with_seed(1), 50, 0);
    let scopes = shop.store.snapshot().unwrap().scopes().unwrap();
    assert_eq!(Vec::from_iter(scopes.iter().map(|it| &it.name)), ["a", "b"]);
    for scope in scopes {
        let its = all_pages(&shop.store, &HistoryQuery::new().scope(scope.name), 99);
        let ends = [&its[0], &its[its.len() - 1]].map(Receipt::recorded_at);
        assert_eq!((scope.receipts, [scope.first_at, scope.last_at]), (its.len() as u64, ends));
    }
}
