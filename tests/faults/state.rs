//! Migrations and reservations, with the power cut at each call.

use counterfoil::testing::{Fault, SimulatedDisk};
use counterfoil::{
    Begun, BoxError, Error, Lease, Migration, Operation, Options, Outcome, Result, ResultType,
    Status, Store, Sweeping, Table, Transaction,
};
use futures_executor::block_on;

use crate::auditor::id;
use crate::daemon::HOUR;
use crate::scale;

fn options() -> Options {
    Options::new().sweeping(Sweeping::BetweenCommits).journal_bytes(32 << 10)
}

#[test]
fn a_migration_that_is_cut_short_anywhere_ends_as_a_whole_one_does() {
    const ROWS: u32 = 14;
    const OLD: Table<u32, (u32, String)> = Table::new("old");
    const WIDE: Table<u64, (u32, String)> = Table::new("old");
    const NEW: Table<u64, (u32, String)> = Table::new("new");
    const COUNTS: Table<u8, u32> = Table::new("counts");
    // Nothing here is safe to do twice, and a row is so large that each step takes several commits.
    let migrating = options().migrations([
        Migration::new(1, "widen").rewrite(OLD, WIDE, |key, (n, text)| {
            Ok((key != 3).then_some((u64::from(ROWS - key), (n + 1, text))))
        }),
        Migration::new(2, "count and rename")
            .each_row(WIDE, |tx, key, (n, text)| {
                tx.put(COUNTS, 0, &(tx.get(COUNTS, 0)?.unwrap_or(0) + 1))?;
                Ok(tx.put(WIDE, key, &(n * 2, text))?)
            })
            .rename_table("old", "new")
            .drop_table("junk"),
    ]);
    let mut cuts = 0;
    for call in (0..).step_by(scale(7, 1)) {
        let disk = SimulatedDisk::new(call);
        let fill = |tx: &mut Transaction<'_>| {
            tx.put(Table::<u8, u8>::new("junk"), 0, &0)?;
            Ok((0..ROWS).try_for_each(|key| tx.put(OLD, key, &(key, "x".repeat(100_000))))?)
        };
        disk.open(&options()).and_then(|store| store.write(fill)).unwrap();
        disk.fail_after(call, Fault::PowerCut);
        if disk.open(&migrating).is_ok() {
            break;
        }
        disk.restart();
        let store = disk.open(&migrating).unwrap();
        let snapshot = store.snapshot().unwrap();
        let rows = snapshot.range(NEW, ..).map(Result::unwrap).map(|(key, row)| (key, row.value.0));
        assert!(
            rows.eq((0..ROWS)
                .rev()
                .filter(|&key| key != 3)
                .map(|key| (u64::from(ROWS - key), (key + 1) * 2))),
            "{call}"
        );
        assert!(snapshot.tables().unwrap().iter().map(|it| &it.name).eq(["counts", "new"]));
        assert_eq!(
            (snapshot.get(COUNTS, 0).unwrap(), store.verify().unwrap().problems),
            (Some(ROWS - 1), vec![])
        );
        cuts += 1;
    }
    assert!(cuts >= 30, "{cuts}");
}

const MONEY: Table<String, i64> = Table::new("money");

fn transfer(tx: &mut Transaction<'_>, from: &str, to: &str) -> Result<(), BoxError> {
    tx.put(MONEY, from, &(tx.get(MONEY, from)?.unwrap_or(0) - 10))?;
    Ok(tx.put(MONEY, to, &(tx.get(MONEY, to)?.unwrap_or(0) + 10))?)
}

/// The first of three charges succeeds, the second is declined, and the third is not even tried.
fn charge(store: &Store, number: u8) -> Result<()> {
    let id = id(&number.to_string());
    let finish = move |tx: &mut Transaction<'_>| match number {
        0 => transfer(tx, "held", "spent").map(Outcome::Accepted),
        _ => transfer(tx, "held", "free").and(Ok(Outcome::rejected("declined", ())?)),
    };
    let undo = |tx: &mut Transaction<'_>| transfer(tx, "held", "free");
    match store.status(&id)? {
        Status::OutcomeUnknown(claim) if number == 2 => {
            return block_on(store.settle_nothing_happened_with_async(&claim, undo));
        }
        Status::OutcomeUnknown(claim) => {
            return block_on(store.settle_async(&claim, ResultType::default(), finish)).map(drop);
        }
        _ => {}
    }
    match store.begin_with(Operation::new(id, "charge", ()), Lease::new(HOUR), |tx| {
        transfer(tx, "free", "held").map(|()| None)
    })? {
        Begun::Answered(_) => Ok(()),
        Begun::Claimed(held) if number == 2 => store.release_with(&held, undo),
        Begun::Claimed(held) => store.complete(&held, finish).map(drop),
    }
}

fn money(store: &Store) -> [i64; 3] {
    ["free", "held", "spent"]
        .map(|key| store.snapshot().unwrap().get(MONEY, key).unwrap().unwrap_or(0))
}

#[test]
fn a_reservation_is_spent_or_returned_exactly_once() {
    let (charge_all, mut open_claims) =
        (|store: &Store| (0..3).try_for_each(|number| charge(store, number)), 0);
    for (seed, call) in (0..8).flat_map(|seed| (0..12).map(move |call| (seed * 12 + call, call))) {
        let disk = SimulatedDisk::new(seed);
        let store = disk.open(&options()).unwrap();
        disk.fail_after(call, Fault::PowerCut);
        assert!(charge_all(&store).is_err());
        disk.restart();

        let store = disk.open(&options()).unwrap();
        let claims = store.claims().unwrap().count() as i64;
        assert_eq!(money(&store)[1], 10 * claims);
        open_claims += claims;
        charge_all(&store).unwrap();
        assert_eq!(
            (money(&store), store.verify().unwrap().problems),
            ([-10, 0, 10], vec![]),
            "{seed}"
        );
    }
    assert!(open_claims >= 24);
}

#[test]
fn a_reservation_needs_a_handler_to_end_and_passes_to_whoever_takes_over() {
    let store = Store::open_in_memory().unwrap();
    let begin = |key: &str, lease, accepts: bool| {
        let reserve = |tx: &mut Transaction<'_>| {
            transfer(tx, "free", "held")?;
            Ok((!accepts).then_some(Outcome::<()>::rejected("too-poor", ())?))
        };
        store.begin_with(Operation::new(id(key), "charge", ()), lease, reserve).unwrap()
    };
    assert!(
        matches!(begin("poor", Lease::new(HOUR), false), Begun::Answered(_))
            && money(&store) == [0; 3]
    );

    let Begun::Claimed(first) = begin("a", Lease::new(std::time::Duration::ZERO), true) else {
        panic!("answered")
    };
    for refused in [
        store.release(&first),
        store.settle_nothing_happened(first.claim()),
        block_on(store.release_async(&first)),
    ] {
        assert!(matches!(refused, Err(Error::Invalid { what: "claim", .. })));
    }
    let Begun::Claimed(second) = begin("a", Lease::new(HOUR).running_unknown_work_again(), true)
    else {
        panic!("answered")
    };
    store.release_with(&second, |_| panic!("the first holder may have spent it")).unwrap();
    assert_eq!(money(&store), [-10, 10, 0]);
    store.settle_nothing_happened_with(second.claim(), |tx| transfer(tx, "held", "free")).unwrap();
    assert_eq!(money(&store), [0; 3]);
}
