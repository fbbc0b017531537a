//! What the store makes of the date, and how a corrected clock ends the trouble.

use std::time::Duration;

use counterfoil::{
    Begun, Clock, DateDoubt, DatedKeys, Error, Keep, Lease, Operation, Outcome, Result, Status,
    Timestamp,
};

use crate::support::{
    DAY, HOUR, MINUTE, PRESENT, Shop, YEAR_1970, YEAR_2099, adjustment, after, assert_matches,
    before, dated_key, id,
};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn shop_at(wall: Timestamp, dated_keys: DatedKeys) -> Shop {
    Shop::starting_at(wall, |options| {
        options.update_policy(move |policy| policy.with_dated_keys(dated_keys))
    })
}

/// Runs one operation under a generated key every five days.
fn live(shop: &Shop, days: u32) -> Vec<String> {
    let work = |_| {
        let key = shop.store.generate_key().unwrap();
        assert!(!shop.adjust(&key, 1).unwrap().is_replay());
        shop.age(5 * DAY);
        key
    };
    Vec::from_iter((0..days / 5).map(work))
}

fn doubt(shop: &Shop) -> Option<DateDoubt> {
    shop.store.clock().unwrap().doubt
}

fn claim(shop: &Shop, key: &str) -> Result<()> {
    let begun = shop.store.begin(adjustment(key, 1), Lease::new(HOUR))?;
    assert!(matches!(begun, Begun::Claimed(_)));
    Ok(())
}

#[test]
fn a_clock_that_was_a_year_fast_blocks_nothing_even_after_a_restore() {
    let shop = shop_at(PRESENT, DatedKeys::On);
    live(&shop, 10);
    shop.clock.set_wall(after(shop.clock.wall(), YEAR));
    let fast = live(&shop, 90);
    assert_eq!(doubt(&shop), Some(DateDoubt::JumpedAhead));
    shop.clock.set_wall(after(PRESENT, 100 * DAY));
    assert_eq!((doubt(&shop), shop.store.clock().unwrap().blocked_dates), (None, vec![]));

    let restored = shop.restored();
    for day in 0..450 {
        for shop in [&shop, &restored] {
            shop.adjust(&dated_key(shop.clock.wall(), 0), 1).unwrap();
            match shop.adjust(&fast[day % fast.len()], 1) {
                Ok(reply) => assert!(reply.is_replay(), "{day}"),
                refused => assert_matches!(refused, Err(Error::Expired)),
            }
        }
        shop.age(DAY);
    }
    assert_eq!(shop.stages()[2], 0);
}

#[test]
fn after_a_restore_of_a_store_from_2099_only_the_lost_historys_dates_are_unknown() {
    let shop = shop_at(YEAR_2099, DatedKeys::On);
    shop.clock.advance(MINUTE);
    shop.clock.set_wall(PRESENT);
    let backup = shop.backup();
    let lost = live(&shop, 100);
    let restored = shop.restored_from(backup);
    for (later, lost) in [MINUTE, 10 * YEAR].into_iter().zip(&lost) {
        restored.age(later);
        claim(&restored, &dated_key(restored.clock.wall(), 0)).unwrap();
        claim(&restored, &restored.store.generate_key().unwrap()).unwrap();
        assert_matches!(claim(&restored, lost), Err(Error::Unsettled));
    }
    restored.store.vouch_for_date().unwrap();
    let lost_dates = after(YEAR_2099, MINUTE)..=after(YEAR_2099, MINUTE + 100 * DAY);
    assert_eq!(restored.store.clock().unwrap().blocked_dates, [lost_dates]);
    lost.iter().for_each(|key| assert_matches!(claim(&restored, key), Err(Error::Unsettled)));
}

#[test]
fn a_restore_under_a_slow_clock_is_dated_afresh_when_that_is_corrected() {
    let shop = shop_at(PRESENT, DatedKeys::On);
    let backup = shop.backup();
    shop.clock.set_wall(after(PRESENT, DAY));
    let mut restored = shop.restored_from(backup);
    let lost = |serial| dated_key(after(PRESENT, 3 * DAY), serial);
    assert_matches!(claim(&restored, &lost(0)), Err(Error::Unsettled));
    restored.reopen_at(after(PRESENT, 4 * DAY));
    restored.clock.advance(MINUTE);
    assert_matches!(claim(&restored, &lost(1)), Err(Error::Unsettled));
    claim(&restored, &dated_key(restored.clock.wall(), 0)).unwrap();
}

#[test]
fn a_store_from_2099_generates_keys_of_today_and_levels_off_once_the_date_is_vouched_for() {
    let mut shop = shop_at(YEAR_2099, DatedKeys::On);
    shop.clock.set_wall(PRESENT);
    live(&shop, 100);
    assert_eq!(doubt(&shop), Some(DateDoubt::JumpedBack));
    let stages = shop.stages();
    shop.store.vouch_for_date().unwrap();
    shop.reopen();
    shop.age(Duration::ZERO);
    assert_eq!((doubt(&shop), shop.stages()), (None, stages));

    let receipt = shop.adjust(&shop.store.generate_key().unwrap(), 1).unwrap();
    assert_eq!(receipt.receipt().issued_at(), Some(shop.clock.wall()));
    live(&shop, 1000);
    assert_eq!((shop.receipts(), shop.stages()[2]), (5, 20));
}

#[test]
fn a_store_from_1970_refuses_stale_keys_and_keeps_its_date_through_another_such_boot() {
    let mut shop = shop_at(YEAR_1970, DatedKeys::Required);
    shop.adjust(&shop.store.generate_key().unwrap(), 1).unwrap();
    assert_matches!(shop.store.vouch_for_date(), Err(Error::Invalid { .. }));
    shop.clock.set_wall(PRESENT);
    live(&shop, 365);
    let today = shop.clock.wall();
    assert_eq!(
        (shop.status(&dated_key(before(today, 460 * DAY), 0)), doubt(&shop)),
        (Status::Expired, None)
    );

    shop.reopen_at(YEAR_1970);
    let operation = Operation::new(id(&shop.store.generate_key().unwrap()), "clocks", ());
    let reply =
        shop.store.execute(operation, |tx| Ok(Outcome::Accepted((tx.now(), tx.date())))).unwrap();
    assert_eq!(
        (reply.outcome(), reply.receipt().issued_at()),
        (&Outcome::Accepted((YEAR_1970, today)), Some(today))
    );
    assert_eq!((doubt(&shop), shop.stages()[2]), (Some(DateDoubt::NotSet), 0));
}

#[test]
fn a_receipt_lasts_its_window_through_hourly_boots_at_random_dates() {
    let mut shop = shop_at(PRESENT, DatedKeys::On);
    let mut random = fastrand::Rng::with_seed(1);
    shop.adjust("first", 1).unwrap();
    for hour in 1..=32 * 24 {
        shop.reopen_at(Timestamp::from_unix_millis(random.i64(0..YEAR_2099.unix_millis())));
        shop.age(Duration::from_secs(10));
        shop.clock.set_wall(after(PRESENT, hour * HOUR + Duration::from_secs(10)));
        shop.age(30 * MINUTE);
        assert!(hour > 28 * 24 || shop.receipts() == 1, "{hour}");
    }
    shop.age(15 * DAY);
    assert_eq!(shop.receipts(), 0);
}

#[test]
fn a_store_that_is_off_for_longer_than_its_window_each_night_levels_off() {
    let mut shop = shop_at(PRESENT, DatedKeys::On);
    shop.store.update_policy(|it| it.with_keep(Keep::new(HOUR, 12 * HOUR))).unwrap();
    for day in 1..=300 {
        shop.adjust(&shop.store.generate_key().unwrap(), 1).unwrap();
        shop.age(10 * HOUR);
        shop.reopen_at(after(PRESENT, day * DAY));
    }
    shop.age(Duration::ZERO);
    assert_eq!(
        (shop.stages(), doubt(&shop), shop.store.stats().unwrap().horizon.len()),
        ([0; 3], None, 128)
    );
}

#[test]
fn a_clock_that_is_fast_from_the_start_blocks_dates_until_they_are_lifted() {
    let mut shop = shop_at(after(PRESENT, YEAR), DatedKeys::On);
    let fast = live(&shop, 90);
    shop.clock.set_wall(after(PRESENT, 90 * DAY));
    let blocked = after(PRESENT, YEAR)..=after(PRESENT, YEAR + 60 * DAY);
    assert_eq!(shop.store.stats().unwrap().clock.blocked_dates, std::slice::from_ref(&blocked));
    assert_matches!(shop.store.lift_dates(blocked.clone()), Err(Error::Invalid { .. }));

    shop.store.vouch_for_date().unwrap();
    shop.age(YEAR - 80 * DAY);
    assert_matches!(shop.adjust(&dated_key(shop.clock.wall(), 0), 1), Err(Error::Expired));
    shop.adjust(&shop.store.generate_key().unwrap(), 1).unwrap();
    shop.store.lift_dates(blocked).unwrap();
    shop.reopen();
    shop.adjust(&dated_key(shop.clock.wall(), 0), 1).unwrap();
    assert_matches!(shop.adjust(&fast[1], 1), Err(Error::Expired));
    assert!(!shop.adjust(&fast[3], 1).unwrap().is_replay());
}

#[test]
fn a_policy_that_waits_for_a_vouched_date_never_blocks_one() {
    let shop = shop_at(after(PRESENT, YEAR), DatedKeys::On);
    shop.store.update_policy(|it| it.with_vouched_date_required(true)).unwrap();
    let shop = shop.restored();
    live(&shop, 90);
    assert_eq!(
        (doubt(&shop), shop.store.stats().unwrap().horizon),
        (Some(DateDoubt::NotVouched), vec![])
    );
    shop.clock.set_wall(after(PRESENT, 90 * DAY));
    shop.store.vouch_for_date().unwrap();
    live(&shop, 500);
    assert_eq!((doubt(&shop), shop.stages()[2]), (None, 0));
}

#[test]
fn a_step_that_is_longer_than_a_kinds_window_leaves_its_fresh_work_running() {
    let shop = shop_at(PRESENT, DatedKeys::On);
    shop.store
        .update_policy(|it| it.with_rule(Some("adjust"), None, Keep::new(HOUR, 2 * DAY)))
        .unwrap();
    shop.clock.set_wall(after(PRESENT, 20 * DAY));
    shop.adjust(&dated_key(PRESENT, 0), 1).unwrap();
    shop.store.vouch_for_date().unwrap();
    assert_matches!(shop.adjust(&dated_key(PRESENT, 1), 1), Err(Error::Expired));
}
